//! Pin's register numbers, and sets of them.

use std::ops::RangeInclusive;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use cotter::Gpr;
use cotter::ToolRegister;

use crate::constants::*;
use crate::ffi::Text;
use crate::threads::FIRST_OF_TOOL;

pub type Reg = u32;

/// The tool's own registers, and those of its trace buffers.
pub const OF_TOOL: RangeInclusive<Reg> = REG_INST_G0..=REG_BUF_LAST;
pub const OF_TOOL_COUNT: usize = (REG_BUF_LAST - REG_INST_G0 + 1) as usize;

#[inline(always)]
pub fn gpr(reg: Reg) -> Option<Gpr> {
    // The machine's numbers for the registers in Pin's order, four bits each.
    const NUMBERS: u64 = 0xfedc_ba98_0123_4567;
    let index = reg.checked_sub(REG_GR_BASE).filter(|&index| index < 16)?;
    Some(Gpr::ALL[(NUMBERS >> (4 * index) & 15) as usize])
}

pub fn of_tool(reg: Reg) -> Option<ToolRegister> {
    OF_TOOL
        .contains(&reg)
        .then(|| ToolRegister::numbered(FIRST_OF_TOOL + (reg - REG_INST_G0) as usize))
}

static NAMES: LazyLock<Vec<String>> =
    LazyLock::new(|| REG_NAMES.split(' ').map(|name| name["REG_".len()..].to_owned()).collect());

/// The register whose enumerator is `REG_` and `name`.
pub fn named(name: &str) -> Option<Reg> {
    NAMES.iter().position(|it| it == name).map(|reg| reg as Reg)
}

pub fn enumerator(reg: Reg) -> Option<&'static str> {
    NAMES.get(reg as usize).map(String::as_str)
}

pub fn name(reg: Reg) -> String {
    match enumerator(reg).filter(|_| reg != REG_INVALID_) {
        None => "*invalid*".into(),
        Some(name) if (REG_SEG_BASE..=REG_SEG_LAST).contains(&reg) => {
            name["SEG_".len()..].to_lowercase()
        }
        Some(name) => name.to_lowercase(),
    }
}

/// The register that it is a part of, and its size in bytes.
fn shape(reg: Reg) -> (Reg, u32) {
    let part = |first: Reg, wholes: &[Reg], sizes: &[u32]| {
        let index = (reg - first) as usize;
        (wholes[index / sizes.len()], sizes[index % sizes.len()])
    };
    match reg {
        REG_AL..=REG_BX => part(REG_AL, &[REG_RAX, REG_RCX, REG_RDX, REG_RBX], &[1, 1, 2]),
        REG_BP..=REG_IP => {
            part(REG_BP, &[REG_RBP, REG_RSI, REG_RDI, REG_RSP, REG_RFLAGS, REG_RIP], &[2])
        }
        REG_EDI..=REG_SPL => part(REG_EDI, &[REG_RDI, REG_RSI, REG_RBP, REG_RSP], &[4, 1]),
        REG_EBX..=REG_EIP => {
            part(REG_EBX, &[REG_RBX, REG_RDX, REG_RCX, REG_RAX, REG_RFLAGS, REG_RIP], &[4])
        }
        REG_R8B..=REG_R15D => (REG_R8 + (reg - REG_R8B) / 3, 1 << ((reg - REG_R8B) % 3)),
        REG_INST_G0D..=REG_INST_G29D => (REG_INST_G0 + reg - REG_INST_G0D, 4),
        REG_XMM0..=REG_XMM31 => (widest_vector(reg), 16),
        REG_YMM0..=REG_YMM31 => (widest_vector(reg), 32),
        REG_ZMM0..=REG_ZMM31 | REG_TILECONFIG => (reg, 64),
        REG_TMM0..=REG_TMM7 => (reg, 1024),
        REG_SEG_BASE..=REG_SEG_LAST => (reg, 2),
        REG_MXCSR | REG_MXCSRMASK => (reg, 4),
        REG_ST0..=REG_ST7 => (reg, 10),
        REG_X87 => (reg, 160),
        REG_INVALID_..REG_RBASE => (reg, 0),
        _ => (reg, 8),
    }
}

pub fn vector_number(reg: Reg) -> u32 {
    (reg - REG_XMM0) % 32
}

fn widest_vector(reg: Reg) -> Reg {
    let first = match () {
        () if PIN_SupportsProcessorState(PROCESSOR_STATE_ZMM) => REG_ZMM0,
        () if PIN_SupportsProcessorState(PROCESSOR_STATE_YMM) => REG_YMM0,
        () => REG_XMM0,
    };
    reg.max(first + vector_number(reg))
}

pub extern "C" fn PIN_SupportsProcessorState(state: u32) -> bool {
    match state {
        PROCESSOR_STATE_X87 | PROCESSOR_STATE_XMM => true,
        PROCESSOR_STATE_YMM => is_x86_feature_detected!("avx"),
        PROCESSOR_STATE_ZMM => is_x86_feature_detected!("avx512f"),
        _ => false,
    }
}

pub extern "C" fn PIN_IsAmxActive(_: u32) -> bool {
    const AMX_TILE: u32 = 1 << 24;
    if std::arch::x86_64::__cpuid_count(7, 0).edx & AMX_TILE != 0 {
        crate::messages::fail!("PIN_IsAmxActive is not supported: Cotter's contexts have no tiles");
    }
    false
}

pub extern "C" fn REG_Size(reg: Reg) -> u32 {
    shape(reg).1
}

pub extern "C" fn REG_FullRegName(reg: Reg) -> Reg {
    shape(reg).0
}

pub extern "C" fn REG_Width(reg: Reg) -> u32 {
    let widths = [1, 2, 4, 8, 10, 16, 32, 64, 1024, 160];
    widths.iter().position(|&size| size == REG_Size(reg)).map_or(REGWIDTH_INVALID, |it| it as u32)
}

pub extern "C" fn REG_is_Upper8(reg: Reg) -> bool {
    matches!(reg, REG_AH | REG_BH | REG_CH | REG_DH)
}

pub extern "C" fn REG_valid_for_iarg_reg_value(reg: Reg) -> bool {
    matches!(reg, REG_RDI..=REG_R15D | REG_MXCSR | REG_FPCW..=REG_FPDP_SEL | REG_STATUS_FLAGS..=REG_TOOL_LAST)
}

pub extern "C" fn REG_corresponding_ymm_reg(reg: Reg) -> Reg {
    REG_YMM0 + vector_number(reg)
}

pub extern "C" fn REG_corresponding_zmm_reg(reg: Reg) -> Reg {
    REG_ZMM0 + vector_number(reg)
}

pub extern "C" fn REG_LastSupportedXmm() -> Reg {
    match PIN_SupportsProcessorState(PROCESSOR_STATE_ZMM) {
        _ if crate::ia32::is_target() => REG_XMM7,
        true => REG_XMM31,
        false => REG_XMM15,
    }
}

pub extern "C" fn REG_LastSupportedYmm() -> Reg {
    let is_there = PIN_SupportsProcessorState(PROCESSOR_STATE_YMM);
    if is_there { REG_corresponding_ymm_reg(REG_LastSupportedXmm()) } else { REG_INVALID_ }
}

pub extern "C" fn REG_LastSupportedZmm() -> Reg {
    let is_there = PIN_SupportsProcessorState(PROCESSOR_STATE_ZMM);
    if is_there { REG_corresponding_zmm_reg(REG_LastSupportedXmm()) } else { REG_INVALID_ }
}

pub extern "C" fn cotter_register_name(reg: Reg) -> Text {
    Text::temporary(name(reg))
}

pub extern "C" fn PIN_ClaimToolRegister() -> Reg {
    static NEXT: AtomicU32 = AtomicU32::new(REG_INST_G0);
    NEXT.fetch_update(Relaxed, Relaxed, |reg| (reg <= REG_INST_G29).then_some(reg + 1))
        .unwrap_or(REG_INVALID_)
}

pub extern "C" fn REG_ConvertX87AbridgedTagToFull(image: &[u8; 160]) -> u16 {
    let top = usize::from(image[3] >> 3 & 7);
    let tag = |physical: usize| {
        let value: u128 =
            bytemuck::pod_read_unaligned(&image[32 + 16 * ((physical + 8 - top) % 8)..][..16]);
        match (value >> 64 & 0x7fff, value as u64) {
            _ if image[4] >> physical & 1 == 0 => 3,
            (0, 0) => 1,
            (0 | 0x7fff, _) | (_, ..0x8000_0000_0000_0000) => 2,
            _ => 0,
        }
    };
    (0..8).map(|physical| tag(physical) << (2 * physical)).sum()
}

pub extern "C" fn REG_ConvertX87FullTagToAbridged(tags: u16) -> u8 {
    (0..8).map(|physical| u8::from(tags >> (2 * physical) & 3 != 3) << physical).sum()
}

/// `REGSET`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct RegSet([u64; 10]);

impl RegSet {
    pub fn iter(self) -> impl Iterator<Item = Reg> {
        (0..REG_LAST).filter(move |reg| self.0[*reg as usize / 64] >> (reg % 64) & 1 != 0)
    }

    pub fn extend(&mut self, regs: impl IntoIterator<Item = Reg>) {
        regs.into_iter().for_each(|reg| self.0[reg as usize / 64] |= 1 << (reg % 64));
    }
}

impl FromIterator<Reg> for RegSet {
    fn from_iter<I: IntoIterator<Item = Reg>>(regs: I) -> Self {
        let mut set = Self::default();
        set.extend(regs);
        set
    }
}

pub extern "C" fn REGSET_PopNext(set: &mut RegSet) -> Reg {
    let next = set.iter().next().unwrap_or(REG_INVALID_);
    set.0[next as usize / 64] &= !(1 << (next % 64));
    next
}

pub extern "C" fn REGSET_PopCount(set: &RegSet) -> u32 {
    set.0.iter().map(|word| word.count_ones()).sum()
}

pub extern "C" fn REGSET_AddAll(set: &mut RegSet) {
    set.extend(REG_RBASE..REG_LAST);
}

pub extern "C" fn cotter_context_registers(set: &mut RegSet) {
    set.extend(
        (REG_RDI..=REG_RIP).chain(REG_SEG_GS_BASE..=REG_BUF_LAST).chain([REG_MXCSR, REG_X87]),
    );
    set.extend((REG_XMM0..=REG_LastSupportedXmm()).map(widest_vector));
    set.extend((REG_K0..=REG_K7).filter(|_| PIN_SupportsProcessorState(PROCESSOR_STATE_ZMM)));
}
