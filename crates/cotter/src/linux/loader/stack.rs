//! The stack that a program starts with, and the kernel's view of it in `/proc`.

use std::ffi::{CStr, CString};
use std::ops::Range;
use std::sync::Mutex;

use object::LittleEndian;
use object::elf::{FileHeader64, ProgramHeader64};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use rustix::rand::{GetRandomFlags, getrandom};

use super::{Command, Image, Vdso};
use crate::Architecture;
use crate::engine::regions::Region;
use crate::engine::{Space, lock};
use crate::linux::mapping::{self, PAGE};
use crate::linux::{inherited, memory, sys};
use crate::message::notice;

/// The kernel leaves at least this much below a stack free of other mappings.
const STACK_GAP: u64 = 127 << 20;
/// What the kernel maps of a new stack.
const INITIAL_STACK: u64 = 132 << 10;
/// How far the kernel may lower the top of a 32-bit program's.
const STACK_RANDOMNESS_32: u64 = 8 << 20;
const AT_SYSINFO: u64 = 32;
/// More than the host has used of the stack by now.
const HOST_STACK_USE: u64 = 1 << 20;

/// What the kernel was last told of the process.
static LAYOUT: Mutex<Option<Layout>> = Mutex::new(None);

#[derive(Clone, Copy)]
struct Layout(linux_raw_sys::prctl::prctl_mm_map);

// SAFETY: its one pointer is null.
unsafe impl Send for Layout {}

/// A stack that is being filled, by way of a function that writes bytes at an address.
pub struct Stack<W> {
    pointer: u64,
    write: W,
    /// That of a 32-bit program, which makes the stack's words narrow.
    vdso: Option<Vdso>,
}

/// Where things are on a filled stack.
pub struct Start {
    pub pointer: u64,
    arguments: Range<u64>,
    environment: Range<u64>,
    auxiliary: Vec<u8>,
}

impl<W: Fn(u64, &[u8]) -> Result<(), Errno>> Stack<W> {
    pub fn new(top: u64, write: W) -> Self {
        Self { pointer: top - 8, write, vdso: None }
    }

    fn push(&mut self, bytes: &[u8]) -> Result<u64, Errno> {
        self.pointer -= bytes.len() as u64;
        (self.write)(self.pointer, bytes).map(|()| self.pointer)
    }

    /// Fills it as the kernel would. `adapt` is given each kind and value of the host's auxiliary vector.
    pub fn build(
        &mut self,
        path: &CStr,
        arguments: &[CString],
        environment: &[CString],
        mut adapt: impl FnMut(u64, u64) -> Result<u64, Errno>,
    ) -> Result<Start, Errno> {
        let count = [arguments.len() as u64];
        let path = self.push(path.to_bytes_with_nul())?;
        let (environment, environment_pointers) = self.push_strings(environment)?;
        let (arguments, argument_pointers) = self.push_strings(arguments)?;
        self.pointer &= !15;
        let (architecture, platform) = match self.vdso {
            Some(_) => (Architecture::Ia32, c"i686"),
            None => (Architecture::X86_64, c"x86_64"),
        };
        let platform = self.push(platform.to_bytes_with_nul())?;
        let mut random = [0; 16];
        getrandom(&mut random, GetRandomFlags::INSECURE)?;
        let random = self.push(&random)?;

        let mut auxiliary = inherited::get().auxiliary_vector();
        for [kind, value] in &mut auxiliary {
            *value = match *kind {
                libc::AT_EXECFN => path,
                libc::AT_PLATFORM => platform,
                libc::AT_RANDOM => random,
                _ => adapt(*kind, *value)?,
            };
        }
        if let Some(vdso) = self.vdso {
            auxiliary.retain(|entry| entry[0] != libc::AT_SYSINFO_EHDR);
            auxiliary.splice(
                ..0,
                [[AT_SYSINFO, vdso.system_call()], [libc::AT_SYSINFO_EHDR, vdso.start]],
            );
        }
        auxiliary.push([libc::AT_NULL, 0]);
        let words =
            [&count[..], &argument_pointers, &environment_pointers, auxiliary.as_flattened()]
                .concat();
        let words = memory::pack_words(&words, architecture);
        self.pointer -= (self.pointer - words.len() as u64) % 16;
        let pointer = self.push(&words)?;
        let auxiliary = memory::pack_words(auxiliary.as_flattened(), architecture);
        Ok(Start { pointer, arguments, environment, auxiliary })
    }

    /// Returns the strings' extent, and their addresses with a null pointer after them.
    fn push_strings(&mut self, strings: &[CString]) -> Result<(Range<u64>, Vec<u64>), Errno> {
        let end = self.pointer;
        let pushed = strings.iter().rev().map(|string| self.push(string.as_bytes_with_nul()));
        let mut addresses = [Ok(0)].into_iter().chain(pushed).collect::<Result<Vec<_>, _>>()?;
        addresses.reverse();
        Ok((self.pointer..end, addresses))
    }
}

impl Image {
    /// Builds it below `used`, and returns the stack pointer.
    pub fn build_stack(
        &self,
        command: Command,
        used: u64,
        space: &mut Space,
    ) -> Result<u64, Errno> {
        let vdso = crate::x86::is_32_bit().then(|| Vdso::map(space)).transpose()?;
        let top = if vdso.is_some() { map_low_stack()? } else { (used - 128) / PAGE * PAGE };
        self.prepare_memory(top, space)?;
        let adapt = |kind, value| {
            Ok(match kind {
                libc::AT_PHDR => self.headers.0,
                libc::AT_PHNUM => self.headers.1,
                libc::AT_BASE => self.loader_base,
                libc::AT_ENTRY => self.program_entry,
                libc::AT_PHENT if vdso.is_some() => size_of::<libc::Elf32_Phdr>() as u64,
                libc::AT_SYSINFO_EHDR if vdso.is_none() => note_vdso(value, space)?,
                _ => value,
            })
        };
        let Command { path, arguments, environment, .. } = &command;
        let Start { pointer, arguments, environment, auxiliary } =
            Stack { vdso, ..Stack::new(top, memory::write_bytes) }.build(
                path,
                arguments,
                environment,
                adapt,
            )?;

        rustix::thread::set_name(&command.name)?;
        if let Err(error) =
            self.describe_to_kernel(space.heap.start, pointer, arguments, environment, &auxiliary)
        {
            let cause = sys::describe(error);
            notice!(
                "/proc/self/cmdline, environ and auxv will be Cotter's: PR_SET_MM_MAP failed: {cause}"
            );
        }
        Ok(pointer)
    }

    fn prepare_memory(&self, top: u64, space: &mut Space) -> Result<(), Errno> {
        let executable = self.wants_executable_stack;
        let protection =
            libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC | libc::PROT_GROWSDOWN;
        // SAFETY: the host has left the stack below `top`. The advice reports the part that is not
        // mapped, and applies to the rest.
        unsafe {
            let _ = sys::call(
                libc::SYS_madvise,
                &[top - HOST_STACK_USE, HOST_STACK_USE, libc::MADV_DONTNEED as u64],
            );
            if executable {
                sys::call(libc::SYS_mprotect, &[top - PAGE, PAGE, protection as u64])?;
            }
        }
        let region = Region { writable: true, executable, is_stack: true, ..Region::default() };
        let taken = space.regions.within(top - STACK_GAP..top).last();
        space.replace(taken.map_or(top - STACK_GAP, |it| it.0.end)..top, Some(region));
        Ok(())
    }

    fn describe_to_kernel(
        &self,
        heap: u64,
        stack: u64,
        arguments: Range<u64>,
        environment: Range<u64>,
        auxiliary: &[u8],
    ) -> Result<u64, Errno> {
        // The real break stays the host's. Starting it at the guest's heap labels that as the heap,
        // but a limit on data would count all the distance between the two. All of a 32-bit guest's
        // mappings lie in between, and would get the label too.
        let real_break = sys::host_break();
        let is_unlimited = getrlimit(Resource::Data).current.is_none();
        let layout = linux_raw_sys::prctl::prctl_mm_map {
            start_code: self.code.start,
            end_code: self.code.end,
            start_data: self.data.start,
            end_data: self.data.end,
            start_brk: if is_unlimited && !crate::x86::is_32_bit() {
                heap.min(real_break)
            } else {
                real_break
            },
            brk: real_break,
            start_stack: stack,
            arg_start: arguments.start,
            arg_end: arguments.end,
            env_start: environment.start,
            env_end: environment.end,
            auxv: auxiliary.as_ptr() as *mut u64,
            auxv_size: size_of_val(auxiliary) as u32,
            exe_fd: u32::MAX,
        };
        let done = describe(&layout)?;
        let auxv = std::ptr::null_mut();
        *lock(&LAYOUT) =
            Some(Layout(linux_raw_sys::prctl::prctl_mm_map { auxv, auxv_size: 0, ..layout }));
        Ok(done)
    }
}

/// The real stack is out of a 32-bit program's reach, so it gets another that grows. Returns its top.
fn map_low_stack() -> Result<u64, Errno> {
    let top =
        super::elf::address_limit(Architecture::Ia32) - mapping::random_offset(STACK_RANDOMNESS_32);
    let flags =
        libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_GROWSDOWN | libc::MAP_FIXED_NOREPLACE;
    sys::map_low(top - INITIAL_STACK, INITIAL_STACK, libc::PROT_READ | libc::PROT_WRITE, flags)
        .map(|_| top)
}

fn describe(layout: &linux_raw_sys::prctl::prctl_mm_map) -> Result<u64, Errno> {
    let request = [libc::PR_SET_MM, libc::PR_SET_MM_MAP].map(|it| it as u64);
    let arguments = [request[0], request[1], sys::address_of(layout), size_of_val(layout) as u64];
    // SAFETY: the pointers are valid, and the break moves only once the host has given it up.
    unsafe { sys::call(libc::SYS_prctl, &arguments) }
}

pub fn can_move_break() -> bool {
    lock(&LAYOUT).is_some()
}

/// Makes the guest's heap the real one.
pub fn move_break(heap: Range<u64>) {
    let Layout(layout) = lock(&LAYOUT).expect("the caller has checked");
    let moved =
        linux_raw_sys::prctl::prctl_mm_map { start_brk: heap.start, brk: heap.end, ..layout };
    if let Err(error) = describe(&moved) {
        crate::message::fatal!("cannot hand the program its heap: {}", sys::describe(error));
    }
}

/// The two worlds share the vDSO, which keeps no state.
pub fn note_vdso(address: u64, space: &mut Space) -> Result<u64, Errno> {
    let field = |offset: usize| memory::read::<u64>(address + offset as u64);
    let first_header = field(std::mem::offset_of!(FileHeader64<LittleEndian>, e_phoff))?;
    let size = field(
        first_header as usize + std::mem::offset_of!(ProgramHeader64<LittleEndian>, p_memsz),
    )?;
    let region = Region { executable: true, ..Region::default() };
    let range = address..address + size.next_multiple_of(PAGE);
    crate::linux::images::note_vdso(range.clone());
    space.replace(range, Some(region));
    Ok(address)
}
