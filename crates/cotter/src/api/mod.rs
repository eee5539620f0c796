//! What tools see.

pub mod arg;
pub mod attachment;
pub mod buffer;
pub mod code;
pub mod control;
pub mod counter;
pub mod events;
pub mod gdb;
pub mod image;
pub mod listing;
pub mod options;
pub mod output_name;
pub mod probe;
pub mod raw;
mod registers;
pub mod report;
pub mod site;
pub mod thread;
pub mod tool;
pub mod tool_register;

pub(crate) use buffer::drain_buffers;
pub(crate) use code::Requests;
pub(crate) use counter::{freeze_lasting_counters, lasting_counts};
