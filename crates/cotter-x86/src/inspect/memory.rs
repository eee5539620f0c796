//! The memory that an instruction touches, by Pin's rules.

use std::cell::RefCell;

use iced_x86::{
    InstructionInfoFactory, InstructionInfoOptions, Mnemonic as M, OpAccess, OpKind, Register,
    UsedMemory,
};

use crate::asm::{Mem, Segment};
use crate::effects::{Effects, is_read, is_write};
use crate::{Architecture, Gpr, Instruction};

const CACHE_LINE: usize = 64;

thread_local!(static FACTS: RefCell<InstructionInfoFactory> = RefCell::new(InstructionInfoFactory::new()));

/// What a register adds to an address, beyond base and index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Displaced {
    /// `xlat` adds AL.
    ByLowByte,
    /// `bt` and its kin add the word, of this many bytes, that the bit number lies in.
    ByBitNumber(Gpr, u8),
}

/// How to work out an address from the registers just before an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub(crate) form: Mem,
    pub(crate) displaced: Option<Displaced>,
    /// In 32-bit code the sum with the segment's base wraps too.
    pub(crate) architecture: Architecture,
    /// Whether the address within the segment wraps at 16 bits.
    pub(crate) is_short: bool,
}

impl Address {
    /// The address, if no register affects it.
    pub fn constant(&self) -> Option<u64> {
        self.form
            .relative
            .filter(|_| self.form.segment == Segment::Flat && self.displaced.is_none())
    }

    fn is_plain(&self) -> bool {
        self.form.segment == Segment::Flat && !self.form.narrow && self.displaced.is_none()
    }

    /// The address that is `distance` above this, if an instruction could name that.
    pub fn plus(mut self, distance: i32) -> Option<Self> {
        match &mut self.form.relative {
            Some(address) => *address = address.wrapping_add_signed(distance.into()),
            None => self.form.displacement = self.form.displacement.checked_add(distance)?,
        }
        (distance == 0 || self.is_plain()).then_some(self)
    }

    /// How far above this `other` lies, if that is the same whatever the registers hold.
    pub fn distance_to(&self, other: &Self) -> Option<i64> {
        let (from, to) = (self.form, other.form);
        match (from.relative, to.relative) {
            _ if !self.is_plain() || !other.is_plain() => None,
            (Some(from), Some(to)) => Some(to.wrapping_sub(from) as i64),
            (None, None) if (from.base, from.index) == (to.base, to.index) => {
                Some(i64::from(to.displacement) - i64::from(from.displacement))
            }
            _ => None,
        }
    }

    /// How to work out the same address once `instruction` has run. That is known if it leaves the
    /// registers in the address alone, or only pushes or pops.
    pub fn after(mut self, instruction: &Instruction) -> Option<Self> {
        let raw = &instruction.raw;
        let mut written = FACTS.with_borrow_mut(|facts| Effects::of(raw, facts)).writes;
        if matches!(raw.mnemonic(), M::Push | M::Pop)
            && Gpr::containing(raw.op0_register()) != Some(Gpr::Rsp)
        {
            written = written.without(Gpr::Rsp);
            if self.form.base == Some(Gpr::Rsp) {
                let moved = raw.stack_pointer_increment();
                self.form.displacement = self.form.displacement.checked_sub(moved)?;
            }
        }
        let mut registers = self.form.base.into_iter().chain(self.form.index.map(|it| it.0));
        let is_kept = !instruction.is_system_call() && registers.all(|it| !written.contains(it));
        (self.is_plain() && is_kept).then_some(self)
    }
}

/// How an operand uses its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// One run of bytes, of a fixed size.
    Plain,
    /// One run, of which a mask may leave parts untouched. For a masked shuffle, conversion or
    /// broadcast, all parts count as touched.
    Masked,
    /// A prefetch or a flush of a cache line. It counts as a read of 64 bytes.
    Hint,
    /// A gather or a scatter: its size is that of one element, and each has its own address.
    Scattered,
    /// The area of `xsave` or `xrstor`, whose size depends on the registers.
    SaveArea,
}

/// A place in memory that an instruction reads, writes or both.
#[derive(Clone, Copy, Debug)]
pub struct MemoryOperand {
    pub(crate) address: Address,
    pub(crate) size: usize,
    pub(crate) kind: MemoryKind,
    pub(crate) is_read: bool,
    pub(crate) is_written: bool,
    /// It is the one that the ModRM byte or an absolute address names.
    pub(crate) is_explicit: bool,
}

impl MemoryOperand {
    /// Its lowest address. For a [`MemoryKind::Scattered`] one, the address that the indices add to.
    pub fn address(&self) -> Address {
        self.address
    }

    /// Its size in bytes: that of one iteration for a REP instruction, and the least possible for a
    /// [`MemoryKind::SaveArea`].
    pub fn size(&self) -> usize {
        self.size
    }

    /// How it is used.
    pub fn kind(&self) -> MemoryKind {
        self.kind
    }

    /// Whether the instruction may read it.
    pub fn is_read(&self) -> bool {
        self.is_read
    }

    /// Whether the instruction may write it.
    pub fn is_written(&self) -> bool {
        self.is_written
    }

    /// Whether its base register is RSP or RBP.
    pub fn is_stack(&self) -> bool {
        matches!(self.address.form.base, Some(Gpr::Rsp | Gpr::Rbp))
    }
}

fn segment_of(register: Register) -> Segment {
    match register {
        Register::FS => Segment::Fs,
        Register::GS => Segment::Gs,
        _ => Segment::Flat,
    }
}

impl Instruction {
    /// The address that its explicit memory operand names, even if it is a `lea` or a `nop`.
    pub fn explicit_address(&self) -> Option<Address> {
        let raw = &self.raw;
        let mut form = self.has_operand(OpKind::Memory).then(|| self.address_in_segment())?;
        if raw.mnemonic() != M::Lea {
            form.segment = segment_of(raw.segment_prefix());
        }
        if raw.mnemonic() == M::Pop && form.base == Some(Gpr::Rsp) {
            form.displacement = form.displacement.wrapping_add(raw.stack_pointer_increment());
        }
        let displaced = match raw.mnemonic() {
            M::Xlatb => {
                form.index = None;
                Some(Displaced::ByLowByte)
            }
            M::Bt | M::Bts | M::Btr | M::Btc => Gpr::containing(raw.op1_register())
                .map(|it| Displaced::ByBitNumber(it, raw.op1_register().size() as u8)),
            _ => None,
        };
        let is_short = crate::ia32::has_16_bit_address(raw);
        Some(Address { form, displaced, architecture: self.architecture(), is_short })
    }

    fn implicit_address(&self, form: Mem) -> Address {
        Address { form, displaced: None, architecture: self.architecture(), is_short: false }
    }

    /// The memory that it touches, reads before writes. A read and write of one place is one operand.
    pub fn memory_operands(&self) -> Vec<MemoryOperand> {
        let mnemonic = self.raw.mnemonic();
        let line = |address, kind, is_read, is_explicit| {
            vec![MemoryOperand {
                address,
                size: CACHE_LINE,
                kind,
                is_read,
                is_written: !is_read,
                is_explicit,
            }]
        };
        if let Some(address) = self.explicit_address().filter(|_| is_hint(mnemonic)) {
            return line(address, MemoryKind::Hint, true, true);
        } else if mnemonic == M::Clzero {
            return line(
                self.implicit_address(Mem::at(Gpr::Rax, 0)),
                MemoryKind::Plain,
                false,
                false,
            );
        }
        let mut operands: Vec<MemoryOperand> = Vec::new();
        FACTS.with_borrow_mut(|facts| {
            let used = facts
                .info_options(&self.raw, InstructionInfoOptions::NO_REGISTER_USAGE)
                .used_memory();
            let mut explicit = self.explicit_address();
            for used in used.iter().filter(|it| it.access() != OpAccess::NoMemAccess) {
                let operand = self.describe(used, explicit.take_if(|_| self.is_explicit(used)));
                match operands.last_mut() {
                    Some(last) if last.is_next_to(&operand) => {
                        let lowest =
                            last.address.form.displacement.min(operand.address.form.displacement);
                        (last.address.form.displacement, last.size) =
                            (lowest, last.size + operand.size);
                    }
                    _ => operands.push(operand),
                }
            }
        });
        operands
            .sort_by_key(|operand| (!operand.is_read, operand.address.form.base != Some(Gpr::Rsi)));
        operands
    }

    fn is_explicit(&self, used: &UsedMemory) -> bool {
        let mut indices = 0..self.raw.op_count();
        let is_stack_effect = self.raw.is_stack_instruction()
            && match self.raw.mnemonic() {
                M::Pop => is_read(used.access()),
                _ => is_write(used.access()),
            };
        let is_destination_register =
            matches!(self.raw.mnemonic(), M::Movdir64b | M::Enqcmd) && is_write(used.access());
        indices.any(|index| self.raw.op_kind(index) == OpKind::Memory)
            && !is_stack_effect
            && !is_destination_register
    }

    fn describe(&self, used: &UsedMemory, explicit: Option<Address>) -> MemoryOperand {
        let raw = &self.raw;
        let implicit = || {
            let base = Gpr::containing(used.base());
            let (segment, narrow) = (segment_of(used.segment()), used.base().is_gpr32());
            let form = Mem {
                segment,
                base,
                displacement: used.displacement() as i32,
                narrow,
                ..Mem::default()
            };
            self.implicit_address(form)
        };
        let kind = match raw.mnemonic() {
            M::Xsave
            | M::Xsave64
            | M::Xsavec
            | M::Xsavec64
            | M::Xsaveopt
            | M::Xsaveopt64
            | M::Xrstor
            | M::Xrstor64 => MemoryKind::SaveArea,
            _ if raw.is_vsib() => MemoryKind::Scattered,
            _ if raw.has_op_mask() || super::variable::has_vector_mask(raw.mnemonic()) => {
                MemoryKind::Masked
            }
            _ => MemoryKind::Plain,
        };
        let size = match kind {
            MemoryKind::SaveArea => super::variable::LEGACY_SAVE_AREA,
            _ if raw.is_string_instruction() => raw.memory_size().size(),
            _ => used.memory_size().size(),
        };
        MemoryOperand {
            address: explicit.unwrap_or_else(implicit),
            size,
            kind,
            is_read: is_read(used.access()),
            is_written: is_write(used.access()),
            is_explicit: explicit.is_some(),
        }
    }
}

impl MemoryOperand {
    /// Whether the two are neighbouring words that one instruction pushes or pops.
    fn is_next_to(&self, other: &Self) -> bool {
        let (a, b) = (self.address.form, other.address.form);
        !self.is_explicit
            && !other.is_explicit
            && (a.base, self.is_read, self.is_written) == (b.base, other.is_read, other.is_written)
            && (a.displacement + self.size as i32 == b.displacement
                || b.displacement + other.size as i32 == a.displacement)
    }
}

fn is_hint(mnemonic: M) -> bool {
    use M::*;
    matches!(
        mnemonic,
        Prefetch
            | Prefetchnta
            | Prefetcht0
            | Prefetcht1
            | Prefetcht2
            | Prefetchw
            | Prefetchwt1
            | Prefetchit0
            | Prefetchit1
            | Clflush
            | Clflushopt
            | Clwb
            | Cldemote
    )
}

#[cfg(test)]
mod tests {
    use iced_x86::code_asm::*;

    use crate::{Vendor, sweep};

    #[test]
    fn distances_are_known_until_a_register_changes() {
        let mut a = CodeAssembler::new(64).unwrap();
        let code = [
            a.push(rbx),
            a.push(rbp),
            a.mov(rax, qword_ptr(rsp + 24)),
            a.pop(rsp),
            a.mov(rcx, qword_ptr(rsp)),
            a.mov(rdx, qword_ptr(rcx + rax * 2 + 4)),
            a.mov(rax, qword_ptr(rcx + rax * 2 - 4)),
            a.mov(rdx, qword_ptr(rcx + rax * 2)),
            a.mov(rdx, qword_ptr(rcx + rax * 2).fs()),
        ];
        code.into_iter().for_each(Result::unwrap);
        let bytes = a.assemble(0).unwrap();
        let instructions: Vec<_> = sweep(0, &bytes, Vendor::Amd).collect();
        let distances = instructions.windows(2).map(|pair| {
            let [first, second] = [0, 1].map(|it| pair[it].memory_operands()[0].address());
            first.after(&pair[0])?.distance_to(&second)
        });
        let expected = [Some(-8), Some(24), Some(-24), None, None, Some(-8), None, None];
        assert_eq!(distances.collect::<Vec<_>>(), expected);
    }
}
