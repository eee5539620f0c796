//! Source lines and inlined calls, from DWARF.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use gimli::{DwarfSections, SectionId};
use object::{CompressionFormat, Object, ObjectSection};
use rustc_hash::FxHashMap;

use crate::bytes::Bytes;
use crate::units::{Context, Units};
use crate::{Image, partition};

/// The most that zlib achieves. Believing a damaged size would mean clearing gigabytes of memory.
const MAX_EXPANSION: u64 = 1032;

/// A place in the source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    /// The file, joined to the folder in which it was compiled.
    pub file: Arc<Path>,
    /// The line, from 1.
    pub line: u32,
    /// The column, from 1, or zero if it is unknown.
    pub column: u32,
}

/// Code that comes from one place in the source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// The code's addresses.
    pub range: Range<u64>,
    /// The place.
    pub location: Location,
}

/// A function of the source, which may have been inlined into another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFrame {
    /// Its mangled name.
    pub function: Option<String>,
    /// The place reached in it.
    pub location: Option<Location>,
}

self_cell::self_cell! {
    struct Dwarf {
        owner: DwarfSections<Bytes>,
        #[not_covariant]
        dependent: Units,
    }
}

pub struct DebugInfo {
    dwarf: Dwarf,
    files: Files,
}

/// Lets all the locations in a file share its path.
#[derive(Default)]
struct Files(FxHashMap<String, Arc<Path>>);

impl Files {
    fn convert(&mut self, location: addr2line::Location) -> Option<Location> {
        let (name, line) = (location.file?, location.line?);
        let file =
            self.0.get(name).cloned().unwrap_or_else(|| {
                self.0.entry(name.into()).or_insert(Path::new(name).into()).clone()
            });
        Some(Location { file, line, column: location.column.unwrap_or(0) })
    }
}

impl Image {
    /// Whether it or its debug file has a line table.
    pub fn has_lines(&self) -> bool {
        self.file_with_lines().is_some()
    }

    /// Where the code at `address` comes from. For inlined code that is in the innermost function.
    pub fn location(&self, address: u64) -> Option<Location> {
        let address = self.dwarf_address(address)?;
        self.with_dwarf(|units, files| files.convert(units.location(address)?))
    }

    /// The functions that the code at `address` is in, from the innermost inlined one outwards.
    pub fn source_frames(&self, address: u64) -> Vec<SourceFrame> {
        let frames = self.with_dwarf(|units, files| {
            let address = self.dwarf_address(address)?;
            let mut frames = units.whole()?.find_frames(address).skip_all_loads().ok()?;
            let frames = std::iter::from_fn(|| frames.next().ok()?).map(|frame| SourceFrame {
                function: frame.function.map(|function| function.name.to_string_lossy().into()),
                location: frame.location.and_then(|location| files.convert(location)),
            });
            Some(frames.collect())
        });
        frames.unwrap_or_default()
    }

    /// All the code that has a location, by address and without overlap.
    pub fn lines(&self) -> &[Line] {
        self.lazy.lines.get_or_init(|| {
            let lines = self.with_dwarf(|units, files| self.read_lines(units.whole()?, files));
            let mut lines = lines.unwrap_or_default();
            lines.sort_by_key(|line| line.range.start);
            // Each unit that used an inline function describes the one copy that the linker kept.
            lines.dedup_by(|later, kept| later.range.start < kept.range.end);
            lines
        })
    }

    /// Only code has lines, and addr2line overflows on the last address.
    fn dwarf_address(&self, address: u64) -> Option<u64> {
        self.section_at(address).filter(|section| section.is_executable)?;
        Some(self.unbiased(address)).filter(|&unbiased| unbiased != u64::MAX)
    }

    fn read_lines(&self, context: &Context, files: &mut Files) -> Option<Vec<Line>> {
        let mut lines = Vec::new();
        // Code that the linker dropped keeps its lines, at addresses near zero.
        for (_, area) in partition::code_areas(self) {
            let (start, end) = (self.unbiased(area.start), self.unbiased(area.end));
            let rows = context.find_location_range(start, end).ok()?;
            lines.extend(rows.filter_map(|(address, size, location)| {
                let range = self.biased_range(address, size);
                let is_code = area.contains(&range.start) && size > 0;
                Some(Line { range, location: files.convert(location).filter(|_| is_code)? })
            }));
        }
        Some(lines)
    }

    fn file_with_lines(&self) -> Option<&Image> {
        let has_table = |file: &&Image| {
            [".debug_line", ".zdebug_line"].iter().any(|name| file.section_named(name).is_some())
        };
        Some(self).filter(has_table).or_else(|| self.debug_file().filter(has_table))
    }

    fn with_dwarf<T>(&self, ask: impl FnOnce(&Units, &mut Files) -> Option<T>) -> Option<T> {
        let info = self.lazy.debug_info.get_or_init(|| {
            let dwarf = load(self.file_with_lines()?)?;
            Some(Mutex::new(DebugInfo { dwarf, files: Files::default() }))
        });
        let mut info = info.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner);
        let DebugInfo { dwarf, files } = &mut *info;
        dwarf.with_dependent(|_, units| ask(units, files))
    }
}

fn load(image: &Image) -> Option<Dwarf> {
    let file = object::File::parse(image.data()).ok()?;
    let sections = DwarfSections::load(|id| -> object::Result<_> {
        let Some(section) = file.section_by_name(id.name()).filter(|_| is_needed(id)) else {
            return Ok(Bytes::new(Vec::new()));
        };
        let stored = section.compressed_file_range()?;
        Ok(match stored.format {
            CompressionFormat::None => image.data.piece(stored.offset, stored.compressed_size),
            _ if stored.uncompressed_size / MAX_EXPANSION > section.data()?.len() as u64 => {
                Bytes::new(Vec::new())
            }
            _ => Bytes::new(section.uncompressed_data()?.into_owned()),
        })
    });
    Some(Dwarf::new(sections.ok()?, |sections| Units::new(sections)))
}

/// The sections that describe only variables, macros or types are not worth decompressing.
fn is_needed(id: SectionId) -> bool {
    use SectionId::*;
    !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes)
}
