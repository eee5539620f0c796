//! The name that `-o` gives to each process's file.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::engine::Seat;
use crate::linux::sys;

/// A file's name with `%p`, `%h` and `%q{VAR}` in it, for a tool that writes a file of its own.
///
/// Make it before the first program starts, and [save](crate::Tool::save) it across each `exec`: the
/// program may change its folder and its variables.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutputName {
    /// An absolute path, in the pieces that a pid goes between.
    pieces: Vec<Vec<u8>>,
}

/// Whether this is the process that Cotter was started as, and not one of its descendants.
pub fn is_first_process() -> bool {
    Seat::current_process().is_none_or(|process| process.is_first)
}

fn split_at_pids(template: &Path) -> Result<Vec<Vec<u8>>, String> {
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

impl OutputName {
    /// Fills in all but the pid, and makes the name absolute.
    pub fn new(template: &Path) -> io::Result<Self> {
        let mut pieces = split_at_pids(template).map_err(io::Error::other)?;
        if !pieces[0].starts_with(b"/") {
            let folder = std::env::current_dir()?.join("");
            pieces[0] = [folder.as_os_str().as_bytes(), &pieces[0]].concat();
        }
        Ok(Self { pieces })
    }

    /// The calling process's file. If the name has no `%p`, a descendant's ends in `.PID`.
    pub fn path(&self) -> PathBuf {
        self.path_of(sys::pid())
    }

    pub(crate) fn path_of(&self, pid: u64) -> PathBuf {
        let pid = pid.to_string();
        let mut path = self.pieces.join(pid.as_bytes());
        if self.pieces.len() == 1 && !is_first_process() {
            path.extend(format!(".{pid}").bytes());
        }
        OsStr::from_bytes(&path).into()
    }
}
