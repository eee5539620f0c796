//! `-pid`, `PIN_Detach` and `PIN_Attach`.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use cotter::Attachment;

use crate::callbacks::{self, Event, Handle};
use crate::constants::*;
use crate::ffi::{self, lock};
use crate::messages::fail;
use crate::process;

/// Until the tool starts the program, a failure can leave that as it was.
static UNDECIDED: Mutex<Option<Attachment>> = Mutex::new(None);
/// How many threads `-pid` has found, or zero.
static FOUND_THREADS: AtomicU32 = AtomicU32::new(0);

thread_local!(static IS_BOOTING: Cell<bool> = const { Cell::new(false) });

/// Returns whether this is the program's process, and not the command's.
pub fn begin() -> bool {
    let Some(attachment) = Attachment::begin() else { return false };
    FOUND_THREADS.store(attachment.threads as u32, Relaxed);
    process::set_auxiliary_vector(attachment.auxiliary_vector.clone());
    IS_BOOTING.set(true);
    *lock(&UNDECIDED) = Some(attachment);
    true
}

/// As under Pin, the tool's own path is the command's, and those that it opens are the program's.
pub fn enter_programs_folder() {
    if PIN_IsAttaching() {
        let _ = std::env::set_current_dir("/proc/self/cwd");
    }
}

/// Under Pin, the tool's `main` runs on the program's first thread.
pub fn stands_for_first_thread() -> bool {
    IS_BOOTING.get()
}

pub fn commit() {
    IS_BOOTING.set(false);
    lock(&UNDECIDED).take();
}

/// Returns only if no process is waiting to be taken over.
pub fn decline(cause: &str) {
    let attachment = lock(&UNDECIDED).take();
    if let Some(attachment) = attachment {
        attachment.decline(cause);
    }
}

/// Says why the attach has failed, with the words that scripts look for.
pub fn refuse(failure: &str) -> ! {
    let hint = match failure {
        _ if failure.ends_with("under Cotter already") => " (Pin is already attached)",
        _ if failure.ends_with("first thread has ended") => {
            " (The main thread of the application is a zombie thread. \
            Pin can't attach to an application which its main thread is a zombie thread)"
        }
        _ => "",
    };
    fail!("{}{hint}", failure.replacen("cannot attach", "Could not attach", 1))
}

pub fn conclude_detach() {
    Event::Detach.announce(&[]);
    callbacks::remove(|_| true);
}

pub extern "C" fn PIN_IsAttaching() -> bool {
    FOUND_THREADS.load(Relaxed) != 0
}

pub extern "C" fn PIN_GetInitialThreadCount() -> u32 {
    FOUND_THREADS.load(Relaxed).max(1)
}

pub extern "C" fn PIN_AddDetachFunction(function: u64, value: u64) -> Handle {
    Event::Detach.add(function, value)
}

pub extern "C" fn PIN_AddThreadAttachFunction(function: u64, value: u64) -> Handle {
    Event::ThreadAttach.add(function, value)
}

pub extern "C" fn PIN_AddThreadDetachFunction(function: u64, value: u64) -> Handle {
    Event::ThreadDetach.add(function, value)
}

pub extern "C" fn PIN_Detach() {
    cotter::detach();
}

pub extern "C" fn PIN_Attach(function: u64, value: u64) -> u32 {
    if !cotter::is_detached() {
        return ATTACH_FAILED_DETACH;
    }
    crate::events::begin_run();
    ffi::call(function, &[value]);
    cotter::attach().unwrap_or_else(|error| fail!("PIN_Attach: {error}"));
    ATTACH_INITIATED
}
