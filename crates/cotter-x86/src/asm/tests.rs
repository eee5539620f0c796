use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, Register};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::Gpr;

const ORIGIN: u64 = 0x7f00_1234_5000;

/// The one instruction that `emit` writes.
fn decoded(origin: u64, emit: impl FnOnce(&mut Assembler)) -> Instruction {
    let mut asm = Assembler::default();
    asm.restart(origin, 0);
    emit(&mut asm);
    let instruction = Decoder::with_ip(64, asm.code(), origin, DecoderOptions::NONE).decode();
    assert_eq!(instruction.len(), asm.code().len());
    instruction
}

fn register() -> impl Strategy<Value = Gpr> {
    select(&Gpr::ALL[..])
}

prop_compose! {
    fn memory()(
        segment in select(&[Segment::Flat, Segment::Fs, Segment::Gs][..]),
        base in prop::option::of(register()),
        index in prop::option::of((register(), select(&[1, 2, 4, 8][..]))),
        displacement in prop_oneof![Just(0), -130..130, any::<i32>()],
        narrow: bool,
    ) -> Mem {
        let index = index.filter(|it| it.0 != Gpr::Rsp);
        Mem { segment, base, index, displacement, narrow, relative: None }
    }
}

fn operand_of(instruction: &Instruction, narrow: bool) -> Mem {
    let (base, index) = (instruction.memory_base(), instruction.memory_index());
    assert!([base, index].iter().all(|it| *it == Register::None || it.is_gpr32() == narrow));
    Mem {
        segment: match instruction.segment_prefix() {
            Register::FS => Segment::Fs,
            Register::GS => Segment::Gs,
            _ => Segment::Flat,
        },
        base: Gpr::containing(base),
        index: Gpr::containing(index).map(|it| (it, instruction.memory_index_scale() as u8)),
        displacement: instruction.memory_displacement32() as i32,
        narrow,
        relative: None,
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Config::default() })]

    #[test]
    fn loads_decode_as_asked(to in register(), from in memory(), size_log in 0..4usize) {
        let width = [Width::Byte, Width::Word, Width::Dword, Width::Qword][size_log];
        let load = decoded(ORIGIN, |asm| asm.load(width, to, from));
        prop_assert_eq!(Gpr::containing(load.op0_register()), Some(to));
        prop_assert_eq!(load.memory_size().size(), 1 << size_log);
        prop_assert_eq!(operand_of(&load, from.narrow), from);
    }

    #[test]
    fn constants_keep_their_value(to in register(), value: u64, shift in 0..64) {
        let load = decoded(ORIGIN, |asm| asm.mov_constant(to, value >> shift));
        prop_assert_eq!(Gpr::containing(load.op0_register()), Some(to));
        prop_assert_eq!(load.immediate(1), value >> shift);
    }

    #[test]
    fn slots_are_reached_from_anywhere(origin in 0..1u64 << 47, slot in 0..4096usize, amount: i32) {
        let add = decoded(origin, |asm| asm.add(Width::Qword, Mem::gs(slot), amount));
        prop_assert_eq!((add.mnemonic(), add.segment_prefix()), (Mnemonic::Add, Register::GS));
        prop_assert_eq!(add.ip_rel_memory_address(), slot as u64);
        prop_assert_eq!(add.immediate(1) as i64, i64::from(amount));
    }
}

#[test]
fn a_patchable_distance_lies_in_one_quadword() {
    for branch in [Branch::Jump, Branch::Call, Branch::If(EQUAL), Branch::Xbegin] {
        for origin in ORIGIN..ORIGIN + 8 {
            let jump = decoded(origin, |asm| {
                let field = asm.patchable(branch);
                asm.aim(field, field + 4, ORIGIN + 999);
            });
            assert_eq!(jump.near_branch_target(), ORIGIN + 999);
            assert_eq!((jump.next_ip() - 4) / 8, (jump.next_ip() - 1) / 8);
        }
    }
}
