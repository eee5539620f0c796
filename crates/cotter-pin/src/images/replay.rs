//! Images that the tool describes, in place of those that the program loads.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cotter::{ImageFile, ImageRole};

use super::{Handle, announce, tables, unload};
use crate::constants::*;
use crate::ffi::{Text, lock};
use crate::messages::fail;

static IS_ON: AtomicBool = AtomicBool::new(false);
/// The loads that wait for the program to start. `None` once it has.
static WAITING: Mutex<Option<Vec<Handle>>> = Mutex::new(Some(Vec::new()));

/// `LINUX_LOADER_IMAGE_INFO`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct LoaderInfo {
    addresses: [u64; 3],
    name: Text,
}

/// Whether the program's own images are kept from the tool.
pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

pub fn start() {
    let waiting = lock(&WAITING).take();
    waiting.into_iter().flatten().for_each(load);
}

pub fn finish() {
    let is_left = |&image: &Handle| tables().images[image].is_created;
    let listed: Vec<_> = tables().listed().collect();
    listed.into_iter().filter(is_left).for_each(unload);
}

fn load(image: Handle) {
    announce(|| {
        tables().images[image].is_listed = true;
        image
    });
}

/// An ELF file that only describes one section of code, with no bytes.
fn outline(start: u64, size: u64) -> Vec<u8> {
    const NAMES: &[u8] = b"\0.text\0";
    const SECTIONS: u64 = 64 + 56;
    const NAMES_AT: u64 = SECTIONS + 3 * 64;
    let words = [
        // The file header: 64-bit, little-endian, a library for x86-64, one segment, three sections.
        &[0x01_0102_464c_457f, 0, 3 | 62 << 16 | 1 << 32, 0, 64, SECTIONS, 64 << 32 | 56 << 48][..],
        &[1 | 64 << 16 | 3 << 32 | 2 << 48],
        // PT_LOAD, readable and executable.
        &[1 | 5 << 32, 0, start, start, 0, size, 1],
        &[0; 8],
        // SHT_NOBITS with SHF_ALLOC and SHF_EXECINSTR, and SHT_STRTAB.
        &[1 | 8 << 32, 6, start, 0, size, 0, 1, 0],
        &[3 << 32, 0, 0, NAMES_AT, NAMES.len() as u64, 0, 1, 0],
    ];
    [bytemuck::cast_slice(&words.concat()), NAMES].concat()
}

pub extern "C" fn PIN_SetReplayMode(mode: u32) {
    if lock(&WAITING).is_none() {
        fail!("PIN_SetReplayMode must be called before PIN_StartProgram");
    }
    IS_ON.store(mode & REPLAY_MODE_IMAGEOPS != 0, Relaxed);
}

pub extern "C" fn IMG_CreateAt(
    name: Text,
    start: u64,
    size: u64,
    bias: u64,
    is_main: bool,
) -> Handle {
    let name = OsStr::from_bytes(name.get().to_bytes());
    let Ok(file) = ImageFile::parse(name, outline(start.wrapping_sub(bias), size)) else {
        return 0;
    };
    let mut tables = tables();
    let image = tables.add_image(Box::leak(Box::new(file.with_bias(bias))), None);
    let entry = &mut tables.images[image];
    (entry.is_created, entry.is_listed) = (true, false);
    let is_vdso = name.as_bytes().starts_with(b"[vdso]");
    entry.role = is_main.then_some(ImageRole::Program).or(is_vdso.then_some(ImageRole::Vdso));
    image
}

pub extern "C" fn IMG_ReplayImageLoad(image: Handle) {
    let is_waiting = lock(&WAITING).as_mut().map(|waiting| waiting.push(image)).is_some();
    if !is_waiting {
        load(image);
    }
}

pub extern "C" fn IMG_ReplayImageUnload(image: Handle) {
    unload(image);
}

pub extern "C" fn IMG_SetLoaderInfo(image: Handle, info: &LoaderInfo) {
    let copy = LoaderInfo { name: Text::lasting(info.name.get().to_bytes()), ..*info };
    tables().images[image].loader_info = Some(Box::leak(Box::new(copy)));
}

pub extern "C" fn IMG_GetLoaderInfo(image: Handle) -> &'static LoaderInfo {
    let info = tables().images[image].loader_info;
    info.unwrap_or_else(|| fail!("IMG_GetLoaderInfo knows only what IMG_SetLoaderInfo has set"))
}
