//! The names by which instructions are grouped.

use std::fmt;

use iced_x86::CpuidFeature;

/// An instruction's operation, such as `mov` or `vaddps`. It displays in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Mnemonic(pub(crate) iced_x86::Mnemonic);

impl Mnemonic {
    /// Every mnemonic, in the order of [`Self::index`].
    pub fn all() -> impl Iterator<Item = Self> {
        iced_x86::Mnemonic::values().map(Self)
    }

    /// Its position in [`Self::all`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for Mnemonic {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&format!("{:?}", self.0).to_lowercase())
    }
}

/// A part of the instruction set. It displays as `BASE`, `X87`, or the name of its CPUID feature,
/// such as `SSE2` or `AVX512BW`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Extension(CpuidFeature);

impl Extension {
    const BASE: Self = Self(CpuidFeature::INTEL8086);
    const X87: Self = Self(CpuidFeature::FPU);

    /// Every extension, in the order of [`Self::index`].
    pub fn all() -> impl Iterator<Item = Self> {
        CpuidFeature::values().map(Self)
    }

    /// Its position in [`Self::all`].
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// Picks the feature that names the operation over those that only allow its encoding.
    pub(crate) fn needing(features: &[CpuidFeature]) -> Self {
        use CpuidFeature::*;
        let specificity = |feature: &CpuidFeature| match feature {
            AVX512VL | CMOV => 0,
            AVX | AVX2 | AVX512F | FPU => 1,
            _ => 2,
        };
        match features.iter().copied().max_by_key(specificity) {
            None
            | Some(
                INTEL8086 | INTEL186 | INTEL286 | INTEL386 | INTEL486 | X64 | CMOV | CPUID | CX8
                | CMPXCHG16B | MULTIBYTENOP | PAUSE | SYSCALL | TSC,
            ) => Self::BASE,
            Some(FPU | FPU287 | FPU387) => Self::X87,
            Some(feature) => Self(feature),
        }
    }
}

impl fmt::Display for Extension {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::BASE => out.pad("BASE"),
            Self::X87 => out.pad("X87"),
            Self(feature) => out.pad(&format!("{feature:?}")),
        }
    }
}
