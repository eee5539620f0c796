//! The commands that read what the profilers, or other programs, have written.

use std::io;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use cotter_image::Image;
use cotter_profile::report::{self, Format, View};
use cotter_profile::{Builder, DEFAULT_MAX_CONTEXTS, Profile, gprof, memtrace, pcprofile};

use crate::files::{Output, in_file, read_from};
use crate::progress::Progress;

#[derive(Args)]
pub struct Report {
    /// Saved profiles, which are added up
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Compare two profiles, the old and then the new
    #[arg(long)]
    diff: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    options: report::Options,
    /// How many calling contexts to keep; the coldest are folded into their callers
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_CONTEXTS)]
    max_contexts: usize,
}

#[derive(Args)]
pub struct Gprof {
    /// The program, which was compiled with -pg
    program: PathBuf,
    /// What it wrote; several files are added up
    #[arg(value_name = "FILE", default_value = "gmon.out")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    options: gprof::Options,
    /// Write the sum of the files to gmon.sum, and print only what -p and -q ask for
    #[arg(short, long)]
    sum: bool,
}

#[derive(Args)]
pub struct PcProfileDump {
    /// The trace [default: stdin]
    file: Option<PathBuf>,
    /// Print each record as soon as it comes
    #[arg(short, long)]
    unbuffered: bool,
    /// Add the names and lines of this program or library
    #[arg(short, long, value_name = "PROGRAM")]
    program: Option<PathBuf>,
    /// What was added to its addresses, in hexadecimal [default: worked out from the trace]
    #[arg(long, value_name = "ADDRESS", requires = "program", value_parser = hexadecimal)]
    bias: Option<u64>,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum TraceFormat {
    /// A line for each instruction and each access
    #[default]
    Text,
    /// One thread's instructions, for the ChampSim simulator
    Champsim,
}

#[derive(Args)]
pub struct MemTraceDump {
    /// The trace [default: stdin]
    file: Option<PathBuf>,
    /// The form to write
    #[arg(long, value_enum, default_value_t)]
    format: TraceFormat,
    /// Only the thread with this number [default: all for text, 0 for champsim]
    #[arg(long, value_name = "N")]
    thread: Option<u32>,
    #[command(flatten)]
    output: Output,
}

fn hexadecimal(text: &str) -> Result<u64, std::num::ParseIntError> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16)
}

fn open_image(path: &Path) -> io::Result<Image> {
    Image::open(path).map_err(io::Error::other).map_err(in_file(path))
}

fn read_profile(path: &Path) -> io::Result<Profile> {
    read_from(Some(path), |input, _| Profile::read(input))
}

impl Report {
    fn merged(&self) -> io::Result<Profile> {
        let mut sum = None;
        let mut progress = Progress::new(self.files.len() as u64);
        for path in &self.files {
            progress.advance(1);
            let profile = read_profile(path)?;
            let new = || {
                Builder::new(profile.events.clone(), profile.settings.clone(), self.max_contexts)
            };
            sum.get_or_insert_with(new).merge(&profile).map_err(in_file(path))?;
        }
        Ok(sum.expect("a file is required").finish())
    }

    pub fn run(&self) -> io::Result<()> {
        let (options, event) = (&self.options, self.options.event.as_deref());
        if options.image.is_some() && options.format != Format::Gmon {
            return Err(io::Error::other("--image is only for --format gmon"));
        }
        if !self.diff {
            let profile = self.merged()?;
            let view = View::new(&profile, event)?;
            let is_binary =
                matches!(options.format, Format::Gmon | Format::Pprof | Format::Profile);
            return self.output.write(is_binary, |out| view.write(options, out));
        }
        let [old, new] = &self.files[..] else {
            return Err(io::Error::other("--diff takes two profiles, the old and then the new"));
        };
        let (old, new) = (read_profile(old)?, read_profile(new)?);
        let views = [&View::new(&old, event)?, &View::new(&new, event)?];
        self.output.write(false, |out| report::write_diff(views, options, out))
    }
}

impl Gprof {
    pub fn run(&self) -> io::Result<()> {
        let program = open_image(&self.program)?;
        let mut sum = gprof::Sum::new(&program);
        self.files.iter().try_for_each(|path| read_from(Some(path), |input, _| sum.add(input)))?;
        if self.sum {
            Output::file("gmon.sum").write(true, |out| sum.write(out))?;
        }
        match !self.sum || self.options.flat_profile || self.options.graph {
            true => Output::default().write(false, |out| sum.print(&self.options, out)),
            false => Ok(()),
        }
    }
}

impl PcProfileDump {
    pub fn run(&self) -> io::Result<()> {
        let program = self.program.as_deref().map(open_image).transpose()?;
        let dump = pcprofile::Dump {
            program: program.as_ref(),
            bias: self.bias,
            is_unbuffered: self.unbuffered,
        };
        read_from(self.file.as_deref(), |input, _| {
            Output::default().write(false, |out| dump.write(input, out))
        })
    }
}

impl MemTraceDump {
    pub fn run(&self) -> io::Result<()> {
        read_from(self.file.as_deref(), |input, length| {
            // The output itself shows progress on a terminal.
            let input = Progress::new(if self.output.is_terminal() { 0 } else { length }).of(input);
            self.output.write(self.format == TraceFormat::Champsim, |out| match self.format {
                TraceFormat::Text => memtrace::write_text(input, self.thread, out),
                TraceFormat::Champsim => {
                    memtrace::write_champsim(input, self.thread.unwrap_or(0), out)
                }
            })
        })
    }
}
