//! The core: threads run from the code cache, and come here when they need something.

pub mod cache;
mod dispatch;
mod escape;
mod execute;
mod gate;
mod hooks;
mod lifecycle;
mod locks;
mod process;
mod promote;
mod recover;
pub mod regions;
mod seat;
mod space;
pub mod standing;
pub mod stats;
pub mod supplier;
pub mod tallies;
mod thread;
mod translate;

use std::sync::{Mutex, OnceLock};

pub use hooks::{Hooks, as_tool};
pub use lifecycle::flush_tool_output;
pub use locks::{Locked, exclusively, lock, lock_across_forks};
pub use process::Process;
pub use seat::Seat;
pub use space::{Space, SpaceGuard, overlap};
pub use thread::Thread;

use crate::linux::handoff::Settings;

static ENGINE: OnceLock<Engine> = OnceLock::new();

/// All that the threads of one address space share.
pub struct Engine {
    pub tool: &'static dyn Hooks,
    pub settings: Settings,
    space: Mutex<Space>,
}

impl Engine {
    pub fn start(tool: &'static dyn Hooks, settings: Settings, space: Space) {
        standing::check_tool(tool.tool_type());
        let engine = Self { tool, settings, space: Mutex::new(space) };
        assert!(ENGINE.set(engine).is_ok(), "a process runs one program");
    }

    pub fn if_started() -> Option<&'static Self> {
        ENGINE.get()
    }
}

pub fn engine() -> &'static Engine {
    ENGINE.get().expect("the program has started")
}
