//! The oldest way into the kernel for 64-bit programs: the vsyscall page.

use std::sync::LazyLock;

use cotter_x86::Gpr::{Rdi, Rsi, Rsp};
use libc::*;
use rustix::io::Errno;

use super::{Call, Unfinished, sandbox};
use crate::engine::Thread;
use crate::linux::mapping::PAGE;
use crate::linux::memory;
use crate::linux::signal::Fault;

const VSYSCALL_PAGE: u64 = 0xffff_ffff_ff60_0000;

impl Thread {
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
        let call = Call::new(number, &[self.context[Rdi], self.context[Rsi]]);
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
