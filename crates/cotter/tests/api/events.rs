//! Every event, and their order.

use std::io;
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;

use cotter::{
    ContextChange, Delivery, Exec, Exit, Fork, Image, ImageRole, Registers, Report, Signal,
    StoppedThread, SystemCall, Thread, Tool,
};

use crate::support::{NOTES, Suite, note, run, write_notes};

const START: &str = "load Program, load Loader, load Vdso, program, start 0";
const UNLOAD: &str = "unload Program, unload Loader, unload Vdso";

pub fn add(suite: &mut Suite) {
    suite.tool("events", || {
        cotter::intercept_signal(libc::SIGHUP, false);
        cotter::intercept_signal(libc::SIGQUIT, true);
        Events
    });
    suite.test("events", |options| {
        let outcome = run("events", options, "events", &[]);
        assert_eq!(outcome.status.signal(), Some(libc::SIGTERM), "{outcome:?}");
        let end = |exit| format!("exiting {exit}, end 0 {exit}, {UNLOAD}, finish {exit}");
        let expected = format!(
            "{START}, load Library, unload Library, start 1, end 1 Status(0), \
             signal 10 true, Signal(10), SignalReturn, signal 12 false, signal 1 false, \
             signal 3 false, changed, Before, in parent, start 1, end 1 Status(4), \
             exec again, {}; {START}, signal 15 false, FatalSignal(15), {}; ",
            end("Exec"),
            end("Signal(15)")
        );
        assert_eq!(outcome.report, expected);
        assert_eq!(outcome.other_reports, [format!("in child, {}; ", end("Status(3)"))]);
    });
}

struct Events;

fn is_noted(image: &Image) -> bool {
    image.role() != ImageRole::Library || image.routine_named("plugged").is_some()
}

impl Tool for Events {
    type State = ();

    fn image_loaded(&self, image: &Image) {
        assert_eq!(cotter::images().last().unwrap().id(), image.id());
        if image.role() == ImageRole::Vdso {
            assert!(image.routine_named("__vdso_gettimeofday").is_some());
        }
        if is_noted(image) {
            note!("load {:?}", image.role());
        }
    }

    fn image_unloaded(&self, image: &Image) {
        assert_eq!(cotter::read_value(image.range().start), Ok(*b"\x7fELF"));
        if is_noted(image) {
            note!("unload {:?}", image.role());
        }
    }

    fn code_changed(&self, code: Range<u64>) {
        if cotter::read_value(code.start) == Ok([0xb8u8, 2, 0, 0, 0, 0xc3]) {
            note!("changed");
        }
    }

    fn program_start(&self) {
        note!("program");
    }

    fn thread_start(&self, thread: &mut Thread<Self>) {
        note!("start {}", thread.id());
    }

    fn thread_end(&self, thread: &mut StoppedThread, (): (), exit: Exit) {
        note!("end {} {exit:?}", thread.id());
    }

    fn system_call_entry(&self, _: &mut Thread<Self>, call: &mut SystemCall) {
        match call.name() {
            Some("getsid") => call.skip(77),
            Some("getpgid") => call.arguments[0] = 0,
            _ => {}
        }
    }

    fn system_call_exit(&self, _: &mut Thread<Self>, call: &SystemCall, result: &mut i64) {
        *result += i64::from(call.number == libc::SYS_getpgid);
    }

    fn signal(&self, _: &mut Thread<Self>, signal: &Signal) -> Delivery {
        if signal.number() != libc::SIGCHLD {
            note!("signal {} {}", signal.number(), signal.has_handler());
        }
        match signal.number() {
            libc::SIGUSR2 | libc::SIGQUIT => Delivery::Discard,
            _ => Delivery::Deliver,
        }
    }

    fn context_changed(&self, _: &mut Thread<Self>, _: &Registers, change: ContextChange) {
        note!("{change:?}");
    }

    fn fork(&self, _: &mut Thread<Self>, stage: Fork) {
        match stage {
            Fork::InParent(Some(_)) => note!("in parent"),
            Fork::InChild => *NOTES.lock().unwrap() = vec!["in child".into()],
            _ => note!("{stage:?}"),
        }
    }

    fn exec(&self, exec: &mut Exec) {
        note!("exec {}", exec.arguments().last().unwrap().display());
    }

    fn about_to_exit(&self, exit: Exit) {
        note!("exiting {exit:?}");
    }

    fn finish(&self, report: &mut Report) -> io::Result<()> {
        note!("finish {:?}; ", report.exit());
        write_notes(report)
    }
}
