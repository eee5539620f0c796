//! The bytes to and from GDB, for what gdbstub has no call for.

use std::io::{self, BufWriter, Write};
use std::net::TcpStream;

use gdbstub::conn::Connection;

/// Garbles the feature by which GDB learns the pid, which both sides then ignore.
#[derive(Clone, Copy)]
pub struct PidFilter {
    matched: usize,
}

impl PidFilter {
    const FEATURE: &[u8] = b"multiprocess";

    pub fn new(is_on: bool) -> Self {
        Self { matched: if is_on { 0 } else { Self::FEATURE.len() } }
    }

    /// Only the first packet in each direction is changed, and its checksum stays right.
    pub fn pass(&mut self, byte: u8) -> u8 {
        let Some(&expected) = Self::FEATURE.get(self.matched) else { return byte };
        self.matched = if byte == expected { self.matched + 1 } else { 0 };
        match Self::FEATURE.len() - self.matched {
            1 => byte + 1,
            0 => byte - 1,
            _ => byte,
        }
    }
}

pub struct Output(pub BufWriter<TcpStream>, pub PidFilter);

impl Connection for Output {
    type Error = io::Error;

    fn write(&mut self, byte: u8) -> io::Result<()> {
        self.0.write_all(&[self.1.pass(byte)])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Output {
    /// Has GDB print a line. gdbstub can send that packet only in answer to a command.
    pub fn print(&mut self, line: &str) -> io::Result<()> {
        let text = format!("{}\n", line.trim_end());
        let body: String = text.bytes().fold("O".into(), |body, byte| format!("{body}{byte:02x}"));
        write!(self.0, "${body}#{:02x}", body.bytes().fold(0, u8::wrapping_add))
    }
}
