//! Instrumenting code ahead of time, such as a routine when its image loads.

use std::any::TypeId;
use std::marker::PhantomData;
use std::ops::Range;

use cotter_x86::Gpr::{Rax, Rdx, Rsp};
use cotter_x86::{Architecture, Dialect};

use super::Requests;
use super::code::Code;
use super::registers::argument_registers;
use crate::engine::{self, standing};
use crate::linux::memory;
use crate::x86::{architecture, dialect};
use crate::{Decoded, Instruction, Routine, Site, Thread, Tool, ToolRegister, arg};

/// How many words above a return address may be arguments, for [`Original::forward`].
const STACK_ARGUMENTS: usize = 32;

/// The instructions in a range of addresses, read one after another from its start.
///
/// What is inserted through it takes effect when it is dropped, in every trace that has those
/// instructions, until their image is unloaded.
///
/// ```
/// # use cotter::{Image, Listing, Tool, arg};
/// struct Sizes;
///
/// impl Tool for Sizes {
///     type State = ();
///
///     fn image_loaded(&'static self, image: &Image) {
///         if let Some(malloc) = image.routine_named("malloc") {
///             Listing::<Self>::of(malloc).entry().call(arg::Parameter(0), |size| eprintln!("{size}"));
///         }
///     }
/// }
/// ```
pub struct Listing<T: Tool> {
    address: u64,
    bytes: Vec<u8>,
    instructions: Vec<Decoded>,
    requests: Requests,
    tool: PhantomData<fn() -> T>,
}

impl<T: Tool> Listing<T> {
    /// The code of a routine of a loaded image.
    pub fn of(routine: &Routine) -> Self {
        Self::new(routine.range())
    }

    /// The code that is mapped at `range`.
    pub fn new(range: Range<u64>) -> Self {
        let mut bytes = vec![0; range.clone().count()];
        let read = crate::read_memory(range.start, &mut bytes)
            .map_or_else(|error| error.done, |()| bytes.len());
        bytes.truncate(read);
        Self::from_bytes(range.start, bytes)
    }

    /// The code `bytes`, as if it were at `address`. It need not be loaded.
    pub fn from_bytes(address: u64, bytes: Vec<u8>) -> Self {
        Self::for_architecture(architecture(), address, bytes)
    }

    /// The same for code that need not have the program's architecture.
    pub fn for_architecture(architecture: Architecture, address: u64, bytes: Vec<u8>) -> Self {
        let instructions =
            cotter_x86::sweep(address, &bytes, Dialect { architecture, ..dialect() }).collect();
        Self { address, bytes, instructions, requests: Requests::default(), tool: PhantomData }
    }

    /// Its instructions, as far as the first bytes that are none.
    pub fn instructions(
        &self,
    ) -> impl ExactSizeIterator<Item = Instruction<'_, T>> + DoubleEndedIterator {
        let code = Code {
            instructions: &self.instructions,
            bytes: &self.bytes,
            requests: &self.requests,
            tool: PhantomData,
        };
        code.among(0..self.instructions.len())
    }

    /// The point before its first instruction.
    ///
    /// # Panics
    /// If it has none.
    #[track_caller]
    pub fn entry(&self) -> Site<'_, T> {
        self.instructions()
            .next()
            .unwrap_or_else(|| panic!("there is no instruction at {:#x}", self.address))
            .before()
    }

    /// The points before its returns. A tail call, a `longjmp` or an exception passes none of them.
    pub fn exits(&self) -> impl Iterator<Item = Site<'_, T>> {
        self.instructions().filter(|instruction| instruction.is_return()).map(|it| it.before())
    }

    /// Runs `replacement` in place of the function, after all other calls at its entry. It finds the
    /// arguments in the thread's [registers](crate::Registers::parameter), and its result goes to
    /// the caller. To wrap the function, it calls the [`Original`].
    ///
    /// ```
    /// # use cotter::{Image, Listing, Tool};
    /// # struct Example;
    /// # impl Tool for Example {
    /// #     type State = ();
    /// fn image_loaded(&self, image: &Image) {
    ///     if let Some(malloc) = image.routine_named("malloc") {
    ///         Listing::<Self>::of(malloc).replace(|thread, malloc| match thread.parameter(0) {
    ///             0..1_000_000 => malloc.forward(thread),
    ///             _ => 0,
    ///         });
    ///     }
    /// }
    /// # }
    /// ```
    #[track_caller]
    pub fn replace(
        &self,
        replacement: impl Fn(&mut Thread<T>, Original) -> u64 + Copy + Send + Sync + 'static,
    ) {
        let is_replaced = |address| {
            let is_bypassed = ToolRegister::BYPASSED.get() == address;
            if is_bypassed {
                ToolRegister::BYPASSED.set(0);
            }
            !is_bypassed
        };
        self.entry().order(i32::MAX).when(self.address, is_replaced).call(
            arg::Thread,
            move |thread| {
                let result = replacement(thread, Original(thread.rip));
                // It may have resumed elsewhere, or raised a fault.
                if !thread.0.is_diverted {
                    thread[Rax] = result;
                    thread.rip = memory::read_word(thread[Rsp]).unwrap_or(0);
                    thread[Rsp] += architecture().word_size() as u64;
                }
            },
        );
    }
}

impl<T: Tool> Drop for Listing<T> {
    fn drop(&mut self) {
        standing::add(
            self.address..self.address + self.bytes.len() as u64,
            std::mem::take(&mut self.requests),
            TypeId::of::<T>(),
        );
    }
}

/// A function that has been replaced. Calls that it makes of itself are replaced again.
#[derive(Clone, Copy, Debug)]
pub struct Original(u64);

impl Original {
    /// The function at `address`, whether or not it has been replaced.
    pub fn at(address: u64) -> Self {
        Self(address)
    }

    /// Its address.
    pub fn address(self) -> u64 {
        self.0
    }

    /// Calls it as [`Thread::call`] does.
    pub fn call<T: Tool>(self, thread: &mut Thread<T>, arguments: &[u64]) -> crate::Registers {
        self.unreplaced(|| thread.call(self.0, arguments))
    }

    /// Calls it with the arguments that the replacement got, of any type. Returns its integer result,
    /// and leaves any other for the caller. The thread's argument registers are lost.
    pub fn forward<T: Tool>(self, thread: &mut Thread<T>) -> u64 {
        let on_stack: [_; STACK_ARGUMENTS] =
            std::array::from_fn(|index| thread.parameter(argument_registers().len() + index));
        let arguments = engine::Thread::place_of_arguments(thread[Rsp], on_stack.len());
        let returned = self.unreplaced(|| thread.call_with(self.0, (**thread).clone(), &on_stack));
        (thread[Rdx], thread.vectors) = (returned[Rdx], returned.vectors);
        // A 32-bit function may pop arguments, such as the address for a structure that it returns.
        if let Some(popped @ 1..) = returned[Rsp].checked_sub(arguments) {
            let caller =
                memory::pack_words(&[memory::read_word(thread[Rsp]).unwrap_or(0)], architecture());
            thread[Rsp] += popped;
            let _ = memory::write_bytes(thread[Rsp], &caller);
        }
        returned[Rax]
    }

    fn unreplaced<R>(self, call: impl FnOnce() -> R) -> R {
        ToolRegister::BYPASSED.set(self.0);
        let result = call();
        ToolRegister::BYPASSED.set(0);
        result
    }
}
