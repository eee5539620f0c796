//! Removing the paths that can only escape, and the work whose results go unused.

use super::explore::Graph;
use super::ir::{Block, End, Op, Things};
use super::value::Value;
use crate::Gpr;
use crate::effects::ARITHMETIC_FLAGS;

/// Makes each block that cannot reach the return escape at once. Inlining it would gain nothing.
pub(super) fn cut_doomed_paths(graph: &mut Graph) {
    let blocks = &graph.blocks;
    let mut returns = vec![false; blocks.len()];
    let mut obstacles: Vec<_> = blocks
        .iter()
        .map(
            |it| if let End::Escape(departure) = &it.end { Some(departure.obstacle) } else { None },
        )
        .collect();
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for (index, block) in blocks.iter().enumerate().rev() {
            let can_return =
                block.end.finishes() || block.end.successors().any(|next| returns[next]);
            let obstacle = obstacles[index]
                .or_else(|| block.end.successors().find_map(|next| obstacles[next]));
            changed |= (returns[index], obstacles[index]) != (can_return, obstacle);
            (returns[index], obstacles[index]) = (can_return, obstacle);
        }
    }
    for index in (1..blocks.len()).filter(|&index| !returns[index]) {
        graph.abandon(index, obstacles[index].unwrap_or((0, super::Obstacle::Size)));
    }
}

/// Aims each branch past the blocks that only jump on.
pub(super) fn thread_jumps(blocks: &mut [Block]) {
    for index in 1..blocks.len() {
        let next = |&it: &usize| match blocks[it].end {
            End::Jump(next) if blocks[it].ops.is_empty() => Some(next),
            _ => None,
        };
        let last = |first| std::iter::successors(Some(first), next).take(blocks.len()).last();
        let last = |first| last(first).unwrap_or(first);
        blocks[index].end = match blocks[index].end {
            End::Jump(to) => End::Jump(last(to)),
            End::Branch { condition, flags, taken, not_taken } => {
                End::Branch { condition, flags, taken: last(taken), not_taken: last(not_taken) }
            }
            _ => continue,
        };
    }
}

/// The reachable blocks. They keep the order of the routine's own code, where a branch that is
/// likely not taken falls through.
pub(super) fn layout(blocks: &[Block]) -> Vec<usize> {
    let (mut order, mut pending) = (Vec::new(), vec![0]);
    let mut is_placed = vec![false; blocks.len()];
    while let Some(index) = pending.pop() {
        if !std::mem::replace(&mut is_placed[index], true) {
            order.push(index);
            let successors: Vec<_> = blocks[index].end.successors().collect();
            pending.extend(successors.into_iter().rev());
        }
    }
    order
}

/// Whether an escape takes the value from where the code put it.
pub(super) fn is_computed(value: Value) -> bool {
    matches!(value, Value::Unknown | Value::Tainted)
}

/// What a block's end needs, given what each block needs at its start.
pub(super) fn needed_at_end(end: &End, needed: &[Things], wants_result: bool) -> Things {
    let own = match end {
        End::Return if wants_result => Things::variable(Gpr::Rax as u8),
        End::Return | End::Holds | End::Jump(_) => Things::default(),
        &End::Branch { flags, .. } => Things { flags, ..Things::default() },
        End::Escape(departure) => Things {
            variables: (0..16)
                .filter(|&it| is_computed(departure.registers[it]))
                .map(|it| 1 << it)
                .sum(),
            flags: if departure.needs_flags { ARITHMETIC_FLAGS } else { 0 },
            words: departure.frame.iter().filter(|it| is_computed(it.1)).map(|it| 1 << it.0).sum(),
        },
    };
    end.successors().fold(own, |all, next| all | needed[next])
}

/// Updates `needed` from after the operation to before it. Returns whether the operation matters.
pub(super) fn step_back(op: &Op, needed: &mut Things) -> bool {
    let matters = match op {
        Op::Native(native) if native.only_sets_flags() => native.writes.flags & needed.flags != 0,
        Op::Native(native) if native.has_effect => true,
        _ => op.writes().overlaps(*needed),
    };
    if matters {
        *needed = (*needed - op.writes()) | op.reads();
    }
    matters
}

/// Returns what each block then needs at its start.
pub(super) fn remove_dead_work(
    blocks: &mut [Block],
    order: &[usize],
    wants_result: bool,
) -> Vec<Things> {
    let mut needed = vec![Things::default(); blocks.len()];
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for &index in order.iter().rev() {
            let mut now = needed_at_end(&blocks[index].end, &needed, wants_result);
            blocks[index].ops.iter().rev().for_each(|op| _ = step_back(op, &mut now));
            changed |= std::mem::replace(&mut needed[index], now) != now;
        }
    }
    for &index in order {
        let block = &mut blocks[index];
        let mut now = needed_at_end(&block.end, &needed, wants_result);
        block.ops.reverse();
        block.ops.retain(|op| step_back(op, &mut now));
        block.ops.reverse();
    }
    needed
}
