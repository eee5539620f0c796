//! The guest's seccomp filters. The engine runs them itself, so that they do not judge its own calls.

mod bpf;

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

pub use bpf::{Filter, Input};

use super::sys;
use crate::engine::lock;

/// The most instructions in all of a thread's filters, with four added for each filter.
const MAX_TOTAL_LENGTH: usize = (1 << 18) / 8;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Policy {
    #[default]
    Disabled,
    Strict,
    /// Oldest first.
    Filters(Vec<Filter>),
}

impl Policy {
    pub fn mode(&self) -> u64 {
        match self {
            Self::Disabled => 0,
            Self::Strict => 1,
            Self::Filters(_) => 2,
        }
    }

    fn filters(&self) -> &[Filter] {
        if let Self::Filters(filters) = self { filters } else { &[] }
    }

    pub fn with(&self, filter: Filter) -> Result<Self, Errno> {
        let filters = [self.filters(), &[filter]].concat();
        match filters.iter().map(|filter| filter.len() + 4).sum() {
            _ if *self == Self::Strict => Err(Errno::INVAL),
            0..=MAX_TOTAL_LENGTH => Ok(Self::Filters(filters)),
            _ => Err(Errno::NOMEM),
        }
    }

    /// Whether a thread with this policy can be moved on to `newer`.
    pub fn is_ancestor_of(&self, newer: &Self) -> bool {
        *self != Self::Strict && newer.filters().starts_with(self.filters())
    }

    /// The harshest verdict. Among equals, the newest filter's.
    pub fn verdict(&self, input: &Input) -> u32 {
        let verdicts = self.filters().iter().rev().map(|filter| filter.run(input));
        let harshest =
            verdicts.min_by_key(|verdict| (verdict & libc::SECCOMP_RET_ACTION_FULL) as i32);
        harshest.unwrap_or(libc::SECCOMP_RET_ALLOW)
    }

    /// Gives the filters to the kernel, for a program that is to run natively.
    pub fn impose(&self) -> Result<(), Errno> {
        self.filters().iter().try_for_each(|filter| {
            let program = [filter.len() as u64, filter.address()];
            let arguments = [libc::SECCOMP_SET_MODE_FILTER.into(), 0, sys::address_of(&program)];
            // SAFETY: the pointers are valid, and the host is about to be replaced.
            unsafe { sys::call(libc::SYS_seccomp, &arguments) }.map(drop)
        })
    }
}

/// A thread's policy, which other threads can replace.
#[derive(Default)]
pub struct Seccomp {
    is_enabled: AtomicBool,
    policy: Mutex<Policy>,
}

impl Seccomp {
    pub fn is_enabled(&self) -> bool {
        self.is_enabled.load(Acquire)
    }

    pub fn policy(&self) -> crate::engine::Locked<'_, Policy> {
        lock(&self.policy)
    }

    pub fn set(&self, policy: Policy) {
        if policy != Policy::Disabled {
            super::direct_calls::close();
        }
        let mut current = self.policy();
        self.is_enabled.store(policy != Policy::Disabled, Release);
        *current = policy;
    }
}
