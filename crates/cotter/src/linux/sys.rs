//! System calls that the engine makes for itself, and that rustix lacks or libc would filter.

use std::ops::Range;

use rustix::io::Errno;

use super::signal::{Action, SigInfo, SignalSet, Stack};
use crate::x86::kernel_call;

/// Splits the kernel's result into a value or an error.
pub fn decode(result: u64) -> Result<u64, Errno> {
    match result as i64 {
        error @ -4095..0 => Err(Errno::from_raw_os_error(-error as i32)),
        _ => Ok(result),
    }
}

pub fn encode(error: Errno) -> u64 {
    -i64::from(error.raw_os_error()) as u64
}

/// # Safety
/// The call must not break anything that the host relies on.
pub unsafe fn call(number: i64, given: &[u64]) -> Result<u64, Errno> {
    let mut arguments = [0; 6];
    arguments[..given.len()].copy_from_slice(given);
    // SAFETY: the caller vouches for the call.
    decode(unsafe { kernel_call::immediate(number as u64, arguments) })
}

/// Maps anonymous memory by the kernel's 32-bit entry, which places it as for a 32-bit program.
pub fn map_low(address: u64, size: u64, protection: i32, flags: i32) -> Result<u64, Errno> {
    assert!(flags & libc::MAP_FIXED == 0);
    let size = u32::try_from(size).map_err(|_| Errno::NOMEM)?;
    let arguments = [address, size.into(), protection as u64, flags as u64, u64::MAX, 0];
    // SAFETY: it replaces nothing.
    decode(unsafe { kernel_call::immediate_32(syscalls::x86::Sysno::mmap2 as u64, &arguments) })
}

pub fn address_of<T>(value: &T) -> u64 {
    std::ptr::from_ref(value) as u64
}

pub fn pid() -> u64 {
    std::process::id().into()
}

pub fn tid() -> u64 {
    rustix::thread::gettid().as_raw_pid() as u64
}

pub fn exit_process(status: u64) -> ! {
    // SAFETY: it ends the process.
    unsafe { libc::_exit(status as i32) }
}

/// Sets the real signal mask, and returns the old one.
pub fn set_signal_mask(mask: SignalSet) -> SignalSet {
    let mut old = SignalSet::EMPTY;
    let arguments = [libc::SIG_SETMASK as u64, address_of(&mask), &raw mut old as u64, 8];
    // SAFETY: the pointers are valid.
    unsafe { call(libc::SYS_rt_sigprocmask, &arguments) }.expect("any mask is valid");
    old
}

pub fn block_all_signals() -> SignalSet {
    set_signal_mask(SignalSet::ALL)
}

/// Returns the real action, and replaces it if given another.
pub fn swap_action(signal: i32, new: Option<&Action>) -> Action {
    let mut old = Action::default();
    let arguments = [signal as u64, new.map_or(0, address_of), &raw mut old as u64, 8];
    // SAFETY: the pointers are valid, and a handler is always the engine's or the host's.
    unsafe { call(libc::SYS_rt_sigaction, &arguments) }.expect("the signal can be caught");
    old
}

pub fn set_signal_stack(memory: Range<u64>) {
    let stack = Stack::new(memory.start, memory.end - memory.start, 0);
    // SAFETY: the pointer is valid, and the memory is set aside for this.
    unsafe { call(libc::SYS_sigaltstack, &[address_of(&stack)]) }.expect("the stack is valid");
}

/// Queues a signal for the calling thread.
pub fn queue_for_self(info: &SigInfo) {
    queue_for_thread(pid(), tid(), info);
}

/// Only the first thread may keep the sender's details.
pub fn send_to_process(info: &SigInfo) {
    // SAFETY: the pointer is valid.
    let _ = unsafe {
        call(libc::SYS_rt_sigqueueinfo, &[pid(), info.signal as u64, address_of(info)])
            .or_else(|_| call(libc::SYS_kill, &[pid(), info.signal as u64]))
    };
}

pub fn queue_for_thread(pid: u64, tid: u64, info: &SigInfo) {
    let arguments = [pid, tid, info.signal as u64, address_of(info)];
    // SAFETY: the pointer is valid. It fails only where the sender would have found a full queue.
    let _ = unsafe { call(libc::SYS_rt_tgsigqueueinfo, &arguments) };
}

/// Those that wait for the calling thread or its process.
pub fn pending_signals() -> SignalSet {
    let mut set = SignalSet::EMPTY;
    // SAFETY: the pointer is valid.
    unsafe { call(libc::SYS_rt_sigpending, &[&raw mut set as u64, 8]) }.expect("the size is right");
    set
}

/// A new descriptor that can be read while one of `signals` waits.
pub fn signal_descriptor(signals: SignalSet) -> Result<i32, Errno> {
    let flags = (libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) as u64;
    // SAFETY: the pointer is valid.
    unsafe { call(libc::SYS_signalfd4, &[u64::MAX, address_of(&signals), 8, flags]) }
        .map(|fd| fd as i32)
}

pub fn thread_exists(tid: u64) -> bool {
    // SAFETY: signal 0 is not sent.
    unsafe { call(libc::SYS_tgkill, &[pid(), tid, 0]) }.is_ok()
}

/// The same for a thread of any process.
pub fn task_exists(tid: u64) -> bool {
    // SAFETY: signal 0 is not sent.
    Err(Errno::SRCH) != unsafe { call(libc::SYS_tkill, &[tid, 0]) }
}

/// Waits for something that is about to happen, if it is going to. Returns whether it has.
pub fn await_briefly(mut has_happened: impl FnMut() -> bool) -> bool {
    let deadline = std::time::Instant::now() + std::time::Duration::from_millis(200);
    while !has_happened() {
        if std::time::Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(std::time::Duration::from_micros(50));
    }
    true
}

pub fn discard_pending(signal: i32) {
    let (set, no_wait) = (SignalSet::of(&[signal]), [0u64; 2]);
    let arguments = [address_of(&set), 0, address_of(&no_wait), 8];
    // SAFETY: the pointers are valid.
    while unsafe { call(libc::SYS_rt_sigtimedwait, &arguments) }.is_ok() {}
}

/// `prctl` with an option that touches no memory.
pub fn prctl_value(option: i32) -> Result<u64, Errno> {
    // SAFETY: every pointer that the option could take is null.
    unsafe { call(libc::SYS_prctl, &[option as u64]) }
}

/// Whether anything is mapped at `address`.
pub fn is_mapped(address: u64) -> bool {
    let page = address & !(super::mapping::PAGE - 1);
    // SAFETY: with MS_ASYNC the call only looks.
    unsafe { call(libc::SYS_msync, &[page, 1, libc::MS_ASYNC as u64]) }.is_ok()
}

/// The real program break, which is the host's.
pub fn host_break() -> u64 {
    // SAFETY: an impossible break changes nothing.
    unsafe { call(libc::SYS_brk, &[0]) }.expect("brk has no errors")
}

pub fn has_capability(capability: rustix::thread::CapabilitySet) -> bool {
    rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(capability))
}

/// The system's own words for an error, with no number after them.
pub fn describe(error: Errno) -> String {
    let text = std::io::Error::from(error).to_string();
    text.split(" (os error").next().unwrap_or_default().to_lowercase()
}
