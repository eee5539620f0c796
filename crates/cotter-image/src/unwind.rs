//! One step up the stack, by the rules in `.eh_frame`.

use gimli::{
    CfaRule, Encoding, EvaluationResult, Register, RegisterRule, UnwindContext, UnwindExpression,
    Value,
};

use crate::Image;
use crate::eh_frame::UnwindTables;

/// An expression can loop.
const MAX_EXPRESSION_STEPS: u32 = 1000;

/// The state of one function on the stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    /// Where it goes on.
    pub pc: u64,
    /// The registers that are known, in DWARF's order. On x86-64 that is `rax`, `rdx`, `rcx`,
    /// `rbx`, `rsi`, `rdi`, `rbp`, `rsp`, and `r8` to `r15`. On IA-32 it is `eax`, `ecx`, `edx`,
    /// `ebx`, `esp`, `ebp`, `esi` and `edi`.
    pub registers: [Option<u64>; 16],
    /// Whether `pc` is not a return address: true of the innermost frame, and of one that a signal
    /// interrupted.
    pub is_interrupted: bool,
}

impl Frame {
    /// An address inside the current instruction, with which to find its image, routine and line.
    ///
    /// After a call that never returns, the return address may belong to the next function.
    pub fn lookup_address(&self) -> u64 {
        self.pc.wrapping_sub((!self.is_interrupted).into())
    }
}

struct Abi {
    stack_pointer: u16,
    /// The general registers have the numbers below this one.
    pc: u16,
    preserved: &'static [u16],
}

const X86_64: Abi = Abi { stack_pointer: 7, pc: 16, preserved: &[3, 6, 12, 13, 14, 15] };
const IA_32: Abi = Abi { stack_pointer: 4, pc: 8, preserved: &[3, 5, 6, 7] };

impl Image {
    /// Whether an exception that passes the function at `address` may run code of that function's.
    pub fn has_handlers_at(&self, address: u64) -> bool {
        let tables = UnwindTables::of(self);
        tables.and_then(|it| it.entry_at(address)).is_some_and(|it| it.personality().is_some())
    }

    /// The frame that called `frame`, whose code is in this image.
    ///
    /// `read` returns the eight bytes at an address, of which IA-32 uses the first four. There is
    /// no caller at the end of the stack, for code without rules, or if a needed value is unknown.
    /// A corrupt stack can form a cycle, so limit the number of steps.
    pub fn caller_of(
        &self,
        frame: &Frame,
        read: &mut dyn FnMut(u64) -> Option<u64>,
    ) -> Option<Frame> {
        let tables = UnwindTables::of(self)?;
        let entry = tables.entry_at(frame.lookup_address())?;
        let address = self.unbiased(frame.lookup_address());
        let mut context = UnwindContext::new();
        let row =
            entry.unwind_info_for_address(&tables.frames, &tables.bases, &mut context, address);
        let row = row.ok()?;

        let abi = if self.is_64_bit() { &X86_64 } else { &IA_32 };
        let mut callee =
            Callee { frame, read, abi, tables: &tables, encoding: entry.cie().encoding() };
        let cfa = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                callee.register(register)?.wrapping_add_signed(offset)
            }
            CfaRule::Expression(expression) => callee.evaluate(expression, None)?,
        };
        let pc = callee.recover(
            Register(abi.pc),
            row.register(entry.cie().return_address_register())?,
            cfa,
        )?;
        let mut registers = [None; 16];
        for number in 0..abi.pc {
            let register = Register(number);
            registers[usize::from(number)] = match row.register(register) {
                Some(rule) => callee.recover(register, rule, cfa),
                None if number == abi.stack_pointer => Some(cfa),
                None if abi.preserved.contains(&number) => callee.register(register),
                None => None,
            };
        }
        let caller = Frame { pc, registers, is_interrupted: entry.is_signal_trampoline() };
        // A null call is interrupted at zero, but a return address of zero is the end.
        ((pc != 0 || caller.is_interrupted) && caller != *frame).then_some(caller)
    }
}

/// What the rules are applied to.
struct Callee<'a> {
    frame: &'a Frame,
    read: &'a mut dyn FnMut(u64) -> Option<u64>,
    abi: &'a Abi,
    tables: &'a UnwindTables<'a>,
    encoding: Encoding,
}

impl Callee<'_> {
    fn register(&self, Register(number): Register) -> Option<u64> {
        if number == self.abi.pc {
            return Some(self.frame.pc);
        }
        *self.frame.registers.get(usize::from(number))?
    }

    fn load(&mut self, address: u64, size: u8) -> Option<u64> {
        let unused_bits = 8 * 8u32.checked_sub(size.into())?;
        Some((self.read)(address)? & u64::MAX.checked_shr(unused_bits)?)
    }

    fn recover(&mut self, register: Register, rule: RegisterRule<usize>, cfa: u64) -> Option<u64> {
        let word = self.encoding.address_size;
        match rule {
            RegisterRule::Undefined | RegisterRule::Architectural => None,
            RegisterRule::SameValue => self.register(register),
            RegisterRule::Register(other) => self.register(other),
            RegisterRule::Constant(value) => Some(value),
            RegisterRule::Offset(offset) => self.load(cfa.wrapping_add_signed(offset), word),
            RegisterRule::ValOffset(offset) => Some(cfa.wrapping_add_signed(offset)),
            RegisterRule::ValExpression(expression) => self.evaluate(expression, Some(cfa)),
            RegisterRule::Expression(expression) => {
                let address = self.evaluate(expression, Some(cfa))?;
                self.load(address, word)
            }
        }
    }

    fn evaluate(&mut self, expression: UnwindExpression<usize>, cfa: Option<u64>) -> Option<u64> {
        let mut evaluation = expression.get(&self.tables.frames).ok()?.evaluation(self.encoding);
        evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => {
                    let mask = u64::MAX >> (64 - 8 * self.encoding.address_size);
                    return evaluation.value_result()?.to_u64(mask).ok();
                }
                EvaluationResult::RequiresMemory { address, size, .. } => {
                    evaluation.resume_with_memory(Value::Generic(self.load(address, size)?))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.register(register)?))
                }
                _ => return None,
            };
        }
    }
}
