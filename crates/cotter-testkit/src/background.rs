//! A command that runs while the test does other things.

use crate::process::{contents, exits_within, open_process, spawn_isolated};
use crate::{Finished, TIME_LIMIT};
use rustix::process::{Pid, Signal};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// Dropping it kills its process group.
pub struct Background {
    child: Child,
    outputs: [File; 2],
    start: Instant,
    is_reaped: bool,
}

impl Background {
    /// Its input is a pipe, which ends at [`Self::finish`].
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let outputs = [tempfile::tempfile()?, tempfile::tempfile()?];
        command
            .stdin(Stdio::piped())
            .stdout(outputs[0].try_clone()?)
            .stderr(outputs[1].try_clone()?);
        Ok(Self {
            child: spawn_isolated(command)?,
            outputs,
            start: Instant::now(),
            is_reaped: false,
        })
    }

    /// The id of its first process.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends that process a signal.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        Ok(rustix::process::kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Asks `look` again and again until it finds something, within [`TIME_LIMIT`].
    pub fn await_some<T>(&self, mut look: impl FnMut(&Self) -> Option<T>) -> io::Result<T> {
        let deadline = Instant::now() + TIME_LIMIT;
        while Instant::now() < deadline {
            if let Some(found) = look(self) {
                return Ok(found);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Err(io::Error::new(io::ErrorKind::TimedOut, format!("waited in vain: {}", self.output())))
    }

    /// The start of what it has written so far, to stdout and then to stderr.
    pub fn output(&self) -> String {
        let read = |file: &File| {
            let mut bytes = vec![0; 1 << 16];
            let length = file.read_at(&mut bytes, 0).unwrap_or(0);
            String::from_utf8_lossy(&bytes[..length]).into_owned()
        };
        self.outputs.iter().map(read).collect()
    }

    /// Waits until it has written a whole line with `text` in it, and returns the rest of that line.
    pub fn await_line(&self, text: &str) -> io::Result<String> {
        self.await_some(|it| Some(it.output().split_once(text)?.1.split_once('\n')?.0.to_owned()))
    }

    /// Ends its input, and waits for it within [`TIME_LIMIT`].
    pub fn finish(mut self) -> io::Result<Finished> {
        drop(self.child.stdin.take());
        let leader = Pid::from_child(&self.child);
        if !exits_within(&open_process(leader)?, TIME_LIMIT)? {
            return Err(io::Error::new(
                io::ErrorKind::TimedOut,
                format!("timed out: {}", self.output()),
            ));
        }
        let status = self.end()?;
        let [stdout, stderr] =
            self.outputs.each_ref().map(|file| file.try_clone().and_then(contents));
        let stderr = String::from_utf8_lossy(&stderr?).into_owned();
        let elapsed = self.start.elapsed();
        Ok(Finished { pid: self.pid(), status, stdout: stdout?, stderr, elapsed, peak_memory: 0 })
    }

    fn end(&mut self) -> io::Result<std::process::ExitStatus> {
        // Until the leader is reaped, the group's id cannot be reused.
        if !std::mem::replace(&mut self.is_reaped, true) {
            rustix::process::kill_process_group(Pid::from_child(&self.child), Signal::KILL)?;
        }
        self.child.wait()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.end();
    }
}
