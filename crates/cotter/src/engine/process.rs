//! What the threads of one guest process share, and how it ends.

use std::ffi::OsString;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use super::gate::Barrier;
use super::seat::Vacancies;
use super::{Thread, engine, lock};
use crate::linux::descriptors::Descriptors;
use crate::linux::limits::Limits;
use crate::linux::signal::Actions;
use crate::linux::{output, sys};
use crate::{Exit, Report};

/// There is one in an address space, but for the children of `vfork` and the like.
pub struct Process {
    /// The name that the program was executed by.
    pub program: OsString,
    /// Whether this is the process that the user started.
    pub is_first: bool,
    pub actions: Arc<Actions>,
    pub descriptors: Descriptors,
    pub limits: Mutex<Limits>,
    /// The values that counters had reached at the last `exec`, by their index.
    pub carried_counts: Vec<u64>,
    pub live_threads: AtomicUsize,
    pub vacancies: Mutex<Vacancies>,
    pub(super) stop: Barrier,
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
            actions,
            descriptors,
            limits: Mutex::new(limits),
            carried_counts: Vec::new(),
            live_threads: AtomicUsize::new(1),
            vacancies: Mutex::default(),
            stop: Barrier::new(),
        }
    }

    pub fn with_history(self, is_first: bool, carried_counts: Vec<u64>) -> Self {
        Self { is_first, carried_counts, ..self }
    }

    pub fn child(&self, actions: Arc<Actions>) -> Arc<Self> {
        let limits = lock(&self.limits).clone();
        Arc::new(Self::new(self.program.clone(), actions, self.descriptors.clone(), limits))
    }
}

impl Thread {
    /// Lets the tool write its report. The other threads must be stopped, and signals blocked.
    pub fn report(&self, exit: Exit) {
        let (engine, process) = (engine(), &self.process);
        if !process.is_first && !engine.settings.follow {
            return;
        }
        let _room = lock(&process.limits).lift();
        let mut report = Report::new(engine.settings.format, exit, process.program.clone());
        match engine.tool.finish(&mut report) {
            Ok(()) => output::write(process, &engine.settings.output, report.bytes()),
            Err(error) => crate::message::notice!("the tool could not finish: {error}"),
        }
    }

    /// Stops the other threads and reports. The caller must then end the process.
    pub fn wind_up(&mut self, exit: Exit) {
        sys::block_all_signals();
        self.stop_others();
        self.report(exit);
        if self.os.frees_own_seat {
            self.seat.release();
        }
        self.leave_host_for_good();
    }
}
