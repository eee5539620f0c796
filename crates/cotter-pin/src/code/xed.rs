//! XED, which is loaded when it is first needed, and which the tool then shares.

use std::cell::{OnceCell, UnsafeCell};
use std::ffi::CStr;
use std::sync::LazyLock;

use crate::callbacks::Event;
use crate::constants::*;
use crate::loader::Library;
use crate::messages::fail;
use crate::registers::{self, Reg};
use crate::{ffi, ia32};

static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    let file = crate::kit::files().find(|(name, _)| name.ends_with("/libxed.so"));
    let library = Library::from_bytes("libxed.so", file.expect("the kit has it").1);
    ffi::call(library.symbol("xed_tables_init").expect("XED has it"), &[]);
    library
});

pub fn load() {
    LazyLock::force(&LIBRARY);
}

/// xed-sys compiles the headers' inline functions under longer names.
pub fn function(name: &str) -> u64 {
    let found = LIBRARY.symbol(name).or_else(|| LIBRARY.symbol(&format!("{name}_xed_sys_inline")));
    found.unwrap_or_else(|| fail!("XED has no {name}"))
}

/// Calls a function of XED's. Only as many bits of the result count as its type has.
macro_rules! xed {
    ($name:ident $(, $argument:expr)*) => {{
        static FUNCTION: std::sync::LazyLock<u64> = std::sync::LazyLock::new(|| $crate::code::xed::function(stringify!($name)));
        $crate::ffi::call(*FUNCTION, &[$(u64::from($argument)),*])
    }};
}
pub(super) use xed;

/// One of XED's names for its enumerators.
pub fn text(address: u64) -> &'static str {
    // SAFETY: they are constant strings.
    unsafe { CStr::from_ptr(address as *const _) }.to_str().unwrap_or_default()
}

/// Pin's register for each of XED's.
static REGISTERS: LazyLock<Vec<Reg>> = LazyLock::new(|| {
    let convert = |reg: u32| match text(xed!(xed_reg_enum_t2str, reg)) {
        "STACKPUSH" | "STACKPOP" => Some(if ia32::is_target() { REG_ESP } else { REG_RSP }),
        "FSBASE" => Some(REG_SEG_FS_BASE),
        "GSBASE" => Some(REG_SEG_GS_BASE),
        name @ ("CS" | "DS" | "ES" | "SS" | "FS" | "GS") => {
            registers::named(&format!("SEG_{name}"))
        }
        name if name.starts_with("X87") => Some(REG_X87),
        name => registers::named(&name.replace("MMX", "MM").replace(['(', ')'], "")),
    };
    (0..xed!(xed_reg_enum_t_last) as u32).map(|reg| convert(reg).unwrap_or(REG_INVALID_)).collect()
});

pub fn to_pin(reg: u64) -> Reg {
    cotter_register_from_xed(reg as u32)
}

pub extern "C" fn cotter_register_from_xed(reg: u32) -> Reg {
    REGISTERS.get(reg as usize).copied().unwrap_or(REG_INVALID_)
}

pub extern "C" fn INS_XedExactMapFromPinReg(reg: Reg) -> u32 {
    REGISTERS.iter().position(|&it| it == reg).unwrap_or(0) as u32
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Other,
    Memory,
    Address,
    Immediate,
    Displacement,
}

#[derive(Clone, Copy, Default)]
pub struct Operand {
    pub kind: Kind,
    pub name: u32,
    pub bits: u32,
    pub is_read: bool,
    pub is_written: bool,
    pub is_implicit: bool,
    pub reg: Reg,
    pub base: Reg,
    pub index: Reg,
    pub segment: Reg,
    pub scale: u32,
    /// The immediate or the displacement.
    pub value: u64,
}

#[derive(Default)]
pub struct Decoded {
    /// Room for a `xed_decoded_inst_t`, which the tool may write to.
    raw: UnsafeCell<[u64; 32]>,
    operands: OnceCell<Vec<Operand>>,
    registers: OnceCell<[Vec<Reg>; 2]>,
}

impl Decoded {
    /// It keeps pointing at `bytes`.
    pub fn new(bytes: &[u8]) -> Box<Self> {
        // `XED_MACHINE_MODE_LEGACY_32` or `LONG_64`, and the bytes of an address.
        let [mode, width]: [u32; 2] = if ia32::is_target() { [4, 4] } else { [1, 8] };
        let this = Box::<Self>::default();
        xed!(xed_decoded_inst_set_mode, this.address(), mode, width);
        xed!(xed3_operand_set_cet, this.address(), true);
        Event::XedDecode.announce(&[this.address()]);
        if xed!(xed_decode, this.address(), ffi::address(bytes.as_ptr()), bytes.len() as u64) as u32
            != 0
        {
            fail!("XED cannot decode the instruction {bytes:02x?}");
        }
        this
    }

    pub fn address(&self) -> u64 {
        ffi::address(self.raw.get())
    }

    pub fn operands(&self) -> &[Operand] {
        self.operands.get_or_init(|| {
            (0..xed!(xed_decoded_inst_noperands, self.address()) as u32)
                .map(|index| self.operand(index))
                .collect()
        })
    }

    fn operand(&self, index: u32) -> Operand {
        const EXPLICIT: u32 = 1;
        let this = self.address();
        let template = xed!(xed_inst_operand, xed!(xed_decoded_inst_inst, this), index);
        let name = xed!(xed_operand_name, template) as u32;
        let action = xed!(xed_decoded_inst_operand_action, this, index) as u32;
        let plain = Operand {
            name,
            bits: xed!(xed_decoded_inst_operand_length_bits, this, index) as u32,
            is_read: xed!(xed_operand_action_read, action) as u32 != 0,
            is_written: xed!(xed_operand_action_written, action) as u32 != 0,
            is_implicit: xed!(xed_operand_operand_visibility, template) as u32 != EXPLICIT,
            ..Operand::default()
        };
        let address = |kind, number: u32| Operand {
            kind,
            base: to_pin(xed!(xed_decoded_inst_get_base_reg, this, number)),
            index: to_pin(xed!(xed_decoded_inst_get_index_reg, this, number)),
            segment: to_pin(xed!(xed_decoded_inst_get_seg_reg, this, number)),
            scale: (xed!(xed_decoded_inst_get_scale, this, number) as u32).max(1),
            value: xed!(xed_decoded_inst_get_memory_displacement, this, number),
            ..plain
        };
        let immediate = |value| Operand { kind: Kind::Immediate, value, ..plain };
        match text(xed!(xed_operand_enum_t2str, name)) {
            "MEM0" => address(Kind::Memory, 0),
            "MEM1" => address(Kind::Memory, 1),
            "AGEN" => address(Kind::Address, 0),
            "IMM0"
                if xed!(xed_decoded_inst_get_immediate_is_signed, this) as u32 != 0
                    && plain.bits < 64 =>
            {
                immediate(xed!(xed_decoded_inst_get_signed_immediate, this) as i32 as u64)
            }
            "IMM0" => immediate(xed!(xed_decoded_inst_get_unsigned_immediate, this)),
            "IMM1" => immediate(xed!(xed_decoded_inst_get_second_immediate, this) & 0xff),
            "RELBR" | "PTR" | "ABSBR" => Operand { kind: Kind::Displacement, ..plain },
            _ => Operand { reg: to_pin(xed!(xed_decoded_inst_get_reg, this, name)), ..plain },
        }
    }

    /// How many elements an operand has, and their size in bytes.
    pub fn elements(&self, index: u32) -> (u32, u32) {
        let bits = xed!(xed_decoded_inst_operand_element_size_bits, self.address(), index) as u32;
        (xed!(xed_decoded_inst_operand_elements, self.address(), index) as u32, bits / 8)
    }

    /// Those that it reads, and those that it writes.
    pub fn registers(&self) -> &[Vec<Reg>; 2] {
        self.registers.get_or_init(|| {
            let mut all = [Vec::new(), Vec::new()];
            for it in self.operands() {
                let base = [(REG_SEG_FS, REG_SEG_FS_BASE), (REG_SEG_GS, REG_SEG_GS_BASE)]
                    .iter()
                    .find(|pair| pair.0 == it.segment)
                    .map_or(REG_INVALID_, |pair| pair.1);
                let reads =
                    [it.base, it.index, base, if it.is_read { it.reg } else { REG_INVALID_ }];
                for (list, reg) in reads
                    .map(|reg| (0, reg))
                    .into_iter()
                    .chain(it.is_written.then_some((1, it.reg)))
                {
                    if reg != REG_INVALID_ && !all[list].contains(&reg) {
                        all[list].push(reg);
                    }
                }
            }
            all
        })
    }
}
