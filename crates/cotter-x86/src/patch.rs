//! Changes to cached code that other threads may be running.

use crate::asm::{Assembler, JMP_REL32, Mem, NOP_5, distance};
use crate::instruction::Flow;
use crate::{Gpr, Vendor, sweep};

/// New bytes for some part of one aligned quadword, which must be written in a single store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patch {
    /// The quadword's address.
    pub word: u64,
    mask: u64,
    bits: u64,
}

impl Patch {
    pub(crate) fn new(address: u64, bytes: &[u8]) -> Self {
        let (mut mask, mut bits) = ([0; 8], [0; 8]);
        let part = address as usize % 8..address as usize % 8 + bytes.len();
        mask[part.clone()].fill(0xff);
        bits[part].copy_from_slice(bytes);
        Self { word: address & !7, mask: u64::from_le_bytes(mask), bits: u64::from_le_bytes(bits) }
    }

    /// Aims the branch whose distance lies at `field`, if `target` is in its reach.
    pub fn branch(field: u64, target: u64) -> Option<Self> {
        Some(Self::new(field, &distance(field + 4, target)?.to_le_bytes()))
    }

    /// As [`Self::branch`] for an unconditional jump, which vanishes if its target comes next.
    pub fn jump(field: u64, target: u64) -> Option<Self> {
        let code = match distance(field + 4, target)?.to_le_bytes() {
            [0, 0, 0, 0] => NOP_5,
            [a, b, c, d] => [JMP_REL32, a, b, c, d],
        };
        Some(Self::new(field - 1, &code))
    }

    /// The quadword's new value.
    pub fn applied_to(self, old: u64) -> u64 {
        old & !self.mask | self.bits
    }
}

/// Code that jumps to `target` from any distance. It must go at a multiple of 8, since the guest
/// may have turned alignment checks on.
pub fn veneer(target: u64) -> Vec<u8> {
    let mut asm = Assembler::default();
    asm.jump_through(Mem::relative(8));
    asm.align_with_traps(8, 0);
    asm.bytes(&target.to_le_bytes());
    asm.code().to_vec()
}

/// Code that jumps to `target` from any distance, at the start of a function. It changes R11.
pub fn far_jump(target: u64) -> Vec<u8> {
    let mut asm = Assembler::default();
    asm.mov_constant(Gpr::R11, target);
    asm.jump_to_register(Gpr::R11);
    asm.code().to_vec()
}

/// Code for any address that does what the function at `address` does, even once its first `length`
/// bytes are overwritten. `None` if those hold an instruction that depends on where it is.
pub fn displaced(address: u64, code: &[u8], length: usize) -> Option<Vec<u8>> {
    let mut end = address;
    for instruction in
        sweep(address, code, Vendor::Intel).take_while(|it| it.address() < address + length as u64)
    {
        (instruction.flow == Flow::Next && !instruction.raw.is_ip_rel_memory_operand())
            .then_some(())?;
        end = instruction.end();
    }
    let mut asm = Assembler::default();
    asm.bytes(code.get(..(end - address) as usize).filter(|start| start.len() >= length)?);
    asm.jump_through(Mem::relative(asm.here() + 6));
    asm.bytes(&end.to_le_bytes());
    Some(asm.code().to_vec())
}

/// The offset of some bytes in `code` that are a `syscall` instruction, if jumped to.
pub fn find_system_call(code: &[u8]) -> Option<usize> {
    let mut asm = Assembler::default();
    asm.syscall();
    code.windows(asm.code().len()).position(|bytes| bytes == asm.code())
}
