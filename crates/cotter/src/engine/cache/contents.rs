//! The fragments of a generation, and the links between them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use cotter_x86::analysis::{CallSite, Snippet};
use cotter_x86::lower::{self, Entry, ExitKind, Placement};
use cotter_x86::marks::{self, Recovery};
use cotter_x86::patch::Patch;
use cotter_x86::{MAX_TRACE_BYTES, Target, Version};
use rustc_hash::FxHashMap;

use super::chunk::Chunk;
use crate::linux::mapping::PAGE;
use crate::x86::features::VENDOR;
use crate::x86::lookup::{Lookups, Targets};

pub type FragmentId = u32;
pub type ExitId = u32;

/// Ends a list.
const NONE: u32 = u32::MAX;

struct Fragment {
    guest_address: u64,
    start: u64,
    hot_length: u32,
    version: Version,
    /// Where its marks start. They end where the next fragment's start.
    marks: u32,
    /// The first exit in the list of those that are linked to it.
    incoming: ExitId,
    /// The next in the list of those whose guest code starts on the same page.
    next_on_page: FragmentId,
    chunk: u16,
    guest_length: u16,
    is_live: bool,
}

struct Exit {
    kind: ExitKind,
    fragment: FragmentId,
    stub: u32,
    next_incoming: ExitId,
    site: u32,
    is_linked: bool,
}

/// A point in cached code at which the guest's state is known.
pub struct Located {
    pub fragment: FragmentId,
    pub recovery: Recovery,
}

pub struct Contents {
    pub chunks: Vec<Chunk>,
    pub jump_targets: Targets,
    pub call_targets: Targets,
    /// The bytes of hot code, and those of them in dropped fragments.
    pub size: usize,
    pub dead_size: usize,
    fragments: Vec<Fragment>,
    exits: Vec<Exit>,
    marks: Vec<u8>,
    /// Each way in, as a fragment and an offset.
    entries: FxHashMap<u64, (FragmentId, u32)>,
    /// For each fragment with an indirect entry, the patch that shuts it.
    retirements: FxHashMap<FragmentId, Patch>,
    pages: BTreeMap<u64, FragmentId>,
    #[allow(clippy::vec_box)]
    call_sites: Vec<Box<CallSite>>,
    /// Each inlined routine's code, with the guest address of its site.
    inlined: Vec<(Range<u64>, u64, Arc<Snippet>)>,
}

impl Default for Contents {
    fn default() -> Self {
        Self {
            chunks: Vec::new(),
            jump_targets: Targets::with_capacity(256),
            call_targets: Targets::with_capacity(256),
            size: 0,
            dead_size: 0,
            fragments: Vec::new(),
            exits: Vec::new(),
            marks: Vec::new(),
            entries: FxHashMap::default(),
            retirements: FxHashMap::default(),
            pages: BTreeMap::new(),
            call_sites: Vec::new(),
            inlined: Vec::new(),
        }
    }
}

impl Fragment {
    fn target(&self) -> Target {
        Target { address: self.guest_address, version: self.version }
    }
}

fn key(target: Target, entry: Entry) -> u64 {
    target.key() << 2 | entry as u64
}

impl Contents {
    pub fn find(&self, target: Target, entry: Entry) -> Option<u64> {
        let &(fragment, offset) = self.entries.get(&key(target, entry))?;
        Some(self.fragments[fragment as usize].start + u64::from(offset))
    }

    /// Where the next fragment in `chunk` goes.
    pub fn placement(&self, chunk: usize, lookups: &Lookups) -> Placement<'_> {
        let chunk = &self.chunks[chunk];
        Placement {
            hot_start: chunk.free().start,
            cold_end: chunk.free().end,
            first_exit: self.exits.len() as ExitId,
            routines: chunk.routines,
            shared: &chunk.shared,
            jump_table: lookups.jump_table(),
            call_table: lookups.call_table(),
            vendor: *VENDOR,
        }
    }

    /// Adds a fragment that was lowered for `chunk`, if it fits, and links what it can of it.
    pub fn add(
        &mut self,
        chunk: usize,
        target: Target,
        guest_length: u64,
        lowered: &mut lower::Fragment,
    ) -> bool {
        let start = self.chunks[chunk].free().start;
        if !self.chunks[chunk].add(lowered.hot(), lowered.cold()) {
            return false;
        }
        let id = self.fragments.len() as FragmentId;
        self.chunks[chunk].fragments.push(id);
        let on_page = self.pages.entry(target.address / PAGE).or_insert(NONE);
        self.fragments.push(Fragment {
            guest_address: target.address,
            version: target.version,
            start,
            marks: self.marks.len() as u32,
            incoming: NONE,
            next_on_page: std::mem::replace(on_page, id),
            chunk: chunk as u16,
            guest_length: guest_length as u16,
            hot_length: lowered.hot().len() as u32,
            is_live: true,
        });
        self.size += lowered.hot().len();
        self.marks.extend_from_slice(lowered.marks());
        self.call_sites.append(&mut lowered.call_sites);
        self.chunks[chunk].shared.append(&mut lowered.shared);
        let in_cache =
            |code: Range<u32>| start + u64::from(code.start)..start + u64::from(code.end);
        self.inlined.extend(
            lowered.inlined.drain(..).map(|(code, site, snippet)| (in_cache(code), site, snippet)),
        );
        for &(entry, offset) in lowered.entries() {
            self.entries.entry(key(target, entry)).or_insert((id, offset));
        }
        self.retirements.extend(lowered.retirement().map(|patch| (id, patch)));
        for &lower::Exit { kind, site, stub } in lowered.exits() {
            self.exits.push(Exit {
                kind,
                fragment: id,
                stub,
                next_incoming: NONE,
                site,
                is_linked: false,
            });
            self.link(self.exits.len() as ExitId - 1);
        }
        true
    }

    pub fn exit(&self, id: ExitId) -> (ExitKind, u64) {
        let exit = &self.exits[id as usize];
        (exit.kind, self.fragments[exit.fragment as usize].start + u64::from(exit.site))
    }

    /// Aims an exit at `target`, through a veneer if that is out of reach.
    fn aim(&mut self, id: ExitId, target: u64) -> Option<()> {
        let (kind, site) = self.exit(id);
        let patch = if matches!(kind, ExitKind::Jump(_)) { Patch::jump } else { Patch::branch };
        let fragment = &self.fragments[self.exits[id as usize].fragment as usize];
        let chunk = &mut self.chunks[usize::from(fragment.chunk)];
        let patch = patch(site, target).or_else(|| patch(site, chunk.add_veneer(target)?))?;
        chunk.apply(patch);
        Some(())
    }

    /// Makes an exit go straight to its target's code, if it is of that kind and the code exists.
    pub fn link(&mut self, id: ExitId) -> Option<()> {
        let exit = &self.exits[id as usize];
        let wanted = match exit.kind {
            _ if exit.is_linked => return None,
            ExitKind::Jump(target) | ExitKind::Branch(target) => key(target, Entry::Jump),
            ExitKind::Call(target) => key(target, Entry::Call),
            _ => return None,
        };
        let &(fragment, offset) = self.entries.get(&wanted)?;
        self.aim(id, self.fragments[fragment as usize].start + u64::from(offset))?;
        let exit = &mut self.exits[id as usize];
        exit.next_incoming = std::mem::replace(&mut self.fragments[fragment as usize].incoming, id);
        exit.is_linked = true;
        Some(())
    }

    pub fn guest_code(&self, id: FragmentId) -> Range<u64> {
        let fragment = &self.fragments[id as usize];
        fragment.guest_address..fragment.guest_address + u64::from(fragment.guest_length)
    }

    pub fn all(&self) -> Vec<FragmentId> {
        (0..self.fragments.len() as FragmentId).collect()
    }

    /// The fragments made from code in `range`, which the caller is about to drop.
    pub fn made_from(&mut self, range: Range<u64>) -> Vec<FragmentId> {
        let mut found = Vec::new();
        let first_page = range.start.saturating_sub(MAX_TRACE_BYTES as u64) / PAGE;
        let emptied = self.pages.extract_if(first_page..=(range.end - 1) / PAGE, |_, head| {
            let mut next = std::mem::replace(head, NONE);
            while next != NONE {
                let (id, fragment) = (next, &mut self.fragments[next as usize]);
                next = fragment.next_on_page;
                let end = fragment.guest_address + u64::from(fragment.guest_length.max(1));
                if fragment.guest_address < range.end && range.start < end {
                    found.push(id);
                } else if fragment.is_live {
                    fragment.next_on_page = std::mem::replace(head, id);
                }
            }
            *head == NONE
        });
        emptied.for_each(drop);
        found
    }

    /// Shuts every way into a fragment. A thread that is in it runs on to its end.
    pub fn drop_fragment(&mut self, id: FragmentId) {
        let fragment = &mut self.fragments[id as usize];
        if !std::mem::replace(&mut fragment.is_live, false) {
            return;
        }
        self.dead_size += fragment.hot_length as usize;
        let (target, chunk) = (fragment.target(), usize::from(fragment.chunk));
        let mut incoming = std::mem::replace(&mut fragment.incoming, NONE);
        for entry in Entry::ALL {
            if self.entries.get(&key(target, entry)).is_some_and(|&(owner, _)| owner == id) {
                self.entries.remove(&key(target, entry));
                match entry {
                    Entry::IndirectJump => self.jump_targets.remove(target.key()),
                    Entry::IndirectCall => self.call_targets.remove(target.key()),
                    Entry::Jump | Entry::Call => {}
                }
            }
        }
        // The direct-mapped tables keep pointing here, and a lookup may be about to add another.
        if let Some(patch) = self.retirements.remove(&id) {
            self.chunks[chunk].apply(patch);
        }
        while incoming != NONE {
            let exit = &mut self.exits[incoming as usize];
            exit.is_linked = false;
            let stub = self.fragments[exit.fragment as usize].start + u64::from(exit.stub);
            let next = exit.next_incoming;
            self.aim(incoming, stub).expect("a stub is in its own chunk");
            incoming = next;
        }
    }

    /// The guest address of the site, and the routine, whose inlined code is at `address`.
    pub fn inlined_at(&self, address: u64) -> Option<(u64, u64)> {
        self.inlined.iter().find(|it| it.0.contains(&address)).map(|it| (it.1, it.2.function))
    }

    pub fn locate(&self, address: u64, is_fault: bool) -> Option<Located> {
        let chunk = self.chunks.iter().find(|chunk| chunk.range().contains(&address))?;
        let after =
            chunk.fragments.partition_point(|&id| self.fragments[id as usize].start <= address);
        let id = chunk.fragments[after.checked_sub(1)?];
        let fragment = &self.fragments[id as usize];
        let offset =
            u32::try_from(address - fragment.start).ok().filter(|&at| at < fragment.hot_length)?;
        let end = self
            .fragments
            .get(id as usize + 1)
            .map_or(self.marks.len(), |next| next.marks as usize);
        let recovery = marks::recover(
            &self.marks[fragment.marks as usize..end],
            fragment.target(),
            offset,
            is_fault,
        )?;
        Some(Located { fragment: id, recovery })
    }
}
