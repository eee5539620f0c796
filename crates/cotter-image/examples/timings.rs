//! Prints how long each part of the given ELF files takes to read.

use std::time::Instant;

use cotter_image::{Error, Frame, Image};

fn timed(part: &str, count: impl FnOnce() -> usize) {
    let start = Instant::now();
    let count = count();
    println!("{:9.3} ms  {part}: {count}", start.elapsed().as_secs_f64() * 1e3);
}

fn main() -> Result<(), Error> {
    for path in std::env::args_os().skip(1) {
        println!("{}", path.display());
        timed("segments", || Image::open(&path).map_or(0, |image| image.segments().len()));
        let image = Image::open(&path)?;
        timed("symbols", || image.symbols().len());
        timed("routines", || image.routines().len());
        for name in ["malloc", "absent", "operator new"] {
            timed(name, || image.routine_named(name).iter().count());
        }
        let addresses = || image.routines().iter().map(|routine| routine.address());
        timed("unwinding steps", || {
            let frame = |pc| Frame { pc, registers: [Some(0x1000); 16], is_interrupted: true };
            addresses().filter_map(|pc| image.caller_of(&frame(pc), &mut Some)).count()
        });
        timed("first location", || addresses().find_map(|at| image.location(at)).iter().count());
        timed("lines", || image.lines().len());
    }
    Ok(())
}
