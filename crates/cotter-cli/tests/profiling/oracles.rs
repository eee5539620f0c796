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

/// The rules of the model, applied to a memory trace. Returns the six kinds of miss.
fn misses_by_definition(trace: &str, shapes: [(usize, usize, u64); 3]) -> [u64; 6] {
    let mut caches = shapes.map(|(sets, ..)| vec![Vec::new(); sets]);
    let mut misses = |level: usize, address: u64, size: u64| {
        let (sets, ways, line_size) = shapes[level];
        (address / line_size..=(address + size - 1) / line_size).fold(false, |any, line| {
            let set = &mut caches[level][line as usize % sets];
            let old = set.iter().position(|&it| it == line).map(|way| set.remove(way));
            set.insert(0, line);
            set.truncate(ways);
            any | old.is_none()
        })
    };
    let mut counts = [0; 6];
    for event in trace.lines().filter_map(|line| line.strip_prefix("0 ")) {
        let [kind, address, size] = event.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{event}")
        };
        let Some(kind) = ["I", "RM", "W"].iter().position(|it| it.contains(kind)) else { continue };
        let (address, level) = (u64::from_str_radix(&address[2..], 16).unwrap(), kind.min(1));
        let size = parsed(size).min(shapes[level].2);
        if misses(level, address, size) {
            counts[2 * kind] += 1;
            counts[2 * kind + 1] += u64::from(misses(2, address, size));
        }
    }
    counts
}

#[test]
fn misses_equal_those_of_a_plain_simulation_of_the_memory_trace() {
    let scratch = with_program("profiling/fixed_addresses.c", "");
    scratch.output("memtrace --inside work -o trace ./fixed_addresses");
    let trace = scratch.output("memtracedump trace");
    for shapes in [[(2, 2, 64), (4, 2, 64), (16, 4, 64)], [(1, 8, 16), (1, 16, 32), (8, 3, 128)]] {
        let [i1, d1, ll] = shapes
            .map(|(sets, ways, line)| format!("{},{ways},{line}", (sets * ways) as u64 * line));
        let expected = misses_by_definition(&trace, shapes);
        assert!(expected.iter().all(|&count| count > 20), "{expected:?}");
        for threshold in [0, 3] {
            let options = format!("--i1 {i1} --d1 {d1} --ll {ll} --hot-threshold {threshold}");
            let report =
                scratch.profile(&format!("cachesim {options} --inside work ./fixed_addresses"));
            assert_eq!(
                [3, 4, 5, 6, 7, 8].map(|event| number(&report.0["totals"][event])),
                expected,
                "{options}"
            );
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
