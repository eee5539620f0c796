//! Compiling each routine once for each set of constants, and no more often than pays.

use std::borrow::Cow;
use std::panic::Location;
use std::sync::Arc;

use iced_x86::InstructionInfoFactory;
use rustc_hash::{FxHashMap, FxHashSet};

use super::explore::Explorer;
use super::host::HostCode;
use super::ir::Needs;
use super::snippet::Wanted;
use super::value::{State, Value};
use super::{Argument, Call, Host, Input, Invocation, Obstacle, Snippet};

/// After this many large or useless forms of a function, fewer of its arguments count as constant.
const PATIENCE: u32 = 4;
/// After this many forms of any kind the same holds, but only until a site is hot.
const COLD_BUILDS: u32 = 64;

/// Beyond this many snippets, those that no code refers to are forgotten.
const REMEMBERED: usize = 768;

#[derive(Clone, Copy, Default)]
struct History {
    cold_builds: u32,
    /// Of any form that has had its constants.
    fewest_escapes: Option<usize>,
    disappointments: u32,
}

/// What became of a routine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Treatment {
    /// It does nothing.
    Removed,
    /// It only adds constants to memory, and the additions of a block are merged.
    Merged,
    /// Each site has a copy, of this many instructions.
    Inlined(usize),
    /// The sites jump to one copy, of this many instructions.
    Shared(usize),
    /// It runs as it is, with the host's whole state.
    Called,
}

/// What the compiler did with a routine, for its author.
pub struct Explanation {
    /// The routine's address.
    pub function: u64,
    /// Where the tool asked for the call.
    pub origin: &'static Location<'static>,
    /// What became of it.
    pub treatment: Treatment,
    /// The instructions that force a full call when they are reached.
    pub obstacles: Vec<(u64, String, Obstacle)>,
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    function: u64,
    /// The environment's address, which differs between calls that are alike, is left as junk.
    arguments: Vec<Value>,
    environment: Arc<[u128]>,
    wanted: Wanted,
    is_general: bool,
}

/// The compiler, with what it has learnt.
pub struct Compiler {
    inlines: bool,
    code: HostCode,
    facts: InstructionInfoFactory,
    snippets: FxHashMap<Key, Arc<Snippet>>,
    /// Saves an allocation for each key that is only looked up.
    spare_arguments: Vec<Value>,
    /// How many were left when some were last forgotten.
    survivors: usize,
    history: FxHashMap<u64, History>,
    /// What has been explained, if explanations are wanted.
    explained: Option<FxHashSet<(u64, std::mem::Discriminant<Treatment>)>>,
    explanations: Vec<Explanation>,
}

impl Compiler {
    /// Unless it `inlines`, every routine gets a full call.
    pub fn new(inlines: bool, explains: bool) -> Self {
        Self {
            inlines,
            code: HostCode::default(),
            facts: InstructionInfoFactory::new(),
            snippets: FxHashMap::default(),
            spare_arguments: Vec::new(),
            survivors: 0,
            history: FxHashMap::default(),
            explained: explains.then(FxHashSet::default),
            explanations: Vec::new(),
        }
    }

    /// Frees the snippets that no code uses any more.
    pub fn forget_snippets(&mut self) {
        self.snippets.clear();
        self.survivors = 0;
    }

    /// What is new since the last call.
    pub fn take_explanations(&mut self) -> Vec<Explanation> {
        std::mem::take(&mut self.explanations)
    }

    /// Whether the call has any way through it that does not escape.
    pub fn can_inline(&mut self, call: &Call, host: &dyn Host) -> bool {
        !self.compile(call, |input| input, Wanted::Result, host).snippet.always_escapes()
    }

    /// `resolve` turns an input into a constant where the site allows.
    pub(super) fn compile(
        &mut self,
        call: &Call,
        resolve: impl Fn(Input) -> Input,
        wanted: Wanted,
        host: &dyn Host,
    ) -> Invocation {
        let resolved = |argument: &Argument| match *argument {
            Argument::Value(input) => Argument::Value(resolve(input)),
            other => other,
        };
        let call = if call.arguments.iter().all(|it| resolved(it) == *it) {
            Cow::Borrowed(call)
        } else {
            let arguments = call.arguments.iter().map(resolved).collect();
            Cow::Owned(Call { arguments, environment: Arc::clone(&call.environment), ..*call })
        };
        let history = self.history.get(&call.function).copied().unwrap_or_default();
        let generality = history.cold_builds / COLD_BUILDS;
        if generality > self.generality(&call) {
            let general = self.cold_invocation(&call, generality, wanted, host);
            // Without its constants, a routine may have to take a full call each time.
            let snippet = &general.snippet;
            if snippet.escapes.len() <= history.fewest_escapes.unwrap_or(0)
                && !snippet.always_escapes()
                && !snippet.is_large()
            {
                return Invocation { deferred: Some(call.arguments[..].into()), ..general };
            }
        }
        self.cold_invocation(&call, self.generality(&call), wanted, host)
    }

    fn cold_invocation(
        &mut self,
        call: &Call,
        generality: u32,
        wanted: Wanted,
        host: &dyn Host,
    ) -> Invocation {
        let (invocation, is_new) = self.invocation(call, generality, wanted, host);
        if is_new {
            self.history.entry(call.function).or_default().cold_builds += 1;
        }
        invocation
    }

    pub(super) fn specialise(&mut self, it: &mut Invocation, wanted: Wanted, host: &dyn Host) {
        if let Some(arguments) = it.deferred.take() {
            let (function, environment) = (it.snippet.function, Arc::clone(&it.environment));
            let call =
                Call { function, arguments: arguments.into(), environment, origin: it.origin };
            *it = self.invocation(&call, self.generality(&call), wanted, host).0;
        }
    }

    /// From 1, constant arguments are passed and not folded. From 2, so is the environment.
    fn generality(&self, call: &Call) -> u32 {
        let earned = self.history.get(&call.function).map_or(0, |it| it.disappointments / PATIENCE);
        if self.inlines { earned } else { 2 }
    }

    /// Also says whether the snippet had to be built.
    fn invocation(
        &mut self,
        call: &Call,
        generality: u32,
        wanted: Wanted,
        host: &dyn Host,
    ) -> (Invocation, bool) {
        let environment = Input::Constant(call.environment.as_ptr() as u64);
        let classify = |argument: &Argument| match *argument {
            Argument::Value(input @ Input::Constant(value)) if generality == 0 => {
                (Value::Constant(value), input)
            }
            Argument::Value(input) => (Value::Unknown, input),
            Argument::Environment => {
                (if generality < 2 { Value::Junk } else { Value::Unknown }, environment)
            }
            Argument::State => (Value::State(0), environment),
            Argument::Context(offset) => (Value::Context(offset as i32), environment),
        };
        let mut arguments = std::mem::take(&mut self.spare_arguments);
        arguments.clear();
        arguments.extend(call.arguments.iter().map(|it| classify(it).0));
        let constant_bytes =
            if generality < 2 { Arc::clone(&call.environment) } else { Arc::default() };
        let key = Key {
            function: call.function,
            arguments,
            environment: constant_bytes,
            wanted,
            is_general: generality > 0,
        };
        let known = self.snippets.get(&key).cloned();
        let is_new = known.is_none();
        let snippet = if let Some(snippet) = known {
            self.spare_arguments = key.arguments;
            snippet
        } else {
            let snippet = Arc::new(self.build(&key, host));
            let history = self.history.entry(call.function).or_default();
            history.disappointments += u32::from(snippet.is_large() || snippet.always_escapes());
            if generality == 0 {
                let fewest = history.fewest_escapes.get_or_insert(usize::MAX);
                *fewest = snippet.escapes.len().min(*fewest);
            }
            self.explain(call, &snippet, host);
            self.remember(key, Arc::clone(&snippet));
            snippet
        };
        // Updates have no use for inputs.
        let used = if snippet.updates.is_some() { &[] } else { &call.arguments[..] };
        let inputs = used.iter().map(|it| classify(it).1).collect();
        let environment =
            Arc::clone(if generality < 2 { &snippet.environment } else { &call.environment });
        (Invocation { snippet, inputs, origin: call.origin, environment, deferred: None }, is_new)
    }

    /// Most forms for a hot site's own constants are used once, and copied into its code.
    fn remember(&mut self, key: Key, snippet: Arc<Snippet>) {
        if self.snippets.len() >= REMEMBERED.max(2 * self.survivors) {
            self.snippets.retain(|_, it| Arc::strong_count(it) > 1 || it.is_shared());
            self.survivors = self.snippets.len();
        }
        self.snippets.insert(key, snippet);
    }

    fn build(&mut self, key: &Key, host: &dyn Host) -> Snippet {
        let environment = Value::Constant(key.environment.as_ptr() as u64);
        let arguments: Vec<_> = key
            .arguments
            .iter()
            .map(|&it| if it == Value::Junk { environment } else { it })
            .collect();
        let first = (!self.inlines).then_some(Obstacle::Disabled);
        let mut attempt = |wanted, obstacle| {
            let explorer = Explorer {
                host,
                code: &mut self.code,
                facts: &mut self.facts,
                environment: &key.environment,
                seeks_verdict: wanted == Wanted::Verdict,
                anchor: None,
                state: State::at_entry(),
                ops: Vec::new(),
                needs: Needs::default(),
            };
            let graph = explorer.explore(key.function, &arguments, obstacle);
            let is_general = key.is_general && wanted != Wanted::Verdict;
            Snippet::new(graph, &arguments, wanted, is_general, Arc::clone(&key.environment))
        };
        let wanted = match key.wanted {
            Wanted::Verdict => match attempt(Wanted::Verdict, first) {
                Some(snippet) if snippet.is_self_contained() => return snippet,
                _ => Wanted::Result,
            },
            other => other,
        };
        let plain = attempt(wanted, first).or_else(|| attempt(wanted, Some(Obstacle::Size)));
        plain.expect("a full call is small")
    }

    fn explain(&mut self, call: &Call, snippet: &Snippet, host: &dyn Host) {
        let treatment = match &snippet.updates {
            Some(updates) if updates.is_empty() => Treatment::Removed,
            Some(_) => Treatment::Merged,
            None if snippet.always_escapes() => Treatment::Called,
            None if snippet.is_shared() => Treatment::Shared(snippet.size),
            None => Treatment::Inlined(snippet.size),
        };
        let kind = (call.function, std::mem::discriminant(&treatment));
        if self.explained.as_mut().is_some_and(|explained| explained.insert(kind)) {
            let mut obstacles: Vec<_> =
                snippet.escapes.iter().map(|escape| escape.obstacle).collect();
            obstacles.sort_by_key(|obstacle| obstacle.0);
            obstacles.dedup();
            let mut text = |address| {
                self.code.at(address, host).map(|it| crate::inspect::disassemble(&it.raw))
            };
            let obstacles = obstacles
                .into_iter()
                .map(|(at, why)| (at, text(at).unwrap_or_default(), why))
                .collect();
            self.explanations.push(Explanation {
                function: call.function,
                origin: call.origin,
                treatment,
                obstacles,
            });
        }
    }
}
