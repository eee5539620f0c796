//! Thread ids, thread data, the tool's own threads, and stopping the program's.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cotter::Gpr::Rsp;
use cotter::{HeldThreads, Registers, StoppedThread, ToolRegister};

use crate::context::{self, Context, Pointer};
use crate::events::Pin;
use crate::ffi::{self, lock};
use crate::insert::MAX_ARGUMENTS;
use crate::locks::{PIN_SemaphoreSet, PIN_SemaphoreTimedWait};
use crate::messages::fail;
use crate::registers::OF_TOOL_COUNT;

pub type Thread = cotter::Thread<Pin>;

pub const THREAD_ID: ToolRegister = ToolRegister::numbered(1);
/// One more than the id, so that a thread that Pin does not know has `INVALID_THREADID`.
const ID_AND_ONE: ToolRegister = ToolRegister::numbered(2);
const STATE: ToolRegister = ToolRegister::numbered(3);
pub const CONTEXT_MODE: ToolRegister = ToolRegister::numbered(4);
/// The result of an If call.
pub const CONDITION: ToolRegister = ToolRegister::numbered(5);
/// Two for an instruction's rewritten addresses.
pub const FIRST_TRANSLATED: usize = 6;
/// Two for the addresses that calls after it are passed.
pub const FIRST_SAVED: usize = 8;
/// The target that calls after a branch are passed, if the tool has moved its operand.
pub const SAVED_TARGET: ToolRegister = ToolRegister::numbered(10);
/// One for each argument that has to be worked out before its call, and one for the result.
pub const FIRST_SCRATCH: usize = 11;
pub const FIRST_OF_TOOL: usize = FIRST_SCRATCH + MAX_ARGUMENTS + 1;

const INVALID_ID: u32 = u32::MAX;
const MAX_THREADS: usize = 8192;
const KEYS: usize = 64;

pub fn claim_registers() {
    let last = ToolRegister::numbered(FIRST_OF_TOOL + OF_TOOL_COUNT - 1);
    assert!(
        std::iter::from_fn(ToolRegister::claim).any(|it| it == last),
        "no tool has claimed any"
    );
}

/// Room for an argument that is passed by its address.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Room(pub [u8; 576]);

/// What each of the program's threads has.
pub struct State {
    thread: usize,
    pub shadow: Option<Box<Context>>,
    pub rooms: Vec<Room>,
    pub parent: u32,
    /// Whether it is in a system call that takes memory away, which is not self-modification.
    pub is_unmapping: bool,
    /// The last file that it has opened as a loader does.
    pub opened: Option<std::path::PathBuf>,
    /// The trace buffers that it started with.
    pub buffers: Vec<u64>,
    pub scattered: crate::insert::scattered::Addresses,
}

impl Default for State {
    fn default() -> Self {
        Self {
            thread: 0,
            shadow: None,
            rooms: vec![Room([0; _]); MAX_ARGUMENTS],
            parent: 0,
            is_unmapping: false,
            opened: None,
            buffers: Vec::new(),
            scattered: Default::default(),
        }
    }
}

impl State {
    pub fn thread<'a>(&self) -> &'a mut Thread {
        // SAFETY: the engine keeps a thread in one place, and only that thread has this state.
        unsafe { &mut *(self.thread as *mut Thread) }
    }

    pub fn is_at(&self, registers: *const cotter::Registers) -> bool {
        std::ptr::eq(&**self.thread(), registers)
    }
}

pub fn state<'a>() -> Option<&'a mut State> {
    // SAFETY: the register is zero, or the address of the calling thread's state.
    unsafe { (STATE.get() as *mut State).as_mut() }
}

pub fn own_state<'a>() -> &'a mut State {
    state().unwrap_or_else(|| fail!("this call works only on one of the program's threads"))
}

/// Ids in use. The first of the program's threads has 0, even if the tool's own come sooner.
static IDS: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());
static UIDS: [AtomicU64; MAX_THREADS] = [const { AtomicU64::new(0) }; _];
/// The kernel's ids of the program's threads, or zero.
static OS_IDS: [AtomicU32; MAX_THREADS] = [const { AtomicU32::new(0) }; _];
static DATA: [[AtomicU64; KEYS]; MAX_THREADS] = [const { [const { AtomicU64::new(0) }; _] }; _];
/// The keys in use, as bits, and their destructors.
static KEYS_IN_USE: AtomicU64 = AtomicU64::new(0);
static DESTRUCTORS: [AtomicU64; KEYS] = [const { AtomicU64::new(0) }; _];
/// A semaphore that lets the tool's threads run.
static HAS_STARTED: AtomicU32 = AtomicU32::new(0);

fn take_id(lowest: u32) -> u32 {
    static NEXT_UID: AtomicU64 = AtomicU64::new(1);
    let mut ids = lock(&IDS);
    // Tools that key a table by id count on fresh ones, for as long as there are any.
    let fresh = (lowest..MAX_THREADS as u32).find(|&id| UIDS[id as usize].load(Relaxed) == 0);
    let id = fresh.into_iter().chain(lowest..MAX_THREADS as u32).find(|&id| ids.insert(id));
    let id = id.unwrap_or_else(|| fail!("there are more than {MAX_THREADS} threads"));
    UIDS[id as usize].store(NEXT_UID.fetch_add(1, Relaxed), Relaxed);
    id
}

pub fn is_alone() -> bool {
    lock(&IDS).len() <= 1
}

pub fn assume_id(id: u32) {
    THREAD_ID.set(id.into());
    ID_AND_ONE.set(u64::from(id) + 1);
}

pub fn start(thread: &mut Thread) {
    assume_id(take_id(0));
    OS_IDS[PIN_ThreadId() as usize].store(thread.os_id(), Relaxed);
    thread.state().thread = std::ptr::from_mut(thread) as usize;
    STATE.set(ffi::address(&raw mut *thread.state()));
    if let Some((context, parent)) = take_spawned(thread) {
        context.apply(thread);
        thread.state().parent = parent;
    }
    let_tool_threads_run();
}

pub fn let_tool_threads_run() {
    PIN_SemaphoreSet(&HAS_STARTED);
}

pub fn has_program_started() -> bool {
    cotter::thread_id().is_some() || HAS_STARTED.load(Acquire) != 0
}

/// Its state is gone, though it may yet run callbacks for the whole process.
pub fn forget_state(thread: &mut StoppedThread) {
    thread.set(STATE, 0);
}

pub fn end(id: u32) {
    for (data, destructor) in DATA[id as usize].iter().zip(&DESTRUCTORS) {
        let (value, destructor) = (data.load(Acquire), destructor.load(Acquire));
        if value != 0 && destructor != 0 {
            ffi::call(destructor, &[value]);
            data.store(0, Release);
        }
    }
    OS_IDS[id as usize].store(0, Relaxed);
    // After a detach, the first thread gets the first id again.
    if crate::events::is_detaching() {
        UIDS[id as usize].store(0, Relaxed);
    }
    lock(&IDS).remove(&id);
}

pub fn os_id(id: u32) -> Option<u32> {
    Some(OS_IDS.get(id as usize)?.load(Relaxed)).filter(|&it| it != 0)
}

pub extern "C" fn PIN_ThreadId() -> u32 {
    (ID_AND_ONE.get() as u32).wrapping_sub(1)
}

pub extern "C" fn PIN_ThreadUid() -> u64 {
    UIDS.get(PIN_ThreadId() as usize).map_or(u64::MAX, |uid| uid.load(Relaxed))
}

pub extern "C" fn PIN_GetTid() -> u32 {
    if crate::attachment::stands_for_first_thread() {
        return std::process::id();
    }
    rustix::thread::gettid().as_raw_pid() as u32
}

pub extern "C" fn PIN_GetParentTid() -> u32 {
    state().map_or(0, |state| state.parent)
}

pub extern "C" fn PIN_IsApplicationThread() -> bool {
    cotter::thread_id().is_some() || cotter::probe::is_on_program_thread()
}

pub extern "C" fn PIN_Sleep(milliseconds: u32) {
    crate::locks::blocking(|| std::thread::sleep(Duration::from_millis(milliseconds.into())));
}

pub extern "C" fn PIN_Yield() {
    crate::locks::blocking(std::thread::yield_now);
}

pub extern "C" fn PIN_CreateThreadDataKey(destructor: u64) -> i32 {
    let taken =
        KEYS_IN_USE.fetch_update(Relaxed, Relaxed, |keys| Some(keys | keys.checked_add(1)?));
    taken.map_or(-1, |before| {
        DESTRUCTORS[before.trailing_ones() as usize].store(destructor, Release);
        before.trailing_ones() as i32
    })
}

fn is_key(key: u32) -> bool {
    key < KEYS as u32 && KEYS_IN_USE.load(Relaxed) >> key & 1 != 0
}

pub extern "C" fn PIN_DeleteThreadDataKey(key: u32) -> bool {
    let exists = is_key(key);
    if exists {
        let set = DATA.iter().map(|data| &data[key as usize]).filter(|it| it.load(Relaxed) != 0);
        set.chain([&DESTRUCTORS[key as usize]]).for_each(|it| it.store(0, Relaxed));
        KEYS_IN_USE.fetch_and(!(1 << key), Release);
    }
    exists
}

#[inline(always)]
fn data(key: u32, id: u32) -> Option<&'static AtomicU64> {
    DATA.get(if id == INVALID_ID { PIN_ThreadId() } else { id } as usize)?.get(key as usize)
}

pub extern "C" fn PIN_SetThreadData(key: u32, value: u64, id: u32) -> bool {
    data(key, id).filter(|_| is_key(key)).map(|place| place.store(value, Release)).is_some()
}

pub extern "C" fn PIN_GetThreadData(key: u32, id: u32) -> u64 {
    data(key, id).map_or(0, |place| place.load(Acquire))
}

/// Of a thread of the tool's: a semaphore for its end, and its exit code.
type Ending = Arc<[AtomicU32; 2]>;

static ENDINGS: Mutex<BTreeMap<u64, Ending>> = Mutex::new(BTreeMap::new());

fn end_internal(code: u32) {
    let ending = lock(&ENDINGS).get(&PIN_ThreadUid()).cloned();
    let ending = ending.unwrap_or_else(|| {
        fail!("PIN_ExitThread cannot end a thread that Pin's API did not start")
    });
    end(PIN_ThreadId());
    ending[1].store(code, Relaxed);
    PIN_SemaphoreSet(&ending[0]);
}

pub extern "C" fn PIN_SpawnInternalThread(
    function: u64,
    argument: u64,
    stack_size: usize,
    uid: Option<&mut u64>,
) -> u32 {
    let id = take_id(1);
    let own_uid = UIDS[id as usize].load(Relaxed);
    uid.into_iter().for_each(|place| *place = own_uid);
    lock(&ENDINGS).insert(own_uid, Ending::default());
    // The system's C library needs more stack than Pin's.
    let thread = std::thread::Builder::new().stack_size(stack_size.max(2 << 20)).spawn(move || {
        assume_id(id);
        PIN_SemaphoreTimedWait(&HAS_STARTED, u32::MAX);
        ffi::call(function, &[argument]);
        end_internal(0);
    });
    thread.map_or(INVALID_ID, |_| id)
}

/// The contexts of threads that the tool has spawned and that are yet to start, with their parents.
static SPAWNED: Mutex<Vec<(Context, u32)>> = Mutex::new(Vec::new());

fn take_spawned(registers: &Registers) -> Option<(Context, u32)> {
    let place = |it: &Registers| (it.rip(), it[Rsp]);
    let mut all = lock(&SPAWNED);
    let index = all.iter().position(|it| place(&it.0.registers) == place(registers))?;
    Some(all.remove(index))
}

pub extern "C" fn PIN_SpawnApplicationThread(context: Pointer) -> bool {
    let (context, parent) = (context.copy().made_valid(), own_state().thread());
    let registers = context.registers.clone();
    lock(&SPAWNED).push((context, parent.os_id()));
    parent.spawn(registers.clone()).inspect_err(|_| _ = take_spawned(&registers)).is_ok()
}

pub extern "C" fn PIN_ExitThread(code: u32) -> ! {
    if PIN_IsApplicationThread() {
        context::leave_routine("PIN_ExitThread", |thread| thread.exit(code as u8));
    }
    end_internal(code);
    loop {
        // SAFETY: it ends this thread and leaves its stack alone, as unwinding Rust's frames would not.
        unsafe { libc::syscall(libc::SYS_exit, 0) };
    }
}

pub extern "C" fn PIN_WaitForThreadTermination(
    uid: &u64,
    milliseconds: u32,
    code: Option<&mut u32>,
) -> bool {
    let ending = lock(&ENDINGS).get(uid).cloned().filter(|_| *uid != PIN_ThreadUid());
    let ended = ending.filter(|ending| PIN_SemaphoreTimedWait(&ending[0], milliseconds));
    ended.map(|ending| code.map(|code| *code = ending[1].load(Relaxed))).is_some()
}

/// The threads that this one has stopped, with their ids and contexts.
type Stopped = (Option<HeldThreads>, Vec<(u32, Context)>);

thread_local! {
    static STOPPED: ManuallyDrop<RefCell<Option<Stopped>>> = const { ManuallyDrop::new(RefCell::new(None)) };
}

fn with_stopped<R>(work: impl FnOnce(&mut [(u32, Context)]) -> R) -> R {
    STOPPED.with(|stopped| work(stopped.borrow_mut().as_mut().map_or(&mut [], |it| &mut it.1)))
}

fn contexts_of(threads: &[&mut StoppedThread]) -> Vec<(u32, Context)> {
    threads.iter().map(|it| (it.get(THREAD_ID) as u32, Context::of_stopped(it))).collect()
}

/// Shows `work` the threads that GDB has stopped, and gives it the first one's id and context.
pub fn with_debugged<R>(threads: &mut [&mut StoppedThread], work: impl FnOnce(u64, u64) -> R) -> R {
    let mut contexts = contexts_of(threads);
    let (id, context) = (contexts[0].0.into(), contexts[0].1.address());
    STOPPED.with(|stopped| stopped.replace(Some((None, contexts))));
    let result = work(id, context);
    let contexts = STOPPED.with(|stopped| stopped.take()).into_iter().flat_map(|it| it.1);
    threads.iter_mut().zip(contexts).for_each(|(thread, it)| it.1.apply_to_stopped(thread));
    result
}

pub extern "C" fn PIN_StopApplicationThreads(_: u32) -> bool {
    let Ok(held) = cotter::hold_threads() else { return false };
    let contexts = contexts_of(&held);
    STOPPED.with(|stopped| stopped.replace(Some((Some(held), contexts))));
    true
}

pub extern "C" fn PIN_ResumeApplicationThreads(_: u32) {
    let own = STOPPED.with(|stopped| stopped.borrow_mut().take_if(|it| it.0.is_some()));
    if let Some((Some(mut held), contexts)) = own {
        held.iter_mut()
            .zip(contexts)
            .for_each(|(thread, (_, context))| context.apply_to_stopped(thread));
    }
}

pub extern "C" fn PIN_GetStoppedThreadCount() -> u32 {
    with_stopped(|all| all.len() as u32)
}

pub extern "C" fn PIN_GetStoppedThreadId(index: u32) -> u32 {
    with_stopped(|all| all.get(index as usize).map_or(INVALID_ID, |it| it.0))
}

pub extern "C" fn PIN_GetStoppedThreadWriteableContext(id: u32) -> u64 {
    with_stopped(|all| all.iter_mut().find(|it| it.0 == id).map_or(0, |it| it.1.address()))
}
