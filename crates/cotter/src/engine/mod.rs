//! The core: threads run from the code cache, and come here when they need something.

mod cache;
mod dispatch;
mod execute;
mod gate;
mod process;
pub mod regions;
mod seat;
mod space;
pub mod tallies;
mod thread;
mod translate;

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

pub use process::Process;
pub use seat::Seat;
pub use space::Space;
pub use thread::Thread;

use crate::Tool;
use crate::linux::handoff::Settings;

static ENGINE: OnceLock<Engine> = OnceLock::new();

/// All that the threads of one address space share.
pub struct Engine {
    pub tool: Box<dyn Tool>,
    pub settings: Settings,
    space: Mutex<Space>,
}

impl Engine {
    pub fn start(tool: Box<dyn Tool>, settings: Settings, space: Space) {
        let engine = Self { tool, settings, space: Mutex::new(space) };
        assert!(ENGINE.set(engine).is_ok(), "a process runs one program");
    }

    pub fn has_started() -> bool {
        ENGINE.get().is_some()
    }

    pub fn space(&self) -> MutexGuard<'_, Space> {
        lock(&self.space)
    }
}

pub fn engine() -> &'static Engine {
    ENGINE.get().expect("the engine has started")
}

/// A panic ends the process, so poisoning has no meaning here.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
