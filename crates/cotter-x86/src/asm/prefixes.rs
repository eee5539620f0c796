//! Prefixes, and changes to those of the guest's instructions.

pub(super) const FS_PREFIX: u8 = 0x64;
pub(super) const GS_PREFIX: u8 = 0x65;
pub(super) const OPERAND_SIZE_PREFIX: u8 = 0x66;
pub(super) const ADDRESS_SIZE_PREFIX: u8 = 0x67;
/// Has no effect in 64-bit code, so it pads an instruction for free.
pub(super) const CS_PREFIX: u8 = 0x2e;

/// How many of an instruction's first bytes are prefixes.
fn prefix_count(instruction: &[u8]) -> usize {
    let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    instruction.iter().take_while(is_prefix).count()
}

/// The indirect jump with the same operand as an indirect call.
pub(crate) fn call_as_jump(call: &[u8]) -> Vec<u8> {
    let mut jump = call.to_vec();
    jump[prefix_count(call) + 1] ^= (2 ^ 4) << 3;
    jump
}

/// Makes `instruction` use neither FS nor GS.
pub(crate) fn remove_segment(instruction: &mut [u8]) {
    let count = prefix_count(instruction);
    instruction[..count]
        .iter_mut()
        .filter(|byte| matches!(**byte, FS_PREFIX | GS_PREFIX))
        .for_each(|byte| *byte = CS_PREFIX);
}

/// Makes `instruction` use FS where it used GS.
pub(crate) fn replace_gs_with_fs(instruction: &mut [u8]) {
    let count = prefix_count(instruction);
    instruction[..count].iter_mut().filter(|byte| **byte == GS_PREFIX).for_each(|b| *b = FS_PREFIX);
}

/// Makes a string instruction run once.
pub(crate) fn remove_repeat(instruction: &mut [u8]) {
    remove_prefixes(instruction, &[0xf2, 0xf3]);
}

/// `instruction`, with addresses that wrap at 32 bits.
pub(crate) fn with_narrow_addresses(instruction: &[u8]) -> Vec<u8> {
    [&[ADDRESS_SIZE_PREFIX], instruction].concat()
}

/// Makes `instruction` use 64-bit addresses.
pub(crate) fn widen_addresses(instruction: &mut [u8]) {
    remove_prefixes(instruction, &[ADDRESS_SIZE_PREFIX]);
}

fn remove_prefixes(instruction: &mut [u8], prefixes: &[u8]) {
    // Repeating the segment prefix in its place changes nothing else, not even the length.
    let count = prefix_count(instruction);
    let segment = instruction[..count].iter().rfind(|byte| matches!(byte, 0x64 | 0x65));
    let idle = segment.copied().unwrap_or(0x3e);
    instruction[..count].iter_mut().filter(|b| prefixes.contains(b)).for_each(|b| *b = idle);
}
