//! A percentage on a terminal. The usual crate for this needs libm, which each `exec` would then load.

use std::io::{self, IsTerminal, Read, Write};
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_millis(200);

/// Shows on stderr once the work has taken a while, and goes when it is dropped.
pub struct Progress {
    done: u64,
    /// Zero shows nothing.
    total: u64,
    drawn_at: Instant,
    is_shown: bool,
}

struct Reader<R>(Progress, R);

impl Progress {
    pub fn new(total: u64) -> Self {
        let total = if io::stderr().is_terminal() { total } else { 0 };
        Self { done: 0, total, drawn_at: Instant::now(), is_shown: false }
    }

    pub fn advance(&mut self, amount: u64) {
        self.done += amount;
        if self.total > 0 && self.drawn_at.elapsed() > INTERVAL {
            let _ = write!(io::stderr(), "\r{:3}%", 100 * self.done / self.total);
            (self.drawn_at, self.is_shown) = (Instant::now(), true);
        }
    }

    /// Advances by each byte that is read.
    pub fn of(self, input: impl Read) -> impl Read {
        Reader(self, input)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            let _ = write!(io::stderr(), "\r    \r");
        }
    }
}

impl<R: Read> Read for Reader<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.1.read(into).inspect(|&length| self.0.advance(length as u64))
    }
}
