//! The GDB that [`Options::gdb`](crate::Options::gdb) serves.
//!
//! A tool answers `monitor` commands in [`Tool::debugger_command`](crate::Tool::debugger_command), and
//! stops the program with [`Thread::stop_for_debugger`](crate::Thread::stop_for_debugger).

use std::net::SocketAddr;

use crate::debugger;

/// Why a thread has stopped, for [`Tool::debugger_stop`](crate::Tool::debugger_stop).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// At a breakpoint of GDB's.
    Breakpoint,
    /// After one instruction.
    Step,
    /// For another thread's sake, or for Ctrl-C.
    Interruption,
}

/// Listens now, so that [`address`] is known before the program starts. [`Options::gdb`](crate::Options::gdb)
/// must be set all the same.
pub fn listen(address: SocketAddr) -> std::io::Result<()> {
    debugger::listen(address).map_err(std::io::Error::other)
}

/// Where GDB can connect, once the program is being started.
pub fn address() -> Option<SocketAddr> {
    debugger::address()
}

/// Whether a GDB is connected.
pub fn is_connected() -> bool {
    debugger::is_connected()
}

/// Whether GDB has the program stopped.
pub fn is_stopped() -> bool {
    debugger::is_stopped()
}

/// GDB takes one stop at a time. This is the message of one that the tool has asked for in the thread
/// with this [id](crate::StoppedThread::os_id), and that GDB has yet to hear of.
pub fn pending_stop(os_id: u32) -> Option<String> {
    debugger::edit_pending_stop(os_id, |message| Some(message.clone()))
}

/// Gives a [pending](pending_stop) stop another message, or drops it. Returns whether there was one.
pub fn change_pending_stop(os_id: u32, message: Option<String>) -> bool {
    debugger::edit_pending_stop(os_id, |_| message).is_some()
}

/// Makes Cotter stop at a breakpoint that the tool has [taken](crate::Tool::debugger_breakpoint).
pub fn return_breakpoint(address: u64) {
    debugger::reclaim_breakpoint(address);
}
