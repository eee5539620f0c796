//! Driving a real GDB.

use crate::Background;
use std::io;
use std::process::Command;

/// Connects to where `server` says that it listens, and runs `commands`, which semicolons part.
pub fn gdb(server: &Background, commands: &str) -> io::Result<Background> {
    let connection = format!("target remote {}", server.await_line("target remote ")?);
    let all = ["set confirm off", &connection].into_iter().chain(commands.split(';'));
    Background::start(
        Command::new("gdb").args(["-nx", "-batch"]).args(all.flat_map(|it| ["-ex", it.trim()])),
    )
}

/// Panics unless `text` has each of `parts`, after the one before it.
#[track_caller]
pub fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else {
            panic!("no {part:?} in its place in:\n{text}")
        };
        rest = after;
    }
}
