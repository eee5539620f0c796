//! Starting, attaching and detaching in probe mode. The threads are taken over as for translation,
//! tell the tool of themselves, and all go on natively at once.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use cotter_x86::Gpr::Rsp;

use super::adopt::{take_over_self, with_own_threads};
use super::detach::{Stage, give_back};
use super::landing::Landing;
use super::obstacle::Obstacle;
use super::tracer::{Tracee, threads_of};
use crate::Exit;
use crate::engine::{Process, Seat, Thread, as_tool, engine};
use crate::linux::probing::worker::{self, ClosedBorder};
use crate::linux::probing::{self, rest, sites};
use crate::linux::{host_threads, images, sys};
use crate::message::notice;

/// How long threads get to leave the tool's code. Those that do not are left there.
pub(super) const PATIENCE: Duration = Duration::from_millis(20);

/// Whether the threads have been taken over for a detach.
static IS_DETACHING: AtomicBool = AtomicBool::new(false);

/// Where a stopped thread will go on.
pub struct Position {
    pub rip: u64,
    pub stack_pointer: u64,
}

impl Thread {
    /// Starts a launched program.
    pub(in crate::linux) fn start_natively(&mut self) -> ! {
        probing::note_program(&self.process);
        begin_run();
        give_back(&self.process);
        Landing::prepare(1);
        rest::set_held(false);
        Self::free_number(self.local);
        self.go_native()
    }

    /// The first thread does this alone, and then calls `wake_others`.
    pub(super) fn pass_through(&mut self, is_first: bool, wake_others: impl FnOnce()) -> ! {
        if IS_DETACHING.load(Relaxed) {
            as_tool(|| probing::tool().thread_detaching());
        } else {
            is_first.then(begin_run);
            as_tool(|| probing::tool().thread_attached(&mut self.os.signals.mask.0));
        }
        is_first.then(wake_others);
        Self::free_number(self.local);
        let process = Arc::clone(&self.process);
        self.outside_host(move || process.departure.finish_stage_and_await(Stage::Leaving));
        self.go_native()
    }

    fn step_aside(&mut self, sites: &sites::Sites) {
        let mut position = Position { rip: self.context.rip, stack_pointer: self.context[Rsp] };
        rest::step_aside(&mut position, |address| sites.copy_of(address));
        self.context.rip = position.rip;
        self.os.interrupted.iter_mut().for_each(|call| call.0 = position.rip);
    }
}

fn begin_run() {
    rest::set_held(true);
    sites::all().reopen();
    images::announce(|_| true);
    as_tool(|| engine().tool.program_start());
}

/// Threads that are in the host go on in a copy, but their stacks may lead elsewhere.
fn in_host(threads: &[u32]) -> impl Iterator<Item = Position> {
    worker::stacks_of(threads).into_iter().map(|stack_pointer| Position { rip: 0, stack_pointer })
}

/// Waits for the threads of a takeover to be through with the tool, does `last`, and lets them go.
pub(super) fn see_off(process: &Arc<Process>, passed: &[u32], last: impl FnOnce()) {
    process.departure.await_all(process);
    last();
    let sites = sites::all();
    for seat in Seat::all_of(process).into_iter().filter(|seat| !seat.vacant.load(Acquire)) {
        // SAFETY: its thread is waiting for the next stage.
        unsafe { seat.occupant() }.into_iter().for_each(|thread| thread.step_aside(&sites));
    }
    in_host(passed).for_each(|mut it| rest::step_aside(&mut it, |address| sites.copy_of(address)));
    rest::set_held(false);
    drop(sites);
    give_back(process);
    let landing = Landing::prepare(process.live_threads.load(Acquire));
    process.departure.begin(Stage::Leaving);
    landing.await_all();
    process.departure.begin(Stage::Gathering);
}

/// Keeps the threads on their sides of the border, once none is in a seat any more.
pub fn close_border() -> ClosedBorder {
    while rest::is_held() {
        std::thread::sleep(Duration::from_micros(100));
    }
    Seat::have_all_left();
    ClosedBorder::new()
}

pub(super) fn detach(process: &Arc<Process>) {
    let border = close_border();
    let takeover = match take_over_self(process, &border.threads_in_host(PATIENCE)) {
        Ok(takeover) => takeover,
        Err(obstacle) => {
            notice!("cannot detach, so the probes stay: {obstacle}");
            return process.departure.call_off();
        }
    };
    IS_DETACHING.store(true, Relaxed);
    rest::set_held(true);
    process.enter_callers_folder();
    as_tool(|| engine().tool.about_to_exit(Exit::Detach));
    takeover.complete_again();
    see_off(process, &[], || {
        sites::all().remove_all();
        process.close_program(Exit::Detach);
        process.report(Exit::Detach);
    });
    IS_DETACHING.store(false, Relaxed);
    process.departure.begin(Stage::Complete);
}

/// Does `work` while no thread runs the program's code. It may move those that were.
pub fn with_threads_stopped<T>(work: impl FnOnce(&mut [Position]) -> T) -> Result<T, String> {
    let border = close_border();
    let passed = border.threads_in_host(Duration::ZERO);
    let unstopped = [&passed[..], &[sys::tid() as u32]].concat();
    let hosts = [&unstopped[..], &host_threads::all()].concat();
    if threads_of(sys::pid() as u32).iter().all(|tid| hosts.contains(tid)) {
        return Ok(work(&mut in_host(&unstopped).collect::<Vec<_>>()));
    }
    let stopped = |threads: Vec<Tracee>| -> Result<T, Obstacle> {
        let found = threads.iter().map(Tracee::capture).collect::<Result<Vec<_>, _>>()?;
        let position = |it: &super::tracer::Captured| Position {
            rip: it.rip,
            stack_pointer: it.gprs[Rsp as usize],
        };
        let mut positions: Vec<_> = found.iter().map(position).chain(in_host(&unstopped)).collect();
        let result = work(&mut positions);
        for ((thread, before), after) in threads.iter().zip(found).zip(positions) {
            // An interrupted call has yet to be rewound, and is as long in its copy.
            let mut registers = thread.registers()?;
            registers.rip = registers.rip.wrapping_sub(before.rip).wrapping_add(after.rip);
            thread.set_registers(&registers)?;
        }
        Ok(result)
    };
    with_own_threads(&passed, stopped).map_err(|it| it.to_string())
}
