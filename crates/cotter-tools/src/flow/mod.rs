//! Following each thread from function to function: finding the transfers, and keeping time.

mod stack;
mod symbols;

use std::sync::Mutex;

use cotter::{
    ContextChange, Gpr, Instruction, Registers, Signal, Site, Thread, Tool, ToolRegister, arg,
};
use rustc_hash::FxHashMap;

pub use stack::{Arrival, Frame, Observer, Stack};
pub use symbols::{Known, Symbols};

use crate::process::lock;
use crate::scope::{Scope, ScopeOptions};

const SYSCALL: [u8; 2] = [0x0f, 0x05];
const INT_0X80: [u8; 2] = [0xcd, 0x80];
const SIGTRAP: i32 = 5;
const SIGBUS: i32 = 7;
const SIGSEGV: i32 = 11;
const SIGSYS: i32 = 31;
const LONGEST_INSTRUCTION: u64 = 15;

/// A way to leave a function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Call,
    Return,
    /// A direct jump to the start of another function.
    TailCall,
    /// A direct jump to its middle.
    Jump,
    IndirectJump,
    /// A jump out of a stub, which passes its call on.
    Forward,
    Signal,
    SignalReturn,
}

/// An edge on which an instruction may leave its function.
pub struct Departure<'a, T> {
    /// For an [indirect jump](Kind::IndirectJump), this has a condition.
    pub site: Site<'a, T>,
    pub kind: Kind,
    pub direct_target: Option<u64>,
}

/// A transfer that no instruction makes.
pub struct Diversion {
    pub kind: Kind,
    pub from: u64,
    pub to: u64,
    /// The stack pointer after it.
    pub sp: u64,
}

/// Each thread has `N` clocks, of which the first counts instructions.
pub struct Flow<const N: usize> {
    pub scope: Scope,
    pub symbols: Mutex<Symbols>,
    pub clocks: [ToolRegister; N],
    /// The ticks that are made before an instruction that may fault.
    early_ticks: Mutex<FxHashMap<u64, [u16; N]>>,
}

/// The size of a return address.
pub fn word_size() -> u64 {
    cotter::architecture().word_size() as u64
}

pub fn claim_register() -> ToolRegister {
    ToolRegister::claim().expect("a built-in tool needs few registers")
}

/// Whether the instruction's own work raised the signal, before it had finished.
pub fn aborts_instruction(signal: &Signal, rip: u64) -> bool {
    signal.fault_address().is_some_and(|address| match signal.number() {
        SIGTRAP | SIGSYS => false,
        SIGSEGV | SIGBUS => address.wrapping_sub(rip) >= LONGEST_INSTRUCTION,
        _ => true,
    })
}

/// An address in the function that a thread is in. A system call may be a function's last
/// instruction.
pub fn whereabouts(registers: &Registers) -> u64 {
    let before = registers.rip().wrapping_sub(2);
    if matches!(cotter::read_value(before), Ok(SYSCALL | INT_0X80)) {
        before
    } else {
        registers.rip()
    }
}

impl<const N: usize> Flow<N> {
    pub fn new(options: ScopeOptions) -> Self {
        Self {
            scope: Scope::new(options),
            symbols: Mutex::default(),
            clocks: std::array::from_fn(|_| claim_register()),
            early_ticks: Mutex::default(),
        }
    }

    pub fn function_at(&self, address: u64) -> Known {
        lock(&self.symbols).at(address, &self.scope)
    }

    /// Advances the clocks each time that the instruction runs without a fault.
    pub fn tick<T: Tool>(&self, instruction: Instruction<T>, ticks: [u16; N]) {
        let is_early = !instruction.falls_through() && !instruction.has_taken_edge();
        if is_early {
            lock(&self.early_ticks).insert(instruction.address(), ticks);
        }
        for (clock, amount) in self.clocks.into_iter().zip(ticks).filter(|it| it.1 > 0) {
            let site = match instruction {
                it if is_early || it.is_conditional_jump() => it.before(),
                it if it.falls_through() => it.after(),
                it => it.taken(),
            };
            site.add(clock, amount);
        }
    }

    /// Takes back the ticks that the calling thread made before an instruction, if that faults.
    pub fn untick_if_aborted(&self, rip: u64, signal: &Signal) {
        if aborts_instruction(signal, rip)
            && self.scope.is_watching(ToolRegister::get)
            && let Some(&ticks) = lock(&self.early_ticks).get(&rip)
        {
            for (clock, amount) in self.clocks.into_iter().zip(ticks) {
                clock.set(clock.get().wrapping_sub(amount.into()));
            }
        }
    }

    /// The edges on which the instruction may leave its function.
    pub fn departures<'a, T: Tool>(
        &self,
        instruction: Instruction<'a, T>,
        known: &Known,
    ) -> impl Iterator<Item = Departure<'a, T>> + use<'a, T, N> {
        let end = instruction.end();
        let direct = |target| {
            let other = (!known.range.contains(&target))
                .then(|| self.function_at(target))
                .filter(|other| other.function != known.function)?;
            Some(match other.range.start == target {
                _ if known.is_stub => Kind::Forward,
                true => Kind::TailCall,
                false => Kind::Jump,
            })
        };
        let onward = instruction.falls_through().then(|| direct(end)).flatten();
        let onward = onward.map(|kind| Departure {
            site: instruction.after(),
            kind,
            direct_target: Some(end),
        });
        let direct_target = instruction.direct_target();
        let taken = match direct_target {
            _ if !instruction.has_taken_edge() => None,
            // This only finds out its own address.
            Some(target) if target == end && known.range.contains(&end) => None,
            _ if instruction.is_call() => Some(Kind::Call),
            _ if instruction.is_return() && known.forwards_by_returning(instruction.address()) => {
                Some(Kind::Forward)
            }
            _ if instruction.is_return() => Some(Kind::Return),
            Some(target) => direct(target),
            None if known.forwards_with(instruction.bytes()) => Some(Kind::Forward),
            None => Some(Kind::IndirectJump),
        };
        let taken = taken.map(|kind| {
            let mut site = instruction.taken();
            if kind == Kind::IndirectJump {
                let (start, size) = (known.range.start, known.range.end - known.range.start);
                let leaves =
                    |(target, start, size): (u64, _, _)| target.wrapping_sub(start) >= size;
                site = site.when((arg::Target, start, size), leaves);
            }
            Departure { site, kind, direct_target }
        });
        onward.into_iter().chain(taken)
    }

    /// A handler appears as called by the code that it returns to, as in a debugger's backtrace.
    pub fn diversions<T: Tool>(
        &self,
        from: &Registers,
        now: &Thread<T>,
        change: ContextChange,
    ) -> Vec<Diversion> {
        self.scope.context_changed(now, change);
        let (from, sp) = (whereabouts(from), now[Gpr::Rsp]);
        match change {
            ContextChange::Signal(_) => {
                let restorer = cotter::read_word(sp).unwrap_or(0);
                vec![
                    Diversion { kind: Kind::Signal, from, to: restorer, sp: sp + word_size() },
                    Diversion { kind: Kind::Call, from: restorer, to: now.rip(), sp },
                ]
            }
            ContextChange::SignalReturn => {
                vec![Diversion { kind: Kind::SignalReturn, from, to: whereabouts(now), sp }]
            }
            ContextChange::FatalSignal(_) => Vec::new(),
        }
    }
}
