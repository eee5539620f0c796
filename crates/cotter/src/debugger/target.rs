//! What GDB can ask of the stopped program.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use gdbstub::common::{Pid, Signal, Tid};
use gdbstub::target::ext::auxv::{Auxv, AuxvOps};
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::multithread::*;
use gdbstub::target::ext::breakpoints::*;
use gdbstub::target::ext::exec_file::{ExecFile, ExecFileOps};
use gdbstub::target::ext::extended_mode::*;
use gdbstub::target::ext::host_io::HostIoOps;
use gdbstub::target::ext::monitor_cmd::{ConsoleOutput, MonitorCmd, MonitorCmdOps};
use gdbstub::target::ext::thread_extra_info::{ThreadExtraInfo, ThreadExtraInfoOps};
use gdbstub::target::{Target, TargetError, TargetResult};

use super::points::{Points, Watchpoint};
use super::registers::{Values, X86};
use super::{Server, signals};
use crate::engine::{as_tool, engine};
use crate::linux::mapping::host_area;
use crate::linux::{attach, sys};
use crate::{HeldThreads, ImageRole, StoppedThread};

type Infallibly<T = ()> = Result<T, std::convert::Infallible>;

/// How a thread is to go on.
#[derive(Clone, Copy, Default)]
pub struct Action {
    pub steps: bool,
    pub signal: Option<i32>,
}

pub struct Program {
    pub server: &'static Server,
    /// `None` while it runs.
    pub held: Option<HeldThreads>,
    /// The thread that has stopped last.
    pub current: u32,
    /// The one that was waiting for GDB to connect, until the program goes on.
    pub greeter: Option<u32>,
    pub actions: BTreeMap<u32, Action>,
    /// Whether the threads with no action stay.
    pub is_locked: bool,
    /// Those that GDB has opened.
    pub files: BTreeMap<u32, std::fs::File>,
}

impl Program {
    pub fn threads(&mut self) -> impl Iterator<Item = &mut StoppedThread> {
        self.held.iter_mut().flat_map(HeldThreads::iter_mut)
    }

    fn thread(&mut self, tid: Tid) -> TargetResult<&mut StoppedThread, Self> {
        self.threads().find(|it| it.os_id() as usize == tid.get()).ok_or(TargetError::NonFatal)
    }

    fn plan(&mut self, tid: Tid, steps: bool, signal: Option<Signal>) -> Infallibly {
        let action = Action { steps, signal: signal.and_then(signals::from_gdb) };
        // The first that names a thread counts.
        self.actions.entry(tid.get() as u32).or_insert(action);
        Ok(())
    }

    fn set_breakpoint(&mut self, address: u64, is_set: bool) -> TargetResult<bool, Self> {
        let is_taken = as_tool(|| engine().tool.debugger_breakpoint(address, is_set));
        let mut state = self.server.state();
        let Points { breakpoints, delegated, .. } = &mut state.points;
        for (set, has_it) in [(breakpoints, is_set), (delegated, is_set && is_taken)] {
            _ = if has_it { set.insert(address) } else { set.remove(&address) };
        }
        drop(state);
        engine().retranslate(address..address.saturating_add(1));
        Ok(true)
    }
}

pub fn copy_part(whole: &[u8], offset: u64, length: usize, into: &mut [u8]) -> usize {
    let rest = whole.get(offset as usize..).unwrap_or_default();
    let length = rest.len().min(length).min(into.len());
    into[..length].copy_from_slice(&rest[..length]);
    length
}

/// Each method says that the program has the ability of that name.
macro_rules! supports {
    ($($method:ident $operations:ident)*) => {$(
        fn $method(&mut self) -> Option<$operations<'_, Self>> {
            Some(self)
        }
    )*};
}
pub(super) use supports;

impl Target for Program {
    type Arch = X86;
    type Error = std::convert::Infallible;

    fn base_ops(&mut self) -> BaseOps<'_, Self::Arch, Self::Error> {
        BaseOps::MultiThread(self)
    }

    supports! {
        support_breakpoints BreakpointsOps
        support_monitor_cmd MonitorCmdOps
        support_auxv AuxvOps
        support_host_io HostIoOps
        support_exec_file ExecFileOps
        support_extended_mode ExtendedModeOps
    }
}

impl MultiThreadBase for Program {
    fn read_registers(&mut self, values: &mut Values, tid: Tid) -> TargetResult<(), Self> {
        *values = Values::of(self.thread(tid)?);
        Ok(())
    }

    fn write_registers(&mut self, values: &Values, tid: Tid) -> TargetResult<(), Self> {
        let thread = self.thread(tid)?;
        let rip = thread.rip();
        values.apply(thread);
        if thread.rip() != rip {
            thread.0.version = Default::default();
        }
        Ok(())
    }

    fn read_addrs(&mut self, address: u64, into: &mut [u8], _: Tid) -> TargetResult<usize, Self> {
        match crate::read_memory(address, into).map_or_else(|it| it.done, |()| into.len()) {
            done if done == 0 || host_area().contains(&address) => {
                Err(TargetError::Errno(libc::EIO as u8))
            }
            done => Ok(done),
        }
    }

    fn write_addrs(&mut self, address: u64, bytes: &[u8], _: Tid) -> TargetResult<(), Self> {
        if crate::write_memory(address, bytes).is_err() {
            // As with `ptrace`, this writes to read-only pages too.
            (!host_area().contains(&address)).then_some(()).ok_or(TargetError::NonFatal)?;
            std::fs::File::options()
                .write(true)
                .open("/proc/self/mem")?
                .write_all_at(bytes, address)?;
        }
        engine().retranslate(address..address + bytes.len() as u64);
        Ok(())
    }

    fn list_active_threads(&mut self, add: &mut dyn FnMut(Tid)) -> Infallibly {
        // As it connects, GDB is told that the first has stopped.
        let mut all: Vec<_> = self.threads().map(|it| it.os_id()).collect();
        all.sort_by_key(|&tid| Some(tid) != self.greeter);
        all.into_iter().filter_map(|tid| Tid::new(tid as usize)).for_each(add);
        Ok(())
    }

    supports! {
        support_resume MultiThreadResumeOps
        support_thread_extra_info ThreadExtraInfoOps
    }
}

impl MultiThreadResume for Program {
    fn resume(&mut self) -> Infallibly {
        Ok(())
    }

    fn clear_resume_actions(&mut self) -> Infallibly {
        self.actions.clear();
        self.greeter = None;
        self.is_locked = false;
        Ok(())
    }

    fn set_resume_action_continue(&mut self, tid: Tid, signal: Option<Signal>) -> Infallibly {
        self.plan(tid, false, signal)
    }

    supports! {
        support_single_step MultiThreadSingleStepOps
        support_scheduler_locking MultiThreadSchedulerLockingOps
    }
}

impl MultiThreadSingleStep for Program {
    fn set_resume_action_step(&mut self, tid: Tid, signal: Option<Signal>) -> Infallibly {
        self.plan(tid, true, signal)
    }
}

impl MultiThreadSchedulerLocking for Program {
    fn set_resume_action_scheduler_lock(&mut self) -> Infallibly {
        self.is_locked = true;
        Ok(())
    }
}

impl ThreadExtraInfo for Program {
    fn thread_extra_info(&self, tid: Tid, into: &mut [u8]) -> Infallibly<usize> {
        let name = std::fs::read(format!("/proc/self/task/{tid}/comm")).unwrap_or_default();
        Ok(copy_part(name.trim_ascii_end(), 0, usize::MAX, into))
    }
}

impl Breakpoints for Program {
    supports! {
        support_sw_breakpoint SwBreakpointOps
        support_hw_breakpoint HwBreakpointOps
        support_hw_watchpoint HwWatchpointOps
    }
}

impl SwBreakpoint for Program {
    fn add_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        self.set_breakpoint(address, true)
    }

    fn remove_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        self.set_breakpoint(address, false)
    }
}

impl HwBreakpoint for Program {
    fn add_hw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        self.set_breakpoint(address, true)
    }

    fn remove_hw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        self.set_breakpoint(address, false)
    }
}

impl HwWatchpoint for Program {
    fn add_hw_watchpoint(
        &mut self,
        start: u64,
        length: u64,
        kind: WatchKind,
    ) -> TargetResult<bool, Self> {
        let added = Watchpoint { range: start..start.saturating_add(length), kind };
        self.server.state().points.watchpoints.push(added);
        Ok(true)
    }

    fn remove_hw_watchpoint(
        &mut self,
        start: u64,
        length: u64,
        kind: WatchKind,
    ) -> TargetResult<bool, Self> {
        let removed = Watchpoint { range: start..start.saturating_add(length), kind };
        let all = &mut self.server.state().points.watchpoints;
        Ok(all.iter().position(|it| *it == removed).map(|at| all.remove(at)).is_some())
    }
}

impl MonitorCmd for Program {
    fn handle_monitor_cmd(&mut self, command: &[u8], mut console: ConsoleOutput<'_>) -> Infallibly {
        let (command, current) = (String::from_utf8_lossy(command), self.current);
        let mut threads: Vec<_> = self.threads().collect();
        threads.sort_by_key(|it| it.os_id() != current);
        if threads.is_empty() {
            return Ok(());
        }
        let answer = as_tool(|| engine().tool.debugger_command(&mut threads, command.trim()));
        let answer = answer.unwrap_or_else(|| format!("The tool has no command `{command}`."));
        if !answer.is_empty() {
            gdbstub::outputln!(console, "{}", answer.strip_suffix('\n').unwrap_or(&answer));
        }
        Ok(())
    }
}

impl Auxv for Program {
    fn get_auxv(&self, offset: u64, length: usize, into: &mut [u8]) -> TargetResult<usize, Self> {
        Ok(copy_part(&std::fs::read("/proc/self/auxv")?, offset, length, into))
    }
}

impl ExecFile for Program {
    fn get_exec_file(
        &self,
        _: Option<Pid>,
        offset: u64,
        length: usize,
        into: &mut [u8],
    ) -> TargetResult<usize, Self> {
        let program = crate::images().into_iter().find(|it| it.role() == ImageRole::Program);
        let program = program.ok_or(TargetError::NonFatal)?;
        Ok(copy_part(program.path().as_os_str().as_bytes(), offset, length, into))
    }
}

/// Only with this does GDB learn the pid, and whether to kill the program when it quits.
impl ExtendedMode for Program {
    fn run(&mut self, _: Option<&[u8]>, _: Args<'_, '_>) -> TargetResult<Pid, Self> {
        Err(TargetError::NonFatal)
    }

    fn attach(&mut self, _: Pid) -> TargetResult<(), Self> {
        Err(TargetError::NonFatal)
    }

    fn query_if_attached(&mut self, _: Pid) -> TargetResult<AttachKind, Self> {
        Ok(if attach::is_visit() { AttachKind::Attach } else { AttachKind::Run })
    }

    fn kill(&mut self, _: Option<Pid>) -> TargetResult<ShouldTerminate, Self> {
        Ok(ShouldTerminate::Yes)
    }

    fn restart(&mut self) -> Infallibly {
        Ok(())
    }

    supports!(support_current_active_pid CurrentActivePidOps);
}

impl CurrentActivePid for Program {
    fn current_active_pid(&mut self) -> Infallibly<Pid> {
        Ok(Pid::new(sys::pid() as usize).expect("a pid is not zero"))
    }
}
