//! Taking over a process that is running, and letting one go.
//!
//! The command that the user typed is the *visitor*. With `ptrace` it stops the process, boots a
//! host on a new thread there, and points each thread at a seat that the host has made. The host
//! lets the threads go by itself, and then unmaps itself.

mod adopt;
mod boot;
mod detach;
mod landing;
mod obstacle;
mod probed;
mod restart;
mod survey;
mod tracer;
mod visit;
mod visitor;

pub use adopt::attach_again;
pub use detach::{Departure, request as detach};
pub use probed::{Position, close_border, with_threads_stopped};
pub use restart::Restart;
pub(super) use visit::close_descriptors;
pub use visit::{decline, host_visit, invitation, is_visit};
pub use visitor::visit;
