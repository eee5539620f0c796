//! The calls of `int 0x80`.
//!
//! The engine treats each as its 64-bit counterpart, but passes it to the kernel's 32-bit entry, which
//! knows the structures and keeps new mappings below 4 GiB.

use std::sync::LazyLock;

use cotter_x86::Gpr::Rax;
use libc::*;
use rustix::io::Errno;
use syscalls::x86::Sysno;

use super::{Call, Outcome, Unfinished};
use crate::engine::Thread;
use crate::linux::loader::Vdso;
use crate::linux::mapping::PAGE;
use crate::linux::memory;
use crate::linux::signal::{Action, Action32, OldAction, SignalSet, Stack32};
use crate::linux::sys::address_of;
use crate::message::fatal;
use crate::x86::is_32_bit;

/// Stands for a call that has no 64-bit counterpart.
const UNMATCHED: i64 = -1;
const IPC_SHMAT: u16 = 21;
const IPC_SHMDT: u16 = 22;
const SOCKET_PAIR: u64 = 8;
const SOCKET_RECEIVE_MESSAGE: u64 = 17;

/// Most calls have their counterpart's name, perhaps with a suffix for wider fields.
fn counterpart(call: Sysno) -> i64 {
    static ALL: LazyLock<Vec<i16>> = LazyLock::new(|| {
        let find = |number| {
            let name = match Sysno::new(number)? {
                Sysno::_llseek => "lseek",
                Sysno::fstatat64 => "newfstatat",
                Sysno::mmap2 => "mmap",
                call => call.name(),
            };
            let mut stems =
                ["", "_time64", "64", "32"].into_iter().filter_map(|it| name.strip_suffix(it));
            stems.find_map(|stem| stem.parse::<syscalls::x86_64::Sysno>().ok())
        };
        (0..=Sysno::last() as usize)
            .map(|it| find(it).map_or(UNMATCHED as i16, |it| it as i16))
            .collect()
    });
    ALL[call as usize].into()
}

impl Call {
    fn of_i386(call: Sysno, arguments: [u64; 6]) -> Self {
        Self { number: counterpart(call), arguments, number_32: Some(call as u32) }
    }
}

impl Thread {
    pub(super) fn perform_32(&mut self, call: &Call) -> Outcome {
        let outcome = match Sysno::new(call.number as usize) {
            Some(known) => self.perform_known_32(known, call.arguments),
            None => self.perform(&Call {
                number: UNMATCHED,
                number_32: Some(call.number as u32),
                ..*call
            }),
        };
        outcome.map_err(|why| match why {
            Unfinished::Rewound(_) => Unfinished::Rewound(call.number as u64),
            why => why,
        })
    }

    fn perform_known_32(&mut self, known: Sysno, arguments: [u64; 6]) -> Outcome {
        let call = Call::of_i386(known, arguments);
        let [first, second, third, fourth, fifth, _] = arguments;
        match known {
            Sysno::signal
            | Sysno::sigaction
            | Sysno::rt_sigaction
            | Sysno::sigreturn
            | Sysno::rt_sigreturn
                if !is_32_bit() =>
            {
                fatal!(
                    "the program makes 32-bit system call {}, which is not supported in a 64-bit program",
                    known.id()
                )
            }
            Sysno::signal => {
                let flags = u64::from((SA_RESETHAND | SA_NODEFER) as u32);
                let action = Action { handler: second, flags, ..Action::default() };
                Ok(self.exchange_action(first as i32, Some(action))?.handler)
            }
            Sysno::sigaction => self.sigaction::<OldAction>(
                first as i32,
                second,
                third,
                size_of::<SignalSet>() as u64,
            ),
            Sysno::rt_sigaction => self.sigaction::<Action32>(first as i32, second, third, fourth),
            Sysno::sigreturn => self.pop_frame_32(false),
            Sysno::rt_sigreturn => self.pop_frame_32(true),
            Sysno::sigaltstack => self.sigaltstack::<Stack32>(first, second),
            Sysno::sigprocmask => self.old_sigprocmask(first as i32, second, third),
            Sysno::sgetmask => Ok(u64::from(self.os.signals.mask.0 as u32)),
            Sysno::ssetmask => {
                let old = self.os.signals.mask.0 as u32;
                self.change_mask(SignalSet(first as i32 as u64)).map(|()| old.into())
            }
            Sysno::sigsuspend => self.perform(&Call::new(
                SYS_rt_sigsuspend,
                &[address_of(&third), size_of::<SignalSet>() as u64],
            )),
            Sysno::rt_sigtimedwait => self.wait_for_signal_32::<i32>(&call),
            Sysno::rt_sigtimedwait_time64 => self.wait_for_signal_32::<i64>(&call),

            Sysno::mmap => match memory::read::<[u32; 6]>(first)?.map(u64::from) {
                [.., offset] if offset % PAGE != 0 => Err(Errno::INVAL.into()),
                all @ [.., offset] => {
                    self.perform(&Call::of_i386(Sysno::mmap2, all).with(5, offset / PAGE))
                }
            },
            Sysno::ipc if first == IPC_SHMAT.into() => {
                let start =
                    self.perform(&Call::of_i386(Sysno::shmat, [second, fifth, third, 0, 0, 0]))?;
                Ok(memory::write(fourth, start as u32).map(|()| 0)?)
            }
            Sysno::ipc if first as u16 == IPC_SHMDT => {
                self.perform(&Call::new(SYS_shmdt, &[fifth]))
            }
            Sysno::socketcall if [SOCKET_PAIR, SOCKET_RECEIVE_MESSAGE].contains(&first) => {
                self.perform(&Call { number: SYS_socketpair, ..call })
            }

            Sysno::getrlimit => self.get_limit_32(first, second, i32::MAX as u32),
            Sysno::ugetrlimit => self.get_limit_32(first, second, u32::MAX),
            Sysno::setrlimit => self.set_limit_32(first, second),

            Sysno::set_thread_area | Sysno::modify_ldt if is_32_bit() => {
                self.forward(&call).inspect(|_| self.context.reload_bases())
            }
            _ => self.perform(&call),
        }
    }

    /// It has only the first 32 signals.
    fn old_sigprocmask(&mut self, how: i32, new: u64, old: u64) -> Outcome {
        let previous = self.os.signals.mask.0;
        if let Some(set) = memory::read_optional::<u32>(new)? {
            let kept = if how == SIG_SETMASK { previous & !u64::from(u32::MAX) } else { 0 };
            self.edit_mask(how, SignalSet(kept | u64::from(set)))?;
        }
        Ok(memory::write_optional(old, previous as u32).map(|()| 0)?)
    }

    /// Answers a call at RIP that stands in for the work of the kernel's vDSO, which neither the
    /// tool nor a seccomp filter would see. Returns whether it was one.
    pub(super) fn answer_for_vdso(&mut self, call: &Call, length: u64) -> bool {
        let known = Sysno::new(call.number as usize);
        let Some(known) =
            known.filter(|_| Vdso::get().is_some_and(|it| it.answers_at(self.context.rip)))
        else {
            return false;
        };
        let [clock, address, ..] = call.arguments;
        let mut time = timespec { tv_sec: 0, tv_nsec: 0 };
        let is_read = matches!(known, Sysno::clock_gettime | Sysno::clock_gettime64)
            // SAFETY: the pointer is valid. The host's own vDSO answers.
            && unsafe { clock_gettime(clock as clockid_t, &mut time) } == 0;
        let time = [time.tv_sec, time.tv_nsec];
        let result = match known {
            Sysno::clock_gettime if is_read => {
                memory::write(address, time.map(|it| it as i32)).map(|()| 0)
            }
            Sysno::clock_gettime64 if is_read => memory::write(address, time).map(|()| 0),
            _ => Call::of_i386(known, call.arguments).make_now(),
        };
        self.context[Rax] = result.unwrap_or_else(crate::linux::sys::encode);
        self.context.rip += length;
        true
    }
}
