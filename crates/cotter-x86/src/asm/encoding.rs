//! The forms that instructions take: prefixes, ModRM, SIB and displacements.

use super::prefixes::{ADDRESS_SIZE_PREFIX, FS_PREFIX, GS_PREFIX, OPERAND_SIZE_PREFIX};
use super::{Assembler, Mem, Segment, WINDOW, Width, distance};
use crate::Gpr;

/// One instruction, as it is written. Where its operands are constants, so are the positions.
pub(super) struct Encoding<'a> {
    pub window: &'a mut [u8; WINDOW],
    pub length: usize,
}

impl Encoding<'_> {
    #[inline(always)]
    pub fn byte(&mut self, byte: u8) {
        self.window[self.length % WINDOW] = byte;
        self.length += 1;
    }

    #[inline(always)]
    pub fn bytes(&mut self, bytes: &[u8]) {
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

impl Assembler {
    #[inline(always)]
    pub(super) fn encode(&mut self, write: impl FnOnce(&mut Encoding)) {
        let window = self.room(WINDOW).try_into().expect("it has that size");
        let mut encoding = Encoding { window, length: 0 };
        write(&mut encoding);
        self.length += encoding.length;
    }

    #[inline(always)]
    pub(super) fn with_register(&mut self, width: Width, opcode: &[u8], reg: u8, rm: Gpr) {
        self.encode(|it| {
            it.size_prefixes(width, reg, 0, rm as u8);
            it.bytes(opcode);
            it.byte(0xc0 | (reg & 7) << 3 | rm as u8 & 7);
        });
    }

    /// The register is in the opcode's low bits.
    #[inline(always)]
    pub(super) fn within_opcode(
        &mut self,
        width: Width,
        opcode: u8,
        register: Gpr,
        immediate: &[u8],
    ) {
        self.encode(|it| {
            it.size_prefixes(width, 0, 0, register as u8);
            it.byte(opcode | register as u8 & 7);
            it.bytes(immediate);
        });
    }

    #[inline(always)]
    pub(super) fn with_memory(&mut self, width: Width, opcode: &[u8], reg: u8, mem: Mem) {
        self.with_immediate(width, opcode, reg, mem, &[]);
    }

    #[inline(always)]
    pub(super) fn with_immediate(
        &mut self,
        width: Width,
        opcode: &[u8],
        reg: u8,
        mem: Mem,
        immediate: &[u8],
    ) {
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
}
