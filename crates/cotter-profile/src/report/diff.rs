//! What has changed between two profiles.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::text::grouped;
use super::{Format, Options, View};
use crate::{invalid, percent, printable};

/// Each pair is the old count and the new.
#[derive(Default, Serialize)]
struct Change<'a> {
    name: &'a str,
    image: &'a str,
    #[serde(rename = "self")]
    own: [u64; 2],
    inclusive: [u64; 2],
    calls: [u64; 2],
}

fn signed([old, new]: [u64; 2]) -> String {
    let sign = ["-", "", "+"][(new.cmp(&old) as i8 + 1) as usize];
    format!("{sign}{}", grouped(old.abs_diff(new)))
}

/// Functions match by name and by their image's file name, and programs match whatever their
/// names, so that two builds can be compared.
fn changes<'a>(views: [&'a View; 2]) -> Vec<Change<'a>> {
    let mut changes = BTreeMap::<_, Change>::new();
    for (side, view) in views.into_iter().enumerate() {
        for (function, sums) in (0..).zip(&view.functions) {
            let (name, image) = (view.name(function), view.image(function));
            let library = (!image.is_program).then(|| image.name());
            let change = changes.entry((name, library)).or_default();
            (change.name, change.image) = (name, image.name());
            for (pair, more) in [
                (&mut change.own, sums.own[view.event]),
                (&mut change.inclusive, sums.inclusive[view.event]),
                (&mut change.calls, sums.calls),
            ] {
                pair[side] = pair[side].saturating_add(more);
            }
        }
    }
    let mut changes = Vec::from_iter(changes.into_values());
    changes.retain(|it| [it.own, it.inclusive, it.calls].iter().any(|[old, new]| old != new));
    changes.sort_by_key(|it| Reverse([it.own, it.inclusive].map(|[old, new]| old.abs_diff(new))));
    changes
}

/// Writes the functions whose counts differ, as text or JSON.
pub fn write_diff(views: [&View; 2], options: &Options, out: &mut impl Write) -> io::Result<()> {
    let (totals, changes) = (views.map(|it| it.totals[it.event]), changes(views));
    let event = printable(&views[0].profile.events[views[0].event]);
    match options.format {
        Format::Text => {}
        Format::Json => {
            let diff = serde_json::json!({"event": event, "totals": totals, "functions": changes});
            return writeln!(out, "{diff}");
        }
        _ => return Err(invalid("a difference can be written only as text or json")),
    }
    let [old, new] = totals.map(grouped);
    let share = percent(totals[1] as f64 - totals[0] as f64, totals[0] as f64);
    writeln!(out, "{event}: {old} -> {new} ({}, {share:+.2}%)\n", signed(totals))?;
    let heading = ["old self", "new self", "self", "inclusive", "calls"].map(String::from);
    let mut row = |cells: [String; 5], name: &str| {
        cells.iter().try_for_each(|cell| write!(out, "{cell:>15} "))?;
        writeln!(out, " {name}")
    };
    row(heading, "function")?;
    changes.iter().take(options.rows()).try_for_each(|it| {
        let [old, new] = it.own.map(grouped);
        let name = format!("{} [{}]", it.name, printable(it.image));
        row([old, new, signed(it.own), signed(it.inclusive), signed(it.calls)], &name)
    })
}
