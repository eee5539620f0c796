//! `SEC`.

use std::ops::Range;

use super::{Handle, Tables, tables, within};
use crate::constants::*;
use crate::ffi::{self, Name};

pub struct Section {
    pub(super) image: Handle,
    pub(super) facts: &'static cotter::image::Section,
    name: &'static Name,
}

impl Tables {
    pub(super) fn sections_of(&mut self, image: Handle) -> Range<Handle> {
        let entry = &mut self.images[image];
        let all = entry.file.section_table().iter().map(|facts| Section {
            image,
            facts,
            name: Name::new(&facts.name),
        });
        entry.sections.get_or_insert_with(|| self.sections.extend(all)).clone()
    }
}

fn facts(section: Handle) -> &'static cotter::image::Section {
    tables().sections[section].facts
}

fn all_of(image: Handle) -> Range<Handle> {
    tables().sections_of(image)
}

pub extern "C" fn IMG_SecHead(image: Handle) -> Handle {
    all_of(image).next().unwrap_or(0)
}

pub extern "C" fn IMG_SecTail(image: Handle) -> Handle {
    all_of(image).next_back().unwrap_or(0)
}

pub extern "C" fn SEC_Img(section: Handle) -> Handle {
    tables().sections[section].image
}

pub extern "C" fn SEC_Next(section: Handle) -> Handle {
    within(all_of(SEC_Img(section)), section + 1)
}

pub extern "C" fn SEC_Prev(section: Handle) -> Handle {
    within(all_of(SEC_Img(section)), section - 1)
}

pub extern "C" fn cotter_section_name(section: Handle) -> &'static Name {
    tables().sections[section].name
}

pub extern "C" fn SEC_Mapped(section: Handle) -> bool {
    facts(section).is_loaded
}

pub extern "C" fn SEC_IsReadable(section: Handle) -> bool {
    facts(section).is_loaded
}

pub extern "C" fn SEC_IsWriteable(section: Handle) -> bool {
    facts(section).is_writable
}

pub extern "C" fn SEC_IsExecutable(section: Handle) -> bool {
    facts(section).is_executable
}

pub extern "C" fn SEC_Address(section: Handle) -> u64 {
    facts(section).range.start
}

pub extern "C" fn SEC_Size(section: Handle) -> u64 {
    facts(section).size
}

pub extern "C" fn SEC_Data(section: Handle) -> u64 {
    facts(section).data().first().map_or(0, |byte| ffi::address(byte))
}

pub extern "C" fn SEC_Type(section: Handle) -> u32 {
    let facts = facts(section);
    // The numbers are ELF's SHT_* values.
    match (facts.elf_type, facts.name.as_str()) {
        _ if facts.is_executable => SEC_TYPE_EXEC,
        (0, _) => SEC_TYPE_UNUSED,
        (2, _) => SEC_TYPE_REGSYM,
        (3, ".dynstr") => SEC_TYPE_DYNSTR,
        (3, ".shstrtab") => SEC_TYPE_SECSTR,
        (3, _) => SEC_TYPE_SYMSTR,
        (4 | 9 | 19, _) if facts.is_loaded => SEC_TYPE_DYNREL,
        (4 | 9, _) => SEC_TYPE_REGREL,
        (5, _) => SEC_TYPE_HASH,
        (6, _) => SEC_TYPE_DYNAMIC,
        (8, _) => SEC_TYPE_BSS,
        (11, _) => SEC_TYPE_DYNSYM,
        (0x6000_0000..0x7000_0000, _) => SEC_TYPE_LOOS,
        (_, ".got" | ".got.plt") => SEC_TYPE_GOT,
        (_, ".eh_frame") => SEC_TYPE_UNWIND,
        (_, ".gcc_except_table") => SEC_TYPE_LSDA,
        (_, name) if name.starts_with(".debug") => SEC_TYPE_DEBUG,
        _ if facts.is_loaded => SEC_TYPE_DATA,
        _ => SEC_TYPE_COMMENT,
    }
}
