//! What the process was started with, before Rust's runtime changed it.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::OnceLock;

use super::descriptors;
use super::signal::Action;
use super::sys;

pub struct Inherited {
    /// The runtime ignores SIGPIPE.
    pub pipe_action: Action,
    /// The runtime opens `/dev/null` on each of descriptors 0 to 2 that is closed.
    pub closed: [bool; 3],
    /// The address of the environment's pointers on the stack.
    environment: usize,
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static CAPTURE: extern "C" fn(c_int, *const *const c_char) = capture;

extern "C" fn capture(count: c_int, arguments: *const *const c_char) {
    super::mapping::confine_host_heap();
    INHERITED.get_or_init(|| Inherited {
        pipe_action: sys::swap_action(libc::SIGPIPE, None),
        closed: [0, 1, 2].map(|fd| rustix::io::fcntl_getfd(descriptors::borrow(fd)).is_err()),
        environment: arguments.wrapping_add(count as usize + 1) as usize,
    });
    // The tool's `main` may open files and start threads before it starts the engine.
    crate::x86::Local::install_spare();
    super::libc_gate::install();
    if super::attach::is_visit() {
        super::libc_gate::divert_mappings();
    }
}

/// Whether the entry steers the dynamic loader, and is meant for the guest's. The tool's binary may
/// need the library path that it was started with.
pub fn steers_loader(entry: &CString) -> bool {
    let entry = entry.as_bytes();
    (entry.starts_with(b"LD_") && !entry.starts_with(b"LD_LIBRARY_PATH="))
        || entry.starts_with(b"GLIBC_TUNABLES=")
}

pub fn get() -> &'static Inherited {
    INHERITED.get().expect("libc runs constructors before main")
}

impl Inherited {
    fn environment_pointers(&self) -> impl Iterator<Item = *const *const c_char> {
        (0..).map(|index| (self.environment as *const *const c_char).wrapping_add(index))
    }

    /// Every entry, in order, even one that names no variable.
    pub fn environment(&self) -> Vec<CString> {
        // SAFETY: the kernel ends the array with a null pointer, and the stack keeps the strings.
        let entry =
            |pointer: *const *const c_char| unsafe { Some(CStr::from_ptr((*pointer).as_ref()?)) };
        self.environment_pointers().map_while(entry).map(CStr::to_owned).collect()
    }

    /// The environment for another host.
    pub fn host_environment(&self) -> Vec<CString> {
        self.environment().into_iter().filter(|entry| !steers_loader(entry)).collect()
    }

    /// The auxiliary vector, without its terminator.
    pub fn auxiliary_vector(&self) -> Vec<[u64; 2]> {
        // SAFETY: it follows the environment, and the null pointers that `unsetenv` may have left.
        unsafe {
            let after = self.environment_pointers().skip_while(|&pointer| !(*pointer).is_null());
            let first =
                after.into_iter().find(|&pointer| !(*pointer).is_null()).expect("it is endless");
            let pairs = (0..).map(|index| first.cast::<[u64; 2]>().add(index).read());
            pairs.take_while(|pair| pair[0] != libc::AT_NULL).collect()
        }
    }

    pub fn restore(&self) {
        sys::swap_action(libc::SIGPIPE, Some(&self.pipe_action));
        self.close_stand_ins();
    }

    pub fn close_stand_ins(&self) {
        for fd in (0..3).filter(|&fd| self.closed[fd as usize]) {
            // SAFETY: the runtime opened it and keeps no handle.
            drop(unsafe { descriptors::own(fd) });
        }
    }
}
