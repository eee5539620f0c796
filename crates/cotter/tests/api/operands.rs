//! Addresses and sizes, against what the processor really touches. `operands.c` explains how.

use std::ops::Range;

use cotter::{Access, Gpr, Image, ImageRole, Tool, Trace, arg};

use crate::support::{Suite, listing};

const GUARDS: [Range<u64>; 2] = [0x1000_0000..0x1001_0000, 0x1002_0000..0x1003_0000];
const TOUCHED: u64 = 1;
const WRITTEN: u64 = 2;

pub fn add(suite: &mut Suite) {
    suite.case("operands", || Operands, "");
}

struct Operands;

impl Tool for Operands {
    /// What has happened to the guards since the program last asked.
    type State = u64;

    fn image_loaded(&self, image: &Image) {
        if image.role() == ImageRole::Program {
            let ask = listing::<Self>(image, "ask");
            let last = ask.instructions().next_back().unwrap();
            last.before().call_into(Gpr::Rax, arg::State, std::mem::take);
        }
    }

    fn trace(&self, trace: &Trace<Self>) {
        for operand in trace.instructions().flat_map(|it| it.memory()) {
            let effect = if operand.is_written() { TOUCHED | WRITTEN } else { TOUCHED };
            operand.each_access(move |effects, Access { address, size }| {
                if GUARDS.iter().any(|it| address < it.end && it.start < address + size as u64) {
                    *effects |= effect;
                }
            });
        }
    }
}
