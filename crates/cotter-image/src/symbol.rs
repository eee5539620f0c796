//! The symbols of `.dynsym`, `.symtab` and the debug file, merged into one ordered list.

use std::sync::Arc;

use object::read::elf::Sym;
use object::{LittleEndian as LE, ReadRef, elf};

use crate::Image;
use crate::bytes::string_at;
use crate::dynamic::DynamicSymbols;
use crate::headers::{Class, Elf32, Elf64};
use crate::name::Name;

/// What a symbol names. Aliases are ranked in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SymbolKind {
    /// A function.
    Function,
    /// An IFUNC. Its address is that of a resolver, which returns the implementation's.
    IndirectFunction,
    /// A place with no type, such as a label in assembly.
    Label,
    /// A variable or constant.
    Data,
}

/// Who can refer to a symbol. Aliases are ranked in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Binding {
    /// Any object file.
    Global,
    /// Any object file, unless a global symbol has the same name.
    Weak,
    /// Only its own object file.
    Local,
}

/// A name that the image defines for one of its addresses.
#[derive(Clone, Debug)]
pub struct Symbol {
    pub(crate) name: Name,
    version: Option<Box<str>>,
    is_old_version: bool,
    address: u64,
    size: u64,
    kind: SymbolKind,
    binding: Binding,
    is_dynamic: bool,
    index: u32,
}

impl Symbol {
    /// Its mangled name, without a version.
    pub fn name(&self) -> &str {
        &self.name.raw
    }

    /// Its name as [`demangle`](crate::demangle) gives it.
    pub fn demangled(&self) -> &str {
        self.name.demangled()
    }

    /// Its version, such as `GLIBC_2.14`.
    pub fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }

    /// Whether its name alone refers to it: true of `name` and `name@@V`, but not of `name@V`.
    pub fn is_default_version(&self) -> bool {
        !self.is_old_version
    }

    /// The address that it names.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its size in bytes, or zero if it states none.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// What it names.
    pub fn kind(&self) -> SymbolKind {
        self.kind
    }

    /// Who can refer to it.
    pub fn binding(&self) -> Binding {
        self.binding
    }

    /// Whether it is in `.dynsym`, where the dynamic loader sees it.
    pub fn is_dynamic(&self) -> bool {
        self.is_dynamic
    }

    /// Its number in `.dynsym` if it is dynamic, and otherwise in `.symtab`.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// Old versions lose ties, or libc's `free` would go by the name `cfree`.
    fn alias_rank(&self) -> impl Ord {
        let underscores = self.name().bytes().take_while(|&byte| byte == b'_').count();
        (self.kind, self.binding, self.is_old_version, underscores, self.name(), self.version())
    }

    /// Brings one symbol's entries together, with the most informative first.
    fn merge_rank(&self) -> impl Ord {
        (self.name(), self.version.is_none(), self.version(), !self.is_dynamic, self.index)
    }

    fn absorb(&mut self, other: &Self) -> bool {
        let is_same = self.address == other.address
            && self.name() == other.name()
            && (other.version.is_none() || self.version == other.version);
        if is_same && other.is_dynamic && !self.is_dynamic {
            (self.is_dynamic, self.index) = (true, other.index);
        }
        is_same
    }
}

impl Image {
    /// The defined symbols by address, and at each address from the best name to the worst.
    ///
    /// Absolute and thread-local symbols have no address in the image, and are left out.
    pub fn symbols(&self) -> &[Symbol] {
        self.shared_symbols()
    }

    pub(crate) fn shared_symbols(&self) -> &Arc<[Symbol]> {
        let read = if self.is_64_bit() { read::<Elf64> } else { read::<Elf32> };
        self.lazy.symbols.get_or_init(|| merge(read(self)).into())
    }

    /// The symbols at exactly this address, from the best name to the worst.
    pub fn symbols_at(&self, address: u64) -> &[Symbol] {
        let rest = &self.symbols()[self.symbols().partition_point(|s| s.address < address)..];
        &rest[..rest.partition_point(|symbol| symbol.address == address)]
    }
}

fn read<Elf: Class>(image: &Image) -> Vec<Symbol> {
    let mut symbols = Vec::new();
    if let Some(table) = DynamicSymbols::<Elf>::of(image) {
        symbols.extend(table.entries.iter().enumerate().filter_map(|(index, entry)| {
            let symbol = convert::<Elf>(image, entry, index, table.strings, table.version(index))?;
            Some(Symbol { is_dynamic: true, ..symbol })
        }));
    }
    for file in [Some(image), image.debug_file()].into_iter().flatten() {
        let Some(table) = file.section_of_type(elf::SHT_SYMTAB) else { continue };
        let Some(strings) = file.section_table().get(table.link) else { continue };
        let count = table.data().len() / size_of::<Elf::Sym>();
        let entries = table.data().read_slice_at(0, count).unwrap_or_default().iter().enumerate();
        symbols.extend(
            entries.filter_map(|(i, entry)| convert::<Elf>(file, entry, i, strings.data(), None)),
        );
    }
    symbols
}

fn convert<Elf: Class>(
    file: &Image,
    entry: &Elf::Sym,
    index: usize,
    strings: &[u8],
    version: Option<(&[u8], bool)>,
) -> Option<Symbol> {
    let kind = match entry.st_type() {
        elf::STT_FUNC => SymbolKind::Function,
        elf::STT_GNU_IFUNC => SymbolKind::IndirectFunction,
        elf::STT_NOTYPE => SymbolKind::Label,
        elf::STT_OBJECT => SymbolKind::Data,
        _ => return None,
    };
    let binding = match entry.st_bind() {
        elf::STB_LOCAL => Binding::Local,
        elf::STB_WEAK => Binding::Weak,
        _ => Binding::Global,
    };
    if !is_in_memory(file, entry.st_shndx(LE)) {
        return None;
    }
    let name = string_at(strings, entry.st_name(LE).into()).filter(|name| !name.is_empty())?;
    let name = str::from_utf8(name).map_or_else(|_| String::from_utf8_lossy(name), Into::into);
    // `.symtab` spells versions out, but not every `@` there starts one.
    let is_version = |text: &str| text != "plt" && !text.contains(['/', '(', ' ']);
    let (name, version) = match name.split_once('@').filter(|(_, text)| is_version(text)) {
        Some((name, version)) => match version.strip_prefix('@') {
            Some(default) => (name, Some((default.as_bytes(), true))),
            None => (name, Some((version.as_bytes(), false))),
        },
        None => (&*name, version),
    };
    Some(Symbol {
        name: Name::new(name),
        version: version.map(|(name, _)| String::from_utf8_lossy(name).into()),
        is_old_version: version.is_some_and(|(_, is_default)| !is_default),
        address: file.biased(entry.st_value(LE).into()),
        size: entry.st_size(LE).into(),
        kind,
        binding,
        is_dynamic: false,
        index: index as u32,
    })
}

fn is_in_memory(file: &Image, section: elf::SymbolSection) -> bool {
    match section {
        elf::SHN_UNDEF | elf::SHN_ABS | elf::SHN_COMMON => false,
        elf::SHN_XINDEX => true,
        _ => file.section_table().get(usize::from(section.0)).is_none_or(|found| found.is_loaded),
    }
}

fn merge(mut symbols: Vec<Symbol>) -> Vec<Symbol> {
    symbols.sort_by_cached_key(Symbol::address);
    for aliases in symbols.chunk_by_mut(|a, b| a.address == b.address) {
        aliases.sort_unstable_by(|a, b| a.merge_rank().cmp(&b.merge_rank()));
    }
    symbols.dedup_by(|later, kept| kept.absorb(later));
    for aliases in symbols.chunk_by_mut(|a, b| a.address == b.address) {
        aliases.sort_unstable_by(|a, b| a.alias_rank().cmp(&b.alias_rank()));
    }
    symbols
}
