//! An `exec` by a program that runs natively.

use std::ffi::CString;
use std::os::fd::AsRawFd;

use cotter_x86::Gpr::*;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::system_calls::Outcome;
use super::worker::Worker;
use super::{own_file, process, tool};
use crate::engine::{Process, Seat, engine, flush_tool_output};
use crate::linux::descriptors::Role;
use crate::linux::handoff::{self, Handoff};
use crate::linux::limits::Limits;
use crate::linux::loader::{Program, Refusal};
use crate::linux::memory;
use crate::linux::status::Status;
use crate::linux::syscall::read_command;
use crate::message::notice;
use crate::{Exec, Exit, Registers};

/// The kernel gets to refuse a call that is wrong, and to make one that is not followed.
pub fn serve(registers: &mut Registers) -> Outcome {
    let (folder, [path_register, arguments, environment], flags) = match registers[Rax] as i64 {
        libc::SYS_execve => (libc::AT_FDCWD, [Rdi, Rsi, Rdx], 0),
        _ => (registers[Rdi] as i32, [Rsi, Rdx, R10], registers[R8]),
    };
    let given_path = memory::read_path(registers[path_register]).ok()?;
    let command =
        read_command(folder, &given_path, [registers[arguments], registers[environment]], 8)
            .ok()?;
    let path = own_file::behind_link(&given_path)
        .inspect(|it| registers[path_register] = it.as_ptr() as u64);
    let program = Program::open(folder, path.unwrap_or(&given_path), flags, command.clone());
    if program.as_ref().is_err_and(|refusal| refusal.errno().is_some()) {
        return None;
    }
    let architecture = program.as_ref().ok().map(|it| it.executable.architecture);
    let mut plan = Exec::new(&command.path, &command.arguments, architecture, &engine().settings);
    tool().exec(&mut plan);
    let (follows, host_arguments) = plan.into_choices();
    let own = process::own();
    let _border = own.as_ref().map(|process| process::wind_up(process, Exit::Exec));
    flush_tool_output();
    let is_first = own.is_some_and(|it| it.is_first);
    let cause = match program {
        _ if !follows => return None,
        _ if !is_first && is_traced_by_parent() => Refusal::Traced.to_string(),
        Ok(program) if let Some(cause) = super::obstacle(&program.executable) => cause.into(),
        Ok(program) if handoff::host_can_start() => {
            return Some(Err(follow(
                &*Seat::current_process()?,
                program,
                host_arguments,
                is_first,
            )));
        }
        Ok(_) => "Cotter's libraries are out of reach".into(),
        Err(refusal) => refusal.to_string(),
    };
    notice!("{} runs natively: {cause}", command.path.to_string_lossy().escape_debug());
    None
}

/// A debugger must find the program that it has started, and no host.
fn is_traced_by_parent() -> bool {
    let parent = std::os::unix::process::parent_id();
    Status::of("self").is_some_and(|status| status.number("TracerPid") == parent)
}

fn follow(
    process: &Process,
    program: Program,
    host_arguments: Vec<CString>,
    is_first: bool,
) -> Errno {
    let (worker, mut limits) = (Worker::current(), Limits::inherited());
    let _room = limits.lift();
    // The child of a `vfork` has descriptors of its own, but the parent's table of them.
    let descriptors = process.descriptors.clone();
    let host = rustix::fs::open("/proc/self/exe", OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let is_launched = descriptors.number(Role::Host).is_none();
    if is_launched && let Err(error) = host.and_then(|host| descriptors.keep(Role::Host, host)) {
        return error;
    }
    descriptors.set_inheritable(true);
    let file = program.executable.into_file();
    let handoff = Handoff {
        settings: engine().settings.with_host_arguments(host_arguments),
        saved: None,
        command: program.command,
        program: file.as_raw_fd(),
        descriptors: descriptors.clone(),
        limits,
        seccomp: Default::default(),
        signal_mask: worker.guest_mask(),
        is_first,
        counts: Vec::new(),
    };
    let error = handoff
        .prepare()
        .map_or_else(|error| error, |(call, _state)| worker.abandon_during(call.prepared()));
    drop(is_launched.then(|| descriptors.take(Role::Host)));
    descriptors.set_inheritable(false);
    error
}
