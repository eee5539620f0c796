//! What Cotter's own files share: a header with a version, and then compressed chunks.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::invalid;

/// A chunk's contents are held in memory, so a small file must not claim any size it likes. Only
/// chunks of records compress very well, and those are well within the allowance.
const ALLOWANCE: u64 = 4 << 20;
const BEST_COMPRESSION: u64 = 1000;

pub struct Kind {
    pub magic: &'static [u8; 8],
    pub version: u32,
    pub name: &'static str,
}

impl Kind {
    pub fn write_header(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(&[&self.magic[..], &self.version.to_le_bytes()].concat())
    }

    pub fn read_header(&self, input: &mut impl Read) -> io::Result<()> {
        let magic = read_up_to(input, 8)?;
        if magic.is_empty() {
            return Err(invalid("the file is empty"));
        }
        if !self.magic.starts_with(&magic) {
            return Err(invalid(format!("not a Cotter {}", self.name)));
        }
        match u32::from_le_bytes(read_array(input)?) {
            0 => Err(corrupt("its version is 0")),
            version if version > self.version => Err(invalid(format!(
                "a newer Cotter wrote this {}: it has version {version}, and this one reads up to {}",
                self.name, self.version
            ))),
            _ => Ok(()),
        }
    }
}

pub fn truncated() -> io::Error {
    invalid("the file is truncated")
}

pub fn corrupt(cause: impl std::fmt::Display) -> io::Error {
    invalid(format!("the file is corrupt: {cause}"))
}

pub fn read_up_to(input: &mut impl Read, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(length).read_to_end(&mut bytes).map(|_| bytes)
}

pub fn read_array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    read_up_to(input, N as u64)?.try_into().map_err(|_| truncated())
}

/// A length, and then a zstd frame with a checksum, whose contents start with `tag`.
pub fn chunk(tag: u8, contents: &[u8], level: i32) -> io::Result<Vec<u8>> {
    let mut encoder = zstd::Encoder::new(vec![0; 8], level)?;
    encoder.include_checksum(true)?;
    encoder.set_pledged_src_size(Some(contents.len() as u64 + 1))?;
    encoder.write_all(&[tag])?;
    encoder.write_all(contents)?;
    let mut bytes = encoder.finish()?;
    let length = bytes.len() as u64 - 8;
    bytes[..8].copy_from_slice(&length.to_le_bytes());
    Ok(bytes)
}

pub fn read_chunk(input: &mut impl Read) -> io::Result<(u8, Vec<u8>)> {
    let length = u64::from_le_bytes(read_array(input)?);
    let frame = read_up_to(input, length)?;
    if (frame.len() as u64) < length {
        return Err(truncated());
    }
    let mut decoder = zstd::Decoder::with_buffer(&frame[..])?;
    let [tag] = read_array(&mut decoder).map_err(corrupt)?;
    let limit = ALLOWANCE + BEST_COMPRESSION * length;
    let contents = read_up_to(&mut decoder, limit).map_err(corrupt)?;
    match (contents.len() as u64) < limit {
        true => Ok((tag, contents)),
        false => Err(corrupt("a chunk is too large for the file")),
    }
}

pub fn expect_end(mut input: impl Read) -> io::Result<()> {
    match read_up_to(&mut input, 1)?.is_empty() {
        true => Ok(()),
        false => Err(corrupt("it goes on after its end")),
    }
}

pub fn encode(value: &(impl Serialize + ?Sized)) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data can be encoded")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(corrupt)
}
