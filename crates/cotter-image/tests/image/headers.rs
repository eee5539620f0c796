use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use cotter_image::{Image, ImageKind};

use crate::{BIAS, Built, SHAPES, hex, library, routine, without_section_headers};

#[test]
fn programs_and_libraries_are_told_apart() {
    for (flags, kind, has_interpreter) in [
        ("", ImageKind::PositionIndependentExecutable, true),
        ("-no-pie", ImageKind::FixedExecutable, true),
        ("-static-pie", ImageKind::PositionIndependentExecutable, false),
    ] {
        let image = Built::by(&format!("{SHAPES} {flags}")).image();
        assert_eq!((image.kind(), image.interpreter().is_some()), (kind, has_interpreter));
        assert_eq!(image.entry(), routine(&image, "_start").address());
    }
    assert_eq!(library("").kind(), ImageKind::SharedLibrary);
}

#[test]
fn segments_sections_and_notes_are_read() {
    for class in ["-m64", "-m32"] {
        let image = library(&format!("{class} -Wl,--build-id=0x01020304 -fcf-protection=branch"));
        assert_eq!(image.is_64_bit(), class == "-m64");
        assert_eq!(image.build_id().unwrap(), [1, 2, 3, 4]);
        assert!(image.supports_branch_tracking() && !image.supports_shadow_stack());

        let counter = image.symbol_named("counter").unwrap().address();
        let (section, segment) =
            (image.section_at(counter).unwrap(), image.segments().last().unwrap());
        assert_eq!((&*section.name, section.data()), (".data", &[7, 0, 0, 0][..]));
        assert!(section.is_writable && segment.is_writable && !segment.is_executable);
        assert_eq!(image.data_at(counter).unwrap(), [7, 0, 0, 0]);
        assert_eq!(image.range(), BIAS..segment.range.end);

        let thread_local = image.section_named(".tbss").unwrap().range.start;
        assert_eq!(image.section_at(thread_local).unwrap().name, ".dynamic");
        assert_eq!(image.section_named(".comment").unwrap().range, 0..0);
    }
}

#[test]
fn a_new_bias_replaces_the_old() {
    let image = library("");
    let address = routine(&image, "work").address();
    let moved = image.with_bias(0x1000);
    assert_eq!(moved.range().start, 0x1000);
    assert_eq!(routine(&moved, "work").address(), address - BIAS + 0x1000);
}

#[test]
fn other_files_are_refused_with_the_reason() {
    let built = Built::by(&format!(
        r#"{SHAPES}; mkfifo fifo; touch empty; head -c 100 out >short; cp out arm
        printf '\267' | dd of=arm bs=1 seek=18 conv=notrunc; {SHAPES} -c"#
    ));
    for (name, reason) in [
        ("missing", "No such file"),
        ("fifo", "not a regular file"),
        ("empty", "not an ELF file"),
        ("short", "malformed ELF file"),
        ("arm", "not for x86-64 or IA-32"),
        ("out", "not a program or a shared library"),
    ] {
        let error = Image::open(built.path(name)).unwrap_err().to_string();
        assert!(error.starts_with(reason), "{name}: {error}");
    }
}

#[test]
fn the_vdso_is_read_from_memory_and_shared_with_a_thread() {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let line = maps.lines().find(|line| line.ends_with("[vdso]")).unwrap();
    let range: Vec<_> = line.split(['-', ' ']).take(2).map(hex).collect();
    let mut data = vec![0; (range[1] - range[0]) as usize];
    File::open("/proc/self/mem").unwrap().read_exact_at(&mut data, range[0]).unwrap();
    let whole = Image::parse("[vdso]", data).unwrap().with_bias(range[0]);
    for image in [without_section_headers(&whole), whole].map(std::sync::Arc::new) {
        let shared = image.clone();
        let address = std::thread::spawn(move || routine(&shared, "clock_gettime").address());
        let found = image.routine_at(address.join().unwrap()).unwrap();
        assert_eq!(found.name(), "__vdso_clock_gettime");
        assert_eq!(found.symbols()[0].version(), Some("LINUX_2.6"));
        assert!((range[0]..range[1]).contains(&found.address()));
    }
}
