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

pub struct Output {
    stream: BufWriter<TcpStream>,
    filter: PidFilter,
    /// Whether gdbstub's next packet is dropped.
    is_muted: bool,
}

impl Connection for Output {
    type Error = io::Error;

    fn write(&mut self, byte: u8) -> io::Result<()> {
        if self.is_muted { Ok(()) } else { self.stream.write_all(&[self.filter.pass(byte)]) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.is_muted = false;
        self.stream.flush()
    }
}

impl Output {
    pub fn new(stream: TcpStream, filter: PidFilter) -> Self {
        Self { stream: BufWriter::new(stream), filter, is_muted: false }
    }

    fn send(&mut self, body: &str) -> io::Result<()> {
        write!(self.stream, "${body}#{:02x}", body.bytes().fold(0, u8::wrapping_add))
    }

    /// Has GDB print a line. gdbstub can send that packet only in answer to a command.
    pub fn print(&mut self, line: &str) -> io::Result<()> {
        let text = format!("{}\n", line.trim_end());
        self.send(&text.bytes().fold("O".into(), |body: String, byte| format!("{body}{byte:02x}")))
    }

    /// Says that no thread is left running, in place of the next stop.
    pub fn say_none_runs(&mut self) -> io::Result<()> {
        self.is_muted = true;
        self.send("N")
    }
}
