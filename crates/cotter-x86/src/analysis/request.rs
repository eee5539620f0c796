//! What a tool can ask to have inserted.

use std::panic::Location;
use std::sync::Arc;

use super::Update;
use crate::{Address, Gpr};

/// A value that cached code works out each time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    /// A value that is known beforehand.
    Constant(u64),
    /// A guest register.
    Register(Gpr),
    /// The word at this offset in the thread's [`Slots`](crate::slots::Slots).
    Slot(usize),
    /// The address of that word.
    SlotAddress(usize),
    /// An address that the instruction uses.
    Address(Address),
    /// The guest's word at this distance above its stack pointer.
    Stack(i32),
    /// The AVX-512 mask with this number.
    Mask(u8),
    /// Where the branch goes, if it is taken.
    Target,
    /// 1 if the instruction is a branch and is taken, else 0.
    Taken,
    /// 0 if the instruction is predicated and does nothing, else 1.
    Executing,
    /// 1 for the first iteration of a REP instruction, else 0.
    FirstIteration,
}

/// One word that a routine is passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    /// A value.
    Value(Input),
    /// The address of the call's constant bytes.
    Environment,
    /// The address of the thread's tool state.
    State,
    /// An address at this offset in the guest's context, which is exact if the routine gets to see it.
    Context(usize),
}

/// A call of a function of the host's, by the System V convention.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// The function's address.
    pub function: u64,
    /// Its arguments.
    pub arguments: Vec<Argument>,
    /// Bytes that never change, such as a closure's.
    pub environment: Arc<[u128]>,
    /// Where the tool asked for the call.
    pub origin: &'static Location<'static>,
}

/// Where a routine's result goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    /// A guest register.
    Register(Gpr),
    /// The word at this offset in the thread's slots.
    Slot(usize),
}

/// Something to do at a point.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Call a routine.
    Call {
        /// If given, it runs first, and a result of zero skips the rest.
        condition: Option<Call>,
        /// Whether the call is skipped when [`Input::Executing`] is 0.
        is_predicated: bool,
        /// The routine.
        call: Call,
        /// Where its result goes.
        result: Option<Destination>,
    },
    /// Add to a number.
    Update(Update),
    /// Go on at another guest address.
    Jump(Input),
    /// Start this instruction again in another version, if the input has this value.
    SwitchVersion(Input, u64, u16),
}

/// A point at an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Point {
    /// Wherever in its block is cheapest.
    Anywhere,
    /// Before it.
    Before,
    /// On the way to the next instruction.
    After,
    /// On the way to its target.
    Taken,
}

/// A change to an instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    /// Insert an action. At one point, lower orders come first, and then earlier requests.
    Insert(Point, i32, Action),
    /// Leave it out.
    Delete,
    /// Make the memory operand with this index use the address in this slot.
    Redirect(usize, usize),
    /// Make the code that its block leaves for be of this version.
    TargetVersion(u16),
    /// The same, except that the trace goes on, and its later blocks leave for this version too.
    ExitVersion(u16),
    /// Make each iteration of a REP instruction an execution of its own.
    SplitRepeat,
}

/// A change to the instruction at an address.
pub type Request = (u64, Edit);
