//! What the copies look like, and which functions can do without a full call.

use iced_x86::code_asm::*;
use insta::assert_snapshot;

use super::*;
use crate::lower::tests::{ROUTINE, Routine, code};
use crate::{Vendor, sweep};

const SITE: u64 = 0x40_0000;
const COPY: u64 = 0x10_0000;

fn at_site(code: &[u8]) -> Surroundings<'_> {
    Surroundings {
        address: SITE,
        code,
        end: SITE + code.len() as u64,
        entrances: &[],
        vendor: Vendor::Intel,
    }
}

fn listing(address: u64, code: &[u8]) -> String {
    sweep(address, code, Vendor::Intel).map(|it| format!("{:06x}  {it}\n", it.address())).collect()
}

#[test]
fn displaced_instructions() {
    let codes = [
        code!(SITE, |a| a.test(edi, edi); a.je(SITE + 99); a.jrcxz(SITE + 50);),
        code!(SITE, |a| a.push(rbx); a.call(SITE + 999);),
        code!(SITE, |a| a.nop(); a.nop(); a.call(qword_ptr(rax + 8));),
        code!(SITE, |a| a.ret(); a.int3(); a.nop(); a.nop(); a.nop();),
    ];
    let copy = |code: &Vec<u8>| {
        at_site(code).plan(Leeway::default()).unwrap().emit(COPY, None).unwrap().code
    };
    assert_snapshot!(
        codes.iter().map(|it| listing(COPY, &copy(it))).collect::<Vec<_>>().join("\n")
    );
}

#[test]
fn a_copy_out_of_reach_is_refused() {
    let code = code!(SITE, |a| a.mov(eax, 1); a.ret(););
    let planned = at_site(&code).plan(Leeway::default()).unwrap();
    assert_eq!(planned.emit(1 << 40, None).err(), Some(Obstacle::Immovable(SITE)));
}

#[test]
fn a_system_call_must_get_the_number_that_is_loaded() {
    let is_planned = |code: Vec<u8>| at_site(&code).plan_to_system_call().is_some();
    assert!(is_planned(code!(SITE, |a| a.mov(eax, 2); a.mov(rdi, rax); a.syscall();)));
    assert!(!is_planned(code!(SITE, |a| a.mov(edi, 2); a.syscall();)));
    assert!(!is_planned(code!(SITE, |a| a.mov(eax, 2); a.mul(ecx); a.syscall();)));
    assert!(!is_planned(code!(SITE, |a| a.mov(eax, 2); a.je(SITE); a.syscall();)));
}

#[test]
fn direct_call() {
    use crate::Gpr::{Rbx, Rdi, Rsp};
    use stub::Word::*;
    let code = code!(ROUTINE, |a| a.lea(r11, rdi + rsi); a.add(qword_ptr(rdx), r11); a.ret(););
    let words = [Register(Rbx), Register(Rdi), Constant(7), Stack(8), Register(Rsp)];
    assert_snapshot!(listing(
        0,
        &stub::calling(ROUTINE, Usage::of(ROUTINE, &Routine(code)), &words).unwrap()
    ));
}

#[test]
fn footprints() {
    let of = |code| Usage::of(ROUTINE, &Routine(code)).footprint;
    let counting =
        code!(ROUTINE, |a| a.call(ROUTINE + 6); a.ret(); a.lock().inc(qword_ptr(rdi)); a.ret(););
    assert_eq!(of(counting), Footprint::Integers);
    assert_eq!(of(code!(ROUTINE, |a| a.paddq(xmm0, xmm1); a.ret();)), Footprint::Vectors);
    let others = [
        code!(ROUTINE, |a| a.je(ROUTINE + 3); a.ret(); a.mov(eax, dword_ptr(0).fs()); a.ret();),
        code!(ROUTINE, |a| a.jmp(rax);),
        code!(ROUTINE, |a| a.syscall(); a.ret();),
        code!(ROUTINE, |a| a.addsd(xmm0, xmm1); a.ret();),
        code!(ROUTINE, |a| a.vpxor(ymm0, ymm0, ymm0); a.ret();),
        code!(ROUTINE, |a| a.rep().stosb(); a.ret();),
    ];
    assert_eq!(others.map(of), [Footprint::Anything; 6]);
}
