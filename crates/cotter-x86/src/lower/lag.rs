//! Putting off the changes that pushes and pops make to a 32-bit guest's stack pointer.
//!
//! A processor forwards a store on the stack to its load at no cost, but not across a `lea` of the
//! stack pointer. So settled code leaves RSP alone for as long as it can, and adds the *lag* to each
//! displacement instead.

use iced_x86::{Code, OpKind, Register};

use super::Lowering;
use crate::Gpr::{self, Rsp};
use crate::asm::{Mem, Width};
use crate::ia32::{HARMLESS_DISPLACEMENT, Widening};
use crate::instruction::{Flow, Instruction};
use crate::marks::{Borrowed, Stage};

fn names_stack_register(raw: &iced_x86::Instruction) -> bool {
    (0..raw.op_count()).any(|index| {
        raw.op_kind(index) == OpKind::Register
            && Gpr::containing(raw.op_register(index)) == Some(Rsp)
    })
}

fn has_stack_operand(raw: &iced_x86::Instruction) -> bool {
    raw.op_kinds().any(|kind| kind == OpKind::Memory) && raw.memory_base() == Register::ESP
}

/// Whether its operand on the stack takes any lag as part of its displacement.
fn can_shift_operand(instruction: &Instruction) -> bool {
    let raw = &instruction.raw;
    let reach = (raw.memory_displacement32() as i32).unsigned_abs();
    let suits = match instruction.widening {
        Widening::Copy | Widening::Encode => true,
        Widening::Stack => raw.code() == Code::Push_rm32,
        Widening::Prefix | Widening::Address => false,
    };
    suits
        && instruction.flow == Flow::Next
        && !raw.has_segment_prefix()
        && raw.memory_index() == Register::None
        && reach < HARMLESS_DISPLACEMENT / 2
}

impl Lowering<'_> {
    /// The place at this distance from the guest's stack pointer.
    pub(super) fn on_stack(&self, distance: i32) -> Mem {
        Mem::at(Rsp, distance + self.loans.lag)
    }

    pub(super) fn move_stack(&mut self, distance: i32) {
        self.loans.lag += distance;
        if !(self.may_lag && Borrowed::can_record(self.loans.lag)) {
            self.catch_up();
        }
    }

    pub(super) fn catch_up(&mut self) {
        let lag = std::mem::take(&mut self.loans.lag);
        if lag != 0 {
            self.out.asm.lea(self.word(), Rsp, Mem::at(Rsp, lag));
        }
    }

    /// Catches up unless the current instruction can do without.
    #[cold]
    pub(super) fn catch_up_if_needed(&mut self) {
        let node = self.node();
        let (instruction, raw) = (node.instruction, &node.instruction.raw);
        let can_wait = match instruction.flow {
            _ if names_stack_register(raw) || instruction.reveals_x87_address() => false,
            _ if has_stack_operand(raw) => can_shift_operand(instruction),
            Flow::Next if instruction.widening != Widening::Stack => {
                let effects = self.effects(self.index);
                !(effects.reads | effects.writes).contains(Rsp)
            }
            flow => flow == Flow::Next || node.is_passed,
        };
        if can_wait {
            return;
        } else if node.kills_flags() && instruction.cannot_fault() {
            // The processor does see through this.
            self.return_flags();
            let lag = std::mem::take(&mut self.loans.lag);
            self.out.asm.add_constant(Width::Dword, Rsp, lag);
            self.is_quiet = true;
        }
        self.catch_up();
    }

    /// Emits the current instruction if its operand must make up for the lag.
    pub(super) fn shift_operand(&mut self) -> bool {
        let mut raw = self.node().instruction.raw;
        if !has_stack_operand(&raw) {
            return false;
        }
        let displacement = raw.memory_displacement32() as i32 + self.loans.lag;
        raw.set_code(crate::ia32::long_mode_form(raw.code()));
        raw.set_memory_base(Register::RSP);
        raw.set_memory_displacement64(i64::from(displacement) as u64);
        raw.set_memory_displ_size(1);
        self.guarded(Stage::Ready, |this| this.out.encode(&raw));
        true
    }

    /// Whether the current return comes just one load after its call, as it does in the functions
    /// from which position-independent code learns its address.
    pub(super) fn has_known_return_address(&self, expected: u64) -> bool {
        let [.., call, load] = &self.nodes[..self.index] else { return false };
        self.may_lag
            && self.node().instruction.flow == Flow::Return
            && call.instruction.flow == Flow::Call
            && call.is_passed
            && call.instruction.end() == expected
            && load.instruction.raw.code() == Code::Mov_r32_rm32
            && !names_stack_register(&load.instruction.raw)
    }
}
