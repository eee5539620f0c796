//! A memory trace in the form that the ChampSim simulator reads.

use std::io::{self, Read, Write};

use super::{Event, Instruction, Use, read};

/// ChampSim's `input_instr`.
#[derive(Default)]
struct ChampSim {
    instruction: Instruction,
    stores: [u64; 2],
    loads: [u64; 4],
}

impl ChampSim {
    fn write(&self, next: Option<u64>, out: &mut impl Write) -> io::Result<()> {
        let it = &self.instruction;
        let leaves = next.is_some_and(|next| next != it.address.wrapping_add(it.size.into()));
        out.write_all(&it.address.to_le_bytes())?;
        out.write_all(
            &[it.is_branch, it.is_branch && (leaves || !it.is_conditional)].map(u8::from),
        )?;
        out.write_all(&it.writes)?;
        out.write_all(&it.reads)?;
        self.stores.iter().chain(&self.loads).try_for_each(|it| out.write_all(&it.to_le_bytes()))
    }
}

/// Puts `value` in the first slot that is zero, unless it is there already or none is left.
pub fn add_to_set<T: Copy + Default + PartialEq>(slots: &mut [T], value: T) {
    if let Some(slot) = slots.iter_mut().find(|it| **it == value || **it == T::default()) {
        *slot = value;
    }
}

/// Writes one thread's instructions as a ChampSim trace.
pub fn write_champsim(input: impl Read, thread: u32, out: &mut impl Write) -> io::Result<()> {
    let mut pending: Option<ChampSim> = None;
    read(input, |event| {
        match (event, &mut pending) {
            (Event::Instruction(of, &instruction), _) if of == thread => {
                let last = pending.replace(ChampSim { instruction, ..ChampSim::default() });
                last.map_or(Ok(()), |it| it.write(Some(instruction.address), out))?;
            }
            (Event::Access(of, kind, record), Some(it)) if of == thread => {
                if kind != Use::Write {
                    add_to_set(&mut it.loads, record.address);
                }
                if matches!(kind, Use::Write | Use::Modify) {
                    add_to_set(&mut it.stores, record.address);
                }
            }
            _ => {}
        }
        Ok(())
    })?;
    let nothing = || crate::invalid(format!("it has no instruction of thread {thread}"));
    pending.ok_or_else(nothing)?.write(None, out)
}
