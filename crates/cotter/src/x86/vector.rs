//! The x87, SSE and AVX registers, in a context and in a signal frame.

use std::arch::asm;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut, pod_read_unaligned};

use super::features::cpuid;
use super::guarded::transfer_vectors;

const X87_AND_SSE: u32 = 0b11;
/// x87, SSE, AVX and AVX-512: all that host code can change. The rest stay in the processor.
const HOST_COMPONENTS: u32 = 0b1110_0111;
const PROTECTION_KEYS: u32 = 1 << 9;
const TILE_DATA: u32 = 1 << 18;

const X87_ADDRESS: usize = 8;
const MXCSR: usize = 24;
const KERNEL_NOTE: usize = 464;
const HEADER: usize = 512;
const LEGACY_BYTES: usize = HEADER + 64;

const FRAME_MAGIC: u32 = 0x4650_5853;
const FRAME_END_MAGIC: u32 = 0x4650_5845;

pub(super) static DEFAULT_MXCSR: u32 = 0x1f80;
/// What a context holds.
pub(super) static SAVED_COMPONENTS: AtomicU32 = AtomicU32::new(0);
/// The kernel makes room for AMX tiles in signal frames only once a process has asked for them.
pub static TILES_PERMITTED: AtomicBool = AtomicBool::new(false);
/// The protection keys that a program, and each signal handler, starts with.
static INITIAL_KEYS: AtomicU32 = AtomicU32::new(0);

fn enabled_components() -> u32 {
    let low;
    // SAFETY: the engine has checked for XSAVE.
    unsafe { asm!("xgetbv", in("ecx") 0, out("eax") low, out("edx") _, options(nomem, nostack)) };
    low
}

pub fn initialize() {
    SAVED_COMPONENTS.store(enabled_components() & HOST_COMPONENTS, Relaxed);
    INITIAL_KEYS.store(swap_protection_keys(None), Relaxed);
}

/// Returns PKRU and sets it to `new`, on a machine that has it.
fn swap_protection_keys(new: Option<u32>) -> u32 {
    let mut old = 0;
    if enabled_components() & PROTECTION_KEYS != 0 {
        // SAFETY: the kernel has enabled protection keys, and the host's memory has the default one.
        unsafe {
            asm!("rdpkru", in("ecx") 0, out("eax") old, out("edx") _, options(nomem, nostack));
            asm!("wrpkru", in("eax") new.unwrap_or(old), in("ecx") 0, in("edx") 0, options(nostack));
        }
    }
    old
}

/// Lets `read` see memory that protection keys hide, such as execute-only code.
pub fn with_all_keys<T>(read: impl FnOnce() -> T) -> T {
    let keys = swap_protection_keys(Some(0));
    let result = read();
    swap_protection_keys(Some(keys));
    result
}

/// An XSAVE image of the standard form.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct VectorState([u8; 2688]);

/// Room for every component that a signal frame may hold.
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
        let last = (components & !(1 << 19)).ilog2();
        let [length, offset, ..] = cpuid(0xd, last);
        let size = if last < 2 { LEGACY_BYTES as u32 } else { offset + length };
        let components = components.into();
        Self { magic: FRAME_MAGIC, size_with_end_magic: size + 4, components, size, padding: 0 }
    }

    fn current() -> Self {
        static PLAIN: LazyLock<KernelNote> =
            LazyLock::new(|| KernelNote::for_components(enabled_components() & !TILE_DATA));
        static WITH_TILES: LazyLock<KernelNote> =
            LazyLock::new(|| KernelNote::for_components(enabled_components()));
        if TILES_PERMITTED.load(Relaxed) { *WITH_TILES } else { *PLAIN }
    }
}

/// The vector state in a signal frame.
pub struct FrameImage {
    lines: Vec<Line>,
    note: KernelNote,
}

impl FrameImage {
    fn empty() -> Self {
        let note = KernelNote::current();
        Self { lines: vec![Line::zeroed(); (note.size_with_end_magic as usize).div_ceil(64)], note }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.lines)[..self.note.size_with_end_magic as usize]
    }
}

impl VectorState {
    pub fn initial() -> Self {
        let mut state = Self::zeroed();
        state.0[MXCSR..][..4].copy_from_slice(&DEFAULT_MXCSR.to_le_bytes());
        state
    }

    /// The address of the last x87 instruction.
    pub fn x87_address(&mut self) -> Option<&mut u64> {
        let is_in_use = self.0[HEADER] & 1 != 0;
        is_in_use.then(|| bytemuck::from_bytes_mut(&mut self.0[X87_ADDRESS..][..8]))
    }

    /// Moves the state into an image for a frame, and leaves what a handler starts with.
    pub fn take_for_frame(&mut self) -> FrameImage {
        let mut image = FrameImage::empty();
        let (note, bytes) = (image.note, image.bytes());
        let saved = SAVED_COMPONENTS.load(Relaxed);
        // SAFETY: both images are aligned and large enough, and the processor wrote the first.
        unsafe {
            transfer_vectors(self.0.as_ptr(), saved, bytes.as_mut_ptr(), note.components as u32)
        };
        bytes[HEADER] |= X87_AND_SSE as u8;
        bytes[KERNEL_NOTE..][..size_of_val(&note)].copy_from_slice(bytes_of(&note));
        bytes[note.size as usize..].copy_from_slice(&FRAME_END_MAGIC.to_le_bytes());
        *self = Self::initial();
        swap_protection_keys(Some(INITIAL_KEYS.load(Relaxed)));
        image
    }

    /// Takes the state from a frame, as the kernel does. `read` fills a buffer from the frame.
    pub fn restore_from_frame(&mut self, read: impl Fn(&mut [u8]) -> Option<()>) -> Option<()> {
        let mut image = FrameImage::empty();
        let (ours, bytes) = (image.note, image.bytes());
        read(&mut bytes[..HEADER])?;
        let note: KernelNote = pod_read_unaligned(&bytes[KERNEL_NOTE..][..size_of::<KernelNote>()]);
        let size = note.size as usize;
        let is_extended = note.magic == FRAME_MAGIC
            && (LEGACY_BYTES..=ours.size.min(note.size_with_end_magic) as usize).contains(&size)
            && read(&mut bytes[..size + 4])
                .map(|()| bytes[size..size + 4] == FRAME_END_MAGIC.to_le_bytes())?;
        let present = match is_extended {
            true => pod_read_unaligned::<u64>(&bytes[HEADER..][..8]) & note.components,
            false => {
                bytes[HEADER..LEGACY_BYTES].fill(0);
                X87_AND_SSE.into()
            }
        };
        bytes[HEADER..][..8].copy_from_slice(&present.to_le_bytes());
        let (to, saved) = (bytes_of_mut(self).as_mut_ptr(), SAVED_COMPONENTS.load(Relaxed));
        // SAFETY: both images are aligned and large enough, and an invalid one only fails.
        unsafe { transfer_vectors(bytes.as_ptr(), ours.components as u32, to, saved) }.then_some(())
    }
}
