//! The arguments of an `execveat`, laid out for the kernel.

use std::ffi::CString;
use std::os::fd::RawFd;

use rustix::io::Errno;

use super::sys;

pub struct ExecCall {
    folder: RawFd,
    path: CString,
    /// The arguments and the environment, each with the pointers to its strings.
    arrays: [(Vec<u64>, Vec<CString>); 2],
    flags: u64,
}

impl ExecCall {
    pub fn new(
        folder: RawFd,
        path: CString,
        arguments: Vec<CString>,
        environment: Vec<CString>,
        flags: u64,
    ) -> Self {
        let arrays = [arguments, environment].map(|strings| {
            (strings.iter().map(|string| string.as_ptr() as u64).chain([0]).collect(), strings)
        });
        Self { folder, path, arrays, flags }
    }

    /// The call, to be made while this is alive. It allocates nothing.
    pub fn prepared(&self) -> impl FnOnce() -> Errno + use<> {
        let [arguments, environment] = self.arrays.each_ref().map(|array| array.0.as_ptr() as u64);
        let path = self.path.as_ptr() as u64;
        // A tracer, or a filter of the program's, expects the usual call.
        let (number, call) = match (self.folder, self.flags) {
            (libc::AT_FDCWD, 0) => (libc::SYS_execve, [path, arguments, environment, 0, 0]),
            (folder, flags) => {
                (libc::SYS_execveat, [folder as u64, path, arguments, environment, flags])
            }
        };
        // SAFETY: the kernel checks the pointers, and returns only if nothing has changed.
        move || unsafe { sys::call(number, &call) }.expect_err("a successful exec is gone")
    }
}
