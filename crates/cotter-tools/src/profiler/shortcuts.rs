//! What cached code needs to follow a thread by itself: the top of its stack, and the transfers that
//! it has made lately. All of it is a cache of what the [follower](super::follower) knows.
//!
//! A level is a return address on the thread's stack. A slot stands for one way of being at a level:
//! a calling context, and the tail calls made since. An edge says which slot a transfer leads to.

use cotter::ToolRegister;

use crate::flow::Kind;

pub const DEPTH: usize = 256;
pub const SLOTS: usize = 1 << 13;
const SETS: usize = 1 << 12;
const EDGES: usize = 2 * SETS;
/// Room after an array, which keeps the fields of one item out of one set of the host's cache.
pub const GAP: usize = 24;
/// An edge that has been used this often in the second way is learnt again, and so gets the first.
const PROMOTION: u64 = 256;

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

/// What a transfer settles before it leaves its function.
#[derive(Clone, Copy)]
pub struct Meter<const N: usize> {
    /// Each has what has been spent since the latest transfer.
    pub clocks: [ToolRegister; N],
    pub counting: Counting,
}

#[derive(Clone, Copy)]
pub struct Transfer {
    pub kind: Kind,
    pub site: u32,
    /// The stack pointer after it.
    pub sp: u64,
    /// None if the site decides it.
    pub target: Option<u64>,
}

/// Where a transfer leads. Its set, site and target together tell which slot it leads from.
#[derive(Clone, Copy)]
struct Edge {
    site: u32,
    to: u32,
}

/// No site matches it.
const NO_EDGE: Edge = Edge { site: u32::MAX, to: 0 };

/// A node, and how often it has been called.
pub type Calls = Option<(u32, u64)>;

/// Each field of the levels, slots and edges has an array, so that cached code scales no index.
pub struct Shortcuts<const N: usize> {
    /// The innermost level. Cached code never leaves level 0.
    top: usize,
    /// That level's slot. In a word of its own, it is quicker to load again.
    slot: usize,
    pointers: [u64; DEPTH],
    outer_slots: [usize; DEPTH],
    /// The edge whose latest use is still to be [counted](Counting::Later), and 1 if there is one.
    arrival: (usize, u64),
    /// The number of changes to the process's images that the edges take into account.
    pub epoch: u64,
    pub return_addresses: [u64; SLOTS + GAP],
    costs: [[u64; SLOTS + GAP]; N],
    /// The first way of each set, and then the second.
    edges: [Edge; EDGES + GAP],
    targets: [u64; EDGES + GAP],
    uses: [u64; EDGES],
    /// The node that each use is a call of.
    callees: [Option<u32>; EDGES],
}

impl<const N: usize> Default for Shortcuts<N> {
    fn default() -> Self {
        Self {
            top: 0,
            slot: 0,
            pointers: [0; _],
            outer_slots: [0; _],
            arrival: (0, 0),
            epoch: 0,
            return_addresses: [0; _],
            costs: [[0; _]; _],
            edges: [NO_EDGE; _],
            targets: [0; _],
            uses: [0; _],
            callees: [None; _],
        }
    }
}

impl Transfer {
    #[inline(always)]
    fn set(&self, slot: usize) -> usize {
        let scatter =
            |value: u32| (value.wrapping_mul(0x9e37_79b1) >> (32 - SETS.ilog2())) as usize;
        (slot + scatter(self.site) + self.target.map_or(0, |it| scatter(it as u32))) % SETS
    }
}

impl<const N: usize> Shortcuts<N> {
    pub fn top(&self) -> usize {
        self.top
    }

    #[inline(always)]
    pub fn current_slot(&self) -> usize {
        self.slot % SLOTS
    }

    /// The stack pointer and the slot of a level.
    pub fn level(&self, level: usize) -> (u64, usize) {
        (self.pointers[level], if level == self.top { self.slot } else { self.outer_slots[level] })
    }

    /// Replaces the levels with these, from the outermost.
    pub fn set_levels(&mut self, levels: impl Iterator<Item = (u64, usize)>) {
        for (level, (sp, slot)) in levels.enumerate() {
            (self.pointers[level], self.outer_slots[level]) = (sp, slot);
            (self.top, self.slot) = (level, slot);
        }
    }

    /// Charges the current slot with what `take` gives for each clock.
    #[inline(always)]
    pub fn charge(&mut self, meter: &Meter<N>, take: impl Fn(ToolRegister) -> u64) {
        let slot = self.current_slot();
        for (column, clock) in self.costs.iter_mut().zip(meter.clocks) {
            let spent = take(clock);
            column[slot] = column[slot].wrapping_add(spent);
        }
        if meter.counting != Counting::AtOnce {
            let uses = std::mem::take(&mut self.arrival.1);
            self.uses[self.arrival.0 % EDGES] +=
                if meter.counting == Counting::Later { uses } else { 0 };
        }
    }

    /// Makes a return, if it is to where the innermost level was called from.
    #[inline(always)]
    pub fn try_return(&mut self, meter: &Meter<N>, sp: u64, target: u64) -> bool {
        if self.return_addresses[self.current_slot()] != target {
            return false;
        }
        self.charge(meter, take_register);
        let below = self.top.wrapping_sub(1);
        if below >= DEPTH - 1 || self.pointers[below + 1] != sp.wrapping_sub(8) {
            return false;
        }
        (self.top, self.slot) = (below, self.outer_slots[below]);
        true
    }

    /// Makes any other transfer, if its edge is in one of the first `WAYS` of its set.
    #[inline(always)]
    pub fn try_edge<const WAYS: usize>(&mut self, meter: &Meter<N>, transfer: Transfer) -> bool {
        let (top, is_call) = (self.top, transfer.kind == Kind::Call);
        if top >= DEPTH - 1 || (is_call && transfer.sp >= self.pointers[top]) {
            return false;
        }
        let slot = self.current_slot();
        if is_call {
            (self.pointers[top + 1], self.outer_slots[top]) = (transfer.sp, slot);
        }
        self.charge(meter, take_register);
        let fits = |index: usize| {
            self.edges[index].site == transfer.site
                && transfer.target.is_none_or(|target| target == self.targets[index])
        };
        let index = match transfer.set(slot) {
            set if fits(set) => set,
            set if WAYS > 1 && fits(SETS + set) && self.uses[SETS + set] < PROMOTION => SETS + set,
            _ => return false,
        };
        let to = self.edges[index].to as usize;
        if transfer.kind == Kind::IndirectJump && transfer.sp != self.pointers[top] && to != slot {
            return false;
        }
        (self.top, self.slot) = (top + usize::from(is_call), to);
        self.arrive(index, meter.counting);
        true
    }

    #[inline(always)]
    fn arrive(&mut self, index: usize, counting: Counting) {
        match counting {
            Counting::AtOnce => self.uses[index] += 1,
            _ => self.arrival = (index, 1),
        }
    }

    fn take_calls(&mut self, index: usize) -> Calls {
        let uses = std::mem::take(&mut self.uses[index]);
        Some((self.callees[index].filter(|_| uses > 0)?, uses))
    }

    fn insert(&mut self, set: usize, edge: Edge, target: u64, callee: Option<u32>) -> [Calls; 2] {
        let calls = [set, SETS + set].map(|index| self.take_calls(index));
        self.edges[SETS + set] = std::mem::replace(&mut self.edges[set], edge);
        self.targets[SETS + set] = std::mem::replace(&mut self.targets[set], target);
        self.callees[SETS + set] = std::mem::replace(&mut self.callees[set], callee);
        calls
    }

    /// Adds an edge from the current slot. Returns the calls that had to make room.
    pub fn learn(&mut self, transfer: Transfer, to: usize, callee: Option<u32>) -> [Calls; 2] {
        let edge = Edge { site: transfer.site, to: to as u32 };
        self.insert(transfer.set(self.current_slot()), edge, transfer.target.unwrap_or(0), callee)
    }

    /// Counts a call that has no edge. Returns as [`Self::learn`] does.
    pub fn note_call(&mut self, callee: u32, counting: Counting) -> [Calls; 2] {
        let displaced = self.insert(0, NO_EDGE, 0, Some(callee));
        self.arrive(0, counting);
        displaced
    }

    /// Forgets the edges, and returns their calls.
    pub fn take_edges(&mut self) -> impl Iterator<Item = Calls> {
        self.edges.fill(NO_EDGE);
        (0..EDGES).map(|index| self.take_calls(index))
    }

    pub fn take_costs(&mut self, slot: usize) -> [u64; N] {
        self.costs.each_mut().map(|column| std::mem::take(&mut column[slot]))
    }
}

/// Reads one of the calling thread's registers, and clears it.
#[inline(always)]
pub fn take_register(register: ToolRegister) -> u64 {
    let value = register.get();
    register.set(0);
    value
}
