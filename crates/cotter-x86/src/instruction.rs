//! Facts about one decoded instruction.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use iced_x86::{Code, CodeSize, ConditionCode, FlowControl, Mnemonic as M, OpKind, Register};

use crate::asm::{Mem, Segment};
use crate::effects::sets_all_flags;
use crate::ia32::Widening;
use crate::lower::SCRATCH;
use crate::{Architecture, Emulated, Extension, Gpr, Legacy, Mnemonic};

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
    #[inline]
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

    fn of_32_bit(raw: &iced_x86::Instruction) -> Self {
        match raw.code() {
            Code::Jmp_rel8_32 | Code::Jmp_rel32_32 => Self::Jump,
            Code::Call_rel32_32 => Self::Call,
            Code::Jmp_rm32 => Self::IndirectJump,
            Code::Call_rm32 => Self::IndirectCall,
            Code::Retnd | Code::Retnd_imm16 => Self::Return,
            _ if Legacy::applies_to(raw) || Legacy::is_unsupported(raw) => {
                Self::Service(Service::Emulate)
            }
            _ => Self::of(raw),
        }
    }

    pub fn is_conditional(self) -> bool {
        matches!(self, Self::Conditional | Self::CountBranch | Self::Transaction)
    }
}

fn is_repeated(raw: &iced_x86::Instruction) -> bool {
    (raw.has_rep_prefix() || raw.has_repne_prefix()) && raw.is_string_instruction()
}

const IS_SCRATCH: u8 = 1;
const IS_MOVED: u8 = 2;

/// What makes a register mean something else in the cache.
const REGISTER_NOTES: [u8; 256] = {
    let (mut notes, mut number) = ([0; 256], 0);
    while number < notes.len() {
        if let Some(SCRATCH) = Gpr::OWNERS[number] {
            notes[number] = IS_SCRATCH;
        }
        number += 1;
    }
    notes[Register::RIP as usize] = IS_MOVED;
    notes[Register::EIP as usize] = IS_MOVED;
    notes[Register::GS as usize] = IS_MOVED;
    notes
};

/// The codes that have been found plain, given no REP prefix and no such register. Most
/// instructions are, and this spares them a dozen tests.
static PLAIN_WHEN_BARE: [AtomicBool; 1 << 13] = [const { AtomicBool::new(false) }; _];

/// One guest instruction.
#[derive(Clone, Copy)]
pub struct Instruction {
    pub(crate) raw: iced_x86::Instruction,
    pub(crate) flow: Flow,
    /// Where its displacement starts, if that is relative to RIP.
    pub(crate) displacement_offset: u8,
    /// Whether [`SCRATCH`] is among its operands. Only `syscall` uses it without saying so.
    pub(crate) names_scratch: bool,
    /// Whether a copy of it will do, wherever that is and whatever is in [`SCRATCH`].
    pub(crate) is_plain: bool,
    /// What must change for it to run as 64-bit code. For a plain one that is a prefix at most.
    pub(crate) widening: Widening,
}

impl Instruction {
    pub(crate) fn blank() -> Self {
        Self {
            raw: Default::default(),
            flow: Flow::Next,
            displacement_offset: 0,
            names_scratch: false,
            is_plain: false,
            widening: Widening::Copy,
        }
    }

    /// Returns whether there was an instruction. It fills in a blank, since copying what the decoder
    /// has just written byte by byte stalls the processor for longer than decoding takes.
    #[inline]
    pub(crate) fn decode(&mut self, decoder: &mut iced_x86::Decoder) -> bool {
        decoder.decode_out(&mut self.raw);
        if decoder.bitness() == 32 {
            return self.classify_32_bit();
        }
        let raw = &self.raw;
        let registers = [
            raw.op0_register(),
            raw.op1_register(),
            raw.op2_register(),
            raw.op3_register(),
            raw.memory_base(),
            raw.memory_index(),
            raw.segment_prefix(),
        ];
        let notes =
            registers.into_iter().fold(0, |notes, it| notes | REGISTER_NOTES[it as usize % 256]);
        let is_bare = notes == 0 && !raw.has_rep_prefix() && !raw.has_repne_prefix();
        let is_known = &PLAIN_WHEN_BARE[raw.code() as usize % PLAIN_WHEN_BARE.len()];
        if is_bare && is_known.load(Relaxed) {
            self.is_plain = true;
            return true;
        }
        self.flow = Flow::of(raw);
        self.names_scratch = notes & IS_SCRATCH != 0;
        self.is_plain = self.flow == Flow::Next && notes == 0 && !self.reveals_x87_address();
        if is_bare && self.is_plain {
            is_known.store(true, Relaxed);
        } else if raw.is_ip_rel_memory_operand() {
            self.displacement_offset =
                decoder.get_constant_offsets(raw).displacement_offset() as u8;
        }
        !raw.is_invalid()
    }

    #[inline(never)]
    fn classify_32_bit(&mut self) -> bool {
        self.flow = Flow::of_32_bit(&self.raw);
        self.widening = Widening::of(&self.raw, self.flow);
        self.is_plain = self.flow == Flow::Next
            && matches!(self.widening, Widening::Copy | Widening::Prefix)
            && self.raw.segment_prefix() != Register::GS
            && !self.reveals_x87_address();
        !self.raw.is_invalid()
    }

    /// The instruction set that it was decoded for.
    #[inline]
    pub fn architecture(&self) -> Architecture {
        match self.raw.code_size() {
            CodeSize::Code32 => Architecture::Ia32,
            _ => Architecture::X86_64,
        }
    }

    /// Whether it is a call of the next instruction, by which 32-bit code learns its own address.
    pub fn only_pushes_address(&self) -> bool {
        self.flow == Flow::Call
            && self.raw.near_branch_target() == self.end()
            && self.architecture() == Architecture::Ia32
    }

    #[doc(hidden)]
    /// Whether the engine does its work, outside the cache.
    pub fn is_emulated(&self) -> bool {
        self.flow == Flow::Service(Service::Emulate)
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

    #[doc(hidden)]
    /// What the engine must do in its place, given the values of the general-purpose registers
    /// and of the FS and GS bases.
    pub fn emulated(&self, registers: &[u64; 16], fs: u64, gs: u64) -> Option<Emulated> {
        Emulated::describe(&self.raw, registers, fs, gs)
    }

    /// If it is `enter`, the size of its frame and its nesting level.
    pub fn entered_frame(&self) -> Option<(u16, u8)> {
        let raw = &self.raw;
        (raw.mnemonic() == M::Enter).then(|| (raw.immediate16(), raw.immediate8_2nd() % 32))
    }

    /// The number that machine code gives its condition.
    pub(crate) fn condition(&self) -> u8 {
        self.raw.condition_code() as u8 - ConditionCode::o as u8
    }

    pub(crate) fn has_operand(&self, kind: OpKind) -> bool {
        self.raw.op_kinds().any(|operand| operand == kind)
    }

    /// Whether a string instruction uses ECX, ESI and EDI.
    pub(crate) fn has_narrow_count(&self) -> bool {
        self.has_operand(OpKind::MemorySegESI) || self.has_operand(OpKind::MemoryESEDI)
    }

    pub(crate) fn uses_gs(&self) -> bool {
        self.raw.segment_prefix() == Register::GS && self.raw.mnemonic() != M::Lea
    }

    /// The address that its explicit memory operand names, within the operand's segment.
    pub(crate) fn address_in_segment(&self) -> Mem {
        let (base, index) = (self.raw.memory_base(), self.raw.memory_index());
        if (base, index) == (Register::None, Register::None) || self.raw.is_ip_rel_memory_operand()
        {
            return Mem::relative(self.raw.memory_displacement64());
        }
        Mem {
            segment: Segment::Flat,
            base: Gpr::containing(base),
            index: Gpr::containing(index).map(|index| (index, self.raw.memory_index_scale() as u8)),
            displacement: self.raw.memory_displacement32() as i32,
            narrow: base.is_gpr32()
                || index.is_gpr32()
                || self.raw.memory_displ_size() == 4
                || base.is_gpr16(),
            relative: None,
        }
    }

    /// Whether it overwrites every arithmetic flag, reads none, and cannot fault.
    pub(crate) fn kills_flags(&self) -> bool {
        sets_all_flags(&self.raw)
            && self.raw.op0_kind() != OpKind::Memory
            && self.raw.op1_kind() != OpKind::Memory
    }

    /// Whether it is one of the simple instructions that are known never to fault.
    pub(crate) fn cannot_fault(&self) -> bool {
        let is_move = matches!(self.raw.mnemonic(), M::Mov | M::Movzx | M::Movsx | M::Movsxd);
        let is_plain = |index| {
            self.raw.op_kind(index) != OpKind::Memory
                && !self.raw.op_register(index).is_segment_register()
        };
        self.raw.mnemonic() == M::Lea
            || ((is_move || sets_all_flags(&self.raw))
                && self.raw.op0_register().is_gpr()
                && is_plain(1)
                && !self.raw.is_privileged())
    }

    /// Whether other threads may learn from it that all of its thread's earlier stores are done.
    pub(crate) fn orders_memory(&self) -> bool {
        self.is_atomic() || matches!(self.raw.mnemonic(), M::Mfence | M::Sfence | M::Lfence)
    }

    /// Whether the engine's own single steps would show in it, or take too long.
    pub(crate) fn cannot_be_stepped(&self) -> bool {
        self.flow == Flow::Repeat
            || matches!(self.raw.mnemonic(), M::Pushf | M::Pushfq | M::Popf | M::Popfq)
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

/// The same move, in the form that takes any register and any address.
pub(crate) fn without_absolute_form(code: Code) -> Code {
    match code {
        Code::Mov_AL_moffs8 => Code::Mov_r8_rm8,
        Code::Mov_AX_moffs16 => Code::Mov_r16_rm16,
        Code::Mov_EAX_moffs32 => Code::Mov_r32_rm32,
        Code::Mov_RAX_moffs64 => Code::Mov_r64_rm64,
        Code::Mov_moffs8_AL => Code::Mov_rm8_r8,
        Code::Mov_moffs16_AX => Code::Mov_rm16_r16,
        Code::Mov_moffs32_EAX => Code::Mov_rm32_r32,
        Code::Mov_moffs64_RAX => Code::Mov_rm64_r64,
        other => other,
    }
}
