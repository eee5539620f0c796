//! `CONTEXT`.
//!
//! An analysis routine gets the thread's own registers, so that reading one can be inlined. Its first
//! change goes to a copy, the shadow, which then stands for that pointer.

use std::mem::MaybeUninit;

use cotter::Gpr::{self, *};
use cotter::{Registers, StoppedThread};

use crate::callbacks;
use crate::constants::*;
use crate::ffi::{bytes_at, write_bytes};
use crate::locks::holds_client;
use crate::messages::fail;
use crate::register_values::{self as values, FPSTATE_BYTES, FXSAVE_BYTES, LARGEST};
use crate::registers::*;
use crate::threads::{self, CONTEXT_MODE};

/// What a change to the routine's context does.
pub mod mode {
    pub const WRITABLE: u64 = 0;
    pub const CONSTANT: u64 = 1;
    pub const SHADOWED: u64 = 2;
}

#[derive(Clone)]
#[repr(C)]
pub struct Context {
    pub registers: Registers,
    of_tool: [u64; OF_TOOL_COUNT],
}

const _: () = assert!(size_of::<Context>() <= 4096 && align_of::<Context>() <= 64);

/// A `CONTEXT*`: to a [`Context`], or to the running thread's [`Registers`].
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Pointer(*mut Context);

fn tool_registers() -> impl Iterator<Item = cotter::ToolRegister> {
    OF_TOOL.filter_map(of_tool)
}

impl Context {
    /// With the calling thread's tool registers.
    pub fn new(registers: &Registers) -> Self {
        let mut context = Self { registers: registers.clone(), of_tool: [0; _] };
        context.of_tool.iter_mut().zip(tool_registers()).for_each(|(value, it)| *value = it.get());
        context
    }

    pub fn of_stopped(thread: &StoppedThread) -> Self {
        let mut context = Self::new(thread);
        context
            .of_tool
            .iter_mut()
            .zip(tool_registers())
            .for_each(|(value, it)| *value = thread.get(it));
        context
    }

    /// Sets `registers`, and the calling thread's tool registers.
    pub fn apply(&self, registers: &mut Registers) {
        registers.clone_from(&self.registers);
        tool_registers().zip(self.of_tool).for_each(|(it, value)| it.set(value));
    }

    /// A tool may set only a few registers of a new context, and leave junk in the rest.
    pub fn made_valid(&self) -> Self {
        let (given, mut registers) = (&self.registers, Registers::default());
        Gpr::ALL.into_iter().for_each(|gpr| registers[gpr] = given[gpr]);
        registers.set_rip(given.rip());
        registers.set_flags(given.flags());
        let valid = |base: u64| if base >> 47 == 0 { base } else { 0 };
        registers.set_segment_bases(valid(given.fs_base()), valid(given.gs_base()));
        values::write_fpstate(&mut registers, &values::read_fpstate(given));
        Self { registers, ..*self }
    }

    pub fn apply_to_stopped(&self, thread: &mut StoppedThread) {
        (**thread).clone_from(&self.registers);
        tool_registers().zip(self.of_tool).for_each(|(it, value)| thread.set(it, value));
    }

    /// For a callback's argument.
    pub fn address(&mut self) -> u64 {
        std::ptr::from_mut(self) as u64
    }

    pub fn read(&self, reg: Reg) -> [u8; LARGEST] {
        match REG_FullRegName(reg)
            .checked_sub(REG_INST_G0)
            .and_then(|at| self.of_tool.get(at as usize))
        {
            Some(word) => values::padded(&word.to_le_bytes()[values::part(reg)]),
            None => values::read(&self.registers, reg),
        }
    }

    pub fn write(&mut self, reg: Reg, bytes: &[u8]) {
        match REG_FullRegName(reg)
            .checked_sub(REG_INST_G0)
            .and_then(|at| self.of_tool.get_mut(at as usize))
        {
            Some(word) => *word = values::merged(*word, reg, bytes),
            None => values::write(&mut self.registers, reg, bytes),
        }
    }
}

impl Pointer {
    fn is_live(self) -> bool {
        threads::state().is_some_and(|state| state.is_at(self.0.cast()))
    }

    /// What it stands for, unless that is the thread itself.
    fn stored<'a>(self) -> Option<&'a mut Context> {
        if !self.is_live() {
            // SAFETY: it is one of the tool's, or one that a callback was given.
            return Some(
                unsafe { self.0.as_mut() }.unwrap_or_else(|| fail!("a CONTEXT pointer is null")),
            );
        }
        threads::state()?.shadow.as_deref_mut().filter(|_| CONTEXT_MODE.get() == mode::SHADOWED)
    }

    pub fn registers<'a>(self) -> &'a Registers {
        // SAFETY: a live pointer is to registers.
        self.stored().map_or_else(|| unsafe { &*self.0.cast() }, |context| &context.registers)
    }

    pub fn copy(self) -> Context {
        self.stored().map_or_else(|| Context::new(self.registers()), |context| context.clone())
    }

    /// `function` is the one that wants to change it.
    pub fn writable<'a>(self, function: &str) -> &'a mut Context {
        self.stored().unwrap_or_else(|| {
            if CONTEXT_MODE.get() == mode::CONSTANT {
                fail!("{function} is NOT supported for IARG_CONST_CONTEXT");
            }
            let copy = Box::new(self.copy());
            CONTEXT_MODE.set(mode::SHADOWED);
            threads::own_state().shadow.insert(copy)
        })
    }

    fn read(self, reg: Reg) -> [u8; LARGEST] {
        match self.stored() {
            Some(context) => context.read(reg),
            None if of_tool(REG_FullRegName(reg)).is_some() => self.copy().read(reg),
            None => values::read(self.registers(), reg),
        }
    }
}

fn check_is_word(reg: Reg) {
    if matches!(reg, REG_XMM0..=REG_ZMM31 | REG_ST0..=REG_ST7 | REG_X87) {
        fail!("Register {} is NOT supported for PIN_GetContextReg/PIN_SetContextReg", name(reg));
    }
}

#[inline(never)]
fn read_word(context: Pointer, reg: Reg) -> u64 {
    cotter::stop_inlining();
    check_is_word(reg);
    bytemuck::pod_read_unaligned(&context.read(reg)[..8])
}

pub extern "C" fn PIN_GetContextReg(context: Pointer, reg: Reg) -> u64 {
    // A debug build would check a dereference, and code that tests this address cannot be inlined.
    #[allow(clippy::transmute_ptr_to_ref)]
    // SAFETY: both kinds of context start with the registers.
    let registers = || unsafe { std::mem::transmute::<*mut Context, &Registers>(context.0) };
    match gpr(reg) {
        _ if CONTEXT_MODE.get() == mode::SHADOWED => read_word(context, reg),
        Some(gpr) => registers()[gpr],
        None if reg == REG_RIP => registers().rip(),
        None => read_word(context, reg),
    }
}

pub extern "C" fn PIN_SetContextReg(context: Pointer, reg: Reg, value: u64) {
    check_is_word(reg);
    context.writable("PIN_SetContextReg").write(reg, &value.to_le_bytes());
}

pub extern "C" fn PIN_GetContextRegval(context: Pointer, reg: Reg, value: *mut u8) {
    write_bytes(value, &context.read(reg)[..REG_Size(reg) as usize]);
}

pub extern "C" fn PIN_SetContextRegval(context: Pointer, reg: Reg, value: *const u8) {
    context.writable("PIN_SetContextRegval").write(reg, bytes_at(value, REG_Size(reg) as usize));
}

pub extern "C" fn PIN_GetContextFPState(context: Pointer, state: *mut u8) {
    write_bytes(state, &values::read_fpstate(context.registers()));
}

pub extern "C" fn PIN_GetContextFXSave(context: Pointer, state: *mut u8) {
    write_bytes(state, &values::read_fpstate(context.registers())[..FXSAVE_BYTES]);
}

pub extern "C" fn PIN_SetContextFPState(context: Pointer, state: &[u8; FPSTATE_BYTES]) {
    values::write_fpstate(&mut context.writable("PIN_SetContextFPState").registers, state);
}

pub extern "C" fn PIN_SetContextFXSave(context: Pointer, state: &[u8; FXSAVE_BYTES]) {
    values::write_fpstate(&mut context.writable("PIN_SetContextFXSave").registers, state);
}

pub extern "C" fn PIN_ContextContainsState(_: Pointer, state: u32) -> bool {
    PIN_SupportsProcessorState(state)
}

pub extern "C" fn PIN_SaveContext(from: Pointer, to: *mut u8) {
    let copy = MaybeUninit::new(from.copy());
    // SAFETY: the tool's CONTEXT is at least as large.
    unsafe { to.copy_from(copy.as_ptr().cast(), size_of::<Context>()) };
}

/// Leaves the analysis routine for `context`, after `finish` has had the thread.
pub fn leave_for(function: &str, context: Pointer, finish: impl FnOnce(&mut threads::Thread)) -> ! {
    leave_routine(function, |thread| {
        let context = context.copy();
        context.apply(thread);
        thread.resume_at(&context.registers);
        finish(thread);
    })
}

/// Leaves the analysis routine, after `divert` has sent the thread elsewhere.
pub fn leave_routine(function: &str, divert: impl FnOnce(&mut threads::Thread)) -> ! {
    if callbacks::current().is_some() {
        fail!("{function}() cannot be called from a callback.");
    } else if holds_client() {
        fail!("{function}() cannot be called while the tool holds the Pin Client Lock.");
    }
    divert(threads::own_state().thread());
    crate::exceptions::forget_handlers();
    // SAFETY: it is in an inserted call, and the frames between are the tool's.
    unsafe { cotter::raw::abandon_routine() }
}

pub extern "C" fn PIN_ExecuteAt(context: Pointer) -> ! {
    leave_for("PIN_ExecuteAt", context, |_| {})
}

pub extern "C" fn PIN_Backtrace(context: Pointer, addresses: *mut u8, room: i32) -> i32 {
    let mut frames = context.registers().backtrace();
    frames.truncate(room.max(0) as usize);
    write_bytes(addresses, bytemuck::cast_slice(&frames));
    frames.len() as i32
}

/// The order of `gregset_t`. RIP follows.
pub const SIGNAL_ORDER: [Gpr; 16] =
    [R8, R9, R10, R11, R12, R13, R14, R15, Rdi, Rsi, Rbp, Rbx, Rdx, Rax, Rcx, Rsp];
