//! `cotter calltrace` and `cotter memtrace`, and the commands that print their files.

use std::collections::BTreeMap;
use std::fs;

use crate::scratch::{json, succeed};
use crate::{Scratch, number, with_program};

#[test]
fn calls_are_an_indented_tree() {
    let scratch = with_program("profiling/transfers.cc", "");
    scratch.output("calltrace --image transfers --inside jumps --inside tail -o out ./transfers");
    let text = scratch.read("out");
    let tree: Vec<_> = text.lines().skip(1).map(|line| &line[22..]).collect();
    let round = [
        "tail {",
        "  leaf",
        "} tail",
        "jumps {",
        "  skipped {",
        "    jumper",
        "  } skipped",
        "  leaf",
        "} jumps",
    ];
    assert_eq!(tree, round.repeat(3));
}

#[test]
fn chrome_traces_nest_in_each_thread_and_process() {
    let scratch = with_program("profiling/transfers.cc", "");
    scratch
        .shell("calltrace --format chrome -o out", "./three; exec ./transfers")
        .succeeded()
        .unwrap();
    let mut leaves = 0;
    for file in scratch.reports() {
        let events = json(&scratch.read(file));
        let mut threads = BTreeMap::<_, (u64, Vec<_>)>::new();
        for event in &events.as_array().unwrap()[1..] {
            let (time, open) = threads.entry(number(&event["tid"])).or_default();
            assert!(std::mem::replace(time, number(&event["ts"])) <= *time);
            match event["ph"] == "B" {
                true => open.push(&event["name"]),
                false => assert_eq!(open.pop(), Some(&event["name"])),
            }
            leaves += usize::from(event["ph"] == "B" && event["name"] == "leaf");
        }
        assert!(threads.values().all(|it| it.1.is_empty()));
    }
    assert_eq!(leaves, 82);
}

#[test]
fn pcprofile_equals_what_glibc_writes_and_goes_through_a_fifo() {
    let scratch = with_program("profiling/workload.c", "-O0 -no-pie -finstrument-functions");
    let mut native = scratch.native("./workload");
    succeed(native.arg("0").env("LD_PRELOAD", "libpcprofile.so").env("PCPROFILE_OUTPUT", "theirs"));
    scratch
        .output("calltrace --format pcprofile --image workload --inside main -o out ./workload 0");
    let [ours, theirs] = ["out", "theirs"].map(|it| fs::read(scratch.path(it)).unwrap());
    // The caller of `main` is in the C library, which moves.
    assert_eq!((ours.len(), &ours[..12]), (theirs.len(), &theirs[..12]));

    succeed(
        scratch
            .native("./workload")
            .env("LD_PRELOAD", "libpcprofile.so")
            .env("PCPROFILE_OUTPUT", "theirs"),
    );
    scratch.tool("mkfifo pipe");
    let script = "cat pipe >out & $0 calltrace --format pcprofile --image workload --inside main -o pipe ./workload; wait";
    succeed(scratch.native("sh").args(["-c", script, env!("CARGO_BIN_EXE_cotter")]));
    let [ours, theirs] = ["out", "theirs"].map(|it| fs::read(scratch.path(it)).unwrap());
    assert!(ours.len() > 1 << 20 && ours[20..ours.len() - 8] == theirs[20..theirs.len() - 8]);
}

#[test]
fn a_trace_goes_on_through_a_fifo_after_an_exec() {
    let scratch = with_program("profiling/accesses.S", "");
    scratch.tool("mkfifo pipe");
    let through_pipe = |tool: &str, reader: &str| {
        let script =
            format!("{reader} pipe & $0 {tool} --image accesses -o pipe env env ./accesses; wait");
        let done =
            succeed(scratch.native("sh").args(["-c", &script, env!("CARGO_BIN_EXE_cotter")]));
        done.stdout_text().into_owned()
    };
    assert_eq!(condensed(&through_pipe("memtrace", "$0 memtracedump")), ACCESSES);
    let events = json(&through_pipe("calltrace --format chrome", "cat"));
    assert_eq!([&events[1]["ph"], &events[1]["name"]], ["B", "_start"]);
}

#[test]
fn pcprofiledump_names_the_addresses_of_a_pie() {
    let scratch = with_program("profiling/transfers.cc", "");
    scratch
        .output("calltrace --format pcprofile --image transfers --inside ping -o out ./transfers");
    let dump = scratch.output("pcprofiledump -p transfers out");
    let first = dump.lines().next().unwrap();
    assert!(first.contains("  ping at ") && first.contains(", from main at "), "{first}");
    assert_eq!(dump.matches("  leaf at ").count(), 6);
}

#[test]
fn pcprofiledump_reads_each_size_and_byte_order() {
    let scratch = Scratch::new();
    let (narrow, wide) = (
        "this = 0x00000102, caller = 0x00000000\n",
        "this = 0x0000000000000102, caller = 0x0000000000000000\n",
    );
    for (size, expected) in [(4, narrow), (8, wide)] {
        let little =
            [vec![size as u8, 0, 0xb0, 0xde], 0x102u64.to_le_bytes()[..size].into(), vec![0; size]];
        let big = little.clone().map(|word| word.into_iter().rev().collect::<Vec<_>>());
        for bytes in [little.concat(), big.concat()] {
            scratch.install("trace", &bytes);
            assert_eq!(scratch.output("pcprofiledump trace"), expected);
            let (input, limit) =
                (fs::File::open(scratch.path("trace")).unwrap(), cotter_testkit::TIME_LIMIT);
            let piped = cotter_testkit::run_within(
                &mut scratch.command("pcprofiledump -u"),
                input.into(),
                limit,
            );
            assert_eq!(piped.unwrap().stdout_text(), expected);
            scratch.install("trace", [bytes, vec![1]].concat());
            assert_eq!(scratch.cotter("pcprofiledump trace").stdout_text(), expected);
            assert_eq!(
                scratch.failure("pcprofiledump trace"),
                "cotter: trace: the file is truncated"
            );
        }
    }
    assert_eq!(scratch.failure("pcprofiledump three"), "cotter: three: not a pcprofile file");
}

/// The trace of `accesses.S`, without the addresses of instructions.
pub const ACCESSES: &str = "I I W 0x10000000 4 I M 0x10000000 8 I I I R 0x10000000 1 W 0x10000010 1 \
    I R 0x10000001 1 W 0x10000011 1 I I I I I I I";

pub fn condensed(dump: &str) -> String {
    let events = dump.lines().filter_map(|line| line.strip_prefix("0 "));
    events.map(|it| if it.starts_with('I') { "I" } else { it }).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_memory_trace_has_each_instruction_and_access() {
    let scratch = with_program("profiling/accesses.S", "");
    for options in ["", "--compression 0 --no-inline"] {
        scratch.output(&format!("memtrace {options} -o out ./accesses"));
        assert_eq!(condensed(&scratch.output("memtracedump out")), ACCESSES);
    }
    scratch.output("memtracedump --format champsim -o champsim out");
    let bytes = fs::read(scratch.path("champsim")).unwrap();
    let (records, []) = bytes.as_chunks::<64>() else { panic!("a record is cut short") };
    assert_eq!(records.len(), ACCESSES.matches('I').count());
    let data = 0x1000_0000u64.to_le_bytes();
    assert_eq!((&records[2][16..24], &records[2][32..40]), (&data[..], &data[..]));
    // Whether it is a branch and taken, what it writes, and what it reads.
    assert_eq!(records[8][8..16], [1, 0, 26, 0, 26, 25, 0, 0]);
    assert_eq!(records[9][8..16], [1, 1, 26, 0, 26, 25, 0, 0]);

    scratch.output("memtrace --skip 2 --take 2 -o out ./accesses");
    assert_eq!(condensed(&scratch.output("memtracedump out")), "I M 0x10000000 8 I");
}

#[test]
fn memory_traces_agree_with_cachesim_over_threads_forks_and_execs() {
    let scratch = with_program("profiling/transfers.cc", "");
    let script = "./three; exec ./transfers";
    scratch.shell("memtrace --image transfers --image three -o out", script).succeeded().unwrap();
    let dumps: String =
        scratch.reports().iter().map(|it| scratch.output(&format!("memtracedump {it}"))).collect();
    scratch.reports().iter().for_each(|it| fs::remove_file(scratch.path(it)).unwrap());
    scratch.shell("cachesim --image transfers --image three -o out", script).succeeded().unwrap();
    let totals = &scratch.report(&scratch.reports().join(" ")).0["totals"];
    let count = |kind| dumps.matches(kind).count() as u64;
    // A trace has the six instructions that fault, and the three writes among them.
    assert_eq!(
        [count(" I ") - 6, count(" R ") + count(" M "), count(" W ") - 3],
        [0, 1, 2].map(|it| number(&totals[it]))
    );
}
