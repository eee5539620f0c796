//! Changing code only while no thread runs it, and moving the threads that are within it.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::worker::ClosedBorder;
use super::{arena, crossing, sites};
use crate::linux::attach::{self, Position};
use crate::linux::mapping::host_area;
use crate::linux::memory;
use crate::probe::Refusal;

/// How much of a stack is searched for the addresses that its thread will go on at.
const SEARCHED_WORDS: usize = 8192;
/// In a signal frame, the code segment is in the second word after RIP.
const CODE_SEGMENT: u16 = 0x33;

/// Whether all the program's threads are held in the host.
static IS_HELD: AtomicBool = AtomicBool::new(false);

thread_local!(static UNTOUCHED: RefCell<Range<u64>> = const { RefCell::new(0..0) });

/// Where a displaced instruction is now.
pub struct Copy {
    pub address: u64,
    /// Whether return addresses must move too.
    pub is_returned_to: bool,
}

pub fn set_held(is_held: bool) {
    IS_HELD.store(is_held, SeqCst);
}

pub fn is_held() -> bool {
    IS_HELD.load(SeqCst)
}

fn is_at_rest(address: u64) -> bool {
    is_held() || UNTOUCHED.with_borrow(|code| code.contains(&address))
}

/// What a [`patch`] at `address` needs, and must get before the lock on the sites.
pub fn prepare(address: u64) -> Option<ClosedBorder> {
    (!is_at_rest(address)).then(attach::close_border)
}

/// No thread can come to `code` before `work` is done.
pub fn while_untouched(code: Range<u64>, work: impl FnOnce()) {
    let outer = UNTOUCHED.replace(code);
    work();
    UNTOUCHED.set(outer);
}

/// Calls `write`, which changes the code at `address`, at a time when that is safe.
pub fn patch<E>(
    address: u64,
    write: impl FnOnce() -> Result<(), E>,
    copy_of: impl Fn(u64) -> Option<Copy>,
) -> Result<Result<(), E>, Refusal> {
    if is_at_rest(address) {
        return Ok(write());
    }
    let patch = |threads: &mut [Position]| {
        write().map(|()| threads.iter_mut().for_each(|it| step_aside(it, &copy_of)))
    };
    attach::with_threads_stopped(patch).map_err(Refusal::CannotStop)
}

/// The words on a stack, each with its address and whether it is a signal frame's RIP.
fn stack_words(stack_pointer: u64) -> impl Iterator<Item = (u64, u64, bool)> {
    let (start, mut words) = (stack_pointer & !7, vec![0u64; SEARCHED_WORDS]);
    // What cannot be read stays zero.
    let _ = crate::read_memory(start, bytemuck::cast_slice_mut(&mut words));
    (0..SEARCHED_WORDS - 2)
        .map(move |at| (start + 8 * at as u64, words[at], words[at + 2] as u16 == CODE_SEGMENT))
}

/// Moves a thread, and the handlers' frames on its stack, from displaced instructions to their copies.
pub fn step_aside(thread: &mut Position, copy_of: impl Fn(u64) -> Option<Copy>) {
    thread.rip = copy_of(thread.rip).map_or(thread.rip, |copy| copy.address);
    for (place, word, is_interrupted) in stack_words(thread.stack_pointer).filter(|it| it.1 != 0) {
        if let Some(copy) = copy_of(word).filter(|copy| is_interrupted || copy.is_returned_to) {
            let _ = memory::write(place, copy.address);
        }
    }
}

/// Once the probes are out, waits a little for all threads to leave their code, and frees that.
/// Returns whether the host is no longer needed.
pub fn vacate() -> bool {
    if !sites::all().is_closed() {
        return false;
    }
    let mut code = arena::ranges();
    code.push(host_area());
    let is_ours = |address: u64| code.iter().any(|range| range.contains(&address));
    let is_inside = |thread: &Position| {
        is_ours(thread.rip)
            || stack_words(thread.stack_pointer).any(|(_, word, is_rip)| is_rip && is_ours(word))
    };
    let is_vacant = (0..8).any(|attempt| {
        std::thread::sleep(Duration::from_micros(100 << attempt));
        let is_idle =
            |threads: &mut [Position]| !threads.iter().any(is_inside) && crossing::is_idle();
        crossing::is_idle() && attach::with_threads_stopped(is_idle) == Ok(true)
    });
    if is_vacant && !sites::has_relocated() {
        // SAFETY: nothing leads there, and no thread is there.
        unsafe { arena::release() };
    }
    is_vacant
}
