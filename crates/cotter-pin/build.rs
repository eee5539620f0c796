//! Gathers the kit's files into one archive, and derives Rust's side of the interface from the
//! headers and the sources.
//!
//! XED becomes a shared library inside the archive. Linked into the binary, its tables would cost
//! every run of `cotter` their relocations.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).expect("it is a folder").map(|it| it.unwrap().path());
    let mut files: Vec<_> = entries
        .flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] })
        .collect();
    files.sort();
    files
}

fn compile(output: &Path, configure: impl FnOnce(&mut Command) -> &mut Command) -> PathBuf {
    let mut command = Command::new(env::var_os("CC").unwrap_or("cc".into()));
    let status = configure(command.args(["-O2", "-fPIC", "-o"]).arg(output)).status();
    assert!(status.expect("a C compiler is installed").success(), "{command:?} failed");
    output.into()
}

/// Each file is its name, a zero, its length in four bytes, and its contents.
fn archive(out: &Path) -> Vec<u8> {
    // xed-sys does not tell where it has built XED, but its folder is beside this script's.
    let builds = fs::read_dir(out.ancestors().nth(2).expect("it is in Cargo's folder")).unwrap();
    let shims = builds.map(|build| build.unwrap().path().join("out/libxed-shim.a"));
    let built = shims.filter_map(|shim| Some((shim.metadata().ok()?.modified().ok()?, shim)));
    let (_, inline_functions) = built.max().expect("xed-sys has been built");
    let xed = inline_functions.with_file_name("install/lib/libxed.a");
    let library = compile(&out.join("libxed.so"), |it| {
        it.args(["-shared", "-s", "-Wl,-soname,libxed.so,-Bsymbolic,--whole-archive"]);
        it.args([&xed, &inline_functions]).arg("-Wl,--no-whole-archive")
    });
    let object = |name: &str| {
        compile(&out.join(format!("{name}.o")), |it| it.arg("-c").arg(format!("glue/{name}.c")))
    };
    let mut files = vec![
        (PathBuf::from("extras/xed-intel64/lib/libxed.so"), library),
        ("intel64/runtime/pincrt/crtbeginS.o".into(), object("handle")),
        ("intel64/lib/allocation.o".into(), object("allocation")),
        ("intel64/lib/standalone.o".into(), object("standalone")),
    ];
    let headers = xed.ancestors().nth(2).expect("it is in lib").join("include");
    for (from, to) in [(Path::new("kit"), ""), (&headers, "extras/xed-intel64/include")] {
        let placed = |file: PathBuf| (Path::new(to).join(file.strip_prefix(from).unwrap()), file);
        files.extend(files_under(from).into_iter().map(placed));
    }
    let entry = |(name, file): (PathBuf, PathBuf)| {
        let contents = fs::read(file).expect("it is readable");
        let length = (contents.len() as u32).to_le_bytes();
        [name.as_os_str().as_encoded_bytes(), &[0], &length, &contents].concat()
    };
    files.into_iter().map(entry).collect::<Vec<_>>().concat()
}

/// A constant for each enumerator, and for each enumeration the first name of each value.
fn constants(header: &str) -> String {
    let (mut text, mut values) = (String::new(), HashMap::new());
    for definition in header.split("\nenum ").skip(1) {
        let (title, items) = definition.split_once('{').expect("it has a body");
        let (mut next, mut names) = (0u32, Vec::new());
        let items = items.split('}').next().unwrap_or_default().split(',').map(str::trim);
        for item in items.filter(|item| !item.is_empty()) {
            let (name, value) = item.split_once(" = ").map_or((item, next), |(name, value)| {
                (name, value.parse().unwrap_or_else(|_| values[value]))
            });
            if value as usize == names.len() {
                names.push(name);
            }
            values.insert(name, value);
            next = value + 1;
            writeln!(text, "pub const {name}: u32 = {value};").unwrap();
        }
        let title = title.split(' ').next().unwrap_or_default();
        writeln!(text, "pub const {title}_NAMES: &str = {:?};", names.join(" ")).unwrap();
    }
    text
}

/// Every `pub extern "C" fn` is offered to tools. The list is code, so that it needs no relocations.
fn exports() -> String {
    let mut text = String::from("pub fn each_export(add: &mut dyn FnMut(&str, *const ())) {\n");
    for file in files_under(Path::new("src")) {
        let module = file.with_extension("").to_string_lossy().replacen("src", "crate", 1);
        let module = module.trim_end_matches("/mod").replace('/', "::");
        for line in fs::read_to_string(&file).expect("it is text").lines() {
            let Some(rest) = line.strip_prefix("pub extern \"C\" fn ") else { continue };
            let name = rest.split('(').next().unwrap_or_default();
            writeln!(text, "add({name:?}, {module}::{name} as *const ());").unwrap();
        }
    }
    text + "}\n"
}

fn main() {
    ["kit", "glue", "src"].iter().for_each(|folder| println!("cargo::rerun-if-changed={folder}"));
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    let [enums, reg, reg_ia32] = ["enums.h", "reg.h", "reg_ia32.h"].map(|name| {
        fs::read_to_string(Path::new("kit/source/include/pin/gen").join(name)).unwrap()
    });
    let all =
        format!("{}pub mod ia32 {{\n{}}}\n", constants(&(enums + &reg)), constants(&reg_ia32));
    fs::write(out.join("constants.rs"), all).unwrap();
    fs::write(out.join("exports.rs"), exports()).unwrap();
    fs::write(out.join("kit"), archive(&out)).unwrap();
}
