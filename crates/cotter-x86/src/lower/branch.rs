//! Conditional branches, and the choice of form for the others.

use std::mem::offset_of;

use super::{Course, ExitKind, Lowering};

use crate::GprSet;
use crate::analysis::Input;
use crate::asm::{Branch, Mem, Width};
use crate::instruction::Flow;
use crate::marks::Stage;
use crate::slots::Slots;

impl Lowering<'_> {
    pub(super) fn conditional(&mut self) {
        let node = self.node();
        let (instruction, taken) = (node.instruction, &node.steps.taken);
        let target = self.successor(instruction.raw.near_branch_target());
        self.settle_up(GprSet::EMPTY);
        self.point(Stage::Ready);
        let not_taken = match instruction.flow {
            Flow::Conditional if taken.is_empty() => {
                return self
                    .linkable(Branch::If(instruction.condition()), ExitKind::Branch(target));
            }
            Flow::Conditional => self.out.asm.unaimed_jump(Some(instruction.condition() ^ 1)),
            flow => {
                let asm = &mut self.out.asm;
                let (short, long) = match flow {
                    Flow::Transaction => (None, Some(asm.patchable(Branch::Xbegin))),
                    _ => (Some(asm.short_forward(&node.short_branch_opcode())), None),
                };
                let not_taken = asm.unaimed_jump(None);
                short.into_iter().for_each(|branch| asm.land(branch));
                long.into_iter().for_each(|branch| asm.aim_here(branch));
                self.note_effects();
                self.loans.forget_copies();
                not_taken
            }
        };
        self.aside(|this| {
            this.steps_after(taken, Some(target.address));
            this.jump_to(target);
        });
        self.out.asm.aim_here(not_taken);
    }

    /// A jump, call or return.
    pub(super) fn transfer(&mut self, course: Course) {
        let node = self.node();
        let (instruction, steps) = (node.instruction, node.steps);
        // The return cache knows nothing of versions, or of a stack that is elsewhere.
        let is_predicted = self.successor(0).version == Default::default()
            && steps.redirects.is_empty()
            && !instruction.only_pushes_address();
        if is_predicted && steps.taken.is_empty() {
            return self.predicted_transfer(None, course);
        }
        let change = instruction.raw.stack_pointer_increment();
        // A routine may have changed the target since it was captured.
        let is_captured = node.captures_target() && steps.before.is_empty();
        if instruction.direct_target().is_none() && !is_captured {
            self.capture_target();
        }
        if instruction.is_call() {
            self.push_return_address();
        } else if change != 0 {
            self.move_stack(change);
        }
        self.is_quiet = true;
        self.steps_after(&steps.taken, instruction.direct_target());
        let captured = Input::Slot(offset_of!(Slots, target));
        match instruction.direct_target() {
            _ if is_predicted && change != 0 => {
                // The tool has seen the state after the transfer. Now it is made again, for real.
                self.move_stack(-change);
                self.predicted_transfer(Some(captured), course);
            }
            Some(target) => self.jump_to(self.successor(target)),
            None => self.jump_to_input(captured),
        }
    }

    fn push_return_address(&mut self) {
        let value = self.borrow(GprSet::EMPTY);
        self.out.asm.mov_constant(value, self.node().instruction.end());
        match self.redirection(|operand| operand.is_written) {
            Some(slot) => {
                let pointer = self.borrow(GprSet::EMPTY.with(value));
                self.out.asm.load(Width::Qword, pointer, Mem::gs(slot));
                self.point(Stage::Ready);
                self.store_word(Mem::at(pointer, 0), value);
                self.move_stack(-self.word_size());
            }
            None => {
                self.point(Stage::Ready);
                self.push(value);
            }
        }
    }
}
