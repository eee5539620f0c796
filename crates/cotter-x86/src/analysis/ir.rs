//! A routine's code on its way to becoming a snippet.

use std::ops::{BitOr, Sub};

use iced_x86::{Instruction, Mnemonic as M};

use super::value::Value;
use super::{Obstacle, Place};
use crate::GprSet;

/// One of the routine's sixteen registers, or one of the two below. Colouring renumbers them.
pub(crate) type Variable = u8;
/// Holds an address near the routine's data, which is too far from the cache to reach from RIP.
pub(super) const ANCHOR: Variable = 16;
/// Holds an address for one instruction.
pub(super) const POINTER: Variable = 17;
pub(super) const VARIABLES: usize = 18;

/// A set of variables, flags and words of the frame.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Things {
    pub variables: u32,
    pub flags: u32,
    pub words: u128,
}

impl Things {
    pub fn variable(variable: Variable) -> Self {
        Self { variables: 1 << variable, ..Self::default() }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self - other != self
    }
}

impl BitOr for Things {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            variables: self.variables | other.variables,
            flags: self.flags | other.flags,
            words: self.words | other.words,
        }
    }
}

impl Sub for Things {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            variables: self.variables & !other.variables,
            flags: self.flags & !other.flags,
            words: self.words & !other.words,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Source {
    Constant(u64),
    /// The word at an offset in the slots, plus a constant.
    Slot(usize, i32),
    /// The call's argument with this index. These come before all other operations.
    Argument(usize),
}

/// One of the routine's own instructions.
#[derive(Clone, Copy)]
pub(crate) struct Native {
    pub raw: Instruction,
    /// Takes the place of the memory operand's base register.
    pub base: Option<Variable>,
    pub reads: Things,
    pub writes: Things,
    /// Registers that the instruction's encoding leaves no choice of.
    pub fixed: GprSet,
    /// It does more than write `writes`.
    pub has_effect: bool,
    /// What its memory operand is, if that is known.
    pub place: Option<Place>,
}

impl Native {
    /// Whether it is arithmetic with zero, as a constant argument often leaves.
    pub fn only_sets_flags(&self) -> bool {
        matches!(self.raw.mnemonic(), M::Add | M::Sub | M::Or | M::Xor)
            && self.raw.op0_register().is_gpr64()
            && self.raw.try_immediate(1).is_ok_and(|value| value == 0)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Op {
    Set(Variable, Source),
    Native(Native),
}

impl Op {
    pub fn reads(&self) -> Things {
        match self {
            Self::Set(..) => Things::default(),
            Self::Native(native) => native.reads,
        }
    }

    pub fn writes(&self) -> Things {
        match self {
            Self::Set(variable, _) => Things::variable(*variable),
            Self::Native(native) => native.writes,
        }
    }
}

/// The routine's state at the instruction from which its own code takes over.
#[derive(Clone)]
pub(crate) struct Departure {
    pub address: u64,
    pub registers: [Value; 16],
    pub frame: Vec<(usize, Value)>,
    pub needs_flags: bool,
    /// What stopped the inlining, there or further on.
    pub obstacle: (u64, Obstacle),
}

/// How a block ends. Other blocks are named by their index.
#[derive(Clone)]
pub(crate) enum End {
    Return,
    /// A condition has found that it holds. One that returns has found otherwise.
    Holds,
    Jump(usize),
    Branch {
        condition: u8,
        flags: u32,
        taken: usize,
        not_taken: usize,
    },
    Escape(Box<Departure>),
}

impl End {
    pub fn successors(&self) -> impl Iterator<Item = usize> + use<> {
        let both = match *self {
            Self::Return | Self::Holds | Self::Escape(_) => [None, None],
            Self::Jump(next) => [Some(next), None],
            Self::Branch { taken, not_taken, .. } => [Some(not_taken), Some(taken)],
        };
        both.into_iter().flatten()
    }

    pub fn finishes(&self) -> bool {
        matches!(self, Self::Return | Self::Holds)
    }
}

#[derive(Clone)]
pub(crate) struct Block {
    pub ops: Vec<Op>,
    pub end: End,
    pub needs: Needs,
}

/// What code needs besides registers and flags.
#[derive(Clone, Copy, Default)]
pub(crate) struct Needs {
    pub vectors: u16,
    pub mxcsr: bool,
    /// The guest registers that it reads or writes through the context, and so in their spill slots.
    pub guest_reads: GprSet,
    pub guest_writes: GprSet,
    pub guest_rip: bool,
}

impl BitOr for Needs {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            vectors: self.vectors | other.vectors,
            mxcsr: self.mxcsr | other.mxcsr,
            guest_reads: self.guest_reads | other.guest_reads,
            guest_writes: self.guest_writes | other.guest_writes,
            guest_rip: self.guest_rip | other.guest_rip,
        }
    }
}
