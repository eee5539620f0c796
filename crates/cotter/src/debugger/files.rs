//! Letting GDB read the program's files, which it needs for symbols and to find the vDSO.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use gdbstub::target::ext::host_io::*;

use super::target::{Program, copy_part, supports};

impl HostIo for Program {
    supports! {
        support_open HostIoOpenOps
        support_close HostIoCloseOps
        support_pread HostIoPreadOps
        support_readlink HostIoReadlinkOps
    }
}

impl HostIoOpen for Program {
    fn open(
        &mut self,
        name: &[u8],
        flags: HostIoOpenFlags,
        _: HostIoOpenMode,
    ) -> HostIoResult<u32, Self> {
        if flags != HostIoOpenFlags::O_RDONLY {
            return Err(HostIoError::Errno(HostIoErrno::EROFS));
        }
        let file = File::open(OsStr::from_bytes(name))?;
        let number = file.as_raw_fd() as u32;
        self.files.insert(number, file);
        Ok(number)
    }
}

impl HostIoClose for Program {
    fn close(&mut self, number: u32) -> HostIoResult<(), Self> {
        self.files.remove(&number).map(drop).ok_or(HostIoError::Errno(HostIoErrno::EBADF))
    }
}

impl HostIoPread for Program {
    fn pread(
        &mut self,
        number: u32,
        count: usize,
        offset: u64,
        into: &mut [u8],
    ) -> HostIoResult<usize, Self> {
        let file = self.files.get(&number).ok_or(HostIoError::Errno(HostIoErrno::EBADF))?;
        let count = count.min(into.len());
        Ok(file.read_at(&mut into[..count], offset)?)
    }
}

impl HostIoReadlink for Program {
    fn readlink(&mut self, name: &[u8], into: &mut [u8]) -> HostIoResult<usize, Self> {
        let target = std::fs::read_link(OsStr::from_bytes(name))?;
        Ok(copy_part(target.as_os_str().as_bytes(), 0, usize::MAX, into))
    }
}
