//! Giving the threads of a running process seats, and starting the tool's run on them.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use rustix::io::Errno;
use rustix::thread::futex;

use super::landing::{self, Landing};
use super::obstacle::Obstacle;
use super::tracer::{Berth, Captured, Selection, Tracee};
use super::{probed, survey};
use crate::engine::{Process, Seat, Thread, engine, lock, lock_across_forks};
use crate::linux::mapping::{Mapping, PAGE};
use crate::linux::probing::worker::ClosedBorder;
use crate::linux::signal::{SignalSet, ThreadSignals};
use crate::linux::{ThreadState, host_threads, probing, sys};
use crate::x86::handover::{self, Arrival};
use crate::x86::kernel_call::{self, Child};
use crate::x86::{Registers, fs_base};

/// How far a takeover has got. The threads wait on it.
mod stage {
    pub const PREPARED: u32 = 0;
    /// The first thread tells the tool of the program.
    pub const COMPLETE: u32 = 1;
    /// The others start for the tool.
    pub const ANNOUNCED: u32 = 2;
    pub const RUNNING: u32 = 3;
    pub const ABORTED: u32 = 4;
}

static STAGE: AtomicU32 = AtomicU32::new(stage::PREPARED);
/// How many threads have yet to start for the tool.
static UNSTARTED: AtomicUsize = AtomicUsize::new(0);

fn advance(stage: u32) {
    STAGE.store(stage, Release);
    futex::wake(&STAGE, futex::Flags::PRIVATE, i32::MAX as u32).expect("the word is valid");
}

fn await_stage(wanted: u32) -> u32 {
    loop {
        match STAGE.load(Acquire) {
            reached if reached >= wanted => return reached,
            earlier => _ = futex::wait(&STAGE, futex::Flags::PRIVATE, earlier, None),
        }
    }
}

pub(super) fn await_running() {
    await_stage(stage::RUNNING);
}

pub struct Takeover {
    process: Arc<Process>,
    berths: Vec<Berth>,
    rseq_signatures: Vec<u32>,
    /// The threads that have been left in a probe.
    passed: Vec<u32>,
}

impl Takeover {
    /// It changes nothing that the program could see.
    pub fn prepare(process: &Arc<Process>, threads: Vec<Captured>) -> Result<Self, Errno> {
        STAGE.store(stage::PREPARED, Release);
        process.live_threads.store(threads.len(), Release);
        UNSTARTED.store(threads.len(), Release);
        let rseq_signatures = threads.iter().filter_map(|it| Some(it.rseq?.1)).collect();
        let berths =
            threads.into_iter().map(|it| make_berth(process, it)).collect::<Result<_, _>>()?;
        Ok(Self { process: Arc::clone(process), berths, rseq_signatures, passed: Vec::new() })
    }

    pub fn berths(&self) -> Vec<Berth> {
        self.berths.clone()
    }

    /// All threads have been sent to their berths.
    pub fn complete(self, auxiliary_vector: &[u8]) -> Arc<Process> {
        let process = self.process;
        process.departure.reset();
        process.actions.adopt();
        sys::set_signal_mask(SignalSet::ASYNCHRONOUS);
        lock(&process.limits).adopt();
        let mut space = engine().space();
        space.rseq_signatures.extend(self.rseq_signatures);
        let room = lock(&process.limits).lift();
        survey::note_all(&mut space, &bytemuck::pod_collect_to_vec(auxiliary_vector));
        drop((room, space));
        let _border = probing::is_on().then(ClosedBorder::new);
        advance(stage::COMPLETE);
        if probing::is_on() {
            probed::see_off(&process, &self.passed, || ());
        }
        process
    }

    /// The same in probe mode, for a process that the host knows already.
    pub fn complete_again(self) {
        self.process.actions.adopt();
        advance(stage::COMPLETE);
    }

    /// Sends back those that have come.
    pub fn abort(self) {
        Landing::prepare(self.berths.len());
        advance(stage::ABORTED);
    }
}

fn make_berth(process: &Arc<Process>, found: Captured) -> Result<Berth, Errno> {
    let seat = Seat::take(process, engine().tool)?;
    let fs_base = seat.provide_tls()?.fs_base;
    let [guest_fs, gs_base] = found.segment_bases;
    let Captured { gprs, rip, flags, .. } = found;
    let context =
        Registers { gprs, rip, flags, fs_base: guest_fs, gs_base, ..Registers::default() };
    let mut os = ThreadState::new(ThreadSignals::new(found.mask));
    (os.rseq_area, os.interrupted) = (found.rseq.map(|it| it.0), found.restart.map(|it| (rip, it)));
    os.is_adopted = true;
    let thread = Thread::create(seat, Arc::clone(process), context, os);
    thread.take_number();
    let stack = (seat.stack_top() - size_of::<Arrival>() as u64) & !15;
    let arrival =
        Arrival { vectors: &raw mut thread.context.vectors, start: arrive, argument: thread };
    // SAFETY: the seat's stack is free, and the thread's frames start below this.
    unsafe { (stack as *mut Arrival).write(arrival) };
    Ok(Berth { rip: handover::arrival_routine(), stack, fs_base })
}

/// Signals are blocked.
extern "sysv64" fn arrive(thread: &'static mut Thread) -> ! {
    thread.seat.tls().inspect(|tls| tls.claim());
    thread.os.signals.alternate_stack.adopt();
    let (rseq_area, is_first) = (thread.os.rseq_area, thread.local.slots.thread_id.get() == 0);
    thread.attach();
    thread.set_rseq_area(rseq_area);
    let due = if is_first { stage::COMPLETE } else { stage::ANNOUNCED };
    if thread.outside_host(|| await_stage(due)) == stage::ABORTED {
        thread.land();
    }
    sys::set_signal_mask(SignalSet::ASYNCHRONOUS);
    if probing::is_on() {
        thread.pass_through(is_first, || advance(stage::RUNNING));
    } else if is_first {
        thread.start_program();
        advance(stage::ANNOUNCED);
    } else {
        thread.start_for_tool();
    }
    // The tool knows of them all before any runs.
    if UNSTARTED.fetch_sub(1, AcqRel) == 1 {
        advance(stage::RUNNING);
    }
    thread.outside_host(await_running);
    thread.run()
}

/// Takes over the calling process once more, after a detach. The caller is a thread of the tool's.
pub fn attach_again() -> Result<(), String> {
    static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = lock_across_forks(&ONE_AT_A_TIME);
    let process = Seat::current_process().filter(|it| it.departure.is_requested());
    let process = process.ok_or("the program has not been let go")?;
    if crate::x86::Local::current().seat.get().is_some() {
        return Err("only a thread of the tool's own can attach".into());
    }
    process.departure.await_completion();
    let auxiliary_vector = std::fs::read("/proc/self/auxv").map_err(|error| error.to_string())?;
    let border = probing::is_on().then(probed::close_border);
    let in_host = border.as_ref().map(|it| it.threads_in_host(probed::PATIENCE));
    let takeover = take_over_self(&process, &in_host.unwrap_or_default());
    takeover.map_err(|it| it.to_string())?.complete(&auxiliary_vector);
    Ok(())
}

pub(super) fn take_over_self(process: &Arc<Process>, passed: &[u32]) -> Result<Takeover, Obstacle> {
    with_own_threads(passed, |threads| {
        let found = threads.iter().map(Tracee::capture).collect::<Result<_, _>>()?;
        let takeover = Takeover { passed: passed.to_vec(), ..Takeover::prepare(process, found)? };
        threads.iter().zip(&takeover.berths).try_for_each(|(it, &berth)| it.redirect(berth))?;
        Ok(takeover)
    })
}

/// Gives `work` the program's threads but `passed`, stopped.
pub(super) fn with_own_threads<T>(
    passed: &[u32],
    work: impl FnOnce(Vec<Tracee>) -> Result<T, Obstacle>,
) -> Result<T, Obstacle> {
    let (pid, mut host_threads) = (sys::pid() as u32, host_threads::all());
    host_threads.push(sys::tid() as u32);
    let selection =
        Selection { pid, host_threads: Some(&host_threads), unsettled: landing::code() };
    in_other_process(|| match selection.stop_all(passed) {
        Err(Obstacle::Missing) if probing::is_on() => work(Vec::new()),
        threads => work(threads?),
    })
}

/// A process cannot trace itself. `work` runs in one that shares its memory, and sends no signal
/// when it ends.
fn in_other_process<T>(work: impl FnOnce() -> Result<T, Obstacle>) -> Result<T, Obstacle> {
    extern "sysv64" fn start(work: u64) -> ! {
        // SAFETY: it is the closure below, whose frame waits for this process.
        unsafe { (*(work as *mut &mut dyn FnMut()))() };
        sys::exit_process(0)
    }
    let (mut work, mut result) = (Some(work), Err(Errno::CHILD.into()));
    let mut once: &mut dyn FnMut() = &mut || result = work.take().expect("it runs once")();
    let stack = Mapping::for_host(1 << 20, PAGE as usize)?;
    let (stack, argument) = (stack.range().end, &raw mut once as u64);
    let child = Child { host_fs_base: fs_base(), stack, start: Some(start), argument };
    let flags = (libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES) as u64;
    let mask = sys::block_all_signals();
    // SAFETY: the child has a stack of its own, and the TLS of this thread, which waits for it.
    // Yama lets the process that is named, and its descendants, trace this one.
    unsafe {
        let _ = sys::call(libc::SYS_prctl, &[libc::PR_SET_PTRACER as u64, sys::pid()]);
        let made = kernel_call::clone(libc::SYS_clone as u64, &[flags, 0, 0, 0, 0, 0], &child);
        let _ = sys::call(libc::SYS_prctl, &[libc::PR_SET_PTRACER as u64, 0]);
        sys::set_signal_mask(mask);
        let _ = sys::call(libc::SYS_wait4, &[sys::decode(made)?, 0, libc::__WCLONE as u64, 0]);
    }
    result
}
