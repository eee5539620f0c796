//! Counting a segment with one increment, and merging the tool's own additions likewise.
//!
//! Each goes where it is cheapest, which is before an instruction that overwrites the flags. The
//! marks say what to correct if the code stops between there and where the counts belong.

use std::mem::offset_of;

use super::Lowering;
use crate::GprSet;
use crate::analysis::{Place, Step, Update};
use crate::asm::{Mem, Width};
use crate::instruction::Flow;
use crate::slots::{Slots, TALLIES};

impl Lowering<'_> {
    /// Counts here if no better place is to come.
    pub(super) fn count(&mut self) {
        let (end, tally) = self.node().segment;
        if tally != 0 && !self.segment_is_counted {
            let is_better_later = || {
                self.nodes[self.index + 1..end].iter().any(|it| {
                    it.instruction.kills_flags() && it.section.is_none() && !it.steps.is_deleted
                })
            };
            if self.loans.flags_are_free() || !is_better_later() {
                self.add(Mem::gs(TALLIES + 8 * tally as usize), Width::Qword, 1, GprSet::EMPTY);
                self.out.marks.segment_counted(tally);
                (self.segment_is_counted, self.last_point.1) = (true, true);
            }
        }
        let instruction = self.node().instruction;
        if instruction.flow != Flow::Next || instruction.orders_memory() {
            self.pay_owed();
        } else if self.has_steps && self.loans.flags_are_free() {
            let mut sums = self.owed.clone();
            self.upcoming_updates().for_each(|update| update.add_to(&mut sums));
            sums.into_iter().for_each(|update| self.pay(update));
        }
    }

    /// The updates after the current instruction that may be made before it.
    fn upcoming_updates(&self) -> impl Iterator<Item = Update> {
        let later = self.nodes[self.index + 1..].iter().flat_map(|node| {
            let is_barrier =
                node.instruction.flow != Flow::Next || node.instruction.orders_memory();
            let barrier = is_barrier.then_some(None);
            node.steps
                .before
                .iter()
                .map(Some)
                .chain(barrier)
                .chain(node.steps.after.iter().map(Some))
        });
        let steps = self.node().steps.after.iter().map(Some).chain(later);
        let mut seen = self.owed.clone();
        steps.map_while(move |step| match step? {
            Step::Update(update) if !seen.iter().any(|it| it.interferes_with(update)) => {
                seen.extend(
                    Some(update).filter(|_| !seen.iter().any(|it| it.is_to_same_number(update))),
                );
                Some(*update)
            }
            _ => None,
        })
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
    pub(super) fn pay_owed(&mut self) {
        while let Some(&update) = self.owed.last() {
            self.pay(update);
        }
    }

    fn pay(&mut self, update: Update) {
        if update.is_atomic {
            self.borrow_flags();
        }
        let mut pointer = GprSet::EMPTY;
        let place = match update.place {
            Place::Host(address) if self.out.asm.reaches(address) => Mem::relative(address),
            place => {
                let register = self.borrow(pointer);
                pointer = pointer.with(register);
                match place {
                    Place::Host(address) => self.out.asm.mov_constant(register, address),
                    Place::State(_) => self.out.asm.load(
                        Width::Qword,
                        register,
                        Mem::gs(offset_of!(Slots, tool_state)),
                    ),
                }
                Mem::at(register, if let Place::State(offset) = place { offset } else { 0 })
            }
        };
        if update.is_atomic {
            self.out.asm.lock();
        }
        self.add(
            place,
            if update.is_wide { Width::Qword } else { Width::Dword },
            update.amount as i32,
            pointer,
        );
        update.negated().add_to(&mut self.owed);
        self.out.marks.owe(update.negated());
    }

    fn add(&mut self, place: Mem, width: Width, amount: i32, in_use: GprSet) {
        if self.loans.flags_are_free() {
            self.borrow_flags();
            return self.out.asm.add(width, place, amount);
        }
        let register = self.borrow(in_use);
        self.out.asm.load(width, register, place);
        self.out.asm.lea(width, register, Mem::at(register, amount));
        match width {
            Width::Qword => self.out.asm.store(place, register),
            _ => self.out.asm.store_low_half(place, register),
        }
    }
}
