//! Prints each call of `malloc` and `free`.

use cotter::{Image, Listing, Tool, arg};

struct MallocTrace;

impl Tool for MallocTrace {
    type State = ();

    fn image_loaded(&self, image: &Image) {
        // Wrapping sees the result even if the function leaves by a tail call.
        if let Some(malloc) = image.routine_named("malloc") {
            Listing::<Self>::of(malloc).replace(|thread, malloc| {
                let size = thread.parameter(0);
                let block = malloc.forward(thread);
                eprintln!("malloc({size}) = {block:#x}");
                block
            });
        }
        if let Some(free) = image.routine_named("free") {
            let free = Listing::<Self>::of(free);
            free.entry().call(arg::Parameter(0), |block| eprintln!("free({block:#x})"));
        }
    }
}

fn main() -> std::process::ExitCode {
    cotter::main(MallocTrace)
}
