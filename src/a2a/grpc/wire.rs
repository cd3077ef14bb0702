//! Protobuf's encoding: https://protobuf.dev/programming-guides/encoding/

use std::hash::{DefaultHasher, Hasher};

pub const VARINT: u8 = 0;
pub const FIXED_64: u8 = 1;
pub const SIZED: u8 = 2;
pub const FIXED_32: u8 = 5;

/// The bytes are no protobuf, or hold a group, whose content parsers skip.
#[derive(Debug)]
pub struct Malformed;

#[derive(Clone, Copy)]
pub struct RawField<'b> {
    pub number: u32,
    pub wire_type: u8,
    /// Without its length.
    pub payload: &'b [u8],
}

/// The value, and what follows it.
pub fn varint(bytes: &[u8]) -> Result<(u64, &[u8]), Malformed> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0).ok_or(Malformed)? + 1;
    let (digits, rest) = bytes.split_at(length);
    Ok((digits.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)), rest))
}

/// A field's number and wire type, its payload's length, and what follows its head.
pub fn field_head(bytes: &[u8]) -> Result<(u32, u8, usize, &[u8]), Malformed> {
    let (tag, rest) = varint(bytes)?;
    let tag = u32::try_from(tag).ok().filter(|tag| tag >> 3 != 0).ok_or(Malformed)?;
    let (length, rest) = match tag as u8 & 7 {
        VARINT => (rest.len() - varint(rest)?.1.len(), rest),
        FIXED_64 => (8, rest),
        FIXED_32 => (4, rest),
        SIZED => varint(rest).map(|(length, rest)| (length as usize, rest))?,
        _ => return Err(Malformed),
    };
    Ok((tag >> 3, tag as u8 & 7, length, rest))
}

#[derive(Clone)]
pub struct Fields<'b>(pub &'b [u8]);

impl<'b> Iterator for Fields<'b> {
    type Item = Result<RawField<'b>, Malformed>;

    fn next(&mut self) -> Option<Self::Item> {
        let bytes = Some(std::mem::take(&mut self.0)).filter(|bytes| !bytes.is_empty())?;
        Some(field_head(bytes).and_then(|(number, wire_type, length, rest)| {
            let (payload, rest) = rest.split_at_checked(length).ok_or(Malformed)?;
            self.0 = rest;
            Ok(RawField { number, wire_type, payload })
        }))
    }
}

/// Tells whether an unknown field's bytes were edited on their way through the checks.
pub fn checksum(payload: &[u8], texts: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(payload);
    hasher.write(texts);
    hasher.finish()
}

fn put_varint(mut value: u64, bytes: &mut Vec<u8>) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

/// A nested message's length comes before it, and is known only after it. So the lengths are put in last.
#[derive(Default)]
pub struct Writer {
    pub bytes: Vec<u8>,
    /// Where each length belongs, and its value.
    lengths: Vec<(usize, usize)>,
    length_bytes: usize,
}

impl Writer {
    pub fn tag(&mut self, number: u32, wire_type: u8) {
        put_varint(u64::from(number) << 3 | u64::from(wire_type), &mut self.bytes);
    }

    pub fn varint(&mut self, number: u32, value: u64) {
        self.tag(number, VARINT);
        put_varint(value, &mut self.bytes);
    }

    pub fn sized(&mut self, number: u32, payload: &[u8]) {
        self.tag(number, SIZED);
        put_varint(payload.len() as u64, &mut self.bytes);
        self.bytes.extend_from_slice(payload);
    }

    pub fn nested<E>(&mut self, number: u32, write: impl FnOnce(&mut Self) -> Result<(), E>) -> Result<(), E> {
        self.tag(number, SIZED);
        let (index, start) = (self.lengths.len(), self.bytes.len() + self.length_bytes);
        self.lengths.push((self.bytes.len(), 0));
        write(self)?;
        let length = self.bytes.len() + self.length_bytes - start;
        self.lengths[index].1 = length;
        self.length_bytes += length.max(1).ilog2() as usize / 7 + 1;
        Ok(())
    }

    pub fn append_to(self, output: &mut Vec<u8>) {
        output.reserve(self.bytes.len() + self.length_bytes);
        let mut copied = 0;
        for (place, length) in self.lengths {
            output.extend_from_slice(&self.bytes[copied..place]);
            put_varint(length as u64, output);
            copied = place;
        }
        output.extend_from_slice(&self.bytes[copied..]);
    }
}
