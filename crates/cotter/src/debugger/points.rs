//! Breakpoints and watchpoints. They are instrumentation, so the program's memory stays as it is.

use std::collections::BTreeSet;
use std::ops::Range;

use cotter_x86::{DecodedTrace, Version};
use gdbstub::target::ext::breakpoints::WatchKind;

use super::{Reason, server};
use crate::api::Requests;
use crate::engine::overlap;
use crate::x86::Local;
use crate::{Access, MemoryKind, Trace, arg};

#[derive(Clone, PartialEq)]
pub struct Watchpoint {
    pub range: Range<u64>,
    pub kind: WatchKind,
}

#[derive(Default)]
pub struct Points {
    pub breakpoints: BTreeSet<u64>,
    /// Those of them that the tool sees to.
    pub delegated: BTreeSet<u64>,
    pub watchpoints: Vec<Watchpoint>,
}

impl Watchpoint {
    fn concerns(&self, reads: bool, writes: bool) -> bool {
        (reads && self.kind != WatchKind::Write) || (writes && self.kind != WatchKind::Read)
    }
}

/// Adds to the tool's `requests` for a trace.
pub fn instrument(code: &DecodedTrace, version: Version, requests: &Requests) {
    let Some(state) = server().map(|server| server.state()) else { return };
    let Points { breakpoints, delegated, watchpoints } = &state.points;
    let trace = Trace::<()>::new(code, version, false, requests);
    for instruction in trace.instructions() {
        let address = instruction.address();
        if breakpoints.contains(&address) && !delegated.contains(&address) {
            instruction.before().order(i32::MIN).call(arg::Thread, |thread| {
                thread.0.stop_in_routine(Reason::Breakpoint(thread.rip()));
            });
        }
        let operands =
            (!watchpoints.is_empty()).then(|| instruction.memory()).into_iter().flatten();
        for operand in operands.filter(|it| it.kind() != MemoryKind::Hint) {
            let (reads, writes) = (operand.is_read(), operand.is_written());
            let ranges =
                watchpoints.iter().filter(|it| it.concerns(reads, writes)).map(|it| &it.range);
            let hull =
                ranges.map(|it| (it.start, it.end)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
            let Some((start, end)) = hull else { continue };
            operand.each_access(move |(), access| {
                if access.address < end && start < access.address.wrapping_add(access.size as u64) {
                    crate::stop_inlining();
                    note_access(access, reads, writes);
                }
            });
        }
    }
}

/// Makes the thread stop once the instruction has run, if the access is watched.
fn note_access(Access { address, size }: Access, reads: bool, writes: bool) {
    let (local, touched) = (Local::current(), address..address.wrapping_add(size as u64));
    let is_hit = |it: &&Watchpoint| it.concerns(reads, writes) && overlap(&it.range, &touched);
    let hit = server().and_then(|it| it.state().points.watchpoints.iter().find(is_hit).cloned());
    // SAFETY: it is the calling thread, in a routine.
    let thread = local.seat.get().and_then(|seat| unsafe { seat.occupant() });
    if let Some((thread, hit)) = thread.zip(hit) {
        thread.orders.due = Some(Reason::Watchpoint(hit));
        local.attention.store(true, std::sync::atomic::Ordering::Relaxed);
    }
}
