//! The file that `-o` names, for tools that write it themselves.

use std::ffi::OsStr;
use std::io::{self, BufWriter};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::process;
use std::sync::OnceLock;

use cotter::{Exec, Options, expand_output_name};
use cotter_profile::PendingFile;
use serde::{Deserialize, Serialize};

/// Cotter's own failures have this status.
const FAILURE: i32 = 125;

/// What the first process works out, for itself and its descendants.
#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    /// An absolute path, in the pieces that a pid goes between.
    pieces: Vec<Vec<u8>>,
    first_pid: u32,
    is_stream: bool,
}

pub struct Destination {
    template: PathBuf,
    follows: bool,
    plan: OnceLock<Plan>,
}

impl Plan {
    fn new(template: &Path) -> io::Result<Self> {
        let mut pieces = expand_output_name(template).map_err(io::Error::other)?;
        if !pieces[0].starts_with(b"/") {
            pieces[0] = [path::absolute(".")?.join("").as_os_str().as_bytes(), &pieces[0]].concat();
        }
        let mut plan = Self { pieces, first_pid: process::id(), is_stream: false };
        let path = plan.path();
        plan.is_stream = PendingFile::is_stream(&path);
        // Opening and closing a FIFO would end its reader.
        if !plan.is_stream || path.is_dir() {
            PendingFile::create(&path)?;
        }
        Ok(plan)
    }

    fn path(&self) -> PathBuf {
        let pid = process::id();
        let path = PathBuf::from(OsStr::from_bytes(&self.pieces.join(pid.to_string().as_bytes())));
        match self.pieces.len() == 1 && pid != self.first_pid {
            true => path.with_added_extension(pid.to_string()),
            false => path,
        }
    }
}

/// Ends Cotter before the program has started.
pub fn refuse(error: io::Error) -> ! {
    eprintln!("cotter: {error}");
    process::exit(FAILURE)
}

pub fn cannot_write(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()))
}

impl Destination {
    pub fn new(template: PathBuf, options: &Options) -> Self {
        Self { template, follows: !options.no_follow, plan: OnceLock::new() }
    }

    /// The first call must come before the program starts, and refuses a file that is no good.
    pub fn plan(&self) -> &Plan {
        self.plan.get_or_init(|| {
            Plan::new(&self.template).unwrap_or_else(|it| refuse(cannot_write(&self.template, it)))
        })
    }

    pub fn restore(&self, plan: Plan) {
        self.plan.get_or_init(|| plan);
    }

    pub fn is_stream(&self) -> bool {
        self.plan().is_stream
    }

    /// This process's file. A device or a pipe takes only the first process's results.
    pub fn path(&self) -> Option<PathBuf> {
        let plan = self.plan();
        ((self.follows && !plan.is_stream) || process::id() == plan.first_pid).then(|| plan.path())
    }

    /// Lets a program run natively if its results would go nowhere. A pipe that `is_open` would
    /// close at the `exec`, and so end for its reader.
    pub fn limit_following(&self, exec: &mut Exec, is_open: bool) {
        exec.follow &= self.path().is_some() && !(is_open && self.is_stream());
    }
}

/// Writes a file that appears whole or not at all.
pub fn write_whole(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<PendingFile>) -> io::Result<()>,
) -> io::Result<()> {
    PendingFile::write_whole(path, write).map_err(|error| cannot_write(path, error))
}
