//! The guest's own restrictions on its system calls: seccomp and syscall user dispatch.

use libc::*;
use rustix::io::Errno;
use rustix::thread::CapabilitySet;

use super::{Call, Outcome};
use crate::Exit;
use crate::engine::{Seat, Thread};
use crate::linux::seccomp::{Filter, Input, Policy};
use crate::linux::signal::{Fault, SigInfo, SignalSet};
use crate::linux::{memory, sys};

/// `AUDIT_ARCH_X86_64` and `AUDIT_ARCH_I386`.
pub const X86_64: u32 = 0xc000_003e;
pub const I386: u32 = 0x4000_0003;

const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;
/// The codes of SIGSYS.
const SYS_SECCOMP: i32 = 1;
const SYS_USER_DISPATCH: i32 = 2;
const MAX_ERRNO: u32 = 4095;

/// Calls from outside an exempt range raise SIGSYS, while a byte of the guest's says so.
pub struct UserDispatch {
    start: u64,
    length: u64,
    /// The range is the code whose calls are diverted, not the exempt code.
    is_inclusive: bool,
    selector: u64,
}

impl Thread {
    /// What becomes of a call that must not reach the kernel yet, or at all.
    pub(super) fn vet(&mut self, call: &Call, architecture: u32) -> Option<Outcome> {
        if self.os.dispatch.is_none() && !self.seat.seccomp.is_enabled() {
            return None;
        }
        let number = call.number as u32;
        let input = Input {
            number,
            architecture,
            next_instruction: self.context.rip,
            arguments: call.arguments,
        };
        if self.is_dispatched() {
            return Some(self.trap(&input, SYS_USER_DISPATCH, 0));
        }
        let policy = self.seat.seccomp.policy();
        let (is_strict, verdict) = (*policy == Policy::Strict, policy.verdict(&input));
        drop(policy);
        let harmless = if architecture == I386 {
            [3, 4, 1, 119]
        } else {
            [SYS_read, SYS_write, SYS_exit, SYS_rt_sigreturn]
        };
        if is_strict && !harmless.contains(&call.number) {
            self.kill_thread(SIGKILL);
        }
        let data = verdict & SECCOMP_RET_DATA;
        Some(match verdict & SECCOMP_RET_ACTION_FULL {
            SECCOMP_RET_ALLOW | SECCOMP_RET_LOG => return None,
            SECCOMP_RET_ERRNO => Ok(u64::from(data.min(MAX_ERRNO)).wrapping_neg()),
            SECCOMP_RET_TRAP => self.trap(&input, SYS_SECCOMP, data),
            SECCOMP_RET_TRACE | SECCOMP_RET_USER_NOTIF => Err(Errno::NOSYS.into()),
            SECCOMP_RET_KILL_THREAD => self.kill_thread(SIGSYS),
            _ => self.die(SIGSYS),
        })
    }

    /// Has the kernel enforce the guest's restrictions, for a thread that is about to go on natively.
    pub(in crate::linux) fn hand_back_restrictions(&mut self) {
        let policy = self.seat.seccomp.policy().clone();
        self.seat.seccomp.set(Policy::Disabled);
        if let Err(error) = policy.impose() {
            crate::message::fatal!(
                "cannot install the program's seccomp filters: {}",
                sys::describe(error)
            );
        }
    }

    fn is_dispatched(&mut self) -> bool {
        let Some(UserDispatch { start, length, is_inclusive, selector }) = self.os.dispatch else {
            return false;
        };
        if (self.context.rip.wrapping_sub(start) < length) != is_inclusive {
            return false;
        }
        match memory::read_optional::<u8>(selector) {
            Ok(Some(0)) => false,
            Ok(None | Some(1)) => true,
            Ok(_) => self.die(SIGSYS),
            Err(_) => self.die(SIGSEGV),
        }
    }

    fn trap(&mut self, input: &Input, code: i32, data: u32) -> Outcome {
        let mut info = SigInfo::new(SIGSYS, code, input.next_instruction);
        info.errno = data as i32;
        info.details[..2].copy_from_slice(&[input.number, input.architecture]);
        self.raise(Fault::forced(info));
        Ok(self.context[cotter_x86::Gpr::Rax])
    }

    fn kill_thread(&mut self, signal: i32) -> ! {
        sys::set_signal_mask(SignalSet::ASYNCHRONOUS);
        self.end_thread(Exit::Signal(signal), 0)
    }

    pub(super) fn prctl(&mut self, call: &Call) -> Outcome {
        let [option, second, third, fourth, fifth, _] = call.arguments;
        match (option as i32, second) {
            (PR_GET_SECCOMP, _) if self.seat.seccomp.is_enabled() => {
                Ok(self.seat.seccomp.policy().mode())
            }
            (PR_SET_MDWE | PR_GET_MDWE, _) => self.deny_write_execute(call),
            (PR_SET_SECCOMP, 1) => self.enter_strict_mode(),
            (PR_SET_SECCOMP, 2) => self.add_filter(call, third, 0),
            (PR_SET_SYSCALL_USER_DISPATCH, mode) => {
                crate::linux::direct_calls::close();
                // The kernel checks the arguments, and drops them before they can apply to the engine.
                let harmless = 0u8;
                call.widened()
                    .with(4, if fifth == 0 && mode == 0 { 0 } else { sys::address_of(&harmless) })
                    .make_now()?;
                Call::new(SYS_prctl, &[option]).make_now()?;
                let dispatch = UserDispatch {
                    start: third,
                    length: fourth,
                    is_inclusive: mode == 2,
                    selector: fifth,
                };
                self.os.dispatch = (mode != 0).then_some(dispatch);
                Ok(0)
            }
            _ => self.forward(call),
        }
    }

    pub(super) fn seccomp(&mut self, call: &Call) -> Outcome {
        let [operation, flags, program, ..] = call.arguments;
        match operation as u32 {
            SECCOMP_SET_MODE_STRICT if (flags as u32, program) == (0, 0) => {
                self.enter_strict_mode()
            }
            // Only the kernel can make a listener, so such a filter is real and sees the engine too.
            SECCOMP_SET_MODE_FILTER if flags & SECCOMP_FILTER_FLAG_NEW_LISTENER == 0 => {
                // With no program, the kernel gets as far as to check the flags.
                match call.with(2, 0).make_now() {
                    Err(Errno::FAULT) => self.add_filter(call, program, flags),
                    result => Ok(result?),
                }
            }
            _ => self.forward(call),
        }
    }

    fn enter_strict_mode(&mut self) -> Outcome {
        if self.seat.seccomp.is_enabled() {
            return Err(Errno::INVAL.into());
        }
        self.seat.seccomp.set(Policy::Strict);
        Ok(0)
    }

    fn add_filter(&mut self, call: &Call, address: u64, flags: u64) -> Outcome {
        let filter = Filter::read(address, call.pointer_size())?;
        if sys::prctl_value(PR_GET_NO_NEW_PRIVS) != Ok(1)
            && !sys::has_capability(CapabilitySet::SYS_ADMIN)
        {
            return Err(Errno::ACCESS.into());
        }
        let policy = self.seat.seccomp.policy().with(filter)?;
        if flags & SECCOMP_FILTER_FLAG_TSYNC == 0 {
            self.seat.seccomp.set(policy);
            return Ok(0);
        }
        let process = std::sync::Arc::clone(&self.process);
        // No thread may be half way through creating another.
        self.alone_in_host(|| {
            let mut seats = Seat::all_of(&process);
            seats.retain(|seat| !seat.vacant.load(std::sync::atomic::Ordering::Acquire));
            if !seats.iter().all(|seat| seat.seccomp.policy().is_ancestor_of(&policy)) {
                return Err(Errno::SRCH.into());
            }
            seats.iter().for_each(|seat| seat.seccomp.set(policy.clone()));
            Ok(0)
        })
    }
}
