//! Serving GDB. It sees the program alone, with all threads stopped whenever one is.
//!
//! A thread that has something to report queues an [`Event`] and waits. The server, a thread of the
//! host's, holds the others and talks to GDB.

mod files;
mod peer;
mod points;
mod registers;
mod server;
mod signals;
mod target;
mod wire;

use std::collections::{BTreeSet, VecDeque};
use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};

pub use points::instrument;

use crate::Exit;
use crate::engine::{Thread, engine, lock_across_forks};
use crate::linux::signal::SigInfo;
use crate::linux::sys;
use points::{Points, Watchpoint};

/// Whether this process has a server. The child of a fork has none.
static IS_ACTIVE: AtomicBool = AtomicBool::new(false);
/// Whether [`State::chosen`] is set.
static HAS_CHOSEN: AtomicBool = AtomicBool::new(false);
static SERVER: OnceLock<Server> = OnceLock::new();

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Settings {
    pub address: SocketAddr,
    pub waits: bool,
    pub announces: bool,
    pub hides_pid: bool,
}

struct Server {
    address: SocketAddr,
    /// The threads write a byte to the first, to wake the server.
    bell: (UnixStream, UnixStream),
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Until the server's thread takes it.
    listener: Option<TcpListener>,
    is_connected: bool,
    is_stopped: bool,
    events: VecDeque<Event>,
    /// The threads that may not go on, by the kernel's ids.
    waiting: BTreeSet<u32>,
    /// If GDB lets only some threads run, these. One that is born meanwhile stays too.
    chosen: Option<BTreeSet<u32>>,
    points: Points,
    /// How the program ends, until GDB has been told.
    ending: Option<Exit>,
}

struct Event {
    tid: u32,
    reason: Reason,
}

#[derive(Clone, PartialEq)]
pub enum Reason {
    /// The program is about to start, and waits for GDB to connect.
    Start,
    Breakpoint(u64),
    Watchpoint(Watchpoint),
    Step,
    /// The only thread that GDB has let run has ended.
    Ended,
    /// The user has pressed Ctrl-C.
    Interrupt,
    Signal(i32),
    /// With the tool's message.
    Tool(String),
}

/// What a thread owes the debugger. The server changes it only while the thread is held.
#[derive(Default)]
pub struct Orders {
    pub is_stepping: bool,
    /// What it is to report once its state is exact.
    pub due: Option<Reason>,
    signal: Option<i32>,
}

#[inline]
pub fn is_active() -> bool {
    IS_ACTIVE.load(Relaxed)
}

fn server() -> Option<&'static Server> {
    SERVER.get().filter(|_| is_active())
}

/// Starts to listen. It comes before the program is touched, since it may fail.
pub fn listen(address: SocketAddr) -> Result<(), String> {
    if is_active() {
        return Ok(());
    }
    let make = || {
        let listener = TcpListener::bind(address)?;
        let (address, bell) = (listener.local_addr()?, UnixStream::pair()?);
        bell.0.set_nonblocking(true)?;
        let state = Mutex::new(State { listener: Some(listener), ..State::default() });
        std::io::Result::Ok(Server { address, bell, state, changed: Condvar::new() })
    };
    let made = make().map_err(|error| format!("cannot listen for GDB on {address}: {error}"))?;
    SERVER.get_or_init(|| made);
    IS_ACTIVE.store(true, Relaxed);
    Ok(())
}

/// Where GDB can connect.
pub fn address() -> Option<SocketAddr> {
    server().map(|server| server.address)
}

pub fn is_connected() -> bool {
    server().is_some_and(|server| server.state().is_connected)
}

pub fn is_stopped() -> bool {
    server().is_some_and(|server| server.state().is_stopped)
}

/// Returns the message that the stop had. If `edit` gives none, it is dropped.
pub fn edit_pending_stop(tid: u32, edit: impl FnOnce(&String) -> Option<String>) -> Option<String> {
    let events = &mut server()?.state().events;
    let at = events.iter().position(|it| it.tid == tid)?;
    let Reason::Tool(message) = &mut events[at].reason else { return None };
    let before = message.clone();
    match edit(message) {
        Some(edited) => *message = edited,
        None => _ = events.remove(at),
    }
    Some(before)
}

pub fn reclaim_breakpoint(address: u64) {
    if server().is_some_and(|server| server.state().points.delegated.remove(&address)) {
        engine().retranslate(address..address.saturating_add(1));
    }
}

/// The child of a fork runs undisturbed.
pub fn survive_fork(thread: &mut Thread) {
    IS_ACTIVE.store(false, Relaxed);
    thread.orders = Orders::default();
}

/// Tells GDB that there is no more to debug, and ends the server.
pub fn end(exit: Exit) {
    let Some(server) = server() else { return };
    let mut state = server.state();
    if state.listener.is_none() {
        state.ending = Some(exit);
        server.ring();
        drop(state);
        sys::await_briefly(|| server.state().ending.is_none());
    }
    IS_ACTIVE.store(false, Relaxed);
}

impl State {
    fn holds(&self, tid: u32) -> bool {
        self.waiting.contains(&tid) || self.chosen.as_ref().is_some_and(|it| !it.contains(&tid))
    }
}

impl Server {
    /// Lets the `chosen` threads go on, or all.
    fn release(&self, chosen: Option<BTreeSet<u32>>) {
        let mut state = self.state();
        HAS_CHOSEN.store(chosen.is_some(), Relaxed);
        state.waiting.retain(|tid| chosen.as_ref().is_some_and(|it| !it.contains(tid)));
        (state.chosen, state.is_stopped) = (chosen, false);
        self.changed.notify_all();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock_across_forks(&self.state)
    }

    fn ring(&self) {
        // If it is full, the server has reason enough to wake.
        let _ = (&self.bell.0).write(&[0]);
    }
}

impl Thread {
    /// This is the program's first thread.
    pub fn start_debugger(&mut self) {
        let Some((server, settings)) = server().zip(engine().settings.debugger) else { return };
        let Some(listener) = server.state().listener.take() else { return };
        std::thread::spawn(move || server::run(server, &listener, settings.hides_pid));
        if settings.announces {
            crate::message::notice!("connect GDB with: target remote {}", server.address);
        }
        self.orders.due = settings.waits.then_some(Reason::Start);
    }

    fn tid(&self) -> u32 {
        self.seat.tid.load(Acquire) as u32
    }

    /// Reports to GDB, and waits until that lets the thread go on. The context must be exact.
    /// Returns whether GDB has seen it.
    pub fn stop_for_debugger(&mut self, reason: Reason) -> bool {
        let Some(server) = server().filter(|_| !self.process.is_lodger) else { return false };
        let mut state = server.state();
        if !state.is_connected && reason != Reason::Start {
            return false;
        }
        state.waiting.insert(self.tid());
        state.events.push_back(Event { tid: self.tid(), reason });
        drop(state);
        server.ring();
        self.await_release(server)
    }

    fn await_release(&mut self, server: &Server) -> bool {
        let tid = self.tid();
        self.outside_host(|| {
            let state = server.changed.wait_while(server.state(), |it| it.holds(tid));
            state.unwrap_or_else(PoisonError::into_inner).is_connected
        })
    }

    /// The same within a routine. The rest of the trace may lack what GDB has inserted meanwhile.
    pub fn stop_in_routine(&mut self, reason: Reason) -> bool {
        let was_seen = self.stop_for_debugger(reason);
        self.local.attention.fetch_or(was_seen, Relaxed);
        was_seen
    }

    /// Does what is due between two instructions. Returns whether there was anything.
    #[inline]
    pub fn answer_debugger(&mut self) -> bool {
        is_active() && self.follow_orders()
    }

    fn follow_orders(&mut self) -> bool {
        let Some(server) = server().filter(|_| !self.process.is_lodger) else { return false };
        if HAS_CHOSEN.load(Relaxed) && server.state().holds(self.tid()) {
            self.await_release(server);
        } else if let Some(signal) = self.orders.signal.take() {
            self.pass_on(SigInfo::new(signal, libc::SI_USER, 0));
        } else if let Some(reason) = self.orders.due.take() {
            self.stop_for_debugger(reason);
        } else if server::takes_interrupt(self.tid()) {
            self.stop_for_debugger(Reason::Interrupt);
        } else {
            return false;
        }
        true
    }

    /// An instruction has run, or a handler has started.
    #[inline]
    pub fn note_step(&mut self) {
        if self.orders.is_stepping {
            self.orders.due.get_or_insert(Reason::Step);
        }
    }

    /// The thread has ended.
    pub fn note_end(&self) {
        let Some(server) = server() else { return };
        let mut state = server.state();
        if state.chosen.as_ref().is_some_and(|it| it.iter().eq([&self.tid()])) {
            state.events.push_back(Event { tid: self.tid(), reason: Reason::Ended });
            server.ring();
        }
    }

    /// Returns whether GDB lets the program have the signal.
    pub fn offer_to_debugger(&mut self, signal: i32) -> bool {
        !is_active()
            || !self.stop_for_debugger(Reason::Signal(signal))
            || self.orders.signal.take_if(|given| *given == signal).is_some()
    }
}
