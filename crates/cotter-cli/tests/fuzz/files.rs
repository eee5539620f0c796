//! Profiles, memory traces, `gmon.out`, pcprofile files, and the programs that they describe.

use std::fs;

use cotter_profile::{Call, Context, Place, Profile};
use cotter_testkit::{Source, in_repository};
use fastrand::Rng;

use crate::scratch::{Scratch, succeed};
use crate::{damage, for_each_seed, pick};

const FORMATS: [&str; 8] =
    ["text", "json", "gmon", "callgrind", "pprof", "folded", "html", "profile"];

fn sample(name: &str) -> Vec<u8> {
    fs::read(in_repository(&format!("tests/profiling/version-1.{name}"))).unwrap()
}

fn saved(profile: &Profile) -> Vec<u8> {
    let mut bytes = Vec::new();
    profile.write(&mut bytes).unwrap();
    bytes
}

fn sample_profile() -> Profile {
    Profile::read(&sample("profile")[..]).unwrap()
}

fn any_report(rng: &mut Rng) -> String {
    let files = pick(rng, &["bad", "bad bad", "good bad --max-contexts 3", "--diff good bad"]);
    let formats = if files.contains("diff") { &FORMATS[..2] } else { &FORMATS };
    format!("report -o /dev/null --format {} {files}", pick(rng, formats))
}

#[test]
fn profiles() {
    let (scratch, original) = (Scratch::new(), sample("profile"));
    let fields = serde_json::to_value(sample_profile()).unwrap();
    scratch.install("good", &original);
    for_each_seed(|rng| {
        let bad = match rng.u8(..6) {
            0 => damage::bytes(rng, &original),
            1 | 2 => damage::chunk(rng, &original),
            _ => {
                let mut fields = fields.clone();
                damage::values(rng, &mut fields, false);
                saved(&serde_json::from_value(fields).unwrap())
            }
        };
        scratch.install("bad", bad);
        scratch.survives(&any_report(rng))
    });
}

#[test]
fn memory_traces() {
    let (scratch, original) = (Scratch::new(), sample("memtrace"));
    for_each_seed(|rng| {
        let damage = if rng.u8(..4) == 0 { damage::bytes } else { damage::chunk };
        scratch.install("bad", damage(rng, &original));
        let format = pick(rng, &["text", "champsim"]);
        scratch.survives(&format!("memtracedump -o /dev/null --format {format} bad"))
    });
}

/// Damages either a file that `make` has a program write, or the program.
fn program_and_file(flags: &str, make: impl Fn(&Scratch), commands: &[&str]) {
    let (scratch, source) = (Scratch::new(), Source::read("tests/profiling/workload.c").unwrap());
    let program = fs::read(source.build(env!("CARGO_TARGET_TMPDIR"), &[flags]).unwrap()).unwrap();
    scratch.install("program", &program);
    make(&scratch);
    let mut file = fs::read(scratch.path("file")).unwrap();
    file.truncate(4 + 16 * 1000);
    for_each_seed(|rng| {
        let bad = if rng.u8(..3) == 0 { "program" } else { "file" };
        for (name, whole) in [("program", &program), ("file", &file)] {
            scratch
                .install(name, if name == bad { damage::bytes(rng, whole) } else { whole.clone() });
        }
        scratch.survives(&format!("{} program file", pick(rng, commands)))
    });
}

#[test]
fn gmon_files() {
    let make = |scratch: &Scratch| {
        succeed(scratch.native("sh").args(["-c", "./program && mv gmon.out file"]));
    };
    let commands = ["gprof", "gprof -c -z", "gprof -a -E main", "gprof -s -p"];
    program_and_file("-pg", make, &commands);
    program_and_file("-pg -m32", make, &commands);
}

#[test]
fn pcprofile_files() {
    let make = |scratch: &Scratch| {
        let words = "calltrace --format pcprofile --image program --take 300000 -o file ./program";
        succeed(&mut scratch.command(words));
    };
    let commands =
        ["pcprofiledump -p", "pcprofiledump -u -p", "pcprofiledump --bias ffffffffffffff00 -p"];
    program_and_file("-g", make, &commands);
}

/// Chance does not find these: small, consistent files that ask for a great deal.
#[test]
fn a_small_file_cannot_claim_all_memory_or_time() {
    let (scratch, good) = (Scratch::new(), sample_profile());
    let refusal = |bytes: Vec<u8>, format: &str| {
        scratch.install("bad", bytes);
        let words = format!("report -o /dev/null --format {format} bad");
        cotter_testkit::run(&mut scratch.capped(&words)).unwrap().stderr
    };
    let empty_names = [&[0, 0x80, 0x80, 0x80, 0x20][..], &vec![0; 64 << 20]].concat();
    let bomb = damage::container(&sample("profile")[..12], &[empty_names]);
    assert!(refusal(bomb, "text").contains("a chunk is too large"));

    let wide = Profile { events: vec![String::new(); 100_000], ..Profile::default() };
    assert!(refusal(saved(&wide), "text").contains("its tables do not fit"));

    let to = good.functions.iter().position(|it| it.name == "main").unwrap() as u32;
    let from = Some(Place { function: to, line: None });
    let calls = vec![Call { from, to, count: u64::MAX, costs: vec![0] }];
    assert!(refusal(saved(&Profile { calls, ..good.clone() }), "gmon").contains("too many calls"));
}

#[test]
fn a_deep_stack_converts_in_little_memory() {
    let context = |depth: u32| Context {
        parent: depth.checked_sub(1),
        function: Some(0),
        calls: 1,
        costs: vec![1],
    };
    let scratch = Scratch::new();
    scratch.install(
        "deep",
        saved(&Profile { contexts: (0..5000).map(context).collect(), ..sample_profile() }),
    );
    let done = succeed(&mut scratch.capped("report --format pprof -o /dev/null deep"));
    assert!(done.peak_memory < 64 << 20, "{}", done.peak_memory);
}
