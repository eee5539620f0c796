//! The file header and the program headers: all that the kernel needs of a file.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use object::elf;
use object::read::elf::{Dyn, FileHeader, NoteIterator, ProgramHeader};
use object::{FileKind, LittleEndian as LE};

use crate::Error;

/// Either class of ELF file.
pub trait Class: FileHeader<Endian = LE> {}
impl<T: FileHeader<Endian = LE>> Class for T {}
pub type Elf32 = elf::FileHeader32<LE>;
pub type Elf64 = elf::FileHeader64<LE>;

/// What an image is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ImageKind {
    /// A program that runs only at the addresses it was linked for.
    #[default]
    FixedExecutable,
    /// A program that runs at any address.
    PositionIndependentExecutable,
    /// A library, the dynamic loader or the vDSO.
    SharedLibrary,
}

/// A part of the file that is loaded into memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Its addresses, not rounded to pages.
    pub range: Range<u64>,
    /// Where it starts in the file.
    pub offset: u64,
    /// How much of it comes from the file. The rest is zero.
    pub file_size: u64,
    /// Whether it is mapped for reading.
    pub is_readable: bool,
    /// Whether it is mapped for writing.
    pub is_writable: bool,
    /// Whether it is mapped for execution.
    pub is_executable: bool,
}

/// Of the addresses here, only those of `segments` include the bias.
#[derive(Default)]
pub struct Headers {
    pub is_64_bit: bool,
    pub kind: ImageKind,
    pub entry: u64,
    pub segments: Vec<Segment>,
    pub interpreter: Option<PathBuf>,
    pub build_id: Option<Vec<u8>>,
    pub x86_features: u32,
    pub eh_frame_hdr: Option<u64>,
    dynamic: Vec<(elf::DynamicTag, u64)>,
}

impl Headers {
    pub fn parse(data: &[u8]) -> Result<Self, Error> {
        match FileKind::parse(data) {
            Ok(FileKind::Elf32) => Self::parse_class::<Elf32>(data),
            Ok(FileKind::Elf64) => Self::parse_class::<Elf64>(data),
            _ => Err(Error::NotElf),
        }
    }

    fn parse_class<Elf: Class>(data: &[u8]) -> Result<Self, Error> {
        let malformed = |error: object::Error| Error::Malformed(error.to_string());
        let file = Elf::parse(data).map_err(malformed)?;
        let is_64_bit = file.is_class_64();
        let machine = if is_64_bit { elf::EM_X86_64 } else { elf::EM_386 };
        if !file.is_little_endian() || file.e_machine(LE) != machine {
            return Err(Error::NotX86);
        }
        let mut headers = Self { is_64_bit, entry: file.e_entry(LE).into(), ..Self::default() };
        for header in file.program_headers(LE, data).map_err(malformed)? {
            headers.add::<Elf>(header, data);
        }
        headers.kind = match file.e_type(LE) {
            _ if headers.segments.is_empty() => return Err(Error::NotLoadable),
            elf::ET_EXEC => ImageKind::FixedExecutable,
            elf::ET_DYN if headers.is_program() => ImageKind::PositionIndependentExecutable,
            elf::ET_DYN => ImageKind::SharedLibrary,
            _ => return Err(Error::NotLoadable),
        };
        Ok(headers)
    }

    fn add<Elf: Class>(&mut self, header: &Elf::ProgramHeader, data: &[u8]) {
        let address: u64 = header.p_vaddr(LE).into();
        if header.p_type(LE) == elf::PT_LOAD {
            let flags = header.p_flags(LE);
            let (offset, file_size) = header.file_range(LE);
            self.segments.push(Segment {
                range: address..address.saturating_add(header.p_memsz(LE).into()),
                offset,
                file_size,
                is_readable: flags.contains(elf::PF_R),
                is_writable: flags.contains(elf::PF_W),
                is_executable: flags.contains(elf::PF_X),
            });
        } else if header.p_type(LE) == elf::PT_GNU_EH_FRAME {
            self.eh_frame_hdr = Some(address);
        } else if let Ok(Some(path)) = header.interpreter(LE, data) {
            self.interpreter = Some(OsStr::from_bytes(path).into());
        } else if let Ok(Some(entries)) = header.dynamic(LE, data) {
            let entries = entries.iter().map(|entry| (entry.tag(LE), entry.val(LE)));
            self.dynamic = entries.take_while(|&(tag, _)| tag != elf::DT_NULL).collect();
        } else if let Ok(Some(notes)) = header.notes(LE, data) {
            self.add_notes(notes);
        }
    }

    fn add_notes<Elf: Class>(&mut self, notes: NoteIterator<Elf>) {
        for note in notes.map_while(Result::ok) {
            if note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID {
                self.build_id = Some(note.desc().to_vec());
            }
            for property in note.gnu_properties(LE).into_iter().flatten().map_while(Result::ok) {
                if property.pr_type() == elf::GNU_PROPERTY_X86_FEATURE_1_AND {
                    self.x86_features = property.data_u32(LE).unwrap_or(0);
                }
            }
        }
    }

    /// Old linkers leave out the flag, and libc has an interpreter although it is a library.
    fn is_program(&self) -> bool {
        self.dynamic(elf::DT_FLAGS_1).is_some_and(|flags| flags & elf::DF_1_PIE.0 != 0)
            || self.interpreter.is_some() && self.dynamic(elf::DT_SONAME).is_none()
    }

    pub fn dynamic(&self, wanted: elf::DynamicTag) -> Option<u64> {
        self.dynamic.iter().find(|&&(tag, _)| tag == wanted).map(|&(_, value)| value)
    }
}
