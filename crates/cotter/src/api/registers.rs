//! Reading and changing a thread's registers.

use std::sync::OnceLock;

use cotter_x86::Gpr::{self, *};
use cotter_x86::Machine;

use crate::linux::memory;
use crate::x86::vector::{self, X87_BYTES};
use crate::x86::{architecture, features, flag, is_32_bit};
use crate::{Address, Decoded, Element, MemoryOperand, Registers, SegmentRegister};

/// Those that take a function's first arguments. The rest are on the stack.
pub(super) fn argument_registers() -> &'static [Gpr] {
    if is_32_bit() { &[] } else { &[Rdi, Rsi, Rdx, Rcx, R8, R9] }
}

pub(super) fn system_call_registers(is_32_bit: bool) -> [Gpr; 6] {
    if is_32_bit { [Rbx, Rcx, Rdx, Rsi, Rdi, Rbp] } else { [Rdi, Rsi, Rdx, R10, R8, R9] }
}
/// The bits of MXCSR that every processor has.
const MXCSR_BITS: u32 = 0xffff;
const MAX_FRAMES: usize = 1024;

impl Registers {
    /// The address of the next instruction to run.
    #[inline]
    pub fn rip(&self) -> u64 {
        self.rip
    }

    /// Makes the thread go on at `address`. If that is where it is, the instruction simply runs;
    /// [`Thread::resume_at`](crate::Thread::resume_at) starts it afresh.
    pub fn set_rip(&mut self, address: u64) {
        self.rip = address;
    }

    /// RFLAGS.
    pub fn flags(&self) -> u64 {
        self.flags
    }

    /// Sets those flags that a program can set.
    pub fn set_flags(&mut self, flags: u64) {
        self.flags = self.flags & !flag::EDITABLE | flags & flag::EDITABLE;
    }

    /// The selector in a segment register of a 32-bit program's. For a 64-bit one it is zero.
    pub fn selector(&self, segment: SegmentRegister) -> u16 {
        self.selectors[segment as usize]
    }

    /// The FS base, which points at a 64-bit thread's TLS.
    pub fn fs_base(&self) -> u64 {
        self.fs_base
    }

    /// The GS base, which points at a 32-bit thread's TLS.
    pub fn gs_base(&self) -> u64 {
        self.gs_base
    }

    /// Sets the FS and GS bases.
    ///
    /// # Panics
    /// If the processor would refuse one as an address.
    #[track_caller]
    pub fn set_segment_bases(&mut self, fs: u64, gs: u64) {
        assert!(
            features::is_canonical(fs) && features::is_canonical(gs),
            "a segment's base must be canonical"
        );
        (self.fs_base, self.gs_base) = (fs, gs);
    }

    /// The ZMM register with this number, below 32. Its first bytes are the XMM and YMM register.
    pub fn vector(&self, number: usize) -> &[u8; 64] {
        &self.vectors.registers[number]
    }

    /// Sets the first bytes, up to 64, of a vector register.
    pub fn set_vector(&mut self, number: usize, bytes: &[u8]) {
        self.vectors.set_register(number, bytes);
    }

    /// The AVX-512 mask with this number, below 8.
    pub fn mask(&self, number: usize) -> u64 {
        self.vectors.masks[number]
    }

    /// Sets an AVX-512 mask.
    pub fn set_mask(&mut self, number: usize, value: u64) {
        self.vectors.masks[number] = value;
    }

    /// MXCSR.
    pub fn mxcsr(&self) -> u32 {
        self.vectors.mxcsr
    }

    /// Sets MXCSR, less any reserved bits.
    pub fn set_mxcsr(&mut self, value: u32) {
        self.vectors.mxcsr = value & MXCSR_BITS;
    }

    /// The x87 unit, as the first bytes that `fxsave64` writes. Those of MXCSR mean nothing.
    pub fn x87(&self) -> [u8; X87_BYTES] {
        self.vectors.x87()
    }

    /// Sets the x87 unit.
    pub fn set_x87(&mut self, image: &[u8; X87_BYTES]) {
        self.vectors.set_x87(image);
    }

    /// At a function's first instruction, its integer or pointer parameter with this index. One that
    /// should be on the stack and is not there reads as zero. A 32-bit program has all on the stack,
    /// where a 64-bit integer takes two indices.
    pub fn parameter(&self, index: usize) -> u64 {
        let Some(position) = index.checked_sub(argument_registers().len()) else {
            return self[argument_registers()[index]];
        };
        let distance = architecture().word_size() * (position + 1);
        memory::read_word(self[Rsp].wrapping_add(distance as u64)).unwrap_or(0)
    }

    /// The value of an address, just before its instruction.
    pub fn evaluate(&self, address: Address) -> u64 {
        address.evaluate(&View(self))
    }

    /// The parts of a memory operand, just before its instruction.
    pub fn elements(&self, instruction: &Decoded, operand: &MemoryOperand) -> Vec<Element> {
        instruction.elements(operand, &View(self))
    }

    /// RIP, and then the return addresses of the calls that lead there, as far as the images'
    /// unwinding rules tell and up to 1024.
    pub fn backtrace(&self) -> Vec<u64> {
        let in_dwarf_order = if is_32_bit() {
            Gpr::ALL
        } else {
            [Rax, Rdx, Rcx, Rbx, Rsi, Rdi, Rbp, Rsp, R8, R9, R10, R11, R12, R13, R14, R15]
        };
        let first = cotter_image::Frame {
            pc: self.rip,
            registers: in_dwarf_order.map(|it| Some(self[it])),
            is_interrupted: true,
        };
        let frames = std::iter::successors(Some(first), |frame| {
            let image = crate::image_at(frame.pc.wrapping_sub((!frame.is_interrupted).into()))?;
            image.caller_of(frame, &mut |address| memory::read_word(address).ok())
        });
        frames.map(|frame| frame.pc).take(MAX_FRAMES).collect()
    }
}

struct View<'a>(&'a Registers);

impl Machine for View<'_> {
    fn gpr(&self, register: Gpr) -> u64 {
        self.0[register]
    }

    fn vector(&self, number: usize) -> [u8; 64] {
        *self.0.vector(number)
    }

    fn mmx(&self, number: usize) -> u64 {
        // The image starts at the top of the x87 stack, and MMX counts from its bottom.
        let image = self.0.x87();
        let top = usize::from(image[3] >> 3 & 7);
        bytemuck::pod_read_unaligned(&image[32 + 16 * ((number + 8 - top) % 8)..][..8])
    }

    fn mask(&self, number: usize) -> u64 {
        self.0.mask(number)
    }

    fn segment_bases(&self) -> [u64; 2] {
        [self.0.fs_base, self.0.gs_base]
    }

    fn word_at(&self, address: u64) -> Option<u64> {
        memory::read(address).ok()
    }

    fn enabled_components(&self) -> u64 {
        vector::enabled_components().into()
    }

    fn component(&self, number: u32) -> [u32; 3] {
        // CPUID is slow in a virtual machine.
        static KNOWN: [OnceLock<[u32; 4]>; 32] = [const { OnceLock::new() }; _];
        let [size, offset, attributes, _] =
            *KNOWN[number as usize].get_or_init(|| features::cpuid(0xd, number));
        [size, offset, attributes]
    }
}
