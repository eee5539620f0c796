//! General-purpose registers.

use iced_x86::Register;

/// A 64-bit general-purpose register. Its discriminant is its number in machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
#[rustfmt::skip]
pub enum Gpr { Rax, Rcx, Rdx, Rbx, Rsp, Rbp, Rsi, Rdi, R8, R9, R10, R11, R12, R13, R14, R15 }

impl Gpr {
    /// Every register, by number.
    pub const ALL: [Self; 16] = {
        use Gpr::*;
        [Rax, Rcx, Rdx, Rbx, Rsp, Rbp, Rsi, Rdi, R8, R9, R10, R11, R12, R13, R14, R15]
    };

    /// The register that `register` is a part of, if it is a general-purpose one.
    pub(crate) fn containing(register: Register) -> Option<Self> {
        register.is_gpr().then(|| Self::ALL[register.full_register().number()])
    }

    pub(crate) fn to_iced(self) -> Register {
        Register::RAX + self as u32
    }
}

/// A set of general-purpose registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GprSet(pub(crate) u16);

impl GprSet {
    /// Whether `register` is a member.
    pub fn contains(self, register: Gpr) -> bool {
        self.0 & (1 << register as u16) != 0
    }

    /// This set and `register`.
    #[must_use]
    pub const fn with(self, register: Gpr) -> Self {
        Self(self.0 | 1 << register as u16)
    }

    /// This set less `register`.
    #[must_use]
    pub fn without(self, register: Gpr) -> Self {
        Self(self.0 & !(1 << register as u16))
    }

    /// The members, by number.
    pub fn iter(self) -> impl Iterator<Item = Gpr> {
        Gpr::ALL.into_iter().filter(move |&register| self.contains(register))
    }
}

impl FromIterator<Gpr> for GprSet {
    fn from_iter<I: IntoIterator<Item = Gpr>>(registers: I) -> Self {
        registers.into_iter().fold(Self::default(), Self::with)
    }
}
