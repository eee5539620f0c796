//! Pin's command line: `pin [SWITCHES] [-t TOOL [TOOL'S SWITCHES]] -- PROGRAM [ARGUMENTS]`.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{LazyLock, OnceLock};

use crate::ffi::lock;
use crate::memory::{Wishes, parse_range};
use crate::messages::{ERROR_FILE, PIN_LOG, START, TOOL_LOG, console, fail};
use crate::text::{parse_flag, parse_integer};
use crate::{attachment, cache, debugger, loader, pause, process};

const HELP: &str = "\
Usage: pin [SWITCHES] [-t TOOL.so [TOOL'S SWITCHES]] -- PROGRAM [ARGUMENTS]
       pin [SWITCHES] -pid PID [-t TOOL.so [TOOL'S SWITCHES]]

General switches
  -t64 TOOL.so                The tool for 64-bit programs, when that of -t is for 32-bit ones
  -follow_execv               Run the programs that this one executes under the tool too
  -probe                      Use probe mode, whichever way the tool starts the program
  -mesgon log_probe           Log why each probe that fails is refused
  -logfile FILE               Where errors are logged (pin.log); -unique_logfile adds the pid
  -error_file FILE            Write errors there, as XML; -unique_error_file adds the pid
  -pause_tool SECONDS         Print the pid and wait, so that a debugger can attach
  -inline 0                   Make a full call of each analysis routine
  -log_inline                 Say on stderr what was inlined of each analysis routine
  -assert_check_inline        Fail if a routine with IARG_CHECK_INLINE always needs a full call
  -tool_load_option deepbind  Prefer the symbols of the tool's own libraries
  -version, -help

Debugger switches
  -appdebug                   Wait for GDB before the program's first instruction
  -appdebug_enable            Let GDB connect while the program runs
  -appdebug_server_port PORT  Listen there, instead of at a free port
  -appdebug_allow_remote      Listen for other machines too; any user there can then run code here
  -appdebug_silent            Do not print how to connect

Memory switches
  -cc_memory_size BYTES       The most memory for translated code
  -cc_memory_range LOW:HIGH   The addresses for translated code
  -pin_memory_size BYTES      The most heap for Cotter and the tool
  -pin_memory_range LOW:HIGH  The addresses for their heap, stacks and tables
  -restrict_memory LOW:HIGH   Addresses that they leave free
  -reserve_memory FILE        Ranges to map for the program: lines of LOW HIGH text|data
  -thread_stack_size KIB      The stack for the tool's code on each of the program's threads
";

/// Switches that worked around Pin's own limits, or tuned its internals.
const IDLE_FLAGS: &str = "ifeellucky mt xyzzy slow_asserts smc_support smc_strict smc_check_all \
    statistic late_injection inline_bridge jit_all_exits liveness nocmov use_sahf sa_canonical \
    virtual_segments recycle_rtn txrep bridge_save_mxcsr bridge_save_x87 bridge_set_mxcsr \
    allow_AVX_support log_server randomOffsetProbes bridge_save_fp probe_clone_on_posixspawn";
const IDLE_SETTINGS: &str = "injection tool_exit_timeout mesgoff p32 p64 inline_maxlen \
    max_jit_recursion_level max_rtn region_max_bbls";

/// What the switches before the tool's say.
#[derive(Default)]
pub struct Command {
    /// All of it, as the tool's `main` gets it.
    pub line: Vec<OsString>,
    pub tool: Option<PathBuf>,
    /// Where in `line` each tool is named, and its full path. That of `-t64` comes first.
    pub tools: Vec<(usize, PathBuf)>,
    pub program: Vec<OsString>,
    pid: Option<u32>,
    pub is_standalone: bool,
    pub wants_probes: bool,
    pub logs_probes: bool,
    pub follows_exec: bool,
    pub never_inlines: bool,
    pub explains: bool,
    pub binds_deeply: bool,
    pub pause: u64,
    pub checks_inlining: bool,
    pub memory: Wishes,
}

impl Command {
    /// The process to attach to. After an `exec` that is followed, the line names a program too.
    pub fn target(&self) -> Option<u32> {
        self.pid.filter(|_| self.program.is_empty())
    }

    fn is_program_32_bit(&self) -> bool {
        self.program.first().and_then(|name| cotter::architecture_of(name))
            == Some(cotter::Architecture::Ia32)
    }
}

static COMMAND: OnceLock<Command> = OnceLock::new();

pub fn command() -> &'static Command {
    COMMAND.get().expect("the command line is read first")
}

pub fn version() -> String {
    format!("Pin: pin-3.31-98869-cotter-{}", env!("CARGO_PKG_VERSION"))
}

/// Whether a binary that was started by this name is a kit's `pin`.
pub fn is_launcher(name: &OsStr) -> bool {
    Path::new(name)
        .file_name()
        .is_some_and(|name| name == "pin" || name == "pinbin" || name == "pin.sh")
}

fn print_and_exit(text: &str) -> ! {
    console(text.as_bytes());
    std::process::exit(0)
}

fn parse(line: Vec<OsString>) -> Command {
    let end = line.iter().position(|it| it == "--").unwrap_or(line.len());
    let mut command =
        Command { program: line.iter().skip(end + 1).cloned().collect(), ..Command::default() };
    let (mut log, mut errors, mut wants_help) = (None, None, false);
    let (mut is_log_unique, mut are_errors_unique) = (false, false);
    let mut switches = line[..end].iter().enumerate().skip(1).peekable();
    while let Some((position, switch)) = switches.next() {
        let switch = switch.to_string_lossy();
        let name = &*switch.strip_prefix('-').unwrap_or_default().replace('-', "_");
        let is_among = |names: &str| names.split(' ').any(|it| it == name);
        let given = switches.peek().and_then(|(_, next)| parse_flag(next.to_str()?));
        let mut take = |is_flag: bool| match switches
            .next_if(|next| if is_flag { given.is_some() } else { next.1 != "-t" })
        {
            None if !is_flag => fail!("[tid:{}] missing argument for {switch}", std::process::id()),
            next => next.map(|(_, value)| value.clone()).unwrap_or_default(),
        };
        let flag = |_| given.unwrap_or(true);
        let number = |value: OsString| parse_integer(&value.to_string_lossy(), 64);
        match name {
            "h" | "help" => wants_help = true,
            "version" => print_and_exit(&format!(
                "{}\nCopyright Cotter's authors. It is not Intel's Pin.\n",
                version()
            )),
            "t" | "t64" => {
                let tool = take(false);
                // With two, the last is for 32-bit programs.
                if command.tool.is_none() || command.is_program_32_bit() {
                    command.tool = Some(tool.clone().into());
                }
                let path = Path::new(&tool).canonicalize().unwrap_or(tool.into());
                command.tools.push((position + 1, path));
                if name == "t" {
                    break;
                }
            }
            "follow_execv" => command.follows_exec = flag(take(true)),
            "inline" => command.never_inlines = !flag(take(true)),
            "log_inline" => command.explains = flag(take(true)),
            "unique_logfile" => is_log_unique = flag(take(true)),
            "unique_error_file" => are_errors_unique = flag(take(true)),
            "logfile" => log = Some(take(false)),
            "error_file" => errors = Some(take(false)),
            "pause_tool" | "pause" => command.pause = number(take(false)),
            "tool_load_option" => command.binds_deeply = take(false) == "deepbind",
            "cc_memory_size" | "cc_memory_size_64" => {
                cache::set_limit(number(take(false)) as usize)
            }
            "cc_memory_range" => command.memory.layout.cache_range = parse_range(&take(false)),
            "pin_memory_range" => command.memory.layout.host_range = parse_range(&take(false)),
            "restrict_memory" => command.memory.layout.avoided.extend(parse_range(&take(false))),
            "reserve_memory" => command.memory.reserve_from(&take(false)),
            "pin_memory_size" => {
                command.memory.heap_limit = Some(number(take(false))).filter(|&size| size != 0)
            }
            "thread_stack_size" => {
                command.memory.layout.stack_size = Some(number(take(false)).saturating_mul(1024))
            }
            "assert_check_inline" => command.checks_inlining = flag(take(true)),
            "probe" => command.wants_probes = flag(take(true)),
            "mesgon" => command.logs_probes |= take(false) == "log_probe",
            "pid" => {
                command.pid = Some(
                    number(take(false))
                        .try_into()
                        .unwrap_or_else(|_| fail!("{switch} takes a process id")),
                )
            }
            "appdebug" => {
                let (mode, is_set) = (&mut *lock(&debugger::MODE), flag(take(true)));
                (mode.is_enabled, mode.stops_at_entry) = (mode.is_enabled || is_set, is_set);
            }
            "appdebug_enable" => lock(&debugger::MODE).is_enabled |= flag(take(true)),
            "appdebug_silent" => lock(&debugger::MODE).is_silent = flag(take(true)),
            "appdebug_allow_remote" => lock(&debugger::MODE).allows_remote = flag(take(true)),
            "appdebug_server_port" => {
                let port = number(take(false)).try_into();
                lock(&debugger::MODE).port =
                    port.unwrap_or_else(|_| fail!("{switch} takes a port"));
            }
            _ if is_among(IDLE_FLAGS) => _ = take(true),
            _ if is_among(IDLE_SETTINGS) => _ = take(false),
            _ if name.starts_with("appdebug") => {
                fail!("{switch} is not supported: Cotter serves one GDB, for the first program")
            }
            "pin_image_memory_range" => {
                fail!("{switch} is not supported: the system chooses where Cotter's binary goes")
            }
            _ => fail!(
                "unknown switch {switch}; the program goes after --, and -help lists the switches"
            ),
        }
    }
    if wants_help {
        print_and_exit(HELP);
    }
    let is_named = log.is_some() || is_log_unique;
    lock(&PIN_LOG).name(log.unwrap_or("pin.log".into()), is_log_unique);
    if is_named {
        lock(&PIN_LOG).write(format!("{}\n", version()).as_bytes());
    }
    errors.into_iter().for_each(|path| lock(&ERROR_FILE).name(path, are_errors_unique));
    Command { line, ..command }
}

/// Does what `pin` does with this command line, whose first word is the command's own name.
pub fn main(line: Vec<OsString>) -> ExitCode {
    LazyLock::force(&START);
    LazyLock::force(&process::INHERITED_ADDRESS_SPACE_LIMIT);
    lock(&PIN_LOG).name("pin.log", false);
    lock(&TOOL_LOG).name("pintool.log", false);
    crate::threads::claim_registers();
    let command = COMMAND.get_or_init(|| match &line[1..] {
        [switch, tool, own @ ..] if switch == "-standalone" => Command {
            tool: Some(tool.into()),
            line: own.to_vec(),
            is_standalone: true,
            ..Command::default()
        },
        _ => parse(line),
    });
    // The loader's variables are for the program, so the tool waits for a host without them.
    if !command.program.is_empty() && cotter::will_restart() {
        process::PIN_StartProgram(None);
    }
    // The tool runs only in the program's process.
    if let Some(pid) = command.target().filter(|_| !attachment::begin()) {
        pause::in_command(pid);
        process::PIN_StartProgram(None);
    }
    command.memory.impose();
    match &command.tool {
        Some(tool) => {
            let status = loader::run_tool(tool, command);
            attachment::decline(&format!("the tool's main has returned {status}"));
            std::process::exit(status)
        }
        None => {
            pause::before_tool();
            process::PIN_StartProgram(None)
        }
    }
}
