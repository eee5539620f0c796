//! The `cotter` command.

#![deny(unsafe_code)]

mod files;
#[allow(unsafe_code, reason = "an allocator needs it")]
mod heap;
mod help;
mod pin;
mod progress;
mod reading;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser};
use cotter::{Options, ReportOptions, Tool};
use cotter_tools::{
    CacheOptions, CallTrace, CallTraceOptions, CountOptions, Coverage, CoverageOptions, Icount,
    MemTrace, MemTraceOptions, OpcodeMix, ProfileOptions, Profiler,
};

/// Run an unmodified Linux program, and observe every instruction
#[derive(Parser)]
#[command(name = "cotter", version, defer = true)]
enum Command {
    /// Run a program with no tool
    #[command(long_about = None)]
    Run(Options),
    /// Count the instructions that a program executes
    Icount(Counting),
    /// Count the instructions by mnemonic and by instruction-set extension
    Opcodemix(Counting),
    /// Count instructions by function, line and calling context
    Profile(Writing<ProfileOptions>),
    /// Simulate caches, and count misses by function, line and calling context
    Cachesim {
        #[command(flatten)]
        caches: CacheOptions,
        #[command(flatten)]
        arguments: Writing<ProfileOptions>,
    },
    /// Find the blocks, functions and lines that run
    Coverage(Writing<CoverageOptions>),
    /// Write each call and return
    Calltrace(Writing<CallTraceOptions>),
    /// Record each instruction and memory access
    Memtrace(Writing<MemTraceOptions>),
    /// Merge, compare and convert saved profiles
    Report(reading::Report),
    /// Print the profile that a program compiled with -pg has written
    Gprof(reading::Gprof),
    /// Print a trace of calls in the format of glibc's libpcprofile
    Pcprofiledump(reading::PcProfileDump),
    /// Print a memory trace, or convert it for ChampSim
    Memtracedump(reading::MemTraceDump),
    /// Write a kit that pintools build against, for use as PIN_ROOT
    Kit(pin::Kit),
    /// Run a pintool, with Pin's command line; see `cotter pin -help`
    Pin,
    /// Print a script that completes these commands in a shell
    Completions(help::Completions),
    /// Write a man page for each of these commands
    Manpages(help::ManPages),
}

#[derive(Args)]
struct Counting {
    #[command(flatten)]
    count: CountOptions,
    #[command(flatten)]
    report: ReportOptions,
    #[command(flatten)]
    options: Options,
}

impl Counting {
    fn run<T: Tool>(&self, tool: fn(CountOptions) -> T) -> ExitCode {
        cotter::run(tool(self.count), &self.options, &self.report)
    }
}

// The arguments of a tool that writes a file of its own, and only a summary to stderr.
#[derive(Args)]
struct Writing<Own: Args> {
    #[command(flatten)]
    own: Own,
    #[command(flatten)]
    options: Options,
}

impl<Own: Args> Writing<Own> {
    fn run<T: Tool>(self, tool: impl FnOnce(Own, &Options) -> T) -> ExitCode {
        cotter::run(tool(self.own, &self.options), &self.options, &ReportOptions::default())
    }
}

/// The exit status for a command's result. A reader that has seen enough is no failure.
fn status(result: io::Result<()>) -> ExitCode {
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            // Unlike `eprintln!`, this does not panic if stderr is full or closed too.
            let _ = writeln!(io::stderr(), "cotter: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn main() -> ExitCode {
    if let Some(line) = pin::command_line() {
        return cotter_pin::main(line);
    }
    match Command::parse() {
        Command::Completions(command) => status(command.run(Command::command())),
        Command::Manpages(command) => status(command.run(Command::command())),
        Command::Kit(command) => status(command.run()),
        Command::Pin => unreachable!("its command line is Pin's"),
        Command::Run(options) => cotter::run((), &options, &ReportOptions::default()),
        Command::Icount(arguments) => arguments.run(Icount::new),
        Command::Opcodemix(arguments) => arguments.run(OpcodeMix::new),
        Command::Profile(arguments) => arguments.run(Profiler::new),
        Command::Cachesim { caches, arguments } => {
            arguments.run(|own, run| Profiler::with_caches(own, caches, run))
        }
        Command::Coverage(arguments) => arguments.run(Coverage::new),
        Command::Calltrace(arguments) => arguments.run(CallTrace::new),
        Command::Memtrace(arguments) => arguments.run(MemTrace::new),
        Command::Report(command) => status(command.run()),
        Command::Gprof(command) => status(command.run()),
        Command::Pcprofiledump(command) => status(command.run()),
        Command::Memtracedump(command) => status(command.run()),
    }
}
