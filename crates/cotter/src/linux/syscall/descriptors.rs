//! Keeping the engine's descriptors out of the guest's sight and reach.

use libc::*;
use rustix::io::Errno;

use super::{Call, Outcome};
use crate::engine::{Thread, lock};
use crate::linux::{descriptors, memory};

/// Whether the call's first argument is a descriptor. These are the calls that a program would
/// probe, close or change one with.
#[allow(non_upper_case_globals)]
#[rustfmt::skip]
fn acts_on_descriptor(number: i64) -> bool {
    matches!(
        number,
        SYS_read | SYS_write | SYS_close | SYS_fstat | SYS_lseek | SYS_ioctl | SYS_pread64
            | SYS_pwrite64 | SYS_readv | SYS_writev | SYS_dup | SYS_dup2 | SYS_dup3 | SYS_fcntl
            | SYS_flock | SYS_fsync | SYS_ftruncate | SYS_fchmod | SYS_fchown | SYS_fstatfs
            | SYS_getsockopt | SYS_getsockname | SYS_getpeername | SYS_shutdown | SYS_newfstatat
            | SYS_statx
    )
}

impl Thread {
    pub(super) fn refuse_reserved_descriptor(&self, call: &Call) -> Result<(), Errno> {
        let is_reserved = acts_on_descriptor(call.number)
            && self.process.descriptors.is_reserved(call.arguments[0] as i32);
        if is_reserved { Err(Errno::BADF) } else { Ok(()) }
    }

    fn move_away_from(&self, fd: i32) {
        let mut limits = lock(&self.process.limits);
        let _room = limits.lift();
        self.process.descriptors.avoid(fd);
    }

    /// Moves on before the kernel has to skip a reserved number. Any result that looks like a
    /// descriptor is checked, which covers calls that are yet to be invented.
    #[allow(non_upper_case_globals)]
    pub(super) fn keep_distance(&self, call: &Call, result: u64) {
        let reserved = &self.process.descriptors;
        let candidate = match call.number {
            SYS_pipe | SYS_pipe2 | SYS_socketpair | SYS_recvmsg => reserved.sentinel(),
            _ => i32::try_from(result)
                .ok()
                .filter(|&fd| reserved.is_near(fd) && !reserved.is_reserved(fd)),
        };
        if let Some(fd) =
            candidate.filter(|&fd| rustix::io::fcntl_getfd(descriptors::borrow(fd)).is_ok())
        {
            self.move_away_from(fd);
        }
    }

    /// A call that asks for the descriptor `wanted`, or the first free one from there.
    pub(super) fn duplicate_onto(&mut self, call: &Call, wanted: i32) -> Outcome {
        if self.process.descriptors.is_reserved(wanted) {
            self.move_away_from(wanted);
        }
        if call.number != SYS_fcntl && self.process.descriptors.is_reserved(wanted) {
            return Err(Errno::MFILE.into());
        }
        self.forward(call)
    }

    pub(super) fn close_range(&mut self, call: &Call) -> Outcome {
        let [first, last, ..] = call.arguments.map(|it| it as u32);
        let Some(pieces) = self.process.descriptors.around_reserved(first, last) else {
            return self.forward(call);
        };
        for [first, last] in pieces {
            call.with(0, first).with(1, last).make_now()?;
        }
        Ok(0)
    }

    /// `getdents`, less the reserved descriptors in a listing of `/proc/self/fd` or `fdinfo`.
    pub(super) fn list_directory(&mut self, call: &Call) -> Outcome {
        let (length_offset, name_offset) = match call.number == SYS_getdents64 {
            true => (16, 19),
            false => (2 * call.pointer_size(), 2 * call.pointer_size() + 2),
        };
        let size = self.forward(call)? as usize;
        if size == 0 || !is_own_descriptor_folder(call.arguments[0] as i32) {
            return Ok(size as u64);
        }
        let mut listing = vec![0; size];
        memory::read_bytes(call.arguments[1], &mut listing)?;
        let (mut kept, mut rest) = (Vec::new(), &listing[..]);
        while let Some(&[low, high]) = rest.get(length_offset..length_offset + 2) {
            let length = usize::from(u16::from_le_bytes([low, high])).max(name_offset);
            let Some((entry, after)) = rest.split_at_checked(length) else { break };
            let name =
                std::ffi::CStr::from_bytes_until_nul(&entry[name_offset..]).unwrap_or_default();
            let number = name.to_string_lossy().parse();
            if !number.is_ok_and(|fd| self.process.descriptors.is_reserved(fd)) {
                kept.extend_from_slice(entry);
            }
            rest = after;
        }
        if kept.is_empty() {
            return self.list_directory(call);
        }
        memory::write_bytes(call.arguments[1], &kept)?;
        Ok(kept.len() as u64)
    }
}

/// The last component of what `fd` is open on, if that is in this process's folder in `/proc`.
pub(super) fn own_proc_entry(fd: i32) -> Option<std::ffi::OsString> {
    rustix::fs::fstatfs(descriptors::borrow(fd))
        .ok()
        .filter(|it| it.f_type == rustix::fs::PROC_SUPER_MAGIC)?;
    let path = std::fs::read_link(format!("/proc/self/fd/{fd}")).ok()?;
    let own = std::path::Path::new("/proc").join(std::fs::read_link("/proc/self").ok()?);
    Some(path.strip_prefix(own).ok()?.file_name()?.to_owned())
}

fn is_own_descriptor_folder(fd: i32) -> bool {
    own_proc_entry(fd).is_some_and(|name| name == "fd" || name == "fdinfo")
}
