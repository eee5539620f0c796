//! What is known of a routine's registers, flags and frame at one place in it.

use crate::Gpr;
use crate::slots::{FRAME_BELOW, FRAME_WORDS};

/// Whatever else is known of a value, the code also computes it. Only pruning removes that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Value {
    /// The routine's caller left it there, and the result cannot depend on it.
    Junk,
    Constant(u64),
    /// An address at this distance from the routine's first stack pointer.
    Stack(i32),
    /// An address in the context.
    Context(i32),
    /// An address in the thread's tool state.
    State(i32),
    /// It may be an address in the frame or the context, neither of which exists until an escape.
    Tainted,
    Unknown,
}

impl Value {
    pub fn constant(self) -> Option<u64> {
        if let Self::Constant(value) = self { Some(value) } else { None }
    }

    /// Whether inlined code may do nothing with it but copy it.
    pub fn is_virtual(self) -> bool {
        matches!(self, Self::Stack(_) | Self::Context(_) | Self::Tainted)
    }

    pub fn plus(self, amount: i64) -> Option<Self> {
        let moved = |offset: i32| i32::try_from(i64::from(offset).checked_add(amount)?).ok();
        Some(match self {
            Self::Constant(value) => Self::Constant(value.wrapping_add_signed(amount)),
            Self::Stack(offset) => Self::Stack(moved(offset)?),
            Self::Context(offset) => Self::Context(moved(offset)?),
            Self::State(offset) => Self::State(moved(offset)?),
            _ => return None,
        })
    }

    fn merged(self, other: Self) -> Self {
        match (self, other) {
            (Self::Junk, known) | (known, Self::Junk) => known,
            _ if self == other => self,
            _ if self.is_virtual() || other.is_virtual() => Self::Tainted,
            _ => Self::Unknown,
        }
    }
}

/// The index of the frame's word that holds the byte at `offset` from the first stack pointer.
pub(super) fn frame_word(offset: i32) -> Option<usize> {
    usize::try_from(offset.checked_add(FRAME_BELOW)?)
        .ok()
        .map(|byte| byte / 8)
        .filter(|&word| word < FRAME_WORDS)
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct State {
    registers: [Value; 16],
    /// Carry, zero, sign and overflow, at their places in RFLAGS, if they are known.
    pub flags: Option<u16>,
    /// The frame's words that are not junk, in order.
    pub frame: Vec<(usize, Value)>,
    /// The XMM registers that are known to be zero.
    pub zero_vectors: u16,
    /// The return addresses of the calls that have been followed.
    pub calls: Vec<u64>,
}

impl State {
    pub fn at_entry() -> Self {
        let mut state = Self {
            registers: [Value::Junk; 16],
            flags: None,
            frame: Vec::new(),
            zero_vectors: 0,
            calls: Vec::new(),
        };
        state[Gpr::Rsp] = Value::Stack(0);
        state
    }

    pub fn word(&self, index: usize) -> Value {
        self.frame
            .binary_search_by_key(&index, |it| it.0)
            .map_or(Value::Junk, |at| self.frame[at].1)
    }

    pub fn set_word(&mut self, index: usize, value: Value) {
        match (self.frame.binary_search_by_key(&index, |it| it.0), value) {
            (Ok(at), Value::Junk) => drop(self.frame.remove(at)),
            (Ok(at), _) => self.frame[at].1 = value,
            (Err(_), Value::Junk) => {}
            (Err(at), _) => self.frame.insert(at, (index, value)),
        }
    }

    /// Forgets what `other` contradicts. Returns whether anything changed.
    pub fn merge(&mut self, other: &Self) -> bool {
        let before = self.clone();
        for (own, &theirs) in self.registers.iter_mut().zip(&other.registers) {
            *own = own.merged(theirs);
        }
        for &(index, theirs) in &other.frame {
            self.set_word(index, self.word(index).merged(theirs));
        }
        self.flags = self.flags.filter(|_| self.flags == other.flags);
        self.zero_vectors &= other.zero_vectors;
        *self != before
    }
}

impl std::ops::Index<Gpr> for State {
    type Output = Value;

    fn index(&self, register: Gpr) -> &Value {
        &self.registers[register as usize]
    }
}

impl std::ops::IndexMut<Gpr> for State {
    fn index_mut(&mut self, register: Gpr) -> &mut Value {
        &mut self.registers[register as usize]
    }
}
