//! The arguments that describe the elements of vector operands.

use bytemuck::{Pod, Zeroable};
use cotter::raw::Word;
use cotter::{MemoryKind, arg};

use super::arguments::{Arguments, keep};
use super::list::Item;
use crate::code::xed::Kind;
use crate::constants::*;

/// `PIN_MEM_ACCESS_INFO`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Access {
    address: u64,
    kind: u32,
    size: u32,
    is_active: u64,
}

/// `IMULTI_ELEMENT_OPERAND`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Elements {
    addresses: [u64; 64],
    mask: u64,
    count: u32,
    size: u32,
    access: u32,
    is_memory: u32,
}

impl Arguments<'_> {
    /// `PIN_MULTI_MEM_ACCESS_INFO`.
    pub(super) fn all_accesses(&mut self) -> Word {
        let (instruction, index) = (***self.entry, self.words.len());
        let describe = move |registers: &cotter::Registers| {
            let mut all = Vec::new();
            for operand in instruction.memory_operands() {
                let mut elements = registers.elements(&instruction, &operand);
                if operand.kind() != MemoryKind::Scattered {
                    let size = elements.iter().map(|it| it.size).sum();
                    let is_active = elements.iter().any(|it| it.is_active);
                    elements = vec![cotter::Element {
                        address: registers.evaluate(operand.address()),
                        size,
                        is_active,
                    }];
                }
                let kinds =
                    [(operand.is_read(), PIN_MEMOP_LOAD), (operand.is_written(), PIN_MEMOP_STORE)];
                for (_, kind) in kinds.into_iter().filter(|it| it.0) {
                    all.extend(elements.iter().map(|it| Access {
                        address: it.address,
                        kind,
                        size: it.size as u32,
                        is_active: it.is_active.into(),
                    }));
                }
            }
            keep(index, &[&all.len().to_le_bytes(), bytemuck::cast_slice(&all)].concat())
        };
        self.prepared(move |site, register| site.call_into(register, arg::Registers, describe))
    }

    pub(super) fn elements_of_operand(&mut self, item: &Item) -> Word {
        let (xed, index) = (self.entry.xed(), self.words.len());
        let operand = *xed
            .operands()
            .get(item.value as usize)
            .unwrap_or_else(|| self.refuse(item, "is for an operand that the instruction lacks"));
        let (count, size) = xed.elements(item.value as u32);
        let access = match (operand.is_read, operand.is_written) {
            (true, true) => PIN_OP_ELEMENT_ACCESS_READWRITE,
            (_, true) => PIN_OP_ELEMENT_ACCESS_WRITE,
            _ => PIN_OP_ELEMENT_ACCESS_READ,
        };
        let shape = move |count, mask, is_memory| Elements {
            addresses: [0; _],
            mask,
            count,
            size,
            access,
            is_memory,
        };
        if operand.kind != Kind::Memory {
            let mask = xed
                .operands()
                .iter()
                .skip(1)
                .map(|it| it.reg)
                .find(|reg| (REG_K1..=REG_K7).contains(reg));
            return self.prepared(move |site, register| {
                site.call_into(register, arg::Registers, move |all| {
                    let mask = mask
                        .filter(|_| operand.is_written)
                        .map_or(u64::MAX, |reg| all.mask((reg - REG_K0) as usize));
                    keep(index, bytemuck::bytes_of(&shape(count, mask, 0)))
                })
            });
        }
        let is_scattered = self.entry.access(0).kind() == MemoryKind::Scattered;
        self.of_elements(0, move |parts| {
            let mut all = shape(if is_scattered { parts.len() as u32 } else { count }, 0, 1);
            for number in 0..all.count.min(64) as usize {
                let at = if is_scattered {
                    parts[number].address
                } else {
                    parts[0].address + number as u64 * u64::from(size)
                };
                let part = if is_scattered {
                    parts.get(number)
                } else {
                    parts.iter().rfind(|it| it.address <= at)
                };
                all.addresses[number] = at;
                all.mask |= u64::from(part.is_some_and(|it| it.is_active)) << number;
            }
            keep(index, bytemuck::bytes_of(&all))
        })
    }
}
