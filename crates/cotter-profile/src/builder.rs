//! Adding to a profile, in memory that grows with the result alone.

use std::io;

use hashbrown::HashTable;

use crate::contexts::Contexts;
use crate::numbering::position;
use crate::{Call, Function, Image, Line, Numbering, Place, Profile, add_costs, invalid};

/// How many calling contexts a profile keeps, unless the user says otherwise.
pub const DEFAULT_MAX_CONTEXTS: usize = 100_000;

/// How many times its limit the tree may grow to, so that a context has time to prove itself.
const SLACK: usize = 2;

/// A profile that is being made. What is added twice is summed.
#[derive(Clone, Default)]
pub struct Builder {
    profile: Profile,
    max_contexts: usize,
    images: HashTable<u32>,
    files: HashTable<u32>,
    functions: HashTable<u32>,
    places: Numbering<Place>,
    calls: Numbering<(Option<Place>, u32)>,
    contexts: Contexts,
}

impl Builder {
    /// An empty profile of these events.
    pub fn new(events: Vec<String>, settings: String, max_contexts: usize) -> Self {
        let contexts = Contexts::new(events.len());
        let profile = Profile { events, settings, ..Profile::default() };
        Self { profile, max_contexts, contexts, ..Self::default() }
    }

    /// The profile so far, without its contexts.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// The number of an image.
    pub fn image(&mut self, image: Image) -> u32 {
        position(&mut self.images, &mut self.profile.images, image)
    }

    /// The number of a source file.
    pub fn file(&mut self, path: String) -> u32 {
        position(&mut self.files, &mut self.profile.files, path)
    }

    /// The number of a function.
    pub fn function(&mut self, function: Function) -> u32 {
        position(&mut self.functions, &mut self.profile.functions, function)
    }

    /// Adds to what a place has spent.
    pub fn add_place(&mut self, place: Place, costs: &[u64]) {
        let Profile { places, events, .. } = &mut self.profile;
        let row = self.places.number(place);
        places.resize_with(self.places.len(), || (place, vec![0; events.len()]));
        add_costs(&mut places[row as usize].1, costs);
    }

    /// Adds to a [`Call`].
    pub fn add_calls(&mut self, from: Option<Place>, to: u32, count: u64, costs: &[u64]) {
        let Profile { calls, events, .. } = &mut self.profile;
        let new = || Call { from, to, count: 0, costs: vec![0; events.len()] };
        let row = self.calls.number((from, to));
        calls.resize_with(self.calls.len(), new);
        let call = &mut calls[row as usize];
        call.count = call.count.saturating_add(count);
        add_costs(&mut call.costs, costs);
    }

    /// The number of a context, which holds until [`Self::trim`].
    pub fn context(&mut self, parent: Option<u32>, function: Option<u32>) -> u32 {
        self.contexts.number(parent, function)
    }

    /// Adds to a context.
    pub fn add_context(&mut self, context: u32, calls: u64, costs: &[u64]) {
        self.contexts.add(context, calls, costs);
    }

    /// Adds a whole profile, which must count the same things. Functions that it has no counts
    /// for are left out.
    pub fn merge(&mut self, other: &Profile) -> io::Result<()> {
        let describe = |it: &Profile| format!("{} {}", it.events.join(","), it.settings);
        let (own, others) = (describe(&self.profile), describe(other));
        if own != others {
            let (own, others) = (own.trim_end(), others.trim_end());
            return Err(invalid(format!("it counts `{others}`, but the others count `{own}`")));
        }
        self.profile.processes = self.profile.processes.saturating_add(other.processes);
        let mut is_used = vec![false; other.functions.len()];
        let in_calls =
            other.calls.iter().flat_map(|it| [it.from.map(|it| it.function), Some(it.to)]);
        let in_places = other.places.iter().map(|it| Some(it.0.function));
        let used = in_calls.chain(in_places).chain(other.contexts.iter().map(|it| it.function));
        used.flatten().for_each(|it| is_used[it as usize] = true);

        let files: Vec<_> = other.files.iter().map(|it| self.file(it.clone())).collect();
        let line = |it: Option<Line>| it.map(|it| Line { file: files[it.file as usize], ..it });
        let (mut images, mut functions) = (vec![None; other.images.len()], vec![0; is_used.len()]);
        for (index, it) in other.functions.iter().enumerate().filter(|it| is_used[it.0]) {
            let image = *images[it.image as usize]
                .get_or_insert_with(|| self.image(other.images[it.image as usize].clone()));
            functions[index] = self.function(Function { image, line: line(it.line), ..it.clone() });
        }
        let function = |it: u32| functions[it as usize];
        let place = |it: Place| Place { function: function(it.function), line: line(it.line) };
        other.places.iter().for_each(|(it, costs)| self.add_place(place(*it), costs));
        for call in &other.calls {
            self.add_calls(call.from.map(place), function(call.to), call.count, &call.costs);
        }
        let mut contexts: Vec<u32> = Vec::with_capacity(other.contexts.len());
        for it in &other.contexts {
            let parent = it.parent.map(|parent| contexts[parent as usize]);
            let context = self.context(parent, it.function.map(function));
            self.add_context(context, it.calls, &it.costs);
            contexts.push(context);
        }
        self.trim();
        Ok(())
    }

    /// Folds the coldest contexts into their callers, if there are far too many.
    pub fn trim(&mut self) {
        if self.contexts.len() > self.max_contexts.saturating_mul(SLACK) {
            self.contexts.keep_hottest(self.max_contexts * SLACK * 3 / 4);
        }
    }

    /// The result.
    pub fn finish(mut self) -> Profile {
        self.contexts.keep_hottest(self.max_contexts);
        Profile { contexts: self.contexts.to_vec(), ..self.profile }
    }
}
