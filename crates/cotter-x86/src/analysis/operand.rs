//! The operands of a routine's instruction: what they hold, and where they move to.

use std::mem::offset_of;
use std::ops::Range;

use iced_x86::{Instruction, OpKind, Register};

use super::explore::Explorer;
use super::fold::truncated;
use super::ir::{ANCHOR, Op, POINTER, Source, Variable};
use super::value::{Value, frame_word};
use super::{CONTEXT_GPRS, Obstacle, Place};
use crate::Gpr;
use crate::register::is_high_byte;
use crate::slots::{FRAME_BELOW, Slots};

/// How far from the anchor an address may be.
const ANCHOR_REACH: u64 = 1 << 30;
/// An anchor has none of these bits, so that the routines of one tool mostly have the same.
const ANCHOR_GRID: u64 = (1 << 28) - 1;

/// The words of the frame that `size` bytes at `offset` touch.
pub(super) fn frame_words(offset: i32, size: usize) -> Result<Range<usize>, Obstacle> {
    let last = offset.checked_add(size.max(1) as i32 - 1).and_then(frame_word);
    frame_word(offset).zip(last).map(|(first, last)| first..last + 1).ok_or(Obstacle::Address)
}

pub(super) fn operand_size(raw: &Instruction, index: u32) -> usize {
    match raw.op_kind(index) {
        OpKind::Register => raw.op_register(index).size(),
        _ => raw.memory_size().size(),
    }
}

/// The part of a word that `size` bytes at its byte `start` hold.
fn part(word: Value, start: usize, size: usize) -> Value {
    match word {
        _ if size == 8 => word,
        Value::Constant(value) => Value::Constant(truncated(value >> (8 * start), size)),
        Value::State(_) | Value::Junk => Value::Unknown,
        _ if word.is_virtual() => Value::Tainted,
        _ => word,
    }
}

/// What a word holds once a part of it has been set to a constant, if that is known.
pub(super) fn with_part(word: Value, start: usize, size: usize, value: u64) -> Option<u64> {
    let old = if size == 8 || word == Value::Junk { 0 } else { word.constant()? };
    Some(old & !(truncated(u64::MAX, size) << (8 * start)) | truncated(value, size) << (8 * start))
}

pub(super) fn set_slot(raw: &mut Instruction, offset: usize) {
    raw.set_segment_prefix(Register::GS);
    raw.set_memory_base(Register::EIP);
    raw.set_memory_index(Register::None);
    raw.set_memory_index_scale(1);
    raw.set_memory_displ_size(4);
    raw.set_memory_displacement64(offset as u64);
}

fn set_displacement(raw: &mut Instruction, displacement: i64) {
    raw.set_memory_displacement64(displacement as u64);
    raw.set_memory_displ_size(if i8::try_from(displacement).is_ok() { 1 } else { 8 });
}

impl Explorer<'_> {
    fn register(&self, register: Register) -> Value {
        match Gpr::containing(register) {
            Some(gpr) => part(self.state[gpr], is_high_byte(register).into(), register.size()),
            None if register == Register::None => Value::Constant(0),
            None => Value::Unknown,
        }
    }

    /// The memory operand's address within its segment.
    pub fn address(&self, raw: &Instruction) -> Value {
        let (base, index) = (raw.memory_base(), raw.memory_index());
        let displacement = raw.memory_displacement64() as i64;
        if base == Register::RIP {
            return Value::Constant(displacement as u64);
        }
        let (base_value, index_value) = (self.register(base), self.register(index));
        let scaled = |index: u64| {
            (index as i64).wrapping_mul(raw.memory_index_scale().into()).wrapping_add(displacement)
        };
        let sum = match (base_value, index_value) {
            _ if base.is_gpr32() || index.is_gpr32() || base == Register::EIP => None,
            (_, Value::Constant(index)) => base_value.plus(scaled(index)),
            (Value::Constant(base), _) if raw.memory_index_scale() == 1 => {
                index_value.plus(scaled(base))
            }
            _ => None,
        };
        sum.unwrap_or(if base_value.is_virtual() || index_value.is_virtual() {
            Value::Tainted
        } else {
            Value::Unknown
        })
    }

    /// As [`Self::address`], but unknown in another segment.
    pub fn flat_address(&self, raw: &Instruction) -> Value {
        match self.address(raw) {
            address if !matches!(raw.segment_prefix(), Register::FS | Register::GS) => address,
            address if address.is_virtual() => Value::Tainted,
            _ => Value::Unknown,
        }
    }

    pub fn operand(&self, raw: &Instruction, index: u32) -> Value {
        let size = raw.memory_size().size();
        match raw.op_kind(index) {
            OpKind::Register => self.register(raw.op_register(index)),
            OpKind::Memory => match self.flat_address(raw) {
                Value::Stack(offset) => self.read_frame(offset, size),
                Value::Constant(address) if size <= 8 => {
                    self.read_constant(address, size).map_or(Value::Unknown, Value::Constant)
                }
                _ => Value::Unknown,
            },
            _ => raw.try_immediate(index).map_or(Value::Unknown, Value::Constant),
        }
    }

    pub fn read_frame(&self, offset: i32, size: usize) -> Value {
        match frame_words(offset, size) {
            Ok(words) if words.len() == 1 => {
                part(self.state.word(words.start), offset.rem_euclid(8) as usize, size)
            }
            Ok(mut words) => {
                if words.any(|it| self.state.word(it).is_virtual()) {
                    Value::Tainted
                } else {
                    Value::Unknown
                }
            }
            Err(_) => Value::Unknown,
        }
    }

    fn read_constant(&self, address: u64, size: usize) -> Option<u64> {
        let mut bytes = [0; 8];
        let start = address.wrapping_sub(self.environment.as_ptr() as u64) as usize;
        if start < size_of_val(self.environment) {
            for (byte, at) in bytes[..size].iter_mut().zip(start..) {
                *byte = self.environment.get(at / 16)?.to_le_bytes()[at % 16];
            }
        } else if size == 0 || !self.host.read_constant(address, &mut bytes[..size]) {
            return None;
        }
        Some(u64::from_le_bytes(bytes))
    }

    /// Points the memory operand at where its data is while the code is inlined. Returns the
    /// variable that must replace its base register, and the place if that is an ordinary one.
    pub fn move_operand(
        &mut self,
        raw: &mut Instruction,
        is_written: bool,
    ) -> Result<(Option<Variable>, Option<Place>), Obstacle> {
        let size = raw.memory_size().size();
        let address = self.address(raw);
        let is_small = |address: u64| i32::try_from(address as i64).is_ok();
        match (raw.segment_prefix(), address) {
            (Register::GS, Value::Constant(offset)) if offset < 1 << 31 => {
                set_slot(raw, offset as usize);
                return Ok((None, Some(Place::Slot(offset as usize))));
            }
            (Register::GS, Value::Unknown) => {}
            (Register::FS, Value::Constant(offset)) if is_small(offset) => {
                self.ops.push(Op::Set(POINTER, Source::Slot(offset_of!(Slots, host_fs_base), 0)));
                return Ok((Some(rebase(raw, POINTER, offset as i64)), None));
            }
            (Register::FS, Value::Unknown)
                if raw.memory_index() == Register::None && raw.memory_base().is_gpr64() =>
            {
                self.ops.push(Op::Set(POINTER, Source::Slot(offset_of!(Slots, host_fs_base), 0)));
                raw.set_segment_prefix(Register::None);
                raw.set_memory_index(raw.memory_base());
                raw.set_memory_base(Register::RSP);
                return Ok((Some(POINTER), None));
            }
            (Register::FS | Register::GS, _) => return Err(Obstacle::Instruction),
            (_, Value::Tainted) => return Err(Obstacle::Address),
            (_, Value::Stack(offset)) => {
                frame_words(offset, size)?;
                set_slot(raw, offset_of!(Slots, frame) + 8 + (offset + FRAME_BELOW) as usize);
            }
            (_, Value::Context(offset)) => {
                set_slot(raw, self.context_slot(offset, size, is_written)?)
            }
            (_, Value::Constant(address)) => {
                let (variable, origin) = self.pointer_near(address);
                return Ok((
                    Some(rebase(raw, variable, address.wrapping_sub(origin) as i64)),
                    Some(Place::Host(address)),
                ));
            }
            (_, Value::State(offset)) if let Some(slot) = self.state_slot(offset.into()) => {
                set_slot(raw, slot);
                return Ok((None, Some(Place::Slot(slot))));
            }
            _ if raw.memory_base() == Register::EIP => return Err(Obstacle::Instruction),
            _ if self.fold_state_base(raw).is_some() => {}
            _ if self.fold_small_constant(raw).is_some() => {}
            _ => return Ok((self.fold_constant_base(raw), None)),
        }
        Ok((None, None))
    }

    /// The offset from the GS base of a place in the tool's state, if a displacement can hold it.
    fn state_slot(&self, offset: i64) -> Option<usize> {
        let slot = self.host.state_offset().checked_add_signed(offset as isize)?;
        (slot < 1 << 31).then_some(slot)
    }

    /// Frees the register that points into the tool's state, where another indexes it.
    fn fold_state_base(&self, raw: &mut Instruction) -> Option<()> {
        let (base, index, scale) =
            (raw.memory_base(), raw.memory_index(), raw.memory_index_scale());
        let (offset, other) = match (self.register(base), self.register(index)) {
            (Value::State(offset), _) if index.is_gpr64() => (offset, index),
            (_, Value::State(offset)) if base.is_gpr64() && scale == 1 => (offset, base),
            _ => return None,
        };
        let slot = self.state_slot(i64::from(offset) + raw.memory_displacement64() as i64)?;
        raw.set_segment_prefix(Register::GS);
        raw.set_memory_base(if scale == 1 { other } else { Register::None });
        raw.set_memory_index(if scale == 1 { Register::None } else { other });
        raw.set_memory_displacement64(slot as u64);
        raw.set_memory_displ_size(8);
        Some(())
    }

    /// Frees one of an address's two registers, if the displacement can take its constant.
    pub fn fold_small_constant(&self, raw: &mut Instruction) -> Option<()> {
        let (base, index, scale) =
            (raw.memory_base(), raw.memory_index(), raw.memory_index_scale());
        let (constant, other) = match (self.register(base), self.register(index)) {
            _ if !base.is_gpr64() || !index.is_gpr64() => return None,
            (Value::Unknown, Value::Constant(index)) => (index.wrapping_mul(scale.into()), base),
            (Value::Constant(base), Value::Unknown) if scale == 1 => (base, index),
            _ => return None,
        };
        let sum = i32::try_from(constant.wrapping_add(raw.memory_displacement64()) as i64).ok()?;
        raw.set_memory_base(other);
        raw.set_memory_index(Register::None);
        raw.set_memory_index_scale(1);
        set_displacement(raw, sum.into());
        Some(())
    }

    /// Frees the register of a table's address in a `lea`. The constant may be no address at all, so
    /// it must not become the anchor.
    pub fn fold_element_address(&mut self, raw: &mut Instruction) -> Option<Variable> {
        let is_wide = raw.op0_register().is_gpr64() && self.address(raw) == Value::Unknown;
        self.anchor.filter(|_| is_wide).and_then(|_| self.fold_constant_base(raw))
    }

    /// Frees the register of a table's address, when the anchor is near.
    fn fold_constant_base(&mut self, raw: &mut Instruction) -> Option<Variable> {
        if raw.memory_index_scale() == 1
            && raw.memory_base().is_gpr64()
            && raw.memory_index().is_gpr64()
            && self.register(raw.memory_index()).constant().is_some()
        {
            let base = raw.memory_base();
            raw.set_memory_base(raw.memory_index());
            raw.set_memory_index(base);
            raw.set_memory_displ_size(raw.memory_displ_size().max(1));
        }
        let base =
            self.register(raw.memory_base()).constant().filter(|_| raw.memory_base().is_gpr64())?;
        let table = base.wrapping_add(raw.memory_displacement64());
        let anchor = *self.anchor.get_or_insert(table & !ANCHOR_GRID);
        (anchor.abs_diff(table) < ANCHOR_REACH).then(|| {
            raw.set_memory_base(Register::RSP);
            set_displacement(raw, table.wrapping_sub(anchor) as i64);
            ANCHOR
        })
    }

    /// A variable that points near `address`, and its value.
    fn pointer_near(&mut self, address: u64) -> (Variable, u64) {
        let anchor = *self.anchor.get_or_insert(address & !ANCHOR_GRID);
        if anchor.abs_diff(address) < ANCHOR_REACH {
            return (ANCHOR, anchor);
        }
        self.ops.push(Op::Set(POINTER, Source::Constant(address)));
        (POINTER, address)
    }

    /// While code is inlined, the context's registers are their spill slots.
    fn context_slot(
        &mut self,
        offset: i32,
        size: usize,
        is_written: bool,
    ) -> Result<usize, Obstacle> {
        let offset = (offset as usize).wrapping_sub(CONTEXT_GPRS);
        let (word, start) = (offset / 8, offset % 8);
        match Gpr::ALL.get(word) {
            _ if start + size > 8 => Err(Obstacle::Context),
            Some(Gpr::Rsp) | None if is_written => Err(Obstacle::Context),
            Some(&register) => {
                let set = if is_written {
                    &mut self.needs.guest_writes
                } else {
                    &mut self.needs.guest_reads
                };
                *set = set.with(register);
                Ok(offset_of!(Slots, spills) + offset)
            }
            None if word == Gpr::ALL.len() => {
                self.needs.guest_rip = true;
                Ok(offset_of!(Slots, rip) + start)
            }
            None => Err(Obstacle::Context),
        }
    }
}

/// RSP, which is never a variable, marks the place of the new base.
fn rebase(raw: &mut Instruction, variable: Variable, displacement: i64) -> Variable {
    if !super::host::is_guarded(raw) {
        raw.set_segment_prefix(Register::None);
    }
    raw.set_memory_base(Register::RSP);
    raw.set_memory_index(Register::None);
    raw.set_memory_index_scale(1);
    set_displacement(raw, displacement);
    variable
}
