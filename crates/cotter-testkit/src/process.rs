//! Running a command in a session of its own, so that all that it starts can be ended.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Resource, Rlimit, Signal};
use std::borrow::Cow;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::{fs::PermissionsExt, process::CommandExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// The time that a test allows one command.
pub const TIME_LIMIT: Duration = Duration::from_secs(30);

/// A child forked while a file is open for writing keeps it open, and then it cannot be executed.
static FORK_OR_WRITE: Mutex<()> = Mutex::new(());

/// What a command did.
#[derive(Debug)]
pub struct Finished {
    /// The id of its first process.
    pub pid: u32,
    /// How that process ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error, with any invalid UTF-8 replaced.
    pub stderr: String,
    /// Its wall time.
    pub elapsed: Duration,
    /// The most memory that it, or a descendant that it waited for, had resident, in bytes.
    pub peak_memory: u64,
}

impl Finished {
    /// The standard output, and then the standard error.
    pub fn all_output(&self) -> String {
        format!("{}{}", self.stdout_text(), self.stderr)
    }

    /// The standard output, with any invalid UTF-8 replaced.
    pub fn stdout_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.stdout)
    }

    /// Turns any status but success into an error that quotes the standard error.
    pub fn succeeded(self) -> io::Result<Self> {
        if self.status.success() {
            return Ok(self);
        }
        Err(io::Error::other(format!("{}: {}", self.status, self.stderr.trim_end())))
    }
}

/// Runs a command with no input, within [`TIME_LIMIT`].
pub fn run(command: &mut Command) -> io::Result<Finished> {
    run_within(command, Stdio::null(), TIME_LIMIT)
}

/// Runs a command, and then kills what remains of its process group.
///
/// Passing `limit` is an error of the kind [`io::ErrorKind::TimedOut`].
pub fn run_within(command: &mut Command, stdin: Stdio, limit: Duration) -> io::Result<Finished> {
    // Unlike pipes, files never fill up, and nothing waits for a stray descendant to close them.
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let start = Instant::now();
    let mut child = spawn_isolated(command)?;
    let leader = Pid::from_child(&child);
    let exited = open_process(leader).and_then(|handle| exits_within(&handle, limit));
    let elapsed = start.elapsed();
    // The leader is not yet reaped, so the group's id cannot have been reused.
    rustix::process::kill_process_group(leader, Signal::KILL)?;
    let peak_memory = peak_memory(leader);
    let status = child.wait()?;
    let stderr = String::from_utf8_lossy(&contents(stderr)?).into_owned();
    if !exited? {
        let message = format!("timed out after {limit:?}: {}", stderr.trim_end());
        return Err(io::Error::new(io::ErrorKind::TimedOut, message));
    }
    Ok(Finished {
        pid: child.id(),
        status,
        stdout: contents(stdout)?,
        stderr,
        elapsed,
        peak_memory,
    })
}

/// Waits for a child to end, and leaves it to be reaped.
fn peak_memory(child: Pid) -> u64 {
    let (pid, options) = (child.as_raw_pid(), libc::WEXITED | libc::WNOWAIT);
    // SAFETY: the usage is plain numbers, and the kernel writes nothing else.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::syscall(libc::SYS_waitid, libc::P_PID, pid, 0usize, options, &raw mut usage);
        usage
    };
    usage.ru_maxrss as u64 * 1024
}

/// Writes a file that can be executed at once, even while other threads start commands.
pub fn write_executable(path: &Path, contents: impl AsRef<[u8]>) -> io::Result<()> {
    let _no_forks = FORK_OR_WRITE.lock().unwrap_or_else(PoisonError::into_inner);
    fs::write(path, contents)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

/// Starts a command in a new session, with only descriptors 0 to 2 and no core dumps.
pub(crate) fn spawn_isolated(command: &mut Command) -> io::Result<Child> {
    let isolate = || {
        rustix::process::setsid()?;
        rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
        // SAFETY: this closes nothing before the exec, and touches no memory.
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
        Ok(())
    };
    // SAFETY: the closure only makes system calls, which is allowed between fork and exec.
    unsafe { command.pre_exec(isolate) };
    let _no_writes = FORK_OR_WRITE.lock().unwrap_or_else(PoisonError::into_inner);
    command.spawn().map_err(|error| {
        io::Error::new(error.kind(), format!("{}: {error}", command.get_program().display()))
    })
}

pub(crate) fn open_process(pid: Pid) -> io::Result<OwnedFd> {
    Ok(rustix::process::pidfd_open(pid, PidfdFlags::empty())?)
}

pub(crate) fn exits_within(process: &OwnedFd, limit: Duration) -> io::Result<bool> {
    let limit = Timespec::try_from(limit).map_err(io::Error::other)?;
    let wait = || poll(&mut [PollFd::new(process, PollFlags::IN)], Some(&limit));
    Ok(rustix::io::retry_on_intr(wait)? > 0)
}

pub(crate) fn contents(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_and_status_are_collected() {
        let done = run(Command::new("sh").args(["-c", "echo $$; echo bad >&2; exit 3"])).unwrap();
        assert_eq!(done.stdout_text(), format!("{}\n", done.pid));
        assert!((100 << 10..1 << 30).contains(&done.peak_memory));
        assert_eq!(done.succeeded().unwrap_err().to_string(), "exit status: 3: bad");
    }

    #[test]
    fn a_command_that_passes_its_limit_is_ended() {
        let limit = Duration::from_millis(10);
        let error = run_within(Command::new("sleep").arg("60"), Stdio::null(), limit).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    }
}
