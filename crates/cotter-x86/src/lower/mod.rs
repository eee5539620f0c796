//! Turning guest code into a fragment: its code in the cache.
//!
//! The added code changes no flag that the guest could see, and touches nothing below the guest's
//! stack pointer. It borrows registers by spilling them to [`Slots`](crate::slots::Slots).

mod anchor;
mod borrow;
mod branch;
mod call;
mod call_32;
mod compare;
mod count;
mod entry;
mod exit;
mod follow;
mod fragment;
mod indirect;
mod inline;
mod input;
mod lag;
mod path;
mod probe;
mod redirect;
mod relocate;
mod repeat;
mod restartable;
mod self_check;
mod stack;
mod steps;
mod system_call;

pub use call_32::KEPT_STACK;
pub use entry::{CALL_ENTRY, SCRATCH, TABLE_CALL_ENTRY};
pub use exit::{Exit, ExitKind};
pub use fragment::{Fragment, Placement, Routines};
pub use path::{Body, Course, Leg};
pub use probe::{Profile, START_PROBE, Votes};

use crate::analysis::Update;
use crate::effects::Effects;
use crate::ia32::Widening;
use crate::instruction::Flow;
use crate::marks::Stage;
use crate::{Architecture, GprSet, Instruction, Target, Version};
use path::{Node, Segment};

struct Lowering<'a> {
    out: &'a mut Fragment,
    place: &'a Placement<'a>,
    body: &'a Body<'a>,
    architecture: Architecture,
    /// The registers that the guest lacks, but for [`SCRATCH`], which counts as borrowed all the same.
    spare: GprSet,
    all_nodes: &'a [Node<'a>],
    /// Those of them that are being lowered, one after another.
    nodes: &'a [Node<'a>],
    /// Whether the tool has inserted anything but counters.
    has_steps: bool,
    has_tallies: bool,
    /// Whether changes to the stack pointer can be put off.
    may_lag: bool,
    /// The current node, and its place among those.
    node: &'a Node<'a>,
    index: usize,
    segment: Segment,
    segment_is_counted: bool,
    loans: borrow::Loans,
    claims: anchor::Claims,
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
        self.node
    }

    fn effects(&mut self, index: usize) -> Effects {
        let node = &self.nodes[index];
        *node.effects.get_or_init(|| Effects::of(&node.instruction.raw, &mut self.out.facts))
    }

    /// The code at `address`, in the version that the current instruction leads to.
    #[inline]
    fn successor(&self, address: u64) -> Target {
        let node = self.node();
        Target {
            address,
            version: Version::new(node.steps.target_version.unwrap_or(node.leg.version.number())),
        }
    }

    fn lower_nodes(&mut self) {
        let mut checked = 0;
        for (index, node) in self.nodes.iter().enumerate() {
            (self.index, self.node) = (index, node);
            if self.has_tallies && index == self.segment.nodes.end {
                self.begin_segment();
            }
            self.begin_instruction();
            if self.body.is_profiled && index == 0 {
                self.count_start();
            }
            if node.leg.is_volatile && index >= checked {
                checked = self.check_unchanged();
            }
            // Cold code does not look for early places to make the updates that are to come.
            let is_idle = self.body.is_profiled && node.steps.is_empty() && self.owed.is_empty();
            if (self.has_steps && !is_idle) || self.is_uncounted() {
                self.steps_before();
                self.count();
            }
            if node.is_plain && self.loans.are_idle() {
                self.point(Stage::Ready);
                self.copy(node.instruction);
                self.loans.end_instruction();
            } else if self.instruction() {
                self.go_on();
            }
            if !node.followers().is_empty() {
                self.copy_followers();
            }
        }
    }

    #[inline(always)]
    fn copy(&mut self, instruction: &Instruction) {
        if instruction.widening == Widening::Prefix {
            self.out.asm.narrow_addresses();
        }
        self.out.asm.copy(self.node.leg.trace.window(instruction), instruction.size());
    }

    fn copy_followers(&mut self) {
        if self.has_steps {
            self.is_quiet = true;
            self.pay_owed();
            self.forget_comparison();
        }
        self.return_all_but(GprSet::EMPTY);
        self.loans.keep_only_scratch();
        let (leg, borrowed) = (self.node.leg, self.loans.borrowed());
        for index in self.node.followers() {
            let instruction = &leg.trace.instructions()[index];
            let at = Target { address: instruction.address(), version: leg.version.ordinary() };
            let (offset, tally) = (self.out.asm.offset(), leg.tally(index));
            self.out.marks.instruction(offset, borrowed, at, instruction.size(), tally);
            self.copy(instruction);
        }
    }

    /// What comes on the way from the current instruction to the next.
    #[inline]
    fn go_on(&mut self) {
        let node = self.node();
        match node.course {
            Course::Follow => self.steps_after(
                &node.steps.taken,
                Some(self.nodes[self.index + 1].instruction.address()),
            ),
            _ => self.steps_after(&node.steps.after, Some(node.instruction.end())),
        }
        if self.body.is_profiled && node.instruction.flow.is_conditional() {
            self.count_fall_through();
        }
        if self.index + 1 == self.nodes.len() || node.steps.ends_trace {
            self.jump_to(self.successor(node.instruction.end()));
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
            node.tally(),
        );
        (self.last_point, self.is_quiet) = ((offset, false), false);
    }

    /// Returns whether control can go on in this fragment.
    fn instruction(&mut self) -> bool {
        let node = self.node();
        let flow = node.instruction.flow;
        if self.loans.lag != 0 {
            self.catch_up_if_needed();
        }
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
            node.section().filter(|_| !matches!(flow, Flow::Next | Flow::Barrier | Flow::Repeat))
        {
            self.open_guard(section, Stage::Ready);
        }
        match flow {
            Flow::Repeat if node.steps.splits_repeat => return self.one_iteration(),
            Flow::Next | Flow::Barrier | Flow::Repeat => self.relocate(&node.long_mode_bytes()),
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
    #[inline]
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
pub(crate) mod tests;
