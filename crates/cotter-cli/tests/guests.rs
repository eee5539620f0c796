//! Runs each self-checking program of `tests/guests/` natively and under Cotter.

use cotter_testkit::{Source, run};
use libtest_mimic::{Arguments, Completion, Failed, Trial};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, ExitCode};

const COTTER: &str = env!("CARGO_BIN_EXE_cotter");

/// The status with which a guest says that the CPU or kernel lacks a feature.
const FEATURE_MISSING: i32 = 77;

/// Each mode's name, and the words before the program.
const MODES: [(&str, &[&str]); 4] = [
    ("native", &[]),
    ("run", &[COTTER, "run", "--"]),
    ("icount", &[COTTER, "icount", "--"]),
    ("tiny_cache", &[COTTER, "icount", "--cache-size", "64K", "--"]),
];

fn main() -> ExitCode {
    let mut trials = Vec::new();
    for source in Source::all_in("tests/guests").expect("the guests are readable") {
        for (mode, prefix) in MODES {
            let (name, source) = (format!("{}::{mode}", source.name()), source.clone());
            trials.push(Trial::ignorable_test(name, move || judge(&source, prefix)));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn judge(source: &Source, prefix: &[&str]) -> Result<Completion, Failed> {
    let program = source.build(env!("CARGO_TARGET_TMPDIR"), &[])?;
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let words: Vec<&OsStr> = prefix.iter().map(OsStr::new).chain([program.as_os_str()]).collect();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).current_dir(&scratch).env_clear().envs(environment(scratch.path()));
    let done = run(&mut command)?;
    if done.status.code() == Some(FEATURE_MISSING) {
        if !prefix.is_empty() && judge(source, &[]).is_ok_and(ran) {
            return Err(format!("a feature is missing only under Cotter: {}", done.stderr).into());
        }
        return Ok(Completion::ignored_with(done.stderr.lines().next().unwrap_or_default()));
    }
    match &*done.succeeded()?.stdout_text() {
        "ok\n" => Ok(Completion::Completed),
        other => Err(format!("printed {other:?}").into()),
    }
}

fn ran(completion: Completion) -> bool {
    matches!(completion, Completion::Completed)
}

/// A guest's variables. `ENV_NAMES` lists them all, in the order in which they are passed.
fn environment(scratch: &Path) -> BTreeMap<&'static str, OsString> {
    let mut variables = BTreeMap::from([
        ("ENV_NAMES", OsString::new()),
        ("PATH", "/usr/bin:/bin".into()),
        ("PWD", scratch.into()),
        ("TMPDIR", scratch.into()),
    ]);
    let names = variables.keys().copied().collect::<Vec<_>>().join(" ");
    variables.insert("ENV_NAMES", names.into());
    variables
}
