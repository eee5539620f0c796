//! A file for each process, which grows while the program runs.

use std::io::{self, Write};
use std::path::PathBuf;

use cotter::write_unnoticed;
use cotter_profile::PendingFile;

use crate::destination::{Destination, Plan, cannot_write};
use crate::process::PerProcess;

/// One process's file, with what its tool must remember of it.
pub struct Open<T> {
    /// The first failure drops the file. There is none if the process's results go nowhere.
    file: Result<Option<PendingFile>, String>,
    pub notes: T,
}

impl<T> Open<T> {
    pub fn is_wanted(&self) -> bool {
        matches!(self.file, Ok(Some(_)))
    }

    /// A failure is kept for the report.
    pub fn write(&mut self, bytes: io::Result<impl AsRef<[u8]>>) {
        if let Ok(Some(file)) = &mut self.file
            && let Err(error) =
                bytes.and_then(|bytes| write_unnoticed(|| file.write_all(bytes.as_ref())))
        {
            self.file = Err(error.to_string());
        }
    }

    fn disown(self) {
        if let Ok(Some(file)) = self.file {
            file.disown();
        }
    }
}

/// What goes over an `exec`: the plan, and any failure so far.
pub type Saved = (Plan, Option<String>);

pub struct Stream<T> {
    pub destination: Destination,
    header: fn() -> Vec<u8>,
    open: PerProcess<Open<T>>,
}

impl<T: Default> Stream<T> {
    pub fn new(destination: Destination, header: fn() -> Vec<u8>) -> Self {
        Self { destination, header, open: PerProcess::default() }
    }

    fn create(&self) -> Open<T> {
        let file = self.destination.path().map(|path| PendingFile::create(&path)).transpose();
        let mut open = Open { file: file.map_err(|it| it.to_string()), notes: T::default() };
        open.write(Ok((self.header)()));
        open
    }

    pub fn with<R>(&self, work: impl FnOnce(&mut Open<T>) -> R) -> R {
        self.open.with(|| self.create(), work)
    }

    fn failure(&self, cause: String) -> io::Error {
        cannot_write(&self.destination.path().unwrap_or_default(), io::Error::other(cause))
    }

    /// Opens the file before the first program starts, or refuses to go on.
    pub fn start(&self) {
        let create = || match self.create() {
            Open { file: Err(cause), .. } => cotter::fail(self.failure(cause)),
            open => open,
        };
        self.open.with(create, |_| ());
    }

    pub fn start_in_child(&self) {
        self.open.start_afresh().for_each(Open::disown);
    }

    pub fn save(&self) -> Saved {
        let failure = self.with(|open| match &open.file {
            Ok(Some(file)) if self.destination.is_stream() => {
                cotter::keep_across_exec(file).err().map(|error| error.to_string())
            }
            file => file.as_ref().err().cloned(),
        });
        self.open.take_if_lodger().into_iter().for_each(Open::disown);
        (self.destination.plan().clone(), failure)
    }

    pub fn restore(&self, (plan, failure): Saved) {
        self.destination.restore(plan);
        let resume = |path: PathBuf| match self.destination.is_stream() {
            true => cotter::take_kept_file().map(PendingFile::stream),
            false => PendingFile::resume(&path),
        };
        let resume = |path| resume(path).map_err(|it| it.to_string());
        let file = failure.map_or_else(|| self.destination.path().map(resume).transpose(), Err);
        self.open.with(|| Open { file, notes: T::default() }, |_| ());
    }

    /// Writes the file's last bytes, and gives it its name.
    pub fn finish(&self, end: io::Result<Vec<u8>>) -> io::Result<Option<(PathBuf, T)>> {
        let mut open = self.open.take().unwrap_or_else(|| self.create());
        open.write(end);
        let commit = |file: PendingFile| file.commit().map_err(|it| it.to_string());
        let committed = open.file.and_then(|file| file.map_or(Ok(()), commit));
        committed.map_err(|cause| self.failure(cause))?;
        Ok(self.destination.path().map(|path| (path, open.notes)))
    }
}
