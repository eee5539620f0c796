//! What a tool writes when a process ends.

use std::ffi::{OsStr, OsString};
use std::io;

/// The form that the user wants a report in.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    clap::ValueEnum,
    serde::Serialize,
    serde::Deserialize,
)]
pub enum Format {
    /// For people
    #[default]
    Text,
    /// For scripts: one object on one line
    Json,
}

/// Why a thread or a program ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// It exits with this status.
    Status(u8),
    /// This signal kills it.
    Signal(i32),
    /// It goes on with another program.
    Exec,
    /// It goes on natively. See [`detach`](crate::detach).
    Detach,
}

/// The report of one process. What is written to it goes out in one piece, to where the user asked.
///
/// ```
/// # use cotter::{Counter, Format, Report, Tool};
/// # struct Example(Counter);
/// # impl Tool for Example {
/// #     type State = ();
/// fn finish(&self, report: &mut Report) -> std::io::Result<()> {
///     use std::io::Write;
///     match report.format() {
///         Format::Text => writeln!(report, "{} calls", self.0.get()),
///         Format::Json => writeln!(report, r#"{{"calls":{}}}"#, self.0.get()),
///     }
/// }
/// # }
/// ```
pub struct Report {
    format: Format,
    exit: Exit,
    program: OsString,
    bytes: Vec<u8>,
}

impl Report {
    pub(crate) fn new(format: Format, exit: Exit, program: OsString) -> Self {
        Self { format, exit, program, bytes: Vec::new() }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The form that the user asked for.
    pub fn format(&self) -> Format {
        self.format
    }

    /// How the process ends.
    pub fn exit(&self) -> Exit {
        self.exit
    }

    /// The path by which the process's last program was executed.
    pub fn program(&self) -> &OsStr {
        &self.program
    }
}

impl io::Write for Report {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
