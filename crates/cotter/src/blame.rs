//! Saying whose fault a panic or a crash is, and where the guest was.

use std::backtrace::Backtrace;
use std::panic::PanicHookInfo;

use crate::explain::describe_host_address;
use crate::linux::signal::Fault;
use crate::message::{fatal, notice};
use crate::raw::Crash;
use crate::x86::Local;

fn culprit() -> &'static str {
    if Local::current().in_tool.get() { "the tool" } else { "Cotter itself" }
}

fn guest_position() -> String {
    let local = Local::current();
    // SAFETY: it is the calling thread, which will never run again.
    let Some(thread) = local.seat.get().and_then(|seat| unsafe { seat.occupant() }) else {
        return "in a thread of the tool's".into();
    };
    let rip = thread.context.rip;
    let place = crate::image_at(rip).map(|image| {
        let routine = image.routine_at(rip).map(|it| format!("{} in ", it.demangled()));
        format!(" ({}{})", routine.unwrap_or_default(), image.path().display())
    });
    format!(
        "with thread {} of the program at {rip:#x}{}",
        local.slots.thread_id.get(),
        place.unwrap_or_default()
    )
}

pub fn panicked(panic: &PanicHookInfo) {
    let place = panic.location().map(|it| format!(" at {it}")).unwrap_or_default();
    let message = panic.payload_as_str().unwrap_or("no message");
    let backtrace = Some(Backtrace::capture())
        .filter(|it| it.status() == std::backtrace::BacktraceStatus::Captured);
    let backtrace = backtrace.map(|it| format!("\n{it}")).unwrap_or_default();
    fatal!("{} panicked{place}, {}: {message}{backtrace}", culprit(), guest_position());
}

/// Called from the signal handler, so that the backtrace leads through the fault.
pub fn crashed(signal: i32, address: u64, rip: u64) {
    let is_stack_overflow =
        Local::current().seat.get().is_some_and(|seat| seat.guard().contains(&address));
    announce(Crash { signal, code_address: rip, is_inlined: false, is_stack_overflow });
    let (place, position) = (describe_host_address(rip), guest_position());
    let what = if is_stack_overflow { "overflowed its stack" } else { "crashed" };
    notice!(
        "{} {what} in {place}, {position}: signal {signal} for address {address:#x}\n{}",
        culprit(),
        Backtrace::force_capture()
    );
}

pub fn inlined_routine_crashed(fault: &Fault, function: u64) -> ! {
    let signal = fault.signal();
    announce(Crash { signal, code_address: function, is_inlined: true, is_stack_overflow: false });
    let (place, position) = (describe_host_address(function), guest_position());
    notice!(
        "the tool crashed in its inlined routine {place}, {position}: signal {} for address {:#x}; --no-inline gives a backtrace",
        fault.signal(),
        fault.address()
    );
    crate::linux::signal::die_at_once(fault.signal())
}

pub static CRASH_OBSERVER: std::sync::OnceLock<fn(Crash)> = std::sync::OnceLock::new();

fn announce(crash: Crash) {
    CRASH_OBSERVER.get().inspect(|observe| observe(crash));
}

pub static FAULT_HANDLER: std::sync::OnceLock<crate::raw::FaultHandler> =
    std::sync::OnceLock::new();

/// Offers a fault in host code to the tool. `info` and `context` are those of the kernel's frame.
pub fn tool_recovers<Info, Context>(info: &Info, context: &mut Context) -> bool {
    FAULT_HANDLER.get().filter(|_| Local::current().in_tool.get()).is_some_and(|handler| {
        let (info, context) = (std::ptr::from_ref(info), std::ptr::from_mut(context));
        // SAFETY: libc's types describe the same frame.
        unsafe { handler(&*info.cast(), &mut *context.cast()) }
    })
}
