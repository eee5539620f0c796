//! What the tool has asked for ahead of time, by address. It joins every trace that has the address.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, OnceLock};

use cotter_x86::analysis::Edit;

use super::tallies::Charge;
use super::{Engine, lock};
use crate::api::Requests;

type ForInstruction = (Vec<Edit>, Vec<Charge>);

static REQUESTS: Mutex<BTreeMap<u64, ForInstruction>> = Mutex::new(BTreeMap::new());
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
    edits.into_iter().for_each(|(address, edit)| all.entry(address).or_default().0.push(edit));
    additions
        .into_iter()
        .for_each(|(address, charge)| all.entry(address).or_default().1.push(charge));
    HAS_ANY.store(true, Release);
    drop(all);
    Engine::if_started().inspect(|engine| engine.retranslate(range));
}

pub fn remove(range: Range<u64>) {
    lock(&REQUESTS).extract_if(range, |_, _| true).for_each(drop);
}

pub(super) fn copy_within(range: Range<u64>, into: &mut Requests) {
    if HAS_ANY.load(Acquire) {
        for (&address, (edits, charges)) in lock(&REQUESTS).range(range) {
            into.edits.get_mut().extend(edits.iter().map(|edit| (address, edit.clone())));
            into.additions.get_mut().extend(charges.iter().map(|&charge| (address, charge)));
        }
    }
}
