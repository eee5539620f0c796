//! Changes to cached code that other threads may be running.

use crate::asm::{Assembler, JMP_REL32, Mem, NOP_5, distance};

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
    asm.align_with_traps(8);
    asm.bytes(&target.to_le_bytes());
    asm.code().to_vec()
}
