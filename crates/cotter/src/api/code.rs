//! The code that a tool instruments.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, Range};

use cotter_x86::analysis::{Edit, Point, Request};
use cotter_x86::{DecodedTrace, Version};

use crate::engine::tallies::Charge;
use crate::{Counter, Decoded, MemoryKind, MemoryOperand, Site, Tool, ToolRegister, arg};

/// What the tool has asked for, by the addresses of instructions.
#[derive(Default)]
pub struct Requests {
    pub(crate) additions: RefCell<Vec<(u64, Charge)>>,
    pub(crate) edits: RefCell<Vec<Request>>,
}

impl Requests {
    pub(crate) fn clear(&mut self) {
        self.additions.get_mut().clear();
        self.edits.get_mut().clear();
    }
}

/// Instructions that follow one another, and where the requests for them go.
pub(super) struct Code<'a, T> {
    pub instructions: &'a [Decoded],
    /// Those of the first instruction come first.
    pub bytes: &'a [u8],
    pub requests: &'a Requests,
    pub tool: PhantomData<fn() -> T>,
}

/// Implements what a derive would, without its demands on the tool.
macro_rules! copyable {
    ($($name:ident),*) => {$(
        impl<T> Clone for $name<'_, T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T> Copy for $name<'_, T> {}
    )*};
}

copyable!(Code, Trace, Block, Instruction, Operand);

impl<'a, T> Code<'a, T> {
    pub fn among(
        self,
        indices: Range<usize>,
    ) -> impl ExactSizeIterator<Item = Instruction<'a, T>> + DoubleEndedIterator {
        self.instructions[indices].iter().map(move |decoded| {
            let start = (decoded.address() - self.instructions[0].address()) as usize;
            Instruction {
                decoded,
                bytes: &self.bytes[start..start + decoded.size()],
                requests: self.requests,
                tool: PhantomData,
            }
        })
    }
}

/// A straight run of code with one entry. It goes on through conditional jumps, for up to three
/// blocks, and ends at any other branch, a system call or a REP instruction. These are Pin's rules.
///
/// ```
/// # use cotter::{Tool, Trace};
/// # struct Example;
/// # impl Tool for Example {
/// #     type State = ();
/// fn trace(&self, trace: &Trace<Self>) {
///     for block in trace.blocks() {
///         eprintln!("block at {:#x}", block.address());
///         for instruction in block.instructions() {
///             eprintln!("  {instruction} writes {:?}", instruction.registers_written());
///         }
///     }
/// }
/// # }
/// ```
pub struct Trace<'a, T> {
    code: Code<'a, T>,
    blocks: &'a [Range<usize>],
    version: Version,
    is_hot: bool,
}

impl<'a, T: Tool> Trace<'a, T> {
    pub(crate) fn new(
        trace: &'a DecodedTrace,
        version: Version,
        is_hot: bool,
        requests: &'a Requests,
    ) -> Self {
        let code = Code {
            instructions: trace.instructions(),
            bytes: trace.bytes(trace.range()),
            requests,
            tool: PhantomData,
        };
        Self { code, blocks: trace.blocks(), version, is_hot }
    }

    /// The address of its first instruction.
    pub fn address(&self) -> u64 {
        self.code.instructions[0].address()
    }

    /// The addresses that it covers.
    pub fn range(&self) -> Range<u64> {
        self.address()..self.address() + self.code.bytes.len() as u64
    }

    /// Which translation of its address this is. A thread starts in version 0, and stays in its
    /// version until [`Block::lead_to_version`] or [`Site::switch_version`] says otherwise. A signal's
    /// handler starts in version 0.
    pub fn version(&self) -> u16 {
        self.version.number()
    }

    /// Whether it is shown again because it has run often, to a tool that
    /// [asks for that](Tool::SEES_HOT_TRACES). The earlier translation may still run at times.
    pub fn is_hot(&self) -> bool {
        self.is_hot
    }

    /// Its blocks, in order.
    pub fn blocks(&self) -> impl ExactSizeIterator<Item = Block<'a, T>> + use<'a, T> {
        let code = self.code;
        self.blocks.iter().map(move |indices| Block { code, indices })
    }

    /// Its instructions, in order.
    pub fn instructions(
        &self,
    ) -> impl ExactSizeIterator<Item = Instruction<'a, T>> + DoubleEndedIterator + use<'a, T> {
        self.code.among(0..self.code.instructions.len())
    }

    /// The point before its first instruction.
    pub fn before(&self) -> Site<'a, T> {
        self.instructions().next().expect("a trace is not empty").before()
    }

    /// Calls [`Instruction::split_repeats`] on its REP instruction, if it has one.
    pub fn split_repeats(&self) {
        self.instructions().next_back().inspect(|last| last.split_repeats());
    }
}

/// The part of a trace up to its next branch.
pub struct Block<'a, T> {
    code: Code<'a, T>,
    indices: &'a Range<usize>,
}

impl<'a, T: Tool> Block<'a, T> {
    /// The address of its first instruction.
    pub fn address(&self) -> u64 {
        self.first().address()
    }

    /// The addresses that it covers.
    pub fn range(&self) -> Range<u64> {
        self.address()..self.last().end()
    }

    /// Its instructions, in order.
    pub fn instructions(
        &self,
    ) -> impl ExactSizeIterator<Item = Instruction<'a, T>> + DoubleEndedIterator + use<'a, T> {
        self.code.among(self.indices.clone())
    }

    /// Its first instruction.
    pub fn first(&self) -> Instruction<'a, T> {
        self.instructions().next().expect("a block is not empty")
    }

    /// Its last instruction, which is the only one that can be a branch.
    pub fn last(&self) -> Instruction<'a, T> {
        self.instructions().next_back().expect("a block is not empty")
    }

    /// The point before its first instruction.
    pub fn before(&self) -> Site<'a, T> {
        self.first().before()
    }

    /// The point in it where a call is cheapest. Calls there should not look at registers.
    pub fn anywhere(&self) -> Site<'a, T> {
        Site::new(self.first(), Point::Anywhere)
    }

    /// Makes the code that follows the block, either way, be of `version`.
    ///
    /// ```
    /// # use cotter::{Tool, Trace, arg};
    /// # struct Example;
    /// # impl Tool for Example {
    /// type State = u64;
    ///
    /// /// Counts the blocks of every other stretch between system calls.
    /// fn trace(&self, trace: &Trace<Self>) {
    ///     for block in trace.blocks() {
    ///         if trace.version() == 1 {
    ///             block.anywhere().call(arg::State, |blocks| *blocks += 1);
    ///         }
    ///         if block.last().is_system_call() {
    ///             block.lead_to_version(1 - trace.version());
    ///         }
    ///     }
    /// }
    /// # }
    /// ```
    ///
    /// # Panics
    /// If `version` is 4096 or more.
    #[track_caller]
    pub fn lead_to_version(&self, version: u16) {
        self.last().edit(Edit::TargetVersion(checked_version(version)));
    }

    /// Makes the code that the trace leaves for, from this block or a later one, be of `version`. A
    /// later block's own request overrides it. The rest of the trace runs as it is.
    ///
    /// # Panics
    /// If `version` is 4096 or more.
    #[track_caller]
    pub fn exit_to_version(&self, version: u16) {
        self.last().edit(Edit::ExitVersion(checked_version(version)));
    }
}

#[track_caller]
pub(super) fn checked_version(version: u16) -> u16 {
    assert!(
        version < Version::LIMIT,
        "version {version} is too high: the limit is {}",
        Version::LIMIT - 1
    );
    version
}

/// An instruction that can be instrumented. [`Decoded`] has the facts about it.
pub struct Instruction<'a, T> {
    decoded: &'a Decoded,
    bytes: &'a [u8],
    requests: &'a Requests,
    tool: PhantomData<fn() -> T>,
}

impl<T> Deref for Instruction<'_, T> {
    type Target = Decoded;

    fn deref(&self) -> &Decoded {
        self.decoded
    }
}

impl<T> std::fmt::Display for Instruction<'_, T> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.decoded.fmt(out)
    }
}

impl<'a, T: Tool> Instruction<'a, T> {
    pub(super) fn edit(&self, edit: Edit) {
        self.requests.edits.borrow_mut().push((self.address(), edit));
    }

    /// Its machine code.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The memory that it touches, reads before writes. Pushes, pops and the operands of string
    /// instructions count, and a read and write of one place is one operand.
    pub fn memory(&self) -> impl ExactSizeIterator<Item = Operand<'a, T>> + use<'a, T> {
        let instruction = *self;
        self.memory_operands().into_iter().enumerate().map(move |(index, operand)| Operand {
            instruction,
            index,
            operand,
        })
    }

    /// The point before it. Calls there are made even if it then faults.
    pub fn before(&self) -> Site<'a, T> {
        Site::new(*self, Point::Before)
    }

    /// The point on the way to the next instruction. After a conditional jump, that is only reached
    /// if the jump is not taken.
    ///
    /// # Panics
    /// Unless it [falls through](Decoded::falls_through).
    #[track_caller]
    pub fn after(&self) -> Site<'a, T> {
        assert!(
            self.falls_through(),
            "`{self}` never goes on to the next instruction, so nothing can come after it; check `falls_through`, or use `taken`"
        );
        Site::new(*self, Point::After)
    }

    /// The point on the way to its target. The stack has been pushed or popped by then.
    ///
    /// # Panics
    /// Unless it [has such an edge](Decoded::has_taken_edge).
    #[track_caller]
    pub fn taken(&self) -> Site<'a, T> {
        assert!(
            self.has_taken_edge(),
            "`{self}` is not a near branch, so it has no taken edge; check `has_taken_edge`"
        );
        Site::new(*self, Point::Taken)
    }

    /// Adds `amount` to `counter` each time that the instruction runs without a fault. A system
    /// call counts when it starts.
    ///
    /// All the additions in a block together cost one increment.
    #[inline]
    pub fn add(&self, counter: &Counter, amount: u64) {
        self.requests.additions.borrow_mut().push((self.address(), (counter.index, amount)));
    }

    /// Leaves it out. What is inserted at it still runs.
    pub fn delete(&self) {
        self.edit(Edit::Delete);
    }

    /// If it is a REP instruction, makes each iteration an execution of its own, as Pin has it. With
    /// a count of zero it still runs once. Otherwise it runs once in all, as hardware counters have
    /// it, unless a call takes the address of one of its operands.
    pub fn split_repeats(&self) {
        if self.is_repeated() {
            self.edit(Edit::SplitRepeat);
        }
    }
}

/// One access to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// Its lowest address.
    pub address: u64,
    /// Its size in bytes.
    pub size: usize,
}

/// A memory operand of an instruction. [`MemoryOperand`] has the facts about it, and its
/// [`address`](MemoryOperand::address) can be the argument of a call.
pub struct Operand<'a, T> {
    instruction: Instruction<'a, T>,
    index: usize,
    operand: MemoryOperand,
}

impl<T> Deref for Operand<'_, T> {
    type Target = MemoryOperand;

    fn deref(&self) -> &MemoryOperand {
        &self.operand
    }
}

impl<T: Tool> Operand<'_, T> {
    /// The argument that gives its parts, with their addresses and masks. It costs a full call.
    pub fn elements(&self) -> arg::Elements {
        arg::Elements(*self.instruction, self.operand)
    }

    /// Calls `routine` before the instruction, for each run of bytes that it is about to touch: each
    /// iteration of a REP instruction, each active element of a gather, and so on.
    ///
    /// ```
    /// # use cotter::{Tool, Trace};
    /// # struct Example;
    /// # impl Tool for Example {
    /// type State = usize;
    ///
    /// fn trace(&self, trace: &Trace<Self>) {
    ///     for operand in trace.instructions().flat_map(|it| it.memory()) {
    ///         if operand.is_written() {
    ///             operand.each_access(|bytes_written, access| *bytes_written += access.size);
    ///         }
    ///     }
    /// }
    /// # }
    /// ```
    #[track_caller]
    pub fn each_access(
        &self,
        routine: impl Fn(&mut T::State, Access) + Copy + Send + Sync + 'static,
    ) {
        let site = self.instruction.before();
        let kind = self.kind();
        if matches!(kind, MemoryKind::Plain | MemoryKind::Hint) {
            return site
                .call((arg::State, self.address(), self.size()), move |(state, address, size)| {
                    routine(state, Access { address, size })
                });
        }
        if let Some((mask, size)) = self.instruction.element_mask(self)
            && is_x86_feature_detected!("avx512bw")
        {
            let elements = u64::MAX >> (64 - self.size() / size);
            let arguments = (arg::State, self.address(), arg::Mask(mask), elements, size);
            return site.call(arguments, move |(state, start, mask, elements, size)| {
                let mut left = mask & elements;
                while left != 0 {
                    let first = left.trailing_zeros() as usize;
                    let length = (left >> first).trailing_ones() as usize;
                    left &= left.wrapping_add(1 << first);
                    let address = start.wrapping_add((first * size) as u64);
                    routine(state, Access { address, size: length * size });
                }
            });
        }
        site.call((arg::State, self.elements()), move |(state, elements)| {
            let runs =
                elements.chunk_by(|a, b| kind == MemoryKind::Masked && a.is_active == b.is_active);
            for run in runs.filter(|run| run[0].is_active) {
                routine(state, Access { address: run[0].address, size: run.len() * run[0].size });
            }
        });
    }

    /// Makes the instruction use the address in `register` instead. For a gather or scatter, that is
    /// the address that the indices add to. Registers that the instruction steps still step.
    ///
    /// ```
    /// # use cotter::{Tool, ToolRegister, Trace};
    /// # struct Example([ToolRegister; 2]);
    /// # impl Tool for Example {
    /// #     type State = ();
    /// /// Lets the program keep a tag in the top byte of its pointers.
    /// fn trace(&self, trace: &Trace<Self>) {
    ///     for instruction in trace.instructions().filter(|it| it.explicit_address().is_some()) {
    ///         for (operand, register) in instruction.memory().zip(self.0) {
    ///             instruction.before().call_into(register, operand.address(), |at| at << 8 >> 8);
    ///             operand.redirect(register);
    ///         }
    ///     }
    /// }
    /// # }
    /// ```
    ///
    /// # Panics
    /// Unless it [can be redirected](Self::can_be_redirected).
    #[track_caller]
    pub fn redirect(&self, register: ToolRegister) {
        let instruction = self.instruction;
        assert!(self.can_be_redirected(), "the operands of `{instruction}` cannot be redirected");
        let (site, arguments) = (instruction.before().order(i32::MAX), (arg::Thread, register));
        let (size, is_written) = (self.size(), self.is_written());
        if let Some((frame, _)) = instruction.entered_frame() {
            instruction.delete();
            site.call(arguments, move |(thread, address)| thread.0.enter_at(address, size, frame));
        } else if instruction.is_emulated() {
            site.call(arguments, move |(thread, address)| thread.0.redirect(is_written, address));
        } else {
            instruction.split_repeats();
            instruction.edit(Edit::Redirect(self.index, register.offset()));
        }
    }

    /// Whether [`Self::redirect`] works, as it does for all but `enter` with a nesting level.
    pub fn can_be_redirected(&self) -> bool {
        self.instruction.entered_frame().is_none_or(|(_, level)| level == 0)
    }
}
