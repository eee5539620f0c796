//! The console, the two logs and the error file.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};
use std::time::Instant;

use crate::constants::*;
use crate::ffi::{Text, VaList, lock};

/// A file that is created when it is first written.
pub struct Log {
    path: Option<PathBuf>,
    file: Option<File>,
}

pub static PIN_LOG: Mutex<Log> = Mutex::new(Log::NOWHERE);
pub static TOOL_LOG: Mutex<Log> = Mutex::new(Log::NOWHERE);
pub static ERROR_FILE: Mutex<Log> = Mutex::new(Log::NOWHERE);
pub static START: LazyLock<Instant> = LazyLock::new(Instant::now);

impl Log {
    const NOWHERE: Self = Self { path: None, file: None };

    /// The path is resolved now, since the program may change its folder.
    pub fn name(&mut self, path: impl Into<PathBuf>, has_pid: bool) {
        let mut path = path.into().into_os_string();
        if has_pid {
            path.push(format!(".{}", std::process::id()));
        }
        *self = Self { path: std::path::absolute(path).ok(), file: None };
    }

    pub fn write(&mut self, text: &[u8]) {
        let Some(path) = &self.path else { return };
        let written = match &mut self.file {
            Some(file) => file.write_all(text),
            none => File::create(path).and_then(|file| none.insert(file).write_all(text)),
        };
        if let Err(error) = written {
            warn(&format!("cannot write {}: {error}", path.display()));
            *self = Self::NOWHERE;
        }
    }
}

/// Unlike `eprintln!`, this does not panic if stderr is full or closed.
pub fn warn(text: &str) {
    let _ = cotter::write_unnoticed(|| writeln!(std::io::stderr(), "cotter: {text}"));
}

pub fn console(text: &[u8]) {
    let mut out = std::io::stdout();
    // With nowhere to complain to, a failure has to pass.
    let _ = out.write_all(text).and_then(|()| out.flush());
}

/// Prints `text`, and logs it if there is a log.
pub fn announce(text: &str) {
    console(text.as_bytes());
    Some(lock(&PIN_LOG))
        .filter(|log| log.file.is_some())
        .into_iter()
        .for_each(|mut log| log.write(text.as_bytes()));
}

/// Returns whether there is an error file.
fn write_error(text: &str, kind: u32, is_fatal: bool, arguments: &[String]) -> bool {
    let escape = |text: &str| {
        let entities =
            [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&apos;")];
        entities.iter().fold(text.to_owned(), |text, (plain, entity)| text.replace(*plain, entity))
    };
    let arguments: String =
        arguments.iter().map(|it| format!("<arg>{}</arg>", escape(it))).collect();
    let severity = if is_fatal { "FATAL ERROR" } else { "ERROR" };
    let mut log = lock(&ERROR_FILE);
    let entry = format!(
        "<error><type>{kind}</type><severity>{severity}</severity><message>{}</message>{arguments}</error>\n",
        escape(text)
    );
    log.write(entry.as_bytes());
    log.path.is_some()
}

fn end(prefix: &str, text: &str, kind: u32, arguments: &[String]) -> ! {
    crate::attachment::decline(text.trim_end());
    let line = format!("{prefix}{}\n", text.trim_end());
    lock(&PIN_LOG).write(line.replacen(": ", ":  ", 1).as_bytes());
    Some(lock(&TOOL_LOG))
        .filter(|log| log.file.is_some())
        .into_iter()
        .for_each(|mut log| log.write(line.as_bytes()));
    if !write_error(text, kind, true, arguments) {
        console(line.as_bytes());
    }
    crate::process::PIN_ExitProcess(255)
}

/// Ends the process for a mistake of the tool's or the user's, in the way that scripts expect of Pin.
#[cold]
pub fn fail_with(text: std::fmt::Arguments) -> ! {
    end("E: ", &text.to_string(), PIN_ERR_TOOL, &[])
}

macro_rules! fail {
    ($($format:tt)*) => { $crate::messages::fail_with(format_args!($($format)*)) };
}
pub(crate) use fail;

/// Says what Pin would of a crash, since scripts look for that. Cotter's own report follows.
pub fn report_crash(crash: cotter::raw::Crash) {
    let mut text = match crash.is_stack_overflow {
        true => "C: Pin stack overflow: -thread_stack_size gives the tool more\n".into(),
        false => format!(
            "C: Tool (or Pin) caused signal {} at PC {:#x}\n",
            crash.signal, crash.code_address
        ),
    };
    if crash.is_inlined {
        text += "C: Location may be in in-lined analysis code, try re-running with '-inline 0' to debug it\n";
    }
    // The thread that has crashed may hold the lock.
    PIN_LOG.try_lock().into_iter().for_each(|mut log| log.write(text.as_bytes()));
    console(text.as_bytes());
}

pub extern "C" fn cotter_message(place: u32, text: Text) {
    if place != LOGTYPE_LOGFILE {
        console(text.get().to_bytes());
    }
    if place != LOGTYPE_CONSOLE {
        lock(&TOOL_LOG).write(text.get().to_bytes());
    }
}

pub extern "C" fn cotter_fail(prefix: Text, text: Text, kind: u32) -> ! {
    end(&prefix.string(), &text.string(), kind, &[])
}

pub extern "C" fn cotter_write_error(
    text: Text,
    kind: u32,
    severity: u32,
    count: i32,
    list: &mut VaList,
) {
    let arguments: Vec<_> = (0..count).map(|_| list.text().string()).collect();
    if severity == PIN_ERR_FATAL {
        end("E: ", &text.string(), kind, &arguments);
    }
    if !write_error(&text.string(), kind, false, &arguments) {
        console(format!("NFE: {}\n", text.string()).as_bytes());
    }
}

pub extern "C" fn MilliSecondsElapsed() -> u64 {
    START.elapsed().as_millis() as u64
}
