//! General-purpose registers.

use iced_x86::Register;

/// A 64-bit general-purpose register. Its discriminant is its number in machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
#[rustfmt::skip]
pub enum Gpr { Rax, Rcx, Rdx, Rbx, Rsp, Rbp, Rsi, Rdi, R8, R9, R10, R11, R12, R13, R14, R15 }

impl Gpr {
    /// Every register, by number.
    pub const ALL: [Self; 16] = {
        use Gpr::*;
        [Rax, Rcx, Rdx, Rbx, Rsp, Rbp, Rsi, Rdi, R8, R9, R10, R11, R12, R13, R14, R15]
    };

    /// For each of iced's registers, the one that it is a part of.
    pub(crate) const OWNERS: [Option<Self>; 256] = {
        let (mut owners, mut number) = ([None; 256], 0);
        while number < 16 {
            let owner = Some(Self::ALL[number]);
            // AH to BH come between the first four low bytes and the rest.
            owners[Register::AL as usize + number % 4] = Some(Self::ALL[number % 4]);
            owners[Register::AH as usize + number] = owner;
            owners[Register::AX as usize + number] = owner;
            owners[Register::EAX as usize + number] = owner;
            owners[Register::RAX as usize + number] = owner;
            number += 1;
        }
        owners
    };

    /// The register that `register` is a part of, if it is a general-purpose one.
    #[inline]
    pub(crate) fn containing(register: Register) -> Option<Self> {
        *Self::OWNERS.get(register as usize)?
    }

    pub(crate) fn to_iced(self) -> Register {
        Register::RAX + self as u32
    }

    /// The part of this register that `like` is of its own. A high byte stays as it is.
    pub(crate) fn part_like(self, like: Register) -> Register {
        let number = self as u32;
        match like.size() {
            8 => Register::RAX + number,
            4 => Register::EAX + number,
            2 => Register::AX + number,
            _ if is_high_byte(like) => like,
            _ if number < 4 => Register::AL + number,
            _ => Register::SPL + (number - 4),
        }
    }
}

pub(crate) fn is_high_byte(register: Register) -> bool {
    matches!(register, Register::AH | Register::CH | Register::DH | Register::BH)
}

/// A set of general-purpose registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GprSet(pub(crate) u16);

impl GprSet {
    /// No register.
    pub const EMPTY: Self = Self(0);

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
        let remaining =
            std::iter::successors(Some(self.0), |bits| Some(bits & bits.wrapping_sub(1)));
        remaining.map_while(|bits| Gpr::ALL.get(bits.trailing_zeros() as usize).copied())
    }
}

impl FromIterator<Gpr> for GprSet {
    fn from_iter<I: IntoIterator<Item = Gpr>>(registers: I) -> Self {
        registers.into_iter().fold(Self::default(), Self::with)
    }
}

impl std::ops::BitOr for GprSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl std::ops::BitAnd for GprSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl std::ops::Sub for GprSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_belongs_to_its_register() {
        for register in Register::values() {
            let expected = register.is_gpr().then(|| register.full_register());
            assert_eq!(Gpr::containing(register).map(Gpr::to_iced), expected, "{register:?}");
        }
    }
}
