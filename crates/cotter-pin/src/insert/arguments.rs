//! From `IARG_*` to the words that a routine is passed.
//!
//! An argument that Cotter has no word for is worked out by a small call of its own, into a tool
//! register. Those calls are inlined like any other.

use cotter::Gpr::{self, *};
use cotter::raw::Word;
use cotter::{Element, MemoryKind, MemoryOperand, Site, ToolRegister, arg};

use super::list::{Item, List, name};
use super::prototypes::Type;
use super::translation::translator;
use super::{MAX_ARGUMENTS, Step};
use crate::code::Entry;
use crate::constants::*;
use crate::context::{Context, mode};
use crate::events::Pin;
use crate::register_values as values;
use crate::registers::{
    self, REG_FullRegName, REG_Size, REG_is_Upper8, REG_valid_for_iarg_reg_value, Reg, RegSet, gpr,
    of_tool,
};
use crate::system_calls::{argument_register, error_number, returned, standard_of};
use crate::threads::{
    CONTEXT_MODE, FIRST_SAVED, FIRST_SCRATCH, SAVED_TARGET, THREAD_ID, Thread, own_state,
};
use crate::{ffi, ia32};

pub const PARAMETERS: [Gpr; 6] = [Rdi, Rsi, Rdx, Rcx, R8, R9];

pub fn word(argument: impl arg::Argument<Pin>) -> Word {
    Word::of::<Pin>(argument)
}

pub fn scratch(index: usize) -> ToolRegister {
    ToolRegister::numbered(FIRST_SCRATCH + index)
}

/// Puts `bytes` where the argument with this index has room, and returns that address.
pub(super) fn keep(index: usize, bytes: &[u8]) -> u64 {
    let room = &mut own_state().rooms[index].0;
    room[..bytes.len()].copy_from_slice(bytes);
    ffi::address(room.as_mut_ptr())
}

fn read_register(thread: &cotter::Registers, reg: Reg) -> [u8; values::LARGEST] {
    if of_tool(REG_FullRegName(reg)).is_some() {
        Context::new(thread).read(reg)
    } else {
        values::read(thread, reg)
    }
}

fn write_register(thread: &mut Thread, reg: Reg, bytes: &[u8]) {
    match of_tool(REG_FullRegName(reg)) {
        Some(register) => register.set(values::merged(register.get(), reg, bytes)),
        None => values::write(thread, reg, bytes),
    }
}

/// A change to an argument, which must reach the thread's registers after the call.
#[derive(Clone, Copy)]
pub enum WriteBack {
    /// The register, and the index of the argument that refers to it.
    Reference(Reg, usize),
    /// Those registers of a partial context that the routine may change.
    Context(RegSet),
    /// The offset of a 32-bit word on the stack, and the index of the argument.
    Stack(u64, usize),
}

impl WriteBack {
    pub fn apply(self, thread: &mut Thread) {
        match (self, &own_state().shadow) {
            (Self::Reference(reg, index), _) => {
                write_register(thread, reg, &own_state().rooms[index].0)
            }
            (Self::Context(written), Some(shadow)) if CONTEXT_MODE.get() == mode::SHADOWED => {
                // Here it stands for all that `FPSTATE` has.
                if written.iter().any(|reg| reg == REG_X87) {
                    values::write_fpstate(thread, &values::read_fpstate(&shadow.registers));
                }
                let changed = written.iter().filter(|&reg| values::is_kept(reg) && reg != REG_RIP);
                changed.for_each(|reg| write_register(thread, reg, &shadow.read(reg)));
            }
            (Self::Context(_), _) => {}
            (Self::Stack(offset, index), _) => {
                _ = cotter::write_memory(thread[Rsp] + offset, &own_state().rooms[index].0[..4])
            }
        }
    }

    pub fn step(self) -> Step {
        Box::new(move |site| site.call(arg::Thread, move |thread| self.apply(thread)))
    }
}

/// The words of a call, and the calls around it.
pub struct Arguments<'a> {
    pub(super) entry: &'a Entry,
    pub(super) list: &'a List,
    pub(super) point: u32,
    pub words: Vec<Word>,
    pub before: Vec<Step>,
    pub write_backs: Vec<WriteBack>,
    pub after: Vec<Step>,
}

impl<'a> Arguments<'a> {
    pub fn new(entry: &'a Entry, point: u32, list: &'a List) -> Self {
        if list.items.len() > MAX_ARGUMENTS {
            list.refuse(format_args!(
                "a call has {} arguments, and the limit is {MAX_ARGUMENTS}",
                list.items.len()
            ));
        }
        let mut this = Self {
            entry,
            list,
            point,
            words: Vec::with_capacity(list.items.len()),
            before: Vec::new(),
            write_backs: Vec::new(),
            after: Vec::new(),
        };
        for item in &list.items {
            let word = this.word(item);
            this.words.push(word);
        }
        this
    }

    /// The word that `prepare` leaves in the register that it is given.
    pub(super) fn prepared(
        &mut self,
        prepare: impl FnOnce(Site<'static, Pin>, ToolRegister) + 'static,
    ) -> Word {
        let register = scratch(self.words.len());
        self.before.push(Box::new(move |site| prepare(site, register)));
        word(register)
    }

    pub(super) fn derived<A: for<'v> arg::Argument<Pin, Value<'v> = u64> + 'static>(
        &mut self,
        from: A,
        convert: impl Fn(u64) -> u64 + Copy + Send + Sync + 'static,
    ) -> Word {
        self.prepared(move |site, register| site.call_into(register, from, convert))
    }

    /// Where the routine's result goes.
    pub fn destination(&mut self) -> Option<cotter::Destination> {
        let reg = self.list.result?;
        if REG_FullRegName(reg) == REG_RIP {
            self.list.refuse(format_args!(
                "Calling IARG_RETURN_REGS is not allowed with Instruction Pointer register"
            ));
        }
        self.check_register(IARG_RETURN_REGS, reg, REG_valid_for_iarg_reg_value(reg));
        if let Some(whole) = gpr(REG_FullRegName(reg)).filter(|_| REG_Size(reg) == 4) {
            self.after
                .push(Box::new(move |site| site.call_into(whole, whole, |it| (it as u32).into())));
            return Some(whole.into());
        }
        gpr(reg).map(Into::into).or(of_tool(reg).map(Into::into)).or_else(|| {
            let result = scratch(MAX_ARGUMENTS);
            self.after.push(Box::new(move |site| {
                site.call((arg::Thread, result), move |(thread, value)| {
                    write_register(thread, reg, &value.to_le_bytes())
                })
            }));
            Some(result.into())
        })
    }

    fn check_register(&self, kind: u32, reg: Reg, is_valid: bool) {
        if !is_valid {
            self.list.refuse(format_args!(
                "Invalid REG for {} reg: {}",
                name(kind),
                registers::name(reg)
            ));
        }
    }

    pub(super) fn refuse(&self, item: &Item, why: &str) -> ! {
        self.list.refuse(format_args!(
            "{} {why}: `{}` at {:#x}",
            name(item.kind),
            **self.entry,
            self.entry.address()
        ))
    }

    fn word(&mut self, item: &Item) -> Word {
        let (entry, index) = (self.entry, item.value as usize);
        let prototype = self.list.prototype.as_deref();
        let parameter = prototype.and_then(|it| it.parameters.get(index).copied());
        let system = |index| argument_register(standard_of(entry), index as u32);
        match item.kind {
            IARG_ADDRINT..=IARG_UINT64 => word(item.value),
            IARG_INST_PTR | IARG_ORIG_FUNCPTR => word(entry.address()),
            IARG_FALLTHROUGH_ADDR => word(entry.end()),
            IARG_THREAD_ID => word(THREAD_ID),
            IARG_REG_VALUE => self.value_of(item.value as Reg),
            IARG_REG_REFERENCE | IARG_REG_CONST_REFERENCE => {
                self.reference_to(item.kind, item.value as Reg)
            }
            IARG_BRANCH_TAKEN => word(arg::Taken),
            IARG_BRANCH_TARGET_ADDR if entry.has_taken_edge() => self.target(),
            // A far transfer finds its address at the start of what it reads.
            IARG_BRANCH_TARGET_ADDR if entry.is_branch() && self.point == IPOINT_BEFORE => {
                let is_wide = entry.bytes().first().is_some_and(|byte| byte & 0xf8 == 0x48);
                let mask = if is_wide { u64::MAX } else { u32::MAX.into() };
                self.derived(entry.access(0).address(), move |at| {
                    cotter::read_value::<u64>(at).unwrap_or(0) & mask
                })
            }
            IARG_BRANCH_TARGET_ADDR if entry.is_system_call() => word(entry.end()),
            IARG_BRANCH_TARGET_ADDR => self.refuse(item, "needs a branch, call or return"),
            IARG_EXECUTING => word(arg::Executing),
            IARG_FIRST_REP_ITERATION => word(arg::FirstIteration),
            IARG_SYSCALL_NUMBER => word(Rax),
            IARG_FUNCRET_EXITPOINT_VALUE => self.typed(Rax, prototype.map(|it| it.result)),
            IARG_SYSARG_VALUE => word(system(index)),
            IARG_SYSARG_REFERENCE => self.mutable(system(index)),
            IARG_SYSRET_VALUE => self.derived(Rax, returned),
            IARG_SYSRET_ERRNO => self.derived(Rax, error_number),
            IARG_FUNCARG_CALLSITE_VALUE if self.point != IPOINT_TAKEN_BRANCH => {
                self.typed(arg::CallArgument(index), parameter)
            }
            IARG_FUNCARG_CALLSITE_VALUE | IARG_FUNCARG_ENTRYPOINT_VALUE => {
                self.typed(arg::Parameter(index), parameter)
            }
            IARG_FUNCARG_CALLSITE_REFERENCE | IARG_FUNCARG_ENTRYPOINT_REFERENCE
                if ia32::is_target() =>
            {
                let slot = item.value + u64::from(item.kind == IARG_FUNCARG_ENTRYPOINT_REFERENCE);
                self.reference_to_stack(4 * slot)
            }
            IARG_FUNCARG_CALLSITE_REFERENCE | IARG_FUNCARG_ENTRYPOINT_REFERENCE => {
                match PARAMETERS.get(index) {
                    Some(&register) => word(arg::Mut(register)),
                    None => {
                        let offset = 8
                            * (item.value - 6
                                + u64::from(item.kind == IARG_FUNCARG_ENTRYPOINT_REFERENCE));
                        self.derived(Rsp, move |stack| stack + offset)
                    }
                }
            }
            IARG_FUNCRET_EXITPOINT_REFERENCE => self.mutable(Rax),
            IARG_RETURN_IP => word(arg::ReturnAddress),
            // SAFETY: every x86-64 processor has the instruction.
            IARG_TSC => self.derived(0u64, |_| unsafe { std::arch::x86_64::_rdtsc() }),
            IARG_CONTEXT | IARG_CONST_CONTEXT | IARG_PARTIAL_CONTEXT => self.context(item),
            IARG_REWRITE_SCATTERED_MEMOP => self.scattered_addresses(item),
            IARG_MEMORYREAD_EA..=IARG_MULTI_ELEMENT_OPERAND
            | IARG_EXPLICIT_MEMORY_EA
            | IARG_MEMORYOP_EA..=IARG_MEMORYOP_MASKED_ON => self.memory(item),
            _ => self.refuse(item, "is not supported"),
        }
    }

    fn typed<A: for<'v> arg::Argument<Pin, Value<'v> = u64> + 'static>(
        &mut self,
        from: A,
        declared: Option<Type>,
    ) -> Word {
        match declared.filter(|it| it.is_narrow()) {
            Some(declared) => self.derived(from, move |value| declared.widen(value)),
            None => word(from),
        }
    }

    /// Where a near branch goes. If it reads that from memory, the tool may have moved the place.
    fn target(&mut self) -> Word {
        let entry = self.entry;
        let Some(operand) = entry.accesses().first().filter(|it| it.is_read()) else {
            return word(arg::Target);
        };
        let (translate, rewritten) = (translator(entry, operand, false), entry.rewritten[0].get());
        if translate.is_none() && rewritten.is_none() {
            return word(arg::Target);
        }
        let read = |address| cotter::read_word(address).unwrap_or(0);
        let read_translated = move |address| read(translate.map_or(address, |it| it(address)));
        if self.point == IPOINT_BEFORE {
            return self.derived(operand.address(), read_translated);
        }
        let site = entry.before().order(i32::MAX);
        match rewritten.filter(|_| translate.is_none()) {
            Some(rewritten) => site.call_into(SAVED_TARGET, rewritten, read),
            None => site.call_into(SAVED_TARGET, operand.address(), read_translated),
        }
        word(SAVED_TARGET)
    }

    fn value_of(&mut self, reg: Reg) -> Word {
        self.check_register(IARG_REG_VALUE, reg, REG_valid_for_iarg_reg_value(reg));
        let (whole, part) = (REG_FullRegName(reg), values::part(reg));
        let (shift, mask) = (8 * part.start, u64::MAX >> (64 - 8 * part.len()));
        match (gpr(whole), of_tool(whole)) {
            (Some(register), _) if whole == reg => word(register),
            (_, Some(register)) if whole == reg => word(register),
            (Some(register), _) => self.derived(register, move |value| value >> shift & mask),
            (_, Some(register)) => self.derived(register, move |value| value & mask),
            _ if reg == REG_RIP && self.point == IPOINT_BEFORE => word(self.entry.address()),
            _ => self.prepared(move |site, register| {
                site.call_into(register, arg::Registers, move |all| {
                    bytemuck::pod_read_unaligned(&values::read(all, reg)[..8])
                });
            }),
        }
    }

    fn reference_to(&mut self, kind: u32, reg: Reg) -> Word {
        let (whole, is_writable, index) =
            (REG_FullRegName(reg), kind == IARG_REG_REFERENCE, self.words.len());
        match reg {
            _ if whole == REG_RIP && is_writable => self.list.refuse(format_args!(
                "Calling IARG_REG_REFERENCE is not allowed with Instruction Pointer register"
            )),
            REG_ST0..=REG_ST7 if is_writable => self
                .list
                .refuse(format_args!("Can not pass {} via ref param", registers::name(reg))),
            _ => self.check_register(
                kind,
                reg,
                REG_valid_for_iarg_reg_value(reg)
                    || matches!(reg, REG_MM0..=REG_K7 | REG_ST0..=REG_ST7),
            ),
        }
        if let Some(register) = gpr(whole).filter(|_| !REG_is_Upper8(reg)) {
            return self.mutable(register);
        } else if let Some(register) = of_tool(whole) {
            return Word::address_of(register);
        }
        if is_writable {
            self.write_backs.push(WriteBack::Reference(reg, index));
        }
        self.prepared(move |site, register| {
            site.call_into(register, arg::Registers, move |all| {
                keep(index, &read_register(all, reg))
            })
        })
    }

    /// The tool stores a whole `ADDRINT` there, of which a 32-bit register keeps half.
    fn mutable(&mut self, register: Gpr) -> Word {
        if ia32::is_target() {
            self.after.push(Box::new(move |site| {
                site.call_into(register, register, |it| (it as u32).into())
            }));
        }
        word(arg::Mut(register))
    }

    /// An `ADDRINT` that stands for a 32-bit word of the stack.
    fn reference_to_stack(&mut self, offset: u64) -> Word {
        let index = self.words.len();
        self.write_backs.push(WriteBack::Stack(offset, index));
        self.derived(Rsp, move |stack| {
            keep(index, &cotter::read_word(stack + offset).unwrap_or(0).to_le_bytes())
        })
    }

    fn context(&mut self, item: &Item) -> Word {
        let mode = if item.kind == IARG_CONST_CONTEXT { mode::CONSTANT } else { mode::WRITABLE };
        self.before.push(Box::new(move |site| site.call(mode, |mode| CONTEXT_MODE.set(mode))));
        self.write_backs.extend(item.written.as_deref().copied().map(WriteBack::Context));
        word(arg::Thread)
    }

    fn memory(&mut self, item: &Item) -> Word {
        let (entry, all) = (self.entry, self.entry.accesses());
        let position = match item.kind {
            IARG_MULTI_ELEMENT_OPERAND => return self.elements_of_operand(item),
            IARG_EXPLICIT_MEMORY_EA => {
                return entry
                    .explicit_address()
                    .filter(|_| self.point == IPOINT_BEFORE)
                    .map_or_else(
                        || self.refuse(item, "needs IPOINT_BEFORE and an explicit address"),
                        word,
                    );
            }
            IARG_MEMORYREAD_EA | IARG_MEMORYREAD_PTR | IARG_MEMORYREAD_SIZE => {
                all.iter().position(MemoryOperand::is_read)
            }
            IARG_MEMORYREAD2_EA | IARG_MEMORYREAD2_PTR => {
                (0..all.len()).filter(|&index| all[index].is_read()).nth(1)
            }
            IARG_MEMORYWRITE_EA | IARG_MEMORYWRITE_PTR | IARG_MEMORYWRITE_SIZE => {
                all.iter().position(MemoryOperand::is_written)
            }
            _ => Some(item.value as usize).filter(|&index| index < all.len()),
        };
        let position = position.unwrap_or_else(|| {
            self.refuse(item, "is for a memory operand that the instruction lacks")
        });
        let (operand, is_size) = (
            all[position],
            matches!(item.kind, IARG_MEMORYREAD_SIZE | IARG_MEMORYWRITE_SIZE | IARG_MEMORYOP_SIZE),
        );
        match item.kind {
            _ if is_size && operand.kind() == MemoryKind::SaveArea => self.area_size(position),
            _ if is_size => word(operand.size()),
            IARG_MEMORYOP_EA | IARG_MEMORYOP_PTR if self.point != IPOINT_BEFORE => {
                let (saved, site) = (
                    ToolRegister::numbered(FIRST_SAVED + position),
                    entry.before().order(i32::MAX),
                );
                match entry.rewritten[position].get().filter(|_| item.kind == IARG_MEMORYOP_PTR) {
                    Some(rewritten) => site.call_into(saved, rewritten, |address| address),
                    None => site.call_into(saved, operand.address(), |address| address),
                }
                word(saved)
            }
            _ if self.point != IPOINT_BEFORE => self.refuse(item, "is valid only at IPOINT_BEFORE"),
            IARG_MULTI_MEMORYACCESS_EA => self.all_accesses(),
            IARG_MEMORYOP_MASKED_ON if operand.kind() == MemoryKind::Plain => word(true),
            IARG_MEMORYOP_MASKED_ON => {
                self.of_elements(position, |all| all.iter().any(|it| it.is_active).into())
            }
            _ if operand.kind() == MemoryKind::Scattered => self.refuse(
                item,
                "cannot describe a gather or scatter; use IARG_MULTI_ELEMENT_OPERAND",
            ),
            IARG_MEMORYREAD_PTR..=IARG_MEMORYOP_PTR => {
                let is_store = operand.is_written() && item.kind >= IARG_MEMORYWRITE_PTR;
                match translator(entry, &operand, is_store) {
                    Some(_) if self.list.result.and_then(gpr).is_some() => {
                        self.list.refuse(format_args!(
                            "Illegal use of memory address callback and register parameters"
                        ))
                    }
                    Some(translate) => self.derived(operand.address(), translate),
                    None => entry.rewritten[position].get().map_or(word(operand.address()), word),
                }
            }
            _ => word(operand.address()),
        }
    }

    pub(super) fn of_elements(
        &mut self,
        position: usize,
        convert: impl Fn(&[Element]) -> u64 + Copy + Send + Sync + 'static,
    ) -> Word {
        let (instruction, operand) = (***self.entry, self.entry.accesses()[position]);
        self.prepared(move |site, register| {
            site.call_into(register, arg::Registers, move |all| {
                convert(&all.elements(&instruction, &operand))
            })
        })
    }

    fn area_size(&mut self, position: usize) -> Word {
        let size = |all: &[Element]| {
            all.iter()
                .map(|it| it.address + it.size as u64)
                .max()
                .map_or(0, |end| end - all[0].address)
        };
        let (instruction, operand) = (***self.entry, self.entry.accesses()[position]);
        if self.point == IPOINT_BEFORE || operand.is_written() {
            return self.of_elements(position, size);
        }
        let saved = ToolRegister::numbered(FIRST_SAVED + position);
        let before = self.entry.before().order(i32::MAX);
        before.call_into(saved, arg::Registers, move |all| {
            size(&all.elements(&instruction, &operand))
        });
        word(saved)
    }
}
