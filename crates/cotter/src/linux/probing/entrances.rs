//! Finding the branches that lead into the bytes that a probe would overwrite. They may be anywhere
//! in the image: hand-written routines share code, and compilers split cold parts off.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Mutex;

use cotter_x86::probe::scan;

use crate::engine::lock;
use crate::x86::features::VENDOR;
use crate::{Image, Routine};

/// By the image's id, the sorted results of [`scan::long_branches`].
static CANDIDATES: Mutex<BTreeMap<usize, Vec<(u64, u64)>>> = Mutex::new(BTreeMap::new());

/// The executable segments, as they are in the file.
pub fn code_of(image: &Image) -> impl Iterator<Item = (u64, &[u8])> {
    let segments = image.segments().iter().filter(|it| it.is_executable);
    segments.map(|it| (it.range.start, bytes_of(image, it.range.clone())))
}

pub fn bytes_of(image: &Image, range: Range<u64>) -> &[u8] {
    let bytes = image.data_at(range.start).unwrap_or_default();
    &bytes[..bytes.len().min(range.count())]
}

/// The addresses of the branches to `targets`.
pub fn to(image: &Image, targets: Range<u64>) -> Vec<u64> {
    let mut all = lock(&CANDIDATES);
    let candidates = all.entry(image.id()).or_insert_with(|| {
        let mut found: Vec<_> =
            code_of(image).flat_map(|(start, code)| scan::long_branches(start, code)).collect();
        found.sort_unstable();
        found
    });
    let far = candidates[candidates.partition_point(|it| it.0 < targets.start)..].iter();
    let far = far.take_while(|it| it.0 < targets.end).map(|it| it.1);
    let near = targets.start.saturating_sub(scan::SHORT_REACH)..targets.end + scan::SHORT_REACH;
    let routines = image.routines();
    let neighbours = routines[routines.partition_point(|it| it.range().end <= near.start)..].iter();
    let neighbours = neighbours.take_while(|it| it.address() < near.end);
    let suspects = neighbours.chain(far.filter_map(|source| image.routine_at(source)));
    let suspects: BTreeSet<_> = suspects.map(Routine::range).map(|it| (it.start, it.end)).collect();
    let branches = suspects
        .into_iter()
        .flat_map(|(start, end)| scan::branches(start, bytes_of(image, start..end), *VENDOR));
    branches.filter(|it| targets.contains(&it.0)).map(|it| it.1).collect()
}

pub fn forget(image: &Image) {
    lock(&CANDIDATES).remove(&image.id());
}
