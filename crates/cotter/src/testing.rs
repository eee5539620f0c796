//! Testing a tool, by running its binary on a program.
//!
//! In a file under `tests/`, `env!("CARGO_BIN_EXE_<name>")` is the path of the tool's binary.
//!
//! ```no_run
//! # let tool = "";
//! let outcome = cotter::testing::Run::new(tool).program(["echo", "hello"])?;
//! assert!(outcome.status.success());
//! assert_eq!(outcome.stdout, b"hello\n");
//! assert!(outcome.report.ends_with(" instructions\n"));
//! # std::io::Result::Ok(())
//! ```

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

/// One run of a tool that uses [`main`](crate::main) or [`main_with`](crate::main_with).
#[derive(Debug)]
#[must_use = "nothing runs until `program` is called"]
pub struct Run {
    command: Command,
    limit: Duration,
}

/// What a run left. Invalid UTF-8 in its texts is replaced.
#[derive(Debug)]
pub struct Outcome {
    /// How the program ended. A tool's panic makes that status 125.
    pub status: ExitStatus,
    /// What the program and the tool wrote to stdout.
    pub stdout: Vec<u8>,
    /// What they and Cotter wrote to stderr.
    pub stderr: String,
    /// The first process's report.
    pub report: String,
    /// Those of its descendants, sorted as text.
    pub other_reports: Vec<String>,
}

impl Run {
    /// A run of the binary `tool`, with no input and a limit of 60 seconds.
    pub fn new(tool: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(tool);
        command.stdin(Stdio::null());
        Self::from(command)
    }

    /// Adds options for the tool.
    pub fn options(mut self, options: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(options);
        self
    }

    /// Sets the time limit.
    pub fn limit(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    /// Runs a program with its arguments, and then kills what remains of its process group.
    ///
    /// Passing the limit is an error of the kind [`io::ErrorKind::TimedOut`].
    pub fn program(
        mut self,
        words: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> io::Result<Outcome> {
        let limit = Timespec::try_from(self.limit).map_err(io::Error::other)?;
        let folder = tempfile::tempdir()?;
        let [stdout, stderr, report] = ["out", "err", "report"].map(|it| folder.path().join(it));
        // A percent sign in the folder's name must not be expanded.
        self.command.arg("--output").arg(report.to_string_lossy().replace('%', "%%"));
        self.command.arg("--").args(words).process_group(0);
        let mut child =
            self.command.stdout(File::create(&stdout)?).stderr(File::create(&stderr)?).spawn()?;
        let leader = Pid::from_child(&child);
        let ended = pidfd_open(leader, PidfdFlags::empty()).and_then(|process| {
            let wait = || poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&limit));
            rustix::io::retry_on_intr(wait)
        });
        // The leader is not yet reaped, so the id is still its own. It may have left the group.
        let _ = kill_process_group(leader, Signal::KILL);
        child.kill()?;
        let status = child.wait()?;

        let text = |path| fs::read(path).map(|it| String::from_utf8_lossy(&it).into_owned());
        let stderr = text(stderr)?;
        if ended? == 0 {
            let message = format!("the run took more than {:?}: {stderr}", self.limit);
            return Err(io::Error::new(io::ErrorKind::TimedOut, message));
        }
        let mut other_reports = Vec::new();
        for entry in folder.path().read_dir()? {
            let path = entry?.path();
            if path.extension().is_some() {
                other_reports.push(text(path)?);
            }
        }
        other_reports.sort();
        let report = if report.exists() { text(report)? } else { String::new() };
        Ok(Outcome { status, stdout: fs::read(stdout)?, stderr, report, other_reports })
    }
}

/// A run of a command that has been given its own folder, variables or input.
impl From<Command> for Run {
    fn from(command: Command) -> Self {
        Self { command, limit: Duration::from_secs(60) }
    }
}
