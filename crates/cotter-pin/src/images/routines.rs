//! `RTN`. By Pin's rules, code without a symbol belongs to the routine before it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use cotter::image::{RoutineKind, SymbolKind};
use cotter::{ImageFile, Listing};

use super::symbols::{Symbol, is_shown};
use super::{Handle, PREFERS_SHORT_NAMES, Tables, tables};
use crate::events::Pin;
use crate::ffi::{Name, Text};
use crate::loader::Library;

#[derive(Clone, Default)]
pub struct Routine {
    image: Handle,
    section: Handle,
    range: Range<u64>,
    /// `None` if it fills its range.
    size: Option<u64>,
    name: &'static str,
    lasting_name: Option<&'static Name>,
    facts: Option<&'static cotter::image::Symbol>,
    is_genuine: bool,
    symbol: Handle,
    /// These link an IFUNC's two halves.
    resolver: Handle,
    implementation: Handle,
}

/// The address that an IFUNC's resolver will choose. The program's copy is not relocated yet, so this
/// asks the host's copy of the same library, and there is no answer without one.
fn resolve(file: &ImageFile, name: &str) -> Option<u64> {
    let library = Library::open(file.path(), libc::RTLD_LAZY | libc::RTLD_NOLOAD).ok()?;
    let chosen = library.symbol(name)?;
    let moved = chosen.wrapping_sub(library.bias()).wrapping_add(file.bias());
    // Otherwise it is in the vDSO, which both share.
    Some(if file.range().contains(&moved) { moved } else { chosen })
}

impl Tables {
    pub(super) fn routines_of(&mut self, image: Handle) -> &mut BTreeMap<u64, Handle> {
        if self.images[image].routines.is_none() {
            let all = self.divide(image);
            self.images[image].routines = Some(all.clone());
            all.into_values().for_each(|routine| self.link_implementation(routine));
        }
        self.images[image].routines.get_or_insert_default()
    }

    fn divide(&mut self, image: Handle) -> BTreeMap<u64, Handle> {
        let (file, sections) = (self.images[image].file, self.sections_of(image));
        if self.images[image].is_created {
            let (section, range) = (sections.start + 1, file.range());
            let whole = Routine { image, section, range, name: ".text", ..Routine::default() };
            return [(file.range().start, self.routines.add(whole))].into();
        }
        let (mut all, mut last) = (Vec::new(), None::<Handle>);
        for routine in file.routines() {
            let holds = |it: &Handle| {
                let facts = self.sections[*it].facts;
                facts.is_executable && facts.range.contains(&routine.address())
            };
            let section =
                last.map(|it| self.routines[it].section).filter(|it| *it != 0 && holds(it));
            let is_first = section.is_none();
            let section = section.or_else(|| sections.clone().find(holds)).unwrap_or(0);
            let symbols = routine.symbols().iter().filter(|it| is_shown(it));
            let facts = if PREFERS_SHORT_NAMES.load(Relaxed) {
                symbols.min_by_key(|it| it.name().len())
            } else {
                symbols.min_by_key(|it| it.kind() != SymbolKind::IndirectFunction)
            };
            let name = facts
                .map(|it| it.name())
                .or((routine.kind() == RoutineKind::PltEntry).then(|| routine.name()));
            if let Some(last) = last.filter(|_| name.is_none() && !is_first) {
                self.routines[last].range.end = routine.range().end;
                continue;
            }
            let section_name =
                || if section == 0 { ".text" } else { self.sections[section].facts.name.as_str() };
            let entry = Routine {
                image,
                section,
                facts,
                range: routine.range(),
                size: name.map(|_| routine.size()),
                name: name.unwrap_or_else(section_name),
                is_genuine: name.is_some(),
                ..Routine::default()
            };
            all.push((routine.address(), *last.insert(self.routines.add(entry))));
        }
        all.into_iter().collect()
    }

    fn link_implementation(&mut self, resolver: Handle) {
        let Routine { image, name, facts, .. } = self.routines[resolver];
        let image = &self.images[image];
        let is_resolver = image.role.is_some()
            && facts.is_some_and(|it| it.kind() == SymbolKind::IndirectFunction);
        let chosen = is_resolver.then(|| resolve(image.file, name)).flatten();
        if let Some(routine) = chosen.and_then(|address| self.start_at(address, name)) {
            (self.routines[resolver].implementation, self.routines[routine].resolver) =
                (routine, resolver);
        }
    }

    fn routine_at(&mut self, address: u64) -> Option<Handle> {
        let routine = *self.routines_of(self.image_at(address)?).range(..=address).next_back()?.1;
        self.routines[routine].range.contains(&address).then_some(routine)
    }

    /// The routine that starts at `address`. If none does, it splits one and calls the new part `name`.
    fn start_at(&mut self, address: u64, name: &'static str) -> Option<Handle> {
        let outer = self.routine_at(address)?;
        let old = &mut self.routines[outer];
        if old.range.start == address {
            return Some(outer);
        }
        let range = address..std::mem::replace(&mut old.range.end, address);
        let size = old
            .size
            .and_then(|size| (old.range.start + size).checked_sub(address))
            .filter(|&it| it > 0);
        let (image, section) = (old.image, old.section);
        let new =
            self.routines.add(Routine { image, section, range, size, name, ..Routine::default() });
        self.routines_of(image).insert(address, new);
        self.images[image].routines_by_name = None;
        Some(new)
    }

    fn routine_without_symbol(&mut self, image: Handle, name: &str) -> Option<Handle> {
        if self.images[image].routines_by_name.is_none() {
            let all: Vec<_> = self.routines_of(image).values().rev().copied().collect();
            let named = all.into_iter().filter_map(|routine| {
                let Routine { name, facts, .. } = self.routines[routine];
                facts.is_none_or(|it| it.name() != name).then_some((name, routine))
            });
            self.images[image].routines_by_name = Some(named.collect());
        }
        self.images[image].routines_by_name.as_ref()?.get(name).copied()
    }

    fn routine_name(&mut self, routine: Handle) -> &'static Name {
        let entry = &mut self.routines[routine];
        entry.lasting_name.get_or_insert_with(|| Name::new(entry.name))
    }

    /// The first or last of a section's routines that start in `range`.
    fn routine_in(&mut self, section: Handle, range: Range<u64>, is_last: bool) -> Handle {
        if section == 0 || !self.sections[section].facts.is_executable {
            return 0;
        }
        let (image, all) = (self.sections[section].image, &self.sections[section].facts.range);
        let range = range.start.clamp(all.start, all.end)..range.end.min(all.end);
        let mut routines = self.routines_of(image).range(range).map(|it| *it.1);
        if is_last { routines.next_back() } else { routines.next() }.unwrap_or(0)
    }
}

fn get(routine: Handle) -> Routine {
    tables().routines[routine].clone()
}

pub fn listing(routine: Handle) -> Listing<Pin> {
    let (start, size, image) = (RTN_Address(routine), RTN_Size(routine), get(routine).image);
    if tables().images[image].is_created && crate::threads::has_program_started() {
        return Listing::new(start..start + size);
    }
    let bytes = super::file(image).data_at(start).unwrap_or_default();
    let bytes = bytes[..bytes.len().min(size as usize)].to_vec();
    Listing::for_architecture(crate::ia32::target(), start, bytes)
}

pub extern "C" fn SEC_RtnHead(section: Handle) -> Handle {
    tables().routine_in(section, 0..u64::MAX, false)
}

pub extern "C" fn SEC_RtnTail(section: Handle) -> Handle {
    tables().routine_in(section, 0..u64::MAX, true)
}

pub extern "C" fn RTN_Next(routine: Handle) -> Handle {
    let Routine { section, range, .. } = get(routine);
    tables().routine_in(section, range.start + 1..u64::MAX, false)
}

pub extern "C" fn RTN_Prev(routine: Handle) -> Handle {
    let Routine { section, range, .. } = get(routine);
    tables().routine_in(section, 0..range.start, true)
}

pub extern "C" fn RTN_Sec(routine: Handle) -> Handle {
    get(routine).section
}

pub extern "C" fn RTN_Address(routine: Handle) -> u64 {
    get(routine).range.start
}

pub extern "C" fn RTN_Range(routine: Handle) -> u64 {
    get(routine).range.count() as u64
}

pub extern "C" fn RTN_Size(routine: Handle) -> u64 {
    get(routine).size.unwrap_or(u64::MAX).min(RTN_Range(routine))
}

pub extern "C" fn RTN_IsArtificial(routine: Handle) -> bool {
    !get(routine).is_genuine
}

pub extern "C" fn cotter_routine_name(routine: Handle) -> &'static Name {
    tables().routine_name(routine)
}

pub extern "C" fn RTN_IFuncResolver(routine: Handle) -> Handle {
    get(routine).resolver
}

pub extern "C" fn RTN_IFuncImplementation(routine: Handle) -> Handle {
    get(routine).implementation
}

pub extern "C" fn RTN_Sym(routine: Handle) -> Handle {
    let (Routine { image, range, facts, resolver, symbol, .. }, mut tables) =
        (get(routine), tables());
    if symbol == 0 {
        let name = tables.routine_name(routine);
        let entry =
            Symbol { image, address: range.start, name, facts, is_implementation: resolver != 0 };
        tables.routines[routine].symbol = tables.symbols.add(entry);
    }
    tables.routines[routine].symbol
}

pub extern "C" fn RTN_FindByAddress(address: u64) -> Handle {
    tables().routine_at(address).unwrap_or(0)
}

pub extern "C" fn RTN_FindByName(image: Handle, name: Text) -> Handle {
    let (name, file, mut tables) = (name.string(), super::file(image), tables());
    let found = match file.symbol_with_mangled_name(&name) {
        Some(symbol) => {
            tables.routines_of(image).get(&symbol.address()).copied().filter(|_| is_shown(symbol))
        }
        // Perhaps it is a PLT entry, or the tool has made it up.
        None => tables.routine_without_symbol(image, &name),
    };
    found.map_or(0, |it| {
        Some(tables.routines[it].implementation).filter(|&it| it != 0).unwrap_or(it)
    })
}

pub extern "C" fn cotter_routine_create(address: u64, name: Text) -> Handle {
    let (name, mut tables) = (&*name.string().leak(), tables());
    let Some(routine) = tables.start_at(address, name) else { return 0 };
    // In an image that the tool describes, it stands for a symbol.
    let is_genuine = tables.images[tables.routines[routine].image].is_created;
    let entry = &mut tables.routines[routine];
    (entry.name, entry.lasting_name, entry.symbol) = (name, None, 0);
    entry.is_genuine = is_genuine;
    let image = entry.image;
    tables.images[image].routines_by_name = None;
    routine
}
