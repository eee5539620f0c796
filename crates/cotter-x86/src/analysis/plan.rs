//! From a tool's requests to what happens at each instruction of a trace.

use std::panic::Location;
use std::sync::Arc;

use super::snippet::Wanted;
use super::{
    Action, Argument, Call, Compiler, Destination, Edit, Host, Input, Point, Request, Snippet,
    Update,
};
use crate::instruction::Flow;
use crate::{DecodedTrace, Instruction, Version};

/// A snippet, and the values for its arguments.
#[derive(Clone)]
pub(crate) struct Invocation {
    pub snippet: Arc<Snippet>,
    pub inputs: Vec<Input>,
    pub origin: &'static Location<'static>,
    /// The copy of the call's constant bytes that the code may refer to.
    pub environment: Arc<[u128]>,
    /// The call's arguments, if the snippet is a general one that stands in until the code is hot.
    pub deferred: Option<Box<[Argument]>>,
}

#[derive(Clone)]
pub(crate) enum Step {
    Update(Update),
    Call {
        condition: Option<Box<Invocation>>,
        is_predicated: bool,
        call: Box<Invocation>,
        result: Option<Destination>,
    },
    Jump(Input),
    SwitchVersion(Input, u64, u16),
}

impl Step {
    /// Adds a call to `steps`, as updates if that is all that it does.
    fn add_call(
        condition: Option<Box<Invocation>>,
        is_predicated: bool,
        call: Invocation,
        result: Option<Destination>,
        steps: &mut Vec<Step>,
    ) {
        match call.snippet.updates.as_ref().filter(|_| condition.is_none() && !is_predicated) {
            Some(updates) => steps.extend(updates.iter().copied().map(Self::Update)),
            None => steps.push(Self::Call { condition, is_predicated, call: call.into(), result }),
        }
    }

    pub fn invocations(&self) -> impl Iterator<Item = &Invocation> {
        let both = match self {
            Self::Call { condition, call, .. } => [condition.as_deref(), Some(&**call)],
            _ => [None, None],
        };
        both.into_iter().flatten()
    }

    /// Whether it can see or change the guest's course, so that all counts must be exact at it.
    pub fn may_leave(&self) -> bool {
        matches!(self, Self::Jump(_) | Self::SwitchVersion(..))
            || self.invocations().any(|it| it.snippet.has_context && !it.snippet.escapes.is_empty())
    }

    /// Whether it is a routine that gets nothing of the guest's but its arguments, and changes nothing.
    pub fn sees_only_inputs(&self) -> bool {
        matches!(
            self,
            Self::Update(_) | Self::Call { result: None | Some(Destination::Slot(_)), .. }
        ) && self.invocations().all(|it| !it.snippet.has_context)
    }

    /// Whether it may run while updates that [may drift](Update::may_drift) are early or late.
    pub fn allows_drift(&self, is_after: bool) -> bool {
        !is_after && self.sees_only_inputs()
    }

    pub fn changes_flags(&self) -> bool {
        matches!(self, Self::Call { condition: Some(_), .. })
            || self.invocations().any(|it| it.snippet.changes_flags)
    }

    #[inline]
    pub fn uses(&self, input: Input) -> bool {
        match self {
            Self::Call { is_predicated: true, .. } if input == Input::Executing => true,
            Self::Call { .. } => self.invocations().any(|it| it.inputs.contains(&input)),
            Self::Jump(target) => *target == input,
            Self::Update(_) | Self::SwitchVersion(..) => false,
        }
    }
}

/// What happens at one instruction.
#[derive(Clone, Default)]
pub(crate) struct Steps {
    pub before: Vec<Step>,
    pub after: Vec<Step>,
    pub taken: Vec<Step>,
    pub is_deleted: bool,
    pub splits_repeat: bool,
    /// The index of a memory operand, and the slot that has its new address.
    pub redirects: Vec<(usize, usize)>,
    pub target_version: Option<u16>,
    /// Whether the next instruction is left to a trace of that version.
    pub ends_trace: bool,
}

impl Steps {
    pub fn has_edge_steps(&self) -> bool {
        !self.after.is_empty() || !self.taken.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.before.is_empty() && !self.has_edge_steps()
    }

    pub fn all(&self) -> impl Iterator<Item = &Step> {
        self.before.iter().chain(&self.after).chain(&self.taken)
    }
}

/// All that is added to a trace, compiled.
#[derive(Clone, Default)]
pub struct Plan {
    /// `None` if nothing is. The cache keeps a copy of each plan, so copies share it.
    steps: Option<Arc<Table>>,
}

/// For each instruction.
type Table = [Option<Box<Steps>>];

fn edit(table: &mut Table, index: usize) -> &mut Steps {
    table[index].get_or_insert_default()
}

impl Plan {
    /// The plan that adds nothing.
    pub fn empty() -> &'static Self {
        static EMPTY: Plan = Plan { steps: None };
        &EMPTY
    }

    /// Whether nothing is added.
    pub fn is_empty(&self) -> bool {
        self.steps.is_none()
    }

    pub(crate) fn at(&self, index: usize) -> &Steps {
        static NOTHING: Steps = Steps {
            before: Vec::new(),
            after: Vec::new(),
            taken: Vec::new(),
            is_deleted: false,
            splits_repeat: false,
            redirects: Vec::new(),
            target_version: None,
            ends_trace: false,
        };
        self.steps.as_deref().and_then(|all| all.get(index)?.as_deref()).unwrap_or(&NOTHING)
    }

    /// How many of the `most` instructions after this one come with nothing added before or among them.
    #[inline]
    pub(crate) fn untouched_after(&self, index: usize, most: usize) -> usize {
        let Some(table) = &self.steps else { return most };
        let own = self.at(index);
        let rest = table[index + 1..].iter().take(most).take_while(|it| it.is_none());
        if own.has_edge_steps() || own.is_deleted { 0 } else { rest.count() }
    }

    /// This plan for hot code, with each routine compiled for its own constants.
    pub fn specialised(&self, compiler: &mut Compiler, host: &dyn Host) -> Self {
        let mut plan = self.clone();
        for Steps { before, after, taken, .. } in
            plan.steps.iter_mut().flat_map(Arc::make_mut).flatten().map(|it| &mut **it)
        {
            for steps in [before, after, taken] {
                for step in std::mem::take(steps) {
                    let Step::Call { mut condition, is_predicated, mut call, result } = step else {
                        steps.push(step);
                        continue;
                    };
                    match &mut condition {
                        // The call is rare, and need not be fast.
                        Some(condition) => compiler.specialise(condition, Wanted::Verdict, host),
                        None => compiler.specialise(&mut call, wanted_for(result), host),
                    }
                    Step::add_call(condition, is_predicated, *call, result, steps);
                }
            }
        }
        plan
    }

    /// Replaces this with the plan for `requests`. Those for other addresses are passed over.
    pub fn make<'a>(
        &mut self,
        trace: &DecodedTrace,
        version: Version,
        requests: impl Iterator<Item = &'a Request>,
        compiler: &mut Compiler,
        host: &dyn Host,
    ) {
        let instructions = trace.instructions();
        let locate = |(address, change): &'a Request| {
            Some((instructions.binary_search_by_key(address, Instruction::address).ok()?, change))
        };
        let mut changes = requests.filter_map(locate).peekable();
        self.steps = changes.peek().map(|_| instructions.iter().map(|_| None).collect());
        let Some(table) = self.steps.as_mut().and_then(Arc::get_mut) else { return };
        let mut insertions = Vec::new();
        for (index, change) in changes {
            let block = || {
                trace
                    .blocks()
                    .iter()
                    .find(|block| block.contains(&index))
                    .expect("blocks cover the trace")
            };
            match *change {
                // The calls before the first instruction of a resumed trace have been made.
                Edit::Insert(Point::Before, ..) if index == 0 && version.is_resumed() => {}
                Edit::Insert(Point::Anywhere, ..) if index == 0 && version.is_resumed() => {}
                Edit::Insert(Point::Anywhere, order, ref action) => {
                    let spot =
                        block().clone().find(|&it| instructions[it].kills_flags()).unwrap_or(index);
                    insertions.push((spot, Point::Before, order, action));
                }
                Edit::Insert(point, order, ref action) => {
                    insertions.push((index, point, order, action))
                }
                Edit::Delete => edit(table, index).is_deleted = true,
                Edit::SplitRepeat => edit(table, index).splits_repeat = true,
                Edit::Redirect(operand, slot) => edit(table, index).redirects.push((operand, slot)),
                Edit::TargetVersion(target) => {
                    let last = edit(table, block().end - 1);
                    (last.target_version, last.ends_trace) = (Some(target), true);
                }
                Edit::ExitVersion(target) => {
                    edit(table, block().end - 1).target_version = Some(target)
                }
            }
        }
        let mut inherited = None;
        for block in trace.blocks() {
            inherited =
                table[block.end - 1].as_ref().and_then(|it| it.target_version).or(inherited);
            if inherited.is_some() {
                edit(table, block.end - 1).target_version = inherited;
            }
        }
        insertions.sort_by_key(|&(index, point, order, _)| (index, point, order));
        let mut actions = Vec::new();
        for group in insertions.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let (index, point, ..) = group[0];
            let site = Site {
                instruction: &instructions[index],
                is_repeating: index == 0 && version.is_repeating(),
                taken: None,
            };
            actions.clear();
            actions.extend(group.iter().map(|it| it.3));
            site.add(point, &actions, edit(table, index), &mut |call, resolve, wants| {
                compiler.compile(call, resolve, wants, host)
            });
        }
    }
}

type Compile<'a> = dyn FnMut(&Call, &dyn Fn(Input) -> Input, Wanted) -> Invocation + 'a;

fn wanted_for(result: Option<Destination>) -> Wanted {
    if result.is_some() { Wanted::Result } else { Wanted::Nothing }
}

/// What is known at a point.
#[derive(Clone, Copy)]
struct Site<'a> {
    instruction: &'a Instruction,
    is_repeating: bool,
    taken: Option<bool>,
}

fn calls(action: &Action) -> impl Iterator<Item = &Call> {
    let both = match action {
        Action::Call { condition, call, .. } => [condition.as_ref(), Some(call)],
        _ => [None, None],
    };
    both.into_iter().flatten()
}

impl Site<'_> {
    fn add(self, point: Point, actions: &[&Action], steps: &mut Steps, compile: &mut Compile) {
        let mut on_edge = |taken, actions: &[&Action], steps: &mut Vec<Step>| {
            actions.iter().for_each(|action| Self { taken, ..self }.push(action, steps, compile));
        };
        match point {
            Point::After => on_edge(Some(false), actions, &mut steps.after),
            Point::Taken => on_edge(Some(true), actions, &mut steps.taken),
            Point::Before | Point::Anywhere => {
                let (stay, moved) = actions.split_at(self.first_for_edges(actions, steps));
                on_edge(None, stay, &mut steps.before);
                if !moved.is_empty() {
                    on_edge(Some(false), moved, &mut steps.after);
                    on_edge(Some(true), moved, &mut steps.taken);
                }
            }
        }
    }

    /// A call that asks which way a branch goes can move onto its edges, where that is a constant,
    /// if neither it nor any later one could tell.
    fn first_for_edges(&self, actions: &[&Action], steps: &Steps) -> usize {
        let has = |action: &Action, is_it: fn(&Argument) -> bool| {
            calls(action).any(|call| call.arguments.iter().any(is_it))
        };
        let asks = |action: &&Action| has(action, |it| *it == Argument::Value(Input::Taken));
        let can_move = |action: &&Action| {
            matches!(
                action,
                Action::Update(_) | Action::Call { result: None | Some(Destination::Slot(_)), .. }
            ) && !has(action, |it| matches!(it, Argument::Context(_)))
        };
        let first = (self.instruction.flow == Flow::Conditional && !steps.is_deleted)
            .then(|| actions.iter().position(asks));
        first
            .flatten()
            .filter(|&first| actions[first..].iter().all(can_move))
            .unwrap_or(actions.len())
    }

    fn resolve(&self, input: Input) -> Input {
        let instruction = self.instruction;
        let known = match input {
            Input::Address(address) => address.constant(),
            Input::Target => instruction.direct_target(),
            Input::Taken if instruction.is_conditional_jump() => self.taken.map(u64::from),
            Input::Taken => Some(instruction.is_branch().into()),
            Input::Executing if self.is_repeating || !instruction.is_predicated() => Some(1),
            Input::FirstIteration if self.is_repeating || !instruction.is_repeated() => Some(0),
            Input::FirstIteration => return Input::Executing,
            _ => None,
        };
        known.map_or(input, Input::Constant)
    }

    fn push(&self, action: &Action, steps: &mut Vec<Step>, compile: &mut Compile) {
        let resolve = |input| self.resolve(input);
        match *action {
            Action::Update(update) => steps.push(Step::Update(update)),
            Action::Jump(target) => steps.push(Step::Jump(resolve(target))),
            Action::SwitchVersion(input, value, version) => {
                steps.push(Step::SwitchVersion(input, value, version))
            }
            Action::Call { ref condition, is_predicated, ref call, result } => {
                let condition = condition
                    .as_ref()
                    .map(|condition| compile(condition, &resolve, Wanted::Verdict).into());
                let is_predicated = is_predicated && resolve(Input::Executing) == Input::Executing;
                let call = compile(call, &resolve, wanted_for(result));
                Step::add_call(condition, is_predicated, call, result, steps);
            }
        }
    }
}
