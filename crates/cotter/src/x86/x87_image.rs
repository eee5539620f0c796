//! The x87 unit as `fnsave` stores it, which a 32-bit signal frame has besides the newer image.

use bytemuck::{Pod, Zeroable, pod_read_unaligned};

use super::segments::{USER_CODE_32, USER_DATA};

/// Offsets in the newer image, which is `fxsave64`'s.
const TAGS: usize = 4;
const INSTRUCTION: usize = 8;
const OPERAND: usize = 16;
const REGISTERS: usize = 32;

const VALID: u32 = 0;
const ZERO: u32 = 1;
const SPECIAL: u32 = 2;
const EMPTY: u32 = 3;
/// What the unused half of a word holds.
const FILLER: u32 = 0xffff_0000;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SavedX87 {
    control: u32,
    status: u32,
    tags: u32,
    instruction: u32,
    /// The opcode is in its upper half.
    code_selector: u32,
    operand: u32,
    data_selector: u32,
    /// From the top of the stack on.
    registers: [[u8; 10]; 8],
    /// Its upper half is zero, to say that the newer image follows.
    status_again: u32,
}

fn tag_of(register: [u8; 10]) -> u32 {
    let [significand @ .., low, high] = register;
    match (u16::from_le_bytes([low, high]) & 0x7fff, u64::from_le_bytes(significand)) {
        (0, 0) => ZERO,
        (0 | 0x7fff, _) => SPECIAL,
        (_, significand) if significand >> 63 == 0 => SPECIAL,
        _ => VALID,
    }
}

impl SavedX87 {
    pub fn of(image: &[u8]) -> Self {
        let [control, status] = pod_read_unaligned::<[u16; 2]>(&image[..4]).map(u32::from);
        let registers: [[u8; 10]; 8] =
            std::array::from_fn(|index| pod_read_unaligned(&image[REGISTERS + 16 * index..][..10]));
        let top = status as usize >> 11 & 7;
        let tag = |number: usize| match image[TAGS] >> number & 1 {
            0 => EMPTY,
            _ => tag_of(registers[(number + 8 - top) % 8]),
        };
        Self {
            control: control | FILLER,
            status: status | FILLER,
            tags: (0..8).fold(FILLER, |tags, number| tags | tag(number) << (2 * number)),
            instruction: pod_read_unaligned(&image[INSTRUCTION..][..4]),
            code_selector: USER_CODE_32.into(),
            operand: pod_read_unaligned(&image[OPERAND..][..4]),
            data_selector: u32::from(USER_DATA) | FILLER,
            registers,
            status_again: status,
        }
    }

    pub fn copy_to(&self, image: &mut [u8]) {
        let in_use = (0..8).filter(|number| self.tags >> (2 * number) & 3 != EMPTY);
        let start = [
            self.control,
            self.status,
            in_use.map(|number| 1 << number).sum(),
            self.code_selector >> 16,
        ];
        image[..INSTRUCTION].copy_from_slice(bytemuck::bytes_of(&start.map(|it| it as u16)));
        let addresses = [self.instruction, self.operand].map(u64::from);
        image[INSTRUCTION..OPERAND + 8].copy_from_slice(bytemuck::bytes_of(&addresses));
        for (index, register) in self.registers.iter().enumerate() {
            image[REGISTERS + 16 * index..][..10].copy_from_slice(register);
        }
    }
}
