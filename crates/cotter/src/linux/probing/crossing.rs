//! What a probe's hook does: taking the thread to the tool's code, and from there to the program's.
//!
//! These functions start and end in the program's world, so they must not allocate or touch TLS.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use cotter_x86::Gpr::{Rbp, Rdi, Rsp};
use cotter_x86::probe::stub::{self, Word};
use cotter_x86::probe::{Footprint, Usage};

use super::disguise;
use super::sites::Lead;
use super::worker::Worker;
use crate::Registers;
use crate::linux::host_memory::HostMemory;
use crate::linux::mapping::PAGE;
use crate::linux::memory;
use crate::probe::Refusal;
use crate::x86::bridge::{self, Hook, STACK_ARGUMENTS};

pub type StackArguments = [u64; STACK_ARGUMENTS];

/// Only a host that will unmap itself needs the count.
static IS_COUNTING: AtomicBool = AtomicBool::new(false);
/// How many hooks have been entered and have not returned.
static OPEN_HOOKS: AtomicUsize = AtomicUsize::new(0);

pub fn is_idle() -> bool {
    OPEN_HOOKS.load(SeqCst) == 0
}

/// A hook that is given all registers, in whichever world the thread is.
pub fn hook<F: Fn(&mut Registers) + Sync + 'static>(address: u64, body: F) -> Hook {
    extern "sysv64" fn start<F: Fn(&mut Registers)>(registers: &mut Registers, body: &F) {
        let is_counting = IS_COUNTING.load(Relaxed);
        is_counting.then(|| OPEN_HOOKS.fetch_add(1, SeqCst));
        body(registers);
        is_counting.then(|| OPEN_HOOKS.fetch_sub(1, SeqCst));
    }
    IS_COUNTING.store(crate::linux::attach::is_visit(), Relaxed);
    let body = std::ptr::from_ref(Box::leak(Box::new(body)));
    Hook::new(address, Footprint::Anything, start::<F> as *const () as u64, body as u64)
}

/// A function of the host's that takes the program's registers and one more word.
#[derive(Clone, Copy)]
pub struct Routine {
    pub function: u64,
    pub data: u64,
    pub usage: Usage,
}

pub fn usage(function: u64) -> Usage {
    let is_allowed = crate::engine::engine().settings.inlines;
    if is_allowed { Usage::of(function, &HostMemory::default()) } else { Usage::UNBOUNDED }
}

impl Routine {
    pub fn call(self, registers: &mut Registers, data: u64) {
        // SAFETY: it is such a function.
        let function: extern "sysv64" fn(&mut Registers, u64) =
            unsafe { std::mem::transmute(self.function) };
        match self.usage.footprint {
            Footprint::Anything => in_host(|| function(registers, data)),
            _ => function(registers, data),
        }
    }

    /// The stub that calls it before the instruction at `address`.
    pub fn into_stub(self, address: u64) -> Vec<u8> {
        let ignores_registers = !self.usage.read.contains(Rdi);
        let words = [Word::Constant(0), Word::Constant(self.data)];
        let direct = ignores_registers.then(|| stub::calling(self.function, self.usage, &words));
        direct.flatten().unwrap_or_else(|| Lead::Before(self.into_hook(address)).code())
    }

    fn into_hook(self, address: u64) -> Hook {
        match self.usage.footprint {
            Footprint::Anything => hook(address, move |registers| self.call(registers, self.data)),
            small => Hook::new(address, small, self.function, self.data),
        }
    }
}

fn with_frame(frame: u64, mut work: impl FnMut()) {
    let worker = Worker::current();
    let outer = worker.frame.replace(frame);
    // An unwinder takes the order of frames from their addresses, so they must be on one stack.
    worker.run(frame == 0, &mut work);
    worker.frame.set(outer);
}

pub fn in_host(work: impl FnMut()) {
    with_frame(0, work);
}

/// As [`in_host`], for work that stands for the function that `registers` are at the start of.
pub fn in_place_of_function(registers: &mut Registers, work: impl Fn(&mut Registers)) {
    // SAFETY: a function that has not started has nothing there, and the stub spares the room.
    with_frame(unsafe { disguise::make_frame(registers) }, || work(registers));
}

/// The words above the return address, as far as there is a stack.
pub fn stack_arguments(registers: &Registers) -> StackArguments {
    let (mut words, start) = ([0; STACK_ARGUMENTS], registers[Rsp] + 8);
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
    let border = start.next_multiple_of(PAGE);
    let (near, far) = bytes.split_at_mut(bytes.len().min((border - start) as usize));
    // SAFETY: they are on the return address's page.
    unsafe { near.as_mut_ptr().copy_from_nonoverlapping(start as *const u8, near.len()) };
    if !far.is_empty() {
        let _ = memory::read_bytes(border, far);
    }
    words
}

/// # Safety
/// `frame` must be zero, or one that [`disguise::make_frame`] has made for a call in progress.
unsafe fn invoke(registers: &mut Registers, function: u64, stack: &StackArguments, frame: u64) {
    let disguise = if frame == 0 { 0 } else { disguise::address() };
    // SAFETY: the program's code can do nothing here that it could not do anyway.
    unsafe { bridge::invoke(registers, function, stack, disguise, frame) }
}

/// From the start of a function, runs `original` with the same arguments, and stays in its world.
pub fn run_original(registers: &mut Registers, original: u64) {
    let stack = stack_arguments(registers);
    // SAFETY: as in `in_place_of_function`, and this is that call.
    unsafe { invoke(registers, original, &stack, disguise::make_frame(registers)) }
}

/// From the tool's code, calls a function of the program's.
pub fn call_program(registers: &mut Registers, function: u64, stack: &StackArguments) {
    let worker = Worker::find().filter(|it| it.is_active());
    let frame = worker.map_or(0, |it| it.frame.get());
    // SAFETY: a worker's frame is that of the probe that it is in.
    let mut call = || unsafe { invoke(registers, function, stack, frame) };
    match worker {
        Some(worker) => worker.step_out(call),
        None => call(),
    }
}

/// A function that the tool's code can call in place of one of the program's.
pub fn gate_to(function: u64) -> Result<u64, Refusal> {
    let body = move |registers: &mut Registers| match Worker::find().is_some_and(Worker::is_active)
    {
        true => call_program(registers, function, &stack_arguments(registers)),
        // The tool has handed the gate to the program.
        false => run_original(registers, function),
    };
    Lead::Instead(hook(function, body)).into_function()
}

/// Where a function that is at its first instruction returns to, beyond any probes that have called it.
///
/// # Safety
/// `gprs` must be its registers.
#[inline(always)]
pub unsafe fn return_address(gprs: &[u64; 16]) -> u64 {
    // SAFETY: the stack has the return address, and a disguised one comes with a frame.
    unsafe {
        let (mut address, mut frame) =
            ((gprs[Rsp as usize] as *const u64).read_unaligned(), gprs[Rbp as usize]);
        while address == disguise::address() && address != 0 {
            [frame, address] = (frame as *const [u64; 2]).read_unaligned();
        }
        address
    }
}

/// Stores a function that can run at any address.
pub fn store(code: Vec<u8>) -> Result<u64, Refusal> {
    super::arena::place_anywhere(code).ok_or(Refusal::NoMemory)
}
