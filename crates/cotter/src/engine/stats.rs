//! `--stats` and `--perf-map`: what the engine did, for those who tune it or their tools.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::{Seat, engine};
use crate::linux::sys;
use crate::message::notice;

#[derive(Clone, Copy)]
pub enum Stat {
    Traces,
    TraceNanoseconds,
    Paths,
    PathNanoseconds,
    Instructions,
    CodeBytes,
    Flushes,
    Dropped,
    Links,
    LookupMisses,
    SystemCalls,
    FullCalls,
    Interruptions,
}

static COUNTS: [AtomicU64; Stat::Interruptions as usize + 1] = [const { AtomicU64::new(0) }; _];

impl Stat {
    #[inline]
    pub fn add(self, amount: usize) {
        if engine().settings.stats {
            COUNTS[self as usize].fetch_add(amount as u64, Relaxed);
        }
    }

    pub fn time<T>(self, work: impl FnOnce() -> T) -> T {
        let start = engine().settings.stats.then(Instant::now);
        let result = work();
        start.inspect(|start| self.add(start.elapsed().as_nanos() as usize));
        result
    }

    fn get(self) -> u64 {
        COUNTS[self as usize].load(Relaxed)
    }
}

/// Prints the figures since the last call or the start of the program.
pub fn print(program: &std::ffi::OsStr) {
    use Stat::*;
    if !engine().settings.stats {
        return;
    }
    let milliseconds = |stat: Stat| stat.get() as f64 / 1e6;
    let searches: u64 = Seat::all().iter().map(|seat| seat.searches()).sum();
    let lines = [
        format!("statistics for {} (pid {})", program.display(), sys::pid()),
        format!(
            "{} traces of {} instructions translated in {:.1} ms",
            Traces.get(),
            Instructions.get(),
            milliseconds(TraceNanoseconds)
        ),
        format!("{} hot paths translated in {:.1} ms", Paths.get(), milliseconds(PathNanoseconds)),
        format!(
            "{} KiB of code made, {} fragments dropped, {} flushes",
            CodeBytes.get() >> 10,
            Dropped.get(),
            Flushes.get()
        ),
        format!(
            "{} exits to link, {} for system calls, {} for full calls, {} for signals",
            Links.get(),
            SystemCalls.get(),
            FullCalls.get(),
            Interruptions.get()
        ),
        format!(
            "{searches} indirect branches missed their table, and {} left the cache",
            LookupMisses.get()
        ),
    ];
    notice!("{}", lines.join("\n    "));
    reset();
}

pub fn reset() {
    COUNTS.iter().for_each(|count| count.store(0, Relaxed));
}

/// Tells `perf` which of the guest's routines some cached code was made from.
pub(super) fn name_for_perf(code: [Range<u64>; 2], guest_address: u64, is_path: bool) {
    if !engine().settings.perf_map {
        return;
    }
    let image = crate::image_at(guest_address);
    let routine = image.as_ref().and_then(|image| image.routine_at(guest_address));
    let name = routine.map_or("generated code", |routine| routine.demangled()).escape_debug();
    let kinds = if is_path { [" (hot path)", " (beside a hot path)"] } else { ["", ""] };
    let parts = code.into_iter().zip(kinds);
    let lines: Vec<_> = parts
        .map(|(it, kind)| format!("{:x} {:x} {name}{kind}\n", it.start, it.end - it.start))
        .collect();
    // The name is the one that `perf` looks for. Anyone can write in that folder, so no link counts.
    use std::os::unix::fs::OpenOptionsExt;
    let mut options = File::options();
    options.create(true).append(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    let written = options
        .open(format!("/tmp/perf-{}.map", sys::pid()))
        .and_then(|mut file| file.write_all(lines.concat().as_bytes()));
    if let Err(error) = written {
        crate::message::fatal!("cannot write the map for perf: {error}");
    }
}
