//! `cotter coverage`.

use std::collections::BTreeMap;

use crate::{Scratch, parsed, row, with_program};

/// Whether each line of the file has run.
fn lines(scratch: &Scratch, source: &str) -> BTreeMap<u64, bool> {
    let lcov = scratch.read("out");
    let record = lcov.split("end_of_record").find(|it| it.contains(source)).unwrap();
    let counts = record.lines().filter_map(|line| line.strip_prefix("DA:")?.split_once(','));
    counts.map(|(line, count)| (parsed(line), count != "0")).collect()
}

#[test]
fn lines_agree_with_gcov_and_genhtml_reads_them() {
    let scratch = with_program("profiling/workload.c", "-O0");
    let summary = scratch.cotter("coverage -o out ./workload").succeeded().unwrap().stderr;
    let ours = lines(&scratch, "workload.c");

    let source = cotter_testkit::in_repository("tests/profiling/workload.c");
    std::fs::copy(source, scratch.path("counted.c")).unwrap();
    scratch.tool("gcc -O0 --coverage counted.c -o counted");
    scratch.tool("./counted");
    let listing = scratch.tool("gcov --stdout counted.c");
    let rows = listing
        .lines()
        .filter_map(|line| Some(line.split_once(':')?).filter(|it| it.0.trim() != "-"));
    let theirs = rows.map(|(count, rest)| {
        (parsed(rest.split(':').next().unwrap().trim()), !count.contains('#'))
    });
    let theirs: BTreeMap<_, _> = theirs.collect();
    assert!(theirs.len() > 70 && theirs.values().filter(|it| !**it).count() > 4);
    // A line with only `case` or `default` has no code.
    let differing: Vec<_> =
        theirs.iter().filter(|it| ours.get(it.0) != Some(it.1)).map(|it| *it.0).collect();
    assert_eq!(differing, [58, 62, 66, 69]);

    let ratio = format!("{}/{}", ours.values().filter(|it| **it).count(), ours.len());
    assert_eq!(row(&summary, |it| it.ends_with("workload"))[3], ratio);
    let pages = scratch.tool("genhtml -o pages out");
    assert!(pages.contains(&format!("({} lines)", ratio.replace('/', " of "))), "{pages}");
    assert!(pages.contains("(10 of 11 functions)"), "{pages}");
}

#[test]
fn threads_handlers_and_faults_are_covered() {
    let scratch = with_program("profiling/transfers.cc", "");
    scratch.output("coverage -o out ./transfers");
    let lcov = scratch.read("out");
    for expected in ["FNDA:1,worker", "FNDA:1,handler", "FNDA:1,second_task", "FNDA:0,in_child"] {
        assert!(lcov.contains(expected), "{expected}");
    }
    let source =
        std::fs::read_to_string(cotter_testkit::in_repository("tests/profiling/transfers.cc"))
            .unwrap();
    let fault = source.lines().position(|it| it.contains("8 * !sink")).unwrap() as u64 + 1;
    let lines = lines(&scratch, "transfers.cc");
    assert_eq!([lines[&fault], lines[&(fault + 1)]], [true, false]);
}

#[test]
fn hot_code_and_the_callers_of_inlined_functions_are_covered() {
    let scratch = with_program("profiling/inlined.c", "");
    let source =
        std::fs::read_to_string(cotter_testkit::in_repository("tests/profiling/inlined.c"));
    let source = source.unwrap();
    for threshold in [0, 2] {
        scratch.output(&format!("coverage --hot-threshold {threshold} -o out ./inlined"));
        let lines = lines(&scratch, "inlined.c");
        for (text, number) in source.lines().zip(1..).filter(|it| it.0.contains("; // ")) {
            assert_eq!(lines.get(&number), Some(&text.ends_with("// runs")), "{text}");
        }
    }
}

#[test]
fn drcov_has_the_blocks_of_each_program() {
    let scratch = Scratch::new();
    scratch.shell("coverage --format drcov --image three -o out", "exec ./three");
    let file = std::fs::read(scratch.path("out")).unwrap();
    let (text, block) = file.split_at(file.len() - 8);
    let text = str::from_utf8(text).unwrap();
    assert!(
        text.starts_with("DRCOV VERSION: 2\n") && text.ends_with("three\nBB Table: 1 bbs\n"),
        "{text}"
    );
    let module = row(text, |it| it == "0,");
    let [base, entry] = [1, 3].map(|it| u64::from_str_radix(&module[it][2..18], 16).unwrap());
    assert_eq!(block[..4], ((entry - base) as u32).to_le_bytes());
    assert_eq!(block[6..], [0, 0]);
}
