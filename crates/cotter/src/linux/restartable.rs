//! Restartable sequences. The guest's rseq area is the one that the kernel knows.

use bytemuck::{Pod, Zeroable};
use cotter_x86::rseq::Section;

use super::{memory, sys};
use crate::engine::{Space, Thread, engine};

/// What glibc and librseq put before an abort handler.
pub const USUAL_SIGNATURE: u32 = 0x5305_3053;
/// The offset of `rseq_cs` in the area.
const CURRENT_SECTION: u64 = 8;
/// Real sections are a few instructions long.
const LONGEST_SECTION: u64 = 4096;

/// The kernel's `struct rseq_cs`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Descriptor {
    version: u32,
    flags: u32,
    start: u64,
    length: u64,
    abort: u64,
}

/// The section that the descriptor at `address` describes, if there is one, and if `is_signature`
/// accepts the word before its abort handler.
pub fn read_section(address: u64, is_signature: impl Fn(u32) -> bool) -> Option<Section> {
    let Descriptor { version, flags, start, length, abort } = memory::read(address).ok()?;
    let code = start..start.checked_add(length)?;
    if (version, flags) != (0, 0)
        || !(1..=LONGEST_SECTION).contains(&length)
        || code.contains(&abort)
    {
        return None;
    }
    let signature = memory::read(abort.checked_sub(4)?).ok()?;
    is_signature(signature).then_some(Section { code, abort, signature })
}

impl Thread {
    pub(super) fn set_rseq_area(&mut self, area: Option<u64>) {
        self.os.rseq_area = area;
        // With no area, a section never aborts.
        self.local.spare_rseq_field.set(1);
        let spare = sys::address_of(&self.local.spare_rseq_field);
        self.local.slots.rseq_field.set(area.map_or(spare, |area| area + CURRENT_SECTION));
    }

    /// The engine's work counts as preemption. This also keeps the kernel from reading a
    /// descriptor in a cache that has been freed.
    pub fn leave_restartable_sequence(&self) {
        if let Some(area) = self.os.rseq_area.filter(|_| Space::has_sections()) {
            // If the area is gone, the kernel is about to tell the guest.
            let _ = memory::write(area + CURRENT_SECTION, 0u64);
        }
    }

    /// A handler finds the thread at the abort address, never within a section.
    pub(super) fn abort_restartable_sequence(&mut self) {
        if self.os.rseq_area.is_some() && Space::has_sections() {
            let abort = engine().space().abort_address(self.context.rip);
            self.context.rip = abort.unwrap_or(self.context.rip);
        }
    }
}
