//! Packing a routine's variables into as few registers as their lifetimes allow.

use super::ir::{ANCHOR, Block, Op, Things, VARIABLES};
use super::prune::{needed_at_end, step_back};
use crate::{Gpr, GprSet};

/// All but RSP.
pub(super) const AVAILABLE: usize = 15;

#[derive(Clone, Default)]
pub(crate) struct Colouring {
    /// The colour of each variable that the code uses.
    pub of_variable: [Option<u8>; VARIABLES],
    /// For each colour, the register that it must be, if it has no choice.
    pub colours: Vec<Option<Gpr>>,
}

impl Colouring {
    /// The registers that the code has no choice of.
    pub fn fixed(&self) -> GprSet {
        self.colours.iter().flatten().copied().collect()
    }
}

pub(super) fn colour(
    blocks: &[Block],
    order: &[usize],
    needed: &[Things],
    wants_result: bool,
    is_short: bool,
) -> Option<Colouring> {
    let mut conflicts = [0u32; VARIABLES];
    let (mut used, mut fixed) =
        (needed[0].variables | u32::from(wants_result) << Gpr::Rax as u8, GprSet::default());
    for block in order.iter().map(|&index| &blocks[index]) {
        let mut live = needed_at_end(&block.end, needed, wants_result);
        for op in block.ops.iter().rev() {
            let written = op.writes().variables;
            let mut beside = live.variables | written;
            if let Op::Native(native) = op {
                fixed = fixed | native.fixed;
                // Two names for one register would change what these compute.
                if native.raw.op_count() != 2 || written & native.reads.variables != 0 {
                    beside |= native.reads.variables;
                }
            }
            (0..VARIABLES)
                .filter(|it| written >> it & 1 != 0)
                .for_each(|it| conflicts[it] |= beside);
            used |= written | op.reads().variables;
            step_back(op, &mut live);
        }
    }

    // With a colour of its own, the anchor can stay in its register from one call to the next.
    if is_short {
        conflicts[usize::from(ANCHOR)] = !0;
    }

    let mut colouring = Colouring::default();
    let is_fixed =
        |variable: usize| Gpr::ALL.get(variable).copied().filter(|&it| fixed.contains(it));
    let mut variables: Vec<_> = (0..VARIABLES).filter(|it| used >> it & 1 != 0).collect();
    variables.sort_by_key(|&variable| is_fixed(variable).is_none());
    for variable in variables {
        let conflicts_with =
            |other: usize| (conflicts[variable] >> other | conflicts[other] >> variable) & 1 != 0;
        let is_free = |colour: &u8| {
            (0..VARIABLES)
                .all(|it| colouring.of_variable[it] != Some(*colour) || !conflicts_with(it))
        };
        let shared = (0..colouring.colours.len() as u8)
            .find(is_free)
            .filter(|_| is_fixed(variable).is_none());
        colouring.of_variable[variable] = shared.or_else(|| {
            colouring.colours.push(is_fixed(variable));
            Some(colouring.colours.len() as u8 - 1)
        });
    }
    (colouring.colours.len() <= AVAILABLE).then_some(colouring)
}
