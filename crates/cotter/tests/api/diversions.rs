//! Events that change the program's course, and a tool that spans `exec`.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cotter::Gpr::{Rax, Rdi};
use cotter::{
    Counter, Delivery, Exec, Image, ImageRole, Report, Signal, SystemCall, Thread, Tool, arg, raw,
};

use crate::support::{NOTES, Suite, listing, note, write_notes};

pub fn add(suite: &mut Suite) {
    suite.case(
        "diversions",
        Diversions::default,
        "fault at 8, read -512, read 1, restored, 2 calls",
    );
}

#[derive(Default)]
struct Diversions {
    calls: Counter,
    has_read: AtomicBool,
}

fn is_one_byte_read(call: &SystemCall) -> bool {
    call.number == libc::SYS_read && call.arguments[2] == 1
}

impl Tool for Diversions {
    type State = ();
    const SPANS_EXEC: bool = true;

    fn image_loaded(&self, image: &Image) {
        if image.role() == ImageRole::Program {
            let abandoned = listing::<Self>(image, "abandoned");
            abandoned.instructions().next().unwrap().add(&self.calls, 1);
            abandoned.entry().call(arg::Thread, |thread| {
                thread[Rdi] += 1;
                // SAFETY: this is an inserted call, and holds nothing.
                unsafe { raw::abandon_routine() }
            });
        }
    }

    fn signal(&self, thread: &mut Thread<Self>, signal: &Signal) -> Delivery {
        let Some(address) = signal.fault_address() else { return Delivery::Deliver };
        note!("fault at {address}");
        let past_the_load = thread.rip() + 3;
        thread.set_rip(past_the_load);
        thread[Rax] = 55;
        Delivery::Discard
    }

    fn system_call_entry(&self, thread: &mut Thread<Self>, call: &mut SystemCall) {
        if call.number == libc::SYS_getpgrp {
            let next = thread.rip() + 2;
            thread.set_rip(next);
        }
        if is_one_byte_read(call) && !self.has_read.swap(true, Relaxed) {
            // SAFETY: it touches no memory.
            unsafe { libc::raise(libc::SIGUSR1) };
        }
    }

    fn system_call_exit(&self, _: &mut Thread<Self>, call: &SystemCall, result: &mut i64) {
        if is_one_byte_read(call) {
            note!("read {result}");
        }
    }

    fn exec(&self, exec: &mut Exec) {
        exec.follow = exec.path() != "/bin/echo";
    }

    fn save(&self) -> Vec<u8> {
        NOTES.lock().unwrap().join(", ").into()
    }

    fn restore(&self, saved: &[u8]) {
        note!("{}, restored", String::from_utf8_lossy(saved));
    }

    fn finish(&self, report: &mut Report) -> io::Result<()> {
        note!("{} calls", self.calls.get());
        write_notes(report)
    }
}
