//! The code that a thread is showing the tool: a trace, and an open routine.

pub mod facts;
pub mod fetching;
pub mod kinds;
pub mod operands;
pub mod xed;

use std::cell::{Cell, OnceCell, RefCell};
use std::mem::ManuallyDrop;
use std::ops::{Deref, Range};
use std::rc::Rc;

use cotter::{Listing, MemoryOperand};

use crate::callbacks::{self, Event};
use crate::events::Pin;
use crate::images::{Handle, routines, within};
use crate::insert::{self, Request};
use crate::messages::fail;

pub type Instruction = cotter::Instruction<'static, Pin>;
type Trace = cotter::Trace<'static, Pin>;

/// The handle of a routine's first instruction. A trace's has 1.
const FIRST_OF_ROUTINE: Handle = 1 << 16;

pub struct Entry {
    instruction: Instruction,
    /// The handles of its block or routine.
    neighbours: Range<Handle>,
    memory: OnceCell<Vec<MemoryOperand>>,
    xed: OnceCell<Box<xed::Decoded>>,
    /// The tool registers that stand in for the addresses of its memory operands.
    pub rewritten: [Cell<Option<cotter::ToolRegister>>; 2],
}

/// The lifetimes in it are a fiction: it is dropped before what it borrows.
#[derive(Default)]
pub struct Code {
    /// A tool that looks only at blocks never needs them.
    entries: OnceCell<Vec<Entry>>,
    handles: Range<Handle>,
    blocks: Vec<(cotter::Block<'static, Pin>, Range<Handle>)>,
    /// They wait until the tool has finished, since a later one can change what an earlier one means.
    requests: RefCell<Vec<(Handle, Request)>>,
    routine: Option<(Handle, Rc<Listing<Pin>>)>,
}

type Slot = ManuallyDrop<RefCell<Option<Rc<Code>>>>;

thread_local! {
    static TRACE: Slot = const { ManuallyDrop::new(RefCell::new(None)) };
    static ROUTINE: Slot = const { ManuallyDrop::new(RefCell::new(None)) };
}

impl Code {
    pub fn handles(&self) -> Range<Handle> {
        self.handles.clone()
    }

    fn entries(&self) -> &[Entry] {
        self.entries.get_or_init(|| {
            let mut all = Vec::with_capacity(self.handles.len());
            for (block, handles) in &self.blocks {
                all.extend(block.instructions().map(|it| Entry::new(it, handles.clone())));
            }
            all
        })
    }

    pub fn entry(&self, handle: Handle) -> &Entry {
        &self.entries()[(handle - self.handles.start) as usize]
    }

    pub fn listing(&self) -> Option<&Listing<Pin>> {
        self.routine.as_ref().map(|it| &*it.1)
    }
}

/// An `INS` that is known to be valid.
pub struct Ins(Rc<Code>, Handle);

pub fn ins(handle: Handle) -> Ins {
    let code =
        if handle < FIRST_OF_ROUTINE { &TRACE } else { &ROUTINE }.with(|it| it.borrow().clone());
    match code.filter(|code| code.handles().contains(&handle)) {
        Some(code) => Ins(code, handle),
        None => fail!(
            "an INS is invalid, or is used after its callback has returned or its RTN has been closed"
        ),
    }
}

impl Ins {
    pub fn request(&self, request: Request) {
        self.0.requests.borrow_mut().push((self.1, request));
    }
}

impl Deref for Ins {
    type Target = Entry;

    fn deref(&self) -> &Entry {
        self.0.entry(self.1)
    }
}

impl Deref for Entry {
    type Target = Instruction;

    fn deref(&self) -> &Instruction {
        &self.instruction
    }
}

impl Entry {
    pub fn new(instruction: Instruction, neighbours: Range<Handle>) -> Self {
        let (memory, xed, rewritten) = Default::default();
        Self { instruction, neighbours, memory, xed, rewritten }
    }

    /// Its memory operands, in XED's order.
    pub fn accesses(&self) -> &[MemoryOperand] {
        self.memory.get_or_init(|| {
            let mut all = self.memory_operands();
            if self.lists_write_first(all.len()) {
                all.reverse();
            }
            all
        })
    }

    /// Cotter's memory operand for one of [`Self::accesses`].
    pub fn operand(&self, index: u32) -> cotter::Operand<'static, Pin> {
        self.access(index);
        let count = self.accesses().len();
        let index = if self.lists_write_first(count) { 1 - index } else { index };
        self.instruction.memory().nth(index as usize).expect("it has as many")
    }

    fn lists_write_first(&self, count: usize) -> bool {
        count == 2 && ["movs", "pop"].iter().any(|it| self.mnemonic().to_string().starts_with(it))
    }

    pub fn access(&self, index: u32) -> &MemoryOperand {
        self.accesses()
            .get(index as usize)
            .unwrap_or_else(|| fail!("`{}` has no memory operand {index}", self.instruction))
    }

    pub fn xed(&self) -> &xed::Decoded {
        self.xed.get_or_init(|| xed::Decoded::new(self.bytes()))
    }
}

pub fn instrument(trace: &cotter::Trace<Pin>) {
    if !Event::Trace.is_wanted() && !Event::Instruction.is_wanted() {
        return;
    }
    // SAFETY: nothing that comes of it is kept beyond this function.
    let trace = unsafe { &*std::ptr::from_ref(trace).cast::<Trace>() };
    let mut next = 1;
    let with_handles = |block: cotter::Block<'static, Pin>| {
        let first = next;
        next += block.instructions().len() as Handle;
        (block, first..next)
    };
    let blocks = trace.blocks().map(with_handles).collect();
    let code = Rc::new(Code { blocks, handles: 1..next, ..Code::default() });
    TRACE.with(|slot| slot.replace(Some(code.clone())));
    Event::Trace.during(|| {
        if Event::XedDecode.is_wanted() {
            code.entries().iter().for_each(|entry| _ = entry.xed());
        }
        for callback in callbacks::all().iter() {
            match callback.event {
                Event::Trace => _ = callback.call(&[crate::ffi::address(trace)]),
                Event::Instruction => code.handles().for_each(|it| _ = callback.call(&[it.into()])),
                _ => {}
            }
        }
        close_routine();
    });
    if !code.requests.borrow().is_empty() {
        trace.split_repeats();
    }

    insert::carry_out(&code, code.requests.take());
    TRACE.with(|slot| slot.take());
}

/// A routine is decoded when its instructions are first needed.
pub fn open_routine(routine: Handle) -> Rc<Code> {
    let open = ROUTINE.with(|slot| slot.borrow().clone());
    if let Some(code) = open.filter(|code| code.routine.as_ref().is_some_and(|it| it.0 == routine))
    {
        return code;
    }
    close_routine();
    let listing = Rc::new(routines::listing(routine));
    // SAFETY: the code keeps the listing, and drops it last.
    let instructions = unsafe { &*Rc::as_ptr(&listing) }.instructions();
    let handles = FIRST_OF_ROUTINE..FIRST_OF_ROUTINE + instructions.len() as Handle;
    let entries = instructions.map(|it| Entry::new(it, handles.clone())).collect::<Vec<_>>().into();
    let code = Code { entries, handles, routine: Some((routine, listing)), ..Code::default() };
    ROUTINE.with(|slot| slot.borrow_mut().insert(Rc::new(code)).clone())
}

pub fn close_routine() {
    if let Some(code) = ROUTINE.with(|slot| slot.take()) {
        insert::carry_out(&code, code.requests.take());
    }
}

pub fn block(handle: Handle) -> (cotter::Block<'static, Pin>, Range<Handle>) {
    let found = TRACE
        .with(|slot| slot.borrow().as_ref()?.blocks.get(handle.checked_sub(1)? as usize).cloned());
    found.unwrap_or_else(|| fail!("a BBL is invalid, or is used after its callback has returned"))
}

pub extern "C" fn RTN_Open(routine: Handle) {
    routines::RTN_Address(routine);
}

pub extern "C" fn RTN_Close(_: Handle) {
    close_routine();
}

pub extern "C" fn RTN_InsHead(routine: Handle) -> Handle {
    open_routine(routine).handles().next().unwrap_or(0)
}

pub extern "C" fn RTN_InsHeadOnly(routine: Handle) -> Handle {
    RTN_InsHead(routine)
}

pub extern "C" fn RTN_InsTail(routine: Handle) -> Handle {
    open_routine(routine).handles().next_back().unwrap_or(0)
}

pub extern "C" fn RTN_NumIns(routine: Handle) -> u32 {
    routines::listing(routine).instructions().len() as u32
}

pub extern "C" fn TRACE_BblHead(_: &Trace) -> Handle {
    1
}

pub extern "C" fn TRACE_BblTail(trace: &Trace) -> Handle {
    TRACE_NumBbl(trace)
}

pub extern "C" fn TRACE_NumBbl(trace: &Trace) -> u32 {
    trace.blocks().len() as u32
}

pub extern "C" fn TRACE_NumIns(trace: &Trace) -> u32 {
    trace.instructions().len() as u32
}

pub extern "C" fn TRACE_Address(trace: &Trace) -> u64 {
    trace.address()
}

pub extern "C" fn TRACE_Size(trace: &Trace) -> usize {
    trace.range().count()
}

pub extern "C" fn TRACE_Version(trace: &Trace) -> u64 {
    insert::versions::of_tool(trace.version())
}

pub extern "C" fn BBL_Next(handle: Handle) -> Handle {
    let count = TRACE.with(|slot| slot.borrow().as_ref().map_or(0, |code| code.blocks.len()));
    within(1..count as Handle + 1, handle + 1)
}

pub extern "C" fn BBL_Prev(handle: Handle) -> Handle {
    handle.saturating_sub(1)
}

pub extern "C" fn BBL_Address(handle: Handle) -> u64 {
    block(handle).0.address()
}

pub extern "C" fn BBL_Size(handle: Handle) -> usize {
    block(handle).0.range().count()
}

pub extern "C" fn BBL_NumIns(handle: Handle) -> u32 {
    block(handle).1.len() as u32
}

pub extern "C" fn BBL_InsHead(handle: Handle) -> Handle {
    block(handle).1.start
}

pub extern "C" fn BBL_InsTail(handle: Handle) -> Handle {
    block(handle).1.end - 1
}

pub extern "C" fn INS_Next(handle: Handle) -> Handle {
    within(ins(handle).neighbours.clone(), handle + 1)
}

pub extern "C" fn INS_Prev(handle: Handle) -> Handle {
    within(ins(handle).neighbours.clone(), handle - 1)
}
