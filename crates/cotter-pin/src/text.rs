//! Numbers to and from text.

use crate::ffi::{Text, lock};
use crate::messages::{PIN_LOG, fail};

/// Reads a decimal or hexadecimal number that fits in `bits`, with a sign or without.
fn integer(text: &str, bits: u32) -> Option<u64> {
    let trimmed = text.trim();
    let unsigned = trimmed.strip_prefix(['-', '+']).unwrap_or(trimmed);
    let hexadecimal = unsigned.strip_prefix("0x").or(unsigned.strip_prefix("0X"));
    let (digits, radix) = hexadecimal.map_or((unsigned, 10), |digits| (digits, 16));
    let value = u64::from_str_radix(digits, radix).ok()?;
    let is_valid = !digits.starts_with('+') && u128::from(value) >> bits == 0;
    is_valid.then(|| if trimmed.starts_with('-') { value.wrapping_neg() } else { value })
}

/// For the value of a switch.
pub fn parse_integer(text: &str, bits: u32) -> u64 {
    integer(text, bits).unwrap_or_else(|| {
        fail!("Error in string conversion: {text:?} is not an integer of {bits} bits")
    })
}

pub fn parse_flag(text: &str) -> Option<bool> {
    match text {
        "1" | "true" => Some(true),
        "0" | "false" => Some(false),
        _ => None,
    }
}

pub extern "C" fn cotter_parse_integer(text: Text, bits: u32) -> u64 {
    if text.get().is_empty() { 0 } else { parse_integer(&text.string(), bits) }
}

/// For `Uint64FromString` and its kin. Scripts expect Pin's very words, so the rest goes to the log.
pub extern "C" fn cotter_convert_integer(text: Text, bits: u32) -> u64 {
    let text = text.string();
    integer(&text, bits).or(text.is_empty().then_some(0)).unwrap_or_else(|| {
        lock(&PIN_LOG).write(format!("{text:?} is not an integer of {bits} bits\n").as_bytes());
        fail!("Error in string conversion function")
    })
}

pub extern "C" fn cotter_parse_flag(text: Text) -> bool {
    parse_flag(&text.string()).unwrap_or_else(|| parse_integer(&text.string(), 64) != 0)
}

pub extern "C" fn cotter_parse_float(text: Text) -> f64 {
    let text = text.string();
    text.trim()
        .parse()
        .unwrap_or_else(|_| fail!("Non-numeric string {text:?} where a number is expected"))
}

pub extern "C" fn cotter_format_float(value: f64, precision: u32) -> Text {
    Text::temporary(format!("{value:.*}", precision.min(u16::MAX.into()) as usize).to_lowercase())
}

pub extern "C" fn cotter_format_integer(
    value: u64,
    is_signed: bool,
    radix: u32,
    is_grouped: bool,
) -> Text {
    let mut text = match radix {
        16 => format!("{value:x}"),
        _ if is_signed => (value as i64).to_string(),
        _ => value.to_string(),
    };
    if is_grouped {
        let first = usize::from(text.starts_with('-'));
        (first + 1..text.len()).rev().skip(2).step_by(3).for_each(|at| text.insert(at, ','));
    }
    Text::temporary(text)
}

/// Breaks lines at spaces, so that they are from `minimum` to `maximum` long where they can be.
pub extern "C" fn cotter_reformat(text: Text, prefix: Text, minimum: u32, maximum: u32) -> Text {
    let mut lines: Vec<String> = Vec::new();
    for word in text.string().split_whitespace() {
        match lines.last_mut() {
            Some(line)
                if line.len() < minimum as usize || line.len() + word.len() < maximum as usize =>
            {
                *line += &format!(" {word}");
            }
            _ => lines.push(prefix.string() + word),
        }
    }
    Text::temporary(lines.join("\n") + "\n")
}
