//! Shared pieces of a file, which let an image's parts do without lifetimes.

use std::fs::File;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

/// What holds the bytes of a file.
pub trait Contents: AsRef<[u8]> + Send + Sync + 'static {
    /// Most of the file has been read, and little of it will be again. A mapping can drop its pages.
    fn release(&self) {}
}

impl Contents for Vec<u8> {}
impl Contents for memmap2::Mmap {}

#[derive(Clone)]
pub struct Bytes {
    owner: Arc<dyn Contents>,
    range: Range<usize>,
}

impl Bytes {
    pub fn new(owner: impl Contents) -> Self {
        Self { range: 0..owner.as_ref().len(), owner: Arc::new(owner) }
    }

    #[expect(unsafe_code)]
    pub fn map(path: &Path) -> io::Result<Self> {
        // Opening a FIFO would block.
        if !path.metadata()?.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
        }
        let file = File::open(path)?;
        // SAFETY: like the dynamic loader, this relies on nobody rewriting a binary that is in use.
        Ok(Self::new(unsafe { memmap2::Mmap::map(&file) }?))
    }

    pub fn release(&self) {
        self.owner.release();
    }

    /// Empty unless the whole piece is there.
    pub fn piece(&self, offset: u64, size: u64) -> Self {
        let end = offset.checked_add(size).filter(|&end| end <= self.len() as u64);
        let base = self.range.start;
        let range = end.map_or(0..0, |end| base + offset as usize..base + end as usize);
        Self { owner: self.owner.clone(), range }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &(*self.owner).as_ref()[self.range.clone()]
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} bytes", self.len())
    }
}

/// The zero-terminated string at `offset` in a string table.
pub fn string_at(table: &[u8], offset: u64) -> Option<&[u8]> {
    object::Bytes(table).read_string_at(offset as usize).ok()
}
