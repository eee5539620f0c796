//! Trace versions. Pin's are any word, and Cotter's are small numbers.

use std::sync::Mutex;

use super::list::List;
use super::{destination, request_other};
use crate::constants::*;
use crate::ffi::{VaList, lock};
use crate::images::Handle;
use crate::messages::fail;
use crate::registers::Reg;

const LIMIT: usize = 4095;

/// The tool's versions other than 0, at one less than Cotter's number.
static KNOWN: Mutex<Vec<u64>> = Mutex::new(Vec::new());

pub fn of_tool(number: u16) -> u64 {
    number.checked_sub(1).map_or(0, |index| lock(&KNOWN)[usize::from(index)])
}

fn number(version: u64) -> u16 {
    let mut known = lock(&KNOWN);
    if version != 0 && !known.contains(&version) {
        known.push(version);
    }
    if known.len() > LIMIT {
        fail!("the tool uses more than {LIMIT} trace versions");
    }
    known.iter().position(|&it| it == version).map_or(0, |index| index as u16 + 1)
}

pub extern "C" fn BBL_SetTargetVersion(block: Handle, version: u64) {
    crate::code::block(block).0.exit_to_version(number(version));
}

pub extern "C" fn cotter_insert_version_case(
    handle: Handle,
    reg: Reg,
    value: i32,
    version: u64,
    list: &mut VaList,
) {
    let (register, number) = (destination(reg), number(version));
    request_other(handle, IPOINT_BEFORE, List::read(list, false).order, move |site| {
        site.switch_version(register, value as u64, number)
    });
}
