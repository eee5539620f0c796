//! The trait for a tool in probe mode.

use std::io;

use crate::linux::probing;
use crate::{Exec, Exit, Fork, Image, Report, Tool};

/// A tool that sets [probes](super::Probe) in a program that runs natively. Run it as [`Probing`].
///
/// Its events are those of a [`Tool`] that need no translation. A program that a signal kills ends
/// with none of them.
#[allow(unused_variables)]
pub trait ProbeTool: Send + Sync + 'static {
    /// An image is mapped. In a launched program none of its code has run, and it is not yet relocated.
    fn image_loaded(&'static self, image: &Image) {}

    /// An image is about to be unmapped, or the run is ending.
    fn image_unloaded(&'static self, image: &Image) {}

    /// The program is about to start, or to go on after an attach.
    fn program_start(&'static self) {}

    /// After that, each thread that was there at an attach calls this before any of them goes on.
    /// Bit 0 of the mask is set if it blocks signal 1.
    fn thread_attached(&'static self, signal_mask: &mut u64) {}

    /// At a detach, each thread that is not in the tool's code calls this, before the probes go.
    fn thread_detaching(&'static self) {}

    /// The program forks. Its `pthread_atfork` handlers come before and after these calls.
    fn fork(&'static self, stage: Fork) {}

    /// Whether `vfork` is to be a fork. Otherwise its child is one more thread, until its `exec`.
    fn forks_for_vfork(&'static self) -> bool {
        false
    }

    /// The program is about to execute another.
    fn exec(&'static self, exec: &mut Exec) {}

    /// The run is ending, and probes still fire.
    fn about_to_exit(&'static self, exit: Exit) {}

    /// Writes the report. No thread comes to the tool's code any more, but for routines that need no full call.
    fn finish(&'static self, report: &mut Report) -> io::Result<()> {
        Ok(())
    }
}

/// What [`main`](crate::main) and [`run`](crate::run) take to run a tool in probe mode.
pub struct Probing<T>(pub T);

impl<T: ProbeTool> Tool for Probing<T> {
    type State = ();

    fn probe_tool(&'static self) -> Option<&'static dyn ProbeTool> {
        Some(&self.0)
    }

    fn image_loaded(&'static self, image: &Image) {
        probing::image_loaded(image);
    }

    fn image_unloaded(&'static self, image: &Image) {
        probing::image_unloaded(image);
    }

    fn program_start(&'static self) {
        self.0.program_start();
    }

    fn about_to_exit(&'static self, exit: Exit) {
        self.0.about_to_exit(exit);
    }

    fn finish(&'static self, report: &mut Report) -> io::Result<()> {
        self.0.finish(report)
    }
}
