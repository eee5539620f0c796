//! `cotter calltrace`.
//!
//! Cached code only logs each transfer that may change the function, and the tool replays the log
//! in batches. No event needs its target, since that is the function of the next event.

mod printer;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Mutex;

use cotter::{
    ContextChange, Delivery, Exec, Exit, Fork, Gpr, Options, Registers, Report, Signal,
    StoppedThread, SystemCall, Thread, Tool, ToolRegister, Trace, arg,
};
use cotter_profile::Numbering;
use printer::{Format, Printer, Token, Writer};
use rustc_hash::FxHashMap;

use crate::batch::Batch;
use crate::destination::Destination;
use crate::flow::{Arrival, Departure, Flow, Kind, Stack, whereabouts};
use crate::process::{lock, pack, unpack};
use crate::scope::{Matched, ScopeOptions};
use crate::stream::{Saved, Stream};

/// What to trace, and where the trace goes.
#[derive(Clone, Debug, clap::Args)]
pub struct CallTraceOptions {
    /// Write to FILE or a FIFO; %p is the pid, %h the host and %q{VAR} a variable
    #[arg(short, long, value_name = "FILE", default_value = "cotter.%p.calls")]
    output: PathBuf,

    /// The form of the trace
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    #[command(flatten)]
    scope: ScopeOptions,
}

/// What is known of an event beforehand.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Site {
    /// With none, the event only says where the thread is.
    kind: Option<Kind>,
    function: u32,
    is_watched: bool,
    return_address: Option<u64>,
}

#[derive(Clone, Copy, Default)]
struct Event {
    site: u32,
    /// The stack pointer after the transfer.
    sp: u64,
    clock: u64,
}

#[derive(Default)]
struct Tables {
    sites: Numbering<Site>,
    /// Each function's name, ready for the format.
    names: FxHashMap<u32, String>,
}

#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
struct Progress {
    calls: u64,
    /// The latest time in the file.
    clock: u64,
}

/// Writes each call and each return.
pub struct CallTrace {
    format: Format,
    flow: Flow<1>,
    stream: Stream<Progress>,
    tables: Mutex<Tables>,
}

/// What the tool keeps for a thread.
#[derive(Default)]
pub struct State {
    log: Batch<Event, 1024>,
    /// The latest event, until the next shows where it led.
    latest: Option<Event>,
    stack: Stack<Token>,
    writer: Writer,
}

impl CallTrace {
    /// One that has traced nothing.
    pub fn new(
        CallTraceOptions { output, format, scope }: CallTraceOptions,
        run: &Options,
    ) -> Self {
        Self {
            format,
            flow: Flow::new(scope),
            stream: Stream::new(Destination::new(output, run), format.header()),
            tables: Mutex::default(),
        }
    }

    fn print(&self, writer: &mut Writer, work: impl FnOnce(&mut Printer)) {
        let (symbols, tables) = (&*lock(&self.flow.symbols), &mut *lock(&self.tables));
        work(&mut Printer { format: self.format, symbols, tables, writer });
    }

    /// A line that is still open stays, unless the text must be `whole`.
    fn write_out(&self, writer: &mut Writer, whole: bool) {
        writer.is_open &= !whole;
        let lines = writer.bytes.split_inclusive(|&byte| byte == b'\n');
        let kept = lines.rev().take(writer.is_open.into()).map(<[u8]>::len).sum::<usize>();
        let done = writer.bytes.drain(..writer.bytes.len() - kept);
        self.stream.with(|open| {
            open.write(Ok(done.as_slice()));
            open.notes.calls += std::mem::take(&mut writer.progress.calls);
            open.notes.clock = open.notes.clock.max(writer.progress.clock);
        });
    }

    fn name_thread(thread: &mut Thread<Self>) {
        let tid = thread.os_id();
        let writer = &mut thread.state().writer;
        *writer = Writer { pid: std::process::id(), tid, ..Writer::default() };
    }

    /// An event that no instruction makes. `read` gives the thread's registers.
    fn event(
        &self,
        kind: Option<Kind>,
        address: u64,
        sp: u64,
        read: impl Fn(ToolRegister) -> u64,
    ) -> Event {
        let known = self.flow.function_at(address);
        let is_watched = self.flow.scope.is_watching(&read) && known.is_covered;
        let site =
            Site { kind, function: known.function, is_watched, return_address: Some(address) };
        Event { site: lock(&self.tables).sites.number(site), sp, clock: read(self.flow.clocks[0]) }
    }

    #[inline(always)]
    fn log(&self, state: &mut State, event: Event) {
        if state.log.push(event) {
            cotter::stop_inlining();
            self.replay(state);
        }
    }

    fn catch_up(&self, state: &mut State, here: Event) {
        self.log(state, here);
        self.replay(state);
    }

    #[inline(never)]
    fn replay(&self, State { log, latest, stack, writer }: &mut State) {
        self.print(writer, |printer| {
            for &event in log.take() {
                let Site { function, is_watched, .. } = printer.tables.sites[event.site as usize];
                let before = latest.replace(event);
                let arrival =
                    Arrival { site: before.map(|it| it.site), function, is_call: true, is_watched };
                match before.map(|it| (printer.tables.sites[it.site as usize].kind, it.sp)) {
                    None => stack.start(arrival, printer),
                    Some((Some(kind), sp)) => stack.transfer(kind, sp, arrival, printer),
                    Some((None, _)) => {}
                }
                printer.writer.progress.clock = event.clock;
            }
        });
        self.write_out(writer, false);
    }
}

impl Tool for CallTrace {
    type State = State;
    const SPANS_EXEC: bool = true;
    const PRINTS: bool = false;
    const SEES_HOT_TRACES: bool = true;

    fn program_start(&self) {
        self.stream.start();
    }

    fn trace(&'static self, trace: &Trace<Self>) {
        let is_watching = self.flow.scope.apply(trace);
        let functions = lock(&self.flow.symbols).of_trace(trace, &self.flow.scope);
        for (instruction, known) in trace.instructions().zip(&functions) {
            let is_watching = is_watching && known.is_covered;
            self.flow.tick(instruction, [is_watching.into()]);
            for Departure { site, kind, .. } in self.flow.departures(instruction, known) {
                let number = lock(&self.tables).sites.number(Site {
                    kind: Some(kind),
                    function: known.function,
                    is_watched: is_watching,
                    return_address: (kind == Kind::Call).then(|| instruction.end()),
                });
                let [clock] = self.flow.clocks;
                site.call((arg::State, number, Gpr::Rsp), move |(state, site, sp)| {
                    self.log(state, Event { site, sp, clock: clock.get() })
                });
            }
        }
    }

    /// A thread's clock starts at the latest time so far, so that time never goes back at an `exec`.
    fn thread_start(&self, thread: &mut Thread<Self>) {
        Self::name_thread(thread);
        let (state, clock) = (thread.state(), self.stream.with(|open| open.notes.clock));
        self.flow.clocks[0].set(clock);
        state.writer.progress.clock = clock;
    }

    /// The call may block, and a reader should not have to wait for what led up to it.
    fn system_call_entry(&self, thread: &mut Thread<Self>, _: &mut SystemCall) {
        let here = self.event(None, whereabouts(thread), 0, ToolRegister::get);
        self.catch_up(thread.state(), here);
        self.write_out(&mut thread.state().writer, self.stream.destination.is_stream());
    }

    fn signal(&self, thread: &mut Thread<Self>, signal: &Signal) -> Delivery {
        self.flow.untick_if_aborted(thread.rip(), signal);
        Delivery::Deliver
    }

    fn context_changed(&self, thread: &mut Thread<Self>, from: &Registers, change: ContextChange) {
        for it in self.flow.diversions(from, thread, change) {
            self.log(thread.state(), self.event(Some(it.kind), it.from, it.sp, ToolRegister::get));
        }
    }

    fn fork(&self, thread: &mut Thread<Self>, stage: Fork) {
        if stage == Fork::InChild {
            self.stream.start_in_child();
            Self::name_thread(thread);
            let State { stack, writer, .. } = thread.state();
            writer.progress.clock = self.flow.clocks[0].get();
            self.print(writer, |printer| stack.enter_again(true, printer));
        }
    }

    fn thread_end(&self, thread: &mut StoppedThread, mut state: State, _: Exit) {
        self.catch_up(&mut state, self.event(None, whereabouts(thread), 0, |it| thread.get(it)));
        self.print(&mut state.writer, |printer| _ = state.stack.unwind(0, printer));
        self.write_out(&mut state.writer, true);
    }

    fn exec(&self, exec: &mut Exec) {
        self.stream.destination.limit_following(exec);
    }

    fn save(&self) -> Vec<u8> {
        let progress = self.stream.with(|open| open.notes);
        pack(&(self.stream.save(), &*lock(&self.flow.scope.matched), progress))
    }

    fn restore(&self, saved: &[u8]) {
        let (stream, matched, progress): (Saved, Matched, Progress) = unpack(saved);
        self.stream.restore(stream);
        self.stream.with(|open| open.notes = progress);
        *lock(&self.flow.scope.matched) = matched;
    }

    fn finish(&self, report: &mut Report) -> io::Result<()> {
        let Some((path, progress)) = self.stream.finish(Ok(self.format.footer().into()))? else {
            return Ok(());
        };
        writeln!(report, "Wrote {} calls to {}", progress.calls, path.display())?;
        self.flow.scope.write_unmatched(report)
    }
}
