//! Memory operands and widths.

use crate::Gpr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Segment {
    #[default]
    Flat,
    Fs,
    Gs,
}

/// A memory operand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Mem {
    pub segment: Segment,
    pub base: Option<Gpr>,
    /// The register and its scale.
    pub index: Option<(Gpr, u8)>,
    pub displacement: i32,
    /// Whether the address wraps at 32 bits.
    pub narrow: bool,
    /// An address to reach relative to RIP, in place of the fields above.
    pub relative: Option<u64>,
}

impl Mem {
    pub fn at(base: Gpr, displacement: i32) -> Self {
        Self { base: Some(base), displacement, ..Self::default() }
    }

    pub fn sum(base: Gpr, index: Gpr) -> Self {
        Self { base: Some(base), index: Some((index, 1)), ..Self::default() }
    }

    pub fn times_8(index: Gpr) -> Self {
        Self { index: Some((index, 8)), ..Self::default() }
    }

    /// A slot. Relative to EIP the offset wraps at 32 bits, so it reaches from anywhere. In a short
    /// loop, AMD's processors forward a store to a load at no cost in this form, and never in the plain one.
    pub fn gs(offset: usize) -> Self {
        Self { segment: Segment::Gs, narrow: true, ..Self::relative(offset as u64) }
    }

    pub fn relative(address: u64) -> Self {
        Self { relative: Some(address), ..Self::default() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Width {
    Byte,
    Word,
    Dword,
    Qword,
}
