//! What a routine can be passed.
//!
//! | Argument | The routine gets |
//! |---|---|
//! | A `u64`, `usize`, `u32` or `bool` | That constant |
//! | A `&'static` reference | That reference |
//! | [`State`] | `&mut T::State`, the thread's own |
//! | An operand's [`address`](crate::MemoryOperand::address) | `u64` |
//! | An operand's [`elements`](crate::Operand::elements) | `Vec<Element>` |
//! | [`Taken`], [`Executing`], [`FirstIteration`] | `bool` |
//! | [`Target`], [`ReturnAddress`], [`Parameter`], [`CallArgument`], [`ReturnValue`] | `u64` |
//! | [`SystemCallNumber`], [`SystemCallArgument`] | `u64` |
//! | A [`Gpr`] or a [`ToolRegister`] | `u64`, its value |
//! | [`Mut`] of a [`Gpr`] | `&mut u64` |
//! | [`ThreadId`] | `usize` |
//! | [`Registers`] | `&Registers` |
//! | [`Thread`] | `&mut Thread<T>` |
//!
//! A mismatch between the arguments and the closure is a type error:
//!
//! ```compile_fail
//! fn instrument(trace: &cotter::Trace<()>) {
//!     trace.before().call(cotter::arg::Taken, |address: u64| println!("{address}"));
//! }
//! ```

mod list;

use std::mem::offset_of;

use cotter_x86::analysis::{Argument as Word, Input};
use cotter_x86::slots::Slots;

pub use list::Arguments;

use super::registers::{argument_registers, system_call_registers};
use crate::x86::{architecture, is_32_bit};
use crate::{Address, Decoded, Element, Gpr, MemoryOperand, Tool, ToolRegister};

/// What an argument's value borrows. No two in a call may overlap, unless both only read.
#[doc(hidden)]
#[derive(Clone, Copy, Default)]
pub struct Borrows {
    shared: u32,
    exclusive: u32,
}

const STATE: u32 = 1 << 16;
const REGISTERS: u32 = STATE - 1;

mod sealed {
    pub trait Sealed {}
}

/// One argument of a call. The [module](self) lists them.
pub trait Argument<T: Tool>: Copy + sealed::Sealed {
    /// What the routine gets.
    type Value<'a>;
    /// What the routine must remember to make that.
    #[doc(hidden)]
    type Kept: Copy + Send + Sync + 'static;
    #[doc(hidden)]
    const IS_OPERAND: bool = false;

    #[doc(hidden)]
    fn split(self) -> (Word, Self::Kept);

    #[doc(hidden)]
    fn borrows(self) -> Borrows {
        Borrows::default()
    }

    /// # Safety
    /// Both must come from [`Self::split`], by way of a call whose borrows have been checked.
    #[doc(hidden)]
    unsafe fn value<'a>(kept: &Self::Kept, word: u64) -> Self::Value<'a>;
}

/// Implements an argument whose value is a plain number.
macro_rules! plain {
    ($($type:ty => $value:ty: |$this:pat_param| $input:expr, $convert:expr;)*) => {$(
        impl sealed::Sealed for $type {}

        impl<T: Tool> Argument<T> for $type {
            type Value<'a> = $value;
            type Kept = ();

            fn split(self) -> (Word, ()) {
                let $this = self;
                (Word::Value($input), ())
            }

            #[inline(always)]
            unsafe fn value<'a>((): &(), word: u64) -> Self::Value<'a> {
                ($convert)(word)
            }
        }
    )*};
}

/// Implements an argument whose value is a reference.
macro_rules! reference {
    ($($type:ty => $value:ty, $pointer:ty: |$this:pat_param| $word:expr, $shared:expr, $exclusive:expr;)*) => {$(
        impl sealed::Sealed for $type {}

        impl<T: Tool> Argument<T> for $type {
            type Value<'a> = $value;
            type Kept = ();

            fn split(self) -> (Word, ()) {
                let $this = self;
                ($word, ())
            }

            fn borrows(self) -> Borrows {
                #[allow(unused_variables)]
                let $this = self;
                Borrows { shared: $shared, exclusive: $exclusive }
            }

            #[inline(always)]
            unsafe fn value<'a>((): &(), word: u64) -> Self::Value<'a> {
                // SAFETY: the engine passes this address, and nothing else in the call borrows it.
                unsafe { &mut *(word as *mut $pointer) }
            }
        }
    )*};
}

/// The thread's [`Tool::State`].
#[derive(Clone, Copy, Debug)]
pub struct State;

/// The thread's [number](crate::Thread::id).
#[derive(Clone, Copy, Debug)]
pub struct ThreadId;

/// All of the thread's registers. Reading RIP and the general-purpose ones can be inlined.
#[derive(Clone, Copy, Debug)]
pub struct Registers;

/// The thread, to change as the routine likes. Using its general-purpose registers can be inlined.
#[derive(Clone, Copy, Debug)]
pub struct Thread;

/// A register that the routine may change.
#[derive(Clone, Copy, Debug)]
pub struct Mut(pub Gpr);

/// Whether the instruction is a branch that is taken.
#[derive(Clone, Copy, Debug)]
pub struct Taken;

/// Where the branch goes if it is taken.
#[derive(Clone, Copy, Debug)]
pub struct Target;

/// Whether the instruction has an effect. See [`Site::predicated`](crate::Site::predicated).
#[derive(Clone, Copy, Debug)]
pub struct Executing;

/// Whether this is the first iteration of a [split](crate::Instruction::split_repeats) REP instruction.
#[derive(Clone, Copy, Debug)]
pub struct FirstIteration;

/// At a function's first instruction, its integer or pointer parameter with this index.
#[derive(Clone, Copy, Debug)]
pub struct Parameter(pub usize);

/// Before a `call`, the integer or pointer argument with this index.
#[derive(Clone, Copy, Debug)]
pub struct CallArgument(pub usize);

/// At a function's first instruction or at its `ret`, where it returns to.
#[derive(Clone, Copy, Debug)]
pub struct ReturnAddress;

/// At a function's `ret`, its integer or pointer result.
#[derive(Clone, Copy, Debug)]
pub struct ReturnValue;

/// Before a `syscall`, or a 32-bit program's `int 0x80`, its number.
#[derive(Clone, Copy, Debug)]
pub struct SystemCallNumber;

/// Before such a call, its argument with this index, which must be below 6.
#[derive(Clone, Copy, Debug)]
pub struct SystemCallArgument(pub usize);

/// The parts of a memory operand. [`Operand::elements`](crate::Operand::elements) makes this.
#[derive(Clone, Copy)]
pub struct Elements(pub(super) Decoded, pub(super) MemoryOperand);

/// The AVX-512 mask with this number, on a processor that has all 64 bits of it.
#[derive(Clone, Copy)]
pub(super) struct Mask(pub u8);

/// `skipped` is how many words of the stack come before the arguments.
fn function_argument(index: usize, skipped: usize) -> Input {
    match index.checked_sub(argument_registers().len()) {
        Some(position) => Input::Stack((architecture().word_size() * (skipped + position)) as i32),
        None => Input::Register(argument_registers()[index]),
    }
}

plain! {
    u64 => u64: |value| Input::Constant(value), |word| word;
    usize => usize: |value| Input::Constant(value as u64), |word| word as usize;
    u32 => u32: |value| Input::Constant(value.into()), |word| word as u32;
    bool => bool: |value| Input::Constant(value.into()), |word| word != 0;
    Gpr => u64: |register| Input::Register(register), |word| word;
    ToolRegister => u64: |register| Input::Slot(register.offset()), |word| word;
    ThreadId => usize: |_| Input::Slot(offset_of!(Slots, thread_id)), |word| word as usize;
    Mask => u64: |Mask(number)| Input::Mask(number), |word| word;
    Taken => bool: |_| Input::Taken, |word| word != 0;
    Target => u64: |_| Input::Target, |word| word;
    Executing => bool: |_| Input::Executing, |word| word != 0;
    FirstIteration => bool: |_| Input::FirstIteration, |word| word != 0;
    Parameter => u64: |Parameter(index)| function_argument(index, 1), |word| word;
    CallArgument => u64: |CallArgument(index)| function_argument(index, 0), |word| word;
    ReturnAddress => u64: |_| Input::Stack(0), |word| word;
    ReturnValue => u64: |_| Input::Register(Gpr::Rax), |word| word;
    SystemCallNumber => u64: |_| Input::Register(Gpr::Rax), |word| word;
    SystemCallArgument => u64: |SystemCallArgument(index)| Input::Register(*system_call_registers(is_32_bit()).get(index).expect("a system call has six arguments")), |word| word;
}

reference! {
    State => &'a mut T::State, T::State: |_| Word::State, 0, STATE;
    Registers => &'a crate::Registers, crate::Registers: |_| Word::Context(0), REGISTERS, 0;
    Thread => &'a mut crate::Thread<T>, crate::Thread<T>: |_| Word::Context(0), 0, REGISTERS | STATE;
    Mut => &'a mut u64, u64: |Mut(register)| Word::Context(8 * register as usize), 0, 1 << register as u32;
}

impl<R> sealed::Sealed for &'static R {}

impl<T: Tool, R: Sync> Argument<T> for &'static R {
    type Value<'a> = Self;
    type Kept = ();

    fn split(self) -> (Word, ()) {
        (Word::Value(Input::Constant(std::ptr::from_ref(self) as u64)), ())
    }

    #[inline(always)]
    unsafe fn value<'a>((): &(), word: u64) -> Self::Value<'a> {
        // SAFETY: the word is the reference that was split.
        unsafe { &*(word as *const R) }
    }
}

impl sealed::Sealed for Address {}

impl<T: Tool> Argument<T> for Address {
    type Value<'a> = u64;
    type Kept = ();
    const IS_OPERAND: bool = true;

    fn split(self) -> (Word, ()) {
        (Word::Value(Input::Address(self)), ())
    }

    #[inline(always)]
    unsafe fn value<'a>((): &(), word: u64) -> Self::Value<'a> {
        word
    }
}

impl sealed::Sealed for Elements {}

impl<T: Tool> Argument<T> for Elements {
    type Value<'a> = Vec<Element>;
    type Kept = Self;
    const IS_OPERAND: bool = true;

    fn split(self) -> (Word, Self) {
        (Word::Context(0), self)
    }

    fn borrows(self) -> Borrows {
        Borrows { shared: REGISTERS, exclusive: 0 }
    }

    unsafe fn value<'a>(Self(instruction, operand): &Self, word: u64) -> Self::Value<'a> {
        // SAFETY: the engine passes the address of the registers.
        unsafe { &*(word as *const crate::Registers) }.elements(instruction, operand)
    }
}
