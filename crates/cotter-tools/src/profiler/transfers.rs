//! The calls that a profiler inserts at each transfer, and their slow path.

use std::sync::atomic::Ordering::Relaxed;

use cotter::{Gpr, Instruction, Site as Point, ToolRegister, arg};

use super::follower::{Following, Site};
use super::shortcuts::{Counting, Meter, Transfer, take_register};
use super::{Model, Profiler, State, Tables};
use crate::flow::{Arrival, Departure, Diversion, Kind, Known};
use crate::process::lock;

/// How many targets a thread remembers the functions of.
const REMEMBERED: usize = 1 << 16;

/// A kind of transfer that cached code tells apart, so that each has a routine of its own.
trait Route {
    const KIND: Kind;
    const IS_DIRECT: bool;
}

struct Call<const IS_DIRECT: bool>;
/// Any jump whose effect does not depend on the stack pointer.
struct Hop<const IS_DIRECT: bool>;
struct IndirectJump;

impl<const IS_DIRECT: bool> Route for Call<IS_DIRECT> {
    const KIND: Kind = Kind::Call;
    const IS_DIRECT: bool = IS_DIRECT;
}

impl<const IS_DIRECT: bool> Route for Hop<IS_DIRECT> {
    const KIND: Kind = Kind::Jump;
    const IS_DIRECT: bool = IS_DIRECT;
}

impl Route for IndirectJump {
    const KIND: Kind = Kind::IndirectJump;
    const IS_DIRECT: bool = false;
}

impl<M: Model<N>, const N: usize> Profiler<M, N> {
    fn counting(&self, is_watching: bool) -> Counting {
        match is_watching {
            _ if !self.flow.scope.has_gate() => Counting::AtOnce,
            true => Counting::Later,
            false => Counting::LaterUnwatched,
        }
    }

    /// Follows the instruction if it may leave its function.
    pub(super) fn follow(
        &'static self,
        instruction: Instruction<Self>,
        known: &Known,
        is_watching: bool,
        is_hot: bool,
    ) {
        let meter = Meter { clocks: self.flow.clocks, counting: self.counting(is_watching) };
        for Departure { site, kind, direct_target } in self.flow.departures(instruction, known) {
            let end = instruction.end();
            let comes_back =
                kind == Kind::Call && (known.range.is_empty() || known.range.contains(&end));
            let target =
                direct_target.filter(|&it| known.is_beside(it) || !instruction.is_branch());
            let row = Site {
                kind,
                place: self.place(known, instruction.address()),
                function: known.function,
                return_address: if comes_back { end } else { 0 },
                target: target.unwrap_or(0),
            };
            let number = lock(&self.tables).sites.number(row);
            let insert = match (kind, target) {
                (Kind::Return, _) => Self::insert_return,
                (Kind::Call, Some(_)) => Self::insert::<Call<true>>,
                (Kind::Call, None) => Self::insert::<Call<false>>,
                (Kind::IndirectJump, _) => Self::insert::<IndirectJump>,
                (_, Some(_)) => Self::insert::<Hop<true>>,
                (_, None) => Self::insert::<Hop<false>>,
            };
            insert(self, site, meter, number, is_hot && kind != Kind::IndirectJump);
        }
    }

    fn insert_return(&'static self, point: Point<Self>, meter: Meter<N>, site: u32, _: bool) {
        let point = point.when((arg::State, Gpr::Rsp, arg::Target), move |(state, sp, target)| {
            !state.shortcuts.try_return(&meter, sp, target)
        });
        point.call((site, arg::State, arg::Target, Gpr::Rsp), move |(site, state, target, sp)| {
            self.miss(state, meter.counting, site, sp, target)
        });
    }

    /// With `is_hot`, the usual case is a condition, and the rest goes out of line.
    fn insert<R: Route>(
        &'static self,
        mut point: Point<Self>,
        meter: Meter<N>,
        site: u32,
        is_hot: bool,
    ) {
        if R::IS_DIRECT {
            let arguments = (arg::State, site, Gpr::Rsp);
            if is_hot {
                point = point.when(arguments, move |(state, site, sp)| {
                    !self.try_edge::<R, 1>(state, &meter, (site, sp, 0))
                });
            }
            return point.call(arguments, move |(state, site, sp)| {
                self.cross::<R>(state, &meter, (site, sp, 0))
            });
        }
        let arguments = (arg::State, site, Gpr::Rsp, arg::Target);
        if is_hot {
            point = point.when(arguments, move |(state, site, sp, target)| {
                !self.try_edge::<R, 1>(state, &meter, (site, sp, target))
            });
        }
        point.call(arguments, move |(state, site, sp, target)| {
            self.cross::<R>(state, &meter, (site, sp, target))
        });
    }

    #[inline(always)]
    fn try_edge<R: Route, const WAYS: usize>(
        &self,
        state: &mut State<M, N>,
        meter: &Meter<N>,
        (site, sp, target): (u32, u64, u64),
    ) -> bool {
        let transfer =
            Transfer { kind: R::KIND, site, sp, target: (!R::IS_DIRECT).then_some(target) };
        (R::IS_DIRECT || state.shortcuts.epoch == self.epoch.load(Relaxed))
            && state.shortcuts.try_edge::<WAYS>(meter, transfer)
    }

    #[inline(always)]
    fn cross<R: Route>(&self, state: &mut State<M, N>, meter: &Meter<N>, event: (u32, u64, u64)) {
        if !self.try_edge::<R, 2>(state, meter, event) {
            self.miss(state, meter.counting, event.0, event.1, event.2);
        }
    }

    /// Makes a transfer that the shortcuts cannot.
    #[cold]
    #[inline(never)]
    fn miss(&self, state: &mut State<M, N>, counting: Counting, site: u32, sp: u64, target: u64) {
        cotter::stop_inlining();
        let row = lock(&self.tables).sites[site as usize];
        self.settle(state, row.function, counting, take_register);
        let arrival = self.arrival(state, site, if row.target == 0 { target } else { row.target });
        let transfer =
            Transfer { kind: row.kind, site, sp, target: (row.target == 0).then_some(target) };
        if !self.following(state, counting, |it, _| it.make(transfer, arrival)) {
            let meter = Meter { clocks: self.flow.clocks, counting };
            assert!(
                state.shortcuts.try_edge::<1>(&meter, transfer),
                "the edge has just been learnt"
            );
        }
    }

    fn arrival(&self, state: &mut State<M, N>, site: u32, target: u64) -> Arrival {
        if state.targets.len() >= REMEMBERED {
            state.targets.clear();
        }
        let (function, is_watched) = *state.targets.entry(target).or_insert_with(|| {
            let known = self.flow.function_at(target);
            (known.function, known.is_covered)
        });
        Arrival { site: Some(site), function, is_call: true, is_watched }
    }

    pub(super) fn following<R>(
        &self,
        State { follower, shortcuts, .. }: &mut State<M, N>,
        counting: Counting,
        work: impl FnOnce(&mut Following<N>, &Tables<N>) -> R,
    ) -> R {
        let (follower, tables) = (follower.as_mut().expect("it has settled"), lock(&self.tables));
        work(&mut Following { follower, shortcuts, sites: &tables.sites, counting }, &tables)
    }

    /// Charges what a thread in `function` has spent, and makes room for its next transfer.
    fn settle(
        &self,
        state: &mut State<M, N>,
        function: u32,
        counting: Counting,
        take: impl Fn(ToolRegister) -> u64,
    ) {
        if state.follower.is_none() {
            let is_watched = lock(&self.flow.symbols).is_covered(function);
            state.follower = Some(super::Follower::new(self.model.events().len()).into());
            let arrival = Arrival { site: None, function, is_call: true, is_watched };
            self.following(state, counting, |it, _| it.start(arrival));
        }
        state.shortcuts.charge(&Meter { clocks: self.flow.clocks, counting }, take);
        let epoch = self.epoch.load(Relaxed);
        let is_stale = std::mem::replace(&mut state.shortcuts.epoch, epoch) != epoch;
        if is_stale {
            state.targets.clear();
        }
        let follower = state.follower.as_ref().expect("it has started");
        if follower.is_full() {
            self.hand_in(state, true);
        } else if is_stale || follower.is_short_of_slots() {
            self.charge_simulated(state);
            self.following(state, counting, |it, _| it.flush());
        }
    }

    /// The same for a thread at `address`, in an event. `read` gives one of its registers, and `take` also clears it.
    pub(super) fn catch_up(
        &self,
        state: &mut State<M, N>,
        address: u64,
        read: impl Fn(ToolRegister) -> u64,
        take: impl Fn(ToolRegister) -> u64,
    ) -> Counting {
        let counting = self.counting(self.flow.scope.is_watching(read));
        self.settle(state, self.flow.function_at(address).function, counting, take);
        counting
    }

    pub(super) fn divert(
        &self,
        state: &mut State<M, N>,
        Diversion { kind, from, to, sp }: Diversion,
    ) {
        let counting = self.catch_up(state, from, ToolRegister::get, take_register);
        let known = self.flow.function_at(from);
        let row = Site {
            kind,
            place: self.place(&known, from),
            function: known.function,
            return_address: if kind == Kind::Call { from } else { 0 },
            target: 0,
        };
        let site = lock(&self.tables).sites.number(row);
        let arrival = self.arrival(state, site, to);
        self.following(state, counting, |it, _| it.divert(kind, sp, arrival));
    }
}
