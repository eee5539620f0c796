//! `cotter profile` and `cotter cachesim`.
//!
//! Counters give the cost of each place, and the replay of each thread's log that of each context.

mod hardware;
mod simulation;
mod tree;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Mutex;

use cotter::{
    ContextChange, Counter, Delivery, Exec, Exit, Fork, Instruction, Options, Registers, Report,
    Signal, StoppedThread, Thread, Tool, Trace,
};
use cotter_profile::report::View;
use cotter_profile::{Builder, DEFAULT_MAX_CONTEXTS, Place, Profile};
use rustc_hash::FxHashMap;

use hardware::Predictor;
pub use simulation::CacheOptions;
use simulation::{CLOCKS, Core, Progress, Simulation};
use tree::{Token, Tree};

use crate::destination::{Destination, Plan, write_whole};
use crate::flow::{Flow, Follower, Known, Log, Stack, Tag, first_lane, kind};
use crate::process::{PerProcess, lock, pack, unpack};
use crate::scope::{Matched, ScopeOptions};

/// What to profile, and where the profile goes.
#[derive(Clone, Debug, clap::Args)]
pub struct ProfileOptions {
    /// Save the profile as FILE, in which %p is the pid, %h the host and %q{VAR} a variable
    #[arg(short, long, value_name = "FILE", default_value = "cotter.%p.profile")]
    output: PathBuf,

    /// How many functions to print; with 0, nothing is printed
    #[arg(long, value_name = "N", default_value_t = 15)]
    top: usize,

    /// The event to rank them by
    #[arg(long, value_name = "NAME", default_value = "instructions")]
    event: String,

    /// How many calling contexts to keep; the coldest are folded into their callers
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_CONTEXTS)]
    max_contexts: usize,

    #[command(flatten)]
    scope: ScopeOptions,
}

/// The places that have been translated. A site is a position here.
#[derive(Default)]
struct Places<const N: usize> {
    rows: Vec<(Place, [Counter; N])>,
    index: FxHashMap<Place, u32>,
}

/// Adds a tool's own instrumentation of a watched instruction, and returns its ticks.
type Extra<const N: usize> = fn(
    &'static Profiler<N>,
    Instruction<Profiler<N>>,
    &dyn Fn(u8) -> Tag,
    &mut Progress,
) -> [u64; N];

/// Counts events by line and by calling context. `N` of them can be counted without a simulation.
pub struct Profiler<const N: usize> {
    options: ProfileOptions,
    destination: Destination,
    flow: Flow,
    simulation: Option<(Simulation, Extra<N>)>,
    places: Mutex<Places<N>>,
    /// What threads have handed in, with the numbers of the flow's symbols.
    results: PerProcess<Builder>,
    /// The pid and the profile of the programs before the last `exec`.
    earlier: Mutex<Option<(u32, Profile)>>,
}

/// What a profiler keeps for a thread.
#[derive(Default)]
pub struct State<const N: usize> {
    log: Log<N>,
    core: Core,
    replay: Option<Box<Replay<N>>>,
}

struct Replay<const N: usize> {
    stack: Stack<Token>,
    tree: Tree,
    /// The clocks at the latest transfer.
    clocks: [u64; N],
    predictor: Option<Predictor>,
    /// What the simulation has counted, for each site in turn.
    simulated: Vec<u64>,
}

impl Profiler<1> {
    /// One that counts instructions.
    pub fn new(options: ProfileOptions, run: &Options) -> Self {
        Self::with(options, run, None)
    }
}

impl Profiler<CLOCKS> {
    /// One that simulates caches too.
    pub fn with_caches(options: ProfileOptions, caches: CacheOptions, run: &Options) -> Self {
        let extra: Extra<CLOCKS> = |tool, instruction, tag, progress| {
            let (simulation, _) = tool.simulation.as_ref().expect("it was made with one");
            simulation.instrument(tool, instruction, tag, progress)
        };
        Self::with(options, run, Some((Simulation::new(caches), extra)))
    }
}

impl<const N: usize> Profiler<N> {
    fn with(
        options: ProfileOptions,
        run: &Options,
        simulation: Option<(Simulation, Extra<N>)>,
    ) -> Self {
        let flow = Flow::new(options.scope.clone());
        lock(&flow.symbols).wants_lines = true;
        let destination = Destination::new(options.output.clone(), run);
        let (places, results, earlier) = Default::default();
        Self { options, destination, flow, simulation, places, results, earlier }
    }

    fn simulation(&self) -> Option<&Simulation> {
        self.simulation.as_ref().map(|it| &it.0)
    }

    fn events(&self) -> &[&str] {
        self.simulation().map_or(&["instructions"], Simulation::events)
    }

    fn new_profile(&self) -> Builder {
        let events = self.events().iter().map(|&it| it.into()).collect();
        let settings = self.simulation().map(Simulation::settings).unwrap_or_default();
        Builder::new(events, settings, self.options.max_contexts)
    }

    /// Moves a thread's counts into its process's results.
    fn hand_in(&self, replay: &mut Replay<N>) {
        let places = lock(&self.places);
        self.results.with(
            || self.new_profile(),
            |results| {
                replay.tree.add_to(results, |site| places.rows[site as usize].0);
                let rows = places.rows.iter().zip(replay.simulated.chunks(self.events().len()));
                for ((place, _), costs) in rows.filter(|it| it.1.iter().any(|&cost| cost > 0)) {
                    results.add_place(*place, costs);
                }
            },
        );
        self.forget_counts(replay);
    }

    fn forget_counts(&self, replay: &mut Replay<N>) {
        replay.simulated.clear();
        replay.tree = Tree::new(self.events().len());
        replay.stack.enter_again(true, &mut replay.tree);
        replay.tree.raise_limit();
    }

    /// The profile of this process, given its threads' results.
    fn collect(&self, results: Option<Builder>) -> Profile {
        let mut results = results.unwrap_or_else(|| self.new_profile());
        for (place, counters) in &lock(&self.places).rows {
            let costs = counters.each_ref().map(Counter::get);
            if costs[0] > 0 {
                results.add_place(*place, &costs);
            }
        }
        let Profile { images, files, functions, .. } =
            lock(&self.flow.symbols).tables.profile().clone();
        let own = Profile { images, files, functions, ..results.finish() };
        let earlier = lock(&self.earlier);
        let earlier = earlier.iter().filter(|it| it.0 == std::process::id()).map(|it| &it.1);
        let mut whole = self.new_profile();
        earlier.chain([&own]).for_each(|it| whole.merge(it).expect("they count the same events"));
        Profile { processes: 1, ..whole.finish() }
    }
}

impl<const N: usize> Follower<N> for Profiler<N> {
    fn flow(&self) -> &Flow {
        &self.flow
    }

    #[inline(always)]
    fn log(state: &mut State<N>) -> &mut Log<N> {
        &mut state.log
    }

    fn drain(&self, state: &mut State<N>) {
        let width = self.events().len();
        let replay = state.replay.get_or_insert_with(|| {
            let (stack, simulated) = Default::default();
            let predictor = self.simulation().map(|_| Predictor::new());
            Box::new(Replay { stack, tree: Tree::new(width), clocks: [0; N], predictor, simulated })
        });
        let Replay { stack, tree, clocks, predictor, simulated } = &mut **replay;
        let mut hardware = predictor.as_mut().zip(self.simulation().map(|it| lock(&it.last_level)));
        for event in state.log.take() {
            let context = stack.settle(event.tag, tree);
            if N == 1 || event.tag.kind() < kind::OWN {
                let before = std::mem::replace(clocks, event.values);
                for (clock, cost) in tree.costs(context)[..N].iter_mut().enumerate() {
                    *cost += event.values[clock] - before[clock];
                }
                stack.start_transfer(event.tag, event.word);
            } else if let Some((predictor, last_level)) = &mut hardware {
                simulation::play(&event, predictor, last_level, |counted| {
                    let row = event.tag.site() as usize * width;
                    if row >= simulated.len() {
                        simulated.resize(row + width, 0);
                    }
                    simulated[row + counted] += 1;
                    tree.costs(context)[counted] += 1;
                });
            }
        }
        drop(hardware);
        if tree.is_full() {
            self.hand_in(replay);
        }
    }

    fn site(&self, known: &Known, address: u64, _: Option<u64>) -> u32 {
        let place =
            Place { function: known.function, line: lock(&self.flow.symbols).line(known, address) };
        let Places { rows, index } = &mut *lock(&self.places);
        *index.entry(place).or_insert_with(|| {
            rows.push((place, std::array::from_fn(|_| Counter::new())));
            rows.len() as u32 - 1
        })
    }
}

impl<const N: usize> Tool for Profiler<N> {
    type State = State<N>;
    const SPANS_EXEC: bool = true;
    const PRINTS: bool = false;

    fn program_start(&self) {
        if let Err(error) = View::new(self.new_profile().profile(), Some(&self.options.event)) {
            crate::destination::refuse(error);
        }
        self.destination.plan();
    }

    fn trace(&'static self, trace: &Trace<Self>) {
        if self.simulation.is_some() {
            trace.split_repeats();
        }
        let is_watching = self.flow.scope.apply(trace);
        let functions = lock(&self.flow.symbols).of_trace(trace, &self.flow.scope);
        let (mut progress, mut lane) = (Progress::default(), first_lane(trace.address()));
        for (instruction, known) in trace.instructions().zip(&functions) {
            let is_watching = is_watching && known.is_covered;
            if is_watching {
                let site = self.site(known, instruction.address(), None);
                let tag = |kind| Tag::new(kind, true, known.function, site);
                let mut ticks = self
                    .simulation
                    .as_ref()
                    .map_or([0; N], |it| it.1(self, instruction, &tag, &mut progress));
                // The ticks so far are made before the instruction's accesses are looked at.
                lane += usize::from(ticks != [0; N]);
                ticks[0] = 1;
                let places = lock(&self.places);
                let counters = &places.rows[site as usize].1;
                counters
                    .iter()
                    .zip(ticks)
                    .filter(|it| it.1 > 0)
                    .for_each(|(it, ticks)| instruction.add(it, ticks));
                drop(places);
                self.tick(instruction, lane, ticks);
                lane += usize::from(instruction.is_branch());
            }
            self.follow(instruction, known, is_watching);
        }
    }

    fn signal(&self, thread: &mut Thread<Self>, signal: &Signal) -> Delivery {
        self.untick_if_aborted(thread, signal);
        Delivery::Deliver
    }

    fn context_changed(&self, thread: &mut Thread<Self>, from: &Registers, change: ContextChange) {
        self.follow_signal(thread, from, change);
    }

    fn fork(&self, thread: &mut Thread<Self>, stage: Fork) {
        if stage == Fork::InChild {
            self.catch_up(thread);
            thread.state().replay.iter_mut().for_each(|replay| self.forget_counts(replay));
            self.results.start_afresh().for_each(drop);
        }
    }

    fn thread_end(&self, thread: &mut StoppedThread, mut state: State<N>, _: Exit) {
        self.catch_up_at_end(thread, &mut state);
        state.replay.iter_mut().for_each(|replay| self.hand_in(replay));
    }

    fn exec(&self, exec: &mut Exec) {
        self.destination.limit_following(exec, false);
    }

    fn save(&self) -> Vec<u8> {
        let results = self.results.with(|| self.new_profile(), |results| results.clone());
        self.results.take_if_lodger();
        let profile = self.collect(Some(results));
        pack(&(self.destination.plan(), &*lock(&self.flow.scope.matched), profile))
    }

    fn restore(&self, saved: &[u8]) {
        let (plan, matched, profile): (Plan, Matched, Profile) = unpack(saved);
        self.destination.restore(plan);
        *lock(&self.flow.scope.matched) = matched;
        *lock(&self.earlier) = Some((std::process::id(), profile));
    }

    fn finish(&self, report: &mut Report) -> io::Result<()> {
        let results = self.results.take();
        let Some(path) = self.destination.path() else { return Ok(()) };
        let profile = self.collect(results);
        let saved = write_whole(&path, |out| profile.write(out));
        if self.options.top > 0 {
            let program = report.program().to_string_lossy().into_owned();
            writeln!(report, "Profile of {} (pid {})", program.escape_debug(), std::process::id())?;
            View::new(&profile, Some(&self.options.event))?
                .write_summary(self.options.top, report)?;
            if saved.is_ok() {
                writeln!(report, "\nSaved {}; `cotter report` shows more.", path.display())?;
            }
        }
        self.flow.scope.write_unmatched(report).and(saved)
    }
}
