//! Finding symbols and routines by name.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use crate::name::SourceName;
use crate::{Image, Routine, Symbol};

/// The hash of each symbol's name, with the symbol's position, in order.
pub struct NameIndex(Vec<(u64, usize)>);

impl NameIndex {
    fn new(symbols: &[Symbol]) -> Self {
        let hashes = symbols.iter().map(|symbol| FxBuildHasher.hash_one(symbol.name()));
        let mut entries: Vec<_> = hashes.zip(0..).collect();
        entries.sort_unstable();
        Self(entries)
    }

    fn candidates(&self, name: &str) -> impl Iterator<Item = usize> {
        let wanted = FxBuildHasher.hash_one(name);
        let rest = &self.0[self.0.partition_point(|&(hash, _)| hash < wanted)..];
        rest.iter().take_while(move |&&(hash, _)| hash == wanted).map(|&(_, position)| position)
    }
}

impl Image {
    /// The symbol with this mangled name, perhaps followed by `@VERSION`, or else with this
    /// demangled name, with or without parameters.
    ///
    /// Among several, the default version wins, then the best binding, then the lowest address.
    pub fn symbol_named(&self, name: &str) -> Option<&Symbol> {
        self.best_symbol(name, |_| true)
    }

    /// The routine with this name among its aliases, by the rules of [`Self::symbol_named`].
    ///
    /// The name of an IFUNC gives its resolver. A PLT entry needs its `@plt`.
    pub fn routine_named(&self, name: &str) -> Option<&Routine> {
        let started_by = |symbol: &Symbol| {
            let routine = self.routine_at(symbol.address())?;
            (routine.address() == symbol.address()).then_some(routine)
        };
        if let Some(symbol) = self.best_symbol(name, |symbol| started_by(symbol).is_some()) {
            return started_by(symbol);
        }
        let source_name = SourceName::new(name);
        self.routines().iter().find(|routine| {
            routine.made_up_name().is_some_and(|own| *own.raw == *name || source_name.matches(own))
        })
    }

    /// The symbol with just this mangled name. Unlike [`Self::symbol_named`], it is quick to find none.
    pub fn symbol_with_mangled_name(&self, name: &str) -> Option<&Symbol> {
        self.with_mangled_name(name).min_by_key(rank)
    }

    fn with_mangled_name(&self, name: &str) -> impl Iterator<Item = &Symbol> {
        let symbols = self.symbols();
        let index = self.lazy.names.get_or_init(|| NameIndex::new(symbols));
        index
            .candidates(name)
            .map(|position| &symbols[position])
            .filter(move |it| it.name() == name)
    }

    fn best_symbol(&self, name: &str, accept: impl Fn(&Symbol) -> bool) -> Option<&Symbol> {
        let exact = |name: &str, version: Option<&str>| {
            self.with_mangled_name(name)
                .filter(|symbol| {
                    accept(symbol) && (version.is_none() || symbol.version() == version)
                })
                .min_by_key(rank)
        };
        let versioned = || {
            let (name, version) = name.split_once('@')?;
            exact(name, Some(version.trim_start_matches('@')))
        };
        exact(name, None).or_else(versioned).or_else(|| {
            let name = SourceName::new(name);
            self.symbols().iter().filter(|s| name.matches(&s.name) && accept(s)).min_by_key(rank)
        })
    }
}

fn rank(symbol: &&Symbol) -> impl Ord + use<> {
    (!symbol.is_default_version(), symbol.binding(), symbol.address())
}
