//! The guest code that a fragment is made from: one trace, or a hot path through several.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Range;

use crate::analysis::{Input, Plan, Step, Steps};
use crate::effects::Effects;
use crate::ia32::Widening;
use crate::instruction::Flow;
use crate::rseq::Section;
use crate::slots::Tally;
use crate::{DecodedTrace, Instruction, Target, Version};

/// How a path goes on from a branch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Course {
    /// With the next instruction if the branch can fall through, and else not at all.
    #[default]
    Straight,
    /// At the branch's target, which is checked if the branch is indirect. A call only pushes its
    /// return address, and the path must come to its return.
    Follow,
    /// After a call, which is really made. For an indirect one, this target is tried first.
    Return(Option<u64>),
}

/// A trace or its start, and what is added to it.
#[derive(Clone, Copy)]
pub struct Leg<'a> {
    /// The guest's code.
    pub trace: &'a DecodedTrace,
    /// Its version.
    pub version: Version,
    /// The tool's calls and changes.
    pub plan: &'a Plan,
    /// What each instruction counts. It is empty if none counts anything.
    pub tallies: &'a [Tally],
    /// Whether the code can change unannounced, so that the fragment must check it.
    pub is_volatile: bool,
    /// The restartable sequences that overlap the trace.
    pub sections: &'a [Section],
    /// How many of its blocks the path has.
    pub blocks: usize,
    /// How the path goes on from the last of them.
    pub course: Course,
    /// A bit for each block at whose end the path is seldom left.
    pub steady_blocks: u8,
}

impl<'a> Leg<'a> {
    /// `may_copy` says that nothing is added to the path, and that it needs no checks.
    #[inline(always)]
    fn node(&'a self, index: usize, may_copy: bool) -> Node<'a> {
        let instruction = &self.trace.instructions()[index];
        Node {
            instruction,
            leg: self,
            steps: self.plan.at(index),
            course: Course::Straight,
            index: index as u8,
            followers: 0,
            is_plain: may_copy && instruction.is_plain,
            is_passed: false,
            is_steady: false,
            remainder: 0..0,
            effects: OnceCell::new(),
        }
    }

    /// Most code runs too seldom to repay a look at each instruction.
    #[inline]
    fn add_few_nodes(&'a self, block: Range<usize>, nodes: &mut Vec<Node<'a>>) {
        let mut index = block.start;
        while index < block.end {
            let inner = self.trace.instructions().get(index + 1..block.end - 1).unwrap_or_default();
            let plain = inner.iter().take_while(|it| it.is_plain).count();
            let followers = self.plan.untouched_after(index, plain);
            nodes.push(Node {
                followers: followers as u8,
                ..self.node(index, self.plan.is_empty())
            });
            index += 1 + followers;
        }
    }

    pub(super) fn tally(&self, index: usize) -> Tally {
        self.tallies.get(index).copied().unwrap_or(0)
    }

    /// Whether a path can go on from a block, to its branch's target if `is_taken`.
    pub fn can_continue(&self, block: usize, is_taken: bool) -> bool {
        let index = self.trace.blocks()[block].end - 1;
        let (instruction, steps) = (&self.trace.instructions()[index], self.plan.at(index));
        let is_plain = !steps.is_deleted
            && steps.redirects.is_empty()
            && steps.target_version.is_none()
            && self.sections.is_empty();
        is_plain
            && match instruction.flow {
                Flow::Next | Flow::Conditional | Flow::Jump => true,
                Flow::Repeat => !steps.splits_repeat,
                Flow::CountBranch | Flow::Transaction => !is_taken,
                Flow::Call | Flow::IndirectCall | Flow::IndirectJump | Flow::Return => {
                    self.version.number() == 0
                }
                Flow::Barrier | Flow::Service(_) => false,
            }
    }
}

/// What a fragment does.
#[derive(Clone, Copy)]
pub struct Body<'a> {
    /// Its code, in order.
    pub legs: &'a [Leg<'a>],
    /// Whether it is a whole trace that records its [`Profile`](super::Profile).
    pub is_profiled: bool,
    /// Whether a tool could tell if a new trace started where the path leaves one early.
    pub keeps_traces: bool,
    /// Finds a tally that is worth all those given, for code at an address.
    pub sum: &'a dyn Fn(&[Tally], u64) -> Tally,
}

/// Instructions that are counted with one increment.
#[derive(Clone, Default)]
pub(super) struct Segment {
    pub nodes: Range<usize>,
    pub tally: Tally,
    /// The increment must come after the segment's side exits, which count for themselves.
    pub first_countable: usize,
}

/// One guest instruction, and all that is added to it.
pub(super) struct Node<'a> {
    pub instruction: &'a Instruction,
    pub leg: &'a Leg<'a>,
    pub steps: &'a Steps,
    pub course: Course,
    /// Its place in its trace.
    index: u8,
    /// How many plain instructions come after it and have no nodes of their own.
    followers: u8,
    /// While nothing is borrowed or left to count, a copy of it is all that is needed.
    pub is_plain: bool,
    /// It is a branch on a hot path, which puts off what it can until after it.
    pub is_passed: bool,
    /// The path is seldom left at it.
    pub is_steady: bool,
    /// The nodes for the rest of its trace, if the path leaves that here.
    pub remainder: Range<usize>,
    pub effects: OnceCell<Effects>,
}

impl<'a> Node<'a> {
    /// Whether borrowed registers are likely to go back here, so that looking further is of no use.
    pub fn ends_loans(&self) -> bool {
        let flow = self.instruction.flow;
        flow != Flow::Next && !(self.is_passed && (self.is_steady || !flow.is_conditional()))
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.leg.trace.bytes(self.instruction.address()..self.instruction.end())
    }

    /// Its bytes, with any prefix that they need as 64-bit code.
    pub fn long_mode_bytes(&self) -> Cow<'a, [u8]> {
        match self.instruction.widening {
            Widening::Prefix => crate::asm::with_narrow_addresses(self.bytes()).into(),
            _ => self.bytes().into(),
        }
    }

    /// A branch with an 8-bit distance, without that.
    pub fn short_branch_opcode(&self) -> Vec<u8> {
        let mut bytes = self.long_mode_bytes().into_owned();
        bytes.pop();
        bytes
    }

    pub fn version(&self) -> Version {
        if self.index == 0 { self.leg.version } else { self.leg.version.ordinary() }
    }

    pub fn target(&self) -> Target {
        Target { address: self.instruction.address(), version: self.version() }
    }

    pub fn tally(&self) -> Tally {
        self.leg.tally(self.index.into())
    }

    /// The places in its trace of the instructions that go with it.
    pub fn followers(&self) -> Range<usize> {
        usize::from(self.index) + 1..usize::from(self.index + self.followers) + 1
    }

    pub fn section(&self) -> Option<&'a Section> {
        self.leg.sections.iter().find(|it| it.code.contains(&self.instruction.address()))
    }

    pub fn kills_flags(&self) -> bool {
        self.instruction.kills_flags() && self.section().is_none() && !self.steps.is_deleted
    }

    /// Whether the tool's memory must be up to date before it.
    pub fn is_barrier(&self) -> bool {
        (self.instruction.flow != Flow::Next && !self.is_passed)
            || self.instruction.orders_memory()
            || !self.steps.redirects.is_empty()
    }

    /// Whether its target is put in its slot before its steps.
    pub fn captures_target(&self) -> bool {
        self.steps.all().any(|step| step.uses(Input::Target))
    }

    /// Whether it is a branch that lets updates wait, to be merged with those after it.
    pub fn defers_updates(&self) -> bool {
        let has_one_edge = !self.instruction.flow.is_conditional() && !self.steps.is_deleted;
        self.is_passed
            || (has_one_edge && !self.steps.taken.is_empty() && self.steps.redirects.is_empty())
    }

    fn has_side_exit(&self) -> bool {
        !matches!(self.instruction.flow, Flow::Next | Flow::Jump | Flow::Call)
    }
}

impl<'a> Body<'a> {
    /// Whether the tool has inserted anything but counters.
    pub fn has_steps(&self) -> bool {
        self.legs.iter().any(|leg| !leg.plan.is_empty())
    }

    /// Those of the path come first, and the result says how many they are.
    pub(super) fn nodes(&self) -> (Vec<Node<'a>>, usize) {
        let mut nodes =
            Vec::with_capacity(self.legs.iter().map(|leg| leg.trace.instructions().len()).sum());
        let mut leg_ends = Vec::new();
        let has_steps = self.has_steps();
        for (position, leg) in self.legs.iter().enumerate() {
            let is_simple = !leg.is_volatile && leg.sections.is_empty();
            let may_copy = is_simple && !has_steps;
            for (number, block) in leg.trace.blocks()[..leg.blocks].iter().enumerate() {
                if self.is_profiled && is_simple {
                    leg.add_few_nodes(block.clone(), &mut nodes);
                    continue;
                }
                nodes.extend(block.clone().map(|index| leg.node(index, may_copy)));
                if self.is_profiled {
                    continue;
                }
                let ends_leg = number + 1 == leg.blocks;
                let last = nodes.last_mut().expect("a block is not empty");
                last.course = if ends_leg { leg.course } else { Course::Straight };
                last.is_steady = leg.steady_blocks >> number & 1 != 0;
                last.is_passed = !(ends_leg && position + 1 == self.legs.len())
                    && (last.course == Course::Follow
                        || last.instruction.flow == Flow::Conditional)
                    && leg.can_continue(number, last.course == Course::Follow);
            }
            if leg.blocks < leg.trace.blocks().len() && self.keeps_traces {
                leg_ends.push((leg, nodes.len() - 1));
            }
        }
        let main = nodes.len();
        // A jump must follow it.
        nodes[main - 1].is_plain = false;
        for (leg, last) in leg_ends {
            let start = nodes.len();
            nodes.extend(
                (leg.trace.blocks()[leg.blocks].start..leg.trace.instructions().len())
                    .map(|index| leg.node(index, false)),
            );
            nodes[last].remainder = start..nodes.len();
        }
        (nodes, main)
    }

    /// The segment that starts at `start`. It ends where control is likely to leave, or a tool can
    /// make it.
    pub(super) fn segment(
        &self,
        nodes: &[Node],
        start: usize,
        tallies: &mut Vec<Tally>,
    ) -> Segment {
        let mut first_countable = start;
        let ends_after = |index: usize| {
            let node = &nodes[index];
            let is_seldom_left = node.is_passed && (node.is_steady || !node.has_side_exit());
            let mut later = node
                .steps
                .after
                .iter()
                .chain(&node.steps.taken)
                .chain(nodes.get(index + 1).into_iter().flat_map(|it| &it.steps.before));
            (node.instruction.flow != Flow::Next && !is_seldom_left) || later.any(Step::may_leave)
        };
        let end = (start..nodes.len())
            .find(|&index| ends_after(index))
            .map_or(nodes.len(), |last| last + 1);
        if let Some(exit) = (start..end - 1).rfind(|&index| nodes[index].has_side_exit()) {
            first_countable = exit + 1;
        }
        Segment {
            nodes: start..end,
            tally: self.tally_of(&nodes[start..end], tallies),
            first_countable,
        }
    }

    pub(super) fn tally_of(&self, nodes: &[Node], tallies: &mut Vec<Tally>) -> Tally {
        tallies.clear();
        for node in nodes {
            let own = node.leg.tallies.get(node.index.into()..node.followers().end);
            tallies.extend(own.unwrap_or_default().iter().filter(|&&tally| tally != 0));
        }
        if tallies.is_empty() { 0 } else { (self.sum)(tallies, nodes[0].instruction.address()) }
    }
}
