//! `/proc/self/exe`, which to the kernel is still the host's file in a launched program.

use std::ffi::{CStr, CString};
use std::sync::OnceLock;

use crate::engine::Process;
use crate::linux::descriptors::Role;
use crate::linux::sys;

static PROGRAM: OnceLock<CString> = OnceLock::new();

/// A launched program is about to run. Nothing keeps it from closing descriptors, so paths serve.
pub fn note_program(process: &Process) {
    let link = process.descriptors.number(Role::Program).map(|fd| format!("/proc/self/fd/{fd}"));
    link.and_then(|link| rustix::fs::readlink(link, []).ok()).map(|path| PROGRAM.set(path));
    drop([Role::Program, Role::Host].map(|role| process.descriptors.take(role)));
}

/// What `path` should lead to, if it is the process's link to its executable.
pub fn behind_link(path: &CStr) -> Option<&'static CStr> {
    let owner = path.to_str().ok()?.strip_prefix("/proc/")?.strip_suffix("/exe")?;
    let is_own = ["self", "thread-self"].contains(&owner) || owner.parse() == Ok(sys::pid());
    PROGRAM.get().filter(|_| is_own).map(CString::as_c_str)
}
