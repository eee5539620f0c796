//! The server's thread: it takes one GDB at a time, and stops and resumes the program for it.

use std::error::Error;
use std::io::{self, BufReader, Read};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use gdbstub::common::{Signal, Tid};
use gdbstub::conn::Connection;
use gdbstub::stub::state_machine::GdbStubStateMachine as Machine;
use gdbstub::stub::{DisconnectReason, GdbStub, MultiThreadStopReason as Stop};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::points::Watchpoint;
use super::target::Program;
use super::wire::{Output, PidFilter};
use super::{Event, Orders, Reason, Server, peer, signals};
use crate::engine::{as_tool, engine};
use crate::linux::signal::{die_at_once, kick};
use crate::message::notice;
use crate::{Exit, StoppedThread, gdb};

/// It must hold all registers, in hexadecimal.
const PACKET_BYTES: usize = 16 << 10;
/// How long a thread gets to report a Ctrl-C itself. One that does can run a function for GDB.
const INTERRUPT_TIME: Duration = Duration::from_millis(200);

/// The thread that is to report a Ctrl-C, or zero.
static INTERRUPTED: AtomicU32 = AtomicU32::new(0);

pub fn takes_interrupt(tid: u32) -> bool {
    INTERRUPTED.load(SeqCst) == tid && INTERRUPTED.swap(0, SeqCst) == tid
}

/// Waits for `file` or the bell. Returns whether the file can be read.
fn await_input(server: &Server, file: BorrowedFd, limit: Option<Duration>) -> io::Result<bool> {
    let mut waits =
        [file, server.bell.1.as_fd()].map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
    let limit = limit.and_then(|it| Timespec::try_from(it).ok());
    rustix::io::retry_on_intr(|| poll(&mut waits, limit.as_ref()))?;
    if !waits[1].revents().is_empty() {
        let _ = (&server.bell.1).read(&mut [0; 256])?;
    }
    Ok(!waits[0].revents().is_empty())
}

pub fn run(server: &'static Server, listener: &TcpListener, hides_pid: bool) {
    while server.state().ending.is_none() {
        let ready = await_input(server, listener.as_fd(), None).unwrap_or(false);
        match ready.then(|| listener.accept()) {
            Some(Ok((stream, _))) if peer::may_debug(&stream) => {
                Session::new(server, hides_pid).serve(stream)
            }
            Some(Ok((_, from))) => notice!("refused a debugger at {from}, which is another user's"),
            _ => {}
        }
    }
    server.release(None);
    server.state().ending = None;
}

struct Session {
    program: Program,
    /// Those that the cache has been translated for. GDB removes and adds them all at each stop.
    watched: Vec<Watchpoint>,
    interrupted_at: Option<Instant>,
    hides_pid: bool,
}

impl Session {
    fn new(server: &'static Server, hides_pid: bool) -> Self {
        let program = Program {
            server,
            held: None,
            current: 0,
            greeter: None,
            actions: Default::default(),
            is_locked: false,
            files: Default::default(),
        };
        Self { program, watched: Vec::new(), interrupted_at: None, hides_pid }
    }

    fn serve(mut self, stream: TcpStream) {
        let server = self.program.server;
        server.state().is_connected = true;
        // The first thread may not have got as far as to say so.
        self.hold();
        server.state().events.retain(|event| event.reason != Reason::Start);
        self.program
            .threads()
            .for_each(|it| _ = it.0.orders.due.take_if(|it| *it == Reason::Start));
        // GDB finds a thread that the tool has stopped for it, and need not hear of that again.
        let greeting =
            server.state().events.pop_front_if(|it| matches!(it.reason, Reason::Tool(_)));
        self.program.greeter = greeting.map(|event| event.tid);
        self.program.current = self.program.greeter.unwrap_or(0);
        match self.converse(stream) {
            Ok(DisconnectReason::Kill) => die_at_once(libc::SIGKILL),
            Ok(_) => {}
            Err(error) => notice!("lost GDB, and the program goes on: {error}"),
        }
        self.hold();
        self.program.threads().for_each(|thread| thread.0.orders = Orders::default());
        let mut state = server.state();
        (state.is_connected, state.points) = Default::default();
        state.events.clear();
        drop(state);
        INTERRUPTED.store(0, SeqCst);
        engine().retranslate(0..u64::MAX);
        server.release(None);
    }

    /// Stops all threads, unless the program is ending.
    fn hold(&mut self) {
        while self.program.held.is_none() && self.program.server.state().ending.is_none() {
            self.program.held = crate::hold_threads().ok();
            std::thread::yield_now();
        }
        self.program.server.state().is_stopped = true;
    }

    fn converse(&mut self, stream: TcpStream) -> Result<DisconnectReason, Box<dyn Error>> {
        stream.set_nodelay(true)?;
        let server = self.program.server;
        let mut filter = PidFilter::new(self.hides_pid);
        let output = Output::new(stream.try_clone()?, filter);
        let mut input = BufReader::new(stream);
        let stub = GdbStub::builder(output).packet_buffer_size(PACKET_BYTES).build()?;
        let mut machine = stub.run_state_machine(&mut self.program)?;
        let mut next_byte = |limit| {
            if input.buffer().is_empty() && !await_input(server, input.get_ref().as_fd(), limit)? {
                return io::Result::Ok(None);
            }
            let mut byte = [0];
            input.read_exact(&mut byte).map(|()| Some(filter.pass(byte[0])))
        };
        loop {
            machine = match machine {
                Machine::Idle(_) if server.state().ending.is_some() => {
                    return Ok(DisconnectReason::Disconnect);
                }
                Machine::Idle(mut idle) => {
                    idle.borrow_conn().flush()?;
                    match next_byte(None)? {
                        Some(byte) => idle.incoming_data(&mut self.program, byte)?,
                        None => idle.into(),
                    }
                }
                Machine::Running(mut running) => match self.next_stop(running.borrow_conn())? {
                    Some(stop) => running.report_stop(&mut self.program, stop)?,
                    None => match next_byte(self.interrupted_at.map(|_| INTERRUPT_TIME))? {
                        Some(byte) => running.incoming_data(&mut self.program, byte)?,
                        None => running.into(),
                    },
                },
                Machine::CtrlCInterrupt(interrupt) => {
                    self.interrupt();
                    interrupt.interrupt_handled(&mut self.program, None::<Stop<u64>>)?
                }
                Machine::Disconnected(mut end) => {
                    end.borrow_conn().flush()?;
                    return Ok(end.get_reason());
                }
            };
        }
    }

    fn interrupt(&mut self) {
        let was_held = self.program.held.is_some();
        self.hold();
        let first = self.program.threads().next().map(|it| it.os_id());
        if let Some(tid) = first {
            self.program.current = tid;
            self.interrupted_at = Some(Instant::now());
            INTERRUPTED.store(tid, SeqCst);
            crate::engine::Seat::of_thread(tid.into()).into_iter().for_each(kick);
        }
        self.program.held.take_if(|_| !was_held);
        self.program.server.state().is_stopped = was_held;
    }

    /// Lets the program run as GDB has asked, unless a thread has something to report already.
    fn next_stop(&mut self, output: &mut Output) -> io::Result<Option<Stop<u64>>> {
        output.flush()?;
        let server = self.program.server;
        if self.program.held.is_some() {
            self.give_orders();
        }
        let Some(Event { tid, reason }) = self.next_event() else {
            if self.program.held.is_some() {
                self.release();
            }
            return Ok(server.state().ending.map(|exit| match exit {
                Exit::Status(status) => Stop::Exited(status),
                Exit::Signal(signal) => Stop::Terminated(signals::for_gdb(signal)),
                Exit::Exec | Exit::Detach => Stop::Exited(0),
            }));
        };
        self.hold();
        if !self.tell_tool(tid, &reason) {
            return self.next_stop(output);
        }
        INTERRUPTED.store(0, SeqCst);
        (self.program.current, self.interrupted_at) = (tid, None);
        let tid = Tid::new(tid as usize).expect("a thread's id is not zero");
        let with = |signal| Stop::SignalWithThread { tid, signal };
        Ok(Some(match reason {
            Reason::Breakpoint(_) => Stop::SwBreak(tid),
            Reason::Watchpoint(hit) => Stop::Watch { tid, kind: hit.kind, addr: hit.range.start },
            Reason::Start | Reason::Step => with(Signal::SIGTRAP),
            Reason::Ended => output.say_none_runs().map(|()| with(Signal::SIGTRAP))?,
            Reason::Interrupt => with(Signal::SIGINT),
            Reason::Signal(signal) => with(signals::for_gdb(signal)),
            Reason::Tool(message) => output.print(&message).map(|()| with(Signal::SIGTRAP))?,
        }))
    }

    /// Returns whether GDB is to hear of the stop.
    fn tell_tool(&mut self, tid: u32, reason: &Reason) -> bool {
        let tell = |thread: &mut StoppedThread, cause| {
            let rip = thread.rip();
            let passes = as_tool(|| engine().tool.debugger_stop(thread, cause));
            if thread.rip() != rip {
                thread.0.version = Default::default();
            }
            passes
        };
        let cause = match reason {
            Reason::Breakpoint(_) => Some(gdb::Stop::Breakpoint),
            Reason::Step => Some(gdb::Stop::Step),
            _ => None,
        };
        let own = self.program.threads().find(|it| it.os_id() == tid);
        if own.zip(cause).is_some_and(|(thread, cause)| !tell(thread, cause)) {
            return false;
        }
        let mut reporting: Vec<_> =
            self.program.server.state().events.iter().map(|it| it.tid).collect();
        reporting.extend((*reason != Reason::Interrupt).then_some(tid));
        let others = self.program.threads().filter(|it| !reporting.contains(&it.os_id()));
        others.for_each(|it| _ = tell(it, gdb::Stop::Interruption));
        true
    }

    fn may_run(&self, tid: u32) -> bool {
        !self.program.is_locked || self.program.actions.contains_key(&tid)
    }

    fn give_orders(&mut self) {
        let actions = self.program.actions.clone();
        for thread in self.program.threads() {
            let action = actions.get(&thread.os_id()).copied().unwrap_or_default();
            let orders = &mut thread.0.orders;
            (orders.is_stepping, orders.signal) = (action.steps, action.signal.or(orders.signal));
            orders.due.take_if(|due| *due == Reason::Step && !action.steps);
        }
    }

    /// Drops those that GDB has lost interest in while they waited.
    fn next_event(&mut self) -> Option<Event> {
        let mut state = self.program.server.state();
        let super::State { events, points, .. } = &mut *state;
        events.retain(|event| match &event.reason {
            _ if !self.may_run(event.tid) => true,
            Reason::Breakpoint(address) => points.breakpoints.contains(address),
            Reason::Watchpoint(hit) => points.watchpoints.contains(hit),
            Reason::Step => self.program.actions.get(&event.tid).is_some_and(|it| it.steps),
            _ => true,
        });
        let is_overdue = self.interrupted_at.is_some_and(|at| at.elapsed() >= INTERRUPT_TIME);
        let event =
            events.iter().position(|it| self.may_run(it.tid)).and_then(|at| events.remove(at));
        event
            .or(is_overdue
                .then_some(Event { tid: self.program.current, reason: Reason::Interrupt }))
    }

    fn release(&mut self) {
        let server = self.program.server;
        let watchpoints = server.state().points.watchpoints.clone();
        if watchpoints != self.watched {
            self.watched = watchpoints;
            engine().retranslate(0..u64::MAX);
        }
        server.release(
            self.program.is_locked.then(|| self.program.actions.keys().copied().collect()),
        );
        self.program.held = None;
    }
}
