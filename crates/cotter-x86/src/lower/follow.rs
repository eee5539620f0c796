//! Branches that a hot path goes through. Their other ways out move to the side.

use std::mem::offset_of;

use super::borrow::spill_slot;
use super::compare::Mismatch;
use super::{Course, ExitKind, Lowering};
use crate::Architecture::Ia32;
use crate::Gpr::{Rcx, Rsp};
use crate::GprSet;
use crate::asm::{Branch, Mem, Width};
use crate::instruction::Flow;
use crate::marks::Stage;
use crate::slots::Slots;

impl Lowering<'_> {
    fn next_address(&self) -> u64 {
        self.nodes[self.index + 1].instruction.address()
    }

    /// A conditional branch with the path on one side.
    pub(super) fn pass_conditional(&mut self) {
        let node = self.node();
        let (instruction, is_taken) = (node.instruction, node.course == Course::Follow);
        let (condition, steps, address) = match is_taken {
            true => (instruction.condition() ^ 1, &node.steps.after, instruction.end()),
            false => {
                (instruction.condition(), &node.steps.taken, instruction.raw.near_branch_target())
            }
        };
        let exit = self.successor(address);
        let has_work = !steps.is_empty()
            || !node.remainder.is_empty()
            || !self.owed.is_empty()
            || !self.calls.is_empty()
            || self.is_uncounted();
        self.return_flags();
        if !has_work && (!node.is_steady || self.loans.are_settled()) {
            self.settle_up(GprSet::EMPTY);
            self.point(Stage::Ready);
            return self.linkable(Branch::If(condition), ExitKind::Branch(exit));
        }
        self.point(Stage::Ready);
        let jump = self.out.asm.unaimed_jump(Some(condition));
        let side = self.on_the_side(|this| {
            this.is_quiet = true;
            this.steps_after(steps, Some(address));
            if node.remainder.is_empty() { this.jump_to(exit) } else { this.lower_remainder() }
        });
        self.out.aim(jump, side);
    }

    /// The rest of a trace that the path has left early. Starting a new trace there would show.
    fn lower_remainder(&mut self) {
        self.forget_comparison();
        let main =
            (self.nodes, self.index, self.node, self.segment.clone(), self.segment_is_counted);
        self.nodes = &self.all_nodes[self.node().remainder.clone()];
        (self.segment, self.segment_is_counted) = (Default::default(), true);
        self.lower_nodes();
        (self.nodes, self.index, self.node, self.segment, self.segment_is_counted) = main;
    }

    /// A jump, call or return whose target the path goes on at.
    pub(super) fn follow(&mut self) {
        let instruction = self.node().instruction;
        if self.has_known_return_address(self.next_address()) {
            self.move_stack(self.word_size());
        } else if instruction.direct_target().is_none() {
            self.expect_target(self.next_address());
        }
        match instruction.flow {
            Flow::Call | Flow::IndirectCall => {
                self.point(Stage::Ready);
                self.push_constant(instruction.end());
                if !instruction.only_pushes_address() {
                    self.calls.push(instruction.end());
                }
            }
            Flow::Return => {
                if let released @ 1.. = instruction.raw.stack_pointer_increment() - self.word_size()
                {
                    self.move_stack(released);
                }
                self.calls.pop();
            }
            // A guest that steps through its code starts each step at a fragment's first instruction.
            _ if self.index == 0 => self.out.asm.nop(),
            _ => {}
        }
    }

    /// Leaves the path, by the branch's usual translation, unless it goes to `expected`. A return's
    /// address is then off the stack.
    pub(super) fn expect_target(&mut self, expected: u64) {
        let is_return = self.node().instruction.flow == Flow::Return;
        let actual = self.target_register().unwrap_or_else(|| {
            let register = match self.short_bias(expected) {
                Some(_) => Rcx,
                None => self.cheapest(GprSet::EMPTY.with(Rcx)),
            };
            if is_return {
                self.spill(register);
                self.point(Stage::Ready);
                self.pop(register);
            } else {
                self.load_target(register);
            }
            register
        });
        self.spill(Rcx);
        self.compare_with(actual, expected);
        let side = self.on_the_side(|this| {
            if is_return {
                this.move_stack(-this.word_size());
            }
            this.prepare_for_instruction();
            this.transfer(Course::Straight);
        });
        self.leave_unless_matched(Mismatch::Routine(side));
    }

    /// Emits a way off the path, out of line, and returns its address.
    fn on_the_side(&mut self, emit: impl FnOnce(&mut Self)) -> u64 {
        self.out.switch_sides();
        let (start, was_quiet) = (self.out.asm.here(), self.is_quiet);
        let (trampoline, calls, last_point) =
            (self.trampoline.take(), self.calls.clone(), self.last_point);
        let is_uncounted = self.is_uncounted();
        self.aside(|this| {
            if is_uncounted {
                this.count_so_far();
            }
            this.make_calls_real();
            this.is_quiet = was_quiet;
            emit(this);
        });
        (self.trampoline, self.calls, self.last_point) = (trampoline, calls, (last_point.0, true));
        self.out.switch_sides();
        start
    }

    /// The calls that the path has followed are still to return, and the processor must expect that.
    /// So they are made now, on a scratch stack.
    fn make_calls_real(&mut self) {
        for return_address in std::mem::take(&mut self.calls) {
            let call = self.call_off_stack(return_address);
            let (loans, owed) = (self.loans, std::mem::take(&mut self.owed));
            self.landing_pad(return_address, false);
            (self.loans, self.owed) = (loans, owed);
            self.out.asm.aim_here(call);
            match self.architecture {
                Ia32 => self.leave_return_cache(),
                _ => self.out.asm.load(Width::Qword, Rsp, spill_slot(Rsp)),
            }
        }
    }

    /// Returns the call's distance. Its landing pad must come next.
    fn call_off_stack(&mut self, return_address: u64) -> u32 {
        if self.architecture == Ia32 {
            self.stand_above_entry(return_address, 0);
            return self.out.asm.patchable(Branch::Call);
        }
        let pad_loaded = self.note_landing_pad(return_address);
        let asm = &mut self.out.asm;
        asm.store(spill_slot(Rsp), Rsp);
        asm.load(Width::Qword, Rsp, Mem::gs(offset_of!(Slots, this)));
        asm.lea(Width::Qword, Rsp, Mem::at(Rsp, offset_of!(Slots, frame) as i32 + 8));
        let call = asm.patchable(Branch::Call);
        asm.aim_here(pad_loaded);
        call
    }
}
