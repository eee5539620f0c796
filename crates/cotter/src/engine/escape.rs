//! Finishing a routine that inlined code could not, with its own code and the host's state.

use std::mem::MaybeUninit;

use cotter_x86::Gpr::Rsp;
use cotter_x86::Version;
use cotter_x86::analysis::{CallSite, Escape, Held, Position};
use cotter_x86::marks::Borrowed;
use cotter_x86::slots::{FRAME_WORDS, pack_flags};

use super::execute::{Ending, Outcome, Run};
use super::{Thread, as_tool};
use crate::linux::sys::address_of;
use crate::x86::flag;
use crate::x86::tool_call::{self, Takeover};

impl Thread {
    pub(super) fn escape(&mut self, index: usize, run: &mut Run) -> Ending {
        let slots = &self.local.slots;
        // SAFETY: the code that escaped left it there, and its generation keeps it alive.
        let site = unsafe { &*(slots.call_site.get() as *const CallSite) };
        let (snippet, escape) = (&*site.snippet, &site.snippet.escapes[index]);
        let (position, resume) = site.place.unwrap_or_else(|| {
            let resume = slots.continuation.get();
            // SAFETY: the site that jumped to the shared copy has these bytes in its code.
            (
                Position::from_bytes(unsafe { *(resume as *const [u8; Position::BYTES]).sub(1) }),
                resume,
            )
        });

        super::stats::Stat::FullCalls.add(1);
        let mut words = [MaybeUninit::uninit(); FRAME_WORDS];
        let mut takeover = self.routine_state(site, escape, &mut words);
        let vectors = (snippet.vectors() != 0).then(|| self.exchange_vectors(snippet.vectors()));
        takeover.vectors = vectors.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        if snippet.uses_mxcsr() {
            self.context.vectors.mxcsr = slots.mxcsr[0].get();
        }
        self.context.rip = position.rip.unwrap_or(slots.target.get());
        if snippet.has_context {
            self.take_back(position.borrowed);
            self.context.fit_architecture();
            self.context.flags |= if run.guest_traps { flag::TRAP } else { 0 };
        }
        let before = (self.context.rip, self.context[Rsp]);
        self.is_diverted = false;

        // SAFETY: the state is the one that the routine's own code would have reached.
        let result = as_tool(|| unsafe { tool_call::take_over(&takeover) });
        // The routine had the thread, through a pointer that the compiler cannot see.
        let this = std::hint::black_box(self);

        if snippet.has_context || this.is_diverted {
            this.context.fit_architecture();
            run.guest_traps = this.context.flags & flag::TRAP != 0;
            this.context.flags &= !flag::TRAP;
            if this.is_diverted
                || this.context.rip != before.0
                || (position.is_after && this.context[Rsp] != before.1)
            {
                this.version = Version::new(position.version.number());
                return Some((Outcome::Continue, position.is_after));
            }
            position
                .borrowed
                .registers
                .iter()
                .for_each(|it| slots.spills[it as usize].set(this.context[it]));
            slots.flags.set(pack_flags(this.context.flags));
            run.owes_trap |= this.orders.is_stepping;
            run.stepping |= run.guest_traps || run.owes_trap;
        }
        this.take_back(Borrowed { registers: site.private, ..Borrowed::default() });
        if let Some(register) = site.result {
            this.context[register] = result;
        }
        run.resume = resume;
        None
    }

    fn routine_state(
        &self,
        site: &CallSite,
        escape: &Escape,
        words: &mut [MaybeUninit<[u64; 2]>],
    ) -> Takeover {
        let slots = &self.local.slots;
        let home = slots.frame_home.get();
        let value = |held| match held {
            Held::Constant(value) => value,
            Held::Stack(offset) => home.wrapping_add_signed(offset.into()),
            Held::Context(offset) => address_of(&self.context).wrapping_add_signed(offset.into()),
            Held::State(offset) => slots.tool_state.get().wrapping_add_signed(offset.into()),
            Held::Colour(colour) => self.context[site.registers[usize::from(colour)]],
            Held::Frame(word) => slots.frame[1 + usize::from(word)].get(),
        };
        let mut gprs = [0; 16];
        escape.registers.iter().for_each(|&(register, held)| gprs[register as usize] = value(held));
        for (word, &(offset, held)) in words.iter_mut().zip(&escape.frame) {
            word.write([value(Held::Stack(offset)), value(held)]);
        }
        Takeover {
            gprs,
            address: escape.address,
            flags: pack_flags(self.context.flags),
            home,
            words: words.as_ptr().cast(),
            word_count: escape.frame.len(),
            vectors: std::ptr::null(),
        }
    }

    /// Gives the guest back the XMM registers `used`, and returns what the routine had in them.
    fn exchange_vectors(&mut self, used: u16) -> [u128; 16] {
        std::array::from_fn(|number| {
            let register =
                self.context.vectors.registers[number].first_chunk_mut().expect("it is wider");
            let held = u128::from_le_bytes(*register);
            if used >> number & 1 != 0 {
                *register = self.local.slots.vectors[number].get().to_le_bytes();
            }
            held
        })
    }
}
