//! Two switches that change what a request for memory protection means.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libc::*;
use rustix::io::Errno;

use super::{Call, Outcome};
use crate::engine::regions::Region;
use crate::engine::{Thread, lock};

/// `exec` clears `READ_IMPLIES_EXEC`, so no thread has it until this is set.
static HAS_CHANGED_PERSONALITY: AtomicBool = AtomicBool::new(false);

/// The protection that the kernel gives when the current thread asks for `wanted`.
pub fn granted(wanted: u64) -> u64 {
    let implies = wanted & PROT_READ as u64 != 0
        && HAS_CHANGED_PERSONALITY.load(Relaxed)
        && personality().is_ok_and(|flags| flags & READ_IMPLIES_EXEC as u64 != 0);
    if implies { wanted | PROT_EXEC as u64 } else { wanted }
}

fn personality() -> Result<u64, Errno> {
    Call::new(SYS_personality, &[u32::MAX.into()]).make_now()
}

/// What the kernel does for a 32-bit program that says nothing of its stack's protection.
pub fn let_reading_imply_execution() -> Result<(), Errno> {
    HAS_CHANGED_PERSONALITY.store(true, Relaxed);
    Call::new(SYS_personality, &[personality()? | READ_IMPLIES_EXEC as u64]).make_now().map(drop)
}

impl Thread {
    pub(super) fn personality(&mut self, call: &Call) -> Outcome {
        HAS_CHANGED_PERSONALITY.store(true, Relaxed);
        self.forward(call)
    }

    /// The kernel would deny the code cache too, so the engine keeps this switch.
    pub(super) fn deny_write_execute(&mut self, call: &Call) -> Outcome {
        let [option, bits, rest @ .., _] = call.arguments;
        Call::new(SYS_prctl, &[PR_GET_MDWE as u64]).make_now()?;
        let current = &mut lock(&self.process.limits).write_execute_denial;
        match (option as i32, bits) {
            _ if rest != [0; 3] => Err(Errno::INVAL.into()),
            (PR_GET_MDWE, 0) => Ok(*current),
            (PR_SET_MDWE, 0 | 1 | 3) if *current != 0 && *current != bits => {
                Err(Errno::PERM.into())
            }
            (PR_SET_MDWE, 0 | 1 | 3) => {
                *current = bits;
                Ok(0)
            }
            _ => Err(Errno::INVAL.into()),
        }
    }

    /// Whether memory may go from `old`, which is `new` for a new mapping, to `new`.
    pub(super) fn check_execute_gain(&self, old: Region, new: Region) -> Result<(), Errno> {
        let gains = new.executable && (new.writable || !old.executable);
        let is_denied = gains && lock(&self.process.limits).write_execute_denial != 0;
        if is_denied { Err(Errno::ACCESS) } else { Ok(()) }
    }
}
