//! Records that cached code gathers in a thread's state, to be handled many at a time.

pub struct Batch<R, const CAPACITY: usize> {
    length: usize,
    records: [R; CAPACITY],
}

impl<R: Copy + Default, const CAPACITY: usize> Default for Batch<R, CAPACITY> {
    fn default() -> Self {
        Self { length: 0, records: [R::default(); CAPACITY] }
    }
}

impl<R, const CAPACITY: usize> Batch<R, CAPACITY> {
    /// Returns whether the batch is now full, and must be taken.
    #[inline(always)]
    #[must_use]
    pub fn push(&mut self, record: R) -> bool {
        let index = self.length % CAPACITY;
        self.records[index] = record;
        self.length = index + 1;
        index + 1 == CAPACITY
    }

    /// The record that has `later` others after it.
    #[inline(always)]
    pub fn recent(&mut self, later: usize) -> Option<&mut R> {
        self.records.get_mut(self.length.wrapping_sub(1 + later))
    }

    pub fn take(&mut self) -> &[R] {
        &self.records[..std::mem::take(&mut self.length)]
    }
}
