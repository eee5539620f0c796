//! The registers as GDB has them: one list gives their description, their order and their values.

use std::fmt::Write;
use std::sync::LazyLock;

use cotter_x86::Gpr::{self, *};
use cotter_x86::SegmentRegister::{self, *};

use crate::Registers;
use crate::x86::{features, is_32_bit, vector};

const IN_GDB_ORDER: [Gpr; 16] =
    [Rax, Rbx, Rcx, Rdx, Rsi, Rdi, Rbp, Rsp, R8, R9, R10, R11, R12, R13, R14, R15];
const IN_GDB_ORDER_32: [Gpr; 8] = [Rax, Rcx, Rdx, Rbx, Rsp, Rbp, Rsi, Rdi];
const FLAGS: [(&str, u8); 11] = [
    ("CF", 0),
    ("PF", 2),
    ("AF", 4),
    ("ZF", 6),
    ("SF", 7),
    ("TF", 8),
    ("IF", 9),
    ("DF", 10),
    ("OF", 11),
    ("AC", 18),
    ("ID", 21),
];
/// The views of an XMM register that GDB's users know: a name, and the type and number of the lanes.
const LANES: [(&str, &str, u8); 6] = [
    ("v4_float", "ieee_single", 4),
    ("v2_double", "ieee_double", 2),
    ("v16_int8", "int8", 16),
    ("v8_int16", "int16", 8),
    ("v4_int32", "int32", 4),
    ("v2_int64", "int64", 2),
];

#[derive(Clone, Copy)]
enum Place {
    Gpr(Gpr),
    Rip,
    Flags,
    Constant(u64),
    Selector(SegmentRegister),
    /// An offset in the FXSAVE image, and how many bytes the value has there.
    X87(usize, usize),
    Tags,
    /// A register's number, and an offset in it.
    Vector(usize, usize),
    Mask(usize),
    Mxcsr,
    FsBase,
    GsBase,
}

struct Register {
    feature: &'static str,
    name: String,
    size: usize,
    kind: &'static str,
    place: Place,
}

static ALL: LazyLock<Vec<Register>> = LazyLock::new(|| {
    let mut all = Vec::new();
    let mut add = |feature, name: &str, size, kind, place| {
        all.push(Register { feature, name: name.to_lowercase(), size, kind, place })
    };
    let (gprs, letter, word, integer): (&[Gpr], _, _, _) = match is_32_bit() {
        true => (&IN_GDB_ORDER_32, 'e', 4, "int32"),
        false => (&IN_GDB_ORDER, 'r', 8, "int64"),
    };
    // As many vector registers as these need no AVX-512.
    let count = gprs.len();
    for &gpr in gprs {
        let kind = if matches!(gpr, Rbp | Rsp) { "data_ptr" } else { integer };
        add("core", &format!("{letter}{}", &format!("{gpr:?}")[1..]), word, kind, Place::Gpr(gpr));
    }
    add("core", &format!("{letter}ip"), word, "code_ptr", Place::Rip);
    add("core", "eflags", 4, "flags", Place::Flags);
    for (segment, value) in [(Cs, 0x33), (Ss, 0x2b), (Ds, 0), (Es, 0), (Fs, 0), (Gs, 0)] {
        let place = if is_32_bit() { Place::Selector(segment) } else { Place::Constant(value) };
        add("core", &format!("{segment:?}"), 4, "int32", place);
    }
    (0..8)
        .for_each(|n| add("core", &format!("st{n}"), 10, "i387_ext", Place::X87(32 + 16 * n, 10)));
    for (name, place) in [
        ("fctrl", Place::X87(0, 2)),
        ("fstat", Place::X87(2, 2)),
        ("ftag", Place::Tags),
        ("fiseg", Place::X87(12, 4)),
        ("fioff", Place::X87(8, 4)),
        ("foseg", Place::X87(20, 4)),
        ("fooff", Place::X87(16, 4)),
        ("fop", Place::X87(6, 2)),
    ] {
        add("core", name, 4, "int32", place);
    }
    (0..count).for_each(|n| add("sse", &format!("xmm{n}"), 16, "vec128", Place::Vector(n, 0)));
    add("sse", "mxcsr", 4, "int32", Place::Mxcsr);
    add("linux", &format!("orig_{letter}ax"), word, integer, Place::Constant(u64::MAX));
    // GDB has no room for these on i386 Linux.
    if !is_32_bit() {
        add("segments", "fs_base", 8, "int64", Place::FsBase);
        add("segments", "gs_base", 8, "int64", Place::GsBase);
    }
    if vector::enabled_components() & vector::YMM_UPPERS != 0 {
        (0..count)
            .for_each(|n| add("avx", &format!("ymm{n}h"), 16, "uint128", Place::Vector(n, 16)));
    }
    if vector::enabled_components() & vector::ZMM_UPPERS != 0 {
        let total = if is_32_bit() { count } else { 32 };
        (count..total)
            .for_each(|n| add("avx512", &format!("xmm{n}"), 16, "vec128", Place::Vector(n, 0)));
        (count..total)
            .for_each(|n| add("avx512", &format!("ymm{n}h"), 16, "uint128", Place::Vector(n, 16)));
        (0..8).for_each(|n| add("avx512", &format!("k{n}"), 8, "uint64", Place::Mask(n)));
        (0..total)
            .for_each(|n| add("avx512", &format!("zmm{n}h"), 32, "halves", Place::Vector(n, 32)));
    }
    all
});

pub static DESCRIPTION: LazyLock<String> = LazyLock::new(|| {
    let flags =
        FLAGS.map(|(name, bit)| format!(r#"<field name="{name}" start="{bit}" end="{bit}"/>"#));
    let vectors = LANES.map(|(name, kind, count)| {
        format!(r#"<vector id="{name}" type="{kind}" count="{count}"/>"#)
    });
    let views = LANES.map(|(name, ..)| format!(r#"<field name="{name}" type="{name}"/>"#));
    // Each feature needs its own types.
    let types = format!(
        r#"<flags id="flags" size="4">{}</flags><vector id="halves" type="uint128" count="2"/>{}<union id="vec128">{}<field name="uint128" type="uint128"/></union>"#,
        flags.concat(),
        vectors.concat(),
        views.concat()
    );
    let architecture = if is_32_bit() { "i386" } else { "i386:x86-64" };
    let mut text = format!(
        r#"<target version="1.0"><architecture>{architecture}</architecture><osabi>GNU/Linux</osabi>"#
    );
    for group in ALL.chunk_by(|a, b| a.feature == b.feature) {
        let _ = write!(text, r#"<feature name="org.gnu.gdb.i386.{}">{types}"#, group[0].feature);
        for Register { name, size, kind, .. } in group {
            let _ = write!(text, r#"<reg name="{name}" bitsize="{}" type="{kind}"/>"#, 8 * size);
        }
        text += "</feature>";
    }
    text + "</target>"
});

/// The image has one bit for each x87 register, where GDB wants two that say what is in it.
fn full_tags(image: &[u8]) -> u64 {
    let top = usize::from(image[3] >> 3 & 7);
    let tag = |number: usize| {
        let value = &image[32 + 16 * ((number + 8 - top) % 8)..][..10];
        let exponent = u16::from_le_bytes([value[8], value[9]]) & 0x7fff;
        match exponent {
            _ if image[4] >> number & 1 == 0 => 3,
            0 if value[..8] == [0; 8] => 1,
            0 | 0x7fff => 2,
            _ => 2 * u64::from(value[7] < 0x80),
        }
    };
    (0..8).map(|number| tag(number) << (2 * number)).sum()
}

impl Register {
    fn read(&self, from: &Registers) -> Vec<u8> {
        let word = |value: u64| value.to_le_bytes().to_vec();
        let mut bytes = match self.place {
            Place::Gpr(gpr) => word(from[gpr]),
            Place::Rip => word(from.rip()),
            Place::Flags => word(from.flags()),
            Place::Constant(value) => word(value),
            Place::Selector(segment) => word(from.selector(segment).into()),
            Place::X87(offset, size) => from.x87()[offset..][..size].to_vec(),
            Place::Tags => word(full_tags(&from.x87())),
            Place::Vector(number, offset) => from.vector(number)[offset..].to_vec(),
            Place::Mask(number) => word(from.mask(number)),
            Place::Mxcsr => word(from.mxcsr().into()),
            Place::FsBase => word(from.fs_base()),
            Place::GsBase => word(from.gs_base()),
        };
        bytes.resize(self.size, 0);
        bytes
    }

    fn write(&self, to: &mut Registers, bytes: &[u8]) {
        let word = bytes.iter().take(8).rfold(0, |word, &byte| word << 8 | u64::from(byte));
        let mut image = to.x87();
        match self.place {
            Place::Gpr(gpr) => to[gpr] = word,
            Place::Rip => to.set_rip(word),
            Place::Flags => to.set_flags(word),
            Place::X87(offset, size) => {
                image[offset..][..size].copy_from_slice(&bytes[..size]);
                to.set_x87(&image);
            }
            Place::Tags => {
                image[4] =
                    (0..8).map(|number| u8::from(word >> (2 * number) & 3 != 3) << number).sum();
                to.set_x87(&image);
            }
            Place::Vector(number, offset) => {
                let whole = [&to.vector(number)[..offset], bytes].concat();
                to.set_vector(number, &whole);
            }
            Place::Mask(number) => to.set_mask(number, word),
            Place::Mxcsr => to.set_mxcsr(word as u32),
            Place::FsBase if features::is_canonical(word) => to.fs_base = word,
            Place::GsBase if features::is_canonical(word) => to.gs_base = word,
            Place::Constant(_) | Place::Selector(_) | Place::FsBase | Place::GsBase => {}
        }
    }
}

/// All registers, in the order of the description.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Values(Vec<u8>);

impl Values {
    pub fn of(registers: &Registers) -> Self {
        Self(ALL.iter().flat_map(|register| register.read(registers)).collect())
    }

    /// Writes only what has changed, since a register that has been written counts as in use.
    pub fn apply(&self, registers: &mut Registers) {
        let mut rest = &self.0[..];
        for register in ALL.iter() {
            let Some(bytes) = rest.split_off(..register.size) else { return };
            if register.read(registers) != bytes {
                register.write(registers, bytes);
            }
        }
    }
}

impl gdbstub::arch::Registers for Values {
    type ProgramCounter = u64;

    fn pc(&self) -> u64 {
        match is_32_bit() {
            true => bytemuck::pod_read_unaligned::<u32>(&self.0[4 * IN_GDB_ORDER_32.len()..][..4])
                .into(),
            false => bytemuck::pod_read_unaligned(&self.0[8 * IN_GDB_ORDER.len()..][..8]),
        }
    }

    fn gdb_serialize(&self, mut write_byte: impl FnMut(Option<u8>)) {
        self.0.iter().for_each(|&byte| write_byte(Some(byte)));
    }

    fn gdb_deserialize(&mut self, bytes: &[u8]) -> Result<(), ()> {
        self.0 = bytes.to_vec();
        Ok(())
    }
}

pub enum X86 {}

impl gdbstub::arch::Arch for X86 {
    type Usize = u64;
    type Registers = Values;
    type BreakpointKind = usize;
    type RegId = ();

    fn target_description_xml() -> Option<&'static str> {
        Some(&DESCRIPTION)
    }
}
