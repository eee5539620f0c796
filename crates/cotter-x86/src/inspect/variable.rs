//! Accesses whose extent depends on the registers: masks, gathers, scatters and XSAVE.

use iced_x86::{Mnemonic as M, Register};

use super::{Address, Displaced, MemoryKind, MemoryOperand};
use crate::asm::{Mem, Segment};
use crate::{Gpr, Instruction};

/// The x87 and SSE part of an XSAVE area, and its header.
pub(super) const LEGACY_SAVE_AREA: usize = 576;
const SAVE_HEADER: u64 = 512;
const COMPACTED: u64 = 1 << 63;

/// The state of a thread just before an instruction.
pub trait Machine {
    /// A general-purpose register.
    fn gpr(&self, register: Gpr) -> u64;
    /// A vector register, at its widest.
    fn vector(&self, number: usize) -> [u8; 64];
    /// An MMX register.
    fn mmx(&self, number: usize) -> u64;
    /// An AVX-512 mask.
    fn mask(&self, number: usize) -> u64;
    /// The FS base, and the GS base.
    fn segment_bases(&self) -> [u64; 2];
    /// The word at an address, if it can be read.
    fn word_at(&self, address: u64) -> Option<u64>;
    /// XCR0.
    fn enabled_components(&self) -> u64;
    /// What CPUID says of an XSAVE component: its size, its offset and its attributes.
    fn component(&self, number: u32) -> [u32; 3];
}

/// One part of a memory operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element {
    /// Its lowest address.
    pub address: u64,
    /// Its size in bytes.
    pub size: usize,
    /// Whether the mask lets the instruction touch it.
    pub is_active: bool,
}

pub(super) fn has_vector_mask(mnemonic: M) -> bool {
    use M::*;
    matches!(
        mnemonic,
        Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq | Maskmovq | Maskmovdqu | Vmaskmovdqu
    )
}

/// The vector's element `index`, of `size` bytes, sign-extended.
fn lane(vector: &[u8; 64], index: usize, size: usize) -> i64 {
    let mut bytes = [0; 8];
    bytes[8 - size..].copy_from_slice(&vector[index * size..][..size]);
    i64::from_le_bytes(bytes) >> (64 - 8 * size)
}

impl Address {
    /// Its value for `machine`.
    pub fn evaluate(&self, machine: &dyn Machine) -> u64 {
        let Mem { segment, base, index, displacement, narrow, relative } = self.form;
        let scaled =
            index.map_or(0, |(index, scale)| machine.gpr(index).wrapping_mul(scale.into()));
        let sum = base
            .map_or(0, |base| machine.gpr(base))
            .wrapping_add(scaled)
            .wrapping_add_signed(displacement.into());
        let offset = relative.unwrap_or(sum).wrapping_add_signed(match self.displaced {
            None => 0,
            Some(Displaced::ByLowByte) => (machine.gpr(Gpr::Rax) as u8).into(),
            Some(Displaced::ByBitNumber(register, size)) => {
                let unused = 64 - 8 * u32::from(size);
                ((machine.gpr(register) << unused) as i64 >> unused >> 3) & -i64::from(size)
            }
        });
        let [fs, gs] = machine.segment_bases();
        let base = match segment {
            Segment::Flat => 0,
            Segment::Fs => fs,
            Segment::Gs => gs,
        };
        let mask = if self.is_short {
            u16::MAX.into()
        } else if narrow {
            u32::MAX.into()
        } else {
            u64::MAX
        };
        self.architecture.truncate(base.wrapping_add(offset & mask))
    }
}

impl Instruction {
    /// The parts of one of its memory operands.
    pub fn elements(&self, operand: &MemoryOperand, machine: &dyn Machine) -> Vec<Element> {
        let address = operand.address.evaluate(machine);
        let whole = |size| vec![Element { address, size, is_active: true }];
        match operand.kind {
            MemoryKind::Plain | MemoryKind::Hint => whole(operand.size),
            MemoryKind::SaveArea => whole(self.save_area_size(address, machine)),
            MemoryKind::Masked => self.masked_elements(operand, address, machine),
            MemoryKind::Scattered => self.scattered_elements(operand, address, machine),
        }
    }

    /// The AVX-512 mask and the size of an element, if each bit of that mask alone decides whether
    /// one element of the operand is touched.
    pub fn element_mask(&self, operand: &MemoryOperand) -> Option<(u8, usize)> {
        let raw = &self.raw;
        let is_direct = operand.kind == MemoryKind::Masked
            && raw.has_op_mask()
            && !is_packing(raw.mnemonic())
            && masks_memory(raw);
        is_direct.then(|| (raw.op_mask().number() as u8, self.element_size(operand)))
    }

    fn element_size(&self, operand: &MemoryOperand) -> usize {
        self.raw.memory_size().element_size().min(operand.size)
    }

    /// A bit for each element of `size` bytes, from an AVX-512 mask or the signs in `register`.
    fn active_elements(&self, register: Register, size: usize, machine: &dyn Machine) -> u64 {
        if self.raw.has_op_mask() {
            return machine.mask(self.raw.op_mask().number());
        }
        let mut vector = [0; 64];
        match register.is_mm() {
            true => vector[..8].copy_from_slice(&machine.mmx(register.number()).to_le_bytes()),
            false => vector = machine.vector(register.number()),
        }
        (0..register.size() / size)
            .map(|index| u64::from(lane(&vector, index, size) < 0) << index)
            .sum()
    }

    fn masked_elements(
        &self,
        operand: &MemoryOperand,
        address: u64,
        machine: &dyn Machine,
    ) -> Vec<Element> {
        use M::*;
        let raw = &self.raw;
        let is_bytewise = matches!(raw.mnemonic(), Maskmovq | Maskmovdqu | Vmaskmovdqu);
        let size = if is_bytewise { 1 } else { self.element_size(operand) };
        let count = operand.size / size;
        let mut active =
            self.active_elements(raw.op_register(if is_bytewise { 2 } else { 1 }), size, machine);
        let first = |count: u32| u64::MAX.checked_shr(64 - count).unwrap_or(0);
        if is_packing(raw.mnemonic()) {
            active = first((active & first(count as u32)).count_ones());
        } else if raw.has_op_mask() && !masks_memory(raw) {
            // Shuffles and their kin read the whole operand, whatever the mask.
            active = u64::MAX;
        }
        let element = |index| Element {
            address: address.wrapping_add((index * size) as u64),
            size,
            is_active: active >> index & 1 != 0,
        };
        (0..count).map(element).collect()
    }

    fn scattered_elements(
        &self,
        operand: &MemoryOperand,
        base: u64,
        machine: &dyn Machine,
    ) -> Vec<Element> {
        let (raw, size) = (&self.raw, operand.size);
        let index_size = if raw.is_vsib64() { 8 } else { 4 };
        let data = if operand.is_written { raw.op1_register() } else { raw.op0_register() };
        let count = (raw.memory_index().size() / index_size).min(data.size().max(16) / size);
        let indices = machine.vector(raw.memory_index().number());
        let active = self.active_elements(raw.op2_register(), size, machine);
        let element = |index| {
            let offset =
                lane(&indices, index, index_size).wrapping_mul(raw.memory_index_scale().into());
            let address = base.wrapping_add_signed(offset);
            let address = if operand.address.form.narrow { address as u32 as u64 } else { address };
            Element { address, size, is_active: active >> index & 1 != 0 }
        };
        (0..count).map(element).collect()
    }

    /// For `xsavec` and `xsaveopt`, which skip what is unused, this is an upper bound.
    fn save_area_size(&self, address: u64, machine: &dyn Machine) -> usize {
        let asked = machine.gpr(Gpr::Rdx) << 32 | u64::from(machine.gpr(Gpr::Rax) as u32);
        let requested = asked & machine.enabled_components();
        let header =
            |offset| machine.word_at(address.wrapping_add(SAVE_HEADER + offset)).unwrap_or(0);
        let (touched, layout) = match self.raw.mnemonic() {
            M::Xrstor | M::Xrstor64 => (requested & header(0), header(8)),
            M::Xsavec | M::Xsavec64 => (requested, requested | COMPACTED),
            _ => (requested, 0),
        };
        let (mut end, mut packed_end) = (LEGACY_SAVE_AREA as u32, LEGACY_SAVE_AREA as u32);
        for number in (2..63)
            .filter(|number| ((touched | layout) & machine.enabled_components()) >> number & 1 != 0)
        {
            let [size, offset, attributes] = machine.component(number);
            packed_end =
                packed_end.next_multiple_of(if attributes & 2 != 0 { 64 } else { 1 }) + size;
            if touched >> number & 1 != 0 {
                end = end.max(if layout & COMPACTED != 0 { packed_end } else { offset + size });
            }
        }
        end as usize
    }
}

/// Whether each bit of its mask governs one element in memory.
fn masks_memory(raw: &iced_x86::Instruction) -> bool {
    const LANEWISE: &str = "Vmovu Vmova Vmovdq Vmovss Vmovsd Vadd Vsub Vmul Vdiv Vmin Vmax Vand Vor \
        Vxor Vsqrt Vfm Vfnm Vcmp Vblendm Vpadd Vpsub Vpand Vpor Vpxor Vpmin Vpmax Vpcmp Vptest Vpabs \
        Vpavg Vpmull Vpmulh Vpternlog Vpblendm Vpmovsx Vpmovzx Vpopcnt Vplzcnt Vpsllv Vpsrlv Vpsrav";
    let name = format!("{:?}", raw.mnemonic());
    let is_lanewise = name == "Vmovsh" || LANEWISE.split(' ').any(|start| name.starts_with(start));
    raw.op0_kind() == iced_x86::OpKind::Memory || (is_lanewise && !raw.is_broadcast())
}

fn is_packing(mnemonic: M) -> bool {
    use M::*;
    matches!(
        mnemonic,
        Vcompressps
            | Vcompresspd
            | Vpcompressb
            | Vpcompressw
            | Vpcompressd
            | Vpcompressq
            | Vexpandps
            | Vexpandpd
            | Vpexpandb
            | Vpexpandw
            | Vpexpandd
            | Vpexpandq
    )
}
