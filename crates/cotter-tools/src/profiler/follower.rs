//! Following a thread where its [shortcuts](super::shortcuts) fail, and teaching them.
//!
//! The innermost frames are lent to the shortcuts as levels. A transfer that depends only on its slot
//! is tried out on a copy of those, and becomes an edge. Any other needs all the frames back.

use cotter_profile::{Builder, Place};
use rustc_hash::FxHashMap;

use super::edges::NONE;
use super::shortcuts::{Counting, DEPTH, Level, Shortcuts, Transfer};
use super::tree::Tree;
use crate::flow::{Arrival, Frame, Kind, Observer, Stack};

/// How many levels are lent at a time.
const LENT: usize = 12;
/// With more slots, nodes or edges, the tree is emptied into the process's profile, which bounds its size.
const MOST: usize = 40_000;
/// No return goes there.
pub const NOWHERE: u64 = 1 << 63;

#[derive(Clone, Copy)]
struct Token {
    node: u32,
    /// That of its level, if the frame has been lent.
    return_address: u64,
}

/// The frames of a level.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Slot {
    /// Of the innermost.
    node: u32,
    is_signal: bool,
    /// The slot for the others, or [`NONE`].
    rest: u32,
}

#[derive(Default)]
struct Slots {
    all: Vec<Slot>,
    /// For each node, the slot of a level with only a plain frame of it, or [`NONE`].
    plain: Vec<u32>,
    others: FxHashMap<Slot, u32>,
}

/// The site of an [`Arrival`] here is a place.
pub struct Follower {
    /// Without the frames that are lent.
    stack: Stack<Token>,
    trial: Stack<Token>,
    tree: Tree,
    slots: Slots,
    limit: usize,
}

/// Finds the nodes of the frames that a transfer adds, and which of them is called.
struct Entries<'a> {
    tree: &'a mut Tree,
    callee: u32,
}

impl Observer for Entries<'_> {
    type Token = Token;

    fn enter(&mut self, caller: Option<Token>, arrival: Arrival) -> Token {
        let node = self.tree.enter(caller.map(|it| it.node), arrival.site, arrival.function);
        if arrival.is_call && arrival.is_watched {
            self.callee = node;
        }
        Token { node, return_address: NOWHERE }
    }
}

impl Slots {
    fn number(&mut self, slot: Slot) -> u32 {
        let number = match slot {
            Slot { node, is_signal: false, rest: NONE } => {
                self.plain.resize(self.plain.len().max(node as usize + 1), NONE);
                &mut self.plain[node as usize]
            }
            _ => self.others.entry(slot).or_insert(NONE),
        };
        if *number == NONE {
            *number = self.all.len() as u32;
            self.all.push(slot);
        }
        *number
    }

    /// Removes the frames of the innermost level.
    fn take_level(&mut self, frames: &mut Vec<Frame<Token>>) -> Option<Level> {
        let sp = frames.last()?.sp;
        let start = frames.iter().rposition(|it| it.sp != sp).map_or(0, |below| below + 1);
        let return_address = frames[start].token.return_address;
        let slot = frames.drain(start..).fold(NONE, |rest, Frame { token, is_signal, .. }| {
            self.number(Slot { node: token.node, is_signal, rest })
        });
        Some(Level { sp, return_address, slot })
    }

    /// Adds the frames of a level.
    fn unfold(&self, level: Level, tree: &Tree, frames: &mut Vec<Frame<Token>>) {
        let (Level { sp, return_address, slot }, start) = (level, frames.len());
        let at = |slot: u32| self.all.get(slot as usize).copied();
        for Slot { node, is_signal, .. } in std::iter::successors(at(slot), |it| at(it.rest)) {
            let (site, function) = tree.arrival(node);
            let arrival = Arrival { site, function, is_call: false, is_watched: false };
            frames.push(Frame { sp, arrival, is_signal, token: Token { node, return_address } });
        }
        frames[start..].reverse();
    }
}

impl Follower {
    pub fn new(events: usize) -> Self {
        let (stack, trial, slots) = Default::default();
        Self { stack, trial, tree: Tree::new(events), slots, limit: MOST }
    }

    /// Adds to what a slot's context has spent.
    pub fn add_costs(&mut self, slot: usize, costs: &[u64]) {
        self.tree.add_costs(self.slots.all[slot].node, costs);
    }
}

/// A follower at work.
pub struct Following<'a, const N: usize> {
    pub follower: &'a mut Follower,
    pub shortcuts: &'a mut Shortcuts<N>,
    pub counting: Counting,
}

impl<const N: usize> Following<'_, N> {
    /// Enters the thread's first function, which gets slot 0.
    pub fn start(&mut self, arrival: Arrival) {
        self.change_stack(|stack, entries| stack.start(arrival, entries));
    }

    pub fn is_full(&self) -> bool {
        let Follower { slots, tree, limit, .. } = &*self.follower;
        slots.all.len().max(tree.len()).max(self.shortcuts.edges.len()) > *limit
    }

    /// Whether a transfer out of `function` can have an edge.
    pub fn is_regular(&self, transfer: Transfer, function: u32, arrival: Arrival) -> bool {
        let top = self.shortcuts.level(self.shortcuts.top());
        let Follower { tree, slots, .. } = &*self.follower;
        let (_, current) = tree.arrival(slots.all[top.slot as usize].node);
        match transfer.kind {
            Kind::Call => transfer.sp < top.sp && function == current,
            Kind::TailCall | Kind::Jump | Kind::Forward => true,
            Kind::IndirectJump => transfer.sp == top.sp || arrival.function == current,
            Kind::Return | Kind::Signal | Kind::SignalReturn => false,
        }
    }

    /// Makes a transfer on the whole stack.
    pub fn divert(&mut self, kind: Kind, sp: u64, arrival: Arrival) {
        self.take_back();
        self.change_stack(|stack, entries| stack.transfer(kind, sp, arrival, entries));
    }

    /// Lets the shortcuts make a regular transfer.
    pub fn teach(&mut self, transfer: Transfer, arrival: Arrival) {
        let top = self.shortcuts.top();
        if top == DEPTH - 1 || (top == 0 && !self.follower.stack.frames.is_empty()) {
            self.take_back();
            self.lend();
        }
        let (key, top) = (self.shortcuts.key(transfer), self.shortcuts.top());
        if self.shortcuts.edges.promote(key) {
            return;
        }
        let Follower { trial, tree, slots, .. } = self.follower;
        trial.frames.clear();
        // A stub passes a call on as if its own caller had made that.
        for level in top.saturating_sub((transfer.kind == Kind::Forward).into())..=top {
            slots.unfold(self.shortcuts.level(level), tree, &mut trial.frames);
        }
        let entries = &mut Entries { tree, callee: NONE };
        trial.transfer(transfer.kind, transfer.sp, arrival, entries);
        let to = slots.take_level(&mut trial.frames).expect("a frame is left").slot;
        self.shortcuts.edges.insert(key, to, entries.callee);
        self.shortcuts.costs.resize(slots.all.len(), [0; N]);
    }

    fn take_back(&mut self) {
        let Follower { stack, slots, tree, .. } = self.follower;
        for level in 0..=self.shortcuts.top() {
            slots.unfold(self.shortcuts.level(level), tree, &mut stack.frames);
        }
    }

    fn lend(&mut self) {
        let Follower { stack, slots, .. } = self.follower;
        let levels = [(); LENT].map(|()| slots.take_level(&mut stack.frames));
        self.shortcuts.set_levels(levels.into_iter().rev().flatten());
        self.shortcuts.costs.resize(slots.all.len(), [0; N]);
    }

    /// No frame may be lent.
    fn change_stack(&mut self, change: impl FnOnce(&mut Stack<Token>, &mut Entries)) {
        let Follower { stack, tree, .. } = self.follower;
        let entries = &mut Entries { tree, callee: NONE };
        change(stack, entries);
        if entries.callee != NONE {
            self.shortcuts.note_call(entries.callee, self.counting);
        }
        self.lend();
    }

    /// Moves the edges' counts into the tree.
    pub fn forget_edges(&mut self) {
        let calls = self.shortcuts.edges.take_calls();
        calls.for_each(|(node, calls)| self.follower.tree.add_calls(node, calls));
    }

    /// Empties the tree, into `results` if they are wanted.
    pub fn hand_in(&mut self, results: Option<&mut Builder>, place: impl Fn(u32) -> Place) {
        self.take_back();
        self.forget_edges();
        for (slot, costs) in self.shortcuts.costs.drain(..).enumerate() {
            self.follower.add_costs(slot, &costs);
        }
        let Follower { tree, slots, .. } = self.follower;
        *slots = Slots::default();
        if let Some(results) = results {
            tree.add_to(results, place);
        }
        tree.clear();
        self.change_stack(|stack, entries| stack.enter_again(true, entries));
        // A stack may need many by itself.
        self.follower.limit = MOST.max(2 * self.follower.tree.len());
    }
}
