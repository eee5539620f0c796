//! What the threads of one guest process share.

use std::ffi::OsString;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, OnceLock};

use super::gate::Barrier;
use super::lock;
use super::seat::Vacancies;
use crate::linux::attach::Departure;
use crate::linux::descriptors::Descriptors;
use crate::linux::limits::Limits;
use crate::linux::signal::Actions;

/// There is one in an address space, but for the children of `vfork` and the like.
pub struct Process {
    /// The name that the program was executed by.
    pub program: OsString,
    /// Whether this is the process that the user started.
    pub is_first: bool,
    /// Whether it lives in another process's address space, as the child of a `vfork` does.
    pub is_lodger: bool,
    /// The status that a thread of the tool's wants the process to exit with.
    pub exit_request: OnceLock<u8>,
    pub actions: Arc<Actions>,
    pub descriptors: Descriptors,
    pub limits: Mutex<Limits>,
    /// The values that counters had reached at the last `exec`, by their index.
    pub carried_counts: Vec<u64>,
    pub live_threads: AtomicUsize,
    pub vacancies: Mutex<Vacancies>,
    pub departure: Departure,
    pub(super) stop: Barrier,
    /// Closed from when a thread stops the others for an exit or `exec`.
    pub(super) ending: Barrier,
}

impl Process {
    pub fn new(
        program: OsString,
        actions: Arc<Actions>,
        descriptors: Descriptors,
        limits: Limits,
    ) -> Self {
        Self {
            program,
            is_first: false,
            is_lodger: false,
            exit_request: OnceLock::new(),
            actions,
            descriptors,
            limits: Mutex::new(limits),
            carried_counts: Vec::new(),
            live_threads: AtomicUsize::new(1),
            vacancies: Mutex::default(),
            departure: Departure::default(),
            stop: Barrier::new(),
            ending: Barrier::new(),
        }
    }

    pub fn with_history(self, is_first: bool, carried_counts: Vec<u64>) -> Self {
        Self { is_first, carried_counts, ..self }
    }

    pub fn child(&self, actions: Arc<Actions>, is_lodger: bool) -> Arc<Self> {
        let limits = lock(&self.limits).passed_on();
        Arc::new(Self {
            is_lodger,
            ..Self::new(self.program.clone(), actions, self.descriptors.clone(), limits)
        })
    }
}
