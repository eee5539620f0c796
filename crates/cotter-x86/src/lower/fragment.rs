//! What goes into a translation, and what comes out.

use std::sync::Arc;

use iced_x86::{Encoder, InstructionInfoFactory};

use super::borrow::Loans;
use super::exit::Stub;
use super::{Body, Exit, Lowering, restartable};
use crate::analysis::{CallSite, Snippet};
use crate::asm::Assembler;
use crate::marks::{Borrowed, Marks};
use crate::patch::Patch;
use crate::slots::Tally;
use crate::{Target, Vendor};

/// Code of the engine's that fragments jump to.
#[derive(Clone, Copy)]
pub struct Routines {
    /// Leaves the cache, for the reason in its slot.
    pub exit: u64,
    /// Leaves by the exit whose number is in [`SCRATCH`](super::SCRATCH).
    pub link_exit: u64,
    /// Leaves for the reason in RCX, and gives RCX the value of `SCRATCH`.
    pub hot_exit: u64,
    /// Goes on at the key in `SCRATCH`. RCX is borrowed too.
    pub jump_lookup: u64,
    /// Does so for the target in its slot, once it has done what a [call's way in](super::CALL_ENTRY) does.
    pub call_lookup: u64,
    /// As `jump_lookup`, and counts the target among the [`Votes`](super::Votes) at RCX.
    pub jump_vote: u64,
    /// Likewise for `call_lookup`.
    pub call_vote: u64,
}

/// Where a fragment goes, and what it refers to.
#[derive(Clone, Copy)]
pub struct Placement<'a> {
    /// The address of its hot code.
    pub hot_start: u64,
    /// The address of the rest, which must come later.
    pub side_start: u64,
    /// The address of its profile, if it keeps one. It must be within 2 GiB.
    pub profile: u64,
    /// Its own number.
    pub number: u32,
    /// The number of its first exit.
    pub first_exit: u32,
    /// These must be within 2 GiB of it.
    pub routines: &'a Routines,
    /// The snippets that have a copy as near as that, and where.
    pub shared: &'a [(Arc<Snippet>, u64)],
    /// The address of the [table](crate::table), unless the fragment keeps a profile.
    pub table: Option<u64>,
    /// The processor to tune for.
    pub vendor: Vendor,
}

/// A translated trace. One value serves any number of translations, to reuse its buffers.
pub struct Fragment {
    /// The code being written, and the other of the hot and the side code.
    pub(super) asm: Assembler,
    pub(super) other: Assembler,
    pub(super) profile_size: usize,
    /// A buffer.
    pub(super) tallies: Vec<Tally>,
    pub(super) marks: Marks,
    pub(super) exits: Vec<Exit>,
    /// The jumps to stubs, with the offsets of their distances.
    pub(super) stub_jumps: Vec<(Stub, u32)>,
    pub(super) guards: Vec<restartable::Guard>,
    pub(super) body: u32,
    /// These make its landing pads turn every return away. Without them, a call that is in progress
    /// would come back into it after it has been dropped.
    pub retirements: Vec<Patch>,
    pub(super) facts: InstructionInfoFactory,
    /// It is slow to start, and most programs never need it.
    pub(super) encoder: Option<Encoder>,
    /// The code holds their addresses, so they must live as long as it does.
    #[allow(clippy::vec_box)]
    pub call_sites: Vec<Box<CallSite>>,
    /// The snippets that it has a copy of for other fragments to use, and where.
    pub shared: Vec<(Arc<Snippet>, u64)>,
    /// The inlined routines, as ranges of the hot code, with their sites' guest addresses and their own.
    pub inlined: Vec<(std::ops::Range<u32>, u64, u64)>,
    /// The routines' constant bytes, which must live as long as the code does.
    pub environments: Vec<Arc<[u128]>>,
}

impl Default for Fragment {
    fn default() -> Self {
        Self {
            asm: Assembler::default(),
            other: Assembler::default(),
            profile_size: 0,
            tallies: Vec::new(),
            marks: Marks::default(),
            exits: Vec::new(),
            stub_jumps: Vec::new(),
            guards: Vec::new(),
            body: 0,
            retirements: Vec::new(),
            facts: InstructionInfoFactory::new(),
            encoder: None,
            call_sites: Vec::new(),
            shared: Vec::new(),
            inlined: Vec::new(),
            environments: Vec::new(),
        }
    }
}

impl Fragment {
    /// Replaces this with code that runs the guest from `start`.
    pub fn lower(&mut self, start: Target, body: &Body, place: &Placement) {
        self.asm.restart(place.hot_start, 0);
        self.other.restart(place.side_start, (place.side_start - place.hot_start) as u32);
        self.profile_size = 0;
        self.marks.restart(start);
        self.exits.clear();
        self.stub_jumps.clear();
        self.guards.clear();
        self.call_sites.clear();
        self.shared.clear();
        self.inlined.clear();
        self.retirements.clear();
        self.environments.clear();
        let (all_nodes, main) = body.nodes();
        let nodes = &all_nodes[..main];
        let architecture = nodes[0].instruction.architecture();
        let mut lowering = Lowering {
            architecture,
            spare: architecture.spare_registers().without(super::SCRATCH),
            out: self,
            place,
            body,
            all_nodes: &all_nodes,
            nodes,
            has_steps: body.has_steps(),
            may_lag: architecture == crate::Architecture::Ia32
                && !body.is_profiled
                && !body.has_steps()
                && body.legs.iter().all(|leg| !leg.is_volatile && leg.sections.is_empty()),
            has_tallies: body.legs.iter().any(|leg| !leg.tallies.is_empty()),
            node: &nodes[0],
            index: 0,
            segment: Default::default(),
            segment_is_counted: false,
            loans: Loans::of(Borrowed::AT_ENTRY.registers),
            claims: Default::default(),
            owed: Vec::new(),
            calls: Vec::new(),
            last_point: (0, true),
            is_quiet: false,
            trampoline: None,
        };
        lowering.prologue();
        lowering.lower_nodes();
        lowering.stubs();
    }

    /// The code that normally runs.
    pub fn hot(&self) -> &[u8] {
        self.asm.code()
    }

    /// The code that seldom does, and the stubs that leave the cache.
    pub fn side(&self) -> &[u8] {
        self.other.code()
    }

    /// How much of a [`Profile`](super::Profile) it uses.
    pub fn profile_size(&self) -> usize {
        self.profile_size.next_multiple_of(align_of::<super::Profile>())
    }

    pub(super) fn is_writing_hot_code(&self) -> bool {
        self.asm.offset() < self.other.offset()
    }

    pub(super) fn switch_sides(&mut self) {
        std::mem::swap(&mut self.asm, &mut self.other);
    }

    /// Aims the distance at `field`, on either side, which ends its instruction.
    pub(super) fn aim(&mut self, field: u32, target: u64) {
        let side = if self.asm.contains(field) { &mut self.asm } else { &mut self.other };
        side.aim(field, field + 4, target);
    }

    /// Emits a few instructions that only a jump reaches, and returns their address.
    pub(super) fn out_of_line(&mut self, emit: impl FnOnce(&mut Assembler)) -> u64 {
        let skip = (!self.is_writing_hot_code()).then(|| self.asm.skip());
        let asm = if skip.is_some() { &mut self.asm } else { &mut self.other };
        let start = asm.here();
        emit(asm);
        skip.into_iter().for_each(|skip| asm.land(skip));
        start
    }

    /// Returns the address of a constant among the side code, which must not be the one being written.
    pub(super) fn literal(&mut self, value: u64) -> u64 {
        self.other.align_with_traps(8, 0);
        self.other.bytes(&value.to_le_bytes());
        self.other.here() - 8
    }

    /// The side table, for [`crate::marks::recover`].
    pub fn marks(&self) -> &[u8] {
        self.marks.stream()
    }

    /// Its exits, numbered from [`Placement::first_exit`].
    pub fn exits(&self) -> &[Exit] {
        &self.exits
    }

    /// The offset in the hot code at which jumps come in.
    pub fn body(&self) -> u32 {
        self.body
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
