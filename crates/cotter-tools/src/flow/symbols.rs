//! Numbers for the functions and lines that a run meets. They outlive their images.

use std::ops::Range;

use cotter::image::RoutineKind;
use cotter::{Image, ImageRole, Trace};
use cotter_profile::{Builder, Function, Line};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::scope::Scope;

/// How the loader's lazy binding goes on to the function that it has found.
const JMP_R11: [u8; 3] = [0x41, 0xff, 0xe3];

/// How a 32-bit one does: `mov eax, [esp + 4]` and `ret 12`, with the function on top of the stack.
const RETURN_INTO_FUNCTION: [u8; 7] = [0x8b, 0x44, 0x24, 4, 0xc2, 12, 0];

/// The function at an address.
#[derive(Clone)]
pub struct Known {
    pub function: u32,
    /// It is empty for code in no image.
    pub range: Range<u64>,
    pub is_stub: bool,
    /// Whether the tool looks at its image.
    pub is_covered: bool,
    image: Option<Image>,
}

impl Known {
    /// Whether `address` is in its image, and so stays in one function for as long as this is loaded.
    pub fn is_beside(&self, address: u64) -> bool {
        self.image.as_ref().is_some_and(|it| it.range().contains(&address))
    }

    /// Whether the indirect jump with these bytes passes a call on.
    pub fn forwards_with(&self, jump: &[u8]) -> bool {
        self.is_stub || (self.is_in_loader() && jump.ends_with(&JMP_R11))
    }

    /// Whether the return at `address` does.
    pub fn forwards_by_returning(&self, address: u64) -> bool {
        self.is_in_loader()
            && cotter::read_value(address.wrapping_sub(4)) == Ok(RETURN_INTO_FUNCTION)
    }

    fn is_in_loader(&self) -> bool {
        self.image.as_ref().is_some_and(|it| it.role() == ImageRole::Loader)
    }
}

#[derive(Default)]
pub struct Symbols {
    /// Has the images, files and functions, and no counts.
    pub tables: Builder,
    /// The functions that only pass calls on.
    pub stubs: FxHashSet<u32>,
    /// Where each function was last seen to start.
    pub starts: FxHashMap<u32, u64>,
    /// By an image's id: its number, and whether it is covered.
    images: FxHashMap<usize, (u32, bool)>,
    functions: FxHashMap<(usize, u64), u32>,
    /// Without this, no debug information is read.
    pub wants_lines: bool,
}

impl Symbols {
    pub fn at(&mut self, address: u64, scope: &Scope) -> Known {
        let image = cotter::image_at(address);
        let id = image.as_ref().map_or(0, Image::id);
        let (number, is_covered) = *self.images.entry(id).or_insert_with(|| {
            (self.tables.image(describe(image.as_ref())), scope.covers(image.as_ref()))
        });
        let routine = image.as_ref().and_then(|image| image.routine_at(address));
        let range = routine.map_or(0..0, |it| it.range());
        let is_stub = routine.is_some_and(|it| match it.kind() {
            RoutineKind::Gap => it.name().starts_with(".plt"),
            kind => kind == RoutineKind::PltEntry,
        });
        let function = self.functions.get(&(id, range.start)).copied();
        let mut known = Known {
            function: function.unwrap_or(0),
            range,
            is_stub,
            is_covered,
            image: image.clone(),
        };
        if function.is_none() {
            let bias = image.as_ref().filter(|_| routine.is_some()).map_or(0, |it| it.bias());
            let function = Function {
                image: number,
                name: routine.map_or("(generated code)", |it| it.name()).into(),
                address: known.range.start.wrapping_sub(bias),
                size: routine.map_or(0, |it| it.size()),
                line: self.line(&known, known.range.start),
            };
            known.function = self.tables.function(function);
            self.functions.insert((id, known.range.start), known.function);
            self.starts.insert(known.function, known.range.start);
            self.stubs.extend(is_stub.then_some(known.function));
        }
        known
    }

    pub fn is_covered(&self, function: u32) -> bool {
        let image = self.tables.profile().functions[function as usize].image;
        self.images.values().any(|&it| it == (image, true))
    }

    /// The function of each of a trace's instructions.
    pub fn of_trace<T: cotter::Tool>(&mut self, trace: &Trace<T>, scope: &Scope) -> Vec<Known> {
        let mut all: Vec<Known> = Vec::with_capacity(trace.instructions().len());
        for address in trace.instructions().map(|it| it.address()) {
            let same = all.last().filter(|last| last.range.contains(&address)).cloned();
            all.push(same.unwrap_or_else(|| self.at(address, scope)));
        }
        all
    }

    pub fn line(&mut self, known: &Known, address: u64) -> Option<Line> {
        let image = known.image.as_ref().filter(|_| self.wants_lines && known.is_covered)?;
        let location = image.location(address)?;
        Some(Line {
            file: self.tables.file(location.file.to_string_lossy().into()),
            number: location.line,
        })
    }
}

fn describe(image: Option<&Image>) -> cotter_profile::Image {
    let build_id = image.and_then(|it| it.build_id()).unwrap_or_default();
    cotter_profile::Image {
        path: image.map_or("[anonymous]".into(), |it| it.path().to_string_lossy().into()),
        build_id: build_id.iter().map(|byte| format!("{byte:02x}")).collect(),
        is_program: image.is_some_and(|it| it.role() == ImageRole::Program),
    }
}
