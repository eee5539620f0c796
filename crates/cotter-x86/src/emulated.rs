//! The few instructions that cannot run from the cache, described so that the engine can do
//! their work.

use iced_x86::{Code, CodeSize, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::{Gpr, Legacy};

/// Where a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// It is known.
    Value(u64),
    /// It lies at this address.
    Memory(u64),
}

/// What an instruction does. Each `size` is that of its operands, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Emulated {
    Cpuid,
    ReadGsBase {
        to: Gpr,
        size: usize,
    },
    WriteGsBase(u64),
    /// `mov gs` or `pop gs`, which takes `popped` bytes off the stack.
    LoadGs {
        selector: Source,
        popped: usize,
    },
    /// A jump or call through the offset and selector at `pointer`.
    FarBranch {
        pointer: u64,
        size: usize,
        is_call: bool,
    },
    FarReturn {
        size: usize,
        released: u16,
    },
    InterruptReturn {
        size: usize,
    },
    /// Work that only 32-bit code has.
    Legacy(Legacy),
    /// `sysenter`, a near branch that cuts its target to 16 bits, or another relic.
    Unsupported,
}

impl Emulated {
    pub(crate) fn applies_to(raw: &Instruction) -> bool {
        use Mnemonic::*;
        match raw.mnemonic() {
            Cpuid | Rdgsbase | Wrgsbase | Lgs | Sysenter => true,
            // Whichever of these are not plain near branches.
            Jmp | Call | Ret | Retf | Iret | Iretd | Iretq => true,
            Mov | Pop => raw.op0_register() == Register::GS,
            _ => {
                raw.flow_control() == FlowControl::ConditionalBranch
                    && raw.op0_kind() == OpKind::NearBranch16
            }
        }
    }

    pub(crate) fn describe(raw: &Instruction, gprs: &[u64; 16], fs: u64, gs: u64) -> Option<Self> {
        let value = |register: Register| match Gpr::containing(register) {
            Some(gpr) => gprs[gpr as usize] & (u64::MAX >> (64 - 8 * register.size())),
            None if register == Register::FS => fs,
            None if register == Register::GS => gs,
            None => 0,
        };
        let is_32_bit = raw.code_size() == CodeSize::Code32;
        let address = |operand| {
            let address = raw.virtual_address(operand, 0, |part, _, _| Some(value(part)))?;
            Some(if is_32_bit { address as u32 as u64 } else { address })
        };
        if is_32_bit && Legacy::is_unsupported(raw) {
            return Some(Self::Unsupported);
        } else if is_32_bit && let Some(work) = Legacy::describe(raw, value, address) {
            return Some(Self::Legacy(work));
        }
        let (first, popped) = (raw.op0_register(), raw.stack_pointer_increment() as usize);
        Some(match raw.mnemonic() {
            Mnemonic::Cpuid => Self::Cpuid,
            Mnemonic::Rdgsbase => {
                Self::ReadGsBase { to: Gpr::containing(first)?, size: first.size() }
            }
            Mnemonic::Wrgsbase => Self::WriteGsBase(value(first)),
            Mnemonic::Pop if first == Register::GS => {
                Self::LoadGs { selector: Source::Memory(gprs[Gpr::Rsp as usize]), popped }
            }
            Mnemonic::Mov if first == Register::GS => {
                let selector = match raw.op1_kind() {
                    OpKind::Memory => Source::Memory(address(1)?),
                    _ => Source::Value(value(raw.op1_register())),
                };
                Self::LoadGs { selector, popped: 0 }
            }
            _ if raw.is_jmp_far_indirect() || raw.is_call_far_indirect() => Self::FarBranch {
                pointer: address(0)?,
                size: raw.memory_size().size() - 2,
                is_call: raw.is_call_far_indirect(),
            },
            Mnemonic::Retf => {
                let released = if raw.op_count() == 1 { raw.immediate16() } else { 0 };
                Self::FarReturn { size: (popped - usize::from(released)) / 2, released }
            }
            _ => match raw.code() {
                Code::Iretw => Self::InterruptReturn { size: 2 },
                Code::Iretd => Self::InterruptReturn { size: 4 },
                Code::Iretq => Self::InterruptReturn { size: 8 },
                _ => return Self::applies_to(raw).then_some(Self::Unsupported),
            },
        })
    }
}
