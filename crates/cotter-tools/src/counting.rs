//! What the tools that count instructions share.

use std::io::{self, Write};

use cotter::{Instruction, Report, Tool, Trace};
use serde::Serialize;

/// What counts as one instruction.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct CountOptions {
    /// Count each iteration of a REP instruction, as Pin does
    #[arg(long)]
    pub rep_iterations: bool,
}

impl CountOptions {
    pub(crate) fn instructions<'a, T: Tool>(
        &self,
        trace: &Trace<'a, T>,
    ) -> impl Iterator<Item = Instruction<'a, T>> + use<'a, T> {
        if self.rep_iterations {
            trace.split_repeats();
        }
        trace.instructions()
    }
}

/// The start of a report.
#[derive(Serialize)]
pub(crate) struct Summary {
    pub instructions: u64,
    pid: u32,
    program: String,
}

impl Summary {
    pub fn new(instructions: u64, report: &Report) -> Self {
        let program = report.program().to_string_lossy().into_owned();
        Self { instructions, pid: std::process::id(), program }
    }

    pub fn write_text(&self, report: &mut Report) -> io::Result<()> {
        let Self { instructions, pid, program } = self;
        writeln!(report, "{instructions} instructions in {} (pid {pid})", program.escape_debug())
    }
}

pub(crate) fn write_json(report: &mut Report, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *report, value)?;
    writeln!(report)
}
