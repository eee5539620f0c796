//! The code between a probe's jump and the engine's bridge.

use super::{Footprint, Usage, assembler_at};
use crate::Gpr::{self, Rax, Rbx, Rdi, Rsp};
use crate::asm::{Assembler, Mem, Width};

/// How much below the stack pointer is left alone. The ABI's red zone is half of it.
pub const SPARED_STACK: i32 = 256;
/// No stub that enters a hook is longer.
pub const STUB_BYTES: usize = 48;
const PARAMETERS: [Gpr; 6] = [Rdi, Gpr::Rsi, Gpr::Rdx, Gpr::Rcx, Gpr::R8, Gpr::R9];

/// Calls the bridge whose address is the first word at `hook`, with that in RAX and RAX on the stack.
pub(super) fn enter(asm: &mut Assembler, hook: u64) {
    asm.lea(Width::Qword, Rsp, Mem::at(Rsp, -SPARED_STACK));
    asm.push(Rax);
    asm.mov_constant(Rax, hook);
    asm.call_through(Mem::at(Rax, 0));
    asm.pop(Rax);
    asm.lea(Width::Qword, Rsp, Mem::at(Rsp, SPARED_STACK));
}

/// Code for any address that enters `hook`, and then either returns or runs into what follows it.
pub fn entering(hook: u64, returns: bool) -> Vec<u8> {
    let mut asm = assembler_at(0);
    enter(&mut asm, hook);
    if returns {
        asm.ret();
    }
    asm.code().to_vec()
}

/// A word that a function is passed at a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    /// This value.
    Constant(u64),
    /// The value of a register.
    Register(Gpr),
    /// The address of that value. What is stored there goes to the program.
    RegisterAddress(Gpr),
    /// The word at this many bytes above the stack pointer.
    Stack(i32),
    /// The address of that word.
    StackAddress(i32),
}

impl Word {
    /// At a function's first instruction, its integer or pointer parameter with this index.
    pub fn parameter(index: usize) -> Self {
        let on_stack = || Self::Stack(8 * (index - PARAMETERS.len() + 1) as i32);
        PARAMETERS.get(index).map_or_else(on_stack, |&register| Self::Register(register))
    }

    /// The word that is this one's address. A constant or an address stays as it is.
    #[must_use]
    pub fn address(self) -> Self {
        match self {
            Self::Register(register) => Self::RegisterAddress(register),
            Self::Stack(offset) => Self::StackAddress(offset),
            other => other,
        }
    }

    fn load(self, asm: &mut Assembler, to: Gpr) {
        let saved = |register: Gpr| Mem::at(Rbx, 8 * register as i32);
        if matches!(self, Self::Stack(_) | Self::StackAddress(_)) {
            asm.load(Width::Qword, to, saved(Rsp));
        }
        match self {
            Self::Constant(value) => asm.mov_constant(to, value),
            Self::Register(register) => asm.load(Width::Qword, to, saved(register)),
            Self::RegisterAddress(register) => asm.lea(Width::Qword, to, saved(register)),
            Self::Stack(offset) => asm.load(Width::Qword, to, Mem::at(to, offset)),
            Self::StackAddress(offset) => asm.lea(Width::Qword, to, Mem::at(to, offset)),
        }
    }
}

/// Code for any address that calls `function` with `words`, needs no bridge, and saves only what the
/// function changes. `None` if that is more than integer registers, or the words need a frame.
pub fn calling(function: u64, usage: Usage, words: &[Word]) -> Option<Vec<u8>> {
    let parameters =
        PARAMETERS.get(..words.len()).filter(|_| usage.footprint == Footprint::Integers)?;
    let is_changed = |it: &Gpr| usage.written.contains(*it) || parameters.contains(it);
    let scratch = PARAMETERS.into_iter().chain([Gpr::R10, Gpr::R11]).filter(is_changed);
    let saved: Vec<_> = [Rax].into_iter().chain(scratch).collect();
    // The flags go below the registers.
    let depth = SPARED_STACK + 8 * (saved.len() as i32 + 1);
    let mut asm = assembler_at(0);
    asm.lea(Width::Qword, Rsp, Mem::at(Rsp, -SPARED_STACK));
    saved.iter().for_each(|&register| asm.push(register));
    asm.flags_to_rax();
    asm.push(Rax);
    for (&word, &to) in words.iter().zip(parameters) {
        match word {
            Word::Constant(value) => asm.mov_constant(to, value),
            Word::Register(Rsp) => asm.lea(Width::Qword, to, Mem::at(Rsp, depth)),
            Word::Register(from) => match saved.iter().rev().position(|&it| it == from) {
                Some(above) => asm.load(Width::Qword, to, Mem::at(Rsp, 8 + 8 * above as i32)),
                None => asm.mov(Width::Qword, to, from),
            },
            Word::Stack(offset) => {
                asm.load(Width::Qword, to, Mem::at(Rsp, depth.checked_add(offset)?))
            }
            Word::RegisterAddress(_) | Word::StackAddress(_) => return None,
        }
    }
    asm.mov_constant(Rax, function);
    asm.call_register(Rax);
    asm.pop(Rax);
    asm.flags_from_rax();
    saved.iter().rev().for_each(|&register| asm.pop(register));
    asm.lea(Width::Qword, Rsp, Mem::at(Rsp, SPARED_STACK));
    Some(asm.code().to_vec())
}

/// A function for any address. It is given the address of the program's 16 registers, and calls
/// `function` with `words`.
pub fn marshalling(function: u64, words: &[Word]) -> Vec<u8> {
    let mut asm = assembler_at(0);
    let on_stack = words.get(PARAMETERS.len()..).unwrap_or_default();
    let pushed = on_stack.len().next_multiple_of(2);
    asm.push(Rbx);
    asm.mov(Width::Qword, Rbx, Rdi);
    (on_stack.len()..pushed).for_each(|_| asm.push(Rax));
    for word in on_stack.iter().rev() {
        word.load(&mut asm, Rax);
        asm.push(Rax);
    }
    words.iter().zip(PARAMETERS).for_each(|(word, register)| word.load(&mut asm, register));
    asm.mov_constant(Rax, function);
    asm.call_register(Rax);
    if pushed > 0 {
        asm.lea(Width::Qword, Rsp, Mem::at(Rsp, 8 * pushed as i32));
    }
    asm.pop(Rbx);
    asm.ret();
    asm.code().to_vec()
}
