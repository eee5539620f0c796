//! What tools see.

mod counter;
mod options;
mod report;
mod tool;
mod trace;

pub use counter::Counter;
pub(crate) use counter::{freeze_lasting_counters, lasting_counts};
pub use options::{Options, ReportOptions};
pub use report::{Exit, Format, Report};
pub use tool::{Tool, main, run};
pub(crate) use trace::Requests;
pub use trace::{Block, Instruction, Trace};
