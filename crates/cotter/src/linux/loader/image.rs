//! Mapping a program and its dynamic loader.

use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_NORESERVE, MAP_PRIVATE};
use rustix::io::Errno;

use super::elf::Segment;
use super::{Executable, Refusal};
use crate::engine::Space;
use crate::engine::regions::Region;
use crate::linux::mapping::{self, PAGE};
use crate::linux::{images, memory, sys, syscall};
use crate::{Architecture, ImageRole};

/// A program in memory.
pub struct Image {
    /// The first instruction: the loader's, if there is one.
    pub entry: u64,
    pub(super) program_entry: u64,
    pub(super) loader_base: u64,
    /// The address of the program headers, and their number.
    pub(super) headers: (u64, u64),
    pub(super) code: Range<u64>,
    pub(super) data: Range<u64>,
    pub(super) wants_executable_stack: bool,
}

fn page_start(address: u64) -> u64 {
    address / PAGE * PAGE
}

fn map(
    range: &Range<u64>,
    protection: u64,
    flags: i32,
    fd: i32,
    offset: u64,
) -> Result<u64, Errno> {
    let flags = (flags | MAP_PRIVATE) as u64;
    let arguments = [range.start, range.end - range.start, protection, flags, fd as u64, offset];
    // SAFETY: a mapping replaces only what was reserved for the image.
    unsafe { sys::call(libc::SYS_mmap, &arguments) }
}

fn unmap(range: Range<u64>) -> Result<(), Errno> {
    if !range.is_empty() {
        // SAFETY: the range was reserved for the image, which does not use it.
        unsafe { sys::call(libc::SYS_munmap, &[range.start, range.end - range.start]) }?;
    }
    Ok(())
}

impl Executable {
    pub fn span(&self) -> Range<u64> {
        let start = self.segments.iter().map(|it| page_start(it.address)).min();
        let end =
            self.segments.iter().map(|it| (it.address + it.size).next_multiple_of(PAGE)).max();
        start.unwrap_or(0)..end.unwrap_or(0)
    }

    /// Maps the file, near `hint` if it can move. Returns what that adds to its addresses.
    fn map(&self, hint: u64, space: &mut Space) -> Result<u64, Errno> {
        let span = self.span();
        let alignments =
            self.segments.iter().map(|it| it.alignment).filter(|it| it.is_power_of_two());
        let (wanted, alignment, flags) = match self.is_relocatable {
            true => {
                let alignment = alignments.fold(PAGE, u64::max).min(1 << 30);
                (hint..hint + (span.end - span.start) + alignment - PAGE, alignment, 0)
            }
            false => (span.clone(), PAGE, MAP_FIXED_NOREPLACE),
        };
        let flags = flags | MAP_ANONYMOUS | MAP_NORESERVE;
        let start = match self.architecture {
            Architecture::Ia32 => {
                sys::map_low(wanted.start, wanted.end - wanted.start, 0, flags | MAP_PRIVATE)
            }
            Architecture::X86_64 => map(&wanted, 0, flags, -1, 0),
        }?;
        let reserved = start..start + (wanted.end - wanted.start);
        let bias = start.next_multiple_of(alignment).wrapping_sub(span.start);
        for Piece { pages, protection, offset, cleared } in self.pieces(bias) {
            match offset {
                Some(offset) => map(&pages, protection, MAP_FIXED, self.file.as_raw_fd(), offset),
                None => map(&pages, protection, MAP_FIXED | MAP_ANONYMOUS, -1, 0),
            }?;
            memory::write_bytes(cleared.start, &[0; PAGE as usize][..cleared.count()])?;
            space.replace(
                pages,
                Some(Region::default().with_protection(syscall::granted(protection))),
            );
        }
        let mut mapped_to = reserved.start;
        for (used, _) in space.regions.within(reserved.clone()) {
            unmap(mapped_to..used.start)?;
            mapped_to = used.end;
        }
        unmap(mapped_to..reserved.end)?;
        Ok(bias)
    }

    /// What is to be mapped, in order, with `bias` added to the file's addresses.
    pub fn pieces(&self, bias: u64) -> impl Iterator<Item = Piece> {
        self.segments.iter().filter(|it| it.size > 0).flat_map(move |it| it.pieces(bias)).flatten()
    }

    /// The address of the program headers.
    pub fn headers_at(&self, bias: u64) -> u64 {
        let (offset, mut segments) = (self.headers.0, self.segments.iter());
        let holder = segments.find(|it| (it.offset..it.offset + it.file_size).contains(&offset));
        holder.map_or(0, |it| it.address + offset - it.offset).wrapping_add(bias)
    }
}

/// One mapping of an image.
pub struct Piece {
    pub pages: Range<u64>,
    pub protection: u64,
    /// Where it starts in the file, unless it is all zeros.
    pub offset: Option<u64>,
    /// The part of its last page that must be made zeros.
    pub cleared: Range<u64>,
}

impl Segment {
    fn pieces(&self, bias: u64) -> [Option<Piece>; 2] {
        let (start, protection) = (self.address.wrapping_add(bias), self.protection);
        let file_end = start + self.file_size;
        let border =
            if self.file_size > 0 { file_end.next_multiple_of(PAGE) } else { page_start(start) };
        let is_cleared = self.size > self.file_size && protection & libc::PROT_WRITE as u64 != 0;
        let in_file = Piece {
            pages: page_start(start)..border,
            protection,
            offset: Some(page_start(self.offset)),
            cleared: if is_cleared { file_end..border } else { 0..0 },
        };
        let zeros = Piece {
            pages: border..(start + self.size).next_multiple_of(PAGE),
            protection: protection | (libc::PROT_READ | libc::PROT_WRITE) as u64,
            offset: None,
            cleared: 0..0,
        };
        [in_file, zeros].map(|piece| Some(piece).filter(|it| !it.pages.is_empty()))
    }
}

impl Image {
    pub fn load(program: &Executable, space: &mut Space) -> Result<Self, Refusal> {
        crate::x86::set_architecture(program.architecture);
        let is_32_bit = program.architecture == Architecture::Ia32;
        if is_32_bit && !super::entry_32::is_open() {
            return Err(Refusal::No32BitEntry);
        } else if is_32_bit && program.wants_executable_stack.is_none() {
            syscall::let_reading_imply_execution()?;
        }
        let loader = program.open_interpreter()?;
        // As in the kernel, a relocatable program with no loader goes among the libraries.
        let is_among_libraries = program.is_relocatable && loader.is_none();
        let home = mapping::guest_program_address();
        let bias = program.map(if is_among_libraries { 0 } else { home }, space)?;
        let heap = if is_among_libraries { home } else { program.span().end.wrapping_add(bias) };
        space.heap = heap..heap;

        images::note_program(program.file.as_fd(), bias, ImageRole::Program);

        let at = |address: u64| address.wrapping_add(bias);
        let (loader_base, entry) = match &loader {
            Some(loader) => {
                loader.map(0, space).map(|base| (base, loader.entry.wrapping_add(base)))?
            }
            None => (0, at(program.entry)),
        };
        loader.inspect(|loader| {
            images::note_program(loader.file.as_fd(), loader_base, ImageRole::Loader)
        });
        let segments = &program.segments;
        let in_file =
            |segment: &Segment| at(segment.address)..at(segment.address + segment.file_size);
        let code =
            segments.iter().filter(|it| it.protection & libc::PROT_EXEC as u64 != 0).map(in_file);
        Ok(Self {
            entry,
            program_entry: at(program.entry),
            loader_base,
            headers: (program.headers_at(bias), program.headers.1),
            code: code.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default(),
            data: segments.iter().map(in_file).max_by_key(|it| it.start).unwrap_or_default(),
            wants_executable_stack: program.wants_executable_stack.unwrap_or(is_32_bit),
        })
    }
}
