//! A tree of calling contexts that is being made. A large program has millions, so each is a few words.

use crate::{Context, Numbering, add_costs};

const NONE: u32 = u32::MAX;

#[derive(Clone, Default)]
pub struct Contexts {
    /// How many counts each has: its calls, and then its costs.
    width: usize,
    /// The parent and the function of each, or [`NONE`].
    keys: Numbering<(u32, u32)>,
    counts: Vec<u64>,
}

impl Contexts {
    pub fn new(events: usize) -> Self {
        Self { width: 1 + events, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn number(&mut self, parent: Option<u32>, function: Option<u32>) -> u32 {
        let number = self.keys.number((parent.unwrap_or(NONE), function.unwrap_or(NONE)));
        self.counts.resize(self.len() * self.width, 0);
        number
    }

    pub fn add(&mut self, context: u32, calls: u64, costs: &[u64]) {
        let row = &mut self.counts[context as usize * self.width..][..self.width];
        add_costs(row, &[calls]);
        add_costs(&mut row[1..], costs);
    }

    /// The parent, function and counts of each.
    fn rows(&self) -> impl Iterator<Item = (Option<u32>, Option<u32>, &[u64])> {
        let some = |number| (number != NONE).then_some(number);
        let rows = self.keys.iter().zip(self.counts.chunks(self.width.max(1)));
        rows.map(move |(&(parent, function), counts)| (some(parent), some(function), counts))
    }

    /// Folds the coldest into their callers, until at most `limit` are left.
    pub fn keep_hottest(&mut self, limit: usize) {
        if self.len() <= limit {
            return;
        }
        let mut sums: Vec<_> = self.rows().map(|(.., counts)| counts[1]).collect();
        for (index, &(parent, _)) in self.keys.iter().enumerate().rev().filter(|it| it.1.0 != NONE)
        {
            sums[parent as usize] = sums[parent as usize].saturating_add(sums[index]);
        }
        // Each context that stays may need another for its cold callees.
        let threshold = *sums.clone().select_nth_unstable_by(limit / 2, |a, b| b.cmp(a)).1;
        let is_hot: Vec<_> = sums.into_iter().map(|sum| sum > threshold).collect();
        let old_keys = self.keys.to_vec();
        self.keys.clear();
        // A context only moves to a lower number, whose own counts have left by then.
        let (mut moved, mut counts) = (Vec::with_capacity(is_hot.len()), vec![0; self.width]);
        for (old, ((parent, function), is_hot)) in old_keys.into_iter().zip(is_hot).enumerate() {
            let parent = moved.get(parent as usize).copied().unwrap_or(NONE);
            let new = match self.keys.get(parent as usize) {
                Some((_, NONE)) => parent,
                _ => self.keys.number((parent, if is_hot { function } else { NONE })),
            };
            counts.fill(0);
            counts.swap_with_slice(&mut self.counts[old * self.width..][..self.width]);
            self.add(new, counts[0], &counts[1..]);
            moved.push(new);
        }
        self.counts.truncate(self.len() * self.width);
    }

    pub fn to_vec(&self) -> Vec<Context> {
        let rows = self.rows();
        rows.map(|(parent, function, counts)| Context {
            parent,
            function,
            calls: counts[0],
            costs: counts[1..].into(),
        })
        .collect()
    }
}
