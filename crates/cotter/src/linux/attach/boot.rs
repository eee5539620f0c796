//! Starting a host on a new thread of another process.
//!
//! The thread is traced until the host is ready. Its loader and runtime take the process for their
//! own, so the calls with which they would harm it are changed on their way.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use libc::*;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, Resource, Rlimit};

use super::landing::LANDING_ROOM;
use super::obstacle::Obstacle;
use super::tracer::{Berth, Selection, Stop, Tracee};
use crate::engine::overlap;
use crate::linux::loader::{Executable, Stack};
use crate::linux::mapping::{HOST_AREA_BELOW, HOST_AREA_BYTES, PAGE};
use crate::linux::signal::SignalSet;
use crate::linux::{maps, sys, tool_descriptors};

/// The number of a call that does not exist, by which a host says that it is ready.
pub const READY: i64 = 0x00c0_77e5;

/// The first of the places for a host, clear of where the kernel puts programs and libraries.
const FIRST_PLACE: u64 = 0x6800_0000_0000;
const PLACE_BYTES: u64 = 256 << 30;
const STACK_BYTES: u64 = 8 << 20;

/// Where a host's program goes, and so all of its memory.
#[derive(Clone, Copy)]
pub struct Place(u64);

impl Place {
    fn find(mapped: &[maps::Entry]) -> Option<Self> {
        let places = (0..64).map(|index| Self(FIRST_PLACE + index * PLACE_BYTES));
        places.into_iter().find(|place| {
            let (landings, whole) = (place.landings(), place.landings().start..place.area().end);
            let is_landing =
                |it: &maps::Entry| it.region.executable && landings.contains(&it.range.start);
            mapped.iter().all(|it| !overlap(&it.range, &whole) || is_landing(it))
        })
    }

    fn area(self) -> Range<u64> {
        self.0 - HOST_AREA_BELOW..self.0 + HOST_AREA_BYTES
    }

    /// Where an earlier host may have left the code that its threads went back by.
    fn landings(self) -> Range<u64> {
        self.area().start - LANDING_ROOM..self.0 - HOST_AREA_BELOW / 2
    }
}

pub struct Boot {
    pid: u32,
    thread: Tracee,
    /// The address of a `syscall` instruction.
    gate: u64,
    place: Place,
    /// Where the next mapping goes.
    free: u64,
    /// The descriptors that the process had before.
    earlier: BTreeSet<RawFd>,
}

fn descriptors_of(pid: u32) -> BTreeSet<RawFd> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Has a stopped thread make a call. Returns the result, and the thread that the call has made.
fn call_in(thread: &Tracee, gate: u64, number: i64, given: &[u64]) -> Result<u64, Errno> {
    let mut arguments = [0; 6];
    arguments[..given.len()].copy_from_slice(given);
    let [rdi, rsi, rdx, r10, r8, r9] = arguments;
    let (rip, rax, orig_rax, eflags) = (gate, number as u64, u64::MAX, crate::x86::flag::FIXED);
    thread.set_registers(&user_regs_struct {
        rip,
        rax,
        orig_rax,
        eflags,
        rdi,
        rsi,
        rdx,
        r10,
        r8,
        r9,
        ..thread.registers()?
    })?;
    let (mut stops, mut child) = (0, None);
    while stops < 2 {
        match thread.run_to_system_call() {
            Stop::SystemCall => stops += 1,
            // Its id may be another in the process's own namespace.
            Stop::Cloned(tid) => child = Some(tid.into()),
            Stop::Gone => return Err(Errno::SRCH),
            _ => {}
        }
    }
    sys::decode(thread.registers()?.rax).map(|result| child.unwrap_or(result))
}

impl Boot {
    /// Adds a thread to the process, which is held up only for that one call.
    pub fn begin(pid: u32) -> Result<Self, Obstacle> {
        let everywhere = FIRST_PLACE - HOST_AREA_BELOW - LANDING_ROOM..FIRST_PLACE;
        let first = Selection { pid, host_threads: None, unsettled: everywhere }.stop(pid)?;
        let first = first.ok_or(Obstacle::Missing)?;
        let mapped = maps::read(pid)?;
        let place = Place::find(&mapped).ok_or(Errno::NOMEM)?;
        let vdso = mapped.iter().find(|it| it.name.as_os_str() == "[vdso]").ok_or(Errno::NOSYS)?;
        let mut code = vec![0; vdso.range.clone().count()];
        first.read_bytes(vdso.range.start, &mut code)?;
        let offset = cotter_x86::patch::find_system_call(&code).ok_or(Errno::NOSYS)?;
        let gate = vdso.range.start + offset as u64;

        // It has a working folder of its own.
        let flags = CLONE_VM | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM;
        let (registers, mask) = (first.registers()?, first.mask()?);
        first.trace_clones(true)?;
        first.set_mask(SignalSet::ALL)?;
        let made = call_in(&first, gate, SYS_clone, &[flags as u64]);
        first.set_registers(&registers)?;
        first.set_mask(mask)?;
        let thread = Tracee { tid: made? as u32 };
        thread.wait();
        let boot = Self { pid, thread, gate, place, free: place.0, earlier: BTreeSet::new() };
        boot.thread.trace_clones(false)?;
        drop(first);
        boot.grow_descriptor_table();
        Ok(boot)
    }

    pub fn tid(&self) -> u32 {
        self.thread.tid
    }

    fn call(&self, number: i64, arguments: &[u64]) -> Result<u64, Errno> {
        call_in(&self.thread, self.gate, number, arguments)
    }

    /// With several threads that takes the kernel many milliseconds, which should pass while they run.
    fn grow_descriptor_table(&self) {
        let Some(pid) = Pid::from_raw(self.pid as i32) else { return };
        let mut limit = rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the pointer is valid.
        unsafe { prlimit(self.pid as i32, RLIMIT_NOFILE, std::ptr::null(), &raw mut limit) };
        let lifted = Rlimit { current: Some(limit.rlim_max), maximum: Some(limit.rlim_max) };
        let Ok(own) = rustix::process::prlimit(Some(pid), Resource::Nofile, lifted) else { return };
        let highest = tool_descriptors::floor_under(limit.rlim_max) as u64;
        let copy =
            |&fd: &RawFd| self.call(SYS_fcntl, &[fd as u64, F_DUPFD_CLOEXEC as u64, highest]).ok();
        descriptors_of(self.pid)
            .iter()
            .find_map(copy)
            .inspect(|&fd| _ = self.call(SYS_close, &[fd]));
        let _ = rustix::process::prlimit(Some(pid), Resource::Nofile, own);
    }

    /// Stops the process's own threads.
    pub fn stop_others(&mut self) -> Result<Vec<Tracee>, Obstacle> {
        let all = Selection { pid: self.pid, host_threads: None, unsettled: self.place.landings() };
        let threads = all.stop_all(&[self.tid()])?;
        self.earlier = descriptors_of(self.pid);
        Ok(threads)
    }

    fn reserve(&mut self, size: u64) -> u64 {
        let start = self.free;
        self.free = (start + size + PAGE).next_multiple_of(16 * PAGE);
        start
    }

    fn map(
        &self,
        range: &Range<u64>,
        protection: u64,
        file: Option<(RawFd, u64)>,
    ) -> Result<(), Errno> {
        let flags = MAP_PRIVATE | MAP_FIXED | if file.is_some() { 0 } else { MAP_ANONYMOUS };
        let (fd, offset) = file.unwrap_or((-1, 0));
        let size = range.end - range.start;
        self.call(SYS_mmap, &[range.start, size, protection, flags as u64, fd as u64, offset])
            .map(drop)
    }

    /// Opens a socket to the process, and gives it copies of `files`. Returns the socket, and the
    /// numbers that the other end and the files have there. `scratch` is a page of its memory.
    fn connect(&self, files: &[RawFd], scratch: u64) -> Result<(UnixStream, Vec<RawFd>), Obstacle> {
        let kind = (SOCK_STREAM | SOCK_CLOEXEC) as u64;
        self.call(SYS_socketpair, &[AF_UNIX as u64, kind, 0, scratch])?;
        let [far, near] = self.thread.read::<[RawFd; 2]>(scratch)?;
        let process = Pid::from_raw(self.pid as i32).ok_or(Errno::SRCH)?;
        let process = rustix::process::pidfd_open(process, PidfdFlags::empty())?;
        let socket = rustix::process::pidfd_getfd(process, near, PidfdGetfdFlags::empty())?;
        self.call(SYS_close, &[near as u64])?;
        send_descriptors(&socket, files)?;

        let (byte, vector, control) = (scratch + 64, scratch + 72, scratch + 128);
        let header = [0, 0, vector, 1, control, 256, 0, 0, 0, byte, 1];
        self.thread.write(scratch, bytemuck::cast_slice(&header))?;
        self.call(SYS_recvmsg, &[far as u64, scratch, MSG_CMSG_CLOEXEC as u64])?;
        let mut numbers = vec![far; 1 + files.len()];
        if self.thread.read::<u64>(control)? != 16 + 4 * files.len() as u64 {
            return Err(Errno::MFILE.into());
        }
        self.thread.read_bytes(control + 16, bytemuck::cast_slice_mut(&mut numbers[1..]))?;
        // The program may have closed its standard descriptors, which the host would then take these for.
        for fd in numbers.iter_mut().filter(|fd| **fd <= 2) {
            let copy = self.call(SYS_fcntl, &[*fd as u64, F_DUPFD_CLOEXEC as u64, 3])?;
            self.call(SYS_close, &[std::mem::replace(fd, copy as RawFd) as u64])?;
        }
        Ok((socket.into(), numbers))
    }

    /// Returns what was added to the file's addresses.
    fn map_file(&mut self, file: &Executable, fd: RawFd) -> Result<u64, Errno> {
        let bias = self.reserve(file.span().end);
        for piece in file.pieces(bias) {
            self.map(&piece.pages, piece.protection, piece.offset.map(|offset| (fd, offset)))?;
            self.thread.write(piece.cleared.start, &vec![0; piece.cleared.count()])?;
        }
        Ok(bias)
    }

    /// Loads this very program into the process, with copies of `files`. Returns as [`Self::connect`].
    /// `environment` is given the number of the socket.
    pub fn load(
        &mut self,
        files: &[RawFd],
        environment: impl FnOnce(RawFd) -> Vec<CString>,
    ) -> Result<(UnixStream, Vec<RawFd>), Obstacle> {
        let unfit = |refusal| Obstacle::Failed(format!("Cotter cannot load itself: {refusal}"));
        let program = Executable::parse(File::open("/proc/self/exe")?.into()).map_err(unfit)?;
        let loader = program.open_interpreter().map_err(unfit)?.filter(|_| program.is_relocatable);
        let loader =
            loader.ok_or_else(|| Obstacle::Failed("the tool must be built as a PIE".into()))?;

        let landings = self.place.landings();
        self.call(SYS_munmap, &[landings.start, landings.end - landings.start])?;
        let stack = self.place.0 - 2 * STACK_BYTES..self.place.0 - STACK_BYTES;
        self.map(&stack, (PROT_READ | PROT_WRITE) as u64, None)?;
        let images = [program.file.as_raw_fd(), loader.file.as_raw_fd()];
        let (socket, mut numbers) = self.connect(&[files, &images].concat(), stack.start)?;
        let images = numbers.split_off(1 + files.len());
        let (bias, loader_base) =
            (self.map_file(&program, images[0])?, self.map_file(&loader, images[1])?);
        images.into_iter().try_for_each(|fd| self.call(SYS_close, &[fd as u64]).map(drop))?;

        let theirs = std::fs::read(format!("/proc/{}/auxv", self.pid))?;
        let theirs: Vec<[u64; 2]> = bytemuck::pod_collect_to_vec(&theirs);
        let vdso = theirs.iter().find(|it| it[0] == AT_SYSINFO_EHDR).map_or(0, |it| it[1]);
        let arguments: Vec<_> = std::env::args_os().map(crate::linux::launch::c_string).collect();
        let mut words =
            Stack::new(stack.end, |address, bytes: &[u8]| self.thread.write(address, bytes));
        let start =
            words.build(c"cotter", &arguments, &environment(numbers[0]), |kind, value| {
                Ok(match kind {
                    AT_PHDR => program.headers_at(bias),
                    AT_BASE => loader_base,
                    AT_ENTRY => program.entry + bias,
                    AT_SYSINFO_EHDR => vdso,
                    _ => value,
                })
            })?;
        self.thread.redirect(Berth {
            rip: loader.entry + loader_base,
            stack: start.pointer,
            fs_base: 0,
        })?;
        // The loader takes this for a function to call at exit.
        self.thread.set_registers(&user_regs_struct { rdx: 0, ..self.thread.registers()? })?;
        Ok((socket, numbers))
    }

    /// Gives the host's thread a working folder, which the process need not be allowed to enter.
    pub fn enter_folder(&self, folder: RawFd) -> Result<(), Errno> {
        let registers = self.thread.registers()?;
        let _ = self.call(SYS_fchdir, &[folder as u64]);
        self.thread.set_registers(&registers)
    }

    /// Runs the host until it is ready. What it writes to descriptors 1 and 2 goes to `outputs`.
    pub fn run(&mut self, outputs: [RawFd; 2]) -> Result<(), Obstacle> {
        let failed = |how: String| Obstacle::Failed(format!("the tool {how} as it started there"));
        loop {
            match self.thread.run_to_system_call() {
                Stop::SystemCall => {}
                Stop::Signal(signal) => return Err(failed(format!("got signal {signal}"))),
                Stop::Gone => return Err(Obstacle::Missing),
                _ => continue,
            }
            let asked = self.thread.registers()?;
            let (number, mut made) = (asked.orig_rax as i64, asked);
            #[allow(non_upper_case_globals)]
            match number {
                SYS_mmap if asked.rdi == 0 => made.rdi = self.reserve(asked.rsi),
                // The break, the handlers and the program's standard files are the program's.
                SYS_brk => made.rdi = 0,
                SYS_rt_sigaction => made.rsi = 0,
                SYS_write | SYS_writev if (1..=2).contains(&asked.rdi) => {
                    made.rdi = outputs[asked.rdi as usize - 1] as u64
                }
                SYS_exit | SYS_exit_group | SYS_tgkill | SYS_execve => made.orig_rax = u64::MAX,
                _ => {}
            }
            self.thread.set_registers(&made)?;
            self.thread.run_to_system_call();
            let after = self.thread.registers()?;
            self.thread.set_registers(&user_regs_struct {
                rdi: asked.rdi,
                rsi: asked.rsi,
                ..after
            })?;
            match number {
                READY => return Ok(()),
                _ if made.orig_rax == u64::MAX => return Err(failed("ended".into())),
                _ => {}
            }
        }
    }

    /// Takes all that has been put in the process out again.
    pub fn abandon(self, has_stopped_others: bool) {
        if has_stopped_others {
            for &fd in descriptors_of(self.pid).difference(&self.earlier) {
                let _ = self.call(SYS_close, &[fd as u64]);
            }
        }
        // Threads that the tool has started would have nothing left to run.
        let area = self.place.area();
        if self.has_own_threads() {
            let _ = self.call(SYS_set_tid_address, &[0]);
        } else {
            self.thread.rseq().inspect(|&(area, signature)| {
                let _ = self.call(SYS_rseq, &[area, 32, 1, signature.into()]);
            });
            let _ = self.call(SYS_munmap, &[area.start, area.end - area.start]);
        }
        let _ = self.call(SYS_exit, &[0]);
    }

    fn has_own_threads(&self) -> bool {
        let is_untraced =
            |tid: u32| Tracee::registers(&std::mem::ManuallyDrop::new(Tracee { tid })).is_err();
        self.free != self.place.0
            && super::tracer::threads_of(self.pid).into_iter().any(is_untraced)
    }
}

fn send_descriptors(socket: &OwnedFd, files: &[RawFd]) -> Result<usize, Errno> {
    use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
    let files: Vec<_> = files.iter().map(|&fd| crate::linux::descriptors::borrow(fd)).collect();
    let mut space = [std::mem::MaybeUninit::uninit(); 256];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    sendmsg(socket, &[std::io::IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)
}
