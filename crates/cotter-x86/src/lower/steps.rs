//! The tool's actions at an instruction.

use std::mem::offset_of;

use super::Lowering;
use crate::Gpr::Rcx;
use crate::analysis::{Destination, Input, Invocation, Step};
use crate::asm::{EQUAL, Mem, NOT_EQUAL};
use crate::instruction::Flow;
use crate::slots::Slots;
use crate::{GprSet, Target, Version};

/// Where in the guest's course a call is made.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    /// The guest's RIP, or `None` if it is the target in its slot.
    pub rip: Option<u64>,
    pub is_after: bool,
}

impl Lowering<'_> {
    pub(super) fn steps_before(&mut self) {
        let (node, steps) = (self.node(), self.node().steps);
        if !self.has_steps {
            return self.allow_dead(GprSet::EMPTY, self.is_uncounted() && !self.body.is_profiled);
        }
        // Where a redirected branch reads its target is known only once earlier steps have run.
        let is_redirected = !steps.redirects.is_empty();
        if node.captures_target() && (!is_redirected || steps.before.is_empty()) {
            if is_redirected {
                self.pay_owed();
            }
            self.capture_target();
        }
        if steps.all().any(|step| step.uses(Input::Taken) || step.uses(Input::Executing)) {
            self.capture_condition();
        }
        if steps.before.iter().all(Step::sees_only_inputs) {
            let inputs = steps.before.iter().flat_map(Step::invocations).flat_map(|it| &it.inputs);
            let observed = inputs.fold(GprSet::EMPTY, |set, input| set | input.registers());
            self.allow_dead(
                observed,
                !steps.before.is_empty() || (self.is_uncounted() && !self.body.is_profiled),
            );
        }
        if !steps.before.is_empty() {
            let moment = Moment { rip: Some(node.instruction.address()), is_after: false };
            for step in &steps.before {
                if is_redirected && step.uses(Input::Target) {
                    self.pay_owed();
                    self.out.marks.observed(false);
                    self.last_point.1 = true;
                    self.capture_target();
                }
                self.step(step, moment);
            }
            let is_split = node.instruction.flow == Flow::Repeat && steps.splits_repeat;
            self.out.marks.observed(node.instruction.cannot_be_stepped() && !is_split);
            self.last_point.1 = true;
        }
    }

    /// The steps on an edge out of the current instruction, to `rip` or else to the captured target.
    #[inline]
    pub(super) fn steps_after(&mut self, steps: &[Step], rip: Option<u64>) {
        if !steps.is_empty() {
            self.is_quiet = true;
            self.loans.may_rebuild = steps.iter().all(Step::sees_only_inputs);
            steps.iter().for_each(|step| self.step(step, Moment { rip, is_after: true }));
        }
    }

    fn step(&mut self, step: &Step, moment: Moment) {
        if !matches!(step, Step::Update(_)) {
            self.pay_owed_for(step, moment.is_after);
        }
        match *step {
            Step::Update(update) => self.owe(update),
            Step::Call { condition: None, is_predicated: false, ref call, result } => {
                self.call_routine(call, result, moment)
            }
            Step::Call { ref condition, is_predicated, ref call, result } => {
                self.borrow_flags();
                let (mut skips, mut is_aside) = (Vec::new(), false);
                if let Some(condition) = condition {
                    let holds = self.decide(condition, moment);
                    // Tools use a condition where the call is rare, so that goes out of line.
                    is_aside = self.out.is_writing_hot_code();
                    if is_aside {
                        self.out.switch_sides();
                    } else {
                        skips.push(self.out.asm.unaimed_jump(None));
                    }
                    holds.into_iter().for_each(|jump| self.out.aim(jump, self.out.asm.here()));
                }
                if is_predicated {
                    self.out.asm.test_byte(Mem::gs(offset_of!(Slots, condition)));
                    skips.push(self.out.asm.unaimed_jump(Some(EQUAL)));
                }
                self.sometimes(|this| this.call_routine(call, result, moment));
                skips.into_iter().for_each(|skip| self.out.asm.aim_here(skip));
                if is_aside {
                    self.out.asm.jump(self.out.other.here());
                    self.out.switch_sides();
                }
            }
            Step::Jump(Input::Constant(address)) => {
                self.aside(|this| this.jump_to(this.successor(address)))
            }
            Step::Jump(input) => self.aside(|this| this.jump_to_input(input)),
            Step::SwitchVersion(input, value, version) => {
                self.borrow_flags();
                let actual = self.borrow(GprSet::EMPTY.with(Rcx));
                self.load_input(actual, input, GprSet::EMPTY.with(actual));
                self.spill(Rcx);
                self.out.asm.mov_constant(Rcx, value);
                self.out.asm.compare(actual, Rcx);
                let skip = self.out.asm.unaimed_jump(Some(NOT_EQUAL));
                let target = Target {
                    address: self.node().instruction.address(),
                    version: Version::new(version),
                };
                self.aside(|this| this.jump_to(target));
                self.out.asm.aim_here(skip);
            }
        }
    }

    /// Runs a condition. Returns the jumps that are taken if it holds.
    fn decide(&mut self, condition: &Invocation, moment: Moment) -> Vec<u32> {
        let mut holds = Vec::new();
        if let Some(verdict) = self.invoke(condition, moment, &mut holds) {
            self.out.asm.test(verdict);
            holds.push(self.out.asm.unaimed_jump(Some(NOT_EQUAL)));
        }
        holds
    }

    fn call_routine(&mut self, call: &Invocation, result: Option<Destination>, moment: Moment) {
        match (self.invoke(call, moment, &mut Vec::new()), result) {
            (Some(value), Some(Destination::Register(register))) => self.assign(register, value),
            (Some(value), Some(Destination::Slot(offset))) => {
                self.out.asm.store(Mem::gs(offset), value)
            }
            _ => {}
        }
    }
}
