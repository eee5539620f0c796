//! From the command line to the state that a host starts a program with.

use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString};
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use rustix::fs::{Access, Mode, OFlags};
use rustix::io::Errno;

use super::descriptors::{self, Descriptors, Role};
use super::exec_call::ExecCall;
use super::handoff::{Handoff, Settings};
use super::limits::Limits;
use super::loader::{Command, Executable, Program, Refusal};
use super::output::Output;
use super::{attach, inherited, start, sys};
use crate::engine::Hooks;
use crate::message::{FAILURE, notice};
use crate::x86::features;
use crate::{Options, ReportOptions};

/// What `execvp` searches when there is no `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// Why the program did not start.
pub struct Failure {
    pub status: u8,
    pub message: String,
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { status: FAILURE, message }
    }
}

impl Failure {
    pub(super) fn of_program(name: &OsStr, refusal: &Refusal) -> Self {
        let status = if refusal.errno() == Some(Errno::NOENT) { 127 } else { 126 };
        Self {
            status,
            message: format!("{}: {refusal}", name.display().to_string().escape_debug()),
        }
    }
}

pub(super) fn c_string(text: impl Into<OsString>) -> CString {
    CString::new(text.into().into_vec()).expect("arguments and paths hold no zero")
}

/// Searches as the shell does: a file that cannot be executed counts only if no other can.
fn find_on_path(name: &OsStr, environment: &[CString]) -> Option<CString> {
    if name.as_bytes().contains(&b'/') {
        return Some(c_string(name));
    }
    let path = environment.iter().find_map(|entry| entry.as_bytes().strip_prefix(b"PATH="));
    let folders = std::env::split_paths(path.map_or(DEFAULT_PATH.as_ref(), OsStr::from_bytes));
    let files = folders.map(|folder| folder.join(name)).filter(|file| file.is_file());
    let mut denied = None;
    for file in files {
        if rustix::fs::access(&file, Access::EXEC_OK).is_ok() {
            return Some(c_string(file));
        }
        denied.get_or_insert(file);
    }
    denied.map(c_string)
}

fn guest_environment(mut environment: Vec<CString>, settings: &[OsString]) -> Vec<CString> {
    for setting in settings {
        let name =
            setting.as_bytes().split_inclusive(|&byte| byte == b'=').next().unwrap_or_default();
        environment.retain(|entry| !entry.as_bytes().starts_with(name));
        environment.push(c_string(setting));
    }
    environment
}

/// Whether [`run`](crate::run) will start the tool's binary again, from its `main`. It does when
/// `LD_PRELOAD` or the like is set, since that is meant for the program. A tool can leave its
/// preparations for then.
pub fn will_restart() -> bool {
    !Handoff::is_waiting() && inherited::get().environment().iter().any(inherited::steers_loader)
}

/// The instruction set of the program that [`run`](crate::run) would start by this name, if it can.
/// After an `exec`, that is the new program's.
pub fn architecture_of(name: &OsStr) -> Option<crate::Architecture> {
    if let Some(handoff) = Handoff::peek() {
        let file = descriptors::borrow(handoff.ok()?.program).try_clone_to_owned().ok()?;
        return Some(Executable::parse(file).ok()?.architecture);
    }
    let path = find_on_path(name, &inherited::get().environment())?;
    let command = Command::new(path.clone(), Vec::new(), Vec::new());
    Some(Program::open(libc::AT_FDCWD, &path, 0, command).ok()?.executable.architecture)
}

/// The host's arguments, less the program's: each `exec` would only carry them along.
fn host_arguments(command: &[OsString]) -> Vec<CString> {
    let all: Vec<OsString> = std::env::args_os().collect();
    let kept = if all.ends_with(command) {
        all.len() - command.len().saturating_sub(1)
    } else {
        all.len()
    };
    all.into_iter().take(kept).map(c_string).collect()
}

fn keep_descriptors(output: Option<&Path>, prints: bool) -> Result<(Descriptors, Output), Failure> {
    let kept = Descriptors::default();
    let failure = |error| format!("cannot keep a descriptor for itself: {}", sys::describe(error));
    for (role, fd, is_wanted) in [(Role::Stderr, 2, true), (Role::Stdout, 1, prints)] {
        if is_wanted && !inherited::get().closed[fd as usize] {
            kept.keep(role, descriptors::borrow(fd)).map_err(failure)?;
        }
    }
    let host = rustix::fs::open("/proc/self/exe", OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let host = host.map_err(|error| match error {
        Errno::MFILE | Errno::NFILE => failure(error),
        _ => format!("needs /proc to be mounted: {}", sys::describe(error)),
    })?;
    kept.keep(Role::Host, host).map_err(failure)?;
    let Some(template) = output else { return Ok((kept, Output::Stderr)) };
    let (output, file) = Output::create(template, sys::pid())?;
    kept.keep(Role::Report, file).map_err(failure)?;
    Ok((kept, output))
}

fn exec_natively(Command { path, arguments, environment, .. }: Command) -> Refusal {
    inherited::get().restore();
    ExecCall::new(libc::AT_FDCWD, path, arguments, environment, 0).prepared()().into()
}

fn settings(options: &Options, report: &ReportOptions, output: Output) -> Settings {
    Settings {
        cache_size: options.cache_size,
        hot_threshold: options.hot_threshold,
        stats: options.stats,
        perf_map: options.perf_map,
        follow: !options.no_follow && (options.pid.is_none() || options.stays),
        stays: options.stays,
        inlines: !options.no_inline,
        explains: options.explain,
        debugger: options.gdb.map(|address| crate::debugger::Settings {
            address,
            waits: !options.no_wait,
            announces: options.announces_gdb,
            hides_pid: options.hides_pid_from_gdb,
        }),
        format: report.format,
        output,
        host_arguments: host_arguments(&options.command),
        host_environment: inherited::get().host_environment(),
    }
}

fn first_handoff(
    options: &Options,
    report: &ReportOptions,
    prints: bool,
) -> Result<Handoff, Failure> {
    let name = &options.command[0];
    let environment = guest_environment(inherited::get().environment(), &options.env);
    let path = find_on_path(name, &environment)
        .ok_or_else(|| Failure::of_program(name, &Refusal::NotOnPath))?;
    let command = Command::new(path, options.command.iter().map(c_string).collect(), environment);
    let program = match Program::open(libc::AT_FDCWD, &command.path, 0, command.clone()) {
        Ok(program) => program,
        Err(refusal @ (Refusal::Privileged | Refusal::Unreadable)) => {
            notice!("{} runs natively: {refusal}", name.display());
            return Err(Failure::of_program(name, &exec_natively(command)));
        }
        Err(refusal) => return Err(Failure::of_program(name, &refusal)),
    };
    let mut limits = Limits::inherited();
    let room = limits.lift();
    let (descriptors, output) = keep_descriptors(report.output.as_deref(), prints)?;
    drop(room);
    Ok(Handoff {
        settings: settings(options, report, output),
        command: program.command,
        program: program.executable.into_file().into_raw_fd(),
        descriptors,
        limits,
        seccomp: Default::default(),
        signal_mask: sys::block_all_signals(),
        is_first: true,
        counts: Vec::new(),
        saved: None,
    })
}

/// Observes the running process `pid`, and returns once that is over.
fn visit(pid: u32, options: &Options, report: &ReportOptions) -> Result<(), String> {
    attach::visit(pid, options.duration, || {
        let made = report.output.as_deref().map(|template| Output::create(template, pid.into()));
        let (output, file) = made.transpose()?.unzip();
        Ok((settings(options, report, output.unwrap_or(Output::Stderr)), file))
    })
}

/// Runs the program, and returns only if it cannot or if it is another process.
pub fn launch(
    tool: &'static dyn Hooks,
    options: &Options,
    report: &ReportOptions,
) -> Result<(), Failure> {
    if let Some(missing) = features::missing() {
        return Err(format!("needs {missing}").into());
    }
    if tool.probe_tool().is_some() && options.gdb.is_some() {
        return Err("a program in probe mode runs natively, so attach GDB to it directly"
            .to_owned()
            .into());
    }
    match options.pid {
        _ if attach::is_visit() => attach::host_visit(tool, |given| Settings {
            host_environment: given.host_environment.clone(),
            ..settings(options, report, given.output.clone())
        }),
        Some(pid) if !Handoff::is_waiting() => Ok(visit(pid, options, report)?),
        _ => become_program(tool, options, report).map(|never| match never {}),
    }
}

fn become_program(
    tool: &'static dyn Hooks,
    options: &Options,
    report: &ReportOptions,
) -> Result<Infallible, Failure> {
    if let Some(handoff) = Handoff::receive() {
        let mut handoff = handoff?;
        // The tool may have found only now that it needs full calls.
        handoff.settings.inlines &= !options.no_inline;
        return start::start(tool, handoff);
    }
    let mut handoff = first_handoff(options, report, tool.prints())?;
    if !will_restart() {
        return start::start(tool, handoff);
    }
    // The loader has put the guest's preloaded libraries into this host, so start a clean one.
    let _room = handoff.limits.lift();
    let failure = |error| format!("cannot restart itself: {}", sys::describe(error));
    let (command, _file) = handoff.prepare().map_err(failure)?;
    inherited::get().restore();
    Err(failure(command.prepared()()).into())
}
