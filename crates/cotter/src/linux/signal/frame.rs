//! The frame on the guest's stack that a handler starts with and returns through.

use bytemuck::{Pod, Zeroable};
use cotter_x86::Gpr::{Rax, Rdi, Rdx, Rsi, Rsp};

use super::abi::{CONTEXT_ORDER, UserContext};
use super::actions::SA_RESTORER;
use super::{Action, Fault, SigInfo, ThreadSignals};
use crate::ContextChange;
use crate::engine::Thread;
use crate::linux::memory;
use crate::linux::syscall::Outcome;
use crate::x86::frame_image::FrameImage;
use crate::x86::vector::VectorState;
use crate::x86::{Registers, flag};

const RED_ZONE: u64 = 128;
/// `UC_FP_XSTATE`, `UC_SIGCONTEXT_SS` and `UC_STRICT_RESTORE_SS`.
const CONTEXT_KIND: u64 = 7;
const SELECTORS: [u16; 4] = [0x33, 0, 0, 0x2b];

/// The kernel's `struct rt_sigframe`. The vector state lies above it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Frame {
    return_address: u64,
    context: UserContext,
    info: SigInfo,
}

/// `vectors` is the address of the vector state.
fn saved_context(
    context: &Registers,
    signals: &ThreadSignals,
    vectors: u64,
    extra_flags: u64,
) -> UserContext {
    UserContext {
        kind: CONTEXT_KIND,
        stack: signals.alternate_stack.saved(),
        gprs: CONTEXT_ORDER.map(|register| context[register]),
        rip: context.rip,
        flags: context.flags | extra_flags,
        selectors: SELECTORS,
        error: signals.last_trap.error,
        trap_number: signals.last_trap.number,
        old_mask: signals.mask,
        fault_address: signals.last_trap.address,
        vectors,
        mask: signals.mask,
        ..Zeroable::zeroed()
    }
}

impl Thread {
    /// Writes a frame below `top` with which the kernel's `rt_sigreturn` gives the thread the guest's
    /// state. Returns the stack pointer for that call.
    pub(in crate::linux) fn write_return_frame(&mut self, top: u64) -> u64 {
        let mut image = FrameImage::of(&mut self.context.vectors);
        let vectors = (top - image.bytes().len() as u64) & !63;
        let address = (vectors - size_of::<Frame>() as u64) & !15;
        let saved = saved_context(&self.context, &self.os.signals, vectors, 0);
        let written =
            memory::write_bytes(vectors, image.bytes()).and(memory::write(address, saved));
        written.map(|()| address).expect("the memory is the host's")
    }

    /// Makes the guest call the handler. If the stack has no room, nothing changes.
    pub(super) fn push_frame(
        &mut self,
        info: &SigInfo,
        action: &Action,
        extra_flags: u64,
    ) -> Option<()> {
        if crate::x86::is_32_bit() {
            return self.push_frame_32(info, action, extra_flags);
        } else if action.flags & SA_RESTORER == 0 {
            return None;
        }
        let frame_below =
            |vectors: u64| (vectors.wrapping_sub(size_of::<Frame>() as u64) & !15).wrapping_sub(8);
        let (vectors, address) = self.place_frame(action, RED_ZONE, frame_below)?;
        let mut image = FrameImage::of(&mut self.context.vectors);
        let saved = saved_context(&self.context, &self.os.signals, vectors, extra_flags);
        memory::write_bytes(vectors, image.bytes()).ok()?;
        memory::write(
            address,
            Frame { return_address: action.restorer, context: saved, info: *info },
        )
        .ok()?;

        self.enter_handler(action, address);
        let context = &mut self.context;
        context[Rax] = 0;
        context[Rdi] = info.signal as u64;
        context[Rsi] = address + std::mem::offset_of!(Frame, info) as u64;
        context[Rdx] = address + std::mem::offset_of!(Frame, context) as u64;
        Some(())
    }

    /// The addresses of the vector state and of the frame, unless they overflow the alternate stack.
    pub(super) fn place_frame(
        &self,
        action: &Action,
        red_zone: u64,
        frame_below: impl Fn(u64) -> u64,
    ) -> Option<(u64, u64)> {
        let (pointer, alternate) = (self.context[Rsp], &self.os.signals.alternate_stack);
        let below = pointer.wrapping_sub(red_zone);
        let switched = alternate.top_if_free(below).filter(|_| action.has(libc::SA_ONSTACK));
        let vectors = switched.unwrap_or(below).wrapping_sub(FrameImage::size() as u64) & !63;
        let address = frame_below(vectors);
        let overflows =
            (switched.is_some() || alternate.is_in_use(pointer)) && !alternate.contains(address);
        (!overflows).then_some((vectors, address))
    }

    pub(super) fn enter_handler(&mut self, action: &Action, frame: u64) {
        let context = &mut self.context;
        context.vectors = VectorState::initial();
        context.rip = action.handler;
        context.flags &= !(flag::DIRECTION | flag::TRAP);
        context[Rsp] = frame;
    }

    /// `rt_sigreturn`. The handler's return has popped the frame's first word.
    pub(in crate::linux) fn pop_frame(&mut self) -> Outcome {
        let Ok(saved) = memory::read::<UserContext>(self.context[Rsp]) else {
            self.raise(Fault::bad_frame());
            return Ok(0);
        };
        self.change_mask(saved.mask)?;
        let from = self.context.clone();
        // As in the kernel, a stack that cannot be restored is passed over.
        let _ = self.os.signals.alternate_stack.set(saved.stack, self.context[Rsp]);
        let context = &mut self.context;
        for (register, value) in CONTEXT_ORDER.into_iter().zip(saved.gprs) {
            context[register] = value;
        }
        context.rip = saved.rip;
        context.set_flags(saved.flags);
        let read = |into: &mut [u8]| memory::read_bytes(saved.vectors, into).ok();
        self.leave_handler(&from, (saved.vectors != 0).then_some((saved.vectors, read)))
    }

    /// Ends a return whose other registers are back. `vectors` has the address of the frame's vector
    /// state, and a way to fill a buffer from that.
    pub(super) fn leave_handler(
        &mut self,
        from: &Registers,
        vectors: Option<(u64, impl Fn(&mut [u8]) -> Option<()>)>,
    ) -> Outcome {
        let state = &mut self.context.vectors;
        let is_restored = vectors.map(|(address, read)| {
            address.is_multiple_of(16) && FrameImage::restore(state, read).is_some()
        });
        if is_restored != Some(true) {
            *state = VectorState::initial();
        }
        if is_restored == Some(false) {
            self.raise(Fault::bad_frame());
            return Ok(0);
        }
        self.resume_interrupted();
        self.tell_tool(|tool, thread| {
            tool.context_changed(thread, from, ContextChange::SignalReturn)
        });
        Ok(self.context[Rax])
    }
}
