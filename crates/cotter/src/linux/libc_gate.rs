//! Keeping what the tool does with the host's libc out of the guest's way.
//!
//! Before `main`, the entries of a few libc functions are patched, so that even libc's own calls
//! come here. New descriptors move high, stdout and stderr go to the copies that the engine keeps,
//! and new threads get none of the guest's signals.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use libc::*;
use rustix::io::Errno;

use super::descriptors::Role;
use super::host_threads;
use super::mapping::{Mapping, PAGE};
use super::signal::SignalSet;
use super::{layout, sys, tool_descriptors};
use crate::engine::Seat;
use crate::x86::Local;

/// The signal that glibc takes for itself when it first creates a thread.
const SIGSETXID: i32 = 33;

type Start = extern "C" fn(*mut c_void) -> *mut c_void;
type Create =
    unsafe extern "C" fn(*mut pthread_t, *const pthread_attr_t, Start, *mut c_void) -> c_int;

static ORIGINAL_CREATE: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// What stands in for the system call within libc's `fork`.
    static FORK: Cell<Option<*mut dyn FnMut() -> Result<u64, Errno>>> = const { Cell::new(None) };
}

fn returned(result: Result<u64, Errno>) -> i64 {
    result.map_or_else(
        |error| {
            // SAFETY: the location is this thread's.
            unsafe { *__errno_location() = error.raw_os_error() };
            -1
        },
        |value| value as i64,
    )
}

/// The wrappers below take a system call's arguments as they are.
fn call(number: i64, arguments: [u64; 4]) -> Result<u64, Errno> {
    // SAFETY: it is the call that libc's own wrapper would have made.
    unsafe { sys::call(number, &arguments) }
}

extern "C" fn create<const NUMBER: i64>(a: u64, b: u64, c: u64, d: u64) -> i64 {
    returned(tool_descriptors::with_room(|| tool_descriptors::adopt(call(NUMBER, [a, b, c, d])?)))
}

/// `INDEX` is that of the argument that points to the pair.
extern "C" fn create_pair<const NUMBER: i64, const INDEX: usize>(
    a: u64,
    b: u64,
    c: u64,
    d: u64,
) -> i64 {
    returned(tool_descriptors::with_room(|| {
        call(NUMBER, [a, b, c, d])?;
        // SAFETY: the kernel has just written there.
        for fd in unsafe { &mut *([a, b, c, d][INDEX] as *mut [i32; 2]) } {
            *fd = tool_descriptors::adopt(*fd as u64)? as i32;
        }
        Ok(0)
    }))
}

extern "C" fn control(fd: u64, command: u64, argument: u64) -> i64 {
    match command as i32 {
        F_DUPFD | F_DUPFD_CLOEXEC => create::<SYS_fcntl>(standard_copy(fd), command, argument, 0),
        _ => returned(call(SYS_fcntl, [fd, command, argument, 0])),
    }
}

extern "C" fn close_own(fd: u64) -> i64 {
    tool_descriptors::forget(fd as i32);
    returned(call(SYS_close, [fd, 0, 0, 0]))
}

fn standard_copy(fd: u64) -> u64 {
    let role = match fd as i32 {
        1 => Role::Stdout,
        2 => Role::Stderr,
        _ => return fd,
    };
    Seat::current_process()
        .and_then(|process| process.descriptors.number(role))
        .map_or(fd, |copy| copy as u64)
}

extern "C" fn output<const NUMBER: i64>(fd: u64, b: u64, c: u64) -> i64 {
    returned(call(NUMBER, [standard_copy(fd), b, c, 0]))
}

extern "C" fn create_thread(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    start: Start,
    argument: *mut c_void,
) -> c_int {
    extern "C" fn begin(data: *mut c_void) -> *mut c_void {
        // SAFETY: it is the box below.
        let (start, argument) = *unsafe { Box::from_raw(data.cast::<(Start, *mut c_void)>()) };
        Local::install_spare();
        host_threads::check_in();
        sys::set_signal_mask(SignalSet::ASYNCHRONOUS);
        start(argument)
    }
    let (mask, action) = (sys::block_all_signals(), sys::swap_action(SIGSETXID, None));
    let data = Box::into_raw(Box::new((start, argument)));
    host_threads::announce();
    // SAFETY: it is libc's function, with the caller's arguments but for the start.
    let error = unsafe {
        let original = std::mem::transmute::<u64, Create>(ORIGINAL_CREATE.load(Relaxed));
        original(thread, attributes, begin, data.cast())
    };
    if error != 0 {
        host_threads::call_off();
    }
    if crate::engine::Engine::if_started().is_some() || super::attach::is_visit() {
        sys::swap_action(SIGSETXID, Some(&action));
    }
    sys::set_signal_mask(mask);
    error
}

/// A program that the tool starts must not inherit the mask that Cotter gave the calling thread.
extern "C" fn execute(path: u64, arguments: u64, environment: u64) -> i64 {
    let mask = sys::block_all_signals();
    let is_cotters = SignalSet::ASYNCHRONOUS & !SignalSet::UNBLOCKABLE & !mask == SignalSet::EMPTY;
    sys::set_signal_mask(if is_cotters { SignalSet::EMPTY } else { mask });
    let failure = call(SYS_execve, [path, arguments, environment, 0]);
    sys::set_signal_mask(mask);
    returned(failure)
}

extern "C" fn fork_call() -> i64 {
    returned(match FORK.take() {
        // SAFETY: the closure is alive in `fork_with`, further up the stack.
        Some(fork) => unsafe { (*fork)() },
        None => call(SYS_fork, [0; 4]),
    })
}

/// Makes the guest's own call within libc's `fork`, which keeps libc's locks sane in the child
/// whatever the tool's threads are doing.
pub fn fork_with(mut fork: impl FnMut() -> Result<u64, Errno>) -> Result<u64, Errno> {
    if symbol(c"_Fork").is_none() {
        return fork();
    }
    let mut result = Err(Errno::AGAIN);
    let mut noting = || {
        result = fork();
        result
    };
    // SAFETY: the closure is used during the call alone, so its lifetime does not matter.
    unsafe {
        FORK.set(Some(std::mem::transmute::<&mut dyn FnMut() -> Result<u64, Errno>, _>(
            &mut noting,
        )));
        libc::fork();
    }
    result
}

/// The address of one of libc's symbols.
pub fn symbol(name: &CStr) -> Option<u64> {
    // SAFETY: the name is a valid string.
    Some(unsafe { dlsym(RTLD_NEXT, name.as_ptr()) } as u64).filter(|&address| address != 0)
}

/// Copies the start of `function`, with a jump to the rest, to where it can still be called.
fn displace(function: u64, length: usize) -> Option<u64> {
    // SAFETY: a function of libc's is followed by more code.
    let code = unsafe { std::slice::from_raw_parts(function as *const u8, 64) };
    let copy = cotter_x86::patch::displaced(function, code, length)?;
    let page = std::mem::ManuallyDrop::new(Mapping::executable(None, PAGE).ok()?);
    // SAFETY: the page is new, and is never unmapped.
    unsafe { (page.start() as *mut u8).copy_from_nonoverlapping(copy.as_ptr(), copy.len()) };
    Some(page.start())
}

pub fn install() {
    macro_rules! patches {
        ($($($name:literal)+ => $replacement:expr,)*) => { [$($(($name, $replacement as *const () as u64),)+)*] };
    }
    let patches = patches! {
        c"open" c"__open_nocancel" => create::<SYS_open>,
        c"openat" => create::<SYS_openat>,
        c"creat" => create::<SYS_creat>,
        c"socket" => create::<SYS_socket>,
        c"accept" => create::<SYS_accept>,
        c"accept4" => create::<SYS_accept4>,
        c"dup" => create::<SYS_dup>,
        c"eventfd" => create::<SYS_eventfd2>,
        c"epoll_create1" => create::<SYS_epoll_create1>,
        c"inotify_init1" => create::<SYS_inotify_init1>,
        c"memfd_create" => create::<SYS_memfd_create>,
        c"timerfd_create" => create::<SYS_timerfd_create>,
        c"pipe" => create_pair::<SYS_pipe, 0>,
        c"pipe2" => create_pair::<SYS_pipe2, 0>,
        c"socketpair" => create_pair::<SYS_socketpair, 3>,
        c"fcntl" => control,
        c"close" c"__close_nocancel" => close_own,
        c"write" c"__write_nocancel" => output::<SYS_write>,
        c"writev" => output::<SYS_writev>,
        c"execve" => execute,
        c"_Fork" => fork_call,
        c"pthread_create" => create_thread,
    };
    let mut patches: Vec<_> = patches
        .into_iter()
        .filter_map(|(name, to)| Some((symbol(name)?, cotter_x86::patch::far_jump(to))))
        .collect();
    match patches.last().and_then(|(function, jump)| displace(*function, jump.len())) {
        Some(original) => ORIGINAL_CREATE.store(original, Relaxed),
        None => _ = patches.pop(),
    }
    apply(patches);
}

/// Makes libc take all further memory through [`layout`].
pub fn divert_mappings() {
    const HEAP_GROWTH: c_int = 1 << 20;
    extern "C" fn map(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64) -> i64 {
        returned(layout::map_for_libc([a, b, c, d, e, f]))
    }
    extern "C" fn unmap(address: u64, length: u64) -> i64 {
        let outcome = call(SYS_munmap, [address, length, 0, 0]);
        returned(outcome.inspect(|_| layout::note_unmapped(length)))
    }
    /// When the break cannot move, `malloc` turns to `mmap`.
    extern "C" fn refuse() -> i64 {
        returned(Err(Errno::NOMEM))
    }
    // SAFETY: these only give back the heap's spare room, and tune the allocator.
    unsafe {
        malloc_trim(0);
        mallopt(M_TOP_PAD, HEAP_GROWTH);
    }
    let patches =
        [(c"mmap", map as *const ()), (c"munmap", unmap as _), (c"sbrk", refuse as _)].into_iter();
    let jump = |(name, to)| Some((symbol(name)?, cotter_x86::patch::far_jump(to as u64)));
    apply(patches.filter_map(jump).collect());
}

/// Makes libc leave the program break alone from now on, although other threads may be allocating.
pub fn give_up_break() {
    // SAFETY: it is libc's record of the break. With this value `sbrk` fails, and the trim waits for
    // any that is in progress.
    unsafe {
        let current = symbol(c"__curbrk").map(|address| AtomicU64::from_ptr(address as *mut u64));
        for _ in 0..2 {
            current.inspect(|current| current.store(u64::MAX, Relaxed));
            malloc_trim(usize::MAX >> 1);
        }
    }
}

/// Overwrites the start of each function with its jump.
fn apply(mut patches: Vec<(u64, Vec<u8>)>) {
    // A preloaded library may have some of them, so each page is opened on its own.
    patches.sort_unstable();
    for group in patches.chunk_by(|a, b| b.0 - a.0 < 256 * PAGE) {
        let (start, end) = (group[0].0 / PAGE * PAGE, group[group.len() - 1].0 + 16);
        let protect = |protection: i32| {
            call(SYS_mprotect, [start, end - start, (protection | PROT_READ | PROT_EXEC) as u64, 0])
        };
        if protect(PROT_WRITE).is_ok() {
            for (function, jump) in group {
                // SAFETY: no other thread is in them, and each function is longer than the jump.
                unsafe {
                    (*function as *mut u8).copy_from_nonoverlapping(jump.as_ptr(), jump.len())
                };
            }
            let _ = protect(0);
        }
    }
}
