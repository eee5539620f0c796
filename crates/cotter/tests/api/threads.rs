//! What each thread has, the tool's own threads, stopping and exiting.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use cotter::Gpr::R8;
use cotter::{
    Buffer, Exit, Fork, Image, ImageRole, Report, StoppedThread, Thread, Tool, ToolRegister, arg,
};

use crate::support::{Suite, listing, note, run, write_notes};

pub fn add(suite: &mut Suite) {
    suite.tool("threads", Threads::new);
    let endings = [("return", &[][..], 0), ("routine_exits", &["3"], 3), ("tool_exits", &["4"], 4)];
    for (name, arguments, status) in endings {
        suite.test(&format!("threads::{name}"), move |options| {
            let outcome = run("threads", options, "threads", arguments);
            assert_eq!(outcome.status.code(), Some(status), "{outcome:?}");
            let ends = [(2, 0, 0), (2, 0, 0), (2, 1000, 0), (0, 25, status), (1, 7, status)];
            let ends = ends.map(|(id, calls, status)| format!("{id} {calls} Status({status})"));
            assert_eq!(outcome.report, ends.join(", "));
        });
    }
}

/// How many records each thread has handed over.
static RECORDS: [AtomicU64; 3] = [const { AtomicU64::new(0) }; _];

struct Threads {
    calls: ToolRegister,
    rounds: Buffer<u64>,
}

fn start_idle_thread() {
    thread::spawn(|| {
        assert_eq!(cotter::thread_id(), None);
        loop {
            thread::park();
        }
    });
}

fn check_childs_mask() {
    let status = std::process::Command::new("cat").arg("/proc/self/status").output().unwrap();
    assert!(String::from_utf8_lossy(&status.stdout).contains("SigBlk:\t0000000000000000\n"));
}

/// Returns how many threads it let out of their loop.
fn release_spinners() -> u64 {
    let release = |threads: &mut [&mut StoppedThread]| {
        let spinning = threads.iter_mut().filter(|it| it.id() == 2 && it[R8] == 0x5151);
        spinning.map(|thread| std::mem::take(&mut thread[R8]) / 0x5151).sum()
    };
    cotter::stop_threads(release).unwrap()
}

impl Threads {
    fn new() -> Self {
        start_idle_thread();
        let rounds = Buffer::new(10, |thread, rounds: &[u64]| {
            rounds.iter().for_each(|&it| assert_eq!(it, RECORDS[thread].fetch_add(1, Relaxed)));
        });
        Self { calls: ToolRegister::claim().unwrap(), rounds }
    }
}

impl Tool for Threads {
    type State = u64;

    fn image_loaded(&self, image: &Image) {
        if image.role() != ImageRole::Program {
            return;
        }
        let Self { calls, rounds } = *self;
        let arguments = (arg::State, arg::Parameter(0));
        listing::<Self>(image, "work").entry().call(arguments, move |(state, round)| {
            *state += 1;
            calls.set(calls.get() + 1);
            rounds.push(round);
        });
        listing::<Self>(image, "ask").replace(|thread, _| {
            match thread.parameter(0) {
                0 => {
                    start_idle_thread();
                    thread::spawn(check_childs_mask).join().unwrap();
                }
                1 => return release_spinners(),
                2 => drop(thread::spawn(|| assert_eq!(release_spinners(), 1))),
                3 => cotter::exit(3),
                _ => drop(thread::spawn(|| cotter::exit(4))),
            }
            1
        });
    }

    fn fork(&self, thread: &mut Thread<Self>, stage: Fork) {
        if stage == Fork::InChild {
            assert_eq!(RECORDS[0].load(Relaxed), *thread.state(), "the parent has handed over all");
        }
    }

    fn thread_end(&self, thread: &mut StoppedThread, calls: u64, exit: Exit) {
        assert_eq!(thread.get(self.calls), calls);
        assert_eq!(RECORDS[thread.id()].swap(0, Relaxed), calls);
        note!("{} {calls} {exit:?}", thread.id());
    }

    fn finish(&self, report: &mut Report) -> io::Result<()> {
        write_notes(report)
    }
}
