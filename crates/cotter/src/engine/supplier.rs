//! A tool's own source of the program's code.

use std::sync::OnceLock;

use super::as_tool;

pub static SUPPLIER: OnceLock<crate::raw::CodeSupplier> = OnceLock::new();

pub fn exists() -> bool {
    SUPPLIER.get().is_some()
}

/// How much of `into` the tool has filled, if it supplies the code.
pub fn fetch(address: u64, into: &mut [u8]) -> Option<usize> {
    SUPPLIER.get().map(|supply| as_tool(|| supply(address, into)).min(into.len()))
}
