//! Checks Cotter's instruction counts on the programs of `tests/counts/`.
//!
//! An assembly program states its count as a formula in `ROUNDS`. Single-stepping a few rounds
//! checks the formula; Cotter must match it for a few rounds and for enough to make code hot.
//! For a program with no formula, Cotter must match the single-step count.

use cotter_testkit::{Source, Steps, paths_in, run, single_step};
use libtest_mimic::{Arguments, Failed, Trial};
use serde_json::Value;
use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

const FEW_ROUNDS: u64 = 7;
const MANY_ROUNDS: u64 = 100_000;

const MODES: [(&str, &[&str]); 7] = [
    ("icount", &["icount"]),
    ("hot", &["icount", "--hot-threshold", "2"]),
    ("tiny_cache", &["icount", "--cache-size", "64K"]),
    ("rep_iterations", &["icount", "--rep-iterations"]),
    ("opcodemix", &["opcodemix"]),
    ("opcodemix_tiny_cache", &["opcodemix", "--cache-size", "64K"]),
    ("opcodemix_rep_iterations", &["opcodemix", "--rep-iterations"]),
];

fn main() -> ExitCode {
    let mut trials = Vec::new();
    for source in Source::all_in("tests/counts").expect("the programs are readable") {
        let name = source.name();
        for (mode, arguments) in MODES {
            let source = source.clone();
            trials.push(Trial::test(format!("{name}::{mode}"), move || check(&source, arguments)));
        }
        trials.push(Trial::test(format!("{name}::native"), move || check_oracle(&source)));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// The formula agrees with single-stepping; without one, single-stepping agrees with itself.
fn check_oracle(source: &Source) -> Result<(), Failed> {
    let program = build(source, FEW_ROUNDS)?;
    let stepped = single_step(&mut bare_command(&program))?;
    same("the single-step count", stepped, expected(source, &program, FEW_ROUNDS)?)
}

fn check(source: &Source, arguments: &[&str]) -> Result<(), Failed> {
    let many = source.directive("rounds").map_or(Ok(MANY_ROUNDS), str::parse)?;
    check_rounds(source, arguments, FEW_ROUNDS)?;
    check_rounds(source, arguments, many)
}

fn check_rounds(source: &Source, arguments: &[&str], rounds: u64) -> Result<(), Failed> {
    let program = build(source, rounds)?;
    let folder = tempfile::tempdir()?;
    let mut cotter = bare_command(Path::new(env!("CARGO_BIN_EXE_cotter")));
    cotter.args(arguments).args(["--format", "json", "-o"]).arg(folder.path().join("report"));
    let done = run(cotter.arg("--").arg(&program))?;
    let native = run(&mut bare_command(&program))?;
    same(&format!("the status (stderr: {:?})", done.stderr), done.status, native.status)?;

    let iterations = arguments.contains(&"--rep-iterations");
    let pick =
        |steps: Steps| if iterations { steps.with_rep_iterations } else { steps.instructions };
    let wanted: Vec<u64> = expected(source, &program, rounds)?.into_iter().map(pick).collect();
    // The first process's FILE sorts before its child's FILE.PID.
    let reports = paths_in(folder.path())?;
    let counted = reports.iter().map(|report| total(report)).collect::<Result<_, _>>()?;
    same(&format!("the count for {rounds} rounds"), counted, wanted)
}

/// A report's count, which any breakdown in it must add up to.
fn total(report: &Path) -> Result<u64, Failed> {
    let report: Value = serde_json::from_slice(&fs::read(report)?)?;
    let total = report["instructions"].as_u64().ok_or("the report has no count")?;
    for key in ["mnemonics", "extensions"] {
        if let Some(counts) = report[key].as_object() {
            let sum = counts.values().filter_map(Value::as_u64).sum();
            same(&format!("the sum of the {key}"), sum, total)?;
        }
    }
    Ok(total)
}

/// The counts of the first process and, if there is one, of its child.
fn expected(source: &Source, program: &Path, rounds: u64) -> Result<Vec<Steps>, Failed> {
    let formula = |name| source.directive(name).map(|text| evaluate(text, rounds)).transpose();
    let Some(instructions) = formula("instructions")? else {
        return Ok(single_step(&mut bare_command(program))?);
    };
    let with_rep_iterations = formula("rep-iterations")?.unwrap_or(instructions);
    let child =
        formula("child")?.map(|count| Steps { instructions: count, with_rep_iterations: count });
    Ok([Steps { instructions, with_rep_iterations }].into_iter().chain(child).collect())
}

/// Evaluates a sum of products, such as `1 + 2 * ROUNDS + 3`.
fn evaluate(formula: &str, rounds: u64) -> Result<u64, std::num::ParseIntError> {
    let factor =
        |text: &str| if text.trim() == "ROUNDS" { Ok(rounds) } else { text.trim().parse() };
    formula.split('+').map(|term| term.split('*').map(factor).product::<Result<u64, _>>()).sum()
}

fn build(source: &Source, rounds: u64) -> std::io::Result<PathBuf> {
    source.build(env!("CARGO_TARGET_TMPDIR"), &[&format!("-DROUNDS={rounds}")])
}

/// A C library's start-up walks the environment, so every run gets the same, empty one.
fn bare_command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear();
    command
}

fn same<T: PartialEq + Debug>(what: &str, got: T, wanted: T) -> Result<(), Failed> {
    if got == wanted { Ok(()) } else { Err(format!("{what} is {got:?}, not {wanted:?}").into()) }
}
