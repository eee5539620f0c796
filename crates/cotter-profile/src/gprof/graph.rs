//! gprof's analysis: samples go to functions, and each callee's time is shared among its callers
//! in proportion to their calls. Functions that call each other share as one cycle.

use std::collections::BTreeMap;
use std::io;

use cotter_image::{Binding, Image, Routine};

use super::Options;
use crate::gmon::Gmon;
use crate::{invalid, printable};

const CALL_OPCODE: u8 = 0xe8;

#[derive(Default)]
pub struct Function {
    pub name: String,
    address: u64,
    is_local: bool,
    /// Its own time.
    pub time: f64,
    /// The part of that which the graph counts.
    pub counted_time: f64,
    /// What callees outside its cycle pass up.
    pub child_time: f64,
    /// By other functions.
    pub calls: u64,
    pub self_calls: u64,
    pub callers: BTreeMap<usize, u64>,
    pub callees: BTreeMap<usize, u64>,
    pub group: usize,
    pub is_shown: bool,
}

/// A cycle, or a function that is in none.
#[derive(Default)]
pub struct Group {
    pub members: Vec<usize>,
    /// From 1, if it is a cycle.
    pub cycle: Option<usize>,
    pub time: f64,
    pub child_time: f64,
    pub calls_from_outside: u64,
    pub calls_within: u64,
}

pub struct Graph {
    pub functions: Vec<Function>,
    /// Callees come before their callers.
    pub groups: Vec<Group>,
    pub unit: String,
    pub abbreviation: char,
    pub sample_time: f64,
    pub bytes_per_bin: u64,
}

impl Graph {
    pub fn new(program: &Image, gmon: &Gmon, options: &Options) -> io::Result<Self> {
        let is_local = |it: &Routine| it.symbols().iter().all(|it| it.binding() == Binding::Local);
        let routines = program.routines().iter().filter(|it| !it.symbols().is_empty());
        let routines: Vec<_> = routines.filter(|it| !(options.no_static && is_local(it))).collect();
        if routines.is_empty() {
            return Err(invalid(format!("{} has no symbols", program.path().display())));
        }
        let functions = routines.iter().map(|it| Function {
            name: printable(it.demangled()).into(),
            address: it.address(),
            is_local: is_local(it),
            ..Function::default()
        });
        let (rate, unit) = gmon.scale.unwrap_or((100, *b"seconds\0\0\0\0\0\0\0\0s"));
        let unit_name = unit[..15].split(|&it| it == 0).next().unwrap_or_default();
        let mut graph = Self {
            functions: functions.collect(),
            groups: Vec::new(),
            unit: unit_name.escape_ascii().to_string(),
            abbreviation: Some(unit[15]).filter(u8::is_ascii_graphic).map_or('?', char::from),
            sample_time: 1.0 / f64::from(rate),
            bytes_per_bin: 0,
        };
        graph.assign_samples(gmon);
        gmon.arcs.iter().for_each(|(&(from, to), &count)| graph.add_arc(from, to, count));
        if options.static_call_graph {
            graph.add_static_arcs(program);
        }
        graph.find_groups();
        let named = |names: &[String]| -> io::Result<Vec<bool>> {
            match names.iter().find(|name| !routines.iter().any(|it| it.is_named(name))) {
                Some(name) => Err(invalid(format!("the program has no function `{name}`"))),
                None => {
                    Ok(routines.iter().map(|it| names.iter().any(|n| it.is_named(n))).collect())
                }
            }
        };
        let (hide, mut exclude) = (named(&options.hide)?, named(&options.exclude)?);
        for (is_excluded, function) in exclude.iter_mut().zip(&graph.functions) {
            *is_excluded |= options.exclude_locals && function.is_local;
        }
        let (show, focus) = (named(&options.show)?, named(&options.focus)?);
        let either = |a: &[bool], b: &[bool]| Vec::from_iter(a.iter().zip(b).map(|(a, b)| a | b));
        let shown = graph.shares(&either(&show, &focus), &either(&hide, &exclude));
        if !options.focus.is_empty() {
            exclude.fill(false);
        }
        let counted = graph.shares(&focus, &exclude);
        for ((function, shown), counted) in graph.functions.iter_mut().zip(shown).zip(counted) {
            (function.is_shown, function.counted_time) = (shown > 0.0, function.time * counted);
        }
        graph.propagate();
        Ok(graph)
    }

    fn function_at(&self, address: u64) -> Option<usize> {
        self.functions.partition_point(|it| it.address <= address).checked_sub(1)
    }

    /// A bin that spans functions is shared by its overlap with each, in units of two bytes.
    fn assign_samples(&mut self, gmon: &Gmon) {
        for (&(low, high), bins) in &gmon.histograms {
            let width = ((high - low) / 2) as f64 / bins.len() as f64;
            self.bytes_per_bin = (2.0 * width + 0.5) as u64;
            for (index, &count) in bins.iter().enumerate().filter(|it| *it.1 > 0) {
                let [start, end] =
                    [index, index + 1].map(|it| low / 2 + (width * it as f64) as u64);
                for index in
                    self.function_at(start.saturating_mul(2)).unwrap_or(0)..self.functions.len()
                {
                    let first = self.functions[index].address / 2;
                    if first >= end {
                        break;
                    }
                    let next = self.functions.get(index + 1).map_or(end, |it| it.address / 2);
                    let overlap = next.min(end).saturating_sub(first.max(start)) as f64;
                    self.functions[index].time += overlap * count as f64 / width * self.sample_time;
                }
            }
        }
    }

    fn add_arc(&mut self, from: u64, to: u64, count: u64) {
        let Some((caller, callee)) = self.function_at(from).zip(self.function_at(to)) else {
            return;
        };
        *self.functions[caller].callees.entry(callee).or_default() += count;
        let function = &mut self.functions[callee];
        *function.callers.entry(caller).or_default() += count;
        *if caller == callee { &mut function.self_calls } else { &mut function.calls } += count;
    }

    /// Five bytes that look like a direct call of a function's first byte are taken for one.
    fn add_static_arcs(&mut self, program: &Image) {
        for routine in program.routines().iter().filter(|it| !it.symbols().is_empty()) {
            let code = program.data_at(routine.address()).unwrap_or_default();
            for (from, bytes) in routine.range().zip(code.array_windows()) {
                let &[CALL_OPCODE, a, b, c, d] = bytes else { continue };
                let to = from.wrapping_add_signed(5 + i64::from(i32::from_le_bytes([a, b, c, d])));
                if self.function_at(to).is_some_and(|it| self.functions[it].address == to) {
                    self.add_arc(from, to, 0);
                }
            }
        }
    }

    /// Kosaraju's algorithm, with no recursion.
    fn find_groups(&mut self) {
        let mut seen = vec![false; self.functions.len()];
        let mut finished = Vec::new();
        let mut work: Vec<_> = (0..seen.len()).rev().map(|it| (it, false)).collect();
        while let Some((index, is_done)) = work.pop() {
            if is_done {
                finished.push(index);
            } else if !std::mem::replace(&mut seen[index], true) {
                work.push((index, true));
                work.extend(self.functions[index].callers.keys().map(|&it| (it, false)));
            }
        }
        let mut cycles = 0;
        for start in finished.into_iter().rev() {
            let (mut members, mut work) = (Vec::new(), vec![start]);
            while let Some(index) = work.pop() {
                if std::mem::take(&mut seen[index]) {
                    self.functions[index].group = self.groups.len();
                    members.push(index);
                    work.extend(self.functions[index].callees.keys());
                }
            }
            if !members.is_empty() {
                cycles += usize::from(members.len() > 1);
                let cycle = (members.len() > 1).then_some(cycles);
                self.groups.push(Group { members, cycle, ..Group::default() });
            }
        }
        for (index, function) in self.functions.iter().enumerate() {
            let group = &mut self.groups[function.group];
            for (&caller, count) in function.callers.iter().filter(|it| *it.0 != index) {
                match self.functions[caller].group == function.group {
                    true => group.calls_within += count,
                    false => group.calls_from_outside += count,
                }
            }
        }
    }

    /// For each function, the share of its calls that come by way of a `wanted` one, or of any if
    /// none is wanted, and not by way of an `unwanted` one.
    fn shares(&self, wanted: &[bool], unwanted: &[bool]) -> Vec<f64> {
        let default = if wanted.contains(&true) { 0.0 } else { 1.0 };
        let mut shares = vec![0.0; self.functions.len()];
        for (number, group) in self.groups.iter().enumerate().rev() {
            let callers = group.members.iter().flat_map(|&it| &self.functions[it].callers);
            let (mut sum, mut weights) = (0.0, 0.0);
            for (&caller, &count) in callers.filter(|it| self.functions[*it.0].group != number) {
                // Calls that were never made decide only where there are no others.
                let weight = if group.calls_from_outside == 0 { 1.0 } else { count as f64 };
                (sum, weights) = (sum + shares[caller] * weight, weights + weight);
            }
            let share = match group.members.iter().any(|&it| wanted[it]) {
                true => 1.0,
                false if weights > 0.0 => sum / weights,
                false => default,
            };
            for &member in &group.members {
                shares[member] = if unwanted[member] && !wanted[member] { 0.0 } else { share };
            }
        }
        shares
    }

    /// The own time and the children's time that `count` calls from outside its group cost.
    pub fn cost_of_calls(&self, callee: usize, count: u64) -> (f64, f64) {
        let group = &self.groups[self.functions[callee].group];
        let share = count as f64 / group.calls_from_outside.max(1) as f64;
        (group.time * share, group.child_time * share)
    }

    fn propagate(&mut self) {
        for number in 0..self.groups.len() {
            for member in self.groups[number].members.clone() {
                let callees = self.functions[member].callees.iter();
                let outside = callees.filter(|it| self.functions[*it.0].group != number);
                let costs = outside.map(|(&callee, &count)| self.cost_of_calls(callee, count));
                let child_time = costs.fold(0.0, |sum, (own, children)| sum + own + children);
                self.functions[member].child_time = child_time;
                self.groups[number].time += self.functions[member].counted_time;
                self.groups[number].child_time += child_time;
            }
        }
    }
}
