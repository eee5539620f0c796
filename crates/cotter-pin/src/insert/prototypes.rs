//! `PROTO`: the types of a function's result and parameters.

use crate::constants::*;
use crate::ffi::VaList;

/// What `PIN_PARG` gives.
#[derive(Clone, Copy)]
pub struct Type {
    pub kind: u32,
    pub size: usize,
}

impl Type {
    pub fn read(list: &mut VaList) -> Self {
        Self { kind: list.int(), size: list.word() as usize }
    }

    pub fn is_float(self) -> bool {
        matches!(self.kind, PARG_FLOAT | PARG_DOUBLE)
    }

    /// Whether a word that holds one has bits to spare, which may be junk.
    pub fn is_narrow(self) -> bool {
        matches!(self.width(), 1 | 2 | 4) && !self.is_float()
    }

    /// Its size in the program. The tool's pointers and `long`s are wider than a 32-bit program's.
    fn width(self) -> usize {
        if crate::ia32::is_target() && self.size == 8 { 4 } else { self.size }
    }

    /// The whole word for a narrow value.
    pub fn widen(self, word: u64) -> u64 {
        let spare = 64 - 8 * self.width();
        match self.kind {
            PARG_LONGLONG | PARG_ENUM => ((word << spare) as i64 >> spare) as u64,
            _ => word << spare >> spare,
        }
    }
}

#[derive(Clone)]
pub struct Prototype {
    pub result: Type,
    pub parameters: Vec<Type>,
}

pub extern "C" fn cotter_prototype_of(kind: u32, size: usize, list: &mut VaList) -> Box<Prototype> {
    let parameters = std::iter::repeat_with(|| Type::read(list));
    let parameters = parameters.take_while(|it| it.kind != PARG_END).collect();
    Box::new(Prototype { result: Type { kind, size }, parameters })
}

pub extern "C" fn PROTO_Free(_: Option<Box<Prototype>>) {}
