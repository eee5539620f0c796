//! Inserting code at a point.

use cotter_x86::analysis::{Action, Argument, Call, Edit, Input, Place, Point, Update};

use super::arg::Arguments;
use super::code::checked_version;
use crate::x86::tool_call::verdict;
use crate::{Gpr, Instruction, Tool, ToolRegister, raw};

/// Where a routine's result can go.
#[derive(Clone, Copy, Debug)]
pub struct Destination(cotter_x86::analysis::Destination);

impl From<Gpr> for Destination {
    fn from(register: Gpr) -> Self {
        Self(cotter_x86::analysis::Destination::Register(register))
    }
}

impl From<ToolRegister> for Destination {
    fn from(register: ToolRegister) -> Self {
        Self(cotter_x86::analysis::Destination::Slot(register.offset()))
    }
}

/// A point in the program's code, and how the next insertion there is to be made.
///
/// A routine is a closure that takes the values of its [arguments](crate::arg): nothing, one, or a
/// tuple. It must be `Copy`, so it captures references, such as `self`, and plain values. Cotter
/// compiles its machine code into the trace, with what it captures as constants; `--explain` says how
/// far that went.
///
/// ```
/// # use cotter::{Tool, Trace, arg};
/// struct Branches;
///
/// impl Tool for Branches {
///     /// How many were not taken, and how many were.
///     type State = [u64; 2];
///
///     fn trace(&'static self, trace: &Trace<Self>) {
///         for jump in trace.instructions().filter(|it| it.is_conditional_jump()) {
///             jump.before().call((arg::State, arg::Taken), |(counts, taken)| counts[usize::from(taken)] += 1);
///         }
///     }
/// }
/// ```
#[must_use = "a site does nothing until something is inserted at it"]
pub struct Site<'a, T> {
    instruction: Instruction<'a, T>,
    point: Point,
    order: i32,
    is_predicated: bool,
    condition: Option<Call>,
}

impl<'a, T: Tool> Site<'a, T> {
    pub(super) fn new(instruction: Instruction<'a, T>, point: Point) -> Self {
        Self { instruction, point, order: 0, is_predicated: false, condition: None }
    }

    /// At one point, lower orders run first, and equal ones in the order of insertion. Those made
    /// through a [`Listing`](crate::Listing) count as inserted first. The default is 0.
    pub fn order(self, order: i32) -> Self {
        Self { order, ..self }
    }

    /// Skips the call when the instruction does nothing: a conditional move whose condition fails, or
    /// a REP instruction with a count of zero.
    pub fn predicated(self) -> Self {
        Self { is_predicated: true, ..self }
    }

    /// Skips the call unless `condition`, which always runs, returns `true`.
    ///
    /// ```
    /// # use cotter::{Gpr, Tool, Trace, arg};
    /// # struct Example;
    /// # impl Tool for Example {
    /// #     type State = ();
    /// fn trace(&self, trace: &Trace<Self>) {
    ///     let is_misaligned = |stack_pointer| stack_pointer % 16 != 0;
    ///     for call in trace.instructions().filter(|it| it.is_call()) {
    ///         call.before().when(Gpr::Rsp, is_misaligned).call(arg::Registers, |registers| {
    ///             eprintln!("misaligned call: {:x?}", registers.backtrace());
    ///         });
    ///     }
    /// }
    /// # }
    /// ```
    #[track_caller]
    pub fn when<A: Arguments<T>>(
        self,
        arguments: A,
        condition: impl Fn(A::Values<'_>) -> bool + Copy + Send + Sync + 'static,
    ) -> Self {
        let this = self.for_arguments(&arguments);
        let call = arguments.compile(move |values| verdict(condition(values)));
        Self { condition: Some(this.checked(call)), ..this }
    }

    /// Inserts a call of `routine`.
    ///
    /// # Panics
    /// If an argument has no value here, such as an operand's address after its instruction, or if two
    /// arguments would borrow the same thing.
    #[track_caller]
    pub fn call<A: Arguments<T>>(
        self,
        arguments: A,
        routine: impl Fn(A::Values<'_>) + Copy + Send + Sync + 'static,
    ) {
        self.for_arguments(&arguments).insert_call(arguments.compile_procedure(routine), None);
    }

    /// As [`Self::call`], and the result goes into a register of the program's or the tool's.
    #[track_caller]
    pub fn call_into<A: Arguments<T>>(
        self,
        destination: impl Into<Destination>,
        arguments: A,
        routine: impl Fn(A::Values<'_>) -> u64 + Copy + Send + Sync + 'static,
    ) {
        self.for_arguments(&arguments)
            .insert_call(arguments.compile(routine), Some(destination.into()));
    }

    /// As [`Self::when`], for a function of another language. Its whole result is tested.
    #[track_caller]
    pub fn when_raw(self, condition: raw::Call) -> Self {
        Self { condition: Some(self.checked(condition.0)), ..self }
    }

    /// As [`Self::call`] or [`Self::call_into`], for a function of another language.
    #[track_caller]
    pub fn call_raw(self, call: raw::Call, destination: Option<Destination>) {
        self.insert_call(call.0, destination);
    }

    /// Adds `amount` to one of the tool's registers. Neighbouring additions are merged, even across
    /// calls, so a routine before an instruction may find them early or late. Events, routines on an
    /// edge and those that get [`arg::Registers`](crate::arg::Registers) find the exact value.
    #[track_caller]
    #[allow(clippy::should_implement_trait)]
    pub fn add(self, register: ToolRegister, amount: u16) {
        let (place, amount) = (Place::Slot(register.offset()), amount.into());
        self.insert(Action::Update(Update {
            place,
            is_wide: true,
            is_atomic: false,
            may_drift: true,
            amount,
        }));
    }

    /// Makes the program go on at `address`.
    #[track_caller]
    pub fn jump(self, address: u64) {
        self.insert(Action::Jump(Input::Constant(address)));
    }

    /// Makes the program go on at the address in a register.
    #[track_caller]
    pub fn jump_through(self, register: impl Into<Destination>) {
        self.insert(Action::Jump(register.into().value()));
    }

    /// If the register holds `value`, starts the instruction again in a trace of `version`.
    ///
    /// # Panics
    /// Unless this is the point before an instruction, or if `version` is 4096 or more.
    #[track_caller]
    pub fn switch_version(self, register: impl Into<Destination>, value: u64, version: u16) {
        assert!(
            self.point == Point::Before,
            "a version can be switched only before an instruction"
        );
        self.insert(Action::SwitchVersion(
            register.into().value(),
            value,
            checked_version(version),
        ));
    }

    /// An operand of a REP instruction has an address for each iteration, and none if there is none.
    fn for_arguments<A: Arguments<T>>(self, arguments: &A) -> Self {
        let is_per_iteration = self.instruction.is_repeated() && arguments.has_operand();
        if is_per_iteration {
            self.instruction.split_repeats();
        }
        Self { is_predicated: self.is_predicated || is_per_iteration, ..self }
    }

    #[track_caller]
    fn checked(&self, call: Call) -> Call {
        let instruction = self.instruction;
        for argument in &call.arguments {
            match argument {
                Argument::Value(Input::Address(_)) => assert!(
                    self.point == Point::Before,
                    "the address of an operand of `{instruction}` is known only before it; keep it in the thread's state for later"
                ),
                Argument::Value(Input::Target) => {
                    assert!(
                        instruction.has_taken_edge(),
                        "`{instruction}` is not a near branch, so it has no target"
                    );
                    assert!(self.point != Point::Anywhere, "a target is known only at its branch");
                }
                _ => {}
            }
        }
        call
    }

    #[track_caller]
    fn insert_call(mut self, call: Call, destination: Option<Destination>) {
        let (condition, call) = (self.condition.take(), self.checked(call));
        let is_predicated = std::mem::take(&mut self.is_predicated);
        self.insert(Action::Call {
            condition,
            is_predicated,
            call,
            result: destination.map(|it| it.0),
        });
    }

    #[track_caller]
    fn insert(self, action: Action) {
        assert!(
            self.condition.is_none() && !self.is_predicated,
            "only a call can have a condition"
        );
        self.instruction.edit(Edit::Insert(self.point, self.order, action));
    }
}

impl Destination {
    fn value(self) -> Input {
        match self.0 {
            cotter_x86::analysis::Destination::Register(register) => Input::Register(register),
            cotter_x86::analysis::Destination::Slot(offset) => Input::Slot(offset),
        }
    }
}
