//! `-appdebug`, and what a tool adds to GDB.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use cotter::{Options, StoppedThread, gdb};

use crate::callbacks::{self, Event, Handle};
use crate::constants::*;
use crate::context::{Pointer, leave_for};
use crate::ffi::{self, Text, c_string, lock};
use crate::messages::{console, fail};
use crate::process;
use crate::threads;

#[derive(Clone, Copy)]
pub struct Mode {
    pub is_enabled: bool,
    pub stops_at_entry: bool,
    pub is_silent: bool,
    pub allows_remote: bool,
    pub port: u16,
}

pub static MODE: Mutex<Mode> = Mutex::new(Mode {
    is_enabled: false,
    stops_at_entry: false,
    is_silent: false,
    allows_remote: false,
    port: 0,
});
/// The header's function that calls an interpreter with C++ strings.
static INTERPRETER_GLUE: AtomicU64 = AtomicU64::new(0);

impl Mode {
    fn address(self) -> Option<SocketAddr> {
        let host = if self.allows_remote { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST };
        self.is_enabled.then_some((host, self.port).into())
    }
}

pub fn configure(options: &mut Options) {
    let mode = *lock(&MODE);
    options.gdb = mode.address();
    (options.no_wait, options.announces_gdb) = (!mode.stops_at_entry, false);
    // Scripts look for what GDB then prints.
    options.hides_pid_from_gdb = true;
}

fn invite() {
    if let Some(address) = gdb::address().filter(|_| !lock(&MODE).is_silent) {
        let port = address.port();
        console(
            format!("The program waits for GDB. Connect with:\n  target remote :{port}\n")
                .as_bytes(),
        );
    }
}

pub fn start() {
    if lock(&MODE).stops_at_entry {
        invite();
    }
}

pub fn interpret(threads: &mut [&mut StoppedThread], command: &str) -> Option<String> {
    let (glue, command) = (INTERPRETER_GLUE.load(Relaxed), c_string(command));
    let ask = |id, context| {
        Event::DebuggerCommand.callbacks().find_map(|it| {
            Text::at(it.call_through(glue, &[id, context, ffi::address(command.as_ptr())]))
        })
    };
    Event::DebuggerCommand.during(|| threads::with_debugged(threads, ask).map(Text::string))
}

fn event_of(kind: u32) -> Event {
    match kind {
        DEBUGGING_EVENT_BREAKPOINT => Event::DebuggerBreak,
        DEBUGGING_EVENT_SINGLE_STEP => Event::DebuggerStep,
        DEBUGGING_EVENT_ASYNC_BREAK => Event::DebuggerInterruption,
        _ => fail!("PIN_InterceptDebuggingEvent: {kind} is not a DEBUGGING_EVENT"),
    }
}

pub fn intercept(thread: &mut StoppedThread, cause: gdb::Stop) -> bool {
    let kind = match cause {
        gdb::Stop::Breakpoint => DEBUGGING_EVENT_BREAKPOINT,
        gdb::Stop::Step => DEBUGGING_EVENT_SINGLE_STEP,
        gdb::Stop::Interruption => DEBUGGING_EVENT_ASYNC_BREAK,
    };
    let event = event_of(kind);
    event.callbacks().next().is_none_or(|callback| {
        let call = |id, context| callback.call(&[id, kind.into(), context]);
        event.during(|| threads::with_debugged(&mut [thread], call)) as u8 != 0
    })
}

pub fn offer_breakpoint(address: u64, is_set: bool) -> bool {
    let takes = |it: Handle| it.call(&[address, 1, is_set.into()]) as u8 != 0;
    Event::BreakpointRequest.during(|| Event::BreakpointRequest.callbacks().any(takes))
}

pub extern "C" fn PIN_GetDebugStatus() -> u32 {
    match gdb::address() {
        _ if lock(&MODE).is_enabled && !process::has_started() => DEBUG_STATUS_UNCONNECTABLE,
        Some(_) if gdb::is_connected() => DEBUG_STATUS_CONNECTED,
        Some(_) => DEBUG_STATUS_UNCONNECTED,
        None => DEBUG_STATUS_DISABLED,
    }
}

pub extern "C" fn PIN_GetDebuggerType() -> u32 {
    if gdb::is_connected() { DEBUGGER_TYPE_GDB } else { DEBUGGER_TYPE_UNKNOWN }
}

/// `DEBUG_CONNECTION_INFO`.
#[repr(C)]
pub struct Connection {
    kind: u32,
    stops_at_entry: bool,
    port: i32,
}

pub extern "C" fn PIN_GetDebugConnectionInfo(into: &mut Connection) -> bool {
    let early = lock(&MODE).address().filter(|_| !process::has_started());
    early.map(gdb::listen).transpose().unwrap_or_else(|error| fail!("{error}"));
    let (kind, stops_at_entry) = (DEBUG_CONNECTION_TYPE_TCP_SERVER, lock(&MODE).stops_at_entry);
    gdb::address()
        .map(|it| *into = Connection { kind, stops_at_entry, port: it.port().into() })
        .is_some()
}

/// It is given the start of a `DEBUG_MODE`.
pub extern "C" fn PIN_SetDebugMode(&[kind, options]: &[u32; 2]) -> bool {
    let is_possible = kind != DEBUG_CONNECTION_TYPE_TCP_CLIENT && !process::has_started();
    if is_possible {
        let mut mode = lock(&MODE);
        mode.is_enabled = kind == DEBUG_CONNECTION_TYPE_TCP_SERVER;
        mode.stops_at_entry = options & DEBUG_MODE_OPTION_STOP_AT_ENTRY != 0;
        mode.is_silent = options & DEBUG_MODE_OPTION_SILENT != 0;
        mode.allows_remote = options & DEBUG_MODE_OPTION_ALLOW_REMOTE != 0;
    }
    is_possible
}

pub extern "C" fn PIN_WaitForDebuggerToConnect(milliseconds: u32) -> bool {
    let (start, limit) = (Instant::now(), Duration::from_millis(milliseconds.into()));
    while PIN_GetDebugStatus() == DEBUG_STATUS_UNCONNECTED
        && (limit.is_zero() || start.elapsed() < limit)
    {
        threads::PIN_Sleep(2);
    }
    gdb::is_connected()
}

pub extern "C" fn PIN_IsThreadStoppedInDebugger(id: u32) -> bool {
    gdb::is_stopped() && threads::os_id(id).is_some()
}

pub extern "C" fn cotter_add_interpreter(glue: u64, function: u64, value: u64) -> Handle {
    INTERPRETER_GLUE.store(glue, Relaxed);
    Event::DebuggerCommand.add(function, value)
}

pub extern "C" fn PIN_RemoveDebugInterpreter(function: u64) {
    callbacks::remove(|it| (it.event, it.function) == (Event::DebuggerCommand, function));
}

pub extern "C" fn PIN_AddBreakpointHandler(function: u64, value: u64) -> Handle {
    Event::BreakpointRequest.add(function, value)
}

pub extern "C" fn PIN_RemoveBreakpointHandler(function: u64) {
    callbacks::remove(|it| (it.event, it.function) == (Event::BreakpointRequest, function));
}

pub extern "C" fn PIN_ResetBreakpointAt(address: u64) {
    gdb::return_breakpoint(address);
}

pub extern "C" fn PIN_InterceptDebuggingEvent(kind: u32, function: u64, value: u64) {
    callbacks::remove(|it| it.event == event_of(kind));
    if function != 0 {
        event_of(kind).add(function, value);
    }
}

pub extern "C" fn cotter_application_breakpoint(context: Pointer, waits: bool, message: Text) -> ! {
    leave_for("PIN_ApplicationBreakpoint", context, |thread| {
        if waits && PIN_GetDebugStatus() == DEBUG_STATUS_UNCONNECTED {
            static IS_INVITED: AtomicBool = AtomicBool::new(false);
            if !IS_INVITED.swap(true, Relaxed) {
                invite();
            }
            PIN_WaitForDebuggerToConnect(0);
            IS_INVITED.store(false, Relaxed);
        }
        thread.stop_for_debugger(message.string());
    })
}

pub extern "C" fn cotter_pending_breakpoint(id: u32) -> Text {
    threads::os_id(id).and_then(gdb::pending_stop).map_or(Text::NULL, Text::temporary)
}

pub extern "C" fn cotter_change_pending_breakpoint(id: u32, squashes: bool, message: Text) -> bool {
    threads::os_id(id)
        .is_some_and(|it| gdb::change_pending_stop(it, (!squashes).then(|| message.string())))
}
