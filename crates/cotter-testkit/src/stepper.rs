//! An oracle for instruction counts: the CPU's own single-stepping, through ptrace.

use crate::process::{TIME_LIMIT, exits_within, open_process, spawn_isolated};
use libc::{c_int, c_uint, pid_t};
use rustix::process::{Pid, Signal, pidfd_send_signal};
use std::collections::{BTreeMap, HashMap};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{fs, io, mem, thread};

/// What one process executed, over all its threads and execs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Steps {
    /// The count with each REP instruction counted once.
    pub instructions: u64,
    /// The count with each REP instruction counted once for each iteration.
    pub with_rep_iterations: u64,
}

/// Single-steps a command and its descendants. The first process comes first in the result.
///
/// A step that stays in place and lowers `rcx` is taken for a REP iteration, so `loop .` is
/// miscounted. A SIGTRAP handler needs `SA_NODEFER`, or stepping through it uninstalls it.
pub fn single_step(command: &mut Command) -> io::Result<Vec<Steps>> {
    // SAFETY: the closure only makes a system call, which is allowed between fork and exec.
    unsafe { command.pre_exec(|| control(libc::PTRACE_TRACEME, 0, 0)) };
    let leader = Pid::from_child(&spawn_isolated(command.stdout(Stdio::null()))?);
    let handle = open_process(leader)?;
    // The kernel kills the tracees when their tracer's thread exits, so an error leaves none.
    let watchdog = thread::spawn(move || {
        let exited = exits_within(&handle, TIME_LIMIT)?;
        if !exited {
            pidfd_send_signal(&handle, Signal::KILL)?;
        }
        if exited { Ok(()) } else { Err(io::Error::from(io::ErrorKind::TimedOut)) }
    });
    let leader = leader.as_raw_pid();
    let mut processes = step_group(leader)?;
    watchdog.join().expect("the watchdog does not panic")?;
    Ok(processes.remove(&leader).into_iter().chain(processes.into_values()).collect())
}

struct Thread {
    process: pid_t,
    rip_and_rcx: (u64, u64),
}

fn step_group(leader: pid_t) -> io::Result<BTreeMap<pid_t, Steps>> {
    let mut processes = BTreeMap::<pid_t, Steps>::new();
    let mut threads = HashMap::<pid_t, Thread>::new();
    while let Some((id, status)) = wait_for_group(leader) {
        if !libc::WIFSTOPPED(status) {
            threads.remove(&id);
            continue;
        }
        // SAFETY: the request fills a `user_regs_struct`.
        let registers: libc::user_regs_struct = unsafe { query(libc::PTRACE_GETREGS, id)? };
        let rip_and_rcx = (registers.rip, registers.rcx);
        let mut signal = 0;
        if let Some(thread) = threads.get_mut(&id) {
            let counted;
            (counted, signal) = classify(id, status, is_exit(&registers))?;
            let (address, counter) = mem::replace(&mut thread.rip_and_rcx, rip_and_rcx);
            let still_repeating = rip_and_rcx == (address, counter.wrapping_sub(1));
            let steps = processes.entry(thread.process).or_default();
            steps.instructions += u64::from(counted && !still_repeating);
            steps.with_rep_iterations += u64::from(counted);
        } else {
            threads.insert(id, Thread { process: process_of(id)?, rip_and_rcx });
            control(libc::PTRACE_SETOPTIONS, id, FOLLOW_EVERYTHING)?;
        }
        control(libc::PTRACE_SINGLESTEP, id, signal)?;
    }
    Ok(processes)
}

const FOLLOW_EVERYTHING: c_int = libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACEEXIT
    | libc::PTRACE_O_EXITKILL;

/// Whether the thread is in the system call `exit` or `exit_group`.
fn is_exit(registers: &libc::user_regs_struct) -> bool {
    const CODE_32: u64 = 0x23;
    let numbers =
        if registers.cs == CODE_32 { [1, 252] } else { [libc::SYS_exit, libc::SYS_exit_group] };
    numbers.contains(&(registers.orig_rax as i64))
}

/// Whether a stop means that an instruction ran, and which signal to pass on.
fn classify(id: pid_t, status: c_int, is_exit: bool) -> io::Result<(bool, c_int)> {
    Ok(match (status >> 16, libc::WSTOPSIG(status)) {
        (libc::PTRACE_EVENT_EXIT, _) => (is_exit, 0),
        (0, libc::SIGTRAP) => {
            // SAFETY: the request fills a `siginfo_t`.
            let info: libc::siginfo_t = unsafe { query(libc::PTRACE_GETSIGINFO, id)? };
            match info.si_code {
                libc::TRAP_TRACE | libc::TRAP_BRKPT => (true, 0), // A step, or a system call's end.
                libc::SI_KERNEL => (true, libc::SIGTRAP),         // The program's own int3.
                _ => (false, 0),                                  // The entry to a handler.
            }
        }
        (0, signal) => (false, signal),
        _ => (false, 0),
    })
}

fn wait_for_group(leader: pid_t) -> Option<(pid_t, c_int)> {
    let mut status = 0;
    // SAFETY: `status` is valid for the write.
    let id = unsafe { libc::waitpid(-leader, &mut status, libc::__WALL) };
    (id > 0).then_some((id, status))
}

fn process_of(thread: pid_t) -> io::Result<pid_t> {
    let status = fs::read_to_string(format!("/proc/{thread}/status"))?;
    let field = status.lines().find_map(|line| line.strip_prefix("Tgid:"));
    field.unwrap_or_default().trim().parse().map_err(io::Error::other)
}

fn control(request: c_uint, id: pid_t, value: c_int) -> io::Result<()> {
    // SAFETY: this file passes only requests that take a number, and no pointer.
    let result = unsafe { libc::ptrace(request, id, 0usize, value as usize) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// # Safety
///
/// `request` must write one whole `T`.
unsafe fn query<T>(request: c_uint, id: pid_t) -> io::Result<T> {
    let mut value = mem::MaybeUninit::<T>::uninit();
    // SAFETY: by the contract, the write fits.
    if unsafe { libc::ptrace(request, id, 0usize, value.as_mut_ptr()) } < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: by the contract, the successful request has filled it.
    Ok(unsafe { value.assume_init() })
}
