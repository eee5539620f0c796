//! Calls about resource limits.

use libc::{SYS_getrlimit, SYS_setrlimit};

use super::{Call, Outcome};
use crate::engine::{Thread, lock};
use crate::linux::limits::{Kind, Limit, UNLIMITED};
use crate::linux::{memory, sys};

impl Thread {
    /// `highest` also stands for no limit.
    pub(super) fn get_limit_32(&mut self, resource: u64, address: u64, highest: u32) -> Outcome {
        let mut limit: Limit = [0; 2];
        self.resource_limit(&Call::new(
            SYS_getrlimit,
            &[resource, (&raw mut limit).expose_provenance() as u64],
        ))?;
        Ok(memory::write(address, limit.map(|it| it.min(highest.into()) as u32)).map(|()| 0)?)
    }

    pub(super) fn set_limit_32(&mut self, resource: u64, address: u64) -> Outcome {
        let widen = |value| if value == u32::MAX { UNLIMITED } else { u64::from(value) };
        let limit = memory::read::<[u32; 2]>(address)?.map(widen);
        self.resource_limit(&Call::new(SYS_setrlimit, &[resource, sys::address_of(&limit)]))
    }
    #[allow(non_upper_case_globals)]
    pub(super) fn resource_limit(&mut self, call: &Call) -> Outcome {
        let [first, second, third, fourth, ..] = call.arguments;
        let (pid, resource, new, old) = match call.number {
            SYS_getrlimit => (0, first, None, Some(second)),
            SYS_setrlimit => (0, first, Some(second), None),
            _ => (
                first as u32,
                second,
                (third != 0).then_some(third),
                (fourth != 0).then_some(fourth),
            ),
        };
        let is_own = pid == 0 || [sys::pid(), sys::tid()].contains(&pid.into());
        let Some(kind) = Kind::from_number(resource).filter(|_| is_own) else {
            return self.forward(call);
        };
        let mut limits = lock(&self.process.limits);
        let previous = limits.get(kind);
        if let Some(new) = new {
            limits.set(kind, memory::read(new)?)?;
        }
        if let Some(old) = old {
            memory::write(old, previous)?;
        }
        Ok(0)
    }
}
