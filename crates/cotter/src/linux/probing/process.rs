//! Forks and exits of a process that runs natively.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::io::Errno;

use super::worker::{ClosedBorder, Worker};
use super::{sites, tool};
use crate::engine::{Process, Seat, as_tool, engine, exclusively, flush_tool_output};
use crate::linux::descriptors::Role;
use crate::linux::{attach, libc_gate, sys, tool_descriptors};
use crate::{Exit, Fork};

/// How long a fork or an exit waits for other threads to leave the tool's code. They may never.
const PATIENCE: Duration = Duration::from_millis(20);

/// Another process that finds this is the child of a `vfork`, or of a fork that no probe has seen.
static PID: AtomicU64 = AtomicU64::new(0);

pub fn note_pid() {
    PID.store(sys::pid(), Relaxed);
}

pub fn is_own() -> bool {
    PID.load(Relaxed) == sys::pid()
}

/// The calling process, if the tool knows of it.
pub fn own() -> Option<Arc<Process>> {
    Seat::current_process().filter(|_| is_own())
}

pub fn fork(make: impl Fn() -> Result<u64, Errno>) -> Result<u64, Errno> {
    let (parent, worker) = (Seat::current_process().expect("it has started"), Worker::current());
    tool().fork(Fork::Before);
    flush_tool_output();
    let border = ClosedBorder::new();
    border.threads_in_host(PATIENCE);
    let result = border.fork(worker, || exclusively(|| libc_gate::fork_with(&make)));
    if result != Ok(0) {
        tool().fork(Fork::InParent(result.ok().map(|pid| pid as u32)));
        return result;
    }
    note_pid();
    tool_descriptors::survive_fork();
    let child = parent.child(Arc::clone(&parent.actions), false);
    Seat::set_owner(&child);
    // The visitor waits for the end of the process that it has attached to, and of no other.
    drop(child.descriptors.take(Role::Visitor));
    let is_let_go = attach::is_visit() && !engine().settings.follow;
    is_let_go.then(|| sites::all().remove_all());
    tool().fork(Fork::InChild);
    if is_let_go {
        attach::close_descriptors(&child.descriptors);
    }
    result
}

/// Ends the run for the tool. No other thread comes to the tool's code while the result is kept.
pub fn wind_up(process: &Process, exit: Exit) -> ClosedBorder {
    as_tool(|| engine().tool.about_to_exit(exit));
    let border = ClosedBorder::new();
    border.threads_in_host(PATIENCE);
    // The probes stay, since an `exec` may yet fail.
    crate::images().iter().for_each(|it| tool().image_unloaded(it));
    process.report(exit);
    border
}

/// The calling thread is about to end the process.
pub fn end(status: u8) {
    if let Some(process) = own() {
        process.enter_callers_folder();
        std::mem::forget(wind_up(&process, Exit::Status(status)));
    }
}

pub fn exit(status: u8) -> ! {
    end(status);
    sys::exit_process(status.into())
}
