//! A message travels behind a flag for compression, and its length.

use super::{DecodeError, Message, Unencodable, from_json, to_json};
use crate::a2a::reply;
use crate::refusal::Refusal;

pub const HEAD_BYTES: usize = 5;

/// The message's length. `None` if it is compressed.
pub fn length_in([flag, length @ ..]: [u8; HEAD_BYTES]) -> Option<usize> {
    (flag == 0).then_some(u32::from_be_bytes(length) as usize)
}

/// The JSON of a request's one message. Servers would ignore a second.
pub fn read_request(body: &[u8], message: &Message) -> Result<Vec<u8>, Refusal> {
    let invalid = |advice| Refusal::invalid_call(-32600, advice);
    let (head, bytes) = body.split_first_chunk().ok_or_else(|| invalid("Send one gRPC message."))?;
    let length = length_in(*head).ok_or_else(|| Refusal::invalid_call(-32601, "Send the message uncompressed."))?;
    if length != bytes.len() {
        return Err(invalid("Send exactly one gRPC message."));
    }
    let mut json = Vec::new();
    to_json(bytes, message, &mut json).map_err(|error| match error {
        DecodeError::Malformed => invalid("The message is not protobuf of this method's type, or holds a group."),
        DecodeError::Repeated => invalid("The message gives a field or a key twice. Give each once."),
        DecodeError::TooDeep => invalid("The message is nested too deeply."),
        DecodeError::TooLarge => invalid("The message holds too many empty or unknown fields."),
    })?;
    Ok(json)
}

/// Appends one frame.
pub fn write(json: &[u8], message: &Message, output: &mut Vec<u8>) -> Result<(), Unencodable> {
    let document = reply::parse(json).ok().flatten().ok_or(Unencodable)?;
    let start = output.len() + HEAD_BYTES;
    output.resize(start, 0);
    from_json(document.root(), message, output)?;
    let length = u32::try_from(output.len() - start).map_err(|_| Unencodable)?;
    output[start - 4..start].copy_from_slice(&length.to_be_bytes());
    Ok(())
}
