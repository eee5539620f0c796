//! Cotter runs an unmodified Linux x86-64 program from a code cache, and lets a [`Tool`] observe it.
//!
//! A tool is an ordinary binary that calls [`main`]:
//!
//! ```no_run
#![doc = include_str!("../examples/icount.rs")]
//! ```

#[cfg(not(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu")))]
compile_error!("Cotter is built for x86-64 Linux with glibc");

mod api;
mod engine;
mod linux;
mod message;
mod x86;

pub use api::{
    Block, Counter, Exit, Format, Instruction, Options, Report, ReportOptions, Tool, Trace, main,
    run,
};
pub use cotter_x86::{Extension, Mnemonic};
