//! Times the programs of `bench/suite.toml` natively, under Cotter and under its peers.

mod engines;
mod folder;
mod measure;
mod suite;
mod table;

use clap::Parser;
use cotter_testkit::{in_repository, run_within};
use engines::Engine;
use folder::Folder;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;
use std::{fs, io};
use suite::{Suite, Workload};

/// Times real programs natively and under each engine, in turns, and checks their output.
///
/// Prints each slowdown (best wall time over best native wall time) and each group's geometric
/// mean. The exit status is 1 if a workload fails natively or under Cotter, or if none can run.
#[derive(Parser)]
#[command(name = "cargo bench-suite")]
struct Options {
    /// The groups to run: steady, i386, managed, short, kernel, calls, scaling, memory [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    group: Vec<String>,
    /// The workloads to run [default: all in the groups]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    only: Vec<String>,
    /// The engines to time: run, icount, valgrind, qemu, dynamorio, bbcount [default: all present]
    ///
    /// The analysis routines ins, bbl, map, branch and cache, and probe mode as probe, run only if
    /// they are named.
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    engine: Vec<String>,
    /// Keep the best of this many runs
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// The time allowed for one run
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    limit: u64,
    /// A DynamoRIO release or build folder
    #[arg(long, value_name = "DIR")]
    dynamorio: Option<PathBuf>,
    /// Time this `cotter`, and the examples beside it, instead of making a release build
    #[arg(long, value_name = "FILE")]
    cotter: Option<PathBuf>,
}

fn main() -> ExitCode {
    match benchmark(&Options::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("bench-suite: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Returns whether something ran, and nothing failed that should not.
fn benchmark(options: &Options) -> io::Result<bool> {
    let suite = Suite::parse(&fs::read_to_string(in_repository("bench/suite.toml"))?)?;
    let workloads = suite.select(&options.group, &options.only)?;
    let cotter = match &options.cotter {
        Some(path) => std::path::absolute(path)?,
        None => target_folder()?.join("release/cotter"),
    };
    let engines = engines::present(&cotter, options.dynamorio.as_deref())?;
    let engines = engines::select(engines, &options.engine)?;
    if options.cotter.is_none() {
        if engines.iter().any(|engine| engine.is_cotter && !engine.is_example()) {
            build(&["--package", "cotter-cli"])?;
        }
        if engines.iter().any(Engine::is_example) {
            build(&["--package", "cotter", "--example", "shapes", "--example", "probe_count"])?;
        }
    }
    let cache = target_folder()?.join("bench");
    let folder = Folder::new(&in_repository("bench/workloads"), &cache, &suite.recipes)?;

    println!("{}", table::heading(engines.iter().map(|engine| engine.name)));
    let (mut any_ran, mut all_passed) = (false, true);
    for group in workloads.chunk_by(|left, right| left.group == right.group) {
        let mut rows = Vec::new();
        for workload in group {
            rows.extend(time_workload(workload, &folder, &engines, options)?);
        }
        if !rows.is_empty() {
            let means = table::geometric_means(&rows);
            if !group[0].measures_memory() && !group[0].is_attached_to() {
                println!("{}\n", table::row(&format!("GEOMEAN {}", group[0].group), None, &means));
            }
            any_ran = true;
            all_passed &= engines.iter().zip(means).all(|(e, mean)| mean.is_some() || !e.is_cotter);
        }
    }
    Ok(any_ran && all_passed)
}

/// Prints a workload's row, and returns its slowdowns unless it was skipped.
fn time_workload(
    workload: &Workload,
    folder: &Folder,
    engines: &[Engine],
    options: &Options,
) -> io::Result<Option<Vec<Option<f64>>>> {
    let words = match folder.prepare(&workload.words) {
        Ok(words) => words,
        Err(reason) => {
            println!("{}", table::skipped(&workload.name, &reason.to_string()));
            return Ok(None);
        }
    };
    let costs = measure::best_of(options.runs, engines.len(), |engine| {
        let prefix = engine.map_or(&[][..], |index| &engines[index].prefix);
        let words =
            if workload.is_attached_to() { [&words, prefix] } else { [prefix, &words] }.concat();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(folder.path());
        let done = run_within(&mut command, Stdio::null(), Duration::from_secs(options.limit))?;
        let cost = match workload.measures_memory() {
            true => done.peak_memory as f64,
            false if workload.is_attached_to() => {
                done.stderr.lines().last().unwrap_or_default().parse().map_err(io::Error::other)?
            }
            false => done.elapsed.as_secs_f64(),
        };
        done.succeeded().map(|done| (cost, done.stdout))
    })
    .map_err(|error| io::Error::other(format!("{} fails natively: {error}", workload.name)))?;

    let slowdowns = costs.slowdowns();
    let row = match workload.measures_memory() {
        true => table::memory_row(&workload.name, costs.native, &costs.excesses()),
        false if workload.is_attached_to() => {
            table::excess_row(&workload.name, costs.native, &costs.excesses())
        }
        false => table::row(&workload.name, Some(costs.native), &slowdowns),
    };
    println!("{row}");
    for (engine, result) in engines.iter().zip(&costs.engines) {
        if let Err(error) = result {
            let reason = error.to_string();
            eprintln!("  {}: {}", engine.name, reason.lines().next().unwrap_or_default());
        }
    }
    Ok(Some(slowdowns))
}

/// The folder that Cargo builds into, which holds this program as `PROFILE/cotter-bench`.
fn target_folder() -> io::Result<PathBuf> {
    Ok(std::env::current_exe()?.ancestors().nth(2).ok_or(io::ErrorKind::NotFound)?.into())
}

fn build(what: &[&str]) -> io::Result<()> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(in_repository("")).args(["build", "--release"]).args(what);
    let built = cargo.arg("--target-dir").arg(target_folder()?).status()?.success();
    if built { Ok(()) } else { Err(io::Error::other("cannot build cotter")) }
}
