//! The command-line options that all tools share.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};

use crate::Format;

const DEFAULT_HOT_THRESHOLD: i32 = 10_000;

/// What to run, and how.
#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Observe only the first program: no reports from children, and `exec` runs natively
    #[arg(long)]
    pub no_follow: bool,

    /// The most memory for translated code, such as 512K, 64M or 1G
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = parse_cache_size)]
    pub cache_size: usize,

    /// Make a full call of each of the tool's routines, instead of compiling it into the trace
    #[arg(long)]
    pub no_inline: bool,

    /// Say what was inlined of each of the tool's routines, and what forces a full call
    #[arg(long)]
    pub explain: bool,

    /// How often a trace runs before it is translated again as part of a hot path; 0 for never
    #[arg(long, value_name = "N", default_value_t = DEFAULT_HOT_THRESHOLD, value_parser = clap::value_parser!(i32).range(0..))]
    pub hot_threshold: i32,

    /// Say how much was translated, how long that took, and why the code cache was left
    #[arg(long)]
    pub stats: bool,

    /// Write /tmp/perf-PID.map, with which `perf report` names cached code after the program's routines
    #[arg(long)]
    pub perf_map: bool,

    /// Set a variable for the program alone
    #[arg(long, value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(check_variable))]
    pub env: Vec<OsString>,

    /// Observe the running process PID, until Ctrl-C or its end, and then let it go on natively
    #[arg(long, value_name = "PID", conflicts_with_all = ["command", "env"], value_parser = clap::value_parser!(u32).range(1..))]
    pub pid: Option<u32>,

    /// With --pid, let the process go after this time, such as 0.5s or 2m
    #[arg(long, value_name = "TIME", requires = "pid", conflicts_with = "command", value_parser = humantime::parse_duration)]
    pub duration: Option<Duration>,

    /// With [`Self::pid`], the call returns as soon as the process has been taken over. The tool stays
    /// as if it had launched the program: with the program's output, and through `fork` and `exec`.
    #[arg(skip)]
    pub stays: bool,

    /// Wait for GDB at this port of the loopback address, or at ADDRESS:PORT; 0 picks a free port
    #[arg(long, value_name = "PORT", value_parser = parse_address)]
    pub gdb: Option<SocketAddr>,

    /// With --gdb, let the program run until GDB connects
    #[arg(long, requires = "gdb")]
    pub no_wait: bool,

    /// With [`Self::gdb`], say on stderr how to connect.
    #[arg(skip = true)]
    pub announces_gdb: bool,

    /// With [`Self::gdb`], show GDB a target with no pid, as Pin does. It then has no symbols for the vDSO.
    #[arg(skip)]
    pub hides_pid_from_gdb: bool,

    /// The program, which is looked for on PATH, and its arguments
    #[arg(value_name = "PROGRAM", required_unless_present = "pid", trailing_var_arg = true)]
    pub(crate) command: Vec<OsString>,
}

/// Where a tool's report goes, and in what form. The default is text on stderr.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct ReportOptions {
    /// Write the report to FILE, in which %p is the pid, %h the host and %q{VAR} a variable
    ///
    /// Without %p, the first process writes FILE and its descendants FILE.PID.
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

impl Options {
    /// The default for [`Self::cache_size`].
    pub const DEFAULT_CACHE_SIZE: usize = 256 << 20;
    /// The values that [`Self::cache_size`] can have.
    pub const CACHE_SIZES: std::ops::RangeInclusive<usize> = 64 << 10..=16 << 30;

    /// The defaults for `command`: a program and its arguments. It is for a tool that reads its
    /// command line in its own way.
    ///
    /// # Panics
    /// If `command` is empty.
    pub fn new(command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let command: Vec<_> = command.into_iter().map(Into::into).collect();
        assert!(!command.is_empty(), "there is no program to run");
        Self::with_command(command)
    }

    /// The defaults for observing the running process `pid`.
    pub fn for_process(pid: u32) -> Self {
        Self { pid: Some(pid), ..Self::with_command(Vec::new()) }
    }

    fn with_command(command: Vec<OsString>) -> Self {
        Self {
            stays: false,
            gdb: None,
            announces_gdb: true,
            hides_pid_from_gdb: false,
            no_wait: false,
            pid: None,
            duration: None,
            no_follow: false,
            cache_size: Self::DEFAULT_CACHE_SIZE,
            hot_threshold: DEFAULT_HOT_THRESHOLD,
            stats: false,
            perf_map: false,
            no_inline: false,
            explain: false,
            env: Vec::new(),
            command,
        }
    }

    /// The program and its arguments. There are none with [`Self::pid`].
    pub fn command(&self) -> &[OsString] {
        &self.command
    }
}

/// Reads a number of bytes as users write it, such as `4096`, `32K`, `64 MB` or `1GiB`. K is 1024.
pub fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim();
    let (digits, unit) =
        text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim_start().to_ascii_uppercase().as_str() {
        "" => 0,
        "K" | "KB" | "KIB" => 10,
        "M" | "MB" | "MIB" => 20,
        "G" | "GB" | "GIB" => 30,
        _ => return None,
    };
    Some(digits.parse::<u64>().ok()?.saturating_mul(1 << shift))
}

fn parse_cache_size(text: &str) -> Result<usize, &'static str> {
    let size = parse_size(text).ok_or("expected a whole number with K, M or G after it")?;
    Some(size as usize)
        .filter(|it| Options::CACHE_SIZES.contains(it))
        .ok_or("the size must be from 64K to 16G")
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let on_loopback = text.parse().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback.or_else(|_| text.parse()).map_err(|_| "expected a port, or a numeric ADDRESS:PORT")
}

fn check_variable(setting: OsString) -> Result<OsString, &'static str> {
    match setting.as_encoded_bytes().iter().position(|&byte| byte == b'=') {
        Some(1..) => Ok(setting),
        _ => Err("expected NAME=VALUE"),
    }
}
