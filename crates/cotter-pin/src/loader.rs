//! Loading a tool, and the libraries that stand behind it.

use std::ffi::{CStr, c_void};
use std::fs::File;
use std::io::Write;
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use cotter::ImageFile;
use libc::{RTLD_DEEPBIND, RTLD_GLOBAL, RTLD_LAZY, RTLD_NOW};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::command::Command;
use crate::ffi::{self, c_string};
use crate::ia32;
use crate::messages::fail;

include!(concat!(env!("OUT_DIR"), "/exports.rs"));

const CPP_LIBRARY: &str = "libstdc++.so.6";

pub static TOOL_PATH: OnceLock<PathBuf> = OnceLock::new();

/// A library of the host's, which is never unloaded.
#[derive(Clone, Copy)]
pub struct Library(usize);

impl Library {
    pub fn open(path: &Path, flags: i32) -> Result<Self, String> {
        let path = c_string(path.as_os_str().as_bytes());
        // SAFETY: running the library's code is what the user has asked for.
        let (handle, error) = unsafe { (libc::dlopen(path.as_ptr(), flags), libc::dlerror()) };
        match (handle.is_null(), error.is_null()) {
            (false, _) => Ok(Self(handle as usize)),
            (_, true) => Err("it is not loaded".into()),
            // SAFETY: it is the loader's message.
            _ => Err(unsafe { CStr::from_ptr(error) }.to_string_lossy().into_owned()),
        }
    }

    /// Loads a library for all later ones to link to.
    pub fn from_bytes(name: &str, bytes: &[u8]) -> Self {
        let load = || -> Result<Self, Box<dyn std::error::Error>> {
            let mut file = File::from(memfd_create(name, MemfdFlags::CLOEXEC)?);
            file.write_all(bytes)?;
            // It stays open, since the loader knows a library by its path. A debugger opens that
            // too, and would take `self` for itself.
            let pid = std::fs::read_link("/proc/self")?;
            let path = format!("/proc/{}/fd/{}", pid.display(), file.into_raw_fd());
            Ok(Self::open(path.as_ref(), RTLD_NOW | RTLD_GLOBAL)?)
        };
        load().unwrap_or_else(|error| fail!("cannot load {name}: {error}"))
    }

    pub fn bias(self) -> u64 {
        // SAFETY: glibc's handle is the library's `link_map`, which starts with this.
        unsafe { *(self.0 as *const u64) }
    }

    pub fn symbol(self, name: &str) -> Option<u64> {
        // SAFETY: the handle is the loader's.
        let address = unsafe { libc::dlsym(self.0 as *mut c_void, c_string(name).as_ptr()) };
        (!address.is_null()).then_some(address as u64)
    }
}

/// A shared library with no code, whose absolute symbols are this crate's functions. Through it a
/// tool's GOT leads straight here, where the analysis compiler can follow.
fn api_library() -> Vec<u8> {
    const GLOBAL_FUNCTION: u64 = 0x12 << 32;
    const ABSOLUTE: u64 = 0xfff1 << 48;
    const BUCKETS: usize = 509;
    const DYNAMIC: u64 = 64 + 3 * 56;
    let (mut names, mut symbols, mut hash) = (vec![0], vec![0; 3], vec![0u32; 2 + BUCKETS + 1]);
    each_export(&mut |name, function| {
        let function = ia32::replacement(name).unwrap_or(function);
        let digest = name.bytes().fold(0u32, |digest, byte| {
            let next = (digest << 4).wrapping_add(byte.into());
            (next ^ (next >> 24 & 0xf0)) & 0x0fff_ffff
        });
        let index = symbols.len() as u32 / 3;
        let chained = std::mem::replace(&mut hash[2 + digest as usize % BUCKETS], index);
        hash.push(chained);
        symbols.extend([names.len() as u64 | GLOBAL_FUNCTION | ABSOLUTE, function as u64, 0]);
        names.extend(name.bytes().chain([0]));
    });
    (hash[0], hash[1]) = (BUCKETS as u32, symbols.len() as u32 / 3);
    let symbols_at = DYNAMIC + 6 * 16;
    let hash_at = symbols_at + 8 * symbols.len() as u64;
    let names_at = hash_at + 4 * hash.len() as u64;
    let size = names_at + names.len() as u64;
    let segment =
        |kind: u32, start, size| [u64::from(kind) | 6 << 32, start, start, start, size, size, 4096];
    let words = [
        // The file header: 64-bit, little-endian, a library for x86-64, three program headers.
        &[0x01_0102_464c_457f, 0, 3 | 62 << 16 | 1 << 32, 0, 64, 0, 64 << 32 | 56 << 48, 3][..],
        &segment(libc::PT_LOAD, 0, size),
        &segment(libc::PT_DYNAMIC, DYNAMIC, 6 * 16),
        &segment(libc::PT_GNU_STACK, 0, 0),
        // DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT and DT_NULL.
        &[4, hash_at, 5, names_at, 6, symbols_at, 10, names.len() as u64, 11, 24, 0, 0],
        &symbols,
    ];
    [bytemuck::cast_slice(&words.concat()), bytemuck::cast_slice(&hash), &names[..]].concat()
}

/// With `DT_RPATH` or `DT_RUNPATH`, a tool may mean a C++ library of its own.
fn has_no_search_path(dynamic: &cotter::image::Section) -> bool {
    let tags = dynamic.data().chunks_exact(16).map(|it| bytemuck::pod_read_unaligned(&it[..8]));
    tags.into_iter().all(|tag: u64| tag != 15 && tag != 29)
}

/// Loads the tool and calls its `main`, which returns only if it does not start the program.
pub fn run_tool(given: &Path, command: &Command) -> i32 {
    let shown = given.display();
    let path = given
        .canonicalize()
        .unwrap_or_else(|error| fail!("Unable to resolve tool path {shown}: {error}"));
    crate::attachment::enter_programs_folder();
    let file = ImageFile::open(&path)
        .unwrap_or_else(|error| fail!("cannot load the tool {shown}: {error}"));
    let names = file.section_named(".dynstr").map_or(&[][..], |section| section.data());
    let mentions =
        |wanted: &str| names.split(|&byte| byte == 0).any(|name| name == wanted.as_bytes());
    if mentions("ClientIntC") || mentions("libc-dynamic.so") {
        fail!(
            "{shown} was built for Intel's Pin: rebuild it with PIN_ROOT set to a kit from `cotter kit DIR`"
        );
    }
    // The tool is bound at once, so that the analysis compiler can follow its calls. Doing the same
    // for all of the C++ library would only slow the start, as would searching the API for its
    // symbols. A failure recurs below.
    if mentions(CPP_LIBRARY) && file.section_named(".dynamic").is_some_and(has_no_search_path) {
        let _ = Library::open(CPP_LIBRARY.as_ref(), RTLD_LAZY);
    }
    ia32::set_target(mentions(ia32::MARK));
    Library::from_bytes("pin", &api_library());
    if mentions("libxed.so") {
        crate::code::xed::load();
    }
    let flags = RTLD_NOW | if command.binds_deeply { RTLD_DEEPBIND } else { 0 };
    let tool = Library::open(TOOL_PATH.get_or_init(|| path), flags).unwrap_or_else(|error| {
        match error.contains("undefined symbol: cotter_") {
            true => fail!("{shown} was built with another version's kit: rebuild it with one from `cotter kit DIR` ({error})"),
            false => fail!("cannot load the tool: {error}"),
        }
    });
    let main =
        tool.symbol("main").unwrap_or_else(|| fail!("the tool {shown} does not export `main`"));
    crate::pause::before_tool();
    unsafe extern "C" {
        static environ: u64;
    }
    let arguments = ffi::leak_strings(command.line.iter().map(|it| it.as_bytes()));
    // SAFETY: no other thread is changing the environment.
    ffi::call(main, &[command.line.len() as u64, ffi::address(arguments), unsafe { environ }])
        as i32
}
