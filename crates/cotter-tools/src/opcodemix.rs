//! `cotter opcodemix`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};

use cotter::{Counter, Extension, Format, Mnemonic, Report, Tool, Trace};
use serde::Serialize;

use crate::counting::{CountOptions, Summary, write_json};

/// Counts the instructions that a program executes, by mnemonic and by extension.
pub struct OpcodeMix {
    options: CountOptions,
    mnemonics: Vec<Counter>,
    extensions: Vec<Counter>,
}

type Counts = BTreeMap<String, u64>;

#[derive(Serialize)]
struct Mix {
    #[serde(flatten)]
    summary: Summary,
    mnemonics: Counts,
    extensions: Counts,
}

impl OpcodeMix {
    /// Counts at zero.
    pub fn new(options: CountOptions) -> Self {
        Self {
            options,
            mnemonics: Mnemonic::all().map(|_| Counter::new()).collect(),
            extensions: Extension::all().map(|_| Counter::new()).collect(),
        }
    }
}

impl Tool for OpcodeMix {
    type State = ();
    const SPANS_EXEC: bool = true;
    const PRINTS: bool = false;

    fn trace(&self, trace: &Trace<Self>) {
        for instruction in self.options.instructions(trace) {
            instruction.add(&self.mnemonics[instruction.mnemonic().index()], 1);
            instruction.add(&self.extensions[instruction.extension().index()], 1);
        }
    }

    fn finish(&self, report: &mut Report) -> io::Result<()> {
        let mnemonics = executed(Mnemonic::all(), &self.mnemonics);
        let extensions = executed(Extension::all(), &self.extensions);
        let summary = Summary::new(mnemonics.values().sum(), report);
        match report.format() {
            Format::Json => write_json(report, &Mix { summary, mnemonics, extensions }),
            Format::Text => {
                summary.write_text(report)?;
                write_table(report, "extension", extensions, summary.instructions)?;
                write_table(report, "mnemonic", mnemonics, summary.instructions)
            }
        }
    }
}

fn executed(names: impl Iterator<Item = impl Display>, counters: &[Counter]) -> Counts {
    let counts = names.zip(counters.iter().map(Counter::get)).filter(|&(_, count)| count > 0);
    counts.map(|(name, count)| (name.to_string(), count)).collect()
}

fn write_table(report: &mut Report, heading: &str, counts: Counts, total: u64) -> io::Result<()> {
    let mut rows = Vec::from_iter(counts);
    rows.sort_by_key(|&(_, count)| Reverse(count));
    writeln!(report, "\n{heading:<20} {:>16} {:>8}", "count", "share")?;
    rows.into_iter().try_for_each(|(name, count)| {
        writeln!(report, "{name:<20} {count:>16} {:>7.2}%", 100.0 * count as f64 / total as f64)
    })
}
