//! `-pause_tool`, which gives a debugger time to attach to the tool.

use crate::attachment::PIN_IsAttaching;
use crate::command::command;
use crate::messages::announce;

fn say_pausing(pid: u32) {
    announce(&format!(
        "Pausing for {} seconds to attach to process with pid {pid}\n",
        command().pause
    ));
}

extern "C" fn say_resuming() {
    announce("Resuming\n");
}

fn wait() {
    std::thread::sleep(std::time::Duration::from_secs(command().pause));
}

pub fn before_tool() {
    if command().pause > 0 && !PIN_IsAttaching() {
        say_pausing(std::process::id());
        wait();
        say_resuming();
    }
}

/// With `-pid`, the command does the talking. It ends once the program goes on.
pub fn in_command(pid: u32) {
    if command().pause > 0 {
        say_pausing(pid);
        // SAFETY: the function may run at any time.
        unsafe { libc::atexit(say_resuming) };
    }
}

/// Until the takeover, the command is the process's tracer.
pub fn after_takeover() {
    if PIN_IsAttaching() {
        static ONCE: std::sync::Once = std::sync::Once::new();
        ONCE.call_once(wait);
    }
}
