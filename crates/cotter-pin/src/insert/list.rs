//! Reading a list of `IARG_*`.

use std::rc::Rc;

use super::prototypes::Prototype;
use crate::constants::*;
use crate::ffi::{Text, VaList};
use crate::ia32;
use crate::messages::fail;
use crate::registers::{self, Reg, RegSet};

/// One argument of the routine.
#[derive(Clone)]
pub struct Item {
    pub kind: u32,
    /// The constant, register or index that goes with it.
    pub value: u64,
    /// The registers of an `IARG_PARTIAL_CONTEXT` that the routine may change.
    pub written: Option<Rc<RegSet>>,
    /// Its place in a record of a trace buffer.
    pub offset: u32,
}

#[derive(Clone)]
pub struct List {
    pub items: Vec<Item>,
    pub order: i32,
    pub result: Option<Reg>,
    pub prototype: Option<Rc<Prototype>>,
    /// Whether the routine works on the program's MXCSR.
    pub exposes_mxcsr: bool,
    pub expects_inlining: bool,
    file: Text,
    line: u32,
}

pub fn name(kind: u32) -> &'static str {
    IARG_TYPE_NAMES.split(' ').nth(kind as usize).unwrap_or("an unknown IARG")
}

fn read_set(list: &mut VaList) -> Option<RegSet> {
    list.object::<RegSet>().copied().map(ia32::set_from_tool)
}

impl List {
    pub const EMPTY: Self = Self {
        items: Vec::new(),
        order: CALL_ORDER_DEFAULT as i32,
        result: None,
        prototype: None,
        exposes_mxcsr: false,
        expects_inlining: false,
        file: Text::NULL,
        line: 0,
    };

    pub fn read(list: &mut VaList, has_offsets: bool) -> Self {
        let mut this = Self::EMPTY;
        this.extend(list, has_offsets);
        this
    }

    /// Ends the run for a mistake in the call that this list is of.
    pub fn refuse(&self, why: std::fmt::Arguments) -> ! {
        match self.line {
            0 => fail!("<Unknown source location>: {why}"),
            line => fail!("{}:{line}: {why}", self.file.string()),
        }
    }

    fn extend(&mut self, list: &mut VaList, has_offsets: bool) {
        loop {
            match list.int() {
                IARG_LAST => return,
                IARG_FILE_NAME => self.file = list.text(),
                IARG_LINE_NO => self.line = list.int(),
                IARG_CALL_ORDER => self.order = list.int() as i32,
                IARG_RETURN_REGS => self.result = Some(ia32::from_tool(list.int())),
                IARG_CHECK_INLINE => self.expects_inlining = true,
                // The analysis compiler works these out for itself.
                IARG_FAST_ANALYSIS_CALL => {}
                IARG_PRESERVE => _ = list.word(),
                IARG_PROTOTYPE => self.prototype = list.object::<Prototype>().cloned().map(Rc::new),
                IARG_EXPOSE => {
                    for reg in read_set(list).into_iter().flat_map(RegSet::iter) {
                        if reg != REG_MXCSR {
                            fail!("IARG_EXPOSE takes only MXCSR, not {}", registers::name(reg));
                        }
                        self.exposes_mxcsr = true;
                    }
                }
                IARG_IARGLIST => {
                    let Some(inner) = list.object::<Self>() else { fail!("an IARGLIST is null") };
                    self.prototype = self.prototype.take().or(inner.prototype.clone());
                    self.exposes_mxcsr |= inner.exposes_mxcsr;
                    self.expects_inlining |= inner.expects_inlining;
                    self.items.extend_from_slice(&inner.items);
                    self.result = self.result.or(inner.result);
                    self.order =
                        if inner.order == Self::EMPTY.order { self.order } else { inner.order };
                }
                kind @ (IARG_REG_REFERENCE
                | IARG_REG_CONST_REFERENCE
                | IARG_CONTEXT..=IARG_PARTIAL_CONTEXT)
                    if has_offsets =>
                {
                    fail!("{} cannot go into a trace buffer", name(kind))
                }
                kind => {
                    let item = Item::read(kind, list);
                    self.items
                        .push(Item { offset: if has_offsets { list.int() } else { 0 }, ..item });
                }
            }
        }
    }
}

impl Item {
    fn read(kind: u32, list: &mut VaList) -> Self {
        let mut written = None;
        let (kind, value) = match kind {
            IARG_ADDRINT | IARG_PTR | IARG_UINT64 => (kind, list.word()),
            IARG_BOOL => (kind, u64::from(list.int() != 0)),
            IARG_REG_VALUE..=IARG_REG_CONST_REFERENCE => {
                (kind, ia32::word_from_tool(list.int()).into())
            }
            IARG_UINT32
            | IARG_MEMORYOP_PTR
            | IARG_MULTI_ELEMENT_OPERAND
            | IARG_SYSARG_REFERENCE
            | IARG_SYSARG_VALUE
            | IARG_FUNCARG_CALLSITE_REFERENCE..=IARG_FUNCARG_ENTRYPOINT_VALUE
            | IARG_MEMORYOP_EA..=IARG_MEMORYOP_MASKED_ON => (kind, list.int().into()),
            IARG_PARTIAL_CONTEXT => {
                let _read = list.word();
                written = read_set(list).map(Rc::new);
                (kind, 0)
            }
            IARG_G_ARG0_CALLEE..=IARG_G_ARG5_CALLEE => {
                (IARG_FUNCARG_ENTRYPOINT_VALUE, (kind - IARG_G_ARG0_CALLEE).into())
            }
            IARG_G_ARG0_CALLER..=IARG_G_ARG5_CALLER => {
                (IARG_FUNCARG_CALLSITE_VALUE, (kind - IARG_G_ARG0_CALLER).into())
            }
            IARG_SYSCALL_ARG0..=IARG_SYSCALL_ARG5 => {
                (IARG_SYSARG_VALUE, (kind - IARG_SYSCALL_ARG0).into())
            }
            IARG_INVALID | IARG_LAST.. => {
                fail!("{kind} is not an IARG_TYPE: the list lacks a value or its IARG_END")
            }
            _ => (kind, 0),
        };
        Self { kind, value, written, offset: 0 }
    }
}

pub extern "C" fn IARGLIST_Alloc() -> Box<List> {
    Box::new(List::EMPTY)
}

pub extern "C" fn IARGLIST_Free(_: Option<Box<List>>) {}

pub extern "C" fn cotter_arguments_add(arguments: &mut List, list: &mut VaList) {
    arguments.extend(list, false);
}
