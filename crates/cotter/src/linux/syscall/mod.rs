//! The guest's system calls. Those that the engine need not see pass through, known or not.

mod clone;
mod descriptors;
mod exec;
mod i386;
mod limits;
mod memory;
mod paths;
mod process;
mod protections;
mod sandbox;
mod signals;
mod tracing;
mod vsyscall;

use cotter_x86::Gpr::{R11, Rax, Rcx};
use libc::*;
use rustix::io::Errno;

pub(super) use exec::read_command;
pub use protections::{granted, let_reading_imply_execution};
pub use sandbox::UserDispatch;

use super::signal::{Action, SigInfo, Stack};
use super::sys;
use crate::SystemCall;
use crate::engine::Thread;
use crate::x86::kernel_call::{self, Progress, Returned};

const SYS_IO_PGETEVENTS: i64 = 333;

/// Why a call has no result to give.
pub enum Unfinished {
    Failed(Errno),
    /// A signal must be delivered first, as if it had come before the instruction.
    NotStarted,
    /// The call is to be made again, with this number, after a signal's handler.
    Rewound(u64),
}

impl From<Errno> for Unfinished {
    fn from(error: Errno) -> Self {
        Self::Failed(error)
    }
}

pub type Outcome = Result<u64, Unfinished>;

#[derive(Clone, Copy)]
pub struct Call {
    pub number: i64,
    pub arguments: [u64; 6],
    /// If it goes to the kernel's 32-bit entry, its number there. Its pointers must then be low.
    number_32: Option<u32>,
}

impl Call {
    fn new(number: i64, given: &[u64]) -> Self {
        let mut arguments = [0; 6];
        arguments[..given.len()].copy_from_slice(given);
        Self { number, arguments, number_32: None }
    }

    fn is_32_bit(&self) -> bool {
        self.number_32.is_some()
    }

    /// The size of the pointers in the structures that it names.
    fn pointer_size(&self) -> usize {
        if self.is_32_bit() { 4 } else { 8 }
    }

    /// The same for the 64-bit entry, which takes pointers to the host's memory.
    fn widened(self) -> Self {
        Self { number_32: None, ..self }
    }
    fn with(mut self, index: usize, argument: u64) -> Self {
        self.arguments[index] = argument;
        self
    }

    /// Makes a call that does not wait for other threads, with no regard to signals.
    fn make_now(&self) -> Result<u64, Errno> {
        // SAFETY: it is the guest's call, and the caller has protected what the host needs.
        unsafe {
            match self.number_32 {
                Some(number) => {
                    sys::decode(kernel_call::immediate_32(number.into(), &self.arguments))
                }
                None => sys::call(self.number, &self.arguments),
            }
        }
    }
}

impl From<Returned> for Outcome {
    fn from(Returned { rax, progress }: Returned) -> Self {
        match progress {
            Progress::Finished => Ok(sys::decode(rax)?),
            Progress::NotStarted => Err(Unfinished::NotStarted),
            Progress::Rewound => Err(Unfinished::Rewound(rax)),
        }
    }
}

impl Thread {
    /// Runs the `syscall` or `int 0x80` instruction at RIP. Returns whether it started.
    pub fn system_call(&mut self, is_32_bit: bool, length: u64) -> bool {
        if self.prepare_for_call().is_err() {
            return false;
        }
        let address = self.context.rip;
        self.os.interrupted = None;
        let original = SystemCall::from_registers(&self.context, is_32_bit);
        if is_32_bit
            && self.answer_for_vdso(&Call::new(original.number, &original.arguments), length)
        {
            return true;
        }
        let mut edited = original;
        self.is_diverted = false;
        self.tell_tool(|tool, thread| tool.system_call_entry(thread, &mut edited));
        if self.is_diverted || self.context.rip != address {
            return false;
        }
        let seen =
            SystemCall::from_registers(&self.context, is_32_bit).with_edits(&original, &edited);
        let call = Call::new(seen.number, &seen.arguments);

        let context = &mut self.context;
        let before = (context[Rcx], context[R11]);
        context.rip += length;
        if !is_32_bit {
            (context[Rcx], context[R11]) = (context.rip, context.flags);
        }
        let vetted = seen.skipped_with().map(|result| Ok(result as u64));
        let outcome = match vetted
            .or_else(|| self.vet(&call, if is_32_bit { sandbox::I386 } else { sandbox::X86_64 }))
        {
            Some(outcome) => outcome,
            None if is_32_bit => self.perform_32(&call),
            None => self.perform(&call),
        };
        let is_interrupted =
            matches!(outcome, Err(Unfinished::NotStarted | Unfinished::Rewound(_)));
        let started = self.complete(outcome);
        if !started {
            (self.context.rip, self.context[Rcx], self.context[R11]) =
                (address, before.0, before.1);
        }
        let given = if is_interrupted { SystemCall::RESTARTING } else { self.context[Rax] as i64 };
        let mut result = given;
        self.context.fit_architecture();
        self.tell_tool(|tool, thread| tool.system_call_exit(thread, &seen, &mut result));
        if result != given && !is_interrupted {
            self.context[Rax] = result as u64;
        }
        if !is_32_bit {
            super::direct_calls::consider(call.number);
        }
        started
    }

    fn complete(&mut self, outcome: Outcome) -> bool {
        self.context[Rax] = match outcome {
            Ok(result) => result,
            Err(Unfinished::Failed(error)) => sys::encode(error),
            Err(Unfinished::NotStarted) => return false,
            Err(Unfinished::Rewound(number)) => {
                self.context.rip -= 2;
                number
            }
        };
        true
    }

    /// Passes a call to the kernel, where it may block.
    fn forward(&mut self, call: &Call) -> Outcome {
        // SAFETY: it is the guest's call, and the caller has protected what the host needs.
        let returned = self.outside_host(|| unsafe {
            match call.number_32 {
                Some(number) => kernel_call::interruptible_32(number.into(), &call.arguments),
                None => kernel_call::interruptible(call.number as u64, &call.arguments),
            }
        });
        match self.process.departure.is_requested() || crate::debugger::is_active() {
            true => self.excuse_interruption(call.number, returned.into()),
            false => returned.into(),
        }
    }

    #[allow(non_upper_case_globals)]
    fn perform(&mut self, call: &Call) -> Outcome {
        self.refuse_reserved_descriptor(call)?;
        let [first, second, third, fourth, _, _] = call.arguments;
        let outcome = match call.number {
            SYS_mmap => self.mmap(call),
            SYS_munmap => self.munmap(call),
            SYS_mprotect | SYS_pkey_mprotect => self.mprotect(call),
            SYS_mremap => self.mremap(call),
            SYS_madvise => self.madvise(call),
            SYS_shmat => self.shmat(call),
            SYS_shmdt => self.shmdt(call),
            SYS_personality => self.personality(call),
            SYS_brk => Ok(self.brk(first)),

            SYS_rt_sigaction => self.sigaction::<Action>(first as i32, second, third, fourth),
            SYS_rt_sigprocmask => self.sigprocmask(first as i32, second, third, fourth),
            SYS_rt_sigreturn => self.pop_frame(),
            SYS_rt_sigtimedwait => self.wait_for_signal::<SigInfo>(call),
            SYS_sigaltstack => self.sigaltstack::<Stack>(first, second),
            SYS_rt_sigsuspend | SYS_ppoll | SYS_pselect6 | SYS_epoll_pwait | SYS_epoll_pwait2
            | SYS_IO_PGETEVENTS | SYS_io_uring_enter => self.wait_with_mask(call),

            SYS_clone | SYS_clone3 | SYS_fork | SYS_vfork => self.clone_task(call),
            SYS_execve | SYS_execveat => self.exec(call),
            SYS_exit => self.exit_thread(first),
            SYS_exit_group => self.exit_process(first),
            SYS_arch_prctl => self.arch_prctl(call),
            SYS_rseq => self.rseq(call),

            SYS_prctl => self.prctl(call),
            SYS_ptrace => self.ptrace(call),
            SYS_seccomp => self.seccomp(call),
            SYS_getrlimit | SYS_setrlimit | SYS_prlimit64 => self.resource_limit(call),

            SYS_close => {
                super::images::announce(|_| true);
                self.forward(call)
            }
            SYS_close_range => self.close_range(call),
            SYS_dup2 | SYS_dup3 => self.duplicate_onto(call, second as i32),
            SYS_fcntl if matches!(second as i32, F_DUPFD | F_DUPFD_CLOEXEC) => {
                self.duplicate_onto(call, third as i32)
            }
            SYS_getdents | SYS_getdents64 => self.list_directory(call),
            _ => self.forward_with_path(call),
        };
        if let Ok(result) = outcome {
            self.keep_distance(call, result);
        }
        outcome
    }
}
