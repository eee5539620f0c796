//! Collecting records in traces, and handling them in batches.

use std::marker::PhantomData;
use std::sync::Mutex;

use crate::ToolRegister;
use crate::engine::{self, lock};

/// What each thread has of one buffer: the addresses of its next record and of its end, or zeros.
#[derive(Clone, Copy)]
struct Cursor {
    next: ToolRegister,
    end: ToolRegister,
}

/// Takes the thread's number and its cursor's values, hands the records over, and frees their memory.
type Drain = dyn Fn(usize, u64, u64) + Send + Sync;

static BUFFERS: Mutex<Vec<(Cursor, &'static Drain)>> = Mutex::new(Vec::new());

/// A buffer of records for each thread. Inlined, [`Self::push`] is a comparison and a few stores.
///
/// Capture it by value, so that a routine knows where the thread's cursor is.
///
/// ```
/// # use cotter::{Buffer, Tool, Trace};
/// struct Blocks(Buffer<u64>);
///
/// impl Tool for Blocks {
///     type State = ();
///
///     fn trace(&'static self, trace: &Trace<Self>) {
///         let buffer = self.0;
///         for block in trace.blocks() {
///             block.anywhere().call(block.address(), move |address| buffer.push(address));
///         }
///     }
/// }
///
/// let tool = Blocks(Buffer::new(1 << 16, |thread, blocks| println!("{thread}: {}", blocks.len())));
/// ```
pub struct Buffer<R> {
    cursor: Cursor,
    capacity: usize,
    drain: &'static Drain,
    record: PhantomData<fn(R)>,
}

impl<R> Clone for Buffer<R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Buffer<R> {}

impl<R: Copy + Send + 'static> Buffer<R> {
    /// `handle` gets a thread's [number](crate::Thread::id) and its records, oldest first, whenever
    /// `capacity` of them have gathered, before it forks, and before
    /// [`Tool::thread_end`](crate::Tool::thread_end).
    ///
    /// # Panics
    /// If `capacity` or the record's size is zero, or if no two [`ToolRegister`]s are left.
    #[track_caller]
    pub fn new(capacity: usize, handle: impl Fn(usize, &[R]) + Send + Sync + 'static) -> Self {
        assert!(capacity * size_of::<R>() > 0, "a buffer must have room for something");
        let claim = || ToolRegister::claim().expect("no register is left for another buffer");
        let cursor = Cursor { next: claim(), end: claim() };
        let drain: &'static Drain = Box::leak(Box::new(move |thread, next: u64, end: u64| {
            if end != 0 {
                let start = end as usize - capacity * size_of::<R>();
                // SAFETY: this is the allocation that `start_afresh` made, filled up to `next`.
                let records = unsafe {
                    Vec::from_raw_parts(
                        start as *mut R,
                        (next as usize - start) / size_of::<R>(),
                        capacity,
                    )
                };
                handle(thread, &records);
            }
        }));
        lock(&BUFFERS).push((cursor, drain));
        Self { cursor, capacity, drain, record: PhantomData }
    }

    /// Adds a record to the calling thread's buffer.
    #[inline(always)]
    pub fn push(self, record: R) {
        let mut next = self.cursor.next.get();
        if next == self.cursor.end.get() {
            next = start_afresh::<R>(self.cursor, self.capacity, self.drain);
        }
        // SAFETY: the cursor is within the thread's allocation, short of its end.
        unsafe { (next as *mut R).write(record) };
        self.cursor.next.set(next + size_of::<R>() as u64);
    }

    /// Hands over the calling thread's records now.
    pub fn flush(self) {
        self.cursor.hand_over(self.drain);
    }
}

impl Cursor {
    fn hand_over(self, drain: &Drain) {
        // The handler may push records of its own.
        while self.end.get() != 0 {
            let (next, end) = (self.next.get(), self.end.get());
            [self.next, self.end].into_iter().for_each(|register| register.set(0));
            drain(crate::thread_id().unwrap_or(usize::MAX), next, end);
        }
    }
}

#[cold]
#[inline(never)]
fn start_afresh<R>(cursor: Cursor, capacity: usize, drain: &Drain) -> u64 {
    cursor.hand_over(drain);
    let memory = Box::leak(Box::<[R]>::new_uninit_slice(capacity)).as_mut_ptr_range();
    cursor.end.set(memory.end as u64);
    memory.start as u64
}

/// Hands over what a thread that is ending or forking has gathered.
pub(crate) fn drain_buffers(thread: &engine::Thread) {
    let slots = &thread.local.slots;
    let buffers = lock(&BUFFERS).clone();
    for (cursor, drain) in buffers {
        let [next, end] =
            [cursor.next, cursor.end].map(|register| slots.tool_registers[register.index()].take());
        drain(slots.thread_id.get() as usize, next, end);
    }
}
