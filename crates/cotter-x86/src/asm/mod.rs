//! A small assembler for the instructions that Cotter adds.
//!
//! It exists beside iced's encoder because that one takes half a millisecond to start, and
//! several times as long for each instruction.

mod branches;
mod encoding;
mod instructions;
mod operand;
mod prefixes;

pub(crate) use branches::*;
pub(crate) use operand::{Mem, Segment, Width};
pub(crate) use prefixes::*;

const INT3: u8 = 0xcc;

/// The distance from `from` to `to`, if 32 bits hold it.
pub(crate) fn distance(from: u64, to: u64) -> Option<i32> {
    i32::try_from(to.wrapping_sub(from) as i64).ok()
}

/// Room for any instruction, which is written whole and then cut to its length.
pub(crate) const WINDOW: usize = 16;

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
}

#[cfg(test)]
mod tests;
