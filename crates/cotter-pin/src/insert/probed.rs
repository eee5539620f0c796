//! Inserting calls and replacing functions with probes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cotter::Gpr::Rax;
use cotter::probe::{self, Call, Original, Probe, Refusal, Word};

use super::MAX_ARGUMENTS;
use super::list::{self, Item, List};
use super::prototypes::Type;
use crate::constants::*;
use crate::context::Context;
use crate::ffi::{VaList, lock};
use crate::images::Handle;
use crate::images::routines::RTN_Address;
use crate::messages::{PIN_LOG, fail};
use crate::probe_mode;
use crate::registers::{self, REG_FullRegName, Reg};

/// For all probes, by a switch of the tool's.
pub static ALLOWS_UNSEEN_TARGETS: AtomicBool = AtomicBool::new(false);

/// Where an argument comes from.
#[derive(Clone, Copy)]
enum Source {
    /// The state at the probe.
    Now(Word),
    /// The state at the function's start.
    Entry(Word),
    Register(Reg),
    ReturnAddress,
    Original,
    Context,
    Clock,
}

/// With its type, if that is narrower than a word.
struct Arguments(Vec<(Source, Option<Type>)>);

impl Arguments {
    fn new(list: &List, address: u64) -> Self {
        if list.result.is_some() {
            list.refuse(format_args!("IARG_RETURN_REGS is not supported in probe mode"));
        } else if list.items.len() > MAX_ARGUMENTS {
            list.refuse(format_args!("a call has more than {MAX_ARGUMENTS} arguments"));
        }
        let narrow = |(source, kind): (_, Option<Type>)| (source, kind.filter(|it| it.is_narrow()));
        Self(list.items.iter().map(|item| narrow(Self::source(list, item, address))).collect())
    }

    fn source(list: &List, item: &Item, address: u64) -> (Source, Option<Type>) {
        let (prototype, reg) = (list.prototype.as_deref(), item.value as Reg);
        let parameters = prototype.map_or(&[][..], |it| &it.parameters);
        let floats_before = parameters.iter().take(item.value as usize).filter(|it| it.is_float());
        let parameter = || Word::parameter(item.value as usize - floats_before.clone().count());
        let whole_register = || registers::gpr(reg).filter(|_| REG_FullRegName(reg) == reg);
        let source = match item.kind {
            IARG_FUNCARG_ENTRYPOINT_VALUE => {
                return (Source::Entry(parameter()), parameters.get(item.value as usize).copied());
            }
            IARG_FUNCRET_EXITPOINT_VALUE => {
                return (Source::Now(Word::Register(Rax)), prototype.map(|it| it.result));
            }
            IARG_ADDRINT | IARG_PTR | IARG_BOOL | IARG_UINT32 | IARG_UINT64 => {
                Source::Now(Word::Constant(item.value))
            }
            IARG_INST_PTR => Source::Now(Word::Constant(address)),
            IARG_FUNCARG_ENTRYPOINT_REFERENCE => Source::Entry(parameter().address()),
            IARG_FUNCRET_EXITPOINT_REFERENCE => Source::Now(Word::RegisterAddress(Rax)),
            IARG_REG_VALUE if registers::of_tool(reg).is_none() => {
                whole_register().map_or(Source::Register(reg), |it| Source::Now(Word::Register(it)))
            }
            IARG_REG_REFERENCE | IARG_REG_CONST_REFERENCE
                if let Some(register) = whole_register() =>
            {
                Source::Now(Word::RegisterAddress(register))
            }
            IARG_RETURN_IP => Source::ReturnAddress,
            IARG_ORIG_FUNCPTR => Source::Original,
            IARG_CONTEXT | IARG_CONST_CONTEXT | IARG_PARTIAL_CONTEXT => Source::Context,
            IARG_TSC => Source::Clock,
            kind => list
                .refuse(format_args!("this {} is not supported in probe mode", list::name(kind))),
        };
        (source, None)
    }

    /// If a probe's own code can pass them all.
    fn as_words(&self) -> Option<Vec<Word>> {
        let plain = |argument: &(Source, Option<Type>)| match *argument {
            (Source::Now(word) | Source::Entry(word), None) => Some(word),
            _ => None,
        };
        self.0.iter().map(plain).collect()
    }

    /// Gives their values to `call`. `entry` is the state at the function's start, unless that is `now`.
    fn pass<R>(
        &self,
        entry: Option<&Call>,
        now: &mut Call,
        original: u64,
        call: impl FnOnce(&mut Call, &[u64]) -> R,
    ) -> R {
        let (mut words, mut context) = ([0; MAX_ARGUMENTS], None);
        for (word, &(source, kind)) in words.iter_mut().zip(&self.0) {
            let value = match source {
                Source::Now(it) => now.value_of(it),
                Source::Entry(it) => entry.unwrap_or(now).value_of(it),
                Source::Register(reg) => bytemuck::pod_read_unaligned(
                    &crate::register_values::read(now.registers(), reg)[..8],
                ),
                Source::ReturnAddress => entry.unwrap_or(now).return_address(),
                Source::Original => original,
                Source::Context => {
                    context.get_or_insert_with(|| Context::new(now.registers())).address()
                }
                // SAFETY: every x86-64 processor has the instruction.
                Source::Clock => unsafe { std::arch::x86_64::_rdtsc() },
            };
            *word = kind.map_or(value, |it| it.widen(value));
        }
        call(now, &words[..self.0.len()])
    }

    fn notify(&self, function: u64, entry: Option<&Call>, now: &mut Call) {
        self.pass(entry, now, now.address(), |_, words| {
            super::replacement::call_natively(
                function,
                |index| words.get(index).copied().unwrap_or(0),
                [0.0; 8],
            )
        });
    }
}

fn probe(address: u64, mode: u32) -> Probe {
    let mut probe = Probe::at(address);
    if mode & PROBE_MODE_ALLOW_RELOCATION != 0 {
        probe = probe.allowing_relocation();
    }
    if mode & PROBE_MODE_ALLOW_POTENTIAL_BRANCH_TARGET != 0 || ALLOWS_UNSEEN_TARGETS.load(Relaxed) {
        probe = probe.allowing_unseen_targets();
    }
    probe
}

/// A tool learns only that it has failed, so `-mesgon log_probe` logs why.
fn logged<T>(address: u64, outcome: Result<T, Refusal>) -> Option<T> {
    if !probe_mode::is_on() {
        fail!("probes can be used only with PIN_StartProgramProbed");
    }
    if let Err(refusal) = &outcome
        && crate::command::command().logs_probes
    {
        lock(&PIN_LOG).write(format!("cannot probe {address:#x}: {refusal}\n").as_bytes());
    }
    outcome.ok()
}

fn pointer(address: u64, outcome: Result<Original, Refusal>) -> u64 {
    logged(address, outcome).map_or(0, |it| it.pointer() as u64)
}

pub extern "C" fn cotter_can_probe(address: u64, mode: u32) -> bool {
    let outcome = probe(address, mode).check();
    probe_mode::is_on() && logged(address, outcome).is_some()
}

pub extern "C" fn cotter_insert_probed(
    address: u64,
    point: u32,
    mode: u32,
    function: u64,
    list: &mut VaList,
) -> bool {
    let (list, probe) = (List::read(list, false), probe(address, mode));
    let arguments = Arguments::new(&list, address);
    let outcome = match (point, arguments.as_words()) {
        // SAFETY: the tool vouches for its function.
        (IPOINT_BEFORE, Some(words)) => unsafe { probe.before_raw(function as _, &words) },
        (IPOINT_BEFORE, None) => probe.before(move |now| arguments.notify(function, None, now)),
        (IPOINT_AFTER, _) => {
            probe.after(move |entry, now| arguments.notify(function, Some(entry), now))
        }
        _ => list.refuse(format_args!("a probe goes at IPOINT_BEFORE or IPOINT_AFTER")),
    };
    logged(address, outcome).is_some()
}

pub extern "C" fn RTN_ReplaceProbedEx(routine: Handle, mode: u32, function: u64) -> u64 {
    let address = RTN_Address(routine);
    // SAFETY: the tool vouches for its function.
    pointer(address, unsafe { probe(address, mode).replace_raw(function as _) })
}

pub extern "C" fn cotter_replace_signature_probed(
    routine: Handle,
    mode: u32,
    function: u64,
    list: &mut VaList,
) -> u64 {
    let address = RTN_Address(routine);
    /// The byte of an x87 image that says which registers are in use.
    const TAGS: usize = 4;
    let list = List::read(list, false);
    let arguments = Arguments::new(&list, address);
    let has_no_x87_result = list.prototype.is_some_and(|it| it.result.size <= 8);
    let replacement = move |now: &mut Call, original: Original| {
        let x87 = now.registers().x87();
        // SAFETY: the tool vouches for its function.
        let call = |now: &mut Call, words: &[u64]| unsafe { now.pass_to(function as _, words) };
        let result = arguments.pass(None, now, original.pointer() as u64, call);
        // As in Pin, what the tool has left on that stack goes.
        if has_no_x87_result && now.registers().x87()[TAGS] != x87[TAGS] {
            now.registers().set_x87(&x87);
        }
        result
    };
    pointer(address, probe(address, mode).replace(replacement))
}

/// In probe mode, a call through it gets the program's TLS.
pub extern "C" fn RTN_Funptr(routine: Handle) -> u64 {
    let address = RTN_Address(routine);
    probe::callable(address).map_or(address, |it| it as u64)
}
