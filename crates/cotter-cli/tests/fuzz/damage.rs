//! Ways to damage a file that get past its first checks.

use fastrand::Rng;
use serde_json::Value;

/// A number at or near one of the edges where arithmetic fails.
pub fn number(rng: &mut Rng) -> u64 {
    let edge = 1u64.checked_shl(rng.choice([0, 3, 8, 12, 16, 31, 32, 47, 63, 64]).unwrap());
    match rng.u8(..4) {
        0 => rng.u64(..) >> rng.u8(..64),
        _ => edge.unwrap_or(0).wrapping_add_signed(rng.i64(-2..2)),
    }
}

/// Changes a few fields, and keeps the length.
pub fn overwrite(rng: &mut Rng, bytes: &mut [u8]) {
    for _ in 0..rng.u8(1..5).min(bytes.len().try_into().unwrap_or(u8::MAX)) {
        let width = 1 << rng.u8(..4);
        let start = rng.usize(..bytes.len()) / if rng.bool() { width } else { 1 };
        let start = if start * width < bytes.len() { start * width } else { start };
        bytes[start..]
            .iter_mut()
            .zip(number(rng).to_le_bytes())
            .take(width)
            .for_each(|it| *it.0 = it.1);
    }
}

/// Changes a few fields, and may cut the file short, or drop or repeat a part.
pub fn bytes(rng: &mut Rng, original: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    let header = bytes.len().min(64);
    overwrite(rng, if rng.clone().bool() { &mut bytes[..header] } else { &mut bytes });
    let [first, second] = [(); 2].map(|()| rng.usize(..=bytes.len()));
    match rng.u8(..8) {
        0 => bytes[..first].into(),
        1 => [&bytes[..first], &bytes[second..]].concat(),
        _ => bytes,
    }
}

/// Damages the contents of one chunk of a profile or a memory trace, and keeps its checksum right.
pub fn chunk(rng: &mut Rng, original: &[u8]) -> Vec<u8> {
    let (header, mut rest) = original.split_at(12);
    let mut chunks = Vec::new();
    while let Some((length, after)) = rest.split_first_chunk() {
        let frame;
        (frame, rest) = after.split_at(u64::from_le_bytes(*length) as usize);
        chunks.push(zstd::decode_all(frame).unwrap());
    }
    let chosen = rng.usize(..chunks.len());
    chunks[chosen] = bytes(rng, &chunks[chosen]);
    container(header, &chunks)
}

pub fn container(header: &[u8], chunks: &[Vec<u8>]) -> Vec<u8> {
    let frames = chunks.iter().map(|it| zstd::encode_all(&it[..], 1).unwrap());
    let framed = frames.flat_map(|it| [(it.len() as u64).to_le_bytes().into(), it].concat());
    header.iter().copied().chain(framed).collect()
}

/// Changes many of the counts in a profile, some of its names, and seldom an index.
pub fn values(rng: &mut Rng, value: &mut Value, is_count: bool) {
    match value {
        Value::Object(fields) => fields.iter_mut().for_each(|(key, field)| {
            values(
                rng,
                field,
                ["costs", "count", "calls", "address", "size"].contains(&&**key)
                    && !field[0].is_object(),
            );
        }),
        // A list of bare numbers holds costs.
        Value::Array(items) => items.iter_mut().for_each(|it| values(rng, it, it.is_number())),
        Value::Number(_) if is_count && rng.u8(..4) == 0 => *value = number(rng).into(),
        Value::Number(_) if rng.u16(..2000) == 0 => *value = rng.u8(..).into(),
        Value::String(text) if rng.u8(..8) == 0 => {
            *text = match rng.u8(..4) {
                0 => String::new(),
                1 => format!("_Z{}", crate::pick(rng, &["1fIP", "N1a", "1fPF", "L"]).repeat(2000)),
                _ => String::from_utf8_lossy(&bytes(rng, text.as_bytes())).into(),
            }
        }
        _ => {}
    }
}
