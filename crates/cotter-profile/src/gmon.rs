//! GNU's `gmon.out`: a histogram of addresses, and counts of calls between addresses.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use crate::container::{corrupt, read_array, read_up_to, truncated};
use crate::invalid;

const VERSION: u32 = 1;
const HISTOGRAM: u8 = 0;
const ARC: u8 = 1;
const BLOCK_COUNTS: u8 = 2;

/// The sum of some files.
#[derive(Default)]
pub struct Gmon {
    pub is_64_bit: bool,
    /// Samples per unit, and the unit's name with its abbreviation.
    pub scale: Option<(u32, [u8; 16])>,
    /// By their lowest address and their end.
    pub histograms: BTreeMap<(u64, u64), Vec<u64>>,
    /// By an address in the caller and one in the callee.
    pub arcs: BTreeMap<(u64, u64), u64>,
}

fn read_u32(input: &mut impl Read) -> io::Result<u32> {
    read_array(input).map(u32::from_le_bytes)
}

impl Gmon {
    fn address_size(&self) -> usize {
        if self.is_64_bit { 8 } else { 4 }
    }

    fn read_pair(&self, input: &mut impl Read) -> io::Result<(u64, u64)> {
        let mut address = || match self.is_64_bit {
            true => read_array(input).map(u64::from_le_bytes),
            false => read_u32(input).map(u64::from),
        };
        Ok((address()?, address()?))
    }

    /// Adds a file.
    pub fn read(&mut self, mut input: impl Read) -> io::Result<()> {
        let input = &mut input;
        if read_up_to(input, 4)? != b"gmon" {
            return Err(invalid("not a gmon.out file"));
        }
        let version = read_u32(input)?;
        if version != VERSION {
            return Err(invalid(format!("it has version {version}, and only {VERSION} is known")));
        }
        read_array::<12>(input)?;
        while let [tag] = read_up_to(input, 1)?[..] {
            match tag {
                HISTOGRAM => self.read_histogram(input)?,
                ARC => {
                    let ends = self.read_pair(input)?;
                    *self.arcs.entry(ends).or_default() += u64::from(read_u32(input)?);
                }
                BLOCK_COUNTS => {
                    (0..read_u32(input)?).try_for_each(|_| self.read_pair(input).map(drop))?
                }
                _ => return Err(corrupt(format!("a record has the unknown tag {tag}"))),
            }
        }
        Ok(())
    }

    fn read_histogram(&mut self, input: &mut impl Read) -> io::Result<()> {
        let (range, length) = (self.read_pair(input)?, read_u32(input)? as usize);
        let scale = (read_u32(input)?, read_array(input)?);
        if range.0 >= range.1 || scale.0 == 0 || !scale.1[0].is_ascii_graphic() {
            let bits = 8 * self.address_size();
            return Err(invalid(format!("it is corrupt, or not from a {bits}-bit program")));
        }
        if *self.scale.get_or_insert(scale) != scale {
            return Err(invalid("its histogram has another unit or rate than the others"));
        }
        let bytes = read_up_to(input, 2 * length as u64)?;
        if bytes.len() < 2 * length {
            return Err(truncated());
        }
        let overlaps = |&(low, high): &(u64, u64)| low < range.1 && range.0 < high;
        let clashes = !self.histograms.contains_key(&range)
            && self.histograms.range(..(range.1, 0)).next_back().is_some_and(|it| overlaps(it.0));
        let bins = self.histograms.entry(range).or_insert_with(|| vec![0; length]);
        if clashes || bins.len() != length {
            return Err(invalid("its histogram is of another program than the others"));
        }
        for (bin, bytes) in bins.iter_mut().zip(bytes.as_chunks().0) {
            *bin += u64::from(u16::from_le_bytes(*bytes));
        }
        Ok(())
    }

    /// Counts that are too large for a record are split over several, which readers add up.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(&[&b"gmon"[..], &VERSION.to_le_bytes(), &[0; 12]].concat())?;
        let start = |tag: u8, (first, second): (u64, u64), count: u32| {
            let size = self.address_size();
            let [first, second] = [first, second].map(u64::to_le_bytes);
            [&[tag], &first[..size], &second[..size], &count.to_le_bytes()].concat()
        };
        let pieces = |most: u64, piece: u64| (0..most.max(1)).step_by(piece as usize);
        let (rate, unit) = self.scale.unwrap_or_default();
        for (&range, bins) in &self.histograms {
            for done in pieces(bins.iter().copied().max().unwrap_or(0), u16::MAX.into()) {
                let mut record = start(HISTOGRAM, range, bins.len() as u32);
                record.extend(rate.to_le_bytes().into_iter().chain(unit));
                let rest = bins.iter().map(|bin| bin.saturating_sub(done).try_into());
                record.extend(rest.flat_map(|rest| rest.unwrap_or(u16::MAX).to_le_bytes()));
                out.write_all(&record)?;
            }
        }
        for (&ends, &count) in &self.arcs {
            for done in pieces(count, u32::MAX.into()) {
                out.write_all(&start(ARC, ends, (count - done).try_into().unwrap_or(u32::MAX)))?;
            }
        }
        Ok(())
    }
}
