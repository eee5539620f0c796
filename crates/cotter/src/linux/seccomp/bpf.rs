//! Classic BPF, as far as seccomp allows it.

use bytemuck::{Pod, Zeroable};
use libc::*;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::linux::memory;

const BPF_A: u32 = 0x10;
const BPF_TAX: u32 = 0;
const BPF_TXA: u32 = 0x80;

/// The kernel's `struct seccomp_data`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Input {
    pub number: u32,
    pub architecture: u32,
    pub next_instruction: u64,
    pub arguments: [u64; 6],
}

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
struct Instruction {
    code: u16,
    if_true: u8,
    if_false: u8,
    constant: u32,
}

#[derive(Clone, Copy)]
enum Place {
    Accumulator,
    Index,
    Memory(usize),
}

#[derive(Clone, Copy)]
enum Value {
    Constant(u32),
    Input(usize),
    In(Place),
}

enum Operation {
    Move(Place, Value),
    /// `None` is a division by zero.
    Compute(fn(u32, u32) -> Option<u32>, Value),
    /// With how far to skip if the test holds, and if not.
    Skip(fn(u32, u32) -> bool, Value, [usize; 2]),
    Return(Value),
}

impl Instruction {
    fn decode(self) -> Option<Operation> {
        use {Operation::*, Place::*, Value::*};
        let (code, k) = (u32::from(self.code), self.constant);
        let memory = (k < BPF_MEMWORDS as u32).then_some(Memory(k as usize));
        let operand = if code & BPF_X == 0 { Constant(k) } else { In(Index) };
        let branch = |test| Skip(test, operand, [self.if_true.into(), self.if_false.into()]);
        let is_constant = code & BPF_X == 0;
        Some(match (code & 7, code & !7) {
            (BPF_LD, BPF_ABS) if k % 4 == 0 && (k as usize) < size_of::<self::Input>() => {
                Move(Accumulator, Value::Input(k as usize / 4))
            }
            (class @ (BPF_LD | BPF_LDX), mode) => {
                let value = match mode {
                    BPF_IMM => Constant(k),
                    BPF_LEN => Constant(size_of::<self::Input>() as u32),
                    BPF_MEM => In(memory?),
                    _ => return None,
                };
                Move(if class == BPF_LD { Accumulator } else { Index }, value)
            }
            (BPF_ST, 0) => Move(memory?, In(Accumulator)),
            (BPF_STX, 0) => Move(memory?, In(Index)),
            (BPF_MISC, BPF_TAX) => Move(Index, In(Accumulator)),
            (BPF_MISC, BPF_TXA) => Move(Accumulator, In(Index)),
            (BPF_RET, BPF_K) => Return(Constant(k)),
            (BPF_RET, BPF_A) => Return(In(Accumulator)),
            (BPF_ALU, BPF_NEG) => Compute(|a, _| Some(a.wrapping_neg()), operand),
            (BPF_ALU, operation) => Compute(
                match operation & !BPF_X {
                    BPF_ADD => |a, b| Some(a.wrapping_add(b)),
                    BPF_SUB => |a, b| Some(a.wrapping_sub(b)),
                    BPF_MUL => |a, b| Some(a.wrapping_mul(b)),
                    BPF_DIV if !is_constant || k != 0 => u32::checked_div,
                    BPF_AND => |a, b| Some(a & b),
                    BPF_OR => |a, b| Some(a | b),
                    BPF_XOR => |a, b| Some(a ^ b),
                    BPF_LSH if !is_constant || k < 32 => |a, b| Some(a.wrapping_shl(b)),
                    BPF_RSH if !is_constant || k < 32 => |a, b| Some(a.wrapping_shr(b)),
                    _ => return None,
                },
                operand,
            ),
            (BPF_JMP, BPF_JA) => Skip(|_, _| true, operand, [k as usize; 2]),
            (BPF_JMP, test) => match test & !BPF_X {
                BPF_JEQ => branch(|a, b| a == b),
                BPF_JGT => branch(|a, b| a > b),
                BPF_JGE => branch(|a, b| a >= b),
                BPF_JSET => branch(|a, b| a & b != 0),
                _ => return None,
            },
            _ => return None,
        })
    }
}

/// A program that passed the kernel's checks.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter(Vec<Instruction>);

impl Filter {
    /// Reads the `struct sock_fprog` at `address`.
    pub fn read(address: u64, pointer_size: usize) -> Result<Self, Errno> {
        let length = usize::from(memory::read::<u16>(address)?);
        let start = memory::read_number(address + pointer_size as u64, pointer_size)?;
        if !(1..=BPF_MAXINSNS as usize).contains(&length) || start == 0 {
            return Err(Errno::INVAL);
        }
        let mut filter = Self(vec![Instruction::zeroed(); length]);
        memory::read_bytes(start, bytemuck::cast_slice_mut(&mut filter.0))?;
        filter.check().map(|()| filter).ok_or(Errno::INVAL)
    }

    /// Every path must end in a return, and read only the memory that it has written.
    fn check(&self) -> Option<()> {
        let mut written = vec![u16::MAX; self.len()];
        written[0] = 0;
        for (index, instruction) in self.0.iter().enumerate() {
            let (mut known, mut skips) = (written[index], &[0][..]);
            let operation = instruction.decode()?;
            match &operation {
                Operation::Move(_, Value::In(Place::Memory(word))) if known >> word & 1 == 0 => {
                    return None;
                }
                Operation::Move(Place::Memory(word), _) => known |= 1 << word,
                Operation::Skip(_, _, both) => skips = both,
                Operation::Return(_) => skips = &[],
                _ => {}
            }
            for skip in skips {
                *written.get_mut(index + 1 + skip)? &= known;
            }
        }
        Some(())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn address(&self) -> u64 {
        self.0.as_ptr() as u64
    }

    pub fn run(&self, input: &Input) -> u32 {
        let input: [u32; 16] = bytemuck::cast(*input);
        let mut state = [0; 2 + BPF_MEMWORDS as usize];
        let slot = |place| match place {
            Place::Accumulator => 0,
            Place::Index => 1,
            Place::Memory(word) => 2 + word,
        };
        let mut next = 0;
        loop {
            let get = |value| match value {
                Value::Constant(constant) => constant,
                Value::Input(word) => input[word],
                Value::In(place) => state[slot(place)],
            };
            match self.0[next].decode().expect("it was checked") {
                Operation::Move(place, value) => state[slot(place)] = get(value),
                Operation::Compute(compute, value) => match compute(state[0], get(value)) {
                    Some(result) => state[0] = result,
                    None => return 0,
                },
                Operation::Skip(test, value, skips) => {
                    next += skips[usize::from(!test(state[0], get(value)))]
                }
                Operation::Return(value) => return get(value),
            }
            next += 1;
        }
    }
}
