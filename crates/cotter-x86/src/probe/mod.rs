//! Probes: jumps that are patched into code that runs natively, and the code that they lead to.

mod displace;
mod leaf;
mod plan;
pub mod scan;
pub mod stub;
#[cfg(test)]
mod tests;

pub use displace::{Displacement, Moved, SystemCallHook};
pub use leaf::{Footprint, Usage};
pub use plan::{Leeway, Obstacle, Surroundings};

use crate::asm::Assembler;

/// The length of a probe's jump.
pub const JUMP_BYTES: u64 = 5;

fn assembler_at(origin: u64) -> Assembler {
    let mut asm = Assembler::default();
    asm.restart(origin, 0);
    asm
}

/// The patch for `address`. `target` must be within 2 GiB.
pub fn jump(address: u64, target: u64) -> Vec<u8> {
    let mut asm = assembler_at(address);
    asm.jump(target);
    asm.code().to_vec()
}
