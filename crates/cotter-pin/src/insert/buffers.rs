//! Trace buffers. Each thread's cursor and end are in the buffer's two tool registers.

use std::collections::BTreeMap;
use std::sync::Mutex;

use cotter::raw::{Call, Word};
use cotter::{Registers, ToolRegister, arg};

use super::arguments::{Arguments, word};
use super::list::{List, name};
use super::{Insertion, Step, Target};
use crate::code::ins;
use crate::constants::*;
use crate::context::{Context, PIN_GetContextReg, Pointer};
use crate::ffi::{self, VaList, lock};
use crate::images::Handle;
use crate::messages::fail;
use crate::registers::{REG_Size, of_tool};
use crate::threads::{State, THREAD_ID};

const PAGE: u64 = 4096;

#[derive(Clone, Copy)]
struct Buffer {
    id: u32,
    record_size: u64,
    size: u64,
    function: u64,
    value: u64,
}

static BUFFERS: Mutex<Vec<Buffer>> = Mutex::new(Vec::new());
/// By address.
static MEMORY: Mutex<BTreeMap<u64, Vec<u128>>> = Mutex::new(BTreeMap::new());

fn buffer(id: u32) -> Buffer {
    let found = lock(&BUFFERS).get(id.wrapping_sub(1) as usize).copied();
    found.unwrap_or_else(|| fail!("{id} is not the id of a trace buffer"))
}

impl Buffer {
    fn regs(self) -> [u32; 2] {
        [REG_BUF_BASE0, REG_BUF_END0].map(|first| first + self.id - 1)
    }

    fn registers(self) -> [ToolRegister; 2] {
        self.regs().map(|reg| of_tool(reg).expect("it is a buffer's"))
    }

    fn continue_in(self, memory: u64) {
        let [cursor, end] = self.registers();
        cursor.set(memory);
        end.set(memory + self.size);
    }

    /// Returns the memory to go on with.
    fn hand_over(self, thread: u64, context: &mut Context) -> u64 {
        let [cursor, end] =
            self.regs().map(|reg| bytemuck::pod_read_unaligned::<u64>(&context.read(reg)[..8]));
        let Some(start) = end.checked_sub(self.size) else { return PIN_AllocateBuffer(self.id) };
        let count = (cursor - start) / self.record_size;
        ffi::call(
            self.function,
            &[self.id.into(), thread, context.address(), start, count, self.value],
        )
    }
}

#[cold]
#[inline(never)]
fn make_room(id: u32, registers: &Registers) {
    buffer(id).continue_in(buffer(id).hand_over(THREAD_ID.get(), &mut Context::new(registers)));
}

pub fn start(state: &mut State) {
    for buffer in lock(&BUFFERS).clone() {
        let memory = allocate(buffer.size);
        state.buffers.push(memory);
        buffer.continue_in(memory);
    }
}

pub fn drain(thread: u64, context: &mut Context) {
    let all = lock(&BUFFERS).clone();
    for buffer in all {
        let next = buffer.hand_over(thread, context);
        context.write(buffer.regs()[0], &next.to_le_bytes());
    }
}

extern "C" fn store<const SIZE: usize>(record: *mut u8, offset: usize, value: u64) {
    ffi::write_bytes(record.wrapping_add(offset), &value.to_le_bytes()[..SIZE]);
}

pub(super) fn fill(id: u32, arguments: Arguments) -> Vec<Step> {
    let (record_size, [cursor, end], list) =
        (buffer(id).record_size, buffer(id).registers(), arguments.list);
    let check = move |registers: &Registers| {
        if cursor.get() + record_size > end.get() {
            make_room(id, registers);
        }
    };
    let mut steps: Vec<Step> = vec![Box::new(move |site| site.call(arg::Registers, check))];
    steps.extend(arguments.before);
    for (item, &value) in list.items.iter().zip(&arguments.words) {
        let size = match item.kind {
            IARG_BOOL
            | IARG_BRANCH_TAKEN
            | IARG_EXECUTING
            | IARG_FIRST_REP_ITERATION
            | IARG_MEMORYOP_MASKED_ON => 1,
            IARG_UINT32
            | IARG_THREAD_ID
            | IARG_MEMORYREAD_SIZE
            | IARG_MEMORYWRITE_SIZE
            | IARG_MEMORYOP_SIZE => 4,
            IARG_REG_VALUE => REG_Size(item.value as u32),
            _ => 8,
        };
        if u64::from(item.offset) + u64::from(size) > record_size {
            list.refuse(format_args!(
                "{} at offset {} does not fit in the record",
                name(item.kind),
                item.offset
            ));
        }
        let function = [store::<1>, store::<2>, store::<4>, store::<8>][size.ilog2() as usize];
        let words: [Word; 3] = [word(cursor), word(item.offset), value];
        // SAFETY: the first step has made room for the record.
        let call = unsafe { Call::new(function as *const (), &words) };
        steps.push(Box::new(move |site| site.call_raw(call, None)));
    }
    steps.push(Box::new(move |site| site.call_into(cursor, cursor, move |at| at + record_size)));
    steps
}

pub extern "C" fn cotter_insert_fill(
    handle: Handle,
    point: u32,
    role: u32,
    is_predicated: bool,
    id: u32,
    list: &mut VaList,
) {
    Insertion {
        point,
        role,
        is_predicated,
        target: Target::Buffer(id),
        list: List::read(list, true),
    }
    .request_at(&ins(handle));
}

pub extern "C" fn PIN_DefineTraceBuffer(
    record_size: u64,
    pages: u32,
    function: u64,
    value: u64,
) -> u32 {
    let (mut all, size) = (lock(&BUFFERS), u64::from(pages) * PAGE);
    let id = all.len() as u32 + 1;
    if !(1..=size).contains(&record_size) || id > REG_BUF_END0 - REG_BUF_BASE0 {
        return 0;
    }
    all.push(Buffer { id, record_size, size, function, value });
    id
}

fn allocate(size: u64) -> u64 {
    let mut memory = vec![0; size as usize / size_of::<u128>()];
    let start = ffi::address(memory.as_mut_ptr());
    lock(&MEMORY).insert(start, memory);
    start
}

pub extern "C" fn PIN_AllocateBuffer(id: u32) -> u64 {
    allocate(buffer(id).size)
}

pub extern "C" fn PIN_DeallocateBuffer(_: u32, memory: u64) {
    lock(&MEMORY).remove(&memory);
}

pub extern "C" fn PIN_GetBufferPointer(context: Pointer, id: u32) -> u64 {
    PIN_GetContextReg(context, buffer(id).regs()[0])
}
