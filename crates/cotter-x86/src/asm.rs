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
pub(crate) const CALL_REL32: u8 = 0xe8;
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

/// Room for any instruction, which is written whole and then cut to its length.
pub(crate) const WINDOW: usize = 16;

/// One instruction, as it is written. Where its operands are constants, so are the positions.
struct Encoding<'a> {
    window: &'a mut [u8; WINDOW],
    length: usize,
}

impl Encoding<'_> {
    #[inline(always)]
    fn byte(&mut self, byte: u8) {
        self.window[self.length % WINDOW] = byte;
        self.length += 1;
    }

    #[inline(always)]
    fn bytes(&mut self, bytes: &[u8]) {
        self.window[self.length..][..bytes.len()].copy_from_slice(bytes);
        self.length += bytes.len();
    }

    #[inline(always)]
    fn size_prefixes(&mut self, width: Width, reg: u8, index: u8, base: u8) {
        if width == Width::Word {
            self.byte(OPERAND_SIZE_PREFIX);
        }
        let rex = u8::from(width == Width::Qword) << 3 | (reg >> 3) << 2 | (index >> 3) << 1;
        if rex | base >> 3 != 0 {
            self.byte(0x40 | rex | base >> 3);
        }
    }
}

#[derive(Default)]
pub(crate) struct Assembler {
    /// It is longer than the code.
    buffer: Vec<u8>,
    length: usize,
    origin: u64,
    /// The offset of its first byte in the fragment.
    first_offset: u32,
}

impl Assembler {
    pub fn restart(&mut self, origin: u64, first_offset: u32) {
        (self.length, self.origin, self.first_offset) = (0, origin, first_offset);
    }

    pub fn code(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    pub fn offset(&self) -> u32 {
        self.first_offset + self.length as u32
    }

    pub fn contains(&self, offset: u32) -> bool {
        (self.first_offset..self.offset()).contains(&offset)
    }

    pub fn here(&self) -> u64 {
        self.origin + self.length as u64
    }

    /// Whether the next few instructions can reach `address` relative to RIP.
    pub fn reaches(&self, address: u64) -> bool {
        distance(self.here(), address).is_some_and(|gap| gap.unsigned_abs() < (1 << 31) - 256)
    }

    #[inline(always)]
    fn room(&mut self, size: usize) -> &mut [u8] {
        #[cold]
        fn grow(buffer: &mut Vec<u8>, size: usize) {
            buffer.resize(size.next_power_of_two().max(1024), 0);
        }
        let end = self.length + size;
        if end > self.buffer.len() {
            grow(&mut self.buffer, end);
        }
        &mut self.buffer[self.length..end]
    }

    #[inline(always)]
    fn encode(&mut self, write: impl FnOnce(&mut Encoding)) {
        let window = self.room(WINDOW).try_into().expect("it has that size");
        let mut encoding = Encoding { window, length: 0 };
        write(&mut encoding);
        self.length += encoding.length;
    }

    #[inline(always)]
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.room(bytes.len()).copy_from_slice(bytes);
        self.length += bytes.len();
    }

    /// Copies the instruction of `length` bytes that `window` starts with.
    #[inline(always)]
    pub fn copy(&mut self, window: &[u8; WINDOW], length: usize) {
        self.encode(|it| (*it.window, it.length) = (*window, length));
    }

    fn fill(&mut self, count: usize, byte: u8) {
        self.room(count).fill(byte);
        self.length += count;
    }

    /// Pads so that what comes `ahead` bytes later is aligned.
    pub fn align_with_traps(&mut self, alignment: u64, ahead: u64) {
        self.fill(((self.here() + ahead).wrapping_neg() % alignment) as usize, INT3);
    }

    /// Sets the 32-bit field at `field`, of an instruction that ends at `end`, to reach `target`.
    #[inline]
    pub fn aim(&mut self, field: u32, end: u32, target: u64) {
        let [field, end] = [field, end].map(|offset| (offset - self.first_offset) as usize);
        let gap = distance(self.origin + end as u64, target).expect("the target is in reach");
        self.buffer[field..field + 4].copy_from_slice(&gap.to_le_bytes());
    }

    #[inline(always)]
    fn with_register(&mut self, width: Width, opcode: &[u8], reg: u8, rm: Gpr) {
        self.encode(|it| {
            it.size_prefixes(width, reg, 0, rm as u8);
            it.bytes(opcode);
            it.byte(0xc0 | (reg & 7) << 3 | rm as u8 & 7);
        });
    }

    /// The register is in the opcode's low bits.
    #[inline(always)]
    fn within_opcode(&mut self, width: Width, opcode: u8, register: Gpr, immediate: &[u8]) {
        self.encode(|it| {
            it.size_prefixes(width, 0, 0, register as u8);
            it.byte(opcode | register as u8 & 7);
            it.bytes(immediate);
        });
    }

    #[inline(always)]
    fn with_memory(&mut self, width: Width, opcode: &[u8], reg: u8, mem: Mem) {
        self.with_immediate(width, opcode, reg, mem, &[]);
    }

    #[inline(always)]
    fn with_immediate(&mut self, width: Width, opcode: &[u8], reg: u8, mem: Mem, immediate: &[u8]) {
        const SIB_FOLLOWS: u8 = 4;
        const NO_INDEX: u8 = 4;
        const NO_BASE: u8 = 5;
        let start = self.here();
        let window = self.room(WINDOW).try_into().expect("it has that size");
        let mut it = Encoding { window, length: 0 };
        match mem.segment {
            Segment::Flat => {}
            Segment::Fs => it.byte(FS_PREFIX),
            Segment::Gs => it.byte(GS_PREFIX),
        }
        if mem.narrow {
            it.byte(ADDRESS_SIZE_PREFIX);
        }
        let (index, scale) = mem.index.map_or((NO_INDEX, 1), |(index, by)| (index as u8, by));
        let base = mem.base.map_or(NO_BASE, |base| base as u8);
        it.size_prefixes(width, reg, index, base);
        it.bytes(opcode);
        let reg = (reg & 7) << 3;
        if let Some(target) = mem.relative {
            it.byte(reg | NO_BASE);
            let end = start + (it.length + 4 + immediate.len()) as u64;
            debug_assert!(mem.narrow || distance(end, target).is_some());
            it.bytes(&(target.wrapping_sub(end) as u32).to_le_bytes());
        } else {
            let mode = match mem.displacement {
                _ if mem.base.is_none() => 0x00,
                0 if base & 7 != NO_BASE => 0x00,
                -128..=127 => 0x40,
                _ => 0x80,
            };
            if mem.index.is_some() || mem.base.is_none() || base & 7 == SIB_FOLLOWS {
                it.byte(mode | reg | SIB_FOLLOWS);
                it.byte((scale.ilog2() as u8) << 6 | (index & 7) << 3 | base & 7);
            } else {
                it.byte(mode | reg | base & 7);
            }
            if mode == 0x80 || mem.base.is_none() {
                it.bytes(&mem.displacement.to_le_bytes());
            } else if mode == 0x40 {
                it.byte(mem.displacement as u8);
            }
        }
        it.bytes(immediate);
        self.length += it.length;
    }

    #[inline(always)]
    fn with_distance(&mut self, opcode: u8, target: u64) {
        let gap = distance(self.here() + 5, target).expect("the target is in reach");
        self.encode(|it| {
            it.byte(opcode);
            it.bytes(&gap.to_le_bytes());
        });
    }

    /// Loads and zero-extends.
    #[inline(always)]
    pub fn load(&mut self, width: Width, to: Gpr, from: Mem) {
        match width {
            Width::Byte => self.with_memory(Width::Dword, &[0x0f, 0xb6], to as u8, from),
            Width::Word => self.with_memory(Width::Dword, &[0x0f, 0xb7], to as u8, from),
            _ => self.with_memory(width, &[0x8b], to as u8, from),
        }
    }

    #[inline(always)]
    pub fn store(&mut self, to: Mem, from: Gpr) {
        self.with_memory(Width::Qword, &[0x89], from as u8, to);
    }

    #[inline(always)]
    pub fn store_u32(&mut self, to: Mem, value: u32) {
        self.with_immediate(Width::Dword, &[0xc7], 0, to, &value.to_le_bytes());
    }

    /// Stores a constant in a slot, in two halves.
    pub fn store_u64(&mut self, slot: usize, value: u64) {
        self.store_u32(Mem::gs(slot), value as u32);
        self.store_u32(Mem::gs(slot + 4), (value >> 32) as u32);
    }

    #[inline(always)]
    pub fn store_low_half(&mut self, to: Mem, from: Gpr) {
        self.with_memory(Width::Dword, &[0x89], from as u8, to);
    }

    #[inline(always)]
    pub fn lea(&mut self, width: Width, to: Gpr, address: Mem) {
        self.with_memory(width, &[0x8d], to as u8, address);
    }

    #[inline(always)]
    pub fn mov(&mut self, width: Width, to: Gpr, from: Gpr) {
        self.with_register(width, &[0x8b], to as u8, from);
    }

    #[inline(always)]
    pub fn zero_extend_word(&mut self, to: Gpr, from: Gpr) {
        self.with_register(Width::Dword, &[0x0f, 0xb7], to as u8, from);
    }

    /// Leaves the flags alone, even for zero.
    #[inline(always)]
    pub fn mov_constant(&mut self, to: Gpr, value: u64) {
        match u32::try_from(value) {
            Ok(narrow) => self.within_opcode(Width::Dword, 0xb8, to, &narrow.to_le_bytes()),
            Err(_) => self.within_opcode(Width::Qword, 0xb8, to, &value.to_le_bytes()),
        }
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

    pub fn add_constant(&mut self, width: Width, to: Gpr, amount: i32) {
        let short = i8::try_from(amount).is_ok();
        self.with_register(width, &[if short { 0x83 } else { 0x81 }], 0, to);
        self.bytes(&amount.to_le_bytes()[..if short { 1 } else { 4 }]);
    }

    /// Makes the next instruction atomic.
    pub fn lock(&mut self) {
        self.bytes(&[0xf0]);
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
        self.bytes(&[count]);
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
        self.within_opcode(Width::Dword, 0x50, from, &[]);
    }

    pub fn push_constant(&mut self, value: i32) {
        self.bytes(&[0x68]);
        self.bytes(&value.to_le_bytes());
    }

    pub fn read_fs_base(&mut self, to: Gpr) {
        self.bytes(&[0xf3]);
        self.with_register(Width::Qword, &[0x0f, 0xae], 0, to);
    }

    pub fn write_fs_base(&mut self, from: Gpr) {
        self.bytes(&[0xf3]);
        self.with_register(Width::Qword, &[0x0f, 0xae], 2, from);
    }

    /// `fnstenv`, which also masks x87 exceptions.
    pub fn store_x87_environment(&mut self, to: Mem) {
        self.with_memory(Width::Dword, &[0xd9], 6, to);
    }

    pub fn load_x87_environment(&mut self, from: Mem) {
        self.with_memory(Width::Dword, &[0xd9], 4, from);
    }

    #[inline(always)]
    pub fn pop(&mut self, to: Gpr) {
        self.within_opcode(Width::Dword, 0x58, to, &[]);
    }

    #[inline(always)]
    pub fn push_from(&mut self, mem: Mem) {
        self.with_memory(Width::Dword, &[0xff], 6, mem);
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

    /// Lengthens the next instruction by a byte.
    pub fn idle_prefix(&mut self) {
        self.bytes(&[CS_PREFIX]);
    }

    /// Makes the next instruction's addresses wrap at 32 bits.
    pub fn narrow_addresses(&mut self) {
        self.bytes(&[ADDRESS_SIZE_PREFIX]);
    }

    pub fn nop(&mut self) {
        self.bytes(&[0x90]);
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

    pub fn syscall(&mut self) {
        self.bytes(&[0x0f, 0x05]);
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

/// How many of an instruction's first bytes are prefixes.
fn prefix_count(instruction: &[u8]) -> usize {
    let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    instruction.iter().take_while(is_prefix).count()
}

/// The indirect jump with the same operand as an indirect call.
pub(crate) fn call_as_jump(call: &[u8]) -> Vec<u8> {
    let mut jump = call.to_vec();
    jump[prefix_count(call) + 1] ^= (2 ^ 4) << 3;
    jump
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

/// `instruction`, with addresses that wrap at 32 bits.
pub(crate) fn with_narrow_addresses(instruction: &[u8]) -> Vec<u8> {
    [&[ADDRESS_SIZE_PREFIX], instruction].concat()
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
