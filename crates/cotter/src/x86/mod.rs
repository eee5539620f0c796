//! The engine's dealings with the processor.

mod architecture;
pub mod bridge;
mod emulate;
pub mod features;
pub mod frame_image;
pub mod guarded;
pub mod handover;
pub mod kernel_call;
mod legacy;
mod local;
pub mod lookup;
mod registers;
mod segments;
pub mod switch;
pub mod tool_call;
pub mod vector;
pub mod x87_image;

pub use architecture::{architecture, dialect, is_32_bit, set_architecture};
pub use emulate::Redirection;
pub use local::{Local, fs_base, read_slot, write_slot};
pub use registers::{Registers, flag};
