//! Gathers and scatters whose elements the tool has pointed elsewhere. They are emulated.

use cotter::raw::Word;
use cotter::{Element, arg};

use super::arguments::Arguments;
use super::list::Item;
use super::request_other;
use crate::code::facts::INS_HasScatteredMemoryAccess;
use crate::code::{Entry, ins};
use crate::constants::*;
use crate::exceptions::{PIN_SafeCopy, is_mapped};
use crate::ffi;
use crate::images::Handle;
use crate::messages::fail;
use crate::registers::{Reg, vector_number};
use crate::threads::{Thread, own_state};

/// `ISCATTERED_MEMORY_REWRITE`.
#[derive(Default)]
#[repr(C)]
pub struct Addresses {
    of_elements: [u64; 16],
    count: u64,
}

/// Has the thread's addresses start as the instruction's own, before any of the tool's calls.
fn note_addresses(entry: &Entry) {
    entry.before().order(i32::MIN).call(entry.operand(0).elements(), |elements| {
        let noted = &mut own_state().scattered;
        noted.count = elements.len() as u64;
        noted.of_elements.iter_mut().zip(elements).for_each(|(place, it)| *place = it.address);
    });
}

impl Arguments<'_> {
    pub(super) fn scattered_addresses(&mut self, item: &Item) -> Word {
        let is_scattered =
            self.entry.accesses().iter().any(|it| it.kind() == cotter::MemoryKind::Scattered);
        if !is_scattered || self.point != IPOINT_BEFORE {
            self.refuse(item, "needs IPOINT_BEFORE and a gather or scatter");
        }
        note_addresses(self.entry);
        self.derived(0u64, |_| ffi::address(&raw mut own_state().scattered))
    }
}

#[derive(Clone, Copy)]
struct Transfer {
    is_gather: bool,
    /// The vector register that has or gets the elements.
    data: usize,
    /// A mask register, or before AVX-512 a vector register.
    mask: Reg,
}

impl Transfer {
    /// Clears the mask's part for the first `count` elements, of `size` bytes each.
    fn note_done(self, thread: &mut Thread, count: usize, size: usize) {
        if let REG_K0..=REG_K7 = self.mask {
            let number = (self.mask - REG_K0) as usize;
            let left = thread.mask(number) & u64::MAX.unbounded_shl(count as u32);
            thread.set_mask(number, left);
        } else {
            thread.set_vector(vector_number(self.mask) as usize, &[0; 64][..64.min(count * size)]);
        }
    }

    fn perform(self, thread: &mut Thread, elements: &[Element]) {
        let (mut data, size) = (*thread.vector(self.data), elements[0].size);
        for (index, _) in elements.iter().enumerate().filter(|it| it.1.is_active) {
            let memory = own_state().scattered.of_elements[index] as *mut u8;
            let part = data[index * size..].as_mut_ptr();
            let (to, from) = if self.is_gather { (part, memory) } else { (memory, part) };
            let done = PIN_SafeCopy(to, from, size);
            if done < size {
                thread.set_vector(self.data, &data[..index * size]);
                self.note_done(thread, index, size);
                let address = memory as u64 + done as u64;
                return thread.raise(libc::SIGSEGV, 1 + i32::from(is_mapped(address)), address);
            }
        }
        if self.is_gather {
            data[elements.len() * size..].fill(0);
            thread.set_vector(self.data, &data);
        }
        self.note_done(thread, 64, size);
    }
}

pub extern "C" fn INS_RewriteScatteredMemoryOperand(handle: Handle, index: u32) {
    let entry = ins(handle);
    let (instruction, operand) = (***entry, *entry.access(index));
    let regs = || entry.xed().operands().iter().map(|it| it.reg);
    let mut vectors = regs().filter(|reg| (REG_XMM0..=REG_ZMM31).contains(reg));
    let data = vectors.next().filter(|_| INS_HasScatteredMemoryAccess(handle));
    let mask = regs().find(|reg| (REG_K0..=REG_K7).contains(reg)).or(vectors.next());
    let Some((data, mask)) = data.zip(mask) else {
        fail!("INS_RewriteScatteredMemoryOperand needs a gather or scatter, not `{}`", **entry);
    };
    let data = vector_number(data) as usize;
    let transfer = Transfer { is_gather: operand.is_read(), data, mask };
    note_addresses(&entry);
    entry.delete();
    request_other(handle, IPOINT_BEFORE, i32::MAX, move |site| {
        site.call(arg::Thread, move |thread| {
            let elements = thread.elements(&instruction, &operand);
            transfer.perform(thread, &elements);
        })
    });
}
