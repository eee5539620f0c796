//! From a guest address to a fragment: fetch, decode, instrument, lower and install.

use cotter_x86::analysis::Plan;
use cotter_x86::lower::{Body, Course, Fragment, Leg};
use cotter_x86::rseq::{self, Section};
use cotter_x86::slots::Tally;
use cotter_x86::{DecodeError, DecodedTrace, MAX_TRACE_BYTES, Target, Version};

use super::cache::FragmentId;
use super::cache::Record;
use super::space::overlap;
use super::stats::Stat;
use super::tallies::{self, Charge, TALLIES};
use super::{Space, as_tool, engine, lock, standing, supplier};
use crate::api::Requests;
use crate::debugger;
use crate::linux::mapping::PAGE;
use crate::linux::signal::Fault;
use crate::linux::{memory, restartable};
use crate::x86::dialect;

const USUAL_TRACE_BYTES: usize = 160;
const LONGEST_INSTRUCTION: usize = 15;

/// Buffers that each translation reuses.
#[derive(Default)]
pub(super) struct Scratch {
    code: Vec<u8>,
    trace: DecodedTrace,
    requests: Requests,
    charges: Vec<Charge>,
    instruction_tallies: Vec<Tally>,
    plan: Plan,
    pub fragment: Fragment,
    /// The generation of the cache that the compiler's snippets were made for.
    generation: u64,
}

impl Space {
    /// Adds the trace at `target` to the cache, which may start a new generation.
    pub(super) fn translate(&mut self, target: Target) -> Result<FragmentId, Box<Fault>> {
        Stat::TraceNanoseconds.time(|| self.translate_untimed(target))
    }

    fn translate_untimed(&mut self, target: Target) -> Result<FragmentId, Box<Fault>> {
        // Most traces are short, and fetching code that is not in the processor's caches is slow.
        let is_whole = self.decode(target.address, USUAL_TRACE_BYTES).is_ok()
            && self.scratch.trace.range().count() + LONGEST_INSTRUCTION <= USUAL_TRACE_BYTES;
        if !is_whole {
            self.decode(target.address, MAX_TRACE_BYTES)?;
        }
        if rseq::stored_addresses(&self.scratch.trace).next().is_some() {
            self.find_sections();
        }

        self.instrument(target.version, false);
        let scratch = &mut self.scratch;
        let range = scratch.trace.range();
        let sections: Vec<Section> =
            self.sections.iter().filter(|it| overlap(&it.code, &range)).cloned().collect();
        let leg = Leg {
            trace: &scratch.trace,
            version: target.version,
            plan: &scratch.plan,
            tallies: &scratch.instruction_tallies,
            is_volatile: (self.all_is_volatile || !self.regions.is_fixed_code(range))
                && !supplier::exists(),
            sections: &sections,
            blocks: scratch.trace.blocks().len(),
            course: Course::Straight,
            steady_blocks: 0,
        };
        Stat::Traces.add(1);
        Stat::Instructions.add(scratch.trace.instructions().len());
        // A hot path is made from the code in memory.
        let is_profiled =
            sections.is_empty() && engine().settings.hot_threshold != 0 && !supplier::exists();
        let body = Body { legs: &[leg], is_profiled, keeps_traces: true, sum: &tallies::sum };
        Ok(self.cache.install(target, &body, &mut scratch.fragment))
    }

    fn find_sections(&mut self) {
        let found: Vec<_> = rseq::stored_addresses(&self.scratch.trace)
            .filter(|&descriptor| self.regions.get(descriptor).is_some())
            .filter_map(|descriptor| {
                restartable::read_section(descriptor, |it| self.rseq_signatures.contains(&it))
            })
            .filter(|section| self.regions.get(section.code.start).is_some_and(|it| it.executable))
            .collect();
        found.into_iter().for_each(|section| self.add_section(section));
    }

    /// Asks the tool what to add to the decoded trace, and compiles that.
    fn instrument(&mut self, version: Version, is_hot: bool) {
        let scratch = &mut self.scratch;
        scratch.requests.clear();
        standing::copy_within(scratch.trace.range(), &mut scratch.requests);
        as_tool(|| engine().tool.trace(&scratch.trace, version, is_hot, &scratch.requests));
        if debugger::is_active() {
            debugger::instrument(&scratch.trace, version, &scratch.requests);
        }
        if std::mem::replace(&mut scratch.generation, self.cache.generations())
            != self.cache.generations()
        {
            self.compiler.forget_snippets();
        }
        let edits = scratch.requests.edits.get_mut().iter();
        scratch.plan.make(&scratch.trace, version, edits, &mut self.compiler, &self.host);
        self.compiler.take_explanations().iter().for_each(crate::explain::print);
        scratch.assign_tallies();
    }

    /// Asks a tool that [sees hot traces](crate::Tool::SEES_HOT_TRACES) again, and notes its answer.
    pub(super) fn instrument_hot(&mut self, trace: &mut DecodedTrace, record: &mut Record) {
        if engine().tool.sees_hot_traces() {
            std::mem::swap(trace, &mut self.scratch.trace);
            self.instrument(record.target.version, true);
            std::mem::swap(trace, &mut self.scratch.trace);
            record
                .replace(std::mem::take(&mut self.scratch.plan), &self.scratch.instruction_tallies);
        }
    }

    /// Decodes from a copy, so that the trace is of one moment even if the code is changing.
    fn decode(&mut self, address: u64, most: usize) -> Result<(), Box<Fault>> {
        let wanted = address..address.saturating_add(most as u64);
        let mut limit = match self.regions.is_fixed_code(wanted.clone()) {
            true => wanted.end,
            false => self.regions.run_end(wanted, |it| it.executable),
        };
        let code = &mut self.scratch.code;
        code.resize(MAX_TRACE_BYTES, 0);
        let mut end = address;
        if let Some(length) = supplier::fetch(address, &mut code[..most]) {
            end = address.saturating_add(length as u64);
            limit = end;
        }
        while end < limit {
            let next = limit.min((end + 1).next_multiple_of(PAGE));
            let part = &mut code[(end - address) as usize..(next - address) as usize];
            if memory::read_code(end, part).is_err() {
                break;
            }
            end = next;
        }
        match self.scratch.trace.decode(address, &code[..(end - address) as usize], dialect()) {
            Ok(()) => Ok(()),
            Err(DecodeError::Invalid) => Err(Fault::undecodable(address).into()),
            Err(DecodeError::Truncated) if end < limit => Err(Fault::past_end_of_file(end).into()),
            Err(DecodeError::Truncated) => Err(Fault::fetch(end).into()),
        }
    }
}

impl Scratch {
    fn assign_tallies(&mut self) {
        let instructions = self.trace.instructions();
        self.instruction_tallies.clear();
        let additions = self.requests.additions.get_mut();
        if additions.is_empty() {
            return;
        }
        self.instruction_tallies.resize(instructions.len(), 0);
        let mut tallies = lock(&TALLIES);
        additions.sort_by_key(|&(instruction, _)| instruction);
        let mut remaining = instructions.iter().zip(&mut self.instruction_tallies).peekable();
        for group in additions.chunk_by(|a, b| a.0 == b.0) {
            while remaining.next_if(|it| it.0.address() < group[0].0).is_some() {}
            let Some((_, tally)) = remaining.next_if(|it| it.0.address() == group[0].0) else {
                continue;
            };
            self.charges.clear();
            self.charges.extend(group.iter().map(|&(_, charge)| charge));
            *tally = tallies.for_instruction(&self.charges);
        }
    }
}
