//! Calls about signals.

use std::sync::atomic::Ordering::Release;

use bytemuck::Pod;
use cotter_x86::Gpr::Rsp;
use libc::*;
use rustix::io::Errno;

use super::{Call, Outcome, SYS_IO_PGETEVENTS, Unfinished};
use crate::engine::Thread;
use crate::linux::signal::{Action, KICK, SigInfo, SigInfo32, SignalSet, Stack, is_kick};
use crate::linux::sys::address_of;
use crate::linux::{memory, sys};

const SET_BYTES: u64 = size_of::<SignalSet>() as u64;
/// The mask's address is in a structure.
const IORING_ENTER_EXT_ARG: u64 = 1 << 3;

impl Thread {
    /// `Layout` is how the guest has an action, and likewise for the other structures below.
    pub(super) fn sigaction<Layout: Pod + From<Action> + Into<Action>>(
        &mut self,
        signal: i32,
        new: u64,
        old: u64,
        size: u64,
    ) -> Outcome {
        if size != SET_BYTES {
            return Err(Errno::INVAL.into());
        }
        let previous =
            self.exchange_action(signal, memory::read_optional(new)?.map(Layout::into))?;
        memory::write_optional(old, Layout::from(previous))?;
        Ok(0)
    }

    pub(super) fn exchange_action(
        &self,
        signal: i32,
        new: Option<Action>,
    ) -> Result<Action, Errno> {
        match new {
            _ if !(1..=64).contains(&signal) => Err(Errno::INVAL),
            Some(_) if SignalSet::UNBLOCKABLE.contains(signal) => Err(Errno::INVAL),
            Some(action) => Ok(self.process.actions.replace(signal, action)),
            None => Ok(self.process.actions.get(signal)),
        }
    }

    pub(super) fn edit_mask(&mut self, how: i32, set: SignalSet) -> Result<(), Unfinished> {
        let previous = self.os.signals.mask;
        self.change_mask(match how {
            SIG_BLOCK => previous | set,
            SIG_UNBLOCK => previous & !set,
            SIG_SETMASK => set,
            _ => return Err(Errno::INVAL.into()),
        })
    }

    pub(super) fn sigprocmask(&mut self, how: i32, new: u64, old: u64, size: u64) -> Outcome {
        if size != SET_BYTES {
            return Err(Errno::INVAL.into());
        }
        let previous = self.os.signals.mask;
        if let Some(set) = memory::read_optional::<SignalSet>(new)? {
            self.edit_mask(how, set)?;
        }
        memory::write_optional(old, previous)?;
        Ok(0)
    }

    pub(super) fn sigaltstack<Layout: Pod + From<Stack> + Into<Stack>>(
        &mut self,
        new: u64,
        old: u64,
    ) -> Outcome {
        let (stack, pointer) = (&mut self.os.signals.alternate_stack, self.context[Rsp]);
        let previous = Layout::from(stack.describe(pointer));
        if let Some(new) = memory::read_optional::<Layout>(new)? {
            stack.set(new.into(), pointer)?;
        }
        memory::write_optional(old, previous)?;
        Ok(0)
    }

    /// `sigtimedwait`, which must not take the engine's kick for a signal of the guest's.
    pub(super) fn wait_for_signal<Layout: Pod + From<SigInfo>>(&mut self, call: &Call) -> Outcome {
        let mut info = SigInfo::default();
        let signal = self.forward(&call.with(1, &raw mut info as u64))?;
        if is_kick(&info) {
            self.local.attention.store(true, Release);
            return Err(Unfinished::Rewound(call.number as u64));
        }
        memory::write_optional(call.arguments[1], Layout::from(info))?;
        Ok(signal)
    }

    /// The same for a 32-bit call, whose timeout is a pair of `Field`.
    pub(super) fn wait_for_signal_32<Field: Pod + Into<i64>>(&mut self, call: &Call) -> Outcome {
        let timeout =
            memory::read_optional::<[Field; 2]>(call.arguments[2])?.map(|it| it.map(Field::into));
        // The upper half of a wide count of nanoseconds is padding.
        let timeout = timeout.map(|[seconds, nanoseconds]| [seconds, (nanoseconds as u32).into()]);
        self.wait_for_signal::<SigInfo32>(
            &call.widened().with(2, timeout.as_ref().map_or(0, address_of)),
        )
    }

    /// A call that waits under a mask of its own. The signal that ends it is handled under that.
    #[allow(non_upper_case_globals)]
    pub(super) fn wait_with_mask(&mut self, call: &Call) -> Outcome {
        // Which argument leads to the mask, and whether by way of a structure.
        let (index, is_indirect) = match call.number {
            SYS_rt_sigsuspend => (0, false),
            SYS_ppoll => (3, false),
            SYS_pselect6 | SYS_IO_PGETEVENTS => (5, true),
            SYS_io_uring_enter => (4, call.arguments[3] & IORING_ENTER_EXT_ARG != 0),
            _ => (4, false),
        };
        let read_mask = || match call.arguments[index] {
            0 => None,
            address if is_indirect => {
                let size = if call.number == SYS_io_uring_enter { 8 } else { call.pointer_size() };
                memory::read_optional::<SignalSet>(memory::read_number(address, size).ok()?).ok()?
            }
            address => memory::read(address).ok(),
        };
        // A detach must be able to end the wait, unless a signal of that kind is held back already.
        let closed =
            read_mask().filter(|mask| mask.contains(KICK) && call.number != SYS_io_uring_enter);
        let closed = closed.filter(|_| !call.is_32_bit() && !sys::pending_signals().contains(KICK));
        let open = closed.map(|mask| mask & !SignalSet::of(&[KICK]));
        let outcome =
            match &open {
                Some(mask) => {
                    let structure = [address_of(mask), SET_BYTES];
                    self.forward(&call.with(
                        index,
                        if is_indirect { address_of(&structure) } else { structure[0] },
                    ))
                }
                None => self.forward(call),
            };
        if matches!(outcome, Err(Unfinished::NotStarted))
            || self.local.caught.pending() == SignalSet::EMPTY
        {
            return outcome;
        }
        let is_false_alarm =
            open.is_some() && self.local.caught.pending() == SignalSet::of(&[KICK]);
        if is_false_alarm && matches!(outcome, Err(Unfinished::Failed(Errno::INTR))) {
            return Err(Unfinished::Rewound(call.number as u64));
        }
        let mask = read_mask();
        // A signal that came only once the old mask was back is delivered under that.
        let was_interrupted = matches!(outcome, Err(Unfinished::Failed(Errno::INTR)))
            || self.local.caught.pending() & self.os.signals.mask != SignalSet::EMPTY;
        self.os.signals.waiting_mask =
            mask.filter(|_| was_interrupted).map(|it| it & !SignalSet::UNBLOCKABLE);
        outcome
    }
}
