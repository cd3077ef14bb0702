//! Reads a protobuf message into JSON, and refuses what parsers would merge, skip or overwrite.

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;

use super::schema::{Field, Kind, Message, Rule, common};
use super::wire::{self, FIXED_64, Fields, Malformed, RawField, SIZED, VARINT};

/// As deep as a reply's JSON may be. The limit on a call's depth is applied to its JSON.
const MAX_DEPTH: usize = 250;
/// Deeper in an unknown field, texts are searched only together with their tags.
const MAX_UNKNOWN_DEPTH: usize = 4;
/// Tiny fields grow the most. No honest message grows this much as a whole.
const MAX_GROWTH: usize = 8;
const SPARE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecodeError {
    Malformed,
    /// A field, one of a set of alternatives, or a map's key is given twice.
    Repeated,
    TooDeep,
    TooLarge,
}

impl From<Malformed> for DecodeError {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

type Decoded = Result<(), DecodeError>;

/// Appends the message's JSON, on one line. Members keep the order of their fields.
pub fn to_json(bytes: &[u8], message: &Message, json: &mut Vec<u8>) -> Decoded {
    json.reserve(bytes.len() / 3 * 4 + 256);
    let max_bytes = json.len() + bytes.len() * MAX_GROWTH + SPARE_BYTES;
    Decoder { json, max_bytes, depth: 0 }.message(bytes, message)
}

struct Decoder<'j> {
    json: &'j mut Vec<u8>,
    max_bytes: usize,
    depth: usize,
}

fn payload_of(field: RawField<'_>, wire_type: u8) -> Result<&[u8], Malformed> {
    if field.wire_type == wire_type { Ok(field.payload) } else { Err(Malformed) }
}

fn text_of(field: RawField<'_>) -> Result<&str, Malformed> {
    str::from_utf8(payload_of(field, SIZED)?).map_err(|_| Malformed)
}

fn number_of(field: RawField<'_>) -> Result<u64, Malformed> {
    Ok(wire::varint(payload_of(field, VARINT)?)?.0)
}

/// The fields numbered 1 to `N` of one of protobuf's own types, which have no others.
fn numbered<const N: usize>(bytes: &[u8]) -> Result<[Option<RawField<'_>>; N], DecodeError> {
    let mut found = [None; N];
    for field in Fields(bytes) {
        let field = field?;
        if found.get_mut(field.number as usize - 1).ok_or(Malformed)?.replace(field).is_some() {
            return Err(DecodeError::Repeated);
        }
    }
    Ok(found)
}

impl Decoder<'_> {
    fn put(&mut self, value: impl Serialize) {
        serde_json::to_writer(&mut *self.json, &value).expect("a string or a number can be written to memory");
    }

    /// Begins the next member or item.
    fn next(&mut self) -> Decoded {
        if !matches!(self.json.last(), Some(b'{' | b'[')) {
            self.json.push(b',');
        }
        if self.json.len() <= self.max_bytes { Ok(()) } else { Err(DecodeError::TooLarge) }
    }

    fn key(&mut self, key: &str) -> Decoded {
        self.next()?;
        self.put(key);
        self.json.push(b':');
        Ok(())
    }

    fn within(&mut self, brackets: &[u8; 2], write: impl FnOnce(&mut Self) -> Decoded) -> Decoded {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(DecodeError::TooDeep);
        }
        self.json.push(brackets[0]);
        write(self)?;
        self.json.push(brackets[1]);
        self.depth -= 1;
        Ok(())
    }

    fn message(&mut self, bytes: &[u8], message: &Message) -> Decoded {
        self.within(b"{}", |decoder| {
            let (mut fields, mut given, mut has_choice) = (Fields(bytes), 0_u32, false);
            for count in 0.. {
                let from_here = fields.clone();
                let Some(field) = fields.next().transpose()? else { break };
                let Some(index) = message.0.iter().position(|known| known.number == field.number) else {
                    decoder.unknown(field, count)?;
                    continue;
                };
                let (known, is_again) = (&message.0[index], given & 1 << index != 0);
                given |= 1 << index;
                match known.rule {
                    Rule::Many | Rule::Map if is_again => {}
                    Rule::Choice if std::mem::replace(&mut has_choice, true) => return Err(DecodeError::Repeated),
                    _ if is_again => return Err(DecodeError::Repeated),
                    _ => decoder.member(known, field, from_here)?,
                }
            }
            Ok(())
        })
    }

    /// A list's later items may stand anywhere in `from_here`.
    fn member(&mut self, known: &Field, first: RawField<'_>, from_here: Fields<'_>) -> Decoded {
        self.key(known.name)?;
        let all = from_here.filter(|field| field.as_ref().map_or(true, |field| field.number == known.number));
        match known.rule {
            Rule::One | Rule::Choice => self.value(first, known.kind),
            Rule::Many => self.list(all, known.number, known.kind),
            Rule::Map => self.map(all, known.number, known.kind),
        }
    }

    fn list<'b>(
        &mut self,
        mut items: impl Iterator<Item = Result<RawField<'b>, Malformed>>,
        number: u32,
        kind: Kind,
    ) -> Decoded {
        self.within(b"[]", |decoder| {
            items.try_for_each(|item| {
                decoder.next()?;
                decoder.value(item.ok().filter(|item| item.number == number).ok_or(Malformed)?, kind)
            })
        })
    }

    fn map<'b>(
        &mut self,
        mut entries: impl Iterator<Item = Result<RawField<'b>, Malformed>>,
        number: u32,
        kind: Kind,
    ) -> Decoded {
        let mut keys = HashSet::new();
        self.within(b"{}", |decoder| {
            entries.try_for_each(|entry| {
                let entry = entry.ok().filter(|entry| entry.number == number).ok_or(Malformed)?;
                let [key, value] = numbered(payload_of(entry, SIZED)?)?;
                let key = key.map_or(Ok(""), text_of)?;
                if !keys.insert(key) {
                    return Err(DecodeError::Repeated);
                }
                decoder.key(key)?;
                decoder.value(value.unwrap_or(RawField { number: 2, wire_type: SIZED, payload: &[] }), kind)
            })
        })
    }

    fn value(&mut self, field: RawField<'_>, kind: Kind) -> Decoded {
        match kind {
            Kind::Text => self.put(text_of(field)?),
            Kind::Bytes => self.base64(payload_of(field, SIZED)?),
            Kind::Int => self.put(number_of(field)? as i32),
            Kind::Bool => self.put(number_of(field)? != 0),
            Kind::Enum(names) => match number_of(field)? as i32 {
                number if (0..names.len() as i32).contains(&number) => self.put(names[number as usize]),
                number => self.put(number),
            },
            Kind::Time => {
                let [seconds, nanoseconds] =
                    numbered(payload_of(field, SIZED)?)?.map(|part| part.map_or(Ok(0), number_of));
                self.put(jiff::Timestamp::new(seconds? as i64, nanoseconds? as i32).map_err(|_| Malformed)?);
            }
            Kind::Of(message) => return self.message(payload_of(field, SIZED)?, message),
            Kind::Struct => return self.map(Fields(payload_of(field, SIZED)?), 1, Kind::Value),
            Kind::Value => return self.any_value(payload_of(field, SIZED)?),
            Kind::Any => {
                let bytes = payload_of(field, SIZED)?;
                let is_error_info =
                    numbered::<2>(bytes)?[0].map_or(Ok(""), text_of)?.ends_with("/google.rpc.ErrorInfo");
                return self.message(bytes, if is_error_info { &common::ANY_ERROR_INFO } else { &common::ANY });
            }
        }
        Ok(())
    }

    fn any_value(&mut self, bytes: &[u8]) -> Decoded {
        let mut given = numbered::<6>(bytes)?.into_iter().flatten();
        let (field, None) = (given.next(), given.next()) else { return Err(DecodeError::Repeated) };
        match field.map(|field| (field.number, field)) {
            None => self.put(()),
            Some((1, field)) => number_of(field).map(|_| self.put(()))?,
            Some((2, field)) => {
                let number = f64::from_le_bytes(payload_of(field, FIXED_64)?.try_into().map_err(|_| Malformed)?);
                // JSON has no such numbers, and the SDKs fail on them too.
                self.put(Some(number).filter(|number| number.is_finite()).ok_or(Malformed)?);
            }
            Some((3, field)) => self.value(field, Kind::Text)?,
            Some((4, field)) => self.value(field, Kind::Bool)?,
            Some((5, field)) => self.value(field, Kind::Struct)?,
            Some((_, field)) => self.list(Fields(payload_of(field, SIZED)?), 1, Kind::Value)?,
        }
        Ok(())
    }

    fn base64(&mut self, bytes: &[u8]) {
        self.json.push(b'"');
        let start = self.json.len();
        self.json.resize(start + bytes.len().div_ceil(3) * 4, 0);
        STANDARD.encode_slice(bytes, &mut self.json[start..]).expect("this is the encoded length");
        self.json.push(b'"');
    }

    /// A newer SDK may read text from it, so it is shown as a text file, which screening and redaction search.
    fn unknown(&mut self, field: RawField<'_>, count: usize) -> Decoded {
        self.key(&format!("#{count}"))?;
        let (RawField { number, wire_type, payload }, mut texts) = (field, Vec::new());
        gather_texts(payload, MAX_UNKNOWN_DEPTH, &mut texts);
        let sum = wire::checksum(payload, &texts);
        self.json.extend(format!(r#"{{"field":[{number},{wire_type},{sum}],"mediaType":"text/plain","raw":"#).bytes());
        self.base64(payload);
        self.json.extend(br#","bytes":"#);
        self.base64(&texts);
        self.json.push(b'}');
        Ok(())
    }
}

/// If `bytes` can be a message, each text in it on a line of its own. A tag or a length beside a text may be a letter,
/// and would run into its first or last word.
fn gather_texts(bytes: &[u8], depth: usize, texts: &mut Vec<u8>) {
    if depth == 0 || Fields(bytes).any(|field| field.is_err()) {
        return;
    }
    for field in Fields(bytes).flatten().filter(|field| field.wire_type == SIZED) {
        if str::from_utf8(field.payload).is_ok() {
            texts.extend_from_slice(field.payload);
            texts.push(b'\n');
        }
        gather_texts(field.payload, depth - 1, texts);
    }
}
