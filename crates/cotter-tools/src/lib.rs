//! The tools that are built into the `cotter` command. They use only the public API.

#![forbid(unsafe_code)]

mod counting;
mod icount;
mod opcodemix;

pub use counting::CountOptions;
pub use icount::Icount;
pub use opcodemix::OpcodeMix;
