//! `cotter gprof`, against GNU gprof.

use std::collections::BTreeSet;

use crate::{Scratch, parsed, row, with_program};

/// Runs the program, and puts seeded samples in place of those that the timer took.
fn sampled(flags: &str) -> Scratch {
    let scratch = with_program("profiling/workload.c", &format!("-O0 -pg {flags}"));
    scratch.tool("./workload");
    let mut file = std::fs::read(scratch.path("gmon.out")).unwrap();
    let count_at = 21 + if flags.contains("-m32") { 8 } else { 16 };
    let count = u32::from_le_bytes(*file[count_at..].first_chunk().unwrap()) as usize;
    let (bins, _) = file[count_at + 24..][..2 * count].as_chunks_mut::<2>();
    let program = cotter_image::Image::open(scratch.path("workload")).unwrap();
    let [first, last] =
        ["next_random", "main"].map(|it| program.routine_named(it).unwrap().address());
    let own = (first - program.range().start) / 4 + 2..(last - program.range().start) / 4;
    for (index, bin) in (0..).zip(bins) {
        *bin = [if own.contains(&index) { (index * index % 23) as u8 } else { 0 }, 0];
    }
    scratch.install("gmon.out", file);
    scratch
}

/// The rows of the listings, without the indices and running sums that depend on the order of ties.
fn rows(listing: &str) -> BTreeSet<Vec<&str>> {
    let (flat, graph) = listing.split("Index by").next().unwrap().split_once("Call graph").unwrap();
    let words =
        |line| Vec::from_iter(str::split_whitespace(line).filter(|it| !it.starts_with('[')));
    let flat =
        flat.lines().map(words).filter(|it| it.len() > 3).map(|it| [&it[..1], &it[2..]].concat());
    flat.chain(graph.lines().filter(|it| !it.starts_with("granularity")).map(words)).collect()
}

#[track_caller]
fn assert_agree(scratch: &Scratch, arguments: &str) {
    let line = format!("gprof -b {arguments}");
    let (ours, theirs) = (scratch.output(&line), scratch.tool(&line));
    let (own_rows, their_rows) = (rows(&ours), rows(&theirs));
    // GNU's total for percentages is not quite the sum of its rows, and either may round either way.
    let is_close = |(a, b): (&&str, &&str)| {
        let step = a.split_once('.').map_or(0.0, |it| 1.5 / 10f64.powi(it.1.len() as i32));
        let is_near = |a: f64| Ok(step > 0.0 && (a - b.parse::<f64>()?).abs() < step + a / 300.0);
        a == b || a.parse().and_then(is_near) == Ok(true)
    };
    for (rows, others) in [(&own_rows, &their_rows), (&their_rows, &own_rows)] {
        for row in rows {
            let is_found =
                others.iter().any(|it| it.len() == row.len() && it.iter().zip(row).all(is_close));
            assert!(is_found, "{row:?} is in only one of\n{ours}\n{theirs}");
        }
    }
}

#[test]
fn listings_agree_for_each_kind_of_program() {
    for flags in ["-pie", "-no-pie", "-m32 -pie", "-m32 -no-pie"] {
        let scratch = sampled(flags);
        assert_agree(&scratch, "workload");
        assert_agree(&scratch, "workload gmon.out gmon.out");
    }
}

#[test]
fn options_choose_what_is_listed() {
    let scratch = sampled("");
    assert_agree(&scratch, "-a workload");
    let entries = |options: &str| {
        let graph = scratch.output(&format!("gprof -bq {options} workload"));
        let heads = graph.lines().filter(|it| it.starts_with('[') && it.ends_with(']'));
        let name = |line: &str| {
            Some(line.split(' ').find(|it| it.starts_with(char::is_alphabetic))?.to_owned())
        };
        (heads.filter_map(name).collect::<BTreeSet<_>>(), graph)
    };
    let has = |options, name| entries(options).0.contains(name);
    assert_eq!(entries("-f sort").0, BTreeSet::from(["sort".into(), "swap".into()]));
    assert!(has("", "swap") && !has("-e sort", "swap") && has("-e sort", "by_rows"));
    assert!(!has("--exclude-locals", "generate") && has("--exclude-locals", "sort"));
    assert!(!has("", "frame_dummy") && has("-z", "frame_dummy"));
    assert!(row(&entries("-c").1, |it| it == "never_called").contains(&"0/0"));
    assert!(scratch.failure("gprof -e none workload").contains("no function `none`"));

    // Counts of instructions make the times the same in each run.
    let report = scratch.profile("profile --image workload ./workload");
    scratch.output("report --format gmon -o gmon.out out");
    let total = |options| parsed(row(&entries(options).1, |it| it == "granularity:")[10]);
    assert_eq!(total("-F sort"), report.own("sort") + report.own("swap"));
    assert_eq!(total("-E sort"), total("") - total("-F sort"));
}

#[test]
fn a_sum_keeps_large_counts() {
    let scratch = with_program("profiling/workload.c", "-O0");
    let report = scratch.profile("profile ./workload");
    scratch.output("report --format gmon -o gmon.out out");
    assert_eq!(scratch.output("gprof -s workload gmon.out gmon.out gmon.out"), "");
    let flat = scratch.tool("gprof -b -p workload gmon.sum");
    assert_eq!(parsed(row(&flat, |it| it == "swap")[2]), 3 * report.own("swap"));
}

#[test]
fn bad_files_are_refused() {
    let scratch = sampled("");
    let whole = std::fs::read(scratch.path("gmon.out")).unwrap();
    scratch.install("short", &whole[..whole.len() - 1]);
    assert_eq!(scratch.failure("gprof workload short"), "cotter: short: the file is truncated");
    assert_eq!(scratch.failure("gprof workload three"), "cotter: three: not a gmon.out file");
    assert!(scratch.failure("gprof three").contains("another program"));
    scratch.install("narrow", std::fs::read(sampled("-m32 -pie").path("gmon.out")).unwrap());
    assert!(scratch.failure("gprof workload narrow").contains("not from a 64-bit program"));
}
