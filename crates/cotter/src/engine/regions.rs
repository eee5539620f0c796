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
pub struct Regions {
    map: RangeMap<u64, Region>,
    /// The last two runs of code that [`Self::is_fixed_code`] has found.
    fixed_code: [Range<u64>; 2],
}

impl Regions {
    pub fn get(&self, address: u64) -> Option<Region> {
        self.map.get(&address).copied()
    }

    /// The run of like pages around `address`.
    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        self.map.get_key_value(&address).map(|(range, _)| range.clone())
    }

    /// The regions in `range`, cut to fit it.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, Region)> {
        let Range { start, end } = range;
        let overlapping = self.map.overlapping(range).filter(move |_| start < end);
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

    /// Whether all of `range` is code that only a system call can change.
    pub fn is_fixed_code(&mut self, range: Range<u64>) -> bool {
        let is_fixed = |region: &Region| region.executable && !region.is_volatile();
        if self.fixed_code.iter().any(|it| it.start <= range.start && range.end <= it.end) {
            return true;
        }
        let Some((first, _)) = self.map.get_key_value(&range.start).filter(|it| is_fixed(it.1))
        else {
            return false;
        };
        self.fixed_code = [first.clone(), self.fixed_code[0].clone()];
        range.end <= first.end || self.run_end(range.clone(), is_fixed) == range.end
    }

    /// The bytes in `range` that lie in regions which `counts` accepts.
    pub fn size(&self, range: Range<u64>, counts: impl Fn(&Region) -> bool) -> u64 {
        self.within(range).filter(|(_, it)| counts(it)).map(|(it, _)| it.end - it.start).sum()
    }

    pub(super) fn set(&mut self, range: Range<u64>, region: Option<Region>) {
        self.fixed_code = Default::default();
        match region {
            _ if range.is_empty() => {}
            Some(region) => self.map.insert(range, region),
            None => self.map.remove(range),
        }
    }
}
