//! Linking fragments to each other, and taking them out of use again.

use cotter_x86::lower::{CALL_ENTRY, ExitKind};
use cotter_x86::patch::Patch;

use super::contents::{Contents, NONE, Path};
use super::{ExitId, FragmentId};
use crate::engine::stats::Stat;
use crate::linux::memory;
use crate::x86::lookup::Lookups;

impl Contents {
    /// Aims an exit at `target`, through a veneer if that is out of reach.
    #[inline]
    fn aim(&mut self, id: ExitId, target: u64) -> Option<()> {
        let (kind, site) = self.exit(id);
        let patch = |target| match kind {
            ExitKind::Jump(_) => Patch::jump(site, target),
            _ => Patch::branch(site, target),
        };
        let chunk = &mut self.chunks[usize::from(self.exits[id as usize].chunk)];
        let patch = patch(target).or_else(|| patch(chunk.add_veneer(target)?))?;
        chunk.apply(patch);
        Some(())
    }

    /// Makes an exit go straight to `runner`, the fragment that runs for its target.
    pub fn link(&mut self, id: ExitId, runner: FragmentId) {
        let exit = &self.exits[id as usize];
        let ahead = if matches!(exit.kind(), ExitKind::Call(_)) { CALL_ENTRY } else { 0 };
        if exit.next_incoming == id && self.aim(id, self.body(runner) - ahead).is_some() {
            self.exits[id as usize].next_incoming =
                std::mem::replace(&mut self.fragments[runner as usize].incoming, id);
        }
    }

    /// Lets indirect branches find `runner` without leaving the cache.
    pub fn add_target(&mut self, runner: FragmentId, published: &Lookups) {
        let key = self.fragments[runner as usize].target().key();
        self.targets.insert(key, self.body(runner), published);
        self.add_to_table(runner);
    }

    fn add_to_table(&mut self, runner: FragmentId) {
        let (fragment, body) = (&self.fragments[runner as usize], self.body(runner));
        if let Some(table) = self.table.as_mut().filter(|_| !fragment.is_profiled()) {
            table.insert(fragment.target().key(), body);
        }
    }

    /// Takes the exits that are linked to a fragment off its list, and hands each to `redirect`.
    fn unlink_from(&mut self, id: FragmentId, redirect: impl Fn(&mut Self, ExitId)) {
        let mut incoming = std::mem::replace(&mut self.fragments[id as usize].incoming, NONE);
        while incoming != NONE {
            let exit = &mut self.exits[incoming as usize];
            let next = std::mem::replace(&mut exit.next_incoming, incoming);
            redirect(self, incoming);
            incoming = next;
        }
    }

    fn aim_at_stub(&mut self, id: ExitId) {
        let exit = &self.exits[id as usize];
        self.aim(id, self.address(exit.chunk, exit.stub)).expect("a stub is in its own chunk");
    }

    /// Leads all that led to its first trace to the hot path `id`.
    pub(super) fn put_in_place(&mut self, id: FragmentId, path: Path) {
        let trace = path.sources[0];
        self.fragments[trace as usize].runner = id;
        self.unlink_from(trace, |this, exit| {
            this.link(exit, id);
            if this.exits[exit as usize].next_incoming == exit {
                this.aim_at_stub(exit);
            }
        });
        if self.targets.replace(self.fragments[id as usize].target().key(), self.body(id)) {
            self.add_to_table(id);
        }
        path.sources.iter().for_each(|&source| self.users.entry(source).or_default().push(id));
        self.paths.insert(id, path);
    }

    /// Shuts every way into a fragment. A thread that is in it runs on to its next exit or call.
    ///
    /// The hot paths that were made from it go too, and the traces that they replaced come back.
    pub(super) fn drop_fragment(&mut self, id: FragmentId) {
        if self.fragments[id as usize].runner == NONE {
            return;
        }
        self.users.remove(&id).into_iter().flatten().for_each(|path| self.drop_fragment(path));
        Stat::Dropped.add(1);
        self.dead_size += self.hot_length(id) as usize;
        let fragment = &mut self.fragments[id as usize];
        fragment.runner = NONE;
        let (key, chunk) = (fragment.target().key(), usize::from(fragment.chunk));
        self.targets.replace(key, 0);
        self.table.iter_mut().for_each(|table| table.remove(key));
        self.unlink_from(id, Self::aim_at_stub);
        let Some(Path { sources, retirements }) = self.paths.remove(&id) else {
            return self.unlist(id);
        };
        retirements.into_iter().for_each(|patch| self.chunks[chunk].apply(patch));
        self.fragments[sources[0] as usize].runner = sources[0];
        self.cool_down(sources[0]);
    }

    /// The newest come first, as in the lists that they are taken from.
    pub(super) fn all(&self) -> Vec<FragmentId> {
        (0..self.fragments.len() as FragmentId).rev().collect()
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
        let sources = self.paths.get(&id).into_iter().flat_map(|path| &path.sources);
        sources.copied().filter(has_changed).chain([id]).collect()
    }
}
