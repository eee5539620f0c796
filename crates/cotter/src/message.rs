//! Cotter's own messages. They go to the stderr that it was started with.

use std::fmt::Arguments;

use crate::engine::Seat;
use crate::linux::descriptors::Role;

/// The exit status when Cotter fails, as opposed to the program.
pub const FAILURE: u8 = 125;

pub fn say(message: Arguments) {
    let line = format!("cotter: {message}\n");
    // With nowhere to complain to, a failure has to pass.
    let _ = match Seat::current_process() {
        Some(process) => process.descriptors.write_all(Role::Stderr, line.as_bytes()),
        None => std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()),
    };
}

macro_rules! notice {
    ($($format:tt)*) => { $crate::message::say(format_args!($($format)*)) };
}

/// Ends the process at once, for a failure that the guest must not outlive.
macro_rules! fatal {
    ($($format:tt)*) => {{
        $crate::message::notice!($($format)*);
        $crate::linux::sys::exit_process($crate::message::FAILURE.into())
    }};
}

pub(crate) use {fatal, notice};
