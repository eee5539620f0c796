//! The engine's dealings with Linux.

pub mod attach;
pub mod descriptors;
pub mod direct_calls;
mod exec_call;
pub mod handoff;
pub mod host_memory;
mod host_threads;
pub mod host_tls;
pub mod images;
mod inherited;
pub mod launch;
pub mod layout;
mod libc_gate;
pub mod limits;
mod loader;
pub mod mapping;
mod maps;
pub mod memory;
pub mod output;
pub mod probing;
pub mod restartable;
pub mod seccomp;
pub mod signal;
mod start;
mod status;
pub mod sys;
mod syscall;
pub mod thread_locals;
mod tool_descriptors;

/// What the kernel would keep for a guest thread, if the engine did not need the real thing.
pub struct ThreadState {
    signals: signal::ThreadSignals,
    /// The address of the thread's rseq area.
    rseq_area: Option<u64>,
    /// The address of a system call that Cotter has interrupted, to take the thread over or let it go.
    interrupted: Option<(u64, attach::Restart)>,
    /// It was running before an attach.
    pub is_adopted: bool,
    dispatch: Option<syscall::UserDispatch>,
    /// Its process is a guest in another's address space, and no parent waits to clear up.
    pub frees_own_seat: bool,
    /// Kept here because the child of a `vfork` cannot free it after its `exec`.
    next_program: Option<exec_call::ExecCall>,
}

impl ThreadState {
    fn new(signals: signal::ThreadSignals) -> Self {
        Self {
            signals,
            rseq_area: None,
            interrupted: None,
            is_adopted: false,
            dispatch: None,
            frees_own_seat: false,
            next_program: None,
        }
    }
}
