//! A tool's own function for fetching the program's code.

use std::sync::Mutex;

use crate::callbacks::Event;
use crate::exceptions::{Exception, PIN_SafeCopyEx};
use crate::ffi::{self, lock};

/// The latest function, and its value.
static FETCHER: Mutex<Option<(u64, u64)>> = Mutex::new(None);

pub extern "C" fn PIN_AddFetchFunction(function: u64, value: u64) {
    *lock(&FETCHER) = Some((function, value));
    cotter::raw::supply_code(|address, into| {
        Event::Trace.during(|| PIN_FetchCode(into.as_mut_ptr(), address as _, into.len(), None))
    });
}

pub extern "C" fn PIN_FetchCode(
    to: *mut u8,
    from: *const u8,
    size: usize,
    fault: Option<&mut Exception>,
) -> usize {
    let Some((function, value)) = *lock(&FETCHER) else {
        return PIN_SafeCopyEx(to, from, size, fault);
    };
    let unwanted = &mut Exception::default();
    let fault = std::ptr::from_mut(fault.unwrap_or(unwanted));
    ffi::call(function, &[to as u64, from as u64, size as u64, fault as u64, value]) as usize
}
