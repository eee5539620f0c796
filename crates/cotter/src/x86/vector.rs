//! The x87, SSE and AVX registers, in a context.
//!
//! Plain moves save and restore them in a seventh of the time that XSAVE takes. Only the x87 unit
//! needs that instruction, and only in a program that uses it.

use std::arch::{asm, global_asm};
use std::mem::offset_of;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};

use super::features::cpuid;

// XSAVE's components.
pub(super) const X87: u32 = 1;
pub const YMM_UPPERS: u32 = 1 << 2;
pub const ZMM_UPPERS: u32 = 1 << 6;
const PROTECTION_KEYS: u32 = 1 << 9;

/// The x87 part of an FXSAVE image.
pub const X87_BYTES: usize = 160;
const X87_ADDRESS: usize = 8;
pub(super) const HEADER: usize = 512;
/// Where a state has the header of its XSAVE image. Saving counts on the zeros there.
pub(super) const STATE_HEADER: usize = offset_of!(VectorState, x87) + HEADER;
pub(super) const DEFAULT_MXCSR: u32 = 0x1f80;
pub(super) const DEFAULT_X87_CONTROL: u16 = 0x37f;

pub(super) static ENABLED_COMPONENTS: AtomicU32 = AtomicU32::new(0);
/// The argument with which `xgetbv` tells the components in use, or else those enabled.
static USE_QUERY: AtomicU32 = AtomicU32::new(0);
/// The protection keys that a program, and each signal handler, starts with.
static INITIAL_KEYS: AtomicU32 = AtomicU32::new(0);
static INITIAL: VectorState = VectorState::initial();

global_asm!(
    r#"
    .macro cotter_move_vectors move, kind, stores, numbers:vararg
        .irp n, \numbers
            .if \stores
                \move [rdi + 64 * \n], \kind\()\n
            .else
                \move \kind\()\n, [rdi + 64 * \n]
            .endif
        .endr
    .endm
    .macro cotter_move_low move, kind, stores
        cotter_move_vectors \move, \kind, \stores, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    .endm
    .macro cotter_move_high stores
        cotter_move_vectors vmovaps, zmm, \stores, 16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
        .irp n, 0,1,2,3,4,5,6,7
            .if \stores
                kmovq [rdi + {masks} + 8 * \n], k\n
            .else
                kmovq k\n, [rdi + {masks} + 8 * \n]
            .endif
        .endr
    .endm

    // Both take the state in rdi, and change rax, rcx, rdx and the flags.
    .irp name, cotter_save_vectors, cotter_restore_vectors
        .globl \name
        .hidden \name
    .endr
    .p2align 4
cotter_save_vectors:
    stmxcsr [rdi + {mxcsr}]
    mov ecx, [rip + {use_query}]
    xgetbv
    mov [rdi + {in_use}], eax
    mov ecx, [rip + {enabled}]
    test cl, {zmm_uppers}
    jz 1f
    cotter_move_low vmovaps, zmm, 1
    cotter_move_high 1
    vzeroupper
    jmp 3f
1:  test cl, {ymm_uppers}
    jz 2f
    cotter_move_low vmovaps, ymm, 1
    vzeroupper
    jmp 3f
2:  cotter_move_low movaps, xmm, 1
3:  mov ecx, [rdi + {mxcsr}]
    and ecx, 0xffc0
    cmp ecx, {default_mxcsr}
    je 4f
    ldmxcsr [rip + {initial} + {mxcsr}]
4:  and eax, 1
    jz 5f
    xor edx, edx
    xsave64 [rdi + {x87}]
    fnstenv [rdi + {environment}]
    xrstor64 [rip + {initial} + {x87}]
5:  ret

    .p2align 4
cotter_restore_vectors:
    ldmxcsr [rdi + {mxcsr}]
    lea rcx, [rdi + {x87}]
    test byte ptr [rdi + {in_use}], 1
    jnz 1f
    // The host has used the x87 unit, if its status has changed.
    fnstsw ax
    test ax, ax
    jz 2f
    lea rcx, [rip + {initial} + {x87}]
1:  mov eax, 1
    xor edx, edx
    xrstor64 [rcx]
    // A waiting exception keeps the last instruction's address in the image. Otherwise AMD drops it.
    cmp qword ptr [rcx + {x87_address}], 0
    jne 2f
    test byte ptr [rdi + {in_use}], 1
    jz 2f
    cmp dword ptr [rdi + {environment} + 12], 0
    je 2f
    fldenv [rdi + {environment}]
2:  mov ecx, [rip + {enabled}]
    mov eax, [rdi + {in_use}]
    and eax, ecx
    test cl, {zmm_uppers}
    jz 3f
    cotter_move_high 0
    test al, {zmm_uppers}
    jz 3f
    cotter_move_low vmovaps, zmm, 0
    ret
    // Writing upper halves that the guest had left clean would slow its SSE code.
3:  test cl, {ymm_uppers}
    jz 4f
    vzeroupper
    test al, {ymm_uppers}
    jz 4f
    cotter_move_low vmovaps, ymm, 0
    ret
4:  cotter_move_low movaps, xmm, 0
    ret
    "#,
    masks = const offset_of!(VectorState, masks),
    x87 = const offset_of!(VectorState, x87),
    x87_address = const X87_ADDRESS,
    environment = const offset_of!(VectorState, environment),
    mxcsr = const offset_of!(VectorState, mxcsr),
    in_use = const offset_of!(VectorState, in_use),
    ymm_uppers = const YMM_UPPERS,
    zmm_uppers = const ZMM_UPPERS,
    default_mxcsr = const DEFAULT_MXCSR,
    enabled = sym ENABLED_COMPONENTS,
    use_query = sym USE_QUERY,
    initial = sym INITIAL,
);

pub fn enabled_components() -> u32 {
    let low;
    // SAFETY: the engine has checked for XSAVE.
    unsafe { asm!("xgetbv", in("ecx") 0, out("eax") low, out("edx") _, options(nomem, nostack)) };
    low
}

pub fn initialize() {
    ENABLED_COMPONENTS.store(enabled_components(), Relaxed);
    USE_QUERY.store(cpuid(0xd, 1)[0] >> 2 & 1, Relaxed);
    INITIAL_KEYS.store(swap_protection_keys(None), Relaxed);
}

/// Returns PKRU and sets it to `new`, on a machine that has it.
fn swap_protection_keys(new: Option<u32>) -> u32 {
    let mut old = 0;
    if ENABLED_COMPONENTS.load(Relaxed) & PROTECTION_KEYS != 0 {
        // SAFETY: the kernel has enabled protection keys, and the host's memory has the default one.
        unsafe {
            asm!("rdpkru", in("ecx") 0, out("eax") old, out("edx") _, options(nomem, nostack));
            asm!("wrpkru", in("eax") new.unwrap_or(old), in("ecx") 0, in("edx") 0, options(nostack));
        }
    }
    old
}

pub(super) fn reset_protection_keys() {
    swap_protection_keys(Some(INITIAL_KEYS.load(Relaxed)));
}

/// Lets `read` see memory that protection keys hide, such as execute-only code.
pub fn with_all_keys<T>(read: impl FnOnce() -> T) -> T {
    let keys = swap_protection_keys(Some(0));
    let result = read();
    swap_protection_keys(Some(keys));
    result
}

/// All that host code can change. Protection keys and AMX tiles stay in the processor.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct VectorState {
    pub registers: [[u8; 64]; 32],
    pub masks: [u64; 8],
    /// An XSAVE image of the x87 unit alone.
    x87: [u8; HEADER + 64],
    pub mxcsr: u32,
    /// The components that may differ from their initial state.
    in_use: u32,
    /// What `fnstenv` stored beside the image, or zeros once the image has been changed.
    environment: [u32; 7],
    padding: [u8; 28],
}

impl VectorState {
    pub const fn initial() -> Self {
        Self {
            registers: [[0; 64]; 32],
            masks: [0; 8],
            x87: [0; _],
            mxcsr: DEFAULT_MXCSR,
            in_use: 0,
            environment: [0; _],
            padding: [0; _],
        }
    }

    fn has_x87(&self) -> bool {
        self.in_use & u32::from(self.x87[HEADER]) & X87 != 0
    }

    /// The address of the last x87 instruction.
    pub fn x87_address(&mut self) -> Option<&mut u64> {
        self.has_x87().then(|| bytemuck::from_bytes_mut(&mut self.x87[X87_ADDRESS..][..8]))
    }

    pub fn x87(&self) -> [u8; X87_BYTES] {
        let mut image = [0; X87_BYTES];
        match self.has_x87() {
            true => image.copy_from_slice(&self.x87[..X87_BYTES]),
            false => image[..2].copy_from_slice(&DEFAULT_X87_CONTROL.to_le_bytes()),
        }
        image
    }

    pub fn set_x87(&mut self, image: &[u8; X87_BYTES]) {
        self.x87[..X87_BYTES].copy_from_slice(image);
        self.x87[HEADER] = X87 as u8;
        self.environment = [0; _];
        self.in_use |= X87;
    }

    /// Sets the low bytes of a register.
    pub fn set_register(&mut self, number: usize, bytes: &[u8]) {
        self.registers[number][..bytes.len()].copy_from_slice(bytes);
        self.in_use |= [(16, YMM_UPPERS), (32, ZMM_UPPERS)]
            .iter()
            .filter(|it| bytes.len() > it.0)
            .map(|it| it.1)
            .sum::<u32>();
    }
}
