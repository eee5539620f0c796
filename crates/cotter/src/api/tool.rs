//! The trait that a tool implements, and running a program under one.

use std::any::TypeId;
use std::io;
use std::ops::Range;
use std::process::ExitCode;

use clap::{Args, Parser};

use crate::gdb;
use crate::linux::direct_calls;
use crate::linux::launch::launch;
use crate::message::notice;
use crate::{
    ContextChange, Delivery, Exec, Exit, Fork, Image, Options, Registers, Report, ReportOptions,
    Signal, StoppedThread, SystemCall, Thread, Trace,
};

/// Something that observes or changes a program. Every method has a default that does nothing.
///
/// The tool lives until the process ends and is never dropped, so closures can capture `self`.
/// Calls of [`Self::trace`] come one at a time. The other methods run on the thread that they
/// concern, in parallel.
///
/// A run goes: [`image_loaded`](Self::image_loaded) for the program, its loader and the vDSO,
/// [`program_start`](Self::program_start), [`thread_start`](Self::thread_start), and in the end
/// [`about_to_exit`](Self::about_to_exit), [`thread_end`](Self::thread_end) for each thread that is
/// left, [`image_unloaded`](Self::image_unloaded) for each image, and [`finish`](Self::finish).
///
/// A forked child has a copy of the tool. An `exec` ends the run, and the tool's binary then starts
/// again from its `main`, in the same process. A [detach](crate::detach) ends the run too.
#[allow(unused_variables)]
pub trait Tool: Sized + Send + Sync + 'static {
    /// What the tool keeps for each thread, and reaches without a lock. Use `()` for nothing.
    ///
    /// It is much faster than `thread_local!`, which makes a routine take a full call.
    type State: Default + Send + 'static;

    /// Whether one report covers all the programs of a process. If so, an `exec` calls
    /// [`Self::save`] in place of [`Self::finish`], and counters keep their values.
    ///
    /// The child of a `vfork` then gets a report of its own, although it shares the tool's memory
    /// with its parent. To other tools it is one more thread, until its `exec`.
    const SPANS_EXEC: bool = false;

    /// Whether the tool writes to stdout. Cotter then keeps that open for it, so whoever reads it
    /// sees its end only when the process ends, even if the program closes it sooner.
    const PRINTS: bool = true;

    /// Whether [`Self::trace`] is asked again for code that has become [hot](Trace::is_hot). The tool
    /// can then leave out calls that have done their work, or choose small code first and fast code
    /// later. Cotter also need not remember the first answers, which saves much memory.
    const SEES_HOT_TRACES: bool = false;

    /// Instruments a trace that is about to run for the first time.
    ///
    /// Traces overlap, and one is shown again if its translation has been dropped, so the same
    /// instruction can come here many times. Some of those shown never run.
    fn trace(&'static self, trace: &Trace<Self>) {}

    /// An image is mapped, and none of its code has run. This is the time for a [`Listing`](crate::Listing).
    fn image_loaded(&'static self, image: &Image) {}

    /// An image is about to be unmapped, or the program is ending.
    fn image_unloaded(&'static self, image: &Image) {}

    /// Code that has run has been changed or unmapped. A store to writable code is noticed when that
    /// code is next reached.
    fn code_changed(&'static self, code: Range<u64>) {}

    /// The program's first instruction is next.
    fn program_start(&'static self) {}

    /// A thread is about to run its first instruction.
    fn thread_start(&'static self, thread: &mut Thread<Self>) {}

    /// A thread has run its last instruction. When the program ends, one thread makes this call for all.
    fn thread_end(&'static self, thread: &mut StoppedThread, state: Self::State, exit: Exit) {}

    /// A system call is about to be made, with RIP at its instruction. Edits to `call` go to the
    /// kernel and leave the program's registers alone. Moving RIP skips the call.
    fn system_call_entry(&'static self, thread: &mut Thread<Self>, call: &mut SystemCall) {
        direct_calls::note_ignored(TypeId::of::<Self>(), false);
    }

    /// A system call has returned `result`: a negated `errno` for a failure, or
    /// [`SystemCall::RESTARTING`].
    fn system_call_exit(
        &'static self,
        thread: &mut Thread<Self>,
        call: &SystemCall,
        result: &mut i64,
    ) {
        direct_calls::note_ignored(TypeId::of::<Self>(), true);
    }

    /// A signal is about to reach the program. To see those that the program ignores or blocks, call
    /// [`intercept_signal`](crate::intercept_signal).
    fn signal(&'static self, thread: &mut Thread<Self>, signal: &Signal) -> Delivery {
        Delivery::Deliver
    }

    /// A signal has moved the thread away from the state `from`.
    fn context_changed(
        &'static self,
        thread: &mut Thread<Self>,
        from: &Registers,
        change: ContextChange,
    ) {
    }

    /// Answers what the user has typed after `monitor` in GDB, or returns `None` for a command that
    /// the tool does not have. All threads are stopped, and the first is the one that caused that.
    fn debugger_command(
        &'static self,
        threads: &mut [&mut StoppedThread],
        command: &str,
    ) -> Option<String> {
        None
    }

    /// GDB is about to hear that the program has stopped, and the tool may change each thread first.
    /// `false` drops a breakpoint or a step, and the program goes on.
    fn debugger_stop(&'static self, thread: &mut StoppedThread, cause: gdb::Stop) -> bool {
        true
    }

    /// GDB sets or clears a breakpoint. With `true` the tool takes it over, and Cotter does not stop there.
    fn debugger_breakpoint(&'static self, address: u64, is_set: bool) -> bool {
        false
    }

    /// The program forks.
    fn fork(&'static self, thread: &mut Thread<Self>, stage: Fork) {}

    /// The program is about to execute another, which has passed the kernel's checks.
    fn exec(&'static self, exec: &mut Exec) {}

    /// What the next run in this process should know, if the tool [spans `exec`](Self::SPANS_EXEC).
    fn save(&'static self) -> Vec<u8> {
        Vec::new()
    }

    /// Takes what [`Self::save`] returned, before any other event.
    fn restore(&'static self, saved: &[u8]) {}

    /// The program is ending, and its other threads still run. Tell the tool's own threads to finish.
    fn about_to_exit(&'static self, exit: Exit) {}

    /// Writes the report, with no guest thread running. Flush the tool's own files here.
    fn finish(&'static self, report: &mut Report) -> io::Result<()> {
        Ok(())
    }

    /// Only [`Probing`](crate::probe::Probing) has one.
    #[doc(hidden)]
    fn probe_tool(&'static self) -> Option<&'static dyn crate::probe::ProbeTool> {
        None
    }
}

/// No tool at all.
impl Tool for () {
    type State = ();
    const PRINTS: bool = false;
}

#[derive(Parser)]
#[command(about = "Runs a program under this tool", long_about = None)]
struct Arguments<Own: Args> {
    #[command(flatten)]
    own: Own,
    #[command(flatten)]
    report: ReportOptions,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
struct NoOptions {}

/// Reads the options that all tools share from the command line, and calls [`run`].
pub fn main(tool: impl Tool) -> ExitCode {
    main_with(|NoOptions {}| tool)
}

/// As [`main`], for a tool that is made from options of its own.
///
/// ```no_run
/// #[derive(clap::Args)]
/// struct Watch {
///     /// The routine to watch
///     #[arg(long)]
///     routine: String,
/// }
///
/// impl cotter::Tool for Watch {
///     type State = ();
/// }
///
/// fn main() -> std::process::ExitCode {
///     cotter::main_with(|options: Watch| options)
/// }
/// ```
pub fn main_with<Own: Args, T: Tool>(make: impl FnOnce(Own) -> T) -> ExitCode {
    let Arguments { own, report, options } = Arguments::parse();
    run(make(own), &options, &report)
}

/// Turns this process into the program that `options` names, running under `tool`.
///
/// It returns only if the program cannot start, and has then said why. Call it from the main thread.
///
/// With [`Options::pid`], the tool's binary starts once more from its `main`, within that process.
/// Here the function then returns when that run is over.
pub fn run(tool: impl Tool, options: &Options, report: &ReportOptions) -> ExitCode {
    let Err(failure) = launch(Box::leak(Box::new(tool)), options, report) else {
        return ExitCode::SUCCESS;
    };
    notice!("{}", failure.message);
    failure.status.into()
}

/// As [`run`], but it returns the reason why the program cannot start instead of printing it.
pub fn try_run(tool: impl Tool, options: &Options, report: &ReportOptions) -> String {
    match launch(Box::leak(Box::new(tool)), options, report) {
        Ok(()) => std::process::exit(0),
        Err(failure) => failure.message,
    }
}
