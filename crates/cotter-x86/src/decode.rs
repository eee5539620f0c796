//! Cutting guest code into traces and blocks, by Pin's rules.

use std::ops::Range;

use iced_x86::{Decoder, DecoderError, DecoderOptions};

use crate::asm::WINDOW;
use crate::instruction::Flow;
use crate::{Dialect, Instruction};

const MAX_BLOCKS: usize = 3;
/// No trace has more instructions than this.
pub const MAX_TRACE_INSTRUCTIONS: usize = 70;
/// No trace is longer than this.
pub const MAX_TRACE_BYTES: usize = 512;

/// Whose processor runs the code. They read a few prefixes differently, and differ in speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Vendor {
    Amd,
    Intel,
}

/// Why there is no instruction at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecodeError {
    /// It continues past the bytes given.
    Truncated,
    /// The bytes are no instruction that the decoder knows.
    Invalid,
}

fn decoder(address: u64, code: &[u8], dialect: Dialect) -> Decoder<'_> {
    let options = match dialect.vendor {
        Vendor::Amd => DecoderOptions::AMD,
        Vendor::Intel => DecoderOptions::NONE,
    };
    Decoder::with_ip(8 * dialect.architecture.word_size() as u32, code, address, options)
}

/// The instructions in `code`, one after another, as far as the first bytes that are none.
pub fn sweep(
    address: u64,
    code: &[u8],
    dialect: impl Into<Dialect>,
) -> impl Iterator<Item = Instruction> {
    let mut decoder = decoder(address, code, dialect.into());
    let next = move || {
        let mut next = Instruction::blank();
        next.decode(&mut decoder).then_some(next)
    };
    std::iter::from_fn(next).fuse()
}

/// A run of guest code with one entry. It goes on through conditional branches, and stops at any
/// other transfer of control.
#[derive(Default)]
pub struct DecodedTrace {
    code: Range<u64>,
    /// The code, and enough after it for a window at its last instruction.
    bytes: Vec<u8>,
    instructions: Vec<Instruction>,
    blocks: Vec<Range<usize>>,
}

impl DecodedTrace {
    /// Replaces this with the trace at `address`, where `code` lies.
    ///
    /// A bad instruction after the first only ends the trace: execution may never get there.
    pub fn decode(
        &mut self,
        address: u64,
        code: &[u8],
        dialect: impl Into<Dialect>,
    ) -> Result<(), DecodeError> {
        let code = &code[..code.len().min(MAX_TRACE_BYTES)];
        let mut decoder = decoder(address, code, dialect.into());
        self.instructions.clear();
        self.blocks.clear();
        let mut block_start = 0;
        while self.instructions.len() < MAX_TRACE_INSTRUCTIONS && self.blocks.len() < MAX_BLOCKS {
            let instruction = self.instructions.push_mut(Instruction::blank());
            if !instruction.decode(&mut decoder) {
                self.instructions.pop();
                break;
            } else if instruction.flow.is_conditional() {
                self.blocks.push(block_start..self.instructions.len());
                block_start = self.instructions.len();
            } else if instruction.flow != Flow::Next {
                break;
            }
        }
        let Some(last) = self.instructions.last() else {
            let truncated = decoder.last_error() == DecoderError::NoMoreBytes;
            return Err(if truncated { DecodeError::Truncated } else { DecodeError::Invalid });
        };
        if block_start < self.instructions.len() {
            self.blocks.push(block_start..self.instructions.len());
        }
        self.code = address..last.end();
        self.bytes.clear();
        self.bytes.extend_from_slice(&code[..(last.end() - address) as usize]);
        self.bytes.extend_from_slice(&[0; WINDOW]);
        Ok(())
    }

    /// The addresses that it covers.
    pub fn range(&self) -> Range<u64> {
        self.code.clone()
    }

    /// Its instructions, in order.
    pub fn instructions(&self) -> &[Instruction] {
        &self.instructions
    }

    /// Its basic blocks, as ranges of [`Self::instructions`].
    pub fn blocks(&self) -> &[Range<usize>] {
        &self.blocks
    }

    /// The code at `addresses`, which must lie in [`Self::range`].
    pub fn bytes(&self, addresses: Range<u64>) -> &[u8] {
        &self.bytes[(addresses.start - self.code.start) as usize..][..addresses.count()]
    }

    /// One of its instructions, and whatever comes after.
    #[inline]
    pub(crate) fn window(&self, instruction: &Instruction) -> &[u8; WINDOW] {
        let rest = &self.bytes[(instruction.address() - self.code.start) as usize..];
        rest.first_chunk().expect("the bytes are padded")
    }
}
