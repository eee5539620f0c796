//! Jumps, calls and returns.

use super::prefixes::{ADDRESS_SIZE_PREFIX, CS_PREFIX};
use super::{Assembler, Mem, WINDOW, Width, distance};
use crate::Gpr;

pub(crate) const JMP_REL32: u8 = 0xe9;
pub(crate) const CALL_REL32: u8 = 0xe8;
pub(crate) const JMP_REL8: u8 = 0xeb;
pub(crate) const NOP_5: [u8; 5] = [0x0f, 0x1f, 0x44, 0x00, 0x00];

/// Conditions, by their numbers in machine code. The lowest bit negates one.
pub(crate) const EQUAL: u8 = 4;
pub(crate) const NOT_EQUAL: u8 = 5;

/// An instruction that ends in a 32-bit distance.
#[derive(Clone, Copy)]
pub(crate) enum Branch {
    Jump,
    Call,
    /// With the condition's number in machine code.
    If(u8),
    Xbegin,
}

/// A branch with an 8-bit distance that depends on RCX.
#[derive(Clone, Copy)]
pub(crate) enum CountBranch {
    Loop = 0xe2,
    Jrcxz = 0xe3,
}

/// The end of a short forward branch whose target is not yet known.
#[must_use]
pub(crate) struct Forward(usize);

impl Assembler {
    #[inline(always)]
    fn with_distance(&mut self, opcode: u8, target: u64) {
        let gap = distance(self.here() + 5, target).expect("the target is in reach");
        self.encode(|it| {
            it.byte(opcode);
            it.bytes(&gap.to_le_bytes());
        });
    }

    pub fn jump_through(&mut self, mem: Mem) {
        self.with_memory(Width::Dword, &[0xff], 4, mem);
    }

    pub fn jump_to_register(&mut self, register: Gpr) {
        self.with_register(Width::Dword, &[0xff], 4, register);
    }

    pub fn call_register(&mut self, register: Gpr) {
        self.with_register(Width::Dword, &[0xff], 2, register);
    }

    pub fn call_through(&mut self, mem: Mem) {
        self.with_memory(Width::Dword, &[0xff], 2, mem);
    }

    pub fn ret(&mut self) {
        self.bytes(&[0xc3]);
    }

    #[inline(always)]
    pub fn jump(&mut self, target: u64) {
        self.with_distance(JMP_REL32, target);
    }

    pub fn call(&mut self, target: u64) {
        self.with_distance(CALL_REL32, target);
    }

    /// A branch with no target yet, whose distance can be changed while other threads run it.
    /// Returns the offset of that distance.
    ///
    /// Instruction fetch is atomic only within an aligned quadword. A jump's opcode lies in the
    /// same one as its distance, so that the jump can become a no-op.
    #[inline(always)]
    pub fn patchable(&mut self, branch: Branch) -> u32 {
        let (opcode, patched): (&[u8], u64) = match branch {
            Branch::Jump => (&[JMP_REL32], 5),
            Branch::Call => (&[CALL_REL32], 4),
            Branch::If(condition) => (&[0x0f, 0x80 | condition], 4),
            Branch::Xbegin => (&[0xc7, 0xf8], 4),
        };
        let start = (self.here() + opcode.len() as u64 + 4 - patched) % 8;
        let padding = if start + patched > 8 { 8 - start as usize } else { 0 };
        self.copy(&[CS_PREFIX; WINDOW], padding);
        self.encode(|it| {
            it.bytes(opcode);
            it.bytes(&[0; 4]);
        });
        self.offset() - 4
    }

    /// A jump with no target yet, taken if `condition` holds. Returns the offset of its distance.
    pub fn unaimed_jump(&mut self, condition: Option<u8>) -> u32 {
        match condition {
            Some(condition) => self.bytes(&[0x0f, 0x80 | condition, 0, 0, 0, 0]),
            None => self.bytes(&[JMP_REL32, 0, 0, 0, 0]),
        }
        self.offset() - 4
    }

    /// Aims the distance at `field`, which ends its instruction, at the next instruction.
    pub fn aim_here(&mut self, field: u32) {
        self.aim(field, field + 4, self.here());
    }

    /// The start of a no-op whose last five bytes, which must follow, are free to hold a jump.
    pub fn nop_around_jump(&mut self) {
        self.bytes(&[0x0f, 0x1f, 0x84]);
    }

    /// `target` must lie within 128 bytes before the end of the branch.
    #[inline(always)]
    pub fn count_branch_back(&mut self, branch: CountBranch, target: u32) {
        let gap = i8::try_from(i64::from(target) - i64::from(self.offset()) - 2);
        self.bytes(&[branch as u8, gap.expect("the target is in reach") as u8]);
    }

    /// `opcode` with its prefixes, and a distance for [`Self::land`] to set.
    #[inline(always)]
    pub fn short_forward(&mut self, opcode: &[u8]) -> Forward {
        self.bytes(opcode);
        self.bytes(&[0]);
        Forward(self.length)
    }

    pub fn skip(&mut self) -> Forward {
        self.short_forward(&[JMP_REL8])
    }

    /// Tests ECX if `narrow`, else RCX.
    pub fn skip_if_no_count(&mut self, narrow: bool) -> Forward {
        let with_prefix = [ADDRESS_SIZE_PREFIX, CountBranch::Jrcxz as u8];
        self.short_forward(&with_prefix[usize::from(!narrow)..])
    }

    pub fn land(&mut self, Forward(end): Forward) {
        self.buffer[end - 1] = i8::try_from(self.length - end).expect("a short skip") as u8;
    }
}
