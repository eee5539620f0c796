//! A program that traces another, as a debugger does. It would find the engine's state there, so the
//! other is let go.

use std::os::unix::fs::MetadataExt;

use super::{Call, Outcome, Unfinished};
use crate::engine::Thread;
use crate::linux::attach;
use crate::linux::loader::Refusal;
use crate::linux::status::Status;
use crate::message::notice;

/// Whether the tracer, if there is one, runs under the same tool. Any other is the user's own.
pub fn is_traced_by_program() -> bool {
    let file = |task: &str| {
        std::fs::metadata(format!("/proc/{task}/exe")).map(|it| (it.dev(), it.ino())).ok()
    };
    let tracer = Status::of("thread-self").map_or(0, |status| status.number("TracerPid"));
    tracer != 0 && file(&tracer.to_string()) == file("self")
}

impl Thread {
    pub(super) fn ptrace(&mut self, call: &Call) -> Outcome {
        // The child of a `vfork` can only be let go at its `exec`.
        if call.arguments[0] == libc::PTRACE_TRACEME.into() && !self.process.is_lodger {
            attach::detach();
            if self.must_depart() {
                notice!(
                    "{} runs natively from here: {}",
                    self.process.program.display(),
                    Refusal::Traced
                );
                return Err(Unfinished::NotStarted);
            }
        }
        self.forward(call)
    }
}
