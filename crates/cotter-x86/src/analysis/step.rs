//! One instruction of a routine: what it does to the known state, and what is left of it.

use iced_x86::{Code, Instruction, MemoryOperand, Mnemonic as M, OpKind, Register};

use super::explore::Explorer;
use super::host::{Decoded, is_guarded};
use super::ir::{Native, Op, Things};
use super::operand::{frame_words, operand_size, with_part};
use super::value::Value;
use super::{Obstacle, fold};
use crate::Gpr::{self, Rax, Rbp, Rcx, Rsp};
use crate::GprSet;
use crate::effects::{Effects, is_read, is_shift, is_write};
use crate::inspect::is_conditional_move;
use crate::instruction::without_absolute_form;
use crate::register::is_high_byte;

pub(super) fn plain(raw: Result<Instruction, iced_x86::IcedError>) -> Decoded {
    Decoded {
        raw: raw.expect("the operands suit the code"),
        is_portable: true,
        vectors: 0,
        uses_mxcsr: false,
    }
}

fn on_stack(offset: i32) -> MemoryOperand {
    MemoryOperand::with_base_displ(Register::RSP, offset.into())
}

fn is_set_on_condition(raw: &Instruction) -> bool {
    (Code::Seto_rm8..=Code::Setg_rm8).contains(&raw.code())
}

/// What an instruction is known to produce.
#[derive(Clone, Copy, Default)]
struct Outcome {
    /// For its first operand.
    value: Option<Value>,
    flags: Option<u16>,
}

impl Explorer<'_> {
    /// An error leaves the state as it was.
    pub fn step(&mut self, decoded: &Decoded) -> Result<(), Obstacle> {
        let raw = &decoded.raw;
        let register = Gpr::containing(raw.op0_register()).filter(|&it| it != Rsp);
        match (raw.code(), register) {
            _ if matches!(raw.mnemonic(), M::Nop | M::Endbr64) => return Ok(()),
            (Code::Cld, _) => return Err(Obstacle::Request),
            (Code::Push_r64, Some(register)) => self.store_in_frame(-8, register)?,
            (Code::Pushq_imm8 | Code::Pushq_imm32, _) => {
                self.step(&plain(Instruction::with2(
                    Code::Mov_rm64_imm32,
                    on_stack(-8),
                    raw.immediate(0) as i32,
                )))?;
            }
            (Code::Pop_r64, Some(register)) => self.step(&plain(Instruction::with2(
                Code::Mov_r64_rm64,
                register.to_iced(),
                on_stack(0),
            )))?,
            (Code::Leaveq, _) => {
                let top @ Value::Stack(offset) = self.state[Rbp] else {
                    return Err(Obstacle::Address);
                };
                self.step(&plain(Instruction::with2(
                    Code::Mov_r64_rm64,
                    Register::RBP,
                    MemoryOperand::with_base(Register::RBP),
                )))?;
                self.state[Rsp] = top.plus(8).unwrap_or(Value::Stack(offset));
                return Ok(());
            }
            _ if decoded.is_portable => return self.ordinary(decoded),
            _ => return Err(Obstacle::Instruction),
        }
        self.state[Rsp] =
            self.state[Rsp].plus(raw.stack_pointer_increment().into()).expect("it is in the frame");
        Ok(())
    }

    pub fn store_in_frame(&mut self, offset: i32, register: Gpr) -> Result<(), Obstacle> {
        self.step(&plain(Instruction::with2(
            Code::Mov_rm64_r64,
            on_stack(offset),
            register.to_iced(),
        )))
    }

    fn ordinary(&mut self, decoded: &Decoded) -> Result<(), Obstacle> {
        let mut raw = decoded.raw;
        if is_conditional_move(&raw) {
            match self.state.flags.and_then(|flags| fold::holds(raw.condition_code(), flags)) {
                Some(true) => raw.set_code(
                    [Code::Mov_r16_rm16, Code::Mov_r32_rm32, Code::Mov_r64_rm64]
                        [raw.op0_register().size() / 4],
                ),
                Some(false) if raw.op0_register().size() != 4 => return Ok(()),
                _ => {}
            }
        }
        if let Some(steps) = self.with_constant_last(&raw) {
            return steps
                .into_iter()
                .try_for_each(|raw| self.ordinary(&Decoded { raw, ..*decoded }));
        }
        // Whoever sets a register's low byte from a condition is done with the address in it.
        if let Some(register) = Gpr::containing(raw.op0_register()).filter(|&it| it != Rsp)
            && is_set_on_condition(&raw)
            && self.state[register].is_virtual()
        {
            self.state[register] = Value::Junk;
        }
        let outcome = self.outcome(&raw);
        let target = Gpr::containing(raw.op0_register())
            .filter(|_| !matches!(raw.mnemonic(), M::Cmp | M::Test));
        let whole =
            target.zip(outcome.value).and_then(|(gpr, value)| match (raw.op0_register(), value) {
                (register, _) if register.size() == 8 => Some(value),
                (register, Value::Constant(value)) if register.size() == 4 => {
                    Some(Value::Constant(fold::truncated(value, 4)))
                }
                (register, Value::Constant(value)) => with_part(
                    self.state[gpr],
                    is_high_byte(register).into(),
                    register.size(),
                    value,
                )
                .map(Value::Constant),
                _ => None,
            });
        match (target, whole) {
            (Some(Rsp), Some(Value::Stack(_))) => {}
            (Some(Rsp), _) => return Err(Obstacle::Address),
            _ => {}
        }
        // Arithmetic on an address in the frame sets flags that no compiler goes on to use.
        let stands_alone = match whole {
            Some(Value::Stack(_) | Value::Context(_) | Value::Junk) => true,
            Some(Value::Constant(_) | Value::State(_)) => raw.rflags_modified() == 0,
            _ => false,
        };
        if !stands_alone {
            self.keep(raw, decoded, outcome.value)?;
        }
        match (target, whole) {
            (Some(register), Some(value @ (Value::Tainted | Value::Unknown))) => {
                self.state[register] = value
            }
            (Some(register), Some(value)) => self.set_register(register, value),
            _ => {}
        }
        if raw.rflags_modified() != 0 {
            self.state.flags = outcome.flags;
        }
        Ok(())
    }

    /// Turns a commutative operation on a constant round, so that no register need hold that.
    fn with_constant_last(&self, raw: &Instruction) -> Option<[Instruction; 2]> {
        let (target, size) = (raw.op0_register(), raw.op0_register().size());
        let is_commutative = matches!(raw.mnemonic(), M::Add | M::And | M::Or | M::Xor | M::Imul);
        if !is_commutative || raw.op_count() != 2 || !(target.is_gpr32() || target.is_gpr64()) {
            return None;
        }
        let constant =
            self.operand(raw, 0).constant().filter(|_| self.operand(raw, 1) == Value::Unknown)?;
        let (mut load, mut operation) = (*raw, Instruction::default());
        load.set_code(if size == 8 { Code::Mov_r64_rm64 } else { Code::Mov_r32_rm32 });
        operation.set_code(raw.code());
        operation.set_op0_register(target);
        fold::use_immediate(&mut operation, constant, size)?;
        Some([load, operation])
    }

    fn outcome(&self, raw: &Instruction) -> Outcome {
        let known = |value| Outcome { value: Some(value), flags: None };
        let operand = |index| self.operand(raw, index);
        let size = if raw.op_count() > 0 { operand_size(raw, 0) } else { 0 };
        if !matches!(size, 1 | 2 | 4 | 8) {
            return Outcome::default();
        }
        let is_twice = raw.op_count() == 2
            && raw.op0_kind() == OpKind::Register
            && raw.op0_register() == raw.op1_register();
        let (a, b) = match (raw.mnemonic(), raw.op_count()) {
            (M::Mov, _) => return known(operand(1)),
            (M::Lea, _) => {
                return Outcome {
                    value: Some(self.address(raw)).filter(|&it| it != Value::Tainted),
                    flags: None,
                };
            }
            (M::Movzx, _) => {
                return Outcome { value: operand(1).constant().map(Value::Constant), flags: None };
            }
            (M::Movsx | M::Movsxd, _) => {
                let extend = |value| {
                    Value::Constant(fold::sign_extended(value, operand_size(raw, 1)) as u64)
                };
                return Outcome { value: operand(1).constant().map(extend), flags: None };
            }
            _ if is_set_on_condition(raw) => {
                let holds =
                    self.state.flags.and_then(|flags| fold::holds(raw.condition_code(), flags));
                return Outcome { value: holds.map(|it| Value::Constant(it.into())), flags: None };
            }
            (M::Xor | M::Sub, _) if is_twice => (Value::Constant(0), Value::Constant(0)),
            (M::Tzcnt | M::Bsf | M::Bsr, _) => (Value::Constant(0), operand(1)),
            (M::Imul, 1) => return Outcome::default(),
            (_, 1) => (operand(0), Value::Constant(0)),
            (_, 2) => (operand(0), operand(1)),
            (M::Imul, _) => (operand(1), operand(2)),
            _ => return Outcome::default(),
        };
        match (raw.mnemonic(), a, b) {
            (operation, Value::Constant(a), Value::Constant(b)) => {
                match fold::compute(operation, a, b, size) {
                    Some((value, flags)) => Outcome { value: Some(Value::Constant(value)), flags },
                    None => Outcome::default(),
                }
            }
            (M::Add, _, Value::Constant(amount)) if size == 8 => {
                Outcome { value: a.plus(amount as i64), flags: None }
            }
            (M::Sub, _, Value::Constant(amount)) if size == 8 => {
                Outcome { value: a.plus((amount as i64).wrapping_neg()), flags: None }
            }
            _ => Outcome::default(),
        }
    }

    /// Adds the instruction to the code. `result` is what its first operand is known to get.
    fn keep(
        &mut self,
        mut raw: Instruction,
        decoded: &Decoded,
        result: Option<Value>,
    ) -> Result<(), Obstacle> {
        let memory = (0..raw.op_count()).find(|&index| raw.op_kind(index) == OpKind::Memory);
        let access = memory.map(|index| self.facts.info(&raw).op_access(index));
        let (loads, stores) = (access.is_some_and(is_read), access.is_some_and(is_write));
        let in_frame = match memory.map(|_| self.flat_address(&raw)) {
            Some(Value::Stack(offset)) if loads || stores => {
                Some((offset, frame_words(offset, raw.memory_size().size())?))
            }
            _ => None,
        };
        let is_copy = raw.mnemonic() == M::Mov
            && operand_size(&raw, 0) == 8
            && (raw.op0_kind() == OpKind::Register
                || in_frame.as_ref().is_some_and(|(_, words)| words.len() == 1));
        if is_copy && let (Some((_, words)), Some(Value::Junk), true) = (&in_frame, result, stores)
        {
            self.state.set_word(words.start, Value::Junk);
            return Ok(());
        }
        if loads && !is_copy && self.operand(&raw, memory.unwrap_or(0)).is_virtual() {
            return Err(Obstacle::Address);
        }
        if raw.op_count() == 2
            && raw.op0_kind() == OpKind::Register
            && raw.op0_register() == raw.op1_register()
            && result.is_some()
        {
            // It is `xor r, r` or the like, which reads nothing.
        } else if let Some(value) =
            (raw.op_count() == 2).then(|| self.operand(&raw, 1).constant()).flatten()
        {
            let size = operand_size(&raw, 0);
            fold::use_immediate(&mut raw, value, size);
        }
        let (mut base, mut place) = (None, None);
        if raw.mnemonic() == M::Lea && self.fold_small_constant(&mut raw).is_none() {
            base = self.fold_element_address(&mut raw);
        }
        if raw.op_kinds().any(|kind| kind == OpKind::Memory) && raw.mnemonic() != M::Lea {
            if raw.memory_displ_size() == 8
                && raw.memory_base() == Register::None
                && raw.memory_index() == Register::None
                && raw.mnemonic() == M::Mov
            {
                raw.set_code(without_absolute_form(raw.code()));
            }
            (base, place) = self.move_operand(&mut raw, stores)?;
        }
        if base.is_some() && (0..raw.op_count()).any(|index| is_high_byte(raw.op_register(index))) {
            return Err(Obstacle::Instruction);
        }
        let effects = Effects::of(&raw, self.facts);
        let reads = if base.is_some() && !uses_rsp_as_data(&raw) {
            effects.reads.without(Rsp)
        } else {
            effects.reads
        };
        let copied = Gpr::containing(raw.op1_register()).filter(|&it| is_copy && it != Rsp);
        if reads.iter().any(|it| self.state[it].is_virtual() && Some(it) != copied)
            || effects.writes.contains(Rsp)
        {
            return Err(Obstacle::Address);
        }

        let words = in_frame
            .as_ref()
            .map_or(0, |(_, words)| words.clone().fold(0, |set, word| set | 1 << word));
        let fills_words = in_frame.as_ref().is_some_and(|(offset, _)| {
            offset % 8 == 0 && raw.memory_size().size().is_multiple_of(8)
        });
        let is_ordering = matches!(
            raw.mnemonic(),
            M::Pause | M::Mfence | M::Lfence | M::Sfence | M::Div | M::Idiv
        );
        let writes_vector = self.writes_vector(&raw);
        self.ops.push(Op::Native(Native {
            raw,
            base,
            reads: Things {
                variables: u32::from(reads.0) | base.map_or(0, |base| 1 << base),
                flags: effects.reads_flags,
                words: if loads || !fills_words { words } else { 0 },
            },
            writes: Things {
                variables: effects.writes.0.into(),
                flags: effects.writes_flags,
                words: if stores { words } else { 0 },
            },
            fixed: fixed_registers(&raw, reads | effects.writes),
            has_effect: (stores && (in_frame.is_none() || raw.has_lock_prefix()))
                || is_ordering
                || is_guarded(&raw)
                || writes_vector,
            place,
        }));
        self.needs.vectors |= decoded.vectors;
        self.needs.mxcsr |= decoded.uses_mxcsr;
        self.note_writes(&raw, effects.writes, in_frame.filter(|_| stores), result);
        Ok(())
    }

    fn writes_vector(&mut self, raw: &Instruction) -> bool {
        self.facts
            .info(raw)
            .used_registers()
            .iter()
            .any(|it| it.register().is_xmm() && is_write(it.access()))
    }

    fn note_writes(
        &mut self,
        raw: &Instruction,
        registers: GprSet,
        in_frame: Option<(i32, std::ops::Range<usize>)>,
        result: Option<Value>,
    ) {
        registers.iter().for_each(|register| self.state[register] = Value::Unknown);
        let (size, source) = (raw.memory_size().size(), raw.op1_register());
        let is_vector_move =
            matches!(raw.mnemonic(), M::Movups | M::Movaps | M::Movdqu | M::Movdqa);
        if let Some((offset, words)) = in_frame {
            let is_zero = is_vector_move
                && offset % 8 == 0
                && self.state.zero_vectors >> source.number() & 1 != 0;
            for word in words.clone() {
                let value = match result.filter(|_| words.len() == 1) {
                    _ if is_zero => Some(Value::Constant(0)),
                    Some(Value::Constant(value)) => {
                        with_part(self.state.word(word), offset.rem_euclid(8) as usize, size, value)
                            .map(Value::Constant)
                    }
                    value => value.filter(|_| size == 8),
                };
                self.state.set_word(word, value.unwrap_or(Value::Unknown));
            }
        } else if self.writes_vector(raw) {
            let target = raw.op0_register();
            let is_zeroing =
                matches!(raw.mnemonic(), M::Xorps | M::Xorpd | M::Pxor) && target == source;
            let zeros = &mut self.state.zero_vectors;
            // A few instructions write XMM0 without naming it.
            *zeros &= !(1 << target.number() | u16::from(!is_zeroing && !is_vector_move));
            *zeros |= u16::from(is_zeroing) << target.number();
        }
    }
}

fn uses_rsp_as_data(raw: &Instruction) -> bool {
    (0..raw.op_count()).any(|index| Gpr::containing(raw.op_register(index)) == Some(Rsp))
}

/// Which of the registers `used` cannot be exchanged for others.
fn fixed_registers(raw: &Instruction, used: GprSet) -> GprSet {
    let operands = || (0..raw.op_count()).map(|index| raw.op_register(index));
    let named: GprSet = operands()
        .chain([raw.memory_base(), raw.memory_index()])
        .filter_map(Gpr::containing)
        .collect();
    let has_implicit = matches!(
        raw.mnemonic(),
        M::Mul | M::Mulx | M::Div | M::Idiv | M::Cmpxchg | M::Cmpxchg8b | M::Cmpxchg16b
    ) || (raw.mnemonic() == M::Imul && raw.op_count() == 1)
        || used - named != GprSet::default();
    match raw.code() {
        _ if has_implicit
            && raw.mnemonic() == M::Mul
            && raw.op0_kind() == OpKind::Register
            && !is_high_byte(raw.op0_register()) =>
        {
            GprSet::default().with(Rax).with(Gpr::Rdx) & used
        }
        // A high byte rules out the REX prefix, and so half of the registers.
        _ if has_implicit || operands().any(is_high_byte) => used,
        Code::Xchg_r16_AX | Code::Xchg_r32_EAX | Code::Xchg_r64_RAX => GprSet::default().with(Rax),
        _ if is_shift(raw.mnemonic()) && raw.op_kinds().last() == Some(OpKind::Register) => {
            GprSet::default().with(Rcx)
        }
        _ => GprSet::default(),
    }
}
