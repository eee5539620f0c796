//! The values in `opcodemix`'s reports.

use crate::scratch::{Scratch, json, program};
use cotter_testkit::Finished;
use serde_json::json as literal;

fn mix(words: &str) -> Finished {
    let scratch = Scratch::new();
    scratch.install("mix", program("programs/mix.S"));
    scratch.cotter(&format!("opcodemix {words}"))
}

#[test]
fn json_counts_each_mnemonic_that_ran() {
    let done = mix("--format json ./mix");
    let report = json(&done.stderr);
    let mnemonics = literal!({
        "mov": 3, "paddd": 10, "addps": 10, "dec": 10, "jne": 10, "cmp": 1, "je": 1, "syscall": 1
    });
    assert_eq!(report["mnemonics"], mnemonics);
    assert_eq!(report["instructions"], 46);
    assert_eq!(report["pid"], done.pid);
}

#[test]
fn json_counts_extensions() {
    let report = json(&mix("--format json ./mix avx2").stderr);
    let extensions = &report["extensions"];
    assert_eq!(extensions["SSE"], 10);
    assert_eq!(extensions["SSE2"], 10);
    // Without AVX2 the instruction faults, and so does not count.
    assert_eq!(extensions["AVX2"].as_u64(), is_x86_feature_detected!("avx2").then_some(1));
    // `syscall` may have an extension of its own.
    assert!(matches!(extensions["BASE"].as_u64(), Some(23..=26)), "{extensions}");
}

#[test]
fn text_has_a_row_for_each_mnemonic_and_extension() {
    let text = mix("./mix").stderr;
    for row in [["mov", "3"], ["paddd", "10"], ["SSE2", "10"]] {
        let has_row =
            |line: &str| row.iter().all(|cell| line.split_whitespace().any(|word| word == *cell));
        assert!(text.lines().any(has_row), "no row {row:?} in:\n{text}");
    }
}
