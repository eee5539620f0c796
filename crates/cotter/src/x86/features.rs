//! What the processor and the kernel offer.

use std::arch::x86_64::{__cpuid_count, CpuidResult};
use std::sync::LazyLock;

use cotter_x86::Vendor;

/// The kernel lets programs read and write the FS and GS bases.
const HWCAP2_FSGSBASE: u64 = 1 << 1;

pub static VENDOR: LazyLock<Vendor> = LazyLock::new(|| match &cpuid(0, 0)[1].to_le_bytes() {
    b"Auth" | b"Hygo" => Vendor::Amd,
    _ => Vendor::Intel,
});

/// EAX, EBX, ECX and EDX.
pub fn cpuid(leaf: u32, subleaf: u32) -> [u32; 4] {
    let CpuidResult { eax, ebx, ecx, edx } = __cpuid_count(leaf, subleaf);
    [eax, ebx, ecx, edx]
}

/// The first thing that the engine needs and this machine lacks.
pub fn missing() -> Option<&'static str> {
    // SAFETY: getauxval has no preconditions.
    let kernel_features = unsafe { libc::getauxval(libc::AT_HWCAP2) };
    if kernel_features & HWCAP2_FSGSBASE == 0 {
        Some("the FSGSBASE instructions, and Linux 5.9 or later to enable them")
    } else if cpuid(1, 0)[2] & (1 << 20 | 1 << 27) != 1 << 20 | 1 << 27 {
        Some("a processor with SSE4.2 and XSAVE")
    } else {
        None
    }
}

/// Whether the processor accepts `address` at all.
pub fn is_canonical(address: u64) -> bool {
    static BITS: LazyLock<u32> = LazyLock::new(|| {
        // Only a kernel that uses five-level paging grants so high a hint.
        let probe = crate::linux::mapping::Mapping::near(1 << 48, 1);
        if probe.is_ok_and(|probe| probe.start() >= 1 << 47) { 57 } else { 48 }
    });
    let fits = |bits: u32| matches!(address as i64 >> (bits - 1), 0 | -1);
    fits(48) || fits(*BITS)
}
