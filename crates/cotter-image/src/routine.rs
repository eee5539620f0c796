//! Routines: the named pieces into which an image's code is divided.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::name::Name;
use crate::{Image, Symbol, partition};

/// How a routine is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoutineKind {
    /// It has a symbol.
    Function,
    /// It has an IFUNC symbol, so it returns the address of the function that callers get.
    IfuncResolver,
    /// A stub that jumps through the GOT, named like `write@plt`.
    PltEntry,
    /// Only `.eh_frame` describes it. It is named after its unbiased address: `unnamed_1a40`.
    Unnamed,
    /// Code that nothing describes, named after its section.
    Gap,
}

/// A function, or another stretch of code.
#[derive(Clone)]
pub struct Routine {
    pub(crate) range: Range<u64>,
    pub(crate) size: u64,
    pub(crate) kind: RoutineKind,
    pub(crate) naming: Naming,
}

#[derive(Clone)]
pub(crate) enum Naming {
    /// Positions in the image's symbols; at least one.
    Symbols(Arc<[Symbol]>, Range<usize>),
    MadeUp(Name),
}

impl Routine {
    /// Its best name, mangled.
    pub fn name(&self) -> &str {
        &self.best_name().raw
    }

    /// Its best name as [`demangle`](crate::demangle) gives it.
    pub fn demangled(&self) -> &str {
        self.best_name().demangled()
    }

    /// Each of its names once, from [the best](Self::name) to the worst.
    pub fn aliases(&self) -> impl Iterator<Item = &str> {
        let mut seen = rustc_hash::FxHashSet::default();
        let names = [self.name()].into_iter().chain(self.symbols().iter().map(Symbol::name));
        names.filter(move |&name| seen.insert(name))
    }

    /// Whether `name` is one of its aliases, or its demangled name with or without parameters.
    pub fn is_named(&self, name: &str) -> bool {
        self.aliases().any(|alias| alias == name)
            || self.demangled() == name
            || crate::demangle_without_parameters(self.name()) == name
    }

    /// The symbols that name it, best first. There are none if its name is made up.
    pub fn symbols(&self) -> &[Symbol] {
        match &self.naming {
            Naming::Symbols(all, positions) => &all[positions.clone()],
            Naming::MadeUp(_) => &[],
        }
    }

    /// Its first address.
    pub fn address(&self) -> u64 {
        self.range.start
    }

    /// Its addresses, with the padding that follows it.
    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    /// Its size without that padding, where the file tells them apart.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// How it is known.
    pub fn kind(&self) -> RoutineKind {
        self.kind
    }

    pub(crate) fn made_up_name(&self) -> Option<&Name> {
        self.symbols().is_empty().then(|| self.best_name())
    }

    fn best_name(&self) -> &Name {
        match &self.naming {
            Naming::Symbols(all, positions) => &all[positions.start].name,
            Naming::MadeUp(name) => name,
        }
    }
}

impl fmt::Debug for Routine {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Range { start, end } = self.range;
        write!(formatter, "{} ({:?}) at {start:#x}..{end:#x}", self.name(), self.kind)
    }
}

impl Image {
    /// The routines by address. They cover the executable sections, or the executable segments of
    /// a file that has no sections, and do not overlap.
    pub fn routines(&self) -> &[Routine] {
        self.lazy.routines.get_or_init(|| {
            let routines = partition::routines(self);
            self.data.release();
            routines
        })
    }

    /// The routine that holds `address`.
    pub fn routine_at(&self, address: u64) -> Option<&Routine> {
        let routines = self.routines();
        let position = routines.partition_point(|routine| routine.range.end <= address);
        routines.get(position).filter(|routine| routine.range.contains(&address))
    }
}
