//! What a tool can do from anywhere: a routine, an event, or a thread of its own.

use std::ffi::CString;
use std::fmt::Display;
use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Acquire;

use bytemuck::Pod;
use cotter_x86::slots::Slots;

use crate::StoppedThread;
use crate::engine::regions::Region;
use crate::engine::{self, Engine, Seat};
use crate::linux::descriptors::Role;
use crate::linux::mapping::PAGE;
use crate::linux::{memory, probing, signal};
use crate::x86::{Local, read_slot};

/// The program has no memory at an address, or none that allows the access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the program's memory at {address:#x} cannot be accessed")]
pub struct BadAddress {
    /// The first such address.
    pub address: u64,
    /// How many bytes were copied before it.
    pub done: usize,
}

/// Copies a page at a time, so that a failure is placed exactly.
fn by_pages(
    start: u64,
    length: usize,
    mut copy: impl FnMut(u64, Range<usize>) -> bool,
) -> Result<(), BadAddress> {
    assert!(Engine::if_started().is_some(), "the program has no memory before it starts");
    let mut done = 0;
    while done < length {
        let address = start.wrapping_add(done as u64);
        let end = length.min(done + (PAGE - address % PAGE) as usize);
        if !copy(address, done..end) {
            return Err(BadAddress { address, done });
        }
        done = end;
    }
    Ok(())
}

/// Fills `into` from the program's memory.
pub fn read_memory(address: u64, into: &mut [u8]) -> Result<(), BadAddress> {
    by_pages(address, into.len(), |address, part| {
        memory::read_code(address, &mut into[part]).is_ok()
    })
}

/// Reads a number, an array or other plain data from the program's memory.
pub fn read_value<V: Pod>(address: u64) -> Result<V, BadAddress> {
    let mut value = V::zeroed();
    read_memory(address, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
}

/// Reads a pointer or a `long`, whose size depends on the program's [architecture](crate::architecture).
pub fn read_word(address: u64) -> Result<u64, BadAddress> {
    let mut bytes = [0; 8];
    read_memory(address, &mut bytes[..crate::architecture().word_size()])
        .map(|()| u64::from_le_bytes(bytes))
}

/// Reads a C string from the program's memory, or its first `limit` bytes.
///
/// ```
/// # use cotter::{SystemCall, Thread, Tool};
/// # struct Example;
/// # impl Tool for Example {
/// #     type State = ();
/// fn system_call_entry(&self, _: &mut Thread<Self>, call: &mut SystemCall) {
///     if call.name() == Some("openat") {
///         eprintln!("opening {:?}", cotter::read_string(call.arguments[1], 4096));
///     }
/// }
/// # }
/// ```
pub fn read_string(address: u64, limit: usize) -> Result<CString, BadAddress> {
    let mut bytes = Vec::new();
    let mut has_ended = false;
    let read = by_pages(address, limit, |address, part| {
        bytes.resize(part.end, 0);
        let is_readable = memory::read_code(address, &mut bytes[part.clone()]).is_ok();
        has_ended = is_readable && bytes[part].contains(&0);
        is_readable && !has_ended
    });
    if !has_ended {
        read?;
    }
    bytes.push(0);
    Ok(std::ffi::CStr::from_bytes_until_nul(&bytes).expect("the last byte is zero").to_owned())
}

/// Writes to the program's memory. The tool's own memory counts as a bad address.
pub fn write_memory(address: u64, bytes: &[u8]) -> Result<(), BadAddress> {
    by_pages(address, bytes.len(), |address, part| {
        !crate::linux::mapping::host_area().contains(&address)
            && memory::write_bytes(address, &bytes[part]).is_ok()
    })
}

/// Gives the program zeroed, writable memory in the pages of `range` that nothing occupies, as if it
/// had mapped them. Do not call it from [`Tool::trace`](crate::Tool::trace).
pub fn provide_memory(range: Range<u64>, is_executable: bool) -> std::io::Result<()> {
    let pages = range.start / PAGE * PAGE..range.end.saturating_add(PAGE - 1) / PAGE * PAGE;
    let region = Region { writable: true, executable: is_executable, ..Region::default() };
    Ok(memory::fill_gaps(pages, region, &mut engine::engine().space())?)
}

/// The calling thread's [number](crate::Thread::id), or `None` on a thread of the tool's own.
#[inline(always)]
pub fn thread_id() -> Option<usize> {
    // SAFETY: the offset is a word's.
    Some(unsafe { read_slot(offset_of!(Slots, thread_id)) } as usize).filter(|&id| id != usize::MAX)
}

/// Marks a routine's slow path. Whenever that is reached, the routine goes on in a full call, so the
/// path adds no code to each site and borrows no registers there.
#[inline(always)]
pub fn stop_inlining() {
    std::hint::cold_path();
    crate::x86::tool_call::mark_escape();
}

/// Drops all translations, so that [`Tool::trace`](crate::Tool::trace) is asked again. A thread
/// first finishes the trace that it is in. What a [`Listing`](crate::Listing) inserted stays.
pub fn remove_instrumentation() {
    remove_instrumentation_in(0..u64::MAX);
}

/// As [`remove_instrumentation`], for the traces that have any code in `range`.
pub fn remove_instrumentation_in(range: Range<u64>) {
    Engine::if_started().inspect(|engine| engine.retranslate(range));
}

/// How many bytes of memory the code cache has at present.
pub fn cache_memory() -> usize {
    engine::cache::mapped_size()
}

/// Lets [`Tool::signal`](crate::Tool::signal) see `signal` even if the program ignores it, and if so
/// asked, even while the program blocks it. Call it before the program starts.
///
/// # Panics
/// If it is SIGKILL, SIGSTOP or no signal.
#[track_caller]
pub fn intercept_signal(signal: i32, even_if_blocked: bool) {
    let is_catchable =
        (1..=64).contains(&signal) && !signal::SignalSet::UNBLOCKABLE.contains(signal);
    assert!(is_catchable, "signal {signal} cannot be intercepted");
    signal::intercept(signal, even_if_blocked);
}

/// Another thread is stopping the program, or the program has not started or has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the program's threads are being stopped already")]
pub struct AlreadyStopping;

/// Stops all the program's threads but the calling one, gives them to `inspect` in the order of their
/// numbers, and lets them go on. Each stops between two instructions or in a system call, and never
/// in the tool's code. Do not call it from [`Tool::trace`](crate::Tool::trace), or with a lock that
/// a routine may be waiting for.
///
/// ```
/// # use cotter::{Tool};
/// # struct Example;
/// # impl Tool for Example {
/// #     type State = ();
/// /// Samples every thread, from a thread of the tool's own.
/// fn program_start(&self) {
///     std::thread::spawn(|| loop {
///         std::thread::sleep(std::time::Duration::from_millis(10));
///         let places = cotter::stop_threads(|all| all.iter().map(|it| it.rip()).collect::<Vec<_>>());
///         eprintln!("{places:x?}");
///     });
/// }
/// # }
/// ```
pub fn stop_threads<R>(
    inspect: impl FnOnce(&mut [&mut StoppedThread]) -> R,
) -> Result<R, AlreadyStopping> {
    hold_threads().map(|mut held| inspect(&mut held.iter_mut().collect::<Vec<_>>()))
}

/// Stopped threads, which go on when this is dropped.
pub struct HeldThreads {
    process: std::sync::Arc<engine::Process>,
    threads: Vec<&'static mut StoppedThread>,
}

impl std::ops::Deref for HeldThreads {
    type Target = [&'static mut StoppedThread];

    fn deref(&self) -> &Self::Target {
        &self.threads
    }
}

impl HeldThreads {
    /// The threads, to change.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut StoppedThread> {
        self.threads.iter_mut().map(|thread| &mut **thread)
    }
}

impl Drop for HeldThreads {
    fn drop(&mut self) {
        self.process.resume();
    }
}

/// As [`stop_threads`], for a stop that does not fit in a closure.
pub fn hold_threads() -> Result<HeldThreads, AlreadyStopping> {
    let own = Local::current().seat.get();
    let process =
        Seat::current_process().filter(|process| process.try_stop(own)).ok_or(AlreadyStopping)?;
    // SAFETY: they have just been stopped, and the calling one is left out.
    let threads = unsafe { engine::Thread::all_of(&process) }.into_iter();
    let others = threads.filter(|thread| !own.is_some_and(|own| std::ptr::eq(thread.seat, own)));
    Ok(HeldThreads { threads: others.map(StoppedThread::new).collect(), process })
}

/// Does `wait`, which may take long, in a routine. A fork or the program's end would otherwise wait
/// for the routine to return; after the end, this never does. It must use no lock and no heap.
pub fn blocking<R>(wait: impl FnOnce() -> R) -> R {
    match Local::current().seat.get().zip(Seat::current_process()) {
        Some((seat, process)) => process.blocking(seat, wait),
        None => wait(),
    }
}

/// Whether a signal, or a request to stop, is waiting for the calling routine to return.
pub fn is_interrupted() -> bool {
    Local::current().attention.load(Acquire)
        || Seat::current_process().is_some_and(|process| process.is_stopping())
}

/// Says what has gone wrong, and ends the process at once with the status of Cotter's own failures.
pub fn fail(cause: impl Display) -> ! {
    crate::message::fatal!("{cause}")
}

/// In [`Tool::save`](crate::Tool::save), keeps one file open for [`take_kept_file`]. The tool's other
/// descriptors close at the `exec`, so the reader of a pipe would see its end.
pub fn keep_across_exec(file: impl AsFd) -> io::Result<()> {
    let process = Seat::current_process().ok_or(io::ErrorKind::NotFound)?;
    let _room = engine::lock(&process.limits).lift();
    Ok(process.descriptors.keep(Role::Kept, file)?)
}

/// In [`Tool::restore`](crate::Tool::restore), takes the file that was [kept](keep_across_exec).
pub fn take_kept_file() -> io::Result<File> {
    let kept = Seat::current_process().and_then(|process| process.descriptors.take(Role::Kept));
    Ok(kept.ok_or(io::ErrorKind::NotFound)?.try_clone()?.into())
}

/// Ends the program as if it had called `_exit`, with all the events of that. Do not call it from
/// those events or from [`Tool::trace`](crate::Tool::trace).
pub fn exit(status: u8) -> ! {
    if probing::is_on() {
        probing::exit(status);
    }
    // SAFETY: it is the calling thread, and the frames that use it never resume.
    if let Some(thread) = Local::current().seat.get().and_then(|seat| unsafe { seat.occupant() }) {
        thread.exit_now(status);
    }
    let Some(process) = Seat::current_process() else { std::process::exit(status.into()) };
    process.exit_request.get_or_init(|| status);
    let seats = Seat::all_of(&process).into_iter().filter(|seat| !seat.vacant.load(Acquire));
    seats.for_each(signal::kick);
    loop {
        std::thread::park();
    }
}
