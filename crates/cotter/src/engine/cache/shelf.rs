//! A list that grows without moving. A `Vec` would leave holes as large as itself in the host's heap.

use std::ops::{Index, IndexMut};

const BLOCK: usize = 1024;

pub struct Shelf<T> {
    blocks: Vec<Vec<T>>,
    length: usize,
}

impl<T> Default for Shelf<T> {
    fn default() -> Self {
        Self { blocks: Vec::new(), length: 0 }
    }
}

impl<T> Shelf<T> {
    pub fn len(&self) -> usize {
        self.length
    }

    #[inline(always)]
    pub fn push(&mut self, item: T) {
        if self.len().is_multiple_of(BLOCK) {
            self.blocks.push(Vec::with_capacity(BLOCK));
        }
        self.blocks.last_mut().expect("there is a block with room").push(item);
        self.length += 1;
    }

    pub fn get(&self, index: usize) -> Option<&T> {
        self.blocks.get(index / BLOCK)?.get(index % BLOCK)
    }
}

impl<T> Index<usize> for Shelf<T> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        &self.blocks[index / BLOCK][index % BLOCK]
    }
}

impl<T> IndexMut<usize> for Shelf<T> {
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self.blocks[index / BLOCK][index % BLOCK]
    }
}
