//! Following each thread from function to function.
//!
//! Cached code only appends to the thread's [`Log`]: an event for each transfer that may change the
//! function, with the stack pointer and the thread's clocks. The tool replays the log in batches on
//! a [`Stack`]. No event needs its target, since that is the function of the next event.

mod stack;
mod symbols;

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence};

use cotter::{
    ContextChange, Gpr, Instruction, Registers, Signal, Site, StoppedThread, Thread, Tool,
    ToolRegister, arg,
};

pub use stack::{Arrival, Observer, Stack};
pub use symbols::{Known, Symbols};

use crate::process::lock;
use crate::scope::{Scope, ScopeOptions};

const CAPACITY: usize = 1024;
/// The spare room keeps the fields of an event out of one set of the host's cache.
const ROOM: usize = CAPACITY + 24;
const LANES: usize = 4;
const SYSCALL: [u8; 2] = [0x0f, 0x05];
const SIGTRAP: i32 = 5;
const SIGBUS: i32 = 7;
const SIGSEGV: i32 = 11;
const SIGSYS: i32 = 31;
const LONGEST_INSTRUCTION: u64 = 15;

/// The kinds of event. For a transfer, the word is the stack pointer after it.
pub mod kind {
    /// Nothing happens, but the event says where the thread is.
    pub const STAY: u8 = 0;
    pub const CALL: u8 = 1;
    pub const RETURN: u8 = 2;
    /// A direct jump to the start of another function.
    pub const TAIL_CALL: u8 = 3;
    /// A direct jump to its middle.
    pub const JUMP: u8 = 4;
    pub const INDIRECT_JUMP: u8 = 5;
    /// A jump out of a stub, which passes its call on.
    pub const FORWARD: u8 = 6;
    pub const SIGNAL: u8 = 7;
    pub const SIGNAL_RETURN: u8 = 8;
    /// Kinds from here on are the tool's own.
    pub const OWN: u8 = 9;
}

/// What is known of an event when its code is translated.
#[derive(Clone, Copy, Default)]
pub struct Tag(pub u64);

impl Tag {
    /// What `site` stands for is up to the tool. Memory runs out long before 2<sup>27</sup> functions.
    #[inline(always)]
    pub fn new(kind: u8, is_watched: bool, function: u32, site: u32) -> Self {
        Self(
            u64::from(site) << 32
                | u64::from(function << 5 | u32::from(is_watched) << 4)
                | u64::from(kind),
        )
    }

    #[inline(always)]
    pub fn kind(self) -> u8 {
        self.0 as u8 & 15
    }

    #[inline(always)]
    pub fn is_watched(self) -> bool {
        self.0 & 16 != 0
    }

    #[inline(always)]
    pub fn function(self) -> u32 {
        self.0 as u32 >> 5
    }

    #[inline(always)]
    pub fn site(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

#[derive(Clone, Copy)]
pub struct Event<const N: usize> {
    pub tag: Tag,
    pub word: u64,
    /// For a transfer, the clocks.
    pub values: [u64; N],
}

/// The first of the `N` clocks counts instructions. An array for each field of the events lets
/// one register index them all.
pub struct Log<const N: usize> {
    /// A clock is the sum of its lanes. They are atomic only so that they are not read as a vector,
    /// which would stall on the stores to its parts.
    clocks: [[AtomicU64; LANES]; N],
    length: usize,
    tags: [Tag; ROOM],
    words: [u64; ROOM],
    values: [[u64; ROOM]; N],
}

impl<const N: usize> Default for Log<N> {
    fn default() -> Self {
        Self {
            clocks: std::array::from_fn(|_| Default::default()),
            length: 0,
            tags: [Tag::default(); ROOM],
            words: [0; ROOM],
            values: [[0; ROOM]; N],
        }
    }
}

impl<const N: usize> Log<N> {
    #[inline(always)]
    pub fn clock(&self, clock: usize) -> u64 {
        self.clocks[clock].iter().fold(0, |sum, lane| sum.wrapping_add(lane.load(Relaxed)))
    }

    #[inline(always)]
    pub fn advance(&mut self, clock: usize, lane: usize, amount: u64) {
        let lane = self.clocks[clock][lane % LANES].get_mut();
        *lane = lane.wrapping_add(amount);
    }

    #[inline(always)]
    pub fn take(&mut self) -> impl Iterator<Item = Event<N>> {
        (0..std::mem::take(&mut self.length).min(CAPACITY)).map(|index| {
            let mut values = [0; N];
            (0..N).for_each(|value| values[value] = self.values[value][index]);
            Event { tag: self.tags[index], word: self.words[index], values }
        })
    }
}

pub struct Flow {
    pub scope: Scope,
    pub symbols: Mutex<Symbols>,
}

impl Flow {
    pub fn new(options: ScopeOptions) -> Self {
        Self { scope: Scope::new(options), symbols: Mutex::default() }
    }
}

/// Whether the instruction's own work raised the signal, before it had finished.
pub fn aborts_instruction(signal: &Signal, rip: u64) -> bool {
    signal.fault_address().is_some_and(|address| match signal.number() {
        SIGTRAP | SIGSYS => false,
        SIGSEGV | SIGBUS => address.wrapping_sub(rip) >= LONGEST_INSTRUCTION,
        _ => true,
    })
}

/// An address in the function that a thread is in. A system call may be a function's last
/// instruction.
fn whereabouts(registers: &Registers) -> u64 {
    let before = registers.rip().wrapping_sub(2);
    if cotter::read_value(before) == Ok(SYSCALL) { before } else { registers.rip() }
}

/// The lane for the first of a trace's ticks.
pub fn first_lane(address: u64) -> usize {
    (address ^ address >> 3 ^ address >> 6) as usize % LANES
}

/// A tool that follows its threads.
pub trait Follower<const N: usize>: Tool {
    fn flow(&self) -> &Flow;

    fn log(state: &mut Self::State) -> &mut Log<N>;

    /// Replays and empties the log.
    fn drain(&self, state: &mut Self::State);

    /// The number for a transfer from `address`, which comes back to `return_address` if it is a call.
    fn site(&self, known: &Known, address: u64, return_address: Option<u64>) -> u32;

    #[cold]
    #[inline(never)]
    fn overflow(&self, state: &mut Self::State) {
        // The indirect call keeps the analysis compiler from following this path.
        std::hint::black_box(Self::drain as fn(&Self, &mut Self::State))(self, state);
    }

    /// `fill` stores the event's values, given its position. The fences keep each value from being
    /// loaded before the last has been stored, so that cached code borrows few registers.
    #[inline(always)]
    fn push(
        &self,
        state: &mut Self::State,
        tag: &Tag,
        word: u64,
        fill: impl FnOnce(&mut Log<N>, usize),
    ) {
        let log = Self::log(state);
        let index = log.length % CAPACITY;
        log.words[index] = word;
        compiler_fence(SeqCst);
        log.tags[index] = *tag;
        compiler_fence(SeqCst);
        fill(log, index);
        log.length = index + 1;
        if index + 1 == CAPACITY {
            self.overflow(state);
        }
    }

    #[inline(always)]
    fn push_value(&self, state: &mut Self::State, tag: &Tag, word: u64, value: u64) {
        self.push(state, tag, word, |log, index| log.values[0][index] = value);
    }

    #[inline(always)]
    fn push_transfer(&self, state: &mut Self::State, tag: &Tag, sp: u64) {
        self.push(state, tag, sp, |log, index| {
            for clock in 0..N {
                log.values[clock][index] = log.clock(clock);
                compiler_fence(SeqCst);
            }
        });
    }

    /// Advances the clocks each time that the instruction runs without a fault. Neighbouring ticks
    /// of one lane are merged, and those of different lanes do not wait for each other.
    fn tick(&self, instruction: Instruction<Self>, lane: usize, ticks: [u64; N]) {
        let is_early = !instruction.falls_through() && !instruction.has_taken_edge();
        if is_early {
            lock(&self.flow().symbols).early_ticks.insert(instruction.address(), ticks.into());
        }
        for (clock, amount) in ticks.into_iter().enumerate().filter(|it| it.1 > 0) {
            let site = match instruction {
                it if is_early || it.is_conditional_jump() => it.before(),
                it if it.falls_through() => it.after(),
                it => it.taken(),
            };
            let lane = lane % LANES;
            site.call(arg::State, move |state| Self::log(state).advance(clock, lane, amount));
        }
    }

    /// Takes back the ticks that were made before an instruction, if it faults.
    fn untick_if_aborted(&self, thread: &mut Thread<Self>, signal: &Signal) {
        let (rip, Flow { scope, symbols }) = (thread.rip(), self.flow());
        if aborts_instruction(signal, rip) && scope.is_watching(ToolRegister::get) {
            for (clock, amount) in
                lock(symbols).early_ticks.get(&rip).into_iter().flatten().enumerate()
            {
                Self::log(thread.state()).advance(clock, 0, amount.wrapping_neg());
            }
        }
    }

    /// Logs the instruction if it may leave its function.
    fn follow(&'static self, instruction: Instruction<Self>, known: &Known, is_watching: bool) {
        let (address, end) = (instruction.address(), instruction.end());
        let insert = |site: Site<Self>, kind| {
            let number = self.site(known, address, instruction.is_call().then_some(end));
            let tag = Tag::new(kind, is_watching, known.function, number);
            site.call((arg::State, Gpr::Rsp), move |(state, sp)| {
                self.push_transfer(state, &tag, sp)
            });
        };
        let direct = |target| {
            let other = (!known.range.contains(&target))
                .then(|| lock(&self.flow().symbols).at(target, &self.flow().scope))
                .filter(|other| other.function != known.function)?;
            Some(match other.range.start == target {
                _ if known.is_stub => kind::FORWARD,
                true => kind::TAIL_CALL,
                false => kind::JUMP,
            })
        };
        if let Some(kind) = instruction.falls_through().then(|| direct(end)).flatten() {
            insert(instruction.after(), kind);
        }
        if !instruction.has_taken_edge() {
            return;
        }
        let taken = instruction.taken();
        match instruction.direct_target() {
            // This only finds out its own address.
            Some(target) if target == end && known.range.contains(&end) => {}
            _ if instruction.is_call() => insert(taken, kind::CALL),
            _ if instruction.is_return() => insert(taken, kind::RETURN),
            Some(target) => {
                direct(target).into_iter().for_each(|kind| insert(instruction.taken(), kind))
            }
            None if known.forwards_with(instruction.bytes()) => insert(taken, kind::FORWARD),
            None => {
                let (start, size) = (known.range.start, known.range.end - known.range.start);
                let leaves = move |target: u64| target.wrapping_sub(start) >= size;
                insert(taken.when(arg::Target, leaves), kind::INDIRECT_JUMP);
            }
        }
    }

    /// Logs an event that no instruction makes.
    fn push_at(&self, state: &mut Self::State, kind: u8, address: u64, sp: u64, is_watching: bool) {
        let known = lock(&self.flow().symbols).at(address, &self.flow().scope);
        let site = self.site(&known, address, Some(address));
        let tag = Tag::new(kind, is_watching && known.is_covered, known.function, site);
        self.push_transfer(state, &tag, sp);
    }

    /// A handler appears as called by the code that it returns to, as in a debugger's backtrace.
    fn follow_signal(&self, thread: &mut Thread<Self>, from: &Registers, change: ContextChange) {
        let scope = &self.flow().scope;
        scope.context_changed(thread, change);
        let (sp, is_watching) = (thread[Gpr::Rsp], scope.is_watching(ToolRegister::get));
        let mut push =
            |kind, address, sp| self.push_at(thread.state(), kind, address, sp, is_watching);
        match change {
            ContextChange::Signal(_) => {
                push(kind::SIGNAL, whereabouts(from), sp + 8);
                push(kind::CALL, cotter::read_value(sp).unwrap_or(0), sp);
            }
            ContextChange::SignalReturn => push(kind::SIGNAL_RETURN, whereabouts(from), sp),
            ContextChange::FatalSignal(_) => {}
        }
    }

    /// Brings the replay up to the present.
    fn catch_up(&self, thread: &mut Thread<Self>) {
        let (address, is_watching) =
            (whereabouts(thread), self.flow().scope.is_watching(ToolRegister::get));
        self.push_at(thread.state(), kind::STAY, address, 0, is_watching);
        self.drain(thread.state());
    }

    /// The same, for a thread that has ended.
    fn catch_up_at_end(&self, thread: &StoppedThread, state: &mut Self::State) {
        let is_watching = self.flow().scope.is_watching(|register| thread.get(register));
        self.push_at(state, kind::STAY, whereabouts(thread), 0, is_watching);
        self.drain(state);
    }
}
