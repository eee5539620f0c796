//! Finding the code for the guest's next instruction, and linking to it.

use std::sync::{Arc, Weak};

use cotter_x86::Target;

use super::cache::{ExitId, Generation};
use super::{Thread, engine};
use crate::linux::signal::Fault;

/// A branch that left the cache because it did not know where its target's code was.
#[derive(Clone, Copy)]
pub enum Arrival {
    Direct(ExitId),
    Indirect,
}

const RECENT_ENTRIES: usize = 32;

/// Lets a thread resume after a system call or a signal without taking a lock.
#[derive(Default)]
pub(super) struct Recent {
    generation: Weak<Generation>,
    version: u64,
    /// Keys and cache addresses.
    entries: [Option<(u64, u64)>; RECENT_ENTRIES],
}

impl Recent {
    fn index(address: u64) -> usize {
        (address ^ address >> 5) as usize % RECENT_ENTRIES
    }

    fn find(&self, address: u64) -> Option<(Arc<Generation>, u64)> {
        let (_, code) = self.entries[Self::index(address)].filter(|entry| entry.0 == address)?;
        let generation = self.generation.upgrade()?;
        (generation.version() == self.version).then_some((generation, code))
    }

    fn note(&mut self, generation: &Arc<Generation>, address: u64, code: u64) {
        let version = generation.version();
        if self.generation.as_ptr() != Arc::as_ptr(generation) || self.version != version {
            *self = Self { generation: Arc::downgrade(generation), version, ..Self::default() };
        }
        self.entries[Self::index(address)] = Some((address, code));
    }
}

impl Thread {
    /// The cache address for RIP, in the generation that the thread then holds.
    pub(super) fn dispatch(&mut self, arrival: Option<Arrival>) -> Result<u64, Box<Fault>> {
        // The tool, or a system call's result, may have put too much in a register.
        self.context.fit_architecture();
        let target = Target { address: self.context.rip, version: self.version };
        if arrival.is_none()
            && let Some((generation, code)) = self.recent.find(target.key())
        {
            self.generation = Some(generation);
            return Ok(code);
        }
        self.look_up(target, arrival)
    }

    fn look_up(&mut self, target: Target, arrival: Option<Arrival>) -> Result<u64, Box<Fault>> {
        crate::linux::images::announce(|image| image.range().contains(&target.address));
        let mut space = engine().space();
        let known = space.cache.current().contents().find(target);
        let runner = known.map_or_else(|| space.translate(target), Ok)?;
        let left = self.generation.take().filter(|left| space.cache.is_current(left));
        let (is_same, generation) =
            (left.is_some(), left.unwrap_or_else(|| Arc::clone(space.cache.current())));
        let mut contents = generation.contents();
        let code = contents.body(runner);
        match arrival {
            None => self.recent.note(&generation, target.key(), code),
            Some(Arrival::Direct(exit)) if is_same => contents.link(exit, runner),
            Some(Arrival::Direct(_)) => {}
            Some(Arrival::Indirect) => contents.add_target(runner, &generation.lookups),
        }
        drop(contents);
        drop(space);
        self.generation = Some(generation);
        Ok(code)
    }
}
