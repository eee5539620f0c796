//! The tool's switches.

use std::ffi::CStr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use crate::constants::*;
use crate::ffi::{self, Text, lock};
use crate::insert::probed::ALLOWS_UNSEEN_TARGETS;
use crate::messages::{TOOL_LOG, fail};
use crate::text::parse_flag;

struct Knob {
    object: u64,
    set: u64,
    mode: u32,
    is_flag: bool,
    is_enabled: bool,
    family: String,
    name: String,
    default: String,
    purpose: String,
    given: Option<String>,
}

static KNOBS: Mutex<Vec<Knob>> = Mutex::new(Vec::new());
/// It goes into the summary, since some tools read their own switches and ignore the failure.
static COMPLAINT: Mutex<String> = Mutex::new(String::new());

const BUILT_IN: &str = "\
-h, -help\n\tPrint this summary
-logfile  [default pintool.log]\n\tThe file that LOG writes
-unique_logfile  [default 0]\n\tAdd the process id to that name
-short_name  [default 0]\n\tName each routine by its shortest alias
";

impl Knob {
    fn is_named(&self, name: &str, is_family: bool) -> bool {
        name == if is_family { &self.family } else { &self.name }
    }

    fn is_switch(&self) -> bool {
        self.is_enabled && self.mode != KNOB_MODE_COMMENT
    }
}

pub extern "C" fn cotter_knob_add(
    object: u64,
    set: u64,
    mode: u32,
    is_flag: bool,
    family: Text,
    name: Text,
    default: Text,
    purpose: Text,
) {
    let [family, name, default, purpose] = [family, name, default, purpose].map(Text::string);
    lock(&KNOBS).push(Knob {
        object,
        set,
        mode,
        is_flag,
        is_enabled: true,
        family,
        name,
        default,
        purpose,
        given: None,
    });
}

pub extern "C" fn cotter_knob_remove(object: u64) {
    lock(&KNOBS).retain(|knob| knob.object != object);
}

pub extern "C" fn cotter_knob_enable(name: Text, is_family: bool, is_enabled: bool) {
    for knob in lock(&KNOBS).iter_mut().filter(|it| it.is_named(&name.string(), is_family)) {
        knob.is_enabled = is_enabled;
    }
}

pub extern "C" fn cotter_knob_find(name: Text, is_family: bool, must_be_enabled: bool) -> u64 {
    let is_wanted =
        |it: &&Knob| it.is_named(&name.string(), is_family) && (it.is_enabled || !must_be_enabled);
    lock(&KNOBS).iter().find(is_wanted).map_or(0, |knob| knob.object)
}

pub extern "C" fn cotter_knob_count() -> u32 {
    lock(&KNOBS).len() as u32
}

pub extern "C" fn cotter_knob_summary() -> Text {
    let knobs = lock(&KNOBS);
    let mut shown: Vec<_> = knobs.iter().filter(|knob| knob.is_enabled).collect();
    shown.sort_by_key(|&knob| (&knob.family, &knob.name));
    let entries = shown.iter().map(|knob| match knob.mode {
        KNOB_MODE_COMMENT => format!("\n{}\n\n", knob.purpose),
        _ => format!("-{}  [default {}]\n\t{}\n", knob.name, knob.default, knob.purpose.trim_end()),
    });
    let (complaint, entries) = (lock(&COMPLAINT), entries.collect::<String>());
    Text::temporary(format!("{complaint}\nPin tools switches\n\n{BUILT_IN}{entries}"))
}

pub extern "C" fn cotter_knob_check() {
    let knobs = lock(&KNOBS);
    let mut seen = std::collections::HashSet::new();
    let twice = knobs.iter().find(|knob| knob.is_switch() && !seen.insert(&knob.name));
    if let Some(name) = twice.map(|knob| knob.name.clone()) {
        drop(knobs);
        fail!("CheckAllKnobs: duplicate option -{name}");
    }
}

/// Gives the knobs their values. Returns whether the tool should go on.
pub fn parse(arguments: &[&CStr]) -> bool {
    cotter_knob_check();
    let (mut log, mut is_unique) = (None, false);
    let mut arguments = arguments.iter().copied().peekable();
    while let Some(switch) = arguments.next().map(CStr::to_string_lossy) {
        // Pin takes dashes and underscores in a name for the same.
        let name = &*switch.strip_prefix('-').unwrap_or_default().replace('-', "_");
        let mut knobs = lock(&KNOBS);
        let knob =
            knobs.iter_mut().find(|knob| knob.is_switch() && knob.name.replace('-', "_") == name);
        let is_flag = match (&knob, name) {
            (Some(knob), _) => knob.is_flag,
            (_, "h" | "help") => return false,
            (_, "logfile" | "dwarf_file" | "discard_line_info" | "mesgon" | "mesgoff") => false,
            (
                _,
                "unique_logfile"
                | "short_name"
                | "discard_line_info_all"
                | "slow_asserts"
                | "xyzzy"
                | "statistic"
                | "randomOffsetProbes"
                | "probe_clone_on_posixspawn"
                | "allow_probe_potential_branch_target",
            ) => true,
            _ => {
                *lock(&COMPLAINT) = format!("E: the tool has no switch {switch}\n");
                return false;
            }
        };
        let is_value = |next: &&CStr| !is_flag || parse_flag(&next.to_string_lossy()).is_some();
        let Some(value) = arguments.next_if(is_value).or(is_flag.then_some(c"1")) else {
            *lock(&COMPLAINT) = format!("E: missing argument for {switch}\n");
            return false;
        };
        let text = value.to_string_lossy().into_owned();
        let Some(knob) = knob else {
            let is_on = parse_flag(&text) == Some(true);
            match name {
                "logfile" => log = Some(text),
                "unique_logfile" => is_unique = is_on,
                "allow_probe_potential_branch_target" => {
                    ALLOWS_UNSEEN_TARGETS.store(is_on, Relaxed)
                }
                "short_name" => crate::images::PREFERS_SHORT_NAMES.store(is_on, Relaxed),
                _ => {}
            }
            continue;
        };
        let earlier = knob.given.replace(text.clone()).filter(|_| knob.mode == KNOB_MODE_WRITEONCE);
        let (set, object) = (knob.set, knob.object);
        drop(knobs);
        if let Some(earlier) = earlier.filter(|earlier| *earlier != text) {
            fail!("trying to overwrite write-once knob {switch}: {earlier:?}, and then {text:?}");
        }
        ffi::call(set, &[object, ffi::address(value.as_ptr())]);
    }
    let is_named = log.is_some() || is_unique;
    let mut tool_log = lock(&TOOL_LOG);
    tool_log.name(log.unwrap_or("pintool.log".into()), is_unique);
    if is_named {
        tool_log.write(format!("{}\n", crate::command::version()).as_bytes());
    }
    true
}
