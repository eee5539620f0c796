//! Cotter runs an unmodified Linux x86-64 or i386 program from a code cache, and lets a [`Tool`] observe or
//! change any instruction.
//!
//! A tool is an ordinary binary that calls [`main`]:
//!
//! ```no_run
#![doc = include_str!("../examples/icount.rs")]
//! ```
//!
//! | To | See |
//! |---|---|
//! | Look at code | [`Trace`], [`Block`], [`Instruction`], [`Operand`], [`Image`], [`Listing`] |
//! | Insert code | [`Site`], [`arg`], [`Counter`], [`Buffer`], [`ToolRegister`] |
//! | Change the program | [`Thread`], [`Registers`], [`Instruction::delete`], [`Listing::replace`] |
//! | Follow events | [`Tool`] |
//! | Control the run | [`stop_threads`], [`remove_instrumentation`], [`read_memory`], [`detach`], [`exit`] |
//! | Work with GDB | [`gdb`] |
//! | Keep out of the program's way | [`Layout`], [`limit_heap`], [`provide_memory`] |
//! | Call C functions from traces | [`raw`] |
//! | Keep routines small | [`stop_inlining`], [`Tool::SEES_HOT_TRACES`] |
//! | Write a file for each process | [`OutputName`], [`keep_across_exec`], [`write_unnoticed`] |
//! | Run natively, with probes in a few routines | [`probe`] |
//! | Test a tool | [`testing`] |

#[cfg(not(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu")))]
compile_error!("Cotter is built for x86-64 Linux with glibc");

mod api;
mod blame;
mod debugger;
mod engine;
mod explain;
mod linux;
mod message;
pub mod testing;
mod x86;

pub use api::arg;
pub use api::attachment::{Attachment, CannotAttach, attach, detach, is_detached};
pub use api::buffer::Buffer;
pub use api::code::{Access, Block, Instruction, Operand, Trace};
pub use api::control::{
    AlreadyStopping, BadAddress, HeldThreads, blocking, cache_memory, exit, fail, hold_threads,
    intercept_signal, is_interrupted, keep_across_exec, provide_memory, read_memory, read_string,
    read_value, read_word, remove_instrumentation, remove_instrumentation_in, stop_inlining,
    stop_threads, take_kept_file, thread_id, write_memory,
};
pub use api::counter::Counter;
pub use api::events::{ContextChange, Delivery, Exec, Fork, Signal, SystemCall};
pub use api::gdb;
pub use api::image::{Image, ImageRole, image_at, images};
pub use api::listing::{Listing, Original};
pub use api::options::{Options, ReportOptions, parse_size};
pub use api::output_name::{OutputName, is_first_process};
pub use api::report::{Exit, Format, Report};
pub use api::site::{Destination, Site};
pub use api::thread::{StoppedThread, Thread};
pub use api::tool::{Tool, main, main_with, run, try_run};
pub use api::tool_register::ToolRegister;
pub use api::{probe, raw};
pub use cotter_image::{self as image, Image as ImageFile, Routine};
pub use cotter_x86::{
    Address, Architecture, Element, Extension, Gpr, Instruction as Decoded, MemoryKind,
    MemoryOperand, Mnemonic, Operand as ExplicitOperand, OperandKind, Register, RegisterClass,
    SegmentRegister,
};
pub use linux::launch::{architecture_of, will_restart};
pub use linux::layout::{Layout, limit_heap};
pub use linux::signal::write_unnoticed;
pub use x86::{Registers, architecture};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/tutorial.md")]
struct Tutorial;
