//! What cached code needs to follow a thread by itself: the top of its stack, and the transfers that
//! it has made before. The [follower](super::follower) provides both.
//!
//! A level is a return address on the thread's stack. A slot stands for one way of being at a level:
//! a calling context, and the tail calls made since. An edge says which slot a transfer leads to.

use cotter::ToolRegister;

use super::edges::{Edge, Edges, Key};
use crate::flow::Kind;

pub const DEPTH: usize = 256;

/// When a call is counted. It fills a word, since routines that capture padding would differ.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(usize)]
pub enum Counting {
    AtOnce,
    /// When the callee first leaves, if the tool is watching then, as it is now.
    Later,
    /// The same, while the tool is not watching.
    LaterUnwatched,
}

impl Counting {
    #[inline(always)]
    fn count(self, index: usize, edge: &mut Edge, arrival: &mut (usize, u64)) {
        match self {
            Self::AtOnce => edge.uses += 1,
            _ => *arrival = (index, 1),
        }
    }
}

/// What a transfer settles before it leaves its function.
#[derive(Clone, Copy)]
pub struct Meter<const N: usize> {
    /// Each has what has been spent since the latest transfer.
    pub clocks: [ToolRegister; N],
    pub counting: Counting,
    /// The size of a return address.
    pub word_size: u64,
}

#[derive(Clone, Copy)]
pub struct Transfer {
    pub kind: Kind,
    pub site: u32,
    /// The stack pointer after it.
    pub sp: u64,
    /// None if the site decides it.
    pub target: Option<u64>,
    /// For a call, where a return ends it with no more ado.
    pub return_address: u64,
}

#[derive(Clone, Copy)]
pub struct Level {
    pub sp: u64,
    pub return_address: u64,
    pub slot: u32,
}

/// Each field of the levels has an array, so that cached code scales no index.
pub struct Shortcuts<const N: usize> {
    /// The innermost level. Cached code never leaves level 0.
    top: usize,
    /// That level's slot.
    slot: usize,
    pointers: [u64; DEPTH],
    return_addresses: [u64; DEPTH],
    outer_slots: [usize; DEPTH],
    /// The edge whose latest use is still to be [counted](Counting::Later), and 1 if there is one.
    arrival: (usize, u64),
    /// The number of changes to the process's images that the edges take into account.
    pub epoch: u64,
    /// What has been spent in each slot.
    pub costs: Vec<[u64; N]>,
    pub edges: Edges,
}

impl<const N: usize> Default for Shortcuts<N> {
    fn default() -> Self {
        let (top, slot, arrival, epoch, costs, edges) = Default::default();
        let (pointers, return_addresses, outer_slots) = ([0; _], [0; _], [0; _]);
        Self { top, slot, pointers, return_addresses, outer_slots, arrival, epoch, costs, edges }
    }
}

impl<const N: usize> Shortcuts<N> {
    pub fn top(&self) -> usize {
        self.top
    }

    #[inline(always)]
    pub fn current_slot(&self) -> u32 {
        self.slot as u32
    }

    pub fn level(&self, level: usize) -> Level {
        let slot = if level == self.top { self.slot } else { self.outer_slots[level] } as u32;
        Level { sp: self.pointers[level], return_address: self.return_addresses[level], slot }
    }

    /// Replaces the levels with these, from the outermost.
    pub fn set_levels(&mut self, levels: impl Iterator<Item = Level>) {
        for (top, Level { sp, return_address, slot }) in levels.enumerate() {
            (self.pointers[top], self.return_addresses[top]) = (sp, return_address);
            (self.top, self.slot, self.outer_slots[top]) = (top, slot as usize, slot as usize);
        }
    }

    /// Charges the current slot, if there is one yet, with what `take` gives for each clock.
    #[inline(always)]
    pub fn charge(&mut self, meter: &Meter<N>, take: impl Fn(ToolRegister) -> u64) -> Option<()> {
        for (cost, clock) in self.costs.get_mut(self.slot)?.iter_mut().zip(meter.clocks) {
            let spent = take(clock);
            *cost = cost.wrapping_add(spent);
        }
        if meter.counting != Counting::AtOnce {
            let uses = std::mem::take(&mut self.arrival.1);
            self.edges
                .add_uses(self.arrival.0, if meter.counting == Counting::Later { uses } else { 0 });
        }
        Some(())
    }

    /// Makes a return, if it is to where the innermost level was called from. Unless it `SEARCHES`,
    /// it must not take arguments off the stack too, as the code of JIT compilers often does.
    #[inline(always)]
    pub fn try_return<const SEARCHES: bool>(
        &mut self,
        meter: &Meter<N>,
        sp: u64,
        target: u64,
    ) -> Option<()> {
        let below = Some(self.top.wrapping_sub(1)).filter(|&below| below < DEPTH - 1)?;
        let fits = self.pointers[below + 1] == sp.wrapping_sub(meter.word_size)
            || (SEARCHES && self.pointers[below + 1] < sp && sp <= self.pointers[below]);
        if !fits || self.return_addresses[below + 1] != target {
            return None;
        }
        self.charge(meter, take_register)?;
        (self.top, self.slot) = (below, self.outer_slots[below]);
        Some(())
    }

    #[inline(always)]
    pub fn key(&self, transfer: Transfer) -> Key {
        Key { slot: self.current_slot(), site: transfer.site, target: transfer.target }
    }

    /// Makes any other transfer, if its edge is at home or if it `SEARCHES` and finds it.
    #[inline(always)]
    pub fn try_edge<const SEARCHES: bool>(
        &mut self,
        meter: &Meter<N>,
        transfer: Transfer,
    ) -> Option<()> {
        let (top, is_call) = (self.top, transfer.kind == Kind::Call);
        if top >= DEPTH - 1 || (is_call && transfer.sp >= self.pointers[top]) {
            return None;
        }
        if is_call {
            self.pointers[top + 1] = transfer.sp;
            self.return_addresses[top + 1] = transfer.return_address;
            self.outer_slots[top] = self.slot;
        }
        let key = self.key(transfer);
        self.charge(meter, take_register)?;
        let (index, edge) =
            if SEARCHES { self.edges.search(key) } else { self.edges.at_home(key) }?;
        if transfer.kind == Kind::IndirectJump
            && transfer.sp != self.pointers[top]
            && edge.to != key.slot
        {
            return None;
        }
        self.slot = edge.to as usize;
        if is_call {
            self.top = top + 1;
        }
        meter.counting.count(index, edge, &mut self.arrival);
        Some(())
    }

    /// Counts a call that the follower has made, through an edge from no slot.
    pub fn note_call(&mut self, callee: u32, counting: Counting) {
        let key = Key { slot: u32::MAX, site: callee, target: None };
        if !self.edges.promote(key) {
            self.edges.insert(key, 0, callee);
        }
        let (index, edge) = self.edges.search(key).expect("it is at home, or new");
        counting.count(index, edge, &mut self.arrival);
    }
}

/// Reads one of the calling thread's registers, and clears it.
#[inline(always)]
pub fn take_register(register: ToolRegister) -> u64 {
    let value = register.get();
    register.set(0);
    value
}
