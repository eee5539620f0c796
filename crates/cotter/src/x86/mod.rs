//! The engine's dealings with the processor.

mod emulate;
pub mod features;
pub mod frame_image;
pub mod guarded;
pub mod handover;
pub mod kernel_call;
mod local;
pub mod lookup;
mod registers;
pub mod switch;
pub mod tool_call;
pub mod vector;

pub use emulate::Redirection;
pub use local::{Local, fs_base, read_slot, write_slot};
pub use registers::{Registers, flag};
