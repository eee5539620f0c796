//! Borrowing the guest's registers and flags.
//!
//! What is borrowed goes back only when the guest needs it, so neighbouring calls share one save,
//! and what the guest overwrites first is never reloaded.

use std::mem::offset_of;

use iced_x86::Mnemonic;

use super::anchor::Anchor;
use super::{Lowering, SCRATCH};
use crate::Gpr::{self, *};
use crate::asm::{Assembler, Mem, Width};
use crate::effects::sets_all_flags;
use crate::ia32::Widening;
use crate::instruction::Flow;
use crate::marks::Borrowed;
use crate::slots::Slots;
use crate::{Architecture, GprSet};

/// How many instructions ahead the choice of a register looks.
const LOOKAHEAD: usize = 12;
/// Programs overwrite the first of these most often, or have no use for it.
pub(super) const PREFERRED: [Gpr; 15] =
    [SCRATCH, Rax, Rcx, Rsi, Rdi, Rdx, R8, R9, R10, Rbx, Rbp, R12, R13, R14, R15];

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Flags {
    #[default]
    InPlace,
    /// In place, and in the slot.
    Copied,
    InSlot,
    /// Gone, but the comparison that set them can be made again.
    Rebuildable,
    /// Gone, and the current instruction sets them anew.
    Dead,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Loans {
    /// The registers whose guest values are in their slots.
    saved: GprSet,
    /// The registers that no longer hold their guest values.
    pub taken: GprSet,
    flags: Flags,
    /// The node that set the flags, if it is a comparison whose operands have not changed.
    comparison: Option<usize>,
    /// What the current instruction overwrites, with no chance for anything to see it first.
    dead: GprSet,
    flags_are_dead: bool,
    /// The flags may be rebuilt instead of saved: no point or context comes before their return.
    pub may_rebuild: bool,
    /// What is still to be added to the stack pointer.
    pub lag: i32,
    /// Its register is among those taken.
    pub anchor: Option<Anchor>,
}

impl Loans {
    pub fn of(registers: GprSet) -> Self {
        Self { saved: registers, taken: registers, ..Self::default() }
    }

    pub fn borrowed(&self) -> Borrowed {
        Borrowed {
            registers: self.taken & self.saved,
            flags: self.flags == Flags::InSlot,
            stack_words: (self.lag >> 2) as i8,
        }
    }

    /// Whether an instruction that leaves [`SCRATCH`] alone needs nothing back, and changes nothing here.
    #[inline]
    pub fn are_idle(&self) -> bool {
        (self.saved | self.taken).without(SCRATCH) == GprSet::EMPTY
            && self.flags == Flags::InPlace
            && self.lag == 0
    }

    /// The registers are back, and may change from here on.
    pub fn keep_only_scratch(&mut self) {
        (self.saved, self.flags) = (self.saved & Borrowed::AT_ENTRY.registers, Flags::InPlace);
    }

    pub fn end_instruction(&mut self) {
        (self.dead, self.flags_are_dead) = (GprSet::EMPTY, false);
    }

    /// Whether the registers are as another fragment expects them.
    pub fn are_settled(&self) -> bool {
        self.taken.without(SCRATCH) == GprSet::EMPTY
            && self.saved.contains(SCRATCH)
            && self.lag == 0
    }

    pub fn flags_are_free(&self) -> bool {
        self.flags_are_dead || !matches!(self.flags, Flags::InPlace)
    }

    /// A routine that sees the context may have changed anything in it.
    pub fn forget_copies(&mut self) {
        self.saved = self.saved & self.taken;
        (self.comparison, self.anchor) = (None, None);
        if self.flags == Flags::Copied {
            self.flags = Flags::InPlace;
        }
    }

    /// The registers are about to change, or have.
    #[inline]
    fn disturb(&mut self, registers: GprSet) {
        self.anchor.take_if(|anchor| registers.contains(anchor.register));
    }
}

fn spill_offset(register: Gpr) -> usize {
    offset_of!(Slots, spills) + 8 * register as usize
}

pub(super) fn spill_slot(register: Gpr) -> Mem {
    Mem::gs(spill_offset(register))
}

impl Lowering<'_> {
    /// Declares that nothing before the current instruction looks at more than `observed`.
    pub(super) fn allow_dead(&mut self, observed: GprSet, wants_registers: bool) {
        let node = self.node();
        if node.section().is_none() && !node.steps.is_deleted && node.instruction.cannot_fault() {
            self.loans.flags_are_dead = node.instruction.kills_flags();
            if wants_registers {
                self.loans.dead = self.effects(self.index).kills().without(Rsp) - observed;
            }
        }
    }

    /// As the free function, but faster where there is an anchor.
    #[inline]
    pub(super) fn spill_slot(&mut self, register: Gpr) -> Mem {
        self.slot(spill_offset(register))
    }

    /// Makes sure that the register's slot has its guest value.
    #[inline]
    pub(super) fn save(&mut self, register: Gpr) {
        if !(self.loans.saved | self.loans.taken | self.spare).contains(register) {
            let slot = self.spill_slot(register);
            self.out.asm.store(slot, register);
            // The stack pointer changes behind the back of this bookkeeping.
            self.loans.saved = self.loans.saved.with(register).without(Rsp);
        }
    }

    /// Makes the register free to overwrite.
    #[inline]
    pub(super) fn spill(&mut self, register: Gpr) {
        if self.spare.contains(register) {
            return;
        } else if self.loans.dead.contains(register) && !self.loans.saved.contains(register) {
            self.is_quiet = true;
        } else {
            self.save(register);
        }
        self.loans.disturb(GprSet::EMPTY.with(register));
        self.loans.taken = self.loans.taken.with(register);
        self.loans.saved = self.loans.saved | (self.loans.taken & GprSet::EMPTY.with(Rsp));
    }

    #[inline]
    pub(super) fn reload(&mut self, register: Gpr) {
        if self.loans.borrowed().registers.contains(register) {
            self.loans.disturb(GprSet::EMPTY.with(register));
            let slot = self.spill_slot(register);
            self.out.asm.load(Width::Qword, register, slot);
            self.loans.taken = self.loans.taken.without(register);
        }
    }

    /// Records that the register itself has been given a new guest value.
    pub(super) fn overwrote(&mut self, registers: GprSet) {
        self.loans.disturb(registers);
        self.loans.taken = self.loans.taken - registers;
        self.loans.saved = self.loans.saved - registers;
    }

    /// Gives the guest's register the value in `from`, which may be borrowed.
    pub(super) fn assign(&mut self, register: Gpr, from: Gpr) {
        self.loans.comparison = None;
        if self.architecture == Architecture::Ia32 {
            self.out.asm.mov(Width::Dword, from, from);
        }
        if self.spare.contains(register) {
            return;
        }
        self.out.asm.store(spill_slot(register), from);
        (self.loans.saved, self.loans.taken) =
            (self.loans.saved.with(register), self.loans.taken.with(register));
        self.reload(Rsp);
        self.loans.saved = self.loans.saved.without(Rsp);
    }

    /// The cheapest register to take, other than those to `avoid`. It is not yet spilled.
    pub(super) fn cheapest(&mut self, avoid: GprSet) -> Gpr {
        let is_free = self.loans.taken.contains(SCRATCH) && !self.node().instruction.names_scratch;
        if is_free && !avoid.contains(SCRATCH) {
            return SCRATCH;
        } else if let Some(spare) = (self.spare - avoid).iter().next() {
            return spare;
        }
        let (mut needed_soon, mut needed, mut given_up) =
            (GprSet::EMPTY, GprSet::EMPTY, GprSet::EMPTY);
        for index in (self.index..self.nodes.len()).take(LOOKAHEAD) {
            let (effects, node) = (self.effects(index), &self.nodes[index]);
            let flow = node.instruction.flow;
            let spilled =
                if node.is_passed { GprSet::EMPTY } else { super::indirect::spilled_by(flow) };
            needed = needed | (effects.reads - given_up);
            given_up = given_up | ((effects.kills() | spilled) - needed);
            if index <= self.index + 1 {
                needed_soon = needed;
            }
            if node.ends_loans() {
                break;
            }
        }
        given_up = given_up | (Borrowed::AT_ENTRY.registers - needed);
        let Loans { saved, taken, dead, anchor, .. } = self.loans;
        let cost = |register: Gpr| {
            let must_store = !(saved | taken | dead).contains(register);
            let must_reload = !(taken | given_up).contains(register);
            2 * (usize::from(must_store) + usize::from(must_reload))
                + usize::from(needed.contains(register))
                + 2 * usize::from(needed_soon.contains(register))
                + 8 * usize::from(anchor.is_some_and(|it| it.register == register))
        };
        let candidates = PREFERRED.into_iter().filter(|&register| !avoid.contains(register));
        candidates.min_by_key(|&register| cost(register)).expect("a register is left over")
    }

    pub(super) fn borrow(&mut self, avoid: GprSet) -> Gpr {
        let register = self.cheapest(avoid);
        self.spill(register);
        register
    }

    /// Lends RAX to `emit`, by way of [`SCRATCH`] if that is free. The guest is often waiting for its
    /// value, which a trip through memory would delay by some 8 cycles.
    fn with_rax(&mut self, emit: impl FnOnce(&mut Assembler)) {
        let Loans { taken, dead, .. } = self.loans;
        if (taken | dead).contains(Rax) || !taken.contains(SCRATCH) {
            self.spill(Rax);
            return emit(&mut self.out.asm);
        }
        self.out.asm.mov(Width::Qword, SCRATCH, Rax);
        emit(&mut self.out.asm);
        self.out.asm.mov(Width::Qword, Rax, SCRATCH);
    }

    /// Makes the arithmetic flags free to overwrite. This may take RAX, or overwrite [`SCRATCH`].
    pub(super) fn borrow_flags(&mut self) {
        self.loans.flags = match self.loans.flags {
            Flags::Copied => Flags::InSlot,
            Flags::InPlace if self.loans.flags_are_dead => {
                self.is_quiet = true;
                Flags::Dead
            }
            Flags::InPlace if self.loans.may_rebuild && self.loans.comparison.is_some() => {
                Flags::Rebuildable
            }
            Flags::InPlace => {
                let slot = self.slot(offset_of!(Slots, flags));
                self.with_rax(|asm| {
                    asm.flags_to_rax();
                    asm.store(slot, Rax);
                });
                Flags::InSlot
            }
            gone => gone,
        };
    }

    #[inline]
    pub(super) fn rebuild_flags(&mut self) {
        if let (Flags::Rebuildable, Some(index)) = (self.loans.flags, self.loans.comparison) {
            self.repeat_comparison(index);
        }
        self.loans.may_rebuild = false;
    }

    fn repeat_comparison(&mut self, index: usize) {
        self.effects(index).reads.iter().for_each(|register| self.reload(register));
        let comparison = &self.nodes[index];
        match comparison.instruction.widening {
            Widening::Encode => self.encode_widened(comparison.instruction),
            _ => self.out.asm.bytes(comparison.bytes()),
        }
        self.loans.flags = Flags::InPlace;
    }

    pub(super) fn forget_comparison(&mut self) {
        self.rebuild_flags();
        self.loans.comparison = None;
    }

    /// This may take RAX, or overwrite [`SCRATCH`].
    pub(super) fn return_flags(&mut self) {
        self.rebuild_flags();
        if self.loans.flags == Flags::InSlot {
            let slot = self.slot(offset_of!(Slots, flags));
            self.with_rax(|asm| {
                asm.load(Width::Qword, Rax, slot);
                asm.flags_from_rax();
            });
            self.loans.flags = Flags::Copied;
        }
    }

    /// Gives the guest back everything but the registers `kept`, and [`SCRATCH`].
    #[inline]
    pub(super) fn return_all_but(&mut self, kept: GprSet) {
        self.loans.may_rebuild = false;
        if !self.loans.are_idle() {
            self.return_each_but(kept.with(SCRATCH));
        }
    }

    fn return_each_but(&mut self, kept: GprSet) {
        self.catch_up();
        self.return_flags();
        // The anchor serves the others first.
        let last = self.loans.anchor.iter().map(|it| it.register).collect();
        for group in [self.loans.taken - last, last] {
            (group - kept).iter().for_each(|register| self.reload(register));
        }
    }

    /// Leaves nothing in the slots, for code that others join or that the engine reads.
    pub(super) fn return_everything(&mut self) {
        self.return_each_but(GprSet::EMPTY);
        self.loans = Loans::default();
    }

    /// Gives back what the current instruction needs.
    #[inline]
    pub(super) fn prepare_for_instruction(&mut self) {
        if !self.loans.are_idle() || self.node().instruction.names_scratch {
            self.return_needed();
        }
    }

    fn return_needed(&mut self) {
        let instruction = self.node().instruction;
        if instruction.flow != Flow::Next {
            self.return_all_but(super::indirect::spilled_by(instruction.flow));
            // A branch finds its operand wherever that is.
            if instruction.flow != Flow::Barrier {
                return;
            }
        }
        let effects = self.effects(self.index);
        if effects.reads_flags != 0
            || (effects.writes_flags != 0 && !sets_all_flags(&instruction.raw))
        {
            self.return_flags();
        }
        effects.reads.iter().for_each(|register| self.reload(register));
    }

    /// Records that the current instruction has run.
    #[inline]
    pub(super) fn note_effects(&mut self) {
        self.loans.end_instruction();
        if self.has_steps || !self.loans.are_idle() || self.node().instruction.names_scratch {
            self.update_loans();
        }
    }

    fn update_loans(&mut self) {
        let instruction = self.node().instruction;
        let raw = &instruction.raw;
        if raw.rflags_modified() != 0 {
            if self.loans.flags != Flags::InSlot || self.effects(self.index).writes_flags != 0 {
                self.loans.flags = Flags::InPlace;
            }
            let compares = matches!(raw.mnemonic(), Mnemonic::Cmp | Mnemonic::Test)
                && instruction.cannot_fault();
            self.loans.comparison = compares.then_some(self.index);
        } else if let Some(index) = self.loans.comparison {
            // Finding out what an instruction writes takes time, so only calls are worth it.
            let is_useful = self.has_steps
                && self.nodes[self.index..].iter().take(4).any(|node| node.steps.has_edge_steps());
            if !is_useful
                || self.effects(self.index).writes & self.effects(index).reads != GprSet::EMPTY
            {
                self.loans.comparison = None;
            }
        }
        if (self.loans.saved | self.loans.taken).without(SCRATCH) != GprSet::EMPTY
            || instruction.names_scratch
        {
            let written = self.effects(self.index).writes;
            self.overwrote(written);
        }
    }

    /// Emits code that only some executions run, and that then rejoins the others.
    pub(super) fn sometimes(&mut self, emit: impl FnOnce(&mut Self)) {
        let before = self.loans;
        emit(self);
        (self.loans.taken - before.taken).iter().for_each(|register| self.reload(register));
        if let Some(Anchor { register, value }) =
            before.anchor.filter(|_| before.anchor != self.loans.anchor)
        {
            self.out.asm.mov_constant(register, value);
        }
        let comparison = self.loans.comparison;
        self.loans =
            Loans { saved: before.saved & (self.loans.saved | before.taken), comparison, ..before };
    }

    /// Emits code that leaves the fragment, and carries on as if it were not there.
    pub(super) fn aside(&mut self, emit: impl FnOnce(&mut Self)) {
        let before = (self.loans, self.owed.clone(), self.is_quiet, self.out.marks.digress());
        self.is_quiet = true;
        emit(self);
        (self.loans, self.owed, self.is_quiet) = (before.0, before.1, before.2);
        self.out.marks.resume(before.3);
    }
}
