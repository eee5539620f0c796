//! Redirecting operands, replacing routines, versions, and touching the program's memory.

use std::io::{Read, Seek, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cotter::Gpr::{Rax, Rdi};
use cotter::{BadAddress, Image, ImageRole, Listing, Original, Tool, ToolRegister, Trace, arg};

use crate::support::{AtLoad, Suite, listing, note, routine_name, run};

pub fn add(suite: &mut Suite) {
    suite.case("redirect", || AtLoad(redirect), "");
    suite.case("replace", || AtLoad(replace), "");
    suite.case("versions", Versions::default, "");
    suite.case("hot", || Hot, "");
    suite.case("registers", || AtLoad(registers), "");
    suite.tool("memory", || AtLoad(memory));
    suite.test("memory", |options| {
        let outcome = run("memory", options, "memory", &[]);
        assert_eq!(outcome.stderr, "still there\n");
        assert_eq!(outcome.stdout, b"ok\nunfinished line");
        assert_eq!(outcome.report, "innermost, middle, outer, main, before after");
    });
}

fn starting_with(image: &Image, prefix: &str) -> impl Iterator<Item = Listing<AtLoad>> {
    image.routines().iter().filter(move |it| it.name().starts_with(prefix)).map(Listing::of)
}

fn redirect(image: &Image) {
    let registers = [(); 2].map(|()| ToolRegister::claim().unwrap());
    let narrow = listing::<AtLoad>(image, "narrow_copy");
    let copy = narrow.instructions().nth(1).unwrap();
    copy.before().call_into(registers[0], (cotter::Gpr::Rdx, Rdi), |(base, offset)| base + offset);
    copy.memory().find(|it| it.is_written()).unwrap().redirect(registers[0]);
    for listing in starting_with(image, "moved_") {
        let instruction = listing.instructions().nth(1).unwrap();
        for (operand, register) in instruction.memory().zip(registers) {
            instruction.before().call_into(register, operand.address(), |address| address + 256);
            operand.redirect(register);
            if instruction.is_branch() && operand.is_read() {
                instruction.before().call((register, arg::Target), |(address, target)| {
                    assert_eq!(cotter::read_value(address), Ok(target));
                });
            }
        }
    }
}

fn registers(image: &Image) {
    listing::<AtLoad>(image, "ask").entry().call(arg::Thread, |thread| {
        let (fs, gs, mxcsr) = (thread.fs_base(), thread.parameter(0), thread.mxcsr());
        thread.set_segment_bases(fs, gs);
        thread.set_mxcsr(mxcsr | 0xffff_6000);
        let mask = thread.mask(3);
        thread.set_mask(5, mask + 1);
        let mut x87 = thread.x87();
        // The top of the stack starts at byte 32, and this is its exponent.
        let exponent = u16::from_le_bytes([x87[40], x87[41]]);
        x87[40..42].copy_from_slice(&(exponent + 3).to_le_bytes());
        thread.set_x87(&x87);
    });
}

fn replace(image: &Image) {
    for listing in starting_with(image, "wrapped_") {
        listing.replace(|thread, original| original.forward(thread).wrapping_add(100));
    }
    listing::<AtLoad>(image, "ask").replace(|thread, _| {
        let (sum, arguments) = (thread.parameter(0), [1, 2, 3, 4, 5, 6, 7, 8]);
        thread.call(sum, &arguments)[Rax] + Original::at(sum).call(thread, &arguments)[Rax]
    });
    listing::<AtLoad>(image, "faulty")
        .entry()
        .call(arg::Thread, |thread| thread.raise(libc::SIGBUS, libc::BUS_ADRERR, 0x1234));
}

#[derive(Default)]
struct Versions {
    translations: AtomicU64,
}

impl Tool for Versions {
    type State = ();

    fn image_loaded(&self, image: &Image) {
        if image.role() == ImageRole::Program {
            listing::<Self>(image, "ask").replace(|thread, _| {
                match [0, 1].map(|index| thread.parameter(index)) {
                    [0, _] => cotter::remove_instrumentation(),
                    [start, size] => cotter::remove_instrumentation_in(start..start + size),
                }
                0
            });
        }
    }

    fn trace(&self, trace: &Trace<Self>) {
        let give = |value: u64| trace.before().call_into(Rax, value, |value| value);
        match routine_name(trace.address()).as_deref() {
            Some("version") => give(trace.version().into()),
            Some("translations") => give(self.translations.fetch_add(1, Relaxed) + 1),
            Some("enter_one") => trace.blocks().for_each(|block| block.lead_to_version(1)),
            Some("switch_if_five") if trace.version() == 1 => {
                trace.before().switch_version(Rdi, 5, 2)
            }
            _ => {}
        }
    }
}

struct Hot;

impl Tool for Hot {
    type State = ();
    const SEES_HOT_TRACES: bool = true;

    fn trace(&self, trace: &Trace<Self>) {
        static WRONG: AtomicU64 = AtomicU64::new(0);
        // What a routine captures must outlive the request, even once its sites share one form.
        let address = trace.address();
        trace.before().call((address, &WRONG), move |(given, wrong)| {
            wrong.store(wrong.load(Relaxed) | given ^ address, Relaxed)
        });
        match routine_name(address).as_deref() {
            Some("is_hot") => trace.before().call_into(Rax, trace.is_hot(), u64::from),
            Some("wrong") => trace.before().call_into(Rax, (), |()| WRONG.load(Relaxed)),
            _ => {}
        }
    }
}

fn memory(image: &Image) {
    listing::<AtLoad>(image, "ask").replace(|thread, _| {
        let end = thread.parameter(0);
        let past = |done| BadAddress { address: end, done };
        assert_eq!(cotter::read_value(end - 4), Ok(*b"defg"));
        assert_eq!(cotter::read_memory(end - 3, &mut [0; 8]), Err(past(3)));
        assert_eq!(cotter::read_string(end - 8, 100).as_deref(), Ok(c"abc"));
        assert_eq!(cotter::read_string(end - 8, usize::MAX).as_deref(), Ok(c"abc"));
        assert_eq!(cotter::read_string(end - 4, 2).as_deref(), Ok(c"de"));
        assert_eq!(cotter::read_string(end - 4, 100), Err(past(4)));
        assert_eq!(cotter::write_memory(end - 8, b"xyz"), Ok(()));
        assert_eq!(cotter::write_memory(end - 1, b"gh"), Err(past(1)));
        let own = Box::new(0u8);
        assert!(cotter::write_memory(&raw const *own as u64, &[1]).is_err());
        0
    });
    let mut file: &std::fs::File = Box::leak(Box::new(tempfile::tempfile().unwrap()));
    write!(file, "before ").unwrap();
    listing::<AtLoad>(image, "innermost").entry().call(arg::Registers, move |registers| {
        for address in &registers.backtrace()[..4] {
            note!("{}", routine_name(*address).unwrap());
        }
        let (mut file, mut text) = (file, String::new());
        write!(file, "after").and_then(|()| file.rewind()).unwrap();
        file.read_to_string(&mut text).unwrap();
        note!("{text}");
        print!("unfinished line");
        eprintln!("still there");
    });
}
