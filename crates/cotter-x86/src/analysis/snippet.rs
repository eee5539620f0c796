//! A routine, compiled for one set of constant arguments.

use std::sync::Arc;

use super::colour::{AVAILABLE, Colouring, colour};
use super::explore::Graph;
use super::ir::{ANCHOR, Block, Departure, End, Needs, Op, Source};
use super::value::Value;
use super::{Obstacle, Place, Update, prune, update, vectors};
use crate::marks::Borrowed;
use crate::{Gpr, GprSet, Version};

/// Larger code exists once, and each site jumps to it.
const LARGEST_COPIED: usize = 48;
/// The same for a general form, which serves many sites that are not hot.
const LARGEST_COPIED_WHEN_GENERAL: usize = 16;
const LARGEST: usize = 1200;
/// Longer code hides the wait for its own last stores, and has no register to spare against it.
const LONGEST_SHORT: usize = 22;

/// What a site wants of a routine, besides its effects.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Wanted {
    Nothing,
    Result,
    /// Only whether the result is zero, so the routine's own branches can stand in for it.
    Verdict,
}

/// How to get a value that a routine had when it escaped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Held {
    /// It is this.
    Constant(u64),
    /// It is an address at this distance from the routine's first stack pointer.
    Stack(i32),
    /// It is an address at this offset in the context.
    Context(i32),
    /// It is an address at this offset in the thread's tool state.
    State(i32),
    /// It is in the register that has this colour at the site.
    Colour(u8),
    /// It is in this word of the frame in the slots.
    Frame(u8),
}

/// All that the routine's own code needs in order to take over.
pub struct Escape {
    /// The instruction that it starts at.
    pub address: u64,
    /// Its registers, where they matter.
    pub registers: Vec<(Gpr, Held)>,
    /// Words of its frame, by their distance from its first stack pointer.
    pub frame: Vec<(i32, Held)>,
    /// What stopped the inlining, and at which address.
    pub obstacle: (u64, Obstacle),
}

/// Code that can run in any free registers.
pub struct Snippet {
    /// In the order of their layout, with their indices.
    pub(crate) blocks: Vec<(usize, Block)>,
    pub(crate) colouring: Colouring,
    pub(crate) needs: Needs,
    pub(crate) changes_flags: bool,
    pub(crate) size: usize,
    pub(crate) is_short: bool,
    is_general: bool,
    /// Whether it leaves a result in a register.
    pub(crate) has_result: bool,
    /// If it does nothing but these, they stand in for it.
    pub(crate) updates: Option<Vec<Update>>,
    /// The routine's address.
    pub function: u64,
    /// One for each block that escapes, in order.
    pub escapes: Vec<Escape>,
    /// Whether the routine is given any part of the context.
    pub has_context: bool,
    /// Its code may hold the address of these.
    pub(super) environment: Arc<[u128]>,
}

impl Snippet {
    /// `None` if the code is too large, or needs too many registers.
    pub(super) fn new(
        mut graph: Graph,
        arguments: &[Value],
        wanted: Wanted,
        is_general: bool,
        environment: Arc<[u128]>,
    ) -> Option<Self> {
        let wants_result = wanted == Wanted::Result;
        prune::cut_doomed_paths(&mut graph);
        let function = graph.function();
        let mut blocks = graph.blocks;
        let order = prune::layout(&blocks);
        let needed = prune::remove_dead_work(&mut blocks, &order, wants_result);
        prune::thread_jumps(&mut blocks);
        let order = prune::layout(&blocks);
        let is_short = order.iter().map(|&it| blocks[it].ops.len()).sum::<usize>() <= LONGEST_SHORT;
        let colouring = colour(&blocks, &order, &needed, wants_result, is_short)?;
        if blocks.iter().any(|it| matches!(it.end, End::Branch { .. })) {
            vectors::confine(&mut blocks, &order);
        }
        let blocks: Vec<_> = order.iter().map(|&index| (index, blocks[index].clone())).collect();
        let (all, ops) =
            (|| blocks.iter().map(|it| &it.1), || blocks.iter().flat_map(|it| &it.1.ops));
        let branches = all().filter(|it| matches!(it.end, End::Branch { .. })).count();
        let departures = all().filter_map(|it| {
            if let End::Escape(departure) = &it.end { Some(&**departure) } else { None }
        });
        let escapes: Vec<_> =
            departures.map(|departure| Escape::new(departure, &colouring)).collect();
        let is_straight = branches == 0 && escapes.is_empty() && wanted == Wanted::Nothing;
        let snippet = Self {
            needs: all().fold(Needs::default(), |needs, block| needs | block.needs),
            changes_flags: ops().any(|op| op.writes().flags != 0),
            size: ops().filter(|op| matches!(op, Op::Native(_))).count() + branches,
            updates: is_straight.then(|| update::as_updates(ops())).flatten(),
            has_context: arguments.iter().any(|it| matches!(it, Value::Context(_))),
            is_short,
            is_general,
            has_result: wants_result,
            environment,
            function,
            escapes,
            colouring,
            blocks,
        };
        // Working out the arguments takes a register that the site's own code leaves free.
        let has_spare = snippet.is_shared() || snippet.colouring.colours.len() < AVAILABLE;
        (snippet.size <= LARGEST && has_spare).then_some(snippet)
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.is_large() || (self.is_general && self.size > LARGEST_COPIED_WHEN_GENERAL)
    }

    pub(super) fn is_large(&self) -> bool {
        self.size > LARGEST_COPIED
    }

    /// A bit for each colour that a site deals with: those of the arguments and of the result.
    pub(crate) fn outer_colours(&self) -> u16 {
        let set_up = self.blocks[0].1.ops.iter().fold(0, |set, op| set | op.writes().variables);
        let variables = set_up | u32::from(self.has_result) << Gpr::Rax as u8;
        let colours = self.colouring.of_variable.iter().enumerate();
        let outer = colours.filter(|it| variables >> it.0 & 1 != 0).filter_map(|it| *it.1);
        outer.fold(0, |set, colour| set | 1 << colour)
    }

    /// The address near the tool's data that it needs in a register.
    pub(crate) fn anchor(&self) -> Option<u64> {
        match self.blocks[0].1.ops.last() {
            Some(&Op::Set(ANCHOR, Source::Constant(address))) => Some(address),
            _ => None,
        }
    }

    /// The colour of that register, unless the code has another use for it too.
    pub(crate) fn anchor_colour(&self) -> Option<usize> {
        let all = self.colouring.of_variable;
        let own = all[usize::from(ANCHOR)]?;
        (all.iter().filter(|&&it| it == Some(own)).count() == 1).then_some(own.into())
    }

    /// What it writes of the tool's memory, where the address is always the same.
    pub(crate) fn written_places(&self) -> impl Iterator<Item = Place> {
        self.blocks.iter().flat_map(|it| &it.1.ops).filter_map(|op| match op {
            Op::Native(native) if native.has_effect => native.place,
            _ => None,
        })
    }

    pub(crate) fn always_escapes(&self) -> bool {
        !self.blocks.iter().any(|(_, block)| block.end.finishes())
    }

    /// Whether it can be left by any jump, with nothing to put back.
    pub(super) fn is_self_contained(&self) -> bool {
        self.escapes.is_empty() && !self.is_shared() && self.needs.vectors == 0 && !self.needs.mxcsr
    }

    /// The XMM registers whose guest values are in their slots while it runs.
    pub fn vectors(&self) -> u16 {
        self.needs.vectors
    }

    /// Whether the guest's MXCSR is in its slot while it runs.
    pub fn uses_mxcsr(&self) -> bool {
        self.needs.mxcsr
    }
}

impl Escape {
    fn new(departure: &Departure, colouring: &Colouring) -> Self {
        let held = |value, computed: Option<Held>| match value {
            Value::Junk => None,
            Value::Constant(value) => Some(Held::Constant(value)),
            Value::Stack(offset) => Some(Held::Stack(offset)),
            Value::Context(offset) => Some(Held::Context(offset)),
            Value::State(offset) => Some(Held::State(offset)),
            Value::Tainted | Value::Unknown => computed,
        };
        let register = |register: Gpr| {
            let colour = colouring.of_variable[register as usize].map(Held::Colour);
            Some((register, held(departure.registers[register as usize], colour)?))
        };
        let word = |&(word, value): &(usize, Value)| {
            Some((
                8 * word as i32 - crate::slots::FRAME_BELOW,
                held(value, Some(Held::Frame(word as u8)))?,
            ))
        };
        Self {
            address: departure.address,
            registers: Gpr::ALL.into_iter().filter_map(register).collect(),
            frame: departure.frame.iter().filter_map(word).collect(),
            obstacle: departure.obstacle,
        }
    }
}

/// What the engine needs when one copy of a snippet escapes.
pub struct CallSite {
    /// The code there.
    pub snippet: Arc<Snippet>,
    /// The register of each colour.
    pub registers: [Gpr; 15],
    /// Those that a shared copy would have given back by itself.
    pub private: GprSet,
    /// The register that the routine's result goes in.
    pub result: Option<Gpr>,
    /// The guest's position, and the cache address at which to go on. A shared copy has none: it goes
    /// on at its continuation, and the bytes of a position come just before that.
    pub place: Option<(Position, u64)>,
}

/// Where the guest is while a routine runs.
#[derive(Clone, Copy)]
pub struct Position {
    /// Its RIP, or `None` if that is the target in its slot.
    pub rip: Option<u64>,
    /// The version of the code.
    pub version: Version,
    /// Whether its instruction has run.
    pub is_after: bool,
    /// What of its own is in the slots.
    pub borrowed: Borrowed,
}

impl Position {
    /// The length of its bytes.
    pub const BYTES: usize = 13;

    pub(crate) fn to_bytes(self) -> [u8; Self::BYTES] {
        let Self { rip, version, is_after, borrowed: Borrowed { registers, flags, .. } } = self;
        let [r0, r1, r2, r3, r4, r5, r6, r7] = rip.unwrap_or(0).to_le_bytes();
        let ([v0, v1], [b0, b1]) = (version.0.to_le_bytes(), registers.0.to_le_bytes());
        let bits = u8::from(rip.is_some()) | u8::from(is_after) << 1 | u8::from(flags) << 2;
        [bits, v0, v1, b0, b1, r0, r1, r2, r3, r4, r5, r6, r7]
    }

    /// Reads what a site has before its continuation.
    pub fn from_bytes([bits, v0, v1, b0, b1, rip @ ..]: [u8; Self::BYTES]) -> Self {
        Self {
            rip: (bits & 1 != 0).then_some(u64::from_le_bytes(rip)),
            version: Version(u16::from_le_bytes([v0, v1])),
            is_after: bits & 2 != 0,
            borrowed: Borrowed {
                stack_words: 0,
                registers: GprSet(u16::from_le_bytes([b0, b1])),
                flags: bits & 4 != 0,
            },
        }
    }
}
