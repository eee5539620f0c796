//! Pin's API on top of Cotter's, Pin's command line, and the kit that pintools build against.
//!
//! A tool is a shared library whose calls of the API are left undefined. Each `pub extern "C" fn`
//! in this crate defines one, under Pin's name and as `kit/source/include/pin` declares it. The
//! pointers that they take are as valid as Pin's manual demands.

#![allow(non_snake_case, clippy::upper_case_acronyms)]

mod attachment;
mod cache;
mod callbacks;
mod code;
mod command;
mod context;
mod debugger;
mod events;
mod exceptions;
mod ffi;
mod ia32;
mod images;
mod insert;
mod kit;
mod knobs;
mod loader;
mod locks;
mod memory;
mod messages;
mod pause;
mod probe_mode;
mod process;
mod register_values;
mod registers;
mod system_calls;
mod text;
mod thread_locals;
mod threads;
mod unwinding;

#[allow(dead_code)]
mod constants {
    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

pub use command::{is_launcher, main};
pub use kit::write_kit;
