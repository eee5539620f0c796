//! Calls that change mappings. Each holds the address space's lock until the engine's view agrees.

use std::ops::Range;

use libc::*;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::protections::granted;
use super::{Call, Outcome};
use crate::engine::regions::{FileId, Region};
use crate::engine::{Space, SpaceGuard, Thread, engine, lock};
use crate::linux::limits::{Kind, UNLIMITED};
use crate::linux::mapping::PAGE;
use crate::linux::{descriptors, images, sys};

/// What the kernel maps of a new stack.
const INITIAL_STACK: u64 = 132 << 10;
const MADV_GUARD_INSTALL: i32 = 102;

fn pages(start: u64, length: u64) -> Range<u64> {
    start..start.saturating_add(length.checked_next_multiple_of(PAGE).unwrap_or(u64::MAX))
}

pub(super) fn file_id(fd: i32) -> Option<FileId> {
    rustix::fs::fstat(descriptors::borrow(fd)).ok().map(|status| (status.st_dev, status.st_ino))
}

/// Which file `fd` is, and whether the guest has it open for writing.
fn describe_file(fd: i32, space: &mut Space) -> (Option<FileId>, bool) {
    let Some(id) = file_id(fd) else { return (None, false) };
    space.mapped_files.insert(id);
    let writes = |fd| {
        let flags = rustix::fs::fcntl_getfl(descriptors::borrow(fd));
        flags.is_ok_and(|flags| flags.intersects(OFlags::WRONLY | OFlags::RDWR))
    };
    let mut others = space.written_files.iter().filter(|&(_, &written)| written == id);
    (Some(id), writes(fd) || others.any(|(&other, _)| file_id(other) == Some(id) && writes(other)))
}

impl Thread {
    /// Locks the address space, and clears `range` of cached code if the guest insists on it.
    fn space_for(&mut self, range: &Range<u64>, insists: bool) -> SpaceGuard {
        if insists { self.space_clear_of(range) } else { engine().space() }
    }

    /// Checks the guest's limits for `added` more bytes of `region`, in place of `replaced`.
    fn check_limits(
        &self,
        space: &Space,
        region: Region,
        added: u64,
        replaced: Range<u64>,
    ) -> Result<(), Errno> {
        let limits = lock(&self.process.limits);
        let exceeds = |kind, base: u64, counts: fn(&Region) -> bool| {
            let kept = || {
                space.regions.size(0..u64::MAX, counts)
                    - space.regions.size(replaced.clone(), counts)
            };
            let limit = limits.soft(kind);
            limit != UNLIMITED && counts(&region) && (base + kept()).saturating_add(added) > limit
        };
        let is_over = exceeds(Kind::AddressSpace, INITIAL_STACK, |it| !it.is_stack)
            || exceeds(Kind::Data, 0, Region::is_data);
        if is_over { Err(Errno::NOMEM) } else { Ok(()) }
    }

    pub(super) fn mmap(&mut self, call: &Call) -> Outcome {
        let [address, length, protection, flags, fd, _] = call.arguments;
        let has = |flag: i32| flags & flag as u64 != 0;
        let wanted = pages(address, length);
        if has(MAP_FIXED) {
            images::unload(&wanted);
        }
        let mut space = self.space_for(&wanted, has(MAP_FIXED | MAP_FIXED_NOREPLACE));
        let mut region = Region { shared: has(MAP_SHARED), ..Region::default() }
            .with_protection(granted(protection));
        self.check_execute_gain(region, region)?;
        self.check_limits(&space, region, length, if has(MAP_FIXED) { wanted } else { 0..0 })?;
        let start = call.make_now()?;
        if !has(MAP_ANONYMOUS) {
            (region.file, region.file_is_writable) = describe_file(fd as i32, &mut space);
        }
        space.replace(pages(start, length), Some(region));
        if region.executable && region.file.is_some() && !region.shared {
            images::note_mapping(
                descriptors::borrow(fd as i32),
                start,
                call.arguments[5] * if call.is_32_bit() { PAGE } else { 1 },
                crate::ImageRole::Library,
            );
        }
        Ok(start)
    }

    pub(super) fn munmap(&mut self, call: &Call) -> Outcome {
        let range = pages(call.arguments[0], call.arguments[1]);
        images::unload(&range);
        let mut space = self.space_clear_of(&range);
        call.make_now()?;
        space.replace(range, None);
        Ok(0)
    }

    pub(super) fn mprotect(&mut self, call: &Call) -> Outcome {
        let [address, length, protection, ..] = call.arguments;
        let mut range = pages(address, length);
        let mut space = self.space_clear_of(&range);
        let protection = granted(protection);
        for (_, region) in space.regions.within(range.clone()) {
            self.check_execute_gain(region, region.with_protection(protection))?;
        }
        let becomes_data = |it: &Region| !it.is_data() && it.with_protection(protection).is_data();
        let added = space.regions.size(range.clone(), becomes_data);
        if added > 0 && lock(&self.process.limits).soft(Kind::Data) != UNLIMITED {
            let total = space.regions.size(0..u64::MAX, Region::is_data) + added;
            if total > lock(&self.process.limits).soft(Kind::Data) {
                return Err(Errno::NOMEM.into());
            }
        }
        let result = call.make_now();
        match result {
            Ok(_) if protection & PROT_GROWSDOWN as u64 != 0 => {
                // The dynamic loader names the page of the stack that the program started on.
                range.start = space.regions.extent(address).map_or(address, |extent| extent.start);
            }
            Ok(_) => {}
            // The kernel has changed all that lies before the hole.
            Err(Errno::NOMEM) => match space.regions.run_end(range.clone(), |_| true) {
                hole if hole < range.end => range.end = hole,
                _ => return Err(Errno::NOMEM.into()),
            },
            Err(error) => return Err(error.into()),
        }
        space.update(range, |region| region.with_protection(protection));
        Ok(result?)
    }

    pub(super) fn mremap(&mut self, call: &Call) -> Outcome {
        let [address, old_length, new_length, flags, target, _] = call.arguments;
        let has = |flag: i32| flags & flag as u64 != 0;
        let wanted = pages(if has(MREMAP_FIXED) { target } else { address }, new_length);
        let mut space = self.space_for(&wanted, has(MREMAP_FIXED) || !has(MREMAP_MAYMOVE));
        let (old, region) = (pages(address, old_length), space.regions.get(address));
        if let Some(region) = region.filter(|_| new_length > old_length) {
            self.check_limits(&space, region, new_length - old_length, 0..0)?;
        }
        let start = call.make_now()?;
        // A move can take several regions along.
        let moved: Vec<_> =
            space.regions.within(pages(address, old_length.min(new_length))).collect();
        space.replace(old, region.filter(|_| has(MREMAP_DONTUNMAP)));
        space.replace(pages(start, new_length), region);
        for (part, region) in moved {
            space.replace(
                pages(start + (part.start - address), part.end - part.start),
                Some(region),
            );
        }
        Ok(start)
    }

    pub(super) fn madvise(&mut self, call: &Call) -> Outcome {
        let [address, length, advice, ..] = call.arguments;
        let discards =
            [MADV_DONTNEED, MADV_DONTNEED_LOCKED, MADV_FREE, MADV_REMOVE, MADV_GUARD_INSTALL];
        if !discards.contains(&(advice as i32)) {
            return self.forward(call);
        }
        drop(self.space_clear_of(&pages(address, length)));
        let outcome = self.forward(call);
        engine().space().forget_code(pages(address, length));
        outcome
    }

    pub(super) fn shmat(&mut self, call: &Call) -> Outcome {
        let [id, address, flags, ..] = call.arguments;
        let mut status = [0u64; size_of::<shmid_ds>() / 8];
        // SAFETY: the buffer is as large as the structure.
        unsafe { sys::call(SYS_shmctl, &[id, IPC_STAT as u64, status.as_mut_ptr() as u64]) }?;
        let size = status[std::mem::offset_of!(shmid_ds, shm_segsz) / 8];
        let region = Region {
            writable: flags & SHM_RDONLY as u64 == 0,
            executable: flags & SHM_EXEC as u64 != 0
                || granted(PROT_READ as u64) != PROT_READ as u64,
            shared: true,
            file: Some((0, id)),
            ..Region::default()
        };
        let mut space = self.space_for(&pages(address, size), address != 0);
        self.check_execute_gain(region, region)?;
        self.check_limits(&space, region, size, 0..0)?;
        let start = call.make_now()?;
        space.replace(pages(start, size), Some(region));
        Ok(start)
    }

    pub(super) fn shmdt(&mut self, call: &Call) -> Outcome {
        let (mut space, start) = (engine().space(), call.arguments[0]);
        call.make_now()?;
        let segment = space.regions.get(start).and_then(|region| region.file);
        let end = space.regions.run_end(start..u64::MAX, |region| region.file == segment);
        // The same segment may be attached again right after this one.
        let end =
            (start..end).step_by(PAGE as usize).find(|&page| sys::is_mapped(page)).unwrap_or(end);
        space.replace(start..end, None);
        Ok(0)
    }

    fn move_real_break(&mut self, old: u64, wanted: u64) -> u64 {
        let mut space = self.space_clear_of(&(old..wanted.max(old).min(old + (1 << 36))));
        let call = Call::new(SYS_brk, &[wanted]);
        space.heap.end = call.make_now().expect("brk has no errors");
        let [old, new] = [old, space.heap.end].map(|end| end.next_multiple_of(PAGE));
        let region = (new > old).then_some(Region { writable: true, ..Region::default() });
        space.replace(old.min(new)..old.max(new), region);
        space.heap.end
    }

    /// In a program that Cotter has launched, the real break is the host's, and the guest's heap is
    /// an ordinary mapping.
    pub(super) fn brk(&mut self, wanted: u64) -> u64 {
        let (heap, is_real) = {
            let space = engine().space();
            (space.heap.clone(), space.has_real_heap)
        };
        if is_real {
            return self.move_real_break(heap.end, wanted);
        }
        let Some(new_end) = wanted.checked_next_multiple_of(PAGE).filter(|_| wanted >= heap.start)
        else {
            return heap.end;
        };
        let old_end = heap.end.next_multiple_of(PAGE);
        let flags = (MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE) as u64;
        let protection = (PROT_READ | PROT_WRITE) as u64;
        let outcome = match new_end.abs_diff(old_end) {
            0 => Ok(0),
            size if new_end < old_end => self.munmap(&Call::new(SYS_munmap, &[new_end, size])),
            size => self.mmap(&Call::new(SYS_mmap, &[old_end, size, protection, flags, u64::MAX])),
        };
        if outcome.is_err() {
            return heap.end;
        }
        engine().space().heap.end = wanted;
        wanted
    }
}
