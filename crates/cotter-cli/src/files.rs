//! The input and output of a command, with errors that name the file.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use cotter_profile::PendingFile;

#[derive(Args, Default)]
pub struct Output {
    /// Write to FILE instead of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

/// An error that already names its file.
#[derive(Debug, thiserror::Error)]
#[error("{}: {}", .0.display(), .1)]
struct InFile(PathBuf, io::Error);

pub fn in_file(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| match error.get_ref().is_some_and(|it| it.is::<InFile>()) {
        true => error,
        false => io::Error::new(error.kind(), InFile(path.into(), error)),
    }
}

/// Names itself in its errors, so that they are not blamed on the input.
pub struct Sink<'a, W>(&'a Path, W);

impl<W: Write> Write for Sink<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.write(bytes).map_err(in_file(self.0))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush().map_err(in_file(self.0))
    }
}

type Out<'a> = BufWriter<Sink<'a, &'a mut dyn Write>>;

impl Output {
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { output: Some(path.into()) }
    }

    pub fn write(
        &self,
        is_binary: bool,
        write: impl FnOnce(&mut Out) -> io::Result<()>,
    ) -> io::Result<()> {
        let through = |name: &Path, sink: &mut dyn Write| {
            let mut out = BufWriter::with_capacity(1 << 16, Sink(name, sink as &mut dyn Write));
            let written = write(&mut out);
            written.and(out.flush())
        };
        match &self.output {
            Some(path) => {
                let mut file = PendingFile::create(path).map_err(in_file(path))?;
                through(path, &mut file)?;
                file.commit().map_err(in_file(path))
            }
            None if is_binary && self.is_terminal() => {
                Err(io::Error::other("this format is not for a terminal: give -o FILE"))
            }
            None => through("stdout".as_ref(), &mut io::stdout().lock()),
        }
    }

    pub fn is_terminal(&self) -> bool {
        self.output.is_none() && io::stdout().is_terminal()
    }
}

/// Reads a file, or stdin. `read` also gets its length, if that is known.
pub fn read_from<R>(
    path: Option<&Path>,
    read: impl FnOnce(&mut dyn Read, u64) -> io::Result<R>,
) -> io::Result<R> {
    let Some(path) = path else {
        return read(&mut io::stdin().lock(), 0).map_err(in_file("stdin".as_ref()));
    };
    let file = File::open(path).and_then(|file| Ok((file.metadata()?.len(), file)));
    file.and_then(|(length, file)| read(&mut BufReader::new(file), length)).map_err(in_file(path))
}
