//! The vector state in a signal frame, which is an XSAVE image with the kernel's notes.

use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};

use super::features::cpuid;
use super::guarded;
use super::vector::{self, DEFAULT_X87_CONTROL, HEADER, VectorState, X87};
use super::x87_image::SavedX87;

const X87_AND_SSE: u32 = 0b11;
const TILE_DATA: u32 = 1 << 18;
const APX: u32 = 1 << 19;

const KERNEL_NOTE: usize = 464;
const LEGACY_BYTES: usize = HEADER + 64;
const MAGIC: u32 = 0x4650_5853;
const END_MAGIC: u32 = 0x4650_5845;

/// The kernel makes room for AMX tiles in signal frames only once a process has asked for them.
pub static TILES_PERMITTED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; 64]);

/// What the kernel writes in the bytes of an image that are left to software.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct KernelNote {
    magic: u32,
    size_with_end_magic: u32,
    components: u64,
    size: u32,
    padding: u32,
}

impl KernelNote {
    fn for_components(components: u32) -> Self {
        // Components lie in the order of their numbers, except that APX reuses the room of MPX.
        let last = (components & !APX).ilog2();
        let [length, offset, ..] = cpuid(0xd, last);
        let size = if last < 2 { LEGACY_BYTES as u32 } else { offset + length };
        Self {
            magic: MAGIC,
            size_with_end_magic: size + 4,
            components: components.into(),
            size,
            padding: 0,
        }
    }

    fn current() -> Self {
        static PLAIN: LazyLock<KernelNote> =
            LazyLock::new(|| KernelNote::for_components(vector::enabled_components() & !TILE_DATA));
        static WITH_TILES: LazyLock<KernelNote> =
            LazyLock::new(|| KernelNote::for_components(vector::enabled_components()));
        if TILES_PERMITTED.load(Relaxed) { *WITH_TILES } else { *PLAIN }
    }
}

pub struct FrameImage {
    lines: Vec<Line>,
    note: KernelNote,
}

impl FrameImage {
    fn empty() -> Self {
        let note = KernelNote::current();
        Self { lines: vec![Line::zeroed(); (note.size_with_end_magic as usize).div_ceil(64)], note }
    }

    pub fn size() -> usize {
        KernelNote::current().size_with_end_magic as usize
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.lines)[..self.note.size_with_end_magic as usize]
    }

    /// Also gives the processor the protection keys that a handler starts with.
    pub fn of(state: &mut VectorState) -> Self {
        let mut image = Self::empty();
        let (note, bytes) = (image.note, image.bytes());
        // SAFETY: the image is aligned, and large enough for these components.
        unsafe { guarded::vectors_to_image(state, bytes.as_mut_ptr(), note.components as u32) };
        bytes[HEADER] |= X87_AND_SSE as u8;
        bytes[KERNEL_NOTE..][..size_of_val(&note)].copy_from_slice(bytes_of(&note));
        bytes[note.size as usize..].copy_from_slice(&END_MAGIC.to_le_bytes());
        vector::reset_protection_keys();
        image
    }

    /// The older image that comes before this one in a 32-bit frame, and that its size then includes.
    pub fn with_x87_before(&mut self) -> SavedX87 {
        let size_with_end_magic = self.note.size_with_end_magic + size_of::<SavedX87>() as u32;
        let (note, bytes) = (KernelNote { size_with_end_magic, ..self.note }, self.bytes());
        bytes[KERNEL_NOTE..][..size_of_val(&note)].copy_from_slice(bytes_of(&note));
        SavedX87::of(bytes)
    }

    /// Takes the state from a frame, as the kernel does. `read` fills a buffer from the frame.
    pub fn restore(state: &mut VectorState, read: impl Fn(&mut [u8]) -> Option<()>) -> Option<()> {
        let mut image = Self::empty();
        let (ours, bytes) = (image.note, image.bytes());
        read(&mut bytes[..HEADER])?;
        let note: KernelNote = pod_read_unaligned(&bytes[KERNEL_NOTE..][..size_of::<KernelNote>()]);
        let size = note.size as usize;
        let is_extended = note.magic == MAGIC
            && (LEGACY_BYTES..=ours.size.min(note.size_with_end_magic) as usize).contains(&size)
            && read(&mut bytes[..size + 4])
                .map(|()| bytes[size..size + 4] == END_MAGIC.to_le_bytes())?;
        let mut present = match is_extended {
            true => pod_read_unaligned::<u64>(&bytes[HEADER..][..8]) & note.components,
            false => {
                bytes[HEADER..LEGACY_BYTES].fill(0);
                X87_AND_SSE.into()
            }
        };
        // An x87 unit that counts as in use makes each exit from the cache slower.
        if bytes[..2] == DEFAULT_X87_CONTROL.to_le_bytes()
            && bytes[2..24] == [0; 22]
            && bytes[32..160] == [0; 128]
        {
            present &= !u64::from(X87);
        }
        bytes[HEADER..][..8].copy_from_slice(&present.to_le_bytes());
        // SAFETY: the image is aligned and large enough, and an invalid one only fails.
        unsafe { guarded::vectors_from_image(state, bytes.as_ptr(), ours.components as u32) }
            .then_some(())
    }
}
