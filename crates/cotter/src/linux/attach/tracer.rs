//! Stopping, reading and redirecting a process's threads, with `ptrace`.

use std::ops::Range;

use bytemuck::Pod;
use libc::{PTRACE_GETREGS, PTRACE_SETREGS, PTRACE_SYSCALL, user_regs_struct};
use linux_raw_sys::ptrace::{PTRACE_GET_RSEQ_CONFIGURATION, PTRACE_GETSIGMASK, PTRACE_SETSIGMASK};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::Restart;
use super::obstacle::Obstacle;
use crate::linux::signal::SignalSet;
use crate::linux::sys::{self, address_of};
use crate::x86::{Local, flag};

const CODE_SEGMENT_64: u64 = 0x33;
/// How a stop at a system call shows, with `PTRACE_O_TRACESYSGOOD`.
const SYSCALL_TRAP: i32 = libc::SIGTRAP | 0x80;

/// A thread as it was found. Its vector registers stay in the processor.
#[derive(Clone, Serialize, Deserialize)]
pub struct Captured {
    pub tid: u32,
    pub gprs: [u64; 16],
    pub rip: u64,
    pub flags: u64,
    pub segment_bases: [u64; 2],
    pub mask: SignalSet,
    /// Its rseq area and signature.
    pub rseq: Option<(u64, u32)>,
    pub restart: Option<Restart>,
}

/// Where a thread is to go on, in the host.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Berth {
    pub rip: u64,
    pub stack: u64,
    pub fs_base: u64,
}

pub enum Stop {
    SystemCall,
    /// It has made the thread with this id.
    Cloned(u32),
    /// The tracer has asked for it, or the thread is new.
    Interrupted,
    /// By job control.
    Suspended,
    Signal(i32),
    Gone,
}

/// A thread that this process traces. It goes on when this is dropped.
pub struct Tracee {
    pub tid: u32,
}

impl Tracee {
    fn request(&self, request: u32, address: u64, data: u64) -> Result<u64, Errno> {
        // SAFETY: each caller passes pointers to what its request takes.
        unsafe { sys::call(libc::SYS_ptrace, &[request.into(), self.tid.into(), address, data]) }
    }

    /// Starts to stop a thread.
    fn seize(tid: u32) -> Result<Self, Errno> {
        let tracee = std::mem::ManuallyDrop::new(Self { tid });
        tracee.request(libc::PTRACE_SEIZE, 0, libc::PTRACE_O_TRACESYSGOOD as u64)?;
        // If it has just ended, the wait for it says so.
        let _ = tracee.request(libc::PTRACE_INTERRUPT, 0, 0);
        Ok(Self { tid })
    }

    pub fn wait(&self) -> Stop {
        let mut status = 0i32;
        let arguments = [self.tid.into(), &raw mut status as u64, libc::__WALL as u64, 0];
        // SAFETY: the pointer is valid.
        let waited =
            rustix::io::retry_on_intr(|| unsafe { sys::call(libc::SYS_wait4, &arguments) });
        if waited.is_err() || !libc::WIFSTOPPED(status) {
            return Stop::Gone;
        }
        match (status >> 16, libc::WSTOPSIG(status)) {
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Interrupted,
            (libc::PTRACE_EVENT_STOP, _) => Stop::Suspended,
            (libc::PTRACE_EVENT_CLONE, _) => {
                let mut child = 0u64;
                let _ = self.request(libc::PTRACE_GETEVENTMSG, 0, &raw mut child as u64);
                Stop::Cloned(child as u32)
            }
            (_, SYSCALL_TRAP) => Stop::SystemCall,
            (_, signal) => Stop::Signal(signal),
        }
    }

    /// Returns whether it is still there.
    fn await_interruption(&self) -> Result<bool, Obstacle> {
        loop {
            match self.wait() {
                Stop::Gone => return Ok(false),
                Stop::Suspended => return Err(Obstacle::Stopped),
                // It stops again at the start of the handler.
                Stop::Signal(signal) => {
                    let _ = self.request(libc::PTRACE_INTERRUPT, 0, 0);
                    let _ = self.request(libc::PTRACE_CONT, 0, signal as u64);
                }
                _ => return Ok(true),
            }
        }
    }

    pub fn run_to_system_call(&self) -> Stop {
        self.request(PTRACE_SYSCALL, 0, 0).map_or(Stop::Gone, |_| self.wait())
    }

    /// Makes the threads that it starts begin stopped, and traced.
    pub fn trace_clones(&self, traces: bool) -> Result<(), Errno> {
        let options =
            libc::PTRACE_O_TRACESYSGOOD | if traces { libc::PTRACE_O_TRACECLONE } else { 0 };
        self.request(libc::PTRACE_SETOPTIONS, 0, options as u64).map(drop)
    }

    pub fn registers(&self) -> Result<user_regs_struct, Errno> {
        // SAFETY: it is all plain numbers.
        let mut registers: user_regs_struct = unsafe { std::mem::zeroed() };
        self.request(PTRACE_GETREGS, 0, &raw mut registers as u64).map(|_| registers)
    }

    pub fn set_registers(&self, registers: &user_regs_struct) -> Result<(), Errno> {
        self.request(PTRACE_SETREGS, 0, address_of(registers)).map(drop)
    }

    /// In a call such as `sigsuspend`, it is the mask that the thread gets back afterwards.
    pub fn mask(&self) -> Result<SignalSet, Errno> {
        let mut mask = SignalSet::EMPTY;
        self.request(PTRACE_GETSIGMASK, 8, &raw mut mask as u64).map(|_| mask)
    }

    pub fn set_mask(&self, mask: SignalSet) -> Result<(), Errno> {
        self.request(PTRACE_SETSIGMASK, 8, address_of(&mask)).map(drop)
    }

    fn transfer(&self, number: i64, address: u64, local: u64, length: usize) -> Result<(), Errno> {
        let [local, remote] = [[local, length as u64], [address, length as u64]];
        let arguments = [self.tid.into(), address_of(&local), 1, address_of(&remote), 1, 0];
        // SAFETY: the callers' buffers have this length.
        let done = unsafe { sys::call(number, &arguments) }?;
        if done == length as u64 { Ok(()) } else { Err(Errno::FAULT) }
    }

    pub fn read_bytes(&self, address: u64, into: &mut [u8]) -> Result<(), Errno> {
        self.transfer(libc::SYS_process_vm_readv, address, into.as_mut_ptr() as u64, into.len())
    }

    pub fn read<T: Pod>(&self, address: u64) -> Result<T, Errno> {
        let mut value = T::zeroed();
        self.read_bytes(address, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        self.transfer(libc::SYS_process_vm_writev, address, bytes.as_ptr() as u64, bytes.len())
    }

    pub fn rseq(&self) -> Option<(u64, u32)> {
        let mut found = [0u64; 3];
        self.request(PTRACE_GET_RSEQ_CONFIGURATION, 24, found.as_mut_ptr() as u64).ok()?;
        (found[0] != 0).then_some((found[0], (found[1] >> 32) as u32))
    }

    /// Makes the stop leave no trace, should the thread just go on. The kernel would fail some calls
    /// with `EINTR`, and would not abort a restartable sequence that the thread is moved out of.
    fn smooth_over(&self) -> Result<user_regs_struct, Errno> {
        let mut registers = self.registers()?;
        if registers.rax == sys::encode(Errno::INTR) && Restart::suits(registers.orig_rax as i64) {
            registers.rax = Restart::UnlessHandled.code();
        }
        let section = self.rseq().and_then(|(area, _)| self.read::<u64>(area + 8).ok());
        if let Some([_, start, length, abort]) =
            section.and_then(|it| self.read::<[u64; 4]>(it).ok())
            && registers.rip.wrapping_sub(start) < length
        {
            registers.rip = abort;
        }
        self.set_registers(&registers).map(|()| registers)
    }

    /// Whether it belongs to a host, be it one of the program's threads or one of the tool's.
    fn is_cotters(&self, registers: &user_regs_struct) -> bool {
        let this = registers.gs_base.wrapping_add(std::mem::offset_of!(Local, slots.this) as u64);
        self.read(this) == Ok(registers.gs_base)
    }

    pub fn capture(&self) -> Result<Captured, Errno> {
        let it = self.registers()?;
        let restart = Restart::from_code(it.rax).filter(|_| it.orig_rax as i64 >= 0);
        let (rax, rip) =
            if restart.is_some() { (it.orig_rax, it.rip - 2) } else { (it.rax, it.rip) };
        Ok(Captured {
            tid: self.tid,
            gprs: [
                rax, it.rcx, it.rdx, it.rbx, it.rsp, it.rbp, it.rsi, it.rdi, it.r8, it.r9, it.r10,
                it.r11, it.r12, it.r13, it.r14, it.r15,
            ],
            rip,
            flags: it.eflags & !flag::RESUME,
            segment_bases: [it.fs_base, it.gs_base],
            mask: self.mask()?,
            rseq: self.rseq(),
            restart,
        })
    }

    /// Makes it go on at `berth`, with all signals blocked.
    pub fn redirect(&self, berth: Berth) -> Result<(), Errno> {
        let registers = user_regs_struct {
            rip: berth.rip,
            rsp: berth.stack,
            fs_base: berth.fs_base,
            eflags: flag::FIXED,
            orig_rax: u64::MAX,
            ..self.registers()?
        };
        self.set_mask(SignalSet::ALL)?;
        self.set_registers(&registers)
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        let _ = self.request(libc::PTRACE_DETACH, 0, 0);
    }
}

/// The threads of a process, the first one first.
pub fn threads_of(pid: u32) -> Vec<u32> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Which threads to stop.
pub struct Selection<'a> {
    pub pid: u32,
    /// The threads that the host has of its own, or `None` if the process should have no host.
    pub host_threads: Option<&'a [u32]>,
    /// Code that no thread may be in, and that each soon leaves.
    pub unsettled: Range<u64>,
}

impl Selection<'_> {
    /// Stops one thread. `None` means that it has ended, or is the host's.
    pub fn stop(&self, tid: u32) -> Result<Option<Tracee>, Obstacle> {
        self.seize(tid)?.map_or(Ok(None), |tracee| self.settle(tracee))
    }

    fn seize(&self, tid: u32) -> Result<Option<Tracee>, Obstacle> {
        match Tracee::seize(tid) {
            Ok(tracee) => Ok(Some(tracee)),
            Err(error) => Obstacle::of_thread(self.pid, tid, error).map_or(Ok(None), Err),
        }
    }

    fn settle(&self, tracee: Tracee) -> Result<Option<Tracee>, Obstacle> {
        if !tracee.await_interruption()? {
            return Ok(None);
        }
        let Ok(registers) = tracee.smooth_over() else { return Ok(None) };
        if registers.cs != CODE_SEGMENT_64 {
            Err(Obstacle::ThirtyTwoBit)
        } else if self.unsettled.contains(&registers.rip) {
            let tid = tracee.tid;
            drop(tracee);
            std::thread::sleep(std::time::Duration::from_micros(100));
            self.stop(tid)
        } else if tracee.is_cotters(&registers) {
            self.host_threads.map(|_| None).ok_or(Obstacle::UnderCotter)
        } else {
            Ok(Some(tracee))
        }
    }

    /// Stops all threads but `passed`, and those that they start meanwhile.
    pub fn stop_all(&self, passed: &[u32]) -> Result<Vec<Tracee>, Obstacle> {
        let mut seen = std::collections::BTreeSet::from_iter(passed.iter().copied());
        seen.extend(self.host_threads.unwrap_or_default());
        let mut stopped = Vec::new();
        loop {
            let new: Vec<_> =
                threads_of(self.pid).into_iter().filter(|&it| seen.insert(it)).collect();
            if new.is_empty() {
                return if stopped.is_empty() { Err(Obstacle::Missing) } else { Ok(stopped) };
            }
            // A thread can be let go only once it has stopped, so an obstacle must not cut this short.
            let seized: Vec<_> = new.into_iter().map(|tid| self.seize(tid)).collect();
            let settle = |it: Result<Option<_>, _>| it?.map_or(Ok(None), |it| self.settle(it));
            for outcome in seized.into_iter().map(settle).collect::<Vec<_>>() {
                stopped.extend(outcome?);
            }
        }
    }
}
