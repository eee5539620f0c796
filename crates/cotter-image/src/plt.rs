//! Names each PLT entry after the relocation of the GOT slot that it jumps through.

use std::ops::Range;

use object::read::elf::{Crel, Sym};
use object::{LittleEndian as LE, elf, pod};
use rustc_hash::FxHashMap;

use crate::bytes::string_at;
use crate::dynamic::DynamicSymbols;
use crate::headers::{Class, Elf32, Elf64};
use crate::{Image, SymbolKind, partition};

/// Entries have one of these sizes. A section's own `sh_entsize` is often wrong.
const SHORT_ENTRY: usize = 8;
const LONG_ENTRY: u64 = 16;

pub fn is_plt(section: &str) -> bool {
    matches!(section, ".plt" | ".plt.sec" | ".plt.got" | ".plt.bnd" | ".iplt")
}

/// The range and name of each entry.
pub fn entries(image: &Image) -> Vec<(Range<u64>, String)> {
    if image.is_64_bit() { read::<Elf64>(image) } else { read::<Elf32>(image) }
}

fn read<Elf: Class>(image: &Image) -> Vec<(Range<u64>, String)> {
    let got = image.section_named(".got.plt").or_else(|| image.section_named(".got"));
    let got = got.map_or(0, |section| image.unbiased(section.range.start));
    let mut jumps = Vec::new();
    for section in image.sections().iter().filter(|section| is_plt(&section.name)) {
        for offset in (0..section.data().len()).step_by(SHORT_ENTRY) {
            let address = image.unbiased(section.range.start).wrapping_add(offset as u64);
            let slot = slot(&section.data()[offset..], address, image.is_64_bit(), got);
            jumps.extend(slot.map(|slot| (address, slot)));
        }
    }
    let mut targets: FxHashMap<_, _> = jumps.iter().map(|&(_, slot)| (slot, None)).collect();
    for relocation in relocations::<Elf>(image) {
        targets.entry(relocation.r_offset).and_modify(|target| *target = Some(relocation));
    }
    let symbols = DynamicSymbols::<Elf>::of(image);
    let name_entry = |(address, slot)| {
        let name = target_name(image, symbols.as_ref(), &targets[&slot]?)?;
        Some((image.biased_range(address, LONG_ENTRY), name + "@plt"))
    };
    let mut entries: Vec<_> = jumps.into_iter().filter_map(name_entry).collect();
    for next in 1..entries.len() {
        let limit = entries[next].0.start;
        let range = &mut entries[next - 1].0;
        if range.contains(&limit) {
            range.end = limit;
        }
    }
    entries
}

/// The slot that `code` jumps through, if it has the form of an entry. Addresses are unbiased.
fn slot(code: &[u8], address: u64, is_64_bit: bool, got: u64) -> Option<u64> {
    let mut rest = code;
    if let [0xf3, 0x0f, 0x1e, 0xfa | 0xfb, after_endbr @ ..] = rest {
        rest = after_endbr;
    }
    // The `bnd` prefix, or mold's load of the entry's number.
    if let [0xf2, after @ ..] | [0x41, 0xbb, _, _, _, _, after @ ..] = rest {
        rest = after;
    }
    let &[0xff, form, a, b, c, d, ..] = rest else { return None };
    let displacement = i32::from_le_bytes([a, b, c, d]).into();
    let next = address.wrapping_add((code.len() - rest.len() + 6) as u64);
    match (form, is_64_bit) {
        (0x25, true) => Some(next.wrapping_add_signed(displacement)),
        (0x25, false) => Some(u64::from(displacement as u32)),
        (0xa3, false) => Some(got.wrapping_add_signed(displacement)),
        _ => None,
    }
}

fn relocations<Elf: Class>(image: &Image) -> impl Iterator<Item = Crel> {
    let of_type = |wanted| {
        let loaded = image.sections().iter().filter(|section| section.is_loaded);
        loaded.filter(move |section| section.has_type(wanted)).map(|section| section.data())
    };
    let plain = of_type(elf::SHT_REL).flat_map(pod::slice_from_all_bytes::<Elf::Rel>);
    let with_addend = of_type(elf::SHT_RELA).flat_map(pod::slice_from_all_bytes::<Elf::Rela>);
    let plain = plain.flatten().map(|entry| Crel::from_rel(entry, LE));
    plain.chain(with_addend.flatten().map(|entry| Crel::from_rela(entry, LE, false)))
}

fn target_name<Elf: Class>(
    image: &Image,
    symbols: Option<&DynamicSymbols<Elf>>,
    relocation: &Crel,
) -> Option<String> {
    let resolver = match (image.is_64_bit(), relocation.r_type) {
        (true, elf::R_X86_64_IRELATIVE) => relocation.r_addend as u64,
        (false, elf::R_386_IRELATIVE) => {
            let slot = image.data_at(image.biased(relocation.r_offset))?;
            u32::from_le_bytes(*slot.first_chunk()?).into()
        }
        _ => {
            let symbol = symbols?.entries.get(relocation.symbol()?.0)?;
            let name = string_at(symbols?.strings, symbol.st_name(LE).into())?;
            return Some(String::from_utf8_lossy(name).into_owned());
        }
    };
    let resolver = image.biased(resolver);
    let mut aliases = image.symbols_at(resolver).iter();
    let ifunc = aliases.find(|alias| alias.kind() == SymbolKind::IndirectFunction);
    Some(ifunc.map_or_else(|| partition::unnamed(image, resolver), |ifunc| ifunc.name().into()))
}
