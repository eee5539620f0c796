//! `--gdb`, with a real GDB.

use crate::scratch::{Scratch, count, program, program_with};
use cotter_testkit::{Background, Finished, assert_in_order, gdb};
use rustix::process::Signal;

fn serve(scratch: &Scratch, words: &str) -> Background {
    scratch.install("debugged", program("programs/debugged.c"));
    Background::start(&mut scratch.command(words)).unwrap()
}

/// Runs the program with `argument`, and expects GDB to print `expected`, in that order.
#[track_caller]
fn debug(argument: &str, commands: &str, expected: &[&str]) -> Finished {
    let scratch = Scratch::new();
    scratch.install("debugged", program("programs/debugged.c"));
    converse(&scratch, argument, commands, expected)
}

#[track_caller]
fn converse(scratch: &Scratch, argument: &str, commands: &str, expected: &[&str]) -> Finished {
    let words = format!("icount --hot-threshold 2 --gdb 0 -- ./debugged {argument}");
    let server = Background::start(&mut scratch.command(&words)).unwrap();
    assert_in_order(
        &gdb(&server, commands).and_then(Background::finish).unwrap().all_output(),
        expected,
    );
    server.finish().unwrap()
}

#[track_caller]
fn assert_total(done: &Finished, total: i64) {
    assert!(done.stdout_text().ends_with(&format!("total {total}\n")), "{done:?}");
    assert_eq!(done.status.code(), Some(3));
}

#[test]
fn breakpoints_stop_and_steps_advance() {
    let commands = "break square; continue; continue; backtrace; next; print result; set var result = 100;\
        finish; delete; print square(9); stepi; continue";
    let expected = [
        "square (number=1)",
        "square (number=2)",
        "in main",
        "return result",
        "$1 = 4",
        "$2 = 100",
        "$3 = 81",
        "exited with code 03",
    ];
    assert_total(&debug("calls", commands, &expected), 110);
}

#[test]
fn stops_leave_the_count_exact() {
    let scratch = Scratch::new();
    scratch.install("counted", program("programs/waits_for_input.S"));
    let server = Background::start(&mut scratch.command("icount --gdb 0 -- ./counted")).unwrap();
    let commands = "stepi 8; set $rax = 39; stepi 4; break *$pc; continue; continue; delete; stepi 3; print $rcx; continue";
    let said = gdb(&server, commands).and_then(Background::finish).unwrap().all_output();
    assert_in_order(&said, &["$1 = 995", "exited normally"]);
    let report = server.finish().unwrap().stderr;
    assert_eq!(count(report.split_once('\n').unwrap().1), 10 + 2 * 1000 + 3);
}

#[test]
fn watchpoints_see_hot_code() {
    let commands = "break main; continue; watch watched; continue; continue; delete; rwatch watched; continue; delete; continue";
    let expected = [
        "Hardware watchpoint",
        "New value = 39999",
        "New value = 79999",
        "Value = 79999",
        "exited",
    ];
    assert_total(&debug("watch", commands, &expected), 79999);
}

#[test]
fn every_thread_hits_a_breakpoint() {
    let commands = "break arrive; continue; info threads; ignore 1 100; continue; info breakpoints";
    assert_total(
        &debug("threads", commands, &["arrive (number=", "exited", "already hit 15 times"]),
        30,
    );
}

#[test]
fn a_step_can_end_a_thread() {
    // GDB 13 can crash if the thread ends in a step over a breakpoint.
    let commands =
        "break leave_bare; continue; stepi 2; set scheduler-locking on; stepi; thread 1; detach";
    assert_total(&debug("exit", commands, &["No unwaited-for children", "detached"]), 0);
}

#[test]
fn a_library_gets_its_breakpoints_as_it_loads() {
    let commands = "set breakpoint pending on; break cbrt; continue; info sharedlibrary; print $xmm0.v2_double[0];\
        set $xmm0.v2_double[0] = 27; continue";
    assert_total(&debug("library", commands, &["cbrt", "libm.so.6", "$1 = 125"]), 3);
}

#[test]
fn signals_are_passed_on_or_held_back() {
    let commands = "break handle; continue; continue; backtrace; continue; signal 0";
    let expected =
        ["signal SIGUSR1", "handle (sig=10", "<signal handler called>", "signal SIGUSR2", "exited"];
    assert_total(&debug("signals", commands, &expected), 10);
    let expected = ["signal SIGSEGV", "*(volatile long *)8", "terminated with signal SIGSEGV"];
    assert!(debug("fault", "continue; continue", &expected).status.code().is_none());
}

#[test]
fn ctrl_c_stops_a_loop_and_a_call_that_blocks() {
    for (argument, place) in [("interrupt", "in main"), ("block", "read")] {
        let scratch = Scratch::new();
        let server = serve(&scratch, &format!("run --gdb 0 -- ./debugged {argument}"));
        let debugger =
            gdb(&server, "continue; backtrace; set var is_released = 1; detach").unwrap();
        server.await_line("ready").unwrap();
        debugger.signal(Signal::INT).unwrap();
        assert_in_order(
            &debugger.finish().unwrap().all_output(),
            &["signal SIGINT", place, "detached"],
        );
        assert_total(&server.finish().unwrap(), 0);
    }
}

#[test]
fn all_registers_can_be_read_and_written() {
    if is_x86_feature_detected!("avx512f") {
        let commands = "break hold_vectors; continue; stepi 4; print $zmm20.v8_int64; print $k3; print $st0; set $zmm20.v8_int64[7] = 50; continue";
        let expected = ["$1 = {7, 7, 7, 7, 7, 7, 7, 7}", "$2 = 7", "$3 = 1"];
        assert_total(&debug("vectors", commands, &expected), 57);
    }
}

#[test]
fn a_running_process_can_be_debugged_and_let_go() {
    let scratch = Scratch::new();
    scratch.install("debugged", program("programs/debugged.c"));
    let target = Background::start(scratch.native("./debugged").arg("interrupt")).unwrap();
    target.await_line("ready").unwrap();
    let server =
        Background::start(&mut scratch.command(&format!("run --gdb 0 --pid {}", target.pid())))
            .unwrap();
    let said =
        gdb(&server, "backtrace; set var total = 5; detach").and_then(Background::finish).unwrap();
    assert_in_order(&said.all_output(), &["main", "detached"]);
    let said = gdb(&server, "print total; set var is_released = 1; continue")
        .and_then(Background::finish)
        .unwrap();
    assert_in_order(&said.all_output(), &["$1 = 5", "exited with code 03"]);
    assert_total(&target.finish().unwrap(), 5);
    server.finish().unwrap().succeeded().unwrap();
}

#[test]
fn gdb_can_kill_the_program_and_a_busy_port_is_refused() {
    assert!(
        debug("calls", "monitor help; kill", &["killed", "no command `help`"]).stdout.is_empty()
    );
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let done =
        Scratch::new().cotter(&format!("run --gdb {} -- true", taken.local_addr().unwrap().port()));
    assert!(
        done.status.code() == Some(125) && done.stderr.contains("cannot listen for GDB"),
        "{done:?}"
    );
}

#[test]
fn a_32_bit_program_is_debugged_alike() {
    let debug = |argument, commands, expected: &[&str]| {
        let scratch = Scratch::new();
        scratch.install("debugged", program_with("programs/debugged.c", "-m32"));
        converse(&scratch, argument, commands, expected)
    };
    let commands = "break square; continue; continue; backtrace; next; set var result = 100; finish;\
        delete; print square(9); print sizeof $eip; print/x $cs; print/x $gs; continue";
    let expected =
        ["square (number=2)", "in main", "$1 = 100", "$2 = 81", "$3 = 4", "$4 = 0x23", "$5 = 0x63"];
    assert_total(&debug("calls", commands, &expected), 110);
    let commands = "break main; continue; watch watched; continue; delete; continue";
    assert_total(&debug("watch", commands, &["New value = 39999", "exited"]), 79999);
    let commands = "break arrive; continue; ignore 1 100; continue; info breakpoints";
    assert_total(&debug("threads", commands, &["already hit 15 times"]), 30);
    let commands = "set breakpoint pending on; break cbrt; continue; info sharedlibrary; continue";
    assert_total(&debug("library", commands, &["cbrt", "libm.so.6"]), 5);
    let commands = "break handle; continue; continue; backtrace; continue; signal 0";
    let expected = ["handle (sig=10", "<signal handler called>", "in main", "signal SIGUSR2"];
    assert_total(&debug("signals", commands, &expected), 10);
    if is_x86_feature_detected!("avx512f") {
        let commands = "break hold_vectors; continue; stepi 5; print $k3; print $st0; set $zmm5.v8_int64[7] = 50; continue";
        assert_total(&debug("vectors", commands, &["$1 = 7", "$2 = 1"]), 57);
    }
}
