//! `--explain`: what the analysis compiler did with each routine.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Mutex;

use cotter_x86::analysis::{Explanation, Obstacle, Treatment};

use crate::engine::lock;
use crate::linux::host_memory;
use crate::message::notice;

/// The routine at an address of the host's, with its source line if that is known.
pub fn describe_host_address(address: u64) -> String {
    static FILES: Mutex<BTreeMap<PathBuf, Option<cotter_image::Image>>> =
        Mutex::new(BTreeMap::new());
    let describe = || {
        let (path, bias) = host_memory::file_at(address)?;
        let mut files = lock(&FILES);
        let open = |path: &PathBuf| {
            cotter_image::Image::open(path).ok().map(|image| image.with_bias(bias))
        };
        let image = files.entry(path).or_insert_with_key(open).as_ref()?;
        let line =
            image.location(address).map(|it| format!(" ({}:{})", it.file.display(), it.line));
        Some(format!("{}{}", image.routine_at(address)?.demangled(), line.unwrap_or_default()))
    };
    describe().unwrap_or_else(|| format!("{address:#x}"))
}

pub fn print(Explanation { function, origin, treatment, obstacles }: &Explanation) {
    let mut text = match treatment {
        Treatment::Removed => "does nothing, and is left out".into(),
        Treatment::Merged => "only adds constants, which are merged over each block".into(),
        Treatment::Inlined(size) => format!("is inlined, as {size} instructions"),
        Treatment::Shared(size) => {
            format!("is compiled into one copy that all sites share, of {size} instructions")
        }
        Treatment::Called => "needs a full call".into(),
    };
    for (address, instruction, obstacle) in obstacles {
        let lead = if *treatment == Treatment::Called {
            "because of"
        } else {
            "a full call follows only if it reaches"
        };
        let callee = if let Obstacle::Call(callee) = obstacle {
            format!(", {}", describe_host_address(*callee))
        } else {
            String::new()
        };
        let _ = write!(
            text,
            "\n    {lead} `{instruction}` in {}: {obstacle}{callee}",
            describe_host_address(*address)
        );
    }
    notice!("{origin}: {} {text}", describe_host_address(*function));
}
