//! The command-line options that all tools share.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};

use crate::Format;

const CACHE_SIZES: std::ops::RangeInclusive<usize> = 64 << 10..=16 << 30;

/// What to run, and how.
#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// Observe only the first program: no reports from children, and `exec` runs natively
    #[arg(long)]
    pub(crate) no_follow: bool,

    /// The most memory for translated code, such as 512K, 64M or 1G
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = parse_cache_size)]
    pub(crate) cache_size: usize,

    /// Set a variable for the program alone
    #[arg(long, value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(check_variable))]
    pub(crate) env: Vec<OsString>,

    /// The program, which is looked for on PATH, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    pub(crate) command: Vec<OsString>,
}

/// Where a tool's report goes, and in what form. The default is text on stderr.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct ReportOptions {
    /// Write the report to FILE, in which %p is the pid, %h the host and %q{VAR} a variable
    ///
    /// Without %p, the first process writes FILE and its descendants FILE.PID.
    #[arg(short, long, value_name = "FILE")]
    pub(crate) output: Option<PathBuf>,

    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    pub(crate) format: Format,
}

fn parse_cache_size(text: &str) -> Result<usize, &'static str> {
    let (digits, unit) =
        text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
    let expected = "expected a whole number with K, M or G after it";
    let shift = match unit.to_ascii_uppercase().as_str() {
        "" => 0,
        "K" | "KB" | "KIB" => 10,
        "M" | "MB" | "MIB" => 20,
        "G" | "GB" | "GIB" => 30,
        _ => return Err(expected),
    };
    let size = digits.parse::<usize>().map_err(|_| expected)?.saturating_mul(1 << shift);
    if CACHE_SIZES.contains(&size) { Ok(size) } else { Err("the size must be from 64K to 16G") }
}

fn check_variable(setting: OsString) -> Result<OsString, &'static str> {
    match setting.as_encoded_bytes().iter().position(|&byte| byte == b'=') {
        Some(1..) => Ok(setting),
        _ => Err("expected NAME=VALUE"),
    }
}
