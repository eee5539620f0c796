//! Strings, argument lists and function pointers from and for C++.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::sync::atomic::AtomicUsize;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The bytes as far as the first zero.
pub fn c_string(text: impl AsRef<[u8]>) -> CString {
    let bytes = text.as_ref().split(|&byte| byte == 0).next().unwrap_or_default();
    CString::new(bytes).expect("it has no zero")
}

/// A `const char*`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(*const c_char);

// SAFETY: the characters are only read.
unsafe impl Send for Text {}
// SAFETY: as above.
unsafe impl Sync for Text {}

// It has no destructor, since the tool's own destructors may still need it.
thread_local!(static LAST_TEXT: std::mem::ManuallyDrop<RefCell<Option<CString>>> = Default::default());

impl Text {
    pub const NULL: Self = Self(std::ptr::null());

    /// It lasts until the thread makes the next one, which is enough for the header to copy it.
    pub fn temporary(text: impl AsRef<[u8]>) -> Self {
        Self(LAST_TEXT.with(|last| last.borrow_mut().insert(c_string(text)).as_ptr()))
    }

    /// Frees the thread's temporary one.
    pub fn release() {
        LAST_TEXT.with(|last| last.take());
    }

    /// What a function of the tool's has returned.
    pub fn at(address: u64) -> Option<Self> {
        (address != 0).then_some(Self(address as *const c_char))
    }

    pub fn lasting(text: impl AsRef<[u8]>) -> Self {
        Self(c_string(text).into_raw())
    }

    pub fn get<'a>(self) -> &'a CStr {
        // SAFETY: it is the tool's string, which lasts for the call, or one of those above.
        if self.0.is_null() { c"" } else { unsafe { CStr::from_ptr(self.0) } }
    }

    pub fn string(self) -> String {
        self.get().to_string_lossy().into_owned()
    }
}

/// A C array of strings, for a tool.
pub fn leak_strings<T: AsRef<[u8]>>(strings: impl IntoIterator<Item = T>) -> *const Text {
    strings.into_iter().map(Text::lasting).chain([Text::NULL]).collect::<Vec<_>>().leak().as_ptr()
}

/// The strings of a C array that a tool has passed.
pub fn strings<'a>(count: i32, array: *const Text) -> impl Iterator<Item = &'a CStr> {
    // SAFETY: the tool says how many there are.
    (0..count as usize).map(move |index| unsafe { *array.add(index) }.get())
}

/// `COTTER_NAME`.
#[repr(C)]
pub struct Name {
    pub text: Text,
    copy: AtomicUsize,
}

impl Name {
    pub fn new(text: impl AsRef<[u8]>) -> &'static Self {
        Box::leak(Box::new(Self { text: Text::lasting(text), copy: AtomicUsize::new(0) }))
    }
}

/// What a `va_list` points to, by the System V convention.
#[repr(C)]
pub struct VaList {
    integer_offset: u32,
    float_offset: u32,
    stack: *const u64,
    registers: *const u64,
}

impl VaList {
    /// The next argument, which must be a pointer or a 64-bit integer.
    pub fn word(&mut self) -> u64 {
        let place = if self.integer_offset < 48 {
            self.integer_offset += 8;
            self.registers.wrapping_byte_add(self.integer_offset as usize - 8)
        } else {
            self.stack = self.stack.wrapping_add(1);
            self.stack.wrapping_sub(1)
        };
        // SAFETY: the tool's list goes on until its end mark.
        unsafe { *place }
    }

    pub fn int(&mut self) -> u32 {
        self.word() as u32
    }

    /// The next argument, which the manual says is a pointer to a `T`.
    pub fn object<'a, T>(&mut self) -> Option<&'a T> {
        // SAFETY: the tool's object lasts for the call.
        unsafe { (self.word() as *const T).as_ref() }
    }

    pub fn text(&mut self) -> Text {
        Text(self.word() as *const c_char)
    }
}

/// Calls a function of the tool's whose parameters, up to seven, are all integers or pointers.
pub fn call(function: u64, arguments: &[u64]) -> u64 {
    type Function = extern "C" fn(u64, u64, u64, u64, u64, u64, u64) -> u64;
    let [a, b, c, d, e, f, g] =
        std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: the tool gave it for this purpose, and the convention ignores spare registers.
    unsafe { std::mem::transmute::<u64, Function>(function)(a, b, c, d, e, f, g) }
}

pub fn address<T>(value: *const T) -> u64 {
    value as u64
}

/// Writes to memory that the tool has passed for `bytes`.
pub fn write_bytes(to: *mut u8, bytes: &[u8]) {
    // SAFETY: the tool provides the room that the manual asks for.
    unsafe { to.copy_from(bytes.as_ptr(), bytes.len()) }
}

/// Memory that the tool has passed, for the length of the call.
pub fn bytes_at<'a>(from: *const u8, length: usize) -> &'a [u8] {
    // SAFETY: the tool provides as much as the manual asks for.
    unsafe { std::slice::from_raw_parts(from, length) }
}
