//! The examples, which `cargo test` builds unless it is given `--test`.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use cotter::testing::{Outcome, Run};
use cotter_testkit::{Background, Source, assert_in_order, gdb};

use crate::support::{CACHE, Suite, build};

fn binary(name: &str) -> PathBuf {
    let binary = std::env::current_exe().unwrap().with_file_name(format!("../examples/{name}"));
    assert!(binary.exists(), "first run `cargo build --package cotter --examples`");
    binary
}

fn example(name: &str) -> Run {
    Run::new(binary(name))
}

fn run(command: &str, options: &[&str], program: &str) -> Outcome {
    let mut words = command.split(' ');
    let run = example(words.next().unwrap()).options(words).options(options);
    let outcome = run.program([build(program)]).unwrap();
    assert!(outcome.status.success(), "{outcome:?}");
    outcome
}

pub fn add(suite: &mut Suite) {
    let reports = [
        ("icount", "31 instructions\n"),
        ("branch_predictor", "3 of 10 branches mispredicted\n"),
        ("shapes --shape ins", "events 31 misses 0\n"),
        ("shapes --shape bbl", "events 31 misses 0\n"),
        ("shapes --shape cache", "events 3 misses 1\n"),
        ("shapes --shape branch", "events 10 misses 3\n"),
    ];
    for (command, report) in reports {
        suite.test(&format!("examples::{command}"), move |options| {
            assert_eq!(run(command, options, "known.S").report, report);
        });
    }
    suite.test("examples::memory_trace", |options| {
        let trace = run("memory_trace", options, "known.S").stderr;
        let accesses: Vec<_> = trace.lines().map(|it| it.splitn(3, ' ').last().unwrap()).collect();
        assert_eq!(accesses, ["R 0x800000 4", "W 0x800000 4", "W 0x800000 2", "W 0x800002 2"]);
    });
    suite.test("examples::syscall_trace", |options| {
        let trace = run("syscall_trace", options, "known.S").stderr;
        assert_eq!(trace, "[0] close(0x63, 0x0, 0x0) = -9\n");
    });
    suite.test("examples::malloc_trace", |options| {
        let Outcome { stdout, stderr, .. } = run("malloc_trace", options, "library_calls.c");
        let block = str::from_utf8(&stdout).unwrap().split(' ').next().unwrap();
        assert!(stderr.starts_with(&format!("malloc(12345) = {block}\n")), "{stderr}");
        assert!(stderr.ends_with(&format!("free({block})\n")), "{stderr}");
    });
    suite.test("examples::probes", |options| {
        assert_eq!(
            run("probe_count --routine twice", options, "library_calls.c").report,
            "3 calls\n"
        );
        let report = run("probe_malloc", options, "library_calls.c").report;
        assert!(report.split(' ').next().unwrap().parse::<u64>().unwrap() >= 12345, "{report}");
    });
    let changes = [
        ("replace --routine twice --with -4", " -4 -4 -4"),
        ("inject_fault --routine twice --nth 2 --bit 4", " 2 20 6"),
    ];
    for (command, results) in changes {
        suite.test(&format!("examples::{command}"), move |options| {
            let outcome = run(command, options, "library_calls.c");
            assert!(outcome.stdout.ends_with(results.as_bytes()), "{outcome:?}");
        });
    }
    suite.test("examples::stack_limit", |options| {
        let program = Source::read("tests/programs/debugged.c").unwrap().build(CACHE, &[]).unwrap();
        let mut command = Command::new(binary("stack_limit"));
        let server = Background::start(command.args(options).args(["--gdb", "0"]).arg(program).arg("deep")).unwrap();
        let commands = "monitor limit 100000; continue; print depth > 90 && depth < 110; monitor limit 999999; continue";
        let said = gdb(&server, commands).and_then(Background::finish).unwrap().all_output();
        assert_in_order(&said, &["in descend", "$1 = 1", "exited", "Will stop past 100000", "The stack has grown to 10"]);
        assert_eq!(server.finish().unwrap().stdout_text(), "total 200\n");
    });
    suite.test("examples::help", |options| {
        let outcome = example("replace").options(options).options(["--help"]).program(["true"]);
        let help = String::from_utf8(outcome.unwrap().stdout).unwrap();
        assert!(
            ["--routine", "--output", "--explain"].iter().all(|it| help.contains(it)),
            "{help}"
        );
    });
    suite.test("examples::time_limit", |options| {
        let run = example("icount").options(options).limit(Duration::from_millis(50));
        assert_eq!(run.program(["sleep", "60"]).unwrap_err().kind(), std::io::ErrorKind::TimedOut);
    });
}
