//! Placing a compiled routine in the guest's spare registers.

use std::mem::offset_of;
use std::sync::Arc;

use iced_x86::{OpKind, Register};

use super::Lowering;
use super::borrow::{Loans, PREFERRED, spill_slot};
use super::exit::Stub;
use super::steps::Moment;
use crate::Gpr::{self, Rax};
use crate::analysis::{
    Block, CallSite, End, Input, Invocation, Native, Op, Position, Snippet, Source,
};
use crate::asm::{Mem, Width};
use crate::slots::Slots;
use crate::{Architecture, GprSet};

/// An anchor needs one register, and working out an address another.
const ANCHOR_ROOM: usize = 2;

/// A snippet, and the register of each of its colours.
struct Instance<'a> {
    snippet: &'a Snippet,
    registers: [Gpr; 15],
    /// Those that the site borrows, and those that a shared copy saves and restores by itself.
    used: GprSet,
    private: GprSet,
    /// The anchor, if there is one that the snippet leaves alone.
    kept: GprSet,
    inputs: &'a [Input],
}

impl Instance<'_> {
    fn of(&self, variable: u8) -> Option<Gpr> {
        self.snippet.colouring.of_variable[usize::from(variable)]
            .map(|colour| self.registers[usize::from(colour)])
    }

    fn renamed(&self, native: &Native) -> iced_x86::Instruction {
        let rename = |register| match Gpr::containing(register).and_then(|gpr| self.of(gpr as u8)) {
            Some(gpr) => gpr.part_like(register),
            None => register,
        };
        let mut raw = native.raw;
        for index in
            (0..raw.op_count()).filter(|&index| native.raw.op_kind(index) == OpKind::Register)
        {
            raw.set_op_register(index, rename(raw.op_register(index)));
        }
        let base = native.base.and_then(|variable| self.of(variable));
        raw.set_memory_base(base.map_or(rename(raw.memory_base()), Gpr::to_iced));
        raw.set_memory_index(rename(raw.memory_index()));
        if raw.memory_displ_size() == 0
            && matches!(raw.memory_base().full_register(), Register::RBP | Register::R13)
        {
            raw.set_memory_displ_size(1);
        }
        raw
    }
}

impl Lowering<'_> {
    /// Runs a routine. Returns the register that has its result, if it gives one. A condition may
    /// instead take one of the jumps that it adds to `holds`.
    pub(super) fn invoke(
        &mut self,
        call: &Invocation,
        moment: Moment,
        holds: &mut Vec<u32>,
    ) -> Option<Gpr> {
        let snippet = &*call.snippet;
        if snippet.changes_flags || call.inputs.iter().any(Input::changes_flags) {
            self.borrow_flags();
        }
        self.expose_context(snippet, moment);
        self.consider_anchor(call);
        let instance = self.assign_registers(call);
        let result =
            snippet.has_result.then(|| instance.of(Rax as u8).expect("the result has a colour"));
        self.swap_vectors(snippet, true);
        let start = self.out.asm.offset();
        let continuation = snippet.is_shared().then(|| self.note_continuation(&instance));
        snippet.blocks[0].1.ops.iter().for_each(|op| self.operation(op, &instance));
        instance.used.iter().for_each(|register| self.spill(register));
        instance.private.iter().for_each(|register| self.reload(register));
        let mut borrowed = self.loans.borrowed();
        borrowed.registers = borrowed.registers | instance.private;
        let Moment { rip, is_after } = moment;
        let position = Position { rip, version: self.node().version(), is_after, borrowed };

        let mut copies = self.place.shared.iter().chain(&self.out.shared);
        let copy = continuation
            .and_then(|_| copies.find(|it| Arc::ptr_eq(&it.0, &call.snippet)))
            .map(|it| it.1);
        let mut site = (copy.is_none() && !snippet.escapes.is_empty()).then(|| {
            let Instance { registers, private, .. } = instance;
            Box::new(CallSite {
                snippet: Arc::clone(&call.snippet),
                registers,
                private,
                result,
                place: None,
            })
        });
        let site_address = site.as_deref().map_or(0, |site| std::ptr::from_ref(site) as u64);
        match (continuation, copy) {
            (None, _) => self.blocks(&instance, site_address, holds),
            (Some(_), None) => self.shared_copy(&call.snippet, &instance, site_address),
            (Some(_), Some(copy)) => self.out.asm.jump(copy),
        }
        if let Some(field) = continuation {
            if !snippet.escapes.is_empty() {
                self.out.asm.bytes(&position.to_bytes());
            }
            self.out.asm.aim_here(field);
        }
        // A site that jumps to another's copy can fault only in reading the guest's stack.
        let is_harmless =
            copy.is_some() && !call.inputs.iter().any(|it| matches!(it, Input::Stack(_)));
        if !snippet.always_escapes() && !is_harmless {
            let code = start..self.out.asm.offset();
            self.out.inlined.push((code, self.node().instruction.address(), snippet.function));
        }
        if !call.environment.is_empty() {
            self.out.environments.push(Arc::clone(&call.environment));
        }
        self.swap_vectors(snippet, false);
        if let (Some(site), None) = (&mut site, continuation) {
            site.place = Some((position, self.out.asm.here()));
        }
        self.out.call_sites.extend(site);
        if snippet.has_context {
            self.loans.forget_copies();
            self.truncate_registers(snippet.needs.guest_writes);
        }
        result
    }

    /// A routine may have put more in the slots of these than a 32-bit guest's registers hold.
    fn truncate_registers(&mut self, written: GprSet) {
        for register in written.iter().filter(|_| self.architecture == Architecture::Ia32) {
            let upper_half = offset_of!(Slots, spills) + 8 * register as usize + 4;
            self.out.asm.store_u32(Mem::gs(upper_half), 0);
        }
    }

    /// Puts what the routine reads of the context in the slots.
    fn expose_context(&mut self, snippet: &Snippet, moment: Moment) {
        snippet.needs.guest_reads.iter().for_each(|register| self.save(register));
        snippet.needs.guest_writes.iter().for_each(|register| self.spill(register));
        if snippet.needs.guest_rip {
            let register = self.cheapest(GprSet::EMPTY);
            self.load_input(
                register,
                moment.rip.map_or(Input::Target, Input::Constant),
                GprSet::EMPTY,
            );
            self.out.asm.store(Mem::gs(offset_of!(Slots, rip)), register);
        }
    }

    fn assign_registers<'a>(&mut self, call: &'a Invocation) -> Instance<'a> {
        let (snippet, colours) = (&*call.snippet, &call.snippet.colouring.colours);
        let outer = if snippet.is_shared() { snippet.outer_colours() } else { u16::MAX };
        let mut all = snippet.colouring.fixed();
        let (mut registers, mut used) = ([Rax; 15], GprSet::EMPTY);
        let has_room = colours.len() + ANCHOR_ROOM <= PREFERRED.len();
        let anchor = self
            .loans
            .anchor
            .filter(|it| !snippet.is_shared() && has_room && !all.contains(it.register));
        let kept: GprSet = anchor.iter().map(|it| it.register).collect();
        let given =
            anchor.filter(|it| Some(it.value) == snippet.anchor()).and(snippet.anchor_colour());
        all = all | kept;
        for is_outer in [true, false] {
            for colour in (0..colours.len()).filter(|it| (outer >> it & 1 != 0) == is_outer) {
                if let Some(anchor) = anchor.filter(|_| given == Some(colour)) {
                    registers[colour] = anchor.register;
                    continue;
                }
                registers[colour] = colours[colour].unwrap_or_else(|| match snippet.is_shared() {
                    true => self
                        .spare
                        .iter()
                        .chain(PREFERRED)
                        .find(|&it| !all.contains(it))
                        .expect("there are enough"),
                    false => self.cheapest(all),
                });
                all = all.with(registers[colour]);
                used = if is_outer { used.with(registers[colour]) } else { used };
            }
        }
        Instance {
            snippet,
            registers,
            used,
            private: all - used - self.spare - kept,
            kept,
            inputs: &call.inputs,
        }
    }

    fn swap_vectors(&mut self, snippet: &Snippet, is_start: bool) {
        let asm = &mut self.out.asm;
        for number in (0..16).filter(|number| snippet.needs.vectors >> number & 1 != 0) {
            asm.move_vector(
                number,
                Mem::gs(offset_of!(Slots, vectors) + 16 * usize::from(number)),
                is_start,
            );
        }
        if snippet.needs.mxcsr {
            let [guest, host] = [0, 4].map(|offset| Mem::gs(offset_of!(Slots, mxcsr) + offset));
            if is_start {
                asm.store_mxcsr(guest);
            }
            asm.load_mxcsr(if is_start { host } else { guest });
        }
    }

    /// Tells a shared copy where to go on. Returns the distance to aim there.
    fn note_continuation(&mut self, instance: &Instance) -> u32 {
        let register = instance.used.iter().next().unwrap_or(Rax);
        self.spill(register);
        let asm = &mut self.out.asm;
        asm.lea(Width::Qword, register, Mem::relative(asm.here()));
        let field = asm.offset() - 4;
        asm.store(Mem::gs(offset_of!(Slots, continuation)), register);
        field
    }

    /// The first site to need a shared snippet gets the copy.
    fn shared_copy(&mut self, snippet: &Arc<Snippet>, instance: &Instance, site: u64) {
        self.out.shared.push((Arc::clone(snippet), self.out.asm.here()));
        instance.private.iter().for_each(|it| self.out.asm.store(spill_slot(it), it));
        let outside = std::mem::replace(
            &mut self.loans,
            Loans::of((instance.used | instance.private) - self.spare),
        );
        self.blocks(instance, site, &mut Vec::new());
        instance.private.iter().for_each(|register| self.reload(register));
        self.loans = outside;
        self.out.asm.jump_through(Mem::gs(offset_of!(Slots, continuation)));
    }

    /// All but the first block. `site` is the address of its [`CallSite`], if it has escapes.
    fn blocks(&mut self, instance: &Instance, site: u64, holds: &mut Vec<u32>) {
        let blocks = &instance.snippet.blocks[1..];
        let escapes = || blocks.iter().filter(|it| matches!(it.1.end, End::Escape(_)));
        let stub = |index: usize| {
            Stub::Escape(escapes().take_while(|it| it.0 != index).count() as u32, site)
        };
        let only_leaves = |block: &Block| {
            block.ops.is_empty() && matches!(block.end, End::Escape(_) | End::Holds)
        };
        let placed: Vec<_> = blocks
            .iter()
            .enumerate()
            .filter(|(at, it)| *at == 0 || !only_leaves(&it.1))
            .map(|it| it.1)
            .collect();
        // The routine's compiler took what follows a return for less likely. The usual way through
        // then needs no jump.
        let usual = placed.iter().position(|it| matches!(it.1.end, End::Return));
        let may_go_aside = self.out.is_writing_hot_code() && !instance.snippet.is_shared();
        let in_line = usual.filter(|_| may_go_aside).map_or(placed.len(), |last| last + 1);
        let first_aside = self.out.other.offset();
        // A jump's distance, and the block that it goes to: `None` for the end.
        let (mut jumps, mut starts) = (Vec::new(), Vec::new());
        for (position, &(index, ref block)) in placed.iter().copied().enumerate() {
            if position == in_line {
                self.out.switch_sides();
            }
            starts.push((Some(index), self.out.asm.here()));
            block.ops.iter().for_each(|op| self.operation(op, instance));
            let next = match position + 1 {
                after if after == in_line => Some(None),
                after => placed.get(after).map(|it| Some(it.0)),
            };
            let mut jump = |this: &mut Self, condition: Option<u8>, to: Option<usize>| match to {
                Some(to) if placed.iter().all(|it| it.0 != to) => {
                    match escapes().any(|it| it.0 == to) {
                        true => this.jump_to_stub(condition, stub(to)),
                        false => holds.push(this.out.asm.unaimed_jump(condition)),
                    }
                }
                _ if Some(to) == next && condition.is_none() => {}
                _ => jumps.push((this.out.asm.unaimed_jump(condition), to)),
            };
            match block.end {
                End::Return => jump(self, None, None),
                End::Holds => holds.push(self.out.asm.unaimed_jump(None)),
                End::Jump(to) => jump(self, None, Some(to)),
                End::Escape(_) => self.jump_to_stub(None, stub(index)),
                End::Branch { condition, taken, not_taken, .. } => {
                    let is_inverted = Some(Some(taken)) == next;
                    let [first, second] =
                        if is_inverted { [not_taken, taken] } else { [taken, not_taken] };
                    jump(self, Some(condition ^ u8::from(is_inverted)), Some(first));
                    jump(self, None, Some(second));
                }
            }
        }
        if in_line < placed.len() {
            self.out.switch_sides();
            let (site, routine) = (self.node().instruction.address(), instance.snippet.function);
            self.out.inlined.push((first_aside..self.out.other.offset(), site, routine));
        }
        starts.push((None, self.out.asm.here()));
        for (field, to) in jumps {
            let start = starts.iter().find(|it| it.0 == to).expect("the block is placed");
            self.out.aim(field, start.1);
        }
    }

    fn operation(&mut self, op: &Op, instance: &Instance) {
        match *op {
            Op::Native(ref native) => {
                let mut raw = instance.renamed(native);
                self.anchor_slot(&mut raw);
                let is_idle = raw.mnemonic() == iced_x86::Mnemonic::Mov
                    && raw.op0_register().is_gpr64()
                    && raw.op0_register() == raw.op1_register();
                if !is_idle {
                    self.out.encode(&raw);
                }
            }
            Op::Set(variable, source) => {
                let to = instance.of(variable).expect("a variable that is set has a colour");
                if instance.kept.contains(to) {
                    return;
                }
                let (input, plus) = match source {
                    Source::Constant(value) => (Input::Constant(value), 0),
                    Source::Slot(offset, plus) => (Input::Slot(offset), plus),
                    Source::Argument(index) => (instance.inputs[index], 0),
                };
                self.load_input(to, input, instance.used | instance.kept);
                if plus != 0 {
                    self.out.asm.lea(Width::Qword, to, Mem::at(to, plus));
                }
            }
        }
    }
}
