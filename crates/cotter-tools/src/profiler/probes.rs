//! The calls that play a first-level cache in cached code.
//!
//! A condition plays the plain hits, and its call the rest. Accesses that follow one another at known
//! distances, within the length of a line, make a run. It has one condition, at its first access,
//! since the two ends of the run decide whether all of it hits.

use cotter::arg::{self, Argument};
use cotter::{Address, Decoded, Instruction, MemoryOperand, Operand, Site};
use rustc_hash::FxHashSet;

use super::caches::Shape;
use super::simulation::{Core, Kind, Simulation, Simulator, State};
use crate::process::lock;

pub const INSTRUCTIONS: usize = 0;
pub const DATA: usize = 1;
const USUAL_LINE_BITS: u64 = 6;
/// An access or a run that is no longer than this seldom crosses into a second line.
const NARROW: u64 = 16;
/// The forms of condition. This one fails if the bytes turn out to cross into a second line.
const PERHAPS_ONE: usize = 0;
/// They are known to lie in one line.
const ONE: usize = 1;
/// The lines of the first byte and of the last are both tested.
const TWO: usize = 2;
/// The time of an access, which may use two lines.
const STEP: u64 = 2;

/// What is known of an access when its code is translated, in one word, as a routine's argument.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Probe(u64);

/// An access of a run, with its distance from the run's lowest address.
type Member = (Probe, u64);

/// The runs that cached code refers to.
#[derive(Default)]
pub struct Runs(FxHashSet<&'static Vec<Member>>);

struct Run<'a> {
    first: Instruction<'a, Simulator>,
    /// Its lowest address, as that is worked out at its first instruction.
    start: Address,
    /// The same at the current instruction, while that is known.
    carried: Option<Address>,
    length: u64,
    members: Vec<Member>,
}

/// One of the first-level caches.
#[derive(Clone, Copy)]
struct Port<const CACHE: usize> {
    simulation: &'static Simulation,
    shape: Shape,
}

/// Instruments one trace for one cache.
pub struct Prober<'a, const CACHE: usize> {
    port: Port<CACHE>,
    /// How long after the start of the trace its next access comes.
    time: u64,
    run: Option<Run<'a>>,
}

trait Word: for<'a> Argument<Simulator, Value<'a> = u64> {}

impl Word for u64 {}
impl Word for Address {}

impl Probe {
    #[inline(always)]
    fn place(self) -> u32 {
        self.0 as u32
    }

    #[inline(always)]
    fn kind(self) -> Kind {
        Kind((self.0 >> 32) as u8 % 8)
    }

    #[inline(always)]
    fn size(self) -> u64 {
        (self.0 >> 35) % (1 << 13)
    }

    /// From the start of its trace.
    #[inline(always)]
    fn time(self) -> u64 {
        self.0 >> 48
    }
}

impl Run<'_> {
    /// Adds an access, if the run then stays within `limit` bytes.
    fn join(&mut self, address: Address, probe: Probe, limit: u64) -> Option<()> {
        let carried = self.carried?;
        let distance = i32::try_from(carried.distance_to(&address)?).ok()?;
        let (lowered, above) = (u64::from(distance.min(0).unsigned_abs()), distance.max(0) as u64);
        let length =
            Some((self.length + lowered).max(above + probe.size())).filter(|&it| it <= limit)?;
        (self.start, self.carried) =
            (self.start.plus(distance.min(0))?, carried.plus(distance.min(0)));
        self.members.iter_mut().for_each(|(_, distance)| *distance += lowered);
        self.members.push((probe, above));
        self.length = length;
        Some(())
    }
}

impl<const CACHE: usize> Port<CACHE> {
    #[inline(always)]
    fn play(&self, state: &mut State, probe: Probe, address: u64, size: u64) {
        let Core { time, caches, .. } = &mut state.core;
        if caches[CACHE].misses(&self.shape, address, size, *time + probe.time()) {
            self.simulation.log(state, probe.kind(), probe.place(), address, size);
        }
    }

    fn insert(self, site: Site<Simulator>, address: impl Word, probe: Probe) {
        site.call((arg::State, address, probe.0), move |(state, address, probe)| {
            self.play(state, Probe(probe), address, Probe(probe).size())
        });
    }

    /// Skips the call if the `length` bytes at `address` hit at once. The code is shortest with the
    /// usual size of line in its instructions.
    fn unless_hit<'a, const LINES: usize>(
        self,
        site: Site<'a, Simulator>,
        address: impl Word,
        length: u64,
        time: u64,
    ) -> Site<'a, Simulator> {
        match self.shape.line_bits {
            USUAL_LINE_BITS => Self::test::<LINES>(site, address, length, time, || USUAL_LINE_BITS),
            bits => Self::test::<LINES>(site, address, length, time, move || bits),
        }
    }

    fn test<const LINES: usize>(
        site: Site<Simulator>,
        address: impl Word,
        length: u64,
        time: u64,
        line_bits: impl Fn() -> u64 + Copy + Send + Sync + 'static,
    ) -> Site<Simulator> {
        let last = if LINES == PERHAPS_ONE { length } else { length - 1 };
        site.when((arg::State, address, last, time), move |(state, address, last, time)| {
            let (cache, bits) = (&mut state.core.caches[CACHE], line_bits());
            let first = match LINES {
                PERHAPS_ONE => cache.find(bits, address, last),
                _ => cache.find_line(bits, address),
            };
            let Some(first) = first else { return true };
            let second = match LINES {
                TWO => cache.find_line(bits, address.wrapping_add(last)),
                _ => Some(first),
            };
            let Some(second) = second else { return true };
            cache.touch(first, state.core.time + time);
            cache.touch(second, state.core.time + time);
            false
        })
    }
}

impl<'a, const CACHE: usize> Prober<'a, CACHE> {
    pub fn new(simulation: &'static Simulation, shape: Shape) -> Self {
        Self { port: Port { simulation, shape }, time: 0, run: None }
    }

    fn line_size(&self) -> u64 {
        1 << self.port.shape.line_bits
    }

    /// Only the start of an access that is larger than a line is simulated, as in cachegrind.
    fn probe(&mut self, kind: Kind, place: u32, size: usize) -> Probe {
        let (time, size) = (self.time, (size as u64).clamp(1, self.line_size()));
        self.time += STEP;
        Probe(time << 48 | size << 35 | u64::from(kind.0) << 32 | u64::from(place))
    }

    /// Plays the fetch of an instruction, whose bytes before `start` are in the latest line to be used.
    pub fn fetch(&mut self, instruction: Instruction<Simulator>, start: u64, place: u32) {
        let probe = self.probe(Kind::FETCH, place, instruction.size());
        let (port, mut site) = (self.port, instruction.before());
        let line = start - start % self.line_size();
        if instruction.end() <= line + self.line_size() {
            site = port.unless_hit::<ONE>(site, line, 1, probe.time());
        } else if port.shape.separates_neighbours() {
            site = port.unless_hit::<TWO>(site, start, probe.size(), probe.time());
        }
        port.insert(site, instruction.address(), probe);
    }

    /// Plays an operand's one access, as part of the current run if it can be.
    pub fn add(
        &mut self,
        first: Instruction<'a, Simulator>,
        operand: &MemoryOperand,
        kind: Kind,
        place: u32,
    ) {
        let (probe, start) = (self.probe(kind, place, operand.size()), operand.address());
        let limit = if self.port.shape.separates_neighbours() { self.line_size() } else { 0 };
        if self.run.as_mut().and_then(|run| run.join(start, probe, limit)).is_none() {
            self.end_run();
            let members = vec![(probe, 0)];
            self.run =
                Some(Run { first, start, carried: Some(start), length: probe.size(), members });
        }
    }

    /// Plays and counts each access of an operand that makes any number.
    pub fn add_each(&mut self, operand: Operand<Simulator>, kind: Kind, place: u32) {
        self.end_run();
        let (port, probe) = (self.port, self.probe(kind, place, usize::MAX));
        operand.each_access(move |state, access| {
            port.simulation.count(state, probe.kind(), probe.place());
            state.core.time += STEP;
            port.play(
                state,
                probe,
                access.address,
                (access.size as u64).clamp(1, 1 << 12).min(probe.size()),
            );
        });
    }

    /// Moves on past an instruction.
    pub fn pass(&mut self, instruction: &Decoded) {
        if let Some(run) = &mut self.run {
            run.carried = run.carried.and_then(|it| it.after(instruction));
        }
    }

    pub fn end_run(&mut self) {
        let Some(Run { first, start, length, members, .. }) = self.run.take() else { return };
        let (port, (probe, _)) = (self.port, members[0]);
        let site = match length > NARROW && port.shape.separates_neighbours() {
            true => port.unless_hit::<TWO>(first.before(), start, length, probe.time()),
            false => port.unless_hit::<PERHAPS_ONE>(first.before(), start, length, probe.time()),
        };
        if members.len() == 1 {
            return port.insert(site, start, probe);
        }
        let runs = &mut lock(&port.simulation.runs).0;
        let run = runs.get(&members).copied().unwrap_or_else(|| Box::leak(members.into()));
        runs.insert(run);
        site.call((arg::State, start, run), move |(state, start, run)| {
            for &(probe, distance) in run {
                port.play(state, probe, start.wrapping_add(distance), probe.size());
            }
        });
    }
}
