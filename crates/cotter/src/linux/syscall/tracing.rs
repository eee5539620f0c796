//! A program that uses `ptrace`, which would show it the engine's state.
//!
//! A child that it traces is let go. A thread that shares its memory, as a leak checker stops them, is
//! shown with the program's registers.

use std::os::unix::fs::MetadataExt;

use cotter_x86::Gpr::*;
use rustix::io::Errno;

use super::{Call, Outcome, Unfinished};
use crate::engine::{Seat, Thread};
use crate::linux::loader::Refusal;
use crate::linux::status::Status;
use crate::linux::{attach, memory, sys};
use crate::message::notice;

/// Whether the tracer, if there is one, runs under the same tool. Any other is the user's own.
pub fn is_traced_by_program() -> bool {
    let file = |task: &str| {
        std::fs::metadata(format!("/proc/{task}/exe")).map(|it| (it.dev(), it.ino())).ok()
    };
    let tracer = Status::of("thread-self").map_or(0, |status| status.number("TracerPid"));
    tracer != 0 && file(&tracer.to_string()) == file("self")
}

const NT_PRSTATUS: u64 = 1;

impl Thread {
    pub(super) fn ptrace(&mut self, call: &Call) -> Outcome {
        let [request, tid, kind, data, ..] = call.arguments;
        match (request as u32, Seat::of_thread(tid).filter(|_| !call.is_32_bit())) {
            // The child of a `vfork` can only be let go at its `exec`.
            (libc::PTRACE_TRACEME, _) if !self.process.is_lodger => self.ask_to_be_traced(call),
            (libc::PTRACE_ATTACH | libc::PTRACE_INTERRUPT, Some(seat)) => {
                self.stop_neighbour(call, seat)
            }
            (libc::PTRACE_GETREGS, Some(seat)) => self.show_registers(call, seat, data),
            (libc::PTRACE_GETREGSET, Some(seat)) if kind == NT_PRSTATUS => {
                match memory::read::<[u64; 2]>(data)? {
                    [start, size] if size >= size_of::<Listed>() as u64 => {
                        self.show_registers(call, seat, start)
                    }
                    _ => self.forward(call),
                }
            }
            _ => self.forward(call),
        }
    }

    fn ask_to_be_traced(&mut self, call: &Call) -> Outcome {
        attach::detach();
        if !self.must_depart() {
            return self.forward(call);
        }
        notice!("{} runs natively from here: {}", self.process.program.display(), Refusal::Traced);
        Err(Unfinished::NotStarted)
    }

    /// It must stop where its state is exact, and where it holds no lock that the tracer will need.
    fn stop_neighbour(&mut self, call: &Call, seat: &Seat) -> Outcome {
        let process = seat.process().ok_or(Errno::SRCH)?;
        if !process.try_stop(Some(self.seat)) {
            return Err(Unfinished::NotStarted);
        }
        let result = call.make_now();
        let runs = || {
            Status::of(call.arguments[1]).is_some_and(|it| ["R", "S"].contains(&it.word("State")))
        };
        sys::await_briefly(|| result.is_err() || !runs());
        process.resume();
        Ok(result?)
    }

    fn show_registers(&mut self, call: &Call, seat: &Seat, address: u64) -> Outcome {
        let result = self.forward(call)?;
        // SAFETY: the call succeeds only for a thread that is stopped.
        let Some(Self { context, .. }) = (unsafe { seat.occupant() }) else { return Ok(result) };
        let mut listed: Listed = memory::read(address)?;
        let order = [R15, R14, R13, R12, Rbp, Rbx, R11, R10, R9, R8, Rax, Rcx, Rdx, Rsi, Rdi];
        listed.iter_mut().zip(order).for_each(|(word, register)| *word = context[register]);
        for (index, value) in [
            (libc::RIP, context.rip),
            (libc::EFLAGS, context.flags),
            (libc::RSP, context[Rsp]),
            (libc::FS_BASE, context.fs_base),
            (libc::GS_BASE, context.gs_base),
        ] {
            listed[index as usize] = value;
        }
        Ok(memory::write(address, listed).map(|()| result)?)
    }
}

/// The kernel's `user_regs_struct`.
type Listed = [u64; 27];
