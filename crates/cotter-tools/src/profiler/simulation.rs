//! What `cotter cachesim` adds to a profile.
//!
//! Cached code plays the first-level caches itself, and logs their misses for the last level.

use std::sync::Mutex;

use cotter::{Instruction, MemoryKind, Trace, arg};

use super::caches::{Cache, FirstLevel, Shape};
use super::predictor::Predictor;
use super::probes::{DATA, INSTRUCTIONS, Prober, Runs};
use super::{Model, Profiler, Watched};
use crate::batch::Batch;
use crate::process::lock;

/// Instructions, reads and writes.
pub const CLOCKS: usize = 3;
/// With `CLOCKS` for the number, rustc 1.95 crashes on the closures that capture a probe.
pub type Simulator = Profiler<Simulation, 3>;
pub type State = super::State<Simulation, 3>;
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

/// Each trace takes this much time, which is more than its accesses need.
const TRACE_TIME: u64 = 1 << 10;

/// What cached code leaves to be played later. There are at most eight.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Kind(pub u8);

impl Kind {
    /// Misses in the first level. The word is the address and the value the size.
    pub const FETCH: Self = Self(0);
    const READ: Self = Self(READS as u8);
    const WRITE: Self = Self(WRITES as u8);
    /// Accesses whose number is not known beforehand, which no clock counts. The value is that.
    const COUNT_READ: Self = Self::READ.counted();
    const COUNT_WRITE: Self = Self::WRITE.counted();
    /// For these, the word is the branch's address and the value its outcome.
    const CONDITIONAL: Self = Self(5);
    const INDIRECT: Self = Self(6);

    #[inline(always)]
    const fn counted(self) -> Self {
        Self(self.0 + 2)
    }
}

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Event {
    word: u64,
    value: u64,
    place: u32,
    slot: u32,
    kind: Kind,
}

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
    pub time: u64,
    /// For instructions, and for data.
    pub caches: [FirstLevel; 2],
    log: Batch<Event, 512>,
    predictor: Predictor,
}

pub struct Simulation {
    options: CacheOptions,
    last_level: Mutex<Cache>,
    pub runs: Mutex<Runs>,
}

impl Simulation {
    pub fn new(options: CacheOptions) -> Self {
        Self { last_level: Mutex::new(Cache::new(options.ll)), options, runs: Mutex::default() }
    }

    #[inline(always)]
    pub fn log(&self, state: &mut State, kind: Kind, place: u32, word: u64, value: u64) {
        let slot = state.shortcuts.current_slot();
        if state.core.log.push(Event { word, value, place, slot, kind }) {
            cotter::stop_inlining();
            self.catch_up(state);
        }
    }

    /// Counts an access that no clock does. Those of one instruction mostly share an event.
    #[inline(always)]
    pub fn count(&self, state: &mut State, kind: Kind, place: u32) {
        let key = (kind.counted(), place, state.shortcuts.current_slot());
        for later in [0, 1] {
            if let Some(event) = state.core.log.recent(later)
                && (event.kind, event.place, event.slot) == key
            {
                event.value += 1;
                return;
            }
        }
        self.log(state, kind.counted(), place, 0, 1);
    }

    /// Returns the instruction's ticks.
    fn watch_accesses<'a>(
        instruction: Instruction<'a, Simulator>,
        place: u32,
        data: &mut Prober<'a, DATA>,
    ) -> [u16; CLOCKS] {
        let mut ticks = [1, 0, 0];
        for operand in instruction.memory().filter(|it| it.kind() != MemoryKind::Hint) {
            // The write of a read-modify-write cannot miss, so that counts as a read.
            let kind = if operand.is_read() { Kind::READ } else { Kind::WRITE };
            if operand.kind() == MemoryKind::Plain && !instruction.is_repeated() {
                data.add(instruction, &operand, kind, place);
                ticks[usize::from(kind.0)] += 1;
            } else {
                data.add_each(operand, kind, place);
            }
        }
        ticks
    }

    fn watch_branch(&'static self, branch: Instruction<Simulator>, place: u32) {
        let address = branch.address();
        if branch.is_conditional_jump() {
            branch.before().call(
                (arg::State, place, address, arg::Taken),
                |(state, place, address, is_taken)| {
                    self.log(state, Kind::CONDITIONAL, place, address, is_taken.into())
                },
            );
        } else if branch.has_taken_edge() && branch.direct_target().is_none() && !branch.is_return()
        {
            branch.before().call(
                (arg::State, place, address, arg::Target),
                |(state, place, address, target)| {
                    self.log(state, Kind::INDIRECT, place, address, target)
                },
            );
        }
    }
}

impl Model<CLOCKS> for Simulation {
    type Core = Core;

    fn events(&self) -> &[&str] {
        if self.options.branches { &EVENTS } else { &EVENTS[..BRANCHES] }
    }

    fn settings(&self) -> String {
        let CacheOptions { i1, d1, ll, .. } = self.options;
        format!("--i1 {i1} --d1 {d1} --ll {ll}")
    }

    fn instrument(
        tool: &'static Simulator,
        trace: &Trace<Simulator>,
        watched: &[Option<Watched>],
    ) -> Vec<[u16; CLOCKS]> {
        trace.split_repeats();
        let (this, CacheOptions { i1, d1, branches, .. }) = (&tool.model, &tool.model.options);
        let mut code = Prober::<INSTRUCTIONS>::new(this, *i1);
        let mut data = Prober::<DATA>::new(this, *d1);
        let may_end_anywhere = tool.flow.scope.may_end_anywhere(trace);
        let (mut fetched_line, mut latest_function) = (None, None);
        let mut ticks = vec![[0; CLOCKS]; watched.len()];
        for ((instruction, watched), ticks) in trace.instructions().zip(watched).zip(&mut ticks) {
            let Some(Watched { place, function }) = *watched else { continue };
            if fetched_line.is_none() {
                instruction.before().call(arg::State, |state| Self::interrupt(&mut state.core));
            }
            let (address, end) = (instruction.address(), instruction.end());
            let last = (end - 1) >> i1.line_bits;
            let start = match fetched_line.replace(last) {
                Some(line) if line == last => None,
                Some(line) if line == address >> i1.line_bits => Some(last << i1.line_bits),
                _ => Some(address),
            };
            // The last level must see the misses of both caches in their order.
            if (latest_function.replace(function) != Some(function)) | start.is_some() {
                data.end_run();
            }
            if let Some(start) = start {
                code.fetch(instruction, start, place);
            }
            *ticks = Self::watch_accesses(instruction, place, &mut data);
            if instruction.is_branch() || may_end_anywhere {
                data.end_run();
            }
            data.pass(&instruction);
            if *branches {
                this.watch_branch(instruction, place);
            }
        }
        data.end_run();
        ticks
    }

    #[inline(never)]
    fn catch_up(&self, state: &mut State) {
        let State { core: Core { log, predictor, .. }, by_place, by_slot, .. } = state;
        let (width, last_level) = (self.events().len(), &mut *lock(&self.last_level));
        let events = log.take();
        last_level.prefetch(events.iter().map(|event| event.word));
        for &Event { word, value, place, slot, kind } in events {
            // An event that is counted in any case, and whether the next one is too.
            let (event, goes_wrong) = match kind {
                Kind::COUNT_READ => (READS, false),
                Kind::COUNT_WRITE => (WRITES, false),
                Kind::CONDITIONAL => (BRANCHES, predictor.misses_direction(word, value != 0)),
                Kind::INDIRECT => (BRANCHES + 2, predictor.misses_target(word, value)),
                Kind(access) => (MISSES + 2 * usize::from(access), last_level.misses(word, value)),
            };
            for (rows, row) in [(&mut *by_place, place), (&mut *by_slot, slot)] {
                let start = row as usize * width;
                if start >= rows.len() {
                    rows.resize(start + width, 0);
                }
                rows[start + event] += if event < CLOCKS { value } else { 1 };
                rows[start + event + 1] += u64::from(goes_wrong);
            }
        }
    }

    /// The rest of the trace runs as a new one, whose times must be later than all so far.
    #[inline(always)]
    fn interrupt(core: &mut Core) {
        core.time = core.time.wrapping_add(TRACE_TIME);
    }
}
