//! Finding traces by their guest addresses.
//!
//! Each page of guest code has its own short lists, so that what is looked up together lies together.

use std::ops::Range;

use cotter_x86::{MAX_TRACE_BYTES, Target};
use rustc_hash::FxHashMap;

use super::FragmentId;
use super::contents::{Contents, NONE};
use crate::linux::mapping::PAGE;

/// The traces that start within so many bytes share a list.
const SPAN: u64 = 32;

/// The first trace of each list, by page.
#[derive(Default)]
pub struct Index(FxHashMap<u64, Box<[FragmentId; (PAGE / SPAN) as usize]>>);

fn list_number(address: u64) -> usize {
    (address % PAGE / SPAN) as usize
}

impl Index {
    /// The first trace in the list for `address`.
    pub fn head(&mut self, address: u64) -> &mut FragmentId {
        &mut self.0.entry(address / PAGE).or_insert_with(|| Box::new([NONE; _]))
            [list_number(address)]
    }
}

impl Contents {
    fn list(&self, head: FragmentId) -> impl Iterator<Item = FragmentId> {
        let some = |id: FragmentId| (id != NONE).then_some(id);
        std::iter::successors(some(head), move |&id| some(self.fragments[id as usize].next))
    }

    /// The trace that starts at `target`, unless it has been dropped.
    #[inline]
    pub(super) fn trace_at(&self, target: Target) -> Option<FragmentId> {
        let mut id = self.index.0.get(&(target.address / PAGE))?[list_number(target.address)];
        loop {
            let fragment = self.fragments.get(id as usize)?;
            if fragment.target() == target {
                return Some(id);
            }
            id = fragment.next;
        }
    }

    pub(super) fn unlist(&mut self, id: FragmentId) {
        let (address, next) = {
            let trace = &self.fragments[id as usize];
            (trace.guest_address, trace.next)
        };
        let head = *self.index.head(address);
        let earlier = self.list(head).take_while(|&it| it != id).last();
        match earlier {
            Some(earlier) => self.fragments[earlier as usize].next = next,
            None => *self.index.head(address) = next,
        }
    }

    /// The traces made from code in `range`.
    pub(super) fn made_from(&self, range: Range<u64>) -> Vec<FragmentId> {
        let starts = range.start.saturating_sub(MAX_TRACE_BYTES as u64)..range.end;
        let (pages, known) = (starts.start / PAGE..=(starts.end - 1) / PAGE, &self.index.0);
        let mut found: Vec<_> = match pages.end() - pages.start() < known.len() as u64 {
            true => pages.filter(|page| known.contains_key(page)).collect(),
            false => known.keys().copied().filter(|page| pages.contains(page)).collect(),
        };
        found.sort_unstable();
        let heads = found.into_iter().flat_map(|page| {
            let first = starts.start.max(page * PAGE);
            let last = (starts.end - 1).min(page * PAGE + PAGE - 1);
            &known[&page][list_number(first)..=list_number(last)]
        });
        let traces = heads.flat_map(|&head| self.list(head));
        traces.filter(|&id| crate::engine::overlap(&self.guest_code(id), &range)).collect()
    }
}
