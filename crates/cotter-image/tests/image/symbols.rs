use cotter_image::{Binding, Image, RoutineKind, SymbolKind};

use crate::{BIAS, Built, LIBRARY, SHAPES, hex, library, routine, without_section_headers};

#[test]
fn addresses_agree_with_nm() {
    for class in ["-m64", "-m32"] {
        let built = Built::by(&format!("{LIBRARY} {class}"));
        let (image, listing) = (built.image(), built.shell("nm out | grep -i ' [tdwi] '"));
        for line in listing.lines().filter(|line| !line.starts_with(' ')) {
            let [address, _, name] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            assert_eq!(image.symbol_named(name).unwrap().address(), BIAS + hex(address), "{name}");
        }
    }
}

#[test]
fn a_symbol_in_both_tables_appears_once_and_one_without_an_address_never() {
    let image = library("");
    let named = |name| image.symbols().iter().filter(|s| s.name() == name).collect::<Vec<_>>();
    let [counter] = named("counter")[..] else { panic!("{:#?}", image.symbols()) };
    assert_eq!((counter.kind(), counter.binding()), (SymbolKind::Data, Binding::Global));
    assert_eq!((counter.size(), counter.is_dynamic()), (4, true));
    assert_eq!(
        ["copy", "imported", "per_thread", "V1"].map(|name| named(name).len()),
        [2, 0, 0, 0]
    );
    assert!(image.routine_named("counter").is_none());
}

#[test]
fn aliases_are_ranked_and_all_find_the_routine() {
    let image = library("");
    let expected = ["work", "zeal", "__work", "a_weak", "a_local"];
    for alias in expected {
        assert_eq!(routine(&image, alias).aliases().collect::<Vec<_>>(), expected);
    }
}

#[test]
fn an_ifunc_names_its_resolver() {
    let image = library("");
    let resolver = routine(&image, "chosen");
    assert_eq!(resolver.kind(), RoutineKind::IfuncResolver);
    assert_eq!(resolver.aliases().collect::<Vec<_>>(), ["resolve", "chosen"]);
    assert_eq!(image.symbol_named("chosen").unwrap().kind(), SymbolKind::IndirectFunction);
}

#[test]
fn the_default_version_is_preferred_with_any_tables() {
    for flags in ["-m64 -Wl,--hash-style=gnu", "-m64 -Wl,--hash-style=sysv", "-m32"] {
        let full = library(flags);
        let [old, new] = ["old_copy", "new_copy"].map(|name| routine(&full, name).address());
        let check = |image: &Image| {
            let found =
                ["copy", "copy@@V2", "copy@V1", "ancient"].map(|n| routine(image, n).address());
            assert_eq!(found, [new, new, old, old]);
            let symbol = image.symbol_named("copy@V1").unwrap();
            assert_eq!((symbol.version(), symbol.is_default_version()), (Some("V1"), false));
            assert_eq!(image.symbol_named("work").unwrap().version(), None);
            assert!(image.symbol_named("copy@V3").is_none());
        };
        check(&full);
        check(&library(&format!("{flags} -s")));
        check(&without_section_headers(&full));
    }
}

#[test]
fn an_old_version_does_not_name_a_routine_that_has_a_current_name() {
    let image = library("-Dold_copy=present");
    assert_eq!(routine(&image, "ancient").name(), "present");
}

#[test]
fn source_names_find_routines() {
    let image = Built::by(SHAPES).image();
    assert_eq!(routine(&image, "shape::area(int, int)").name(), "_ZN5shape4areaEii");
    assert_eq!(routine(&image, "shape::area").demangled(), "shape::area(int)");
    assert_eq!(image.symbol_named("shape::sink").unwrap().name(), "_ZN5shape4sinkE");
    assert!(image.routine_named("area").is_none());
}
