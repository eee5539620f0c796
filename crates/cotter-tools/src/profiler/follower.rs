//! Following a thread where its [shortcuts](super::shortcuts) fail, and teaching them.
//!
//! The innermost frames are lent to the shortcuts as levels. A transfer that depends only on its slot
//! is tried out on a copy of those, and becomes an edge. Any other needs all the frames back.

use std::sync::Arc;

use cotter_profile::{Builder, Place};

use super::shortcuts::{Calls, Counting, DEPTH, SLOTS, Shortcuts, Transfer};
use super::tree::{Token, Tree};
use crate::flow::{Arrival, Frame, Kind, Observer, Stack};
use crate::numbering::Numbering;

/// How many levels are lent at a time.
const LENT: usize = 12;
/// No return goes there.
const NOWHERE: u64 = 1 << 63;

/// What is known of a transfer beforehand.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site {
    pub kind: Kind,
    pub place: u32,
    pub function: u32,
    /// For a call that returns into the function that makes it, else zero.
    pub return_address: u64,
    /// If the transfer always goes there, else zero.
    pub target: u64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Slot {
    /// Without their stack pointer.
    frames: Arc<[Frame<Token>]>,
    return_address: u64,
}

pub struct Follower {
    /// Without the frames that are lent.
    stack: Stack<Token>,
    trial: Stack<Token>,
    tree: Tree,
    slots: Numbering<Slot>,
}

/// Finds the nodes of the frames that a transfer adds, and which of them is called.
struct Entries<'a> {
    tree: &'a mut Tree,
    sites: &'a [Site],
    callee: Option<u32>,
}

impl Observer for Entries<'_> {
    type Token = Token;

    fn enter(&mut self, caller: Option<Token>, arrival: Arrival) -> Token {
        let place = arrival.site.map(|site| self.sites[site as usize].place);
        let token = self.tree.enter(caller, place, arrival.function);
        if arrival.is_call && arrival.is_watched {
            self.callee = Some(token.node);
        }
        token
    }
}

/// Removes the frames of the innermost level. Returns their stack pointer, and the slot for them.
fn take_level(frames: &mut Vec<Frame<Token>>, sites: &[Site]) -> Option<(u64, Slot)> {
    let sp = frames.last()?.sp;
    let start = frames.iter().rposition(|it| it.sp != sp).map_or(0, |below| below + 1);
    let caller = frames[..start].last().map(|it| it.arrival.function);
    let site = frames[start].arrival.site.map(|site| sites[site as usize]);
    let site = site.filter(|it| Some(it.function) == caller && it.return_address != 0);
    let frames = frames.drain(start..).map(|frame| frame.at(0)).collect();
    Some((sp, Slot { frames, return_address: site.map_or(NOWHERE, |it| it.return_address) }))
}

/// A follower at work.
pub struct Following<'a, const N: usize> {
    pub follower: &'a mut Follower,
    pub shortcuts: &'a mut Shortcuts<N>,
    pub sites: &'a [Site],
    pub counting: Counting,
}

impl Follower {
    pub fn new(events: usize) -> Self {
        let (stack, trial, slots) = Default::default();
        Self { stack, trial, tree: Tree::new(events), slots }
    }

    pub fn is_short_of_slots(&self) -> bool {
        self.slots.len() + 2 * LENT >= SLOTS
    }

    pub fn is_full(&self) -> bool {
        self.tree.is_full()
    }

    fn count_calls(&mut self, calls: impl IntoIterator<Item = Calls>) {
        calls.into_iter().flatten().for_each(|(node, calls)| self.tree.add_calls(node, calls));
    }

    /// Adds to what a slot's context has spent.
    pub fn add_costs(&mut self, slot: usize, costs: &[u64]) {
        let innermost = self.slots[slot].frames.last().expect("a level has a frame");
        self.tree.add_costs(innermost.token.node, costs);
    }
}

impl<const N: usize> Following<'_, N> {
    /// Enters the thread's first function. That gets slot 0, which has been charged so far.
    pub fn start(&mut self, arrival: Arrival) {
        self.change_stack(|stack, entries| stack.start(arrival, entries));
    }

    /// Makes a transfer, or else returns `false` once the shortcuts can.
    pub fn make(&mut self, transfer: Transfer, arrival: Arrival) -> bool {
        let (sp, (top_sp, slot)) = (transfer.sp, self.shortcuts.level(self.shortcuts.top()));
        let is_within = || {
            self.follower.slots[slot]
                .frames
                .last()
                .is_some_and(|it| it.arrival.function == arrival.function)
        };
        let is_regular = match transfer.kind {
            Kind::Call => sp < top_sp,
            Kind::TailCall | Kind::Jump | Kind::Forward => true,
            Kind::IndirectJump => sp == top_sp || is_within(),
            Kind::Return | Kind::Signal | Kind::SignalReturn => false,
        };
        match is_regular {
            true => self.learn(transfer, arrival),
            false => self.divert(transfer.kind, sp, arrival),
        }
        !is_regular
    }

    /// Makes a transfer on the whole stack.
    pub fn divert(&mut self, kind: Kind, sp: u64, arrival: Arrival) {
        self.take_back();
        self.change_stack(|stack, entries| stack.transfer(kind, sp, arrival, entries));
    }

    fn learn(&mut self, transfer: Transfer, arrival: Arrival) {
        let top = self.shortcuts.top();
        if top == DEPTH - 1 || (top == 0 && !self.follower.stack.frames.is_empty()) {
            self.take_back();
            self.lend();
        }
        let top = self.shortcuts.top();
        let Follower { trial, tree, slots, .. } = self.follower;
        trial.frames.clear();
        trial.frames.extend(frames_of(self.shortcuts, slots, top.saturating_sub(1)));
        let entries = &mut Entries { tree, sites: self.sites, callee: None };
        trial.transfer(transfer.kind, transfer.sp, arrival, entries);
        let callee = entries.callee;
        let (_, slot) = take_level(&mut trial.frames, self.sites).expect("a frame is left");
        let to = self.number(slot);
        self.follower.count_calls(self.shortcuts.learn(transfer, to, callee));
    }

    fn number(&mut self, slot: Slot) -> usize {
        let return_address = slot.return_address;
        let number = self.follower.slots.number(slot) as usize;
        self.shortcuts.return_addresses[number] = return_address;
        number
    }

    fn take_back(&mut self) {
        let Follower { stack, slots, .. } = self.follower;
        stack.frames.extend(frames_of(self.shortcuts, slots, 0));
    }

    fn lend(&mut self) {
        let mut take = || {
            let (sp, slot) = take_level(&mut self.follower.stack.frames, self.sites)?;
            Some((sp, self.number(slot)))
        };
        let levels = [(); LENT].map(|()| take());
        self.shortcuts.set_levels(levels.into_iter().rev().flatten());
    }

    /// No frame may be lent.
    fn change_stack(&mut self, change: impl FnOnce(&mut Stack<Token>, &mut Entries)) {
        let Follower { stack, tree, .. } = self.follower;
        let entries = &mut Entries { tree, sites: self.sites, callee: None };
        change(stack, entries);
        if let Some(callee) = entries.callee {
            self.follower.count_calls(self.shortcuts.note_call(callee, self.counting));
        }
        self.lend();
    }

    /// Moves the counts of the slots and edges into the tree, and forgets them all.
    pub fn flush(&mut self) {
        self.take_counts();
        self.lend();
    }

    /// The same, and then empties the tree, into `results` if they are wanted.
    pub fn hand_in(&mut self, results: Option<&mut Builder>, places: &[Place]) {
        self.take_counts();
        let tree = self.follower.tree.take();
        if let Some(results) = results {
            tree.add_to(results, places);
        }
        self.change_stack(|stack, entries| stack.enter_again(true, entries));
        self.follower.tree.raise_limit();
    }

    fn take_counts(&mut self) {
        self.take_back();
        self.follower.count_calls(self.shortcuts.take_edges());
        for slot in 0..self.follower.slots.len() {
            self.follower.add_costs(slot, &self.shortcuts.take_costs(slot));
        }
        self.follower.slots.clear();
    }
}

/// The frames of the levels from `first` on.
fn frames_of<const N: usize>(
    shortcuts: &Shortcuts<N>,
    slots: &[Slot],
    first: usize,
) -> impl Iterator<Item = Frame<Token>> {
    (first..=shortcuts.top()).flat_map(|level| {
        let (sp, slot) = shortcuts.level(level);
        slots[slot].frames.iter().map(move |frame| frame.at(sp))
    })
}
