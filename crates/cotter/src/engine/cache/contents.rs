//! The fragments of a generation: adding them, and finding them by guest or cache address.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use cotter_x86::analysis::CallSite;
use cotter_x86::lower::{self, Body, Entry, ExitKind, Placement};
use cotter_x86::marks::{self, Recovery};
use cotter_x86::patch::Patch;
use cotter_x86::{Target, Version};
use rustc_hash::FxHashMap;

use super::chunk::Chunk;
use super::record::{Additions, Record};
use super::shelf::Shelf;
use crate::engine::stats::{self, Stat};
use crate::linux::mapping::PAGE;
use crate::x86::features::VENDOR;
use crate::x86::lookup::{Lookups, Targets};

pub type FragmentId = u32;
pub type ExitId = u32;

/// Ends a list.
pub(super) const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Live,
    /// A hot path that starts at the same place has its entries, for as long as that lives.
    Promoted,
    Dropped,
}

/// Offsets are from `start`.
pub(super) struct Fragment {
    pub guest_address: u64,
    pub start: u64,
    additions: Option<Arc<Additions>>,
    side: u32,
    /// Zero if it has none.
    profile: u32,
    pub hot_length: u32,
    /// Where its marks start. They end where the next fragment's start.
    marks: u32,
    /// The first exit in the list of those that are linked to it.
    pub incoming: ExitId,
    /// The next in the list of traces whose guest code starts on the same page.
    pub next_on_page: FragmentId,
    pub chunk: u16,
    /// Zero unless it is a trace.
    pub guest_length: u16,
    /// The offset of its [`Entry::Jump`].
    pub body: u8,
    version: Version,
    pub status: Status,
}

/// Offsets are from its fragment's start.
pub(super) struct Exit {
    pub kind: ExitKind,
    pub fragment: FragmentId,
    pub site: u32,
    pub stub: u32,
    /// The next in its target's list, or itself if it is not linked.
    pub next_incoming: ExitId,
}

/// A point in cached code at which the guest's state is known.
pub struct Located {
    pub fragment: FragmentId,
    pub recovery: Recovery,
}

#[derive(Default)]
pub struct Contents {
    pub chunks: Vec<Chunk>,
    pub jump_targets: Targets,
    pub call_targets: Targets,
    /// The bytes of hot code, and those of them in dropped fragments.
    pub size: usize,
    pub dead_size: usize,
    /// How often a trace runs before it is promoted.
    pub(super) threshold: i32,
    pub(super) fragments: Shelf<Fragment>,
    pub(super) exits: Shelf<Exit>,
    marks: Vec<u8>,
    /// Each way in, as a fragment and an offset.
    pub(super) entries: FxHashMap<u64, (FragmentId, u32)>,
    /// For each fragment with an indirect entry, the patch that shuts it.
    pub(super) retirements: FxHashMap<FragmentId, Patch>,
    pub(super) pages: BTreeMap<u64, FragmentId>,
    /// For each hot path, the traces that it was made from, and the other way round.
    pub(super) sources: FxHashMap<FragmentId, Box<[FragmentId]>>,
    pub(super) paths: FxHashMap<FragmentId, Vec<FragmentId>>,
    usual_additions: Option<Arc<Additions>>,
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
}

pub(super) fn key(target: Target, entry: Entry) -> u64 {
    target.key() << 2 | entry as u64
}

impl Contents {
    pub fn find(&self, target: Target, entry: Entry) -> Option<u64> {
        let &(fragment, offset) = self.entries.get(&key(target, entry))?;
        Some(self.fragments[fragment as usize].start + u64::from(offset))
    }

    /// Where the next fragment in `chunk` goes.
    pub(super) fn placement(&self, chunk: usize, lookups: &Lookups) -> Placement<'_> {
        let chunk = &self.chunks[chunk];
        Placement {
            hot_start: chunk.hot.start,
            side_start: chunk.side.start,
            profile: chunk.profiles.start,
            first_exit: self.exits.len() as ExitId,
            routines: chunk.routines,
            shared: &chunk.shared,
            jump_table: lookups.jump_table(),
            call_table: lookups.call_table(),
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
    ) -> bool {
        let home = &mut self.chunks[chunk];
        let (start, side, profile) = (home.hot.start, home.side.start, home.profiles.start);
        if !home.add(lowered, self.threshold) {
            return false;
        }
        let id = self.fragments.len() as FragmentId;
        Stat::CodeBytes.add(lowered.hot().len() + lowered.side().len());
        stats::name_for_perf(
            [start..home.hot.start, side..home.side.start],
            target.address,
            !sources.is_empty(),
        );
        home.fragments.push(id);
        home.shared.append(&mut lowered.shared);
        let trace = body.legs.first().filter(|_| sources.is_empty());
        let on_page = trace.map(|_| {
            std::mem::replace(self.pages.entry(target.address / PAGE).or_insert(NONE), id)
        });
        self.fragments.push(Fragment {
            guest_address: target.address,
            start,
            additions: trace
                .filter(|_| body.is_profiled)
                .and_then(|leg| Additions::of(leg, &mut self.usual_additions)),
            side: (side - start) as u32,
            profile: if body.is_profiled { (profile - start) as u32 } else { 0 },
            hot_length: lowered.hot().len() as u32,
            marks: self.marks.len() as u32,
            incoming: NONE,
            next_on_page: on_page.unwrap_or(NONE),
            chunk: chunk as u16,
            guest_length: trace.map_or(0, |leg| leg.trace.range().count() as u16),
            body: lowered.entries().last().map_or(0, |entry| entry.1 as u8),
            version: target.version,
            status: Status::Live,
        });
        self.size += lowered.hot().len();
        self.marks.extend_from_slice(lowered.marks());
        self.call_sites.append(&mut lowered.call_sites);
        let in_cache =
            |code: Range<u32>| start + u64::from(code.start)..start + u64::from(code.end);
        self.inlined.extend(
            lowered.inlined.drain(..).map(|(code, site, routine)| (in_cache(code), site, routine)),
        );
        self.environments.extend(lowered.environments.drain(..).map(|it| (it.as_ptr().addr(), it)));
        self.retirements.extend(lowered.retirement().map(|patch| (id, patch)));

        let displaced = if sources.is_empty() {
            Vec::new()
        } else {
            self.make_way_for(id, sources, lowered.entries())
        };
        for &(entry, offset) in lowered.entries() {
            self.entries.entry(key(target, entry)).or_insert((id, offset));
        }
        for &lower::Exit { kind, site, stub } in lowered.exits() {
            let exit = self.exits.len() as ExitId;
            self.exits.push(Exit { kind, fragment: id, site, stub, next_incoming: exit });
            self.link(exit);
        }
        displaced.into_iter().for_each(|exit| _ = self.link(exit));
        true
    }

    pub fn exit(&self, id: ExitId) -> (ExitKind, u64) {
        let exit = &self.exits[id as usize];
        (exit.kind, self.fragments[exit.fragment as usize].start + u64::from(exit.site))
    }

    /// Where the trace that `exit` belongs to starts, if it is still in use.
    pub fn promotable(&self, exit: ExitId) -> Option<Target> {
        let fragment = &self.fragments[self.exits[exit as usize].fragment as usize];
        (fragment.status == Status::Live).then(|| fragment.target())
    }

    /// The size of the hot path that starts at `target`, if there is one.
    pub fn promoted_size(&self, target: Target) -> Option<u32> {
        let &(id, _) = self.entries.get(&key(target, Entry::Jump))?;
        self.sources.contains_key(&id).then(|| self.fragments[id as usize].hot_length)
    }

    /// The trace that starts at `target`, if a hot path may use it.
    pub fn record(&self, target: Target) -> Option<(FragmentId, Record)> {
        let &(id, _) = self.entries.get(&key(target, Entry::Jump))?;
        let id = self.sources.get(&id).map_or(id, |sources| sources[0]);
        Some((id, self.record_of(id)?))
    }

    pub(super) fn record_of(&self, id: FragmentId) -> Option<Record> {
        let fragment = &self.fragments[id as usize];
        (fragment.profile != 0).then(|| Record {
            target: fragment.target(),
            length: fragment.guest_length,
            profile: fragment.start + u64::from(fragment.profile),
            threshold: self.threshold,
            additions: fragment.additions.clone(),
        })
    }

    /// The guest address of the site, and the routine, whose inlined code is at `address`.
    pub fn inlined_at(&self, address: u64) -> Option<(u64, u64)> {
        self.inlined.iter().find(|it| it.0.contains(&address)).map(|it| (it.1, it.2))
    }

    pub fn locate(&self, address: u64, is_fault: bool) -> Option<Located> {
        let chunk = self.chunks.iter().find(|chunk| chunk.range().contains(&address))?;
        let side = |fragment: &Fragment| {
            if address < chunk.hot.end { 0 } else { u64::from(fragment.side) }
        };
        let after = chunk.fragments.partition_point(|&id| {
            let fragment = &self.fragments[id as usize];
            fragment.start + side(fragment) <= address
        });
        let id = chunk.fragments[after.checked_sub(1)?];
        let fragment = &self.fragments[id as usize];
        let end = self
            .fragments
            .get(id as usize + 1)
            .map_or(self.marks.len(), |next| next.marks as usize);
        let marks = &self.marks[fragment.marks as usize..end];
        let recovery =
            marks::recover(marks, fragment.target(), (address - fragment.start) as u32, is_fault)?;
        Some(Located { fragment: id, recovery })
    }
}
