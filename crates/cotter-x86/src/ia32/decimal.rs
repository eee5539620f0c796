//! The instructions for decimal arithmetic, as Intel's manual defines them.

const CARRY: u64 = 1;
const PARITY: u64 = 1 << 2;
const AUXILIARY: u64 = 1 << 4;
const ZERO: u64 = 1 << 6;
const SIGN: u64 = 1 << 7;
const OVERFLOW: u64 = 1 << 11;

/// One of them. `aam` and `aad` have their base.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Decimal {
    Aaa,
    Aas,
    Daa,
    Das,
    Aam(u8),
    Aad(u8),
}

impl Decimal {
    /// The new AX and flags, or `None` for a division by zero. Flags that the manual leaves undefined
    /// follow from AL, or are clear.
    pub fn apply(self, ax: u16, flags: u64) -> Option<(u16, u64)> {
        let [low, high] = ax.to_le_bytes();
        let adjusts_low = low & 0xf > 9 || flags & AUXILIARY != 0;
        let adjusts_high = low > 0x99 || flags & CARRY != 0;
        let packed = 6 * u8::from(adjusts_low) + 0x60 * u8::from(adjusts_high);
        let unpacked = 0x106 * u16::from(adjusts_low);
        let with_low = |low| u16::from_le_bytes([low, high]);
        let (ax, auxiliary, carry) = match self {
            Self::Aaa => (ax.wrapping_add(unpacked) & 0xff0f, adjusts_low, adjusts_low),
            Self::Aas => (ax.wrapping_sub(unpacked) & 0xff0f, adjusts_low, adjusts_low),
            Self::Daa => (with_low(low.wrapping_add(packed)), adjusts_low, adjusts_high),
            Self::Das => {
                let borrows = adjusts_high || (adjusts_low && low < 6);
                (with_low(low.wrapping_sub(packed)), adjusts_low, borrows)
            }
            Self::Aam(base) => {
                (u16::from_le_bytes([low.checked_rem(base)?, low / base]), false, false)
            }
            Self::Aad(base) => (low.wrapping_add(high.wrapping_mul(base)).into(), false, false),
        };
        let result = ax as u8;
        let new = [
            (CARRY, carry),
            (PARITY, result.count_ones().is_multiple_of(2)),
            (AUXILIARY, auxiliary),
            (ZERO, result == 0),
            (SIGN, result >= 0x80),
            (OVERFLOW, false),
        ];
        let set =
            |flags: u64, (flag, holds): (u64, bool)| flags & !flag | (flag * u64::from(holds));
        Some((ax, new.into_iter().fold(flags, set)))
    }
}
