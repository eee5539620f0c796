//! The model of a cache, in a plain form and in one for cached code.

use std::fmt;
use std::hint::select_unpredictable;
use std::str::FromStr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

const MOST_LINES: u64 = 1 << 27;
const SLOTS: usize = 1 << 12;
const ENTRIES: usize = 2 * SLOTS;
/// Room after an array, which keeps the fields of one entry out of one set of the host's cache.
const GAP: usize = 24;

/// The size, ways and line size of a cache.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    sets: u64,
    ways: u64,
    pub line_bits: u64,
}

impl FromStr for Shape {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |text| cotter::parse_size(text).filter(|&it| it > 0);
        let numbers: Option<Vec<_>> = text.split(',').map(number).collect();
        let Some(&[size, ways, line]) = numbers.as_deref() else {
            return Err("expected SIZE,WAYS,LINE, such as 32K,8,64");
        };
        let sets = size / line / ways;
        if !line.is_power_of_two() || !(16..=4096).contains(&line) {
            Err("the line size must be a power of two, from 16 to 4096")
        } else if !sets.is_power_of_two() || sets * ways * line != size {
            Err("the number of sets, SIZE / WAYS / LINE, must be a power of two")
        } else if size / line > MOST_LINES {
            Err("a cache can have at most 134,217,728 lines")
        } else {
            Ok(Self { sets, ways, line_bits: line.ilog2().into() })
        }
    }
}

impl Shape {
    /// Parses the shape of a [`FirstLevel`].
    pub fn first_level(text: &str) -> Result<Self, &'static str> {
        let fits = |it: &Self| it.sets * it.ways <= SLOTS as u64;
        Some(text.parse()?).filter(fits).ok_or("a first-level cache can have at most 4,096 lines")
    }

    /// Whether neighbouring lines are in different sets, so that the order of their uses is lost.
    pub fn separates_neighbours(self) -> bool {
        self.sets > 1
    }

    /// Where a line's set starts among the ways of all sets.
    #[inline(always)]
    fn first_way(self, line: u64) -> usize {
        ((line & (self.sets - 1)) * self.ways) as usize
    }

    /// The first and the last line of an access.
    #[inline(always)]
    fn lines(self, address: u64, size: u64) -> (u64, u64) {
        (address >> self.line_bits, address.wrapping_add(size - 1) >> self.line_bits)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let line = 1 << self.line_bits;
        write!(out, "{},{},{line}", self.sets * self.ways * line, self.ways)
    }
}

/// A cache that evicts the least recently used line, and allocates on a write too.
pub struct Cache {
    shape: Shape,
    /// For each way, one more than its line, and the time of its latest use.
    ways: Vec<(u64, u64)>,
    /// By the low bits of a line, the way of its set that such a line was last found in.
    hints: Vec<u8>,
    time: u64,
}

impl Cache {
    pub fn new(shape: Shape) -> Self {
        let lines = (shape.sets * shape.ways) as usize;
        Self {
            shape,
            ways: vec![(0, 0); lines],
            hints: vec![0; 4 * lines.next_power_of_two()],
            time: 0,
        }
    }

    /// Where a line's set starts, and where its hint is.
    #[inline(always)]
    fn locate(&self, line: u64) -> (usize, usize) {
        (self.shape.first_way(line), line as usize & (self.hints.len() - 1))
    }

    /// Loads what accesses will need. These loads overlap, where those of the accesses would not.
    pub fn prefetch(&self, addresses: impl Iterator<Item = u64>) {
        let places = addresses.map(|address| self.locate(address >> self.shape.line_bits));
        let tags = places.map(|(first, hint)| self.ways[first + usize::from(self.hints[hint])].0);
        std::hint::black_box(tags.fold(0, |all, tag| all ^ tag));
    }

    #[inline(always)]
    fn misses_line(&mut self, line: u64) -> bool {
        let (first, hint) = self.locate(line);
        let set = &mut self.ways[first..][..self.shape.ways as usize];
        let (mut way, tag) = (usize::from(self.hints[hint]), line + 1);
        if set[way].0 != tag {
            let rank =
                |&(other, time): &(u64, u64)| select_unpredictable(other == tag, 0, time + 1);
            way = first_least(set.iter().map(rank).enumerate()).0;
            self.hints[hint] = way as u8;
        }
        self.time += 1;
        std::mem::replace(&mut set[way], (tag, self.time)).0 != tag
    }

    /// An access is one miss, however many of its lines are absent.
    #[inline(always)]
    pub fn misses(&mut self, address: u64, size: u64) -> bool {
        let (first, last) = self.shape.lines(address, size);
        (first + 1..last + 1)
            .fold(self.misses_line(first), |any, line| self.misses_line(line) | any)
    }
}

/// The item with the least rank, found with no branch on the ranks.
#[inline(always)]
fn first_least(items: impl Iterator<Item = (usize, u64)>) -> (usize, u64) {
    items.fold((0, u64::MAX), |least, item| {
        // This keeps the loop small, so that cached code borrows few registers for it.
        compiler_fence(SeqCst);
        select_unpredictable(item.1 < least.1, item, least)
    })
}

/// The same model, in a form for cached code: a hit searches nothing and reorders nothing.
///
/// A line that is in the cache has an entry with the time of its latest use. That is at its home,
/// which its low bits give, unless a later line has moved it to the spare entry of its way.
pub struct FirstLevel {
    /// The first address of each entry's line. The homes come first, and then the spare entries.
    starts: [u64; ENTRIES + GAP],
    /// 1 for an entry that has never been used, and more otherwise.
    times: [u64; ENTRIES],
    /// For each way of each set, its entry.
    entries: [u16; SLOTS],
    /// For each entry that is in use, its way.
    owners: [u16; ENTRIES],
}

/// No access comes near this address.
const VACANT: u64 = 1 << 63;

impl Default for FirstLevel {
    fn default() -> Self {
        let entries = std::array::from_fn(|way| (SLOTS + way) as u16);
        let owners = std::array::from_fn(|entry| (entry % SLOTS) as u16);
        Self { starts: [VACANT; _], times: [1; _], entries, owners }
    }
}

impl FirstLevel {
    /// The entry of an access that is within one line, if that is at home. [`Self::touch`] then
    /// plays it. Otherwise [`Self::misses`] must.
    #[inline(always)]
    pub fn find(&self, line_bits: u64, address: u64, size: u64) -> Option<usize> {
        let home = (address >> line_bits) as usize % SLOTS;
        (address.wrapping_sub(self.starts[home]) <= (1 << line_bits) - size).then_some(home)
    }

    /// The same for the line that has `address`.
    #[inline(always)]
    pub fn find_line(&self, line_bits: u64, address: u64) -> Option<usize> {
        let home = (address >> line_bits) as usize % SLOTS;
        (self.starts[home] == address >> line_bits << line_bits).then_some(home)
    }

    #[inline(always)]
    pub fn touch(&mut self, home: usize, time: u64) {
        self.times[home] = time;
    }

    /// Plays an access that is no larger than a line, at this time and the next.
    #[inline(always)]
    pub fn misses(&mut self, shape: &Shape, address: u64, size: u64, mut time: u64) -> bool {
        let ((mut line, last), mut is_miss) = (shape.lines(address, size), false);
        loop {
            if self.starts[line as usize % SLOTS] != line << shape.line_bits {
                is_miss |= self.bring_home(shape, line);
            }
            self.touch(line as usize % SLOTS, time);
            if line == last {
                return is_miss;
            }
            (line, time) = (last, time + 1);
        }
    }

    /// Puts a line at its home. Returns whether it had no way.
    #[inline(always)]
    fn bring_home(&mut self, shape: &Shape, line: u64) -> bool {
        let (start, home) = (line << shape.line_bits, line as usize % SLOTS);
        let first = shape.first_way(line);
        // Its own way, if it has one, passes for the oldest.
        let (entry, oldest) = first_least((first..first + shape.ways as usize).map(|way| {
            let entry = usize::from(self.entries[way % SLOTS]) % ENTRIES;
            (entry, select_unpredictable(self.starts[entry] == start, 0, self.times[entry]))
        }));
        let way = self.owners[entry % ENTRIES];
        self.starts[entry % ENTRIES] = VACANT;
        if self.starts[home] != VACANT {
            let owner = usize::from(self.owners[home]) % SLOTS;
            self.starts[SLOTS + owner] = self.starts[home];
            compiler_fence(SeqCst);
            self.times[SLOTS + owner] = self.times[home];
            self.entries[owner] = (SLOTS + owner) as u16;
        }
        self.entries[usize::from(way) % SLOTS] = home as u16;
        (self.owners[home], self.starts[home]) = (way, start);
        oldest != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_line_is_evicted() {
        let mut cache = Cache::new("128,2,64".parse().unwrap());
        let misses = [1, 2, 1, 3, 1, 2].map(|line| cache.misses(line * 64, 8));
        assert_eq!(misses, [true, true, false, true, false, true]);
    }

    #[test]
    fn an_access_across_two_lines_loads_both() {
        let mut cache = Cache::new("1K,2,64".parse().unwrap());
        let misses =
            [(124, 8), (64, 1), (128, 1)].map(|(address, size)| cache.misses(address, size));
        assert_eq!(misses, [true, false, false]);
    }

    /// Each set's lines, from the latest to be used.
    fn misses_by_definition(sets: &mut [Vec<u64>], shape: Shape, address: u64, size: u64) -> bool {
        let (first, last) = shape.lines(address, size);
        (first..=last).fold(false, |any, line| {
            let set = &mut sets[(line % shape.sets) as usize];
            let is_miss = !set.contains(&line);
            set.retain(|&it| it != line);
            set.insert(0, line);
            set.truncate(shape.ways as usize);
            any | is_miss
        })
    }

    #[test]
    fn both_forms_of_cache_follow_the_definition() {
        for shape in ["32K,8,64", "48K,12,64", "256,1,32", "512,8,64", "256K,2,64", "8K,512,16"] {
            let shape = Shape::first_level(shape).unwrap();
            let (mut last, mut first) = (Cache::new(shape), Box::<FirstLevel>::default());
            let (mut sets, mut seed) = (vec![Vec::new(); shape.sets as usize], 1u64);
            for time in (1..50_000).map(|turn| 2 * turn) {
                seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
                // Lines that are a multiple of 256K apart share their homes.
                let address = (seed >> 44 >> (seed >> 20 & 15)) + ((seed >> 30 & 3) << 18);
                let size = 1 << (seed >> 24 & 3);
                let home = first.find(shape.line_bits, address, size);
                home.inspect(|&home| first.touch(home, time));
                let is_miss = home.is_none() && first.misses(&shape, address, size, time);
                let expected = misses_by_definition(&mut sets, shape, address, size);
                assert_eq!(
                    [is_miss, last.misses(address, size)],
                    [expected; 2],
                    "{shape} at {time}"
                );
            }
        }
    }

    #[test]
    fn impossible_shapes_are_refused() {
        for shape in ["48k, 12, 64", "48KiB,12,64", "48 KB,12,64"] {
            assert_eq!(shape.parse::<Shape>().unwrap().to_string(), "49152,12,64");
        }
        for shape in ["32K,8", "32K,0,64", "32K,8,48", "48K,8,64", "64,8,64", "1024G,8,64", ""] {
            assert!(shape.parse::<Shape>().is_err(), "{shape}");
        }
    }
}
