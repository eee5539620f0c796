//! Arithmetic on constants, and instructions that take one as an immediate.

use iced_x86::{Code, ConditionCode, Instruction, Mnemonic as M, OpKind};

const CARRY: u16 = 1;
const ZERO: u16 = 1 << 6;
const SIGN: u16 = 1 << 7;
const OVERFLOW: u16 = 1 << 11;

pub(super) fn truncated(value: u64, size: usize) -> u64 {
    value & u64::MAX >> (64 - 8 * size)
}

pub(super) fn sign_extended(value: u64, size: usize) -> i64 {
    (value << (64 - 8 * size)) as i64 >> (64 - 8 * size)
}

/// The result of an operation on `size` bytes, and its flags where all four are defined.
pub(super) fn compute(operation: M, a: u64, b: u64, size: usize) -> Option<(u64, Option<u16>)> {
    let (a, b) = (truncated(a, size), truncated(b, size));
    let (signed_a, signed_b) =
        (i128::from(sign_extended(a, size)), i128::from(sign_extended(b, size)));
    let with_flags = |result: u64, carry: bool, exact: Option<i128>| {
        let signed = sign_extended(result, size);
        let bits = [
            (CARRY, carry),
            (ZERO, signed == 0),
            (SIGN, signed < 0),
            (OVERFLOW, exact.is_some_and(|it| it != signed.into())),
        ];
        (result, Some(bits.into_iter().filter(|bit| bit.1).map(|bit| bit.0).sum()))
    };
    let count = (b & if size == 8 { 63 } else { 31 }) as u32;
    let (result, flags) = match operation {
        M::Add => with_flags(
            a.wrapping_add(b),
            truncated(a.wrapping_add(b), size) < a,
            Some(signed_a + signed_b),
        ),
        M::Sub | M::Cmp => with_flags(a.wrapping_sub(b), a < b, Some(signed_a - signed_b)),
        M::Neg => with_flags(a.wrapping_neg(), a != 0, Some(-signed_a)),
        M::And | M::Test => with_flags(a & b, false, None),
        M::Or => with_flags(a | b, false, None),
        M::Xor => with_flags(a ^ b, false, None),
        M::Not => (!a, None),
        M::Inc => (a.wrapping_add(1), None),
        M::Dec => (a.wrapping_sub(1), None),
        M::Shl => (a << count, None),
        M::Shr => (a >> count, None),
        M::Sar => ((signed_a >> count) as u64, None),
        M::Rol if size == 8 => (a.rotate_left(count), None),
        M::Imul => (a.wrapping_mul(b), None),
        M::Tzcnt | M::Bsf if b != 0 => (b.trailing_zeros().into(), None),
        M::Bsr if b != 0 => (b.ilog2().into(), None),
        _ => return None,
    };
    Some((truncated(result, size), flags))
}

/// Whether a condition holds. Parity is not tracked.
pub(super) fn holds(condition: ConditionCode, flags: u16) -> Option<bool> {
    use ConditionCode as C;
    let [carry, zero, sign, overflow] = [CARRY, ZERO, SIGN, OVERFLOW].map(|bit| flags & bit != 0);
    let positive = match condition {
        C::o | C::no => overflow,
        C::b | C::ae => carry,
        C::e | C::ne => zero,
        C::be | C::a => carry || zero,
        C::s | C::ns => sign,
        C::l | C::ge => sign != overflow,
        C::le | C::g => zero || sign != overflow,
        _ => return None,
    };
    Some(positive == (condition as u8 - C::o as u8).is_multiple_of(2))
}

fn is_shift_or_multiplication(raw: &Instruction) -> bool {
    matches!(raw.mnemonic(), M::Shl | M::Shr | M::Sar | M::Rol | M::Ror | M::Imul)
}

/// As [`use_immediate`], for those operations on a register of 4 or 8 bytes.
fn use_count_or_factor(raw: &mut Instruction, value: u64, size: usize) -> Option<()> {
    use Code::*;
    let forms = match raw.mnemonic() {
        M::Shl => [Shl_rm32_imm8, Shl_rm64_imm8],
        M::Shr => [Shr_rm32_imm8, Shr_rm64_imm8],
        M::Sar => [Sar_rm32_imm8, Sar_rm64_imm8],
        M::Rol => [Rol_rm32_imm8, Rol_rm64_imm8],
        M::Ror => [Ror_rm32_imm8, Ror_rm64_imm8],
        _ => {
            let factor = i32::try_from(sign_extended(value, size)).ok()?;
            let (code, register) =
                ([Imul_r32_rm32_imm32, Imul_r64_rm64_imm32][size / 8], raw.op0_register());
            *raw = Instruction::with3(code, register, register, factor).ok()?;
            return Some(());
        }
    };
    // A count of zero leaves the flags alone, which only the form with CL is taken to do.
    let count = Some(value as u32 % (8 * size as u32)).filter(|&count| count != 0)?;
    *raw = Instruction::with2(forms[size / 8], raw.op0_register(), count).ok()?;
    Some(())
}

/// Makes `value` the second operand, if the operation has such a form. Those forms also accept
/// any register, which the short ones for the accumulator do not.
pub(super) fn use_immediate(raw: &mut Instruction, value: u64, size: usize) -> Option<()> {
    use Code::*;
    if size >= 4 && raw.op0_kind() == OpKind::Register && is_shift_or_multiplication(raw) {
        return use_count_or_factor(raw, value, size);
    }
    let forms = match raw.mnemonic() {
        M::Add => [
            Add_rm8_imm8,
            Add_rm16_imm16,
            Add_rm32_imm32,
            Add_rm64_imm32,
            Add_rm32_imm8,
            Add_rm64_imm8,
        ],
        M::Adc => [
            Adc_rm8_imm8,
            Adc_rm16_imm16,
            Adc_rm32_imm32,
            Adc_rm64_imm32,
            Adc_rm32_imm8,
            Adc_rm64_imm8,
        ],
        M::Sub => [
            Sub_rm8_imm8,
            Sub_rm16_imm16,
            Sub_rm32_imm32,
            Sub_rm64_imm32,
            Sub_rm32_imm8,
            Sub_rm64_imm8,
        ],
        M::Sbb => [
            Sbb_rm8_imm8,
            Sbb_rm16_imm16,
            Sbb_rm32_imm32,
            Sbb_rm64_imm32,
            Sbb_rm32_imm8,
            Sbb_rm64_imm8,
        ],
        M::Cmp => [
            Cmp_rm8_imm8,
            Cmp_rm16_imm16,
            Cmp_rm32_imm32,
            Cmp_rm64_imm32,
            Cmp_rm32_imm8,
            Cmp_rm64_imm8,
        ],
        M::And => [
            And_rm8_imm8,
            And_rm16_imm16,
            And_rm32_imm32,
            And_rm64_imm32,
            And_rm32_imm8,
            And_rm64_imm8,
        ],
        M::Or => {
            [Or_rm8_imm8, Or_rm16_imm16, Or_rm32_imm32, Or_rm64_imm32, Or_rm32_imm8, Or_rm64_imm8]
        }
        M::Xor => [
            Xor_rm8_imm8,
            Xor_rm16_imm16,
            Xor_rm32_imm32,
            Xor_rm64_imm32,
            Xor_rm32_imm8,
            Xor_rm64_imm8,
        ],
        M::Test => {
            [Test_rm8_imm8, Test_rm16_imm16, Test_rm32_imm32, Test_rm64_imm32, INVALID, INVALID]
        }
        M::Mov => [Mov_rm8_imm8, Mov_rm16_imm16, Mov_rm32_imm32, Mov_rm64_imm32, INVALID, INVALID],
        _ => return None,
    };
    let value = i32::try_from(sign_extended(value, size)).ok()?;
    let is_short = size >= 4 && i8::try_from(value).is_ok() && forms[4] != INVALID;
    let form = size.ilog2() as usize + 2 * usize::from(is_short);
    use OpKind::*;
    raw.set_code(forms[form]);
    raw.set_op1_kind(
        [Immediate8, Immediate16, Immediate32, Immediate32to64, Immediate8to32, Immediate8to64]
            [form],
    );
    raw.set_immediate_i32(1, value);
    Some(())
}
