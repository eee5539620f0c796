//! The parts of an ELF file that say how to run it.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::os::fd::OwnedFd;

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, ReadCache, ReadRef};
use rustix::io::Errno;

use super::Refusal;
use super::program::open_for_exec;
use crate::Architecture;
use crate::linux::mapping::PAGE;

/// The end of the addresses that a program gets without asking for more.
pub(super) fn address_limit(architecture: Architecture) -> u64 {
    match architecture {
        Architecture::Ia32 => 0xffff_e000,
        Architecture::X86_64 => 1 << 47,
    }
}

pub(super) struct Segment {
    pub address: u64,
    pub offset: u64,
    pub file_size: u64,
    pub size: u64,
    pub alignment: u64,
    /// `PROT_` bits.
    pub protection: u64,
}

pub struct Executable {
    pub file: File,
    pub architecture: Architecture,
    pub is_relocatable: bool,
    pub entry: u64,
    pub(super) segments: Vec<Segment>,
    /// The offset of the program headers, and their number.
    pub(super) headers: (u64, u64),
    /// `None` if it does not say.
    pub(super) wants_executable_stack: Option<bool>,
    interpreter: Option<CString>,
}

impl Executable {
    pub fn parse(file: OwnedFd) -> Result<Self, Refusal> {
        let data = ReadCache::new(File::from(file));
        match identify(&data)? {
            Architecture::Ia32 => Self::parse_as::<FileHeader32<LE>>(data, Architecture::Ia32),
            Architecture::X86_64 => Self::parse_as::<FileHeader64<LE>>(data, Architecture::X86_64),
        }
    }

    fn parse_as<Header: FileHeader<Endian = LE>>(
        data: ReadCache<File>,
        architecture: Architecture,
    ) -> Result<Self, Refusal> {
        let header = *Header::parse(&data).map_err(|_| Refusal::BadHeaders)?;
        if ![elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type(LE)) {
            return Err(Refusal::NotExecutable);
        }
        let headers = header.program_headers(LE, &data).map_err(|_| Refusal::BadHeaders)?;
        let of_type = |wanted| headers.iter().filter(move |it| it.p_type(LE) == wanted);
        let interpreter = of_type(elf::PT_INTERP).next().map(|it| {
            let path = it.data(LE, &data).map_err(|()| Refusal::BadHeaders)?;
            CStr::from_bytes_until_nul(path).map(CStr::to_owned).map_err(|_| Refusal::BadHeaders)
        });
        let interpreter = interpreter.transpose()?;
        let segments: Vec<_> = of_type(elf::PT_LOAD).map(Segment::of).collect();
        let length = data.len().map_err(|()| Errno::IO)?;
        if segments.is_empty() {
            return Err(Refusal::BadHeaders);
        } else if !segments.iter().all(|segment| segment.fits(length, architecture)) {
            return Err(Refusal::BadSegments);
        }
        Ok(Self {
            is_relocatable: header.e_type(LE) == elf::ET_DYN,
            architecture,
            entry: header.e_entry(LE).into(),
            segments,
            headers: (header.e_phoff(LE).into(), headers.len() as u64),
            wants_executable_stack: of_type(elf::PT_GNU_STACK)
                .next_back()
                .map(|it| it.p_flags(LE).contains(elf::PF_X)),
            interpreter,
            file: data.into_inner(),
        })
    }

    /// The dynamic loader, if it names one.
    pub fn open_interpreter(&self) -> Result<Option<Self>, Refusal> {
        let open = |path: &CString| {
            let parsed = open_for_exec(libc::AT_FDCWD, path, 0).and_then(Self::parse);
            let parsed = parsed.and_then(|it| match it.architecture == self.architecture {
                true => Ok(it),
                false => Err(Refusal::BadHeaders),
            });
            parsed.map_err(|cause| match cause.errno() {
                Some(Errno::NOEXEC) => Refusal::from(Errno::LIBBAD).of_interpreter(path),
                _ => cause.of_interpreter(path),
            })
        };
        self.interpreter.as_ref().map(open).transpose()
    }

    pub fn into_file(self) -> OwnedFd {
        self.file.into()
    }
}

fn identify(data: &ReadCache<File>) -> Result<Architecture, Refusal> {
    if data.read_bytes_at(0, 4) != Ok(&elf::ELFMAG) {
        return Err(Refusal::UnknownFormat);
    }
    let start = data.read_bytes_at(0, 20).map_err(|()| Refusal::BadHeaders)?;
    let (is_64_bit, is_big_endian) = (start[4] == 2, start[5] == 2);
    let convert = if is_big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
    match convert([start[18], start[19]]) {
        libc::EM_X86_64 if is_64_bit => Ok(Architecture::X86_64),
        libc::EM_X86_64 => Err(Refusal::X32),
        libc::EM_386 => Ok(Architecture::Ia32),
        machine => Err(Refusal::Foreign(machine)),
    }
}

impl Segment {
    fn of(header: &impl ProgramHeader<Endian = LE>) -> Self {
        let bits = [
            (elf::PF_R, libc::PROT_READ),
            (elf::PF_W, libc::PROT_WRITE),
            (elf::PF_X, libc::PROT_EXEC),
        ];
        let allowed = bits.into_iter().filter(|&(flag, _)| header.p_flags(LE).contains(flag));
        Self {
            address: header.p_vaddr(LE).into(),
            offset: header.p_offset(LE).into(),
            file_size: header.p_filesz(LE).into(),
            size: header.p_memsz(LE).into(),
            alignment: header.p_align(LE).into(),
            protection: allowed.map(|(_, bit)| bit as u64).sum(),
        }
    }
    fn fits(&self, file_length: u64, architecture: Architecture) -> bool {
        let is_in_file = self.offset.saturating_add(self.file_size) <= file_length
            && self.offset % PAGE == self.address % PAGE;
        (self.file_size == 0 || is_in_file)
            && self.file_size <= self.size
            && self.address.saturating_add(self.size) <= address_limit(architecture)
    }
}
