//! The vDSO of a 32-bit program. The kernel gives a process only one, and that is the host's.

use std::sync::OnceLock;

use libc::{MAP_ANONYMOUS, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};
use rustix::io::Errno;

use crate::engine::Space;
use crate::engine::regions::Region;
use crate::linux::mapping::PAGE;
use crate::linux::{images, memory, sys};

std::arch::global_asm!(include_str!("vdso_32.s"), options(raw));

unsafe extern "C" {
    safe static cotter_vdso_32: u8;
    safe static cotter_vdso_32_end: u8;
    safe static cotter_vdso__kernel_vsyscall: u8;
    safe static cotter_vdso__kernel_sigreturn: u8;
    safe static cotter_vdso__kernel_rt_sigreturn: u8;
    safe static cotter_vdso__vdso_clock_gettime: u8;
}

/// The guest's copy.
#[derive(Clone, Copy)]
pub struct Vdso {
    pub start: u64,
}

static MAPPED: OnceLock<Vdso> = OnceLock::new();

fn offset(label: &u8) -> u64 {
    sys::address_of(label) - sys::address_of(&cotter_vdso_32)
}

impl Vdso {
    pub(super) fn map(space: &mut Space) -> Result<Self, Errno> {
        let length = offset(&cotter_vdso_32_end);
        // SAFETY: the labels enclose constant bytes.
        let file =
            unsafe { std::slice::from_raw_parts(&raw const cotter_vdso_32, length as usize) };
        let size = length.next_multiple_of(PAGE);
        let start = sys::map_low(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS)?;
        memory::write_bytes(start, file)?;
        // SAFETY: the pages are new.
        unsafe { sys::call(libc::SYS_mprotect, &[start, size, (PROT_READ | PROT_EXEC) as u64]) }?;
        space.replace(start..start + size, Some(Region { executable: true, ..Region::default() }));
        images::note_vdso_file(file.to_vec(), start);
        Ok(*MAPPED.get_or_init(|| Self { start }))
    }

    /// `None` in a 64-bit program.
    pub fn get() -> Option<Self> {
        MAPPED.get().copied()
    }

    pub fn system_call(self) -> u64 {
        self.start + offset(&cotter_vdso__kernel_vsyscall)
    }

    /// What a signal's handler returns to, unless its action says.
    pub fn restorer(self, has_info: bool) -> u64 {
        let label = if has_info {
            &cotter_vdso__kernel_rt_sigreturn
        } else {
            &cotter_vdso__kernel_sigreturn
        };
        self.start + offset(label)
    }

    /// Whether `address` is in a function that the kernel's own vDSO would answer with no system call.
    pub fn answers_at(self, address: u64) -> bool {
        (offset(&cotter_vdso__vdso_clock_gettime)..offset(&cotter_vdso_32_end))
            .contains(&address.wrapping_sub(self.start))
    }
}
