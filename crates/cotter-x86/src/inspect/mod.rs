//! What tools can learn about an instruction.

mod memory;
mod operand;
mod variable;

use std::fmt;

use iced_x86::{FlowControl, Formatter, IntelFormatter, Mnemonic as M};

pub(crate) use memory::Displaced;
pub use memory::{Address, MemoryKind, MemoryOperand};
pub use operand::{Operand, OperandKind, Register, RegisterClass};
pub use variable::{Element, Machine};

use crate::instruction::Flow;
use crate::{Instruction, Service};

impl Instruction {
    /// Whether it is a jump, with or without a condition.
    pub fn is_jump(&self) -> bool {
        self.is_conditional_jump() || self.raw.mnemonic() == M::Jmp
    }

    /// Whether it is a `jcc`, `loop`, `jrcxz` or `xbegin`.
    pub fn is_conditional_jump(&self) -> bool {
        self.flow.is_conditional()
    }

    /// Whether it is a `call`.
    pub fn is_call(&self) -> bool {
        self.raw.mnemonic() == M::Call
    }

    /// Whether it is a `ret`, near or far, or an `iret`.
    pub fn is_return(&self) -> bool {
        matches!(self.raw.mnemonic(), M::Ret | M::Retf | M::Iret | M::Iretd | M::Iretq)
    }

    /// Whether it is a jump, call or return.
    pub fn is_branch(&self) -> bool {
        self.is_jump() || self.is_call() || self.is_return()
    }

    /// Whether it is `syscall` or `int 0x80`.
    pub fn is_system_call(&self) -> bool {
        matches!(self.flow, Flow::Service(Service::Syscall | Service::Syscall32))
    }

    /// Whether it is a string instruction with a REP prefix.
    pub fn is_repeated(&self) -> bool {
        self.flow == Flow::Repeat
    }

    /// Whether it may do nothing, as a conditional move or a REP instruction may.
    pub fn is_predicated(&self) -> bool {
        self.is_repeated() || self.move_condition().is_some()
    }

    /// Whether it reads and writes memory in one indivisible step.
    pub fn is_atomic(&self) -> bool {
        self.raw.has_lock_prefix()
            || (self.raw.mnemonic() == M::Xchg && self.has_operand(iced_x86::OpKind::Memory))
    }

    /// Whether control can go straight on to the next instruction. After a call, a system call
    /// or a trap, it only comes back there.
    pub fn falls_through(&self) -> bool {
        let is_sequential =
            matches!(self.raw.flow_control(), FlowControl::Next | FlowControl::XbeginXabortXend);
        self.is_conditional_jump() || (is_sequential && self.raw.mnemonic() != M::Hlt)
    }

    /// Whether code can be inserted on the edge to its target: it is a near branch.
    pub fn has_taken_edge(&self) -> bool {
        self.is_branch() && !matches!(self.flow, Flow::Service(_))
    }

    /// Where it branches to, if that is written in it.
    pub fn direct_target(&self) -> Option<u64> {
        (self.is_conditional_jump() || matches!(self.flow, Flow::Jump | Flow::Call))
            .then(|| self.raw.near_branch_target())
    }

    /// The number in machine code of the condition under which it moves.
    pub(crate) fn move_condition(&self) -> Option<u8> {
        Some(match self.raw.mnemonic() {
            M::Fcmovb => 2,
            M::Fcmovnb => 3,
            M::Fcmove => 4,
            M::Fcmovne => 5,
            M::Fcmovbe => 6,
            M::Fcmovnbe => 7,
            M::Fcmovu => 10,
            M::Fcmovnu => 11,
            _ if is_conditional_move(&self.raw) => self.condition(),
            _ => return None,
        })
    }
}

pub(crate) fn is_conditional_move(raw: &iced_x86::Instruction) -> bool {
    (iced_x86::Code::Cmovo_r16_rm16..=iced_x86::Code::Cmovg_r64_rm64).contains(&raw.code())
}

pub(crate) fn disassemble(raw: &iced_x86::Instruction) -> String {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    let mut text = String::new();
    formatter.format(raw, &mut text);
    text
}

/// Its disassembly, in Intel's syntax.
impl fmt::Display for Instruction {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&disassemble(&self.raw))
    }
}
