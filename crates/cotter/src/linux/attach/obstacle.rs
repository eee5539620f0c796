//! Why a process cannot be attached to, and what the user can do about it.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use crate::linux::status::Status;
use crate::linux::{host_memory, sys};

#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("there is no such process")]
    Missing,
    #[error("that is a thread of process {0}; give the process's id")]
    Thread(u32),
    #[error("it has ended")]
    Ended,
    #[error("its first thread has ended")]
    Zombie,
    #[error("it is stopped; let it go on first, with `kill -CONT`")]
    Stopped,
    #[error("process {0} is tracing it already; detach that debugger first")]
    Traced(u32),
    #[error("it is under Cotter already")]
    UnderCotter,
    #[error("it is a 32-bit program, which is not supported")]
    ThirtyTwoBit,
    #[error("permission denied: it is another user's or has made itself private; attach as root")]
    Forbidden,
    #[error(
        "permission denied: Yama's ptrace_scope is {0}; attach as root, or allow it with \
         `sudo sysctl kernel.yama.ptrace_scope=0`"
    )]
    Yama(u32),
    #[error("permission denied: Yama's ptrace_scope is 3, which forbids it until the next boot")]
    YamaForbids,
    #[error(
        "it has a seccomp filter, which might kill it for Cotter's calls; launch it under Cotter"
    )]
    Sandboxed,
    #[error("it cannot see Cotter's library {}; attach from within its container", .0.display())]
    OtherFiles(PathBuf),
    #[error("{0}")]
    Failed(String),
}

impl From<Errno> for Obstacle {
    fn from(error: Errno) -> Self {
        if error == Errno::SRCH { Self::Missing } else { Self::Failed(sys::describe(error)) }
    }
}

impl From<std::io::Error> for Obstacle {
    fn from(error: std::io::Error) -> Self {
        Errno::from_io_error(&error).map_or_else(|| Self::Failed(error.to_string()), Self::from)
    }
}

impl Obstacle {
    /// What can be seen without touching the process.
    pub fn check(pid: u32) -> Result<(), Self> {
        let status = Status::of(pid).ok_or(Self::Missing)?;
        let own = Status::of("self").ok_or(Errno::NOENT)?;
        match (status.number("Tgid"), status.number("TracerPid")) {
            (process, _) if process != pid => Err(Self::Thread(process)),
            _ if status.has_ended() => Err(Self::Zombie),
            (_, tracer @ 1..) => Err(Self::Traced(tracer)),
            _ if status.word("State") == "T" => Err(Self::Stopped),
            // Those that this process has too, such as a container's, evidently let Cotter work.
            _ if status.filters() > own.filters() => Err(Self::Sandboxed),
            _ => check_libraries(pid),
        }
    }

    /// Why a thread could not be traced, unless it has only ended.
    pub fn of_thread(pid: u32, tid: u32, error: Errno) -> Option<Self> {
        let status = Status::of(format_args!("{pid}/task/{tid}")).filter(|it| !it.has_ended())?;
        let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
        let scope = scope.ok().and_then(|it| it.trim().parse().ok()).unwrap_or(0);
        let is_own = status.number("Uid") == rustix::process::getuid().as_raw();
        match (error, status.number("TracerPid"), scope) {
            (Errno::SRCH, ..) => None,
            (Errno::PERM, tracer @ 1.., _) => Some(Self::Traced(tracer)),
            (Errno::PERM, _, 3..) => Some(Self::YamaForbids),
            (Errno::PERM, _, 1..) if is_own => Some(Self::Yama(scope)),
            (Errno::PERM, ..) => Some(Self::Forbidden),
            _ => Some(error.into()),
        }
    }
}

/// The host's loader will look for its libraries under the process's root.
fn check_libraries(pid: u32) -> Result<(), Obstacle> {
    let identity = |path: &Path| path.metadata().map(|it| (it.dev(), it.ino())).ok();
    let root = PathBuf::from(format!("/proc/{pid}/root"));
    // Without permission, the attempt to trace it says more.
    if identity(&root).is_none() {
        return Ok(());
    }
    let hidden = host_memory::find_in_images(|image| {
        let path = Path::new(std::ffi::OsStr::from_bytes(image.name.to_bytes()));
        let real = path.canonicalize().ok().filter(|_| !path.starts_with("/proc"))?;
        let there = root.join(real.strip_prefix("/").ok()?);
        (identity(&there) != identity(&real)).then_some(real)
    });
    hidden.map_or(Ok(()), |path| Err(Obstacle::OtherFiles(path)))
}
