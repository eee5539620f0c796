//! `SYM`.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cotter::image::{SymbolKind, demangle, demangle_without_parameters};

use super::{Handle, Tables, tables, within};
use crate::constants::*;
use crate::ffi::{Name, Text};

static SHOWS_IFUNCS: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub struct Symbol {
    pub(super) image: Handle,
    pub(super) address: u64,
    pub(super) name: &'static Name,
    /// `None` if it is not in the file.
    pub(super) facts: Option<&'static cotter::image::Symbol>,
    pub(super) is_implementation: bool,
}

pub(super) fn is_shown(symbol: &cotter::image::Symbol) -> bool {
    match symbol.kind() {
        SymbolKind::Function | SymbolKind::Label => true,
        SymbolKind::IndirectFunction => SHOWS_IFUNCS.load(Relaxed),
        SymbolKind::Data => false,
    }
}

impl Tables {
    fn symbols_of(&mut self, image: Handle) -> Range<Handle> {
        let entry = &mut self.images[image];
        let all = entry
            .file
            .symbols()
            .iter()
            .filter(|it| is_shown(it) && it.kind() != SymbolKind::Label)
            .map(|it| Symbol {
                image,
                address: it.address(),
                name: Name::new(it.name()),
                facts: Some(it),
                is_implementation: false,
            });
        entry.symbols.get_or_insert_with(|| self.symbols.extend(all)).clone()
    }
}

fn get(symbol: Handle) -> Symbol {
    tables().symbols[symbol]
}

fn all_of(image: Handle) -> Range<Handle> {
    tables().symbols_of(image)
}

pub extern "C" fn PIN_InitSymbolsAlt(mode: u32) -> bool {
    SHOWS_IFUNCS.fetch_or(mode & IFUNC_SYMBOLS != 0, Relaxed);
    true
}

pub extern "C" fn IMG_RegsymHead(image: Handle) -> Handle {
    all_of(image).next().unwrap_or(0)
}

pub extern "C" fn SYM_Next(symbol: Handle) -> Handle {
    within(all_of(get(symbol).image), symbol + 1)
}

pub extern "C" fn SYM_Prev(symbol: Handle) -> Handle {
    within(all_of(get(symbol).image), symbol - 1)
}

pub extern "C" fn cotter_symbol_name(symbol: Handle) -> &'static Name {
    get(symbol).name
}

pub extern "C" fn SYM_Dynamic(symbol: Handle) -> bool {
    get(symbol).facts.is_some_and(|it| it.is_dynamic())
}

pub extern "C" fn SYM_GeneratedByPin(symbol: Handle) -> bool {
    get(symbol).facts.is_none()
}

pub extern "C" fn SYM_IFuncImplementation(symbol: Handle) -> bool {
    get(symbol).is_implementation
}

pub extern "C" fn SYM_IFuncResolver(symbol: Handle) -> bool {
    get(symbol).facts.is_some_and(|it| it.kind() == SymbolKind::IndirectFunction)
}

pub extern "C" fn SYM_Address(symbol: Handle) -> u64 {
    get(symbol).address
}

pub extern "C" fn SYM_Value(symbol: Handle) -> u64 {
    SYM_Address(symbol).wrapping_sub(super::IMG_LoadOffset(get(symbol).image))
}

pub extern "C" fn SYM_Index(symbol: Handle) -> u32 {
    get(symbol).facts.map_or(0, |it| it.index())
}

pub extern "C" fn cotter_undecorate(name: Text, style: u32) -> Text {
    let name = name.string();
    let unversioned = name.split('@').next().unwrap_or_default();
    Text::temporary(match style {
        UNDECORATION_COMPLETE => demangle(unversioned).to_string(),
        _ => demangle_without_parameters(unversioned).to_string(),
    })
}
