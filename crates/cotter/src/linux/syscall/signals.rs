//! Calls about signals.

use cotter_x86::Gpr::Rsp;
use libc::*;
use rustix::io::Errno;

use super::{Call, Outcome, SYS_IO_PGETEVENTS, Unfinished};
use crate::engine::Thread;
use crate::linux::memory;
use crate::linux::signal::SignalSet;

const SET_BYTES: u64 = size_of::<SignalSet>() as u64;
/// The mask's address is in a structure.
const IORING_ENTER_EXT_ARG: u64 = 1 << 3;

impl Thread {
    pub(super) fn sigaction(&mut self, signal: i32, new: u64, old: u64, size: u64) -> Outcome {
        if size != SET_BYTES {
            return Err(Errno::INVAL.into());
        }
        let actions = &self.process.actions;
        let previous = match memory::read_optional(new)? {
            _ if !(1..=64).contains(&signal) => return Err(Errno::INVAL.into()),
            Some(_) if SignalSet::UNBLOCKABLE.contains(signal) => return Err(Errno::INVAL.into()),
            Some(action) => actions.replace(signal, action),
            None => actions.get(signal),
        };
        memory::write_optional(old, previous)?;
        Ok(0)
    }

    pub(super) fn sigprocmask(&mut self, how: i32, new: u64, old: u64, size: u64) -> Outcome {
        if size != SET_BYTES {
            return Err(Errno::INVAL.into());
        }
        let previous = self.os.signals.mask;
        if let Some(set) = memory::read_optional::<SignalSet>(new)? {
            self.change_mask(match how {
                SIG_BLOCK => previous | set,
                SIG_UNBLOCK => previous & !set,
                SIG_SETMASK => set,
                _ => return Err(Errno::INVAL.into()),
            })?;
        }
        memory::write_optional(old, previous)?;
        Ok(0)
    }

    pub(super) fn sigaltstack(&mut self, new: u64, old: u64) -> Outcome {
        let (stack, pointer) = (&mut self.os.signals.alternate_stack, self.context[Rsp]);
        let previous = stack.describe(pointer);
        if let Some(new) = memory::read_optional(new)? {
            stack.set(new, pointer)?;
        }
        memory::write_optional(old, previous)?;
        Ok(0)
    }

    /// A call that waits under a mask of its own. The signal that ends it is handled under that.
    #[allow(non_upper_case_globals)]
    pub(super) fn wait_with_mask(&mut self, call: &Call) -> Outcome {
        let outcome = self.forward(call);
        if matches!(outcome, Err(Unfinished::NotStarted))
            || self.local.caught.pending() == SignalSet::EMPTY
        {
            return outcome;
        }
        let [first, _, _, fourth, fifth, sixth] = call.arguments;
        let address = match call.number {
            SYS_rt_sigsuspend => Ok(first),
            SYS_ppoll => Ok(fourth),
            SYS_pselect6 | SYS_IO_PGETEVENTS => memory::read(sixth),
            SYS_io_uring_enter if fourth & IORING_ENTER_EXT_ARG != 0 => memory::read(fifth),
            _ => Ok(fifth),
        };
        let mask = address.and_then(memory::read::<SignalSet>).ok();
        // A signal that came only once the old mask was back is delivered under that.
        let was_interrupted = matches!(outcome, Err(Unfinished::Failed(Errno::INTR)))
            || self.local.caught.pending() & self.os.signals.mask != SignalSet::EMPTY;
        self.os.signals.waiting_mask =
            mask.filter(|_| was_interrupted).map(|it| it & !SignalSet::UNBLOCKABLE);
        outcome
    }
}
