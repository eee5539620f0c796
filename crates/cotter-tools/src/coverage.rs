//! `cotter coverage`.
//!
//! Each block sets a flag when it starts, and another before its last instruction. One that has
//! started and never ended was cut short by a signal. Once it has ended it gets no more calls, so
//! hot code runs as if there were no tool.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cotter::{
    Delivery, Exec, Exit, Image, ImageRole, Options, Report, Signal, Site, StoppedThread, Thread,
    Tool, Trace,
};
use cotter_profile::coverage;
use rustc_hash::FxHashMap;

use crate::destination::{Destination, Plan, write_whole};
use crate::flow::aborts_instruction;
use crate::process::{lock, pack, unpack};
use crate::scope::{ImageOptions, Matched, Scope, ScopeOptions};

const FLAGS_AT_A_TIME: usize = 1024;
const SYSTEM_FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// Lines and functions, for genhtml; system libraries are left out unless named
    #[default]
    Lcov,
    /// Blocks, for Lighthouse and other disassemblers' plug-ins
    Drcov,
}

/// What to cover, and where the result goes.
#[derive(Clone, Debug, clap::Args)]
pub struct CoverageOptions {
    /// Write to FILE; %p is the pid, %h the host and %q{VAR} a variable [default: cotter.%p.FORMAT]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// The form of the file
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    #[command(flatten)]
    images: ImageOptions,
}

#[derive(Default)]
struct Flags {
    has_started: AtomicBool,
    has_ended: AtomicBool,
}

/// The blocks of a loaded image that have been translated, by their starts and ends.
struct Blocks {
    image: Image,
    flags: FxHashMap<(u64, u64), &'static Flags>,
    unused: &'static [Flags],
    /// Where signals have come, and whether the instruction there had begun.
    interruptions: BTreeSet<(u64, bool)>,
}

#[derive(Default)]
struct Progress {
    loaded: BTreeMap<usize, Blocks>,
    unloaded: coverage::Coverage,
}

/// Finds the blocks, functions and lines that run.
pub struct Coverage {
    format: Format,
    scope: Scope,
    destination: Destination,
    progress: Mutex<Progress>,
}

impl Blocks {
    fn around(loaded: &mut BTreeMap<usize, Self>, address: u64) -> Option<&mut Self> {
        loaded.values_mut().rfind(|it| it.image.range().contains(&address))
    }
}

fn is_system_library(image: &Image) -> bool {
    let is_in = |folder| image.path().starts_with(Path::new(folder));
    image.role() == ImageRole::Vdso
        || (image.role() != ImageRole::Program && SYSTEM_FOLDERS.iter().any(is_in))
}

impl Coverage {
    /// One that has seen nothing run.
    pub fn new(CoverageOptions { output, format, images }: CoverageOptions, run: &Options) -> Self {
        let default = if format == Format::Lcov { "cotter.%p.lcov" } else { "cotter.%p.drcov" };
        Self {
            format,
            scope: Scope::new(ScopeOptions { images, ..ScopeOptions::default() }),
            destination: Destination::new(output.unwrap_or(default.into()), run),
            progress: Mutex::default(),
        }
    }

    fn add(
        &self,
        Blocks { image, flags, interruptions, .. }: &Blocks,
        to: &mut coverage::Coverage,
    ) {
        let blocks = flags.iter().filter_map(|(&(start, end), flags)| match flags {
            _ if flags.has_ended.load(Relaxed) => Some(start..end),
            _ if flags.has_started.load(Relaxed) => {
                let (address, has_begun) =
                    interruptions.range((start, true)..(end, false)).last()?;
                Some(start..address + u64::from(*has_begun))
            }
            _ => None,
        });
        to.add(image, blocks.collect(), self.format == Format::Lcov);
    }

    fn note_interruption(&self, address: u64, has_begun: bool) {
        if let Some(blocks) = Blocks::around(&mut lock(&self.progress).loaded, address) {
            blocks.interruptions.insert((address, has_begun));
        }
    }

    /// Images are still loaded when the child of a `vfork` ends.
    fn collect(&self) -> coverage::Coverage {
        let progress = lock(&self.progress);
        let mut all = progress.unloaded.clone();
        progress.loaded.values().for_each(|blocks| self.add(blocks, &mut all));
        all
    }
}

impl Tool for Coverage {
    type State = ();
    const SPANS_EXEC: bool = true;
    const PRINTS: bool = false;
    const SEES_HOT_TRACES: bool = true;

    fn program_start(&self) {
        self.destination.plan();
    }

    fn image_loaded(&self, image: &Image) {
        let is_left_out =
            self.format == Format::Lcov && !self.scope.names_images() && is_system_library(image);
        if self.scope.covers(Some(image)) && !is_left_out {
            let blocks = Blocks {
                image: image.clone(),
                flags: FxHashMap::default(),
                unused: &[],
                interruptions: BTreeSet::new(),
            };
            lock(&self.progress).loaded.insert(image.id(), blocks);
        }
    }

    fn image_unloaded(&self, image: &Image) {
        let Progress { loaded, unloaded, .. } = &mut *lock(&self.progress);
        loaded.remove(&image.id()).inspect(|blocks| self.add(blocks, unloaded));
    }

    fn trace(&self, trace: &Trace<Self>) {
        let loaded = &mut lock(&self.progress).loaded;
        let Some(Blocks { flags, unused, .. }) = Blocks::around(loaded, trace.address()) else {
            return;
        };
        let mut new = || {
            if unused.is_empty() {
                *unused = Box::leak((0..FLAGS_AT_A_TIME).map(|_| Flags::default()).collect());
            }
            unused.split_off_first().expect("there are more")
        };
        let set_at = |site: Site<Self>, flag: &'static AtomicBool| {
            if !flag.load(Relaxed) {
                site.call(flag, |flag| flag.store(true, Relaxed));
            }
        };
        for block in trace.blocks() {
            let Range { start, end } = block.range();
            let flags = *flags.entry((start, end)).or_insert_with(&mut new);
            if block.instructions().len() > 1 {
                set_at(block.before(), &flags.has_started);
            }
            set_at(block.last().before(), &flags.has_ended);
        }
    }

    fn signal(&self, thread: &mut Thread<Self>, signal: &Signal) -> Delivery {
        self.note_interruption(thread.rip(), aborts_instruction(signal, thread.rip()));
        Delivery::Deliver
    }

    /// The end of the process stops its other threads anywhere.
    fn thread_end(&self, thread: &mut StoppedThread, (): (), _: Exit) {
        self.note_interruption(thread.rip(), false);
    }

    fn exec(&self, exec: &mut Exec) {
        self.destination.limit_following(exec);
    }

    fn save(&self) -> Vec<u8> {
        pack(&(self.destination.plan(), self.collect(), &*lock(&self.scope.matched)))
    }

    fn restore(&self, saved: &[u8]) {
        let (plan, earlier, matched): (Plan, _, Matched) = unpack(saved);
        self.destination.restore(plan);
        lock(&self.progress).unloaded = earlier;
        *lock(&self.scope.matched) = matched;
    }

    fn finish(&self, report: &mut Report) -> io::Result<()> {
        let Some(path) = self.destination.path() else { return Ok(()) };
        let coverage = self.collect();
        coverage.write_summary(report)?;
        self.scope.write_unmatched(report)?;
        write_whole(&path, |out| match self.format {
            Format::Lcov => coverage.write_lcov(out),
            Format::Drcov => coverage.write_drcov(out),
        })?;
        if self.format == Format::Lcov && !coverage.has_lines() {
            writeln!(report, "No image has source lines: compile with -g, or use --format drcov.")?;
        }
        writeln!(report, "Wrote {}", path.display())
    }
}
