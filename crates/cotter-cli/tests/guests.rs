//! Runs each self-checking program of `tests/guests/` natively and under Cotter.

use cotter_testkit::{Source, judge_guest};
use libtest_mimic::{Arguments, Trial};
use std::process::ExitCode;

const COTTER: &str = env!("CARGO_BIN_EXE_cotter");

/// Each mode's name, and the words before the program.
const MODES: [(&str, &[&str]); 5] = [
    ("native", &[]),
    ("run", &[COTTER, "run", "--"]),
    ("icount", &[COTTER, "icount", "--"]),
    ("hot", &[COTTER, "icount", "--hot-threshold", "3", "--"]),
    ("tiny_cache", &[COTTER, "icount", "--cache-size", "64K", "--"]),
];

fn main() -> ExitCode {
    let mut trials = Vec::new();
    for source in Source::guests().expect("the guests are readable") {
        for (mode, prefix) in MODES {
            let (name, source) = (format!("{}::{mode}", source.title()), source.clone());
            trials.push(Trial::ignorable_test(name, move || {
                judge_guest(&source, env!("CARGO_TARGET_TMPDIR"), prefix)
            }));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
