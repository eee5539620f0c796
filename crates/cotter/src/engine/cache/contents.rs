//! The fragments of a generation: adding them, and finding them by guest or cache address.

use std::ops::Range;
use std::sync::Arc;

use cotter_x86::analysis::CallSite;
use cotter_x86::lower::{self, Body, ExitKind, Placement};
use cotter_x86::marks::{self, Recovery};
use cotter_x86::patch::Patch;
use cotter_x86::{Target, Version};
use rustc_hash::FxHashMap;

use super::chunk::Chunk;
use super::exit::Exit;
use super::index::Index;
use super::record::{AllAdditions, Record};
use super::shelf::{Scroll, Shelf};
use super::table::Table;
use crate::engine::stats::{self, Stat};
use crate::x86::features::VENDOR;
use crate::x86::lookup::Targets;

pub type FragmentId = u32;
pub type ExitId = u32;

/// Ends a list.
pub(super) const NONE: u32 = u32::MAX;

/// A trace or a hot path. Offsets are from its chunk's start.
pub(super) struct Fragment {
    pub guest_address: u64,
    start: u32,
    side: u32,
    /// Zero if it has none.
    profile: u32,
    additions: u32,
    /// Where its marks start. They end where the next fragment's start.
    marks: u32,
    /// The first exit in the list of those that are linked to it.
    pub incoming: ExitId,
    /// The next trace in its list of the index.
    pub next: FragmentId,
    /// The fragment that runs for it: itself, a hot path, or [`NONE`] once it is dropped.
    pub runner: FragmentId,
    pub chunk: u16,
    /// Zero unless it is a trace.
    pub guest_length: u16,
    version: Version,
    /// How far after `start` its body is.
    body: u8,
    /// How much its promotion has been put off.
    delays: u8,
}

/// What a hot path has beyond a [`Fragment`].
pub(super) struct Path {
    /// The traces that it was made from. It stands in for the first.
    pub sources: Box<[FragmentId]>,
    pub retirements: Box<[Patch]>,
}

/// A point in cached code at which the guest's state is known.
pub struct Located {
    pub fragment: FragmentId,
    pub recovery: Recovery,
}

#[derive(Default)]
pub struct Contents {
    pub chunks: Vec<Chunk>,
    pub(super) targets: Targets,
    /// Made with the first fragment that keeps no profile.
    pub(super) table: Option<Table>,
    /// The bytes of hot code, and those of them in dropped fragments.
    pub size: usize,
    pub dead_size: usize,
    /// How often a trace runs before it is promoted.
    pub(super) threshold: i32,
    pub(super) fragments: Shelf<Fragment>,
    pub(super) exits: Shelf<Exit>,
    pub(super) index: Index,
    marks: Scroll,
    pub(super) paths: FxHashMap<FragmentId, Path>,
    /// For each trace that hot paths were made from, those paths.
    pub(super) users: FxHashMap<FragmentId, Vec<FragmentId>>,
    additions: AllAdditions,
    #[allow(clippy::vec_box)]
    call_sites: Vec<Box<CallSite>>,
    /// Each inlined routine's code, with the guest address of its site and its own address.
    inlined: Vec<(Range<u64>, u64, u64)>,
    /// The constant bytes of routines, by their addresses, which the code may hold.
    environments: FxHashMap<usize, Arc<[u128]>>,
}

impl Fragment {
    pub fn target(&self) -> Target {
        Target { address: self.guest_address, version: self.version }
    }

    pub fn is_profiled(&self) -> bool {
        self.profile != 0
    }
}

impl Contents {
    /// The fragment that runs for `target`.
    #[inline]
    pub fn find(&self, target: Target) -> Option<FragmentId> {
        self.trace_at(target).map(|id| self.fragments[id as usize].runner)
    }

    pub(super) fn address(&self, chunk: u16, offset: u32) -> u64 {
        self.chunks[usize::from(chunk)].range().start + u64::from(offset)
    }

    /// Where jumps enter a fragment.
    pub fn body(&self, id: FragmentId) -> u64 {
        let fragment = &self.fragments[id as usize];
        self.address(fragment.chunk, fragment.start + u32::from(fragment.body))
    }

    pub(super) fn hot_length(&self, id: FragmentId) -> u32 {
        let fragment = &self.fragments[id as usize];
        let chunk = &self.chunks[usize::from(fragment.chunk)];
        let next = chunk.fragments.get(chunk.fragments.partition_point(|&it| it <= id));
        let free = (chunk.hot.start - chunk.range().start) as u32;
        next.map_or(free, |&next| self.fragments[next as usize].start) - fragment.start
    }

    /// Where the next fragment in `chunk` goes.
    pub(super) fn placement(&self, chunk: usize, is_profiled: bool) -> Placement<'_> {
        let chunk = &self.chunks[chunk];
        Placement {
            hot_start: chunk.hot.start,
            side_start: chunk.side.start,
            profile: chunk.profiles.start,
            number: self.fragments.len() as FragmentId,
            first_exit: self.exits.len() as ExitId,
            routines: &chunk.routines,
            shared: &chunk.shared,
            table: self.table.as_ref().filter(|_| !is_profiled).map(|it| it.range().start),
            vendor: *VENDOR,
        }
    }

    /// Adds a fragment that was lowered for `chunk`, if it fits. A hot path has `sources`.
    pub(super) fn add(
        &mut self,
        chunk: usize,
        target: Target,
        body: &Body,
        sources: &[FragmentId],
        lowered: &mut lower::Fragment,
    ) -> Option<FragmentId> {
        let home = &mut self.chunks[chunk];
        let (start, side, profile) = (home.hot.start, home.side.start, home.profiles.start);
        home.add(lowered, self.threshold).then_some(())?;
        let id = self.fragments.len() as FragmentId;
        Stat::CodeBytes.add(lowered.hot().len() + lowered.side().len());
        let is_path = !sources.is_empty();
        stats::name_for_perf(
            [start..home.hot.start, side..home.side.start],
            target.address,
            is_path,
        );
        home.fragments.push(id);
        let (base, leg) = (home.range().start, &body.legs[0]);
        let offset = |address: u64| (address - base) as u32;
        self.fragments.push(Fragment {
            guest_address: target.address,
            start: offset(start),
            side: offset(side),
            profile: if body.is_profiled { offset(profile) } else { 0 },
            additions: if body.is_profiled { self.additions.add(leg) } else { NONE },
            marks: self.marks.push(lowered.marks()),
            incoming: NONE,
            next: if is_path {
                NONE
            } else {
                std::mem::replace(self.index.head(target.address), id)
            },
            runner: id,
            chunk: chunk as u16,
            guest_length: if is_path { 0 } else { leg.trace.range().count() as u16 },
            version: target.version,
            body: lowered.body() as u8,
            delays: 0,
        });
        self.size += lowered.hot().len();
        if body.has_steps() {
            self.keep_routines(chunk, start, lowered);
        }
        if is_path {
            let retirements = lowered.retirements.as_slice().into();
            self.put_in_place(id, Path { sources: sources.into(), retirements });
        }
        for &lower::Exit { kind, site, stub } in lowered.exits() {
            let (exit, places) =
                (self.exits.len() as ExitId, [site, stub].map(|it| offset(start) + it));
            self.exits.push(Exit::new(exit, kind, chunk as u16, places));
            if let Some(runner) = kind.target().and_then(|target| self.find(target)) {
                self.link(exit, runner);
            }
        }
        Some(id)
    }

    fn keep_routines(&mut self, chunk: usize, start: u64, lowered: &mut lower::Fragment) {
        self.chunks[chunk].shared.append(&mut lowered.shared);
        self.call_sites.append(&mut lowered.call_sites);
        let in_cache =
            |code: Range<u32>| start + u64::from(code.start)..start + u64::from(code.end);
        self.inlined.extend(
            lowered.inlined.drain(..).map(|(code, site, routine)| (in_cache(code), site, routine)),
        );
        self.environments.extend(lowered.environments.drain(..).map(|it| (it.as_ptr().addr(), it)));
    }

    #[inline]
    pub fn exit(&self, id: ExitId) -> (ExitKind, u64) {
        let exit = &self.exits[id as usize];
        (exit.kind(), self.address(exit.chunk, exit.site))
    }

    /// Where a trace starts, if it still runs for itself.
    pub fn promotable(&self, id: FragmentId) -> Option<Target> {
        let trace = &self.fragments[id as usize];
        (trace.runner == id).then(|| trace.target())
    }

    /// The size of the hot path that starts at `target`, if there is one.
    pub fn promoted_size(&self, target: Target) -> Option<u32> {
        self.find(target).filter(|id| self.paths.contains_key(id)).map(|id| self.hot_length(id))
    }

    /// The trace that starts at `target`, if a hot path may use it.
    pub fn record(&self, target: Target) -> Option<(FragmentId, Record)> {
        let id = self.trace_at(target)?;
        Some((id, self.record_of(id)?))
    }

    pub(super) fn record_of(&self, id: FragmentId) -> Option<Record> {
        let fragment = &self.fragments[id as usize];
        fragment.is_profiled().then(|| Record {
            target: fragment.target(),
            length: fragment.guest_length,
            profile: self.address(fragment.chunk, fragment.profile),
            threshold: self.threshold,
            delays: fragment.delays,
            additions: self.additions.get(fragment.additions),
        })
    }

    /// Makes a trace far from hot.
    pub fn cool_down(&mut self, id: FragmentId) {
        let delays = self.record_of(id).map_or(0, |record| record.delay());
        let trace = &mut self.fragments[id as usize];
        trace.delays = trace.delays.saturating_add(delays);
    }

    /// The code that a trace was made from.
    pub(super) fn guest_code(&self, id: FragmentId) -> Range<u64> {
        let fragment = &self.fragments[id as usize];
        fragment.guest_address..fragment.guest_address + u64::from(fragment.guest_length)
    }

    /// The guest address of the site, and the routine, whose inlined code is at `address`.
    pub fn inlined_at(&self, address: u64) -> Option<(u64, u64)> {
        self.inlined.iter().find(|it| it.0.contains(&address)).map(|it| (it.1, it.2))
    }

    pub fn locate(&self, address: u64, is_fault: bool) -> Option<Located> {
        let chunk = self.chunks.iter().find(|chunk| chunk.range().contains(&address))?;
        let offset = (address - chunk.range().start) as u32;
        let after = chunk.fragments.partition_point(|&id| {
            let fragment = &self.fragments[id as usize];
            (if address < chunk.hot.end { fragment.start } else { fragment.side }) <= offset
        });
        let id = chunk.fragments[after.checked_sub(1)?];
        let fragment = &self.fragments[id as usize];
        let next = self.fragments.get(id as usize + 1).map(|next| next.marks);
        let marks = self.marks.get(fragment.marks, next);
        let recovery = marks::recover(marks, fragment.target(), offset - fragment.start, is_fault)?;
        Some(Located { fragment: id, recovery })
    }
}
