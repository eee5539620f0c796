//! The older ways into the kernel: `int 0x80` and the vsyscall page.

use std::sync::LazyLock;

use cotter_x86::Gpr::{Rdi, Rsi, Rsp};
use libc::*;
use rustix::io::Errno;

use super::{Call, Outcome, Unfinished, sandbox};
use crate::engine::Thread;
use crate::linux::mapping::PAGE;
use crate::linux::memory;
use crate::linux::signal::Fault;
use crate::message::fatal;
use crate::x86::kernel_call;

const VSYSCALL_PAGE: u64 = 0xffff_ffff_ff60_0000;

/// The 32-bit calls that the engine must see, and that work as these 64-bit ones do.
const EQUIVALENTS: [(i64, i64); 14] = [
    (1, SYS_exit),
    (2, SYS_fork),
    (6, SYS_close),
    (45, SYS_brk),
    (63, SYS_dup2),
    (91, SYS_munmap),
    (125, SYS_mprotect),
    (175, SYS_rt_sigprocmask),
    (179, SYS_rt_sigsuspend),
    (190, SYS_vfork),
    (219, SYS_madvise),
    (252, SYS_exit_group),
    (330, SYS_dup3),
    (436, SYS_close_range),
];
const EXECVE: i64 = 11;
const MMAP2: i64 = 192;
/// These would start threads or handlers behind the engine's back: `signal`, `sigaction`, `clone`,
/// `clone3`, both kinds of `sigreturn`, `rt_sigaction`, `sigaltstack` and `execveat`.
const UNSUPPORTED: [i64; 9] = [48, 67, 120, 435, 119, 173, 174, 186, 358];

impl Thread {
    pub(super) fn perform_32(&mut self, call: &Call) -> Outcome {
        let as_64 = |number| Call { number, ..*call };
        let outcome = match EQUIVALENTS.iter().find(|pair| pair.0 == call.number) {
            Some(&(_, number)) => self.perform(&as_64(number)),
            None if call.number == EXECVE => self.exec(&as_64(SYS_execve), 4),
            None if call.number == MMAP2 => {
                let [.., flags, _, page] = call.arguments;
                self.perform(
                    &as_64(SYS_mmap).with(3, flags | MAP_32BIT as u64).with(5, page * PAGE),
                )
            }
            None if UNSUPPORTED.contains(&call.number) => {
                fatal!(
                    "the program makes 32-bit system call {}, which is not supported",
                    call.number
                )
            }
            // SAFETY: it is the guest's call, and none that concerns the host.
            None => self
                .outside_host(|| unsafe {
                    kernel_call::interruptible_32(call.number as u64, &call.arguments)
                })
                .into(),
        };
        outcome.map_err(|why| match why {
            Unfinished::Rewound(_) => Unfinished::Rewound(call.number as u64),
            why => why,
        })
    }

    /// There is no code at RIP. That is a fault, unless the kernel would emulate a call there.
    pub fn fetch_failed(&mut self, fault: Fault) {
        static HAS_PAGE: LazyLock<bool> = LazyLock::new(|| {
            std::fs::read("/proc/self/maps").is_ok_and(|maps| maps.ends_with(b"[vsyscall]\n"))
        });
        let offset = self.context.rip.wrapping_sub(VSYSCALL_PAGE);
        if offset >= PAGE || !*HAS_PAGE {
            self.raise(fault);
        } else if self.vsyscall(offset).is_none() {
            self.raise(Fault::bad_frame());
        }
    }

    fn vsyscall(&mut self, offset: u64) -> Option<()> {
        let calls = [SYS_gettimeofday, SYS_time, SYS_getcpu];
        let number = *calls.get(offset as usize / 1024).filter(|_| offset.is_multiple_of(1024))?;
        let caller = memory::read(self.context[Rsp]).ok()?;
        let call = Call { number, arguments: [self.context[Rdi], self.context[Rsi], 0, 0, 0, 0] };
        match self.vet(&call, sandbox::X86_64).unwrap_or_else(|| Ok(call.make_now()?)) {
            Err(Unfinished::Failed(Errno::FAULT)) => return None,
            outcome => {
                if self.complete(outcome) {
                    self.context.rip = caller;
                    self.context[Rsp] += 8;
                }
            }
        }
        Some(())
    }
}
