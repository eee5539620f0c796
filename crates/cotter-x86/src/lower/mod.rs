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
mod follow;
mod fragment;
mod indirect;
mod inline;
mod input;
mod path;
mod probe;
mod redirect;
mod relocate;
mod repeat;
mod restartable;
mod self_check;
mod steps;

pub use entry::{Entry, RETURN_ADDRESS, TARGET};
pub use exit::{Exit, ExitKind};
pub use fragment::{Fragment, Placement, Routines};
pub use path::{Body, Course, Leg};
pub use probe::Profile;

use crate::analysis::Update;
use crate::effects::Effects;
use crate::instruction::Flow;
use crate::marks::Stage;
use crate::{Target, Version};
use path::{Node, Segment};

struct Lowering<'a> {
    out: &'a mut Fragment,
    place: &'a Placement<'a>,
    body: &'a Body<'a>,
    all_nodes: &'a [Node<'a>],
    /// Those of them that are being lowered, one after another.
    nodes: &'a [Node<'a>],
    /// Whether the tool has inserted anything but counters.
    has_steps: bool,
    has_tallies: bool,
    /// The current node.
    index: usize,
    segment: Segment,
    segment_is_counted: bool,
    loans: borrow::Loans,
    /// What the tool's memory lacks here, or has too much of, because updates are merged.
    owed: Vec<Update>,
    /// The return addresses of the calls that the path has followed, and not yet returned from.
    calls: Vec<u64>,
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

    fn lower_nodes(&mut self) {
        let mut checked = 0;
        for index in 0..self.nodes.len() {
            self.index = index;
            let node = self.node();
            if self.has_tallies && index == self.segment.nodes.end {
                self.begin_segment();
            }
            self.begin_instruction();
            if node.is_volatile && index >= checked {
                checked = self.check_unchanged();
            }
            if self.has_steps || self.is_uncounted() || node.probe.is_some() {
                self.steps_before();
                node.probe.inspect(|&block| self.probe(block));
                self.count();
            }
            if !self.instruction() {
                continue;
            }
            match node.course {
                Course::Follow => self.steps_after(
                    &node.steps.taken,
                    Some(self.nodes[index + 1].instruction.address()),
                ),
                _ => self.steps_after(&node.steps.after, Some(node.instruction.end())),
            }
            if index + 1 == self.nodes.len() || node.steps.target_version.is_some() {
                if self.body.is_profiled
                    && index + 1 == self.nodes.len()
                    && node.instruction.flow.is_conditional()
                {
                    self.probe(self.body.legs[0].blocks as u8);
                }
                self.jump_to(self.successor(node.instruction.end()));
            }
        }
    }

    fn begin_segment(&mut self) {
        if std::mem::take(&mut self.segment_is_counted) {
            self.out.marks.segment_end();
        }
        self.segment = self.body.segment(self.nodes, self.index, &mut self.out.tallies);
    }

    fn begin_instruction(&mut self) {
        self.rebuild_flags();
        let (node, offset) = (self.node(), self.out.asm.offset());
        self.out.marks.instruction(
            offset,
            self.loans.borrowed(),
            node.target(),
            node.instruction.size(),
            node.tally,
        );
        (self.last_point, self.is_quiet) = ((offset, false), false);
    }

    /// Returns whether control can go on in this fragment.
    fn instruction(&mut self) -> bool {
        let node = self.node();
        let flow = node.instruction.flow;
        if node.steps.is_deleted {
            return true;
        } else if node.is_passed {
            if flow == Flow::Conditional {
                self.pass_conditional()
            } else {
                self.follow()
            }
            return true;
        }
        if let Course::Return(Some(expected)) = node.course {
            self.expect_target(expected);
        }
        self.prepare_for_instruction();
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
                self.transfer(node.course)
            }
            Flow::Service(service) => self.service(service),
        }
        matches!(flow, Flow::Next | Flow::Barrier | Flow::Repeat)
            || flow.is_conditional()
            || node.course != Course::Straight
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
