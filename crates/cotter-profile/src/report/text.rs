//! Reports for a terminal.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::View;
use crate::{percent, printable};

/// A number with commas between its thousands.
pub(super) fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}

impl View<'_> {
    fn with_share(&self, count: u64) -> String {
        let share = percent(count as f64, self.totals[self.event] as f64);
        format!("{:>15} {share:>6.2}%", grouped(count))
    }

    fn label(&self, function: u32) -> String {
        format!("{} [{}]", self.name(function), printable(self.image(function).name()))
    }

    /// Writes the totals, and the `rows` functions that spend the most themselves.
    pub fn write_summary(&self, rows: usize, out: &mut impl Write) -> io::Result<()> {
        let profile = self.profile;
        if !profile.settings.is_empty() {
            writeln!(out, "{}", printable(&profile.settings))?;
        }
        for (event, total) in profile.events.iter().zip(&self.totals) {
            writeln!(out, "{:>15} {}", grouped(*total), printable(event))?;
        }
        writeln!(out, "\nFunctions, by {}:", printable(&profile.events[self.event]))?;
        writeln!(out, "{:>15} {:>23} {:>21}  function", "self", "inclusive", "calls")?;
        for function in self.ranked(|it| &it.own).into_iter().take(rows) {
            let sums = &self.functions[function as usize];
            let [own, inclusive] =
                [&sums.own, &sums.inclusive].map(|it| self.with_share(it[self.event]));
            let calls = grouped(sums.calls);
            writeln!(out, "{own} {inclusive} {calls:>13}  {}", self.label(function))?;
        }
        Ok(())
    }
}

pub fn write(view: &View, rows: usize, out: &mut impl Write) -> io::Result<()> {
    if view.profile.processes != 1 {
        writeln!(out, "{:>15} processes", grouped(view.profile.processes))?;
    }
    view.write_summary(rows, out)?;
    write_lines(view, rows, out)?;
    write_graph(view, rows, out)
}

fn write_lines(view: &View, rows: usize, out: &mut impl Write) -> io::Result<()> {
    let places = view.profile.places.iter();
    let lines = places.filter_map(|(it, costs)| Some((costs[view.event], it.line?, it.function)));
    let mut lines: Vec<_> = lines.filter(|it| it.0 > 0).collect();
    lines.sort_by_key(|&(count, line, _)| (Reverse(count), line));
    if !lines.is_empty() {
        writeln!(out, "\nLines:")?;
    }
    lines.into_iter().take(rows).try_for_each(|(count, line, function)| {
        let (file, name) = (view.file(line.file), view.name(function));
        writeln!(out, "{}  {file}:{} in {name}", view.with_share(count), line.number)
    })
}

fn write_graph(view: &View, rows: usize, out: &mut impl Write) -> io::Result<()> {
    let mut neighbours = vec![Vec::new(); view.functions.len()];
    for ((caller, callee), (count, costs)) in view.arcs() {
        neighbours[callee as usize].push(("from", Reverse(costs[view.event]), count, caller));
        neighbours[caller as usize].push(("to", Reverse(costs[view.event]), count, callee));
    }
    write!(out, "\nCall graph:\n{:>15} {:>21}", "inclusive", "calls")?;
    for function in view.ranked(|it| &it.inclusive).into_iter().take(rows) {
        let sums = &view.functions[function as usize];
        let (inclusive, calls) = (view.with_share(sums.inclusive[view.event]), grouped(sums.calls));
        writeln!(out, "\n{inclusive} {calls:>13}  {}", view.label(function))?;
        neighbours[function as usize].sort_unstable();
        for &(relation, Reverse(cost), count, other) in &neighbours[function as usize] {
            let (cost, count) = (view.with_share(cost), grouped(count));
            writeln!(out, "{cost} {count:>13}    {relation:>4} {}", view.label(other))?;
        }
    }
    Ok(())
}
