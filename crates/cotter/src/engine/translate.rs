//! From a guest address to a fragment: fetch, decode, instrument, lower and install.

use cotter_x86::lower::{Body, Entry, Fragment};
use cotter_x86::rseq::{self, Section};
use cotter_x86::slots::Tally;
use cotter_x86::{DecodeError, DecodedTrace, MAX_TRACE_BYTES};

use super::space::overlap;
use super::tallies::{Charge, TALLIES};
use super::{Space, engine, lock};
use crate::Trace;
use crate::api::Requests;
use crate::linux::mapping::PAGE;
use crate::linux::signal::Fault;
use crate::linux::{memory, restartable};
use crate::x86::features::VENDOR;

/// Buffers that each translation reuses.
#[derive(Default)]
pub(super) struct Scratch {
    trace: DecodedTrace,
    requests: Requests,
    charges: Vec<Charge>,
    instruction_tallies: Vec<Tally>,
    block_tallies: Vec<Tally>,
    fragment: Fragment,
}

impl Space {
    /// Makes sure that the cache has the code at `address`, with a way in of kind `entry`. Returns
    /// the cache addresses of the code itself and of that way in.
    pub(super) fn provide(&mut self, address: u64, entry: Entry) -> Result<(u64, u64), Fault> {
        loop {
            // Either step may fill the cache, and so lose what the other one made.
            match self.cache.find(address, entry) {
                (Some(code), Some(way_in)) => return Ok((code, way_in)),
                (Some(_), None) => {
                    self.cache.install(address, entry, None, &mut self.scratch.fragment)
                }
                (None, Some(_)) => self.translate(address, Entry::Jump)?,
                (None, None) => self.translate(address, entry)?,
            }
        }
    }

    fn translate(&mut self, address: u64, entry: Entry) -> Result<(), Fault> {
        self.decode(address)?;
        let found: Vec<_> = rseq::stored_addresses(&self.scratch.trace)
            .filter(|&descriptor| self.regions.get(descriptor).is_some())
            .filter_map(|descriptor| {
                restartable::read_section(descriptor, |it| self.rseq_signatures.contains(&it))
            })
            .filter(|section| self.regions.get(section.code.start).is_some_and(|it| it.executable))
            .collect();
        found.into_iter().for_each(|section| self.add_section(section));

        let scratch = &mut self.scratch;
        scratch.requests.clear();
        engine().tool.trace(&Trace::new(&scratch.trace, &scratch.requests));
        scratch.assign_tallies();

        let range = scratch.trace.range();
        let sections: Vec<Section> =
            self.sections.iter().filter(|it| overlap(&it.code, &range)).cloned().collect();
        let body = Body {
            trace: &scratch.trace,
            instruction_tallies: &scratch.instruction_tallies,
            block_tallies: &scratch.block_tallies,
            is_volatile: self.all_is_volatile
                || self.regions.within(range).any(|(_, it)| it.is_volatile()),
            splits_repeats: scratch.requests.splits_repeats.get(),
            sections: &sections,
        };
        self.cache.install(address, entry, Some(body), &mut scratch.fragment);
        Ok(())
    }

    /// Decodes from a copy, so that the trace is of one moment even if the code is changing.
    fn decode(&mut self, address: u64) -> Result<(), Fault> {
        let limit = self
            .regions
            .run_end(address..address.saturating_add(MAX_TRACE_BYTES as u64), |it| it.executable);
        let mut code = [0; MAX_TRACE_BYTES];
        let mut end = address;
        while end < limit {
            let next = limit.min((end + 1).next_multiple_of(PAGE));
            let part = &mut code[(end - address) as usize..(next - address) as usize];
            if memory::read_code(end, part).is_err() {
                break;
            }
            end = next;
        }
        match self.scratch.trace.decode(address, &code[..(end - address) as usize], *VENDOR) {
            Ok(()) => Ok(()),
            Err(DecodeError::Invalid) => Err(Fault::undecodable(address)),
            Err(DecodeError::Truncated) if end < limit => Err(Fault::past_end_of_file(end)),
            Err(DecodeError::Truncated) => Err(Fault::fetch(end)),
        }
    }
}

impl Scratch {
    fn assign_tallies(&mut self) {
        let instructions = self.trace.instructions();
        self.instruction_tallies.clear();
        self.instruction_tallies.resize(instructions.len(), 0);
        self.block_tallies.clear();
        self.block_tallies.resize(self.trace.blocks().len(), 0);
        let additions = self.requests.additions.get_mut();
        if additions.is_empty() {
            return;
        }
        let mut tallies = lock(&TALLIES);
        additions.sort_by_key(|&(instruction, _)| instruction);
        for group in additions.chunk_by(|a, b| a.0 == b.0) {
            self.charges.clear();
            self.charges.extend(group.iter().map(|&(_, charge)| charge));
            self.instruction_tallies[group[0].0] = tallies.for_instruction(&self.charges);
        }
        for (block, tally) in self.trace.blocks().iter().zip(&mut self.block_tallies) {
            let address = instructions[block.start].address();
            *tally = tallies.for_block(&self.instruction_tallies[block.clone()], address);
        }
    }
}
