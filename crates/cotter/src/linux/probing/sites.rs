//! The probes that are set: patching their jumps in, and taking them out again.
//!
//! A second probe at an address displaces the first one's jump as it would any instruction.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cotter_x86::probe::stub::{self, STUB_BYTES};
use cotter_x86::probe::{Displacement, JUMP_BYTES, Leeway, Surroundings, SystemCallHook};
use rustix::io::Errno;
use rustix::mm::{MprotectFlags, mprotect};

use super::{arena, entrances, rest};
use crate::engine::{Locked, lock};
use crate::image::{Binding, Symbol, SymbolKind};
use crate::linux::mapping::PAGE;
use crate::linux::{memory, sys};
use crate::probe::Refusal;
use crate::x86::bridge::Hook;
use crate::x86::features::VENDOR;
use crate::{Image, Routine};

/// The longest that the instructions under a jump can be.
const LONGEST_COVERED: u64 = JUMP_BYTES - 1 + 15;

static SITES: Mutex<Sites> = Mutex::new(Sites { by_address: BTreeMap::new(), is_closed: false });
static HAS_RELOCATED: AtomicBool = AtomicBool::new(false);

pub struct Sites {
    by_address: BTreeMap<u64, Site>,
    /// Whether the program has been let go.
    is_closed: bool,
}

struct Site {
    overwritten: [u8; JUMP_BYTES as usize],
    /// Where the displaced instructions end.
    end: u64,
    /// The address of each but the first, and that of its copy.
    places: Vec<(u64, u64)>,
    /// Whether it is the engine's. The tool's probes may displace its jump.
    is_own: bool,
}

/// Where a probe's jump leads.
pub enum Lead {
    /// Through the hook to the displaced instructions.
    Before(Hook),
    /// Through the hook back to the caller.
    Instead(Hook),
    /// Straight to this function.
    Function(u64),
}

impl Lead {
    pub fn code(self) -> Vec<u8> {
        match self {
            Self::Before(hook) => stub::entering(lasting(hook), false),
            Self::Instead(hook) => stub::entering(lasting(hook), true),
            Self::Function(function) => cotter_x86::patch::veneer(function),
        }
    }

    /// Makes a function that has this for its body.
    pub fn into_function(self) -> Result<u64, Refusal> {
        arena::place_anywhere(self.code()).ok_or(Refusal::NoMemory)
    }
}

/// A thread may still be on its way to a hook when the probe is gone.
fn lasting(hook: Hook) -> u64 {
    sys::address_of(Box::leak(Box::new(hook)))
}

pub fn all() -> Locked<'static, Sites> {
    lock(&SITES)
}

/// The routine at `address`, or the last of its parts. Local labels divide one that has no size.
fn last_part(image: &Image, address: u64) -> Option<&Routine> {
    let is_label = |it: &Symbol| (it.kind(), it.binding()) == (SymbolKind::Label, Binding::Local);
    let is_part = |it: &&Routine| !it.symbols().is_empty() && it.symbols().iter().all(is_label);
    let next = |it: &&Routine| image.routine_at(it.range().end).filter(is_part);
    std::iter::successors(image.routine_at(address), next).last()
}

/// Gives `inspect` the code at `address`, as it is now.
fn survey<T>(
    image: &Image,
    address: u64,
    limit: u64,
    entrances: &[u64],
    inspect: impl FnOnce(Surroundings) -> T,
) -> Result<T, Refusal> {
    let routine = last_part(image, address).ok_or(Refusal::NotCode)?;
    let mut code = vec![0; (routine.range().end - address).min(limit) as usize];
    memory::read_code(address, &mut code).map_err(|_| Refusal::NotCode)?;
    let end = routine.address() + routine.size();
    Ok(inspect(Surroundings { address, code: &code, end, entrances, vendor: *VENDOR }))
}

impl Sites {
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn reopen(&mut self) {
        self.is_closed = false;
    }

    pub fn plan(&self, address: u64, leeway: Leeway) -> Result<Displacement, Refusal> {
        let image = crate::image_at(address).filter(|it| it.role() != crate::ImageRole::Vdso);
        let image = image.ok_or(Refusal::NotCode)?;
        let inner = address + 1..address + JUMP_BYTES;
        // One of the engine's may lie within one of the tool's.
        let earlier = self.by_address.range(..address).rev().take(2).find(|it| it.1.end > address);
        if let Some((&other, _)) =
            earlier.or(self.by_address.range(inner.clone()).find(|it| !it.1.is_own))
        {
            return Err(Refusal::Overlap(other));
        }
        let entrances = if self.by_address.contains_key(&address) {
            Vec::new()
        } else {
            entrances::to(&image, inner)
        };
        let limit = if leeway.relocation { u64::MAX } else { LONGEST_COVERED };
        Ok(survey(&image, address, limit, &entrances, |it| it.plan(leeway))??)
    }

    /// Sets a probe of the tool's. `lead` is given the address of the displaced instructions.
    pub fn add(
        &mut self,
        address: u64,
        leeway: Leeway,
        lead: impl FnOnce(u64) -> Result<Lead, Refusal>,
    ) -> Result<(), Refusal> {
        let displacement = self.plan(address, leeway)?;
        self.install(&displacement, false, None, STUB_BYTES, |original| Ok(lead(original)?.code()))
    }

    /// The same for a stub that runs into the displaced instructions.
    pub fn add_before(
        &mut self,
        address: u64,
        leeway: Leeway,
        stub: Vec<u8>,
    ) -> Result<(), Refusal> {
        self.install(&self.plan(address, leeway)?, false, None, stub.len(), |_| Ok(stub))
    }

    /// Sets one of the engine's on an instruction that is as long as the jump.
    pub fn add_own(&mut self, image: &Image, address: u64, hook: Hook) -> Result<(), Refusal> {
        let displacement =
            survey(image, address, LONGEST_COVERED, &[], |it| it.plan(Leeway::default()))??;
        self.install(&displacement, true, None, STUB_BYTES, |_| Ok(Lead::Before(hook).code()))
    }

    /// The same for the system call that such an instruction runs straight to.
    pub fn add_at_system_call(
        &mut self,
        image: &Image,
        address: u64,
        when: fn(u64) -> SystemCallHook,
        hook: Hook,
    ) -> Result<(), Refusal> {
        let displacement = survey(image, address, PAGE, &[], |it| it.plan_to_system_call())?;
        self.install(
            &displacement.ok_or(Refusal::NotCode)?,
            true,
            Some(when(lasting(hook))),
            0,
            |_| Ok(Vec::new()),
        )
    }

    fn install(
        &mut self,
        displacement: &Displacement,
        is_own: bool,
        system_call_hook: Option<SystemCallHook>,
        stub_room: usize,
        stub: impl FnOnce(u64) -> Result<Vec<u8>, Refusal>,
    ) -> Result<(), Refusal> {
        (!self.is_closed).then_some(()).ok_or(Refusal::WrongMode)?;
        let Range { start, end } = displacement.range();
        let mut places = Vec::new();
        let room = arena::place(Some(start), stub_room + displacement.size_limit(), |room| {
            displacement.emit(room + stub_room as u64, system_call_hook).map(|moved| {
                places.extend(moved.places.into_iter().skip(1).filter(|_| !is_own));
                [vec![0; stub_room], moved.code].concat()
            })
        });
        let copy = room.ok_or(Refusal::NoMemory)?? + stub_room as u64;
        let stub = stub(copy)?;
        let entry = copy - stub.len() as u64;
        // SAFETY: the room has just been left for it.
        unsafe { arena::write(entry, &stub) };

        let overwritten = memory::read(start).map_err(|_| Refusal::NotCode)?;
        let site = Site { overwritten, end, places, is_own };
        let patch = || overwrite(start, &cotter_x86::probe::jump(start, entry));
        let patched = rest::patch(start, patch, |address| site.copy_of(start, address))?;
        patched.map_err(|error| Refusal::Protected(sys::describe(error)))?;
        HAS_RELOCATED.fetch_or(site.is_relocated(start), Relaxed);
        self.by_address.entry(start).and_modify(|first| first.is_own &= is_own).or_insert(site);
        Ok(())
    }

    /// Where a thread that is to go on at `address` must go on instead.
    pub fn copy_of(&self, address: u64) -> Option<rest::Copy> {
        self.by_address
            .range(..address)
            .rev()
            .take(2)
            .find_map(|(&start, site)| site.copy_of(start, address))
    }

    /// No thread may be running the program's code.
    pub fn remove_all(&mut self) {
        self.is_closed = true;
        for (address, site) in std::mem::take(&mut self.by_address) {
            // The program may have unmapped the code behind its loader's back.
            let _ = overwrite(address, &site.overwritten);
        }
    }
}

impl Site {
    fn is_relocated(&self, start: u64) -> bool {
        self.places.last().is_some_and(|last| last.0 >= start + JUMP_BYTES)
    }

    fn copy_of(&self, start: u64, address: u64) -> Option<rest::Copy> {
        let index = self.places.binary_search_by_key(&address, |it| it.0).ok()?;
        Some(rest::Copy { address: self.places[index].1, is_returned_to: self.is_relocated(start) })
    }
}

/// Whether a stack may have return addresses in the copies.
pub fn has_relocated() -> bool {
    HAS_RELOCATED.load(Relaxed)
}

/// The code is about to be unmapped.
pub fn forget(range: Range<u64>) {
    all().by_address.retain(|address, _| !range.contains(address));
}

fn overwrite(address: u64, bytes: &[u8]) -> Result<(), Errno> {
    let start = address / PAGE * PAGE;
    let protect = |more: MprotectFlags| {
        let access = MprotectFlags::READ | MprotectFlags::EXEC | more;
        // SAFETY: the code stays executable throughout.
        unsafe { mprotect(start as _, (address - start) as usize + bytes.len(), access) }
    };
    memory::write_bytes(address, bytes).or_else(|_| {
        protect(MprotectFlags::WRITE)?;
        memory::write_bytes(address, bytes).and(protect(MprotectFlags::empty()))
    })
}
