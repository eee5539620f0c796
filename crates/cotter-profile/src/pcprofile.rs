//! The files of glibc's `libpcprofile`: for each entry and each exit, the function's address and
//! the address that it returns to.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};

use cotter_image::{Image, ImageKind};
use rustc_hash::FxHashMap;

use crate::container::{read_array, truncated};
use crate::{invalid, printable};

const MAGIC: u32 = 0xdeb0_0000;
const PAGE: u64 = 4096;
/// How many records are enough to tell where a program was loaded.
const SAMPLE: usize = 1 << 16;
/// Nearly every record repeats an earlier one, so its line is kept.
const KEPT_LINES: usize = 1 << 16;

/// The start of a file of this machine's.
pub const HEADER: [u8; 4] = (MAGIC | 8).to_le_bytes();

/// One record of such a file.
pub fn record(function: u64, return_address: u64) -> [u8; 16] {
    (u128::from(return_address) << 64 | u128::from(function)).to_le_bytes()
}

struct Records<R> {
    input: R,
    pointer_size: usize,
    is_big_endian: bool,
    bytes: Vec<u8>,
}

impl<R: Read> Records<R> {
    fn new(mut input: R) -> io::Result<Self> {
        let header = read_array(&mut input)?;
        let is_big_endian = u32::from_be_bytes(header) & !0xff == MAGIC;
        let word = if is_big_endian { u32::from_be_bytes } else { u32::from_le_bytes }(header);
        match word ^ MAGIC {
            size @ (4 | 8) => {
                Ok(Self { input, pointer_size: size as usize, is_big_endian, bytes: Vec::new() })
            }
            size @ ..=0xff => Err(invalid(format!("its pointers have {size} bytes, not 4 or 8"))),
            _ => Err(invalid("not a pcprofile file")),
        }
    }

    fn next(&mut self) -> io::Result<Option<[u64; 2]>> {
        let size = self.pointer_size;
        self.bytes.clear();
        match (&mut self.input).take(2 * size as u64).read_to_end(&mut self.bytes)? {
            0 => return Ok(None),
            length if length < 2 * size => return Err(truncated()),
            _ => {}
        }
        let push = |word: u64, byte: &u8| word << 8 | u64::from(*byte);
        Ok(Some(<[_; 2]>::from(self.bytes.split_at(size)).map(|it| match self.is_big_endian {
            true => it.iter().fold(0, push),
            false => it.iter().rfold(0, push),
        })))
    }
}

/// The load address that makes the most of the recorded functions start where the program's do.
fn infer_bias(program: &Image, records: &[[u64; 2]]) -> u64 {
    let mut by_offset = BTreeMap::<_, Vec<_>>::new();
    for routine in program.routines() {
        by_offset.entry(routine.address() % PAGE).or_default().push(routine);
    }
    let mut votes = BTreeMap::<u64, (u32, bool)>::new();
    for function in BTreeSet::from_iter(records.iter().map(|it| it[0])) {
        for routine in by_offset.get(&(function % PAGE)).into_iter().flatten() {
            let vote = votes.entry(function.wrapping_sub(routine.address())).or_default();
            *vote = (vote.0 + 1, vote.1 || ["main", "_start"].contains(&routine.name()));
        }
    }
    votes.into_iter().min_by_key(|it| Reverse(it.1)).map_or(0, |it| it.0)
}

fn describe(program: &Image, address: u64) -> String {
    let name = program.routine_at(address).map_or("??", |it| it.demangled());
    let line = program.location(address).map(|it| format!(" at {}:{}", it.file.display(), it.line));
    printable(&format!("{name}{}", line.unwrap_or_default())).into()
}

/// How to print a file.
#[derive(Default)]
pub struct Dump<'a> {
    /// Names the addresses that lie in it.
    pub program: Option<&'a Image>,
    /// What was added to the program's addresses. It is worked out if it is not given.
    pub bias: Option<u64>,
    /// Whether each line goes out as soon as its record has come.
    pub is_unbuffered: bool,
}

impl Dump<'_> {
    /// Prints a line for each record. What comes before any damage is printed too.
    pub fn write(&self, input: impl Read, out: &mut impl Write) -> io::Result<()> {
        let mut records = Records::new(input)?;
        let width = 2 + 2 * records.pointer_size;
        let is_movable = |it: &&Image| it.kind() != ImageKind::FixedExecutable;
        let to_place = self.program.filter(is_movable).filter(|_| self.bias.is_none());
        let wanted = to_place.map_or(0, |_| if self.is_unbuffered { 1 } else { SAMPLE });
        let mut records = std::iter::from_fn(|| records.next().transpose());
        let first: Vec<_> = records.by_ref().take(wanted).collect();
        let sample: Vec<_> = first.iter().flatten().copied().collect();
        let bias = to_place.map(|it| infer_bias(it, &sample)).or(self.bias).unwrap_or(0);
        let line = |[this, caller]: [u64; 2]| {
            let addresses = format!("this = {this:#0width$x}, caller = {caller:#0width$x}");
            let names = self.program.map(|program| {
                // The call is the instruction before the return address.
                let [this, caller] = [this, caller.wrapping_sub(1)]
                    .map(|address| describe(program, address.wrapping_sub(bias)));
                format!("  {this}, from {caller}")
            });
            format!("{addresses}{}\n", names.unwrap_or_default())
        };
        let mut lines = FxHashMap::default();
        for record in first.into_iter().chain(records) {
            if lines.len() == KEPT_LINES {
                lines.clear();
            }
            out.write_all(lines.entry(record?).or_insert_with_key(|&it| line(it)).as_bytes())?;
            if self.is_unbuffered {
                out.flush()?;
            }
        }
        Ok(())
    }
}
