//! What a probe's routine is given.

use std::ops::{Index, IndexMut};

use super::Word;
use crate::linux::probing::crossing::{self, StackArguments};
use crate::x86::bridge;
use crate::{Gpr, Registers};

/// A thread at a probe. Index it with a [`Gpr`]. Changes to RSP have no effect.
#[repr(C)]
pub struct Call {
    gprs: [u64; 16],
    address: u64,
}

const _: () = assert!(size_of::<Call>() == std::mem::offset_of!(Registers, flags));

impl Call {
    pub(super) fn of(registers: &mut Registers) -> &mut Self {
        // SAFETY: the registers start with the same fields.
        unsafe {
            &mut *std::ptr::with_exposed_provenance_mut(
                std::ptr::from_mut(registers).expose_provenance(),
            )
        }
    }

    pub(super) fn copy_of(registers: &Registers) -> Self {
        Self { gprs: registers.gprs, address: registers.rip }
    }

    /// The probe's address.
    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// At a function's start, its integer or pointer parameter with this index.
    #[inline]
    pub fn parameter(&self, index: usize) -> u64 {
        self.value_of(Word::parameter(index))
    }

    /// Changes such a parameter.
    #[inline]
    pub fn set_parameter(&mut self, index: usize, value: u64) {
        match Word::parameter(index) {
            Word::Register(register) => self[register] = value,
            // SAFETY: it is on the thread's stack, above all frames of the host's.
            on_stack => unsafe {
                (self.value_of(on_stack.address()) as *mut u64).write_unaligned(value)
            },
        }
    }

    /// What [`Probe::before_raw`](super::Probe::before_raw) would pass for `word`.
    #[inline]
    pub fn value_of(&self, word: Word) -> u64 {
        let on_stack = |offset: i32| self[Gpr::Rsp].wrapping_add_signed(offset.into());
        match word {
            Word::Constant(value) => value,
            Word::Register(register) => self[register],
            Word::RegisterAddress(register) => std::ptr::from_ref(&self[register]) as u64,
            // SAFETY: at worst it faults, as the function would for such a parameter.
            Word::Stack(offset) => unsafe { (on_stack(offset) as *const u64).read_volatile() },
            Word::StackAddress(offset) => on_stack(offset),
        }
    }

    /// At a function's start, the address in the program that it was called from.
    #[inline]
    pub fn return_address(&self) -> u64 {
        // SAFETY: these are its registers.
        unsafe { crossing::return_address(&self.gprs) }
    }

    /// All the registers. A routine that asks for them always takes a full call. Changes to RIP and
    /// to the segment bases have no effect.
    #[inline]
    pub fn registers(&mut self) -> &mut Registers {
        crate::stop_inlining();
        // SAFETY: in a full call, this is the start of the registers.
        unsafe {
            &mut *std::ptr::with_exposed_provenance_mut(
                std::hint::black_box(self as *mut Self).addr(),
            )
        }
    }

    /// Puts integer arguments in the registers, and returns those for the stack.
    fn with_arguments(&mut self, arguments: &[u64]) -> (&mut Registers, StackArguments) {
        let mut stack = crossing::stack_arguments(self.registers());
        for (index, &value) in arguments.iter().enumerate() {
            match Word::parameter(index) {
                Word::Stack(offset) => stack[offset as usize / 8 - 1] = value,
                _ => self.set_parameter(index, value),
            }
        }
        (self.registers(), stack)
    }

    /// In a replacement, calls a function of the tool's as [`Original::call`] would one of the program's.
    ///
    /// # Safety
    /// It must be sound to call it with these arguments. It must not unwind.
    pub unsafe fn pass_to(&mut self, function: *const (), arguments: &[u64]) -> u64 {
        let (registers, stack) = self.with_arguments(arguments);
        // SAFETY: the caller says so.
        unsafe { bridge::invoke(registers, function as u64, &stack, 0, 0) };
        registers[Gpr::Rax]
    }
}

impl Index<Gpr> for Call {
    type Output = u64;

    #[inline]
    fn index(&self, register: Gpr) -> &u64 {
        &self.gprs[register as usize]
    }
}

impl IndexMut<Gpr> for Call {
    #[inline]
    fn index_mut(&mut self, register: Gpr) -> &mut u64 {
        &mut self.gprs[register as usize]
    }
}

/// A function as it was before a probe replaced it. Calls that it makes of itself are replaced again.
///
/// An exception, a `longjmp` or the thread's end can leave it. The replacement's frames are then
/// skipped and nothing in them is dropped, so hold no lock during the call.
#[derive(Clone, Copy, Debug)]
pub struct Original {
    pub(super) entry: u64,
    pub(super) gate: u64,
}

impl Original {
    /// Calls it with the arguments that the replacement got, of any type. Returns its integer result,
    /// and leaves any other for the caller. The argument registers of `call` are lost.
    pub fn forward(self, call: &mut Call) -> u64 {
        self.call(call, &[])
    }

    /// The same, with `arguments` in place of the first integer ones.
    ///
    /// # Panics
    /// If there are more than 38.
    pub fn call(self, call: &mut Call, arguments: &[u64]) -> u64 {
        let (registers, stack) = call.with_arguments(arguments);
        crossing::call_program(registers, self.entry, &stack);
        registers[Gpr::Rax]
    }

    /// A C function pointer to it, with its own signature.
    pub fn pointer(self) -> *const () {
        self.gate as _
    }
}
