//! Calls and returns, in each of the formats.

use cotter::image::demangle;
use cotter_profile::{pcprofile, printable};

use super::{Progress, Tables};
use crate::flow::{Arrival, Observer, Symbols};

/// Deeper calls are indented no further, so that a file does not grow with the square of the depth.
const DEEPEST_INDENT: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// An indented tree
    #[default]
    Text,
    /// JSON for Perfetto and chrome://tracing; a microsecond is an instruction
    Chrome,
    /// What glibc's libpcprofile writes
    Pcprofile,
}

impl Format {
    /// What makes the start of a file. Each process calls it for itself.
    pub fn header(self) -> fn() -> Vec<u8> {
        match self {
            Self::Text => || b"#thread instructions  function\n".into(),
            Self::Pcprofile => || pcprofile::HEADER.into(),
            Self::Chrome => || {
                let (pid, name) =
                    (std::process::id(), r#""name":"process_name","args":{"name":"cotter"}"#);
                format!("[{{\"ph\":\"M\",\"pid\":{pid},{name}}}").into()
            },
        }
    }

    pub fn footer(self) -> &'static str {
        if self == Self::Chrome { "\n]\n" } else { "" }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Token {
    function: u32,
    return_address: u64,
    is_shown: bool,
}

#[derive(Default)]
pub(super) struct Writer {
    pub pid: u32,
    pub tid: u32,
    pub depth: usize,
    /// The time of the latest transfer, and the calls since the last write.
    pub progress: Progress,
    /// Whether the last line is a call, which becomes a leaf if its return is next.
    pub is_open: bool,
    pub bytes: Vec<u8>,
}

pub(super) struct Printer<'a> {
    pub format: Format,
    pub symbols: &'a Symbols,
    pub tables: &'a mut Tables,
    pub writer: &'a mut Writer,
}

/// Appends a number, aligned to the right. `write!` would take most of a trace's time.
fn push_number(bytes: &mut Vec<u8>, number: u64, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number);
    push_spaces(bytes, width.saturating_sub(digits.len()));
    bytes.extend(digits.as_bytes());
}

fn push_spaces(bytes: &mut Vec<u8>, count: usize) {
    bytes.resize(bytes.len() + count, b' ');
}

impl Printer<'_> {
    fn print(&mut self, token: Token, is_entry: bool) {
        let Writer { pid, tid, depth, progress: Progress { clock, .. }, is_open, bytes } =
            self.writer;
        if self.format == Format::Pcprofile {
            let start = self.symbols.starts[&token.function];
            return bytes.extend(pcprofile::record(start, token.return_address));
        }
        let name = self.tables.names.entry(token.function).or_insert_with(|| {
            let name =
                demangle(&self.symbols.tables.profile().functions[token.function as usize].name);
            match self.format {
                Format::Chrome => serde_json::Value::from(name).to_string(),
                _ => printable(&name).into(),
            }
        });
        let (name, tid) = (name.as_bytes(), u64::from(*tid));
        if self.format == Format::Chrome {
            bytes.extend(if is_entry { b",\n{\"ph\":\"B\"" } else { b",\n{\"ph\":\"E\"" });
            for (key, value) in
                [(r#","ts":"#, *clock), (r#","pid":"#, u64::from(*pid)), (r#","tid":"#, tid)]
            {
                bytes.extend(key.as_bytes());
                push_number(bytes, value, 0);
            }
            return [br#","name":"#, name, b"}"].into_iter().for_each(|it| bytes.extend(it));
        }
        if std::mem::replace(is_open, is_entry) && !is_entry {
            bytes.truncate(bytes.len() - " {\n".len());
            return bytes.push(b'\n');
        }
        push_number(bytes, tid, 7);
        bytes.push(b' ');
        push_number(bytes, *clock, 12);
        push_spaces(bytes, 2 + 2 * (*depth).min(DEEPEST_INDENT));
        let parts: [&[u8]; 3] = if is_entry { [b"", name, b" {\n"] } else { [b"} ", name, b"\n"] };
        parts.into_iter().for_each(|it| bytes.extend(it));
    }
}

impl Observer for Printer<'_> {
    type Token = Token;

    fn enter(&mut self, caller: Option<Token>, arrival: Arrival) -> Token {
        let function = arrival.function;
        let own = arrival.site.and_then(|site| self.tables.sites[site as usize].return_address);
        let return_address = own.or(caller.map(|it| it.return_address)).unwrap_or(0);
        let is_shown = arrival.is_watched && !self.symbols.stubs.contains(&function);
        let token = Token { function, return_address, is_shown };
        if is_shown {
            self.print(token, true);
            self.writer.depth += 1;
            self.writer.progress.calls += u64::from(arrival.is_call);
        }
        token
    }

    fn leave(&mut self, token: Token) {
        if token.is_shown {
            self.writer.depth -= 1;
            self.print(token, false);
        }
    }
}
