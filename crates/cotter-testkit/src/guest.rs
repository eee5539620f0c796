//! Running the self-checking programs of `tests/guests/`.

use crate::{Source, run};
use libtest_mimic::{Completion, Failed};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

/// The status with which a guest says that the CPU or kernel lacks a feature.
const FEATURE_MISSING: i32 = 77;

/// Builds a guest under `cache`, and runs it with the words of `prefix` before it.
pub fn judge_guest(source: &Source, cache: &str, prefix: &[&str]) -> Result<Completion, Failed> {
    let program = source.build(cache, &[])?;
    let scratch = tempfile::tempdir_in(cache)?;
    let words: Vec<&OsStr> = prefix.iter().map(OsStr::new).chain([program.as_os_str()]).collect();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).current_dir(&scratch).env_clear().envs(environment(scratch.path()));
    let done = run(&mut command)?;
    if done.status.code() == Some(FEATURE_MISSING) {
        if !prefix.is_empty() && judge_guest(source, cache, &[]).is_ok_and(ran) {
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
