//! The code that a tool instruments.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use cotter_x86::DecodedTrace;

use crate::engine::tallies::Charge;
use crate::{Counter, Extension, Mnemonic};

/// What the tool has asked for in one trace.
#[derive(Default)]
pub(crate) struct Requests {
    /// With the index of the instruction.
    pub additions: RefCell<Vec<(usize, Charge)>>,
    pub splits_repeats: Cell<bool>,
}

impl Requests {
    pub fn clear(&mut self) {
        self.additions.get_mut().clear();
        self.splits_repeats.set(false);
    }
}

/// A straight run of code with one entry. It goes on through conditional branches, for up to three
/// blocks, and ends at any other branch, a system call or a REP instruction. These are Pin's rules.
#[derive(Clone, Copy)]
pub struct Trace<'a> {
    code: &'a DecodedTrace,
    requests: &'a Requests,
}

impl<'a> Trace<'a> {
    pub(crate) fn new(code: &'a DecodedTrace, requests: &'a Requests) -> Self {
        Self { code, requests }
    }

    /// The address of its first instruction.
    pub fn address(&self) -> u64 {
        self.code.range().start
    }

    /// Its blocks, in order.
    pub fn blocks(&self) -> impl ExactSizeIterator<Item = Block<'a>> + use<'a> {
        let trace = *self;
        self.code.blocks().iter().map(move |indices| Block { trace, indices })
    }

    /// Its instructions, in order.
    pub fn instructions(&self) -> impl ExactSizeIterator<Item = Instruction<'a>> + use<'a> {
        self.among(0..self.code.instructions().len())
    }

    /// Makes each iteration of a REP instruction an execution of its own, as Pin has it. With a
    /// count of zero it still runs once. Otherwise it runs once in all, as hardware counters have it.
    pub fn split_repeats(&self) {
        self.requests.splits_repeats.set(true);
    }

    fn among(self, indices: Range<usize>) -> impl ExactSizeIterator<Item = Instruction<'a>> {
        indices.map(move |index| Instruction { trace: self, index })
    }
}

/// The part of a trace up to its next branch.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    trace: Trace<'a>,
    indices: &'a Range<usize>,
}

impl<'a> Block<'a> {
    /// The address of its first instruction.
    pub fn address(&self) -> u64 {
        self.trace.code.instructions()[self.indices.start].address()
    }

    /// Its instructions, in order.
    pub fn instructions(&self) -> impl ExactSizeIterator<Item = Instruction<'a>> + use<'a> {
        self.trace.among(self.indices.clone())
    }
}

/// An instruction in a trace.
#[derive(Clone, Copy)]
pub struct Instruction<'a> {
    trace: Trace<'a>,
    index: usize,
}

impl<'a> Instruction<'a> {
    fn decoded(&self) -> &'a cotter_x86::Instruction {
        &self.trace.code.instructions()[self.index]
    }

    /// The address of its first byte.
    pub fn address(&self) -> u64 {
        self.decoded().address()
    }

    /// Its machine code.
    pub fn bytes(&self) -> &'a [u8] {
        self.trace.code.bytes(self.address()..self.decoded().end())
    }

    /// Its operation.
    pub fn mnemonic(&self) -> Mnemonic {
        self.decoded().mnemonic()
    }

    /// The extension of the instruction set that it belongs to.
    pub fn extension(&self) -> Extension {
        self.decoded().extension()
    }

    /// Adds `amount` to `counter` each time that the instruction runs without a fault. A system
    /// call counts when it starts.
    ///
    /// All the additions in a block together cost one increment.
    pub fn add(&self, counter: &Counter, amount: u64) {
        self.trace.requests.additions.borrow_mut().push((self.index, (counter.index, amount)));
    }
}
