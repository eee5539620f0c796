//! Builds small ELF files, and checks what is read from them.

mod damage;
mod headers;
mod lines;
mod routines;
mod symbols;
mod unwinding;

use std::path::PathBuf;
use std::process::Command;

use cotter_image::{Image, Routine};
use cotter_testkit::{in_repository, run};

const BIAS: u64 = 0x7f00_1234_0000;
const LIBRARY: &str = r#"gcc -O2 -shared -fPIC -nostdlib -fcf-protection=none -o out \
    "$SOURCES/library.c" -Wl,--version-script="$SOURCES/library.map""#;
const SHAPES: &str = r#"g++ -O1 -fPIE -pie -fcf-protection=none -o out "$SOURCES/shapes.cc""#;

/// A folder in which a shell script has made the file `out`.
struct Built(tempfile::TempDir);

impl Built {
    fn by(script: &str) -> Self {
        let built = Self(tempfile::tempdir().unwrap());
        built.shell(script);
        built
    }

    fn shell(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(self.0.path());
        command.env("SOURCES", in_repository("crates/cotter-image/tests/image/programs"));
        run(&mut command).unwrap().succeeded().unwrap().stdout_text().into_owned()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn image(&self) -> Image {
        Image::open(self.path("out")).unwrap().with_bias(BIAS)
    }
}

fn library(more: &str) -> Image {
    Built::by(&format!("{LIBRARY} {more}")).image()
}

fn routine<'a>(image: &'a Image, name: &str) -> &'a Routine {
    image.routine_named(name).unwrap_or_else(|| panic!("no {name} in {:#?}", image.routines()))
}

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text, 16).unwrap()
}

fn without_section_headers(image: &Image) -> Image {
    let mut data = image.data().to_vec();
    let table_offset = if image.is_64_bit() { 0x28..0x30 } else { 0x20..0x24 };
    data[table_offset].fill(0);
    Image::parse("bare", data).unwrap().with_bias(image.bias())
}
