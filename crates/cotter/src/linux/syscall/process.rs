//! Calls that end a thread or process, or set a thread's own state.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use rustix::io::Errno;

use super::{Call, Outcome};
use crate::Exit;
use crate::engine::{Thread, engine, lock};
use crate::linux::memory;
use crate::linux::signal::SignalSet;
use crate::x86::{features, frame_image, kernel_call};

const ARCH_SET_GS: u32 = 0x1001;
const ARCH_SET_FS: u32 = 0x1002;
const ARCH_GET_FS: u32 = 0x1003;
const ARCH_GET_GS: u32 = 0x1004;
const ARCH_REQ_XCOMP_PERM: u32 = 0x1023;
const ARCH_SHSTK_ENABLE: u32 = 0x5001;
const RSEQ_FLAG_UNREGISTER: u64 = 1;

impl Thread {
    pub(super) fn exit_thread(&mut self, status: u64) -> Outcome {
        self.block_for_now(SignalSet::ASYNCHRONOUS)?;
        self.end_thread(Exit::Status(status as u8), status)
    }

    /// Signals must be blocked. If this is the last thread, the process ends as `exit` says.
    pub(in crate::linux) fn end_thread(&mut self, exit: Exit, status: u64) -> ! {
        if self.process.live_threads.fetch_sub(1, AcqRel) == 1 {
            match exit {
                Exit::Signal(signal) => self.die(signal),
                // The host's own thread would keep the process alive.
                _ if crate::linux::attach::is_visit() => self.exit_now(status as u8),
                _ => self.wind_up(exit),
            }
        } else {
            self.end_for_tool(exit);
            self.end_thread_locals();
            crate::linux::sys::block_all_signals();
            lock(&self.process.vacancies).add(self.seat);
            self.leave_host_for_good();
        }
        kernel_call::exit(libc::SYS_exit, status, &self.seat.vacant)
    }

    pub(super) fn exit_process(&mut self, status: u64) -> Outcome {
        self.block_for_now(SignalSet::ASYNCHRONOUS)?;
        self.exit_now(status as u8)
    }

    pub fn exit_now(&mut self, status: u8) -> ! {
        self.wind_up(Exit::Status(status));
        kernel_call::exit(libc::SYS_exit_group, status.into(), &self.seat.vacant)
    }

    pub(super) fn arch_prctl(&mut self, call: &Call) -> Outcome {
        let [request, value, ..] = call.arguments;
        match request as u32 {
            ARCH_SET_GS..=ARCH_GET_GS if call.is_32_bit() => return Err(Errno::INVAL.into()),
            ARCH_SET_FS | ARCH_SET_GS if (value as i64) < 0 || !features::is_canonical(value) => {
                return Err(Errno::PERM.into());
            }
            ARCH_SET_FS => self.context.fs_base = value,
            ARCH_SET_GS => self.context.gs_base = value,
            ARCH_GET_FS => memory::write(value, self.context.fs_base)?,
            ARCH_GET_GS => memory::write(value, self.context.gs_base)?,
            ARCH_REQ_XCOMP_PERM => {
                self.forward(call)?;
                frame_image::TILES_PERMITTED.store(true, Relaxed);
            }
            // Cached code returns to other places than it was called from.
            ARCH_SHSTK_ENABLE => return Err(Errno::OPNOTSUPP.into()),
            _ => return self.forward(call),
        }
        Ok(0)
    }

    pub(super) fn rseq(&mut self, call: &Call) -> Outcome {
        let [area, _, flags, signature, ..] = call.arguments;
        self.forward(call)?;
        self.set_rseq_area((flags & RSEQ_FLAG_UNREGISTER == 0).then_some(area));
        engine().space().rseq_signatures.insert(signature as u32);
        Ok(0)
    }
}
