//! Damaged input for each reader, under a cap on memory and time. The answer may be a result or
//! an error, but never a panic, a crash or a hang. `SEEDS=5000` tries more.

#[allow(dead_code, reason = "the other suites use the rest")]
#[path = "../cli/scratch.rs"]
mod scratch;

mod damage;
mod files;
mod launching;

use std::process::Command;

use cotter_testkit::{Finished, run};
use fastrand::Rng;
use scratch::Scratch;

const MEMORY_CAP: &str = "--as=2000000000";

/// Runs `case` for each seed, and shows all the failures, since most have only a few causes.
fn for_each_seed(case: impl Fn(&mut Rng) -> Result<(), String>) {
    let seeds = std::env::var("SEEDS").map_or(80, |it| it.parse().expect("SEEDS is a number"));
    let failure =
        |seed| case(&mut Rng::with_seed(seed)).err().map(|it| format!("seed {seed}: {it}"));
    let failures: Vec<_> = (0..seeds).filter_map(failure).take(30).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

impl Scratch {
    fn capped(&self, words: &str) -> Command {
        let mut command = self.native("prlimit");
        command.args([MEMORY_CAP, env!("CARGO_BIN_EXE_cotter")]).args(words.split_whitespace());
        command
    }

    /// Runs a command that reads files. It must succeed, or fail with one line.
    fn survives(&self, words: &str) -> Result<(), String> {
        judge(&mut self.capped(words), |done| match done.status.code() {
            Some(1) => done.stderr.starts_with("cotter: ") && done.stderr.lines().count() == 1,
            _ => done.status.success(),
        })
    }
}

fn judge(command: &mut Command, is_fine: impl Fn(&Finished) -> bool) -> Result<(), String> {
    let words: Vec<_> = command.get_args().skip(2).map(|it| it.to_owned()).collect();
    match run(command) {
        Ok(done) if !done.stderr.contains("panicked") && is_fine(&done) => Ok(()),
        Ok(done) => Err(format!("{words:?}: {}: {:?}", done.status, done.stderr)),
        Err(error) => Err(format!("{words:?}: {error}")),
    }
}
