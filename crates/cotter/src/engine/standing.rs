//! What the tool has asked for ahead of time, by address. It joins every trace that has the address.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, OnceLock};

use cotter_x86::analysis::Edit;

use super::tallies::Charge;
use super::{Engine, lock};
use crate::api::Requests;

/// A tool can have millions, mostly alike within a routine.
enum Standing {
    Edit(Arc<Edit>),
    Charge(Charge),
}

/// How many of the latest edits a new one is compared with, in order to share one.
const RECENT_EDITS: usize = 4;

/// By address, and then in the order in which they were made.
static REQUESTS: Mutex<BTreeMap<(u64, u32), Standing>> = Mutex::new(BTreeMap::new());
static HAS_ANY: AtomicBool = AtomicBool::new(false);

/// The tool that the requests are for. Its routines take its type of state.
static TOOL: OnceLock<TypeId> = OnceLock::new();

/// Panics if requests have been made for another tool.
pub fn check_tool(tool: TypeId) {
    assert!(*TOOL.get_or_init(|| tool) == tool, "a listing must be for the tool that is running");
}

/// The requests are for code in `range`.
pub fn add(range: Range<u64>, requests: Requests, tool: TypeId) {
    let (edits, additions) = (requests.edits.into_inner(), requests.additions.into_inner());
    if edits.is_empty() && additions.is_empty() {
        return;
    }
    check_tool(tool);
    let mut all = lock(&REQUESTS);
    let mut recent: Vec<Arc<Edit>> = Vec::new();
    let edits = edits.into_iter().map(|(address, edit)| {
        let known = recent.iter().rev().take(RECENT_EDITS).find(|it| ***it == edit).cloned();
        (address, Standing::Edit(known.unwrap_or_else(|| recent.push_mut(edit.into()).clone())))
    });
    let charges = additions.into_iter().map(|(address, it)| (address, Standing::Charge(it)));
    for (address, request) in edits.chain(charges) {
        let latest = all.range(keys(address..address + 1)).next_back();
        let position = latest.map_or(0, |(&(_, position), _)| position + 1);
        all.insert((address, position), request);
    }
    HAS_ANY.store(true, Release);
    drop(all);
    Engine::if_started().inspect(|engine| engine.retranslate(range));
}

fn keys(addresses: Range<u64>) -> Range<(u64, u32)> {
    (addresses.start, 0)..(addresses.end, 0)
}

pub fn remove(range: Range<u64>) {
    lock(&REQUESTS).extract_if(keys(range), |_, _| true).for_each(drop);
}

pub(super) fn copy_within(range: Range<u64>, into: &mut Requests) {
    if HAS_ANY.load(Acquire) {
        for (&(address, _), request) in lock(&REQUESTS).range(keys(range)) {
            match request {
                Standing::Edit(edit) => into.edits.get_mut().push((address, Edit::clone(edit))),
                Standing::Charge(charge) => into.additions.get_mut().push((address, *charge)),
            }
        }
    }
}
