//! Traces of instructions and memory accesses. `docs/formats.md` describes the file.

mod champsim;

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

pub use champsim::{add_to_set, write_champsim};

use crate::container::{self, Kind, corrupt};
use crate::printable;

const FILE: Kind = Kind { magic: b"COTTERMT", version: 1, name: "memory trace" };
const PROGRAM: u8 = 1;
const IMAGE: u8 = 2;
const STEPS: u8 = 3;
const RECORDS: u8 = 4;
const END: u8 = 5;
/// An address is stored as its distance from the last in the same one of these classes of steps.
const CLASSES: usize = 4096;

/// An instruction, as far as a simulator needs to know it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Instruction {
    /// Its address.
    pub address: u64,
    /// Its size in bytes.
    pub size: u8,
    /// Whether it is a jump, a call or a return.
    pub is_branch: bool,
    /// Whether it is a conditional jump.
    pub is_conditional: bool,
    /// Registers that it writes, by ChampSim's numbers, and then zeros.
    pub writes: [u8; 2],
    /// Registers that it reads.
    pub reads: [u8; 4],
}

/// How an operand uses memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Use {
    /// It reads.
    Read,
    /// It writes.
    Write,
    /// It reads and then writes.
    Modify,
    /// It prefetches or flushes.
    Hint,
}

/// What one record stands for: some instructions, and then perhaps an access by the latest one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Step {
    /// The instructions since the last record.
    pub instructions: Vec<Instruction>,
    /// The access.
    pub access: Option<Use>,
}

/// One execution of a step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Record {
    /// The step's number, which counts from 0 in each program.
    pub step: u32,
    /// The size of its access.
    pub size: u32,
    /// The address of its access.
    pub address: u64,
}

/// The start of a file.
pub fn header() -> Vec<u8> {
    let mut bytes = Vec::new();
    FILE.write_header(&mut bytes).expect("a vector takes any bytes");
    bytes
}

/// The chunk that starts a program, and forgets all steps.
pub fn program_chunk() -> io::Result<Vec<u8>> {
    container::chunk(PROGRAM, &[], 1)
}

/// The chunk that says where an image lies: its start, end and bias.
pub fn image_chunk(path: &str, place: [u64; 3]) -> io::Result<Vec<u8>> {
    container::chunk(IMAGE, &container::encode(&(path, place)), 1)
}

/// The chunk that defines the next steps.
pub fn steps_chunk(steps: &[Step]) -> io::Result<Vec<u8>> {
    container::chunk(STEPS, &container::encode(steps), 1)
}

/// A chunk of one thread's records, compressed at a level of zstd's.
pub fn records_chunk(thread: u32, records: &[Record], level: i32) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; 4 + 16 * records.len()];
    bytes[..4].copy_from_slice(&thread.to_le_bytes());
    let (steps, distances) = bytes[4..].as_chunks_mut::<8>().0.split_at_mut(records.len());
    let mut last = [0; CLASSES];
    for ((record, step), distance) in records.iter().zip(steps).zip(distances) {
        let last = std::mem::replace(&mut last[record.step as usize % CLASSES], record.address);
        *step = (u64::from(record.size) << 32 | u64::from(record.step)).to_le_bytes();
        *distance = record.address.wrapping_sub(last).to_le_bytes();
    }
    container::chunk(RECORDS, &bytes, level)
}

/// The chunk that ends a whole file.
pub fn end_chunk() -> io::Result<Vec<u8>> {
    container::chunk(END, &[], 1)
}

/// Something that a trace tells.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// A program starts.
    Program,
    /// An image is loaded, with this start, end and bias.
    Image(&'a str, [u64; 3]),
    /// The thread with this number starts an instruction.
    Instruction(u32, &'a Instruction),
    /// That thread's latest instruction uses memory.
    Access(u32, Use, Record),
}

/// Gives each event of a trace to `visit`. Each thread's events are in order.
pub fn read(
    mut input: impl Read,
    mut visit: impl FnMut(Event) -> io::Result<()>,
) -> io::Result<()> {
    FILE.read_header(&mut input)?;
    let mut steps: Vec<Step> = Vec::new();
    loop {
        match container::read_chunk(&mut input)? {
            (PROGRAM, _) => {
                steps.clear();
                visit(Event::Program)?;
            }
            (IMAGE, bytes) => {
                let (path, place): (String, _) = container::decode(&bytes)?;
                visit(Event::Image(&path, place))?;
            }
            (STEPS, bytes) => steps.extend(container::decode::<Vec<Step>>(&bytes)?),
            (RECORDS, bytes) => replay(&bytes, &steps, &mut visit)?,
            (END, _) => return container::expect_end(input),
            (tag, _) => return Err(corrupt(format!("a chunk has the unknown tag {tag}"))),
        }
    }
}

fn replay(
    bytes: &[u8],
    steps: &[Step],
    visit: &mut impl FnMut(Event) -> io::Result<()>,
) -> io::Result<()> {
    let parts = bytes.split_first_chunk().filter(|it| it.1.len() % 16 == 0);
    let (thread, words) = parts.ok_or_else(|| corrupt("a chunk ends within a record"))?;
    let (thread, words) = (u32::from_le_bytes(*thread), words.as_chunks().0);
    let mut last = [0u64; CLASSES];
    for (word, distance) in words.iter().zip(&words[words.len() / 2..]) {
        let word = u64::from_le_bytes(*word);
        let (step, size) = (word as u32, (word >> 32) as u32);
        let address = &mut last[step as usize % CLASSES];
        *address = address.wrapping_add(u64::from_le_bytes(*distance));
        let known = steps.get(step as usize).ok_or_else(|| corrupt("a step is not defined"))?;
        known.instructions.iter().try_for_each(|it| visit(Event::Instruction(thread, it)))?;
        if let Some(access) = known.access {
            visit(Event::Access(thread, access, Record { step, size, address: *address }))?;
        }
    }
    Ok(())
}

/// Prints a line for each event, of one thread or of all.
pub fn write_text(input: impl Read, only: Option<u32>, out: &mut impl Write) -> io::Result<()> {
    read(input, |event| match event {
        Event::Program => writeln!(out, "# program"),
        Event::Image(path, [start, end, bias]) => {
            writeln!(out, "# image {start:#x} {end:#x} {bias:#x} {}", printable(path))
        }
        Event::Instruction(thread, _) | Event::Access(thread, ..)
            if only.is_some_and(|only| only != thread) =>
        {
            Ok(())
        }
        Event::Instruction(thread, it) => writeln!(out, "{thread} I {:#x} {}", it.address, it.size),
        Event::Access(thread, kind, Record { size, address, .. }) => {
            writeln!(out, "{thread} {} {address:#x} {size}", ['R', 'W', 'M', 'H'][kind as usize])
        }
    })
}
