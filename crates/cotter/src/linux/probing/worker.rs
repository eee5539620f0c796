//! The host's TLS and stack for a thread that runs natively.
//!
//! Threads start and end unseen, so each is known by its id, and gets a worker when it first comes
//! to the host. Until it has switched to that, the code here must not allocate or touch TLS.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::thread::futex;

use super::process;
use crate::engine::lock;
use crate::linux::host_tls::HostTls;
use crate::linux::mapping::{Mapping, PAGE};
use crate::linux::signal::SignalSet;
use crate::linux::{layout, sys, thread_locals};
use crate::message::fatal;
use crate::x86::{Local, bridge, fs_base};

/// Thread ids have 22 bits.
const ROW: usize = 1 << 11;
const GUARD_BYTES: u64 = 64 << 10;
/// How many workers a new thread looks at for one whose thread has ended.
const LOOKS: usize = 4;

type Row = [AtomicPtr<Worker>; ROW];

static BY_THREAD: [OnceLock<Box<Row>>; ROW] = [const { OnceLock::new() }; _];
static ALL: Mutex<VecDeque<&'static Worker>> = Mutex::new(VecDeque::new());
/// What a new thread borrows, to make its own with.
static FIRST: OnceLock<Worker> = OnceLock::new();
static IS_FIRST_TAKEN: AtomicBool = AtomicBool::new(false);
/// The id of the thread that has closed the border between the worlds, or zero.
static BORDER: AtomicU32 = AtomicU32::new(0);

pub struct Worker {
    tls: HostTls,
    tid: AtomicU32,
    is_in_host: AtomicBool,
    /// An address just below the frames that it had when it came to the host.
    entry_stack: AtomicU64,
    host_gs_base: Cell<u64>,
    guest_bases: Cell<[u64; 2]>,
    /// The program's handlers need its TLS, so signals wait while the thread is in the host.
    guest_mask: Cell<SignalSet>,
    is_stack_taken: Cell<bool>,
    /// Its TLS has the values of a thread that has ended.
    is_handed_on: Cell<bool>,
    /// The frame through which an unwinder reaches the caller of the innermost probe, or zero.
    pub frame: Cell<u64>,
}

// SAFETY: only a worker's own thread uses its cells.
unsafe impl Sync for Worker {}

pub fn prepare() {
    let mask = sys::block_all_signals();
    FIRST.get_or_init(Worker::new);
    sys::set_signal_mask(mask);
}

fn slot(tid: u32) -> Option<&'static AtomicPtr<Worker>> {
    Some(&BY_THREAD[tid as usize / ROW].get()?[tid as usize % ROW])
}

/// Who keeps the thread `own` from crossing. The child of a `vfork` is never kept, since its parent
/// cannot be stopped until it has left.
fn barrier(own: u32) -> Option<u32> {
    Some(BORDER.load(SeqCst)).filter(|&closer| closer != 0 && closer != own && process::is_own())
}

fn await_open_border(own: u32) {
    while let Some(closer) = barrier(own) {
        let _ = futex::wait(&BORDER, futex::Flags::PRIVATE, closer, None);
    }
}

impl Worker {
    fn new() -> Self {
        let make = || -> Result<_, Errno> {
            let memory =
                Mapping::for_host((GUARD_BYTES + layout::stack_size()) as usize, PAGE as usize)?;
            memory.guard_start(GUARD_BYTES)?;
            let memory = std::mem::ManuallyDrop::new(memory).range();
            HostTls::create(memory.start + GUARD_BYTES..memory.end)
        };
        let tls = make().unwrap_or_else(|error| {
            fatal!("cannot prepare a thread for the tool: {}", sys::describe(error))
        });
        Self {
            tls,
            tid: AtomicU32::new(0),
            is_in_host: AtomicBool::new(false),
            entry_stack: AtomicU64::new(0),
            host_gs_base: Cell::new(0),
            guest_bases: Cell::new([0; 2]),
            guest_mask: Cell::new(SignalSet::EMPTY),
            is_stack_taken: Cell::new(false),
            is_handed_on: Cell::new(false),
            frame: Cell::new(0),
        }
    }

    /// The calling thread's, if it has one.
    pub fn find() -> Option<&'static Self> {
        // SAFETY: workers are never freed.
        unsafe { slot(sys::tid() as u32)?.load(Acquire).as_ref() }
    }

    pub fn current() -> &'static Self {
        Self::find().unwrap_or_else(|| {
            let mask = sys::block_all_signals();
            // A handler may have come first.
            let worker = Self::find().unwrap_or_else(Self::assign);
            sys::set_signal_mask(mask);
            worker
        })
    }

    /// It never waits at the border with the first worker taken.
    fn assign() -> &'static Self {
        let (first, tid) = (FIRST.get().expect("probe mode has started"), sys::tid() as u32);
        loop {
            await_open_border(tid);
            if !IS_FIRST_TAKEN.swap(true, Acquire) {
                first.tid.store(tid, SeqCst);
                if first.try_to_enter() {
                    break;
                }
                IS_FIRST_TAKEN.store(false, Release);
            }
            rustix::thread::sched_yield();
        }
        first.tls.claim();
        let mut found = first;
        first.run(true, &mut || {
            let abandoned = Self::take_abandoned().inspect(|it| it.is_handed_on.set(true));
            found = abandoned.unwrap_or_else(|| Box::leak(Box::new(Self::new())));
            found.claim();
            found.entry_stack.store(first.entry_stack.load(Relaxed), Relaxed);
            lock(&ALL).push_back(found);
        });
        first.switch_to_program();
        IS_FIRST_TAKEN.store(false, Release);
        await_open_border(tid);
        found
    }

    fn take_abandoned() -> Option<&'static Self> {
        let mut all = lock(&ALL);
        (0..LOOKS.min(all.len())).find_map(|_| {
            all.rotate_left(1);
            all.pop_back_if(|it| !sys::task_exists(it.tid.load(Relaxed).into()))
        })
    }

    /// Makes it the calling thread's, which must be in the host.
    fn claim(&'static self) {
        let (tid, this) = (sys::tid() as u32, std::ptr::from_ref(self).cast_mut());
        let former = slot(self.tid.swap(tid, SeqCst));
        former.map(|slot| slot.compare_exchange(this, std::ptr::null_mut(), Release, Relaxed));
        BY_THREAD[tid as usize / ROW]
            .get_or_init(|| Box::new([const { AtomicPtr::new(std::ptr::null_mut()) }; _]));
        slot(tid).expect("its row is there").store(this, Release);
        self.is_stack_taken.set(self.is_active());
        self.tls.claim();
    }

    /// Whether the calling thread is in the host by way of this worker.
    pub fn is_active(&self) -> bool {
        fs_base() == self.tls.fs_base
    }

    pub fn guest_mask(&self) -> SignalSet {
        self.guest_mask.get()
    }

    /// A thread is marked before it looks at the border, and whoever closes that looks at the marks
    /// afterwards, so one of the two always notices the other.
    fn try_to_enter(&self) -> bool {
        let tid = self.tid.load(Relaxed);
        self.entry_stack.store(sys::address_of(&tid), Relaxed);
        self.is_in_host.store(true, SeqCst);
        if barrier(tid).is_some() {
            self.is_in_host.store(false, SeqCst);
            return false;
        }
        self.guest_bases.set(bridge::segment_bases());
        // SAFETY: the callers run the host's code next, and this function uses TLS only in a call.
        unsafe {
            bridge::set_segment_bases([self.tls.fs_base, self.host_gs_base.get()]);
            if self.host_gs_base.get() == 0 {
                bridge::on_stack(None, &mut Local::install_spare);
                self.host_gs_base.set(bridge::segment_bases()[1]);
            }
            if self.is_handed_on.replace(false) {
                bridge::on_stack(None, &mut || {
                    thread_locals::renew();
                    Local::install_spare();
                });
            }
        }
        true
    }

    fn enter(&self) {
        self.guest_mask.set(sys::block_all_signals());
        while !self.try_to_enter() {
            await_open_border(self.tid.load(Relaxed));
        }
    }

    fn switch_to_program(&self) {
        // SAFETY: the callers go on to the program's code.
        unsafe { bridge::set_segment_bases(self.guest_bases.get()) };
        self.is_in_host.store(false, SeqCst);
    }

    fn leave(&self) {
        self.switch_to_program();
        await_open_border(self.tid.load(Relaxed));
        sys::set_signal_mask(self.guest_mask.get());
    }

    /// Does `work` in the host, from either world, and if it can on the worker's own stack.
    pub fn run(&self, wants_stack: bool, work: &mut dyn FnMut()) {
        let crosses = !self.is_active();
        crosses.then(|| self.enter());
        let stack =
            self.tls.stack_top().filter(|_| wants_stack && !self.is_stack_taken.replace(true));
        // SAFETY: the stack has just been taken.
        unsafe { bridge::on_stack(stack, work) };
        stack.inspect(|_| self.is_stack_taken.set(false));
        crosses.then(|| self.leave());
    }

    /// From the host, does `work` in the program's world. It may never return.
    pub fn step_out(&self, work: impl FnOnce()) {
        let frame = self.frame.get();
        self.leave();
        work();
        self.enter();
        self.frame.set(frame);
    }

    /// The thread is about to leave this address space, which a parent may go on with.
    pub fn abandon_during<T>(&self, exec: impl FnOnce() -> T) -> T {
        self.is_in_host.store(false, SeqCst);
        self.is_stack_taken.set(false);
        let failure = exec();
        self.is_stack_taken.set(true);
        self.is_in_host.store(true, SeqCst);
        failure
    }
}

/// Where the program's frames start, for each of `threads` that is in the host or waiting to leave it.
pub fn stacks_of(threads: &[u32]) -> Vec<u64> {
    let all = lock(&ALL);
    let theirs =
        all.iter().copied().chain(FIRST.get()).filter(|it| threads.contains(&it.tid.load(SeqCst)));
    theirs.map(|it| it.entry_stack.load(Relaxed)).collect()
}

/// While it exists, no other thread passes between the program and the host.
pub struct ClosedBorder {
    is_outermost: bool,
}

impl ClosedBorder {
    pub fn new() -> Self {
        let own = sys::tid() as u32;
        let is_outermost = BORDER.load(SeqCst) != own;
        while is_outermost && BORDER.compare_exchange(0, own, SeqCst, SeqCst).is_err() {
            await_open_border(own);
        }
        Self { is_outermost }
    }

    /// The other threads that are in the host, once they have had `patience` to leave it.
    pub fn threads_in_host(&self, patience: Duration) -> Vec<u32> {
        let (deadline, own) = (Instant::now() + patience, sys::tid() as u32);
        loop {
            let all = lock(&ALL);
            let inside =
                all.iter().copied().chain(FIRST.get()).filter(|it| it.is_in_host.load(SeqCst));
            let inside: Vec<_> =
                inside.map(|it| it.tid.load(SeqCst)).filter(|&tid| tid != own).collect();
            drop(all);
            if inside.is_empty() || Instant::now() >= deadline {
                return inside;
            }
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    /// In the child, the calling thread keeps its worker, and is the only one.
    pub fn fork(
        self,
        own: &'static Worker,
        fork: impl FnOnce() -> Result<u64, Errno>,
    ) -> Result<u64, Errno> {
        let result = fork();
        if result == Ok(0) {
            let mut all = lock(&ALL);
            let others = all.drain(..).filter(|&it| !std::ptr::eq(it, own));
            others
                .filter_map(|it| slot(it.tid.load(Relaxed)))
                .for_each(|slot| slot.store(std::ptr::null_mut(), Relaxed));
            all.push_back(own);
            own.claim();
            if IS_FIRST_TAKEN.swap(false, Relaxed) {
                FIRST.get().inspect(|first| first.is_in_host.store(false, Relaxed));
            }
        }
        result
    }
}

impl Drop for ClosedBorder {
    fn drop(&mut self) {
        if self.is_outermost {
            BORDER.store(0, SeqCst);
            futex::wake(&BORDER, futex::Flags::PRIVATE, i32::MAX as u32)
                .expect("the word is valid");
        }
    }
}
