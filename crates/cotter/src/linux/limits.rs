//! The resource limits that must bind the guest without starving the engine.
//!
//! The real hard limits never fall. The real soft limits are the guest's for descriptors and file
//! size, and are lifted while the engine needs room. For memory the engine does the accounting.

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};

use super::sys;

pub const UNLIMITED: u64 = u64::MAX;

/// A soft limit and a hard one, as the kernel lays them out.
pub type Limit = [u64; 2];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    AddressSpace,
    Data,
    Descriptors,
    FileSize,
}

impl Kind {
    const ALL: [Self; 4] = [Self::AddressSpace, Self::Data, Self::Descriptors, Self::FileSize];

    pub fn from_number(number: u64) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.resource() as u32 == number as u32)
    }

    fn resource(self) -> Resource {
        [Resource::As, Resource::Data, Resource::Nofile, Resource::Fsize][self as usize]
    }

    fn is_enforced_by_kernel(self) -> bool {
        matches!(self, Self::Descriptors | Self::FileSize)
    }

    fn real(self) -> Limit {
        let Rlimit { current, maximum } = getrlimit(self.resource());
        [current, maximum].map(|limit| limit.unwrap_or(UNLIMITED))
    }

    fn set_real(self, limit: Limit) -> Result<(), Errno> {
        let [current, maximum] = limit.map(|limit| Some(limit).filter(|&it| it != UNLIMITED));
        setrlimit(self.resource(), Rlimit { current, maximum })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Limits {
    guest: [Limit; 4],
    /// What the engine last set. Anything else is the work of another process.
    real: [Limit; 4],
    /// The guest's flags for `PR_SET_MDWE`.
    pub write_execute_denial: u64,
}

/// Puts the real limits back when dropped.
#[must_use]
pub struct Lifted([Option<Limit>; 4]);

impl Drop for Lifted {
    fn drop(&mut self) {
        for (kind, limit) in Kind::ALL.into_iter().zip(self.0) {
            limit.map(|limit| kind.set_real(limit));
        }
    }
}

impl Limits {
    pub fn inherited() -> Self {
        let real = Kind::ALL.map(Kind::real);
        Self { guest: real, real, write_execute_denial: 0 }
    }

    /// Those of a child, or of the next program.
    pub fn passed_on(&self) -> Self {
        let is_kept = self.write_execute_denial & u64::from(libc::PR_MDWE_NO_INHERIT) == 0;
        Self { write_execute_denial: if is_kept { self.write_execute_denial } else { 0 }, ..*self }
    }

    /// Sets the real limits from the guest's, when a host starts.
    pub fn take_effect(&mut self) {
        for kind in Kind::ALL {
            self.store(kind, self.guest[kind as usize]).expect("no hard limit rises");
        }
    }

    /// Starts afresh from the real limits, which are the guest's.
    pub fn adopt(&mut self) {
        *self = Self::inherited();
        self.take_effect();
    }

    fn store(&mut self, kind: Kind, [soft, hard]: Limit) -> Result<(), Errno> {
        let real_hard = self.real[kind as usize][1].max(hard);
        let real = [if kind.is_enforced_by_kernel() { soft } else { real_hard }, real_hard];
        kind.set_real(real)?;
        (self.guest[kind as usize], self.real[kind as usize]) = ([soft, hard], real);
        Ok(())
    }

    pub fn soft(&self, kind: Kind) -> u64 {
        self.guest[kind as usize][0]
    }

    pub fn get(&mut self, kind: Kind) -> Limit {
        let real = kind.real();
        if real != self.real[kind as usize] {
            (self.guest[kind as usize], self.real[kind as usize]) = (real, real);
        }
        self.guest[kind as usize]
    }

    pub fn set(&mut self, kind: Kind, [soft, hard]: Limit) -> Result<(), Errno> {
        if soft > hard {
            Err(Errno::INVAL)
        } else if hard > self.get(kind)[1] && !sys::has_capability(CapabilitySet::SYS_RESOURCE) {
            Err(Errno::PERM)
        } else {
            self.store(kind, [soft, hard])
        }
    }

    /// Gives the engine all the descriptors and file size that the system allows.
    pub fn lift(&mut self) -> Lifted {
        Lifted(Kind::ALL.map(|kind| {
            kind.is_enforced_by_kernel().then(|| self.get(kind))?;
            let [soft, hard] = self.real[kind as usize];
            (soft != hard && kind.set_real([hard, hard]).is_ok()).then_some([soft, hard])
        }))
    }

    /// Makes the guest's limits the real ones, for a program that is to run natively.
    pub fn impose(&mut self) {
        if let flags @ 1.. = self.passed_on().write_execute_denial {
            // SAFETY: it only restricts later mappings.
            let _ = unsafe { sys::call(libc::SYS_prctl, &[libc::PR_SET_MDWE as u64, flags]) };
        }
        for kind in Kind::ALL {
            let guest = self.get(kind);
            if kind.set_real(guest).is_ok() {
                self.real[kind as usize] = guest;
            }
        }
    }
}
