//! Telling the tool that a thread or a process starts or ends.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Acquire;

use super::{Process, Seat, Thread, as_tool, engine, lock};
use crate::linux::{images, output, sys, thread_locals};
use crate::{Exit, Report};

/// How many thread numbers have been given out, and those of them that are free again.
static NUMBERS: Mutex<(u64, BTreeSet<u64>)> = Mutex::new((0, BTreeSet::new()));

/// Empties the buffers of Rust's and C's standard output, which a raw exit would lose.
pub fn flush_tool_output() {
    let _ = std::io::stdout().flush();
    // SAFETY: a null stream means all of them.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

impl Thread {
    /// Gives the thread the lowest free number, so that tools can index arrays with it.
    pub fn take_number(&self) {
        let (issued, free) = &mut *lock(&NUMBERS);
        self.local.slots.thread_id.set(free.pop_first().unwrap_or(*issued));
        *issued = (*issued).max(self.local.slots.thread_id.get() + 1);
        self.local.slots.tool_registers.iter().for_each(|register| register.set(0));
        self.local.slots.tool_state.set(0);
    }

    pub fn free_number(local: &crate::x86::Local) {
        lock(&NUMBERS).1.insert(local.slots.thread_id.get());
    }

    pub fn start_for_tool(&mut self) {
        self.make_state();
        self.tell_tool(|tool, thread| tool.thread_start(thread));
    }

    fn make_state(&self) {
        let state = self.seat.state_address();
        // SAFETY: the seat has this room for its thread's state.
        as_tool(|| unsafe { engine().tool.make_state(state) });
        self.local.slots.tool_state.set(state);
    }

    /// The caller may be another thread, if this one is stopped.
    pub fn end_for_tool(&mut self, exit: Exit) {
        let state = self.local.slots.tool_state.get();
        if state != 0 {
            as_tool(|| crate::api::drain_buffers(self));
            self.local.slots.tool_state.set(0);
            // SAFETY: the state has just left its slot.
            self.tell_tool(|tool, thread| unsafe { tool.thread_end(thread, state, exit) });
            Self::free_number(self.local);
            self.note_end();
        }
    }

    /// The last of the tool's code that this thread runs, before the next one gets its TLS.
    pub fn end_thread_locals(&self) {
        // The child of a `vfork` has its parent's.
        if self.seat.tls().is_some_and(|own| own.fs_base == crate::x86::fs_base()) {
            // SAFETY: the thread returns to none of the tool's frames.
            as_tool(|| unsafe { thread_locals::renew() });
        }
    }

    /// The threads of the process that have started and not ended, this one included.
    ///
    /// # Safety
    /// The others must be stopped, and stay so while these are in use.
    pub unsafe fn all_of(process: &std::sync::Arc<Process>) -> Vec<&'static mut Self> {
        let seats = Seat::all_of(process).into_iter().filter(|seat| !seat.vacant.load(Acquire));
        // SAFETY: the caller says that they are stopped.
        let mut threads: Vec<_> = seats.filter_map(|seat| unsafe { seat.occupant() }).collect();
        threads.retain(|thread| thread.local.slots.tool_state.get() != 0);
        threads.sort_by_key(|thread| thread.local.slots.thread_id.get());
        threads
    }

    /// Stops the other threads, and ends them all for the tool. Signals must be blocked.
    pub fn end_program(&mut self, exit: Exit) {
        if !self.process.is_lodger {
            if crate::debugger::is_active() {
                self.outside_host(|| crate::debugger::end(exit));
            }
            as_tool(|| engine().tool.about_to_exit(exit));
        }
        self.stop_others();
        // SAFETY: they have just been stopped.
        unsafe { Self::all_of(&self.process) }
            .into_iter()
            .for_each(|thread| thread.end_for_tool(exit));
        if !self.process.is_lodger {
            self.process.close_program(exit);
        }
    }

    /// Ends the program and reports. The caller must then end the process.
    pub fn wind_up(&mut self, exit: Exit) {
        // The tool may still read guest memory that is not there.
        sys::set_signal_mask(crate::linux::signal::SignalSet::ASYNCHRONOUS);
        self.end_program(exit);
        // A core dump must go to the program's own folder.
        if matches!(exit, Exit::Status(_)) {
            self.process.enter_callers_folder();
        }
        self.process.report(exit);
        if self.os.frees_own_seat {
            self.end_thread_locals();
        }
        sys::block_all_signals();
        if self.os.frees_own_seat {
            self.seat.release();
        }
        self.leave_host_for_good();
    }

    /// After an `exec` that failed although the tool had been told of the end.
    pub fn restart_for_tool(&mut self) {
        for seat in
            Seat::all_of(&self.process).into_iter().filter(|seat| !seat.vacant.load(Acquire))
        {
            // SAFETY: the threads are still stopped.
            if let Some(thread) = unsafe { seat.occupant() } {
                thread.take_number();
                thread.make_state();
            }
        }
    }
}

impl Process {
    /// Whether the tool takes this for a process. The child of a `vfork` shares the tool's memory,
    /// so to a tool that knows nothing of that it is one more thread.
    fn is_process_for_tool(&self) -> bool {
        !self.is_lodger || engine().tool.spans_exec()
    }

    /// Ends the images for the tool, once the threads have ended.
    pub fn close_program(&self, exit: Exit) {
        let unloaded = images::unload(&(0..u64::MAX));
        if exit != Exit::Detach {
            // The kernel frees them sooner.
            std::mem::forget(unloaded);
        }
        super::stats::print(&self.program);
    }

    /// Lets the tool write its report, once the program has ended.
    pub fn report(&self, exit: Exit) {
        let (engine, process) = (engine(), self);
        if (process.is_first || engine.settings.follow) && self.is_process_for_tool() {
            let _room = lock(&process.limits).lift();
            let mut report = Report::new(engine.settings.format, exit, process.program.clone());
            let finished = as_tool(|| engine.tool.finish(&mut report));
            flush_tool_output();
            output::write(process, &engine.settings.output, report.bytes());
            if let Err(error) = finished {
                crate::message::notice!("the tool could not finish: {error}");
            }
        }
    }
}
