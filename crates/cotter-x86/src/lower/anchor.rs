//! Keeping one borrowed register constant along a hot path, as the base of the added code's operands.
//!
//! AMD's processors forward a store to a load at no cost if both have one base register that has not
//! been written in between. Otherwise that takes some 8 cycles, which a routine's `count += 1` or a
//! borrowed register would pay each time.

use iced_x86::{Instruction, Register};

use super::Lowering;
use super::path::Node;
use crate::Gpr::{self, *};
use crate::analysis::{Invocation, Place, Step};
use crate::asm::{Mem, Segment, distance};
use crate::register::is_high_byte;
use crate::{Architecture, GprSet};

/// Branches and flags take the others without asking.
const CANDIDATES: [Gpr; 12] = [R10, R9, R8, R15, R14, R13, Rbx, Rbp, R12, Rdx, Rsi, Rdi];
/// How many instructions ahead the choice of a register looks.
const LOOKAHEAD: usize = 64;
/// A register is worth taking for this many calls.
const FEWEST_CALLS: usize = 3;

/// A borrowed register, and the constant in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Anchor {
    pub register: Gpr,
    pub value: u64,
}

impl Anchor {
    /// An offset in the slots wraps at 32 bits, so any value will do.
    fn slot(self, offset: usize) -> Mem {
        let displacement = (offset as u32).wrapping_sub(self.value as u32) as i32;
        Mem {
            segment: Segment::Gs,
            narrow: self.value != 0,
            ..Mem::at(self.register, displacement)
        }
    }
}

fn calls<'a>(node: &'a Node) -> impl Iterator<Item = &'a Invocation> {
    node.steps.all().flat_map(Step::invocations).filter(|it| !it.snippet.is_shared())
}

fn gains(Invocation { snippet, .. }: &Invocation) -> bool {
    snippet.is_short
        && !snippet.is_shared()
        && !snippet.has_context
        && (snippet.anchor().is_some() || snippet.written_places().next().is_some())
}

/// The words that are reached through the anchor. The processor tells them apart by ten bits of their
/// addresses, and a mistake costs twice what forwarding gains.
#[derive(Default)]
pub(super) struct Claims(Vec<Place>);

impl Claims {
    /// Returns whether `place` can be among them.
    fn admit(&mut self, place: Place) -> bool {
        let word = |place| match place {
            Place::Host(address) => (address / 8, true),
            Place::Slot(offset) => (offset as u64 / 8, false),
        };
        let rival = self.0.iter().find(|&&it| word(it).0 % 128 == word(place).0 % 128);
        rival.map(|&it| word(it) == word(place)).unwrap_or_else(|| {
            self.0.push(place);
            true
        })
    }
}

impl Lowering<'_> {
    /// The operand for `place`, if that can go through the anchor.
    #[inline]
    pub(super) fn anchored(&mut self, place: Place) -> Option<Mem> {
        let anchor = self.loans.anchor?;
        let operand = match place {
            Place::Host(address) => Mem::at(anchor.register, distance(anchor.value, address)?),
            Place::Slot(offset) => anchor.slot(offset),
        };
        self.claims.admit(place).then_some(operand)
    }

    /// The fastest operand for a slot.
    #[inline]
    pub(super) fn slot(&mut self, offset: usize) -> Mem {
        self.anchored(Place::Slot(offset)).unwrap_or(Mem::gs(offset))
    }

    /// The same for an instruction of a routine's.
    pub(super) fn anchor_slot(&mut self, raw: &mut Instruction) {
        if (raw.segment_prefix(), raw.memory_base()) == (Register::GS, Register::EIP)
            // These cannot be in one instruction with R8 and above.
            && !(0..raw.op_count()).any(|index| is_high_byte(raw.op_register(index)))
            && let Some(Mem { base: Some(base), displacement, narrow, .. }) =
                self.anchored(Place::Slot(raw.memory_displacement32() as usize))
        {
            raw.set_memory_base(base.part_like(if narrow { Register::EAX } else { Register::RAX }));
            raw.set_memory_displacement64(displacement as u32 as u64);
            raw.set_memory_displ_size(1);
        }
    }

    /// Sets up an anchor for this call and those to come, if they are enough.
    pub(super) fn consider_anchor(&mut self, call: &Invocation) {
        let wanted = call.snippet.anchor();
        let is_suited = |anchor: Anchor| wanted.is_none_or(|value| value == anchor.value);
        if self.body.is_profiled
            || self.architecture != Architecture::X86_64
            || !self.out.is_writing_hot_code()
            || !gains(call)
            || self.loans.anchor.is_some_and(is_suited)
        {
            return;
        }
        let (register, served) = self.longest_unused(call);
        let calls = || self.nodes[self.index..served].iter().flat_map(calls);
        if calls().filter(|it| gains(it)).count() >= FEWEST_CALLS {
            self.claims.0.clear();
            for place in calls().flat_map(|it| it.snippet.written_places()) {
                self.claims.admit(place);
            }
            let value = wanted.unwrap_or(0);
            self.spill(register);
            self.out.asm.mov_constant(register, value);
            self.loans.anchor = Some(Anchor { register, value });
        }
    }

    /// The register that stays free for the most calls, and the node after the last of those.
    fn longest_unused(&mut self, call: &Invocation) -> (Gpr, usize) {
        let needs = |call: &Invocation| {
            let fixed = call.snippet.colouring.fixed();
            call.inputs.iter().fold(fixed, |set, input| set | input.registers())
        };
        let mut free = CANDIDATES.into_iter().collect::<GprSet>() - needs(call);
        let (mut best, mut end) = (free, self.index);
        for index in (self.index..self.nodes.len()).take(LOOKAHEAD) {
            let (effects, node) = (self.effects(index), &self.nodes[index]);
            free = calls(node).fold(free, |free, it| free - needs(it));
            if free == GprSet::EMPTY {
                break;
            } else if calls(node).next().is_some() {
                (best, end) = (free, index + 1);
            }
            free = free - effects.reads - effects.writes;
            if node.ends_loans() {
                break;
            }
        }
        let is_taken = |it: &Gpr| self.loans.taken.contains(*it);
        let choice =
            CANDIDATES.into_iter().filter(|&it| best.contains(it)).min_by_key(|it| !is_taken(it));
        choice.map_or((Rax, self.index), |register| (register, end))
    }
}
