//! Cotter's events, passed on to the tool's callbacks.

use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use cotter::Gpr::{Rax, Rbx, Rcx, Rdi, Rsi};
use cotter::{
    ContextChange, Delivery, Exec, Exit, Fork, Image, Registers, Report, Signal, StoppedThread,
    SystemCall, Tool, Trace, gdb,
};

use crate::callbacks::Event;
use crate::command::command;
use crate::constants::*;
use crate::context::Context;
use crate::ffi::Text;
use crate::ffi::lock;
use crate::ia32;
use crate::images::replay;
use crate::insert::buffers;
use crate::messages::fail;
use crate::system_calls::argument_register;
use crate::threads::{self, PIN_ThreadId, State, THREAD_ID, Thread};
use crate::{attachment, code, debugger, exceptions, images, locks, process, thread_locals};

/// The Cotter tool that stands for a pintool.
pub struct Pin;

/// Pin tells a tool nothing of the end that an `exec` makes.
static IS_REPLACED: AtomicBool = AtomicBool::new(false);
/// Pin's process. The child of `posix_spawn` shares its memory, and counts as a thread.
static PID: AtomicU32 = AtomicU32::new(0);
/// The threads that are in `clone`, by the arguments that the new thread will find in its registers.
static CLONES: Mutex<Vec<([u64; 2], u32)>> = Mutex::new(Vec::new());
/// i386's `O_LARGEFILE`.
const LARGE_FILE: i32 = 0o100000;
static IS_ENDING: AtomicBool = AtomicBool::new(false);
static IS_DETACHING: AtomicBool = AtomicBool::new(false);

pub fn is_detaching() -> bool {
    IS_DETACHING.load(Relaxed)
}

pub fn begin_run() {
    IS_DETACHING.store(false, Relaxed);
}

pub fn note_end(exit: Exit) {
    IS_REPLACED.store(exit == Exit::Exec, Relaxed);
    IS_DETACHING.store(exit == Exit::Detach, Relaxed);
    IS_ENDING.store(!matches!(exit, Exit::Exec | Exit::Detach), Relaxed);
}

pub fn is_ending() -> bool {
    IS_ENDING.load(Relaxed)
}

fn code_of(exit: Exit) -> u64 {
    match exit {
        Exit::Status(status) => status.into(),
        Exit::Signal(signal) => 128 + signal as u64,
        Exit::Exec | Exit::Detach => 0,
    }
}

fn id() -> u64 {
    PIN_ThreadId().into()
}

/// Lends the callbacks of `event` a context whose changes take effect.
fn with_context<const N: usize>(
    event: Event,
    registers: &mut Registers,
    arguments: impl FnOnce(&mut Context) -> [u64; N],
) {
    if event.is_wanted() {
        let mut context = Context::new(registers);
        event.announce(&arguments(&mut context));
        context.apply(registers);
    }
}

#[cold]
fn refuse_width() {
    let Some(tool) = &command().tool else { return };
    let (built, needed) = if ia32::is_target() { ("ia32", "intel64") } else { ("intel64", "ia32") };
    fail!(
        "{} is a tool for {built} programs, and this one needs it built with TARGET={needed}",
        tool.display()
    );
}

/// The arguments of a `clone` that the new thread finds in its registers.
fn clone_mark(registers: &Registers) -> [u64; 2] {
    if ia32::is_target() { [Rbx, Rcx] } else { [Rdi, Rsi] }.map(|it| registers[it])
}

fn standard(call: &SystemCall) -> u64 {
    if call.is_32_bit() { SYSCALL_STANDARD_IA32_LINUX } else { SYSCALL_STANDARD_IA32E_LINUX }.into()
}

impl Tool for Pin {
    type State = State;

    fn trace(&'static self, trace: &Trace<Self>) {
        code::instrument(trace);
    }

    fn image_loaded(&'static self, image: &Image) {
        if ia32::target() != cotter::architecture() {
            refuse_width();
        }
        if threads::state().is_none() {
            threads::assume_id(0);
            crate::pause::after_takeover();
        }
        if !replay::is_on() {
            images::loaded(image);
        }
    }

    fn image_unloaded(&'static self, image: &Image) {
        if !IS_REPLACED.load(Relaxed) && !replay::is_on() {
            images::unloaded(image);
        }
    }

    fn code_changed(&'static self, code: Range<u64>) {
        if !threads::state().is_some_and(|state| state.is_unmapping) {
            Event::CodeChange.announce(&[code.start, code.end]);
        }
    }

    fn program_start(&'static self) {
        PID.store(std::process::id(), Relaxed);
        command().memory.provide_reserved();
        replay::start();
        Event::ProgramStart.announce(&[]);
        debugger::start();
    }

    fn thread_start(&'static self, thread: &mut Thread) {
        process::note_auxiliary_vector(thread);
        let mut clones = lock(&CLONES);
        let parent = clones.iter().rposition(|it| it.0 == clone_mark(thread));
        thread.state().parent = parent.map_or(0, |at| clones.remove(at).1);
        drop(clones);
        threads::start(thread);
        buffers::start(thread.state());
        if thread.is_adopted() {
            with_context(Event::ThreadAttach, thread, |it| [id(), it.address()]);
        }
        with_context(Event::ThreadStart, thread, |it| [id(), it.address(), 0]);
    }

    fn thread_end(&'static self, thread: &mut StoppedThread, state: State, exit: Exit) {
        threads::forget_state(thread);
        if exit == Exit::Exec && PID.load(Relaxed) == std::process::id() {
            return;
        }
        let (id, mut context) = (thread.get(THREAD_ID), Context::of_stopped(thread));
        buffers::drain(id, &mut context);
        match exit {
            Exit::Detach => Event::ThreadDetach.announce(&[id, context.address()]),
            _ => Event::ThreadFini.announce(&[id, context.address(), code_of(exit)]),
        }
        state.buffers.into_iter().for_each(|buffer| buffers::PIN_DeallocateBuffer(0, buffer));
        threads::end(id as u32);
        if !is_ending() {
            thread_locals::destroy();
            Text::release();
        }
    }

    fn system_call_entry(&'static self, thread: &mut Thread, call: &mut SystemCall) {
        with_context(Event::SystemCallEntry, thread, |it| [id(), it.address(), standard(call)]);
        // The callbacks may have changed the registers.
        let mut made = *call;
        made.number = thread[Rax] as i64;
        thread.state().is_unmapping = matches!(made.name(), Some("munmap" | "mmap" | "mmap2"));
        let argument = |index| thread[argument_register(standard(call) as u32, index)];
        match made.name().unwrap_or_default() {
            // As under Pin, so that the child has a tool of its own.
            "vfork" if call.is_32_bit() => call.number = syscalls::x86::Sysno::fork as i64,
            "vfork" => call.number = libc::SYS_fork,
            "openat" if argument(2) as i32 & !LARGE_FILE == libc::O_RDONLY | libc::O_CLOEXEC => {
                let path = cotter::read_string(argument(1), libc::PATH_MAX as usize).ok();
                thread.state().opened =
                    path.map(|path| OsString::from_vec(path.into_bytes()).into());
            }
            "clone" | "clone3" => {
                let (mut clones, own) = (lock(&CLONES), thread.os_id());
                // Forks and failures leave their entries behind.
                let excess = clones.len().saturating_sub(1024);
                clones.drain(..excess);
                clones.push((clone_mark(thread), own));
            }
            _ => {}
        }
    }

    fn system_call_exit(&'static self, thread: &mut Thread, call: &SystemCall, result: &mut i64) {
        thread.state().is_unmapping = false;
        let own = std::mem::replace(&mut thread[Rax], *result as u64);
        with_context(Event::SystemCallExit, thread, |it| [id(), it.address(), standard(call)]);
        *result = std::mem::replace(&mut thread[Rax], own) as i64;
    }

    fn signal(&'static self, thread: &mut Thread, signal: &Signal) -> Delivery {
        exceptions::intercept(thread, signal)
    }

    fn context_changed(
        &'static self,
        thread: &mut Thread,
        from: &Registers,
        change: ContextChange,
    ) {
        let (reason, signal) = match change {
            ContextChange::Signal(signal) => (CONTEXT_CHANGE_REASON_SIGNAL, signal),
            ContextChange::SignalReturn => (CONTEXT_CHANGE_REASON_SIGRETURN, 0),
            ContextChange::FatalSignal(signal) => (CONTEXT_CHANGE_REASON_FATALSIGNAL, signal),
        };
        let mut from = Context::new(from);
        let arguments = |to: &mut Context| {
            let to = if reason == CONTEXT_CHANGE_REASON_FATALSIGNAL { 0 } else { to.address() };
            [id(), reason.into(), from.address(), to, signal as u64]
        };
        with_context(Event::ContextChange, thread, arguments);
    }

    fn fork(&'static self, thread: &mut Thread, stage: Fork) {
        let mut context = Context::new(thread);
        let event = match stage {
            Fork::Before => Event::BeforeFork,
            Fork::InParent(child) => {
                context.registers[Rax] = child.map_or(u64::MAX, Into::into);
                Event::ForkInParent
            }
            Fork::InChild => {
                PID.store(std::process::id(), Relaxed);
                locks::survive_fork();
                context.registers[Rax] = 0;
                Event::ForkInChild
            }
        };
        event.announce(&[id(), context.address()]);
    }

    fn debugger_command(
        &'static self,
        threads: &mut [&mut StoppedThread],
        command: &str,
    ) -> Option<String> {
        debugger::interpret(threads, command)
    }

    fn debugger_stop(&'static self, thread: &mut StoppedThread, cause: gdb::Stop) -> bool {
        debugger::intercept(thread, cause)
    }

    fn debugger_breakpoint(&'static self, address: u64, is_set: bool) -> bool {
        debugger::offer_breakpoint(address, is_set)
    }

    fn exec(&'static self, exec: &mut Exec) {
        process::follow(exec);
    }

    fn about_to_exit(&'static self, exit: Exit) {
        note_end(exit);
        if is_ending() {
            Event::PrepareForFini.announce(&[]);
            Event::UnlockedFini.announce(&[code_of(exit)]);
        }
    }

    fn finish(&'static self, report: &mut Report) -> std::io::Result<()> {
        if report.exit() == Exit::Detach {
            attachment::conclude_detach();
        } else if report.exit() != Exit::Exec {
            replay::finish();
            Event::Fini.announce(&[code_of(report.exit())]);
            thread_locals::destroy();
            process::finalize_tool();
        }
        Ok(())
    }
}
