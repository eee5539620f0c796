//! The engine's dealings with the processor.

mod context;
mod emulate;
pub mod features;
pub mod guarded;
pub mod kernel_call;
mod local;
pub mod lookup;
pub mod switch;
pub mod vector;

pub use context::{Context, flag};
pub use local::{Local, fs_base};
