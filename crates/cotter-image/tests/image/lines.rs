use std::collections::BTreeSet;

use cotter_image::Image;

use crate::{Built, SHAPES, library, routine};

const SPLIT: &str = "objcopy --only-keep-debug --compress-debug-sections out out.debug; strip out";

fn assert_has_lines(image: &Image) {
    let address = routine(image, "shape::area(int)").address();
    let location = image.location(address).unwrap();
    assert!(location.file.is_absolute() && location.file.ends_with("programs/shapes.cc"));
    assert_eq!((location.line, location.column), (6, 10));
    let frames = image.source_frames(address).into_iter();
    let frames: Vec<_> = frames.map(|f| (f.function.unwrap(), f.location.unwrap().line)).collect();
    assert_eq!(frames, [("_ZN5shape5storeEi".into(), 6), ("_ZN5shape4areaEi".into(), 10)]);
}

fn assert_has_no_lines(image: &Image) {
    assert!(!image.has_lines() && image.lines().is_empty() && image.debug_file().is_none());
    assert_eq!(image.location(image.entry()), None);
}

#[test]
fn each_form_of_dwarf_gives_lines_and_inlined_calls() {
    for flags in [
        "-gdwarf-4",
        "-gdwarf-5",
        "-g -no-pie",
        "-g -gz=zlib",
        "-g; objcopy --compress-debug-sections=zlib-gnu out",
        "-g; objcopy --compress-debug-sections=zstd out",
    ] {
        assert_has_lines(&Built::by(&format!("{SHAPES} {flags}")).image());
    }
    let image = library("-m32 -g");
    assert_eq!(image.location(routine(&image, "work").address()).unwrap().line, 8);
}

#[test]
fn all_lines_are_listed_except_those_that_the_linker_dropped() {
    let other = "echo 'int other(int x) { return x; }' >other.c";
    let flags = "-g -ffunction-sections -Wl,--gc-sections,--undefined=_Z5otheri other.c";
    let built = Built::by(&format!("{other}; {SHAPES} {flags}"));
    // One that is only asked for locations reads a unit at a time.
    let (image, by_units) = (built.image(), built.image());
    let numbers: BTreeSet<_> = image.lines().iter().map(|line| line.location.line).collect();
    assert!(
        numbers.is_superset(&[1, 6, 14, 23, 24].into()) && !numbers.contains(&18),
        "{numbers:?}"
    );
    assert!(image.lines().is_sorted_by(|a, b| a.range.end <= b.range.start));
    for line in image.lines() {
        assert_eq!(by_units.location(line.range.end - 1).as_ref(), Some(&line.location));
    }
    assert_eq!(image.location(image.bias()), None);
}

#[test]
fn a_debug_link_is_followed_if_its_checksum_matches() {
    let link = "objcopy --add-gnu-debuglink=out.debug out";
    let built = Built::by(&format!("{SHAPES} -g -Wl,--build-id=none; {SPLIT}; {link}"));
    let image = || built.image().with_debug_folder(built.path("global"));
    assert_has_lines(&image());
    built.shell("mkdir .debug; mv out.debug .debug; mkfifo out.debug");
    assert_has_lines(&image());
    built.shell(r#"to="global$(pwd -P)"; mkdir -p "$to"; mv .debug/out.debug "$to""#);
    assert_has_lines(&image());
    built.shell(r#"echo >>"global$(pwd -P)/out.debug""#);
    assert_has_no_lines(&image());
}

#[test]
fn a_debug_file_is_found_by_a_matching_build_id() {
    let install = "mkdir -p .build-id/0a; mv out.debug .build-id/0a/0b0c0d.debug";
    let built = Built::by(&format!("{SHAPES} -g -Wl,--build-id=0x0a0b0c0d; {SPLIT}; {install}"));
    let image = || built.image().with_debug_folder(built.path(""));
    assert_has_lines(&image());
    built.shell(&format!("{SHAPES} -g -o .build-id/0a/0b0c0d.debug"));
    assert_has_no_lines(&image());
}
