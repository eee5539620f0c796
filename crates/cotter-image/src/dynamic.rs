//! The dynamic symbol table, found as the loader finds it, so that no section headers are needed.

use object::read::elf::{GnuHashTable, HashTable};
use object::{LittleEndian as LE, ReadRef, elf};
use rustc_hash::FxHashMap;

use crate::Image;
use crate::bytes::string_at;
use crate::headers::Class;

pub struct DynamicSymbols<'a, Elf: Class> {
    pub entries: &'a [Elf::Sym],
    pub strings: &'a [u8],
    version_numbers: &'a [elf::Versym<LE>],
    version_names: FxHashMap<elf::VersionIndex, &'a [u8]>,
}

impl<'a, Elf: Class> DynamicSymbols<'a, Elf> {
    pub fn of(image: &'a Image) -> Option<Self> {
        let table = |tag| image.data_at(image.biased(image.headers.dynamic(tag)?));
        let old_hash = || HashTable::<Elf>::parse(LE, table(elf::DT_HASH)?).ok();
        let gnu_hash = || GnuHashTable::<Elf>::parse(LE, table(elf::DT_GNU_HASH)?).ok();
        let count = match image.section_of_type(elf::SHT_DYNSYM) {
            Some(section) => section.data().len() / size_of::<Elf::Sym>(),
            None => match old_hash() {
                Some(hash) => hash.symbol_table_length() as usize,
                None => gnu_hash()?.symbol_table_length(LE)? as usize,
            },
        };
        let strings = table(elf::DT_STRTAB)?;
        let numbers = table(elf::DT_VERSYM).and_then(|data| data.read_slice_at(0, count).ok());
        Some(Self {
            entries: table(elf::DT_SYMTAB)?.read_slice_at(0, count).ok()?,
            strings,
            version_numbers: numbers.unwrap_or_default(),
            version_names: definitions(table(elf::DT_VERDEF), strings).collect(),
        })
    }

    /// The version that a symbol defines, and whether that is its default one.
    pub fn version(&self, index: usize) -> Option<(&'a [u8], bool)> {
        let number = self.version_numbers.get(index)?.0.get(LE);
        let name = self.version_names.get(&number.index()).filter(|_| !number.is_global())?;
        Some((name, !number.is_hidden()))
    }
}

fn definitions<'a>(
    mut rest: Option<&'a [u8]>,
    strings: &'a [u8],
) -> impl Iterator<Item = (elf::VersionIndex, &'a [u8])> {
    std::iter::from_fn(move || {
        let data = rest?;
        let definition: &elf::Verdef<LE> = data.read_at(0).ok()?;
        let name: &elf::Verdaux<LE> = data.read_at(definition.vd_aux.get(LE).into()).ok()?;
        let next = definition.vd_next.get(LE) as usize;
        rest = data.get(next..).filter(|_| next != 0);
        Some((definition.vd_ndx.get(LE), string_at(strings, name.vda_name.get(LE).into())?))
    })
}
