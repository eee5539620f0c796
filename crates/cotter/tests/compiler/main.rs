//! Runs random routines all over random programs. However they are compiled, the program must end in
//! its native state, and the tool in the state that full calls give it.
//!
//! Started with `--routines FILE`, this binary is the tool. `SEEDS` says how many cases there are.

mod generate;

use std::ffi::CString;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::OnceLock;

use cotter::raw::{Call, Word};
use cotter::testing::Run;
use cotter::{
    Counter, Exit, Gpr, Instruction, Report, StoppedThread, Tool, ToolRegister, Trace, arg,
};
use cotter_testkit::{TIME_LIMIT, run};
use fastrand::Rng;
use generate::{ROUTINES, STATE_WORDS};
use libtest_mimic::{Arguments, Failed, Trial};

#[derive(clap::Args)]
struct Options {
    /// The library of routines
    #[arg(long)]
    routines: String,
    /// Decides where they are called
    #[arg(long)]
    seed: u64,
    /// Call none
    #[arg(long)]
    plain: bool,
}

struct Scatter {
    is_plain: bool,
    instructions: Counter,
    seed: u64,
    functions: Vec<usize>,
    register: ToolRegister,
    /// Equal sums, made by merged additions and by routines.
    sums: [ToolRegister; 2],
    final_state: OnceLock<[u64; STATE_WORDS]>,
}

impl Scatter {
    fn new(options: Options) -> Self {
        let text = |it| CString::new(it).unwrap();
        // SAFETY: the library has no constructors.
        let library = unsafe { libc::dlopen(text(options.routines).as_ptr(), libc::RTLD_NOW) };
        // SAFETY: the library is open, and stays so.
        let find = |it| unsafe { libc::dlsym(library, text(format!("routine{it}")).as_ptr()) };
        let functions = (0..ROUTINES).map(|number| find(number) as usize).collect();
        let [register, sums @ ..] = [(); 3].map(|()| ToolRegister::claim().unwrap());
        Self {
            is_plain: options.plain,
            instructions: Counter::new(),
            seed: options.seed,
            functions,
            register,
            sums,
            final_state: OnceLock::new(),
        }
    }

    fn call(&self, random: &mut Rng, instruction: Instruction<Self>, is_before: bool) -> Call {
        let operand = instruction.memory().next().filter(|_| is_before);
        let mut word = || match (random.u8(..8), operand) {
            (0, _) => Word::of::<Self>(random.u64(..)),
            (1 | 2, _) => Word::of::<Self>(random.u64(..4)),
            (3, _) => Word::of::<Self>(self.register),
            (4, Some(operand)) => Word::of::<Self>(operand.address()),
            (4 | 5, _) if is_before && instruction.is_branch() => Word::of::<Self>(arg::Taken),
            _ => Word::of::<Self>(
                random.choice(Gpr::ALL).filter(|&it| it != Gpr::Rsp).unwrap_or(Gpr::Rax),
            ),
        };
        let words = [Word::of::<Self>(arg::State), word(), word(), word()];
        // A routine that has many forms gets a general one, until its sites are hot.
        let choices = if self.seed.is_multiple_of(5) { 2 } else { ROUTINES };
        // SAFETY: each routine takes these words, and touches only the state.
        unsafe { Call::new(self.functions[random.usize(..choices)] as *const (), &words) }
    }
}

impl Tool for Scatter {
    type State = [u64; STATE_WORDS];

    fn trace(&self, trace: &Trace<Self>) {
        for instruction in trace.instructions() {
            if self.seed % 2 == 1 {
                instruction.add(&self.instructions, 1);
            }
            if self.is_plain {
                continue;
            }
            let random = &mut Rng::with_seed(self.seed << 32 | instruction.address());
            while random.u64(..8) < 1 + self.seed % 4 {
                let point = random.u8(..4);
                let choose = || match point {
                    0 if instruction.falls_through() => (instruction.after(), false),
                    1 if instruction.has_taken_edge() => (instruction.taken(), false),
                    _ => (instruction.before(), true),
                };
                let (mut site, is_before) = choose();
                if random.u8(..4) == 0 {
                    let ([merged, plain], amount) = (self.sums, random.u16(..));
                    site.add(merged, amount);
                    choose().0.call((), move |()| plain.set(plain.get() + u64::from(amount)));
                    if !is_before && random.bool() {
                        choose().0.call((), move |()| assert_eq!(merged.get(), plain.get()));
                    }
                    continue;
                }
                match random.u8(..6) {
                    0 => site = site.when_raw(self.call(random, instruction, is_before)),
                    1 if is_before => site = site.predicated(),
                    _ => {}
                }
                let destination = (random.u8(..4) == 0).then(|| self.register.into());
                site.call_raw(self.call(random, instruction, is_before), destination);
            }
        }
    }

    fn thread_end(&self, thread: &mut StoppedThread, state: Self::State, _: Exit) {
        assert_eq!(thread.get(self.sums[0]), thread.get(self.sums[1]));
        self.final_state.set(state).unwrap();
    }

    fn finish(&self, report: &mut Report) -> io::Result<()> {
        write!(report, "{} {:x?}", self.instructions.get(), self.final_state.get().unwrap())
    }
}

fn assemble(folder: &Path, name: &str, text: &str, flag: &str) -> io::Result<String> {
    let (source, output) = (folder.join(format!("{name}.s")), folder.join(name));
    std::fs::write(&source, text)?;
    run(Command::new("gcc").args(["-nostdlib", flag, "-o"]).args([&output, &source]))?
        .succeeded()?;
    Ok(output.display().to_string())
}

fn check(seed: u64) -> Result<(), Failed> {
    let folder = tempfile::tempdir()?;
    let program = assemble(folder.path(), "program", &generate::program(seed), "-static")?;
    let routines = assemble(folder.path(), "routines", &generate::routines(!seed), "-shared")?;
    let native = run(&mut Command::new(&program))?.succeeded()?;
    let under = |options: &[&str]| {
        let run = Run::new(std::env::current_exe().unwrap()).limit(TIME_LIMIT);
        let run = run.options(["--routines", &routines, "--seed", &seed.to_string()]);
        let outcome = run.options(options).program([&program]).unwrap();
        assert!(
            outcome.status.success() && outcome.stdout == native.stdout,
            "{options:?}: {outcome:?}"
        );
        outcome
    };
    let (called, inlined) = (under(&["--no-inline"]), under(&["--explain"]));
    assert!(inlined.stderr.contains("inlined"), "{}", inlined.stderr);
    assert_eq!(inlined.report, called.report);
    assert_eq!(under(&["--hot-threshold", "20"]).report, called.report, "on hot paths");
    for threshold in ["0", "2", "20"] {
        let plain = under(&["--plain", "--hot-threshold", threshold]).report;
        assert_eq!(plain.split(' ').next(), called.report.split(' ').next(), "the count");
    }
    Ok(())
}

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|it| it == "--routines") {
        return cotter::main_with(Scatter::new);
    }
    let seeds = std::env::var("SEEDS").map_or(100, |it| it.parse().expect("SEEDS is a number"));
    let trials = (0..seeds).map(|seed| Trial::test(format!("seed_{seed}"), move || check(seed)));
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}
