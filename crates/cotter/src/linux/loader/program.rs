//! From a path to the ELF file that runs, through any scripts, with the kernel's checks.

use std::ffi::{CStr, CString};
use std::os::fd::{OwnedFd, RawFd};

use rustix::fs::{self, Access, AtFlags, FileType, Mode, OFlags, StatVfsMountFlags};
use rustix::io::Errno;
use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use super::{Executable, Refusal, binfmt_misc};
use crate::linux::{descriptors, sys};

/// The kernel tells formats apart by this many bytes.
const HEADER_BYTES: usize = 256;
const MAX_SCRIPT_DEPTH: usize = 5;

/// What a program is told about how it was started.
#[derive(Clone, Serialize, Deserialize)]
pub struct Command {
    /// `AT_EXECFN`.
    pub path: CString,
    /// `comm`, before it is cut to length.
    pub name: CString,
    pub arguments: Vec<CString>,
    pub environment: Vec<CString>,
    /// The path is that of a descriptor which the `exec` closes.
    pub path_is_lost: bool,
}

impl Command {
    pub fn new(path: CString, mut arguments: Vec<CString>, environment: Vec<CString>) -> Self {
        if arguments.is_empty() {
            arguments.push(CString::default());
        }
        Self { name: Self::file_name(&path), path, arguments, environment, path_is_lost: false }
    }

    pub fn file_name(path: &CStr) -> CString {
        let start = path.to_bytes().iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1);
        path[start..].to_owned()
    }
}

pub struct Program {
    pub executable: Executable,
    pub command: Command,
}

impl Program {
    /// The first three arguments are those of `execveat`.
    pub fn open(
        folder: RawFd,
        path: &CStr,
        flags: u64,
        mut command: Command,
    ) -> Result<Self, Refusal> {
        let mut file = open_for_exec(folder, path, flags)?;
        let mut current = command.path.clone();
        for depth in 0..=MAX_SCRIPT_DEPTH {
            let blame =
                |cause: Refusal| if depth == 0 { cause } else { cause.of_interpreter(&current) };
            let mut header = [0; HEADER_BYTES];
            rustix::io::pread(&file, &mut header, 0)?;
            let Some((interpreter, argument)) = parse_script(&header) else {
                return match Self::from_elf(file, command) {
                    Err(refusal)
                        if refusal.errno() == Some(Errno::NOEXEC)
                            && binfmt_misc::claims(current.as_bytes(), &header) =>
                    {
                        Err(Refusal::Registered)
                    }
                    result => result.map_err(blame),
                };
            };
            if command.path_is_lost {
                return Err(Errno::NOENT.into());
            }
            let start = [Some(interpreter.clone()), argument, Some(current)];
            command.arguments.splice(..1, start.into_iter().flatten());
            file = open_for_exec(libc::AT_FDCWD, &interpreter, 0)
                .map_err(|it| it.of_interpreter(&interpreter))?;
            current = interpreter;
        }
        Err(Errno::LOOP.into())
    }

    fn from_elf(file: OwnedFd, command: Command) -> Result<Self, Refusal> {
        let is_privileged = gains_privileges(&file)?;
        let executable = Executable::parse(file)?;
        executable.open_interpreter()?;
        if is_privileged { Err(Refusal::Privileged) } else { Ok(Self { executable, command }) }
    }
}

/// Opens a file for reading, if the kernel would execute it.
pub(super) fn open_for_exec(folder: RawFd, path: &CStr, flags: u64) -> Result<OwnedFd, Refusal> {
    let at = descriptors::borrow(folder);
    let is_folder = || {
        fs::statat(at, path, AtFlags::empty())
            .is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_dir())
    };
    // Since Linux 6.8 the kernel checks the file before the arguments, so a call with bad ones
    // gets its verdict on all that it alone can see, such as a writer or a security module.
    // SAFETY: the arguments cannot be read, so the call fails.
    match unsafe {
        sys::call(libc::SYS_execveat, &[folder as u64, path.as_ptr() as u64, 1, 1, flags])
    } {
        Err(Errno::ACCESS) if is_folder() => return Err(Refusal::Directory),
        Err(error) if error != Errno::FAULT => return Err(error.into()),
        _ => {}
    }
    let by_descriptor = CString::new(format!("/proc/self/fd/{folder}")).expect("it has no zero");
    let path = if path.is_empty() && flags & libc::AT_EMPTY_PATH as u64 != 0 {
        &by_descriptor
    } else {
        path
    };
    match FileType::from_raw_mode(fs::statat(at, path, AtFlags::empty())?.st_mode) {
        FileType::RegularFile => fs::accessat(at, path, Access::EXEC_OK, AtFlags::EACCESS)?,
        FileType::Directory => return Err(Refusal::Directory),
        _ => return Err(Errno::ACCESS.into()),
    }
    fs::openat(at, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
        .map_err(|error| if error == Errno::ACCESS { Refusal::Unreadable } else { error.into() })
}

fn gains_privileges(file: &OwnedFd) -> Result<bool, Errno> {
    let status = fs::fstat(file)?;
    let mode = Mode::from_raw_mode(status.st_mode);
    let would = (mode.contains(Mode::SUID) && status.st_uid != geteuid().as_raw())
        || (mode.contains(Mode::SGID | Mode::XGRP) && status.st_gid != getegid().as_raw())
        || (!geteuid().is_root()
            && fs::fgetxattr(file, "security.capability", &mut [0; 64]).is_ok());
    Ok(would
        && !fs::fstatvfs(file)?.f_flag.contains(StatVfsMountFlags::NOSUID)
        && !rustix::thread::no_new_privs()?)
}

/// The interpreter and its one argument, by the kernel's rules.
fn parse_script(header: &[u8; HEADER_BYTES]) -> Option<(CString, Option<CString>)> {
    let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
    let text = header.strip_prefix(b"#!")?;
    let newline = text.iter().position(|&byte| byte == b'\n');
    let line = &text[..newline.unwrap_or(text.len() - 1)];
    let line = &line[line.iter().position(|byte| !is_blank(byte))?..];
    let name_end = line.iter().position(|byte| is_blank(byte) || *byte == 0);
    // A name that may have been cut short is refused. An argument may be cut.
    let (name, rest) = line.split_at(name_end.or(newline.map(|_| line.len()))?);
    let rest = &rest[..rest.iter().rposition(|byte| !is_blank(byte)).map_or(0, |last| last + 1)];
    let argument = rest.first().filter(|byte| is_blank(byte)).map(|_| {
        let bytes = rest.iter().skip_while(|byte| is_blank(byte)).take_while(|&&byte| byte != 0);
        CString::new(bytes.copied().collect::<Vec<_>>()).expect("it ends at its first zero")
    });
    Some((CString::new(name).ok()?, argument))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Option<(String, Option<String>)> {
        let mut header = [0; HEADER_BYTES];
        let length = text.len().min(HEADER_BYTES);
        header[..length].copy_from_slice(&text.as_bytes()[..length]);
        let text = |it: CString| it.into_string().unwrap();
        parse_script(&header).map(|(name, argument)| (text(name), argument.map(text)))
    }

    #[test]
    fn the_rest_of_the_line_is_one_argument() {
        assert_eq!(
            parse("#! /bin/sh\t-e  -u \nx"),
            Some(("/bin/sh".into(), Some("-e  -u".into())))
        );
        assert_eq!(parse("#!/bin/sh \n"), Some(("/bin/sh".into(), None)));
        assert_eq!(parse("#!/bin/sh"), Some(("/bin/sh".into(), None)));
    }

    #[test]
    fn a_carriage_return_is_part_of_the_name() {
        assert_eq!(parse("#!/bin/sh\r\n"), Some(("/bin/sh\r".into(), None)));
    }

    #[test]
    fn a_missing_or_overlong_name_is_no_script() {
        assert_eq!(parse("#! \n"), None);
        assert_eq!(parse(&format!("#!/{}", "x".repeat(300))), None);
    }
}
