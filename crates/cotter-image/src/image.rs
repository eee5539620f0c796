//! An ELF file, and the answers that its headers give.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::{fmt, io};

use object::elf;

use crate::bytes::{Bytes, Contents};
use crate::eh_frame::Entry;
use crate::headers::Headers;
use crate::lines::DebugInfo;
use crate::lookup::NameIndex;
use crate::{ImageKind, Line, Routine, Section, Segment, Symbol};

/// Why a file cannot be an [`Image`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It cannot be opened or mapped.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It has another format.
    #[error("not an ELF file")]
    NotElf,
    /// It is for another architecture.
    #[error("not for x86-64 or IA-32")]
    NotX86,
    /// It is an object file or a core dump, or has nothing to load.
    #[error("not a program or a shared library")]
    NotLoadable,
    /// Its file header or program headers are damaged.
    #[error("malformed ELF file: {0}")]
    Malformed(String),
}

/// A program or shared library, at the place in memory that its bias gives.
pub struct Image {
    path: PathBuf,
    bias: u64,
    pub(crate) data: Bytes,
    pub(crate) headers: Headers,
    pub(crate) debug_folder: PathBuf,
    pub(crate) lazy: Box<LazyParts>,
}

#[derive(Default)]
pub(crate) struct LazyParts {
    pub sections: OnceLock<Vec<Section>>,
    pub debug_file: OnceLock<Option<Image>>,
    pub symbols: OnceLock<Arc<[Symbol]>>,
    pub names: OnceLock<NameIndex>,
    pub routines: OnceLock<Vec<Routine>>,
    pub frame_entries: OnceLock<Vec<Entry>>,
    pub debug_info: OnceLock<Option<Mutex<DebugInfo>>>,
    pub lines: OnceLock<Vec<Line>>,
}

impl Image {
    /// Maps a file and reads its headers. The file must not be rewritten while the image lives.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::new(path.as_ref().into(), Bytes::map(path.as_ref())?)
    }

    /// Reads the headers of a file's contents. `path` names it, and locates its debug file.
    pub fn parse(path: impl Into<PathBuf>, data: impl Contents) -> Result<Self, Error> {
        Self::new(path.into(), Bytes::new(data))
    }

    fn new(path: PathBuf, data: Bytes) -> Result<Self, Error> {
        let headers = Headers::parse(&data)?;
        let debug_folder = "/usr/lib/debug".into();
        Ok(Self { path, bias: 0, data, headers, debug_folder, lazy: Box::default() })
    }

    /// Places the image `bias` bytes above the addresses it was linked for, modulo 2⁶⁴.
    #[must_use]
    pub fn with_bias(mut self, bias: u64) -> Self {
        let change = bias.wrapping_sub(self.bias);
        for Segment { range, .. } in &mut self.headers.segments {
            *range = range.start.wrapping_add(change)..range.end.wrapping_add(change);
        }
        Self { bias, lazy: Box::default(), ..self }
    }

    /// Looks for the debug file under `folder` instead of `/usr/lib/debug`.
    #[must_use]
    pub fn with_debug_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { debug_folder: folder.into(), lazy: Box::default(), ..self }
    }

    /// What is added to each address in the file. It is zero by default.
    pub fn bias(&self) -> u64 {
        self.bias
    }

    /// The path, as it was given.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The whole file.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// The file's bytes from `address` to the end of its segment.
    pub fn data_at(&self, address: u64) -> Option<&[u8]> {
        let segment = self.segments().iter().find(|segment| segment.range.contains(&address))?;
        let rest = self.data.get(segment.offset as usize..)?;
        let end = rest.len().min(segment.file_size as usize);
        rest.get((address - segment.range.start) as usize..end)
    }

    /// The linker's fingerprint of the file.
    pub fn build_id(&self) -> Option<&[u8]> {
        self.headers.build_id.as_deref()
    }

    /// The address of a program's first instruction. For most libraries it is just the bias.
    pub fn entry(&self) -> u64 {
        self.biased(self.headers.entry)
    }

    /// Whether it is a program or a library.
    pub fn kind(&self) -> ImageKind {
        self.headers.kind
    }

    /// Whether it is for x86-64 rather than IA-32.
    pub fn is_64_bit(&self) -> bool {
        self.headers.is_64_bit
    }

    /// The dynamic loader that it asks for. A static program has none.
    pub fn interpreter(&self) -> Option<&Path> {
        self.headers.interpreter.as_deref()
    }

    /// The name by which programs ask for a library, such as `libm.so.6`.
    pub fn soname(&self) -> Option<&str> {
        let start = self.headers.dynamic(object::elf::DT_SONAME)? as usize;
        let rest = self.section_named(".dynstr")?.data().get(start..)?;
        std::ffi::CStr::from_bytes_until_nul(rest).ok()?.to_str().ok()
    }

    /// Whether it is marked as fit for indirect branch tracking.
    pub fn supports_branch_tracking(&self) -> bool {
        self.headers.x86_features & elf::GNU_PROPERTY_X86_FEATURE_1_IBT != 0
    }

    /// Whether it is marked as fit for a shadow stack.
    pub fn supports_shadow_stack(&self) -> bool {
        self.headers.x86_features & elf::GNU_PROPERTY_X86_FEATURE_1_SHSTK != 0
    }

    /// From the start of the lowest segment to the end of the highest.
    pub fn range(&self) -> Range<u64> {
        let ranges = self.segments().iter().map(|segment| segment.range.clone());
        ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
    }

    /// The loadable segments, in the file's order.
    pub fn segments(&self) -> &[Segment] {
        &self.headers.segments
    }

    pub(crate) fn biased(&self, linked_address: u64) -> u64 {
        linked_address.wrapping_add(self.bias)
    }

    pub(crate) fn unbiased(&self, address: u64) -> u64 {
        address.wrapping_sub(self.bias)
    }

    pub(crate) fn biased_range(&self, linked_address: u64, size: u64) -> Range<u64> {
        let start = self.biased(linked_address);
        start..start.saturating_add(size)
    }

    pub(crate) fn address_size(&self) -> u8 {
        if self.is_64_bit() { 8 } else { 4 }
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Range { start, end } = self.range();
        write!(formatter, "{} at {start:#x}..{end:#x}", self.path.display())
    }
}
