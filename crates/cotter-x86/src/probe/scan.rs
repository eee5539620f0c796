//! Quick searches of an image's code for bytes that look like certain instructions. Only decoding
//! from a known start tells whether they are.

use crate::asm::{CALL_REL32, JMP_REL32};
use crate::{Vendor, sweep};

/// How far a branch with a one-byte distance can lie from its target.
pub const SHORT_REACH: u64 = 132;

/// The possible jumps and calls with 32-bit distances that stay within `code`: the target of each,
/// and an address within the instruction.
pub fn long_branches(address: u64, code: &[u8]) -> impl Iterator<Item = (u64, u64)> {
    code.windows(6).enumerate().filter_map(move |(offset, bytes)| {
        let &[escape, opcode, a, b, c, d] = bytes else { return None };
        let is_branch =
            opcode == JMP_REL32 || opcode == CALL_REL32 || (escape == 0x0f && opcode >> 4 == 8);
        let target =
            (offset as u64 + 6).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
        (is_branch && target < code.len() as u64)
            .then(|| (address + target, address + offset as u64 + 1))
    })
}

/// The direct branches in `code`, which starts with an instruction: the target and address of each.
pub fn branches(address: u64, code: &[u8], vendor: Vendor) -> impl Iterator<Item = (u64, u64)> {
    sweep(address, code, vendor).filter_map(|it| Some((it.fixed_target()?, it.address())))
}

/// The possible loads of one of `numbers` into a register, soon before a possible `syscall`: the
/// address and number of each.
pub fn system_call_numbers(address: u64, code: &[u8], numbers: &[i64]) -> Vec<(u64, i64)> {
    const REACH: usize = 48;
    let calls = code.windows(2).enumerate().filter(|it| it.1 == [0x0f, 0x05]).map(|it| it.0);
    let load_at = |offset: usize| {
        let &[0xb8..=0xbf, a, b, c, d] = code.get(offset..offset + 5)? else { return None };
        let number = i32::from_le_bytes([a, b, c, d]).into();
        numbers.contains(&number).then_some((address + offset as u64, number))
    };
    let mut found: Vec<_> =
        calls.flat_map(|call| (call.saturating_sub(REACH)..call).filter_map(load_at)).collect();
    found.sort_unstable();
    found.dedup();
    found
}

/// The addresses of the bytes that, if jumped to, call the address in RBX or in one of R12 to R15.
pub fn calls_through_preserved_registers(address: u64, code: &[u8]) -> impl Iterator<Item = u64> {
    let is_call = |bytes: &[u8]| matches!(bytes, [0xff, 0xd3, _] | [0x41, 0xff, 0xd4..=0xd7]);
    (address..).zip(code.windows(3)).filter(move |it| is_call(it.1)).map(|it| it.0)
}
