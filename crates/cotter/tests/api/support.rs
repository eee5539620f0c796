//! Registering tools and tests, and what the tools share.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Mutex;

use cotter::testing::{Outcome, Run};
use cotter::{Image, ImageRole, Listing, Report, Tool};
use cotter_testkit::{Source, TIME_LIMIT};
use libtest_mimic::Trial;

pub const CACHE: &str = env!("CARGO_TARGET_TMPDIR");

const MODES: [(&str, &[&str]); 3] =
    [("inlined", &[]), ("hot", &["--hot-threshold", "2"]), ("called", &["--no-inline"])];

#[derive(clap::Args)]
struct Choice {
    /// The tool to be
    #[arg(long)]
    tool: String,
}

#[derive(Default)]
pub struct Suite {
    pub tools: HashMap<&'static str, Box<dyn Fn() -> ExitCode>>,
    pub trials: Vec<Trial>,
}

impl Suite {
    pub fn tool<T: Tool>(&mut self, name: &'static str, make: impl Fn() -> T + 'static) {
        self.tools.insert(name, Box::new(move || cotter::main_with(|_: Choice| make())));
    }

    /// Adds a test that runs in each mode, and gets the options for that.
    pub fn test(&mut self, name: &str, test: impl Fn(&[&str]) + Copy + Send + 'static) {
        for (mode, options) in MODES {
            self.trials.push(Trial::test(format!("{name}::{mode}"), move || {
                test(options);
                Ok(())
            }));
        }
    }

    /// Adds a tool, and a test that the program of its name passes and leaves these notes.
    pub fn case<T: Tool>(
        &mut self,
        name: &'static str,
        make: impl Fn() -> T + 'static,
        notes: &'static str,
    ) {
        self.tool(name, make);
        self.test(name, move |options| {
            let outcome = run(name, options, name, &[]);
            assert!(outcome.status.success() && outcome.stdout == b"ok\n", "{outcome:?}");
            assert_eq!(outcome.report, notes);
        });
    }
}

pub fn build(file: &str) -> PathBuf {
    Source::read(&format!("tests/api/{file}")).unwrap().build(CACHE, &[]).unwrap()
}

pub fn run(tool: &str, options: &[&str], program: &str, arguments: &[&str]) -> Outcome {
    let program = build(&format!("{program}.c"));
    let run = Run::new(std::env::current_exe().unwrap()).limit(TIME_LIMIT);
    let words = [&[program.to_str().unwrap()], arguments].concat();
    run.options(["--tool", tool]).options(options).program(words).unwrap()
}

pub static NOTES: Mutex<Vec<String>> = Mutex::new(Vec::new());

macro_rules! note {
    ($($format:tt)*) => { $crate::support::NOTES.lock().unwrap().push(format!($($format)*)) };
}
pub(crate) use note;

pub fn write_notes(report: &mut Report) -> io::Result<()> {
    write!(report, "{}", NOTES.lock().unwrap().join(", "))
}

pub fn address(image: &Image, routine: &str) -> u64 {
    image.routine_named(routine).expect(routine).address()
}

pub fn listing<T: Tool>(image: &Image, routine: &str) -> Listing<T> {
    Listing::of(image.routine_named(routine).expect(routine))
}

pub fn routine_name(address: u64) -> Option<String> {
    Some(cotter::image_at(address)?.routine_at(address)?.name().into())
}

/// A tool that does all its instrumenting when the program loads.
pub struct AtLoad(pub fn(&Image));

impl Tool for AtLoad {
    type State = u64;

    fn image_loaded(&self, image: &Image) {
        if image.role() == ImageRole::Program {
            self.0(image);
        }
    }

    fn finish(&self, report: &mut Report) -> io::Result<()> {
        write_notes(report)
    }
}
