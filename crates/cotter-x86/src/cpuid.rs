//! Hiding from the guest the instructions that the decoder lacks.

const EAX: usize = 0;
const EBX: usize = 1;
const ECX: usize = 2;
const EDX: usize = 3;

/// A leaf, a subleaf, a register and the bits to clear in it.
const HIDDEN: &[(u32, Option<u32>, usize, u32)] = &[
    (7, Some(1), EAX, 1 << 31),           // MOVRS
    (7, Some(1), ECX, 1 << 5),            // MSR_IMM
    (7, Some(1), EDX, 1 << 15 | 1 << 21), // USER_MSR, APX_F
    (0x1e, Some(1), EAX, !0xf),           // AMX beyond INT8, BF16, COMPLEX and FP16
    (0x8000_0021, None, EAX, 1 << 23),    // AVX512_BMM
];

const AVX10_LEAF: u32 = 0x24;

/// What the guest sees of `result`: EAX, EBX, ECX and EDX as the processor gave them.
pub fn visible(leaf: u32, subleaf: u32, mut result: [u32; 4]) -> [u32; 4] {
    for &(hidden_leaf, hidden_subleaf, register, bits) in HIDDEN {
        if leaf == hidden_leaf && hidden_subleaf.is_none_or(|hidden| hidden == subleaf) {
            result[register] &= !bits;
        }
    }
    if (leaf, subleaf) == (AVX10_LEAF, 0) {
        // Version 1 is AVX-512 under a new name.
        result[EBX] = result[EBX] & !0xff | (result[EBX] & 0xff).min(1);
    }
    result
}

#[cfg(test)]
mod tests {
    use super::visible;

    #[test]
    fn apx_and_avx10_2_are_hidden() {
        assert_eq!(visible(7, 1, [0, 0, 0, 1 << 21 | 1 << 19]), [0, 0, 0, 1 << 19]);
        assert_eq!(visible(0x24, 0, [0, 0x7_0002, 0, 0]), [0, 0x7_0001, 0, 0]);
    }

    #[test]
    fn avx512_is_shown() {
        assert_eq!(visible(7, 0, [u32::MAX; 4]), [u32::MAX; 4]);
    }
}
