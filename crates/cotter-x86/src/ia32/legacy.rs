//! The rare 32-bit instructions that 64-bit code lacks or reads differently, described so that the
//! engine can do their work.

use iced_x86::{Code, Instruction, Mnemonic as M, OpKind, Register};

use super::Decimal;
use crate::{Gpr, Source};

/// A segment register. Its discriminant is its number in machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum SegmentRegister {
    Es,
    Cs,
    Ss,
    Ds,
    Fs,
    Gs,
}

impl SegmentRegister {
    /// Every one, by number.
    pub const ALL: [Self; 6] = [Self::Es, Self::Cs, Self::Ss, Self::Ds, Self::Fs, Self::Gs];

    fn of(register: Register) -> Option<Self> {
        register.is_segment_register().then(|| Self::ALL[register.number()])
    }
}

/// Where a selector goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sink {
    /// So many low bytes of a register.
    Register(Gpr, usize),
    /// The two bytes at this address.
    Memory(u64),
    /// A new word of so many bytes on the stack.
    Stack(usize),
}

/// What such an instruction does. Each `size` is that of its operands, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Legacy {
    /// `mov` or `pop`, which takes `popped` bytes off the stack.
    LoadSegment {
        segment: SegmentRegister,
        selector: Source,
        popped: usize,
    },
    /// `lds` and its kin.
    LoadPointer {
        segment: SegmentRegister,
        to: Gpr,
        size: usize,
        pointer: u64,
    },
    StoreSegment {
        segment: SegmentRegister,
        to: Sink,
    },
    /// A far jump or call whose target is written in it.
    FarBranch {
        selector: u16,
        offset: u64,
        size: usize,
        is_call: bool,
    },
    PushAll {
        size: usize,
    },
    PopAll {
        size: usize,
    },
    PushFlags,
    PopFlags,
    Enter {
        size: usize,
        frame: u16,
        level: u8,
    },
    /// `leave` with a 16-bit operand.
    ShortLeave,
    /// `jcxz`, or a `loop` that counts in CX and may need the zero flag to be so.
    ShortCountBranch {
        target: u64,
        is_loop: bool,
        zero_flag: Option<bool>,
    },
    Decimal(Decimal),
    /// `salc`.
    CarryToAl,
    /// `into`.
    TrapOnOverflow,
    Bound {
        index: u64,
        size: usize,
        limits: u64,
    },
    /// `arpl`.
    RaisePrivilege {
        selector: Source,
        to: Sink,
        least: u64,
    },
    /// It needs more privilege than a program has.
    Privileged,
}

impl Legacy {
    /// `value` gives a register's, and `address` that of the operand with an index.
    pub(crate) fn describe(
        raw: &Instruction,
        value: impl Fn(Register) -> u64,
        address: impl Fn(u32) -> Option<u64>,
    ) -> Option<Self> {
        use SegmentRegister::*;
        let (first, second) = (raw.op0_register(), raw.op1_register());
        let moved = raw.stack_pointer_increment().unsigned_abs() as usize;
        let source = |index| match raw.op_kind(index) {
            OpKind::Memory => address(index).map(Source::Memory),
            _ => Some(Source::Value(value(raw.op_register(index)))),
        };
        let sink = || match Gpr::containing(first) {
            Some(register) => Some(Sink::Register(register, first.size())),
            None => address(0).map(Sink::Memory),
        };
        let load_pointer = |segment| {
            let (to, size) = (Gpr::containing(first)?, first.size());
            Some(Self::LoadPointer { segment, to, size, pointer: address(1)? })
        };
        let enter =
            |size| Self::Enter { size, frame: raw.immediate16(), level: raw.immediate8_2nd() % 32 };
        let count_branch = |is_loop, zero_flag| Self::ShortCountBranch {
            target: raw.near_branch_target(),
            is_loop,
            zero_flag,
        };
        Some(match raw.mnemonic() {
            M::Mov if let Some(segment) = SegmentRegister::of(first) => {
                Self::LoadSegment { segment, selector: source(1)?, popped: 0 }
            }
            M::Mov if let Some(segment) = SegmentRegister::of(second) => {
                Self::StoreSegment { segment, to: sink()? }
            }
            M::Pop if let Some(segment) = SegmentRegister::of(first) => {
                let selector = Source::Memory(value(Register::ESP));
                Self::LoadSegment { segment, selector, popped: moved }
            }
            M::Push if let Some(segment) = SegmentRegister::of(first) => {
                Self::StoreSegment { segment, to: Sink::Stack(moved) }
            }
            M::Lds => load_pointer(Ds)?,
            M::Les => load_pointer(Es)?,
            M::Lss => load_pointer(Ss)?,
            M::Lfs => load_pointer(Fs)?,
            M::Lgs => load_pointer(Gs)?,
            M::Jmp | M::Call if raw.is_jmp_far() || raw.is_call_far() => {
                let (offset, size) = match raw.op0_kind() {
                    OpKind::FarBranch16 => (raw.far_branch16().into(), 2),
                    _ => (raw.far_branch32().into(), 4),
                };
                let (selector, is_call) = (raw.far_branch_selector(), raw.is_call_far());
                Self::FarBranch { selector, offset, size, is_call }
            }
            M::Pusha | M::Pushad => Self::PushAll { size: moved / 8 },
            M::Popa | M::Popad => Self::PopAll { size: moved / 8 },
            M::Pushfd => Self::PushFlags,
            M::Popfd => Self::PopFlags,
            M::Aaa => Self::Decimal(Decimal::Aaa),
            M::Aas => Self::Decimal(Decimal::Aas),
            M::Daa => Self::Decimal(Decimal::Daa),
            M::Das => Self::Decimal(Decimal::Das),
            M::Aam => Self::Decimal(Decimal::Aam(raw.immediate8())),
            M::Aad => Self::Decimal(Decimal::Aad(raw.immediate8())),
            M::Salc => Self::CarryToAl,
            M::Into => Self::TrapOnOverflow,
            M::Bound => {
                Self::Bound { index: value(first), size: first.size(), limits: address(1)? }
            }
            M::Arpl => {
                let to = match sink()? {
                    Sink::Register(register, _) => Sink::Register(register, 2),
                    memory => memory,
                };
                Self::RaisePrivilege { selector: source(0)?, to, least: value(second) & 3 }
            }
            M::Lgdt | M::Lidt => Self::Privileged,
            M::Mov if [first, second].iter().any(|it| it.is_cr() || it.is_dr()) => Self::Privileged,
            _ => match raw.code() {
                Code::Enterw_imm16_imm8 => enter(2),
                Code::Enterd_imm16_imm8 => enter(4),
                Code::Leavew => Self::ShortLeave,
                Code::Jcxz_rel8_32 => count_branch(false, None),
                Code::Loop_rel8_32_CX => count_branch(true, None),
                Code::Loope_rel8_32_CX => count_branch(true, Some(true)),
                Code::Loopne_rel8_32_CX => count_branch(true, Some(false)),
                _ => return None,
            },
        })
    }

    pub(crate) fn applies_to(raw: &Instruction) -> bool {
        Self::describe(raw, |_| 0, |_| Some(0)).is_some()
    }

    /// Whether it has no 64-bit counterpart, and the engine does not stand in for it.
    pub(crate) fn is_unsupported(raw: &Instruction) -> bool {
        let has_short_pointer =
            |kind| matches!(kind, OpKind::MemorySegSI | OpKind::MemorySegDI | OpKind::MemoryESDI);
        // Their two addresses must have one size.
        let moves_line = matches!(raw.mnemonic(), M::Movdir64b | M::Enqcmd | M::Enqcmds);
        raw.op_kinds().any(has_short_pointer)
            || (moves_line && (raw.op0_register().is_gpr16() || raw.has_segment_prefix()))
            || (raw.code() == Code::Xlat_m8 && raw.memory_base() == Register::BX)
            || matches!(raw.mnemonic(), M::Syscall | M::Sgdt | M::Sidt)
// The kernel's own, whose operands have the size of a word.
|| matches!(raw.mnemonic(), M::Vmread | M::Vmwrite | M::Invept | M::Invvpid | M::Invpcid)
|| matches!(raw.mnemonic(), M::Lgdt | M::Lidt)
    }
}
