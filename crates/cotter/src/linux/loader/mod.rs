//! Doing what `execve` does: finding the program, checking it, mapping it and building its stack.

mod binfmt_misc;
mod elf;
mod entry_32;
mod image;
mod program;
mod refusal;
mod stack;
mod vdso_32;

pub use elf::Executable;
pub use image::Image;
pub use program::{Command, Program};
pub use refusal::Refusal;
pub use stack::{Stack, can_move_break, move_break, note_vdso};
pub use vdso_32::Vdso;
