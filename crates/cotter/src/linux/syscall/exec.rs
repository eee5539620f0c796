//! `execve` and `execveat`: the next program gets a fresh host, or runs natively.

use std::ffi::{CStr, CString};
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{Access, AtFlags, accessat};
use rustix::io::{Errno, FdFlags, fcntl_getfd};
use rustix::process::{Resource, getrlimit};

use super::{Call, Outcome};
use crate::engine::{Thread, engine, flush_tool_output, lock};
use crate::linux::exec_call::ExecCall;
use crate::linux::handoff::{self, Handoff};
use crate::linux::loader::{Command, Program, Refusal};
use crate::linux::signal::SignalSet;
use crate::linux::{descriptors, memory, sys};
use crate::message::notice;
use crate::{Exec, Exit};

const MAX_STRING: usize = 128 << 10;
/// Asks only whether the file may be executed.
const AT_EXECVE_CHECK: u64 = 0x1_0000;

/// Reads the arguments or the environment, within the `room` that the kernel allows for both.
fn read_strings(array: u64, pointer_size: usize, room: &mut usize) -> Result<Vec<CString>, Errno> {
    let mut strings = Vec::new();
    for index in (0..).take_while(|_| array != 0) {
        let address = array + index * pointer_size as u64;
        let pointer @ 1.. = memory::read_number(address, pointer_size)? else { break };
        let string = memory::read_string(pointer, MAX_STRING, Errno::TOOBIG)?;
        *room = room.checked_sub(string.count_bytes() + 1 + 8).ok_or(Errno::TOOBIG)?;
        strings.push(string);
    }
    Ok(strings)
}

pub fn read_command(
    folder: i32,
    path: &CStr,
    arrays: [u64; 2],
    pointer_size: usize,
) -> Result<Command, Errno> {
    let is_by_descriptor = folder != libc::AT_FDCWD && !path.to_bytes().starts_with(b"/");
    let separator = if path.is_empty() { "" } else { "/" };
    let prefix =
        if is_by_descriptor { format!("/dev/fd/{folder}{separator}") } else { String::new() };
    let full_path =
        CString::new([prefix.as_bytes(), path.to_bytes()].concat()).expect("it has no zero");

    let stack = getrlimit(Resource::Stack).current.unwrap_or(u64::MAX);
    let mut room =
        (stack / 4).clamp(MAX_STRING as u64, 6 << 20) as usize - full_path.count_bytes() - 1;
    let arguments = read_strings(arrays[0], pointer_size, &mut room)?;
    let environment = read_strings(arrays[1], pointer_size, &mut room)?;
    let mut command = Command::new(full_path, arguments, environment);
    command.path_is_lost =
        is_by_descriptor && fcntl_getfd(descriptors::borrow(folder)) == Ok(FdFlags::CLOEXEC);
    if let Some(target) =
        path.is_empty().then(|| rustix::fs::readlink(format!("/proc/self/fd/{folder}"), []))
    {
        let name = Command::file_name(&target.unwrap_or_default()).into_bytes();
        command.name = CString::new(name.strip_suffix(b" (deleted)").unwrap_or(&name))
            .expect("it has no zero");
    }
    Ok(command)
}

impl Thread {
    pub(super) fn exec(&mut self, call: &Call) -> Outcome {
        let [folder, path, arguments, environment, flags] = match call.arguments {
            [path, arguments, environment, ..] if call.number == libc::SYS_execve => {
                [libc::AT_FDCWD as u64, path, arguments, environment, 0]
            }
            [folder, path, arguments, environment, flags, _] => {
                [folder, path, arguments, environment, flags]
            }
        };
        if flags & AT_EXECVE_CHECK != 0 {
            return self.forward(call);
        }
        let (folder, given_path) = (folder as i32, memory::read_path(path)?);
        let path = self.program_link(folder, &given_path).unwrap_or_else(|| given_path.clone());
        let command =
            read_command(folder, &given_path, [arguments, environment], call.pointer_size());
        // The kernel complains of the file before the arguments.
        let checked =
            command.clone().unwrap_or_else(|_| Command::new(given_path.clone(), vec![], vec![]));
        drop(given_path);
        let room = lock(&self.process.limits).lift();
        let program = if engine().settings.follow && super::tracing::is_traced_by_program() {
            // The usual checks would show as attempts of the program's.
            if !path.is_empty() {
                accessat(descriptors::borrow(folder), &path, Access::EXEC_OK, AtFlags::EACCESS)?;
            }
            Err(Refusal::Traced)
        } else {
            Program::open(folder, &path, flags, checked)
        };
        drop(room);
        if let Some(error) = program.as_ref().err().and_then(|refusal| refusal.errno()) {
            return Err(error.into());
        }
        let command = command?;

        self.block_for_now(SignalSet::ASYNCHRONOUS)?;
        let architecture = program.as_ref().ok().map(|it| it.executable.architecture);
        let mut plan =
            Exec::new(&command.path, &command.arguments, architecture, &engine().settings);
        self.tell_tool(|tool, _| tool.exec(&mut plan));
        let (follows, host_arguments) = plan.into_choices();
        self.end_program(Exit::Exec);
        self.process.actions.expose_ignored_faults(true);
        let error = match program {
            _ if !follows => {
                drop(host_arguments);
                self.exec_natively(folder, path, flags, command, None)
            }
            Ok(_) if !handoff::host_can_start() => self.exec_natively(
                folder,
                path,
                flags,
                command,
                Some("Cotter's libraries are out of reach".into()),
            ),
            Ok(program) => {
                drop((path, command));
                self.exec_under_host(program, host_arguments)
            }
            Err(refusal) => {
                self.exec_natively(folder, path, flags, command, Some(refusal.to_string()))
            }
        };
        self.process.actions.expose_ignored_faults(false);
        self.restart_for_tool();
        self.process.resume();
        Err(error.into())
    }

    fn exec_under_host(
        &mut self,
        Program { executable, command }: Program,
        host_arguments: Vec<CString>,
    ) -> Errno {
        let spans_exec = engine().tool.spans_exec();
        if !spans_exec {
            self.process.report(Exit::Exec);
        }
        let saved = spans_exec.then(|| self.tell_tool(|tool, _| tool.save()));
        flush_tool_output();
        let file: OwnedFd = executable.into_file();
        let _room = lock(&self.process.limits).lift();
        let handoff = Handoff {
            settings: engine().settings.with_host_arguments(host_arguments),
            saved,
            command,
            program: file.as_raw_fd(),
            descriptors: self.process.descriptors.clone(),
            limits: lock(&self.process.limits).passed_on(),
            seccomp: self.seat.seccomp.policy().clone(),
            signal_mask: self.os.signals.mask,
            is_first: self.process.is_first,
            counts: if spans_exec { crate::api::lasting_counts(&self.process) } else { Vec::new() },
        };
        match handoff.prepare() {
            Ok((command, _state)) => {
                let exec = self.os.next_program.insert(command).prepared();
                sys::block_all_signals();
                self.attempt_exec(exec)
            }
            Err(error) => error,
        }
    }

    /// Reports now, and gives the program all that the engine has been standing in for.
    fn exec_natively(
        &mut self,
        folder: i32,
        path: CString,
        flags: u64,
        command: Command,
        cause: Option<String>,
    ) -> Errno {
        if let Some(cause) = cause {
            notice!("{} runs natively: {cause}", command.path.to_string_lossy().escape_debug());
        }
        self.process.report(Exit::Exec);
        let next = ExecCall::new(folder, path, command.arguments, command.environment, flags);
        drop((command.path, command.name));
        let exec = self.os.next_program.insert(next).prepared();
        self.process.descriptors.set_inheritable(false);
        lock(&self.process.limits).impose();
        // A signal that comes now is lost with the program that it was sent to.
        sys::set_signal_mask(self.os.signals.mask);
        let imposed = self.seat.seccomp.policy().impose();
        let error = imposed.err().unwrap_or_else(|| self.attempt_exec(exec));
        self.process.descriptors.set_inheritable(true);
        error
    }
}
