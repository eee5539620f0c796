//! The tool, as the engine sees it: with its types erased.

use std::any::TypeId;
use std::io;
use std::ops::Range;

use cotter_x86::{DecodedTrace, Version};

use super::{Thread, engine};
use crate::api::Requests;
use crate::linux::mapping::PAGE;
use crate::probe::ProbeTool;
use crate::x86::Local;
use crate::{
    ContextChange, Delivery, Exec, Exit, Fork, Image, Registers, Report, Signal, StoppedThread,
    SystemCall, Tool, Trace,
};

pub trait Hooks: Sync {
    fn tool_type(&self) -> TypeId;
    fn spans_exec(&self) -> bool;
    fn prints(&self) -> bool;
    fn probe_tool(&'static self) -> Option<&'static dyn ProbeTool>;
    fn sees_hot_traces(&self) -> bool;
    fn trace(
        &'static self,
        code: &DecodedTrace,
        version: Version,
        is_hot: bool,
        requests: &Requests,
    );
    fn image_loaded(&'static self, image: &Image);
    fn image_unloaded(&'static self, image: &Image);
    fn code_changed(&'static self, range: Range<u64>);
    fn program_start(&'static self);
    fn state_bytes(&self) -> usize;
    /// # Safety
    /// `state` must be the start of a page, with room for [`Self::state_bytes`].
    unsafe fn make_state(&self, state: u64);
    fn thread_start(&'static self, thread: &mut Thread);
    /// # Safety
    /// `state` must have been through [`Self::make_state`], and is not to be used again.
    unsafe fn thread_end(&'static self, thread: &mut Thread, state: u64, exit: Exit);
    fn system_call_entry(&'static self, thread: &mut Thread, call: &mut SystemCall);
    fn system_call_exit(&'static self, thread: &mut Thread, call: &SystemCall, result: &mut i64);
    fn signal(&'static self, thread: &mut Thread, signal: &Signal) -> Delivery;
    fn context_changed(&'static self, thread: &mut Thread, from: &Registers, change: ContextChange);
    fn fork(&'static self, thread: &mut Thread, stage: Fork);
    fn exec(&'static self, exec: &mut Exec);
    fn debugger_stop(&'static self, thread: &mut StoppedThread, cause: crate::gdb::Stop) -> bool;
    fn debugger_breakpoint(&'static self, address: u64, is_set: bool) -> bool;
    fn debugger_command(
        &'static self,
        threads: &mut [&mut StoppedThread],
        command: &str,
    ) -> Option<String>;
    fn save(&'static self) -> Vec<u8>;
    fn restore(&'static self, saved: &[u8]);
    fn about_to_exit(&'static self, exit: Exit);
    fn finish(&'static self, report: &mut Report) -> io::Result<()>;
}

impl<T: Tool> Hooks for T {
    fn tool_type(&self) -> TypeId {
        TypeId::of::<T>()
    }

    fn spans_exec(&self) -> bool {
        T::SPANS_EXEC
    }

    fn prints(&self) -> bool {
        T::PRINTS
    }

    fn probe_tool(&'static self) -> Option<&'static dyn ProbeTool> {
        Tool::probe_tool(self)
    }

    fn sees_hot_traces(&self) -> bool {
        T::SEES_HOT_TRACES
    }

    fn trace(
        &'static self,
        code: &DecodedTrace,
        version: Version,
        is_hot: bool,
        requests: &Requests,
    ) {
        Tool::trace(self, &Trace::new(code, version, is_hot, requests));
    }

    fn image_loaded(&'static self, image: &Image) {
        Tool::image_loaded(self, image);
    }

    fn image_unloaded(&'static self, image: &Image) {
        Tool::image_unloaded(self, image);
    }

    fn code_changed(&'static self, range: Range<u64>) {
        Tool::code_changed(self, range);
    }

    fn program_start(&'static self) {
        Tool::program_start(self);
    }

    fn state_bytes(&self) -> usize {
        const { assert!(align_of::<T::State>() <= PAGE as usize, "the state is too strictly aligned") };
        size_of::<T::State>()
    }

    unsafe fn make_state(&self, state: u64) {
        // SAFETY: the caller vouches for the room.
        unsafe { (state as *mut T::State).write(T::State::default()) }
    }

    fn thread_start(&'static self, thread: &mut Thread) {
        Tool::thread_start(self, crate::Thread::new(thread));
    }

    unsafe fn thread_end(&'static self, thread: &mut Thread, state: u64, exit: Exit) {
        // SAFETY: the caller passes the value on.
        let state = unsafe { (state as *mut T::State).read() };
        Tool::thread_end(self, StoppedThread::new(thread), state, exit);
    }

    fn system_call_entry(&'static self, thread: &mut Thread, call: &mut SystemCall) {
        Tool::system_call_entry(self, crate::Thread::new(thread), call);
    }

    fn system_call_exit(&'static self, thread: &mut Thread, call: &SystemCall, result: &mut i64) {
        Tool::system_call_exit(self, crate::Thread::new(thread), call, result);
    }

    fn signal(&'static self, thread: &mut Thread, signal: &Signal) -> Delivery {
        Tool::signal(self, crate::Thread::new(thread), signal)
    }

    fn context_changed(
        &'static self,
        thread: &mut Thread,
        from: &Registers,
        change: ContextChange,
    ) {
        Tool::context_changed(self, crate::Thread::new(thread), from, change);
    }

    fn fork(&'static self, thread: &mut Thread, stage: Fork) {
        Tool::fork(self, crate::Thread::new(thread), stage);
    }

    fn exec(&'static self, exec: &mut Exec) {
        Tool::exec(self, exec);
    }

    fn debugger_command(
        &'static self,
        threads: &mut [&mut StoppedThread],
        command: &str,
    ) -> Option<String> {
        Tool::debugger_command(self, threads, command)
    }

    fn debugger_stop(&'static self, thread: &mut StoppedThread, cause: crate::gdb::Stop) -> bool {
        Tool::debugger_stop(self, thread, cause)
    }

    fn debugger_breakpoint(&'static self, address: u64, is_set: bool) -> bool {
        Tool::debugger_breakpoint(self, address, is_set)
    }

    fn save(&'static self) -> Vec<u8> {
        Tool::save(self)
    }

    fn restore(&'static self, saved: &[u8]) {
        Tool::restore(self, saved);
    }

    fn about_to_exit(&'static self, exit: Exit) {
        Tool::about_to_exit(self, exit);
    }

    fn finish(&'static self, report: &mut Report) -> io::Result<()> {
        Tool::finish(self, report)
    }
}

/// Runs code of the tool's, which gets the blame for a crash.
pub fn as_tool<R>(work: impl FnOnce() -> R) -> R {
    let in_tool = &Local::current().in_tool;
    let was = in_tool.replace(true);
    let result = work();
    in_tool.set(was);
    result
}

impl Thread {
    pub fn tell_tool<R>(&mut self, tell: impl FnOnce(&'static dyn Hooks, &mut Self) -> R) -> R {
        as_tool(|| tell(engine().tool, self))
    }
}
