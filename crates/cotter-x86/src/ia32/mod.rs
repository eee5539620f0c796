//! What sets 32-bit code apart from the 64-bit code that it is translated into.

mod decimal;
mod legacy;
mod widening;

pub use decimal::Decimal;
pub use legacy::{Legacy, SegmentRegister, Sink};
pub(crate) use widening::{HARMLESS_DISPLACEMENT, Widening, has_16_bit_address, long_mode_form};
