//! Each of the program's threads has thread-local values of its own.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cotter::Image;
use cotter::probe::{Probe, Probing};

use crate::probes;
use crate::support::{AtLoad, Suite, address, listing, note};

pub fn add(suite: &mut Suite) {
    let translated = |image: &Image| listing::<AtLoad>(image, "ask").replace(|_, _| count_call());
    suite.case("thread_locals", move || AtLoad(translated), "dropped, destroyed");
    let probed = |image: &Image| {
        Probe::at(address(image, "ask")).replace(|_, _| count_call()).unwrap();
    };
    suite.tool("probed_thread_locals", move || Probing(probes::AtLoad(probed)));
    suite.test("thread_locals::probed", |options| {
        let outcome = crate::support::run("probed_thread_locals", options, "thread_locals", &[]);
        assert_eq!((&*outcome.stdout, &*outcome.report), (&b"ok\n"[..], "dropped, destroyed"));
    });
}

/// Notes the fifth event of a kind.
fn count_end(count: &AtomicU64, kind: &str) {
    if count.fetch_add(1, Relaxed) == 4 {
        note!("{kind}");
    }
}

struct Calls(Cell<u64>);

impl Drop for Calls {
    fn drop(&mut self) {
        static DROPPED: AtomicU64 = AtomicU64::new(0);
        count_end(&DROPPED, "dropped");
    }
}

/// Returns the thread's calls so far, as tens from Rust's kind of value and ones from libc's.
fn count_call() -> u64 {
    extern "C" fn destroy(value: *mut c_void) {
        static DESTROYED: AtomicU64 = AtomicU64::new(0);
        assert_eq!(value as u64, 2);
        count_end(&DESTROYED, "destroyed");
    }
    static KEY: LazyLock<libc::pthread_key_t> = LazyLock::new(|| {
        let mut key = 0;
        // SAFETY: the pointer is valid.
        assert_eq!(unsafe { libc::pthread_key_create(&mut key, Some(destroy)) }, 0);
        key
    });
    thread_local!(static CALLS: Calls = const { Calls(Cell::new(0)) });
    // SAFETY: the key exists, and its values are only numbers.
    let ones = unsafe {
        let calls = libc::pthread_getspecific(*KEY) as u64 + 1;
        libc::pthread_setspecific(*KEY, calls as _);
        calls
    };
    CALLS.with(|calls| calls.0.replace(calls.0.get() + 10)) + 10 + ones
}
