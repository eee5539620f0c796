//! Following each thread from function to function.
//!
//! Cached code only appends to the thread's [`Log`]: an event for each transfer that may change the
//! function, with the stack pointer and the thread's clocks. The tool replays the log in batches on
//! a [`Stack`]. No event needs its target, since that is the function of the next event.

mod stack;
mod symbols;

use std::sync::Mutex;

use cotter::{
    ContextChange, Gpr, Instruction, Registers, Signal, Site, StoppedThread, Thread, Tool,
    ToolRegister, arg,
};

pub use stack::{Arrival, Observer, Stack};
pub use symbols::{Known, Symbols};

use crate::process::lock;
use crate::scope::{Scope, ScopeOptions};

const CAPACITY: usize = 1024;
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
pub struct Tag(u64);

impl Tag {
    /// What `site` stands for is up to the tool.
    pub fn new(kind: u8, is_watched: bool, function: u32, site: u32) -> Self {
        assert!(function < 1 << 27, "too many functions have run");
        Self(
            u64::from(site) << 32
                | u64::from(function << 5 | u32::from(is_watched) << 4)
                | u64::from(kind),
        )
    }

    pub fn kind(self) -> u8 {
        self.0 as u8 & 15
    }

    pub fn is_watched(self) -> bool {
        self.0 & 16 != 0
    }

    pub fn function(self) -> u32 {
        self.0 as u32 >> 5
    }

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

/// The first of the `N` clocks counts instructions.
pub struct Log<const N: usize> {
    pub clocks: [u64; N],
    length: usize,
    events: [Event<N>; CAPACITY],
}

impl<const N: usize> Default for Log<N> {
    fn default() -> Self {
        let nothing = Event { tag: Tag::default(), word: 0, values: [0; N] };
        Self { clocks: [0; N], length: 0, events: [nothing; CAPACITY] }
    }
}

impl<const N: usize> Log<N> {
    pub fn take(&mut self) -> &[Event<N>] {
        &self.events[..std::mem::take(&mut self.length)]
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

    #[inline(always)]
    fn push<const M: usize>(&self, state: &mut Self::State, tag: Tag, word: u64, values: [u64; M]) {
        let log = Self::log(state);
        let length = log.length;
        let event = &mut log.events[length % CAPACITY];
        (event.tag, event.word) = (tag, word);
        *event.values.first_chunk_mut().expect("an event has room for each clock") = values;
        log.length = length + 1;
        if length == CAPACITY - 1 {
            self.overflow(state);
        }
    }

    #[inline(always)]
    fn push_transfer(&self, state: &mut Self::State, tag: Tag, sp: u64) {
        let clocks = Self::log(state).clocks;
        self.push(state, tag, sp, clocks);
    }

    /// Advances a clock each time that the instruction runs without a fault.
    fn tick(instruction: Instruction<Self>, clock: usize, amount: u64) {
        let site = match instruction {
            it if it.is_conditional_jump() => it.before(),
            it if it.falls_through() => it.after(),
            it if it.has_taken_edge() => it.taken(),
            it => it.before(),
        };
        site.call(arg::State, move |state| Self::log(state).clocks[clock] += amount);
    }

    /// Takes back the tick of an instruction that has no point after it, such as `ud2`, if it faults.
    fn untick_if_aborted(&self, thread: &mut Thread<Self>, signal: &Signal) {
        let rip = thread.rip();
        let is_ticked = lock(&self.flow().symbols).ticks_early.contains(&rip);
        if is_ticked
            && aborts_instruction(signal, rip)
            && self.flow().scope.is_watching(ToolRegister::get)
        {
            Self::log(thread.state()).clocks[0] -= 1;
        }
    }

    /// Logs the instruction if it may leave its function, and counts it if the tool `is_watching`.
    fn follow(&'static self, instruction: Instruction<Self>, known: &Known, is_watching: bool) {
        let (address, end) = (instruction.address(), instruction.end());
        if is_watching {
            Self::tick(instruction, 0, 1);
            if !instruction.falls_through() && !instruction.has_taken_edge() {
                lock(&self.flow().symbols).ticks_early.insert(address);
            }
        }
        let insert = |site: Site<Self>, kind| {
            let number = self.site(known, address, instruction.is_call().then_some(end));
            let tag = Tag::new(kind, is_watching, known.function, number);
            site.call((arg::State, Gpr::Rsp), move |(state, sp)| {
                self.push_transfer(state, tag, sp)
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
        self.push_transfer(state, tag, sp);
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
