//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

/// A file that is written as `NAME.PID.partial`, and takes its name when it is committed. Dropping
/// it removes it. A device or a pipe is written directly.
pub struct PendingFile {
    file: File,
    /// The name that it has, and the one that it will have.
    names: Option<(PathBuf, PathBuf)>,
}

impl PendingFile {
    /// Whether `path` names something that cannot be replaced, such as a device or a pipe.
    pub fn is_stream(path: &Path) -> bool {
        ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|it| path.starts_with(it))
            || fs::metadata(path).is_ok_and(|it| !it.is_file())
    }

    /// Starts an empty file.
    pub fn create(path: &Path) -> io::Result<Self> {
        Self::open(path, true)
    }

    /// Creates a file, lets `write` fill it, and commits it.
    pub fn write_whole(
        path: &Path,
        write: impl FnOnce(&mut BufWriter<Self>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut out = BufWriter::with_capacity(1 << 16, Self::create(path)?);
        write(&mut out)?;
        out.into_inner()?.commit()
    }

    /// Writes directly to a device or a pipe that is open.
    pub fn stream(file: File) -> Self {
        Self { file, names: None }
    }

    /// Goes on with the file that this process was writing before an `exec`.
    pub fn resume(path: &Path) -> io::Result<Self> {
        Self::open(path, false)
    }

    fn open(path: &Path, is_new: bool) -> io::Result<Self> {
        let mut options = File::options();
        options.append(true);
        if Self::is_stream(path) {
            return options.open(path).map(Self::stream);
        }
        // A symbolic link stays, and its target is replaced.
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
        if is_new {
            let _ = fs::remove_file(&partial);
        }
        // Nothing else would remove a file that cannot be resumed.
        let file = options
            .create_new(is_new)
            .open(&partial)
            .inspect_err(|_| _ = fs::remove_file(&partial))?;
        Ok(Self { file, names: Some((partial, path)) })
    }

    /// Gives the file its name.
    pub fn commit(mut self) -> io::Result<()> {
        if let Some((partial, path)) = &self.names {
            // Some file systems report a full disk only now.
            self.file.sync_data()?;
            fs::rename(partial, path)?;
        }
        self.names = None;
        Ok(())
    }

    /// Closes it and leaves it as it is, for the process that it belongs to.
    pub fn disown(mut self) {
        self.names = None;
    }
}

impl AsFd for PendingFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Write for PendingFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for PendingFile {
    fn drop(&mut self) {
        if let Some((partial, _)) = &self.names {
            let _ = fs::remove_file(partial);
        }
    }
}
