//! What an instruction does to registers and flags, for deciding what must be kept.

use iced_x86::{InstructionInfoFactory, Mnemonic as M, OpAccess, OpKind, RflagsBits};

use crate::{Gpr, GprSet};

/// The flags that arithmetic sets, in iced's numbering.
pub(crate) const ARITHMETIC_FLAGS: u32 = RflagsBits::OF
    | RflagsBits::SF
    | RflagsBits::ZF
    | RflagsBits::AF
    | RflagsBits::CF
    | RflagsBits::PF;

#[derive(Clone, Copy, Default)]
pub(crate) struct Effects {
    /// With those that it writes only in part, or only sometimes.
    pub reads: GprSet,
    pub writes: GprSet,
    /// Likewise.
    pub reads_flags: u32,
    pub writes_flags: u32,
    pub writes_memory: bool,
}

pub(crate) fn is_write(access: OpAccess) -> bool {
    !matches!(access, OpAccess::None | OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess)
}

pub(crate) fn is_read(access: OpAccess) -> bool {
    matches!(
        access,
        OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite
    )
}

pub(crate) fn is_shift(mnemonic: M) -> bool {
    matches!(
        mnemonic,
        M::Shl | M::Sal | M::Shr | M::Sar | M::Rol | M::Ror | M::Rcl | M::Rcr | M::Shld | M::Shrd
    )
}

/// Whether every arithmetic flag gets a value that owes nothing to its old one. A flag that the
/// manual leaves undefined may keep its old value, except for AF after a logical operation.
pub(crate) fn sets_all_flags(raw: &iced_x86::Instruction) -> bool {
    matches!(raw.mnemonic(), M::Add | M::Sub | M::Cmp | M::Test | M::And | M::Or | M::Xor | M::Neg)
}

impl Effects {
    pub fn of(raw: &iced_x86::Instruction, facts: &mut InstructionInfoFactory) -> Self {
        let info = facts.info(raw);
        let mut effects = Self {
            reads_flags: raw.rflags_read() & ARITHMETIC_FLAGS,
            writes_flags: raw.rflags_modified() & ARITHMETIC_FLAGS,
            writes_memory: raw.mnemonic() == M::Clzero
                || info.used_memory().iter().any(|it| is_write(it.access())),
            ..Self::default()
        };
        // With a zero source, these leave their destination as it was.
        let may_keep_target =
            matches!(raw.mnemonic(), M::Bsf | M::Bsr | M::Tzcnt | M::Lzcnt | M::Rdsspd | M::Rdsspq);
        for used in info.used_registers() {
            let Some(register) = Gpr::containing(used.register()) else { continue };
            if is_write(used.access()) {
                effects.writes = effects.writes.with(register);
            }
            if used.access() != OpAccess::Write || used.register().size() < 4 || may_keep_target {
                effects.reads = effects.reads.with(register);
            }
        }
        // A count of zero leaves the flags alone.
        let has_count_register = raw.op_kinds().last() == Some(OpKind::Register);
        if (is_shift(raw.mnemonic()) && has_count_register)
            || raw.has_rep_prefix()
            || raw.has_repne_prefix()
        {
            effects.reads_flags |= effects.writes_flags;
        }
        effects
    }

    /// The registers that it overwrites whole, without reading them.
    pub fn kills(&self) -> GprSet {
        self.writes - self.reads
    }
}
