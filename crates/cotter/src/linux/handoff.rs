//! Starting a fresh host for the next program, and telling it what it needs.
//!
//! The state travels in a memory file, so the guest's arguments and environment never affect the host.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use serde::{Deserialize, Serialize};

use super::descriptors::{self, Descriptors, Role};
use super::exec_call::ExecCall;
use super::limits::Limits;
use super::loader::Command;
use super::output::Output;
use super::seccomp::Policy;
use super::signal::SignalSet;
use crate::Format;

const VARIABLE: &str = "COTTER_HANDOFF";

/// What the user chose, and holds for every process of the run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    pub cache_size: usize,
    pub hot_threshold: i32,
    pub stats: bool,
    pub perf_map: bool,
    pub follow: bool,
    pub inlines: bool,
    pub explains: bool,
    pub debugger: Option<crate::debugger::Settings>,
    /// After an attach, the tool is as if it had launched the program.
    pub stays: bool,
    pub format: Format,
    pub output: Output,
    pub host_arguments: Vec<CString>,
    pub host_environment: Vec<CString>,
}

impl Settings {
    /// Those of the next program, which GDB does not follow into.
    pub fn with_host_arguments(&self, host_arguments: Vec<CString>) -> Self {
        Self { host_arguments, debugger: None, ..self.clone() }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Handoff {
    pub settings: Settings,
    pub command: Command,
    /// The ELF file to run.
    pub program: RawFd,
    pub descriptors: Descriptors,
    pub limits: Limits,
    pub seccomp: Policy,
    pub signal_mask: SignalSet,
    pub is_first: bool,
    pub counts: Vec<u64>,
    /// What the tool saved, if it spans `exec` and there has been one.
    pub saved: Option<Vec<u8>>,
}

impl Handoff {
    /// Writes the state to a file, which must stay open until the command has run.
    pub fn prepare(self) -> Result<(ExecCall, OwnedFd), Errno> {
        let mut file = File::from(memfd_create(c"cotter", MemfdFlags::empty())?);
        let bytes = postcard::to_stdvec(&self).expect("the state is plain data");
        file.write_all(&bytes)
            .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
        fcntl_setfd(descriptors::borrow(self.program), FdFlags::empty())?;
        let Settings { host_arguments, mut host_environment, .. } = self.settings;
        let variable = format!("{VARIABLE}={}", file.as_raw_fd());
        host_environment.insert(0, CString::new(variable).expect("it has no zero"));
        let host = self.descriptors.number(Role::Host).ok_or(Errno::NOENT)?;
        let flags = libc::AT_EMPTY_PATH as u64;
        let call = ExecCall::new(host, CString::default(), host_arguments, host_environment, flags);
        Ok((call, file.into()))
    }

    pub fn is_waiting() -> bool {
        std::env::var_os(VARIABLE).is_some()
    }

    /// The state that an earlier host left for this one, if there was one.
    pub fn receive() -> Option<Result<Self, String>> {
        Self::read(true)
    }

    /// The same, but it stays for `receive`.
    pub fn peek() -> Option<Result<Self, String>> {
        Self::read(false)
    }

    fn read(takes: bool) -> Option<Result<Self, String>> {
        let number = std::env::var(VARIABLE).ok()?;
        let read = || -> Result<Self, Box<dyn std::error::Error>> {
            let fd = number.parse()?;
            rustix::io::fcntl_getfd(descriptors::borrow(fd))?;
            let file = File::from(match takes {
                // SAFETY: it is open, and was left open for this purpose.
                true => unsafe { descriptors::own(fd) },
                false => descriptors::borrow(fd).try_clone_to_owned()?,
            });
            let mut bytes = vec![0; file.metadata()?.len() as usize];
            file.read_exact_at(&mut bytes, 0)?;
            Ok(postcard::from_bytes(&bytes)?)
        };
        Some(read().map_err(|error| format!("{VARIABLE} is set, but not by Cotter: {error}")))
    }
}

/// Whether a new host would find its libraries, which it might not after a `chroot`.
pub fn host_can_start() -> bool {
    let is_missing = |name: &CStr| {
        // A library that was loaded from memory is made afresh.
        name.to_bytes().starts_with(b"/")
            && !name.to_bytes().starts_with(b"/proc/")
            && rustix::fs::access(name, rustix::fs::Access::READ_OK).is_err()
    };
    super::host_memory::find_in_images(|image| is_missing(image.name).then_some(())).is_none()
}
