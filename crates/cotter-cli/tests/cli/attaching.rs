//! `--pid`: taking over a running process, and letting it go.

use crate::scratch::{Scratch, count, json, program};
use cotter_testkit::{Background, paths_in};
use rustix::process::Signal;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Starts a program that says when it is ready, in a folder of its own.
fn start(scratch: &Scratch, words: &[&str]) -> Background {
    fs::create_dir_all(scratch.path("home")).unwrap();
    let mut command = scratch.native(words[0]);
    let target = Background::start(command.args(&words[1..]).current_dir(scratch.path("home")));
    target.and_then(|it| it.await_line("ready").map(|_| it)).unwrap()
}

fn start_built(scratch: &Scratch, source: &str) -> Background {
    scratch.install("target", program(source));
    start(scratch, &[scratch.path("target").to_str().unwrap()])
}

fn restless(scratch: &Scratch) -> Background {
    start_built(scratch, "programs/restless.c")
}

#[track_caller]
fn assert_unharmed(target: Background) {
    let done = target.finish().unwrap().succeeded().unwrap();
    assert!(done.stdout_text().ends_with("\nok\n") && done.stderr.is_empty(), "{done:?}");
}

fn visit(scratch: &Scratch, target: &Background, words: &str) -> String {
    scratch.cotter(&format!("{words} --pid {}", target.pid())).succeeded().unwrap().stderr
}

fn has_cache(target: &Background) -> bool {
    let maps = fs::read_to_string(format!("/proc/{}/maps", target.pid())).unwrap();
    maps.lines().filter(|line| line.contains(" rwxp ")).count() > 2
}

fn attached(scratch: &Scratch, target: &Background, words: &str) -> Background {
    let visitor =
        Background::start(&mut scratch.command(&format!("{words} --pid {}", target.pid())));
    visitor.and_then(|it| target.await_some(|it| has_cache(it).then_some(())).map(|()| it)).unwrap()
}

/// The megabytes that it has mapped, its descriptors, and what it does with signals.
fn footprint(target: &Background) -> (u64, usize, Vec<String>) {
    let folder = std::path::PathBuf::from(format!("/proc/{}", target.pid()));
    let status = fs::read_to_string(folder.join("status")).unwrap();
    let size = status.split_once("VmSize:").unwrap().1.split_whitespace().next().unwrap();
    let actions = status.lines().filter(|it| it.starts_with("SigIgn") || it.starts_with("SigCgt"));
    let descriptors = paths_in(&folder.join("fd")).unwrap().len();
    (size.parse::<u64>().unwrap() >> 10, descriptors, actions.map(String::from).collect())
}

#[test]
fn a_busy_program_comes_through_200_rounds_and_does_not_grow() {
    let scratch = Scratch::new();
    let target = restless(&scratch);
    let before = footprint(&target);
    let rounds = (0..200).map(|round| {
        count(&visit(&scratch, &target, &format!("icount --duration {}ms", round % 8)))
    });
    assert!(rounds.sum::<u64>() > 1_000_000);
    let after = footprint(&target);
    assert!(after.0 <= before.0 + 16, "{before:?} became {after:?}");
    assert_eq!((after.1, after.2), (before.1, before.2));
    assert_unharmed(target);
}

#[test]
fn a_server_under_load_fails_no_request() {
    let scratch = Scratch::new();
    let target = start_built(&scratch, "programs/echo_server.c");
    let port: u16 = target.await_line("ready ").unwrap().parse().unwrap();
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let load = || {
            for request in (0..u64::MAX).take_while(|_| !is_over.load(Relaxed)) {
                let (mut stream, mut answer) =
                    (TcpStream::connect(("127.0.0.1", port)).unwrap(), [0; 8]);
                stream.set_read_timeout(Some(cotter_testkit::TIME_LIMIT)).unwrap();
                for _ in 0..200 {
                    stream.write_all(&request.to_le_bytes()).unwrap();
                    stream.read_exact(&mut answer).unwrap();
                    assert_eq!(answer, request.to_le_bytes());
                }
            }
        };
        let _clients = [scope.spawn(load), scope.spawn(load)];
        let rounds = scope.spawn(|| {
            (0..20).map(|_| count(&visit(&scratch, &target, "icount --duration 20ms"))).sum::<u64>()
        });
        let total = rounds.join();
        is_over.store(true, Relaxed);
        assert!(total.unwrap() > 1000);
    });
    assert_unharmed(target);
}

#[test]
fn the_count_is_exact_when_the_program_ends() {
    let scratch = Scratch::new();
    let target = start_built(&scratch, "programs/waits_for_input.S");
    let is_reading = |it: &Background| {
        fs::read_to_string(format!("/proc/{}/syscall", it.pid()))
            .ok()?
            .starts_with("0 ")
            .then_some(())
    };
    target.await_some(is_reading).unwrap();
    let mut command =
        scratch.command(&format!("icount --format json -o out.%p --pid {}", target.pid()));
    let visitor = Background::start(&mut command).unwrap();
    let has_run = |it: &Background| {
        fs::read_to_string(format!("/proc/{}/maps", it.pid()))
            .ok()?
            .matches(" rwxp ")
            .nth(1)
            .map(drop)
    };
    target.await_some(has_run).unwrap();
    let pid = target.finish().unwrap().succeeded().unwrap().pid;
    visitor.finish().unwrap().succeeded().unwrap();
    // The read that was interrupted, the loop's count, the loop, and the exit.
    assert_eq!(json(&scratch.read(format!("out.{pid}")))["instructions"], 1 + 1 + 2 * 1000 + 3);
}

#[test]
fn an_interrupt_detaches_and_the_profile_goes_to_the_callers_folder() {
    let scratch = Scratch::new();
    let target = restless(&scratch);
    let visitor = attached(&scratch, &target, "profile -o out");
    std::thread::sleep(std::time::Duration::from_millis(300));
    visitor.signal(Signal::INT).unwrap();
    assert!(visitor.finish().unwrap().succeeded().unwrap().stderr.contains("instructions"));
    assert!(scratch.cotter("report out").stdout_text().contains("checksum"));
    assert!(paths_in(&scratch.path("home")).unwrap().is_empty() && !has_cache(&target));
    assert_unharmed(target);
}

#[test]
fn the_program_outlives_a_command_that_is_killed() {
    let scratch = Scratch::new();
    let target = restless(&scratch);
    attached(&scratch, &target, "icount").signal(Signal::KILL).unwrap();
    target.await_some(|it| (!has_cache(it)).then_some(())).unwrap();
    assert_unharmed(target);
}

#[test]
fn closed_standard_descriptors_stay_closed() {
    let scratch = Scratch::new();
    let script = "import os; i, o = os.dup(0), os.dup(1); os.closerange(0, 3); os.write(o, b'ready\\n'); os.read(i, 1)";
    let target = start(&scratch, &["python3", "-c", script]);
    let before = footprint(&target).1;
    count(&visit(&scratch, &target, "icount --duration 10ms"));
    assert_eq!(footprint(&target).1, before);
}

#[test]
fn interpreters_survive() {
    let scratch = Scratch::new();
    let python = "import sys, threading\n\
        def work():\n    while not over: assert sum(i * i for i in range(999)) == 331835499\n\
        over = False; t = threading.Thread(target=work); t.start()\n\
        print('ready', flush=True); sys.stdin.read(); over = True; t.join(); print('ok')";
    let node = "const t = setInterval(() => { let s = 0; for (let i = 0; i < 1e5; i++) s += i;\
        if (s != 4999950000) process.exit(1) }, 1); console.log('ready');\
        process.stdin.resume().on('end', () => { clearInterval(t); console.log('ok') })";
    let java = "class Main { public static void main(String[] words) throws Exception {\
        Thread worker = new Thread(() -> { for (;;) { var all = new java.util.ArrayList<Long>();\
        for (long i = 0; i < 9999; i++) all.add(i);\
        if (all.stream().reduce(0L, Long::sum) != 49985001) System.exit(1); } });\
        worker.setDaemon(true); worker.start(); System.out.println(\"ready\");\
        System.in.read(); System.out.println(\"ok\"); } }";
    fs::write(scratch.path("Main.java"), java).unwrap();
    let all: [&[&str]; 3] =
        [&["python3", "-c", python], &["node", "-e", node], &["java", "../Main.java"]];
    for words in all {
        let target = start(&scratch, words);
        (0..3)
            .for_each(|_| assert!(count(&visit(&scratch, &target, "icount --duration 0.2s")) > 0));
        assert_unharmed(target);
    }
}

#[test]
fn a_refusal_says_why_and_leaves_the_program_alone() {
    let scratch = Scratch::new();
    let refusal = |words: &str, pid: u32| {
        let done = scratch.cotter(&format!("{words} --pid {pid}"));
        assert_eq!(done.status.code(), Some(125), "{done:?}");
        done.stderr
    };
    assert!(refusal("icount", i32::MAX as u32).contains("no such process"));

    let target = restless(&scratch);
    let threads = paths_in(format!("/proc/{}/task", target.pid()).as_ref()).unwrap();
    let tids = threads.iter().map(|it| it.file_name().unwrap().to_str().unwrap().parse().unwrap());
    let second = tids
        .filter(|&tid: &u32| tid != target.pid())
        .min_by_key(|tid| tid.wrapping_sub(target.pid()));
    assert!(
        refusal("icount", second.unwrap()).contains(&format!("thread of process {}", target.pid()))
    );
    assert!(refusal("icount -o missing/out", target.pid()).contains("cannot write"));
    assert!(refusal("profile -o missing/out", target.pid()).contains("cannot write"));

    let visitor = attached(&scratch, &target, "icount");
    assert!(refusal("icount", target.pid()).contains("under Cotter already"));
    assert_unharmed(target);
    assert!(count(&visitor.finish().unwrap().succeeded().unwrap().stderr) > 0);

    let sleeper = start(&scratch, &["sh", "-c", "echo ready; exec cat"]);
    sleeper.signal(Signal::STOP).unwrap();
    let is_stopped = |it: &Background| {
        fs::read_to_string(format!("/proc/{}/status", it.pid())).ok()?.find("T (stopped)")
    };
    sleeper.await_some(is_stopped).unwrap();
    assert!(refusal("icount", sleeper.pid()).contains("kill -CONT"));
}
