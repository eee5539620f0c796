//! Starting and ending the program, and following it through `exec`.

use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, OnceLock};

use cotter::Gpr::Rsp;
use cotter::{Exec, Options, Registers, ReportOptions};

use crate::callbacks::{self, Event};
use crate::command::{command, is_launcher, version};
use crate::constants::*;
use crate::events::Pin;
use crate::ffi::{self, Name, Text};
use crate::ia32;
use crate::loader::TOOL_PATH;
use crate::messages::{console, fail};
use crate::{attachment, debugger, knobs, locks, memory, probe_mode, threads};

static HAS_CONCURRENT_SYSTEM_CALLS: AtomicBool = AtomicBool::new(false);
static HAS_STARTED: AtomicBool = AtomicBool::new(false);
static AUXILIARY_VECTOR: OnceLock<Vec<[u64; 2]>> = OnceLock::new();
pub static INHERITED_ADDRESS_SPACE_LIMIT: LazyLock<Option<u64>> =
    LazyLock::new(memory::address_space_limit);

/// Whether the tool's `main` has asked for the program to start.
pub fn has_started() -> bool {
    HAS_STARTED.load(Relaxed)
}

pub fn has_concurrent_system_calls() -> bool {
    HAS_CONCURRENT_SYSTEM_CALLS.load(Relaxed)
}

/// `PIN_Init`.
pub extern "C" fn cotter_init_1(count: i32, arguments: *const Text) -> bool {
    let all: Vec<&CStr> = ffi::strings(count, arguments).take_while(|&it| it != c"--").collect();
    let first = if command().is_standalone {
        Some(1)
    } else {
        all.iter().position(|&it| it == c"-t").map(|at| at + 2)
    };
    !knobs::parse(first.and_then(|first| all.get(first..)).unwrap_or_default())
}

pub extern "C" fn PIN_CreateDefaultConfigurationInfo() -> &'static mut u32 {
    Box::leak(Box::new(PIN_CALLBACK_TYPE_NONE))
}

pub extern "C" fn PIN_SetAllowedConcurrentCallbacks(configuration: &mut u32, kinds: u32) {
    *configuration = kinds;
}

pub extern "C" fn PIN_StartProgram(configuration: Option<&u32>) -> ! {
    if command().wants_probes {
        probe_mode::PIN_StartProgramProbed();
    }
    probe_mode::refuse_probed_callbacks();
    HAS_CONCURRENT_SYSTEM_CALLS.store(configuration == Some(&PIN_CALLBACK_TYPE_SYSCALL), Relaxed);
    start(Pin)
}

pub fn start(tool: impl cotter::Tool) -> ! {
    let command = command();
    let mut options = match command.target() {
        Some(pid) => Options::for_process(pid),
        None if command.program.is_empty() => fail!("Missing application name: it goes after --"),
        None => Options::new(&command.program),
    };
    options.stays = true;
    debugger::configure(&mut options);
    attachment::commit();
    HAS_STARTED.store(true, Relaxed);
    // A handler, or a debugger, must see the routine's own code and registers.
    options.no_inline =
        command.never_inlines || command.pause > 0 || Event::InternalException.is_wanted();
    // Cotter applies such limits to the program alone, but a tool that sets one means itself too.
    let limit =
        memory::address_space_limit().filter(|&it| Some(it) != *INHERITED_ADDRESS_SPACE_LIMIT);
    limit.into_iter().for_each(cotter::limit_heap);
    options.explain = command.explains;
    options.cache_size = crate::cache::limit();
    crate::exceptions::prepare();
    let failure = cotter::try_run(tool, &options, &ReportOptions::default());
    command.target().inspect(|_| attachment::refuse(&failure));
    // Scripts look for the C library's spelling of the reason.
    let (program, reason) = failure.rsplit_once(": ").unwrap_or(("Cotter", &failure));
    let (initial, rest) = reason.split_at(reason.ceil_char_boundary(1));
    fail!("{program}: {}{rest}", initial.to_uppercase())
}

pub extern "C" fn PIN_ExitApplication(status: i32) -> ! {
    let place = match callbacks::current() {
        Some(Event::ThreadFini) => "a thread-fini function",
        Some(Event::Fini | Event::UnlockedFini | Event::PrepareForFini) => {
            "an application-fini function"
        }
        // Another thread may be waiting for this one's translation, and would never stop.
        Some(Event::Trace) if !threads::is_alone() => {
            "a TRACE or INS callback while other threads run"
        }
        _ => {
            locks::give_up_client();
            cotter::exit(status as u8)
        }
    };
    fail!("It is prohibited to call PIN_ExitApplication() from {place}")
}

pub extern "C" fn PIN_IsProcessExiting() -> bool {
    crate::events::is_ending()
}

pub extern "C" fn PIN_ExitProcess(status: i32) -> ! {
    // SAFETY: a null stream means all of them.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::_exit(status)
    }
}

/// Runs the tool's static destructors, which close its streams.
pub fn finalize_tool() {
    unsafe extern "C" {
        fn __cxa_finalize(library: *const ());
    }
    // SAFETY: null means every library, and none of the tool's callbacks is called again.
    unsafe { __cxa_finalize(std::ptr::null()) }
}

pub extern "C" fn cotter_version() -> &'static Name {
    static VERSION: LazyLock<&Name> = LazyLock::new(|| Name::new(version()));
    &VERSION
}

pub extern "C" fn PIN_VmFullPath() -> Text {
    let binary = std::path::absolute(&command().line[0]).ok().filter(|path| path.exists());
    Text::lasting(
        binary.or(std::env::current_exe().ok()).unwrap_or_default().as_os_str().as_bytes(),
    )
}

pub extern "C" fn PIN_ToolFullPath() -> Text {
    Text::lasting(TOOL_PATH.get().map_or(&[][..], |path| path.as_os_str().as_bytes()))
}

pub extern "C" fn PIN_GetPid() -> u32 {
    std::process::id()
}

/// Cotter's, until the program has been loaded.
pub fn own_auxiliary_vector() -> Vec<[u64; 2]> {
    let own = std::fs::read("/proc/self/auxv").unwrap_or_default();
    own.chunks_exact(16).map(bytemuck::pod_read_unaligned).collect()
}

pub fn set_auxiliary_vector(entries: Vec<[u64; 2]>) {
    AUXILIARY_VECTOR.get_or_init(|| entries.into_iter().take_while(|it| it[0] != 0).collect());
}

/// `first` is the state at the program's first instruction.
pub fn note_auxiliary_vector(first: &Registers) {
    AUXILIARY_VECTOR.get_or_init(|| {
        let size = cotter::architecture().word_size();
        let mut words =
            (first[Rsp]..).step_by(size).skip(1).map_while(|at| cotter::read_word(at).ok());
        // The arguments and the environment come first, and each ends with a zero.
        words.by_ref().filter(|&word| word == 0).nth(1);
        std::iter::from_fn(|| Some([words.next().filter(|&kind| kind != 0)?, words.next()?]))
            .collect()
    });
}

pub extern "C" fn PIN_GetAuxVectorValue(kind: u64, is_found: Option<&mut bool>) -> u64 {
    use libc::{AT_BASE, AT_ENTRY, AT_EXECFN, AT_PHDR, AT_PHNUM, AT_RANDOM};
    let find = |entries: &[[u64; 2]]| entries.iter().find(|it| it[0] == kind).map(|it| it[1]);
    let value = match AUXILIARY_VECTOR.get() {
        Some(entries) => find(entries),
        None if [AT_BASE, AT_ENTRY, AT_EXECFN, AT_PHDR, AT_PHNUM, AT_RANDOM].contains(&kind) => {
            fail!(
                "PIN_GetAuxVectorValue knows entry {kind} only once the program's first thread has started"
            )
        }
        // The others describe the machine and the user, and so are the same as Cotter's.
        None => find(&own_auxiliary_vector()),
    };
    is_found.into_iter().for_each(|place| *place = value.is_some());
    value.unwrap_or(0)
}

/// What a `CHILD_PROCESS` points to.
pub struct Child {
    arguments: Vec<OsString>,
    /// Pin's command line, up to the `--`.
    line: Vec<OsString>,
}

pub fn follow(exec: &mut Exec) {
    let command = command();
    exec.follow = command.follows_exec;
    if !exec.follow {
        return;
    }
    let mut line: Vec<_> = command.line.iter().take_while(|&it| it != "--").cloned().collect();
    for (position, path) in &command.tools {
        line[*position] = path.into();
    }
    let own_line = line.clone();
    let mut child = Child { arguments: exec.arguments().map(Into::into).collect(), line };
    if let Some(callback) = Event::FollowChild.callbacks().last() {
        exec.follow =
            Event::FollowChild.during(|| callback.call(&[ffi::address(&raw mut child)])) as u8 != 0;
    }
    let lacks_tool =
        command.tools.len() == 1 && exec.architecture().is_some_and(|it| it != ia32::target());
    if exec.follow && child.line == own_line && lacks_tool {
        let path = exec.path().display();
        console(format!("cotter: {path} runs natively: the tool is for another width; -t64 beside -t names one for each\n").as_bytes());
        exec.follow = false;
    }
    if !child.line.first().is_some_and(|name| is_launcher(name)) {
        child.line.splice(..child.line.len().min(1), ["pin".into()]);
    }
    let program = [exec.path().into()].into_iter().chain(child.arguments.into_iter().skip(1));
    exec.tool_arguments = child.line.into_iter().chain(["--".into()]).chain(program).collect();
}

pub extern "C" fn CHILD_PROCESS_GetId(_: &Child) -> u32 {
    PIN_GetPid()
}

pub extern "C" fn CHILD_PROCESS_GetCommandLine(
    child: &Child,
    count: &mut i32,
    array: &mut *const Text,
) {
    *count = child.arguments.len() as i32;
    *array = ffi::leak_strings(child.arguments.iter().map(|it| it.as_bytes()));
}

pub extern "C" fn CHILD_PROCESS_SetPinCommandLine(
    child: &mut Child,
    count: i32,
    array: *const Text,
) {
    let words = ffi::strings(count, array).take_while(|&it| it != c"--");
    child.line = words.map(|it| OsStr::from_bytes(it.to_bytes()).into()).collect();
}

pub extern "C" fn PIN_IsActionPending(_: u32) -> bool {
    threads::PIN_IsApplicationThread() && cotter::is_interrupted()
}
