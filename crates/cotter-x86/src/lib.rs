//! What Cotter knows about x86: decoding guest code, and turning it into code for the cache.
//!
//! Bytes go in and bytes come out. Nothing here touches the running process.

#![forbid(unsafe_code)]

pub mod analysis;
mod architecture;
mod asm;
pub mod cpuid;
mod decode;
mod effects;
mod emulated;
mod ia32;
mod inspect;
mod instruction;
pub mod lower;
pub mod marks;
mod names;
pub mod patch;
pub mod probe;
mod register;
pub mod rseq;
pub mod slots;
pub mod table;
mod version;

pub use architecture::{Architecture, Dialect};
pub use decode::{
    DecodeError, DecodedTrace, MAX_TRACE_BYTES, MAX_TRACE_INSTRUCTIONS, Vendor, sweep,
};
pub use emulated::{Emulated, Source};
pub use ia32::{Decimal, Legacy, SegmentRegister, Sink};
pub use inspect::{
    Address, Element, Machine, MemoryKind, MemoryOperand, Operand, OperandKind, Register,
    RegisterClass,
};
pub use instruction::{Instruction, Service};
pub use names::{Extension, Mnemonic};
pub use register::{Gpr, GprSet};
pub use version::{Target, Version};
