//! What `cotter cachesim` adds to a profile.
//!
//! Cached code plays the first-level caches itself, and logs their misses for the last level.

use std::sync::Mutex;

use cotter::arg::{self, Argument};
use cotter::{Instruction, MemoryKind, Site};

use super::hardware::{Cache, FirstLevel, Predictor, Shape};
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

/// Misses in the first level. The word is the address and the first value the size.
const FETCH: u8 = kind::OWN;
const READ: u8 = kind::OWN + 1;
const WRITE: u8 = kind::OWN + 2;
/// Accesses whose number is not known beforehand, which no clock counts.
const COUNT_READ: u8 = kind::OWN + 3;
const COUNT_WRITE: u8 = kind::OWN + 4;
/// For these, the word is the branch's address and the first value its outcome.
const CONDITIONAL: u8 = kind::OWN + 5;
const INDIRECT: u8 = kind::OWN + 6;

/// Each trace takes this much time, which is more than its accesses need.
const TRACE_TIME: u64 = 1 << 12;
const USUAL_LINE_BITS: u32 = 6;

/// The machine to simulate.
#[derive(Clone, Debug, clap::Args)]
pub struct CacheOptions {
    /// Each thread's instruction cache
    #[arg(long, value_name = "SIZE,WAYS,LINE", default_value = "32K,8,64", value_parser = Shape::first_level)]
    i1: Shape,
    /// Each thread's data cache
    #[arg(long, value_name = "SIZE,WAYS,LINE", default_value = "32K,8,64", value_parser = Shape::first_level)]
    d1: Shape,
    /// The last-level cache, which the threads share
    #[arg(long, value_name = "SIZE,WAYS,LINE", default_value = "8M,16,64")]
    ll: Shape,
    /// Simulate a branch predictor too
    #[arg(long)]
    branches: bool,
}

/// What each thread has for itself.
#[derive(Default)]
pub struct Core {
    /// When the current trace began. Each of its accesses comes a fixed time later.
    time: u64,
    /// For instructions, and for data.
    caches: [FirstLevel; 2],
}

/// How far the instrumentation of a trace has come.
#[derive(Default)]
pub struct Progress {
    fetched_line: Option<u64>,
    time: u32,
}

pub struct Simulation {
    options: CacheOptions,
    pub last_level: Mutex<Cache>,
}

/// One of the first-level caches.
#[derive(Clone, Copy)]
struct Port<const CACHE: usize> {
    tool: &'static Simulator,
    shape: Shape,
}

/// What is known of an access when its code is translated.
#[derive(Clone, Copy)]
struct Probe {
    tag: Tag,
    size: u32,
    time: u32,
}

impl<const CACHE: usize> Port<CACHE> {
    #[inline(always)]
    fn access(&self, state: &mut State<CLOCKS>, Probe { tag, size, time }: Probe, address: u64) {
        let Core { time: start, caches } = &mut state.core;
        if caches[CACHE].misses(&self.shape, address, size.into(), *start + u64::from(time)) {
            self.tool.push_value(state, &tag, address, size.into());
        }
    }

    /// The probe goes in arguments, so that all sites share one copy of the routine.
    fn insert<A: for<'a> Argument<Simulator, Value<'a> = u64>>(
        self,
        site: Site<Simulator>,
        probe: Probe,
        address: A,
    ) {
        let packed = u64::from(probe.time) << 32 | u64::from(probe.size);
        site.call(
            (arg::State, address, probe.tag.0, packed),
            move |(state, address, tag, packed)| {
                self.access(
                    state,
                    Probe { tag: Tag(tag), size: packed as u32, time: (packed >> 32) as u32 },
                    address,
                )
            },
        );
    }

    /// The condition is all that runs for most accesses. It is shortest with the usual line size
    /// in its instructions.
    fn insert_with_shortcut<A: for<'a> Argument<Simulator, Value<'a> = u64>>(
        self,
        site: Site<Simulator>,
        probe: Probe,
        address: A,
    ) {
        let (size, time, line_bits) =
            (u64::from(probe.size), u64::from(probe.time), self.shape.line_bits);
        let arguments = (arg::State, address);
        let site = match line_bits {
            USUAL_LINE_BITS => site.when(arguments, move |(state, address)| {
                let Core { time: start, caches } = &mut state.core;
                !caches[CACHE].hits_at_once(USUAL_LINE_BITS, address, size, || *start + time)
            }),
            _ => site.when(arguments, move |(state, address)| {
                let Core { time: start, caches } = &mut state.core;
                !caches[CACHE].hits_at_once(line_bits, address, size, || *start + time)
            }),
        };
        self.insert(site, probe, address);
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

    /// Returns the ticks of the clocks for reads and writes.
    pub fn instrument(
        &self,
        tool: &'static Simulator,
        instruction: Instruction<Simulator>,
        tag: impl Fn(u8) -> Tag,
        progress: &mut Progress,
    ) -> [u64; CLOCKS] {
        let CacheOptions { i1, d1, branches, .. } = self.options;
        if progress.time == 0 {
            instruction.before().call(arg::State, |state| {
                state.core.time = state.core.time.wrapping_add(TRACE_TIME)
            });
        }
        // Only the start of a larger access is simulated, as in cachegrind.
        let mut probe = |shape: Shape, kind, size: u64| {
            progress.time += 2;
            Probe {
                tag: tag(kind),
                size: size.clamp(1, 1 << shape.line_bits) as u32,
                time: progress.time,
            }
        };
        let (address, end) = (instruction.address(), instruction.end());
        let last = (end - 1) >> i1.line_bits;
        let start = match progress.fetched_line.replace(last) {
            Some(line) if line == last => None,
            Some(line) if line == address >> i1.line_bits => Some(last << i1.line_bits),
            _ => Some(address),
        };
        if let Some(start) = start {
            let port = Port::<0> { tool, shape: i1 };
            port.insert_with_shortcut(instruction.before(), probe(i1, FETCH, end - start), start);
        }

        let (mut ticks, port) = ([0; CLOCKS], Port::<1> { tool, shape: d1 });
        for operand in instruction.memory().filter(|it| it.kind() != MemoryKind::Hint) {
            // The write of a read-modify-write cannot miss, so that counts as a read.
            let (clock, miss, count) = match operand.is_read() {
                true => (READS, READ, tag(COUNT_READ)),
                false => (WRITES, WRITE, tag(COUNT_WRITE)),
            };
            if operand.kind() != MemoryKind::Plain {
                let probe = probe(d1, miss, u64::MAX);
                operand.each_access(move |state, access| {
                    state.core.time += 2;
                    tool.push_value(state, &count, 0, 0);
                    port.access(
                        state,
                        Probe { size: probe.size.min(access.size as u32).max(1), ..probe },
                        access.address,
                    );
                });
                continue;
            }
            let probe = probe(d1, miss, operand.size() as u64);
            if instruction.is_repeated() {
                instruction
                    .before()
                    .predicated()
                    .call(arg::State, move |state| tool.push_value(state, &count, 0, 0));
                port.insert(instruction.before(), probe, operand.address());
            } else {
                port.insert_with_shortcut(instruction.before(), probe, operand.address());
                ticks[clock] += 1;
            }
        }

        let is_indirect = instruction.has_taken_edge() && instruction.direct_target().is_none();
        if branches && instruction.is_conditional_jump() {
            let tag = tag(CONDITIONAL);
            instruction.before().call((arg::State, arg::Taken), move |(state, is_taken)| {
                tool.push_value(state, &tag, address, is_taken.into())
            });
        } else if branches && is_indirect && !instruction.is_return() {
            let tag = tag(INDIRECT);
            instruction.before().call((arg::State, arg::Target), move |(state, target)| {
                tool.push_value(state, &tag, address, target)
            });
        }
        ticks
    }
}

/// Plays one of the events above, and tells `count` of each thing that it adds one to.
#[inline(always)]
pub fn play<const N: usize>(
    event: &Event<N>,
    predictor: &mut Predictor,
    last_level: &mut Cache,
    mut count: impl FnMut(usize),
) {
    let (address, value) = (event.word, event.values[0]);
    let access = match event.tag.kind() {
        kind @ (CONDITIONAL | INDIRECT) => {
            let (first, is_wrong) = match kind {
                CONDITIONAL => (BRANCHES, predictor.misses_direction(address, value != 0)),
                _ => (BRANCHES + 2, predictor.misses_target(address, value)),
            };
            return (first..first + 1 + usize::from(is_wrong)).for_each(count);
        }
        kind @ (COUNT_READ | COUNT_WRITE) => return count(READS + usize::from(kind - COUNT_READ)),
        kind => usize::from(kind - FETCH),
    };
    count(MISSES + 2 * access);
    if last_level.misses(address, value) {
        count(MISSES + 2 * access + 1);
    }
}
