//! `cotter profile` and `cotter cachesim`.
//!
//! Counters give the cost of each place. Each thread's clocks give that of each calling context: they
//! are charged to it at each transfer between functions.

mod caches;
mod edges;
mod follower;
mod predictor;
mod probes;
mod shortcuts;
mod simulation;
mod transfers;
mod tree;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cotter::{
    ContextChange, Counter, Delivery, Exec, Exit, Fork, Image, Options, Registers, Report, Signal,
    StoppedThread, Thread, Tool, ToolRegister, Trace,
};
use cotter_profile::report::View;
use cotter_profile::{Builder, DEFAULT_MAX_CONTEXTS, Numbering, Place, Profile};
use rustc_hash::FxHashMap;

use follower::Follower;
use shortcuts::{Counting, Shortcuts, take_register};
pub use simulation::CacheOptions;
use simulation::{CLOCKS, Simulation};
use transfers::Site;

use crate::destination::{Destination, Plan, write_whole};
use crate::flow::{Flow, Known, whereabouts};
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

/// What a profiler counts. The first `N` events are known when code is translated.
pub trait Model<const N: usize>: Sized + Send + Sync + 'static {
    /// What it keeps for each thread.
    type Core: Default + Send;

    fn events(&self) -> &[&str];

    /// What the counts depend on.
    fn settings(&self) -> String {
        String::new()
    }

    /// Inserts its own calls, and returns what each instruction adds to the first `N` events.
    fn instrument(
        tool: &'static Profiler<Self, N>,
        trace: &Trace<Profiler<Self, N>>,
        watched: &[Option<Watched>],
    ) -> Vec<[u16; N]>;

    /// Brings the thread's simulated counts up to date.
    fn catch_up(&self, _state: &mut State<Self, N>) {}

    /// A signal has come between two instructions of a trace.
    fn interrupt(_core: &mut Self::Core) {}
}

/// Where an instruction's costs go.
#[derive(Clone, Copy)]
pub struct Watched {
    place: u32,
    function: u32,
}

/// The model that counts instructions alone.
pub struct Instructions;

impl Model<1> for Instructions {
    type Core = ();

    fn events(&self) -> &[&str] {
        &["instructions"]
    }

    fn instrument(
        _: &Profiler<Self, 1>,
        _: &Trace<Profiler<Self, 1>>,
        watched: &[Option<Watched>],
    ) -> Vec<[u16; 1]> {
        vec![[1]; watched.len()]
    }
}

/// What has been translated.
#[derive(Default)]
struct Tables<const N: usize> {
    places: Numbering<Place>,
    /// For each place.
    counters: Vec<[Counter; N]>,
    sites: Numbering<Site>,
}

/// Counts events by line and by calling context.
pub struct Profiler<M, const N: usize> {
    options: ProfileOptions,
    destination: Destination,
    flow: Flow<N>,
    model: M,
    tables: Mutex<Tables<N>>,
    /// How often an image has come or gone, which changes the functions at some addresses.
    epoch: AtomicU64,
    /// What threads have handed in, with the numbers of the flow's symbols.
    results: PerProcess<Builder>,
    /// The pid and the profile of the programs before the last `exec`.
    earlier: Mutex<Option<(u32, Profile)>>,
}

/// What a profiler keeps for a thread.
pub struct State<M: Model<N>, const N: usize> {
    shortcuts: Shortcuts<N>,
    core: M::Core,
    follower: Option<Follower>,
    /// The function at each recent target of a transfer, and whether it is covered.
    targets: FxHashMap<u64, (u32, bool)>,
    /// What the model has counted as it ran: a row of events for each place, and for each slot.
    by_place: Vec<u64>,
    by_slot: Vec<u64>,
}

impl<M: Model<N>, const N: usize> Default for State<M, N> {
    fn default() -> Self {
        let (follower, targets, by_place, by_slot) = Default::default();
        Self {
            shortcuts: Shortcuts::default(),
            core: M::Core::default(),
            follower,
            targets,
            by_place,
            by_slot,
        }
    }
}

impl Profiler<Instructions, 1> {
    /// One that counts instructions.
    pub fn new(options: ProfileOptions, run: &Options) -> Self {
        Self::with(options, run, Instructions)
    }
}

impl Profiler<Simulation, CLOCKS> {
    /// One that simulates caches too.
    pub fn with_caches(options: ProfileOptions, caches: CacheOptions, run: &Options) -> Self {
        Self::with(options, run, Simulation::new(caches))
    }
}

impl<M: Model<N>, const N: usize> Profiler<M, N> {
    fn with(options: ProfileOptions, run: &Options, model: M) -> Self {
        let flow = Flow::new(options.scope.clone());
        lock(&flow.symbols).wants_lines = true;
        let destination = Destination::new(options.output.clone(), run);
        let (tables, epoch, results, earlier) = Default::default();
        let made = Self { options, destination, flow, model, tables, epoch, results, earlier };
        if let Err(error) = View::new(made.new_profile().profile(), Some(&made.options.event)) {
            cotter::fail(error);
        }
        made
    }

    fn new_profile(&self) -> Builder {
        let events = self.model.events().iter().map(|&it| it.into()).collect();
        Builder::new(events, self.model.settings(), self.options.max_contexts)
    }

    fn place(&self, known: &Known, address: u64) -> u32 {
        let line = lock(&self.flow.symbols).line(known, address);
        let Tables { places, counters, .. } = &mut *lock(&self.tables);
        let number = places.number(Place { function: known.function, line });
        counters.resize_with(places.len(), || std::array::from_fn(|_| Counter::new()));
        number
    }

    /// Moves a thread's counts into its process's results, or else drops them.
    fn hand_in(&self, state: &mut State<M, N>, is_wanted: bool) {
        self.model.catch_up(state);
        let [by_place, by_slot] = [&mut state.by_place, &mut state.by_slot].map(std::mem::take);
        let (mut following, width) = (state.following(Counting::AtOnce), self.model.events().len());
        by_slot
            .chunks(width)
            .enumerate()
            .for_each(|(slot, costs)| following.follower.add_costs(slot, costs));
        let places = &lock(&self.tables).places;
        let place = |number: u32| places[number as usize];
        if !is_wanted {
            return following.hand_in(None, place);
        }
        let add = |results: &mut Builder| {
            following.hand_in(Some(results), place);
            let rows = places.iter().zip(by_place.chunks(width));
            for (place, costs) in rows.filter(|it| it.1.iter().any(|&cost| cost > 0)) {
                results.add_place(*place, costs);
            }
        };
        self.results.with(|| self.new_profile(), add);
    }

    /// The profile of this process, given its threads' results.
    fn collect(&self, results: Option<Builder>) -> Profile {
        let mut results = results.unwrap_or_else(|| self.new_profile());
        let tables = lock(&self.tables);
        for (place, counters) in tables.places.iter().zip(&tables.counters) {
            let costs = counters.each_ref().map(Counter::get);
            if costs[0] > 0 {
                results.add_place(*place, &costs);
            }
        }
        drop(tables);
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

impl<M: Model<N>, const N: usize> Tool for Profiler<M, N> {
    type State = State<M, N>;
    const SPANS_EXEC: bool = true;
    const PRINTS: bool = false;
    const SEES_HOT_TRACES: bool = true;

    fn program_start(&self) {
        self.destination.plan();
    }

    fn image_loaded(&self, _: &Image) {
        self.epoch.fetch_add(1, Relaxed);
    }

    fn image_unloaded(&self, _: &Image) {
        self.epoch.fetch_add(1, Relaxed);
    }

    fn trace(&'static self, trace: &Trace<Self>) {
        let is_watching = self.flow.scope.apply(trace);
        let functions = lock(&self.flow.symbols).of_trace(trace, &self.flow.scope);
        let instructions = || trace.instructions().zip(&functions);
        let watched = instructions().map(|(it, known)| {
            let watched =
                || Watched { place: self.place(known, it.address()), function: known.function };
            (is_watching && known.is_covered).then(watched)
        });
        let watched: Vec<_> = watched.collect();
        let ticks = M::instrument(self, trace, &watched);
        for (((instruction, known), watched), ticks) in instructions().zip(watched).zip(ticks) {
            if let Some(Watched { place, .. }) = watched {
                let counters = &lock(&self.tables).counters[place as usize];
                for (counter, ticks) in counters.iter().zip(ticks).filter(|it| it.1 > 0) {
                    instruction.add(counter, ticks.into());
                }
                self.flow.tick(instruction, ticks);
            }
            self.follow(instruction, known, is_watching, trace.is_hot());
        }
    }

    fn signal(&self, thread: &mut Thread<Self>, signal: &Signal) -> Delivery {
        self.flow.untick_if_aborted(thread.rip(), signal);
        Delivery::Deliver
    }

    fn context_changed(&self, thread: &mut Thread<Self>, from: &Registers, change: ContextChange) {
        M::interrupt(&mut thread.state().core);
        for diversion in self.flow.diversions(from, thread, change) {
            self.divert(thread.state(), diversion);
        }
    }

    fn fork(&self, thread: &mut Thread<Self>, stage: Fork) {
        if stage == Fork::InChild {
            let address = whereabouts(thread);
            self.catch_up(thread.state(), address, ToolRegister::get, take_register);
            self.hand_in(thread.state(), false);
            self.results.start_afresh().for_each(drop);
        }
    }

    fn thread_end(&self, thread: &mut StoppedThread, mut state: State<M, N>, _: Exit) {
        let read = |register| thread.get(register);
        self.catch_up(&mut state, whereabouts(thread), read, read);
        self.hand_in(&mut state, true);
    }

    fn exec(&self, exec: &mut Exec) {
        self.destination.limit_following(exec);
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
