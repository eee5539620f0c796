//! A folder in which a test runs the command, and readers for what the command writes.

use cotter_testkit::{Finished, Source, paths_in, run, write_executable};
use serde_json::Value;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

pub const TOOLS: [&str; 3] = ["run", "icount", "opcodemix"];

/// The count of the program that [`Scratch::new`] installs as `./three`.
pub const THREE: u64 = 3;

pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        let scratch = Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        scratch.install("three", program("counts/exit.S"));
        scratch
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn install(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        write_executable(&path, contents).unwrap();
    }

    /// A command that starts in this folder, with no variable but `PATH`.
    pub fn native(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0).env_clear().env("PATH", "/usr/bin:/bin");
        command
    }

    /// The `cotter` command, with arguments that are split at spaces.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.native(env!("CARGO_BIN_EXE_cotter"));
        command.args(words.split_whitespace());
        command
    }

    pub fn cotter(&self, words: &str) -> Finished {
        run(&mut self.command(words)).unwrap()
    }

    /// Runs a shell script under Cotter.
    pub fn shell(&self, words: &str, script: &str) -> Finished {
        run(self.command(words).args(["--", "sh", "-c", script])).unwrap()
    }

    pub fn read(&self, name: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The names of the files that start with `out`, in order.
    pub fn reports(&self) -> Vec<String> {
        let paths = paths_in(self.0.path()).unwrap();
        let names = paths.iter().map(|path| path.file_name().unwrap().to_string_lossy().into());
        names.filter(|name: &String| name.starts_with("out")).collect()
    }
}

/// The bytes of a program, built from a source file under `tests/`.
pub fn program(source: &str) -> Vec<u8> {
    program_with(source, "-DROUNDS=1")
}

pub fn program_with(source: &str, flag: &str) -> Vec<u8> {
    let source = Source::read(&format!("tests/{source}")).unwrap();
    fs::read(source.build(env!("CARGO_TARGET_TMPDIR"), &[flag]).unwrap()).unwrap()
}

/// Runs a command that must succeed.
#[track_caller]
pub fn succeed(command: &mut Command) -> Finished {
    run(command).and_then(Finished::succeeded).unwrap()
}

/// The count in a text that must be exactly one `icount` report.
#[track_caller]
pub fn count(text: &str) -> u64 {
    let words: Vec<_> = only_line(text).split([' ', ',']).collect();
    assert_eq!(words.get(1), Some(&"instructions"), "{text:?}");
    words[0].parse().unwrap()
}

/// Parses a text that must be exactly one JSON report.
#[track_caller]
pub fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error} in {text:?}"))
}

#[track_caller]
pub fn only_line(text: &str) -> &str {
    assert!(text.ends_with('\n') && text.lines().count() == 1, "not one line: {text:?}");
    text.trim_end()
}
