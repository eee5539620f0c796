//! The side table, which leads from a place in a fragment back to the guest's state.
//!
//! It is a stream of bytes that is replayed from the fragment's start. An instruction that was
//! copied unchanged takes one byte: its length.

use crate::GprSet;
use crate::slots::Tally;

const OFFSET: u8 = 0x10;
const INSTRUCTION_TALLY: u8 = 0x11;
const BLOCK_COUNTED: u8 = 0x12;
const BLOCK_END: u8 = 0x13;
/// Followed by one value for each [`Stage`].
const POINT: u8 = 0x20;

/// How far the current instruction has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// None of its code has run.
    Start,
    /// It has had no effect yet.
    Ready,
    /// As `Ready`, but the guest's FS base is in its slot.
    FsBorrowed,
    /// Its bytes are being compared with those translated. A fault here is not the guest's.
    Checking,
    /// It is a return and has finished: the target is in RSI. A fault here is not the guest's.
    Returned,
}

const STAGES: [Stage; 5] =
    [Stage::Start, Stage::Ready, Stage::FsBorrowed, Stage::Checking, Stage::Returned];

/// How to get the guest's state at a point in a fragment.
#[derive(Debug, PartialEq, Eq)]
pub struct Recovery {
    /// The current instruction's distance from the start of the trace.
    pub guest_offset: u64,
    /// How far that instruction has got.
    pub stage: Stage,
    /// The registers whose guest values are in their spill slots.
    pub spilled: GprSet,
    /// A tally that counts the whole block, although the block has not finished.
    pub overcounted: Tally,
    /// The tallies of the block's finished instructions.
    pub finished: Vec<Tally>,
}

/// Writes the marks of one fragment, in the order of its code.
#[derive(Default)]
pub(crate) struct Marks {
    stream: Vec<u8>,
    /// Where the reader takes the next mark to be.
    offset: u16,
    tally: Tally,
}

impl Marks {
    pub fn restart(&mut self) {
        self.stream.clear();
        (self.offset, self.tally) = (0, 0);
    }

    pub fn stream(&self) -> &[u8] {
        &self.stream
    }

    fn record(&mut self, tag: u8, value: &[u8]) {
        self.stream.push(tag);
        self.stream.extend_from_slice(value);
    }

    fn move_to(&mut self, offset: u16) {
        if offset != self.offset {
            self.record(OFFSET, &offset.to_le_bytes());
            self.offset = offset;
        }
    }

    /// The code for a guest instruction of `length` bytes starts at `offset`.
    pub fn instruction(&mut self, offset: u16, length: usize, tally: Tally) {
        self.move_to(offset);
        if tally != self.tally {
            self.record(INSTRUCTION_TALLY, &tally.to_le_bytes());
            self.tally = tally;
        }
        self.stream.push(length as u8);
        self.offset += length as u16;
    }

    /// The guest's state can be recovered at `offset`, within the current instruction's code.
    pub fn point(&mut self, offset: u16, stage: Stage, spilled: GprSet) {
        self.move_to(offset);
        self.record(POINT + stage as u8, &spilled.0.to_le_bytes());
    }

    /// From here on, `tally` includes the current block.
    pub fn block_counted(&mut self, tally: Tally) {
        self.record(BLOCK_COUNTED, &tally.to_le_bytes());
    }

    pub fn block_end(&mut self) {
        self.stream.push(BLOCK_END);
    }
}

fn take<const N: usize>(stream: &mut &[u8]) -> [u8; N] {
    let (value, rest) = stream.split_first_chunk().expect("marks are whole");
    *stream = rest;
    *value
}

/// How to recover the guest's state at `wanted`, an offset in the fragment that `stream`
/// describes. `None` means that the code there must first run on to another point.
pub fn recover(mut stream: &[u8], wanted: u16) -> Option<Recovery> {
    let (mut offset, mut guest_offset, mut length) = (0, 0, 0);
    let (mut next_tally, mut overcounted) = (0, 0);
    let mut started = Vec::new();
    while let Some((&tag, rest)) = stream.split_first() {
        stream = rest;
        let (at, stage, spilled) = match tag {
            OFFSET => {
                offset = u16::from_le_bytes(take(&mut stream));
                continue;
            }
            INSTRUCTION_TALLY => {
                next_tally = Tally::from_le_bytes(take(&mut stream));
                continue;
            }
            BLOCK_COUNTED => {
                overcounted = Tally::from_le_bytes(take(&mut stream));
                continue;
            }
            BLOCK_END => {
                overcounted = 0;
                started.clear();
                continue;
            }
            POINT.. => {
                let spilled = GprSet(u16::from_le_bytes(take(&mut stream)));
                (offset, STAGES[usize::from(tag - POINT)], spilled)
            }
            _ => {
                guest_offset += length;
                length = tag.into();
                started.push(next_tally);
                offset += u16::from(tag);
                (offset - u16::from(tag), Stage::Start, GprSet::default())
            }
        };
        if at == wanted {
            if stage != Stage::Returned {
                started.pop();
            }
            return Some(Recovery { guest_offset, stage, spilled, overcounted, finished: started });
        }
    }
    None
}
