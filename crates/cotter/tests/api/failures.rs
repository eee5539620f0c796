//! What a tool's author is told: of panics, crashes and misuse, and by `--explain`.

use cotter::{Gpr, Image, Instruction, arg};

use crate::support::{AtLoad, Suite, listing, note, run};

/// Instruments the `ret` of a routine that runs.
fn at_return(image: &Image, insert: impl FnOnce(Instruction<AtLoad>)) {
    insert(listing(image, "twice").instructions().next_back().unwrap());
}

pub fn add(suite: &mut Suite) {
    macro_rules! says {
        ($name:literal, |$it:ident| $insert:expr, $($part:literal),+) => {
            suite.tool($name, || AtLoad(|image| at_return(image, |$it| $insert)));
            suite.test(concat!("failures::", $name), |options| {
                let outcome = run($name, options, "library_calls", &[]);
                assert!(!outcome.status.success(), "{outcome:?}");
                $(assert!(outcome.stderr.contains($part), "{}", outcome.stderr);)+
            });
        };
    }
    says!(
        "panic",
        |it| it.before().call(Gpr::Rax, |result| assert!(result != 4, "four")),
        "the tool panicked at crates/cotter/tests/api/failures.rs:",
        "(twice in ",
        ": four"
    );
    says!(
        "crash",
        // SAFETY: it is not: the address is 2.
        |it| it.before().call(Gpr::Rax, |at| unsafe { (at as *mut u8).write_volatile(0) }),
        "the tool crashed in ",
        "(twice in ",
        "signal 11 for address 0x2"
    );
    says!(
        "thread_panic",
        |it| it.before().call((), |()| drop(std::thread::spawn(|| panic!("alone")).join())),
        "the tool panicked at ",
        "in a thread of the tool's: alone"
    );
    says!(
        "uncatchable",
        |it| it.before().call((), |()| cotter::intercept_signal(libc::SIGKILL, false)),
        "signal 9 cannot be intercepted"
    );
    says!("after_return", |it| drop(it.after()), "failures.rs:", "nothing can come after it");
    says!(
        "late_address",
        |it| it.taken().call(it.memory().next().unwrap().address(), |_| {}),
        "failures.rs:",
        "is known only before it"
    );
    says!(
        "double_borrow",
        |it| it.before().call((arg::State, arg::Thread), |_| {}),
        "failures.rs:",
        "borrow the same thing"
    );
    says!(
        "conditional_jump",
        |it| it.before().predicated().jump(0),
        "failures.rs:",
        "only a call can have a condition"
    );
    says!(
        "seventh_argument",
        |it| it.before().call(arg::SystemCallArgument(6), |_| {}),
        "the tool panicked",
        "a system call has six arguments"
    );

    suite.tool("explained", || {
        AtLoad(|image| {
            at_return(image, |it| {
                it.before().call((arg::State, Gpr::Rax), |(state, result)| *state ^= result);
                it.before().call((), |()| note!("called"));
            })
        })
    });
    suite.test("explain", |options| {
        let outcome = run("explained", &[options, &["--explain"]].concat(), "library_calls", &[]);
        assert_eq!(outcome.report, "called, called, called");
        assert_eq!(
            outcome.stderr.contains("is inlined"),
            !options.contains(&"--no-inline"),
            "{outcome:?}"
        );
        assert!(outcome.stderr.contains("a full call"), "{outcome:?}");
    });
}
