//! Copying the instructions that a probe's jump takes the place of.

use std::ops::Range;

use iced_x86::{Mnemonic as M, Register};

use super::stub::{STUB_BYTES, enter};
use super::{Obstacle, assembler_at};
use crate::asm::{Assembler, Mem, distance};
use crate::instruction::Flow;
use crate::{Gpr, Instruction};

/// No copy of an instruction is longer.
const LONGEST_COPY: usize = 48;

/// Instructions that follow one another, and can run elsewhere.
pub struct Displacement {
    instructions: Vec<Instruction>,
    bytes: Vec<u8>,
}

/// A copy of them.
pub struct Moved {
    /// Its code.
    pub code: Vec<u8>,
    /// The address of each instruction, and that of its copy.
    pub places: Vec<(u64, u64)>,
}

/// A hook for the copy of a system call.
#[derive(Clone, Copy)]
pub enum SystemCallHook {
    /// It is entered first, and the call is left out if it clears RCX.
    Before(u64),
    /// It is entered when the call has returned.
    After(u64),
}

impl Displacement {
    /// `code` starts with the instructions.
    pub(super) fn new(instructions: &[Instruction], code: &[u8]) -> Result<Self, Obstacle> {
        let is_fixed = |it: &&Instruction| {
            it.flow == Flow::Transaction || it.raw.memory_base() == Register::EIP
        };
        if let Some(fixed) = instructions.iter().find(is_fixed) {
            return Err(Obstacle::Immovable(fixed.address()));
        }
        let length = instructions.iter().map(Instruction::size).sum();
        Ok(Self { instructions: instructions.to_vec(), bytes: code[..length].to_vec() })
    }

    /// Their addresses.
    pub fn range(&self) -> Range<u64> {
        self.instructions[0].address()..self.instructions[self.instructions.len() - 1].end()
    }

    /// The most bytes that a copy takes.
    pub fn size_limit(&self) -> usize {
        (self.instructions.len() + 1) * LONGEST_COPY + STUB_BYTES
    }

    /// Makes a copy for `origin`, which goes on where the instructions would have.
    pub fn emit(
        &self,
        origin: u64,
        system_call_hook: Option<SystemCallHook>,
    ) -> Result<Moved, Obstacle> {
        let (mut asm, range) = (assembler_at(origin), self.range());
        let (mut places, mut branches) = (Vec::new(), Vec::new());
        for it in &self.instructions {
            let bytes = &self.bytes[(it.address() - range.start) as usize..][..it.size()];
            let data = it.raw.is_ip_rel_memory_operand().then(|| it.raw.ip_rel_memory_address());
            if ![data, it.fixed_target(), Some(it.end())]
                .into_iter()
                .flatten()
                .all(|to| asm.reaches(to))
            {
                return Err(Obstacle::Immovable(it.address()));
            }
            places.push((it.address(), asm.here()));
            let target = it.fixed_target().unwrap_or_default();
            // A callee that sees the original return address can be unwound from.
            let returns_home = it.end() == range.end && !uses_stack_pointer(it);
            match it.flow {
                Flow::Jump => branches.push((asm.unaimed_jump(None), target)),
                Flow::Conditional => {
                    branches.push((asm.unaimed_jump(Some(it.condition())), target))
                }
                Flow::CountBranch => {
                    let taken = asm.short_forward(&bytes[..bytes.len() - 1]);
                    let not_taken = asm.skip();
                    asm.land(taken);
                    branches.push((asm.unaimed_jump(None), target));
                    asm.land(not_taken);
                }
                Flow::Call if returns_home => {
                    push_return_address(&mut asm, it.end());
                    asm.jump(target);
                }
                Flow::Call => asm.call(target),
                Flow::IndirectCall if returns_home => {
                    push_return_address(&mut asm, it.end());
                    copy(&mut asm, it, &crate::asm::call_as_jump(bytes));
                }
                _ => match system_call_hook.filter(|_| it.raw.mnemonic() == M::Syscall) {
                    Some(SystemCallHook::After(hook)) => {
                        asm.syscall();
                        enter(&mut asm, hook);
                    }
                    Some(SystemCallHook::Before(hook)) => {
                        enter(&mut asm, hook);
                        let made = asm.skip_if_no_count(false);
                        asm.syscall();
                        asm.land(made);
                    }
                    None => copy(&mut asm, it, bytes),
                },
            }
        }
        asm.jump(range.end);
        for (field, target) in branches {
            let copied = places.iter().find(|it| it.0 == target).map(|it| it.1);
            asm.aim(field, field + 4, copied.unwrap_or(target));
        }
        Ok(Moved { code: asm.code().to_vec(), places })
    }
}

fn uses_stack_pointer(it: &Instruction) -> bool {
    [it.raw.memory_base(), it.raw.op0_register()]
        .into_iter()
        .any(|it| Gpr::containing(it) == Some(Gpr::Rsp))
}

/// A real call keeps the processor's stack of return addresses in step.
fn push_return_address(asm: &mut Assembler, address: u64) {
    asm.call(asm.here() + 6);
    asm.nop();
    asm.store_u32(Mem::at(Gpr::Rsp, 0), address as u32);
    asm.store_u32(Mem::at(Gpr::Rsp, 4), (address >> 32) as u32);
}

fn copy(asm: &mut Assembler, it: &Instruction, bytes: &[u8]) {
    let mut bytes = bytes.to_vec();
    if it.raw.is_ip_rel_memory_operand() {
        let gap = distance(asm.here() + bytes.len() as u64, it.raw.ip_rel_memory_address());
        bytes[it.displacement_offset.into()..][..4]
            .copy_from_slice(&gap.expect("it is in reach").to_le_bytes());
    }
    asm.bytes(&bytes);
}
