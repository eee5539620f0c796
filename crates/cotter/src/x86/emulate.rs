//! The work of the instructions that cannot run from the cache.

use cotter_x86::Gpr::{Rax, Rbp, Rbx, Rcx, Rdx, Rsp};
use cotter_x86::{DecodedTrace, Emulated, Source};

use super::legacy::Execution;
use super::segments::{USER_CODE_32, USER_CODE_64, USER_DATA};
use super::{dialect, features, is_32_bit};
use crate::engine::{Thread, supplier};
use crate::linux::memory;
use crate::linux::signal::Fault;
use crate::message::fatal;

pub(super) fn read(address: u64, size: usize) -> Result<u64, Box<Fault>> {
    memory::read_number(address, size).map_err(|_| Fault::read(address).into())
}

pub(super) fn write(address: u64, size: usize, value: u64) -> Result<(), Box<Fault>> {
    memory::write_bytes(address, &value.to_le_bytes()[..size])
        .map_err(|_| Fault::write(address).into())
}

/// The addresses that the tool has given the emulated instruction at `rip` to read and to write.
#[derive(Clone, Copy, Default)]
pub struct Redirection {
    rip: u64,
    addresses: [Option<u64>; 2],
}

impl Thread {
    /// Gives one operand of the instruction at RIP another address.
    pub(crate) fn redirect(&mut self, is_written: bool, address: u64) {
        if self.redirection.rip != self.context.rip {
            self.redirection = Redirection { rip: self.context.rip, ..Redirection::default() };
        }
        self.redirection.addresses[usize::from(is_written)] = Some(address);
    }

    /// Does the work of `enter` with no nesting level, but saves the frame pointer at `address`.
    pub(crate) fn enter_at(&mut self, address: u64, size: usize, frame: u16) {
        let context = &mut self.context;
        if let Err(fault) = write(address, size, context[Rbp]) {
            self.is_diverted = true;
            return self.raise(*fault);
        }
        let (top, mask) = (context[Rsp].wrapping_sub(size as u64), u64::MAX >> (64 - 8 * size));
        context[Rbp] = context[Rbp] & !mask | top & mask;
        context[Rsp] = top.wrapping_sub(frame.into());
    }

    /// Runs the instruction of `length` bytes at RIP. A fault leaves the registers as they were.
    pub(crate) fn emulate(&mut self, length: usize) -> Result<(), Box<Fault>> {
        let address = self.context.rip;
        let code = &mut [0; 15][..length];
        let is_whole = supplier::fetch(address, code).map(|fetched| fetched == length);
        if !is_whole.unwrap_or_else(|| memory::read_code(address, code).is_ok()) {
            return Err(Fault::fetch(address).into());
        }
        let mut trace = DecodedTrace::default();
        trace.decode(address, code, dialect()).map_err(|_| Fault::illegal(address))?;
        let is_redirected = self.redirection.rip == address;
        let [source, destination] =
            if is_redirected { std::mem::take(&mut self.redirection).addresses } else { [None; 2] };
        let (context, instruction) = (&mut self.context, trace.instructions()[0]);
        let stack = context[Rsp];
        let stacked = |index: usize, size: usize| {
            read(source.unwrap_or(stack).wrapping_add((index * size) as u64), size)
        };
        // If the code has changed since its translation, it now runs afresh.
        let Some(work) = instruction.emulated(&context.gprs, context.fs_base, context.gs_base)
        else {
            return Ok(());
        };
        let mut next = instruction.end();
        let mut legacy = Execution { context, redirected: [source, destination], next };
        match work {
            Emulated::Legacy(work) => {
                let trap = legacy.run(work)?;
                self.context.rip = legacy.next;
                trap.into_iter().for_each(|trap| self.raise(trap));
                return Ok(());
            }
            // The far transfers of 32-bit code stay in it, and leave the stack's segment alone.
            Emulated::FarBranch { pointer, size, is_call } if is_32_bit() => {
                legacy.far_branch(legacy.far_pointer(pointer, size)?, is_call.then_some(size))?;
                next = legacy.next;
            }
            Emulated::FarReturn { size, released } if is_32_bit() => {
                let [offset, selector] = legacy.top(size)?;
                legacy.far_branch((offset, selector as u16), None)?;
                legacy.release(2 * size + usize::from(released));
                next = offset;
            }
            Emulated::InterruptReturn { size } if is_32_bit() => {
                let [offset, selector, flags] = legacy.top(size)?;
                legacy.far_branch((offset, selector as u16), None)?;
                legacy.load_flags(flags, size);
                legacy.release(3 * size);
                next = offset;
            }
            Emulated::Cpuid => {
                let (leaf, subleaf) = (context[Rax] as u32, context[Rcx] as u32);
                let result =
                    cotter_x86::cpuid::visible(leaf, subleaf, features::cpuid(leaf, subleaf));
                [context[Rax], context[Rbx], context[Rcx], context[Rdx]] = result.map(u64::from);
            }
            Emulated::ReadGsBase { to, size } => {
                context[to] = context.gs_base & u64::MAX >> (64 - 8 * size)
            }
            Emulated::WriteGsBase(base) if features::is_canonical(base) => context.gs_base = base,
            Emulated::WriteGsBase(_) => return Err(Fault::protection().into()),
            Emulated::LoadGs { selector, popped } => {
                let selector = match selector {
                    Source::Value(value) => value & 0xffff,
                    Source::Memory(address) => read(address, 2)?,
                };
                if selector > 3
                    && ![USER_CODE_32, USER_DATA, USER_CODE_64].contains(&(selector as u16 | 3))
                {
                    fatal!(
                        "the program loads a segment of its own into GS at {address:#x}, which is not supported"
                    );
                }
                context.gs_base = 0;
                context[Rsp] += popped as u64;
            }
            Emulated::FarBranch { pointer, size, is_call } => {
                let pointer = source.unwrap_or(pointer);
                let target =
                    far_target(address, read(pointer, size)?, read(pointer + size as u64, 2)?)?;
                if is_call {
                    let pushed = destination.unwrap_or(stack.wrapping_sub(2 * size as u64));
                    write(pushed.wrapping_add(size as u64), size, USER_CODE_64.into())?;
                    write(pushed, size, next)?;
                    context[Rsp] -= 2 * size as u64;
                }
                next = target;
            }
            Emulated::FarReturn { size, released } => {
                next = far_target(address, stacked(0, size)?, stacked(1, size)?)?;
                context[Rsp] += 2 * size as u64 + u64::from(released);
            }
            Emulated::InterruptReturn { size } => {
                next = far_target(address, stacked(0, size)?, stacked(1, size)?)?;
                let (flags, new_stack) = (stacked(2, size)?, stacked(3, size)?);
                if stacked(4, size)? as u16 != USER_DATA {
                    return Err(Fault::protection().into());
                }
                context.set_flags(flags);
                context[Rsp] = new_stack;
            }
            Emulated::Unsupported => return Err(Fault::illegal(address).into()),
        }
        context.rip = next;
        Ok(())
    }
}

fn far_target(from: u64, offset: u64, selector: u64) -> Result<u64, Box<Fault>> {
    match selector as u16 | 3 {
        USER_CODE_64 if features::is_canonical(offset) => Ok(offset),
        USER_CODE_32 => {
            fatal!("the program switches to 32-bit code at {from:#x}, which is not supported")
        }
        _ => Err(Fault::protection().into()),
    }
}
