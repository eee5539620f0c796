//! `cotter icount`.

use std::io;

use cotter::{Counter, Format, Report, Tool, Trace};

use crate::counting::{CountOptions, Summary, write_json};

/// Counts the instructions that a program executes.
pub struct Icount {
    options: CountOptions,
    total: Counter,
}

impl Icount {
    /// A count at zero.
    pub fn new(options: CountOptions) -> Self {
        Self { options, total: Counter::new() }
    }
}

impl Tool for Icount {
    type State = ();
    const SPANS_EXEC: bool = true;
    const PRINTS: bool = false;

    fn trace(&self, trace: &Trace<Self>) {
        for instruction in self.options.instructions(trace) {
            instruction.add(&self.total, 1);
        }
    }

    fn finish(&self, report: &mut Report) -> io::Result<()> {
        let summary = Summary::new(self.total.get(), report);
        match report.format() {
            Format::Text => summary.write_text(report),
            Format::Json => write_json(report, &summary),
        }
    }
}
