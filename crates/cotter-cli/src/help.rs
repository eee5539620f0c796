//! Shell completions and man pages, made from the same definitions as `--help`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Args, Command};
use clap_complete::Shell;
use clap_mangen::Man;

use crate::files::{Output, in_file};

#[derive(Args)]
pub struct Completions {
    /// The shell that will read it
    shell: Shell,
}

impl Completions {
    pub fn run(&self, mut cotter: Command) -> io::Result<()> {
        // The generator panics if a write fails.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut cotter, "cotter", &mut script);
        Output::default().write(false, |out| out.write_all(&script))
    }
}

#[derive(Args)]
pub struct ManPages {
    /// Where to write them, such as ~/.local/share/man/man1
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl ManPages {
    pub fn run(&self, cotter: Command) -> io::Result<()> {
        std::fs::create_dir_all(&self.folder).map_err(in_file(&self.folder))?;
        let mut cotter = cotter.disable_help_subcommand(true);
        cotter.build();
        [&cotter].into_iter().chain(cotter.get_subcommands()).try_for_each(|command| {
            let page =
                Man::new(command.clone()).source(concat!("cotter ", env!("CARGO_PKG_VERSION")));
            Output::file(self.folder.join(page.get_filename())).write(false, |out| page.render(out))
        })
    }
}
