//! The same programs under `gcc -pg` and Valgrind.

use crate::{WORKLOAD, number, parsed, row, with_program};

#[test]
fn call_counts_equal_those_of_gcc() {
    let scratch = with_program("profiling/workload.c", "-O0 -pg");
    scratch.tool("./workload");
    let graph = scratch.tool("gprof -b -q workload gmon.out");
    let report = with_program("profiling/workload.c", "-O0").profile("profile ./workload");
    for name in WORKLOAD {
        let entries =
            graph.lines().filter(|line| line.starts_with('[')).collect::<Vec<_>>().join("\n");
        let calls = row(&entries, |it| it == name)[4].split('+').map(parsed).sum::<u64>();
        assert_eq!(report.calls(name), calls, "{name}");
    }
}

/// The counts in the row of one of the workload's functions.
fn counts(annotated: &str, name: &str) -> Vec<u64> {
    let words = row(annotated, |it| it.ends_with(&format!(".c:{name}")));
    let is_count = |word: &&str| word.bytes().all(|it| it.is_ascii_digit() || it == b',');
    words.into_iter().filter(is_count).map(parsed).collect()
}

#[test]
fn instruction_counts_equal_those_of_callgrind() {
    let scratch = with_program("profiling/workload.c", "-O1 -fno-inline");
    scratch
        .tool("valgrind --tool=callgrind --separate-recs=1 --callgrind-out-file=theirs ./workload");
    let report = scratch.profile("profile ./workload");
    let annotated = scratch.tool("callgrind_annotate --threshold=100 --auto=no theirs");
    for name in WORKLOAD {
        assert_eq!(report.own(name), counts(&annotated, name)[0], "{name}");
    }
    let annotated =
        scratch.tool("callgrind_annotate --threshold=100 --auto=no --inclusive=yes theirs");
    assert_eq!(report.inclusive("swap"), counts(&annotated, "swap")[0]);
}

#[test]
fn misses_are_close_to_those_of_cachegrind() {
    let scratch = with_program("profiling/workload.c", "-O0");
    for [i1, d1, ll] in
        [["32768,8,64", "32768,8,64", "8388608,16,64"], ["256,2,64", "4096,2,64", "65536,4,64"]]
    {
        scratch.tool(&format!(
            "valgrind --tool=cachegrind --cache-sim=yes --I1={i1} --D1={d1} --LL={ll} --cachegrind-out-file=theirs ./workload"
        ));
        let report = scratch.profile(&format!("cachesim --i1 {i1} --d1 {d1} --ll {ll} ./workload"));
        let file = scratch.read("theirs");
        let (mut theirs, mut is_own) = ([0; 9], false);
        for line in file.lines() {
            if let Some(name) = line.strip_prefix("fn=") {
                is_own = WORKLOAD.contains(&name);
            } else if is_own && line.starts_with(|it: char| it.is_ascii_digit()) {
                theirs
                    .iter_mut()
                    .zip(line.split(' ').skip(1))
                    .for_each(|(sum, it)| *sum += parsed(it));
            }
        }
        // In cachegrind's order: each kind of access, and then its misses.
        let ours = [0, 3, 4, 1, 5, 6, 2, 7, 8].map(|event| {
            WORKLOAD.iter().map(|it| number(&report.function(it)["self"][event])).sum::<u64>()
        });
        for (index, (own, their)) in ours.into_iter().zip(theirs).enumerate() {
            // The stacks lie at different addresses, which moves a few conflicts.
            let slack = if index % 3 == 0 { 0 } else { their / 100 + 100 };
            assert!(own.abs_diff(their) <= slack, "{ours:?} against {theirs:?}");
        }
    }
}

#[test]
fn branches_are_counted_and_random_ones_mispredicted() {
    let report =
        with_program("profiling/workload.c", "-O0").profile("cachesim --branches ./workload");
    let [branches, wrong] = [9, 10].map(|event| number(&report.function("by_rows")["self"][event]));
    assert_eq!(branches, 256 * 257 + 257);
    assert!((256..300).contains(&wrong), "{wrong}");
    assert!(number(&report.function("sort")["self"][10]) > 5000);
}
