//! Turning a host into the process that `execve` would have made.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use super::descriptors::{self, Role};
use super::handoff::{Handoff, Settings};
use super::launch::Failure;
use super::loader::{Command, Executable, Image, Refusal};
use super::signal::{Actions, ThreadSignals};
use super::{ThreadState, host_tls, inherited, probing, sys};
use crate::debugger;
use crate::engine::{Engine, Hooks, Process, Seat, Space, Thread, engine};
use crate::message::fatal;
use crate::x86::{Registers, switch, vector};

/// Signals are blocked, and stay so until the guest's first instruction.
pub fn start(tool: &'static dyn Hooks, handoff: Handoff) -> Result<Infallible, Failure> {
    let Handoff { settings, command, descriptors, mut limits, .. } = handoff;
    let name = OsStr::from_bytes(command.path.as_bytes()).to_owned();
    let mut space = Space::new(&settings);
    settings.debugger.map(|it| debugger::listen(it.address)).transpose()?;

    limits.take_effect();
    let room = limits.lift();
    // SAFETY: the handoff passes ownership.
    let file = unsafe { descriptors::own(handoff.program) };
    let refused = |refusal: Refusal| Failure::of_program(&name, &refusal);
    descriptors.keep(Role::Program, &file).map_err(|error| refused(error.into()))?;
    let executable = Executable::parse(file).map_err(refused)?;
    if let Some(cause) = tool.probe_tool().and_then(|_| probing::obstacle(&executable)) {
        return Err(format!("{}: {cause}", name.display()).into());
    }
    let image = Image::load(&executable, &mut space).map_err(refused)?;
    drop(executable);
    drop(room);

    inherited::get().restore();
    let process = Process::new(name, Arc::new(Actions::take_over()), descriptors, limits);
    let process = Arc::new(process.with_history(handoff.is_first, handoff.counts));
    let seat = Seat::take(&process, tool)
        .map_err(|error| format!("no memory for a thread: {}", sys::describe(error)))?;
    seat.adopt_first_tls();
    seat.seccomp.set(handoff.seccomp);
    host_tls::release_kernel_registrations();
    start_engine(tool, settings, space, &process);

    let os = ThreadState::new(ThreadSignals::new(handoff.signal_mask));
    let thread =
        Thread::create(seat, process, Registers { rip: image.entry, ..Registers::default() }, os);
    // SAFETY: the seat is new, so its stack is free.
    unsafe {
        switch::move_to_stack(seat.stack_top(), move |used| {
            begin(thread, &image, command, handoff.saved, used)
        })
    }
}

pub(super) fn start_engine(
    tool: &'static dyn Hooks,
    settings: Settings,
    space: Space,
    process: &Arc<Process>,
) {
    vector::initialize();
    crate::api::freeze_lasting_counters();
    Seat::set_owner(process);
    Engine::start(tool, settings, space);
    probing::start(engine());
    std::panic::set_hook(Box::new(crate::blame::panicked));
}

/// The guest takes over the real stack, below `used`, so that it grows and shows as natively.
fn begin(
    thread: &mut Thread,
    image: &Image,
    command: Command,
    saved: Option<Vec<u8>>,
    used: u64,
) -> ! {
    thread.take_number();
    thread.attach();
    // Building the stack may overflow it, and the engine must be able to catch that.
    sys::set_signal_mask(super::signal::SignalSet::ASYNCHRONOUS);
    let stack = image.build_stack(command, used, &mut engine().space());
    match stack {
        Ok(stack_pointer) => thread.context[cotter_x86::Gpr::Rsp] = stack_pointer,
        Err(_) => fatal!("the program's arguments do not fit on its stack"),
    }
    if crate::x86::is_32_bit() {
        thread.context.flatten_segments();
    }
    saved.inspect(|saved| thread.tell_tool(|tool, _| tool.restore(saved)));
    if probing::is_on() {
        thread.start_natively();
    }
    thread.start_program();
    thread.run()
}

impl Thread {
    /// Tells the tool of the program, and of this its first thread.
    pub(super) fn start_program(&mut self) {
        self.start_debugger();
        super::images::announce(|_| true);
        self.tell_tool(|tool, _| tool.program_start());
        self.start_for_tool();
    }

    /// Makes the calling thread, whose signals must be blocked, this one.
    pub(super) fn attach(&mut self) {
        self.local.install();
        sys::set_signal_stack(self.seat.signal_stack());
        self.local.caught.clear();
        self.local.in_tool.set(false);
        self.seat.note_ids();
        self.set_rseq_area(None);
        self.enter_host();
    }
}
