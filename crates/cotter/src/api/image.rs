//! The executables and libraries that the program has loaded.

use std::ops::Deref;
use std::sync::Arc;

use crate::ImageFile;
use crate::engine::lock;
use crate::linux::images::LOADED;

/// What an image is to the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageRole {
    /// The file that was executed, or a script's interpreter.
    Program,
    /// Its dynamic loader.
    Loader,
    /// The kernel's vDSO.
    Vdso,
    /// Any that the program has mapped since.
    Library,
}

/// A loaded image. [`ImageFile`] has its sections, symbols, routines and lines, at the addresses
/// that they have in the process. It is cheap to clone, and stays readable once unloaded.
///
/// ```
/// # use cotter::{Image, Tool};
/// # struct Example;
/// # impl Tool for Example {
/// #     type State = ();
/// fn image_loaded(&self, image: &Image) {
///     eprintln!("{} at {:x?}", image.path().display(), image.range());
///     for routine in image.routines() {
///         let line = image.location(routine.address()).map(|it| it.line);
///         eprintln!("  {} {line:?}", routine.demangled());
///     }
/// }
/// # }
/// ```
#[derive(Clone)]
pub struct Image {
    file: Arc<ImageFile>,
    id: usize,
    role: ImageRole,
}

impl Image {
    pub(crate) fn new(file: ImageFile, id: usize, role: ImageRole) -> Self {
        Self { file: Arc::new(file), id, role }
    }

    /// Counts from 1 in the order of loading, and is never used again.
    pub fn id(&self) -> usize {
        self.id
    }

    /// What it is to the process.
    pub fn role(&self) -> ImageRole {
        self.role
    }
}

impl Deref for Image {
    type Target = ImageFile;

    fn deref(&self) -> &ImageFile {
        &self.file
    }
}

/// The images that are loaded, in the order of loading.
pub fn images() -> Vec<Image> {
    lock(&LOADED).clone()
}

/// The image that `address` lies in.
pub fn image_at(address: u64) -> Option<Image> {
    lock(&LOADED).iter().rfind(|image| image.range().contains(&address)).cloned()
}
