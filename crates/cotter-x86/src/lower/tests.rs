//! Golden disassemblies of the hot code for each kind of instruction, and for common routines.

use std::fmt::Write;
use std::panic::Location;
use std::sync::Arc;

use iced_x86::code_asm::*;
use insta::assert_snapshot;

use super::*;
use crate::analysis::{Action, Argument, Call, Compiler, Edit, Host, Input, Plan, Point};
use crate::{DecodedTrace, Dialect, Instruction, Vendor, sweep};

const GUEST: u64 = 0x40_1000;
pub(crate) const ROUTINE: u64 = 0x2000_0000;
const NEAR: u64 = 0x1000_0000;
const FAR: u64 = 0x7f00_0000_0000;

macro_rules! code {
    ($address:expr, |$asm:ident| $($statement:expr;)*) => { code!(64, $address, |$asm| $($statement;)*) };
    ($bits:literal, $address:expr, |$asm:ident| $($statement:expr;)*) => {{
        let mut $asm = CodeAssembler::new($bits).unwrap();
        $($statement.unwrap();)*
        $asm.assemble($address).unwrap()
    }};
}

pub(crate) use code;

pub(crate) struct Routine(pub Vec<u8>);

impl Host for Routine {
    fn read_constant(&self, address: u64, into: &mut [u8]) -> bool {
        let rest = self.0.get(address.wrapping_sub(ROUTINE) as usize..);
        rest.and_then(|it| it.get(..into.len())).map(|it| into.copy_from_slice(it)).is_some()
    }

    fn state_offset(&self) -> usize {
        0x10_0000
    }
}

struct Case {
    trace: DecodedTrace,
    plan: Plan,
    tallies: Vec<u32>,
    is_profiled: bool,
    table: u64,
    cache: u64,
    vendor: Vendor,
    is_volatile: bool,
}

impl Case {
    fn of(code: Vec<u8>) -> Self {
        let mut trace = DecodedTrace::default();
        trace.decode(GUEST, &code, Vendor::Amd).unwrap();
        Self::of_trace(trace)
    }

    fn of_32_bit(code: &[u8]) -> Option<Self> {
        let mut trace = DecodedTrace::default();
        trace
            .decode(GUEST, code, Dialect { architecture: Architecture::Ia32, vendor: Vendor::Amd })
            .ok()?;
        Some(Self { table: FAR + 0x10_0000, cache: FAR, ..Self::of_trace(trace) })
    }

    fn of_trace(trace: DecodedTrace) -> Self {
        let (plan, tallies) = (Plan::default(), Vec::new());
        Self {
            trace,
            plan,
            tallies,
            is_profiled: false,
            table: NEAR + 0x10_0000,
            cache: NEAR,
            vendor: Vendor::Amd,
            is_volatile: false,
        }
    }

    /// A loop's body, with a call of `routine` before each instruction that has `arguments`.
    fn calling(
        routine: Vec<u8>,
        arguments: impl Fn(&Instruction) -> Option<Vec<Argument>>,
    ) -> Self {
        let mut case = Self::of(code!(GUEST, |a|
            a.mov(rax, qword_ptr(rdi + rsi * 8));
            a.add(rdx, rax);
            a.cmp(rdx, r8);
            a.jb(GUEST);
        ));
        let request = |instruction: &Instruction| {
            let (arguments, origin) = (arguments(instruction)?, Location::caller());
            let call = Call { function: ROUTINE, arguments, environment: Arc::default(), origin };
            let action = Action::Call { condition: None, is_predicated: false, call, result: None };
            Some((instruction.address(), Edit::Insert(Point::Before, 0, action)))
        };
        let requests: Vec<_> = case.trace.instructions().iter().filter_map(request).collect();
        let (compiler, host) = (&mut Compiler::new(true, false), &Routine(routine));
        case.plan.make(&case.trace, Version::default(), requests.iter(), compiler, host);
        case
    }

    fn listing(&self) -> String {
        let mut text = String::new();
        self.trace.instructions().iter().for_each(|it| writeln!(text, "; {it}").unwrap());
        for instruction in self.lowered() {
            writeln!(text, "{:02x}  {instruction}", instruction.address() - self.cache).unwrap();
        }
        text
    }

    fn lowered(&self) -> Vec<Instruction> {
        let Self { trace, plan, tallies, cache, vendor, is_volatile, .. } = self;
        let leg = Leg {
            trace,
            version: Version::default(),
            plan,
            tallies,
            is_volatile: *is_volatile,
            sections: &[],
            blocks: trace.blocks().len(),
            course: Course::Straight,
            steady_blocks: 0,
        };
        let sum = &|tallies: &[u32], _| tallies.iter().sum();
        let body = Body { legs: &[leg], is_profiled: self.is_profiled, keeps_traces: true, sum };
        let place = Placement {
            hot_start: *cache,
            side_start: cache + 0x1000,
            profile: cache + 0x8000,
            number: 0,
            first_exit: 0,
            routines: &Routines {
                exit: cache + 0x2000,
                link_exit: cache + 0x2100,
                hot_exit: cache + 0x2200,
                jump_lookup: cache + 0x3000,
                call_lookup: cache + 0x3100,
                jump_vote: cache + 0x4000,
                call_vote: cache + 0x4100,
            },
            shared: &[],
            table: (!self.is_profiled).then_some(self.table),
            vendor: *vendor,
        };
        let mut fragment = Fragment::default();
        fragment.lower(Target { address: GUEST, version: leg.version }, &body, &place);
        let body = cache + u64::from(fragment.body());
        let start = if self.is_profiled { *cache } else { body - TABLE_CALL_ENTRY };
        assert_eq!(
            sweep(start, &fragment.hot()[(start - cache) as usize..], *vendor)
                .filter(|it| it.address() == body - CALL_ENTRY)
                .count(),
            1
        );
        sweep(start, &fragment.hot()[(start - cache) as usize..], *vendor).collect()
    }
}

#[test]
fn direct_branches() {
    let code = code!(GUEST, |a| a.je(GUEST + 99); a.jrcxz(GUEST); a.call(GUEST + 999););
    assert_snapshot!(Case::of(code).listing());
}

#[test]
fn function_that_returns() {
    assert_snapshot!(Case::of(code!(GUEST, |a| a.inc(eax); a.ret();)).listing());
}

#[test]
fn profiled_trace() {
    let code = code!(GUEST, |a| a.inc(r11); a.je(GUEST + 99); a.call(r11););
    assert_snapshot!(Case { is_profiled: true, ..Case::of(code) }.listing());
}

#[test]
fn branches_through_the_table() {
    for (name, table) in [("low_table", NEAR + 0x10_0000), ("high_table", FAR)] {
        let codes = [
            code!(GUEST, |a| a.jmp(rax);),
            code!(GUEST, |a| a.jmp(qword_ptr(rax));),
            code!(GUEST, |a| a.call(qword_ptr(rax));),
        ];
        assert_snapshot!(
            name,
            codes.map(|code| Case { table, ..Case::of(code) }.listing()).concat()
        );
    }
}

#[test]
fn indirect_jump() {
    for vendor in [Vendor::Amd, Vendor::Intel] {
        let case = Case::of(code!(GUEST, |a| a.jmp(qword_ptr(rbx + rax * 8));));
        let case = Case { vendor, ..case };
        assert_snapshot!(format!("indirect_jump_{vendor:?}"), case.listing());
    }
}

#[test]
fn data_beside_the_code() {
    for (name, cache) in [("data_in_reach", NEAR), ("data_out_of_reach", FAR)] {
        let mut a = CodeAssembler::new(64).unwrap();
        let mut data = a.create_label();
        a.lea(rsi, ptr(data)).and_then(|()| a.add(dword_ptr(data), eax)).unwrap();
        a.syscall().and_then(|()| a.set_label(&mut data)).and_then(|()| a.dd(&[0])).unwrap();
        assert_snapshot!(name, Case { cache, ..Case::of(a.assemble(GUEST).unwrap()) }.listing());
    }
}

#[test]
fn writable_code() {
    let case = Case::of(code!(GUEST, |a| a.mov(byte_ptr(rdi), al); a.mov(eax, 1); a.jmp(GUEST);));
    assert_snapshot!(Case { is_volatile: true, ..case }.listing());
}

#[test]
fn counter() {
    let case = Case::calling(Vec::new(), |_| None);
    assert_snapshot!(Case { tallies: vec![1; 4], ..case }.listing());
}

#[test]
fn merged_additions() {
    let routine = code!(ROUTINE, |a| a.add(qword_ptr(rdi), rsi); a.ret(););
    let size = |it: &Instruction| Argument::Value(Input::Constant(it.size() as u64));
    assert_snapshot!(Case::calling(routine, |it| Some(vec![Argument::State, size(it)])).listing());
}

#[test]
fn routine_with_an_address() {
    let routine = code!(ROUTINE, |a|
        a.shr(rsi, 6);
        a.movzx(eax, si);
        a.mov(byte_ptr(rdi + rax), 1);
        a.ret();
    );
    let arguments = |it: &Instruction| {
        let address = Input::Address(it.memory_operands().first()?.address());
        Some(vec![Argument::State, Argument::Value(address)])
    };
    assert_snapshot!(Case::calling(routine, arguments).listing());
}

#[test]
fn routine_with_a_branch_outcome() {
    let routine = code!(ROUTINE, |a| a.inc(qword_ptr(rdi + rsi * 8)); a.ret(););
    let arguments = vec![Argument::State, Argument::Value(Input::Taken)];
    let case = Case::calling(routine, |it| it.is_conditional_jump().then(|| arguments.clone()));
    assert_snapshot!(case.listing());
}

#[test]
fn routine_with_a_slow_path() {
    let routine = code!(ROUTINE, |a|
        a.dec(qword_ptr(rdi));
        a.jz(ROUTINE + 6);
        a.ret();
        a.syscall();
    );
    let case = Case::calling(routine, |it| (it.address() == GUEST).then(|| vec![Argument::State]));
    assert_snapshot!(case.listing());
}

#[test]
fn neighbouring_calls_keep_their_base_register() {
    // The second word would be mistaken for the first, and the last block is the rare one.
    let routine = code!(ROUTINE, |a|
        a.inc(qword_ptr(rdi));
        a.cmp(qword_ptr(rdi + 0x400), rsi);
        a.jne(ROUTINE + 13);
        a.ret();
        a.mov(qword_ptr(rdi + 0x400), rsi);
        a.ret();
    );
    let arguments = vec![Argument::State, Argument::Value(Input::Register(crate::Gpr::Rdx))];
    assert_snapshot!(Case::calling(routine, |_| Some(arguments.clone())).listing());
}

#[test]
fn ia32_function() {
    let code = code!(32, GUEST, |a|
        a.push(ebp);
        a.mov(ebp, esp);
        a.push(dword_ptr(ebp + 8));
        a.mov(eax, dword_ptr(0x14).gs());
        a.add(eax, dword_ptr(0xf700_0000u32));
        a.mov(ah, byte_ptr(ecx + edx * 2));
        a.inc(ecx);
        a.leave();
        a.ret_1(4);
    );
    assert_snapshot!(Case::of_32_bit(&code).unwrap().listing());
}

#[test]
fn ia32_call() {
    let code = code!(32, GUEST, |a| a.call(GUEST + 0x100););
    assert_snapshot!(Case::of_32_bit(&code).unwrap().listing());
}

/// Each opcode of every map, with random prefixes and operands.
#[test]
fn any_32_bit_instruction_becomes_the_same_operation() {
    let mut state = 1u64;
    let mut random = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 56) as u8
    };
    let prefixes = [0x66, 0x67, 0x64, 0x65, 0xf2, 0xf3, 0xf0, 0x2e, 0x26];
    let maps: [&[u8]; 8] = [
        &[],
        &[0x0f],
        &[0x0f, 0x38],
        &[0x0f, 0x3a],
        &[0xc5],
        &[0xc4, 0xe2],
        &[0xc4, 0xc3],
        &[0x62, 0xf2],
    ];
    let (mut tried, mut changed) = (0, std::collections::BTreeMap::new());
    for round in 0..200_000 {
        let mut code: Vec<u8> =
            (0..random() % 3).map(|_| prefixes[usize::from(random()) % prefixes.len()]).collect();
        code.extend(maps[round % maps.len()]);
        code.extend((0..12).map(|_| random()));
        let Some(first) = Case::of_32_bit(&code).map(|it| it.trace.instructions()[0]) else {
            continue;
        };
        let listing = Case::of_32_bit(&code[..first.size()]).unwrap().lowered();
        // These fault, or have a code for each address size, which zero upper halves make alike.
        let features = format!("{:?}", first.raw.cpuid_features());
        let is_exempt = first.raw.is_privileged()
            || ["PADLOCK", "MOVDIR64B", "ENQCMD"].iter().any(|it| features.contains(it));
        let is_kept = first.flow == Flow::Next && first.widening != Widening::Stack && !is_exempt;
        let same = [first.raw.code(), crate::ia32::long_mode_form(first.raw.code())];
        if is_kept && !listing.iter().any(|it| same.contains(&it.raw.code())) {
            changed.insert(first.raw.code(), format!("{first}: {:02x?}", &code[..first.size()]));
        }
        tried += 1;
    }
    assert!(changed.is_empty(), "{changed:#?}");
    assert!(tried > 30_000, "{tried}");
}
