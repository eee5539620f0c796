//! Looking up lines in one compilation unit at a time. Keeping all of a C library's units ready takes
//! over 20 MB, and a run needs few of them.

use std::cell::OnceCell;
use std::ops::Range;

use gimli::{DebugAranges, DebugInfo, DwarfSections, LittleEndian, Section, UnitHeader};

use crate::bytes::Bytes;
use crate::eh_frame::Reader;

pub type Context<'a> = addr2line::Context<Reader<'a>>;
type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;

pub struct Units<'a> {
    sections: &'a DwarfSections<Bytes>,
    whole: OnceCell<Option<Context<'a>>>,
    index: OnceCell<Index<'a>>,
}

#[derive(Default)]
struct Index<'a> {
    /// The bytes of each unit.
    units: Vec<(Reader<'a>, OnceCell<Option<Box<Context<'a>>>>)>,
    /// In the order of their starts.
    spans: Vec<Span>,
}

struct Span {
    code: Range<u64>,
    unit: usize,
    /// The highest end of this span and of those before it.
    reach: u64,
}

fn code_of<'a>(dwarf: &Dwarf<'a>, header: UnitHeader<Reader<'a>>) -> Option<Vec<Range<u64>>> {
    let unit = dwarf.unit(header).ok()?;
    let mut ranges = dwarf.unit_ranges(&unit).ok()?;
    let ranges = std::iter::from_fn(|| ranges.next().ok()?).map(|it| it.begin..it.end);
    let ranges: Vec<_> = ranges.filter(|it| !it.is_empty()).collect();
    if !ranges.is_empty() {
        return Some(ranges);
    }
    let (_, sequences) = unit.line_program?.sequences().ok()?;
    Some(sequences.iter().map(|it| it.start..it.end).collect())
}

impl<'a> Index<'a> {
    fn of(dwarf: &Dwarf<'a>) -> Self {
        let (mut index, mut headers, mut rest) =
            (Self::default(), dwarf.units(), dwarf.debug_info.reader().slice());
        while let Ok(Some(header)) = headers.next()
            && let Some(bytes) = rest.split_off(..header.length_including_self())
        {
            let unit = index.units.len();
            index.units.push((Reader::new(bytes, LittleEndian), OnceCell::new()));
            let code = code_of(dwarf, header).into_iter().flatten();
            index.spans.extend(code.map(|code| Span { code, unit, reach: 0 }));
        }
        index.spans.sort_by_key(|span| span.code.start);
        index.spans.iter_mut().fold(0, |reach, span| {
            span.reach = span.code.end.max(reach);
            span.reach
        });
        index
    }
}

impl<'a> Units<'a> {
    pub fn new(sections: &'a DwarfSections<Bytes>) -> Self {
        Self { sections, whole: OnceCell::new(), index: OnceCell::new() }
    }

    fn dwarf(&self) -> Dwarf<'a> {
        self.sections.borrow(|bytes| Reader::new(bytes, LittleEndian))
    }

    /// All of them at once, as references between them need.
    pub fn whole(&self) -> Option<&Context<'a>> {
        self.whole.get_or_init(|| Context::from_dwarf(self.dwarf()).ok()).as_ref()
    }

    pub fn location(&self, address: u64) -> Option<addr2line::Location<'_>> {
        if let Some(whole) = self.whole.get() {
            return whole.as_ref()?.find_location(address).ok()?;
        }
        let Index { units, spans } = self.index.get_or_init(|| Index::of(&self.dwarf()));
        let earlier = &spans[..spans.partition_point(|span| span.code.start <= address)];
        let near = &earlier[earlier.partition_point(|span| span.reach <= address)..];
        near.iter().filter(|span| span.code.contains(&address)).find_map(|span| {
            let (bytes, context) = &units[span.unit];
            let alone = || {
                let debug_aranges = DebugAranges::new(&[], LittleEndian);
                let dwarf =
                    Dwarf { debug_info: DebugInfo::from(*bytes), debug_aranges, ..self.dwarf() };
                Context::from_dwarf(dwarf).ok().map(Box::new)
            };
            context.get_or_init(alone).as_ref()?.find_location(address).ok()?
        })
    }
}
