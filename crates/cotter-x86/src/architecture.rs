//! The two widths of x86 code. The cache holds 64-bit code for both.

use crate::{Gpr, GprSet, Vendor};

/// The instruction set of a program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Architecture {
    /// 32-bit code, also called i386.
    Ia32,
    /// 64-bit code.
    #[default]
    X86_64,
}

impl Architecture {
    /// The size in bytes of a pointer, a register and a word on the stack.
    #[inline]
    pub const fn word_size(self) -> usize {
        match self {
            Self::Ia32 => 4,
            Self::X86_64 => 8,
        }
    }

    /// As much of `value` as a word holds.
    #[inline]
    pub const fn truncate(self, value: u64) -> u64 {
        match self {
            Self::Ia32 => value as u32 as u64,
            Self::X86_64 => value,
        }
    }

    /// The general-purpose registers that its code can name.
    pub fn registers(self) -> &'static [Gpr] {
        &Gpr::ALL[..2 * self.word_size()]
    }

    /// The others, which cached code need neither save nor give back.
    pub(crate) fn spare_registers(self) -> GprSet {
        GprSet(if self == Self::Ia32 { 0xff00 } else { 0 })
    }
}

/// All that decides what some bytes of code mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Dialect {
    pub architecture: Architecture,
    pub vendor: Vendor,
}

/// The vendor's x86-64.
impl From<Vendor> for Dialect {
    fn from(vendor: Vendor) -> Self {
        Self { architecture: Architecture::X86_64, vendor }
    }
}
