//! Turning guest code into a fragment: its code in the cache.
//!
//! The added code changes no flag that the guest could see, and touches nothing below the guest's
//! stack pointer. It borrows registers by spilling them to [`Slots`](crate::slots::Slots).

mod borrow;
mod branch;
mod compare;
mod count;
mod entry;
mod exit;
mod fragment;
mod indirect;
mod inline;
mod input;
mod redirect;
mod relocate;
mod repeat;
mod restartable;
mod self_check;
mod steps;

use std::cell::OnceCell;

pub use entry::{Entry, RETURN_ADDRESS, TARGET};
pub use exit::{Exit, ExitKind};
pub use fragment::{Body, Fragment, Placement, Routines};

use crate::analysis::{Steps, Update};
use crate::effects::Effects;
use crate::instruction::Flow;
use crate::marks::Stage;
use crate::rseq::Section;
use crate::slots::Tally;
use crate::{Instruction, Target, Version};

/// One guest instruction, and all that is added to it.
struct Node<'a> {
    instruction: &'a Instruction,
    bytes: &'a [u8],
    version: Version,
    steps: &'a Steps,
    tally: Tally,
    /// The index after the last instruction of its segment, and that segment's tally.
    segment: (usize, Tally),
    section: Option<&'a Section>,
    is_volatile: bool,
    effects: OnceCell<Effects>,
}

struct Lowering<'a> {
    out: &'a mut Fragment,
    place: &'a Placement<'a>,
    nodes: &'a [Node<'a>],
    /// Whether the tool has inserted anything but counters.
    has_steps: bool,
    /// The current node.
    index: usize,
    loans: borrow::Loans,
    /// What the tool's memory lacks here, or has too much of, because updates are merged.
    owed: Vec<Update>,
    segment_is_counted: bool,
    /// The offset of the last point, and whether the marks have said anything since.
    last_point: (u32, bool),
    /// The guest's state cannot be recovered until the next instruction.
    is_quiet: bool,
    /// The last jump that a short branch can use to go further.
    trampoline: Option<(compare::Mismatch, u32)>,
}

impl<'a> Lowering<'a> {
    fn node(&self) -> &'a Node<'a> {
        &self.nodes[self.index]
    }

    fn effects(&mut self, index: usize) -> Effects {
        let node = &self.nodes[index];
        *node.effects.get_or_init(|| Effects::of(&node.instruction.raw, &mut self.out.facts))
    }

    /// The code at `address`, in the version that the current instruction leads to.
    fn successor(&self, address: u64) -> Target {
        let node = self.node();
        Target {
            address,
            version: Version::new(node.steps.target_version.unwrap_or(node.version.number())),
        }
    }

    fn body(&mut self) {
        self.out.entries.push((Entry::Jump, self.out.asm.offset()));
        let mut checked = 0;
        for index in 0..self.nodes.len() {
            self.index = index;
            let node = self.node();
            self.begin_instruction();
            if node.is_volatile && index >= checked {
                checked = self.check_unchanged();
            }
            if self.has_steps || (node.segment.1 != 0 && !self.segment_is_counted) {
                self.steps_before();
                self.count();
            }
            let goes_on = self.instruction();
            if index + 1 == node.segment.0 && std::mem::take(&mut self.segment_is_counted) {
                self.out.marks.segment_end();
            }
            if goes_on {
                self.steps_after(&node.steps.after, Some(node.instruction.end()));
                if index + 1 == self.nodes.len() || node.steps.target_version.is_some() {
                    self.jump_to(self.successor(node.instruction.end()));
                }
            }
        }
    }

    fn begin_instruction(&mut self) {
        self.rebuild_flags();
        let Node { instruction, version, tally, .. } = *self.node();
        let (offset, at) =
            (self.out.asm.offset(), Target { address: instruction.address(), version });
        self.out.marks.instruction(offset, self.loans.borrowed(), at, instruction.size(), tally);
        (self.last_point, self.is_quiet) = ((offset, false), false);
    }

    /// Returns whether control can fall through.
    fn instruction(&mut self) -> bool {
        let node = self.node();
        if node.steps.is_deleted {
            return true;
        }
        self.prepare_for_instruction();
        let flow = node.instruction.flow;
        if let Some(section) =
            node.section.filter(|_| !matches!(flow, Flow::Next | Flow::Barrier | Flow::Repeat))
        {
            self.open_guard(section, Stage::Ready);
        }
        match flow {
            Flow::Repeat if node.steps.splits_repeat => return self.one_iteration(),
            Flow::Next | Flow::Barrier | Flow::Repeat => self.relocate(node.bytes),
            Flow::Conditional | Flow::Transaction | Flow::CountBranch => self.conditional(),
            Flow::Jump | Flow::Call | Flow::IndirectJump | Flow::IndirectCall | Flow::Return => {
                self.transfer()
            }
            Flow::Service(service) => self.service(service),
        }
        matches!(flow, Flow::Next | Flow::Barrier | Flow::Repeat) || flow.is_conditional()
    }

    /// Records that the guest's state can be recovered here. Returns the offset of the last point.
    fn point(&mut self, stage: Stage) -> u32 {
        let offset = self.out.asm.offset();
        let is_new = self.last_point != (offset, false) || stage != Stage::Ready;
        if is_new && (!self.is_quiet || stage == Stage::Returned) {
            self.out.marks.point(offset, self.loans.borrowed(), stage);
            self.last_point = (offset, false);
        }
        self.last_point.0
    }
}

#[cfg(test)]
mod tests;
