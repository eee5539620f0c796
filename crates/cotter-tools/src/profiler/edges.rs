//! The transfers that a thread has made, in a table that cached code can search.

/// A table of this size or less is kept emptier, so that most edges are at home.
const SMALL: usize = 1 << 15;
const SMALLEST: usize = 1 << 8;

/// What decides where a transfer leads.
#[derive(Clone, Copy)]
pub struct Key {
    pub slot: u32,
    pub site: u32,
    /// None if the site decides it.
    pub target: Option<u64>,
}

#[derive(Clone, Copy)]
#[repr(align(32))]
pub struct Edge {
    slot: u32,
    site: u32,
    /// Zero if the site decides it.
    target: u64,
    /// The slot that it leads to.
    pub to: u32,
    /// The node that each use is a call of, or [`NONE`].
    pub callee: u32,
    pub uses: u64,
}

pub const NONE: u32 = u32::MAX;
const VACANT: Edge = Edge { slot: NONE, site: NONE, target: 0, to: 0, callee: NONE, uses: 0 };

/// An edge is at its home, or after it with no vacancy in between.
#[derive(Default)]
pub struct Edges {
    table: Vec<Edge>,
    /// One less than the table's size.
    mask: usize,
    count: usize,
}

impl Key {
    #[inline(always)]
    fn hash(self) -> usize {
        let scatter = |value: u32| value.wrapping_mul(0x9e37_79b1) >> 10;
        self.slot.wrapping_add(scatter(self.site) + self.target.map_or(0, |it| scatter(it as u32)))
            as usize
    }
}

impl Edge {
    #[inline(always)]
    fn has(&self, key: Key) -> bool {
        self.site == key.site
            && self.slot == key.slot
            && key.target.is_none_or(|it| it == self.target)
    }

    /// Whether it has a better claim to its home than the edge that is there.
    #[inline(always)]
    fn outranks(&self, occupant: &Self) -> bool {
        self.uses / 2 > occupant.uses + 16
    }
}

impl Edges {
    /// The edge and its index, if it is at home.
    #[inline(always)]
    pub fn at_home(&mut self, key: Key) -> Option<(usize, &mut Edge)> {
        let home = key.hash() & self.mask;
        Some((home, self.table.get_mut(home).filter(|edge| edge.has(key))?))
    }

    #[inline(always)]
    fn position(&self, key: Key) -> Option<usize> {
        let mut index = key.hash() & self.mask;
        while !self.table.get(index).filter(|edge| edge.site != NONE)?.has(key) {
            index = (index + 1) & self.mask;
        }
        Some(index)
    }

    /// The edge and its index, unless it is due for [`Self::promote`].
    #[inline(always)]
    pub fn search(&mut self, key: Key) -> Option<(usize, &mut Edge)> {
        let index = self.position(key)?;
        let is_due = self.table.get(index)?.outranks(self.table.get(key.hash() & self.mask)?);
        Some((index, self.table.get_mut(index).filter(|_| !is_due)?))
    }

    /// Brings an edge home. Returns whether it is in the table.
    pub fn promote(&mut self, key: Key) -> bool {
        self.position(key).map(|index| self.table.swap(index, key.hash() & self.mask)).is_some()
    }

    #[inline(always)]
    pub fn add_uses(&mut self, index: usize, uses: u64) {
        if let Some(edge) = self.table.get_mut(index) {
            edge.uses += uses;
        }
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// Adds an edge that is not in the table.
    pub fn insert(&mut self, key: Key, to: u32, callee: u32) {
        let size = self.table.len();
        if self.count >= if size <= SMALL { size / 4 } else { size / 8 * 5 } {
            let old = std::mem::replace(&mut self.table, vec![VACANT; SMALLEST.max(2 * size)]);
            self.mask = self.table.len() - 1;
            old.into_iter().filter(|edge| edge.site != NONE).for_each(|edge| self.place(edge));
        }
        self.count += 1;
        let Key { slot, site, target } = key;
        self.place(Edge { slot, site, target: target.unwrap_or(0), to, callee, uses: 0 });
    }

    /// A target of zero adds nothing to the hash, so it need not be told from none.
    fn place(&mut self, edge: Edge) {
        let mut index = Key { slot: edge.slot, site: edge.site, target: Some(edge.target) }.hash();
        while self.table[index & self.mask].site != NONE {
            index += 1;
        }
        self.table[index & self.mask] = edge;
    }

    /// Empties the table, and gives each edge's callee and uses.
    pub fn take_calls(&mut self) -> impl Iterator<Item = (u32, u64)> {
        self.count = 0;
        let edges = self.table.iter_mut().map(|edge| std::mem::replace(edge, VACANT));
        edges.filter(|edge| edge.callee != NONE).map(|edge| (edge.callee, edge.uses))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edges_survive_growth_and_promotion() {
        let key = |it: u32| Key {
            slot: it % 97,
            site: it / 97,
            target: it.is_multiple_of(3).then_some(it.into()),
        };
        let mut edges = Edges::default();
        assert!(edges.search(key(0)).is_none());
        (0..50_000).for_each(|it| edges.insert(key(it), it, it));
        let away: Vec<_> = (0..50_000).filter(|&it| edges.at_home(key(it)).is_none()).collect();
        assert!(away.len() > 100);
        for &it in away.iter().step_by(7) {
            assert!(edges.promote(key(it)) && edges.at_home(key(it)).is_some());
        }
        assert!((0..50_000).all(|it| edges.search(key(it)).is_some_and(|found| found.1.to == it)));
        edges.search(key(away[1])).unwrap().1.uses = 1000;
        assert!(edges.search(key(away[1])).is_none() && !edges.promote(key(50_000)));
        assert_eq!(edges.take_calls().map(|it| it.1).sum::<u64>(), 1000);
    }
}
