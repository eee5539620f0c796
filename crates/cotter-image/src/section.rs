//! The section headers.

use std::ops::Range;

use object::read::elf::SectionHeader;
use object::{LittleEndian as LE, elf};

use crate::Image;
use crate::bytes::{Bytes, string_at};
use crate::headers::{Class, Elf32, Elf64};

/// A named part of the file.
#[derive(Clone, Debug)]
pub struct Section {
    /// Its name, such as `.text`.
    pub name: String,
    /// Its addresses, or `0..0` if it is not loaded.
    pub range: Range<u64>,
    /// Its size in memory, or in the file if it is not loaded.
    pub size: u64,
    /// Its `SHT_*` type.
    pub elf_type: u32,
    /// Its `SHF_*` flags.
    pub elf_flags: u64,
    /// Whether it is part of the running program, and so readable.
    pub is_loaded: bool,
    /// Whether the program or its loader may write to it.
    pub is_writable: bool,
    /// Whether it holds code.
    pub is_executable: bool,
    pub(crate) link: usize,
    data: Bytes,
}

impl Section {
    /// Its bytes as the file has them, perhaps compressed. There are none for `.bss`.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    pub(crate) fn has_type(&self, wanted: elf::SectionType) -> bool {
        self.elf_type == wanted.0
    }

    /// `.tbss` has addresses, but they belong to the sections after it.
    fn takes_no_room(&self) -> bool {
        self.has_type(elf::SHT_NOBITS) && self.elf_flags & elf::SHF_TLS.0 != 0
    }
}

impl Image {
    /// The sections in the file's order, without the null section that comes first there.
    pub fn sections(&self) -> &[Section] {
        self.section_table().get(1..).unwrap_or_default()
    }

    /// The loaded section that holds `address`.
    pub fn section_at(&self, address: u64) -> Option<&Section> {
        let mut sections = self.sections().iter();
        sections.find(|section| section.range.contains(&address) && !section.takes_no_room())
    }

    /// The first section of this name.
    pub fn section_named(&self, name: &str) -> Option<&Section> {
        self.sections().iter().find(|section| section.name == name)
    }

    pub(crate) fn section_of_type(&self, wanted: elf::SectionType) -> Option<&Section> {
        self.sections().iter().find(|section| section.has_type(wanted))
    }

    /// The sections by their numbers in the file, from the null one.
    pub fn section_table(&self) -> &[Section] {
        let read = if self.is_64_bit() { read::<Elf64> } else { read::<Elf32> };
        self.lazy.sections.get_or_init(|| read(self).unwrap_or_default())
    }
}

fn read<Elf: Class>(image: &Image) -> Option<Vec<Section>> {
    let file = Elf::parse(image.data()).ok()?;
    let headers = file.section_headers(LE, image.data()).ok()?;
    let names = headers.get(file.shstrndx(LE, image.data()).ok()? as usize)?;
    let names = names.data(LE, image.data()).unwrap_or_default();
    let convert = |header: &Elf::SectionHeader| {
        let (flags, size) = (header.sh_flags(LE), header.sh_size(LE).into());
        let is_loaded = flags.contains(elf::SHF_ALLOC);
        let name = string_at(names, header.sh_name(LE).into()).unwrap_or_default();
        let (offset, file_size) = header.file_range(LE).unwrap_or_default();
        let range = image.biased_range(header.sh_addr(LE).into(), size);
        Section {
            name: String::from_utf8_lossy(name).into_owned(),
            range: if is_loaded { range } else { 0..0 },
            size,
            elf_type: header.sh_type(LE).0,
            elf_flags: flags.0,
            is_loaded,
            is_writable: flags.contains(elf::SHF_WRITE),
            is_executable: flags.contains(elf::SHF_EXECINSTR),
            link: header.sh_link(LE) as usize,
            data: image.data.piece(offset, file_size),
        }
    };
    Some(headers.iter().map(convert).collect())
}
