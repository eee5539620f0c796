//! Replacing the program's functions, and calling them.

use cotter::Gpr::{Rax, Rdx};
use cotter::raw::Call;
use cotter::{Original, Registers, ToolRegister};

use super::arguments::{Arguments, PARAMETERS, scratch};
use super::list::List;
use super::{Insertion, MAX_ARGUMENTS, Target, check_ahead_of_time};
use crate::callbacks;
use crate::code::{self, Code, ins};
use crate::constants::*;
use crate::context::{Context, Pointer};
use crate::ffi::{VaList, write_bytes};
use crate::images::Handle;
use crate::messages::fail;
use crate::threads::{CONDITION, CONTEXT_MODE, own_state};

const ON_STACK: usize = 32;

/// Calls host code with any arguments, and puts its result where the program expects one.
fn call_natively(function: u64, integers: impl Fn(usize) -> u64, floats: [f64; 8]) -> (u64, f64) {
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

pub(super) fn insert(code: &Code, function: u64, has_own_arguments: bool, arguments: Arguments) {
    let site = || arguments.entry.before().order(i32::MAX);
    arguments.before.into_iter().for_each(|step| step(site()));
    for (index, &word) in arguments.words.iter().enumerate() {
        // SAFETY: it takes one word.
        site().call_raw(
            unsafe { Call::new(identity as *const (), &[word]) },
            Some(scratch(index).into()),
        );
    }
    code.listing().expect("it is a routine's code").replace(move |thread, _| {
        let integer = |index: usize| {
            if has_own_arguments {
                scratch(index.min(MAX_ARGUMENTS)).get()
            } else {
                thread.parameter(index)
            }
        };
        let (integer, float) = call_natively(function, integer, floats(thread));
        thread.set_vector(0, &float.to_le_bytes());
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

/// A replacement's result is passed on in both kinds of register, so a prototype is only a token.
pub extern "C" fn cotter_prototype(result_kind: u32, _: usize) -> Box<u32> {
    Box::new(result_kind)
}

pub extern "C" fn PROTO_Free(_: Option<Box<u32>>) {}

pub extern "C" fn cotter_call_application(
    context: Pointer,
    function: u64,
    how: Option<&u32>,
    list: &mut VaList,
) {
    let (result_kind, result_size) = (list.int(), list.word() as usize);
    let result = if matches!(result_kind, PARG_VOID | PARG_END) { 0 } else { list.word() };
    let mut next = || match (list.int(), list.word()) {
        (PARG_END, _) => None,
        (PARG_FLOAT | PARG_DOUBLE, _) | (_, 9..) => {
            fail!("PIN_CallApplicationFunction passes only integers and pointers")
        }
        (_, 8) => Some(list.word()),
        _ => Some(list.int() as i32 as u64),
    };
    let arguments: Vec<_> =
        std::iter::from_fn(|| if result_kind == PARG_END { None } else { next() }).collect();
    let (integers, float) = if how.is_some_and(|flags| flags & 1 != 0) {
        let (integer, float) =
            call_natively(function, |index| arguments.get(index).copied().unwrap_or(0), [0.0; 8]);
        ([integer, 0], float)
    } else {
        let returned = call_instrumented(context, function, &arguments);
        ([returned[Rax], returned[Rdx]], floats(&returned)[0])
    };
    let words = if matches!(result_kind, PARG_FLOAT | PARG_DOUBLE) {
        [float.to_bits(), 0]
    } else {
        integers
    };
    if result != 0 {
        write_bytes(result as *mut u8, &bytemuck::bytes_of(&words)[..result_size.min(16)]);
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
