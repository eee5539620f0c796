//! `cotter kit` and `cotter pin`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Kit {
    /// Where to write it. Nothing that is there already is overwritten
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Kit {
    pub fn run(self) -> ExitCode {
        let Err(error) = cotter_pin::write_kit(&self.folder) else { return ExitCode::SUCCESS };
        eprintln!("cotter: cannot write a kit in {}: {error}", self.folder.display());
        ExitCode::FAILURE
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
