//! The `cotter` command.

#![forbid(unsafe_code)]

use std::process::ExitCode;

use clap::{Args, Parser};
use cotter::{Options, ReportOptions, Tool};
use cotter_tools::{CountOptions, Icount, OpcodeMix};

/// Run an unmodified Linux program, and observe every instruction
#[derive(Parser)]
#[command(name = "cotter", version)]
enum Command {
    /// Run a program with no tool
    #[command(long_about = None)]
    Run(Options),
    /// Count the instructions that a program executes
    Icount(Counting),
    /// Count the instructions by mnemonic and by instruction-set extension
    Opcodemix(Counting),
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

fn main() -> ExitCode {
    match Command::parse() {
        Command::Run(options) => cotter::run((), &options, &ReportOptions::default()),
        Command::Icount(arguments) => arguments.run(Icount::new),
        Command::Opcodemix(arguments) => arguments.run(OpcodeMix::new),
    }
}
