//! Calls that create a thread or a process. Each reaches the kernel with the guest's own arguments.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Release};

use cotter_x86::Gpr::{Rax, Rsp};
use libc::*;
use rustix::io::Errno;

use super::{Call, Outcome};
use crate::Fork;
use crate::engine::{Seat, Thread, as_tool, engine, flush_tool_output, lock};
use crate::linux::signal::{SignalSet, ThreadSignals};
use crate::linux::{ThreadState, libc_gate, memory, sys, tool_descriptors};
use crate::x86::kernel_call::{self, Child};
use crate::x86::{Registers, fs_base};

const CLONE_CLEAR_SIGHAND: u64 = 1 << 32;

struct Request {
    flags: u64,
    /// Zero keeps the parent's.
    stack_pointer: u64,
    /// The FS base. A 32-bit call names a descriptor instead, which the kernel installs.
    tls: Option<u64>,
}

impl Request {
    #[allow(non_upper_case_globals)]
    fn of(call: &Call) -> Result<Self, Errno> {
        let [first, second, _, _, fifth, _] = call.arguments;
        let (flags, stack_pointer, tls) = match call.number {
            SYS_fork => (0, 0, 0),
            SYS_vfork => ((CLONE_VM | CLONE_VFORK) as u64, 0, 0),
            SYS_clone => (u64::from(first as u32), second, fifth),
            _ if second < 64 => return Err(Errno::INVAL),
            _ if second > 4096 => return Err(Errno::TOOBIG),
            _ => {
                let [flags, _, _, _, _, stack, stack_size, tls] = memory::read::<[u64; 8]>(first)?;
                (flags, stack.wrapping_add(stack_size), tls)
            }
        };
        Ok(Self { flags, stack_pointer, tls: (!call.is_32_bit()).then_some(tls) })
    }

    fn has(&self, flag: i32) -> bool {
        self.flags & u64::from(flag as u32) != 0
    }

    fn start_child(&self, context: &mut Registers) {
        context[Rax] = 0;
        if self.stack_pointer != 0 {
            context[Rsp] = self.stack_pointer;
        }
        if let Some(tls) = self.tls.filter(|_| self.has(CLONE_SETTLS)) {
            context.fs_base = tls;
        }
    }

    fn sets_descriptor(&self) -> bool {
        self.has(CLONE_SETTLS) && self.tls.is_none() && crate::x86::is_32_bit()
    }
}

fn make(call: &Call, child: &Child) -> Result<u64, Errno> {
    // SAFETY: signals are blocked, and the child gets a stack and TLS that nothing else is using.
    sys::decode(unsafe {
        match call.number_32 {
            Some(number) => kernel_call::clone_32(number.into(), &call.arguments, child),
            None => kernel_call::clone(call.number as u64, &call.arguments, child),
        }
    })
}

/// What a child in the same address space reads before it has a stack.
struct Birth {
    child: Child,
    thread: &'static mut Thread,
    clears_handlers: bool,
    has_new_descriptor: bool,
    /// It has the TLS of its parent, which waits for it.
    borrows_tls: bool,
}

extern "sysv64" fn be_born(birth: u64) -> ! {
    // SAFETY: the parent wrote it above this thread's stack, and has let go.
    let Birth { thread, clears_handlers, has_new_descriptor, borrows_tls, .. } =
        unsafe { (birth as *const Birth).read() };
    if let Some(tls) = thread.seat.tls().filter(|_| !borrows_tls) {
        tls.claim();
    }
    thread.attach();
    if has_new_descriptor {
        thread.context.reload_bases();
    }
    if clears_handlers {
        thread.process.actions.clear_handlers();
    }
    sys::set_signal_mask(SignalSet::ASYNCHRONOUS);
    thread.start_for_tool();
    thread.run()
}

impl Thread {
    pub(super) fn clone_task(&mut self, call: &Call) -> Outcome {
        let request = Request::of(call)?;
        self.block_for_now(SignalSet::ASYNCHRONOUS)?;
        if !request.has(CLONE_VM) {
            return Ok(self.fork(call, &request)?);
        }
        let mut context = self.context.clone();
        request.start_child(&mut context);
        Ok(self.spawn(call, &request, context)?)
    }

    /// Starts a thread that the guest has not asked for.
    pub fn spawn_for_tool(&mut self, context: Registers) -> Result<u64, Errno> {
        let flags =
            CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM;
        let call = Call::new(SYS_clone, &[flags as u64]);
        let mask = sys::block_all_signals();
        let result = Request::of(&call).and_then(|request| self.spawn(&call, &request, context));
        sys::set_signal_mask(mask);
        result
    }

    /// The child goes on from here, in a copy of the engine.
    fn fork(&mut self, call: &Call, request: &Request) -> Result<u64, Errno> {
        self.tell_tool(|tool, thread| tool.fork(thread, Fork::Before));
        // Otherwise both processes would hand over the records so far.
        as_tool(|| crate::api::drain_buffers(self));
        // Inlined routines take the tool's locks, so the others must be between two of them.
        self.stop_others();
        flush_tool_output();
        self.release_cache();
        sys::block_all_signals();
        let child = Child { host_fs_base: fs_base(), stack: 0, start: None, argument: 0 };
        let result = self.alone_in_host(|| libc_gate::fork_with(|| make(call, &child)));
        if result != Ok(0) {
            self.process.resume();
        } else {
            self.process = self.process.child(Arc::clone(&self.process.actions), false);
            self.seat.note_ids();
            self.local.caught.clear();
            tool_descriptors::survive_fork();
            self.seat.survive_fork(&self.process);
            self.seat.tls().inspect(|tls| tls.claim());
            if self.nesting == 0 {
                // SAFETY: this is the child, and it holds no generation.
                unsafe { engine().space().survive_fork() };
            }
            if crate::linux::attach::is_visit() && !engine().settings.stays {
                self.process.departure.request_alone();
            }
            crate::debugger::survive_fork(self);
            self.os.dispatch = None;
            self.os.frees_own_seat = false;
            if request.flags & CLONE_CLEAR_SIGHAND != 0 {
                self.process.actions.clear_handlers();
            }
            request.start_child(&mut self.context);
            if request.sets_descriptor() {
                self.context.reload_bases();
            }
        }
        sys::set_signal_mask(SignalSet::ASYNCHRONOUS);
        let stage = match result {
            Ok(0) => Fork::InChild,
            child => Fork::InParent(child.ok().map(|pid| pid as u32)),
        };
        self.context[Rax] = result.unwrap_or_else(sys::encode);
        self.tell_tool(|tool, thread| tool.fork(thread, stage));
        result
    }

    /// The child shares the address space, and gets a seat of its own.
    fn spawn(&mut self, call: &Call, request: &Request, context: Registers) -> Result<u64, Errno> {
        let (is_thread, parent_waits) = (request.has(CLONE_THREAD), request.has(CLONE_VFORK));
        let process = match &self.process.actions {
            _ if is_thread => Arc::clone(&self.process),
            actions if request.has(CLONE_SIGHAND) => self.process.child(Arc::clone(actions), true),
            actions => self.process.child(Arc::new(actions.duplicate()), true),
        };
        let seat = Seat::take(&process, engine().tool)?;
        process.live_threads.fetch_add(is_thread.into(), AcqRel);
        let result = self.start_in(seat, &process, call, request, context);
        if result.is_err() || (parent_waits && !is_thread) {
            process.live_threads.fetch_sub(is_thread.into(), AcqRel);
            seat.vacant.store(true, Release);
            if is_thread { lock(&process.vacancies).add(seat) } else { seat.release() }
        }
        result
    }

    fn start_in(
        &mut self,
        seat: &'static Seat,
        process: &Arc<crate::engine::Process>,
        call: &Call,
        request: &Request,
        context: Registers,
    ) -> Result<u64, Errno> {
        let parent_waits = request.has(CLONE_VFORK);
        let host_fs_base = if parent_waits { fs_base() } else { seat.provide_tls()?.fs_base };
        let mut os = ThreadState::new(ThreadSignals::new(self.os.signals.mask));
        if parent_waits {
            os.signals.alternate_stack = self.os.signals.alternate_stack;
        }
        os.frees_own_seat = !parent_waits && !request.has(CLONE_THREAD);
        let thread = Thread::create(seat, Arc::clone(process), context, os);
        thread.take_number();
        let local = thread.local;
        seat.seccomp.set(self.seat.seccomp.policy().clone());

        let address = (seat.stack_top() - size_of::<Birth>() as u64) & !15;
        let birth = Birth {
            child: Child { host_fs_base, stack: address, start: Some(be_born), argument: address },
            thread,
            clears_handlers: request.flags & CLONE_CLEAR_SIGHAND != 0,
            has_new_descriptor: request.sets_descriptor(),
            borrows_tls: parent_waits,
        };
        // SAFETY: the seat's stack is free, and the child's frames start below this.
        let child = unsafe {
            (address as *mut Birth).write(birth);
            &(*(address as *const Birth)).child
        };
        sys::block_all_signals();
        let result = self.outside_host(|| make(call, child));
        sys::set_signal_mask(SignalSet::ASYNCHRONOUS);
        result.inspect_err(|_| Thread::free_number(local))
    }
}
