//! What `cotter cachesim` adds to a profile.
//!
//! Most accesses go to the line that their set used last, which changes nothing in the cache.
//! Cached code filters those out, and logs the rest for the models.

use std::sync::Mutex;

use cotter::{Instruction, MemoryKind, arg};

use super::hardware::{Cache, Predictor, Shape};
use super::{Profiler, State};
use crate::flow::{Event, Follower, Tag, kind};

/// Instructions, reads and writes.
pub const CLOCKS: usize = 3;
/// With `CLOCKS` for the number, rustc 1.95 crashes on the closures that capture a probe.
type Simulator = Profiler<3>;
const READS: usize = 1;
const WRITES: usize = 2;
/// Each kind of access has its first-level misses, and then its last-level misses.
const MISSES: usize = 3;
const BRANCHES: usize = 9;
const EVENTS: [&str; 13] = [
    "instructions",
    "reads",
    "writes",
    "i1_misses",
    "ll_instruction_misses",
    "d1_read_misses",
    "ll_read_misses",
    "d1_write_misses",
    "ll_write_misses",
    "conditional_branches",
    "conditional_mispredictions",
    "indirect_branches",
    "indirect_mispredictions",
];

/// For these, the word is the address and the first value the size.
const FETCH: u8 = kind::OWN;
const READ: u8 = kind::OWN + 1;
const WRITE: u8 = kind::OWN + 2;
/// The same, for accesses whose number is not known beforehand, and which no clock counts.
const UNCOUNTED_READ: u8 = kind::OWN + 3;
const UNCOUNTED_WRITE: u8 = kind::OWN + 4;
/// For these, the word is the branch's address and the first value its outcome.
const CONDITIONAL: u8 = kind::OWN + 5;
const INDIRECT: u8 = kind::OWN + 6;

const FILTER_SIZE: usize = 256;

/// The machine to simulate.
#[derive(Clone, Debug, clap::Args)]
pub struct CacheOptions {
    /// Each thread's instruction cache
    #[arg(long, value_name = "SIZE,WAYS,LINE", default_value = "32K,8,64")]
    i1: Shape,
    /// Each thread's data cache
    #[arg(long, value_name = "SIZE,WAYS,LINE", default_value = "32K,8,64")]
    d1: Shape,
    /// The last-level cache, which the threads share
    #[arg(long, value_name = "SIZE,WAYS,LINE", default_value = "8M,16,64")]
    ll: Shape,
    /// Simulate a branch predictor too
    #[arg(long)]
    branches: bool,
}

/// For the instruction cache and the data cache, the latest line in each class of sets.
pub struct Filters([[u64; FILTER_SIZE]; 2]);

impl Default for Filters {
    fn default() -> Self {
        Self([[0; FILTER_SIZE]; 2])
    }
}

/// What each thread has for itself.
pub struct Core {
    first_level: [Cache; 2],
    predictor: Predictor,
}

pub struct Simulation {
    options: CacheOptions,
    pub last_level: Mutex<Cache>,
}

/// The constants of one access that cached code filters.
#[derive(Clone, Copy)]
struct Probe {
    tool: &'static Simulator,
    tag: Tag,
    size: u64,
    line_bits: u32,
    mask: u8,
}

impl Probe {
    #[inline(always)]
    fn log(self, state: &mut State<CLOCKS>, cache: usize, address: u64) {
        let filter = &mut state.filters.0[cache];
        let last = address.wrapping_add(self.size - 1) >> self.line_bits;
        for line in [address >> self.line_bits, last] {
            filter[usize::from(line as u8 & self.mask)] = line;
        }
        self.tool.push(state, self.tag, address, [self.size]);
    }

    /// An access across two lines never matches, since its last line is not of its first's class.
    #[inline(always)]
    fn filter(self, state: &mut State<CLOCKS>, cache: usize, address: u64) {
        let latest =
            state.filters.0[cache][usize::from((address >> self.line_bits) as u8 & self.mask)];
        if latest != address.wrapping_add(self.size - 1) >> self.line_bits || self.mask == 0 {
            std::hint::cold_path();
            self.log(state, cache, address);
        }
    }
}

impl Simulation {
    pub fn new(options: CacheOptions) -> Self {
        Self { last_level: Mutex::new(Cache::new(options.ll)), options }
    }

    pub fn events(&self) -> &'static [&'static str] {
        if self.options.branches { &EVENTS } else { &EVENTS[..BRANCHES] }
    }

    pub fn settings(&self) -> String {
        let CacheOptions { i1, d1, ll, .. } = self.options;
        format!("--i1 {i1} --d1 {d1} --ll {ll}")
    }

    pub fn new_core(&self) -> Core {
        Core {
            first_level: [self.options.i1, self.options.d1].map(Cache::new),
            predictor: Predictor::new(),
        }
    }

    /// `fetched` is the line that the trace has fetched last. Returns the clocks that tick, and by how much.
    pub fn instrument(
        &self,
        tool: &'static Simulator,
        instruction: Instruction<Simulator>,
        tag: impl Fn(u8) -> Tag,
        fetched: &mut Option<u64>,
    ) -> [u64; CLOCKS] {
        let CacheOptions { i1, d1, branches, .. } = self.options;
        // Only the start of a larger access is simulated, as in cachegrind.
        let probe = |Shape { sets, line_bits, .. }, kind, size: u64| {
            let mask = (sets.min(FILTER_SIZE as u64) - 1) as u8;
            Probe { tool, tag: tag(kind), size: size.clamp(1, 1 << line_bits), line_bits, mask }
        };
        let (address, end) = (instruction.address(), instruction.end());
        let last = (end - 1) >> i1.line_bits;
        let start = match fetched.replace(last) {
            Some(line) if line == last => None,
            Some(line) if line == address >> i1.line_bits => Some(last << i1.line_bits),
            _ => Some(address),
        };
        if let Some(start) = start {
            let probe = probe(i1, FETCH, end - start);
            instruction.before().call(arg::State, move |state| probe.filter(state, 0, start));
        }

        let mut ticks = [0; CLOCKS];
        for operand in instruction.memory().filter(|it| it.kind() != MemoryKind::Hint) {
            // The write of a read-modify-write cannot miss, so that counts as a read.
            let (clock, counted, uncounted) = match operand.is_read() {
                true => (READS, READ, UNCOUNTED_READ),
                false => (WRITES, WRITE, UNCOUNTED_WRITE),
            };
            if operand.kind() == MemoryKind::Plain && !instruction.is_repeated() {
                let probe = probe(d1, counted, operand.size() as u64);
                let arguments = (arg::State, operand.address());
                instruction.before().call(arguments, move |(state, at)| probe.filter(state, 1, at));
                ticks[clock] += 1;
            } else {
                let probe = probe(d1, uncounted, u64::MAX);
                operand.each_access(move |state, access| {
                    let size = probe.size.min(access.size as u64).max(1);
                    Probe { size, ..probe }.log(state, 1, access.address);
                });
            }
        }

        let is_indirect = instruction.has_taken_edge() && instruction.direct_target().is_none();
        if branches && instruction.is_conditional_jump() {
            let tag = tag(CONDITIONAL);
            instruction.before().call((arg::State, arg::Taken), move |(state, is_taken)| {
                tool.push(state, tag, address, [is_taken.into()])
            });
        } else if branches && is_indirect && !instruction.is_return() {
            let tag = tag(INDIRECT);
            instruction.before().call((arg::State, arg::Target), move |(state, target)| {
                tool.push(state, tag, address, [target])
            });
        }
        ticks
    }
}

impl Core {
    /// Plays one of the events above, and tells `count` of each thing that it adds one to.
    #[inline(always)]
    pub fn play<const N: usize>(
        &mut self,
        event: &Event<N>,
        last_level: &mut Cache,
        mut count: impl FnMut(usize),
    ) {
        let (address, value) = (event.word, event.values[0]);
        let access = match event.tag.kind() {
            kind @ (CONDITIONAL | INDIRECT) => {
                let (first, is_wrong) = match kind {
                    CONDITIONAL => (BRANCHES, self.predictor.misses_direction(address, value != 0)),
                    _ => (BRANCHES + 2, self.predictor.misses_target(address, value)),
                };
                return (first..=first + usize::from(is_wrong)).for_each(count);
            }
            kind @ (UNCOUNTED_READ | UNCOUNTED_WRITE) => {
                let clock = READS + usize::from(kind - UNCOUNTED_READ);
                count(clock);
                clock
            }
            kind => usize::from(kind - FETCH),
        };
        if self.first_level[access.min(1)].misses(address, value) {
            count(MISSES + 2 * access);
            if last_level.misses(address, value) {
                count(MISSES + 2 * access + 1);
            }
        }
    }
}
