use cotter_image::{Frame, Image};

use crate::{Built, hex, library, routine, without_section_headers};

/// Unwinds what `snapshot.c` printed, and compares the result with libc's.
fn check_snapshot(flags: &str, prepare: fn(Image) -> Image) {
    let built = Built::by(&format!(r#"gcc -o out "$SOURCES/snapshot.c" {flags}"#));
    let output = built.shell(r#""$PWD/out""#);
    let values = |key| output.lines().filter_map(move |line| line.strip_prefix(key));
    let images = values("image ").filter_map(|line| {
        let (bias, path) = line.split_once(' ')?;
        Some(prepare(Image::open(path).ok()?.with_bias(hex(bias))))
    });
    let images: Vec<_> = images.collect();
    let start: Vec<_> = values("registers ").flat_map(|line| line.split(' ')).map(hex).collect();
    let stack: Vec<_> = values("word ").map(hex).collect();
    let mut read = |at: u64| stack.get(at.checked_sub(start[1])? as usize / 8).copied();

    let mut first = Frame { pc: start[0], is_interrupted: true, ..Frame::default() };
    (first.registers[7], first.registers[6]) = (Some(start[1]), Some(start[2]));
    let frames = std::iter::successors(Some(first), |frame| {
        let image = images.iter().find(|image| image.range().contains(&frame.pc))?;
        image.caller_of(frame, &mut read)
    });
    let callers: Vec<_> = frames.skip(1).take(100).collect();
    let addresses: Vec<_> = callers.iter().map(|frame| frame.pc).collect();
    assert_eq!(addresses, values("caller ").map(hex).collect::<Vec<_>>());
    let interrupted = callers.iter().filter(|frame| frame.is_interrupted).map(|frame| frame.pc);
    let program = built.image().with_bias(images[0].bias());
    assert_eq!(interrupted.collect::<Vec<_>>(), [routine(&program, "trap").address()]);
}

#[test]
fn a_stack_unwinds_through_libc_and_a_signal_frame() {
    for flags in ["-O0", "-O2", "-O2 -static -Wl,--no-eh-frame-hdr"] {
        check_snapshot(flags, |image| image);
    }
    check_snapshot("-O2", |image| without_section_headers(&image));
}

#[test]
fn a_plt_entry_unwinds_before_and_after_its_push() {
    for (class, word, stack_pointer) in [("-m64", 8, 7), ("-m32", 4, 4)] {
        let image = library(class);
        let entry = routine(&image, "imported@plt").address();
        for (offset, slot) in [(0, 0x1000), (11, 0x1000 + word)] {
            let mut frame =
                Frame { pc: entry + offset, registers: [Some(9); 16], is_interrupted: true };
            frame.registers[stack_pointer] = Some(0x1000);
            let caller = image.caller_of(&frame, &mut |at| (at == slot).then_some(0x1_0000_1234));
            let Frame { pc, registers, is_interrupted } = caller.unwrap();
            assert_eq!(pc, if word == 8 { 0x1_0000_1234 } else { 0x1234 });
            assert_eq!((registers[stack_pointer], is_interrupted), (Some(slot + word), false));
            assert_eq!((registers[0], registers[3]), (None, Some(9)));
            assert_eq!(image.caller_of(&frame, &mut |_| None), None);
        }
    }
}

#[test]
fn code_without_rules_has_no_caller() {
    let image = library("");
    let pc = routine(&image, "outer").address();
    let frame = Frame { pc, registers: [Some(0x1000); 16], is_interrupted: true };
    assert_eq!(image.caller_of(&frame, &mut |_| Some(1)), None);
}
