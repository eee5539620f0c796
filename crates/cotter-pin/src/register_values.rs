//! The values of the program's registers, by Pin's numbers and in Pin's layouts.

use std::ops::Range;

use cotter::Registers;

use crate::constants::*;
use crate::messages::fail;
use crate::registers::*;

pub const LARGEST: usize = 160;
const STATUS_FLAGS: u64 = 0x8d5;
const DIRECTION_FLAG: u64 = 0x400;
const MXCSR_MASK: u32 = 0xffff;
pub const FXSAVE_BYTES: usize = 512;
pub const FPSTATE_BYTES: usize = 2688;

/// Where a register of the x87 unit lies in its image.
fn x87_place(image: &[u8; LARGEST], reg: Reg) -> Option<Range<usize>> {
    let (start, size) = match reg {
        REG_X87 => (0, LARGEST),
        REG_FPCW => (0, 2),
        REG_FPSW => (2, 2),
        REG_FPTAG => (4, 1),
        REG_FPOPCODE => (6, 2),
        REG_FPIP_OFF => (8, 4),
        REG_FPIP_SEL => (12, 2),
        REG_FPDP_OFF => (16, 4),
        REG_FPDP_SEL => (20, 2),
        REG_ST0..=REG_ST7 => (32 + 16 * (reg - REG_ST0), 10),
        REG_MM0..=REG_MM7 => {
            (32 + 16 * ((reg - REG_MM0 + 8 - u32::from(image[3] >> 3 & 7)) % 8), 8)
        }
        _ => return None,
    };
    Some(start as usize..start as usize + size)
}

fn whole_word(registers: &Registers, reg: Reg) -> Option<u64> {
    Some(match reg {
        REG_RIP => registers.rip(),
        REG_RFLAGS => registers.flags(),
        REG_STATUS_FLAGS => registers.flags() & STATUS_FLAGS,
        REG_DF_FLAG => registers.flags() & DIRECTION_FLAG,
        REG_SEG_FS_BASE => registers.fs_base(),
        REG_SEG_GS_BASE => registers.gs_base(),
        REG_SEG_CS..=REG_SEG_GS if crate::ia32::is_target() => {
            use cotter::SegmentRegister::*;
            registers.selector([Cs, Ss, Ds, Es, Fs, Gs][(reg - REG_SEG_CS) as usize]).into()
        }
        // Linux gives every 64-bit program these selectors.
        REG_SEG_CS => 0x33,
        REG_SEG_SS => 0x2b,
        REG_SEG_DS..=REG_SEG_GS => 0,
        REG_MXCSR => registers.mxcsr().into(),
        REG_MXCSRMASK => MXCSR_MASK.into(),
        REG_K0..=REG_K7 => registers.mask((reg - REG_K0) as usize),
        _ => registers[gpr(reg)?],
    })
}

/// The bytes of a whole register that are `reg`.
pub fn part(reg: Reg) -> Range<usize> {
    let start = usize::from(REG_is_Upper8(reg));
    start..start + REG_Size(reg) as usize
}

/// `word`, with `bytes` in the part that is `reg`.
pub fn merged(word: u64, reg: Reg, bytes: &[u8]) -> u64 {
    let mut all = word.to_le_bytes();
    all[part(reg)].copy_from_slice(&bytes[..REG_Size(reg) as usize]);
    u64::from_le_bytes(all)
}

pub fn padded(bytes: &[u8]) -> [u8; LARGEST] {
    let mut all = [0; LARGEST];
    all[..bytes.len()].copy_from_slice(bytes);
    all
}

fn absent(reg: Reg) -> ! {
    fail!("the register {} is not part of a context", name(reg))
}

pub fn read(registers: &Registers, reg: Reg) -> [u8; LARGEST] {
    if let REG_XMM0..=REG_ZMM31 = reg {
        return padded(&registers.vector(vector_number(reg) as usize)[part(reg)]);
    } else if let Some(word) = whole_word(registers, REG_FullRegName(reg)) {
        return padded(&word.to_le_bytes()[part(reg)]);
    }
    let image = x87_image(registers);
    padded(&image[x87_place(&image, reg).unwrap_or_else(|| absent(reg))])
}

/// `bytes` has at least the register's size.
pub fn write(registers: &mut Registers, reg: Reg, bytes: &[u8]) {
    if let REG_XMM0..=REG_ZMM31 = reg {
        return registers.set_vector(vector_number(reg) as usize, &bytes[part(reg)]);
    }
    let whole = REG_FullRegName(reg);
    let Some(old) = whole_word(registers, whole) else {
        let mut image = registers.x87();
        let place = x87_place(&image, reg).unwrap_or_else(|| absent(reg));
        image[place.clone()].copy_from_slice(&bytes[..place.len()]);
        return registers.set_x87(&image);
    };
    let (word, flags) = (merged(old, reg, bytes), registers.flags());
    match (whole, gpr(whole)) {
        _ if word == old => {}
        (_, Some(gpr)) => registers[gpr] = word,
        (REG_RIP, _) => registers.set_rip(word),
        (REG_RFLAGS, _) => registers.set_flags(word),
        (REG_STATUS_FLAGS, _) => registers.set_flags(flags & !STATUS_FLAGS | word & STATUS_FLAGS),
        (REG_DF_FLAG, _) => registers.set_flags(flags & !DIRECTION_FLAG | word & DIRECTION_FLAG),
        (REG_SEG_FS_BASE, _) => registers.set_segment_bases(word, registers.gs_base()),
        (REG_SEG_GS_BASE, _) => registers.set_segment_bases(registers.fs_base(), word),
        (REG_MXCSR, _) => registers.set_mxcsr(word as u32),
        (REG_K0..=REG_K7, _) => registers.set_mask((reg - REG_K0) as usize, word),
        _ => fail!("the register {} cannot be changed", name(reg)),
    }
}

fn x87_image(registers: &Registers) -> [u8; LARGEST] {
    let mut image = registers.x87();
    image[24..32].copy_from_slice(bytemuck::bytes_of(&[registers.mxcsr(), MXCSR_MASK]));
    image
}

/// The pieces of the vector registers in `FPSTATE`: the register, its bytes, and their offset there.
fn vector_pieces() -> impl Iterator<Item = (usize, Range<usize>, usize)> {
    let groups = [(0, 0..16, 160), (0, 16..32, 576), (0, 32..64, 1152), (16, 0..64, 1664)];
    groups.into_iter().flat_map(|(first, bytes, start)| {
        (0..16).map(move |index| (first + index, bytes.clone(), start + index * bytes.len()))
    })
}

const COMPONENTS: usize = 512;
const MASKS: usize = 1088;

pub fn read_fpstate(registers: &Registers) -> [u8; FPSTATE_BYTES] {
    let mut state = [0; FPSTATE_BYTES];
    state[..LARGEST].copy_from_slice(&x87_image(registers));
    for (number, bytes, at) in vector_pieces() {
        state[at..at + bytes.len()].copy_from_slice(&registers.vector(number)[bytes]);
    }
    let masks: [u64; 8] = std::array::from_fn(|number| registers.mask(number));
    state[MASKS..MASKS + 64].copy_from_slice(bytemuck::bytes_of(&masks));
    let bits =
        |processor_state, bits| if PIN_SupportsProcessorState(processor_state) { bits } else { 0 };
    state[COMPONENTS] = 3 | bits(PROCESSOR_STATE_YMM, 4) | bits(PROCESSOR_STATE_ZMM, 0xe0);
    state
}

/// `state` is a whole `FPSTATE`, or just its `FXSAVE`.
pub fn write_fpstate(registers: &mut Registers, state: &[u8]) {
    registers.set_x87(state.first_chunk().expect("it is larger"));
    registers.set_mxcsr(bytemuck::pod_read_unaligned(&state[24..28]));
    for (number, bytes, at) in vector_pieces().take_while(|piece| piece.2 < state.len()) {
        let mut vector = *registers.vector(number);
        vector[bytes.clone()].copy_from_slice(&state[at..at + bytes.len()]);
        registers.set_vector(number, &vector);
    }
    for (number, mask) in state.get(MASKS..MASKS + 64).unwrap_or_default().chunks(8).enumerate() {
        registers.set_mask(number, bytemuck::pod_read_unaligned(mask));
    }
}

/// Whether a context has the register.
pub fn is_kept(reg: Reg) -> bool {
    matches!(reg, REG_RDI..=REG_K7 | REG_MXCSR | REG_FPCW..=REG_ST7 | REG_STATUS_FLAGS..=REG_X87)
}
