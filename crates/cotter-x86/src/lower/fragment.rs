//! What goes into a translation, and what comes out.

use std::cell::OnceCell;
use std::sync::Arc;

use iced_x86::{Encoder, InstructionInfoFactory};

use super::exit::Stub;
use super::{Entry, Exit, Lowering, Node, restartable};
use crate::analysis::{CallSite, Plan, Snippet};
use crate::asm::Assembler;
use crate::marks::Marks;
use crate::patch::Patch;
use crate::rseq::Section;
use crate::slots::Tally;
use crate::{DecodedTrace, Target, Vendor, Version};

/// A trace, and what to add to it.
#[derive(Clone, Copy)]
pub struct Body<'a> {
    /// The guest's code.
    pub trace: &'a DecodedTrace,
    /// The tool's calls and changes.
    pub plan: &'a Plan,
    /// What each instruction counts. Only an unfinished segment needs these.
    pub instruction_tallies: &'a [Tally],
    /// What each of the plan's segments counts: the sum over its instructions.
    pub segment_tallies: &'a [Tally],
    /// Whether the code can change unannounced, so that the fragment must check it.
    pub is_volatile: bool,
    /// The restartable sequences that overlap the trace.
    pub sections: &'a [Section],
}

impl<'a> Body<'a> {
    fn nodes(self, version: Version) -> impl Iterator<Item = Node<'a>> {
        let segments = self.plan.segments().iter().zip(self.segment_tallies);
        segments.flat_map(move |(segment, &tally)| {
            segment.clone().map(move |index| {
                let instruction = &self.trace.instructions()[index];
                Node {
                    instruction,
                    bytes: self.trace.bytes(instruction.address()..instruction.end()),
                    version: if index == 0 { version } else { Version::new(version.number()) },
                    steps: self.plan.at(index),
                    tally: self.instruction_tallies[index],
                    segment: (segment.end, tally),
                    section: self
                        .sections
                        .iter()
                        .find(|it| it.code.contains(&instruction.address())),
                    is_volatile: self.is_volatile,
                    effects: OnceCell::new(),
                }
            })
        })
    }
}

/// Code of the engine's that fragments jump to.
#[derive(Clone, Copy)]
pub struct Routines {
    /// Leaves the cache.
    pub exit: u64,
    /// Finds the [`Entry::IndirectJump`] for the key in [`TARGET`](super::TARGET).
    pub jump_miss: u64,
    /// Finds the [`Entry::IndirectCall`] likewise.
    pub call_miss: u64,
}

/// Where a fragment goes, and what it refers to.
#[derive(Clone, Copy)]
pub struct Placement<'a> {
    /// The address of its hot code.
    pub hot_start: u64,
    /// The address at which its cold code ends.
    pub cold_end: u64,
    /// The number of its first exit.
    pub first_exit: u32,
    /// These must be within 2 GiB of it.
    pub routines: Routines,
    /// The snippets that have a copy as near as that, and where.
    pub shared: &'a [(Arc<Snippet>, u64)],
    /// The table of entries for indirect jumps.
    pub jump_table: u64,
    /// The table of entries for indirect calls.
    pub call_table: u64,
    /// The processor to tune for.
    pub vendor: Vendor,
}

/// A translated trace. One value serves any number of translations, to reuse its buffers.
pub struct Fragment {
    pub(super) asm: Assembler,
    pub(super) cold: Assembler,
    pub(super) marks: Marks,
    pub(super) exits: Vec<Exit>,
    /// The jumps to stubs, with the offsets of their distances.
    pub(super) stub_jumps: Vec<(Stub, u32)>,
    pub(super) guards: Vec<restartable::Guard>,
    pub(super) entries: Vec<(Entry, u32)>,
    pub(super) retirement: Option<Patch>,
    pub(super) facts: InstructionInfoFactory,
    /// It is slow to start, and most programs never need it.
    pub(super) encoder: Option<Encoder>,
    /// The code holds their addresses, so they must live as long as it does.
    #[allow(clippy::vec_box)]
    pub call_sites: Vec<Box<CallSite>>,
    /// The snippets that it has a copy of for other fragments to use, and where.
    pub shared: Vec<(Arc<Snippet>, u64)>,
    /// The inlined routines, as ranges of the hot code, with their sites' guest addresses.
    pub inlined: Vec<(std::ops::Range<u32>, u64, Arc<Snippet>)>,
}

impl Default for Fragment {
    fn default() -> Self {
        Self {
            asm: Assembler::default(),
            cold: Assembler::default(),
            marks: Marks::default(),
            exits: Vec::new(),
            stub_jumps: Vec::new(),
            guards: Vec::new(),
            entries: Vec::new(),
            retirement: None,
            facts: InstructionInfoFactory::new(),
            encoder: None,
            call_sites: Vec::new(),
            shared: Vec::new(),
            inlined: Vec::new(),
        }
    }
}

impl Fragment {
    /// Replaces this with code that takes control as `entry` and runs the guest from `start`.
    ///
    /// With no `body` it is an adapter, which only passes control to another fragment.
    pub fn lower(&mut self, start: Target, entry: Entry, body: Option<Body>, place: &Placement) {
        self.asm.restart(place.hot_start);
        self.marks.restart(start);
        self.exits.clear();
        self.stub_jumps.clear();
        self.guards.clear();
        self.entries.clear();
        self.call_sites.clear();
        self.shared.clear();
        self.inlined.clear();
        self.retirement = None;
        let mut nodes = Vec::with_capacity(body.map_or(0, |body| body.trace.instructions().len()));
        body.into_iter()
            .flat_map(|body| body.nodes(start.version))
            .for_each(|node| nodes.push(node));
        let mut lowering = Lowering {
            out: self,
            place,
            nodes: &nodes,
            has_steps: body.is_some_and(|body| !body.plan.is_empty()),
            index: 0,
            loans: Default::default(),
            owed: Vec::new(),
            segment_is_counted: false,
            last_point: (0, true),
            is_quiet: false,
            trampoline: None,
        };
        lowering.prologue(start, entry);
        if body.is_some() {
            lowering.body()
        } else {
            lowering.jump_to(start)
        }
        lowering.cold_code();
    }

    /// The code that normally runs.
    pub fn hot(&self) -> &[u8] {
        self.asm.code()
    }

    /// The code that leaves the cache.
    pub fn cold(&self) -> &[u8] {
        self.cold.code()
    }

    /// The side table, for [`crate::marks::recover`].
    pub fn marks(&self) -> &[u8] {
        self.marks.stream()
    }

    /// Its exits, numbered from [`Placement::first_exit`].
    pub fn exits(&self) -> &[Exit] {
        &self.exits
    }

    /// The ways in, with their offsets in the hot code.
    pub fn entries(&self) -> &[(Entry, u32)] {
        &self.entries
    }

    /// Makes its indirect entry, if it has one, turn every target away.
    pub fn retirement(&self) -> Option<Patch> {
        self.retirement
    }

    /// Appends an instruction that the small assembler lacks.
    pub(super) fn encode(&mut self, raw: &iced_x86::Instruction) {
        let encoder = self.encoder.get_or_insert_with(|| Encoder::new(64));
        if let Err(error) = encoder.encode(raw, self.asm.here()) {
            panic!("cannot encode {}: {error}", crate::inspect::disassemble(raw));
        }
        let mut bytes = encoder.take_buffer();
        self.asm.bytes(&bytes);
        bytes.clear();
        encoder.set_buffer(bytes);
    }
}
