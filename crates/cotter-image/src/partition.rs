//! Divides an image's code into routines.

use std::ops::Range;

use crate::name::Name;
use crate::routine::Naming;
use crate::{Image, Routine, RoutineKind, Symbol, SymbolKind, plt};

/// The bytes of `int3` and of the no-ops that assemblers pad with. Real code has others, since no
/// return or unconditional jump is among these.
const PADDING_BYTES: &[u8] =
    b"\x00\x0f\x1f\x26\x2e\x40\x44\x66\x74\x76\x80\x84\x8d\x90\xb4\xb6\xcc";

/// A place where a routine may start.
struct Start {
    address: u64,
    /// Zero if unknown.
    size: u64,
    source: Source,
}

enum Source {
    Symbols(Range<usize>),
    Plt(String),
    EhFrame,
}

pub fn routines(image: &Image) -> Vec<Routine> {
    let mut starts = starts(image).into_iter().peekable();
    let mut routines = Vec::with_capacity(starts.len());
    for (name, range) in code_areas(image) {
        while starts.next_if(|start| start.address < range.start).is_some() {}
        let inside = std::iter::from_fn(|| starts.next_if(|start| start.address < range.end));
        // One entry of `.eh_frame` spans a whole PLT.
        let is_plt = plt::is_plt(name);
        let inside = inside.filter(|start| !(is_plt && matches!(start.source, Source::EhFrame)));
        let found = without_inner_places(image, inside);
        cover(image, name, range, found, &mut routines);
    }
    routines
}

/// The names and ranges of what is executable, in order and without overlap.
pub fn code_areas(image: &Image) -> Vec<(&str, Range<u64>)> {
    let mut areas: Vec<_> = if image.sections().is_empty() {
        let segments = image.segments().iter().filter(|segment| segment.is_executable);
        segments.map(|segment| (".text", segment.range.clone())).collect()
    } else {
        let sections = image.sections().iter().filter(|section| section.is_executable);
        sections.map(|section| (section.name.as_str(), section.range.clone())).collect()
    };
    areas.sort_by_key(|(_, range)| range.start);
    let mut covered = 0;
    areas.retain_mut(|(_, range)| {
        range.start = range.start.max(covered);
        covered = covered.max(range.end);
        range.start < range.end
    });
    areas
}

/// One start for each address, from the best source that knows it, in order.
fn starts(image: &Image) -> Vec<Start> {
    let mut starts = Vec::new();
    let mut position = 0;
    for aliases in image.symbols().chunk_by(|a, b| a.address() == b.address()) {
        let code = &aliases[..aliases.partition_point(|alias| alias.kind() != SymbolKind::Data)];
        if let Some(size) = code.iter().map(Symbol::size).max() {
            let source = Source::Symbols(position..position + code.len());
            starts.push(Start { address: code[0].address(), size, source });
        }
        position += aliases.len();
    }
    let start = |range: Range<u64>, source| Start {
        address: range.start,
        size: range.end.saturating_sub(range.start),
        source,
    };
    starts.extend(plt::entries(image).into_iter().map(|(at, name)| start(at, Source::Plt(name))));
    starts.extend(image.frame_entries().iter().map(|entry| start(entry.code(), Source::EhFrame)));
    starts.sort_by_key(|start| start.address);
    starts.dedup_by(|later, kept| {
        if later.address == kept.address && kept.size == 0 {
            kept.size = later.size;
        }
        later.address == kept.address
    });
    starts
}

/// Drops labels and unwinding entries that lie inside a function. A second entry point is kept,
/// and takes over the rest of the function.
fn without_inner_places(image: &Image, starts: impl Iterator<Item = Start>) -> Vec<Start> {
    let mut function_end = 0;
    let keep = |mut start: Start| {
        let is_function = match &start.source {
            Source::Symbols(aliases) => image.symbols()[aliases.start].kind() != SymbolKind::Label,
            Source::Plt(_) => true,
            Source::EhFrame => false,
        };
        if start.address < function_end {
            if !is_function {
                return None;
            }
            start.size = start.size.max(function_end - start.address);
        }
        if is_function {
            function_end = start.address.saturating_add(start.size);
        }
        Some(start)
    };
    starts.filter_map(keep).collect()
}

fn cover(image: &Image, name: &str, area: Range<u64>, starts: Vec<Start>, out: &mut Vec<Routine>) {
    let gap = |range: Range<u64>| {
        let (size, naming) = (range.end - range.start, Naming::MadeUp(Name::new(name)));
        (size > 0).then_some(Routine { range, size, kind: RoutineKind::Gap, naming })
    };
    out.extend(gap(area.start..starts.first().map_or(area.end, |first| first.address)));
    let mut starts = starts.into_iter().peekable();
    while let Some(Start { address, size, source }) = starts.next() {
        let limit = starts.peek().map_or(area.end, |next| next.address);
        let size = if size == 0 { limit - address } else { size.min(limit - address) };
        let end = if is_padding(image, address + size..limit) { limit } else { address + size };
        let (kind, naming) = describe(image, address, source);
        out.push(Routine { range: address..end, size, kind, naming });
        if end < limit {
            out.extend(gap(end..limit));
        }
    }
}

fn is_padding(image: &Image, range: Range<u64>) -> bool {
    let size = (range.end - range.start) as usize;
    let bytes = image.data_at(range.start).and_then(|rest| rest.get(..size));
    bytes.is_some_and(|bytes| bytes.iter().all(|byte| PADDING_BYTES.contains(byte)))
}

fn describe(image: &Image, address: u64, source: Source) -> (RoutineKind, Naming) {
    match source {
        Source::Symbols(positions) => {
            let mut aliases = image.symbols()[positions.clone()].iter();
            let is_resolver = aliases.any(|alias| alias.kind() == SymbolKind::IndirectFunction);
            let kind = if is_resolver { RoutineKind::IfuncResolver } else { RoutineKind::Function };
            (kind, Naming::Symbols(image.shared_symbols().clone(), positions))
        }
        Source::Plt(name) => (RoutineKind::PltEntry, Naming::MadeUp(Name::new(name))),
        Source::EhFrame => {
            let name = Name::new(unnamed(image, address));
            (RoutineKind::Unnamed, Naming::MadeUp(name))
        }
    }
}

/// Leaves out the bias, so that the name is the same in every run.
pub fn unnamed(image: &Image, address: u64) -> String {
    format!("unnamed_{:x}", image.unbiased(address))
}
