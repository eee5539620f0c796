//! The tools that are built into the `cotter` command. They use only the public API.

#![forbid(unsafe_code)]

mod batch;
mod calltrace;
mod counting;
mod coverage;
mod destination;
mod flow;
mod icount;
mod memtrace;
mod opcodemix;
mod process;
mod profiler;
mod scope;
mod stream;

pub use calltrace::{CallTrace, CallTraceOptions};
pub use counting::CountOptions;
pub use coverage::{Coverage, CoverageOptions};
pub use icount::Icount;
pub use memtrace::{MemTrace, MemTraceOptions};
pub use opcodemix::OpcodeMix;
pub use profiler::{CacheOptions, ProfileOptions, Profiler};
