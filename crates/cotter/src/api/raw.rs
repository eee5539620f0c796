//! Calls of functions that take plain words, such as those of a tool in C or C++.
//!
//! They go through the analysis compiler as closures do.

use std::panic::Location;
use std::sync::Arc;

use cotter_x86::analysis::{self, Input};
use cotter_x86::slots::MAX_ARGUMENTS;

use crate::linux::host_memory::HostMemory;
use crate::linux::mapping::PAGE;
use crate::linux::{memory, probing};
use crate::x86::guarded;
use crate::{Tool, ToolRegister, arg};

/// One word that a function is passed.
#[derive(Clone, Copy, Debug)]
pub struct Word(analysis::Argument);

impl Word {
    /// The word behind an argument: its value, or its address if a routine would get a reference.
    /// [`arg::Elements`] gives the address of the registers.
    pub fn of<T: Tool>(argument: impl arg::Argument<T>) -> Self {
        Self(argument.split().0)
    }

    /// The address of one of the tool's registers.
    pub fn address_of(register: ToolRegister) -> Self {
        Self(analysis::Argument::Value(Input::SlotAddress(register.offset())))
    }

    /// The address of the bytes that [`Call::with_data`] gives.
    pub fn data() -> Self {
        Self(analysis::Argument::Environment)
    }
}

/// A call that [`Site::call_raw`](crate::Site::call_raw) or [`Site::when_raw`](crate::Site::when_raw)
/// can insert. Unlike a closure's, its arguments never split or predicate a REP instruction.
///
/// ```
/// # use cotter::{Gpr, Tool, Trace, raw};
/// # struct Example;
/// # impl Tool for Example {
/// #     type State = ();
/// fn trace(&self, trace: &Trace<Self>) {
///     extern "C" fn show(stack_pointer: u64) {
///         eprintln!("{stack_pointer:#x}");
///     }
///     // SAFETY: the function takes this one word, on any thread.
///     let call = unsafe { raw::Call::new(show as *const (), &[raw::Word::of::<Self>(Gpr::Rsp)]) };
///     trace.before().call_raw(call, None);
/// }
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Call(pub(super) analysis::Call);

impl Call {
    /// A call of `function` by the System V convention.
    ///
    /// # Safety
    /// It must be sound to call the function with these words on any thread, for as long as the
    /// process lives. It must not unwind.
    ///
    /// # Panics
    /// If there are more than 21 words.
    #[track_caller]
    pub unsafe fn new(function: *const (), words: &[Word]) -> Self {
        assert!(
            words.len() <= MAX_ARGUMENTS,
            "a call has {} arguments, and the limit is {MAX_ARGUMENTS}",
            words.len()
        );
        let arguments = words.iter().map(|word| word.0).collect();
        Self(analysis::Call {
            function: function as u64,
            arguments,
            environment: Arc::default(),
            origin: Location::caller(),
        })
    }

    /// Whether the routine has any way through it that needs no full call. Finding out compiles it.
    pub fn can_be_inlined(&self) -> bool {
        analysis::Compiler::new(true, false).can_inline(&self.0, &HostMemory::default())
    }

    /// Gives the call constant bytes, aligned to 16, that live as long as its code.
    #[must_use]
    pub fn with_data(self, bytes: &[u8]) -> Self {
        let word = |chunk: &[u8]| chunk.iter().rfold(0, |word, &byte| word << 8 | u128::from(byte));
        Self(analysis::Call { environment: bytes.chunks(16).map(word).collect(), ..self.0 })
    }
}

/// Copies as far as the first byte that cannot be read or written, and returns how many that is.
/// Either side may be the program's memory or the tool's. A routine that copies 1, 2, 4, 8, 16 or 32
/// bytes needs no full call for it, unless that fails.
///
/// # Safety
/// Writing at `to`, if it is possible, must be sound. The program must have started.
#[inline]
pub unsafe fn copy(to: *mut u8, from: *const u8, length: usize) -> usize {
    // SAFETY: the caller vouches for the destination.
    unsafe {
        let is_done = !probing::is_on() && guarded::copy_small(to, from, length);
        if is_done { length } else { copy_pages(to, from, length) }
    }
}

#[cold]
#[inline(never)]
unsafe fn copy_pages(to: *mut u8, from: *const u8, length: usize) -> usize {
    guarded::forget_failure();
    let mut done = 0;
    while done < length {
        let (to, from) = (to.wrapping_add(done), from.wrapping_add(done));
        let room = |address: u64| (PAGE - address % PAGE) as usize;
        let part = (length - done).min(room(to as u64)).min(room(from as u64));
        // SAFETY: the caller vouches for the destination, and a fault is caught.
        if !unsafe { memory::copy(to, from, part) } {
            break;
        }
        done += part;
    }
    done
}

/// Leaves the routine that is running, as if it had returned.
///
/// # Safety
/// The caller must be in an inserted call, not an event, and the frames that this skips must need
/// no dropping.
pub unsafe fn abandon_routine() -> ! {
    // SAFETY: the caller says so.
    unsafe { crate::x86::tool_call::abandon() }
}

/// What [`on_fault`] takes.
pub type FaultHandler = fn(&libc::siginfo_t, &mut libc::ucontext_t) -> bool;

/// Has `handler` called, as a signal handler, for each fault in the tool's own code that is not
/// inlined. If it returns `true`, that code goes on from the context. Only the first call counts.
pub fn on_fault(handler: FaultHandler) {
    crate::blame::FAULT_HANDLER.get_or_init(|| handler);
}

/// A fault in the tool's code or Cotter's, which is about to end the process.
#[derive(Clone, Copy, Debug)]
pub struct Crash {
    /// The signal.
    pub signal: i32,
    /// The address of the instruction, or of its routine if that is inlined.
    pub code_address: u64,
    /// Whether it is in an inlined routine.
    pub is_inlined: bool,
    /// Whether the thread has used up [its stack](crate::Layout::stack_size).
    pub is_stack_overflow: bool,
}

/// Has `observer` called before Cotter reports a crash, perhaps as a signal handler. Only the first
/// call counts.
pub fn on_crash(observer: fn(Crash)) {
    crate::blame::CRASH_OBSERVER.get_or_init(|| observer);
}

/// Fills a buffer with the code at an address, and returns how many bytes there are. Running past
/// those is a segmentation fault.
pub type CodeSupplier = fn(u64, &mut [u8]) -> usize;

/// Makes `supplier` the source of the program's code, in place of its memory. Cotter then makes no
/// hot paths, and the tool must [remove](crate::remove_instrumentation_in) code that changes.
/// The rules of [`Tool::trace`] apply within it. Only the first call counts.
pub fn supply_code(supplier: CodeSupplier) {
    crate::engine::supplier::SUPPLIER.get_or_init(|| supplier);
}
