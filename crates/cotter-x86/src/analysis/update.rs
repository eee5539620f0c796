//! Recognising routines that only add constants to memory. Neighbouring ones can be merged.

use iced_x86::{Mnemonic as M, OpKind};

use super::fold::sign_extended;
use super::ir::{Native, Op};
use crate::Gpr;

/// A place in the tool's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// At this address.
    Host(u64),
    /// At this offset from the GS base: in one of the tool's registers, or in its state.
    Slot(usize),
}

/// An addition to a number in the tool's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Update {
    /// Where the number is.
    pub place: Place,
    /// Whether it has 64 bits, as opposed to 32.
    pub is_wide: bool,
    /// Whether other threads may add to it at the same time.
    pub is_atomic: bool,
    /// Whether routines before instructions may run while it is early or late.
    pub may_drift: bool,
    /// What is added.
    pub amount: i64,
}

impl Update {
    /// The largest amount. Sums over a path must fit an immediate.
    pub const LARGEST: u64 = u16::MAX as u64;

    pub(crate) fn is_to_same_number(&self, other: &Self) -> bool {
        Self { amount: 0, ..*self } == Self { amount: 0, ..*other }
    }

    pub(crate) fn negated(self) -> Self {
        Self { amount: -self.amount, ..self }
    }

    /// Merges this into a list that has one update for each number, and none that adds nothing.
    pub(crate) fn add_to(self, sums: &mut Vec<Self>) {
        match sums.iter_mut().find(|sum| sum.is_to_same_number(&self)) {
            Some(sum) => sum.amount += self.amount,
            None => sums.push(self),
        }
        sums.retain(|sum| sum.amount != 0);
    }

    /// Whether the order of the two could matter.
    pub(crate) fn interferes_with(&self, other: &Self) -> bool {
        let distance = match (self.place, other.place) {
            (Place::Host(a), Place::Host(b)) => a.abs_diff(b),
            (Place::Slot(a), Place::Slot(b)) => a.abs_diff(b) as u64,
            _ => u64::MAX,
        };
        distance < 8
            && (distance, self.is_wide) != (0, other.is_wide)
            && (self.is_wide || other.is_wide || distance < 4)
    }
}

fn amount_added(native: &Native, size: usize) -> Option<i64> {
    let immediate = || native.raw.try_immediate(1).ok().map(|value| sign_extended(value, size));
    match native.raw.mnemonic() {
        M::Add => immediate(),
        M::Sub => immediate().map(i64::wrapping_neg),
        M::Inc => Some(1),
        M::Dec => Some(-1),
        _ => None,
    }
}

/// The updates that a straight run of operations amounts to, if it does nothing else.
pub(super) fn as_updates<'a>(ops: impl Iterator<Item = &'a Op>) -> Option<Vec<Update>> {
    let mut updates: Vec<Update> = Vec::new();
    // For each register, the number that it was loaded from and what has been added since.
    let mut held: [Option<Update>; 16] = [None; 16];
    for op in ops {
        let native = match op {
            Op::Native(native) => native,
            &Op::Set(variable, _) => {
                held.get_mut(usize::from(variable)).map(Option::take);
                continue;
            }
        };
        let raw = &native.raw;
        let size = super::operand::operand_size(raw, 0);
        let is_wide = matches!(size, 4 | 8).then_some(size == 8)?;
        let number = |amount| {
            let is_atomic = raw.has_lock_prefix();
            Some(Update { place: native.place?, is_wide, is_atomic, may_drift: false, amount })
        };
        let held_in =
            |register| held[Gpr::containing(register)? as usize].filter(|it| it.is_wide == is_wide);
        let plus = |update: Update, more: i64| Update {
            amount: update.amount.wrapping_add(more),
            ..update
        };
        if raw.op0_kind() == OpKind::Memory {
            let update = match raw.mnemonic() {
                M::Mov => {
                    held_in(raw.op1_register()).filter(|it| Some(it.place) == native.place)?
                }
                _ => number(amount_added(native, size)?)?,
            };
            held.iter_mut().for_each(|it| {
                _ = it.take_if(|it| it.place == update.place || it.interferes_with(&update))
            });
            updates.push(update);
        } else {
            held[Gpr::containing(raw.op0_register())? as usize] = Some(match raw.mnemonic() {
                M::Mov if raw.op1_kind() == OpKind::Memory => number(0)?,
                M::Lea if raw.memory_index() == iced_x86::Register::None => {
                    plus(held_in(raw.memory_base())?, (raw.memory_displacement32() as i32).into())
                }
                _ => plus(held_in(raw.op0_register())?, amount_added(native, size)?),
            });
        }
    }
    let is_simple = |update: &Update| {
        update.amount.unsigned_abs() <= Update::LARGEST
            && !updates.iter().any(|it| it.interferes_with(update))
    };
    updates.iter().all(is_simple).then_some(updates)
}
