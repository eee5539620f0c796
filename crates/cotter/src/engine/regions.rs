//! The guest's mappings, as far as the engine must know them.

use std::ops::Range;

use rangemap::RangeMap;

/// A file's device and inode.
pub type FileId = (u64, u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Region {
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    /// It grows on demand, so most of it may not exist yet.
    pub is_stack: bool,
    pub file: Option<FileId>,
    /// The guest can write to the file, which changes the pages that it has not copied.
    pub file_is_writable: bool,
}

impl Region {
    pub fn with_protection(self, protection: u64) -> Self {
        let allows = |bit: i32| protection & bit as u64 != 0;
        Self { writable: allows(libc::PROT_WRITE), executable: allows(libc::PROT_EXEC), ..self }
    }

    /// Whether its bytes can change with no system call that names its addresses.
    pub fn is_volatile(&self) -> bool {
        self.writable || self.shared || self.file_is_writable
    }

    /// Whether `RLIMIT_DATA` counts it.
    pub fn is_data(&self) -> bool {
        self.writable && !self.shared && !self.is_stack
    }
}

#[derive(Default)]
pub struct Regions(RangeMap<u64, Region>);

impl Regions {
    pub fn get(&self, address: u64) -> Option<Region> {
        self.0.get(&address).copied()
    }

    /// The run of like pages around `address`.
    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        self.0.get_key_value(&address).map(|(range, _)| range.clone())
    }

    /// The regions in `range`, cut to fit it.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, Region)> {
        let Range { start, end } = range;
        let overlapping = self.0.overlapping(range).filter(move |_| start < end);
        overlapping
            .map(move |(found, &region)| (found.start.max(start)..found.end.min(end), region))
    }

    /// How far from the start of `range` the regions are ones that `accepts`, without a gap.
    pub fn run_end(&self, range: Range<u64>, accepts: impl Fn(&Region) -> bool) -> u64 {
        let mut end = range.start;
        for (found, region) in self.within(range) {
            if found.start != end || !accepts(&region) {
                break;
            }
            end = found.end;
        }
        end
    }

    /// The bytes in `range` that lie in regions which `counts` accepts.
    pub fn size(&self, range: Range<u64>, counts: impl Fn(&Region) -> bool) -> u64 {
        self.within(range).filter(|(_, it)| counts(it)).map(|(it, _)| it.end - it.start).sum()
    }

    pub(super) fn set(&mut self, range: Range<u64>, region: Option<Region>) {
        match region {
            _ if range.is_empty() => {}
            Some(region) => self.0.insert(range, region),
            None => self.0.remove(range),
        }
    }
}
