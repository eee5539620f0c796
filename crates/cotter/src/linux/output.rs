//! Where reports go.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::descriptors::Role;
use super::sys;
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
        /// A descendant's absolute path, in the pieces that its pid goes between.
        pieces: Vec<Vec<u8>>,
        /// When the run began, in seconds and nanoseconds.
        start: (i64, i64),
    },
}

/// Expands the value of `-o`, for a tool that writes its own file. The result is the name, in the
/// pieces that a pid goes between.
pub fn expand_output_name(template: &Path) -> Result<Vec<Vec<u8>>, String> {
    let template = template.as_os_str().as_bytes();
    let (mut pieces, mut piece, mut rest) = (Vec::new(), Vec::new(), template);
    loop {
        rest = match rest {
            [] => return Ok([pieces, vec![piece]].concat()),
            [b'%', b'p', rest @ ..] => {
                pieces.push(std::mem::take(&mut piece));
                rest
            }
            [b'%', b'h', rest @ ..] => {
                piece.extend(rustix::system::uname().nodename().to_bytes());
                rest
            }
            [b'%', b'q', b'{', rest @ ..] => {
                let length =
                    rest.iter().position(|&it| it == b'}').ok_or("%q{ has no closing }")?;
                let name = OsStr::from_bytes(&rest[..length]);
                let unset = || format!("the variable {} is not set", name.display());
                piece.extend(std::env::var_os(name).ok_or_else(unset)?.as_bytes());
                &rest[length + 1..]
            }
            [b'%', byte @ b'%', rest @ ..] => {
                piece.push(*byte);
                rest
            }
            [b'%', ..] => return Err("a % must start %p, %h, %q{VAR} or %%".into()),
            [byte, rest @ ..] => {
                piece.push(*byte);
                rest
            }
        };
    }
}

fn own_path(pieces: &[Vec<u8>]) -> PathBuf {
    OsStr::from_bytes(&pieces.join(sys::pid().to_string().as_bytes())).into()
}

fn open(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

impl Output {
    /// Creates the first process's file, and plans those of its descendants.
    pub fn create(template: &Path) -> Result<(Self, File), String> {
        let failure = |cause: String| format!("cannot write {}: {cause}", template.display());
        let system = |error: io::Error| match rustix::io::Errno::from_io_error(&error) {
            Some(errno) => failure(sys::describe(errno)),
            None => failure(error.to_string()),
        };
        let mut pieces = expand_output_name(template).map_err(failure)?;
        if !pieces[0].starts_with(b"/") {
            let folder = std::env::current_dir().map_err(system)?;
            pieces[0] = [folder.as_os_str().as_bytes(), b"/", &pieces[0]].concat();
        }
        let path = own_path(&pieces);
        let file = open(&path).map_err(system)?;
        let names_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
            .iter()
            .any(|it| path.starts_with(it));
        if names_descriptor || !file.metadata().map_err(system)?.is_file() {
            return Ok((Self::Shared, file));
        }
        file.set_len(0).map_err(system)?;
        if let [only] = &mut pieces[..] {
            only.push(b'.');
            pieces.push(Vec::new());
        }
        let now = clock_gettime(ClockId::RealtimeCoarse);
        Ok((Self::Files { pieces, start: (now.tv_sec, now.tv_nsec) }, file))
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
        Output::Files { pieces, start } if !process.is_first => {
            write_own_file(&own_path(pieces), *start, report)
        }
        _ => process.descriptors.write_all(Role::Report, report),
    };
    if let Err(error) = written {
        notice!("cannot write the report of process {} to its file: {error}", sys::pid());
        write(process, &Output::Stderr, report);
    }
}
