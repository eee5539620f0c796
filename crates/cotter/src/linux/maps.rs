//! A process's mappings, as `/proc` lists them.

use std::ffi::OsStr;
use std::fmt::Display;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::engine::regions::{FileId, Region};

pub struct Entry {
    pub range: Range<u64>,
    pub region: Region,
    /// Where it starts in its file.
    pub offset: u64,
    /// A path, a name such as `[stack]`, or nothing.
    pub name: PathBuf,
}

/// `process` is a pid, or `self`.
pub fn read(process: impl Display) -> std::io::Result<Vec<Entry>> {
    let text = std::fs::read(format!("/proc/{process}/maps"))?;
    Ok(text.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

fn parse(line: &[u8]) -> Option<Entry> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let pair = |text: &str, by| text.split_once(by).and_then(|(a, b)| hex(a).zip(hex(b)));
    let ((start, end), access, offset) = (pair(next()?, '-')?, next()?, hex(next()?)?);
    let ((major, minor), inode) = (pair(next()?, ':')?, next()?.parse().ok()?);
    let name = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start());
    let file: FileId = (libc::makedev(major as u32, minor as u32), inode);
    let region = Region {
        writable: access.contains('w'),
        executable: access.contains('x'),
        shared: access.contains('s'),
        is_stack: name == "[stack]",
        file: (inode != 0).then_some(file),
        file_is_writable: false,
    };
    Some(Entry { range: start..end, region, offset, name: name.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_spaces_and_bytes() {
        let entry = parse(b"7f00-8f00 r-xp 00026000 fe:01 42      /a b/\xff.so").unwrap();
        assert_eq!((entry.range, entry.offset), (0x7f00..0x8f00, 0x26000));
        assert_eq!(entry.name.as_os_str().as_bytes(), b"/a b/\xff.so");
        assert!(entry.region.executable && !entry.region.is_volatile());
        assert_eq!(parse(b"1000-2000 rw-p 00000000 00:00 0 ").unwrap().region.file, None);
    }
}
