//! Profiles and traces as data: their files, merging, and the reports made of them.
//!
//! Nothing here runs a program.

#![forbid(unsafe_code)]

mod builder;
mod container;
mod contexts;
pub mod coverage;
mod gmon;
pub mod gprof;
pub mod memtrace;
mod model;
mod numbering;
pub mod pcprofile;
mod pending;
pub mod report;

pub use builder::{Builder, DEFAULT_MAX_CONTEXTS};
pub use model::{Call, Context, Costs, Function, Image, Line, Place, Profile, add_costs};
pub use numbering::Numbering;
pub use pending::PendingFile;

use std::borrow::Cow;
use std::io;

fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}

/// A name without the control characters that would end a record or steer a terminal.
pub fn printable(name: &str) -> Cow<'_, str> {
    match name.contains(char::is_control) {
        true => name.replace(char::is_control, "\u{fffd}").into(),
        false => name.into(),
    }
}

fn percent(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { 100.0 * part / whole } else { 0.0 }
}
