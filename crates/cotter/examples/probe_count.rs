//! Counts the calls of one routine, in a program that runs natively.

use std::io::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cotter::probe::{Probe, ProbeTool, Probing};
use cotter::{Image, Report};

static CALLS: AtomicU64 = AtomicU64::new(0);

#[derive(clap::Args)]
struct Count {
    /// The routine whose calls to count
    #[arg(long)]
    routine: String,
}

impl ProbeTool for Count {
    fn image_loaded(&self, image: &Image) {
        let Some(routine) = image.routine_named(&self.routine) else { return };
        if let Err(refusal) = Probe::of(routine).before(|_| _ = CALLS.fetch_add(1, Relaxed)) {
            eprintln!("cannot probe {} in {}: {refusal}", self.routine, image.path().display());
        }
    }

    fn finish(&self, report: &mut Report) -> std::io::Result<()> {
        writeln!(report, "{CALLS:?} calls")
    }
}

fn main() -> std::process::ExitCode {
    cotter::main_with(Probing::<Count>)
}
