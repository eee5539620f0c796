//! The two listings, in the columns that scripts written for gprof expect.

use std::cmp::Ordering;
use std::io::{self, Write};

use super::Options;
use super::graph::{Function, Graph};
use crate::percent;

const FLAT_LEGEND: &str = "
% time      The function's share of all the time.
cumulative  Its own time, and that of the functions above it.
self        Its own time.
calls       How often other functions called it; blank if it was not compiled with -pg.
self/call   Its own time for each call.
total/call  The same, with the time of its descendants.";

const GRAPH_LEGEND: &str = "
Each entry has a function on the line with its index, its callers above and its callees below.
On the function's line, `called` is the calls by others, and after a + the recursive ones.
On the other lines it is the calls between the two, and after a / all the callee's calls. The
times there are the callee's, shared in that proportion, so they are estimates.
Functions that call each other form a cycle, which passes time to its callers as a whole.";

/// Prefixes for the time per call, and how many of each make one unit.
const PREFIXES: [(&str, f64); 8] = [
    ("T", 1e-12),
    ("G", 1e-9),
    ("M", 1e-6),
    ("K", 1e-3),
    (" ", 1.0),
    ("m", 1e3),
    ("u", 1e6),
    ("n", 1e9),
];

/// Times that differ only by rounding are equal.
fn by_time(a: f64, b: f64) -> Ordering {
    let nanoseconds = |time: f64| (time * 1e9 + 0.5) as u128;
    nanoseconds(a).cmp(&nanoseconds(b))
}

pub fn flat_profile(graph: &Graph, options: &Options, out: &mut impl Write) -> io::Result<()> {
    let is_listed =
        |it: &&Function| options.display_unused_functions || it.calls > 0 || it.time > 0.0;
    let mut functions: Vec<_> = graph.functions.iter().filter(is_listed).collect();
    functions
        .sort_by(|a, b| by_time(b.time, a.time).then((b.calls, &a.name).cmp(&(a.calls, &b.name))));
    let total = functions.iter().fold(0.0, |sum, it| sum + it.time);
    let per_call = |it: &Function| (it.time + it.child_time) / it.calls as f64;
    let dearest =
        functions.iter().filter(|it| it.calls > 0).map(|it| per_call(it)).fold(0.0, f64::max);
    let fits = |it: &&(&str, f64)| (1.0..1000.0).contains(&(dearest * it.1));
    let (prefix, scale) = PREFIXES.iter().find(fits).unwrap_or(&PREFIXES[0]);

    let (unit, each) = (&graph.unit, format!("{prefix}{}/call", graph.abbreviation));
    writeln!(out, "Flat profile:\n\nEach sample counts as {} {unit}.", graph.sample_time)?;
    if total == 0.0 {
        writeln!(out, " no time accumulated\n")?;
    }
    writeln!(out, "  %   cumulative   self              self     total           ")?;
    writeln!(out, " time  {unit:>8.8}  {unit:>8.8}    calls {each:>8} {each:>8}  name    ")?;
    let mut cumulative = 0.0;
    for it in functions {
        cumulative += it.time;
        write!(out, "{:6.2} {cumulative:9.2} {:8.2}", percent(it.time, total), it.time)?;
        let (own, all) = (scale * it.time / it.calls as f64, scale * per_call(it));
        match it.calls {
            0 => writeln!(out, "{:29}{}", "", it.name)?,
            calls => writeln!(out, " {calls:8} {own:8.2} {all:8.2}  {}", it.name)?,
        }
    }
    if options.brief { Ok(()) } else { writeln!(out, "{FLAT_LEGEND}") }
}

#[derive(Clone, Copy)]
enum Entry {
    Cycle(usize),
    Function(usize),
}

struct Listing<'a> {
    graph: &'a Graph,
    /// Each function's place in the listing, from 1, or 0.
    indices: Vec<usize>,
    total: f64,
}

fn with_recursive(calls: u64, recursive: u64) -> String {
    match (calls, recursive) {
        (0, 0) => format!("{:15}", ""),
        (_, 0) => format!("{calls:7}{:8}", ""),
        _ => format!("{calls:7}+{recursive:<7}"),
    }
}

impl Listing<'_> {
    fn name(&self, index: usize) -> String {
        let function = &self.graph.functions[index];
        let cycle = self.graph.groups[function.group].cycle;
        let cycle = cycle.map_or(String::new(), |it| format!(" <cycle {it}>"));
        match (self.indices[index], function.is_shown) {
            (0, _) => format!("{}{cycle}", function.name),
            (place, true) => format!("{}{cycle} [{place}]", function.name),
            (place, false) => format!("{}{cycle} ({place})", function.name),
        }
    }

    fn head(&self, place: usize, own: f64, children: f64) -> String {
        let (place, share) = (format!("[{place}]"), percent(own + children, self.total));
        format!("{place:<6} {share:5.1} {own:7.2} {children:7.2}")
    }

    /// The lines for a function's callers or callees. The dearest are next to its own line.
    fn arcs(&self, index: usize, are_callers: bool, out: &mut impl Write) -> io::Result<()> {
        let graph = self.graph;
        let function = &graph.functions[index];
        let arcs = if are_callers { &function.callers } else { &function.callees };
        let mut arcs = Vec::from_iter(arcs.iter().map(|(&other, &count)| {
            let callee = if are_callers { index } else { other };
            let is_outside = graph.functions[other].group != function.group;
            let cost = if is_outside { graph.cost_of_calls(callee, count) } else { (0.0, 0.0) };
            ((other != index, is_outside), cost, count, other, callee)
        }));
        arcs.sort_by(|a, b| {
            let order =
                a.0.cmp(&b.0).then(by_time(a.1.0 + a.1.1, b.1.0 + b.1.1)).then(a.2.cmp(&b.2));
            if are_callers { order } else { order.reverse() }
        });
        for ((_, is_outside), (own, children), count, other, callee) in arcs {
            let all = graph.groups[graph.functions[callee].group].calls_from_outside;
            match is_outside {
                true => write!(out, "{:12} {own:7.2} {children:7.2} {count:7}/{all:<7}", "")?,
                false => write!(out, "{:28} {count:7}{:8}", "", "")?,
            }
            writeln!(out, "     {}", self.name(other))?;
        }
        Ok(())
    }

    fn function(&self, place: usize, index: usize, out: &mut impl Write) -> io::Result<()> {
        let it = &self.graph.functions[index];
        if it.callers.is_empty() {
            writeln!(out, "{:49}<spontaneous>", "")?;
        }
        self.arcs(index, true, out)?;
        let head = self.head(place, it.counted_time, it.child_time);
        writeln!(out, "{head} {} {}", with_recursive(it.calls, it.self_calls), self.name(index))?;
        self.arcs(index, false, out)
    }

    fn cycle(&self, place: usize, group: usize, out: &mut impl Write) -> io::Result<()> {
        let group = &self.graph.groups[group];
        let (head, number) =
            (self.head(place, group.time, group.child_time), group.cycle.unwrap_or(0));
        let calls = with_recursive(group.calls_from_outside, group.calls_within);
        writeln!(out, "{head} {calls} <cycle {number} as a whole> [{place}]")?;
        let mut members = group.members.clone();
        members.sort_by_key(|&it| self.indices[it]);
        members.into_iter().try_for_each(|member| {
            let it = &self.graph.functions[member];
            let (own, children) = (it.counted_time, it.child_time);
            let calls = with_recursive(it.calls, it.self_calls);
            writeln!(out, "{:12} {own:7.2} {children:7.2} {calls}     {}", "", self.name(member))
        })
    }
}

pub fn call_graph(graph: &Graph, options: &Options, out: &mut impl Write) -> io::Result<()> {
    let Graph { functions, groups, .. } = graph;
    let cycles = groups.iter().enumerate().filter(|it| it.1.cycle.is_some());
    let cycles = cycles.map(|(index, it)| (it.time, it.child_time, 0, "", Entry::Cycle(index)));
    let is_used = |it: &Function| it.calls + it.self_calls > 0 || it.time + it.child_time > 0.0;
    let used =
        functions.iter().enumerate().filter(|it| options.display_unused_functions || is_used(it.1));
    let used = used.map(|(index, it)| {
        (it.counted_time, it.child_time, it.calls, &*it.name, Entry::Function(index))
    });
    let mut entries: Vec<_> = cycles.chain(used).collect();
    entries.sort_by(|a, b| {
        let cycles_first = b.3.is_empty().cmp(&a.3.is_empty());
        by_time(b.0 + b.1, a.0 + a.1).then(cycles_first).then((b.2, a.3).cmp(&(a.2, b.3)))
    });
    let total = functions.iter().fold(0.0, |sum, it| sum + it.counted_time);
    let mut listing = Listing { graph, indices: vec![0; functions.len()], total };
    for (place, entry) in (1..).zip(&entries) {
        if let Entry::Function(index) = entry.4 {
            listing.indices[index] = place;
        }
    }

    write!(out, "\t\t\tCall graph\n\n\n")?;
    write!(out, "granularity: each sample hit covers {} byte(s)", graph.bytes_per_bin)?;
    match percent(graph.sample_time, total) {
        0.0 => writeln!(out, " no time propagated\n")?,
        share => writeln!(out, " for {share:.2}% of {total:.2} {}\n", graph.unit)?,
    }
    writeln!(out, "index % time    self  children    called     name")?;
    for (place, entry) in (1..).zip(&entries) {
        match entry.4 {
            Entry::Function(it) if functions[it].is_shown => listing.function(place, it, out)?,
            Entry::Cycle(it) if groups[it].members.iter().any(|&it| functions[it].is_shown) => {
                listing.cycle(place, it, out)?
            }
            _ => continue,
        }
        writeln!(out, "{}", "-".repeat(47))?;
    }
    if !options.brief {
        writeln!(out, "{GRAPH_LEGEND}")?;
    }
    writeln!(out, "\x0c\nIndex by function name\n")?;
    let mut listed = Vec::from_iter((0..functions.len()).filter(|&it| listing.indices[it] > 0));
    listed.sort_by_key(|&it| &functions[it].name);
    listed.into_iter().try_for_each(|it| {
        writeln!(out, "{:>6} {}", format!("[{}]", listing.indices[it]), functions[it].name)
    })
}
