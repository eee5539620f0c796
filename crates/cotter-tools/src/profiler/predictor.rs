//! The model of a branch predictor.

const COUNTERS: usize = 1 << 14;
const TARGETS: usize = 1 << 9;

/// Gshare for conditional jumps, and the last target for indirect jumps and calls.
pub struct Predictor {
    history: usize,
    /// From 0 to 3; 2 and 3 predict a jump.
    counters: Vec<u8>,
    targets: Vec<u64>,
}

impl Default for Predictor {
    fn default() -> Self {
        Self { history: 0, counters: vec![1; COUNTERS], targets: vec![0; TARGETS] }
    }
}

impl Predictor {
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
    fn a_short_pattern_is_learnt() {
        let mut predictor = Predictor::default();
        let mut misses =
            || (0..300).filter(|turn| predictor.misses_direction(64, turn % 3 == 0)).count();
        assert!(misses() > 0);
        assert_eq!(misses(), 0);
    }
}
