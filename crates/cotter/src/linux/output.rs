//! Where reports go.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::descriptors::Role;
use super::sys;
use crate::OutputName;
use crate::engine::Process;
use crate::message::notice;

#[derive(Clone, Serialize, Deserialize)]
pub enum Output {
    /// All processes write to the stderr that the first was started with.
    Stderr,
    /// All write to the file that the first opened, which is a device or a pipe.
    Shared,
    /// Each has a file of its own.
    Files {
        name: OutputName,
        /// When the run began, in seconds and nanoseconds.
        start: (i64, i64),
    },
}

fn open(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

impl Output {
    /// Creates the first process's file, and plans those of its descendants.
    pub fn create(template: &Path, pid: u64) -> Result<(Self, File), String> {
        let failure = |cause: String| format!("cannot write {}: {cause}", template.display());
        let system = |error: io::Error| match rustix::io::Errno::from_io_error(&error) {
            Some(errno) => failure(sys::describe(errno)),
            None => failure(error.to_string()),
        };
        let name = OutputName::new(template).map_err(system)?;
        let path = name.path_of(pid);
        let file = open(&path).map_err(system)?;
        let names_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
            .iter()
            .any(|it| path.starts_with(it));
        if names_descriptor || !file.metadata().map_err(system)?.is_file() {
            return Ok((Self::Shared, file));
        }
        file.set_len(0).map_err(system)?;
        let now = clock_gettime(ClockId::RealtimeCoarse);
        Ok((Self::Files { name, start: (now.tv_sec, now.tv_nsec) }, file))
    }
}

fn write_own_file(path: &Path, start: (i64, i64), report: &[u8]) -> io::Result<()> {
    let mut file = open(path)?;
    let metadata = file.metadata()?;
    // A newer file is the report of another process with this pid, reused or in a namespace.
    if (metadata.mtime(), metadata.mtime_nsec()) < start {
        file.set_len(0)?;
    }
    file.write_all(report)
}

/// Writes a report, to stderr if it cannot go where it should.
pub fn write(process: &Process, output: &Output, report: &[u8]) {
    let written = match output {
        _ if report.is_empty() => return,
        Output::Stderr => return drop(process.descriptors.write_all(Role::Stderr, report)),
        Output::Files { name, start } if !process.is_first => {
            write_own_file(&name.path(), *start, report)
        }
        _ => process.descriptors.write_all(Role::Report, report),
    };
    if let Err(error) = written {
        notice!("cannot write the report of process {} to its file: {error}", sys::pid());
        write(process, &Output::Stderr, report);
    }
}
