//! Limiting a tool to some images, to the time inside a function, or to a window of instructions.
//!
//! Images are chosen when code is translated. For the other limits each trace has versions, and
//! the start of each block moves the thread into the right one.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::sync::Mutex;

use cotter::{ContextChange, Gpr, Image, Instruction, Thread, Tool, ToolRegister, Trace};
use serde::{Deserialize, Serialize};

use crate::flow::claim_register;
use crate::process::lock;

/// The bit of a version that says that the tool is watching.
const WATCHED: u64 = 1;
/// The bit that says that the window opens or closes within a block, so each instruction checks.
const STEPPING: u64 = 2;
/// The checks come before all of the tool's own calls.
const FIRST: i32 = -1;

/// The images to look at.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct ImageOptions {
    /// Look only at this image: its path, its file name, or that up to a dot, as in libc
    #[arg(long = "image", value_name = "NAME", help_heading = "Limits")]
    pub images: Vec<OsString>,
}

/// The part of a run to look at.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct ScopeOptions {
    #[command(flatten)]
    pub images: ImageOptions,

    /// Look only at the time from a call of this function to its return
    #[arg(long, value_name = "FUNCTION", help_heading = "Limits")]
    pub inside: Vec<OsString>,

    /// Pass over the first N instructions of each thread
    #[arg(long, value_name = "N", help_heading = "Limits")]
    pub skip: Option<u64>,

    /// Then look at only M instructions of each thread
    #[arg(long, value_name = "M", help_heading = "Limits")]
    pub take: Option<u64>,
}

#[derive(Clone, Copy)]
struct Gate {
    needs_entry: bool,
    start: u64,
    end: u64,
    /// The stack pointer when the function was entered, or zero outside it.
    entry: ToolRegister,
    /// The bottom and the top of the stack for signals, once a handler has run on it.
    signal_stack: [ToolRegister; 2],
    position: ToolRegister,
    version: ToolRegister,
}

impl Gate {
    #[inline(always)]
    fn is_inside(self, sp: u64, is_entry: bool) -> bool {
        let entry = self.entry.get();
        if !self.needs_entry || sp <= entry {
            return true;
        }
        let [bottom, top] = self.signal_stack;
        if entry != 0 && entry < bottom.get() && bottom.get() < sp && sp <= top.get() {
            return true;
        }
        self.entry.set(if is_entry { sp } else { 0 });
        is_entry
    }

    fn has_window(self) -> bool {
        (self.start, self.end) != (0, u64::MAX)
    }

    /// The version for the next `length` instructions.
    #[inline(always)]
    fn choose(self, sp: u64, is_entry: bool, length: u64) -> u64 {
        let watched = if self.is_inside(sp, is_entry) { WATCHED } else { 0 };
        if !self.has_window() {
            return watched;
        }
        let position = self.position.get();
        let (version, edge) = match position {
            _ if position < self.start => (0, self.start),
            _ if position < self.end => (watched, self.end),
            _ => return 0,
        };
        if edge - position < length { version | STEPPING } else { version }
    }
}

/// The names among the options that have matched something.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Matched(BTreeSet<OsString>);

pub struct Scope {
    options: ScopeOptions,
    gate: Option<Gate>,
    pub matched: Mutex<Matched>,
}

impl Scope {
    pub fn new(options: ScopeOptions) -> Self {
        let start = options.skip.unwrap_or(0);
        let gate = Gate {
            needs_entry: !options.inside.is_empty(),
            start,
            end: options.take.map_or(u64::MAX, |take| start.saturating_add(take)),
            entry: claim_register(),
            signal_stack: [claim_register(), claim_register()],
            position: claim_register(),
            version: claim_register(),
        };
        let gate = Some(gate).filter(|gate| gate.needs_entry || gate.has_window());
        Self { options, gate, matched: Mutex::default() }
    }

    fn any(&self, names: &[OsString], matches: impl Fn(&OsStr) -> bool) -> bool {
        let found: Vec<_> = names.iter().filter(|name| matches(name)).collect();
        lock(&self.matched).0.extend(found.iter().copied().cloned());
        !found.is_empty()
    }

    /// Whether the watching starts and stops as a thread runs.
    pub fn has_gate(&self) -> bool {
        self.gate.is_some()
    }

    pub fn names_images(&self) -> bool {
        !self.options.images.images.is_empty()
    }

    pub fn covers(&self, image: Option<&Image>) -> bool {
        let is_named = |name: &OsStr, image: &Image| {
            let file = image.path().file_name().unwrap_or_default().as_encoded_bytes();
            let bytes = name.as_encoded_bytes();
            let resolved = || std::fs::canonicalize(name).ok().filter(|_| bytes.contains(&b'/'));
            matches!(file.strip_prefix(bytes), Some([] | [b'.', ..]))
                || resolved()
                    .is_some_and(|it| image.path().canonicalize().is_ok_and(|own| own == it))
        };
        !self.names_images()
            || image
                .is_some_and(|it| self.any(&self.options.images.images, |name| is_named(name, it)))
    }

    fn is_entry(&self, address: u64) -> bool {
        let image = (!self.options.inside.is_empty()).then(|| cotter::image_at(address)).flatten();
        let routine = image.as_ref().and_then(|image| image.routine_at(address));
        routine.filter(|it| it.address() == address).is_some_and(|it| {
            self.any(&self.options.inside, |name| it.is_named(&name.to_string_lossy()))
        })
    }

    /// Inserts the checks, and says whether the tool is watching in this version of the trace.
    pub fn apply<T: Tool>(&self, trace: &Trace<T>) -> bool {
        let Some(gate) = self.gate else { return true };
        let version = u64::from(trace.version());
        let check = |instruction: Instruction<T>, left: u64, counted: u64| {
            let site = || instruction.before().order(FIRST);
            let is_entry = self.is_entry(instruction.address());
            site().call_into(gate.version, Gpr::Rsp, move |sp| gate.choose(sp, is_entry, left));
            let last = if gate.has_window() { WATCHED | STEPPING } else { WATCHED };
            for other in (0..=last).filter(|&other| other != version) {
                site().switch_version(gate.version, other, other as u16);
            }
            if gate.has_window() {
                site().call((), move |()| gate.position.set(gate.position.get() + counted));
            }
        };
        for block in trace.blocks() {
            let length = block.instructions().len() as u64;
            match version & STEPPING {
                0 => check(block.first(), length, length),
                _ => {
                    block.instructions().zip(0..).for_each(|(it, done)| check(it, length - done, 1))
                }
            }
        }
        version & WATCHED != 0
    }

    /// Whether the watching may end in the middle of one of the trace's blocks.
    pub fn may_end_anywhere<T: Tool>(&self, trace: &Trace<T>) -> bool {
        u64::from(trace.version()) & STEPPING != 0
    }

    /// Whether the tool was watching the calling thread's latest block.
    pub fn is_watching(&self, version: impl FnOnce(ToolRegister) -> u64) -> bool {
        self.gate.is_none_or(|gate| version(gate.version) & WATCHED != 0)
    }

    /// Keeps a thread inside its function while a handler runs on a higher stack.
    pub fn context_changed<T: Tool>(&self, now: &Thread<T>, change: ContextChange) {
        if let (Some(gate), ContextChange::Signal(_)) = (self.gate, change) {
            gate.signal_stack[0].set(now.signal_stack().start);
            gate.signal_stack[1].set(now.signal_stack().end);
        }
    }

    /// Says which of the names have matched nothing, since that explains an empty result.
    pub fn write_unmatched(&self, out: &mut impl Write) -> io::Result<()> {
        let matched = lock(&self.matched);
        let kinds = [("image", &self.options.images.images), ("function", &self.options.inside)];
        kinds.into_iter().try_for_each(|(kind, names)| {
            let mut unmatched = names.iter().filter(|name| !matched.0.contains(*name));
            unmatched
                .try_for_each(|name| writeln!(out, "No {kind} named `{}` ran.", name.display()))
        })
    }
}
