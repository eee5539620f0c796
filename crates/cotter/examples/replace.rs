//! Replaces a routine with one that returns a constant: `replace --routine rand --with 4 -- ./game`.

use cotter::{Image, Listing, Tool};

#[derive(clap::Args)]
struct Replace {
    /// The routine to replace, in every image that has it
    #[arg(long)]
    routine: String,
    /// What it is to return
    #[arg(long, value_name = "NUMBER", allow_negative_numbers = true)]
    with: i64,
}

impl Tool for Replace {
    type State = ();

    fn image_loaded(&'static self, image: &Image) {
        if let Some(routine) = image.routine_named(&self.routine) {
            Listing::<Self>::of(routine).replace(|_, _| self.with as u64);
        }
    }
}

fn main() -> std::process::ExitCode {
    cotter::main_with(|replace: Replace| replace)
}
