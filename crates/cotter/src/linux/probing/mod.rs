//! Probe mode: the program runs natively, and comes to the host only through patched jumps.

mod arena;
pub mod crossing;
mod disguise;
mod entrances;
mod exec;
mod own_file;
mod process;
pub mod rest;
pub mod sites;
mod system_calls;
pub mod worker;

use std::sync::OnceLock;

pub use own_file::note_program;
pub use process::exit;
pub use system_calls::OPENED;

use super::loader::Executable;
use super::sys;
use crate::engine::Engine;
use crate::probe::ProbeTool;
use crate::{Architecture, Image, ImageRole};

static TOOL: OnceLock<&'static dyn ProbeTool> = OnceLock::new();

#[inline(always)]
pub fn is_on() -> bool {
    TOOL.get().is_some()
}

pub fn tool() -> &'static dyn ProbeTool {
    *TOOL.get().expect("the program has started in probe mode")
}

/// Why a program cannot run in probe mode, if it cannot.
pub fn obstacle(program: &Executable) -> Option<&'static str> {
    let denies_code =
        sys::prctl_value(libc::PR_GET_MDWE) == Ok(libc::PR_MDWE_REFUSE_EXEC_GAIN.into());
    match program.architecture {
        Architecture::Ia32 => Some("probe mode is only for 64-bit programs"),
        _ => denies_code.then_some("it may not make executable memory"),
    }
}

/// Turns probe mode on, if the engine's tool is for that.
pub fn start(engine: &Engine) {
    if let Some(tool) = engine.tool.probe_tool() {
        TOOL.get_or_init(|| tool);
        process::note_pid();
        worker::prepare();
    }
}

/// Sets the engine's own probes in an image, and then lets the tool set its.
pub fn image_loaded(image: &Image) {
    rest::while_untouched(image.range(), || {
        if is_runtime(image) {
            disguise::search(image);
            system_calls::hook(image);
        }
        tool().image_loaded(image);
    });
}

/// Whether it is the loader or the C library, or has one of them linked in.
fn is_runtime(image: &Image) -> bool {
    let name = image.path().file_name().unwrap_or_default().to_string_lossy();
    match image.role() {
        ImageRole::Loader => true,
        // Go's stacks have no room for a probe.
        ImageRole::Program => {
            image.interpreter().is_none() && image.section_named(".gopclntab").is_none()
        }
        ImageRole::Library => {
            ["libc.so", "libc-", "libpthread"].iter().any(|it| name.starts_with(it))
        }
        ImageRole::Vdso => false,
    }
}

pub fn image_unloaded(image: &Image) {
    tool().image_unloaded(image);
    sites::forget(image.range());
    entrances::forget(image);
}
