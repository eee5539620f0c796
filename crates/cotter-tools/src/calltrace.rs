//! `cotter calltrace`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Mutex;

use cotter::image::demangle;
use cotter::{
    ContextChange, Delivery, Exec, Exit, Fork, Options, Registers, Report, Signal, StoppedThread,
    SystemCall, Thread, Tool, Trace,
};
use cotter_profile::{pcprofile, printable};
use rustc_hash::FxHashMap;

use crate::destination::Destination;
use crate::flow::{Arrival, Flow, Follower, Known, Log, Observer, Stack, Symbols};
use crate::process::{lock, pack, unpack};
use crate::scope::{Matched, ScopeOptions};
use crate::stream::{Saved, Stream};

/// Deeper calls are indented no further, so that a file does not grow with the square of the depth.
const DEEPEST_INDENT: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// An indented tree
    #[default]
    Text,
    /// JSON for Perfetto and chrome://tracing; a microsecond is an instruction
    Chrome,
    /// What glibc's libpcprofile writes
    Pcprofile,
}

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

#[derive(Default)]
struct Tables {
    /// The return address of each site, which a jump lacks.
    sites: Vec<Option<u64>>,
    site_numbers: FxHashMap<Option<u64>, u32>,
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
    flow: Flow,
    stream: Stream<Progress>,
    tables: Mutex<Tables>,
}

/// What the tool keeps for a thread.
#[derive(Default)]
pub struct State {
    log: Log<1>,
    stack: Stack<Token>,
    writer: Writer,
}

#[derive(Clone, Copy)]
struct Token {
    function: u32,
    return_address: u64,
    is_shown: bool,
}

#[derive(Default)]
struct Writer {
    pid: u32,
    tid: u32,
    depth: usize,
    /// The time of the latest transfer, and the calls since the last write.
    progress: Progress,
    /// Whether the last line is a call, which becomes a leaf if its return is next.
    is_open: bool,
    bytes: Vec<u8>,
}

struct Printer<'a> {
    format: Format,
    symbols: &'a Symbols,
    tables: &'a mut Tables,
    writer: &'a mut Writer,
}

impl Printer<'_> {
    fn print(&mut self, token: Token, is_entry: bool) -> io::Result<()> {
        let Writer { pid, tid, depth, progress: Progress { clock, .. }, is_open, bytes } =
            self.writer;
        if self.format == Format::Pcprofile {
            return bytes.write_all(&pcprofile::record(
                self.symbols.starts[&token.function],
                token.return_address,
            ));
        }
        let name = self.tables.names.entry(token.function).or_insert_with(|| {
            let name =
                demangle(&self.symbols.tables.profile().functions[token.function as usize].name);
            match self.format {
                Format::Chrome => serde_json::Value::from(name).to_string(),
                _ => printable(&name).into(),
            }
        });
        if self.format == Format::Chrome {
            let phase = if is_entry { 'B' } else { 'E' };
            return write!(
                bytes,
                ",\n{{\"ph\":\"{phase}\",\"ts\":{clock},\"pid\":{pid},\"tid\":{tid},\"name\":{name}}}"
            );
        }
        let indent = 2 * (*depth).min(DEEPEST_INDENT);
        match (is_entry, std::mem::replace(is_open, is_entry)) {
            (true, _) => writeln!(bytes, "{tid:7} {clock:12}  {:indent$}{name} {{", ""),
            (false, false) => writeln!(bytes, "{tid:7} {clock:12}  {:indent$}}} {name}", ""),
            (false, true) => {
                bytes.truncate(bytes.len() - " {\n".len());
                writeln!(bytes)
            }
        }
    }
}

impl Observer for Printer<'_> {
    type Token = Token;

    fn enter(&mut self, caller: Option<Token>, arrival: Arrival) -> Token {
        let function = arrival.function();
        let own = arrival.site().and_then(|site| self.tables.sites[site as usize]);
        let return_address = own.or(caller.map(|it| it.return_address)).unwrap_or(0);
        let is_shown = arrival.is_watched() && !self.symbols.stubs.contains(&function);
        let token = Token { function, return_address, is_shown };
        if is_shown {
            self.print(token, true).expect("a vector takes any bytes");
            self.writer.depth += 1;
            self.writer.progress.calls += u64::from(arrival.is_call());
        }
        token
    }

    fn leave(&mut self, token: Token) {
        if token.is_shown {
            self.writer.depth -= 1;
            self.print(token, false).expect("a vector takes any bytes");
        }
    }
}

impl CallTrace {
    /// One that has traced nothing.
    pub fn new(
        CallTraceOptions { output, format, scope }: CallTraceOptions,
        run: &Options,
    ) -> Self {
        let header: fn() -> Vec<u8> = match format {
            Format::Text => || b"#thread instructions  function\n".into(),
            Format::Pcprofile => || pcprofile::HEADER.into(),
            Format::Chrome => || {
                let (pid, name) =
                    (std::process::id(), r#""name":"process_name","args":{"name":"cotter"}"#);
                format!("[{{\"ph\":\"M\",\"pid\":{pid},{name}}}").into()
            },
        };
        Self {
            format,
            flow: Flow::new(scope),
            stream: Stream::new(Destination::new(output, run), header),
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
}

impl Follower<1> for CallTrace {
    fn flow(&self) -> &Flow {
        &self.flow
    }

    #[inline(always)]
    fn log(state: &mut State) -> &mut Log<1> {
        &mut state.log
    }

    fn drain(&self, State { log, stack, writer }: &mut State) {
        self.print(writer, |printer| {
            for event in log.take() {
                stack.settle(event.tag, printer);
                stack.start_transfer(event.tag, event.word);
                printer.writer.progress.clock = event.values[0];
            }
        });
        self.write_out(writer, false);
    }

    fn site(&self, _: &Known, _: u64, return_address: Option<u64>) -> u32 {
        let Tables { sites, site_numbers, .. } = &mut *lock(&self.tables);
        *site_numbers.entry(return_address).or_insert_with(|| {
            sites.push(return_address);
            sites.len() as u32 - 1
        })
    }
}

impl Tool for CallTrace {
    type State = State;
    const SPANS_EXEC: bool = true;
    const PRINTS: bool = false;

    fn program_start(&self) {
        self.stream.start();
    }

    fn trace(&'static self, trace: &Trace<Self>) {
        let is_watching = self.flow.scope.apply(trace);
        let functions = lock(&self.flow.symbols).of_trace(trace, &self.flow.scope);
        for (instruction, known) in trace.instructions().zip(&functions) {
            let is_watching = is_watching && known.is_covered;
            self.tick(instruction, 0, [is_watching.into()]);
            self.follow(instruction, known, is_watching);
        }
    }

    /// A thread's clock starts at the latest time so far, so that time never goes back at an `exec`.
    fn thread_start(&self, thread: &mut Thread<Self>) {
        Self::name_thread(thread);
        let (state, clock) = (thread.state(), self.stream.with(|open| open.notes.clock));
        state.log.advance(0, 0, clock);
        state.writer.progress.clock = clock;
    }

    /// The call may block, and a reader should not have to wait for what led up to it.
    fn system_call_entry(&self, thread: &mut Thread<Self>, _: &mut SystemCall) {
        self.catch_up(thread);
        self.write_out(&mut thread.state().writer, self.stream.destination.is_stream());
    }

    fn signal(&self, thread: &mut Thread<Self>, signal: &Signal) -> Delivery {
        self.untick_if_aborted(thread, signal);
        Delivery::Deliver
    }

    fn context_changed(&self, thread: &mut Thread<Self>, from: &Registers, change: ContextChange) {
        self.follow_signal(thread, from, change);
    }

    fn fork(&self, thread: &mut Thread<Self>, stage: Fork) {
        if stage == Fork::InChild {
            self.stream.start_in_child();
            Self::name_thread(thread);
            let State { log, stack, writer } = thread.state();
            writer.progress.clock = log.clock(0);
            self.print(writer, |printer| stack.enter_again(true, printer));
        }
    }

    fn thread_end(&self, thread: &mut StoppedThread, mut state: State, _: Exit) {
        self.catch_up_at_end(thread, &mut state);
        self.print(&mut state.writer, |printer| _ = state.stack.unwind(0, printer));
        self.write_out(&mut state.writer, true);
    }

    fn exec(&self, exec: &mut Exec) {
        self.stream.destination.limit_following(exec, true);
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
        let end = if self.format == Format::Chrome { "\n]\n" } else { "" };
        let Some((path, progress)) = self.stream.finish(Ok(end.into()))? else { return Ok(()) };
        writeln!(report, "Wrote {} calls to {}", progress.calls, path.display())?;
        self.flow.scope.write_unmatched(report)
    }
}
