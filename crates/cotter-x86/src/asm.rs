//! A small assembler for the instructions that Cotter adds.
//!
//! It exists beside iced's encoder because that one takes half a millisecond to start, and
//! several times as long for each instruction.

use crate::Gpr;

const FS_PREFIX: u8 = 0x64;
const GS_PREFIX: u8 = 0x65;
const OPERAND_SIZE_PREFIX: u8 = 0x66;
const ADDRESS_SIZE_PREFIX: u8 = 0x67;
/// Has no effect in 64-bit code, so it pads an instruction for free.
const CS_PREFIX: u8 = 0x2e;
pub(crate) const JMP_REL32: u8 = 0xe9;
pub(crate) const JMP_REL8: u8 = 0xeb;
pub(crate) const NOP_5: [u8; 5] = [0x0f, 0x1f, 0x44, 0x00, 0x00];
const INT3: u8 = 0xcc;

/// Conditions, by their numbers in machine code. The lowest bit negates one.
pub(crate) const EQUAL: u8 = 4;
pub(crate) const NOT_EQUAL: u8 = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Segment {
    #[default]
    Flat,
    Fs,
    Gs,
}

/// A memory operand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Mem {
    pub segment: Segment,
    pub base: Option<Gpr>,
    /// The register and its scale.
    pub index: Option<(Gpr, u8)>,
    pub displacement: i32,
    /// Whether the address wraps at 32 bits.
    pub narrow: bool,
    /// An address to reach relative to RIP, in place of the fields above.
    pub relative: Option<u64>,
}

impl Mem {
    pub fn at(base: Gpr, displacement: i32) -> Self {
        Self { base: Some(base), displacement, ..Self::default() }
    }

    pub fn sum(base: Gpr, index: Gpr) -> Self {
        Self { base: Some(base), index: Some((index, 1)), ..Self::default() }
    }

    pub fn times_8(index: Gpr) -> Self {
        Self { index: Some((index, 8)), ..Self::default() }
    }

    /// A slot. Relative to EIP the offset wraps at 32 bits, so it reaches from anywhere. AMD's
    /// processors forward a store to a load at no cost in this form, and in 7 cycles in the plain one.
    pub fn gs(offset: usize) -> Self {
        Self { segment: Segment::Gs, narrow: true, ..Self::relative(offset as u64) }
    }

    pub fn relative(address: u64) -> Self {
        Self { relative: Some(address), ..Self::default() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Width {
    Byte,
    Word,
    Dword,
    Qword,
}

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

/// The distance from `from` to `to`, if 32 bits hold it.
pub(crate) fn distance(from: u64, to: u64) -> Option<i32> {
    i32::try_from(to.wrapping_sub(from) as i64).ok()
}

#[derive(Default)]
pub(crate) struct Assembler {
    code: Vec<u8>,
    origin: u64,
    /// The offset of its first byte in the fragment.
    first_offset: u32,
}

impl Assembler {
    pub fn restart(&mut self, origin: u64, first_offset: u32) {
        self.code.clear();
        (self.origin, self.first_offset) = (origin, first_offset);
    }

    pub fn code(&self) -> &[u8] {
        &self.code
    }

    pub fn offset(&self) -> u32 {
        self.first_offset + self.code.len() as u32
    }

    pub fn contains(&self, offset: u32) -> bool {
        (self.first_offset..self.offset()).contains(&offset)
    }

    pub fn here(&self) -> u64 {
        self.origin + self.code.len() as u64
    }

    /// Whether the next few instructions can reach `address` relative to RIP.
    pub fn reaches(&self, address: u64) -> bool {
        distance(self.here(), address).is_some_and(|gap| gap.unsigned_abs() < (1 << 31) - 256)
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.code.extend_from_slice(bytes);
    }

    pub fn align_with_traps(&mut self, alignment: u64) {
        let padding = self.here().wrapping_neg() % alignment;
        self.code.resize(self.code.len() + padding as usize, INT3);
    }

    /// Sets the 32-bit field at `field`, of an instruction that ends at `end`, to reach `target`.
    pub fn aim(&mut self, field: u32, end: u32, target: u64) {
        let [field, end] = [field, end].map(|offset| (offset - self.first_offset) as usize);
        let gap = distance(self.origin + end as u64, target).expect("the target is in reach");
        self.code[field..field + 4].copy_from_slice(&gap.to_le_bytes());
    }

    fn size_prefixes(&mut self, width: Width, reg: u8, index: u8, base: u8) {
        if width == Width::Word {
            self.code.push(OPERAND_SIZE_PREFIX);
        }
        let rex = u8::from(width == Width::Qword) << 3 | (reg >> 3) << 2 | (index >> 3) << 1;
        if rex | base >> 3 != 0 {
            self.code.push(0x40 | rex | base >> 3);
        }
    }

    fn with_register(&mut self, width: Width, opcode: &[u8], reg: u8, rm: Gpr) {
        self.size_prefixes(width, reg, 0, rm as u8);
        self.bytes(opcode);
        self.code.push(0xc0 | (reg & 7) << 3 | rm as u8 & 7);
    }

    #[inline]
    fn with_memory(&mut self, width: Width, opcode: &[u8], reg: u8, mem: Mem) {
        self.with_immediate(width, opcode, reg, mem, &[]);
    }

    #[inline(always)]
    fn with_immediate(&mut self, width: Width, opcode: &[u8], reg: u8, mem: Mem, immediate: &[u8]) {
        const SIB_FOLLOWS: u8 = 4;
        const NO_INDEX: u8 = 4;
        const NO_BASE: u8 = 5;
        match mem.segment {
            Segment::Flat => {}
            Segment::Fs => self.code.push(FS_PREFIX),
            Segment::Gs => self.code.push(GS_PREFIX),
        }
        if mem.narrow {
            self.code.push(ADDRESS_SIZE_PREFIX);
        }
        let (index, scale) = mem.index.map_or((NO_INDEX, 1), |(index, by)| (index as u8, by));
        let base = mem.base.map_or(NO_BASE, |base| base as u8);
        self.size_prefixes(width, reg, index, base);
        self.bytes(opcode);
        let reg = (reg & 7) << 3;
        if let Some(target) = mem.relative {
            self.code.push(reg | NO_BASE);
            let end = self.here() + 4 + immediate.len() as u64;
            debug_assert!(mem.narrow || distance(end, target).is_some());
            self.bytes(&(target.wrapping_sub(end) as u32).to_le_bytes());
            return self.bytes(immediate);
        }
        let (mode, displacement_size) = match mem.displacement {
            _ if mem.base.is_none() => (0x00, 4),
            0 if base & 7 != NO_BASE => (0x00, 0),
            -128..=127 => (0x40, 1),
            _ => (0x80, 4),
        };
        if mem.index.is_some() || mem.base.is_none() || base & 7 == SIB_FOLLOWS {
            let sib = (scale.ilog2() as u8) << 6 | (index & 7) << 3 | base & 7;
            self.bytes(&[mode | reg | SIB_FOLLOWS, sib]);
        } else {
            self.code.push(mode | reg | base & 7);
        }
        self.bytes(&mem.displacement.to_le_bytes()[..displacement_size]);
        self.bytes(immediate);
    }

    fn rel32(&mut self, target: u64) {
        let field = self.offset();
        self.bytes(&[0; 4]);
        self.aim(field, field + 4, target);
    }

    /// Loads and zero-extends.
    #[inline]
    pub fn load(&mut self, width: Width, to: Gpr, from: Mem) {
        match width {
            Width::Byte => self.with_memory(Width::Dword, &[0x0f, 0xb6], to as u8, from),
            Width::Word => self.with_memory(Width::Dword, &[0x0f, 0xb7], to as u8, from),
            _ => self.with_memory(width, &[0x8b], to as u8, from),
        }
    }

    #[inline]
    pub fn store(&mut self, to: Mem, from: Gpr) {
        self.with_memory(Width::Qword, &[0x89], from as u8, to);
    }

    #[inline]
    pub fn store_u32(&mut self, to: Mem, value: u32) {
        self.with_immediate(Width::Dword, &[0xc7], 0, to, &value.to_le_bytes());
    }

    /// Stores a constant in a slot, in two halves.
    pub fn store_u64(&mut self, slot: usize, value: u64) {
        self.store_u32(Mem::gs(slot), value as u32);
        self.store_u32(Mem::gs(slot + 4), (value >> 32) as u32);
    }

    pub fn store_low_half(&mut self, to: Mem, from: Gpr) {
        self.with_memory(Width::Dword, &[0x89], from as u8, to);
    }

    #[inline]
    pub fn lea(&mut self, width: Width, to: Gpr, address: Mem) {
        self.with_memory(width, &[0x8d], to as u8, address);
    }

    pub fn mov(&mut self, width: Width, to: Gpr, from: Gpr) {
        self.with_register(width, &[0x8b], to as u8, from);
    }

    pub fn zero_extend_word(&mut self, register: Gpr) {
        self.with_register(Width::Dword, &[0x0f, 0xb7], register as u8, register);
    }

    /// Leaves the flags alone, even for zero.
    pub fn mov_constant(&mut self, to: Gpr, value: u64) {
        let narrow = value <= u32::MAX.into();
        self.size_prefixes(if narrow { Width::Dword } else { Width::Qword }, 0, 0, to as u8);
        self.code.push(0xb8 | to as u8 & 7);
        self.bytes(&value.to_le_bytes()[..if narrow { 4 } else { 8 }]);
    }

    /// As [`Self::mov_constant`], but shorter for an address nearby.
    pub fn mov_address(&mut self, to: Gpr, address: u64) {
        match address > u32::MAX.into() && self.reaches(address) {
            true => self.lea(Width::Qword, to, Mem::relative(address)),
            false => self.mov_constant(to, address),
        }
    }

    pub fn exchange(&mut self, mem: Mem, register: Gpr) {
        self.with_memory(Width::Qword, &[0x87], register as u8, mem);
    }

    /// Overwrites every arithmetic flag.
    pub fn add(&mut self, width: Width, mem: Mem, amount: i32) {
        match i8::try_from(amount) {
            Ok(small) => self.with_immediate(width, &[0x83], 0, mem, &small.to_le_bytes()),
            Err(_) => self.with_immediate(width, &[0x81], 0, mem, &amount.to_le_bytes()),
        }
    }

    /// Makes the next instruction atomic.
    pub fn lock(&mut self) {
        self.code.push(0xf0);
    }

    pub fn compare(&mut self, a: Gpr, b: Gpr) {
        self.with_register(Width::Qword, &[0x3b], a as u8, b);
    }

    pub fn test(&mut self, register: Gpr) {
        self.with_register(Width::Qword, &[0x85], register as u8, register);
    }

    pub fn test_byte(&mut self, mem: Mem) {
        self.with_immediate(Width::Byte, &[0x80], 7, mem, &[0]);
    }

    pub fn not(&mut self, register: Gpr) {
        self.with_register(Width::Qword, &[0xf7], 2, register);
    }

    pub fn sign_extend(&mut self, width: Width, register: Gpr) {
        match width {
            Width::Qword => {}
            Width::Dword => self.with_register(Width::Qword, &[0x63], register as u8, register),
            _ => self.with_register(Width::Qword, &[0x0f, 0xbf], register as u8, register),
        }
    }

    pub fn shift_right_signed(&mut self, register: Gpr, count: u8) {
        self.with_register(Width::Qword, &[0xc1], 7, register);
        self.code.push(count);
    }

    pub fn set_if(&mut self, condition: u8, byte: Mem) {
        self.with_memory(Width::Byte, &[0x0f, 0x90 | condition], 0, byte);
    }

    /// `lahf` and `seto al`.
    pub fn flags_to_rax(&mut self) {
        self.bytes(&[0x9f, 0x0f, 0x90, 0xc0]);
    }

    /// `add al, 127`, which overflows if AL is 1, and `sahf`.
    pub fn flags_from_rax(&mut self) {
        self.bytes(&[0x04, 0x7f, 0x9e]);
    }

    /// In the legacy encoding, which leaves the upper half of the register alone.
    pub fn move_vector(&mut self, number: u8, slot: Mem, is_store: bool) {
        self.with_memory(Width::Dword, &[0x0f, 0x28 | u8::from(is_store)], number, slot);
    }

    pub fn load_mxcsr(&mut self, from: Mem) {
        self.with_memory(Width::Dword, &[0x0f, 0xae], 2, from);
    }

    pub fn store_mxcsr(&mut self, to: Mem) {
        self.with_memory(Width::Dword, &[0x0f, 0xae], 3, to);
    }

    pub fn push(&mut self, from: Gpr) {
        self.size_prefixes(Width::Dword, 0, 0, from as u8);
        self.code.push(0x50 | from as u8 & 7);
    }

    pub fn crc32(&mut self, sum: Gpr, data: Gpr) {
        self.code.push(0xf2);
        self.with_register(Width::Dword, &[0x0f, 0x38, 0xf1], sum as u8, data);
    }

    pub fn read_fs_base(&mut self, to: Gpr) {
        self.code.push(0xf3);
        self.with_register(Width::Qword, &[0x0f, 0xae], 0, to);
    }

    pub fn write_fs_base(&mut self, from: Gpr) {
        self.code.push(0xf3);
        self.with_register(Width::Qword, &[0x0f, 0xae], 2, from);
    }

    /// `fnstenv`, which also masks x87 exceptions.
    pub fn store_x87_environment(&mut self, to: Mem) {
        self.with_memory(Width::Dword, &[0xd9], 6, to);
    }

    pub fn load_x87_environment(&mut self, from: Mem) {
        self.with_memory(Width::Dword, &[0xd9], 4, from);
    }

    pub fn pop(&mut self, to: Gpr) {
        self.size_prefixes(Width::Dword, 0, 0, to as u8);
        self.code.push(0x58 | to as u8 & 7);
    }

    pub fn push_from(&mut self, mem: Mem) {
        self.with_memory(Width::Dword, &[0xff], 6, mem);
    }

    pub fn jump_through(&mut self, mem: Mem) {
        self.with_memory(Width::Dword, &[0xff], 4, mem);
    }

    pub fn jump_to_register(&mut self, register: Gpr) {
        self.with_register(Width::Dword, &[0xff], 4, register);
    }

    pub fn call_through(&mut self, mem: Mem) {
        self.with_memory(Width::Dword, &[0xff], 2, mem);
    }

    pub fn nop(&mut self) {
        self.code.push(0x90);
    }

    /// Pads with no-ops, which may run.
    pub fn align(&mut self, alignment: u64) {
        while let padding @ 1.. = (self.here().wrapping_neg() % alignment).min(8) as usize {
            let nop = if padding < NOP_5.len() { &[0x90][..] } else { &NOP_5 };
            self.code.resize(self.code.len() + padding - nop.len(), OPERAND_SIZE_PREFIX);
            self.bytes(nop);
        }
    }

    pub fn ret(&mut self) {
        self.code.push(0xc3);
    }

    pub fn jump(&mut self, target: u64) {
        self.code.push(JMP_REL32);
        self.rel32(target);
    }

    /// A branch with no target yet, whose distance can be changed while other threads run it.
    /// Returns the offset of that distance.
    ///
    /// Instruction fetch is atomic only within an aligned quadword. A jump's opcode lies in the
    /// same one as its distance, so that the jump can become a no-op.
    pub fn patchable(&mut self, branch: Branch) -> u32 {
        let (opcode, patched): (&[u8], u64) = match branch {
            Branch::Jump => (&[JMP_REL32], 5),
            Branch::Call => (&[0xe8], 4),
            Branch::If(condition) => (&[0x0f, 0x80 | condition], 4),
            Branch::Xbegin => (&[0xc7, 0xf8], 4),
        };
        let start = (self.here() + opcode.len() as u64 + 4 - patched) % 8;
        if start + patched > 8 {
            self.code.resize(self.code.len() + 8 - start as usize, CS_PREFIX);
        }
        self.bytes(opcode);
        self.bytes(&[0; 4]);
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
    pub fn count_branch_back(&mut self, branch: CountBranch, target: u32) {
        let gap = i8::try_from(i64::from(target) - i64::from(self.offset()) - 2);
        self.bytes(&[branch as u8, gap.expect("the target is in reach") as u8]);
    }

    /// `opcode` with its prefixes, and a distance for [`Self::land`] to set.
    pub fn short_forward(&mut self, opcode: &[u8]) -> Forward {
        self.bytes(opcode);
        self.code.push(0);
        Forward(self.code.len())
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
        self.code[end - 1] = i8::try_from(self.code.len() - end).expect("a short skip") as u8;
    }
}

/// How many of an instruction's first bytes are prefixes.
fn prefix_count(instruction: &[u8]) -> usize {
    let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    instruction.iter().take_while(is_prefix).count()
}

/// Makes `instruction` use neither FS nor GS.
pub(crate) fn remove_segment(instruction: &mut [u8]) {
    let count = prefix_count(instruction);
    instruction[..count]
        .iter_mut()
        .filter(|byte| matches!(**byte, FS_PREFIX | GS_PREFIX))
        .for_each(|byte| *byte = CS_PREFIX);
}

/// Makes `instruction` use FS where it used GS.
pub(crate) fn replace_gs_with_fs(instruction: &mut [u8]) {
    let count = prefix_count(instruction);
    instruction[..count].iter_mut().filter(|byte| **byte == GS_PREFIX).for_each(|b| *b = FS_PREFIX);
}

/// Makes a string instruction run once.
pub(crate) fn remove_repeat(instruction: &mut [u8]) {
    remove_prefixes(instruction, &[0xf2, 0xf3]);
}

/// Makes `instruction` use 64-bit addresses.
pub(crate) fn widen_addresses(instruction: &mut [u8]) {
    remove_prefixes(instruction, &[ADDRESS_SIZE_PREFIX]);
}

fn remove_prefixes(instruction: &mut [u8], prefixes: &[u8]) {
    // Repeating the segment prefix in its place changes nothing else, not even the length.
    let count = prefix_count(instruction);
    let segment = instruction[..count].iter().rfind(|byte| matches!(byte, 0x64 | 0x65));
    let idle = segment.copied().unwrap_or(0x3e);
    instruction[..count].iter_mut().filter(|b| prefixes.contains(b)).for_each(|b| *b = idle);
}

#[cfg(test)]
mod tests;
