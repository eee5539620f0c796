//! Signals that an instruction raises, which cannot wait.

use bytemuck::{Pod, Zeroable};
use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
use linux_raw_sys::general::{
    BUS_ADRERR, FPE_INTDIV, ILL_ILLOPN, SEGV_ACCERR, SEGV_MAPERR, SI_KERNEL, TRAP_TRACE,
};

use super::SigInfo;
use super::abi::UserContext;
use crate::linux::sys;
use crate::x86::{features, flag};

const DIVISION: u64 = 0;
const DEBUG: u64 = 1;
const OVERFLOW: u64 = 4;
const BOUND_RANGE: u64 = 5;
const INVALID_OPCODE: u64 = 6;
const SEGMENT_NOT_PRESENT: u64 = 11;
const STACK_SEGMENT: u64 = 12;
const GENERAL_PROTECTION: u64 = 13;
const PAGE_FAULT: u64 = 14;

// Bits of a page fault's error code.
const PRESENT: u64 = 1;
const WRITE: u64 = 2;
const USER: u64 = 4;
const FETCH: u64 = 16;

/// What the processor said.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Trap {
    pub number: u64,
    pub error: u64,
    pub address: u64,
}

/// All zeros is a valid value.
#[derive(Clone, Copy, Default)]
pub struct Fault {
    pub(super) info: SigInfo,
    trap: Trap,
    /// Otherwise it is the kernel that objects, and `trap` says nothing.
    pub(super) is_from_processor: bool,
    /// The instruction has not run, so the processor sets the resume flag.
    is_restartable: bool,
    /// The processor might know the instruction, though the decoder does not.
    pub(super) is_undecodable: bool,
    /// The address in `info` is that of the instruction, in the cache.
    names_cached_code: bool,
}

impl Fault {
    pub(super) fn caught(info: &SigInfo, context: &UserContext) -> Self {
        Self {
            info: *info,
            trap: Trap {
                number: context.trap_number,
                error: context.error,
                address: context.fault_address,
            },
            is_from_processor: true,
            is_restartable: context.flags & flag::RESUME != 0,
            is_undecodable: false,
            names_cached_code: [SIGILL, SIGFPE, SIGTRAP].contains(&info.signal)
                && info.address != 0,
        }
    }

    /// A fault as the processor would raise it, for the tool.
    pub fn injected(signal: i32, code: i32, address: u64) -> Self {
        let number = match signal {
            SIGSEGV | SIGBUS => PAGE_FAULT,
            SIGILL => INVALID_OPCODE,
            SIGTRAP => DEBUG,
            _ => DIVISION,
        };
        Self::new(signal, code as u32, address, number, if number == PAGE_FAULT { USER } else { 0 })
    }

    fn new(signal: i32, code: u32, address: u64, number: u64, error: u64) -> Self {
        Self {
            info: SigInfo::new(signal, code as i32, address),
            trap: Trap { number, error, address: if number == PAGE_FAULT { address } else { 0 } },
            is_from_processor: true,
            is_restartable: number != DEBUG && number != OVERFLOW,
            ..Self::default()
        }
    }

    fn access(address: u64, error: u64) -> Self {
        match sys::is_mapped(address) {
            _ if !features::is_canonical(address) => Self::protection(),
            true => Self::new(SIGSEGV, SEGV_ACCERR, address, PAGE_FAULT, error | USER | PRESENT),
            false => Self::new(SIGSEGV, SEGV_MAPERR, address, PAGE_FAULT, error | USER),
        }
    }

    pub fn read(address: u64) -> Self {
        Self::access(address, 0)
    }

    pub fn write(address: u64) -> Self {
        Self::access(address, WRITE)
    }

    pub fn fetch(address: u64) -> Self {
        Self::access(address, FETCH)
    }

    pub fn past_end_of_file(address: u64) -> Self {
        Self::new(SIGBUS, BUS_ADRERR, address, PAGE_FAULT, USER | FETCH)
    }

    pub fn protection() -> Self {
        Self::new(SIGSEGV, SI_KERNEL, 0, GENERAL_PROTECTION, 0)
    }

    pub fn bad_selector(selector: u16) -> Self {
        Self::new(SIGSEGV, SI_KERNEL, 0, GENERAL_PROTECTION, (selector & !3).into())
    }

    pub fn absent_segment(selector: u16, is_stack: bool) -> Self {
        let number = if is_stack { STACK_SEGMENT } else { SEGMENT_NOT_PRESENT };
        Self::new(SIGBUS, SI_KERNEL, 0, number, (selector & !3).into())
    }

    pub fn division_by_zero(address: u64) -> Self {
        Self::new(SIGFPE, FPE_INTDIV, address, DIVISION, 0)
    }

    pub fn overflow() -> Self {
        Self::new(SIGSEGV, SI_KERNEL, 0, OVERFLOW, 0)
    }

    pub fn out_of_bounds() -> Self {
        Self::new(SIGSEGV, SI_KERNEL, 0, BOUND_RANGE, 0)
    }

    pub fn illegal(address: u64) -> Self {
        Self::new(SIGILL, ILL_ILLOPN, address, INVALID_OPCODE, 0)
    }

    pub fn undecodable(address: u64) -> Self {
        Self { is_undecodable: true, ..Self::illegal(address) }
    }

    pub fn single_step(address: u64) -> Self {
        Self::new(SIGTRAP, TRAP_TRACE, address, DEBUG, 0)
    }

    /// A signal that the kernel forces on a thread.
    pub fn forced(info: SigInfo) -> Self {
        Self { info, ..Self::default() }
    }

    /// What the kernel raises when it cannot use a signal frame.
    pub fn bad_frame() -> Self {
        Self::forced(SigInfo::new(SIGSEGV, SI_KERNEL as i32, 0))
    }

    pub fn signal(&self) -> i32 {
        self.info.signal
    }

    pub fn address(&self) -> u64 {
        self.info.address
    }

    pub fn is_restartable(&self) -> bool {
        self.is_restartable
    }

    /// Whether the instruction could be fetched, and its operand is what failed.
    pub fn is_on_operand(&self) -> bool {
        [SIGSEGV, SIGBUS].contains(&self.info.signal)
            && (self.trap.number != PAGE_FAULT || self.trap.error & FETCH == 0)
    }

    pub fn is_misalignment(&self) -> bool {
        (self.info.signal, self.info.code) == (SIGBUS, libc::BUS_ADRALN)
    }

    /// Gives it the guest's addresses: the instruction's, and an operand's that would have wrapped around.
    pub fn relocate(&mut self, rip: u64) {
        self.info.address = crate::x86::architecture().truncate(self.info.address);
        if std::mem::take(&mut self.names_cached_code) {
            self.info.address = rip;
        }
    }

    /// What the kernel would remember of this fault and the `earlier` ones.
    pub(super) fn trap_after(&self, earlier: Trap) -> Trap {
        match self.trap {
            _ if !self.is_from_processor => earlier,
            trap @ Trap { number: PAGE_FAULT, .. } => trap,
            trap => Trap { address: earlier.address, ..trap },
        }
    }
}
