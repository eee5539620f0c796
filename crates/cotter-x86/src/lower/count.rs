//! Counting a segment with one increment, and merging the tool's own additions likewise.
//!
//! Each goes where it is cheapest, which is before an instruction that overwrites the flags. The
//! marks say what to correct if the code stops between there and where the counts belong.

use super::Lowering;
use super::path::Node;
use crate::GprSet;
use crate::analysis::{Place, Step, Update};
use crate::asm::{Mem, Width};
use crate::slots::{TALLIES, Tally};

impl<'a> Lowering<'a> {
    /// Whether the segment's increment is still to come.
    pub(super) fn is_uncounted(&self) -> bool {
        self.segment.tally != 0 && !self.segment_is_counted
    }

    /// Counts here if no better place is to come.
    pub(super) fn count(&mut self) {
        if self.is_uncounted() && self.index >= self.segment.first_countable {
            let is_better_later =
                || self.nodes[self.index + 1..self.segment.nodes.end].iter().any(Node::kills_flags);
            if self.loans.flags_are_free() || self.body.is_profiled || !is_better_later() {
                self.increment(self.segment.tally);
                self.segment_is_counted = true;
            }
        }
        if self.node().is_barrier() && !self.node().defers_updates() {
            self.pay_owed();
        } else if self.has_steps && self.loans.flags_are_free() && !self.is_deferring_updates() {
            let mut sums = self.owed.clone();
            self.upcoming_updates().for_each(|update| update.add_to(&mut sums));
            sums.into_iter().for_each(|update| self.pay(update));
        }
    }

    fn is_deferring_updates(&self) -> bool {
        self.nodes[self.index..]
            .iter()
            .find(|node| node.is_passed || node.is_barrier())
            .is_some_and(Node::defers_updates)
    }

    /// On a side exit, counts the segment as far as the current instruction.
    pub(super) fn count_so_far(&mut self) {
        let nodes = &self.nodes[self.segment.nodes.start..=self.index];
        match self.body.tally_of(nodes, &mut self.out.tallies) {
            0 => {}
            tally => self.increment(tally),
        }
    }

    fn increment(&mut self, tally: Tally) {
        let slot = self.slot(TALLIES + 8 * tally as usize);
        self.add(slot, Width::Qword, 1);
        self.out.marks.segment_counted(tally);
        self.last_point.1 = true;
    }

    /// The updates after the current instruction that may be made before it.
    fn upcoming_updates(&self) -> impl Iterator<Item = Update> {
        let after = |node: &'a Node| node.steps.after.iter().map(|step| Some((step, true)));
        let pairs = self.nodes[self.index..].array_windows();
        let adjacent =
            pairs.take_while(|[node, _]| node.followers().is_empty()).map(|[_, next]| next);
        let later = adjacent.flat_map(move |node| {
            let barrier = (node.is_barrier() || node.is_passed).then_some(None);
            let before = node.steps.before.iter().map(|step| Some((step, false)));
            before.chain(barrier).chain(after(node))
        });
        let (mut seen, mut is_past_call) = (self.owed.clone(), false);
        let steps = after(self.node()).chain(later).map_while(move |step| match step? {
            (Step::Update(update), _) if seen.iter().any(|it| it.interferes_with(update)) => None,
            (Step::Update(update), _) => {
                seen.extend(
                    Some(update).filter(|_| !seen.iter().any(|it| it.is_to_same_number(update))),
                );
                Some(Some(*update).filter(|it| it.may_drift || !is_past_call))
            }
            (step, is_after) => {
                is_past_call = true;
                step.allows_drift(is_after).then_some(None)
            }
        });
        steps.flatten()
    }

    /// Notes an update that belongs here.
    pub(super) fn owe(&mut self, update: Update) {
        if self.owed.iter().any(|it| it.interferes_with(&update)) {
            self.pay_owed();
        }
        update.add_to(&mut self.owed);
        self.out.marks.owe(update);
        self.last_point.1 = true;
    }

    /// Brings the tool's memory up to date.
    #[inline]
    pub(super) fn pay_owed(&mut self) {
        while let Some(&update) = self.owed.last() {
            self.pay(update);
        }
    }

    /// The same, as far as `step` could tell.
    pub(super) fn pay_owed_for(&mut self, step: &Step, is_after: bool) {
        let allows_drift = step.allows_drift(is_after);
        while let Some(&update) = self.owed.iter().rfind(|it| !(it.may_drift && allows_drift)) {
            if step.changes_flags() {
                self.borrow_flags();
            }
            self.pay(update);
        }
    }

    fn pay(&mut self, update: Update) {
        if update.is_atomic {
            self.borrow_flags();
        }
        let place = match update.place {
            place if let Some(operand) = self.anchored(place) => operand,
            Place::Host(address) if self.out.asm.reaches(address) => Mem::relative(address),
            Place::Host(address) => {
                let register = self.borrow(GprSet::EMPTY);
                self.out.asm.mov_constant(register, address);
                Mem::at(register, 0)
            }
            Place::Slot(offset) => Mem::gs(offset),
        };
        if update.is_atomic {
            self.out.asm.lock();
        }
        self.add(
            place,
            if update.is_wide { Width::Qword } else { Width::Dword },
            update.amount as i32,
        );
        update.negated().add_to(&mut self.owed);
        self.out.marks.owe(update.negated());
    }

    fn add(&mut self, place: Mem, width: Width, amount: i32) {
        if self.loans.flags_are_free() {
            self.borrow_flags();
            return self.out.asm.add(width, place, amount);
        }
        let register = self.borrow(place.base.into_iter().collect());
        self.out.asm.load(width, register, place);
        self.out.asm.lea(width, register, Mem::at(register, amount));
        match width {
            Width::Qword => self.out.asm.store(place, register),
            _ => self.out.asm.store_low_half(place, register),
        }
    }
}
