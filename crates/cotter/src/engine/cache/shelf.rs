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

const SCROLL_BLOCK: usize = 1 << 16;

/// The same for strings of bytes, each of which stays in one piece.
#[derive(Default)]
pub struct Scroll(Vec<Vec<u8>>);

impl Scroll {
    /// Returns the string's position.
    pub fn push(&mut self, bytes: &[u8]) -> u32 {
        if self.0.last().is_none_or(|last| last.len() + bytes.len() >= SCROLL_BLOCK) {
            self.0.push(Vec::with_capacity(SCROLL_BLOCK));
        }
        let index = self.0.len() - 1;
        let position = index * SCROLL_BLOCK + self.0[index].len();
        self.0[index].extend_from_slice(bytes);
        position as u32
    }

    /// The string at `position`, given that of the next if there is one.
    pub fn get(&self, position: u32, next: Option<u32>) -> &[u8] {
        let split =
            |position: u32| (position as usize / SCROLL_BLOCK, position as usize % SCROLL_BLOCK);
        let (index, start) = split(position);
        let end = next.map(split).filter(|next| next.0 == index).map(|next| next.1);
        &self.0[index][start..end.unwrap_or(self.0[index].len())]
    }
}
