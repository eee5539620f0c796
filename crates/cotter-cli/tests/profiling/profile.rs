//! Exact counts through each way of leaving a function, and within limits.

use std::collections::BTreeMap;

use crate::scratch::{THREE, json};
use crate::{Scratch, number, with_program};

#[test]
fn each_kind_of_transfer_is_followed() {
    check_transfers("");
}

#[test]
fn each_kind_of_transfer_is_followed_in_32_bits() {
    // Position-independent code would call a thunk from each function.
    check_transfers("-m32 -fno-pie -no-pie");
}

fn check_transfers(flags: &str) {
    let scratch = with_program("profiling/transfers.cc", flags);
    for tool in [
        "profile",
        "profile --no-inline",
        "profile --cache-size 64K",
        "profile --hot-threshold 2",
        "profile --take 1000000000",
        "cachesim --branches --hot-threshold 2",
    ] {
        let report = scratch.profile(&format!("{tool} ./transfers"));
        report.assert_contexts_match_places();
        let expected = [
            ("bottom", 3),
            ("catches", 3),
            ("direct", 30),
            ("first_task", 5),
            ("handler", 9),
            ("jumps", 3),
            ("pushes", 3),
            ("second_task", 10),
            ("signals", 3),
            ("switches", 5),
            ("tail", 3),
            ("worker", 4),
        ];
        assert_eq!(report.callers("leaf"), BTreeMap::from(expected), "{tool}");
        assert_eq!(report.callers("ping"), BTreeMap::from([("main", 3), ("pong", 12)]));
        assert_eq!(report.callers("even"), BTreeMap::from([("main", 3), ("odd", 1500)]));
        assert_eq!(report.callers("getppid"), BTreeMap::from([("through_plt", 3)]));
        assert_eq!(
            ["jumps", "catches", "signals", "yield"].map(|it| report.calls(it)),
            [3, 3, 3, 15]
        );

        let leaf = report.own("leaf") / report.calls("leaf");
        let own = |names: &[&str]| names.iter().map(|it| report.own(it)).sum::<u64>();
        assert_eq!(report.inclusive("direct"), own(&["direct"]) + 30 * leaf);
        assert_eq!(report.inclusive("ping"), own(&["ping", "pong", "bottom"]) + 3 * leaf);
        assert_eq!(report.inclusive("tail"), own(&["tail"]) + 3 * leaf);
        assert_eq!(report.inclusive("even"), own(&["even", "odd"]));
        // The last `ping` runs within `pong`, and the first does not.
        assert!(report.inclusive("pong") > own(&["pong", "bottom"]) + 3 * leaf);
        assert!(report.inclusive("pong") < report.inclusive("ping"));
    }
}

#[test]
fn contexts_survive_jumps_exceptions_signals_and_other_stacks() {
    let scratch = with_program("profiling/transfers.cc", "");
    scratch.profile("profile ./transfers");
    let folded = scratch.output("report --format folded out");
    let stacks = folded.lines().filter_map(|line| line.rsplit_once(' ')?.0.strip_suffix(";leaf"));
    let stacks: Vec<_> = stacks.map(|it| it.rsplit(";main;").next().unwrap()).collect();
    for stack in [
        "jumps",
        "catches",
        "signals",
        "switches",
        "ping;pong;ping;bottom",
        "first_task",
        "second_task",
    ] {
        assert!(stacks.contains(&stack), "{stack} is not among {stacks:?}");
    }
    assert!(stacks.iter().any(|it| it.starts_with("signals;crashes;") && it.ends_with(";handler")));
    assert_eq!(stacks.len(), 13, "{stacks:?}");
}

#[test]
fn counts_survive_many_contexts_deep_stacks_and_replaced_libraries() {
    let scratch = with_program("profiling/contexts.c", "");
    let source = cotter_testkit::in_repository("tests/profiling/contexts.c");
    std::fs::copy(source, scratch.path("library.c")).unwrap();
    scratch.tool("gcc -shared -fPIC -DENTRY=first library.c -o f.so");
    scratch.tool("gcc -shared -fPIC -DENTRY=second library.c -o s.so");
    let report = scratch.profile("profile --max-contexts 1000 ./contexts");
    let calls = ["l0a", "l0b", "l9b", "deep", "first", "second"].map(|it| report.calls(it));
    assert_eq!(calls, [1 << 16, 1 << 16, 1 << 7, 1001, 3, 2]);
    let own = |level| ["a", "b"].map(|it| report.own(&format!("l{level}{it}"))).iter().sum::<u64>();
    let below = (0..17).map(own).sum::<u64>() + report.own("l17a");
    assert_eq!(
        ["l17a", "deep"].map(|it| report.inclusive(it)),
        [below, below + report.own("deep")]
    );
}

#[test]
fn totals_equal_icount_through_faults_threads_forks_and_execs() {
    for name in [
        "fault_mid_block",
        "fault_at_branch",
        "fatal_fault",
        "int3",
        "signal",
        "threads",
        "fork",
        "rep",
        "self_modifying",
    ] {
        let scratch = with_program(&format!("counts/{name}.S"), "-DROUNDS=100");
        scratch.cotter(&format!("icount --format json -o count ./{name}"));
        scratch.cotter(&format!("profile -o out ./{name}"));
        let report = scratch.report("out");
        assert_eq!(report.total(), number(&json(&scratch.read("count"))["instructions"]), "{name}");
        report.assert_contexts_match_places();
    }
}

#[test]
fn each_process_has_one_profile_over_all_its_programs() {
    let scratch = with_program("profiling/transfers.cc", "");
    scratch
        .shell("profile -o out", "./three; ./three & wait; exec ./transfers")
        .succeeded()
        .unwrap();
    let files = scratch.reports();
    assert_eq!(files.len(), 4, "{files:?}");
    let (first, all) = (scratch.report("out"), scratch.report(&files.join(" ")));
    assert_eq!(first.table("images").iter().filter(|it| it["is_program"] == true).count(), 2);
    assert!(first.find("in_child").is_none());
    assert_eq!(all.calls("leaf"), first.calls("leaf") + 1);
    assert_eq!(all.0["processes"], 4);
    all.assert_contexts_match_places();
    let is_three =
        |image: u64| all.0["images"][image as usize]["path"].as_str().unwrap().ends_with("three");
    let in_three = all.table("functions").iter().filter(|it| is_three(number(&it["image"])));
    assert_eq!(in_three.map(|it| number(&it["self"][0])).sum::<u64>(), 2 * THREE);
}

#[test]
fn limits_select_exactly() {
    let scratch = with_program("profiling/workload.c", "-O0");
    let whole = scratch.profile("profile ./workload");

    let inside = scratch.profile("profile --inside sum ./workload");
    assert_eq!(inside.total(), whole.inclusive("sum"));
    assert_eq!(
        ["sum", "factor"].map(|it| inside.calls(it)),
        ["sum", "factor"].map(|it| whole.calls(it))
    );
    assert!(inside.find("sort").is_none());

    let own = scratch.profile("profile --image workload ./workload");
    assert_eq!((own.own("sort"), own.calls("main")), (whole.own("sort"), 1));
    assert!(own.find("printf").is_none());

    let windows = ["--take 1000003", "--skip 1000003 --take 7", "--skip 1000010"];
    let parts = windows.map(|it| scratch.profile(&format!("profile {it} ./workload")));
    assert_eq!(parts.each_ref().map(|it| it.total()), [1_000_003, 7, whole.total() - 1_000_010]);
    parts.iter().chain([&inside, &own]).for_each(|it| it.assert_contexts_match_places());
}

#[test]
fn inside_ends_at_a_longjmp_and_covers_a_handler() {
    let scratch = with_program("profiling/transfers.cc", "");
    let whole = scratch.profile("profile ./transfers");
    for name in ["skipped", "unwound", "signals"] {
        assert_eq!(
            scratch.profile(&format!("profile --inside {name} ./transfers")).find("direct"),
            None
        );
    }
    assert_eq!(scratch.report("out").own("handler"), whole.own("handler"));
}

#[test]
fn a_limit_that_matches_nothing_is_named() {
    let done = Scratch::new().cotter("profile --image libnone --inside nothing ./three");
    assert!(
        done.stderr.contains("No image named `libnone` ran.\nNo function named `nothing` ran.")
    );
}

#[test]
fn folding_cold_contexts_keeps_every_sum() {
    let scratch = with_program("profiling/workload.c", "-O0");
    let whole = scratch.profile("profile ./workload");
    let folded = scratch.profile("profile --max-contexts 20 ./workload");
    assert!(folded.table("contexts").len() <= 20 && whole.table("contexts").len() > 80);
    assert_eq!(
        folded.table("contexts").iter().map(|it| number(&it["costs"][0])).sum::<u64>(),
        whole.total()
    );
    for name in ["main", "product", "printf"] {
        assert_eq!(folded.inclusive(name), whole.inclusive(name));
    }
}

#[test]
fn a_difference_shows_what_grew() {
    let scratch = with_program("profiling/workload.c", "-O0");
    scratch.output("profile -o new ./workload 2");
    let old = scratch.profile("profile ./workload 1");
    let diff = json(&scratch.output("report --diff --format json out new"));
    let change =
        diff["functions"].as_array().unwrap().iter().find(|it| it["name"] == "by_rows").unwrap();
    assert_eq!(change["self"], serde_json::json!([old.own("by_rows"), 2 * old.own("by_rows")]));
    let text = scratch.output("report --diff out new");
    assert_eq!(crate::row(&text, |it| it == "by_rows")[4], "+1");
}
