//! Closed pipes, full disks, low limits and odd names give a correct run or a clear error.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use cotter_testkit::{Finished, run};

use crate::scratch::{Scratch, THREE, count, json, program, succeed};

const BUSY: &str = "sh -c 'i=0; while [ $i -lt 300 ]; do i=$((i+1)); done; echo done >result'";

/// Runs a script in which `$0` is Cotter.
fn script(scratch: &Scratch, text: &str) -> Finished {
    run(scratch.native("bash").args(["-o", "pipefail", "-c", text, env!("CARGO_BIN_EXE_cotter")]))
        .unwrap()
}

#[test]
fn the_program_outlives_a_trace_that_cannot_be_written() {
    for tool in ["calltrace", "memtrace --compression 0"] {
        for (line, cause) in [
            (format!("$0 {tool} -o /dev/stdout {BUSY} | head -c 1"), "Broken pipe"),
            (
                format!("(ulimit -f 1; exec $0 {tool} -o out {BUSY}) 2>&1 | cat >&2"),
                "File too large",
            ),
        ] {
            let scratch = Scratch::new();
            let done = script(&scratch, &line);
            assert!(done.status.success() && done.stderr.contains(cause), "{line}: {done:?}");
            assert_eq!((scratch.read("result"), scratch.reports()), ("done\n".into(), vec![]));
        }
    }
}

#[test]
fn the_programs_own_closed_pipe_still_ends_it() {
    let done = script(&Scratch::new(), "$0 calltrace -o /dev/stdout yes | head -c 1");
    assert_eq!(done.status.code(), Some(128 + 13), "{done:?}");
}

#[test]
fn a_full_stderr_changes_no_status() {
    let scratch = Scratch::new();
    for (words, status) in [
        ("report absent", 1),
        ("kit three/kit", 1),
        ("completions zsh", 1),
        ("run absent", 127),
        ("profile -o out ./three", 0),
        ("pin -logfile /dev/full -- ./three", 0),
    ] {
        let done = script(&scratch, &format!("$0 {words} &>/dev/full"));
        assert_eq!(done.status.code(), Some(status), "{words}");
    }
}

#[test]
fn a_kit_that_was_cut_short_can_be_written_again() {
    let scratch = Scratch::new();
    let done = script(&scratch, "trap '' XFSZ; ulimit -f 100; $0 kit kit");
    assert!(done.stderr.contains("File too large"), "{done:?}");
    succeed(&mut scratch.command("kit kit"));
}

#[test]
fn little_address_space_is_enough() {
    let done = script(&Scratch::new(), "ulimit -v 80000; $0 icount ./three");
    assert_eq!(count(&done.stderr), THREE);
}

#[test]
fn running_out_of_memory_is_cotters_failure() {
    let done = Scratch::new().cotter("pin -pin_memory_size 8 -- ./three");
    assert!(done.status.code() == Some(125) && done.stderr.contains("out of memory"), "{done:?}");
}

#[test]
fn too_few_descriptors_are_named_and_leave_no_partial_file() {
    for limit in 4..12 {
        let scratch = Scratch::new();
        let done = script(
            &scratch,
            &format!("ulimit -n {limit}; exec $0 memtrace -o out sh -c '/bin/echo ran; :'"),
        );
        let said = done.stderr.to_lowercase();
        let is_named = said.contains("too many open files") || said.contains("error 24");
        assert!((done.stdout_text() == "ran\n" || is_named) && !said.contains("/proc"), "{done:?}");
        assert!(scratch.reports().iter().all(|it| !it.ends_with("partial")), "{done:?}");
    }
}

#[test]
fn a_file_of_ranges_may_have_any_line_ends() {
    let scratch = Scratch::new();
    for end in ["\n", "\r\n", "\r"] {
        scratch
            .install("ranges", format!("10000000 10010000 data{end}20000000 20010000 text{end}"));
        let words = "pin -reserve_memory ranges -- grep -c ^[12]0000000- /proc/self/maps";
        assert_eq!(scratch.cotter(words).stdout_text(), "2\n", "{end:?}");
    }
}

#[test]
fn a_name_may_hold_any_byte() {
    let (scratch, name) = (Scratch::new(), OsStr::from_bytes(b"./a b\xff\n"));
    let saved = OsStr::from_bytes(b"out \xfe");
    scratch.install(name, program("counts/exit.S"));
    succeed(scratch.command("profile -o").args([saved, "--image".as_ref(), name, name]));
    let report = succeed(scratch.command("report --format json").arg(saved));
    assert_eq!(json(&report.stdout_text())["totals"][0], THREE);
    let file_name = OsStr::from_bytes(&name.as_bytes()[2..]);
    let gmon = succeed(scratch.command("report --format gmon --image").args([file_name, saved]));
    assert!(gmon.stdout.starts_with(b"gmon"));
}
