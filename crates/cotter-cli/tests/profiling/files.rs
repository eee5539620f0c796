//! Saved files: old samples, damage, full disks, names, and a cluster job.

use std::fs;

use cotter_testkit::in_repository;

use crate::scratch::{THREE, succeed};
use crate::traces::{ACCESSES, condensed};
use crate::{Scratch, with_program};

const WRITERS: [&str; 5] =
    ["profile", "cachesim", "coverage --format drcov", "calltrace", "memtrace"];

fn sample(name: &str) -> Vec<u8> {
    fs::read(in_repository(&format!("tests/profiling/{name}"))).unwrap()
}

#[test]
fn samples_of_each_version_still_open() {
    let scratch = Scratch::new();
    scratch.install("profile", sample("version-1.profile"));
    let report = scratch.report("profile");
    assert_eq!(
        [report.own("swap"), report.calls("swap"), report.inclusive("sort")],
        [308_227, 18_131, 1_851_481]
    );
    assert_eq!(report.function("swap")["line"]["number"], 75);
    scratch.install("trace", sample("version-1.memtrace"));
    assert_eq!(condensed(&scratch.output("memtracedump trace")), ACCESSES);
}

#[test]
fn damage_is_named() {
    let scratch = Scratch::new();
    for (command, name) in [("report", "version-1.profile"), ("memtracedump", "version-1.memtrace")]
    {
        let whole = sample(name);
        let with = |index: usize, byte| [&whole[..index], &[byte], &whole[index + 1..]].concat();
        let last = whole.len() - 1;
        for (bytes, cause) in [
            (Vec::new(), "the file is empty"),
            (whole[..5].into(), "the file is truncated"),
            (whole[..last].into(), "the file is truncated"),
            (whole[..last - 21].into(), "the file is truncated"),
            (with(0, b'x'), "not a Cotter"),
            (with(8, 2), "a newer Cotter"),
            (with(last, !whole[last]), "the file is corrupt"),
            (with(30, !whole[30]), "the file is corrupt"),
            (whole.repeat(2), "it goes on after its end"),
        ] {
            scratch.install("bad", bytes);
            let message = scratch.failure(&format!("{command} -o out bad"));
            assert!(message.starts_with("cotter: bad: ") && message.contains(cause), "{message}");
            assert_eq!(scratch.reports(), [""; 0]);
        }
    }
}

#[test]
fn profiles_of_different_things_do_not_merge() {
    let scratch = Scratch::new();
    for words in ["profile -o a", "cachesim -o b", "cachesim --d1 64K,8,64 -o c"] {
        scratch.cotter(&format!("{words} ./three"));
    }
    assert!(scratch.failure("report a b").starts_with("cotter: b: it counts"));
    assert!(scratch.failure("report b c").contains("--d1 65536,8,64"));
    assert!(scratch.failure("report --event reads a").contains("no event `reads`"));
    scratch.output("report --format profile -o sum a a");
    assert_eq!(scratch.report("sum a").total(), 3 * THREE);
}

#[test]
fn a_file_that_cannot_be_written_fails_before_the_program_starts() {
    let scratch = Scratch::new();
    for tool in WRITERS {
        for (file, cause) in [
            ("no/out", "No such file"),
            (".", "Is a directory"),
            ("%q{NONE}", "NONE is not set"),
            ("%x", "a % must"),
        ] {
            assert!(
                scratch.failure(&format!("{tool} -o {file} touch out")).contains(cause),
                "{tool} {file}"
            );
        }
    }
    assert_eq!(scratch.reports(), [""; 0]);
}

#[test]
fn a_full_disk_is_reported_and_leaves_the_old_file() {
    let scratch = Scratch::new();
    for tool in WRITERS {
        let stderr = scratch.cotter(&format!("{tool} -o /dev/full ./three")).stderr;
        assert!(stderr.contains("cannot write /dev/full: No space left"), "{stderr}");
        scratch.install("out", "old");
        // The limit makes a write fail part of the way, and a pipe keeps it from the messages.
        let script = format!("(trap '' XFSZ; ulimit -f 2; exec $0 {tool} -o out true) 2>&1 | cat");
        let done =
            succeed(scratch.native("sh").args(["-c", &script, env!("CARGO_BIN_EXE_cotter")]));
        assert!(done.stdout_text().contains("/out: File too large"), "{done:?}");
        assert_eq!((scratch.reports(), scratch.read("out")), (vec!["out".into()], "old".into()));
    }
    scratch.cotter("profile -o out ./three");
    assert!(scratch.failure("report -o /dev/full out").starts_with("cotter: /dev/full: No space"));
}

#[test]
fn a_long_conversion_shows_progress_on_a_terminal_alone() {
    let scratch = Scratch::new();
    scratch.install("profile", sample("version-1.profile"));
    scratch.tool("mkfifo slow");
    // The pause begins once the command has opened the FIFO.
    let cotter = env!("CARGO_BIN_EXE_cotter");
    let line = format!(
        "(sleep 0.3; cat profile) >slow & '{cotter}' report -o out slow profile profile profile"
    );
    let shown = succeed(scratch.native("script").args(["-qec", &line, "/dev/null"]));
    let shown = shown.stdout_text();
    assert!(shown.contains("\r 50%") && shown.ends_with("\r    \r"), "{shown:?}");
    assert_eq!(succeed(scratch.native("sh").args(["-c", &line])).stderr, "");
}

#[test]
fn names_follow_the_conventions() {
    for tool in WRITERS {
        let scratch = Scratch::new();
        let done = scratch.shell(&format!("{tool} -o out.%p.%%"), "cd /; exec true");
        assert_eq!(scratch.reports(), [format!("out.{}.%", done.pid)]);
        scratch.shell(&format!("{tool} --no-follow -o out"), "./three; (true); true");
        assert_eq!(scratch.reports().len(), 2, "{tool}: {:?}", scratch.reports());
    }
}

#[test]
fn the_ranks_of_an_mpi_job_merge() {
    let scratch = with_program("profiling/ranks.c", "");
    let options = "--allow-run-as-root --oversubscribe --mca btl self,tcp --mca btl_tcp_if_include lo \
        --mca oob_tcp_if_include lo --mca plm isolated -H localhost:2 -n 2";
    let mut job = scratch.native("mpirun");
    job.env("HOME", scratch.path(""))
        .args(options.split_whitespace())
        .arg(env!("CARGO_BIN_EXE_cotter"));
    let done =
        succeed(job.args(["profile", "-o", "run.%q{OMPI_COMM_WORLD_RANK}", "--", "./ranks"]));
    assert_eq!(done.stdout_text(), "300\n");
    assert_eq!(
        ["run.0", "run.1", "run.0 run.1"].map(|it| scratch.report(it).calls("work")),
        [100, 200, 300]
    );
}
