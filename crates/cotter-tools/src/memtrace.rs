//! `cotter memtrace`.
//!
//! Cached code makes a record for each access, and one for the end of each block. What is known of
//! them beforehand, the instructions included, is a step, which goes into the file once.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Mutex;

use cotter::{
    ContextChange, Decoded, Exec, Exit, Fork, Image, Instruction, MemoryKind, Operand, Options,
    Register, RegisterClass, Registers, Report, StoppedThread, SystemCall, Thread, Tool, Trace,
    arg,
};
use cotter_profile::Numbering;
use cotter_profile::memtrace::{self, Record, Step, Use, add_to_set};
use rustc_hash::FxHashMap;

use crate::batch::Batch;
use crate::destination::Destination;
use crate::process::{lock, pack, unpack};
use crate::scope::{Matched, Scope, ScopeOptions};
use crate::stream::{Open, Saved, Stream};

/// A chunk of this many fits in a second-level cache.
const CHUNK_RECORDS: usize = 1 << 14;
/// ChampSim tells the kinds of branch apart by these, and by the stack pointer.
const FLAGS: u8 = 25;
const INSTRUCTION_POINTER: u8 = 26;

/// What to trace, and where the trace goes.
#[derive(Clone, Debug, clap::Args)]
pub struct MemTraceOptions {
    /// Write to FILE or a FIFO; %p is the pid, %h the host and %q{VAR} a variable
    #[arg(short, long, value_name = "FILE", default_value = "cotter.%p.memtrace")]
    output: PathBuf,

    /// How hard to compress, from 0 (not at all) to 19
    #[arg(long, value_name = "LEVEL", default_value_t = 1, value_parser = clap::value_parser!(i32).range(0..=19))]
    compression: i32,

    #[command(flatten)]
    scope: ScopeOptions,
}

/// What a process's file has so far.
#[derive(Default)]
struct Written {
    /// How many of this program's steps, once it has been started.
    steps: Option<usize>,
    records: u64,
}

struct Output {
    level: i32,
    stream: Stream<Written>,
    steps: Mutex<Numbering<Step>>,
}

/// A thread's records that are not yet in the file.
type Chunk = Batch<Record, CHUNK_RECORDS>;

/// Records each instruction and each access to memory.
pub struct MemTrace {
    scope: Scope,
    output: Output,
    covered: Mutex<FxHashMap<usize, bool>>,
}

fn image_chunk(image: &Image) -> io::Result<Vec<u8>> {
    let range = image.range();
    memtrace::image_chunk(&image.path().to_string_lossy(), [range.start, range.end, image.bias()])
}

impl Output {
    #[inline(always)]
    fn push(&self, chunk: &mut Chunk, record: Record) {
        if chunk.push(record) {
            cotter::stop_inlining();
            self.write(cotter::thread_id().expect("routines run on the program's threads"), chunk);
        }
    }

    /// Starts the program in the file, with the images so far, unless that has been done.
    fn introduce(open: &mut Open<Written>) -> usize {
        if open.notes.steps.is_none() {
            open.write(memtrace::program_chunk());
            cotter::images().iter().for_each(|image| open.write(image_chunk(image)));
        }
        *open.notes.steps.get_or_insert(0)
    }

    #[inline(never)]
    fn write(&self, thread: usize, chunk: &mut Chunk) {
        let records = chunk.take();
        if records.is_empty() || !self.stream.with(|open| open.is_wanted()) {
            return;
        }
        let chunk = memtrace::records_chunk(thread as u32, records, self.level);
        self.stream.with(|open| {
            let (known, steps) = (Self::introduce(open), lock(&self.steps));
            if known < steps.len() {
                open.write(memtrace::steps_chunk(&steps[known..]));
                open.notes.steps = Some(steps.len());
            }
            drop(steps);
            open.write(chunk);
            open.notes.records += records.len() as u64;
        });
    }
}

fn register_number(register: &Register) -> Option<u8> {
    /// Pin's numbers, which traces for ChampSim have always had, in the order of machine code.
    const GENERAL: [u8; 16] = [10, 9, 8, 7, 6, 5, 4, 3, 11, 12, 13, 14, 15, 16, 17, 18];
    Some(match register.class() {
        RegisterClass::General(it) | RegisterClass::HighByte(it) => GENERAL[it as usize],
        RegisterClass::Vector(number) => 32 + number as u8,
        RegisterClass::Mask(number) => 64 + number as u8,
        RegisterClass::X87(number) | RegisterClass::Mmx(number) => 72 + number as u8,
        _ => return None,
    })
}

fn describe(decoded: &Decoded) -> memtrace::Instruction {
    let mut it = memtrace::Instruction {
        address: decoded.address(),
        size: decoded.size() as u8,
        is_branch: decoded.is_branch(),
        is_conditional: decoded.is_conditional_jump(),
        ..Default::default()
    };
    let numbers = |special: [(bool, u8); 2], registers: Vec<Register>, slots: &mut [u8]| {
        let special = special.into_iter().filter_map(|(is_used, number)| is_used.then_some(number));
        special
            .chain(registers.iter().filter_map(register_number))
            .for_each(|it| add_to_set(slots, it));
    };
    let reads_address = it.is_conditional || decoded.is_call();
    let reads = [(reads_address, INSTRUCTION_POINTER), (decoded.reads_flags(), FLAGS)];
    numbers(reads, decoded.registers_read(), &mut it.reads);
    let writes = [(it.is_branch, INSTRUCTION_POINTER), (decoded.writes_flags(), FLAGS)];
    numbers(writes, decoded.registers_written(), &mut it.writes);
    it
}

fn use_of(operand: &Operand<MemTrace>) -> Use {
    match (operand.is_read(), operand.is_written()) {
        _ if operand.kind() == MemoryKind::Hint => Use::Hint,
        (true, true) => Use::Modify,
        (true, false) => Use::Read,
        (false, _) => Use::Write,
    }
}

impl MemTrace {
    /// One that has recorded nothing.
    pub fn new(
        MemTraceOptions { output, compression, scope }: MemTraceOptions,
        run: &Options,
    ) -> Self {
        let output = Output {
            // zstd's fastest level stores its input as it is.
            level: if compression == 0 { i32::MIN } else { compression },
            stream: Stream::new(Destination::new(output, run), memtrace::header),
            steps: Mutex::default(),
        };
        Self { scope: Scope::new(scope), output, covered: Mutex::default() }
    }

    fn step(&self, instructions: &mut Vec<memtrace::Instruction>, access: Option<Use>) -> u32 {
        lock(&self.output.steps).number(Step { instructions: std::mem::take(instructions), access })
    }

    /// `waiting` has the instructions that no record stands for yet.
    fn instrument(
        &'static self,
        instruction: Instruction<Self>,
        waiting: &mut Vec<memtrace::Instruction>,
        is_last: bool,
    ) {
        let flush = |waiting: &mut Vec<_>| {
            if !waiting.is_empty() {
                instruction
                    .before()
                    .call((arg::State, self.step(waiting, None)), |(chunk, step)| {
                        self.output.push(chunk, Record { step, ..Record::default() })
                    });
            }
        };
        waiting.push(describe(&instruction));
        for operand in instruction.memory() {
            if instruction.is_repeated()
                || !matches!(operand.kind(), MemoryKind::Plain | MemoryKind::Hint)
            {
                // It may make no access, or many.
                flush(waiting);
            }
            let step = self.step(waiting, Some(use_of(&operand)));
            operand.each_access(move |chunk, access| {
                self.output.push(
                    chunk,
                    Record { step, size: access.size as u32, address: access.address },
                );
            });
        }
        // A division can fault with no access.
        if is_last || instruction.mnemonic().to_string().ends_with("div") {
            flush(waiting);
        }
    }
}

impl Tool for MemTrace {
    type State = Chunk;
    const SPANS_EXEC: bool = true;
    const PRINTS: bool = false;
    const SEES_HOT_TRACES: bool = true;

    fn program_start(&self) {
        self.output.stream.start();
        self.output.stream.with(Output::introduce);
    }

    /// Keeps a thread's records ahead of any image that the call loads in the place of another.
    fn system_call_entry(&self, thread: &mut Thread<Self>, call: &mut SystemCall) {
        if call.name() == Some("munmap") {
            self.output.write(thread.id(), thread.state());
        }
    }

    fn image_loaded(&self, image: &Image) {
        if image.role() == cotter::ImageRole::Library {
            self.output.stream.with(|open| open.write(image_chunk(image)));
        }
    }

    fn trace(&'static self, trace: &Trace<Self>) {
        let image = cotter::image_at(trace.address());
        let id = image.as_ref().map_or(0, Image::id);
        let is_covered =
            *lock(&self.covered).entry(id).or_insert_with(|| self.scope.covers(image.as_ref()));
        // A window counts iterations, whether or not it is open.
        trace.split_repeats();
        if !(self.scope.apply(trace) && is_covered) {
            return;
        }
        let mut waiting = Vec::new();
        for block in trace.blocks() {
            for it in block.instructions() {
                let is_last =
                    it.address() == block.last().address() || self.scope.may_end_anywhere(trace);
                self.instrument(it, &mut waiting, is_last);
            }
        }
    }

    fn context_changed(&self, thread: &mut Thread<Self>, _: &Registers, change: ContextChange) {
        self.scope.context_changed(thread, change);
    }

    fn thread_end(&self, thread: &mut StoppedThread, mut chunk: Chunk, _: Exit) {
        self.output.write(thread.id(), &mut chunk);
    }

    fn fork(&self, thread: &mut Thread<Self>, stage: Fork) {
        if stage == Fork::InChild {
            thread.state().take();
            self.output.stream.start_in_child();
        }
    }

    fn exec(&self, exec: &mut Exec) {
        self.output.stream.destination.limit_following(exec);
    }

    fn save(&self) -> Vec<u8> {
        let records = self.output.stream.with(|open| open.notes.records);
        pack(&(self.output.stream.save(), &*lock(&self.scope.matched), records))
    }

    fn restore(&self, saved: &[u8]) {
        let (stream, matched, records): (Saved, Matched, u64) = unpack(saved);
        self.output.stream.restore(stream);
        self.output.stream.with(|open| open.notes.records = records);
        *lock(&self.scope.matched) = matched;
    }

    fn finish(&self, report: &mut Report) -> io::Result<()> {
        let Some((path, written)) = self.output.stream.finish(memtrace::end_chunk())? else {
            return Ok(());
        };
        let (records, path) = (written.records, path.display());
        writeln!(report, "Wrote {records} records to {path}; `cotter memtracedump` reads them.")?;
        self.scope.write_unmatched(report)
    }
}
