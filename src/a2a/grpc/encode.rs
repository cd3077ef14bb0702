//! Writes a message's JSON as protobuf. What an ordinary encoder wrote comes back byte for byte.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::schema::{Kind, Message, Rule, common};
use super::wire::{self, FIXED_64, SIZED, Writer};
use crate::a2a::json::{Value, spells};

/// An edit has left a value that its field cannot hold.
#[derive(Debug)]
pub struct Unencodable;

type Encoded = Result<(), Unencodable>;

/// Appends the message. A member that it has no field for is left out.
pub fn from_json(json: Value<'_>, message: &Message, output: &mut Vec<u8>) -> Encoded {
    let mut writer = Writer::default();
    write_message(json, message, &mut writer)?;
    writer.append_to(output);
    Ok(())
}

fn parsed<T: std::str::FromStr>(value: Value<'_>) -> Result<T, Unencodable> {
    value.raw().trim_matches('"').parse().map_err(|_| Unencodable)
}

fn bytes_of(value: Value<'_>) -> Result<Vec<u8>, Unencodable> {
    STANDARD.decode(&*value.as_str().ok_or(Unencodable)?).map_err(|_| Unencodable)
}

fn write_message(object: Value<'_>, message: &Message, writer: &mut Writer) -> Encoded {
    for (key, value) in object.members() {
        if key.starts_with('#') {
            write_unknown(value, writer)?;
        } else if let Some(field) = message.0.iter().find(|field| spells(&key, field.name)) {
            match field.rule {
                _ if value.is_null() && !matches!(field.kind, Kind::Value) => {}
                Rule::One | Rule::Choice => write_value(field.number, value, field.kind, writer)?,
                Rule::Many => write_list(field.number, value, field.kind, writer)?,
                Rule::Map => write_map(field.number, value, field.kind, writer)?,
            }
        }
    }
    Ok(())
}

fn write_list(number: u32, list: Value<'_>, kind: Kind, writer: &mut Writer) -> Encoded {
    list.items().try_for_each(|item| write_value(number, item, kind, writer))
}

fn write_map(number: u32, map: Value<'_>, kind: Kind, writer: &mut Writer) -> Encoded {
    map.members().try_for_each(|(key, value)| {
        writer.nested(number, |writer| {
            writer.sized(1, key.as_bytes());
            write_value(2, value, kind, writer)
        })
    })
}

fn write_value(number: u32, value: Value<'_>, kind: Kind, writer: &mut Writer) -> Encoded {
    match kind {
        Kind::Text => writer.sized(number, value.as_str().ok_or(Unencodable)?.as_bytes()),
        Kind::Bytes => writer.sized(number, &bytes_of(value)?),
        Kind::Bool => writer.varint(number, value.is_true().into()),
        Kind::Int => writer.varint(number, parsed::<i32>(value)? as u64),
        Kind::Enum(names) => match value.as_str().and_then(|name| names.iter().position(|known| *known == name)) {
            Some(index) => writer.varint(number, index as u64),
            None => write_value(number, value, Kind::Int, writer)?,
        },
        Kind::Time => writer.nested(number, |writer| {
            let nanoseconds = parsed::<jiff::Timestamp>(value)?.as_nanosecond();
            let parts = [(1, nanoseconds.div_euclid(1_000_000_000)), (2, nanoseconds.rem_euclid(1_000_000_000))];
            parts
                .into_iter()
                .filter(|(_, part)| *part != 0)
                .for_each(|(number, part)| writer.varint(number, part as u64));
            Ok(())
        })?,
        Kind::Of(message) => writer.nested(number, |writer| write_message(value, message, writer))?,
        Kind::Any => write_value(number, value, Kind::Of(&common::ANY_ERROR_INFO), writer)?,
        Kind::Struct => writer.nested(number, |writer| write_map(1, value, Kind::Value, writer))?,
        Kind::Value => writer.nested(number, |writer| write_any_value(value, writer))?,
    }
    Ok(())
}

fn write_any_value(value: Value<'_>, writer: &mut Writer) -> Encoded {
    match value.raw().as_bytes()[0] {
        b'n' => writer.varint(1, 0),
        b'"' => write_value(3, value, Kind::Text, writer)?,
        b't' | b'f' => write_value(4, value, Kind::Bool, writer)?,
        b'{' => write_value(5, value, Kind::Struct, writer)?,
        b'[' => writer.nested(6, |writer| write_list(1, value, Kind::Value, writer))?,
        _ => {
            writer.tag(2, FIXED_64);
            writer.bytes.extend(parsed::<f64>(value)?.to_le_bytes());
        }
    }
    Ok(())
}

/// A mask inside an unknown field would break the lengths in it, so such a field is left out whole.
fn write_unknown(value: Value<'_>, writer: &mut Writer) -> Encoded {
    let facts: Vec<u64> = value.get("field").ok_or(Unencodable)?.items().map(parsed).collect::<Result<_, _>>()?;
    let [number, wire_type, sum] = facts[..] else { return Err(Unencodable) };
    let [payload, texts] = ["raw", "bytes"].map(|name| bytes_of(value.get(name).ok_or(Unencodable)?));
    let (payload, texts) = (payload?, texts?);
    match wire_type as u8 {
        _ if wire::checksum(&payload, &texts) != sum => {}
        SIZED => writer.sized(number as u32, &payload),
        wire_type => {
            writer.tag(number as u32, wire_type);
            writer.bytes.extend(payload);
        }
    }
    Ok(())
}
