//! Replacing the program's functions, and calling them.

use std::arch::asm;

use cotter::Gpr::{Rax, Rdx};
use cotter::raw::Call;
use cotter::{Original, Registers, ToolRegister, arg};

use super::arguments::{Arguments, PARAMETERS, scratch, word};
use super::list::List;
use super::prototypes::Type;
use super::{Insertion, MAX_ARGUMENTS, Target, check_ahead_of_time};
use crate::callbacks;
use crate::code::{self, Code, ins};
use crate::constants::*;
use crate::context::{Context, Pointer};
use crate::ffi::{VaList, write_bytes};
use crate::images::Handle;
use crate::messages::fail;
use crate::threads::{CONDITION, CONTEXT_MODE, Thread, own_state};

const ON_STACK: usize = 32;

/// Calls host code with any arguments, and puts its result where the program expects one.
pub(super) fn call_natively(
    function: u64,
    integers: impl Fn(usize) -> u64,
    floats: [f64; 8],
) -> (u64, f64) {
    #[repr(C)]
    struct Stack([u64; ON_STACK]);
    /// It comes back in RAX and XMM0.
    #[repr(C)]
    struct Results(u64, f64);
    type Function = extern "C" fn(
        u64,
        u64,
        u64,
        u64,
        u64,
        u64,
        f64,
        f64,
        f64,
        f64,
        f64,
        f64,
        f64,
        f64,
        Stack,
    ) -> Results;
    let ([a, b, c, d, e, f], [s, t, u, v, w, x, y, z]) = (std::array::from_fn(&integers), floats);
    let stack = Stack(std::array::from_fn(|index| integers(PARAMETERS.len() + index)));
    // SAFETY: the tool vouches for the function, and the convention ignores spare arguments.
    let Results(integer, float) = unsafe {
        std::mem::transmute::<u64, Function>(function)(
            a, b, c, d, e, f, s, t, u, v, w, x, y, z, stack,
        )
    };
    (integer, float)
}

fn floats(registers: &Registers) -> [f64; 8] {
    std::array::from_fn(|number| bytemuck::pod_read_unaligned(&registers.vector(number)[..8]))
}

extern "C" fn identity(value: u64) -> u64 {
    value
}

/// Does `work` with MXCSR set to `value`, and returns what that has become.
fn with_mxcsr<R>(mut value: u32, work: impl FnOnce() -> R) -> (R, u32) {
    let exchange = |value: &mut u32| {
        let new = *value;
        // SAFETY: the value has no reserved bits, and only the tool's code computes under it.
        unsafe {
            asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) value, in(reg) &new, options(nostack))
        };
    };
    exchange(&mut value);
    let result = work();
    exchange(&mut value);
    (result, value)
}

impl Arguments<'_> {
    /// Adds the steps that leave each word in its scratch register.
    fn set_aside(&mut self) {
        for (index, &word) in self.words.iter().enumerate() {
            // SAFETY: it takes one word.
            let call = unsafe { Call::new(identity as *const (), &[word]) };
            self.before
                .push(Box::new(move |site| site.call_raw(call, Some(scratch(index).into()))));
        }
    }
}

fn set_aside(index: usize) -> u64 {
    scratch(index.min(MAX_ARGUMENTS)).get()
}

/// A call of `function` for `IARG_EXPOSE`: it sees the program's MXCSR, and its changes stay.
pub(super) fn exposing_mxcsr(function: u64, arguments: &mut Arguments) -> Call {
    extern "C" fn call(thread: &mut Thread, function: u64) -> u64 {
        let (results, mxcsr) =
            with_mxcsr(thread.mxcsr(), || call_natively(function, set_aside, [0.0; 8]));
        thread.set_mxcsr(mxcsr);
        results.0
    }
    arguments.set_aside();
    // SAFETY: it takes these words.
    unsafe { Call::new(call as *const (), &[word(arg::Thread), word(function)]) }
}

pub(super) fn insert(
    code: &Code,
    function: u64,
    has_own_arguments: bool,
    mut arguments: Arguments,
) {
    arguments.set_aside();
    let (entry, exposes_mxcsr) = (arguments.entry, arguments.list.exposes_mxcsr);
    arguments.before.into_iter().for_each(|step| step(entry.before().order(i32::MAX)));
    let write_backs = &*arguments.write_backs.leak();
    code.listing().expect("it is a routine's code").replace(move |thread, _| {
        let integer =
            |index| if has_own_arguments { set_aside(index) } else { thread.parameter(index) };
        // It stands for the program's function, and so rounds and traps as that would.
        let ((integer, float), mxcsr) =
            with_mxcsr(thread.mxcsr(), || call_natively(function, integer, floats(thread)));
        if exposes_mxcsr {
            thread.set_mxcsr(mxcsr);
        }
        thread.set_vector(0, &float.to_le_bytes());
        write_backs.iter().for_each(|it| it.apply(thread));
        integer
    });
}

fn replace(name: &str, routine: Handle, function: u64, list: Option<List>) -> u64 {
    check_ahead_of_time(name);
    let first = ins(code::RTN_InsHead(routine));
    let target = Target::Replacement { function, has_own_arguments: list.is_some() };
    Insertion {
        point: IPOINT_BEFORE,
        role: COTTER_PLAIN,
        is_predicated: false,
        target,
        list: list.unwrap_or(List::EMPTY),
    }
    .request_at(&first);
    first.address()
}

pub extern "C" fn RTN_Replace(routine: Handle, function: u64) -> u64 {
    replace("RTN_Replace", routine, function, None)
}

pub extern "C" fn cotter_replace_signature(
    routine: Handle,
    function: u64,
    list: &mut VaList,
) -> u64 {
    replace("RTN_ReplaceSignature", routine, function, Some(List::read(list, false)))
}

pub extern "C" fn cotter_call_application(
    context: Pointer,
    function: u64,
    how: Option<&u32>,
    list: &mut VaList,
) {
    if crate::probe_mode::is_on() {
        fail!(
            "PIN_CallApplicationFunction is not supported in probe mode: call RTN_Funptr's pointer"
        );
    }
    let returned = Type::read(list);
    if returned.is_float() && crate::ia32::is_target() && how.is_none_or(|flags| flags & 1 == 0) {
        fail!(
            "PIN_CallApplicationFunction cannot take a floating-point result from a 32-bit program"
        );
    }
    let result = if matches!(returned.kind, PARG_VOID | PARG_END) { 0 } else { list.word() };
    let mut next = || match Type::read(list) {
        Type { kind: PARG_END, .. } => None,
        it if it.size == 8 && !it.is_float() => Some(list.word()),
        it if it.is_narrow() => Some(it.widen(list.word())),
        _ => fail!("PIN_CallApplicationFunction passes only integers and pointers"),
    };
    let arguments: Vec<_> =
        std::iter::from_fn(|| if returned.kind == PARG_END { None } else { next() }).collect();
    let (integers, float) = if how.is_some_and(|flags| flags & 1 != 0) {
        let (integer, float) =
            call_natively(function, |index| arguments.get(index).copied().unwrap_or(0), [0.0; 8]);
        ([integer, 0], float)
    } else {
        let after = call_instrumented(context, function, &arguments);
        let first = if returned.is_narrow() { returned.widen(after[Rax]) } else { after[Rax] };
        ([first, after[Rdx]], floats(&after)[0])
    };
    let words = if returned.is_float() { [float.to_bits(), 0] } else { integers };
    if result != 0 {
        write_bytes(result as *mut u8, &bytemuck::bytes_of(&words)[..returned.size.min(16)]);
    }
}

fn call_instrumented(context: Pointer, function: u64, arguments: &[u64]) -> Registers {
    if callbacks::current().is_some() {
        fail!("PIN_CallApplicationFunction() cannot be called from a callback.");
    }
    // The calls inside use all of this, and the routine outside may yet need it.
    let start = context.copy();
    let registers: Vec<ToolRegister> =
        (0..=MAX_ARGUMENTS).map(scratch).chain([CONDITION, CONTEXT_MODE]).collect();
    let values: Vec<_> = registers.iter().map(|it| it.get()).collect();
    let fresh = own_state().rooms.clone();
    let outer = (own_state().shadow.take(), std::mem::replace(&mut own_state().rooms, fresh));
    let thread = own_state().thread();
    let own = Context::new(thread);
    start.apply(thread);
    let returned = Original::at(function).call(thread, arguments);
    own.apply(thread);
    (own_state().shadow, own_state().rooms) = outer;
    registers.iter().zip(values).for_each(|(register, value)| register.set(value));
    returned
}
