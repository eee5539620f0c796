//! A tool that lets its program go, and takes it over again.

use std::io::{self, Write};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use cotter::{Counter, Exit, Image, ImageRole, Report, StoppedThread, Thread, Tool, Trace};
use cotter_testkit::{Background, Source};

use crate::support::{CACHE, Suite};

const ROUNDS: usize = 25;

#[derive(Default)]
struct Sampler {
    instructions: Counter,
    runs: AtomicUsize,
    programs: AtomicUsize,
    live_threads: AtomicUsize,
}

impl Tool for Sampler {
    type State = ();

    fn trace(&self, trace: &Trace<Self>) {
        trace.instructions().for_each(|it| it.add(&self.instructions, 1));
    }

    fn image_loaded(&self, image: &Image) {
        let is_program =
            image.role() == ImageRole::Program && image.routine_named("checksum").is_some();
        self.programs.fetch_add(is_program.into(), SeqCst);
    }

    fn program_start(&'static self) {
        if self.runs.fetch_add(1, SeqCst) == 0 {
            std::thread::spawn(|| self.sample());
        }
    }

    fn thread_start(&self, _: &mut Thread<Self>) {
        self.live_threads.fetch_add(1, SeqCst);
    }

    fn thread_end(&self, _: &mut StoppedThread, (): (), _: Exit) {
        self.live_threads.fetch_sub(1, SeqCst);
    }

    fn finish(&self, report: &mut Report) -> io::Result<()> {
        let [runs, programs, threads] =
            [&self.runs, &self.programs, &self.live_threads].map(|it| it.load(SeqCst));
        match report.exit() {
            Exit::Status(0) => {
                writeln!(report, "{runs} runs, {programs} programs, {threads} threads")
            }
            _ => Ok(()),
        }
    }
}

impl Sampler {
    fn sample(&self) {
        let pause = || std::thread::sleep(Duration::from_millis(3));
        for _ in 0..ROUNDS {
            let before = self.instructions.get();
            while self.instructions.get() == before {
                pause();
            }
            cotter::detach();
            while !cotter::is_detached() {
                pause();
            }
            let at_rest = self.instructions.get();
            pause();
            assert_eq!((self.instructions.get(), self.live_threads.load(SeqCst)), (at_rest, 0));
            cotter::attach().unwrap();
        }
        assert!(cotter::attach().is_err());
        eprintln!("sampled");
    }
}

pub fn add(suite: &mut Suite) {
    suite.tool("sampler", Sampler::default);
    suite.test("sampler", |options| {
        let program = Source::read("tests/programs/restless.c").unwrap().build(CACHE, &[]).unwrap();
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        let run = Background::start(command.args(["--tool", "sampler"]).args(options).arg(program))
            .unwrap();
        run.await_line("sampled").unwrap();
        let done = run.finish().unwrap().succeeded().unwrap();
        assert_eq!(done.stdout_text(), "ready\nok\n");
        assert_eq!(
            done.stderr,
            format!("sampled\n{0} runs, {0} programs, 0 threads\n", ROUNDS + 1)
        );
    });
}
