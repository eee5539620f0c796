//! Tools that make a call at every instruction and memory operand.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cotter::{Counter, Exit, Fork, Report, StoppedThread, Thread, Tool, Trace, arg};
use cotter_testkit::{Source, judge_guest};
use libtest_mimic::Trial;

use crate::support::{CACHE, Suite, run};

const MODES: [(&str, &[&str]); 3] = [
    ("light", &["--tool", "light"]),
    ("light_hot", &["--tool", "light", "--hot-threshold", "3"]),
    ("heavy", &["--tool", "heavy"]),
];

pub fn add(suite: &mut Suite) {
    suite.tool("light", || Everywhere::<false>);
    suite.tool("heavy", || Everywhere::<true>);
    suite.tool("both_counts", BothCounts::default);
    suite.test("calls_match_counters_in_a_storm", |options| {
        let outcome = run("both_counts", options, "storm", &[]);
        assert!(outcome.status.success(), "{outcome:?}");
        let (calls, counted) = outcome.report.split_once(' ').unwrap();
        assert_eq!(calls, counted);
    });
    // A tool need not, and perhaps cannot, read the repository.
    if std::env::args_os().nth(1).is_some_and(|it| it == "--tool") {
        return;
    }
    for source in Source::guests().unwrap() {
        for (mode, options) in MODES {
            let (name, source) = (format!("guests::{}::{mode}", source.title()), source.clone());
            let trial = Trial::ignorable_test(name, move || {
                let binary = std::env::current_exe()?;
                judge_guest(
                    &source,
                    CACHE,
                    &[&[binary.to_str().unwrap()], options, &["--"]].concat(),
                )
            });
            suite.trials.push(trial);
        }
    }
}

struct Everywhere<const HEAVY: bool>;

/// After the start, one call in so many goes to the host. All would outlast the guests' alarms.
const HEAVY_PERIOD: u64 = 61;
/// So many of a thread's first calls all go to the host.
const HEAVY_START: u64 = 300_000;

/// Allocates, formats a float and uses TLS.
#[inline(never)]
fn use_the_host(value: u64) {
    thread_local!(static LAST: RefCell<String> = RefCell::default());
    LAST.set(format!("{:.1}", f64::from(value as u8) / 3.0));
}

impl<const HEAVY: bool> Everywhere<HEAVY> {
    #[inline(always)]
    fn observe(([calls, sum], value): (&mut [u64; 2], u64)) {
        *calls = calls.wrapping_add(1);
        *sum = sum.rotate_left(1) ^ value;
        if HEAVY && (*calls < HEAVY_START || *calls % HEAVY_PERIOD == 0) {
            use_the_host(value);
        }
    }
}

impl<const HEAVY: bool> Tool for Everywhere<HEAVY> {
    type State = [u64; 2];
    const PRINTS: bool = false;

    fn trace(&self, trace: &Trace<Self>) {
        for instruction in trace.instructions() {
            instruction.before().call((arg::State, instruction.address()), Self::observe);
            for operand in instruction.memory() {
                operand.each_access(|state, access| Self::observe((state, access.address)));
            }
        }
    }
}

#[derive(Default)]
struct BothCounts {
    counted: Counter,
    calls: AtomicU64,
}

impl Tool for BothCounts {
    type State = u64;

    fn trace(&self, trace: &Trace<Self>) {
        for instruction in trace.instructions() {
            instruction.add(&self.counted, 1);
            instruction.before().call(arg::State, |calls| *calls += 1);
        }
    }

    fn fork(&self, thread: &mut Thread<Self>, stage: Fork) {
        if stage == Fork::InChild {
            *thread.state() = 0;
        }
    }

    fn thread_end(&self, _: &mut StoppedThread, calls: u64, _: Exit) {
        self.calls.fetch_add(calls, Relaxed);
    }

    fn finish(&self, report: &mut Report) -> io::Result<()> {
        write!(report, "{} {}", self.calls.load(Relaxed), self.counted.get())
    }
}
