//! Probe mode: starting it, its events, and its attach and detach.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cotter::probe::{ProbeTool, Probing};
use cotter::{Exec, Exit, Fork, Image, ImageRole, Report, Tool};

use crate::callbacks::{self, Event, Handle};
use crate::command::command;
use crate::constants::*;
use crate::events::{self, Pin};
use crate::messages::fail;
use crate::{ffi, images, locks, process, threads};

const NEED_PROBES: [Event; 6] = [
    Event::ProbedBeforeFork,
    Event::ProbedForkInParent,
    Event::ProbedForkInChild,
    Event::ProbedThreadAttach,
    Event::ProbedThreadDetach,
    Event::ProbedDetach,
];
const NEED_TRANSLATION: [Event; 13] = [
    Event::Instruction,
    Event::Trace,
    Event::ThreadStart,
    Event::ThreadFini,
    Event::BeforeFork,
    Event::ForkInParent,
    Event::ForkInChild,
    Event::SystemCallEntry,
    Event::SystemCallExit,
    Event::ContextChange,
    Event::ThreadAttach,
    Event::ThreadDetach,
    Event::Detach,
];

static IS_ON: AtomicBool = AtomicBool::new(false);
static STAGE: Mutex<Stage> = Mutex::new(Stage::Starting);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Starting,
    Running,
    Detaching,
    Detached,
    Attaching,
}

/// Returns whether the run was at `from`.
fn advance(from: Stage, to: Stage) -> bool {
    let mut stage = ffi::lock(&STAGE);
    (*stage == from).then(|| *stage = to).is_some()
}

/// The probe tool that stands for a pintool.
struct ProbingPin;

impl ProbeTool for ProbingPin {
    fn image_loaded(&self, image: &Image) {
        if image.role() == ImageRole::Program {
            process::set_auxiliary_vector(process::own_auxiliary_vector());
            // A request that comes from now on waits for the attach to be complete.
            advance(Stage::Attaching, Stage::Running);
        }
        images::loaded(image);
    }

    fn image_unloaded(&self, image: &Image) {
        Pin.image_unloaded(image);
    }

    fn program_start(&self) {
        advance(Stage::Starting, Stage::Running);
        threads::let_tool_threads_run();
        command().memory.provide_reserved();
        Event::ProgramStart.announce(&[]);
    }

    fn thread_attached(&self, signal_mask: &mut u64) {
        // The tool takes it for a `sigset_t`.
        let mut set = [0; 16];
        set[0] = *signal_mask;
        Event::ProbedThreadAttach.announce(&[ffi::address(&raw mut set)]);
        *signal_mask = set[0];
    }

    fn thread_detaching(&self) {
        Event::ProbedThreadDetach.announce(&[]);
    }

    fn fork(&self, stage: Fork) {
        match stage {
            Fork::Before => Event::ProbedBeforeFork.announce(&[0]),
            Fork::InParent(child) => {
                Event::ProbedForkInParent.announce(&[child.map_or(u64::MAX, Into::into)])
            }
            Fork::InChild => {
                locks::survive_fork();
                Event::ProbedForkInChild.announce(&[0]);
            }
        }
    }

    /// Pin always does, but only a tool that follows processes can tell.
    fn forks_for_vfork(&self) -> bool {
        NEED_PROBES[..3].iter().chain(&[Event::FollowChild]).any(|it| it.is_wanted())
    }

    fn exec(&self, exec: &mut Exec) {
        process::follow(exec);
    }

    fn about_to_exit(&self, exit: Exit) {
        events::note_end(exit);
    }

    fn finish(&self, report: &mut Report) -> std::io::Result<()> {
        match report.exit() {
            Exit::Exec => {}
            Exit::Detach => {
                advance(Stage::Detaching, Stage::Detached);
                Event::ProbedDetach.announce(&[]);
                callbacks::remove(|_| true);
            }
            _ => process::finalize_tool(),
        }
        Ok(())
    }
}

pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

pub fn refuse_probed_callbacks() {
    if NEED_PROBES.iter().any(|it| it.is_wanted()) {
        fail!("Probe mode callback can be used only with PIN_StartProgramProbed");
    }
}

pub extern "C" fn PIN_StartProgramProbed() -> ! {
    if NEED_TRANSLATION.iter().any(|it| it.is_wanted()) {
        fail!("JIT mode callback can be used only with PIN_StartProgram");
    }
    IS_ON.store(true, Relaxed);
    process::start(Probing(ProbingPin))
}

pub extern "C" fn PIN_IsProbeMode() -> bool {
    is_on() || command().wants_probes
}

pub extern "C" fn PIN_AddForkFunctionProbed(point: u32, function: u64, value: u64) -> Handle {
    let event = match point {
        FPOINT_BEFORE => Event::ProbedBeforeFork,
        FPOINT_AFTER_IN_PARENT => Event::ProbedForkInParent,
        FPOINT_AFTER_IN_CHILD => Event::ProbedForkInChild,
        _ => fail!("PIN_AddForkFunctionProbed: {point} is not an FPOINT"),
    };
    event.add(function, value)
}

pub extern "C" fn PIN_AddDetachFunctionProbed(function: u64, value: u64) -> Handle {
    Event::ProbedDetach.add(function, value)
}

pub extern "C" fn PIN_AddThreadAttachProbedFunction(function: u64, value: u64) -> Handle {
    Event::ProbedThreadAttach.add(function, value)
}

pub extern "C" fn PIN_AddThreadDetachProbedFunction(function: u64, value: u64) -> Handle {
    Event::ProbedThreadDetach.add(function, value)
}

pub extern "C" fn PIN_DetachProbed() {
    if advance(Stage::Running, Stage::Detaching) {
        cotter::detach();
    }
}

/// The caller may be one of the program's threads, or the detach's own callback.
pub extern "C" fn PIN_AttachProbed(function: u64, value: u64) -> u32 {
    if !advance(Stage::Detached, Stage::Attaching) {
        return ATTACH_FAILED_DETACH;
    }
    std::thread::spawn(move || {
        while !cotter::is_detached() {
            std::thread::sleep(Duration::from_micros(200));
        }
        events::begin_run();
        ffi::call(function, &[value]);
        cotter::attach().unwrap_or_else(|error| fail!("PIN_AttachProbed: {error}"));
    });
    ATTACH_INITIATED
}
