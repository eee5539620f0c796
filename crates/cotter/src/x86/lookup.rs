//! Finding the code for an indirect branch without leaving the cache.
//!
//! A branch first jumps through a direct-mapped table, to an entry that checks the target. If that
//! fails, a routine here searches a full hash table, refills the first one and goes on.

use std::arch::global_asm;
use std::mem::offset_of;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use cotter_x86::slots::{CALL_TABLE_BYTES, JUMP_TABLE_BYTES, Slots, reason};
use rustix::io::Errno;

use super::Local;
use super::switch::{cotter_exit, label};
use crate::linux::mapping::Mapping;

const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

global_asm!(
    r#"
    // The target is in rsi, and rcx is free. `slot` turns the target into rax, its offset in the
    // direct-mapped tables, as the branches themselves do.
    .macro cotter_lookup table, reason, slot
        mov gs:[{scratch}], rax
        lahf
        seto al
        mov gs:[{scratch} + 8], rax
        mov gs:[{scratch} + 16], rdx
        inc qword ptr gs:[{refills}]
        mov rdx, gs:[{lookups}]
        mov rdx, [rdx + \table]
        movabs rcx, {multiplier}
        imul rcx, rsi
        shr rcx, 32
    1:  and ecx, [rdx]
        lea eax, [rcx + rcx + 2]
        inc ecx
        cmp rsi, [rdx + 8 * rax]
        je 2f
        cmp qword ptr [rdx + 8 * rax], 0
        jne 1b
    3:  mov dword ptr gs:[{exit}], \reason
        lea rcx, [rip + {leave}]
        jmp 4f
    2:  mov rcx, [rdx + 8 * rax + 8]
        jrcxz 3b
        \slot
        mov rdx, gs:[{lookups}]
        add rax, [rdx + {direct}]
        mov [rax], rcx
    4:  mov rdx, gs:[{scratch} + 16]
        mov rax, gs:[{scratch} + 8]
        add al, 127
        sahf
        mov rax, gs:[{scratch}]
        jmp rcx
    .endm
    .macro cotter_jump_slot
        movzx eax, si
        shl eax, 3
    .endm
    .macro cotter_call_slot
        xor eax, eax
        crc32 eax, esi
        shl eax, 3
        movzx eax, ax
        add eax, {jump_table_bytes}
    .endm

    .irp name, cotter_return_miss, cotter_jump_miss, cotter_call_miss
        .globl \name
        .hidden \name
    .endr
    .p2align 6
cotter_return_miss:
    mov [rsp - 8], rsi
cotter_jump_miss:
    cotter_lookup {jumps}, {jump_miss}, cotter_jump_slot
    .p2align 6
cotter_call_miss:
    cotter_lookup {calls}, {call_miss}, cotter_call_slot
    "#,
    scratch = const offset_of!(Local, lookup_scratch),
    refills = const offset_of!(Local, table_refills),
    lookups = const offset_of!(Local, lookups),
    exit = const offset_of!(Slots, exit),
    direct = const offset_of!(Lookups, direct),
    jumps = const offset_of!(Lookups, jumps),
    calls = const offset_of!(Lookups, calls),
    jump_miss = const reason::JUMP_MISS,
    call_miss = const reason::CALL_MISS,
    jump_table_bytes = const JUMP_TABLE_BYTES,
    multiplier = const MULTIPLIER,
    leave = sym cotter_exit,
);

unsafe extern "sysv64" {
    fn cotter_return_miss();
    fn cotter_jump_miss();
    fn cotter_call_miss();
}

/// What an empty entry of the return cache leads to.
pub fn return_miss_routine() -> u64 {
    label!(cotter_return_miss)
}

pub fn jump_miss_routine() -> u64 {
    label!(cotter_jump_miss)
}

pub fn call_miss_routine() -> u64 {
    label!(cotter_call_miss)
}

/// The tables of one generation of the cache, as the routines see them.
#[repr(C)]
pub struct Lookups {
    direct: u64,
    pub jumps: AtomicPtr<AtomicU64>,
    pub calls: AtomicPtr<AtomicU64>,
    _memory: Mapping,
}

impl Lookups {
    pub fn new(jumps: &Targets, calls: &Targets) -> Result<Self, Errno> {
        let memory = Mapping::for_host(JUMP_TABLE_BYTES + CALL_TABLE_BYTES, JUMP_TABLE_BYTES)?;
        memory.populate();
        // SAFETY: the memory is new, and no code knows of it yet.
        let entries = unsafe { memory.words_mut() };
        let (jump_table, call_table) = entries.split_at_mut(JUMP_TABLE_BYTES / 8);
        jump_table.fill(jump_miss_routine());
        call_table.fill(call_miss_routine());
        let (jumps, calls) = (jumps.address().into(), calls.address().into());
        Ok(Self { direct: memory.start(), jumps, calls, _memory: memory })
    }

    pub fn jump_table(&self) -> u64 {
        self.direct
    }

    pub fn call_table(&self) -> u64 {
        self.direct + JUMP_TABLE_BYTES as u64
    }
}

/// A hash table from guest addresses to entries, which the routines read while it changes.
pub struct Targets {
    /// The index mask, a spare word, and then keys and values in pairs. A zero value is no entry.
    words: Box<[AtomicU64]>,
    keys: usize,
    /// A routine may still be reading these.
    outgrown: Vec<Box<[AtomicU64]>>,
}

impl Default for Targets {
    fn default() -> Self {
        Self::with_capacity(256)
    }
}

impl Targets {
    fn with_capacity(pairs: usize) -> Self {
        let words: Box<[_]> = (0..2 + 2 * pairs).map(|_| AtomicU64::new(0)).collect();
        words[0].store(pairs as u64 - 1, Relaxed);
        Self { words, keys: 0, outgrown: Vec::new() }
    }

    fn address(&self) -> *mut AtomicU64 {
        self.words.as_ptr().cast_mut()
    }

    fn pairs(&self) -> &[[AtomicU64; 2]] {
        self.words[2..].as_chunks().0
    }

    /// The pair that holds `target`, or else the empty one where it would go.
    fn probe(&self, target: u64) -> &[AtomicU64; 2] {
        let pairs = self.pairs();
        let start = (target.wrapping_mul(MULTIPLIER) >> 32) as usize;
        let mut candidates = (start..).map(|index| &pairs[index & (pairs.len() - 1)]);
        candidates.find(|[key, _]| [0, target].contains(&key.load(Relaxed))).expect("never full")
    }

    fn set(&mut self, target: u64, entry: u64) {
        let [key, value] = self.probe(target);
        // The key goes first: a search for address 0 takes an empty pair for its own.
        let is_new = key.swap(target, Release) == 0;
        value.store(entry, Release);
        self.keys += usize::from(is_new);
    }

    /// `published` is where the routines find this table.
    pub fn insert(&mut self, target: u64, entry: u64, published: &AtomicPtr<AtomicU64>) {
        if target == 0 {
            return;
        }
        if 2 * self.keys >= self.pairs().len() {
            let mut grown = Self::with_capacity(4 * self.pairs().len());
            for [key, value] in self.pairs().iter().filter(|[_, value]| value.load(Relaxed) != 0) {
                grown.set(key.load(Relaxed), value.load(Relaxed));
            }
            published.store(grown.address(), Release);
            self.keys = grown.keys;
            self.outgrown.push(std::mem::replace(&mut self.words, grown.words));
        }
        self.set(target, entry);
    }

    pub fn remove(&mut self, target: u64) {
        self.probe(target)[1].store(0, Release);
    }
}
