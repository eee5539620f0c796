//! The format of Valgrind's callgrind.

use std::io::{self, Write};

use rustc_hash::FxHashSet;

use super::View;
use crate::{Line, printable};

/// Each name is written once with a number, and from then on as that number.
struct Writer<'a, W> {
    view: &'a View<'a>,
    out: W,
    defined: FxHashSet<(&'static str, u32)>,
}

fn spaced(costs: &[u64]) -> String {
    costs.iter().map(|cost| format!(" {cost}")).collect()
}

fn number(line: Option<Line>) -> u32 {
    line.map_or(0, |it| it.number)
}

impl<W: Write> Writer<'_, W> {
    fn name(&mut self, key: &str, table: &'static str, id: u32, name: &str) -> io::Result<()> {
        match self.defined.insert((table, id)) {
            true => writeln!(self.out, "{key}=({}) {}", id + 1, printable(name)),
            false => writeln!(self.out, "{key}=({})", id + 1),
        }
    }

    fn file(&mut self, key: &str, line: Option<Line>) -> io::Result<()> {
        let files = &self.view.profile.files;
        let id = line.map_or(files.len(), |it| it.file as usize);
        self.name(key, "files", id as u32, files.get(id).map_or("???", |it| it))
    }

    fn function(&mut self, [object, file, name]: [&str; 3], id: u32) -> io::Result<()> {
        let function = &self.view.profile.functions[id as usize];
        self.name(object, "images", function.image, &self.view.image(id).path)?;
        self.file(file, function.line)?;
        self.name(name, "functions", id, self.view.name(id))
    }
}

pub fn write(view: &View, out: &mut impl Write) -> io::Result<()> {
    let profile = view.profile;
    writeln!(out, "# callgrind format\nversion: 1\ncreator: cotter")?;
    if let Some(program) = profile.images.iter().find(|it| it.is_program) {
        writeln!(out, "cmd: {}", printable(&program.path))?;
    }
    writeln!(out, "positions: line\nevents: {}", printable(&profile.events.join(" ")))?;
    writeln!(out, "summary:{}", spaced(&view.totals))?;

    let places = profile.places.iter().map(|(place, costs)| (*place, None, costs));
    // Readers take the costs after `calls=0` for the caller's own.
    let calls = profile.calls.iter().filter(|it| it.count > 0 || it.costs[0] > 0);
    let calls = calls.filter_map(|it| Some((it.from?, Some((it.to, it.count.max(1))), &it.costs)));
    let mut rows: Vec<_> = places.chain(calls).collect();
    rows.sort_unstable();
    let mut writer = Writer { view, out, defined: FxHashSet::default() };
    for rows in rows.chunk_by(|a, b| a.0.function == b.0.function) {
        let function = rows[0].0.function;
        writeln!(writer.out)?;
        writer.function(["ob", "fl", "fn"], function)?;
        let mut file = profile.functions[function as usize].line.map(|it| it.file);
        for &(place, call, costs) in rows {
            if place.line.map(|it| it.file) != file {
                file = place.line.map(|it| it.file);
                writer.file("fi", place.line)?;
            }
            if let Some((callee, count)) = call {
                writer.function(["cob", "cfi", "cfn"], callee)?;
                let entry = number(profile.functions[callee as usize].line);
                writeln!(writer.out, "calls={count} {entry}")?;
            }
            writeln!(writer.out, "{}{}", number(place.line), spaced(costs))?;
        }
    }
    writeln!(writer.out, "\ntotals:{}", spaced(&view.totals))
}
