//! Probe mode: the program runs natively, with jumps patched into the routines that a tool chooses.
//!
//! ```no_run
#![doc = include_str!("../../../examples/probe_malloc.rs")]
//! ```

mod call;
mod tool;

use std::collections::BTreeMap;
use std::sync::Mutex;

pub use call::{Call, Original};
pub use cotter_x86::probe::Obstacle;
pub use cotter_x86::probe::stub::Word;
use cotter_x86::probe::{Footprint, Leeway, Usage, stub};
pub use tool::{ProbeTool, Probing};

use crate::engine::lock;
use crate::linux::probing::crossing::{self, Routine};
use crate::linux::probing::sites::{self, Lead, Sites};
use crate::linux::probing::worker::Worker;
use crate::linux::{probing, sys};
use crate::{Gpr, Registers};

/// Why a probe was not set. The code is as it was.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The tool is not a [`ProbeTool`], or the program has not started or has been let go.
    #[error("the program is not running in probe mode")]
    WrongMode,
    /// The address is in no routine of a loaded file.
    #[error("it is not in the code of a loaded file")]
    NotCode,
    /// The code there does not allow it.
    #[error("{0}")]
    Code(Obstacle),
    /// It would share bytes with the probe at this other address.
    #[error("it would overlap the probe at {0:#x}")]
    Overlap(u64),
    /// There is no room for the displaced instructions.
    #[error("there is no executable memory to be had within a jump's reach")]
    NoMemory,
    /// The system does not let the code be changed, for this reason.
    #[error("the code cannot be made writable: {0}")]
    Protected(String),
    /// The other threads cannot be stopped, for this reason.
    #[error("the program's other threads cannot be stopped: {0}")]
    CannotStop(String),
}

impl From<Obstacle> for Refusal {
    fn from(obstacle: Obstacle) -> Self {
        Self::Code(obstacle)
    }
}

/// A place for probes. Several can be at one address, and the latest runs first.
///
/// In [`ProbeTool::image_loaded`], setting a probe in that image is quick. At other times Cotter
/// stops the program's other threads for it.
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is probed until a function is given"]
pub struct Probe {
    address: u64,
    leeway: Leeway,
}

fn routine_of<F>(start: *const (), closure: F) -> Routine {
    let function = start as u64;
    Routine {
        function,
        data: sys::address_of(Box::leak(Box::new(closure))),
        usage: crossing::usage(function),
    }
}

impl Probe {
    /// The start of a routine.
    pub fn of(routine: &crate::Routine) -> Self {
        Self::at(routine.address())
    }

    /// The instruction at `address`. Only calls before it make sense, unless it starts a function.
    pub fn at(address: u64) -> Self {
        Self { address, leeway: Leeway::default() }
    }

    /// Lets Cotter move the whole routine, if the jump fits in no other way. Nothing can unwind
    /// through a routine that has moved.
    pub fn allowing_relocation(self) -> Self {
        Self { leeway: Leeway { relocation: true, ..self.leeway }, ..self }
    }

    /// Lets the jump cover what follows a jump, call or return, if no direct branch leads there.
    /// The program crashes if an indirect one does.
    pub fn allowing_unseen_targets(self) -> Self {
        Self { leeway: Leeway { unseen_targets: true, ..self.leeway }, ..self }
    }

    /// Whether the code there allows a probe.
    pub fn check(self) -> Result<(), Refusal> {
        probing::is_on().then_some(()).ok_or(Refusal::WrongMode)?;
        sites::all().plan(self.address, self.leeway).map(drop)
    }

    fn change<R>(
        self,
        change: impl FnOnce(&mut Sites) -> Result<R, Refusal>,
    ) -> Result<R, Refusal> {
        probing::is_on().then_some(()).ok_or(Refusal::WrongMode)?;
        let _border = probing::rest::prepare(self.address);
        change(&mut sites::all())
    }

    fn set(self, lead: impl FnOnce(u64) -> Result<Lead, Refusal>) -> Result<(), Refusal> {
        self.change(|sites| sites.add(self.address, self.leeway, lead))
    }

    fn set_before(self, stub: impl FnOnce() -> Result<Vec<u8>, Refusal>) -> Result<(), Refusal> {
        self.change(|sites| sites.add_before(self.address, self.leeway, stub()?))
    }

    /// Calls `routine` before the instruction. Its changes to the registers take effect.
    pub fn before<F: Fn(&mut Call) + Sync + 'static>(self, routine: F) -> Result<(), Refusal> {
        extern "sysv64" fn start<F: Fn(&mut Call)>(call: &mut Call, routine: &F) {
            routine(call);
        }
        self.set_before(|| Ok(routine_of(start::<F> as _, routine).into_stub(self.address)))
    }

    /// Calls `routine` when the function returns, with the registers that it had at its start and
    /// those that it returns with. An exception or a `longjmp` passes it by.
    pub fn after<F: Fn(&Call, &mut Call) + Sync + 'static>(
        self,
        routine: F,
    ) -> Result<(), Refusal> {
        extern "sysv64" fn start<F: Fn(&Call, &mut Call)>(
            returned: &mut Call,
            (routine, entry): &(&F, Call),
        ) {
            routine(entry, returned);
        }
        self.set(|original| {
            let routine = routine_of(start::<F> as _, routine);
            Ok(Lead::Instead(crossing::hook(self.address, move |registers| {
                // SAFETY: it is the closure, which is never freed.
                let data = (unsafe { &*(routine.data as *const F) }, Call::copy_of(registers));
                crossing::run_original(registers, original);
                routine.call(registers, sys::address_of(&data));
            })))
        })
    }

    /// Runs `replacement` in place of the function, and returns its result to the caller. To wrap
    /// the function, it calls the [`Original`].
    pub fn replace(
        self,
        replacement: impl Fn(&mut Call, Original) -> u64 + Sync + 'static,
    ) -> Result<Original, Refusal> {
        let mut made = None;
        self.set(|entry| {
            let original = *made.insert(Original { entry, gate: crossing::gate_to(entry)? });
            let body = move |registers: &mut Registers| {
                registers[Gpr::Rax] = replacement(Call::of(registers), original)
            };
            Ok(Lead::Instead(crossing::hook(self.address, move |it| {
                crossing::in_place_of_function(it, &body)
            })))
        })?;
        Ok(made.expect("the probe is set"))
    }

    /// As [`Self::before`], for a function that takes plain words.
    ///
    /// # Safety
    /// It must be sound to call the function with these words on any thread, for as long as the
    /// process lives. It must not unwind.
    pub unsafe fn before_raw(self, function: *const (), words: &[Word]) -> Result<(), Refusal> {
        self.set_before(|| {
            let usage = crossing::usage(function as u64);
            if let Some(direct) = stub::calling(function as u64, usage, words) {
                return Ok(direct);
            }
            let function = crossing::store(stub::marshalling(function as u64, words))?;
            let usage = Usage { footprint: usage.footprint, ..Usage::UNBOUNDED };
            Ok(Routine { function, data: 0, usage }.into_stub(self.address))
        })
    }

    /// As [`Self::replace`], with a function of the same signature.
    ///
    /// # Safety
    /// As for [`Self::before_raw`], with the arguments that the program gives.
    pub unsafe fn replace_raw(self, function: *const ()) -> Result<Original, Refusal> {
        let function = function as u64;
        if !probing::is_on() || crossing::usage(function).footprint == Footprint::Anything {
            // SAFETY: the caller says so.
            return self.replace(move |call, _| unsafe { call.pass_to(function as _, &[]) });
        }
        let mut made = None;
        self.set(|entry| {
            made = Some(Original { entry, gate: crossing::gate_to(entry)? });
            Ok(Lead::Function(function))
        })?;
        Ok(made.expect("the probe is set"))
    }
}

/// A pointer through which the tool's code in a probe can call the program's function at `address`,
/// probes and all. Called directly, that would run with the tool's TLS.
pub fn callable(address: u64) -> Result<*const (), Refusal> {
    static GATES: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());
    probing::is_on().then_some(()).ok_or(Refusal::WrongMode)?;
    let mut gates = lock(&GATES);
    let gate = gates.get(&address).copied().map_or_else(|| crossing::gate_to(address), Ok)?;
    Ok(*gates.entry(address).or_insert(gate) as _)
}

/// A pointer through which the program can call a function of the tool's, such as a thread's start.
///
/// # Safety
/// As for [`Probe::replace_raw`].
pub unsafe fn callable_by_program(function: *const ()) -> Result<*const (), Refusal> {
    probing::is_on().then_some(()).ok_or(Refusal::WrongMode)?;
    let function = function as u64;
    let body = move |registers: &mut Registers| {
        // SAFETY: the caller says so.
        unsafe { Call::of(registers).pass_to(function as _, &[]) };
    };
    let hook = crossing::hook(function, move |it| crossing::in_place_of_function(it, body));
    Ok(Lead::Instead(hook).into_function()? as _)
}

/// The path by which the loader has last opened a file. When a library loads, that is its name with
/// the links that [`path`](crate::ImageFile::path) has resolved.
pub fn take_opened_path() -> Option<std::path::PathBuf> {
    lock(&probing::OPENED).take()
}

/// Whether the calling thread is one of the program's, in a probe or an event of probe mode.
pub fn is_on_program_thread() -> bool {
    probing::is_on() && (crate::thread_id().is_some() || Worker::find().is_some())
}
