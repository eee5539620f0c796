//! The kit's files, and writing them out.

use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{env, fs};

static ARCHIVE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kit"));

const LAUNCHERS: [&str; 3] = ["pin", "pin.sh", "intel64/bin/pinbin"];

/// The folders that builds written for Pin name, and Cotter has no use for.
const EMPTY_FOLDERS: [&str; 4] = [
    "intel64/lib-ext",
    "extras/cxx/include",
    "extras/stlport/include",
    "extras/components/lib/intel64",
];

/// The libraries that link lines written for Pin name, as linker scripts. Such a line has
/// `-nostdlib`, so together they supply the system's runtime.
fn stand_ins() -> impl Iterator<Item = (String, Vec<u8>)> {
    let libraries = [
        ("lib/libpin.a", "allocation.o"),
        ("lib/libpindwarf.so lib/libpin3dwarf.so", ""),
        ("runtime/pincrt/crtendS.o runtime/pincrt/libdwarf.so", ""),
        (
            "runtime/pincrt/libc++.so runtime/pincrt/libc++abi.so runtime/pincrt/libstlport-dynamic.so",
            "-lstdc++",
        ),
        ("runtime/pincrt/libc-dynamic.so", "-lc -lpthread -lgcc -lgcc_s"),
        ("runtime/pincrt/libunwind-dynamic.so", "-lgcc_s"),
        ("lib/libsapin.a", "standalone.o"),
        ("runtime/pincrt/libm-dynamic.so", "-lm"),
        ("runtime/pincrt/libdl-dynamic.so", "-ldl"),
    ];
    libraries.into_iter().flat_map(|(names, inputs)| {
        let script = if inputs.is_empty() {
            "/* Cotter supplies this at run time. */\n".into()
        } else {
            format!("INPUT({inputs})\n")
        };
        names.split(' ').map(move |name| (format!("intel64/{name}"), script.clone().into_bytes()))
    })
}

/// The file's contents, with the path of the kit's `pin` if it is the one that needs that.
fn filled_in(name: &str, contents: &[u8], launcher: &Path) -> Vec<u8> {
    const MARK: &[u8] = b"@LAUNCHER@";
    let mut contents = contents.to_vec();
    let find = || contents.windows(MARK.len()).position(|it| it == MARK);
    if let Some(at) = name.ends_with("/standalone.o").then(find).flatten() {
        let path = launcher.as_os_str().as_bytes();
        contents[at..][..MARK.len()].fill(0);
        contents[at..][..path.len()].copy_from_slice(path);
    }
    contents
}

pub fn files() -> impl Iterator<Item = (&'static str, &'static [u8])> {
    let mut rest = ARCHIVE;
    std::iter::from_fn(move || {
        let name = std::ffi::CStr::from_bytes_until_nul(rest).ok()?.to_str().ok()?;
        let (length, after) = rest[name.len() + 1..].split_first_chunk()?;
        let contents;
        (contents, rest) = after.split_at(u32::from_le_bytes(*length) as usize);
        Some((name, contents))
    })
}

/// Writes a kit into `folder`. If a file is there already with other contents, it writes nothing.
pub fn write_kit(folder: &Path) -> io::Result<()> {
    let binary = env::current_exe()?;
    fs::create_dir_all(folder)?;
    let launcher = folder.canonicalize()?.join("pin");
    let all = files()
        .map(|(name, contents)| (name.to_owned(), filled_in(name, contents, &launcher)))
        .chain(stand_ins());

    let is_there = |path: &Path| path.symlink_metadata().is_ok();
    let mut missing: Vec<_> = all.map(|(name, contents)| (folder.join(name), contents)).collect();
    missing.retain(|(path, contents)| fs::read(path).ok().as_ref() != Some(contents));
    let mut links: Vec<_> = LAUNCHERS.iter().map(|name| folder.join(name)).collect();
    links.retain(|path| fs::read_link(path).ok().as_ref() != Some(&binary));
    let paths = || missing.iter().map(|(path, _)| path).chain(&links);
    if let Some(path) = paths().find(|path| is_there(path)) {
        let message =
            format!("{} exists and is not this version's; name a new folder", path.display());
        return Err(io::Error::new(ErrorKind::AlreadyExists, message));
    }
    paths().filter_map(|path| path.parent()).try_for_each(fs::create_dir_all)?;
    EMPTY_FOLDERS.iter().try_for_each(|name| fs::create_dir_all(folder.join(name)))?;
    // A file that is cut short would pass for another version's at the next attempt.
    let write = |(path, contents): &(_, _)| {
        fs::write(path, contents).inspect_err(|_| _ = fs::remove_file(path))
    };
    missing.iter().try_for_each(write)?;
    links.iter().try_for_each(|path| std::os::unix::fs::symlink(&binary, path))
}
