//! Counts the calls of `free` and the bytes that `malloc` hands out, in a program that runs natively.

use std::io::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cotter::probe::{Probe, ProbeTool, Probing};
use cotter::{Gpr, Image, Report};

#[derive(Default)]
struct Heap {
    bytes: AtomicU64,
    frees: AtomicU64,
}

impl ProbeTool for Heap {
    fn image_loaded(&'static self, image: &Image) {
        let (Some(malloc), Some(free)) =
            (image.routine_named("malloc"), image.routine_named("free"))
        else {
            return;
        };
        let outcome =
            Probe::of(free).before(|_| _ = self.frees.fetch_add(1, Relaxed)).and_then(|()| {
                Probe::of(malloc).after(|entry, returned| {
                    if returned[Gpr::Rax] != 0 {
                        self.bytes.fetch_add(entry.parameter(0), Relaxed);
                    }
                })
            });
        if let Err(refusal) = outcome {
            eprintln!("cannot probe {}: {refusal}", image.path().display());
        }
    }

    fn finish(&self, report: &mut Report) -> std::io::Result<()> {
        writeln!(report, "{:?} bytes allocated, {:?} calls of free", self.bytes, self.frees)
    }
}

fn main() -> std::process::ExitCode {
    cotter::main(Probing(Heap::default()))
}
