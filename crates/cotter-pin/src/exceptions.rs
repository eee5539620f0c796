//! The program's signals, faults in the tool's own code, and copying without them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::sync::Mutex;

use cotter::{Delivery, Signal};
use libc::{SIGBUS, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSTOP, SIGTRAP, ucontext_t};

use crate::callbacks::{Callback, Event};
use crate::constants::*;
use crate::context::{self, Context, Pointer, SIGNAL_ORDER};
use crate::ffi::{self, Text, bytes_at, lock, write_bytes};
use crate::messages::fail;
use crate::register_values::FXSAVE_BYTES;
use crate::registers::{self, Reg};
use crate::threads::{PIN_ThreadId, Thread};

/// `EXCEPTION_INFO`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Exception {
    address: u64,
    access_address: u64,
    code: u32,
    access_type: u32,
    fp_errors: u32,
    has_access_address: bool,
}

/// Each exception that has a signal, with that and its `si_code`. The first match is the usual one.
const SIGNALS: [(u32, i32, i32); 24] = [
    (EXCEPTCODE_ACCESS_INVALID_ADDRESS, SIGSEGV, 1),
    (EXCEPTCODE_ACCESS_DENIED, SIGSEGV, 2),
    (EXCEPTCODE_RECEIVED_ACCESS_FAULT, SIGSEGV, libc::SI_KERNEL),
    (EXCEPTCODE_PRIVILEGED_INS, SIGSEGV, libc::SI_KERNEL),
    (EXCEPTCODE_ACCESS_MISALIGNED, SIGBUS, 1),
    (EXCEPTCODE_ACCESS_INVALID_PAGE, SIGBUS, 2),
    (EXCEPTCODE_ILLEGAL_INS, SIGILL, 2),
    (EXCEPTCODE_INT_DIVIDE_BY_ZERO, SIGFPE, 1),
    (EXCEPTCODE_INT_OVERFLOW_TRAP, SIGSEGV, libc::SI_KERNEL),
    (EXCEPTCODE_X87_DIVIDE_BY_ZERO, SIGFPE, 3),
    (EXCEPTCODE_X87_OVERFLOW, SIGFPE, 4),
    (EXCEPTCODE_X87_UNDERFLOW, SIGFPE, 5),
    (EXCEPTCODE_X87_INEXACT_RESULT, SIGFPE, 6),
    (EXCEPTCODE_X87_INVALID_OPERATION, SIGFPE, 7),
    (EXCEPTCODE_X87_DENORMAL_OPERAND, SIGFPE, 5),
    (EXCEPTCODE_X87_STACK_ERROR, SIGFPE, 7),
    (EXCEPTCODE_SIMD_DIVIDE_BY_ZERO, SIGFPE, 3),
    (EXCEPTCODE_SIMD_OVERFLOW, SIGFPE, 4),
    (EXCEPTCODE_SIMD_UNDERFLOW, SIGFPE, 5),
    (EXCEPTCODE_SIMD_INEXACT_RESULT, SIGFPE, 6),
    (EXCEPTCODE_SIMD_INVALID_OPERATION, SIGFPE, 7),
    (EXCEPTCODE_SIMD_DENORMAL_OPERAND, SIGFPE, 5),
    (EXCEPTCODE_DBG_BREAKPOINT_TRAP, SIGTRAP, libc::SI_KERNEL),
    (EXCEPTCODE_DBG_SINGLE_STEP_TRAP, SIGTRAP, libc::TRAP_TRACE),
];

impl Exception {
    /// `mxcsr` tells the SSE unit's errors from the x87's.
    fn of_signal(
        signal: i32,
        signal_code: i32,
        access_address: u64,
        address: u64,
        mxcsr: u32,
    ) -> Self {
        let mut matches =
            SIGNALS.iter().filter(|it| (it.1, it.2) == (signal, signal_code)).map(|it| it.0);
        let is_simd = signal == SIGFPE && signal_code > 1 && mxcsr & !(mxcsr >> 7) & 0x3f != 0;
        let code = matches.find(|&code| !is_simd || code >= EXCEPTCODE_SIMD_DIVIDE_BY_ZERO);
        let code = code.unwrap_or(EXCEPTCODE_RECEIVED_UNKNOWN);
        let has_access_address =
            matches!(signal, SIGSEGV | SIGBUS) && signal_code != libc::SI_KERNEL;
        let fp_errors = if signal == SIGFPE && (3..=7).contains(&signal_code) {
            1 << (signal_code - 3)
        } else {
            0
        };
        Self { address, access_address, code, has_access_address, fp_errors, ..Self::default() }
    }
}

pub extern "C" fn PIN_GetExceptionClass(code: u32) -> u32 {
    match code {
        EXCEPTCODE_NONE => EXCEPTCLASS_NONE,
        EXCEPTCODE_ACCESS_INVALID_ADDRESS..=EXCEPTCODE_ACCESS_MISALIGNED
        | EXCEPTCODE_RECEIVED_ACCESS_FAULT => EXCEPTCLASS_ACCESS_FAULT,
        EXCEPTCODE_ILLEGAL_INS | EXCEPTCODE_PRIVILEGED_INS => EXCEPTCLASS_INVALID_INS,
        EXCEPTCODE_INT_DIVIDE_BY_ZERO..=EXCEPTCODE_INT_BOUNDS_EXCEEDED => EXCEPTCLASS_INT_ERROR,
        EXCEPTCODE_X87_DIVIDE_BY_ZERO..=EXCEPTCODE_SIMD_DENORMAL_OPERAND => EXCEPTCLASS_FP_ERROR,
        EXCEPTCODE_DBG_BREAKPOINT_TRAP | EXCEPTCODE_DBG_SINGLE_STEP_TRAP => EXCEPTCLASS_DEBUG,
        EXCEPTCODE_RECEIVED_AMBIGUOUS_X87 | EXCEPTCODE_RECEIVED_AMBIGUOUS_SIMD => {
            EXCEPTCLASS_MULTIPLE_FP_ERROR
        }
        _ => EXCEPTCLASS_UNKNOWN,
    }
}

pub extern "C" fn cotter_describe_exception(exception: &Exception) -> Text {
    let name = EXCEPTION_CODE_NAMES.split(' ').nth(exception.code as usize).unwrap_or_default();
    let name = name.trim_start_matches("EXCEPTCODE_");
    let access = exception
        .has_access_address
        .then(|| format!(" Access Address = {:#x}.", exception.access_address));
    Text::temporary(format!(
        "Exception Code: {name}. Exception Address = {:#x}.{}",
        exception.address,
        access.unwrap_or_default()
    ))
}

pub extern "C" fn PIN_RaiseException(context: Pointer, _: u32, exception: &Exception) -> ! {
    let Some(&(_, signal, code)) = SIGNALS.iter().find(|it| it.0 == exception.code) else {
        fail!("PIN_RaiseException: Linux has no signal for the exception code {}", exception.code);
    };
    let address = match signal {
        SIGSEGV | SIGBUS => exception.access_address,
        _ if code == libc::SI_KERNEL => 0,
        _ => exception.address,
    };
    context::leave_for("PIN_RaiseException", context, |thread| thread.raise(signal, code, address))
}

pub extern "C" fn PIN_ReplayContextChange(
    id: u32,
    from: u64,
    to: Pointer,
    reason: u32,
    signal: i32,
) -> ! {
    let is_fatal = reason == CONTEXT_CHANGE_REASON_FATALSIGNAL;
    let target = if is_fatal { 0 } else { to.writable("PIN_ReplayContextChange").address() };
    Event::ContextChange.announce(&[id.into(), reason.into(), from, target, signal as u64]);
    if is_fatal {
        cotter::exit(128 + signal as u8);
    }
    context::leave_for("PIN_ReplayContextChange", to, |_| {})
}

static INTERCEPTORS: Mutex<BTreeMap<i32, &Callback>> = Mutex::new(BTreeMap::new());

fn can_catch(signal: i32) -> bool {
    (1..=64).contains(&signal) && signal != SIGKILL && signal != SIGSTOP
}

pub extern "C" fn PIN_InterceptSignal(signal: i32, function: u64, value: u64) -> bool {
    if can_catch(signal) {
        let callback = Box::new(Callback::new(Event::InterceptedSignal, function, value));
        lock(&INTERCEPTORS).insert(signal, Box::leak(callback));
        cotter::intercept_signal(signal, false);
    }
    can_catch(signal)
}

pub extern "C" fn PIN_UnblockSignal(signal: i32, is_unblocked: bool) -> bool {
    if can_catch(signal) {
        cotter::intercept_signal(signal, is_unblocked);
    }
    can_catch(signal)
}

pub fn intercept(thread: &mut Thread, signal: &Signal) -> Delivery {
    let Some(callback) = lock(&INTERCEPTORS).get(&signal.number()).copied() else {
        return Delivery::Deliver;
    };
    let describe =
        |at| Exception::of_signal(signal.number(), signal.code(), at, thread.rip(), thread.mxcsr());
    let (exception, mut context) = (signal.fault_address().map(describe), Context::new(thread));
    let exception = exception.as_ref().map_or(0, |it| ffi::address(it));
    let arguments = [
        PIN_ThreadId().into(),
        signal.number() as u64,
        context.address(),
        signal.has_handler().into(),
        exception,
    ];
    let is_passed_on = callback.event.during(|| callback.call(&arguments)) as u8 != 0;
    context.apply(thread);
    if is_passed_on { Delivery::Deliver } else { Delivery::Discard }
}

thread_local! {
    /// Those of `PIN_TryStart`, outermost first.
    static HANDLERS: ManuallyDrop<RefCell<Vec<(u64, u64)>>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
    /// While a handler runs, the signal mask of the code that faulted.
    static INTERRUPTED_MASK: Cell<Option<libc::sigset_t>> = const { Cell::new(None) };
}

pub fn prepare() {
    cotter::raw::on_crash(crate::messages::report_crash);
    cotter::raw::on_fault(|info, context| {
        // SAFETY: a fault has an address, and the kernel's frame has the floating-point state.
        let (address, mxcsr) =
            unsafe { (info.si_addr() as u64, (*context.uc_mcontext.fpregs).mxcsr) };
        let rip = *physical(context, REG_RIP) as u64;
        let mut exception = Exception::of_signal(info.si_signo, info.si_code, address, rip, mxcsr);
        let own = HANDLERS.with(|all| all.borrow().clone()).into_iter().rev();
        let own: Vec<_> = own
            .map(|(function, value)| Callback::new(Event::InternalException, function, value))
            .collect();
        let global: Vec<_> = Event::InternalException.callbacks().collect();
        INTERRUPTED_MASK.set(Some(context.uc_sigmask));
        let arguments = [
            PIN_ThreadId().into(),
            ffi::address(&raw mut exception),
            ffi::address(&raw mut *context),
        ];
        let mut verdicts =
            own.iter().chain(global.into_iter().rev()).map(|it| it.call(&arguments) as u32);
        let verdict = verdicts.find(|&verdict| verdict != EHR_CONTINUE_SEARCH);
        INTERRUPTED_MASK.set(None);
        verdict == Some(EHR_HANDLED)
    });
}

/// The thread is leaving its analysis routine, perhaps from within a handler.
pub fn forget_handlers() {
    HANDLERS.with(|all| all.borrow_mut().clear());
    if let Some(mask) = INTERRUPTED_MASK.take() {
        // SAFETY: it is what returning from the signal would have done.
        unsafe {
            libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &mask, 0usize, 8usize)
        };
    }
}

pub extern "C" fn PIN_TryStart(_: u32, function: u64, value: u64) {
    HANDLERS.with(|all| all.borrow_mut().push((function, value)));
}

pub extern "C" fn PIN_TryEnd(_: u32) {
    HANDLERS.with(|all| {
        let mut all = all.borrow_mut();
        all.pop();
        // Nothing else frees it when the thread ends.
        all.shrink_to_fit();
    });
}

fn physical(context: &mut ucontext_t, reg: Reg) -> &mut i64 {
    let index = match reg {
        REG_RIP => Some(libc::REG_RIP as usize),
        REG_RFLAGS => Some(libc::REG_EFL as usize),
        _ => SIGNAL_ORDER.iter().position(|&it| Some(it) == registers::gpr(reg)),
    };
    let index = index
        .unwrap_or_else(|| fail!("a PHYSICAL_CONTEXT has no register {}", registers::name(reg)));
    &mut context.uc_mcontext.gregs[index]
}

pub extern "C" fn PIN_GetPhysicalContextReg(context: &mut ucontext_t, reg: Reg) -> i64 {
    *physical(context, reg)
}

pub extern "C" fn PIN_SetPhysicalContextReg(context: &mut ucontext_t, reg: Reg, value: i64) {
    *physical(context, reg) = value;
}

pub extern "C" fn PIN_GetPhysicalContextFPState(context: &ucontext_t, to: *mut u8) {
    write_bytes(to, bytes_at(context.uc_mcontext.fpregs.cast(), FXSAVE_BYTES));
}

pub extern "C" fn PIN_SetPhysicalContextFPState(context: &ucontext_t, from: *const u8) {
    // The rest is padding, where the kernel describes its frame.
    const REGISTER_BYTES: usize = 416;
    write_bytes(context.uc_mcontext.fpregs.cast(), bytes_at(from, REGISTER_BYTES));
}

pub extern "C" fn PIN_SafeCopy(to: *mut u8, from: *const u8, size: usize) -> usize {
    // SAFETY: the tool may write wherever it likes.
    unsafe { cotter::raw::copy(to, from, size) }
}

pub fn is_mapped(address: u64) -> bool {
    // SAFETY: an asynchronous `msync` does nothing but fail on memory that is not mapped.
    unsafe { libc::msync((address & !4095) as _, 1, libc::MS_ASYNC) == 0 }
}

pub extern "C" fn PIN_SafeCopyEx(
    to: *mut u8,
    from: *const u8,
    size: usize,
    fault: Option<&mut Exception>,
) -> usize {
    let done = PIN_SafeCopy(to, from, size);
    if let Some(fault) = fault.filter(|_| done < size) {
        let (access_address, access_type) = match PIN_CheckReadAccess(from.wrapping_add(done)) {
            true => (to as u64 + done as u64, FAULTY_ACCESS_WRITE),
            false => (from as u64 + done as u64, FAULTY_ACCESS_READ),
        };
        let code = if is_mapped(access_address) {
            EXCEPTCODE_ACCESS_DENIED
        } else {
            EXCEPTCODE_ACCESS_INVALID_ADDRESS
        };
        *fault = Exception {
            code,
            access_address,
            access_type,
            has_access_address: true,
            ..Exception::default()
        };
    }
    done
}

pub extern "C" fn PIN_CheckReadAccess(address: *const u8) -> bool {
    PIN_SafeCopy(&mut 0, address, 1) == 1
}

pub extern "C" fn PIN_CheckWriteAccess(address: usize) -> bool {
    // The kernel adds zero to the word atomically, so no other thread's store is lost.
    let (word, add_zero) = (address & !3, libc::FUTEX_OP_ADD << 28);
    // SAFETY: it changes nothing.
    unsafe {
        libc::syscall(
            libc::SYS_futex,
            word,
            libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG,
            0,
            0usize,
            word,
            add_zero,
        ) >= 0
    }
}
