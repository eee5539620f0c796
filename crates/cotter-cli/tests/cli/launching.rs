//! The program is found as a shell would find it, and the process is its own.

use crate::scratch::{Scratch, TOOLS, succeed};
use cotter_testkit::{TIME_LIMIT, run_within};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::{ffi::OsStrExt, process::ExitStatusExt};

#[test]
fn run_adds_nothing_to_the_output() {
    let done = Scratch::new().shell("run", "echo out; echo err >&2");
    assert_eq!((&*done.stdout_text(), &*done.stderr), ("out\n", "err\n"));
}

#[test]
fn the_separator_is_optional_and_later_options_are_the_programs() {
    let scratch = Scratch::new();
    for tool in TOOLS {
        for separator in ["--", ""] {
            let done = scratch.cotter(&format!("{tool} {separator} echo -o out -- --help"));
            assert_eq!(done.stdout_text(), "-o out -- --help\n", "{done:?}");
        }
    }
    assert!(scratch.reports().is_empty());
}

#[test]
fn the_path_search_passes_over_what_cannot_be_executed() {
    let scratch = Scratch::new();
    scratch.install("folder/tool/file", "");
    fs::write(scratch.path("tool"), "#!/bin/sh\necho not executable").unwrap();
    scratch.install("first/tool", "#!/bin/sh\necho first");
    scratch.install("second/tool", "#!/bin/sh\necho second");
    let done = succeed(scratch.command("run tool").env("PATH", "missing:folder:.:first:second"));
    assert_eq!(done.stdout_text(), "first\n");
}

#[test]
fn the_current_folder_is_searched_only_if_the_path_says_so() {
    let scratch = Scratch::new();
    assert_eq!(scratch.cotter("run three").status.code(), Some(127));
    assert_eq!(succeed(scratch.command("run three").env("PATH", "/bin:")).stderr, "");
}

#[test]
fn an_unset_path_has_a_default() {
    let done = succeed(Scratch::new().command("run echo found").env_remove("PATH"));
    assert_eq!(done.stdout_text(), "found\n");
}

#[test]
fn the_program_gets_its_name_as_typed() {
    assert_eq!(Scratch::new().shell("run", "echo $0").stdout_text(), "sh\n");
}

#[test]
fn the_program_reads_all_of_standard_input() {
    let scratch = Scratch::new();
    scratch.install("input", "one\ntwo\n");
    let input = File::open(scratch.path("input")).unwrap();
    let done = run_within(&mut scratch.command("icount cat"), input.into(), TIME_LIMIT).unwrap();
    assert_eq!(done.stdout_text(), "one\ntwo\n");
}

#[test]
fn a_terminal_stays_a_terminal() {
    let terminal = File::options().read(true).write(true).open("/dev/ptmx").unwrap();
    let scratch = Scratch::new();
    let done = run_within(&mut scratch.command("icount test -t 0"), terminal.into(), TIME_LIMIT);
    assert_eq!(done.unwrap().status.code(), Some(0));
}

#[test]
fn the_pid_parent_and_status_are_the_programs() {
    for tool in TOOLS {
        let done = Scratch::new().shell(tool, "echo $$ $PPID; exit 41");
        assert_eq!(done.stdout_text(), format!("{} {}\n", done.pid, std::process::id()));
        assert_eq!(done.status.code(), Some(41));
    }
}

#[test]
fn death_by_a_signal_is_the_programs() {
    for tool in TOOLS {
        for signal in [6, 9, 11, 13, 15] {
            let done = Scratch::new().shell(tool, &format!("kill -{signal} $$"));
            assert_eq!(done.status.signal(), Some(signal), "{done:?}");
        }
    }
}

/// Runs `script` under a Cotter that the shell starts after `setup`.
fn output_after(setup: &str, script: &str) -> String {
    let launcher = format!("{setup}; exec \"$0\" run sh -c \"$1\"");
    let words = ["-c", &launcher, env!("CARGO_BIN_EXE_cotter"), script];
    succeed(Scratch::new().native("sh").args(words)).stdout_text().into()
}

#[test]
fn inherited_ignored_signals_stay_ignored() {
    let script = "kill -PIPE $$; kill -SEGV $$; echo alive";
    assert_eq!(output_after("trap '' PIPE SEGV", script), "alive\n");
}

#[test]
fn inherited_descriptors_stay_open_or_closed() {
    let script = "test -e /proc/$$/fd/0 || test -e /proc/$$/fd/2 || echo closed >&7";
    assert_eq!(output_after("exec 7>&1 <&- 2>&-", script), "closed\n");
}

#[test]
fn inherited_limits_are_the_programs() {
    assert_eq!(output_after("ulimit -n 64; ulimit -s 1024", "ulimit -n; ulimit -s"), "64\n1024\n");
}

#[test]
fn the_environment_arrives_unchanged() {
    let scratch = Scratch::new();
    let variables = [("EMPTY", ""), ("LD_LIBRARY_PATH", "/none"), ("GLIBC_TUNABLES", "a=b")];
    let native = succeed(scratch.native("env").envs(variables));
    let translated = succeed(scratch.command("icount env").envs(variables));
    assert_eq!(translated.stdout_text(), native.stdout_text());
}

#[test]
fn the_env_option_adds_and_replaces_variables() {
    let scratch = Scratch::new();
    let done = succeed(scratch.command("run --env NEW=a=b --env OLD=new env").env("OLD", "old"));
    let text = done.stdout_text();
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort();
    assert_eq!(lines, ["NEW=a=b", "OLD=new", "PATH=/usr/bin:/bin"]);
}

#[test]
fn the_env_option_reaches_only_the_programs_loader() {
    let done = Scratch::new().cotter("run --env LD_PRELOAD=/no/such/library.so true");
    assert_eq!(done.stderr.matches("/no/such/library.so").count(), 1, "{done:?}");
}

#[test]
fn names_arguments_and_variables_need_not_be_utf8() {
    let scratch = Scratch::new();
    let [program, report, argument, variable] =
        [&b"./p\xff"[..], b"r\xfe", b"a\xfd", b"V=\xfc"].map(OsStr::from_bytes);
    scratch.install(program, "#!/bin/sh\nprintf %s \"$0$1$V\"");
    let mut command = scratch.command("icount -o");
    let done = succeed(command.arg(report).arg("--env").args([variable, program, argument]));
    assert_eq!(done.stdout, b"./p\xffa\xfd\xfc");
    assert!(crate::scratch::count(&scratch.read(report)) > 0);
}

#[test]
fn cache_sizes_take_suffixes() {
    let scratch = Scratch::new();
    for size in ["65536", "64K", "8M", "1G"] {
        let done = scratch.cotter(&format!("run --cache-size {size} echo ran"));
        assert_eq!(done.stdout_text(), "ran\n", "{size}: {done:?}");
    }
}
