//! What a profile holds. Its tables refer to each other by position.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

use crate::container::{self, Kind};
use crate::invalid;

const FILE: Kind = Kind { magic: b"COTTERPF", version: 1, name: "profile" };

/// Reports keep a sum of each event for each function.
const MOST_EVENTS: usize = 256;

/// A count for each of a profile's events.
pub type Costs = Vec<u64>;

/// Adds `more` to `sum`, event by event.
#[inline]
pub fn add_costs(sum: &mut [u64], more: &[u64]) {
    sum.iter_mut().zip(more).for_each(|(sum, more)| *sum = sum.saturating_add(*more));
}

/// A program or a library.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Image {
    /// Where it was loaded from.
    pub path: String,
    /// The linker's fingerprint in hexadecimal, if it has one.
    pub build_id: String,
    /// Whether it was executed, as opposed to loaded.
    pub is_program: bool,
}

impl Image {
    /// The last part of its path.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// A line of a source file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Line {
    /// The file.
    pub file: u32,
    /// The line, from 1.
    pub number: u32,
}

/// A function, or another stretch of code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Function {
    /// The image that holds it.
    pub image: u32,
    /// Its mangled name.
    pub name: String,
    /// The address that it was linked for.
    pub address: u64,
    /// Its size in bytes.
    pub size: u64,
    /// Where its first instruction comes from.
    pub line: Option<Line>,
}

/// The code of one function that comes from one line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Place {
    /// The function.
    pub function: u32,
    /// The line, if it is known.
    pub line: Option<Line>,
}

/// The calls of one function from one place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// The calling place. There is none for the start of a thread or of a stack.
    pub from: Option<Place>,
    /// The function.
    pub to: u32,
    /// How many there were.
    pub count: u64,
    /// All that was spent in them. Calls of a function that is already on the stack add nothing,
    /// so the calls of a function add up to its inclusive cost.
    pub costs: Costs,
}

/// A function, reached by one chain of callers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Context {
    /// The caller's context, which comes earlier.
    pub parent: Option<u32>,
    /// The function. `None` stands for all the callees that were too cold to keep.
    pub function: Option<u32>,
    /// How often it was called.
    pub calls: u64,
    /// What was spent in it, without its callees.
    pub costs: Costs,
}

/// Counts of events by place, by call and by calling context.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// What was counted. The first is `instructions`.
    pub events: Vec<String>,
    /// The settings that the counts depend on, such as the shapes of caches.
    pub settings: String,
    /// How many processes it covers.
    pub processes: u64,
    /// The images whose code ran.
    pub images: Vec<Image>,
    /// The paths of source files.
    pub files: Vec<String>,
    /// The functions.
    pub functions: Vec<Function>,
    /// What was spent in each place.
    pub places: Vec<(Place, Costs)>,
    /// The call graph.
    pub calls: Vec<Call>,
    /// The tree of calling contexts.
    pub contexts: Vec<Context>,
}

impl Profile {
    /// Writes it as a file that [`Self::read`] takes.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        FILE.write_header(out)?;
        out.write_all(&container::chunk(0, &container::encode(self), 3)?)
    }

    /// Reads a saved profile, and checks that it is whole.
    pub fn read(mut input: impl Read) -> io::Result<Self> {
        FILE.read_header(&mut input)?;
        let (_, bytes) = container::read_chunk(&mut input)?;
        container::expect_end(input)?;
        let profile: Self = container::decode(&bytes)?;
        match profile.is_consistent() {
            true => Ok(profile),
            false => Err(invalid("the file is corrupt: its tables do not fit together")),
        }
    }

    fn is_consistent(&self) -> bool {
        let function = |it: u32| (it as usize) < self.functions.len();
        let line = |it: Option<Line>| it.is_none_or(|it| (it.file as usize) < self.files.len());
        let place = |it: Place| function(it.function) && line(it.line);
        let costs = |it: &Costs| it.len() == self.events.len();
        (1..=MOST_EVENTS).contains(&self.events.len())
            && self.functions.iter().all(|it| (it.image as usize) < self.images.len())
            && self.functions.iter().all(|it| line(it.line))
            && self.places.iter().all(|it| place(it.0) && costs(&it.1))
            && self.calls.iter().all(|it| it.from.is_none_or(place) && function(it.to))
            && self.calls.iter().all(|it| costs(&it.costs))
            && self.contexts.iter().enumerate().all(|(index, it)| {
                it.parent.is_none_or(|parent| (parent as usize) < index)
                    && it.function.is_none_or(function)
                    && costs(&it.costs)
            })
    }

    pub(crate) fn no_costs(&self) -> Costs {
        vec![0; self.events.len()]
    }

    /// The sum of each event.
    pub fn totals(&self) -> Costs {
        let mut totals = self.no_costs();
        self.places.iter().for_each(|(_, costs)| add_costs(&mut totals, costs));
        totals
    }

    /// A context and its callers, from the innermost outwards.
    pub(crate) fn chain<'a>(&'a self, context: &'a Context) -> impl Iterator<Item = &'a Context> {
        std::iter::successors(Some(context), |it| Some(&self.contexts[it.parent? as usize]))
    }
}
