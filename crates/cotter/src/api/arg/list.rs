//! From a closure and its arguments to a function that cached code can call.

use std::panic::Location;
use std::sync::Arc;

use cotter_x86::analysis::{Argument as Word, Call};

use super::{Argument, Borrows};
use crate::Tool;

/// All the arguments of a call: `()`, one [`Argument`], or a tuple of up to twelve.
pub trait Arguments<T: Tool>: Copy {
    /// What the routine gets, in the same shape.
    type Values<'a>;

    #[doc(hidden)]
    fn has_operand(&self) -> bool;

    #[doc(hidden)]
    #[track_caller]
    fn compile_to<R, F>(self, routine: F) -> Call
    where
        F: Fn(Self::Values<'_>) -> R + Copy + Send + Sync + 'static;

    #[doc(hidden)]
    #[track_caller]
    fn compile(
        self,
        routine: impl Fn(Self::Values<'_>) -> u64 + Copy + Send + Sync + 'static,
    ) -> Call {
        self.compile_to(routine)
    }

    #[doc(hidden)]
    #[track_caller]
    fn compile_procedure(
        self,
        routine: impl Fn(Self::Values<'_>) + Copy + Send + Sync + 'static,
    ) -> Call {
        self.compile_to(routine)
    }
}

#[track_caller]
fn check(borrows: &[Borrows]) {
    let mut held = Borrows::default();
    for next in borrows {
        let clash = next.exclusive & (held.shared | held.exclusive) | next.shared & held.exclusive;
        assert!(
            clash == 0,
            "two arguments of a call borrow the same thing; `arg::Thread` alone has the state and all registers"
        );
        held = Borrows {
            shared: held.shared | next.shared,
            exclusive: held.exclusive | next.exclusive,
        };
    }
}

/// The value's bytes, padding included, in memory that is aligned for it.
fn bytes_of<E: Copy>(value: &E) -> Arc<[u128]> {
    const {
        assert!(
            align_of::<E>() <= align_of::<u128>(),
            "a routine cannot capture so strictly aligned a value"
        )
    };
    if size_of::<E>() == 0 {
        return Arc::default();
    }
    let mut words: Arc<[u128]> = std::iter::repeat_n(0, size_of::<E>().div_ceil(16)).collect();
    let start = Arc::get_mut(&mut words).expect("it is new").as_mut_ptr();
    // SAFETY: both are valid for this size. Assembly, unlike Rust, may copy padding as data.
    unsafe {
        crate::x86::guarded::copy(start.cast(), std::ptr::from_ref(value).cast(), size_of::<E>())
    };
    words
}

macro_rules! list {
    ($shape:ty, $pattern:pat, $values:ty, $wrap:expr; $($type:ident $name:ident $kept:ident),*) => {
        impl<T: Tool, $($type: Argument<T>),*> Arguments<T> for $shape {
            type Values<'a> = $values;

            fn has_operand(&self) -> bool {
                false $(|| $type::IS_OPERAND)*
            }

            fn compile_to<R, Routine>(self, routine: Routine) -> Call
            where
                Routine: Fn(Self::Values<'_>) -> R + Copy + Send + Sync + 'static,
            {
                #[allow(clippy::too_many_arguments, clippy::extra_unused_type_parameters)]
                #[allow(improper_ctypes_definitions)]
                extern "sysv64" fn closure<T: Tool, R, Routine, $($type: Argument<T>),*>(
                    (routine, $($kept,)*): &(Routine, $($type::Kept,)*),
                    $($name: u64),*
                ) -> R
                where
                    Routine: for<'a> Fn($values) -> R,
                {
                    // SAFETY: the words are those that were asked for below, with checked borrows.
                    $(let $name = unsafe { $type::value($kept, $name) };)*
                    routine($wrap)
                }

                let $pattern = self;
                check(&[$($name.borrows()),*]);
                $(let ($name, $kept) = $name.split();)*
                Call {
                    function: closure::<T, R, Routine, $($type),*> as *const () as u64,
                    arguments: vec![Word::Environment, $($name),*],
                    environment: bytes_of(&(routine, $($kept,)*)),
                    origin: Location::caller(),
                }
            }
        }
    };
}

macro_rules! tuples {
    () => { list!((), (), (), ();); };
    ($first:ident $first_name:ident $first_kept:ident $(, $type:ident $name:ident $kept:ident)*) => {
        list!(
            ($first, $($type,)*), ($first_name, $($name,)*), ($first::Value<'a>, $($type::Value<'a>,)*), ($first_name, $($name,)*);
            $first $first_name $first_kept $(, $type $name $kept)*
        );
        tuples!($($type $name $kept),*);
    };
}

list!(A, a, A::Value<'a>, a; A a ka);
tuples!(A a ka, B b kb, C c kc, D d kd, E e ke, F f kf, G g kg, H h kh, I i ki, J j kj, K k kk, L l kl);
