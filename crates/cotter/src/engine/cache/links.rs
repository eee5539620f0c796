//! Linking fragments to each other, and taking them out of use again.

use std::ops::Range;

use cotter_x86::MAX_TRACE_BYTES;
use cotter_x86::lower::{Entry, ExitKind};
use cotter_x86::patch::Patch;

use super::contents::{Contents, NONE, Status, key};
use super::{ExitId, FragmentId};
use crate::linux::mapping::PAGE;
use crate::linux::memory;

impl Contents {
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
            _ if exit.next_incoming != id => return None,
            ExitKind::Jump(target) | ExitKind::Branch(target) => key(target, Entry::Jump),
            ExitKind::Call(target) => key(target, Entry::Call),
            _ => return None,
        };
        let &(fragment, offset) = self.entries.get(&wanted)?;
        self.aim(id, self.fragments[fragment as usize].start + u64::from(offset))?;
        self.exits[id as usize].next_incoming =
            std::mem::replace(&mut self.fragments[fragment as usize].incoming, id);
        Some(())
    }

    /// Shuts every way into a fragment, and adds the exits that led there to `unlinked`. A thread that
    /// is in it runs on to its end.
    fn shut(&mut self, id: FragmentId, unlinked: &mut Vec<ExitId>) {
        let fragment = &mut self.fragments[id as usize];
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
            let next = std::mem::replace(&mut exit.next_incoming, incoming);
            let stub = self.fragments[exit.fragment as usize].start + u64::from(exit.stub);
            self.aim(incoming, stub).expect("a stub is in its own chunk");
            unlinked.push(incoming);
            incoming = next;
        }
    }

    /// Frees `entries` for the hot path `id`. Returns the exits that led to them.
    pub(super) fn make_way_for(
        &mut self,
        id: FragmentId,
        sources: &[FragmentId],
        entries: &[(Entry, u32)],
    ) -> Vec<ExitId> {
        let mut unlinked = Vec::new();
        let target = self.fragments[id as usize].target();
        for &(entry, _) in entries {
            if let Some(&(owner, _)) = self.entries.get(&key(target, entry)) {
                self.shut(owner, &mut unlinked);
            }
        }
        self.fragments[sources[0] as usize].status = Status::Promoted;
        sources.iter().for_each(|&source| self.paths.entry(source).or_default().push(id));
        self.sources.insert(id, sources.into());
        unlinked
    }

    /// The hot paths that were made from it go too, and the traces that they replaced come back.
    pub(super) fn drop_fragment(&mut self, id: FragmentId) {
        let fragment = &mut self.fragments[id as usize];
        if std::mem::replace(&mut fragment.status, Status::Dropped) == Status::Dropped {
            return;
        }
        crate::engine::stats::Stat::Dropped.add(1);
        self.dead_size += fragment.hot_length as usize;
        self.shut(id, &mut Vec::new());
        self.paths.remove(&id).into_iter().flatten().for_each(|path| self.drop_fragment(path));
        if let Some(&[first, ..]) = self.sources.remove(&id).as_deref() {
            let trace = &mut self.fragments[first as usize];
            if trace.status == Status::Promoted {
                trace.status = Status::Live;
                self.entries.insert(key(trace.target(), Entry::Jump), (first, trace.body.into()));
                self.record_of(first).inspect(|record| record.cool_down());
            }
        }
    }

    pub(super) fn all(&self) -> Vec<FragmentId> {
        (0..self.fragments.len() as FragmentId).collect()
    }

    /// A fragment that has found its code changed, and those of its traces that it is true of.
    pub(super) fn stale(&self, id: FragmentId) -> Vec<FragmentId> {
        let has_changed = |&source: &FragmentId| {
            self.record_of(source).is_some_and(|record| {
                let mut code = vec![0; record.length()];
                memory::read_code(record.target.address, &mut code).is_err()
                    || !record.is_current(&code)
            })
        };
        self.sources
            .get(&id)
            .into_iter()
            .flatten()
            .copied()
            .filter(has_changed)
            .chain([id])
            .collect()
    }

    /// The code that a trace was made from.
    pub(super) fn guest_code(&self, id: FragmentId) -> Range<u64> {
        let fragment = &self.fragments[id as usize];
        fragment.guest_address..fragment.guest_address + u64::from(fragment.guest_length)
    }

    /// The traces made from code in `range`, which the caller is about to drop.
    pub(super) fn made_from(&mut self, range: Range<u64>) -> Vec<FragmentId> {
        let mut found = Vec::new();
        let first_page = range.start.saturating_sub(MAX_TRACE_BYTES as u64) / PAGE;
        let emptied = self.pages.extract_if(first_page..=(range.end - 1) / PAGE, |_, head| {
            let mut next = std::mem::replace(head, NONE);
            while next != NONE {
                let (id, fragment) = (next, &mut self.fragments[next as usize]);
                next = fragment.next_on_page;
                let end = fragment.guest_address + u64::from(fragment.guest_length);
                match fragment.status {
                    Status::Dropped => {}
                    _ if fragment.guest_address < range.end && range.start < end => found.push(id),
                    _ => fragment.next_on_page = std::mem::replace(head, id),
                }
            }
            *head == NONE
        });
        emptied.for_each(drop);
        found
    }
}
