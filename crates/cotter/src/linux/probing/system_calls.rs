//! The engine's own probes. They are on the few system calls, in the loader and the C library, by
//! which images come and go and processes start and end. Finding those needs no symbols.

#![allow(non_upper_case_globals)]

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Mutex;

use cotter_x86::Gpr::{R8, R9, R10, Rax, Rcx, Rdi, Rdx, Rsi};
use cotter_x86::probe::{SystemCallHook, scan};
use libc::*;
use rustix::io::Errno;

use super::entrances::{bytes_of, code_of};
use super::{crossing, exec, own_file, process, sites, tool};
use crate::engine::{Seat, lock};
use crate::linux::mapping::PAGE;
use crate::linux::{attach, descriptors, images, memory, sys};
use crate::x86::features::VENDOR;
use crate::{Image, ImageRole, Registers};

const OF_PROCESSES: [i64; 6] =
    [SYS_clone, SYS_fork, SYS_execve, SYS_execveat, SYS_exit_group, SYS_close_range];
const OF_LOADERS: [i64; 4] = [SYS_openat, SYS_mmap, SYS_munmap, SYS_close];
const OF_LINKS: [i64; 4] = [SYS_readlink, SYS_readlinkat, SYS_open, SYS_openat];

/// The file that the loader has opened last.
pub static OPENED: Mutex<Option<PathBuf>> = Mutex::new(None);

/// `None` leaves the call to the program.
pub type Outcome = Option<Result<u64, Errno>>;

pub fn hook(image: &Image) {
    let is_loader = image.role() == ImageRole::Loader
        || (image.role() == ImageRole::Program
            && image.symbol_named("_dl_debug_state").is_some_and(|it| it.is_dynamic()));
    let groups: [(bool, &[i64]); 4] = [
        (true, &OF_PROCESSES),
        (is_loader, &OF_LOADERS),
        (!attach::is_visit(), &OF_LINKS),
        (tool().forks_for_vfork(), &[SYS_vfork]),
    ];
    let wanted: Vec<_> = groups.iter().filter(|it| it.0).flat_map(|it| it.1).copied().collect();
    let found =
        code_of(image).flat_map(|(start, code)| scan::system_call_numbers(start, code, &wanted));
    for (address, number) in found.filter(|it| starts_instruction(image, it.0)) {
        // What only looks like such a call is refused.
        let _ = match number {
            SYS_exit_group if is_exit_loop(image, address) => {
                let end = |registers: &mut Registers| {
                    crossing::in_host(|| process::end(registers[Rdi] as u8))
                };
                sites::all().add_own(image, address, crossing::hook(address, end))
            }
            SYS_open | SYS_openat => {
                let hook = crossing::hook(address, move |it| opened(it, number, is_loader));
                sites::all().add_at_system_call(image, address, SystemCallHook::After, hook)
            }
            _ => sites::all().add_at_system_call(
                image,
                address,
                SystemCallHook::Before,
                crossing::hook(address, move |it| intercept(it, number)),
            ),
        };
    }
    // musl's loader closes its files by way of a general function.
    if let Some(routine) = is_loader.then(|| image.routine_named("_dl_debug_state")).flatten()
        && image.path().to_string_lossy().contains("musl")
    {
        let hook =
            crossing::hook(routine.address(), |_| crossing::in_host(|| images::announce(|_| true)));
        let _ = sites::all().add_own(image, routine.address(), hook);
    }
}

/// glibc's `_exit` may be a short loop that ends in `hlt`, with its number in another register.
fn is_exit_loop(image: &Image, address: u64) -> bool {
    image.routine_at(address).filter(|it| it.size() < 128).is_some_and(|routine| {
        let mut all =
            cotter_x86::sweep(routine.address(), bytes_of(image, routine.range()), *VENDOR);
        all.any(|it| it.mnemonic().to_string() == "hlt")
    })
}

fn starts_instruction(image: &Image, address: u64) -> bool {
    image.routine_at(address).is_some_and(|routine| {
        let all = cotter_x86::sweep(routine.address(), bytes_of(image, routine.range()), *VENDOR);
        all.map(|it| it.address()).find(|&start| start >= address) == Some(address)
    })
}

/// An `open` or `openat` has returned. Most need nothing, so this stays in the program's world.
fn opened(registers: &mut Registers, number: i64, is_loader: bool) {
    let Ok(fd) = sys::decode(registers[Rax]) else { return };
    let [path, flags] =
        if number == SYS_open { [Rdi, Rsi] } else { [Rsi, Rdx] }.map(|it| registers[it]);
    // SAFETY: the kernel has just read it.
    let path = unsafe { CStr::from_ptr(path as _) };
    if let Some(program) = own_file::behind_link(path).filter(|_| flags & O_NOFOLLOW as u64 == 0) {
        // SAFETY: it is the program's own call, for the file that it means.
        let reopened = unsafe {
            sys::call(SYS_close, &[fd])
                .and_then(|_| sys::call(SYS_open, &[program.as_ptr() as u64, flags]))
        };
        registers[Rax] = reopened.unwrap_or_else(sys::encode);
    } else if is_loader && flags == (O_RDONLY | O_CLOEXEC) as u64 {
        crossing::in_host(|| *lock(&OPENED) = Some(OsStr::from_bytes(path.to_bytes()).into()));
    }
}

/// It runs in the program's world. RCX, which the instruction overwrites, says whether to go on to it.
fn intercept(registers: &mut Registers, number: i64) {
    // Such a child does not come back to the caller's stack.
    let is_thread =
        number == SYS_clone && (registers[Rdi] & CLONE_VM as u64 != 0 || registers[Rsi] != 0);
    let mut outcome = None;
    if registers[Rax] == number as u64 && !is_thread {
        crossing::in_host(|| outcome = serve(number, registers));
    }
    registers[Rcx] = outcome.is_none().into();
    if let Some(result) = outcome {
        registers[Rax] = result.unwrap_or_else(sys::encode);
    }
}

fn serve(number: i64, registers: &mut Registers) -> Outcome {
    let arguments = [Rdi, Rsi, Rdx, R10, R8, R9].map(|it| registers[it]);
    // SAFETY: it is the program's own call, or a part of it.
    let make = |number, arguments: &[u64]| unsafe { sys::call(number, arguments) };
    match (number, arguments) {
        (SYS_mmap, [_, _, access, flags, fd, offset]) => {
            let is_code = access & PROT_EXEC as u64 != 0 && flags & MAP_ANONYMOUS as u64 == 0;
            let note = |&address: &u64| {
                images::note_mapping(
                    descriptors::borrow(fd as i32),
                    address,
                    offset,
                    ImageRole::Library,
                )
            };
            is_code.then(|| make(number, &arguments).inspect(note))
        }
        (SYS_munmap, [start, length, ..]) => {
            images::unload(
                &(start..start.saturating_add(length).saturating_add(PAGE - 1) / PAGE * PAGE),
            );
            None
        }
        (SYS_close, _) => {
            images::announce(|_| true);
            None
        }
        (SYS_clone | SYS_fork, _) => Some(process::fork(|| make(number, &arguments))),
        (SYS_exit_group, [status, ..]) => {
            process::end(status as u8);
            None
        }
        (SYS_vfork, _) => Some(process::fork(|| make(SYS_fork, &[]))),
        (SYS_execve | SYS_execveat, _) => exec::serve(registers),
        (SYS_readlink, [path, buffer, size, ..])
        | (SYS_readlinkat, [_, path, buffer, size, ..]) => {
            let target = own_file::behind_link(&memory::read_path(path).ok()?)
                .filter(|_| size as i32 > 0)?;
            let target = &target.to_bytes()[..target.count_bytes().min(size as usize)];
            Some(memory::write_bytes(buffer, target).map(|()| target.len() as u64))
        }
        (SYS_close_range, [first, last, flags, ..]) => {
            let pieces =
                Seat::current_process()?.descriptors.around_reserved(first as u32, last as u32)?;
            Some(
                pieces
                    .into_iter()
                    .try_fold(0, |_, [first, last]| make(number, &[first, last, flags])),
            )
        }
        _ => None,
    }
}
