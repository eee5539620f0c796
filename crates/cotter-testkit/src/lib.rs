//! What Cotter's end-to-end tests and its benchmark command share: building small programs,
//! running commands under a time limit, and counting instructions without Cotter.

mod background;
mod cache;
mod debugger;
mod guest;
mod process;
mod source;
mod stepper;

pub use background::Background;
pub use cache::cached_folder;
pub use debugger::{assert_in_order, gdb};
pub use guest::judge_guest;
pub use process::{Finished, TIME_LIMIT, run, run_within, write_executable};
pub use source::Source;
pub use stepper::{Steps, single_step};

use std::path::{Path, PathBuf};

/// The path of a file or folder of the repository.
pub fn in_repository(relative: &str) -> PathBuf {
    let crate_folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    crate_folder.ancestors().nth(2).unwrap_or(crate_folder).join(relative)
}

/// The paths in a folder, in order.
pub fn paths_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let entries = folder.read_dir()?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<std::io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}
