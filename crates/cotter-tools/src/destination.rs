//! The file that `-o` names, for tools that write it themselves.

use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use cotter::{Exec, Options, OutputName};
use cotter_profile::PendingFile;
use serde::{Deserialize, Serialize};

/// What the first process works out, for itself and its descendants.
#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    name: OutputName,
    is_stream: bool,
}

pub struct Destination {
    template: PathBuf,
    follows: bool,
    plan: OnceLock<Plan>,
}

impl Plan {
    fn new(template: &Path) -> io::Result<Self> {
        let name = OutputName::new(template)?;
        let path = name.path();
        let is_stream = PendingFile::is_stream(&path);
        // Opening and closing a FIFO would end its reader.
        if !is_stream || path.is_dir() {
            PendingFile::create(&path)?;
        }
        Ok(Self { name, is_stream })
    }
}

pub fn cannot_write(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()))
}

impl Destination {
    pub fn new(template: PathBuf, options: &Options) -> Self {
        let destination = Self { template, follows: !options.no_follow, plan: OnceLock::new() };
        // Once a running process has been taken over, a refusal would end it.
        options.pid.inspect(|_| _ = destination.plan());
        destination
    }

    /// The first call must come before the program starts, and refuses a file that is no good.
    pub fn plan(&self) -> &Plan {
        self.plan.get_or_init(|| {
            Plan::new(&self.template)
                .unwrap_or_else(|it| cotter::fail(cannot_write(&self.template, it)))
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
        ((self.follows && !plan.is_stream) || cotter::is_first_process()).then(|| plan.name.path())
    }

    /// Lets a program run natively if its results would go nowhere.
    pub fn limit_following(&self, exec: &mut Exec) {
        exec.follow &= self.path().is_some();
    }
}

/// Writes a file that appears whole or not at all.
pub fn write_whole(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<PendingFile>) -> io::Result<()>,
) -> io::Result<()> {
    cotter::write_unnoticed(|| PendingFile::write_whole(path, write))
        .map_err(|error| cannot_write(path, error))
}
