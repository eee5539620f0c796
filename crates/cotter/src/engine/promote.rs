//! The second tier: choosing a hot path through recorded traces, and translating it as one.
//!
//! Each trace keeps what the tool added to it, and so does the path, unless the tool asks to see it again.

use std::any::TypeId;

use cotter_x86::lower::{Body, Course, Leg};
use cotter_x86::{DecodedTrace, Instruction, Target, Version};

use super::cache::{Contents, FragmentId, Generation, Record};
use super::{Space, engine, tallies};
use crate::linux::memory;
use crate::x86::dialect;

const LONGEST_PATH: usize = 400;
/// Of the instructions that following one call adds.
const LONGEST_CALLEE: usize = 120;
const DEEPEST_CALLS: usize = 4;
/// A call is followed only if its return is at least this likely to be on the path.
const LIKELY_RETURN: f32 = 0.7;
/// A path ends once it is less likely than this to get so far.
const LIKELY_END: f32 = 0.15;
/// The share of an indirect branch's runs that makes a target worth testing for.
const USUAL: f32 = 0.8;
const STEADY: f32 = 0.9;

/// A trace on the path.
struct Part {
    fragment: FragmentId,
    record: Record,
    trace: DecodedTrace,
    blocks: usize,
    course: Course,
    steady_blocks: u8,
}

impl Part {
    fn leg(&self) -> Leg<'_> {
        Leg {
            trace: &self.trace,
            version: self.record.target.version,
            plan: self.record.plan(),
            tallies: self.record.tallies(),
            is_volatile: self.record.is_volatile(),
            sections: &[],
            blocks: self.blocks,
            course: self.course,
            steady_blocks: self.steady_blocks,
        }
    }

    fn last(&self) -> &Instruction {
        &self.trace.instructions()[self.trace.blocks()[self.blocks - 1].end - 1]
    }

    /// Cuts it after its first branch that is mostly taken. Returns whether there was one, and how
    /// likely control is to get through.
    fn choose_blocks(&mut self) -> (bool, f32) {
        let mut likelihood = 1.0;
        for block in 0..self.trace.blocks().len() {
            self.blocks = block + 1;
            if self.last().is_conditional_jump() {
                let falls =
                    (self.record.count(block + 1) / self.record.count(block).max(1.0)).min(1.0);
                let stays = falls.max(1.0 - falls);
                likelihood *= stays;
                self.steady_blocks |= u8::from(stays >= STEADY) << block;
                if falls < 0.5 && self.leg().can_continue(block, true) {
                    return (true, likelihood);
                }
            }
        }
        (false, likelihood)
    }

    /// The target that its indirect branch mostly has.
    fn usual_target(&self) -> Option<u64> {
        let ((target, lead), runs) = (self.record.favourite(), self.record.count(self.blocks - 1));
        (lead > 0.0 && (lead + runs) / 2.0 >= USUAL * runs).then_some(target)
    }
}

struct Chooser<'a> {
    space: &'a mut Space,
    contents: &'a Contents,
    parts: Vec<Part>,
}

impl Chooser<'_> {
    fn length_from(&self, first: usize) -> usize {
        self.parts[first..].iter().map(|part| part.trace.blocks()[part.blocks - 1].end).sum()
    }

    fn part(&mut self, target: Target) -> Option<Part> {
        let (fragment, mut record) = self.contents.record(target)?;
        let mut code = [0; cotter_x86::MAX_TRACE_BYTES];
        let code = &mut code[..record.length()];
        memory::read_code(target.address, code).ok()?;
        let mut trace = DecodedTrace::default();
        trace.decode(target.address, code, dialect()).ok().filter(|()| record.is_current(code))?;
        self.space.instrument_hot(&mut trace, &mut record);
        Some(Part {
            fragment,
            record,
            trace,
            blocks: 0,
            course: Course::Straight,
            steady_blocks: 0,
        })
    }

    /// Adds the likeliest way on from `target`. Within a followed call, `depth` is not zero, and the
    /// result is how likely its return is, if the path has come to that.
    fn extend(&mut self, mut target: Target, depth: usize) -> Option<f32> {
        let first = self.parts.len();
        let (longest, least) =
            if depth == 0 { (LONGEST_PATH, LIKELY_END) } else { (LONGEST_CALLEE, LIKELY_RETURN) };
        let mut likelihood = 1.0;
        loop {
            let is_loop = self.parts[first..].iter().any(|part| part.record.target == target);
            // Joining a path that exists already keeps the code small.
            let joins = depth == 0 && self.parts.len() > first && self.is_worth_sharing(target);
            if is_loop || joins || likelihood < least || self.length_from(first) > longest {
                return None;
            }
            let mut part = self.part(target)?;
            let (is_taken, through) = part.choose_blocks();
            likelihood *= through;
            let last = *part.last();
            let can_continue =
                part.leg().can_continue(part.blocks - 1, is_taken || !last.falls_through());
            let destination = last.direct_target().or_else(|| {
                (last.is_branch() && !last.is_return() && can_continue)
                    .then(|| part.usual_target())?
            });
            self.parts.push(part);
            let index = self.parts.len() - 1;
            let at = |address| Target { address, version: Version::new(target.version.number()) };
            (self.parts[index].course, target) = match destination {
                _ if !can_continue => return None,
                _ if last.is_return() => {
                    return Some(likelihood).filter(|&it| depth > 0 && it >= least);
                }
                _ if last.is_call() && !last.only_pushes_address() => {
                    match destination.and_then(|callee| self.follow_call(at(callee), depth)) {
                        Some(returns) => {
                            likelihood *= returns;
                            (Course::Follow, at(last.end()))
                        }
                        None => (
                            Course::Return(destination.filter(|_| last.direct_target().is_none())),
                            at(last.end()),
                        ),
                    }
                }
                Some(address) if is_taken || !last.falls_through() => (Course::Follow, at(address)),
                _ if last.falls_through() => (Course::Straight, at(last.end())),
                _ => return None,
            };
            if !last.is_conditional_jump() {
                self.parts[index].steady_blocks |= 1 << (self.parts[index].blocks - 1);
            }
        }
    }

    /// A path that starts with a return or an indirect branch is better copied than jumped to.
    fn is_worth_sharing(&self, target: Target) -> bool {
        self.contents.promoted_size(target).is_some_and(|size| size > 160)
    }

    fn follow_call(&mut self, callee: Target, depth: usize) -> Option<f32> {
        let before = self.parts.len();
        let returns = (depth < DEEPEST_CALLS).then(|| self.extend(callee, depth + 1)).flatten();
        match (returns, self.parts.last_mut()) {
            (Some(_), Some(last)) => {
                last.course = Course::Follow;
                last.steady_blocks |= 1 << (last.blocks - 1);
            }
            _ => self.parts.truncate(before),
        }
        returns
    }

    /// The last part has nothing to follow into. If it is a followed return, its call is not followed
    /// after all.
    fn close(&mut self) {
        let mut open_calls = 0;
        while let Some(last) = self.parts.last_mut() {
            if last.course == Course::Follow && last.last().is_return() {
                open_calls += 1;
            } else if last.course == Course::Follow
                && last.last().is_call()
                && !last.last().only_pushes_address()
                && open_calls > 0
            {
                open_calls -= 1;
            }
            if open_calls == 0 {
                if !matches!(last.course, Course::Return(_)) {
                    // The rest of the trace comes next, although the branch that cut it is mostly taken.
                    last.steady_blocks &= !(1 << (last.blocks - 1));
                    (last.course, last.blocks) = (Course::Straight, last.trace.blocks().len());
                }
                return;
            }
            self.parts.pop();
        }
    }
}

impl Space {
    /// Replaces a hot trace with a path that starts there.
    pub(super) fn promote(&mut self, generation: &Generation, trace: FragmentId) {
        let mut contents = generation.contents();
        let Some(start) = contents.promotable(trace).filter(|_| self.cache.is_current(generation))
        else {
            return;
        };
        let mut chooser = Chooser { space: self, contents: &contents, parts: Vec::new() };
        chooser.extend(start, 0);
        chooser.close();
        let parts = chooser.parts;
        // The thread goes on through these once more, and they must not all start paths of their own.
        parts.iter().for_each(|part| contents.cool_down(part.fragment));
        drop(contents);
        if parts.is_empty() {
            return;
        }
        super::stats::Stat::Paths.add(1);
        let specialise =
            |part: &Part| part.record.plan().specialised(&mut self.compiler, &self.host);
        let plans: Vec<_> = parts.iter().map(specialise).collect();
        let legs: Vec<_> =
            parts.iter().zip(&plans).map(|(part, plan)| Leg { plan, ..part.leg() }).collect();
        let body = Body {
            legs: &legs,
            is_profiled: false,
            keeps_traces: engine().tool.tool_type() != TypeId::of::<()>(),
            sum: &tallies::sum,
        };
        let sources: Vec<_> = parts.iter().map(|part| part.fragment).collect();
        self.cache.install_path(start, &body, &sources, &mut self.scratch.fragment);
    }
}
