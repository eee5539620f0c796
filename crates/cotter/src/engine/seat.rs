//! The memory and host state that a guest thread borrows for its lifetime.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use cotter_x86::slots::TALLIES;
use rustix::io::Errno;

use super::gate::Phase;
use super::{Hooks, Process, Thread, lock, tallies};
use crate::linux::host_tls::HostTls;
use crate::linux::layout;
use crate::linux::mapping::{Mapping, PAGE};
use crate::linux::seccomp::Seccomp;
use crate::x86::Local;

/// A function with a large frame would step over a single page.
const GUARD_BYTES: u64 = 256 << 10;
/// Enough to read debug information for the backtrace of a crash.
const SIGNAL_STACK_BYTES: u64 = 512 << 10;

/// Every seat of this address space.
static SEATS: Mutex<Vec<&'static Seat>> = Mutex::new(Vec::new());
/// The process whose address space this is. It is read under libc's locks, so it has none of its own.
static OWNER: AtomicPtr<Arc<Process>> = AtomicPtr::new(std::ptr::null_mut());
/// Those left by processes that shared the address space and have ended.
static UNOWNED: Mutex<Vacancies> = Mutex::new(Vacancies(VecDeque::new()));

fn owner() -> Option<Arc<Process>> {
    // SAFETY: what it has pointed to is never freed.
    unsafe { OWNER.load(Acquire).as_ref() }.cloned()
}

/// Seats are reused and never freed, so a seat's tallies add up over all threads that had it.
pub struct Seat {
    /// A guard, the engine's stack, the signal stack, and the memory at the GS base.
    memory: Mapping,
    tls: OnceLock<HostTls>,
    process: Mutex<Option<Arc<Process>>>,
    pub(super) phase: Phase,
    /// Set by its thread's last instructions.
    pub vacant: AtomicBool,
    pub seccomp: Seccomp,
    /// The kernel's ids of its thread's process, and of the thread.
    pub pid: AtomicU64,
    pub tid: AtomicU64,
    /// A thread never unwinds, so the next to take the seat frees it.
    occupant: AtomicPtr<Thread>,
}

/// Seats whose threads have ended or are about to, oldest first.
#[derive(Default)]
pub struct Vacancies(VecDeque<&'static Seat>);

impl Vacancies {
    pub fn add(&mut self, seat: &'static Seat) {
        self.0.push_back(seat);
    }

    fn take(&mut self) -> Option<&'static Seat> {
        self.0.pop_front_if(|seat| seat.vacant.load(Acquire))
    }
}

impl Seat {
    /// Finds or makes a seat for a new thread of `process`.
    pub fn take(process: &Arc<Process>, tool: &dyn Hooks) -> Result<&'static Self, Errno> {
        let reused = lock(&process.vacancies).take().or_else(|| lock(&UNOWNED).take());
        let seat = reused.map_or_else(|| Self::create(tool.state_bytes()), Ok)?;
        seat.vacant.store(false, Relaxed);
        seat.assign(process);
        Ok(seat)
    }

    fn create(state_bytes: usize) -> Result<&'static Self, Errno> {
        let stacks = GUARD_BYTES + layout::stack_size() + SIGNAL_STACK_BYTES;
        let fixed = stacks as usize + Self::state_offset();
        let memory =
            Mapping::for_host(fixed + state_bytes.next_multiple_of(PAGE as usize), PAGE as usize)?;
        memory.guard_start(GUARD_BYTES)?;
        let seat = Box::leak(Box::new(Self {
            memory,
            tls: OnceLock::new(),
            process: Mutex::default(),
            phase: Phase::default(),
            vacant: AtomicBool::new(false),
            seccomp: Seccomp::default(),
            pid: AtomicU64::new(0),
            tid: AtomicU64::new(0),
            occupant: AtomicPtr::default(),
        }));
        lock(&SEATS).push(seat);
        Ok(seat)
    }

    pub fn all() -> Vec<&'static Self> {
        lock(&SEATS).clone()
    }

    /// Whether no thread is in the host any more, or is on its last instructions there.
    pub fn have_all_left() -> bool {
        let has_left = |seat: &&Self| {
            seat.vacant.load(Acquire) && !crate::linux::sys::thread_exists(seat.tid.load(Relaxed))
        };
        crate::linux::sys::await_briefly(|| Self::all().iter().all(has_left))
    }

    pub fn all_of(process: &Arc<Process>) -> Vec<&'static Self> {
        let belongs = |seat: &&Self| {
            lock(&seat.process).as_ref().is_some_and(|own| Arc::ptr_eq(own, process))
        };
        lock(&SEATS).iter().copied().filter(belongs).collect()
    }

    /// The calling thread has it.
    pub fn note_ids(&self) {
        self.pid.store(crate::linux::sys::pid(), Release);
        self.tid.store(crate::linux::sys::tid(), Release);
    }

    /// That of the running thread with this id, if it is in this address space.
    pub fn of_thread(tid: u64) -> Option<&'static Self> {
        Self::all()
            .into_iter()
            .find(|seat| seat.tid.load(Acquire) == tid && !seat.vacant.load(Acquire))
    }

    pub fn process(&self) -> Option<Arc<Process>> {
        lock(&self.process).clone()
    }

    /// The process that the calling thread works for, once there is one.
    pub fn current_process() -> Option<Arc<Process>> {
        match Local::current().seat.get() {
            Some(seat) => seat.process(),
            None => owner(),
        }
    }

    /// Makes `process` the one that the tool's own threads work for.
    pub fn set_owner(process: &Arc<Process>) {
        OWNER.store(Box::leak(Box::new(Arc::clone(process))), Release);
    }

    /// The thread that has the seat, or had it last.
    ///
    /// # Safety
    /// That must be the calling thread, in the tool's code, or else one that is stopped.
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn occupant(&self) -> Option<&'static mut Thread> {
        // SAFETY: it is freed only once the seat is taken again, and the caller has it alone.
        unsafe { self.occupant.load(Relaxed).as_mut() }
    }

    fn assign(&self, process: &Arc<Process>) {
        *lock(&self.process) = Some(Arc::clone(process));
    }

    /// Offers the seat, once vacant, to other processes in the address space: its own is ending.
    pub fn release(&'static self) {
        let owner = owner().filter(|_| !super::engine().tool.spans_exec());
        lock(&self.process).clone_from(&owner);
        match owner {
            // To this tool the process was a thread, so its counts are the owner's.
            Some(owner) => lock(&owner.vacancies).add(self),
            None => {
                self.clear_tallies();
                lock(&UNOWNED).add(self);
            }
        }
    }

    /// In the child of a fork, makes this the only seat, with nothing counted yet.
    pub fn survive_fork(&'static self, process: &Arc<Process>) {
        *lock(&SEATS) = vec![self];
        *lock(&UNOWNED) = Vacancies::default();
        self.assign(process);
        Self::set_owner(process);
        self.clear_tallies();
    }

    fn clear_tallies(&self) {
        self.memory.discard(self.local_address() + TALLIES as u64..self.state_address());
    }

    /// The tool's state follows the tallies, so that cached code reaches it with no register.
    pub fn state_offset() -> usize {
        (TALLIES + 8 * *tallies::CAPACITY).next_multiple_of(PAGE as usize)
    }

    pub(super) fn state_address(&self) -> u64 {
        self.local_address() + Self::state_offset() as u64
    }

    pub fn searches(&self) -> u64 {
        let address = self.local_address() as usize + std::mem::offset_of!(Local, searches);
        // SAFETY: the word is in the mapping, and is atomic.
        unsafe { &*(address as *const AtomicU64) }.load(Relaxed)
    }

    pub fn tallies(&self) -> &[AtomicU64] {
        let start = self.local_address() + TALLIES as u64;
        // SAFETY: the mapping has this room, and cached code writes it in whole, aligned words.
        unsafe { std::slice::from_raw_parts(start as *const AtomicU64, *tallies::CAPACITY) }
    }

    fn stack(&self) -> std::ops::Range<u64> {
        self.guard().end..self.guard().end + layout::stack_size()
    }

    /// What a thread runs into when it overflows the engine's stack.
    pub fn guard(&self) -> std::ops::Range<u64> {
        self.memory.start()..self.memory.start() + GUARD_BYTES
    }

    /// Where the engine's stack starts. Host TLS, if the seat has made any, lies above.
    pub fn stack_top(&self) -> u64 {
        self.tls.get().and_then(HostTls::stack_top).unwrap_or(self.stack().end)
    }

    pub fn signal_stack(&self) -> std::ops::Range<u64> {
        self.stack().end..self.local_address()
    }

    fn local_address(&self) -> u64 {
        self.stack().end + SIGNAL_STACK_BYTES
    }

    /// Gives the seat the TLS of the calling thread, which must be the host's first.
    pub fn adopt_first_tls(&self) {
        self.tls.get_or_init(HostTls::of_first_thread);
    }

    pub fn tls(&self) -> Option<&HostTls> {
        self.tls.get()
    }

    /// Gives the seat host TLS if it has none. Its stack must be unused.
    pub fn provide_tls(&self) -> Result<&HostTls, Errno> {
        match self.tls.get() {
            Some(tls) => Ok(tls),
            None => HostTls::create(self.stack()).map(|tls| self.tls.get_or_init(|| tls)),
        }
    }

    /// Seats the thread that `make` builds around the seat's local memory. The caller must have
    /// just taken the seat.
    #[allow(clippy::mut_from_ref)]
    pub(super) fn occupy(
        &'static self,
        make: impl FnOnce(&'static Local) -> Thread,
    ) -> &'static mut Thread {
        // SAFETY: the mapping has room and is never freed, and a seat has one thread at a time.
        let local = unsafe { Local::at(self.local_address()) };
        local.seat.set(Some(self));
        let thread = Box::into_raw(Box::new(make(local)));
        let former = self.occupant.swap(thread, Relaxed);
        // SAFETY: both come from boxes, and the former thread has ended.
        unsafe {
            drop((!former.is_null()).then(|| Box::from_raw(former)));
            &mut *thread
        }
    }
}
