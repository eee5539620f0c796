//! A profile in the forms that people and other programs read.

mod callgrind;
mod diff;
mod gmon;
mod html;
mod json;
mod pprof;
mod text;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};

use clap::builder::{OsStringValueParser, TypedValueParser};

pub use diff::write_diff;

use crate::{Costs, Image, Profile, add_costs, invalid, printable};

/// The name of the context that stands for callees that were too cold to keep.
const COLD: &str = "(cold callees)";

/// The form of a report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A flat profile, the hottest lines and a call graph
    #[default]
    Text,
    /// Everything, for scripts
    Json,
    /// One image, for gprof
    Gmon,
    /// For KCachegrind and callgrind_annotate
    Callgrind,
    /// For pprof
    Pprof,
    /// Stacks, for flame graph tools
    Folded,
    /// One page with a flame graph, a function table and annotated source
    Html,
    /// A saved profile, to keep a sum
    Profile,
}

/// What a report shows.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Options {
    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,

    /// The event to sort by, or to write where only one fits [default: instructions]
    #[arg(long, value_name = "NAME")]
    pub event: Option<String>,

    /// The image that a gmon file describes, by path or file name [default: the program]
    #[arg(long, value_name = "NAME", value_parser = OsStringValueParser::new().map(as_saved))]
    pub image: Option<String>,

    /// How many functions and lines a text shows; 0 for all
    #[arg(long, value_name = "N", default_value_t = 30)]
    pub top: usize,
}

/// A profile holds its paths as text.
fn as_saved(path: OsString) -> String {
    path.to_string_lossy().into()
}

impl Options {
    fn rows(&self) -> usize {
        if self.top == 0 { usize::MAX } else { self.top }
    }
}

/// The sums for one function.
#[derive(Clone)]
struct Sums {
    pub calls: u64,
    pub own: Costs,
    pub inclusive: Costs,
}

/// A profile with its sums, seen by one of its events.
pub struct View<'a> {
    profile: &'a Profile,
    event: usize,
    functions: Vec<Sums>,
    totals: Costs,
    names: Vec<OnceCell<String>>,
}

impl<'a> View<'a> {
    /// Fails if the profile does not count `event`.
    pub fn new(profile: &'a Profile, event: Option<&str>) -> io::Result<Self> {
        let event = event.map_or(Ok(0), |name| {
            profile.events.iter().position(|it| it == name).ok_or_else(|| {
                let known = profile.events.join(", ");
                invalid(format!("the profile has no event `{name}`; it has {known}"))
            })
        })?;
        let nothing = Sums { calls: 0, own: profile.no_costs(), inclusive: profile.no_costs() };
        let mut functions = vec![nothing; profile.functions.len()];
        for (place, costs) in &profile.places {
            add_costs(&mut functions[place.function as usize].own, costs);
        }
        for call in &profile.calls {
            let sums = &mut functions[call.to as usize];
            sums.calls = sums.calls.saturating_add(call.count);
            add_costs(&mut sums.inclusive, &call.costs);
        }
        let names = vec![OnceCell::new(); functions.len()];
        Ok(Self { profile, event, functions, totals: profile.totals(), names })
    }

    /// Writes the report that `options` asks for.
    pub fn write(&self, options: &Options, out: &mut impl Write) -> io::Result<()> {
        match options.format {
            Format::Text => text::write(self, options.rows(), out),
            Format::Json => json::write(self, out),
            Format::Gmon => gmon::write(self, options.image.as_deref(), out),
            Format::Callgrind => callgrind::write(self, out),
            Format::Pprof => pprof::write(self, out),
            Format::Folded => self.write_folded(out),
            Format::Html => html::write(self, out),
            Format::Profile => self.profile.write(out),
        }
    }

    fn name(&self, function: u32) -> &str {
        self.names[function as usize].get_or_init(|| {
            let mangled = &self.profile.functions[function as usize].name;
            printable(&cotter_image::demangle(mangled)).into_owned()
        })
    }

    fn image(&self, function: u32) -> &'a Image {
        &self.profile.images[self.profile.functions[function as usize].image as usize]
    }

    fn file(&self, file: u32) -> Cow<'a, str> {
        printable(&self.profile.files[file as usize])
    }

    /// The functions, from the highest count down.
    fn ranked(&self, costs: fn(&Sums) -> &Costs) -> Vec<u32> {
        let mut order = Vec::from_iter(0..self.functions.len() as u32);
        order.sort_by_key(|&it| {
            let name = &self.profile.functions[it as usize].name;
            (Reverse(costs(&self.functions[it as usize])[self.event]), name)
        });
        order
    }

    /// The count and the costs of the calls between each caller and callee.
    fn arcs(&self) -> BTreeMap<(u32, u32), (u64, Costs)> {
        let mut arcs = BTreeMap::new();
        for call in &self.profile.calls {
            let Some(from) = call.from else { continue };
            let arc =
                arcs.entry((from.function, call.to)).or_insert((0u64, self.profile.no_costs()));
            arc.0 = arc.0.saturating_add(call.count);
            add_costs(&mut arc.1, &call.costs);
        }
        arcs
    }

    fn write_folded(&self, out: &mut impl Write) -> io::Result<()> {
        let names = (0..self.functions.len() as u32).map(|it| self.name(it).replace(';', ":"));
        let names: Vec<_> = names.collect();
        for context in self.profile.contexts.iter().filter(|it| it.costs[self.event] > 0) {
            let chain = self.profile.chain(context);
            let mut stack: Vec<_> =
                chain.map(|it| it.function.map_or(COLD, |it| &names[it as usize])).collect();
            stack.reverse();
            writeln!(out, "{} {}", stack.join(";"), context.costs[self.event])?;
        }
        Ok(())
    }
}
