//! Tools follow `fork` and `exec`, with one report for each process.

use crate::scratch::{Scratch, THREE, count, json, program, succeed};
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};

/// Starts one child, and prints its pid.
const ONE_CHILD: &str = "./three & echo $!; wait";

#[test]
fn descendants_write_to_the_file_with_their_pid_appended() {
    let scratch = Scratch::new();
    let done = scratch.shell("icount --format json -o out", ONE_CHILD);
    let child: u32 = done.stdout_text().trim().parse().unwrap();
    assert_eq!(scratch.reports(), ["out".to_owned(), format!("out.{child}")]);
    assert_eq!(json(&scratch.read("out"))["pid"], done.pid);
    assert_eq!(json(&scratch.read(format!("out.{child}")))["pid"], child);
}

#[test]
fn a_name_with_the_pid_in_it_gets_no_suffix() {
    let scratch = Scratch::new();
    let done = scratch.shell("icount -o out-%p", ONE_CHILD);
    let mut expected = [format!("out-{}", done.pid), format!("out-{}", done.stdout_text().trim())];
    expected.sort();
    assert_eq!(scratch.reports(), expected);
}

#[test]
fn a_grandchild_gets_only_its_own_pid_appended() {
    let scratch = Scratch::new();
    let done = scratch.shell("icount -o out", &format!("sh -c '{ONE_CHILD}'; true"));
    assert_eq!(scratch.reports().len(), 3);
    assert!(count(&scratch.read(format!("out.{}", done.stdout_text().trim()))) > THREE);
}

#[test]
fn each_process_writes_one_line_to_standard_error() {
    let done = Scratch::new().shell("icount --format json", "./three | ./three; true");
    let mut pids: Vec<_> = done.stderr.lines().map(|line| json(line)["pid"].as_u64()).collect();
    assert_eq!(pids.len(), 3, "{done:?}");
    pids.sort();
    pids.dedup();
    assert_eq!(pids.len(), 3, "{done:?}");
}

#[test]
fn one_report_covers_every_exec_even_with_the_environment_cleared() {
    let scratch = Scratch::new();
    let once = count(&scratch.cotter("icount env -i ./three").stderr);
    scratch.cotter("icount -o out env -i /usr/bin/env /usr/bin/env ./three");
    assert_eq!(scratch.reports(), ["out"]);
    assert!(count(&scratch.read("out")) > 2 * once);
}

#[test]
fn no_follow_reports_only_the_first_process() {
    let scratch = Scratch::new();
    let done = scratch.shell("icount --no-follow -o out", "(echo fork); /bin/echo exec; true");
    assert_eq!((&*done.stdout_text(), &*done.stderr), ("fork\nexec\n", ""));
    assert_eq!(scratch.reports(), ["out"]);
    assert!(count(&scratch.read("out")) > 0);
}

#[test]
fn no_follow_reports_up_to_the_exec() {
    let scratch = Scratch::new();
    scratch.install("exec", program("counts/exec.S"));
    let done = succeed(&mut scratch.command("icount --no-follow ./exec"));
    // The first image's paragraphs, the failed exec among them.
    assert_eq!(count(&done.stderr), 5 + 3 + 5);
}

#[test]
fn no_follow_leaves_the_new_program_its_own_environment_and_descriptors() {
    let scratch = Scratch::new();
    let script = "exec sh -c 'env; ls /proc/self/fd'";
    let native = succeed(scratch.native("sh").args(["-c", script]));
    assert_eq!(scratch.shell("icount --no-follow", script).stdout_text(), native.stdout_text());
}

#[test]
fn a_setuid_program_runs_natively_with_a_notice() {
    const NOBODY: u32 = 65534;
    let scratch = Scratch::new();
    scratch.install("user", program("programs/effective_user.c"));
    // Only root can make a program that really changes the user.
    let given_away = chown(scratch.path("user"), Some(NOBODY), None).is_ok();
    fs::set_permissions(scratch.path("user"), Permissions::from_mode(0o4755)).unwrap();
    let native = succeed(&mut scratch.native(scratch.path("user")));
    let done = scratch.shell("icount -o out", "exec ./user");
    assert_eq!(done.stdout_text(), native.stdout_text());
    assert!(count(&scratch.read("out")) > 0);
    if given_away && native.stdout_text().trim() == NOBODY.to_string() {
        assert!(done.stderr.starts_with("cotter: ") && done.stderr.contains("user"), "{done:?}");
    }
}

#[test]
fn exec_is_followed_between_the_two_widths() {
    let scratch = Scratch::new();
    scratch.install("ia32", program("programs/ia32.S"));
    scratch.install("exit", program("counts/exit.S"));
    let run = |words: &str| {
        let done = scratch.cotter(&format!("icount -o out {words}"));
        assert_eq!(done.stderr, "");
        (done.status.code(), count(&scratch.read("out")))
    };
    assert_eq!(run("./ia32 ./ia32"), (Some(32), 7 + 5));
    assert_eq!(run("./ia32 ./exit"), (Some(0), 7 + 3));
    let (status, through_64_bits) = run("./ia32 /usr/bin/env ./ia32");
    assert!(status == Some(32) && through_64_bits > 10_000, "{status:?} {through_64_bits}");
}
