//! Asking whether the kernel has been taught a format, such as another architecture's.

use std::collections::HashMap;
use std::fs;

const FOLDER: &str = "/proc/sys/fs/binfmt_misc";

pub fn claims(path: &[u8], header: &[u8]) -> bool {
    let entries = fs::read_dir(FOLDER).into_iter().flatten().flatten();
    let mut rules = entries.filter_map(|entry| fs::read_to_string(entry.path()).ok());
    rules.any(|rule| matches(&rule, path, header).unwrap_or(false))
}

fn matches(rule: &str, path: &[u8], header: &[u8]) -> Option<bool> {
    let lines = rule.strip_prefix("enabled\n")?.lines();
    let fields: HashMap<_, _> = lines.filter_map(|line| line.split_once(' ')).collect();
    if let Some(extension) = fields.get("extension") {
        return Some(path.ends_with(extension.as_bytes()));
    }
    let byte =
        |hex: &str, index: usize| u8::from_str_radix(hex.get(2 * index..2 * index + 2)?, 16).ok();
    let (magic, offset) = (fields.get("magic")?, fields.get("offset")?.parse::<usize>().ok()?);
    Some((0..magic.len() / 2).all(|index| {
        let mask = fields.get("mask").and_then(|mask| byte(mask, index)).unwrap_or(0xff);
        let found = header.get(offset + index).copied().unwrap_or(0);
        byte(magic, index).is_some_and(|wanted| (wanted ^ found) & mask == 0)
    }))
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn magic_is_compared_under_its_mask() {
        let rule = "enabled\ninterpreter /bin/x\nflags: F\noffset 1\nmagic 4502\nmask fffe\n";
        assert_eq!(matches(rule, b"a", b"\x7fE\x03"), Some(true));
        assert_eq!(matches(rule, b"a", b"\x7fE\x04"), Some(false));
    }

    #[test]
    fn extensions_match_only_while_enabled() {
        let rule = "enabled\ninterpreter /bin/x\nflags: \nextension .jar\n";
        assert_eq!(matches(rule, b"a.jar", b""), Some(true));
        assert_eq!(matches(&rule.replace("enabled", "disabled"), b"a.jar", b""), None);
    }
}
