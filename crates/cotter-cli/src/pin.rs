//! `cotter kit` and `cotter pin`.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Kit {
    /// Where to write it. Nothing that is there already is overwritten
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Kit {
    pub fn run(self) -> io::Result<()> {
        cotter_pin::write_kit(&self.folder).map_err(|error| {
            io::Error::other(format!("cannot write a kit in {}: {error}", self.folder.display()))
        })
    }
}

/// Pin's command line, if this is `cotter pin` or a kit's `pin`. Clap cannot read it.
pub fn command_line() -> Option<Vec<OsString>> {
    let start = std::env::args_os().take(2).enumerate().position(|(index, word)| match index {
        0 => cotter_pin::is_launcher(&word),
        _ => word == "pin",
    });
    Some(std::env::args_os().skip(start?).collect())
}
