//! Images, and the tables behind the handles for them and their parts.

pub mod replay;
pub mod routines;
pub mod sections;
pub mod symbols;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::{Index, IndexMut, Range};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard};

use cotter::image::ImageKind;
use cotter::{ImageFile, ImageRole};

use crate::callbacks::Event;
use crate::constants::*;
use crate::ffi::{self, Name, Text, lock};
use crate::messages::fail;

/// Counts from 1, and is never used again. Zero is invalid.
pub type Handle = u32;

pub static PREFERS_SHORT_NAMES: AtomicBool = AtomicBool::new(false);

pub struct Table<T>(Vec<T>, &'static str);

impl<T> Table<T> {
    fn add(&mut self, entry: T) -> Handle {
        self.extend(std::iter::once(entry)).start
    }

    fn extend(&mut self, entries: impl Iterator<Item = T>) -> Range<Handle> {
        let first = self.0.len() as Handle + 1;
        self.0.extend(entries);
        first..self.0.len() as Handle + 1
    }

    fn position(&self, handle: Handle) -> usize {
        let position = handle.wrapping_sub(1) as usize;
        if position < self.0.len() {
            position
        } else {
            fail!("an invalid {} was passed to Pin's API", self.1)
        }
    }
}

impl<T> Index<Handle> for Table<T> {
    type Output = T;

    fn index(&self, handle: Handle) -> &T {
        &self.0[self.position(handle)]
    }
}

impl<T> IndexMut<Handle> for Table<T> {
    fn index_mut(&mut self, handle: Handle) -> &mut T {
        let position = self.position(handle);
        &mut self.0[position]
    }
}

/// `handle` if it is in `range`, and otherwise the invalid one.
pub fn within(range: Range<Handle>, handle: Handle) -> Handle {
    if range.contains(&handle) { handle } else { 0 }
}

pub struct Image {
    file: &'static ImageFile,
    /// `None` if the tool has opened it.
    role: Option<ImageRole>,
    /// Whether `IMG_CreateAt` has made it.
    is_created: bool,
    /// Whether `IMG_Prev` comes to it.
    is_listed: bool,
    loader_info: Option<&'static replay::LoaderInfo>,
    name: &'static Name,
    sections: Option<Range<Handle>>,
    symbols: Option<Range<Handle>>,
    /// By address.
    routines: Option<BTreeMap<u64, Handle>>,
    /// Those whose names are not their symbols'.
    routines_by_name: Option<BTreeMap<&'static str, Handle>>,
}

pub struct Tables {
    images: Table<Image>,
    /// The images that are loaded or open.
    present: Vec<Handle>,
    sections: Table<sections::Section>,
    routines: Table<routines::Routine>,
    symbols: Table<symbols::Symbol>,
}

pub fn tables() -> MutexGuard<'static, Tables> {
    static TABLES: Mutex<Tables> = Mutex::new(Tables {
        images: Table(Vec::new(), "IMG"),
        present: Vec::new(),
        sections: Table(Vec::new(), "SEC"),
        routines: Table(Vec::new(), "RTN"),
        symbols: Table(Vec::new(), "SYM"),
    });
    lock(&TABLES)
}

impl Tables {
    /// Tools keep handles and names beyond an image's unloading, so its file is never dropped.
    fn add_image(&mut self, file: &'static ImageFile, role: Option<ImageRole>) -> Handle {
        // Pin keeps the path that the loader used, links and all, and tools look for names in it.
        let opened = match role {
            Some(ImageRole::Loader) => {
                let mut programs =
                    self.images.0.iter().filter(|it| it.role == Some(ImageRole::Program));
                programs.next_back().and_then(|it| it.file.interpreter()).map(Into::into)
            }
            Some(ImageRole::Library) => {
                // After an attach, the loader's path can only be inferred.
                let opened = crate::threads::state()
                    .map_or_else(cotter::probe::take_opened_path, |state| state.opened.take());
                opened.or_else(|| Some(file.path().with_file_name(file.soname()?)))
            }
            _ => None,
        };
        let opened = opened.and_then(|path| std::path::absolute(path).ok());
        let opened = opened.filter(|path| path.canonicalize().is_ok_and(|it| it == file.path()));
        let name = Name::new(opened.as_deref().unwrap_or(file.path()).as_os_str().as_bytes());
        let image = self.images.add(Image {
            file,
            role,
            is_created: false,
            is_listed: true,
            loader_info: None,
            name,
            sections: None,
            symbols: None,
            routines: None,
            routines_by_name: None,
        });
        self.present.push(image);
        image
    }

    fn image_at(&self, address: u64) -> Option<Handle> {
        self.present
            .iter()
            .copied()
            .rfind(|&image| self.images[image].file.range().contains(&address))
    }

    fn listed(&self) -> impl DoubleEndedIterator<Item = Handle> {
        self.present.iter().copied().filter(|&image| self.images[image].is_listed)
    }
}

pub fn loaded(image: &cotter::Image) {
    announce(|| tables().add_image(Box::leak(Box::new(image.clone())), Some(image.role())));
}

/// Calls the callbacks for the image that `add` puts on the list.
fn announce(add: impl FnOnce() -> Handle) {
    Event::ImageLoad.during(|| {
        let handle = add();
        for callback in crate::callbacks::all().iter() {
            match callback.event {
                Event::ImageLoad => _ = callback.call(&[handle.into()]),
                Event::Routine => {
                    let all: Vec<_> = tables().routines_of(handle).values().copied().collect();
                    all.into_iter().for_each(|routine| _ = callback.call(&[routine.into()]));
                }
                _ => {}
            }
        }
        crate::code::close_routine();
    });
}

pub fn unloaded(image: &cotter::Image) {
    unload(IMG_FindByAddress(image.range().start));
}

fn unload(handle: Handle) {
    if !crate::events::is_detaching() {
        Event::ImageUnload.announce(&[handle.into()]);
    }
    tables().images[handle].is_listed = false;
    // Fini callbacks look routines up.
    if !crate::events::is_ending() {
        IMG_Close(handle);
    }
}

fn file(image: Handle) -> &'static ImageFile {
    tables().images[image].file
}

fn has_role(image: Handle, role: ImageRole) -> bool {
    tables().images[image].role == Some(role)
}

/// The runs of pages that are the image's. The kernel leaves a program's gaps free for other
/// images, whereas the loader keeps a library's.
fn regions(image: Handle) -> Vec<Range<u64>> {
    const PAGE: u64 = 4096;
    let can_be_split = IMG_IsMainExecutable(image);
    let mut all: Vec<Range<u64>> = Vec::new();
    for range in file(image).segments().iter().map(|segment| segment.range.clone()) {
        match all.last_mut() {
            Some(last) if !can_be_split || range.start / PAGE <= last.end.div_ceil(PAGE) => {
                last.end = last.end.max(range.end)
            }
            _ => all.push(range),
        }
    }
    all
}

fn region(image: Handle, index: u32) -> Range<u64> {
    let found = regions(image).get(index as usize).cloned();
    found.unwrap_or_else(|| fail!("the image has no region {index}"))
}

/// The region with the code, which for Pin stands for the whole of a split image.
fn extent(image: Handle) -> Range<u64> {
    let code = file(image).segments().iter().find(|segment| segment.is_executable);
    let found =
        code.and_then(|it| regions(image).into_iter().find(|all| all.contains(&it.range.start)));
    found.unwrap_or_else(|| file(image).range())
}

pub extern "C" fn cotter_image_open(path: Text) -> Handle {
    let file = ImageFile::open(OsStr::from_bytes(path.get().to_bytes()));
    file.map_or(0, |file| tables().add_image(Box::leak(Box::new(file)), None))
}

pub extern "C" fn IMG_Close(image: Handle) {
    tables().present.retain(|&it| it != image);
}

pub extern "C" fn APP_ImgHead() -> Handle {
    IMG_Next(0)
}

pub extern "C" fn APP_ImgTail() -> Handle {
    IMG_Prev(Handle::MAX)
}

/// As in Pin, only this direction skips the vDSO.
pub extern "C" fn IMG_Next(image: Handle) -> Handle {
    let tables = tables();
    tables
        .listed()
        .find(|&it| it > image && tables.images[it].role != Some(ImageRole::Vdso))
        .unwrap_or(0)
}

pub extern "C" fn IMG_Prev(image: Handle) -> Handle {
    tables().listed().rfind(|&it| it < image).unwrap_or(0)
}

pub extern "C" fn IMG_Id(image: Handle) -> u32 {
    image
}

pub extern "C" fn IMG_FindImgById(id: u32) -> Handle {
    if tables().present.contains(&id) { id } else { 0 }
}

pub extern "C" fn IMG_FindByAddress(address: u64) -> Handle {
    tables().image_at(address).unwrap_or(0)
}

pub extern "C" fn cotter_image_name(image: Handle) -> &'static Name {
    tables().images[image].name
}

pub extern "C" fn IMG_EntryAddress(image: Handle) -> u64 {
    file(image).entry()
}

pub extern "C" fn IMG_LoadOffset(image: Handle) -> u64 {
    file(image).bias()
}

pub extern "C" fn IMG_LowAddress(image: Handle) -> u64 {
    extent(image).start
}

pub extern "C" fn IMG_HighAddress(image: Handle) -> u64 {
    extent(image).end - 1
}

pub extern "C" fn IMG_StartAddress(image: Handle) -> u64 {
    ffi::address(file(image).data().as_ptr())
}

pub extern "C" fn IMG_SizeMapped(image: Handle) -> usize {
    file(image).data().len()
}

/// x86 has no global pointer.
pub extern "C" fn IMG_Gp(_: Handle) -> u64 {
    0
}

pub extern "C" fn IMG_NumRegions(image: Handle) -> u32 {
    regions(image).len() as u32
}

pub extern "C" fn IMG_RegionLowAddress(image: Handle, index: u32) -> u64 {
    region(image, index).start
}

pub extern "C" fn IMG_RegionHighAddress(image: Handle, index: u32) -> u64 {
    region(image, index).end - 1
}

pub extern "C" fn IMG_Type(image: Handle) -> u32 {
    match (file(image).kind(), file(image).interpreter()) {
        _ if tables().images[image].is_created => IMG_TYPE_API_CREATED,
        (ImageKind::FixedExecutable, None) => IMG_TYPE_STATIC,
        (ImageKind::FixedExecutable, Some(_)) => IMG_TYPE_SHARED,
        _ => IMG_TYPE_SHAREDLIB,
    }
}

pub extern "C" fn IMG_IsMainExecutable(image: Handle) -> bool {
    has_role(image, ImageRole::Program)
}

pub extern "C" fn IMG_IsInterpreter(image: Handle) -> bool {
    has_role(image, ImageRole::Loader)
}

pub extern "C" fn IMG_IsVDSO(image: Handle) -> bool {
    has_role(image, ImageRole::Vdso)
}

pub extern "C" fn IMG_IsStaticExecutable(image: Handle) -> bool {
    file(image).kind() != ImageKind::SharedLibrary && file(image).interpreter().is_none()
}

pub extern "C" fn IMG_hasLinesData(image: Handle) -> bool {
    file(image).has_lines()
}

pub extern "C" fn IMG_HasProperty(image: Handle, property: u32) -> bool {
    match property {
        IMG_PROPERTY_SHSTK_ENABLED => file(image).supports_shadow_stack(),
        IMG_PROPERTY_IBT_ENABLED => file(image).supports_branch_tracking(),
        _ => false,
    }
}

/// Only an image that a JIT compiler describes has any.
pub extern "C" fn IMG_DynamicRawData(_: Handle) -> u64 {
    0
}

pub extern "C" fn cotter_source_location(
    address: u64,
    column: Option<&mut u32>,
    line: Option<&mut u32>,
) -> Text {
    let image = tables().image_at(address);
    let location = image.and_then(|image| file(image).location(address));
    column.into_iter().for_each(|place| *place = location.as_ref().map_or(0, |it| it.column));
    line.into_iter().for_each(|place| *place = location.as_ref().map_or(0, |it| it.line));
    Text::temporary(location.as_ref().map_or(&[][..], |it| it.file.as_os_str().as_bytes()))
}
