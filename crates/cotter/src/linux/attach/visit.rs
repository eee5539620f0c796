//! The host's side of an attach, on the thread that it was booted on.

use std::io::{self, Read};
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use rustix::net::SendFlags;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::adopt::Takeover;
use super::boot::READY;
use super::tracer::{Berth, Captured};
use super::{detach, landing};
use crate::engine::{Hooks, Process, Seat, Space, engine};
use crate::linux::descriptors::{self, Descriptors, Role};
use crate::linux::handoff::Settings;
use crate::linux::limits::Limits;
use crate::linux::mapping::{Mapping, PAGE};
use crate::linux::signal::Actions;
use crate::linux::{host_threads, inherited, sys, tool_descriptors};

/// It holds the number of the socket to the visitor.
pub const VARIABLE: &str = "COTTER_VISITOR";

/// What the visitor tells the host.
#[derive(Serialize, Deserialize)]
pub struct Invitation {
    pub settings: Settings,
    /// The copies of the visitor's files.
    pub descriptors: Vec<(Role, RawFd)>,
    /// The program's own, which it may not be allowed to read.
    pub auxiliary_vector: Vec<u8>,
    pub threads: Vec<Captured>,
}

pub fn send(socket: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    let body = postcard::to_stdvec(message).expect("it is plain data");
    let mut rest = &[&body.len().to_le_bytes()[..], &body].concat()[..];
    while !rest.is_empty() {
        rest = &rest[rustix::net::send(&*socket, rest, SendFlags::NOSIGNAL)?..];
    }
    Ok(())
}

pub fn receive<T: DeserializeOwned>(socket: &mut UnixStream) -> io::Result<T> {
    let mut length = [0; 8];
    socket.read_exact(&mut length)?;
    let mut body = vec![0; usize::from_le_bytes(length)];
    socket.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}

/// Whether this host has been booted in another program's process.
pub fn is_visit() -> bool {
    static IS_VISIT: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| std::env::var_os(VARIABLE).is_some());
    *IS_VISIT
}

fn socket_at(fd: RawFd) -> ManuallyDrop<UnixStream> {
    // SAFETY: it is never dropped, so the descriptor stays its owner's.
    ManuallyDrop::new(unsafe { UnixStream::from_raw_fd(fd) })
}

/// Takes the process over, waits for the visitor's word, and leaves again.
pub fn host_visit(tool: &'static dyn Hooks) -> ! {
    let first =
        std::env::var(VARIABLE).ok().and_then(|it| it.parse().ok()).expect("the visitor sets it");
    inherited::get().close_stand_ins();
    // SAFETY: there is no such call.
    let _ = unsafe { sys::call(READY, &[]) };
    let mut limits = Limits::inherited();
    let kept = Descriptors::default();
    let room = limits.lift();
    let mut handed = vec![(Role::Visitor, first)];
    let invitation = receive::<Invitation>(&mut socket_at(first));
    handed.extend(invitation.iter().flat_map(|it| &it.descriptors));
    let is_wanted = |role| !matches!(role, Role::Stdout) || tool.prints();
    let moved = handed
        .iter()
        .filter(|it| is_wanted(it.0))
        .try_for_each(|&(role, fd)| kept.keep(role, descriptors::borrow(fd)));
    drop(room);
    kept.set_inheritable(false);
    let mut socket = socket_at(kept.number(Role::Visitor).unwrap_or(first));
    let close_handed = || handed.iter().for_each(|it| descriptors::close(it.1));

    let prepared = invitation.map_err(|error| error.to_string()).and_then(|invitation| {
        moved.map_err(|error| format!("no descriptors for Cotter: {}", sys::describe(error)))?;
        prepare(tool, invitation, kept.clone(), limits)
    });
    let answer: Result<Vec<Berth>, _> =
        prepared.as_ref().map(|it| it.0.berths()).map_err(String::clone);
    if prepared.is_ok() {
        close_handed();
    }
    let answered = send(&mut socket, &answer);
    let Ok((takeover, auxiliary_vector)) = prepared else {
        close_handed();
        withdraw(&kept, true)
    };
    if answered.and_then(|()| receive::<()>(&mut socket)).is_err() {
        // The visitor is gone, and there is no telling which threads it has sent here.
        takeover.abort();
        withdraw(&kept, false);
    }
    let process = takeover.complete(&auxiliary_vector);
    // The descriptor can move, but not from under a read.
    let _ =
        socket_at(process.descriptors.number(Role::Visitor).expect("it is kept")).read(&mut [0]);
    detach::conclude(&process);
    engine().space().release_cache();
    withdraw(&process.descriptors, Seat::have_all_left())
}

fn prepare(
    tool: &'static dyn Hooks,
    Invitation { settings, auxiliary_vector, threads, .. }: Invitation,
    descriptors: Descriptors,
    limits: Limits,
) -> Result<(Takeover, Vec<u8>), String> {
    Mapping::executable(None, PAGE)
        .map_err(|error| format!("it may not make executable memory: {}", sys::describe(error)))?;
    settings.debugger.map(|it| crate::debugger::listen(it.0)).transpose()?;
    let program = std::fs::read_link("/proc/self/exe").unwrap_or_default().into();
    let process = Process::new(program, Arc::new(Actions::default()), descriptors, limits);
    let process = Arc::new(process.with_history(true, Vec::new()));
    let space = Space::new(&settings);
    crate::linux::start::start_engine(tool, settings, space, &process);
    let takeover = Takeover::prepare(&process, threads);
    Ok((
        takeover.map_err(|error| format!("no memory for a thread: {}", sys::describe(error)))?,
        auxiliary_vector,
    ))
}

/// Closes the host's descriptors, and the one that the visitor waits on last.
pub(super) fn close_descriptors(kept: &Descriptors) {
    crate::engine::flush_tool_output();
    tool_descriptors::all().for_each(descriptors::close);
    kept.close_all();
}

/// Wakes [`host_visit`], as the visitor would.
pub(super) fn end(process: &Process) {
    if let Some(socket) = process.descriptors.number(Role::Visitor) {
        let _ = socket_at(socket).shutdown(std::net::Shutdown::Read);
    }
}

/// Ends the calling thread. If nothing else needs the host, it takes the host's memory along.
fn withdraw(kept: &Descriptors, is_unused: bool) -> ! {
    let is_alone = sys::await_briefly(|| host_threads::all().is_empty());
    match is_alone {
        true => close_descriptors(kept),
        false => kept.close_all(),
    }
    landing::end_thread(is_alone && is_unused)
}
