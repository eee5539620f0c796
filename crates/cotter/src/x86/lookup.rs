//! Finding the code for an indirect branch without leaving the cache.
//!
//! These routines search a hash table of all the targets that branches have had.

use std::arch::global_asm;
use std::mem::offset_of;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use cotter_x86::Gpr::Rcx;
use cotter_x86::lower::{KEPT_STACK, Routines, Votes};
use cotter_x86::slots::{Slots, reason};

use super::switch::{cotter_exit, cotter_hot_exit, cotter_link_exit, label};
use super::{Local, is_32_bit};

const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

global_asm!(
    r#"
    .macro cotter_finish_call
        mov [rsp], r11
        mov r11, gs:[{target}]
    .endm
    .macro cotter_make_room
        mov gs:[{scratch}], rax
        lahf
        seto al
        mov gs:[{scratch} + 8], rax
        mov gs:[{scratch} + 16], rdx
    .endm
    .macro cotter_put_back
        mov rdx, gs:[{scratch} + 16]
        mov rax, gs:[{scratch} + 8]
        add al, 127
        sahf
        mov rax, gs:[{scratch}]
    .endm
    // Each routine has its own copy, so that the processor predicts their jumps apart.
    .macro cotter_search
        mov rdx, gs:[{lookups}]
        mov rdx, [rdx]
        movabs rcx, {multiplier}
        imul rcx, r11
        shr rcx, 32
    1:  and ecx, [rdx]
        lea eax, [rcx + rcx + 2]
        cmp r11, [rdx + 8 * rax]
        jne 2f
        mov rcx, [rdx + 8 * rax + 8]
        test rcx, rcx
        jz cotter_unknown_target
        mov r11, rcx
        cotter_put_back
        mov rcx, gs:[{rcx}]
        jmp r11
    2:  inc ecx
        cmp qword ptr [rdx + 8 * rax], 0
        jne 1b
        jmp cotter_unknown_target
    .endm
    .macro cotter_look_up
        cotter_make_room
        inc qword ptr gs:[{searches}]
        cotter_search
    .endm
    .macro cotter_vote
        cotter_make_room
        mov rax, [rcx + {candidate}]
        mov rdx, [rcx + {lead}]
        test rdx, rdx
        cmovz rax, r11
        mov [rcx + {candidate}], rax
        cmp rax, r11
        lea rax, [rdx + 1]
        lea rdx, [rdx - 1]
        cmove rdx, rax
        mov [rcx + {lead}], rdx
        cotter_search
    .endm

    .irp name, cotter_return_miss_32, cotter_call_lookup_32, cotter_call_vote_32, cotter_return_miss, cotter_jump_lookup, cotter_call_lookup, cotter_jump_vote, cotter_call_vote
        .globl \name
        .hidden \name
    .endr
    .p2align 6
cotter_return_miss:
    mov [rsp - 8], r11
cotter_jump_lookup:
    cotter_look_up
cotter_call_lookup:
    cotter_finish_call
    cotter_look_up
cotter_jump_vote:
    cotter_vote
cotter_call_vote:
    cotter_finish_call
    cotter_vote
// A 32-bit guest's call or return has left its stack pointer in r8.
    cotter_return_miss_32:
        mov esp, r8d
        jmp cotter_jump_lookup
    cotter_call_lookup_32:
        mov esp, r8d
        mov r11, gs:[{target}]
        cotter_look_up
    cotter_call_vote_32:
        mov esp, r8d
        mov r11, gs:[{target}]
        jmp cotter_jump_vote
    cotter_unknown_target:
    mov dword ptr gs:[{exit}], {reason}
    cotter_put_back
    jmp {leave}
    "#,
    scratch = const offset_of!(Local, lookup_scratch),
    searches = const offset_of!(Local, searches),
    lookups = const offset_of!(Local, lookups),
    exit = const offset_of!(Slots, exit),
    target = const offset_of!(Slots, target),
    rcx = const offset_of!(Slots, spills) + 8 * Rcx as usize,
    candidate = const offset_of!(Votes, candidate),
    lead = const offset_of!(Votes, lead),
    reason = const reason::LOOKUP,
    multiplier = const MULTIPLIER,
    leave = sym cotter_exit,
);

unsafe extern "sysv64" {
    fn cotter_return_miss();
    fn cotter_jump_lookup();
    fn cotter_call_lookup();
    fn cotter_jump_vote();
    fn cotter_call_vote();
    fn cotter_return_miss_32();
    fn cotter_call_lookup_32();
    fn cotter_call_vote_32();
}

const _: () = assert!(matches!(KEPT_STACK, cotter_x86::Gpr::R8));

/// What an empty entry of the return cache leads to.
pub fn return_miss_routine() -> u64 {
    if is_32_bit() { label!(cotter_return_miss_32) } else { label!(cotter_return_miss) }
}

/// All that cached code jumps to, each by the way that `reach` gives for it.
pub fn routines(mut reach: impl FnMut(u64) -> u64) -> Routines {
    Routines {
        exit: reach(label!(cotter_exit)),
        link_exit: reach(label!(cotter_link_exit)),
        hot_exit: reach(label!(cotter_hot_exit)),
        jump_lookup: reach(label!(cotter_jump_lookup)),
        call_lookup: reach(if is_32_bit() {
            label!(cotter_call_lookup_32)
        } else {
            label!(cotter_call_lookup)
        }),
        jump_vote: reach(label!(cotter_jump_vote)),
        call_vote: reach(if is_32_bit() {
            label!(cotter_call_vote_32)
        } else {
            label!(cotter_call_vote)
        }),
    }
}

/// Where the routines find the [`Targets`] of one generation of the cache.
#[repr(transparent)]
pub struct Lookups(AtomicPtr<AtomicU64>);

impl Lookups {
    pub fn new(targets: &Targets) -> Self {
        Self(targets.address().into())
    }
}

/// A hash table from guest addresses to cache addresses, which the routines read while it changes.
pub struct Targets {
    /// The index mask, a spare word, and then keys and values in pairs. A zero value is no entry.
    words: Box<[AtomicU64]>,
    keys: usize,
    /// A routine may still be reading these.
    outgrown: Vec<Box<[AtomicU64]>>,
}

impl Default for Targets {
    fn default() -> Self {
        Self::with_capacity(512)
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

    pub fn insert(&mut self, target: u64, entry: u64, published: &Lookups) {
        if target == 0 {
            return;
        }
        if 2 * self.keys >= self.pairs().len() {
            let mut grown = Self::with_capacity(4 * self.pairs().len());
            for [key, value] in self.pairs().iter().filter(|[_, value]| value.load(Relaxed) != 0) {
                grown.set(key.load(Relaxed), value.load(Relaxed));
            }
            published.0.store(grown.address(), Release);
            self.keys = grown.keys;
            self.outgrown.push(std::mem::replace(&mut self.words, grown.words));
        }
        self.set(target, entry);
    }

    /// Changes the entry of a target that has one. Returns whether it had.
    pub fn replace(&mut self, target: u64, entry: u64) -> bool {
        let [_, value] = self.probe(target);
        value.load(Relaxed) != 0 && value.swap(entry, Release) != 0
    }
}
