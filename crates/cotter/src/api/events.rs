//! What the tool is told in events.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use cotter_x86::Gpr::Rax;

use super::registers::system_call_registers;
use crate::Registers;
use crate::linux::handoff::Settings;
use crate::linux::signal::SigInfo;

/// A system call.
///
/// ```
/// # use cotter::{SystemCall, Thread, Tool};
/// # struct Example;
/// # impl Tool for Example {
/// #     type State = ();
/// /// Makes every `fsync` fail.
/// fn system_call_entry(&self, _: &mut Thread<Self>, call: &mut SystemCall) {
///     if call.name() == Some("fsync") {
///         call.skip(-i64::from(libc::EIO));
///     }
/// }
/// # }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemCall {
    /// Its number.
    pub number: i64,
    /// Its arguments, and whatever else the registers for them hold.
    pub arguments: [u64; 6],
    is_32_bit: bool,
    skipped_with: Option<i64>,
}

impl SystemCall {
    /// The result of a call that a signal has interrupted, and that will be made again. The program
    /// never sees it. It is the kernel's `-ERESTARTSYS`.
    pub const RESTARTING: i64 = -512;

    pub(crate) fn from_registers(registers: &Registers, is_32_bit: bool) -> Self {
        let mask = if is_32_bit { u32::MAX.into() } else { u64::MAX };
        let arguments = system_call_registers(is_32_bit).map(|register| registers[register] & mask);
        Self { number: (registers[Rax] as i32).into(), arguments, is_32_bit, skipped_with: None }
    }

    /// This call, with the changes that make `edited` of `original`.
    pub(crate) fn with_edits(self, original: &Self, edited: &Self) -> Self {
        let argument = |index: usize| if edited.arguments[index] == original.arguments[index] { &self } else { edited }.arguments[index];
        let number = if edited.number == original.number { self.number } else { edited.number };
        Self { number, arguments: std::array::from_fn(argument), ..*edited }
    }

    pub(crate) fn skipped_with(&self) -> Option<i64> {
        self.skipped_with
    }

    /// Whether it is made by `int 0x80`, and so has the numbers of i386.
    pub fn is_32_bit(&self) -> bool {
        self.is_32_bit
    }

    /// Its name, such as `openat`, if Cotter knows it.
    pub fn name(&self) -> Option<&'static str> {
        let number = usize::try_from(self.number).ok()?;
        match self.is_32_bit {
            true => syscalls::x86::Sysno::new(number).map(|call| call.name()),
            false => syscalls::x86_64::Sysno::new(number).map(|call| call.name()),
        }
    }

    /// Keeps the call from the kernel. The program gets `result`: a negated `errno` for a failure.
    pub fn skip(&mut self, result: i64) {
        self.skipped_with = Some(result);
    }
}

/// A signal on its way to the program.
///
/// ```
/// # use cotter::{Delivery, Signal, Thread, Tool};
/// # struct Example;
/// # impl Tool for Example {
/// #     type State = ();
/// fn signal(&self, thread: &mut Thread<Self>, signal: &Signal) -> Delivery {
///     if let Some(address) = signal.fault_address() {
///         eprintln!("fault for {address:#x}, from {:x?}", thread.backtrace());
///     }
///     Delivery::Deliver
/// }
/// # }
/// ```
#[derive(Clone, Copy)]
pub struct Signal {
    info: SigInfo,
    is_fault: bool,
    has_handler: bool,
}

impl Signal {
    pub(crate) fn new(info: SigInfo, is_fault: bool, has_handler: bool) -> Self {
        Self { info, is_fault, has_handler }
    }

    /// Its number.
    pub fn number(&self) -> i32 {
        self.info.signal
    }

    /// Its `si_code`.
    pub fn code(&self) -> i32 {
        self.info.code
    }

    /// If the thread's own instruction raised it, its `si_addr`.
    pub fn fault_address(&self) -> Option<u64> {
        self.is_fault.then_some(self.info.address)
    }

    /// Whether the program has a handler for it.
    pub fn has_handler(&self) -> bool {
        self.has_handler
    }

    /// Its whole `siginfo_t`, as a 64-bit program has it.
    pub fn info(&self) -> &[u8] {
        bytemuck::bytes_of(&self.info)
    }
}

/// What becomes of a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// The program gets it.
    Deliver,
    /// The program goes on as if it had not come. A fault recurs, unless the tool has removed its
    /// cause or moved RIP.
    Discard,
}

/// Why a thread's registers have changed all at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContextChange {
    /// The handler for this signal is about to start.
    Signal(i32),
    /// A handler has returned.
    SignalReturn,
    /// This signal is about to end the process.
    FatalSignal(i32),
}

/// The stages of a fork. The child of a `vfork` comes as a thread.
///
/// ```
/// # use cotter::{Fork, Thread, Tool};
/// # struct Example;
/// # impl Tool for Example {
/// type State = u64;
///
/// /// A child starts with a copy of its parent's count.
/// fn fork(&self, thread: &mut Thread<Self>, stage: Fork) {
///     if stage == Fork::InChild {
///         *thread.state() = 0;
///     }
/// }
/// # }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fork {
    /// It is about to happen.
    Before,
    /// In the parent, with the child's pid unless it failed.
    InParent(Option<u32>),
    /// In the child. Of the parent's threads it has only this one, and none of the tool's own.
    InChild,
}

/// An `exec` that is about to happen.
///
/// ```
/// # use cotter::{Exec, Tool};
/// # struct Example;
/// # impl Tool for Example {
/// #     type State = ();
/// fn exec(&self, exec: &mut Exec) {
///     exec.follow &= exec.path() != "/usr/bin/make";
/// }
/// # }
/// ```
pub struct Exec<'a> {
    path: &'a CStr,
    arguments: &'a [CString],
    architecture: Option<crate::Architecture>,
    /// Whether the new program runs under the tool, or else natively.
    pub follow: bool,
    /// The command line that the tool's binary starts again with. Any program in it is ignored.
    pub tool_arguments: Vec<OsString>,
}

fn os_str(text: &CStr) -> &OsStr {
    OsStr::from_bytes(text.to_bytes())
}

impl<'a> Exec<'a> {
    pub(crate) fn new(
        path: &'a CStr,
        arguments: &'a [CString],
        architecture: Option<crate::Architecture>,
        settings: &Settings,
    ) -> Self {
        let tool_arguments =
            settings.host_arguments.iter().map(|it| os_str(it).to_owned()).collect();
        Self { path, arguments, architecture, follow: settings.follow, tool_arguments }
    }

    pub(crate) fn into_choices(self) -> (bool, Vec<CString>) {
        let convert = |argument: OsString| {
            CString::new(argument.into_vec()).expect("the tool's arguments hold no zero byte")
        };
        (self.follow, self.tool_arguments.into_iter().map(convert).collect())
    }

    /// The path that the program gave.
    pub fn path(&self) -> &'a OsStr {
        os_str(self.path)
    }

    /// The new program's instruction set, unless it is one that Cotter cannot follow into.
    pub fn architecture(&self) -> Option<crate::Architecture> {
        self.architecture
    }

    /// The new program's arguments, from its name on.
    pub fn arguments(&self) -> impl ExactSizeIterator<Item = &'a OsStr> + use<'a> {
        self.arguments.iter().map(|argument| os_str(argument))
    }
}
