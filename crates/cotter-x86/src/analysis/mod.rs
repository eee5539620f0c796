//! The analysis compiler, which turns the machine code of a tool's routine into code for a trace.
//!
//! It follows the routine's branches and calls while folding all that the constant arguments decide
//! (`explore`), drops what is then unused (`prune`), and renumbers the registers so that the code
//! can run in any that the guest can spare (`colour`). Where it meets something that needs the
//! host's stack, TLS or vector state, the code escapes: the engine rebuilds the routine's own
//! registers and frame, and lets the original go on from that instruction. A routine that is not
//! inlined at all simply escapes from its first one.

mod colour;
mod compiler;
mod explore;
mod fold;
mod host;
mod ir;
mod operand;
mod plan;
mod prune;
mod request;
mod snippet;
mod step;
mod update;
mod value;
mod vectors;

pub use compiler::{Compiler, Explanation, Treatment};
pub use host::{Host, Obstacle, guarded_size};
pub(crate) use host::{HostCode, is_guarded};
pub(crate) use ir::{Block, End, Native, Op, Source};
pub use plan::Plan;
pub(crate) use plan::{Invocation, Step, Steps};
pub use request::{Action, Argument, Call, Destination, Edit, Input, Point, Request};
pub use snippet::{CallSite, Escape, Held, Position, Snippet};
pub use update::{Place, Update};

/// Where the general-purpose registers, and then RIP, lie in the engine's context.
pub const CONTEXT_GPRS: usize = 0;
