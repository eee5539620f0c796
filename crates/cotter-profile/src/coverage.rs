//! Which blocks, functions and lines have run, as lcov and drcov files.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use cotter_image::{Image, Location, RoutineKind};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{percent, printable};

/// How many have run, and how many there are.
type Ratio = (usize, usize);

#[derive(Clone, Serialize, Deserialize)]
struct Module {
    path: String,
    range: Range<u64>,
    entry: u64,
    blocks: Vec<Range<u64>>,
    functions: Ratio,
    lines: Ratio,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct SourceFile {
    /// By mangled name: the first line, and whether it has run.
    functions: BTreeMap<String, (u32, bool)>,
    lines: BTreeMap<u32, bool>,
}

/// The coverage of some images.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Coverage {
    modules: Vec<Module>,
    files: BTreeMap<String, SourceFile>,
}

fn ratio(items: impl Iterator<Item = bool>) -> Ratio {
    items.fold((0, 0), |(run, all), has_run| (run + usize::from(has_run), all + 1))
}

impl Coverage {
    /// Adds an image in which `blocks` have run, and if asked its source lines.
    pub fn add(&mut self, image: &Image, mut blocks: Vec<Range<u64>>, with_lines: bool) {
        blocks.sort_unstable_by_key(|it| (it.start, it.end));
        blocks.dedup();
        let mut runs = blocks.clone();
        runs.dedup_by(|later, kept| {
            let touches = later.start <= kept.end;
            kept.end = if touches { kept.end.max(later.end) } else { kept.end };
            touches
        });
        let has_run = |code: &Range<u64>| {
            let next = runs.get(runs.partition_point(|run| run.end <= code.start));
            next.is_some_and(|run| run.start < code.end)
        };
        let functions = image.routines().iter();
        let functions =
            functions.filter(|it| !matches!(it.kind(), RoutineKind::PltEntry | RoutineKind::Gap));
        let mut lines = FxHashMap::<_, bool>::default();
        if with_lines {
            for line in image.lines().iter().filter(|it| it.location.line > 0) {
                let Location { file, line: number, .. } = &line.location;
                *lines.entry((Arc::clone(file), *number)).or_default() |= has_run(&line.range);
            }
            // A line that only calls an inlined function may have none of the instructions that ran.
            for line in image.lines().iter().filter(|it| has_run(&it.range)) {
                let callers = image.source_frames(line.range.start).into_iter().skip(1);
                for Location { file, line, .. } in callers.filter_map(|it| it.location) {
                    lines.entry((file, line)).and_modify(|has_run| *has_run = true);
                }
            }
            for (&(ref file, number), has_run) in &lines {
                let file = self.files.entry(file.to_string_lossy().into()).or_default();
                *file.lines.entry(number).or_default() |= has_run;
            }
            for function in functions.clone() {
                let Some(start) = image.location(function.address()) else { continue };
                let file = self.files.entry(start.file.to_string_lossy().into()).or_default();
                file.functions.entry(function.name().into()).or_insert((start.line, false)).1 |=
                    has_run(&function.range());
            }
        }
        self.modules.push(Module {
            path: image.path().to_string_lossy().into(),
            range: image.range(),
            entry: image.entry(),
            functions: ratio(functions.map(|it| has_run(&it.range()))),
            lines: ratio(lines.into_values()),
            blocks,
        });
    }

    /// Writes a row for each image.
    pub fn write_summary(&self, out: &mut impl Write) -> io::Result<()> {
        let show = |(run, all): Ratio| match all {
            0 => "-".into(),
            _ => format!("{run}/{all} {:5.1}%", percent(run as f64, all as f64)),
        };
        writeln!(out, "{:>8} {:>21} {:>21}  image", "blocks", "functions", "lines")?;
        self.modules.iter().try_for_each(|it| {
            let (functions, lines, path) =
                (show(it.functions), show(it.lines), printable(&it.path));
            writeln!(out, "{:>8} {functions:>21} {lines:>21}  {path}", it.blocks.len())
        })
    }

    /// Whether any image had source lines.
    pub fn has_lines(&self) -> bool {
        !self.files.is_empty()
    }

    /// Writes an lcov tracefile, in which a count is 1 or 0.
    pub fn write_lcov(&self, out: &mut impl Write) -> io::Result<()> {
        for (path, SourceFile { functions, lines }) in &self.files {
            writeln!(out, "TN:\nSF:{}", printable(path))?;
            for (name, (line, _)) in functions {
                writeln!(out, "FN:{line},{}", printable(name))?;
            }
            for (name, (_, has_run)) in functions {
                writeln!(out, "FNDA:{},{}", u8::from(*has_run), printable(name))?;
            }
            let (run, all) = ratio(functions.values().map(|it| it.1));
            writeln!(out, "FNF:{all}\nFNH:{run}")?;
            for (line, has_run) in lines {
                writeln!(out, "DA:{line},{}", u8::from(*has_run))?;
            }
            let (run, all) = ratio(lines.values().copied());
            writeln!(out, "LF:{all}\nLH:{run}\nend_of_record")?;
        }
        Ok(())
    }

    /// Writes version 2 of drcov's format.
    pub fn write_drcov(&self, out: &mut impl Write) -> io::Result<()> {
        let count = u16::try_from(self.modules.len())
            .map_err(|_| io::Error::other("drcov's format holds at most 65,535 images"))?;
        writeln!(out, "DRCOV VERSION: 2\nDRCOV FLAVOR: cotter")?;
        writeln!(out, "Module Table: version 2, count {count}")?;
        writeln!(out, "Columns: id, base, end, entry, path")?;
        let base = |module: &Module| module.range.start & !0xfff;
        for (id, it) in self.modules.iter().enumerate() {
            let (base, end, path) = (base(it), it.range.end, printable(&it.path));
            writeln!(out, "{id:3}, {base:#018x}, {end:#018x}, {:#018x}, {path}", it.entry)?;
        }
        let blocks: usize = self.modules.iter().map(|it| it.blocks.len()).sum();
        writeln!(out, "BB Table: {blocks} bbs")?;
        for (id, module) in (0..count).zip(&self.modules) {
            for block in &module.blocks {
                out.write_all(&((block.start - base(module)) as u32).to_le_bytes())?;
                out.write_all(&((block.end - block.start) as u16).to_le_bytes())?;
                out.write_all(&id.to_le_bytes())?;
            }
        }
        Ok(())
    }
}
