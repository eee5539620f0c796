//! The side table, which leads from a place in a fragment back to the guest's state.
//!
//! It is a stream of bytes that is replayed from the fragment's start. An instruction that was
//! copied unchanged takes one byte: its length.

use crate::Gpr::Rcx;
use crate::analysis::{Place, Update};
use crate::lower::SCRATCH;
use crate::slots::Tally;
use crate::{GprSet, Target, Version};

const SKIP: u8 = 0x10;
const OFFSET: u8 = 0x11;
const TARGET: u8 = 0x12;
const BORROWED: u8 = 0x13;
const INSTRUCTION_TALLY: u8 = 0x14;
const SEGMENT_COUNTED: u8 = 0x15;
const SEGMENT_END: u8 = 0x16;
const HOST_NUMBER: u8 = 0x17;
const OWE: u8 = 0x18;
const OBSERVED: u8 = 0x19;
const DIGRESS: u8 = 0x1a;
const RESUME: u8 = 0x1b;
const SLOT_NUMBER: u8 = 0x1c;
/// Followed by one value for each [`Stage`].
const POINT: u8 = 0x20;
/// Followed by one value for each distance below 64.
const SHORT_SKIP: u8 = 0x40;
/// Followed by one value for each amount from -64 to 63.
const SHORT_OWE: u8 = 0x80;

/// How far the current instruction has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// None of its code has run.
    #[default]
    Start,
    /// It has had no effect yet.
    Ready,
    /// As `Ready`, but the guest's FS base is in its slot.
    FsBorrowed,
    /// Its bytes are being compared with those translated. A fault here is not the guest's.
    Checking,
    /// It is a return and has finished: the target is in [`SCRATCH`]. A fault here is not the guest's.
    Returned,
}

const STAGES: [Stage; 5] =
    [Stage::Start, Stage::Ready, Stage::FsBorrowed, Stage::Checking, Stage::Returned];

/// Whether the tool's calls before the current instruction have been made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Observed {
    /// They have not, or there are none.
    #[default]
    No,
    /// They have, so a signal that can wait must wait until the instruction has run.
    Yes,
    /// They have, but the instruction cannot be stepped over. It is resumed without them.
    Resumable,
}

/// What of the guest's is in the slots and not in the processor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Borrowed {
    /// Registers.
    pub registers: GprSet,
    /// The arithmetic flags.
    pub flags: bool,
    /// How many 32-bit words are still to be added to the stack pointer.
    pub stack_words: i8,
}

impl Borrowed {
    /// What is borrowed as control passes from one fragment to another.
    pub const AT_ENTRY: Self =
        Self { registers: GprSet::EMPTY.with(SCRATCH), flags: false, stack_words: 0 };
    /// What is borrowed while an indirect branch's target, in [`SCRATCH`], is looked up.
    pub const IN_LOOKUP: Self =
        Self { registers: Self::AT_ENTRY.registers.with(Rcx), ..Self::AT_ENTRY };

    /// Whether the stack pointer can lag by so many bytes. The words share a byte with the flags.
    pub(crate) fn can_record(lag: i32) -> bool {
        lag % 4 == 0 && (-64..64).contains(&(lag / 4))
    }
}

/// How to get the guest's state at a point in a fragment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recovery {
    /// The current instruction.
    pub instruction: Target,
    /// How far it has got.
    pub stage: Stage,
    /// Whether the tool has seen it.
    pub observed: Observed,
    /// What must be taken from the slots.
    pub borrowed: Borrowed,
    /// A tally that counts the whole segment, although the segment has not finished.
    pub overcounted: Tally,
    /// The tallies of the segment's finished instructions.
    pub finished: Vec<Tally>,
    /// What must be added to the tool's memory, where merging has moved additions past this point.
    pub owed: Vec<Update>,
}

/// Writes the marks of one fragment, in the order of its code.
#[derive(Default)]
pub(crate) struct Marks {
    stream: Vec<u8>,
    known: Known,
}

/// What the reader has at some point of the stream.
#[derive(Clone, Copy, Default)]
pub(crate) struct Known {
    offset: u32,
    next: Option<Target>,
    borrowed: Borrowed,
    tally: Tally,
    number: Option<Update>,
}

impl Marks {
    pub fn restart(&mut self, start: Target) {
        self.stream.clear();
        self.known = Known { next: Some(start), borrowed: Borrowed::AT_ENTRY, ..Known::default() };
    }

    pub fn stream(&self) -> &[u8] {
        &self.stream
    }

    #[inline(always)]
    fn record(&mut self, tag: u8, values: &[&[u8]]) {
        self.stream.push(tag);
        values.iter().for_each(|value| self.stream.extend_from_slice(value));
    }

    #[inline(always)]
    fn move_to(&mut self, offset: u32, borrowed: Borrowed) {
        if (offset, borrowed) != (self.known.offset, self.known.borrowed) {
            self.record_move(offset, borrowed);
        }
    }

    fn record_move(&mut self, offset: u32, borrowed: Borrowed) {
        match u8::try_from(offset.wrapping_sub(self.known.offset)) {
            Ok(0) => {}
            Ok(distance @ ..64) => self.stream.push(SHORT_SKIP + distance),
            Ok(distance) => self.record(SKIP, &[&[distance]]),
            Err(_) => self.record(OFFSET, &[&offset.to_le_bytes()]),
        }
        if borrowed != self.known.borrowed {
            let rest = (borrowed.stack_words << 1) as u8 | u8::from(borrowed.flags);
            self.record(BORROWED, &[&borrowed.registers.0.to_le_bytes(), &[rest]]);
        }
        (self.known.offset, self.known.borrowed) = (offset, borrowed);
    }

    /// The code for a guest instruction of `length` bytes starts at `offset`.
    #[inline(always)]
    pub fn instruction(
        &mut self,
        offset: u32,
        borrowed: Borrowed,
        at: Target,
        length: usize,
        tally: Tally,
    ) {
        self.move_to(offset, borrowed);
        if self.known.next != Some(at) {
            self.record(TARGET, &[&at.address.to_le_bytes(), &at.version.0.to_le_bytes()]);
        }
        if tally != self.known.tally {
            self.record(INSTRUCTION_TALLY, &[&tally.to_le_bytes()]);
            self.known.tally = tally;
        }
        self.stream.push(length as u8);
        self.known.offset += length as u32;
        self.known.next = Some(Target { address: at.address + length as u64, ..at });
    }

    /// The guest's state can be recovered at `offset`, within the current instruction's code.
    pub fn point(&mut self, offset: u32, borrowed: Borrowed, stage: Stage) {
        self.move_to(offset, borrowed);
        self.stream.push(POINT + stage as u8);
    }

    /// Starts on code that the main line does not run through.
    pub fn digress(&mut self) -> Known {
        self.stream.push(DIGRESS);
        self.known
    }

    /// Forgets what has been said since the matching [`Self::digress`].
    pub fn resume(&mut self, known: Known) {
        self.stream.push(RESUME);
        self.known = known;
    }

    pub fn observed(&mut self, is_resumable: bool) {
        self.record(OBSERVED, &[&[is_resumable.into()]]);
    }

    /// From here on, `tally` includes the current segment.
    pub fn segment_counted(&mut self, tally: Tally) {
        self.record(SEGMENT_COUNTED, &[&tally.to_le_bytes()]);
    }

    pub fn segment_end(&mut self) {
        self.stream.push(SEGMENT_END);
    }

    /// From here on, the tool's memory lacks `update` as well.
    pub fn owe(&mut self, update: Update) {
        if !self.known.number.is_some_and(|number| number.is_to_same_number(&update)) {
            let manner = [u8::from(update.is_wide) | u8::from(update.is_atomic) << 1];
            match update.place {
                Place::Host(address) => {
                    self.record(HOST_NUMBER, &[&address.to_le_bytes(), &manner])
                }
                Place::Slot(offset) => {
                    self.record(SLOT_NUMBER, &[&(offset as u32).to_le_bytes(), &manner])
                }
            }
            self.known.number = Some(update);
        }
        match update.amount {
            amount @ -64..64 => self.stream.push(SHORT_OWE + (amount + 64) as u8),
            amount => self.record(OWE, &[&(amount as i32).to_le_bytes()]),
        }
    }
}

fn take<const N: usize>(stream: &mut &[u8]) -> [u8; N] {
    let (value, rest) = stream.split_first_chunk().expect("marks are whole");
    *stream = rest;
    *value
}

/// How to recover the guest's state at `wanted`, an offset in the fragment for `start` that `stream`
/// describes. `None` means that the code there must first run on to another point.
///
/// Merged calls take no room, so one offset can be both before and after them. A fault comes after.
pub fn recover(mut stream: &[u8], start: Target, wanted: u32, is_fault: bool) -> Option<Recovery> {
    let mut now = Recovery {
        instruction: start,
        stage: Stage::Start,
        observed: Observed::No,
        borrowed: Borrowed::AT_ENTRY,
        overcounted: 0,
        finished: Vec::new(),
        owed: Vec::new(),
    };
    let (mut offset, mut next, mut next_tally, mut tally) = (0, start, 0, None);
    let mut number = Update {
        place: Place::Host(0),
        is_wide: false,
        is_atomic: false,
        may_drift: false,
        amount: 0,
    };
    let (mut found, mut digressions) = (None, Vec::new());
    while let Some((&tag, rest)) = stream.split_first() {
        stream = rest;
        let stream = &mut stream;
        let mut at = None;
        match tag {
            DIGRESS => digressions.push((now.clone(), offset, next, next_tally, tally, number)),
            RESUME => {
                (now, offset, next, next_tally, tally, number) =
                    digressions.pop().expect("marks are whole")
            }
            SKIP => offset += u32::from(take::<1>(stream)[0]),
            OFFSET => offset = u32::from_le_bytes(take(stream)),
            TARGET => {
                let address = u64::from_le_bytes(take(stream));
                next = Target { address, version: Version(u16::from_le_bytes(take(stream))) };
            }
            BORROWED => {
                let registers = GprSet(u16::from_le_bytes(take(stream)));
                let rest = i8::from_le_bytes(take(stream));
                now.borrowed = Borrowed { registers, flags: rest & 1 != 0, stack_words: rest >> 1 };
            }
            INSTRUCTION_TALLY => next_tally = Tally::from_le_bytes(take(stream)),
            SEGMENT_COUNTED => now.overcounted = Tally::from_le_bytes(take(stream)),
            SEGMENT_END => (now.overcounted, now.finished, tally) = (0, Vec::new(), None),
            HOST_NUMBER | SLOT_NUMBER => {
                let place = match tag {
                    HOST_NUMBER => Place::Host(u64::from_le_bytes(take(stream))),
                    _ => Place::Slot(u32::from_le_bytes(take(stream)) as usize),
                };
                let [manner] = take(stream);
                number = Update {
                    place,
                    is_wide: manner & 1 != 0,
                    is_atomic: manner & 2 != 0,
                    ..number
                };
            }
            SHORT_OWE.. => {
                Update { amount: i64::from(tag - SHORT_OWE) - 64, ..number }.add_to(&mut now.owed)
            }
            SHORT_SKIP.. => offset += u32::from(tag - SHORT_SKIP),
            OWE => Update { amount: i32::from_le_bytes(take(stream)).into(), ..number }
                .add_to(&mut now.owed),
            OBSERVED => {
                now.observed = if take(stream) == [1] { Observed::Resumable } else { Observed::Yes }
            }
            POINT.. => (at, now.stage) = (Some(offset), STAGES[usize::from(tag - POINT)]),
            length => {
                now.finished.extend(tally.replace(next_tally).filter(|&it| it != 0));
                (at, now.instruction, now.stage, now.observed) =
                    (Some(offset), next, Stage::Start, Observed::No);
                next.address += u64::from(length);
                offset += u32::from(length);
            }
        }
        if at == Some(wanted) {
            let mut recovery = now.clone();
            recovery.finished.extend(tally.filter(|_| now.stage == Stage::Returned));
            found = Some(recovery);
        }
        if found.is_some() && (!is_fault || at.is_some_and(|at| at != wanted)) {
            break;
        }
    }
    found
}
