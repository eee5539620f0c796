use std::ops::Range;

use cotter_image::{Image, RoutineKind};

use crate::{BIAS, Built, LIBRARY, SHAPES, hex, library, routine, without_section_headers};

fn joined(ranges: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut ranges: Vec<_> = ranges.collect();
    ranges.dedup_by(|next, kept| (kept.end == next.start).then(|| kept.end = next.end).is_some());
    ranges
}

fn covered(image: &Image) -> Vec<Range<u64>> {
    joined(image.routines().iter().map(|routine| routine.range()))
}

#[test]
fn routines_cover_exactly_the_code() {
    for image in
        [library(""), library("-m32 -s"), Built::by(&format!("{SHAPES} -static-pie")).image()]
    {
        let sections = image.sections().iter().filter(|section| section.is_executable);
        assert_eq!(covered(&image), joined(sections.map(|section| section.range.clone())));
        let segments = image.segments().iter().filter(|segment| segment.is_executable);
        let segments = joined(segments.map(|segment| segment.range.clone()));
        assert_eq!(covered(&without_section_headers(&image)), segments);
        assert!(image.routine_at(segments[0].end).is_none());
    }
}

#[test]
fn labels_entry_points_padding_and_gaps_divide_assembly() {
    let image = library("");
    let code = image.section_named(".code").unwrap().range.clone();
    let inside = image.routines().iter().filter(|routine| code.contains(&routine.address()));
    let found: Vec<_> = inside.map(|r| (r.name(), r.size(), r.range().count())).collect();
    let expected = [
        (".code", 2, 2),
        ("outer", 2, 2),
        ("second_entry", 2, 4),
        ("short_one", 1, 1),
        (".code", 2, 2),
        ("unsized", 2, 2),
    ];
    assert_eq!(found, expected);
    assert_eq!(image.routine_at(code.start).unwrap().kind(), RoutineKind::Gap);
    assert!(image.routine_named("label").is_none());
}

#[test]
fn stripped_functions_keep_their_bounds() {
    for class in ["-m64", "-m32"] {
        let built = Built::by(&format!("{LIBRARY} {class}; strip -o stripped out"));
        let (full, stripped) = (built.image(), Image::open(built.path("stripped")).unwrap());
        let (hidden, stripped) = (routine(&full, "hidden"), stripped.with_bias(BIAS));
        for image in [without_section_headers(&stripped), stripped] {
            let found = image.routine_at(hidden.address() + 1).unwrap();
            assert_eq!((found.range(), found.size()), (hidden.range(), hidden.size()));
            assert_eq!(found.kind(), RoutineKind::Unnamed);
            assert_eq!(found.name(), format!("unnamed_{:x}", hidden.address() - BIAS));
        }
    }
}

#[test]
fn plt_entries_of_each_form_agree_with_objdump() {
    for class in ["-m64", "-m32"] {
        for (flags, section) in [("", ".plt"), ("-fcf-protection -Wl,-z,ibtplt", ".plt.sec")] {
            let built = Built::by(&format!("{LIBRARY} {class} {flags}"));
            let image = built.image();
            for (name, section) in [("imported@plt", section), ("address_taken@plt", ".plt.got")] {
                let entry = routine(&image, name);
                let listed =
                    built.shell(&format!("objdump -d out | grep '<{name}>:' | cut -d' ' -f1"));
                assert_eq!(entry.address(), BIAS + hex(listed.trim()));
                assert_eq!(image.section_at(entry.address()).unwrap().name, section);
                let is_short = section == ".plt.got" && flags.is_empty();
                assert_eq!(entry.size(), if is_short { 8 } else { 16 });
            }
            assert_eq!(routine(&image, "chosen@plt").kind(), RoutineKind::PltEntry);
            assert_eq!(routine(&image, ".plt").kind(), RoutineKind::Gap);
            assert!(image.routine_named("imported").is_none());
        }
    }
}

#[test]
fn a_static_program_has_plt_entries_for_its_ifuncs() {
    let image = Built::by(r#"gcc -O1 -static -o out "$SOURCES/snapshot.c""#).image();
    assert_eq!(routine(&image, "strlen@plt").kind(), RoutineKind::PltEntry);
    assert_eq!(routine(&image, "strlen").kind(), RoutineKind::IfuncResolver);
}
