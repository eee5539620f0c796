//! Following a routine's control flow until what is known at each block stops changing.

use std::collections::BTreeSet;
use std::mem::offset_of;

use iced_x86::{
    Code, ConditionCode, FlowControl, Instruction, InstructionInfoFactory, Register, RflagsBits,
};
use rustc_hash::FxHashMap;

use super::host::HostCode;
use super::ir::{ANCHOR, Block, Departure, End, Needs, Op, Source};
use super::step::plain;
use super::value::{State, Value, frame_word};
use super::{Host, Obstacle, fold};
use crate::Gpr::{self, *};
use crate::asm::NOT_EQUAL;
use crate::slots::Slots;

const ARGUMENT_REGISTERS: [Gpr; 6] = [Rdi, Rsi, Rdx, Rcx, R8, R9];
const MAX_CALL_DEPTH: usize = 8;
const MAX_BLOCKS: usize = 256;
/// A loop that constants control is unrolled until its block is this long.
const MAX_UNROLLED: usize = 64;
const MAX_STEPS: usize = 20_000;

pub(super) struct Explorer<'a> {
    pub host: &'a dyn Host,
    pub code: &'a mut HostCode,
    pub facts: &'a mut InstructionInfoFactory,
    /// The call's constant bytes.
    pub environment: &'a [u128],
    pub seeks_verdict: bool,
    pub anchor: Option<u64>,
    pub state: State,
    pub ops: Vec<Op>,
    pub needs: Needs,
}

/// The routine as a graph, whose first block sets up the arguments.
pub(super) struct Graph {
    pub blocks: Vec<Block>,
    /// For each block, the address of its first instruction and what is known there.
    starts: Vec<(u64, State)>,
    indices: FxHashMap<Junction, usize>,
    stale: BTreeSet<usize>,
    seeks_verdict: bool,
}

/// Paths join where they have the same address, calls and verdict so far.
type Junction = (u64, Vec<u64>, Option<u64>);

impl State {
    pub fn departure(&self, address: u64, obstacle: (u64, Obstacle), needs_flags: bool) -> End {
        let (registers, frame) = (Gpr::ALL.map(|register| self[register]), self.frame.clone());
        End::Escape(Box::new(Departure { address, registers, frame, needs_flags, obstacle }))
    }
}

impl Graph {
    fn junction(&self, address: u64, state: &State) -> Junction {
        let verdict = state[Rax].constant().filter(|&it| self.seeks_verdict && it <= 1);
        (address, state.calls.clone(), verdict)
    }

    /// Adds an edge to `address`, and returns the block there.
    fn reach(&mut self, address: u64, state: &State) -> usize {
        let next = self.blocks.len();
        let index = *self.indices.entry(self.junction(address, state)).or_insert(next);
        if index == next {
            self.blocks.push(Block { ops: Vec::new(), end: End::Return, needs: Needs::default() });
            self.starts.push((address, state.clone()));
        }
        if index == next || self.starts[index].1.merge(state) {
            self.stale.insert(index);
        }
        index
    }

    pub fn function(&self) -> u64 {
        self.starts[0].0
    }

    /// Makes a block escape before it does anything.
    pub fn abandon(&mut self, index: usize, obstacle: (u64, Obstacle)) {
        let (address, state) = &self.starts[index];
        let end = state.departure(*address, obstacle, index != 1);
        self.blocks[index] = Block { ops: Vec::new(), end, needs: Needs::default() };
    }
}

impl Explorer<'_> {
    /// An unknown argument is one that the call works out each time.
    pub fn explore(
        mut self,
        function: u64,
        arguments: &[Value],
        obstacle: Option<Obstacle>,
    ) -> Graph {
        for (index, &value) in arguments.iter().enumerate().rev() {
            // Those for the stack come first, and pass through a register that is still free.
            let register = ARGUMENT_REGISTERS.get(index).copied().unwrap_or(Rax);
            match value {
                Value::Unknown => self.ops.push(Op::Set(register as u8, Source::Argument(index))),
                _ => self.set_register(register, value),
            }
            self.state[register] = value;
            if let Some(position) = index.checked_sub(ARGUMENT_REGISTERS.len()) {
                self.store_in_frame(8 + 8 * position as i32, Rax)
                    .expect("the frame has room for them");
                self.state[Rax] = Value::Junk;
            }
        }
        let mut graph = Graph {
            blocks: vec![Block {
                ops: std::mem::take(&mut self.ops),
                end: End::Jump(1),
                needs: Needs::default(),
            }],
            starts: vec![(function, State::at_entry())],
            indices: FxHashMap::default(),
            stale: BTreeSet::new(),
            seeks_verdict: self.seeks_verdict,
        };
        let at_entry = self.state.clone();
        graph.reach(function, &at_entry);
        if let Some(obstacle) = obstacle.or_else(|| self.settle(&mut graph).err()) {
            graph.starts[1].1 = at_entry;
            graph.abandon(1, (function, obstacle));
        }
        graph.blocks[0]
            .ops
            .extend(self.anchor.map(|anchor| Op::Set(ANCHOR, Source::Constant(anchor))));
        graph
    }

    fn settle(&mut self, graph: &mut Graph) -> Result<(), Obstacle> {
        let mut steps = 0;
        while let Some(index) = graph.stale.pop_first() {
            let mut address;
            (address, self.state) = graph.starts[index].clone();
            if !matches!(self.state[Rsp], Value::Stack(_)) {
                return Err(Obstacle::Address);
            }
            let first_step = steps;
            let end = loop {
                steps += 1;
                if steps > MAX_STEPS {
                    return Err(Obstacle::Size);
                }
                let is_long = steps - first_step > MAX_UNROLLED;
                match self.follow(address, is_long, graph) {
                    Ok(Followed::To(next)) => address = next,
                    Ok(Followed::End(end)) => break end,
                    Err(obstacle) => {
                        let is_call = self
                            .code
                            .at(address, self.host)
                            .is_some_and(|it| it.raw.mnemonic() == iced_x86::Mnemonic::Call);
                        break self.state.departure(address, (address, obstacle), !is_call);
                    }
                }
            };
            graph.blocks[index] = Block {
                ops: std::mem::take(&mut self.ops),
                end,
                needs: std::mem::take(&mut self.needs),
            };
        }
        Ok(())
    }

    /// An error leaves the state as it was before the instruction.
    fn follow(
        &mut self,
        address: u64,
        is_long: bool,
        graph: &mut Graph,
    ) -> Result<Followed, Obstacle> {
        let decoded = self.code.at(address, self.host).ok_or(Obstacle::Instruction)?;
        let raw = &decoded.raw;
        if raw.flow_control() != FlowControl::Next && graph.blocks.len() >= MAX_BLOCKS {
            return Err(Obstacle::Size);
        }
        let mut jump = |to, state: &State| Ok(Followed::End(End::Jump(graph.reach(to, state))));
        match raw.code() {
            Code::Jmp_rel8_64 | Code::Jmp_rel32_64 | Code::Jmp_rm64 => {
                jump(self.target(raw)?, &self.state)
            }
            Code::Call_rel32_64 | Code::Call_rm64 => self.enter(raw).map(Followed::To),
            Code::Retnq => match (self.state[Rsp], self.state.calls.last()) {
                (Value::Stack(0), None) if self.seeks_verdict => {
                    self.verdict(address, graph).map(Followed::End)
                }
                (Value::Stack(0), None) => Ok(Followed::End(End::Return)),
                (Value::Stack(top), Some(&caller))
                    if frame_word(top)
                        .is_some_and(|it| self.state.word(it) == Value::Constant(caller)) =>
                {
                    self.state.calls.pop();
                    self.state[Rsp] = Value::Stack(top + 8);
                    // What lies below the stack pointer after a call belongs to nobody.
                    self.state.frame.retain(|&(word, _)| Some(word) > frame_word(top));
                    jump(caller, &self.state)
                }
                _ => Err(Obstacle::UnknownTarget),
            },
            _ if raw.is_jcc_short_or_near() => {
                let [target, next] = [raw.near_branch_target(), raw.next_ip()];
                match self.state.flags.and_then(|flags| fold::holds(raw.condition_code(), flags)) {
                    Some(true) if is_long => jump(target, &self.state),
                    Some(taken) => Ok(Followed::To(if taken { target } else { next })),
                    None => Ok(Followed::End(End::Branch {
                        condition: raw.condition_code() as u8 - ConditionCode::o as u8,
                        flags: raw.rflags_read(),
                        not_taken: graph.reach(next, &self.state),
                        taken: graph.reach(target, &self.state),
                    })),
                }
            }
            _ => {
                self.step(&decoded)?;
                let next = raw.next_ip();
                let is_join = graph.indices.contains_key(&graph.junction(next, &self.state));
                Ok(if is_join {
                    Followed::End(End::Jump(graph.reach(next, &self.state)))
                } else {
                    Followed::To(next)
                })
            }
        }
    }

    /// How a condition ends, at its `ret`.
    fn verdict(&mut self, address: u64, graph: &mut Graph) -> Result<End, Obstacle> {
        if let Some(result) = self.state[Rax].constant() {
            return Ok(if result == 0 { End::Return } else { End::Holds });
        }
        self.step(&plain(Instruction::with2(Code::Test_rm64_r64, Register::RAX, Register::RAX)))?;
        let [not_taken, taken] = [0, 1].map(|result| {
            self.state[Rax] = Value::Constant(result);
            graph.reach(address, &self.state)
        });
        Ok(End::Branch { condition: NOT_EQUAL, flags: RflagsBits::ZF, taken, not_taken })
    }

    fn target(&mut self, raw: &Instruction) -> Result<u64, Obstacle> {
        let target = match raw.near_branch_target() {
            0 => self.operand(raw, 0).constant().ok_or(Obstacle::UnknownTarget)?,
            direct => direct,
        };
        let is_tail_call = raw.is_jmp_near_indirect() && raw.is_ip_rel_memory_operand();
        let is_call = raw.mnemonic() == iced_x86::Mnemonic::Call;
        if (is_call || is_tail_call) && !self.code.is_small(target, self.host) {
            return Err(Obstacle::Call(target));
        }
        Ok(target)
    }

    fn enter(&mut self, call: &Instruction) -> Result<u64, Obstacle> {
        let target = self.target(call)?;
        let Value::Stack(top) = self.state[Rsp] else { unreachable!("the stack pointer is known") };
        let word = frame_word(top - 8).filter(|_| top % 8 == 0).ok_or(Obstacle::Address)?;
        if self.state.calls.len() == MAX_CALL_DEPTH || self.state.calls.contains(&call.next_ip()) {
            return Err(Obstacle::Call(target));
        }
        self.state.set_word(word, Value::Constant(call.next_ip()));
        self.state[Rsp] = Value::Stack(top - 8);
        self.state.calls.push(call.next_ip());
        Ok(target)
    }

    /// Gives a register a value that needs no other register to compute.
    pub fn set_register(&mut self, register: Gpr, value: Value) {
        self.state[register] = value;
        let source = match value {
            _ if register == Rsp => return,
            Value::Constant(constant) => Source::Constant(constant),
            Value::Stack(offset) => Source::Slot(offset_of!(Slots, frame_home), offset),
            Value::Context(offset) => Source::Slot(offset_of!(Slots, context), offset),
            Value::State(offset) => Source::Slot(offset_of!(Slots, tool_state), offset),
            Value::Junk => return,
            Value::Tainted | Value::Unknown => unreachable!("only an instruction computes it"),
        };
        self.ops.push(Op::Set(register as u8, source));
    }
}

enum Followed {
    To(u64),
    End(End),
}
