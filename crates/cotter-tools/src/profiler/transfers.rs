//! The calls that a profiler inserts at each transfer, and their slow path.

use std::sync::atomic::Ordering::Relaxed;

use cotter::{Gpr, Instruction, Site as Point, ToolRegister, arg};

use super::follower::{Follower, Following, NOWHERE};
use super::shortcuts::{Counting, Meter, Transfer, take_register};
use super::{Model, Profiler, State};
use crate::flow::{Arrival, Departure, Diversion, Kind, Known};
use crate::process::lock;

/// How many targets a thread remembers the functions of.
const REMEMBERED: usize = 1 << 14;

/// What is known of a transfer beforehand.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site {
    kind: Kind,
    place: u32,
    function: u32,
    /// The function that it always leads to, and whether that is covered.
    callee: Option<(u32, bool)>,
}

/// The kinds of transfer that cached code tells apart. Each has routines of its own.
const RETURN: u8 = 0;
const CALL: u8 = 1;
/// Any jump whose effect does not depend on the stack pointer.
const HOP: u8 = 2;
const INDIRECT_JUMP: u8 = 3;

/// A routine's arguments: the site, the stack pointer, the target and the return address.
type Words = (u32, u64, u64, u64);

/// Where and how to insert the routines for a transfer.
struct Insertion<'a, T, const N: usize> {
    point: Point<'a, T>,
    meter: Meter<N>,
    site: u32,
    return_address: u64,
    /// If so, the usual case is a condition, and the rest goes out of line.
    is_hot: bool,
}

impl<M: Model<N>, const N: usize> Profiler<M, N> {
    fn counting(&self, is_watching: bool) -> Counting {
        match is_watching {
            _ if !self.flow.scope.has_gate() => Counting::AtOnce,
            true => Counting::Later,
            false => Counting::LaterUnwatched,
        }
    }

    fn meter(&self, counting: Counting) -> Meter<N> {
        Meter { clocks: self.flow.clocks, counting, word_size: crate::flow::word_size() }
    }

    /// Follows the instruction if it may leave its function.
    pub(super) fn follow(
        &'static self,
        instruction: Instruction<Self>,
        known: &Known,
        is_watching: bool,
        is_hot: bool,
    ) {
        let meter = self.meter(self.counting(is_watching));
        for Departure { site: point, kind, direct_target } in
            self.flow.departures(instruction, known)
        {
            // Another image can be replaced while this code stays.
            let target = direct_target.filter(|&it| known.is_beside(it) || it == instruction.end());
            let callee =
                target.map(|it| self.flow.function_at(it)).map(|it| (it.function, it.is_covered));
            let place = self.place(known, instruction.address());
            let site = lock(&self.tables).sites.number(Site {
                kind,
                place,
                function: known.function,
                callee,
            });
            let comes_back = known.range.is_empty() || known.range.contains(&instruction.end());
            let return_address =
                if kind == Kind::Call && comes_back { instruction.end() } else { NOWHERE };
            let insert = match (kind, callee) {
                (Kind::Return, _) => Self::insert_indirect::<RETURN>,
                (Kind::Call, Some(_)) => Self::insert_direct::<CALL>,
                (Kind::Call, None) => Self::insert_indirect::<CALL>,
                (Kind::IndirectJump, _) => Self::insert_indirect::<INDIRECT_JUMP>,
                (_, Some(_)) => Self::insert_direct::<HOP>,
                (_, None) => Self::insert_indirect::<HOP>,
            };
            let is_hot = is_hot && kind != Kind::IndirectJump;
            insert(self, Insertion { point, meter, site, return_address, is_hot });
        }
    }

    fn insert_direct<const ROUTE: u8>(&'static self, insertion: Insertion<Self, N>) {
        self.insert::<ROUTE, true>(insertion, 0u64);
    }

    fn insert_indirect<const ROUTE: u8>(&'static self, insertion: Insertion<Self, N>) {
        self.insert::<ROUTE, false>(insertion, arg::Target);
    }

    fn insert<const ROUTE: u8, const IS_DIRECT: bool>(
        &'static self,
        Insertion { mut point, meter, site, return_address, is_hot }: Insertion<Self, N>,
        target: impl for<'a> arg::Argument<Self, Value<'a> = u64>,
    ) {
        let arguments = (arg::State, site, Gpr::Rsp, target, return_address);
        if is_hot {
            point = point.when(arguments, move |(state, site, sp, target, back)| {
                self.try_shortcut::<ROUTE, IS_DIRECT, false>(
                    state,
                    &meter,
                    (site, sp, target, back),
                )
                .is_none()
            });
        }
        point.call(arguments, move |(state, site, sp, target, back)| {
            // What a routine ignores takes no register at its sites.
            let (target, back) =
                (if IS_DIRECT { 0 } else { target }, if ROUTE == CALL { back } else { 0 });
            if self
                .try_shortcut::<ROUTE, IS_DIRECT, true>(state, &meter, (site, sp, target, back))
                .is_none()
            {
                self.miss(state, site, sp, target, back, meter.counting);
            }
        });
    }

    #[inline(always)]
    fn try_shortcut<const ROUTE: u8, const IS_DIRECT: bool, const SEARCHES: bool>(
        &self,
        State { shortcuts, .. }: &mut State<M, N>,
        meter: &Meter<N>,
        (site, sp, target, return_address): Words,
    ) -> Option<()> {
        let kind = match ROUTE {
            RETURN => return shortcuts.try_return::<SEARCHES>(meter, sp, target),
            _ if !IS_DIRECT && shortcuts.epoch != self.epoch.load(Relaxed) => return None,
            CALL => Kind::Call,
            HOP => Kind::Jump,
            _ => Kind::IndirectJump,
        };
        let target = (!IS_DIRECT).then_some(target);
        shortcuts.try_edge::<SEARCHES>(meter, Transfer { kind, site, sp, target, return_address })
    }

    /// Makes a transfer that the shortcuts cannot.
    #[cold]
    #[inline(never)]
    fn miss(
        &self,
        state: &mut State<M, N>,
        site: u32,
        sp: u64,
        target: u64,
        return_address: u64,
        counting: Counting,
    ) {
        cotter::stop_inlining();
        let Site { kind, place, function, callee } = lock(&self.tables).sites[site as usize];
        self.settle(state, function, counting, take_register);
        let arrival = arrival(place, callee.unwrap_or_else(|| self.callee_at(state, target)));
        let target = callee.is_none().then_some(target);
        let transfer = Transfer { kind, site, sp, target, return_address };
        let mut following = state.following(counting);
        if !following.is_regular(transfer, function, arrival) {
            return following.divert(kind, sp, arrival);
        }
        following.teach(transfer, arrival);
        let meter = self.meter(counting);
        state.shortcuts.try_edge::<true>(&meter, transfer).expect("it has just been taught");
    }

    fn callee_at(&self, state: &mut State<M, N>, target: u64) -> (u32, bool) {
        if state.targets.len() >= REMEMBERED {
            state.targets.clear();
        }
        *state.targets.entry(target).or_insert_with(|| {
            let known = self.flow.function_at(target);
            (known.function, known.is_covered)
        })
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
            state.follower = Some(Follower::new(self.model.events().len()));
            state.following(counting).start(Arrival {
                site: None,
                function,
                is_call: true,
                is_watched,
            });
        }
        let meter = self.meter(counting);
        state.shortcuts.charge(&meter, take).expect("it has started");
        let epoch = self.epoch.load(Relaxed);
        if std::mem::replace(&mut state.shortcuts.epoch, epoch) != epoch {
            state.targets.clear();
            state.following(counting).forget_edges();
        }
        if state.following(counting).is_full() {
            self.hand_in(state, true);
        }
    }

    /// The same for a thread at `address`, in an event. `read` gives one of its registers, and `take`
    /// also clears it.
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
        let arrival =
            arrival(self.place(&self.flow.function_at(from), from), self.callee_at(state, to));
        state.following(counting).divert(kind, sp, arrival);
    }
}

fn arrival(place: u32, (function, is_watched): (u32, bool)) -> Arrival {
    Arrival { site: Some(place), function, is_call: true, is_watched }
}

impl<M: Model<N>, const N: usize> State<M, N> {
    pub(super) fn following(&mut self, counting: Counting) -> Following<'_, N> {
        let follower = self.follower.as_mut().expect("it has started");
        Following { follower, shortcuts: &mut self.shortcuts, counting }
    }
}
