//! A program that cannot start gets one line that names the cause, and the shell's status.

use crate::scratch::{Scratch, TOOLS, only_line, program};
use cotter_testkit::Finished;
use std::fs;

const USAGE: i32 = 2;
const FAILED: i32 = 125;
const CANNOT_EXECUTE: i32 = 126;
const NOT_FOUND: i32 = 127;

/// The error line must contain `subject` and, in lower case, one of `causes`.
#[track_caller]
fn assert_error(done: &Finished, status: i32, subject: &str, causes: &[&str]) {
    assert_eq!((done.status.code(), &*done.stdout_text()), (Some(status), ""), "{done:?}");
    let line = only_line(&done.stderr);
    assert!(line.starts_with("cotter: ") && line.contains(subject), "{line}");
    assert!(causes.iter().any(|cause| line.to_lowercase().contains(cause)), "{line}");
}

const MISSING: &[&str] = &["not found", "no such file"];
const DENIED: &[&str] = &["permission denied", "not executable"];

#[test]
fn a_missing_program() {
    for tool in TOOLS {
        for name in ["absent", "./absent"] {
            assert_error(
                &Scratch::new().cotter(&format!("{tool} {name}")),
                NOT_FOUND,
                name,
                MISSING,
            );
        }
    }
}

#[test]
fn a_program_without_permission_to_execute() {
    let scratch = Scratch::new();
    fs::write(scratch.path("plain"), program("counts/exit.S")).unwrap();
    assert_error(&scratch.cotter("icount ./plain"), CANNOT_EXECUTE, "plain", DENIED);
    let on_path = cotter_testkit::run(scratch.command("icount plain").env("PATH", ".")).unwrap();
    assert_error(&on_path, CANNOT_EXECUTE, "plain", DENIED);
}

#[test]
fn a_directory() {
    let scratch = Scratch::new();
    scratch.install("folder/file", "");
    assert_error(&scratch.cotter("icount ./folder"), CANNOT_EXECUTE, "folder", &["directory"]);
}

#[test]
fn a_truncated_program() {
    let scratch = Scratch::new();
    let whole = program("programs/effective_user.c");
    // In the file header, in the program headers, and in the segments.
    for length in [20, 100, 4200] {
        scratch.install("cut", &whole[..length]);
        assert_error(&scratch.cotter("icount ./cut"), CANNOT_EXECUTE, "cut", &["truncated"]);
    }
}

#[test]
fn a_program_for_another_architecture() {
    const MACHINE_OFFSET: usize = 18;
    const AARCH64: u8 = 183;
    let scratch = Scratch::new();
    let mut foreign = program("counts/exit.S");
    foreign[MACHINE_OFFSET] = AARCH64;
    let mut x32 = program("programs/ia32.S");
    x32[MACHINE_OFFSET] = program("counts/exit.S")[MACHINE_OFFSET];
    for (bytes, cause) in [(foreign, "architecture"), (x32, "x32")] {
        scratch.install("other", bytes);
        assert_error(&scratch.cotter("icount ./other"), CANNOT_EXECUTE, "other", &[cause]);
    }
}

#[test]
fn a_script_whose_interpreter_is_missing() {
    let scratch = Scratch::new();
    scratch.install("script", "#!/no/such/shell\n");
    assert_error(&scratch.cotter("icount ./script"), NOT_FOUND, "/no/such/shell", MISSING);
}

#[test]
fn a_program_whose_loader_is_missing() {
    let scratch = Scratch::new();
    let mut bytes = program("programs/effective_user.c");
    let name = bytes.windows(8).position(|window| window == b"ld-linux").unwrap();
    bytes[name..name + 8].copy_from_slice(b"ld-other");
    scratch.install("orphan", bytes);
    assert_error(&scratch.cotter("icount ./orphan"), NOT_FOUND, "ld-other", MISSING);
}

#[test]
fn an_unwritable_report_fails_before_the_program_starts() {
    let scratch = Scratch::new();
    for (file, subject) in [("absent/out", "absent/out"), ("absent/out-%p", "absent/out-")] {
        let done = scratch.cotter(&format!("icount -o {file} echo started"));
        assert_error(&done, FAILED, subject, MISSING);
    }
    scratch.install("folder/file", "");
    assert_error(
        &scratch.cotter("icount -o folder echo started"),
        FAILED,
        "folder",
        &["directory"],
    );
}

#[test]
fn a_bad_file_pattern_fails_before_the_program_starts() {
    let scratch = Scratch::new();
    for pattern in ["out-%z", "out-%", "out-%q{PATH", "out-%q{UNSET}"] {
        let done = scratch.cotter(&format!("icount -o {pattern} echo started"));
        assert!(matches!(done.status.code(), Some(USAGE | FAILED)), "{pattern}: {done:?}");
        assert!(done.stdout.is_empty() && !done.stderr.is_empty(), "{pattern}: {done:?}");
    }
    assert!(scratch.reports().is_empty());
}

#[test]
fn usage_errors() {
    let scratch = Scratch::new();
    for words in [
        "",
        "unknown echo started",
        "icount",
        "icount --",
        "icount --unknown echo started",
        "icount --format xml echo started",
        "icount --cache-size lots echo started",
        "icount --cache-size 63K echo started",
        "icount --cache-size 99999999999999G echo started",
        "icount --env NAME echo started",
        "run -o out echo started",
        "run --format json echo started",
        "run --rep-iterations echo started",
    ] {
        let done = scratch.cotter(words);
        assert_eq!(done.status.code(), Some(USAGE), "{words}: {done:?}");
        assert!(done.stdout.is_empty() && !done.stderr.is_empty(), "{words}: {done:?}");
    }
}

#[test]
fn help_is_no_error_and_lists_the_tools() {
    let done = Scratch::new().cotter("--help").succeeded().unwrap();
    assert!(TOOLS.iter().all(|tool| done.stdout_text().contains(tool)), "{done:?}");
}
