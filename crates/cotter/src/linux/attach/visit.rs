//! The host's side of an attach, on the thread that it was booted on.

use std::io::{self, Read};
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};

use rustix::io::Errno;
use rustix::net::SendFlags;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::adopt::Takeover;
use super::boot::READY;
use super::tracer::{Berth, Captured};
use super::{adopt, detach, landing};
use crate::engine::{Hooks, Process, Seat, Space, engine};
use crate::linux::descriptors::{self, Descriptors, Role};
use crate::linux::handoff::Settings;
use crate::linux::limits::Limits;
use crate::linux::mapping::{Mapping, PAGE};
use crate::linux::signal::Actions;
use crate::linux::{host_threads, inherited, probing, sys, tool_descriptors};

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

fn first_socket() -> RawFd {
    std::env::var(VARIABLE).ok().and_then(|it| it.parse().ok()).expect("the visitor sets it")
}

/// Ends the boot. The visitor keeps the process's threads stopped until it has an answer.
pub fn invitation() -> &'static Result<Invitation, String> {
    static INVITATION: OnceLock<Result<Invitation, String>> = OnceLock::new();
    INVITATION.get_or_init(|| {
        inherited::get().close_stand_ins();
        // SAFETY: there is no such call.
        let _ = unsafe { sys::call(READY, &[]) };
        receive(&mut socket_at(first_socket())).map_err(|error| error.to_string())
    })
}

/// The descriptors that the visitor has put into the process, among the program's.
fn handed() -> impl Iterator<Item = (Role, RawFd)> {
    let files = invitation().iter().flat_map(|it| &it.descriptors).copied();
    files.chain([(Role::Visitor, first_socket())])
}

/// Leaves the process as it was found, and has the visitor say why.
pub fn decline(cause: String, kept: &Descriptors) -> ! {
    let _ = send(&mut socket_at(first_socket()), &Err::<Vec<Berth>, _>(cause));
    tool_descriptors::all().for_each(descriptors::close);
    kept.close_all();
    handed().for_each(|it| descriptors::close(it.1));
    withdraw(kept, true)
}

fn keep_handed(kept: &Descriptors, prints: bool, stays: bool) -> Result<(), Errno> {
    for (role, fd) in handed() {
        let own = match role {
            Role::Stdout if !prints => continue,
            Role::Folder if stays => continue,
            Role::Stdout if stays => 1,
            Role::Stderr if stays => 2,
            _ => fd,
        };
        // The program may have closed its own.
        match kept.keep(role, descriptors::borrow(own)) {
            Err(Errno::BADF) => {}
            outcome => outcome?,
        }
    }
    kept.set_inheritable(stays);
    Ok(())
}

/// Takes the process over, waits for the visitor's word, and leaves again.
pub fn host_visit(tool: &'static dyn Hooks, settings: impl FnOnce(&Settings) -> Settings) -> ! {
    let kept = Descriptors::default();
    let invitation = invitation().as_ref().unwrap_or_else(|it| decline(it.clone(), &kept));
    let takeover = prepare(tool, invitation, settings(&invitation.settings), &kept);
    let takeover = takeover.unwrap_or_else(|cause| decline(cause, &kept));
    handed().for_each(|it| descriptors::close(it.1));
    let mut socket = socket_at(kept.number(Role::Visitor).expect("it is kept"));
    let answered = send(&mut socket, &Ok::<_, String>(takeover.berths()));
    if answered.and_then(|()| receive::<()>(&mut socket)).is_err() {
        // The visitor is gone, and there is no telling which threads it has sent here.
        takeover.abort();
        withdraw(&kept, false);
    }
    let process = takeover.complete(&invitation.auxiliary_vector);
    if engine().settings.stays {
        adopt::await_running();
        drop(process.descriptors.take(Role::Visitor));
        landing::end_thread(false);
    }
    // The descriptor can move, but not from under a read.
    let _ =
        socket_at(process.descriptors.number(Role::Visitor).expect("it is kept")).read(&mut [0]);
    detach::conclude(&process);
    engine().space().release_cache();
    let is_unused = Seat::have_all_left() && (!probing::is_on() || probing::rest::vacate());
    withdraw(&process.descriptors, is_unused)
}

fn prepare(
    tool: &'static dyn Hooks,
    invitation: &Invitation,
    settings: Settings,
    kept: &Descriptors,
) -> Result<Takeover, String> {
    let mut limits = Limits::inherited();
    let room = limits.lift();
    keep_handed(kept, tool.prints(), settings.stays)
        .map_err(|error| format!("no descriptors for Cotter: {}", sys::describe(error)))?;
    drop(room);
    Mapping::executable(None, PAGE)
        .map_err(|error| format!("it may not make executable memory: {}", sys::describe(error)))?;
    settings.debugger.map(|it| crate::debugger::listen(it.address)).transpose()?;
    let program = std::fs::read_link("/proc/self/exe").unwrap_or_default().into();
    let process = Process::new(program, Arc::new(Actions::default()), kept.clone(), limits);
    let process = Arc::new(process.with_history(true, Vec::new()));
    let space = Space::new(&settings);
    crate::linux::start::start_engine(tool, settings, space, &process);
    Takeover::prepare(&process, invitation.threads.clone())
        .map_err(|error| format!("no memory for a thread: {}", sys::describe(error)))
}

/// Closes the host's descriptors, and the one that the visitor waits on last.
pub fn close_descriptors(kept: &Descriptors) {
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
