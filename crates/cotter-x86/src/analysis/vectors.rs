//! Borrowing vector registers only on the path that uses them.
//!
//! C compilers like to move pairs of words through one, so many a slow path has some.

use std::mem::offset_of;

use iced_x86::{Code, Instruction, MemoryOperand, Register};

use super::ir::{Block, End, Native, Op, Things};
use super::operand::set_slot;
use crate::GprSet;
use crate::slots::Slots;

fn on_slot(raw: Result<Instruction, iced_x86::IcedError>, slot: usize) -> Op {
    let mut raw = raw.expect("the operands suit the code");
    set_slot(&mut raw, slot);
    let (reads, writes, fixed) = (Things::default(), Things::default(), GprSet::EMPTY);
    Op::Native(Native { raw, base: None, reads, writes, fixed, has_effect: true, place: None })
}

/// Whether anything after the block at `start` could want the values that it leaves.
fn is_followed_by_user(blocks: &[Block], start: usize) -> bool {
    let mut is_seen = vec![false; blocks.len()];
    let mut pending = vec![start];
    while let Some(index) = pending.pop() {
        let end = &blocks[index].end;
        if matches!(end, End::Escape(_)) || end.successors().any(|next| next == start) {
            return true;
        }
        pending.extend(end.successors().filter(|&it| !std::mem::replace(&mut is_seen[it], true)));
    }
    false
}

/// If only one of the blocks in `order` uses vectors, makes it save and restore the guest's itself.
pub(super) fn confine(blocks: &mut [Block], order: &[usize]) {
    let mut users =
        order.iter().filter(|&&it| blocks[it].needs.vectors != 0 || blocks[it].needs.mxcsr);
    let (Some(&index), None) = (users.next(), users.next()) else { return };
    if is_followed_by_user(blocks, index) {
        return;
    }
    let Block { ops, needs, .. } = &mut blocks[index];
    let (memory, mut saves) = (MemoryOperand::with_base(Register::EIP), Vec::new());
    let used = std::mem::take(&mut needs.vectors);
    for number in (0..16).filter(|number| used >> number & 1 != 0) {
        let (register, slot) =
            (Register::XMM0 + number as u32, offset_of!(Slots, vectors) + 16 * number);
        saves.push(on_slot(Instruction::with2(Code::Movaps_xmmm128_xmm, memory, register), slot));
        ops.push(on_slot(Instruction::with2(Code::Movaps_xmm_xmmm128, register, memory), slot));
    }
    if std::mem::take(&mut needs.mxcsr) {
        let [guest, host] = [0, 4].map(|offset| offset_of!(Slots, mxcsr) + offset);
        let load = |slot| on_slot(Instruction::with1(Code::Ldmxcsr_m32, memory), slot);
        saves.extend([on_slot(Instruction::with1(Code::Stmxcsr_m32, memory), guest), load(host)]);
        ops.push(load(guest));
    }
    ops.splice(..0, saves);
}
