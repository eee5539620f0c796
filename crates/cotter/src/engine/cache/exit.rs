//! What is kept of a way out of a fragment. There are millions, so it is packed.

use cotter_x86::lower::ExitKind;
use cotter_x86::{Target, Version};

use super::ExitId;

#[derive(Clone, Copy)]
enum Tag {
    Jump,
    Branch,
    Call,
    Indirect,
    Stale,
    Abort,
    X87,
    Emulated,
}

/// Offsets are from its chunk's start.
#[repr(C, packed(4))]
pub(super) struct Exit {
    /// What its kind holds.
    value: u64,
    pub site: u32,
    pub stub: u32,
    /// The next in its target's list, or itself if it is not linked.
    pub next_incoming: ExitId,
    pub chunk: u16,
    version: Version,
    tag: Tag,
}

impl Exit {
    #[inline]
    pub fn new(id: ExitId, kind: ExitKind, chunk: u16, [site, stub]: [u32; 2]) -> Self {
        let none = Version::default();
        let (tag, value, version) = match kind {
            ExitKind::Jump(target) => (Tag::Jump, target.address, target.version),
            ExitKind::Branch(target) => (Tag::Branch, target.address, target.version),
            ExitKind::Call(target) => (Tag::Call, target.address, target.version),
            ExitKind::Indirect(change, version) => (Tag::Indirect, change as u64, version),
            ExitKind::Stale => (Tag::Stale, 0, none),
            ExitKind::Abort(restart) => (Tag::Abort, restart, none),
            ExitKind::X87 => (Tag::X87, 0, none),
            ExitKind::Emulated => (Tag::Emulated, 0, none),
        };
        Self { value, site, stub, next_incoming: id, chunk, version, tag }
    }

    #[inline]
    pub fn kind(&self) -> ExitKind {
        let target = Target { address: self.value, version: self.version };
        match self.tag {
            Tag::Jump => ExitKind::Jump(target),
            Tag::Branch => ExitKind::Branch(target),
            Tag::Call => ExitKind::Call(target),
            Tag::Indirect => ExitKind::Indirect(self.value as i32, self.version),
            Tag::Stale => ExitKind::Stale,
            Tag::Abort => ExitKind::Abort(self.value),
            Tag::X87 => ExitKind::X87,
            Tag::Emulated => ExitKind::Emulated,
        }
    }
}
