//! Flips one bit in the result of one call of a routine, as a particle strike might.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cotter::{Gpr, Image, Listing, Tool, arg};

#[derive(clap::Args)]
struct InjectFault {
    /// The routine whose result is damaged
    #[arg(long)]
    routine: String,
    /// Which of its returns, counting from 1
    #[arg(long, default_value_t = 1)]
    nth: u64,
    /// The bit to flip
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u8).range(..64))]
    bit: u8,
    #[arg(skip)]
    returns: AtomicU64,
}

impl Tool for InjectFault {
    type State = ();

    fn image_loaded(&'static self, image: &Image) {
        let Some(routine) = image.routine_named(&self.routine) else { return };
        for exit in Listing::<Self>::of(routine).exits() {
            exit.when((), |()| self.returns.fetch_add(1, Relaxed) + 1 == self.nth)
                .call(arg::Mut(Gpr::Rax), |result| *result ^= 1 << self.bit);
        }
    }
}

fn main() -> std::process::ExitCode {
    cotter::main_with(|fault: InjectFault| fault)
}
