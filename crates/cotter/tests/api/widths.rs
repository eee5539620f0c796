//! One tool on one program, built for each architecture.

use std::io;

use cotter::testing::Run;
use cotter::{
    Architecture, Gpr, Image, ImageRole, Report, SystemCall, Thread, Tool, ToolRegister, arg,
};
use cotter_testkit::{Source, TIME_LIMIT};

use crate::support::{CACHE, NOTES, Suite, address, listing, note, routine_name, write_notes};

pub fn add(suite: &mut Suite) {
    suite.tool("widths", || Widths(ToolRegister::claim().unwrap()));
    for (flag, name) in [("-m32", "Ia32"), ("-m64", "X86_64")] {
        suite.test(&format!("widths::{name}"), move |options| {
            let program =
                Source::read("tests/api/widths.c").unwrap().build(CACHE, &[flag]).unwrap();
            let run = Run::new(std::env::current_exe().unwrap()).limit(TIME_LIMIT);
            let outcome =
                run.options(["--tool", "widths"]).options(options).program([program]).unwrap();
            assert!(outcome.status.success() && outcome.stdout == b"ok\n", "{outcome:?}");
            assert_eq!(outcome.report, format!("{name}, 1 from main, sum main, 28, write 3"));
        });
    }
}

struct Widths(ToolRegister);

impl Tool for Widths {
    type State = ();

    fn image_loaded(&'static self, image: &Image) {
        if image.role() != ImageRole::Program {
            return;
        }
        note!("{:?}", cotter::architecture());
        let variable = |name| image.symbol_named(name).unwrap().address();
        let sum = listing::<Self>(image, "sum");
        // Its later calls are the tool's own.
        let entry = || sum.entry().when(arg::Parameter(6), |last| last == 7 && !has_summed());
        entry().call((arg::Parameter(0), arg::ReturnAddress), |(first, caller)| {
            note!("{first} from {}", routine_name(caller).unwrap())
        });
        entry().call(arg::Registers, |registers| {
            let names = registers.backtrace().into_iter().take(2).filter_map(routine_name);
            note!("{}", names.collect::<Vec<_>>().join(" "));
        });
        for exit in sum.exits() {
            exit.when((), |()| !has_summed()).call(arg::ReturnValue, |result| note!("{result}"));
        }

        for name in ["wrapped_triple", "wrapped_scale", "wrapped_wide"] {
            listing::<Self>(image, name).replace(|thread, original| original.forward(thread));
        }
        let sum = address(image, "sum");
        listing::<Self>(image, "replaced")
            .replace(move |thread, _| thread.call(sum, &[thread.parameter(0); 7])[Gpr::Rax]);

        let (original, substitute) = (variable("original"), variable("substitute"));
        for instruction in listing::<Self>(image, "load").instructions() {
            for operand in instruction.memory() {
                let swap = move |at| if at == original { substitute } else { at };
                instruction.before().call_into(self.0, operand.address(), swap);
                operand.redirect(self.0);
            }
        }
        // What a 32-bit register cannot hold must not reach the address that the program makes of it.
        let excess = u64::from(cotter::architecture() == Architecture::Ia32) << 40;
        for exit in listing::<Self>(image, "overwritten").exits() {
            exit.call(arg::Mut(Gpr::Rax), move |result| *result = original | excess);
        }
    }

    fn system_call_entry(&self, _: &mut Thread<Self>, call: &mut SystemCall) {
        if call.name() == Some("write") {
            note!("write {}", call.arguments[2]);
        }
    }

    fn finish(&self, report: &mut Report) -> io::Result<()> {
        write_notes(report)
    }
}

fn has_summed() -> bool {
    NOTES.lock().unwrap().len() > 3
}
