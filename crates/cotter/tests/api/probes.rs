//! Probe mode, in programs that the tool launches.

use std::cell::Cell;
use std::io::{self, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cotter::Gpr::Rax;
use cotter::probe::{self, Obstacle, Probe, ProbeTool, Probing, Refusal, Word};
use cotter::testing::{Outcome, Run};
use cotter::{Exec, Fork, Image, ImageRole, Report};
use cotter_testkit::{Source, TIME_LIMIT};

use crate::support::{CACHE, NOTES, Suite, address, note, write_notes};

static COUNTS: [AtomicU64; 16] = [const { AtomicU64::new(0) }; _];

/// Sets its probes when the program loads, and reports its notes and the counts that are not zero.
pub struct AtLoad(pub fn(&Image));

impl ProbeTool for AtLoad {
    fn image_loaded(&self, image: &Image) {
        if image.role() == ImageRole::Program {
            self.0(image);
        }
    }

    fn finish(&self, report: &mut Report) -> io::Result<()> {
        write_notes(report)?;
        let mut counts = COUNTS.iter().map(|it| it.load(Relaxed)).filter(|&it| it != 0);
        counts.try_for_each(|count| write!(report, " {count}"))
    }
}

fn count(probe: Probe, index: usize) -> Result<(), Refusal> {
    probe.before(move |_| _ = COUNTS[index % 16].fetch_add(1, Relaxed))
}

fn shapes(image: &Image) {
    let at = |name| address(image, name);
    let movable = "loads_relative compares_relative branches branches_on_count loops_within calls \
        calls_pointer calls_stack jumps enters_kernel padded";
    movable
        .split(' ')
        .enumerate()
        .for_each(|(index, name)| count(Probe::at(at(name)), index).expect(name));
    let refusals = [
        ("too_short", Obstacle::TooShort),
        ("shared_start", Obstacle::Entered(at("far_sharer") + 5)),
        ("hides_code", Obstacle::PossiblyEntered(at("hides_code") + 2)),
        ("returns_inside", Obstacle::Entered(at("returns_inside"))),
        ("relocated", Obstacle::Entered(at("relocated") + 18)),
    ];
    for (name, obstacle) in refusals {
        assert_eq!(count(Probe::at(at(name)), 15), Err(obstacle.into()), "{name}");
    }
    let relocate = |name| count(Probe::at(at(name)).allowing_relocation(), 11);
    assert_eq!(
        relocate("dispatches"),
        Err(Obstacle::NotSelfContained(at("dispatches") + 7).into())
    );
    assert_eq!(relocate("shared_start"), Err(refusals[1].1.into()));
    assert_eq!(["relocated", "relocated", "labelled"].map(relocate), [Ok(()), Ok(()), Ok(())]);
    assert_eq!(Probe::at(at("hides_code")).allowing_unseen_targets().check(), Ok(()));
    assert_eq!(Probe::at(at("branches") + 2).check(), Err(Refusal::Overlap(at("branches"))));
    assert_eq!(Probe::at(1).check(), Err(Refusal::NotCode));
}

fn state(image: &Image) {
    thread_local!(static CALLS: Cell<u64> = const { Cell::new(0) });
    let probe = |name| Probe::at(image.symbol_named(name).expect(name).address());
    count(probe("at_integers"), 0).unwrap();
    probe("at_integers").before(|call| COUNTS[1].store(call[Rax] >> 56, Relaxed)).unwrap();
    extern "C" fn add(first: u64, eighth: u64, seventh: u64, second: u64) {
        COUNTS[2].store(1000 * first + 100 * eighth + 10 * seventh + second, Relaxed);
    }
    // SAFETY: it takes four words.
    unsafe { probe("sum").before_raw(add as _, &[0, 7, 6, 1].map(Word::parameter)) }.unwrap();
    // SAFETY: the compiler is told what these change.
    let spoil = || unsafe {
        std::arch::asm!("pcmpeqb xmm7, xmm7", "xor r8d, r8d", out("xmm7") _, out("r8") _)
    };
    probe("at_vectors").before(move |_| spoil()).unwrap();
    probe("at_anything").before(|call| note!("{:x}", call.registers().flags())).unwrap();

    let sum = probe("sum").replace(|call, sum| {
        assert!(probe::is_on_program_thread() && std::fs::metadata("/no/such/file").is_err());
        let before = CALLS.get();
        let result = sum.forward(call);
        assert_eq!(CALLS.replace(before + 1), before);
        assert_eq!(io::Error::last_os_error().raw_os_error(), Some(libc::ENOENT));
        result + 1000
    });
    sum.unwrap();
    probe("own_number").after(|_, _| drop(std::hint::black_box(vec![0u8; 5000]))).unwrap();
    probe("edited")
        .after(|entry, returned| {
            returned[Rax] = returned[Rax].wrapping_neg() + entry.parameter(6) - 6
        })
        .unwrap();
    probe("edited")
        .before(|call| [(0, 5), (6, 6)].into_iter().for_each(|(at, it)| call.set_parameter(at, it)))
        .unwrap();
    probe("scale").replace(|call, scale| scale.call(call, &[call.parameter(0) + 1])).unwrap();
    probe("halve").replace(|call, halve| halve.forward(call)).unwrap();
    let ask = probe("ask").replace(|call, _| {
        // SAFETY: the program passes such a function.
        let own_number: extern "C" fn() -> u64 =
            unsafe { std::mem::transmute(probe::callable(call.parameter(0)).unwrap()) };
        own_number() + u64::from(cotter::read_value::<u8>(8).is_err())
    });
    ask.unwrap();
    extern "C" fn digits(number: u64) -> usize {
        CALLS.set(0);
        number.to_string().len()
    }
    // SAFETY: the program passes a number.
    let digits = unsafe { probe::callable_by_program(digits as _) }.unwrap() as u64;
    probe("calls_back").before(move |call| call.set_parameter(0, digits)).unwrap();
}

fn unwinding(image: &Image) {
    static ORIGINAL: AtomicU64 = AtomicU64::new(0);
    type Leave = extern "C" fn(u64, u64, u64, u64, u64, u64, u64) -> u64;
    extern "C" fn leave(a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64) -> u64 {
        // SAFETY: it has that signature.
        (unsafe { std::mem::transmute::<u64, Leave>(ORIGINAL.load(Relaxed)) })(a, b, c, d, e, f, g)
            + 10
    }
    let (probe, code) = (Probe::at(address(image, "leave")), image.range());
    probe
        .before(move |call| {
            _ = COUNTS[0].fetch_add(code.contains(&call.return_address()).into(), Relaxed)
        })
        .unwrap();
    // SAFETY: the signatures are the same.
    ORIGINAL.store(unsafe { probe.replace_raw(leave as _) }.unwrap().pointer() as u64, Relaxed);
    probe.after(|_, _| _ = COUNTS[1].fetch_add(1, Relaxed)).unwrap();
    probe.replace(|call, leave| leave.forward(call) + 100).unwrap();
}

struct Events;

impl ProbeTool for Events {
    fn image_loaded(&self, image: &Image) {
        if let Some(answer) = image.routine_named("answer") {
            assert!(probe::take_opened_path().unwrap().ends_with("lib/libplugin.so"));
            note!("load");
            Probe::of(answer).after(|_, returned| returned[Rax] += 1).unwrap();
        }
    }

    fn image_unloaded(&self, image: &Image) {
        image.routine_named("answer").inspect(|_| note!("unload"));
    }

    fn program_start(&self) {
        note!("start");
    }

    fn fork(&self, stage: Fork) {
        match stage {
            Fork::Before => note!("fork"),
            Fork::InParent(child) => note!("parent {}", child.is_some()),
            Fork::InChild => *NOTES.lock().unwrap() = vec!["child".into()],
        }
    }

    fn exec(&self, exec: &mut Exec) {
        note!("exec {}", exec.arguments().last().unwrap().display());
    }

    fn finish(&self, report: &mut Report) -> io::Result<()> {
        write_notes(report)?;
        writeln!(report, ": {:?}", report.exit())
    }
}

fn run(file: &str, flags: &[&str], options: &[&str]) -> Outcome {
    let program = Source::read(&format!("tests/api/{file}")).unwrap().build(CACHE, flags).unwrap();
    let run = Run::new(std::env::current_exe().unwrap()).limit(TIME_LIMIT);
    let tool = file.split('.').next().unwrap();
    let outcome = run.options(["--tool", tool]).options(options).program([program]).unwrap();
    assert!(outcome.status.success() && outcome.stdout == b"ok\n", "{outcome:?}");
    outcome
}

pub fn add(suite: &mut Suite) {
    suite.case("probe_shapes", || Probing(AtLoad(shapes)), " 3 1 2 2 1 1 1 1 1 1 3 3");
    suite.case("probe_state", || Probing(AtLoad(state)), "202, ed7 2 1 1872");
    suite.tool("probe_unwinding", || Probing(AtLoad(unwinding)));
    for (name, flags) in [
        ("dynamic", &[][..]),
        ("static", &["-static"]),
        ("own_unwinder", &["-static-libstdc++", "-no-pie"]),
    ] {
        suite.test(&format!("probe_unwinding::{name}"), move |options| {
            assert_eq!(run("probe_unwinding.cc", flags, options).report, " 7 1");
        });
    }
    suite.test("probes_refuse_32_bit_programs", |options| {
        let program =
            Source::read("tests/api/probe_events.c").unwrap().build(CACHE, &["-m32"]).unwrap();
        let run = Run::new(std::env::current_exe().unwrap()).options(["--tool", "probe_events"]);
        let outcome = run.options(options).program([program]).unwrap();
        assert!(
            outcome.stderr.ends_with(": probe mode is only for 64-bit programs\n"),
            "{outcome:?}"
        );
    });
    suite.tool("probe_events", || Probing(Events));
    suite.test("probe_events", |options| {
        let outcome = run("probe_events.c", &[], options);
        let first = "start, load, unload, load, unload, fork, parent true, exec spawned, exec executed: Exec\n";
        assert_eq!(outcome.report, format!("{first}start: Status(0)\n"));
        assert_eq!(outcome.other_reports, ["child: Status(4)\n", "start: Status(3)\n"]);
    });
}
