//! Signals, by stage: the engine's handler catches one, the thread gets back to the guest's exact
//! state, and delivery builds the frame that the kernel would have.

mod abi;
mod abi_32;
mod actions;
mod alternate_stack;
mod catch;
mod deliver;
mod fault;
mod frame;
mod frame_32;
mod intercept;
mod mask;
mod reminder;
mod unnoticed;

pub use abi::UserContext;
pub use abi::{Action, SIGNALS, SigInfo, SignalSet, Stack};
pub use abi_32::{Action32, OldAction, SigInfo32, Stack32};
pub use actions::SA_RESTORER;
pub use actions::{Actions, Disposition};
pub use alternate_stack::AlternateStack;
pub use catch::{Caught, KICK, catch, die_at_once, is_kick, kick};
pub use fault::Fault;
pub use intercept::intercept;
pub use reminder::Reminder;
pub use unnoticed::write_unnoticed;

/// A guest thread's signal state.
pub struct ThreadSignals {
    pub mask: SignalSet,
    pub alternate_stack: AlternateStack,
    /// The mask of the call, such as `sigsuspend`, that a signal has just interrupted.
    pub waiting_mask: Option<SignalSet>,
    /// The real mask may differ from what `mask` calls for.
    mask_is_stale: bool,
    fault: Option<Fault>,
    /// The status that the tool wants the thread to end with.
    ending: Option<u8>,
    /// Signals that the tool saw although the guest blocks them, and then passed on.
    passed_on: Vec<SigInfo>,
    /// Every frame repeats the details of the thread's last fault.
    last_trap: fault::Trap,
}

impl ThreadSignals {
    pub fn new(mask: SignalSet) -> Self {
        Self {
            mask,
            alternate_stack: AlternateStack::default(),
            waiting_mask: None,
            mask_is_stale: true,
            fault: None,
            ending: None,
            passed_on: Vec::new(),
            last_trap: fault::Trap::default(),
        }
    }
}
