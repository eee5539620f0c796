//! Reads x86 ELF files: sections, symbols, routines, source lines and unwinding rules.
//!
//! Opening an [`Image`] reads its headers. Each other part is read once, when first asked for, and
//! a damaged part gives empty answers. Every address includes the image's [bias](Image::bias).
//!
//! ```
//! let image = cotter_image::Image::open(std::env::current_exe()?)?.with_bias(0x5000_0000);
//! let routine = image.routine_at(image.entry()).unwrap();
//! assert_eq!(routine.address(), image.entry());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![deny(unsafe_code)]

mod bytes;
mod debug_file;
mod dynamic;
mod eh_frame;
mod headers;
mod image;
mod lines;
mod lookup;
mod name;
mod partition;
mod plt;
mod routine;
mod section;
mod symbol;
mod units;
mod unwind;

pub use bytes::Contents;
pub use headers::{ImageKind, Segment};
pub use image::{Error, Image};
pub use lines::{Line, Location, SourceFrame};
pub use name::{demangle, demangle_without_parameters};
pub use routine::{Routine, RoutineKind};
pub use section::Section;
pub use symbol::{Binding, Symbol, SymbolKind};
pub use unwind::Frame;
