//! Reading the host's code.

use std::fmt;

use iced_x86::{
    CpuidFeature, Decoder, DecoderOptions, EncodingKind, FlowControl, Instruction,
    InstructionInfoFactory, Mnemonic as M, OpKind, RflagsBits,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// A larger function is called, not followed: it is probably a slow path.
const LARGEST_CALLEE: usize = 300;

/// The memory of the process that the tool is in.
pub trait Host {
    /// Fills `into` from `address`, if those bytes will never change.
    fn read_constant(&self, address: u64, into: &mut [u8]) -> bool;

    /// How far above a thread's GS base its tool state lies.
    fn state_offset(&self) -> usize;
}

/// Why inlined code cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Obstacle {
    /// Inlining is switched off.
    Disabled,
    /// The routine asks for it, with `cld`.
    Request,
    /// The instruction needs the host's own processor state, or enters the kernel.
    Instruction,
    /// It branches to an address that is not constant.
    UnknownTarget,
    /// It calls a large function, or calls too deep.
    Call(u64),
    /// It lets the address of a local variable or of the context get away, or has a large frame.
    Address,
    /// It needs more of the context than its general-purpose registers.
    Context,
    /// There is too much code, or it needs too many registers.
    Size,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Disabled => "inlining is off",
            Self::Request => "the routine stops its inlining there",
            Self::Instruction => "an instruction that needs the host's state",
            Self::UnknownTarget => "a branch to an unknown address",
            Self::Call(_) => "a call of a large function",
            Self::Address => "the address of a local variable or of the context is used as data",
            Self::Context => "more of the context is used than its integer registers",
            Self::Size => "too much code",
        })
    }
}

/// The host marks an access that may fault with an ES prefix, which does nothing, and which
/// compilers never emit. Inlined copies keep it.
pub(crate) fn is_guarded(raw: &Instruction) -> bool {
    raw.segment_prefix() == iced_x86::Register::ES
}

/// The size of the instruction that starts `code`, if it is an access to skip when it faults.
pub fn guarded_size(code: &[u8]) -> Option<usize> {
    Some(Decoder::new(64, code, DecoderOptions::NONE).decode())
        .filter(is_guarded)
        .map(|it| it.len())
}

#[derive(Clone, Copy)]
pub(crate) struct Decoded {
    pub raw: Instruction,
    /// It can run with the guest's stack, FS base, x87 state and upper vector halves in place.
    pub is_portable: bool,
    /// The XMM registers that it uses.
    pub vectors: u16,
    pub uses_mxcsr: bool,
}

/// The instructions seen so far.
#[derive(Default)]
pub(crate) struct HostCode {
    decoded: FxHashMap<u64, Option<Decoded>>,
    is_small: FxHashMap<u64, bool>,
}

impl HostCode {
    pub fn at(&mut self, address: u64, host: &dyn Host) -> Option<Decoded> {
        *self.decoded.entry(address).or_insert_with(|| {
            let mut bytes = [0; 15];
            let length = (1..=bytes.len())
                .rev()
                .find(|&length| host.read_constant(address, &mut bytes[..length]))?;
            let raw =
                Decoder::with_ip(64, &bytes[..length], address, DecoderOptions::NONE).decode();
            (!raw.is_invalid()).then(|| classify(raw))
        })
    }

    /// Whether the function at `start`, without those that it calls, is small enough to follow.
    pub fn is_small(&mut self, start: u64, host: &dyn Host) -> bool {
        if let Some(&known) = self.is_small.get(&start) {
            return known;
        }
        let (mut seen, mut pending) = (FxHashSet::default(), vec![start]);
        while let Some(address) = pending.pop().filter(|_| seen.len() <= LARGEST_CALLEE) {
            let Some(Decoded { raw, .. }) =
                seen.insert(address).then(|| self.at(address, host)).flatten()
            else {
                continue;
            };
            match raw.flow_control() {
                FlowControl::UnconditionalBranch => pending.push(raw.near_branch_target()),
                FlowControl::ConditionalBranch => {
                    pending.extend([raw.near_branch_target(), raw.next_ip()])
                }
                FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall => {
                    pending.push(raw.next_ip())
                }
                _ => {}
            }
        }
        *self.is_small.entry(start).or_insert(seen.len() <= LARGEST_CALLEE)
    }
}

fn classify(raw: Instruction) -> Decoded {
    use CpuidFeature::*;
    let mut facts = InstructionInfoFactory::new();
    let info = facts.info(&raw);
    let registers = || info.used_registers().iter().map(|used| used.register());
    let is_plain = |feature: &CpuidFeature| {
        matches!(
            feature,
            INTEL8086
                | INTEL186
                | INTEL286
                | INTEL386
                | INTEL486
                | X64
                | CMOV
                | CX8
                | CMPXCHG16B
                | MULTIBYTENOP
                | PAUSE
                | TSC
                | RDTSCP
                | CET_IBT
                | PREFETCHW
                | POPCNT
                | LZCNT
                | BMI1
                | BMI2
                | ADX
                | MOVBE
                | SSE
                | SSE2
                | SSE3
                | SSSE3
                | SSE4_1
                | SSE4_2
                | AES
                | PCLMULQDQ
        )
    };
    let control_flags = RflagsBits::DF | RflagsBits::IF | RflagsBits::AC;
    let is_portable = raw.cpuid_features().iter().all(is_plain)
        && raw.flow_control() == FlowControl::Next
        && !raw.is_privileged()
        && !raw.is_stack_instruction()
        && (raw.rflags_read() | raw.rflags_modified()) & control_flags == 0
        && !matches!(raw.mnemonic(), M::Ldmxcsr | M::Stmxcsr | M::Xlatb | M::Wait | M::Maskmovdqu)
        && !(matches!(raw.mnemonic(), M::Bt | M::Bts | M::Btr | M::Btc)
            && raw.op0_kind() == OpKind::Memory
            && raw.op1_kind() == OpKind::Register)
        && (0..raw.op_count()).all(|index| !raw.op_register(index).is_segment_register())
        && registers().all(|it| {
            it.is_gpr()
                || it.is_segment_register()
                || (it.is_xmm() && raw.encoding() == EncodingKind::Legacy)
        });
    let vectors =
        registers().filter(|it| it.is_xmm()).fold(0u32, |set, it| set | 1 << it.number()) as u16;
    let only_moves_bits = || {
        let name = format!("{:?}", raw.mnemonic());
        ["P", "Mov", "And", "Or", "Xor", "Shuf", "Unpck", "Blend", "Aes"]
            .iter()
            .any(|start| name.starts_with(start))
    };
    let uses_mxcsr = (vectors != 0
        || raw.cpuid_features().iter().any(|it| matches!(it, SSE | SSE2)))
        && !only_moves_bits();
    let is_fence = matches!(raw.mnemonic(), M::Mfence | M::Lfence | M::Sfence);
    Decoded { raw, is_portable, vectors, uses_mxcsr: uses_mxcsr && !is_fence }
}
