//! End-to-end tests of the tool API. Started with `--tool NAME`, this binary is one of the tools.

mod changes;
mod detaching;
mod diversions;
mod events;
mod everywhere;
mod examples;
mod failures;
mod operands;
mod points;
mod probes;
mod probes_live;
mod support;
mod thread_locals;
mod threads;
mod widths;

use std::process::ExitCode;

use libtest_mimic::Arguments;

fn main() -> ExitCode {
    let mut suite = support::Suite::default();
    let parts = [
        changes::add,
        detaching::add,
        diversions::add,
        events::add,
        everywhere::add,
        examples::add,
        failures::add,
        operands::add,
        points::add,
        probes::add,
        probes_live::add,
        thread_locals::add,
        threads::add,
        widths::add,
    ];
    parts.into_iter().for_each(|add| add(&mut suite));
    match &std::env::args_os().collect::<Vec<_>>()[..] {
        [_, flag, name, ..] if flag == "--tool" => suite.tools[&*name.to_string_lossy()](),
        _ => libtest_mimic::run(&Arguments::from_args(), suite.trials).exit_code(),
    }
}
