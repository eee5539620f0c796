//! Setting and removing probes while threads run, and probing all over the C library.

use std::io::{self, Write};
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use cotter::probe::{Probe, ProbeTool, Probing};
use cotter::{Exit, Image, ImageRole, Report};
use cotter_testkit::{Background, Source, judge_guest, paths_in};
use libtest_mimic::Trial;

use crate::support::{CACHE, Suite, address};

const ROUNDS: usize = 30;

#[derive(Default)]
struct Hammered {
    /// Whether it sets its probes from a thread of its own, and then detaches and attaches.
    is_restless: bool,
    calls: [AtomicU64; 3],
    runs: AtomicUsize,
    attached: AtomicUsize,
    detached: AtomicUsize,
}

fn await_that(holds: impl Fn() -> bool) {
    while !holds() {
        std::thread::sleep(Duration::from_millis(1));
    }
}

impl Hammered {
    fn set_probes(&'static self) {
        let (images, counts) = (cotter::images(), &self.calls);
        let probe = |name| {
            Probe::at(address(
                images.iter().rfind(|it| it.routine_named(name).is_some()).unwrap(),
                name,
            ))
        };
        probe("in_small_steps").before(|_| _ = counts[0].fetch_add(1, SeqCst)).unwrap();
        probe("strdup")
            .replace(|call, it| (counts[1].fetch_add(1, SeqCst), it.forward(call)).1)
            .unwrap();
        if self.is_restless {
            probe("in_a_loop")
                .allowing_relocation()
                .before(|_| _ = counts[2].fetch_add(1, SeqCst))
                .unwrap();
            probe("reads").before(|_| ()).unwrap();
        }
    }

    fn come_and_go(&'static self) {
        let counts = || self.calls.each_ref().map(|it| it.load(SeqCst));
        await_that(|| paths_in("/proc/self/task".as_ref()).unwrap().len() >= 5);
        for _ in 0..ROUNDS {
            let before = counts();
            self.set_probes();
            await_that(|| counts().iter().zip(before).all(|(now, before)| *now > before));
            cotter::detach();
            await_that(cotter::is_detached);
            cotter::attach().unwrap();
        }
        eprintln!("done");
    }
}

impl ProbeTool for Hammered {
    fn program_start(&'static self) {
        match (self.is_restless, self.runs.fetch_add(1, SeqCst)) {
            (false, _) => self.set_probes(),
            (true, 0) => _ = std::thread::spawn(|| self.come_and_go()),
            _ => {}
        }
    }

    fn thread_attached(&self, signal_mask: &mut u64) {
        let blocks_ticks = *signal_mask == 1 << (libc::SIGUSR1 - 1);
        self.attached.fetch_add(
            (blocks_ticks && rustix::thread::gettid() == rustix::process::getpid()).into(),
            SeqCst,
        );
    }

    fn thread_detaching(&self) {
        self.detached
            .fetch_add((rustix::thread::gettid() == rustix::process::getpid()).into(), SeqCst);
    }

    fn finish(&self, report: &mut Report) -> io::Result<()> {
        match report.exit() {
            Exit::Detach if self.is_restless => Ok(()),
            exit => writeln!(
                report,
                "{exit:?} {:?} {:?} {:?} {:?}",
                self.runs, self.attached, self.detached, self.calls[0]
            ),
        }
    }
}

/// Calls before one routine in five, if it allows that, and wraps some that are used for everything.
struct Everywhere;

impl ProbeTool for Everywhere {
    fn image_loaded(&self, image: &Image) {
        static CALLS: AtomicU64 = AtomicU64::new(0);
        if image.role() == ImageRole::Program && image.interpreter().is_some() {
            return;
        }
        for routine in image.routines().iter().filter(|it| !it.symbols().is_empty()).step_by(5) {
            let _ = Probe::of(routine).before(|_| _ = CALLS.fetch_add(1, SeqCst));
        }
        for routine in ["malloc", "free", "read", "write", "fork", "execve"]
            .iter()
            .filter_map(|it| image.routine_named(it))
        {
            Probe::of(routine).replace(|call, original| original.forward(call)).unwrap();
        }
    }
}

fn hammer() -> std::path::PathBuf {
    Source::read("tests/programs/hammer.c").unwrap().build(CACHE, &[]).unwrap()
}

fn tool(name: &str, options: &[&str]) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--tool", name, "--no-follow"]).args(options);
    command
}

pub fn add(suite: &mut Suite) {
    suite.tool("probe_visitor", || Probing(Hammered::default()));
    suite.tool("probe_restless", || Probing(Hammered { is_restless: true, ..Hammered::default() }));
    suite.tool("probe_everywhere", || Probing(Everywhere));
    suite.test("probes_come_and_go", |options| {
        let run = Background::start(tool("probe_restless", options).arg(hammer())).unwrap();
        run.await_line("done").unwrap();
        let done = run.finish().unwrap().succeeded().unwrap();
        assert_eq!(done.stdout_text(), "ready\nok\n");
        assert!(
            done.stderr.starts_with(&format!("done\nStatus(0) {} {ROUNDS} {ROUNDS} ", ROUNDS + 1)),
            "{done:?}"
        );
    });
    suite.test("probes_visit_and_leave_nothing", |options| {
        let target = Background::start(&mut Command::new(hammer())).unwrap();
        target.await_line("ready").unwrap();
        let pid = target.pid().to_string();
        let mappings =
            || std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().lines().count();
        let visit = || {
            let mut command = tool("probe_visitor", options);
            let done =
                cotter_testkit::run(command.args(["--pid", &pid, "--duration", "5ms"])).unwrap();
            let report = done.succeeded().unwrap().stderr;
            report.strip_prefix("Detach 1 1 1 ").expect(&report).trim().parse::<u64>().unwrap()
        };
        let (first, before) = (visit(), mappings());
        assert!(first + (0..ROUNDS).map(|_| visit()).sum::<u64>() > 0);
        // A host stays if a thread has had no turn on a processor to leave it in.
        assert!(mappings() < before + 5 * ROUNDS, "{before} mappings became {}", mappings());
        assert_eq!(target.finish().unwrap().succeeded().unwrap().stdout_text(), "ready\nok\n");
    });
    if std::env::args_os().nth(1).is_some_and(|it| it == "--tool") {
        return;
    }
    for source in Source::all_in("tests/guests")
        .unwrap()
        .into_iter()
        .filter(|it| it.directive("sees probes").is_none() && it.directive("only") != Some("i386"))
    {
        suite.trials.push(Trial::ignorable_test(
            format!("guests::{}::probed", source.name()),
            move || {
                let binary = std::env::current_exe()?;
                judge_guest(
                    &source,
                    CACHE,
                    &[
                        binary.to_str().unwrap(),
                        "--tool",
                        "probe_everywhere",
                        "-o",
                        "/dev/null",
                        "--",
                    ],
                )
            },
        ));
    }
}
