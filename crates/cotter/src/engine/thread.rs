//! A guest thread, and the loop that it runs.

use std::sync::Arc;

use super::cache::Generation;
use super::dispatch::Recent;
use super::execute::Outcome;
use super::{Process, Seat};
use crate::linux::ThreadState;
use crate::x86::{Context, Local};

pub struct Thread {
    pub context: Context,
    pub seat: &'static Seat,
    pub local: &'static Local,
    pub process: Arc<Process>,
    pub os: ThreadState,
    /// Keeps the code that the thread runs, or has just left, from being freed.
    pub(super) generation: Option<Arc<Generation>>,
    pub(super) recent: Recent,
    /// The last x87 instruction's address, if it is known not to be in the cache.
    pub(super) checked_x87_address: u64,
}

impl Thread {
    /// Prepares a thread in a seat that has just been taken.
    pub fn create(
        seat: &'static Seat,
        process: Arc<Process>,
        context: Context,
        os: ThreadState,
    ) -> &'static mut Self {
        let (generation, recent, checked_x87_address) = (None, Recent::default(), 0);
        seat.occupy(|local| Self {
            context,
            seat,
            local,
            process,
            os,
            generation,
            recent,
            checked_x87_address,
        })
    }

    pub fn release_cache(&mut self) {
        self.generation = None;
    }

    pub fn run(&mut self) -> ! {
        let mut arrival = None;
        loop {
            self.pause_if_stopped();
            if self.deliver_signals() {
                arrival = None;
            }
            let outcome = match self.dispatch(arrival.take()) {
                Ok(code) => self.execute(code),
                Err(fault) => {
                    self.fetch_failed(fault);
                    continue;
                }
            };
            match outcome {
                Outcome::Continue => {}
                Outcome::Arrived(how) => arrival = Some(how),
                Outcome::Service(service) => self.serve(service),
            }
        }
    }
}
