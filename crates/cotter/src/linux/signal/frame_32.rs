//! The two frames that a 32-bit handler can start with: one with a `siginfo_t`, and the older one.

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};
use cotter_x86::Gpr::{Rax, Rcx, Rdx, Rsp};
use cotter_x86::SegmentRegister::{self, Cs, Ds, Es, Fs, Gs, Ss};

use super::abi_32::{Context32, SigInfo32, Stack32};
use super::actions::SA_RESTORER;
use super::{Action, Fault, SigInfo, SignalSet};
use crate::engine::Thread;
use crate::linux::loader::Vdso;
use crate::linux::memory;
use crate::linux::syscall::Outcome;
use crate::x86::frame_image::FrameImage;
use crate::x86::x87_image::SavedX87;

const DATA_SEGMENTS: [SegmentRegister; 4] = [Gs, Fs, Es, Ds];
const UC_FP_XSTATE: u32 = 1;
/// The bytes of each restorer's code, which a frame repeats for debuggers to know it by.
const RESTORER_BYTES: usize = 8;

/// The kernel's `struct sigframe_ia32`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct OldFrame {
    return_address: u32,
    signal: i32,
    context: Context32,
    /// The x87 state used to be here.
    unused: [[u32; 12]; 13],
    high_mask: u32,
    restorer: [u8; RESTORER_BYTES],
}

/// The kernel's `struct rt_sigframe_ia32`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Frame {
    return_address: u32,
    signal: i32,
    /// To `info` and to `kind`, which starts the `ucontext_t`.
    pointers: [u32; 2],
    info: SigInfo32,
    kind: u32,
    link: u32,
    stack: Stack32,
    context: Context32,
    mask: [u32; 2],
    restorer: [u8; RESTORER_BYTES],
}

impl Thread {
    fn context_32(&self, x87: u64, extra_flags: u64) -> Context32 {
        let (context, signals) = (&self.context, &self.os.signals);
        let selector = |segment: SegmentRegister| context.selectors[segment as usize].into();
        Context32 {
            data_selectors: DATA_SEGMENTS.map(selector),
            gprs: std::array::from_fn(|index| context.gprs[7 - index] as u32),
            trap_number: signals.last_trap.number as u32,
            error: signals.last_trap.error as u32,
            eip: context.rip as u32,
            cs: selector(Cs),
            flags: (context.flags | extra_flags) as u32,
            stack_pointer: context[Rsp] as u32,
            ss: selector(Ss),
            vectors: x87 as u32,
            low_mask: signals.mask.0 as u32,
            fault_address: signals.last_trap.address as u32,
        }
    }

    /// As [`Self::push_frame`].
    pub(super) fn push_frame_32(
        &mut self,
        info: &SigInfo,
        action: &Action,
        extra_flags: u64,
    ) -> Option<()> {
        let has_info = action.has(libc::SA_SIGINFO);
        let size = if has_info { size_of::<Frame>() } else { size_of::<OldFrame>() };
        let x87_below = |vectors: u64| vectors.wrapping_sub(size_of::<SavedX87>() as u64);
        // The first argument is aligned to 16.
        let frame_below =
            |vectors| (x87_below(vectors).wrapping_sub(size as u64 - 4) & !15).wrapping_sub(4);
        let (vectors, address) = self.place_frame(action, 0, frame_below)?;

        let mut image = FrameImage::of(&mut self.context.vectors);
        let x87 = image.with_x87_before();
        memory::write_bytes(vectors, image.bytes()).ok()?;
        memory::write(x87_below(vectors), x87).ok()?;

        let (context, signal) = (self.context_32(x87_below(vectors), extra_flags), info.signal);
        let (mask, usual_restorer) =
            (bytemuck::cast::<_, [u32; 2]>(self.os.signals.mask), Vdso::get()?.restorer(has_info));
        let return_address =
            if action.flags & SA_RESTORER != 0 { action.restorer } else { usual_restorer } as u32;
        let restorer = memory::read(usual_restorer).unwrap_or_default();
        let mut pointers = [0; 2];
        if has_info {
            pointers = [offset_of!(Frame, info), offset_of!(Frame, kind)]
                .map(|it| address as u32 + it as u32);
            let (info, stack) = ((*info).into(), self.os.signals.alternate_stack.saved().into());
            let (kind, link) = (UC_FP_XSTATE, 0);
            let frame = Frame {
                return_address,
                signal,
                pointers,
                info,
                kind,
                link,
                stack,
                context,
                mask,
                restorer,
            };
            memory::write(address, frame).ok()?;
        } else {
            let (unused, high_mask) = (Zeroable::zeroed(), mask[1]);
            memory::write(
                address,
                OldFrame { return_address, signal, context, unused, high_mask, restorer },
            )
            .ok()?;
        }

        self.enter_handler(action, address);
        let context = &mut self.context;
        context.flatten_segments();
        // For a handler that takes its arguments in registers.
        [context[Rax], context[Rdx], context[Rcx]] =
            [signal as u64, pointers[0].into(), pointers[1].into()];
        Some(())
    }

    /// `rt_sigreturn` if the frame `has_info`, and else `sigreturn`, whose caller has popped a word more.
    pub(in crate::linux) fn pop_frame_32(&mut self, has_info: bool) -> Outcome {
        let top = self.context[Rsp];
        let parts = match has_info {
            true => memory::read(top.wrapping_sub(4))
                .map(|it: Frame| (it.context, it.mask, Some(it.stack))),
            false => memory::read(top.wrapping_sub(8))
                .map(|it: OldFrame| (it.context, [it.context.low_mask, it.high_mask], None)),
        };
        let Ok((saved, mask, stack)) = parts else {
            self.raise(Fault::bad_frame());
            return Ok(0);
        };
        self.change_mask(bytemuck::cast::<_, SignalSet>(mask))?;
        let from = self.context.clone();
        // As in the kernel, a stack that cannot be restored is passed over.
        stack.map(|stack| self.os.signals.alternate_stack.set(stack.into(), top));

        let context = &mut self.context;
        context
            .gprs
            .iter_mut()
            .zip(saved.gprs.into_iter().rev())
            .for_each(|it| *it.0 = it.1.into());
        context.rip = saved.eip.into();
        context.set_flags(saved.flags.into());
        for (segment, selector) in DATA_SEGMENTS.into_iter().zip(saved.data_selectors) {
            let selector = if selector as u16 <= 3 { selector } else { selector | 3 } as u16;
            if selector != context.selectors[segment as usize] {
                context.reload_segment(segment, selector);
            }
        }
        for (segment, selector) in [(Cs, saved.cs as u16 | 3), (Ss, saved.ss as u16 | 3)] {
            if selector != self.context.selectors[segment as usize]
                && let Err(fault) = self.context.load_segment(segment, selector)
            {
                self.raise(*fault);
            }
        }

        let vectors = u64::from(saved.vectors) + size_of::<SavedX87>() as u64;
        // A handler knows the x87 unit by the older image, so that one counts.
        let read = |into: &mut [u8]| {
            memory::read_bytes(vectors, into).ok()?;
            memory::read::<SavedX87>(saved.vectors.into()).ok().map(|x87| x87.copy_to(into))
        };
        self.leave_handler(&from, (saved.vectors != 0).then_some((vectors, read)))
    }
}
