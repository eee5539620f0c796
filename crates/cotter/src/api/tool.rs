//! The trait that a tool implements, and running a program under one.

use std::io;
use std::process::ExitCode;

use clap::Parser;

use crate::linux::launch::launch;
use crate::message::notice;
use crate::{Options, Report, ReportOptions, Trace};

/// Something that observes a program. Every method has a default that does nothing.
///
/// A forked child gets a copy of the tool. After an `exec` the tool's binary starts again from its
/// `main`, in the same process.
pub trait Tool: Send + Sync + 'static {
    /// Instruments a trace that is about to run for the first time.
    ///
    /// Traces overlap, and one is shown again if its translation has been dropped, so the same
    /// instruction can come here many times. Calls come one at a time.
    fn trace(&self, trace: &Trace) {
        let _ = trace;
    }

    /// Writes the report of a process that is ending. No guest thread is running.
    fn finish(&self, report: &mut Report) -> io::Result<()> {
        let _ = report;
        Ok(())
    }
}

/// No tool at all.
impl Tool for () {}

/// Runs a program under this tool.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    report: ReportOptions,
    #[command(flatten)]
    options: Options,
}

/// Reads the options that all tools share from the command line, and calls [`run`].
pub fn main(tool: impl Tool) -> ExitCode {
    let Arguments { report, options } = Arguments::parse();
    run(tool, &options, &report)
}

/// Turns this process into the program that `options` names, running under `tool`.
///
/// It returns only if the program cannot start, and has then said why. Call it from the main thread.
pub fn run(tool: impl Tool, options: &Options, report: &ReportOptions) -> ExitCode {
    let Err(failure) = launch(Box::new(tool), options, report);
    notice!("{}", failure.message);
    failure.status.into()
}
