//! Models of a cache and of a branch predictor.

use std::fmt;
use std::str::FromStr;

const MOST_LINES: u64 = 1 << 27;
const SLOTS: usize = 1 << 12;

/// The size, ways and line size of a cache.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    sets: u64,
    ways: u64,
    pub line_bits: u32,
}

impl FromStr for Shape {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |text: &str| {
            let text = text.trim().to_ascii_uppercase();
            let units = [('K', 10), ('M', 20), ('G', 30)];
            let scaled =
                units.iter().find_map(|&(unit, shift)| Some((text.strip_suffix(unit)?, shift)));
            let (digits, shift) = scaled.unwrap_or((&text, 0));
            digits.parse::<u64>().ok()?.checked_mul(1 << shift).filter(|&it| it > 0)
        };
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
            Ok(Self { sets, ways, line_bits: line.ilog2() })
        }
    }
}

impl Shape {
    /// Parses the shape of a [`FirstLevel`].
    pub fn first_level(text: &str) -> Result<Self, &'static str> {
        let fits = |it: &Self| it.sets * it.ways <= SLOTS as u64;
        Some(text.parse()?).filter(fits).ok_or("a first-level cache can have at most 4,096 lines")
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
    /// Each set's lines, from the latest to be used.
    lines: Vec<u64>,
}

impl Cache {
    pub fn new(shape: Shape) -> Self {
        Self { shape, lines: vec![0; (shape.sets * shape.ways) as usize] }
    }

    #[inline(always)]
    fn misses_line(&mut self, line: u64) -> bool {
        let Shape { sets, ways, .. } = self.shape;
        let mut moving = line;
        for way in &mut self.lines[((line & (sets - 1)) * ways) as usize..][..ways as usize] {
            std::mem::swap(way, &mut moving);
            if moving == line {
                return false;
            }
        }
        true
    }

    /// An access is one miss, however many of its lines are absent.
    #[inline(always)]
    pub fn misses(&mut self, address: u64, size: u64) -> bool {
        let (first, last) = self.shape.lines(address, size);
        (first + 1..last + 1)
            .fold(self.misses_line(first), |any, line| self.misses_line(line) | any)
    }
}

/// The same model, in a form for cached code: a hit searches nothing and reorders nothing, but
/// follows a hint and stores the time.
pub struct FirstLevel {
    /// By the low bits of a line, the slot that such a line was last found in.
    hints: [u16; SLOTS],
    /// The first address of each slot's line.
    lines: [u64; SLOTS],
    times: [u64; SLOTS],
}

impl Default for FirstLevel {
    fn default() -> Self {
        Self { hints: [0; SLOTS], lines: [0; SLOTS], times: [0; SLOTS] }
    }
}

impl FirstLevel {
    /// Plays an access if it is a plain hit. If not, [`Self::misses`] must.
    #[inline(always)]
    pub fn hits_at_once(
        &mut self,
        line_bits: u32,
        address: u64,
        size: u64,
        time: impl FnOnce() -> u64,
    ) -> bool {
        let slot = usize::from(self.hints[(address >> line_bits) as usize % SLOTS]) % SLOTS;
        let is_hit = address.wrapping_sub(self.lines[slot]) <= (1 << line_bits) - size;
        if is_hit {
            self.times[slot] = time();
        }
        is_hit
    }

    /// Plays an access that is no larger than a line, at this time and the next.
    #[inline(always)]
    pub fn misses(&mut self, shape: &Shape, address: u64, size: u64, time: u64) -> bool {
        let (first, last) = shape.lines(address, size);
        let (mut line, mut is_miss) = (first, false);
        loop {
            let start = line << shape.line_bits;
            let mut slot = ((line & (shape.sets - 1)) * shape.ways) as usize;
            let (end, mut oldest) = (slot + shape.ways as usize, slot);
            while slot != end && self.lines[slot % SLOTS] != start {
                let is_older = self.times[slot % SLOTS] < self.times[oldest % SLOTS];
                oldest = std::hint::select_unpredictable(is_older, slot, oldest);
                slot += 1;
            }
            is_miss |= slot == end;
            let slot = if slot == end { oldest } else { slot } % SLOTS;
            self.lines[slot] = start;
            self.times[slot] = time + u64::from(line != first);
            self.hints[line as usize % SLOTS] = slot as u16;
            if line == last {
                return is_miss;
            }
            line = last;
        }
    }
}

const COUNTERS: usize = 1 << 14;
const TARGETS: usize = 1 << 9;

/// Gshare for conditional jumps, and the last target for indirect jumps and calls.
pub struct Predictor {
    history: usize,
    /// From 0 to 3; 2 and 3 predict a jump.
    counters: Vec<u8>,
    targets: Vec<u64>,
}

impl Predictor {
    pub fn new() -> Self {
        Self { history: 0, counters: vec![1; COUNTERS], targets: vec![0; TARGETS] }
    }

    #[inline]
    pub fn misses_direction(&mut self, address: u64, is_taken: bool) -> bool {
        let counter = &mut self.counters[(address as usize ^ self.history) % COUNTERS];
        let is_wrong = (*counter >= 2) != is_taken;
        *counter = if is_taken { (*counter + 1).min(3) } else { counter.saturating_sub(1) };
        self.history = self.history << 1 | usize::from(is_taken);
        is_wrong
    }

    #[inline]
    pub fn misses_target(&mut self, address: u64, target: u64) -> bool {
        std::mem::replace(&mut self.targets[address as usize % TARGETS], target) != target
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

    #[test]
    fn both_forms_of_cache_agree() {
        for shape in ["32K,8,64", "48K,12,64", "256,1,32", "512,8,64", "256K,2,64"] {
            let shape = Shape::first_level(shape).unwrap();
            let (mut plain, mut hinted) = (Cache::new(shape), Box::<FirstLevel>::default());
            let mut seed = 1u64;
            for time in (1..100_000).map(|turn| 2 * turn) {
                seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
                let (address, size) =
                    (4096 + (seed >> 44 >> (seed >> 20 & 15)), 1 << (seed >> 24 & 3));
                let is_miss = !hinted.hits_at_once(shape.line_bits, address, size, || time)
                    && hinted.misses(&shape, address, size, time);
                assert_eq!(is_miss, plain.misses(address, size), "{shape} at {time}");
            }
        }
    }

    #[test]
    fn impossible_shapes_are_refused() {
        assert_eq!("48k, 12, 64".parse::<Shape>().unwrap().to_string(), "49152,12,64");
        for shape in ["32K,8", "32K,0,64", "32K,8,48", "48K,8,64", "64,8,64", "1024G,8,64", ""] {
            assert!(shape.parse::<Shape>().is_err(), "{shape}");
        }
    }

    #[test]
    fn a_short_pattern_is_learnt() {
        let mut predictor = Predictor::new();
        let mut misses =
            || (0..300).filter(|turn| predictor.misses_direction(64, turn % 3 == 0)).count();
        assert!(misses() > 0);
        assert_eq!(misses(), 0);
    }
}
