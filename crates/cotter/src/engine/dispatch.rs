//! Finding the code for the guest's next instruction, and linking to it.

use std::sync::{Arc, Weak};

use cotter_x86::Target;
use cotter_x86::lower::Entry;

use super::cache::{ExitId, Generation};
use super::{Thread, engine};
use crate::linux::signal::Fault;

/// A branch that left the cache because it did not know where its target's code was.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub entry: Entry,
    /// `None` for an indirect branch.
    pub exit: Option<ExitId>,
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
        let target = Target { address: self.context.rip, version: self.version };
        let known = if arrival.is_none() { self.recent.find(target.key()) } else { None };
        let (generation, code) = match known {
            Some(known) => known,
            None => self.look_up(target, arrival)?,
        };
        self.generation = Some(generation);
        Ok(code)
    }

    fn look_up(
        &mut self,
        target: Target,
        arrival: Option<Arrival>,
    ) -> Result<(Arc<Generation>, u64), Box<Fault>> {
        let left = self.generation.take().map(|generation| generation.number);
        self.announce_images(|image| image.range().contains(&target.address));
        let mut space = engine().space();
        let (code, way_in) = space.provide(target, arrival.map_or(Entry::Jump, |it| it.entry))?;
        let generation = space.cache.current();
        match arrival {
            None => self.recent.note(&generation, target.key(), code),
            Some(Arrival { exit: Some(exit), .. }) if left == Some(generation.number) => {
                space.cache.link(exit);
            }
            Some(Arrival { entry, exit: None }) => {
                generation.add_target(target.key(), entry, way_in)
            }
            Some(_) => {}
        }
        Ok((generation, code))
    }
}
