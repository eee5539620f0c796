//! Facts about one decoded instruction.

use iced_x86::{
    Code, ConditionCode, FlowControl, InstructionInfoFactory, Mnemonic as M, OpAccess, OpKind,
    Register,
};

use crate::asm::{Mem, Segment};
use crate::{Emulated, Extension, Gpr, GprSet, Mnemonic};

/// Work that an instruction leaves the cache for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// `syscall`.
    Syscall,
    /// `int 0x80`.
    Syscall32,
    /// An instruction that [`Instruction::emulated`] describes.
    Emulate,
}

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    Next,
    /// To the next instruction, if it does not trap, but in a new trace.
    Barrier,
    Repeat,
    Conditional,
    /// `loop` and `jrcxz`, which have only a short form.
    CountBranch,
    Transaction,
    Jump,
    Call,
    IndirectJump,
    IndirectCall,
    Return,
    Service(Service),
}

impl Flow {
    fn of(raw: &iced_x86::Instruction) -> Self {
        match raw.code() {
            Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => return Self::Jump,
            Code::Call_rel32_64 => return Self::Call,
            Code::Jmp_rm64 => return Self::IndirectJump,
            Code::Call_rm64 => return Self::IndirectCall,
            Code::Retnq | Code::Retnq_imm16 => return Self::Return,
            Code::Syscall => return Self::Service(Service::Syscall),
            Code::Int_imm8 if raw.immediate8() == 0x80 => return Self::Service(Service::Syscall32),
            Code::Popfw | Code::Popfq | Code::Hlt => return Self::Barrier,
            Code::Xbegin_rel16 | Code::Xbegin_rel32 => return Self::Transaction,
            _ => {}
        }
        match raw.flow_control() {
            _ if Emulated::applies_to(raw) => Self::Service(Service::Emulate),
            FlowControl::Next if is_repeated(raw) => Self::Repeat,
            FlowControl::Next | FlowControl::XbeginXabortXend => Self::Next,
            FlowControl::ConditionalBranch if raw.is_jcc_short_or_near() => Self::Conditional,
            FlowControl::ConditionalBranch => Self::CountBranch,
            _ => Self::Barrier,
        }
    }

    pub fn is_conditional(self) -> bool {
        matches!(self, Self::Conditional | Self::CountBranch | Self::Transaction)
    }
}

fn is_repeated(raw: &iced_x86::Instruction) -> bool {
    (raw.has_rep_prefix() || raw.has_repne_prefix()) && raw.is_string_instruction()
}

/// One guest instruction.
#[derive(Clone, Copy)]
pub struct Instruction {
    pub(crate) raw: iced_x86::Instruction,
    pub(crate) flow: Flow,
    /// Where its displacement starts, if that is relative to RIP.
    pub(crate) displacement_offset: u8,
}

impl Instruction {
    pub(crate) fn new(raw: iced_x86::Instruction, displacement_offset: u8) -> Self {
        Self { raw, flow: Flow::of(&raw), displacement_offset }
    }

    /// The address of its first byte.
    pub fn address(&self) -> u64 {
        self.raw.ip()
    }

    /// The address after its last byte.
    pub fn end(&self) -> u64 {
        self.raw.next_ip()
    }

    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.raw.len()
    }

    /// Its operation, without prefixes.
    pub fn mnemonic(&self) -> Mnemonic {
        Mnemonic(self.raw.mnemonic())
    }

    /// The extension of the instruction set that brought it.
    pub fn extension(&self) -> Extension {
        Extension::needing(self.raw.cpuid_features())
    }

    /// What the engine must do in its place, given the values of the general-purpose registers
    /// and of the FS and GS bases.
    pub fn emulated(&self, registers: &[u64; 16], fs: u64, gs: u64) -> Option<Emulated> {
        Emulated::describe(&self.raw, registers, fs, gs)
    }

    /// The number that machine code gives its condition.
    pub(crate) fn condition(&self) -> u8 {
        self.raw.condition_code() as u8 - ConditionCode::o as u8
    }

    pub(crate) fn has_operand(&self, kind: OpKind) -> bool {
        self.raw.op_kinds().any(|operand| operand == kind)
    }

    pub(crate) fn uses_gs(&self) -> bool {
        self.raw.segment_prefix() == Register::GS && self.raw.mnemonic() != M::Lea
    }

    /// The address that its explicit memory operand names, within the operand's segment.
    pub(crate) fn address_in_segment(&self) -> Mem {
        let (base, index) = (self.raw.memory_base(), self.raw.memory_index());
        Mem {
            segment: Segment::Flat,
            base: Gpr::containing(base),
            index: Gpr::containing(index).map(|index| (index, self.raw.memory_index_scale() as u8)),
            displacement: self.raw.memory_displacement32() as i32,
            narrow: base.is_gpr32() || index.is_gpr32() || self.raw.memory_displ_size() == 4,
            relative: self.raw.is_ip_rel_memory_operand().then(|| self.raw.ip_rel_memory_address()),
        }
    }

    /// Whether it overwrites every arithmetic flag, reads none, and cannot fault.
    pub(crate) fn kills_flags(&self) -> bool {
        matches!(self.raw.mnemonic(), M::Add | M::Sub | M::Cmp | M::Test | M::And | M::Or | M::Xor)
            && self.raw.op0_kind() != OpKind::Memory
            && self.raw.op1_kind() != OpKind::Memory
    }

    /// A register that it overwrites whole without reading it, and whether it can fault first.
    pub(crate) fn killed_register(&self) -> Option<(Gpr, bool)> {
        let can_fault = match self.raw.mnemonic() {
            M::Lea => false,
            M::Mov | M::Movzx | M::Movsx | M::Movsxd => match self.raw.op1_kind() {
                OpKind::Register => !self.raw.op1_register().is_gpr(),
                kind => kind == OpKind::Memory,
            },
            M::Pop => true,
            _ => return None,
        };
        let written = self.raw.op0_register();
        let killed = Gpr::containing(written).filter(|_| written.size() >= 4)?;
        let read = [self.raw.op1_register(), self.raw.memory_base(), self.raw.memory_index()];
        let is_read = read.into_iter().any(|register| Gpr::containing(register) == Some(killed));
        (killed != Gpr::Rsp && !is_read).then_some((killed, can_fault))
    }

    pub(crate) fn used_registers(&self, facts: &mut InstructionInfoFactory) -> GprSet {
        let used = facts.info(&self.raw).used_registers();
        used.iter().filter_map(|used| Gpr::containing(used.register())).collect()
    }

    pub(crate) fn may_write_memory(&self, facts: &mut InstructionInfoFactory) -> bool {
        let only_reads =
            |access| matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess);
        self.raw.mnemonic() == M::Clzero
            || !facts.info(&self.raw).used_memory().iter().all(|used| only_reads(used.access()))
    }

    /// Whether it stores the address of the last x87 instruction.
    ///
    /// `xsavec` is left out: the dynamic loader runs it for each lazy binding, without x87 state.
    pub(crate) fn reveals_x87_address(&self) -> bool {
        matches!(
            self.raw.mnemonic(),
            M::Fnstenv | M::Fnsave | M::Fxsave | M::Fxsave64 | M::Xsave | M::Xsave64
        )
    }
}
