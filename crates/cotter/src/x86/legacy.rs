//! The work of the instructions that only 32-bit code has.

use cotter_x86::Gpr::{self, Rax, Rbp, Rcx, Rsp};
use cotter_x86::SegmentRegister::Cs;
use cotter_x86::{Legacy, Sink, Source};

use super::emulate::{read, write};
use super::{Registers, flag};
use crate::linux::signal::Fault;

type Faulting<T = ()> = Result<T, Box<Fault>>;

fn wrapped(address: u64) -> u64 {
    address as u32 as u64
}

fn signed(value: u64, size: usize) -> i64 {
    (value << (64 - 8 * size)) as i64 >> (64 - 8 * size)
}

/// One instruction on its way. It changes registers only once it can no longer fault.
pub(super) struct Execution<'a> {
    pub context: &'a mut Registers,
    /// Where it reads and where it writes, if the tool has moved its operands.
    pub redirected: [Option<u64>; 2],
    /// Where the guest goes on.
    pub next: u64,
}

impl Execution<'_> {
    fn load(&self, address: u64, offset: usize, size: usize) -> Faulting<u64> {
        let moved = self.redirected[0].map(|start| start.wrapping_add(offset as u64));
        read(moved.unwrap_or(wrapped(address + offset as u64)), size)
    }

    fn store(&self, address: u64, offset: usize, size: usize, value: u64) -> Faulting {
        let moved = self.redirected[1].map(|start| start.wrapping_add(offset as u64));
        write(moved.unwrap_or(wrapped(address + offset as u64)), size, value)
    }

    /// The first of so many words on the stack.
    pub fn top<const N: usize>(&self, size: usize) -> Faulting<[u64; N]> {
        let mut words = [0; N];
        for (index, word) in words.iter_mut().enumerate() {
            *word = self.load(self.context[Rsp], index * size, size)?;
        }
        Ok(words)
    }

    /// Writes words below the stack pointer, the first highest, and returns the pointer's new value.
    fn write_below(&self, size: usize, words: &[u64]) -> Faulting<u64> {
        let bottom = wrapped(self.context[Rsp].wrapping_sub((size * words.len()) as u64));
        for (index, &word) in words.iter().rev().enumerate().rev() {
            self.store(bottom, index * size, size, word)?;
        }
        Ok(bottom)
    }

    fn push(&mut self, size: usize, words: &[u64]) -> Faulting {
        self.context[Rsp] = self.write_below(size, words)?;
        Ok(())
    }

    pub fn release(&mut self, bytes: usize) {
        self.context[Rsp] = wrapped(self.context[Rsp] + bytes as u64);
    }

    fn set(&mut self, register: Gpr, size: usize, value: u64) {
        let mask = u64::MAX >> (64 - 8 * size);
        self.context[register] = self.context[register] & !mask | value & mask;
    }

    fn selector(&self, source: Source) -> Faulting<u16> {
        Ok(match source {
            Source::Value(value) => value,
            Source::Memory(address) => self.load(address, 0, 2)?,
        } as u16)
    }

    fn store_selector(&mut self, to: Sink, selector: u16) -> Faulting {
        match to {
            Sink::Register(register, size) => self.set(register, size, selector.into()),
            Sink::Memory(address) => self.store(address, 0, 2, selector.into())?,
            Sink::Stack(size) => self.push(size, &[selector.into()])?,
        }
        Ok(())
    }

    /// The offset and the selector at `pointer`.
    pub fn far_pointer(&self, pointer: u64, size: usize) -> Faulting<(u64, u16)> {
        Ok((self.load(pointer, 0, size)?, self.load(pointer, size, 2)? as u16))
    }

    /// A call has the size of the words that it pushes.
    pub fn far_branch(&mut self, (offset, selector): (u64, u16), call: Option<usize>) -> Faulting {
        let way_back = [self.context.selectors[Cs as usize].into(), self.next];
        let stack = call.map(|size| self.write_below(size, &way_back)).transpose()?;
        self.context.load_segment(Cs, selector)?;
        (self.next, self.context[Rsp]) = (offset, stack.unwrap_or(self.context[Rsp]));
        Ok(())
    }

    pub fn load_flags(&mut self, flags: u64, size: usize) {
        let changed = flag::POPPED & u64::MAX >> (64 - 8 * size);
        self.context.flags = self.context.flags & !changed | flags & changed;
    }

    fn enter(&mut self, size: usize, frame: u16, level: u8) -> Faulting {
        let (outer, own) =
            (self.context[Rbp], wrapped(self.context[Rsp].wrapping_sub(size as u64)));
        let mut words = vec![outer];
        for depth in 1..usize::from(level) {
            words.push(read(wrapped(outer.wrapping_sub((depth * size) as u64)), size)?);
        }
        words.extend((level > 0).then_some(own));
        self.context[Rsp] = wrapped(self.write_below(size, &words)?.wrapping_sub(frame.into()));
        self.set(Rbp, size, own);
        Ok(())
    }

    /// Returns a trap that follows the instruction.
    pub fn run(&mut self, work: Legacy) -> Faulting<Option<Fault>> {
        let flags = self.context.flags;
        match work {
            Legacy::LoadSegment { segment, selector, popped } => {
                self.context.load_segment(segment, self.selector(selector)?)?;
                self.release(popped);
            }
            Legacy::LoadPointer { segment, to, size, pointer } => {
                let (offset, selector) = self.far_pointer(pointer, size)?;
                self.context.load_segment(segment, selector)?;
                self.set(to, size, offset);
            }
            Legacy::StoreSegment { segment, to } => {
                self.store_selector(to, self.context.selectors[segment as usize])?
            }
            Legacy::FarBranch { selector, offset, size, is_call } => {
                self.far_branch((offset, selector), is_call.then_some(size))?
            }
            Legacy::PushAll { size } => {
                let registers = self.context.gprs;
                self.push(size, &registers[..8])?
            }
            Legacy::PopAll { size } => {
                let words = self.top::<8>(size)?.into_iter().rev();
                let restored = Gpr::ALL.into_iter().zip(words).filter(|it| it.0 != Rsp);
                restored.for_each(|(register, word)| self.set(register, size, word));
                self.release(8 * size);
            }
            Legacy::PushFlags => self.push(4, &[flags & !flag::RESUME])?,
            Legacy::PopFlags => {
                self.load_flags(self.top::<1>(4)?[0], 4);
                self.release(4);
            }
            Legacy::Enter { size, frame, level } => self.enter(size, frame, level)?,
            Legacy::ShortLeave => {
                let frame = self.context[Rbp];
                self.set(Rbp, 2, self.load(frame, 0, 2)?);
                self.context[Rsp] = wrapped(frame + 2);
            }
            Legacy::ShortCountBranch { target, is_loop, zero_flag } => {
                self.set(Rcx, 2, self.context[Rcx].wrapping_sub(is_loop.into()));
                let flag_allows = zero_flag.is_none_or(|it| it == (flags & flag::ZERO != 0));
                if (self.context[Rcx] as u16 != 0) == is_loop && flag_allows {
                    self.next = target;
                }
            }
            Legacy::Decimal(operation) => {
                let result = operation.apply(self.context[Rax] as u16, flags);
                let (ax, flags) = result.ok_or(Fault::division_by_zero(self.context.rip))?;
                self.set(Rax, 2, ax.into());
                self.context.flags = flags;
            }
            Legacy::CarryToAl => self.set(Rax, 1, (flags & flag::CARRY).wrapping_neg()),
            Legacy::TrapOnOverflow => {
                return Ok((flags & flag::OVERFLOW != 0).then(Fault::overflow));
            }
            Legacy::Bound { index, size, limits } => {
                let limit = |offset| self.load(limits, offset, size).map(|it| signed(it, size));
                if !(limit(0)?..=limit(size)?).contains(&signed(index, size)) {
                    return Err(Fault::out_of_bounds().into());
                }
            }
            Legacy::RaisePrivilege { selector, to, least } => {
                let selector = self.selector(selector)?;
                let is_raised = selector & 3 < least as u16;
                if is_raised {
                    self.store_selector(to, selector & !3 | least as u16)?;
                }
                self.context.flags = flags & !flag::ZERO | (flag::ZERO * u64::from(is_raised));
            }
            Legacy::Privileged => return Err(Fault::protection().into()),
        }
        Ok(None)
    }
}
