//! A thread of the program, as routines and events get it.

use std::marker::PhantomData;
use std::mem::offset_of;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;

use cotter_x86::Gpr::Rax;
use cotter_x86::slots::Slots;

use super::registers::argument_registers;
use crate::linux::signal::Fault;
use crate::x86::{flag, read_slot};
use crate::{Registers, Tool, ToolRegister, engine};

/// The thread that the caller runs on, with its exact [`Registers`]. Changes to them take effect
/// when the routine or event returns.
///
/// ```
/// # use cotter::{Gpr, Tool, Trace, arg};
/// # struct Example;
/// # impl Tool for Example {
/// #     type State = ();
/// /// Stops the clock.
/// fn trace(&self, trace: &Trace<Self>) {
///     for read in trace.instructions().filter(|it| it.mnemonic().to_string() == "rdtsc") {
///         read.after().call(arg::Thread, |thread| (thread[Gpr::Rax], thread[Gpr::Rdx]) = (0, 0));
///     }
/// }
/// # }
/// ```
#[repr(transparent)]
pub struct Thread<T>(pub(crate) engine::Thread, PhantomData<fn() -> T>);

/// A thread that is not running: it has ended, or [`stop_threads`](crate::stop_threads) holds it.
///
/// If it is in a system call, RIP is past that instruction, and RAX will get the result.
#[repr(transparent)]
pub struct StoppedThread(pub(crate) engine::Thread);

macro_rules! has_registers {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> Deref for $type {
            type Target = Registers;

            #[inline(always)]
            fn deref(&self) -> &Registers {
                &self.0.context
            }
        }

        impl<$($generics)*> DerefMut for $type {
            #[inline(always)]
            fn deref_mut(&mut self) -> &mut Registers {
                &mut self.0.context
            }
        }

        impl<$($generics)*> $type {
            pub(crate) fn new(thread: &mut engine::Thread) -> &mut Self {
                // SAFETY: the type is transparent.
                unsafe { &mut *std::ptr::from_mut(thread).cast() }
            }

            /// The kernel's id for it.
            pub fn os_id(&self) -> u32 {
                self.0.seat.tid.load(Relaxed) as u32
            }
        }
    )*};
}

has_registers!([T] Thread<T>, [] StoppedThread);

impl<T: Tool> Thread<T> {
    /// Its number. The first thread has 0, and each new one the lowest that is free.
    #[inline(always)]
    pub fn id(&self) -> usize {
        // SAFETY: the offset is a word's.
        unsafe { read_slot(offset_of!(Slots, thread_id)) as usize }
    }

    /// What the tool keeps for it.
    #[inline(always)]
    pub fn state(&mut self) -> &mut T::State {
        // SAFETY: the slot points at the state for as long as the thread runs, and whoever has the
        // thread has the state alone.
        unsafe { &mut *(read_slot(offset_of!(Slots, tool_state)) as *mut T::State) }
    }

    /// The stack that the program has set aside for its signal handlers. It is empty if there is none.
    pub fn signal_stack(&self) -> std::ops::Range<u64> {
        self.0.alternate_stack()
    }

    /// Makes it go on from `registers`, without the rest of the calls at this point. Those before
    /// the instruction at the new RIP are made, even if that is the current one.
    pub fn resume_at(&mut self, registers: &Registers) {
        self.0.context.clone_from(registers);
        self.0.is_diverted = true;
    }

    /// Makes the instruction at RIP fault, once the routine returns. The program gets `signal`, with
    /// `code` as its `si_code` and `address` as its `si_addr`.
    ///
    /// # Panics
    /// If `signal` is not a signal's number.
    #[track_caller]
    pub fn raise(&mut self, signal: i32, code: i32, address: u64) {
        assert!((1..=64).contains(&signal), "there is no signal {signal}");
        self.0.raise(Fault::injected(signal, code, address));
        self.0.is_diverted = true;
    }

    /// Whether it was running already when Cotter attached.
    pub fn is_adopted(&self) -> bool {
        self.0.os.is_adopted
    }

    /// Stops the program here for GDB, which prints `message`, and returns when GDB lets it go on.
    /// With no GDB [connected](crate::gdb::is_connected), it returns `false` at once.
    pub fn stop_for_debugger(&mut self, message: impl Into<String>) -> bool {
        self.0.stop_in_routine(crate::debugger::Reason::Tool(message.into()))
    }

    /// Ends this thread once the routine returns, as if it had made the `exit` system call.
    pub fn exit(&mut self, status: u8) {
        self.0.end_soon(status);
        self.0.is_diverted = true;
    }

    /// Starts another thread of the program's, with these registers and this one's signal mask. The
    /// program's C library knows nothing of it. Returns the kernel's id for it.
    pub fn spawn(&mut self, registers: Registers) -> std::io::Result<u32> {
        Ok(self.0.spawn_for_tool(registers)? as u32)
    }

    /// Calls a function of the program's with integer or pointer arguments. It runs instrumented, on
    /// this thread's stack. Returns the registers that it returns with; the thread's own do not change.
    ///
    /// The function must return: an exception or a `longjmp` cannot pass the routine that called it.
    ///
    /// ```
    /// # use cotter::{Gpr, Image, Listing, Tool, arg};
    /// # struct Example;
    /// # impl Tool for Example {
    /// #     type State = ();
    /// fn image_loaded(&self, image: &Image) {
    ///     let [Some(puts), Some(atoi)] = ["puts", "atoi"].map(|it| image.routine_named(it)) else {
    ///         return;
    ///     };
    ///     Listing::<Self>::of(puts).entry().call((arg::Thread, atoi.address()), |(thread, atoi)| {
    ///         let text = thread.parameter(0);
    ///         eprintln!("printing {}", thread.call(atoi, &[text])[Gpr::Rax] as i32);
    ///     });
    /// }
    /// # }
    /// ```
    pub fn call(&mut self, function: u64, arguments: &[u64]) -> Registers {
        let mut start = self.0.context.clone();
        argument_registers()
            .iter()
            .copied()
            .zip(arguments)
            .for_each(|(register, &argument)| start[register] = argument);
        // A function with a variable number of arguments takes this for the number in vector registers.
        start[Rax] = 0;
        self.call_with(
            function,
            start,
            arguments.get(argument_registers().len()..).unwrap_or_default(),
        )
    }

    /// As [`Self::call`], with all registers given, and the words that go on the stack.
    pub fn call_with(
        &mut self,
        function: u64,
        mut registers: Registers,
        on_stack: &[u64],
    ) -> Registers {
        registers.rip = function;
        registers.flags &= !(flag::DIRECTION | flag::TRAP);

        self.0.call_guest(registers, on_stack)
    }
}

impl StoppedThread {
    /// Its [number](Thread::id).
    pub fn id(&self) -> usize {
        self.0.local.slots.thread_id.get() as usize
    }

    /// Its value of one of the tool's registers.
    pub fn get(&self, register: ToolRegister) -> u64 {
        self.0.local.slots.tool_registers[register.index()].get()
    }

    /// Sets that value.
    pub fn set(&mut self, register: ToolRegister, value: u64) {
        self.0.local.slots.tool_registers[register.index()].set(value);
    }
}
