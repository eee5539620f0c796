//! Explicit operands, and the registers that an instruction uses.

use std::fmt;

use iced_x86::{InstructionInfoFactory, InstructionInfoOptions, OpKind};

use crate::effects::{is_read, is_write};
use crate::{Gpr, Instruction};

/// A register of any kind and width, such as `al`, `r8d` or `ymm3`. It displays as its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Register(pub(crate) iced_x86::Register);

/// The kinds of register, each with the register's number among its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RegisterClass {
    /// A general-purpose register, or its low part.
    General(Gpr),
    /// AH, CH, DH or BH.
    HighByte(Gpr),
    /// An XMM, YMM or ZMM register.
    Vector(usize),
    /// An AVX-512 mask.
    Mask(usize),
    /// A place on the x87 stack.
    X87(usize),
    /// An MMX register.
    Mmx(usize),
    /// ES, CS, SS, DS, FS or GS.
    Segment(usize),
    /// RIP or EIP.
    InstructionPointer,
    /// A tile, bound, control or debug register.
    Other,
}

impl Register {
    fn some(register: iced_x86::Register) -> Option<Self> {
        (register != iced_x86::Register::None).then_some(Self(register))
    }

    /// Its width in bytes.
    pub fn size(self) -> usize {
        self.0.size()
    }

    /// Which register it is, or is a part of.
    pub fn class(self) -> RegisterClass {
        let (register, number) = (self.0, self.0.number());
        match Gpr::containing(register) {
            Some(gpr) if crate::register::is_high_byte(register) => RegisterClass::HighByte(gpr),
            Some(gpr) => RegisterClass::General(gpr),
            None if register.is_vector_register() => RegisterClass::Vector(number),
            None if register.is_k() => RegisterClass::Mask(number),
            None if register.is_st() => RegisterClass::X87(number),
            None if register.is_mm() => RegisterClass::Mmx(number),
            None if register.is_segment_register() => RegisterClass::Segment(number),
            None if register.is_ip() => RegisterClass::InstructionPointer,
            None => RegisterClass::Other,
        }
    }
}

impl fmt::Display for Register {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (self.class(), self.size()) {
            (RegisterClass::General(gpr), 1) if gpr as u8 >= 8 => {
                out.pad(&format!("r{}b", gpr as u8))
            }
            _ => out.pad(&format!("{:?}", self.0).to_lowercase()),
        }
    }
}

/// What an operand is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperandKind {
    /// A register.
    Register(Register),
    /// A constant, sign-extended where the instruction does that.
    Immediate(u64),
    /// The address that a direct branch goes to.
    Target(u64),
    /// An address, whether or not the instruction touches it.
    Memory {
        /// The segment, if a prefix names one.
        segment: Option<Register>,
        /// The base register.
        base: Option<Register>,
        /// The index register and its scale.
        index: Option<(Register, u8)>,
        /// With RIP as the base, it counts from the next instruction.
        displacement: i64,
    },
}

/// An operand that is written in an instruction's disassembly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    /// What it is.
    pub kind: OperandKind,
    /// Whether the instruction may read it.
    pub is_read: bool,
    /// Whether the instruction may write it.
    pub is_written: bool,
}

impl Instruction {
    /// Its explicit operands, destination first.
    pub fn operands(&self) -> Vec<Operand> {
        let mut facts = InstructionInfoFactory::new();
        let info = facts.info(&self.raw);
        let operand = |index| Operand {
            kind: self.operand_kind(index),
            is_read: is_read(info.op_access(index)),
            is_written: is_write(info.op_access(index)),
        };
        (0..self.raw.op_count()).map(operand).collect()
    }

    fn operand_kind(&self, index: u32) -> OperandKind {
        use iced_x86::Register::{EDI, ESI, RDI, RSI};
        let raw = &self.raw;
        let segment = Register::some(raw.segment_prefix());
        let at = |segment, base| OperandKind::Memory {
            segment,
            base: Some(Register(base)),
            index: None,
            displacement: 0,
        };
        match raw.op_kind(index) {
            OpKind::Register => OperandKind::Register(Register(raw.op_register(index))),
            OpKind::NearBranch16 | OpKind::NearBranch32 | OpKind::NearBranch64 => {
                OperandKind::Target(raw.near_branch_target())
            }
            OpKind::FarBranch16 => OperandKind::Target(raw.far_branch16().into()),
            OpKind::FarBranch32 => OperandKind::Target(raw.far_branch32().into()),
            OpKind::MemorySegRSI => at(segment, RSI),
            OpKind::MemorySegESI => at(segment, ESI),
            OpKind::MemorySegRDI => at(segment, RDI),
            OpKind::MemorySegEDI => at(segment, EDI),
            OpKind::MemoryESRDI => at(None, RDI),
            OpKind::MemoryESEDI => at(None, EDI),
            OpKind::Memory => OperandKind::Memory {
                segment,
                base: Register::some(raw.memory_base()),
                index: Register::some(raw.memory_index())
                    .map(|it| (it, raw.memory_index_scale() as u8)),
                displacement: match raw.memory_displacement64() {
                    target if raw.is_ip_rel_memory_operand() => {
                        (target.wrapping_sub(self.end()) as i32).into()
                    }
                    narrow if self.address_in_segment().narrow => (narrow as i32).into(),
                    wide => wide as i64,
                },
            },
            _ => OperandKind::Immediate(raw.try_immediate(index).unwrap_or(0)),
        }
    }

    fn registers(&self, accepts: fn(iced_x86::OpAccess) -> bool) -> Vec<Register> {
        let mut facts = InstructionInfoFactory::new();
        let used =
            facts.info_options(&self.raw, InstructionInfoOptions::NO_MEMORY_USAGE).used_registers();
        let mut registers: Vec<_> = used
            .iter()
            .filter(|it| accepts(it.access()))
            .map(|it| Register(it.register()))
            .collect();
        registers.sort_unstable();
        registers.dedup();
        registers
    }

    /// The registers that it may read, implicit ones and those in addresses included.
    pub fn registers_read(&self) -> Vec<Register> {
        self.registers(is_read)
    }

    /// The registers that it may write. Where it zeroes the rest of a register, that is the whole one.
    pub fn registers_written(&self) -> Vec<Register> {
        self.registers(is_write)
    }

    /// Whether it reads any flag.
    pub fn reads_flags(&self) -> bool {
        self.raw.rflags_read() != 0
    }

    /// Whether it may change any flag.
    pub fn writes_flags(&self) -> bool {
        self.raw.rflags_modified() != 0
    }
}
