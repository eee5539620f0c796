//! The guest's address space, and the translations that must stay true to it.

use std::ops::{Deref, DerefMut, Range};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use cotter_x86::analysis::Compiler;
use cotter_x86::rseq::Section;
use rustc_hash::{FxHashMap, FxHashSet};

use super::cache::{Cache, FragmentId, Generation};
use super::locks::try_lock;
use super::regions::{FileId, Region, Regions};
use super::translate::Scratch;
use super::{Engine, Thread, engine, lock};
use crate::linux::handoff::Settings;
use crate::linux::host_memory::HostMemory;

/// Whether any restartable sequence has been found. Most programs have none.
static HAS_SECTIONS: AtomicBool = AtomicBool::new(false);

/// One lock guards all of this, so a mapping cannot change during a translation.
pub struct Space {
    pub regions: Regions,
    /// The emulated `brk` heap, up to the current break.
    pub heap: Range<u64>,
    /// Whether the break is the guest's own after all, since the guest has run natively.
    pub has_real_heap: bool,
    /// The files that the guest opened for writing, by descriptor. It may have closed them since.
    pub written_files: FxHashMap<i32, FileId>,
    /// Every file that the guest has mapped, now or before.
    pub mapped_files: FxHashSet<FileId>,
    /// The guest has `/proc/self/mem` open for writing, so any code can change unannounced.
    pub(super) all_is_volatile: bool,
    /// Those that threads have registered their rseq areas with, and the customary one.
    pub rseq_signatures: FxHashSet<u32>,
    pub(super) sections: Vec<Section>,
    pub(super) cache: Cache,
    /// Translated code that has changed or gone, and that the tool is yet to be told of.
    pub(super) changed_code: Vec<Range<u64>>,
    pub(super) scratch: Scratch,
    pub(super) compiler: Compiler,
    pub(super) host: HostMemory,
}

pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

impl Space {
    pub fn new(settings: &Settings) -> Self {
        Self {
            regions: Regions::default(),
            heap: 0..0,
            has_real_heap: false,
            written_files: FxHashMap::default(),
            mapped_files: FxHashSet::default(),
            all_is_volatile: false,
            rseq_signatures: FxHashSet::from_iter([crate::linux::restartable::USUAL_SIGNATURE]),
            sections: Vec::new(),
            changed_code: Vec::new(),
            cache: Cache::new(settings.cache_size, settings.hot_threshold),
            compiler: Compiler::new(settings.inlines, settings.explains),
            host: HostMemory::default(),
            scratch: Scratch::default(),
        }
    }

    /// Records that `range` has new contents, or none.
    pub fn replace(&mut self, range: Range<u64>, region: Option<Region>) {
        self.forget_code(range.clone());
        self.regions.set(range, region);
    }

    /// Records a change to the regions in `range` that leaves their contents alone.
    pub fn update(&mut self, range: Range<u64>, change: impl Fn(Region) -> Region) {
        for (part, old) in self.regions.within(range).collect::<Vec<_>>() {
            let new = change(old);
            if (new.executable, new.is_volatile()) != (old.executable, old.is_volatile()) {
                self.forget_code(part.clone());
            }
            self.regions.set(part, Some(new));
        }
    }

    /// Drops the translations of the code in `range`.
    pub fn forget_code(&mut self, range: Range<u64>) {
        if self.regions.within(range.clone()).any(|(_, region)| region.executable) {
            self.sections.retain(|section| !overlap(&section.code, &range));
            if self.cache.invalidate(range.clone()) {
                self.changed_code.push(range);
            }
        }
    }

    /// Frees the cache, once no thread holds it.
    pub fn release_cache(&mut self) {
        self.cache.flush();
    }

    pub fn make_all_code_volatile(&mut self) {
        if !std::mem::replace(&mut self.all_is_volatile, true) {
            self.cache.flush();
        }
    }

    /// Drops a fragment that found its code changed.
    pub(super) fn discard(&mut self, generation: &Generation, fragment: FragmentId) {
        self.changed_code.extend(generation.discard(fragment));
    }

    pub(super) fn add_section(&mut self, section: Section) {
        if !self.sections.contains(&section) {
            HAS_SECTIONS.store(true, Relaxed);
            self.cache.invalidate(section.code.clone());
            self.sections.push(section);
        }
    }

    pub fn has_sections() -> bool {
        HAS_SECTIONS.load(Relaxed)
    }

    /// Where the restartable sequence that `address` is in restarts.
    pub fn abort_address(&self, address: u64) -> Option<u64> {
        self.sections.iter().find(|it| it.code.contains(&address)).map(|section| section.abort)
    }

    /// # Safety
    /// This must be the child of a fork, and its one thread must have released the cache.
    pub unsafe fn survive_fork(&mut self) {
        // SAFETY: the caller says so.
        unsafe { self.cache.forget_other_threads() }
    }
}

/// The lock on the address space. Letting go does what had to wait for it.
pub struct SpaceGuard(Option<super::Locked<'static, Space>>);

/// Ranges that the tool wants translated afresh.
static UNWANTED: Mutex<Vec<Range<u64>>> = Mutex::new(Vec::new());
static HAS_UNWANTED: AtomicBool = AtomicBool::new(false);

impl Engine {
    pub fn space(&'static self) -> SpaceGuard {
        SpaceGuard(Some(lock(&self.space)))
    }

    /// This never waits, since the tool may hold a lock that a translation is waiting for. If the
    /// address space is locked, its holder does the work.
    pub fn retranslate(&'static self, range: Range<u64>) {
        lock(&UNWANTED).push(range);
        HAS_UNWANTED.store(true, SeqCst);
        drop(SpaceGuard(try_lock(&self.space)));
    }
}

impl Drop for SpaceGuard {
    fn drop(&mut self) {
        while let Some(mut space) = self.0.take() {
            if HAS_UNWANTED.load(SeqCst) && HAS_UNWANTED.swap(false, SeqCst) {
                let unwanted = std::mem::take(&mut *lock(&UNWANTED));
                unwanted.into_iter().for_each(|range| _ = space.cache.invalidate(range));
            }
            let changed = std::mem::take(&mut space.changed_code);
            drop(space);
            changed
                .into_iter()
                .for_each(|range| super::as_tool(|| engine().tool.code_changed(range)));
            self.0 = HAS_UNWANTED.load(SeqCst).then(|| try_lock(&engine().space)).flatten();
        }
    }
}

impl Deref for SpaceGuard {
    type Target = Space;

    fn deref(&self) -> &Space {
        self.0.as_ref().expect("it is locked")
    }
}

impl DerefMut for SpaceGuard {
    fn deref_mut(&mut self) -> &mut Space {
        self.0.as_mut().expect("it is locked")
    }
}

impl Thread {
    /// Locks the address space, with no cached code in `range`, which the guest wants for itself.
    pub fn space_clear_of(&mut self, range: &Range<u64>) -> SpaceGuard {
        self.release_cache();
        loop {
            let mut space = engine().space();
            if space.cache.vacate(range) {
                return space;
            }
            drop(space);
            std::thread::yield_now();
            self.enter_host();
        }
    }
}
