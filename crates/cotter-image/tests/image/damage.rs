use cotter_image::{Frame, Image};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::{BIAS, Built, SHAPES, library};

/// Asks every question, and checks what must hold of any answers.
fn interrogate(image: &Image) {
    assert!(image.symbols().is_sorted_by_key(|symbol| symbol.address()));
    assert!(image.routines().is_sorted_by(|a, b| a.range().end <= b.address()));
    assert!(image.lines().is_sorted_by(|a, b| a.range.end <= b.range.start));
    for routine in image.routines() {
        let pc = routine.address();
        assert_eq!(image.routine_at(pc).unwrap().range(), routine.range());
        assert!(image.routine_named(routine.name()).is_some(), "{routine:?}");
        let frame = Frame { pc, registers: [Some(u64::MAX - 8); 16], is_interrupted: true };
        assert_ne!(image.caller_of(&frame, &mut Some), Some(frame));
        std::hint::black_box((routine.demangled(), image.location(pc), image.source_frames(pc)));
    }
}

#[test]
fn damaged_files_give_errors_or_consistent_answers() {
    let dense = "-Wl,-z,noseparate-code,-z,norelro";
    let originals = [
        library(&format!("-g {dense}")),
        library(&format!("-m32 -gdwarf-4 {dense}")),
        Built::by(&format!("{SHAPES} -g -gz {dense}")).image(),
    ];
    let byte = prop_oneof![any::<u8>(), Just(0), Just(0xff), Just(0x80)];
    let edits = vec((any::<Index>(), byte, prop_oneof![3 => Just(1), 1 => 2..=8usize]), 1..24);
    let length = prop::option::weighted(0.1, any::<Index>());
    let bias = prop_oneof![Just(0), Just(BIAS), Just(u64::MAX - 0x7ff)];
    let rng_seed = RngSeed::Fixed(1);
    let config = Config { rng_seed, failure_persistence: None, ..Config::default() };
    let cases = (0..originals.len(), edits, length, bias);
    let mut runner = TestRunner::new(Config { cases: 16 * config.cases, ..config });
    let outcome = runner.run(&cases, |(original, edits, length, bias)| {
        let mut data = originals[original].data().to_vec();
        let size = data.len();
        for (at, byte, count) in edits {
            data[at.index(size)..size.min(at.index(size) + count)].fill(byte);
        }
        data.truncate(length.map_or(size, |length| length.index(size)));
        if let Ok(image) = Image::parse("damaged", data) {
            interrogate(&image.with_bias(bias));
        }
        Ok(())
    });
    outcome.unwrap();
}
