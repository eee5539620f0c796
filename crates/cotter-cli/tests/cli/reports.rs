//! Where a report goes, and what it looks like.

use crate::scratch::{Scratch, THREE, count, json, only_line, succeed};

#[test]
fn the_report_goes_to_standard_error() {
    let done = Scratch::new().cotter("icount ./three");
    assert_eq!((count(&done.stderr), &*done.stdout_text()), (THREE, ""));
}

#[test]
fn json_is_one_line_with_the_count_and_the_pid() {
    let done = Scratch::new().cotter("icount --format json ./three");
    let report = json(only_line(&done.stderr));
    assert_eq!(report["instructions"], THREE);
    assert_eq!(report["pid"], done.pid);
}

#[test]
fn a_file_replaces_standard_error_and_its_old_contents() {
    let scratch = Scratch::new();
    scratch.install("out", "old\n".repeat(100));
    assert_eq!(scratch.cotter("icount --format text -o out ./three").stderr, "");
    assert_eq!(count(&scratch.read("out")), THREE);
}

#[test]
fn a_file_name_expands_pid_host_variable_and_percent() {
    let scratch = Scratch::new();
    let done =
        succeed(scratch.command("icount -o out-%p-%h-%q{RANK}-%%p ./three").env("RANK", "%h"));
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    assert_eq!(scratch.reports(), [format!("out-{}-{host}-%h-%p", done.pid)]);
}

#[test]
fn the_file_may_be_a_device() {
    let done = Scratch::new().cotter("icount -o /dev/stdout ./three");
    assert_eq!(count(&done.stdout_text()), THREE);
}

#[test]
fn a_relative_file_is_unaffected_by_chdir() {
    let scratch = Scratch::new();
    scratch.install("below/file", "");
    scratch.shell("icount -o out", "cd below; ../three; exec ../three");
    assert!(count(&scratch.read("out")) > THREE);
    assert_eq!(scratch.reports().len(), 2);
    assert_eq!(scratch.path("below").read_dir().unwrap().count(), 1);
}

#[test]
fn the_report_survives_the_program_closing_standard_error() {
    for script in ["exec 2>&-", "exec ./three 2>&-"] {
        assert!(count(&Scratch::new().shell("icount", script).stderr) > THREE, "{script}");
    }
}

#[test]
fn the_report_does_not_follow_the_programs_redirection() {
    let scratch = Scratch::new();
    assert!(count(&scratch.shell("icount", "exec ./three 2>log").stderr) > THREE);
    assert_eq!(scratch.read("log"), "");
}

#[test]
fn the_report_survives_the_programs_limits() {
    let scratch = Scratch::new();
    let done = scratch.shell("icount -o out", "ulimit -n 3");
    assert!(count(&scratch.read("out")) > 0, "{done:?}");
}

#[test]
fn a_fatal_signal_still_gives_a_report() {
    assert!(count(&Scratch::new().shell("icount", "kill -TERM $$").stderr) > 0);
}
