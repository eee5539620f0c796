//! The tool's callbacks: registering them, and calling them in order.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU64};
use std::sync::{Arc, Mutex};

use crate::constants::*;
use crate::ffi::{self, lock};
use crate::locks::{PIN_LockClient, PIN_UnlockClient};
use crate::messages::fail;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Event {
    Instruction,
    Trace,
    Routine,
    ImageLoad,
    ImageUnload,
    CodeChange,
    ProgramStart,
    PrepareForFini,
    UnlockedFini,
    Fini,
    ThreadStart,
    ThreadFini,
    BeforeFork,
    ForkInParent,
    ForkInChild,
    FollowChild,
    SystemCallEntry,
    SystemCallExit,
    ContextChange,
    InterceptedSignal,
    InternalException,
    XedDecode,
    ThreadAttach,
    ThreadDetach,
    Detach,
    ProbedBeforeFork,
    ProbedForkInParent,
    ProbedForkInChild,
    ProbedThreadAttach,
    ProbedThreadDetach,
    ProbedDetach,
    DebuggerCommand,
    DebuggerBreak,
    DebuggerStep,
    DebuggerInterruption,
    BreakpointRequest,
}

pub struct Callback {
    pub event: Event,
    pub function: u64,
    value: u64,
    order: AtomicI32,
}

pub type Handle = &'static Callback;

/// By order. A change replaces the list, so that a callback can register another.
static ALL: Mutex<Option<Arc<[Handle]>>> = Mutex::new(None);
/// A bit for each event that has had a callback.
static WANTED: AtomicU64 = AtomicU64::new(0);

thread_local!(static CURRENT: Cell<Option<Event>> = const { Cell::new(None) });

impl Callback {
    pub fn new(event: Event, function: u64, value: u64) -> Self {
        Self { event, function, value, order: AtomicI32::new(CALL_ORDER_DEFAULT as i32) }
    }

    /// Passes the tool's own value after `arguments`.
    pub fn call(&self, arguments: &[u64]) -> u64 {
        let mut all = [self.value; 6];
        all[..arguments.len()].copy_from_slice(arguments);
        ffi::call(self.function, &all)
    }

    /// Has a function of the header's make the call.
    pub fn call_through(&self, glue: u64, arguments: &[u64]) -> u64 {
        ffi::call(glue, &[&[self.function], arguments, &[self.value]].concat())
    }
}

fn change(edit: impl FnOnce(&mut Vec<Handle>)) {
    let mut all = lock(&ALL);
    let mut list = all.as_deref().unwrap_or_default().to_vec();
    edit(&mut list);
    list.sort_by_key(|callback| callback.order.load(Relaxed));
    *all = Some(list.into());
}

pub fn remove(is_unwanted: impl Fn(&Callback) -> bool) {
    change(|list| list.retain(|it| !is_unwanted(it)));
}

pub fn all() -> Arc<[Handle]> {
    lock(&ALL).clone().unwrap_or_default()
}

/// The event whose callback the thread is in.
pub fn current() -> Option<Event> {
    CURRENT.get()
}

impl Event {
    pub fn add(self, function: u64, value: u64) -> Handle {
        let callback = &*Box::leak(Box::new(Callback::new(self, function, value)));
        change(|list| list.push(callback));
        WANTED.fetch_or(1 << self as u32, Release);
        callback
    }

    pub fn is_wanted(self) -> bool {
        WANTED.load(Acquire) & 1 << self as u32 != 0
    }

    pub fn callbacks(self) -> impl Iterator<Item = Handle> {
        let all = all();
        (0..all.len()).map(move |index| all[index]).filter(move |callback| callback.event == self)
    }

    /// Does `work` as part of this event, with the client lock unless Pin promises otherwise.
    pub fn during<R>(self, work: impl FnOnce() -> R) -> R {
        let is_locked = match self {
            Self::PrepareForFini | Self::UnlockedFini => false,
            Self::SystemCallEntry | Self::SystemCallExit => {
                !crate::process::has_concurrent_system_calls()
            }
            _ => true,
        };
        is_locked.then(|| PIN_LockClient());
        let outer = CURRENT.replace(Some(self));
        let result = work();
        CURRENT.set(outer);
        is_locked.then(|| PIN_UnlockClient());
        result
    }

    pub fn announce(self, arguments: &[u64]) {
        if self.is_wanted() {
            self.during(|| self.callbacks().for_each(|callback| _ = callback.call(arguments)));
        }
    }
}

pub extern "C" fn INS_AddInstrumentFunction(function: u64, value: u64) -> Handle {
    Event::Instruction.add(function, value)
}

pub extern "C" fn TRACE_AddInstrumentFunction(function: u64, value: u64) -> Handle {
    Event::Trace.add(function, value)
}

pub extern "C" fn RTN_AddInstrumentFunction(function: u64, value: u64) -> Handle {
    Event::Routine.add(function, value)
}

pub extern "C" fn IMG_AddInstrumentFunction(function: u64, value: u64) -> Handle {
    Event::ImageLoad.add(function, value)
}

pub extern "C" fn IMG_AddUnloadFunction(function: u64, value: u64) -> Handle {
    Event::ImageUnload.add(function, value)
}

pub extern "C" fn TRACE_AddSmcDetectedFunction(function: u64, value: u64) -> Handle {
    Event::CodeChange.add(function, value)
}

pub extern "C" fn PIN_AddApplicationStartFunction(function: u64, value: u64) -> Handle {
    Event::ProgramStart.add(function, value)
}

pub extern "C" fn PIN_AddPrepareForFiniFunction(function: u64, value: u64) -> Handle {
    Event::PrepareForFini.add(function, value)
}

pub extern "C" fn PIN_AddFiniUnlockedFunction(function: u64, value: u64) -> Handle {
    Event::UnlockedFini.add(function, value)
}

pub extern "C" fn PIN_AddFiniFunction(function: u64, value: u64) -> Handle {
    Event::Fini.add(function, value)
}

pub extern "C" fn PIN_AddThreadStartFunction(function: u64, value: u64) -> Handle {
    Event::ThreadStart.add(function, value)
}

pub extern "C" fn PIN_AddThreadFiniFunction(function: u64, value: u64) -> Handle {
    Event::ThreadFini.add(function, value)
}

pub extern "C" fn PIN_AddFollowChildProcessFunction(function: u64, value: u64) -> Handle {
    Event::FollowChild.add(function, value)
}

pub extern "C" fn PIN_AddSyscallEntryFunction(function: u64, value: u64) -> Handle {
    Event::SystemCallEntry.add(function, value)
}

pub extern "C" fn PIN_AddSyscallExitFunction(function: u64, value: u64) -> Handle {
    Event::SystemCallExit.add(function, value)
}

pub extern "C" fn PIN_AddContextChangeFunction(function: u64, value: u64) -> Handle {
    Event::ContextChange.add(function, value)
}

pub extern "C" fn PIN_AddInternalExceptionHandler(function: u64, value: u64) -> Handle {
    Event::InternalException.add(function, value)
}

pub extern "C" fn PIN_AddXedDecodeCallbackFunction(function: u64) {
    Event::XedDecode.add(function, 0);
}

pub extern "C" fn PIN_AddForkFunction(point: u32, function: u64, value: u64) -> Handle {
    let event = match point {
        FPOINT_BEFORE => Event::BeforeFork,
        FPOINT_AFTER_IN_PARENT => Event::ForkInParent,
        FPOINT_AFTER_IN_CHILD => Event::ForkInChild,
        _ => fail!("PIN_AddForkFunction: {point} is not an FPOINT"),
    };
    event.add(function, value)
}

pub extern "C" fn PIN_RemoveFiniFunctions() {
    remove(|it| matches!(it.event, Event::Fini | Event::UnlockedFini));
}

pub extern "C" fn CALLBACK_SetExecutionOrder(callback: Handle, order: i32) {
    change(|_| callback.order.store(order, Relaxed));
}

pub extern "C" fn CALLBACK_GetExecutionOrder(callback: Handle) -> i32 {
    callback.order.load(Relaxed)
}
