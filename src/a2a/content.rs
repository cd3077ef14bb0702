//! A walk over everything that a call or a reply says, for screening and redaction alike.

use std::borrow::Cow;
use std::cell::LazyCell;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::json::{Edits, Value, spells};

/// Fields that hold ids and page tokens, except inside free-form `data` and `metadata`.
const ID_FIELDS: [&str; 8] =
    ["id", "taskId", "contextId", "messageId", "artifactId", "referenceTaskIds", "pageToken", "nextPageToken"];
const FILE_FIELDS: [&str; 3] = ["raw", "bytes", "fileWithBytes"];
/// The fields in which a caller's webhook holds the caller's own credentials. Their names say nothing of a leak.
const WEBHOOK_FIELDS: [&str; 2] = ["token", "credentials"];
/// The first bytes of a binary file are not UTF-8. This many digits of base64 are decoded to see that.
const FILE_HEAD: usize = 512;
/// A file of such a type is text even if it is not valid UTF-8.
const TEXT_TYPES: [&str; 7] = ["text/", "/json", "+json", "yaml", "/xml", "+xml", "/toml"];
/// The keys that nearly every call or reply has. They say nothing.
#[rustfmt::skip]
const COMMON_KEYS: [&str; 18] = [
    "jsonrpc", "id", "result", "kind", "message", "messageId", "role", "parts", "text", "task", "taskId", "contextId",
    "status", "state", "artifact", "artifacts", "artifactId", "history",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place<'k> {
    Id,
    /// The caller's own credential for its webhook.
    Credential,
    /// Any other text, with the key that holds it, if one does.
    Text(&'k str),
}

pub trait Reader {
    /// Gives the text's replacement, if it needs one.
    fn text(&mut self, text: &str, place: Place<'_>) -> Option<String>;

    /// The text parts of one message or artifact, which a reader takes as one text. `holder` is
    /// that message or artifact. Gives their replacements, if they need any.
    fn parts(&mut self, holder: Value<'_>, texts: &[Cow<'_, str>]) -> Option<Vec<String>>;
}

/// Shows `reader` every string and uncommon key under `value`, and collects its replacements.
pub fn walk(value: Value<'_>, reader: &mut impl Reader) -> Edits {
    let mut walk = Walk { reader, edits: Edits::default() };
    walk.value(value, Place::Text(""), false);
    walk.edits
}

/// The text parts of a message or an artifact: the ones that `walk` shows to `Reader::parts`.
pub fn text_parts<'d>(holder: Value<'d>) -> impl Iterator<Item = (Value<'d>, Cow<'d, str>)> {
    let lists = holder.members().filter(|(key, _)| spells(key, "parts") || spells(key, "content"));
    lists.flat_map(|(_, parts)| texts_in(parts))
}

/// Takes out of each message under `value` the text parts that are unwanted, if other text stays. Says how many.
pub fn remove_parts(value: Value<'_>, is_unwanted: &mut impl FnMut(&str) -> bool, edits: &mut Edits) -> usize {
    let mut count = value.items().map(|item| remove_parts(item, is_unwanted, edits)).sum();
    for (key, member) in value.members().filter(|(key, _)| !spells(key, "data") && !spells(key, "metadata")) {
        if !spells(&key, "parts") && !spells(&key, "content") {
            count += remove_parts(member, is_unwanted, edits);
            continue;
        }
        let mut keeps_text = false;
        let mut judge = |part: Value<'_>| {
            let text = part.text_field("text").filter(|text| !text.trim().is_empty());
            let is_removed = text.as_deref().is_some_and(&mut *is_unwanted);
            keeps_text |= text.is_some() && !is_removed;
            is_removed
        };
        let parts: Vec<_> = member.items().map(|part| (part, judge(part))).collect();
        let removed = parts.iter().filter(|(_, is_removed)| *is_removed).count();
        if keeps_text && removed > 0 {
            edits.remove_items(&parts);
            count += removed;
        }
    }
    count
}

fn texts_in<'d>(parts: Value<'d>) -> impl Iterator<Item = (Value<'d>, Cow<'d, str>)> {
    parts.items().flat_map(|part| part.spellings("text")).filter_map(|value| Some((value, value.as_str()?)))
}

struct Walk<'r, R> {
    reader: &'r mut R,
    edits: Edits,
}

impl<R: Reader> Walk<'_, R> {
    fn value(&mut self, value: Value<'_>, place: Place<'_>, free_form: bool) {
        if let Some(text) = value.as_str() {
            self.text(value, &text, place);
        } else if value.is_object() {
            self.object(value, free_form, false);
        } else {
            value.items().for_each(|item| self.value(item, place, free_form));
        }
    }

    fn text(&mut self, value: Value<'_>, text: &str, place: Place<'_>) {
        if let Some(replacement) = self.reader.text(text, place) {
            self.edits.replace_text(value, &replacement);
        }
    }

    fn object(&mut self, object: Value<'_>, free_form: bool, is_part: bool) {
        // Each look at the other members happens once, however often a key is repeated.
        let says_text = LazyCell::new(|| says_text(object));
        let named_by_member = LazyCell::new(|| object.text_field("name").or_else(|| object.text_field("key")));
        for (key, value) in object.entries() {
            let name = key.as_str().unwrap_or_default();
            if free_form || !COMMON_KEYS.contains(&&*name) {
                self.text(key, &name, Place::Text(""));
            }
            let is = |field: &str| !free_form && spells(&name, field);
            if is_part && is("text") && value.is_string() {
                // `parts` has shown it.
            } else if value.is_array() && (is("parts") || is("content")) {
                self.parts(object, value);
            } else if ID_FIELDS.into_iter().any(is) {
                self.value(value, Place::Id, true);
            } else if !(FILE_FIELDS.into_iter().any(is) && self.file(value, *says_text)) {
                let place = match &*name {
                    // As in `{"name": "DB_PASSWORD", "value": "…"}`.
                    "value" | "Value" => Place::Text(named_by_member.as_deref().unwrap_or(&name)),
                    _ if WEBHOOK_FIELDS.into_iter().any(is) => Place::Credential,
                    name => Place::Text(name),
                };
                self.value(value, place, free_form || is("data") || is("metadata"));
            }
        }
    }

    fn parts(&mut self, holder: Value<'_>, parts: Value<'_>) {
        let (values, texts): (Vec<_>, Vec<_>) = texts_in(parts).unzip();
        let replacements = self.reader.parts(holder, &texts).unwrap_or_default();
        for ((value, text), replacement) in values.into_iter().zip(&texts).zip(replacements) {
            if *text != replacement {
                self.edits.replace_text(value, &replacement);
            }
        }
        for part in parts.items() {
            if part.is_object() {
                self.object(part, false, true);
            } else {
                self.value(part, Place::Text(""), true);
            }
        }
    }

    /// Shows an inline text file decoded. False if `value` should be read as plain text instead.
    fn file(&mut self, value: Value<'_>, says_text: bool) -> bool {
        let Some(encoded) = value.as_str() else { return false };
        let is_text = |bytes: &[u8]| says_text || begins_as_text(bytes);
        let head = encoded.as_bytes().get(..FILE_HEAD).and_then(decode_base64);
        if head.is_some_and(|head| !is_text(&head)) {
            return !may_be_plain_text(encoded.as_bytes());
        }
        let Some(bytes) = decode_base64(encoded.as_bytes()) else { return false };
        let mut replace = |bytes: &[u8]| {
            let replacement =
                is_text(bytes).then(|| self.reader.text(&String::from_utf8_lossy(bytes), Place::Text("")));
            replacement.flatten().map(|text| STANDARD.encode(text))
        };
        // The 0.3 Python SDK encodes a file twice over REST. A short one may also be a key that only looks like base64.
        let replacement = match STANDARD.decode(&bytes) {
            Ok(inner) if bytes.len() >= FILE_HEAD && !is_text(&inner) => None,
            inner => replace(&bytes).or_else(|| replace(&inner.ok()?).map(|inner| STANDARD.encode(inner))),
        };
        match replacement {
            Some(replacement) => self.edits.replace_text(value, &replacement),
            None => return !may_be_plain_text(encoded.as_bytes()),
        }
        true
    }
}

fn says_text(holder: Value<'_>) -> bool {
    let media_types = ["mediaType", "mimeType"].into_iter().filter_map(|name| holder.text_field(name));
    media_types.map(|name| name.to_ascii_lowercase()).any(|name| TEXT_TYPES.iter().any(|word| name.contains(word)))
}

fn begins_as_text(file: &[u8]) -> bool {
    let head = &file[..file.len().min(FILE_HEAD / 4 * 3)];
    // The head may end inside a character.
    !str::from_utf8(head).is_err_and(|error| error.error_len().is_some())
}

/// Servers skip what is not base64, but one that does not would show it as text. `-` and `_` are digits of the URL-safe
/// alphabet, so they count only where a file is as short as a key.
fn may_be_plain_text(encoded: &[u8]) -> bool {
    memchr::memchr3(b' ', b'.', b':', encoded).is_some()
        || (encoded.len() < FILE_HEAD && memchr::memchr2(b'-', b'_', encoded).is_some())
}

/// As lenient as Python and Node: either alphabet, any padding, and other characters skipped.
fn decode_base64(encoded: &[u8]) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new()
            .with_decode_allow_trailing_bits(true)
            .with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    LENIENT.decode(encoded).ok().or_else(|| {
        let mut digits: Vec<u8> = encoded
            .iter()
            .filter_map(|&byte| match byte {
                b'-' => Some(b'+'),
                b'_' => Some(b'/'),
                _ => (byte.is_ascii_alphanumeric() || b"+/".contains(&byte)).then_some(byte),
            })
            .collect();
        if digits.len() % 4 == 1 {
            digits.pop();
        }
        LENIENT.decode(digits).ok()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::a2a::json::Document;

    struct Shout;

    impl Reader for Shout {
        fn text(&mut self, text: &str, place: Place<'_>) -> Option<String> {
            (place != Place::Id && text.contains("word")).then(|| text.replace("word", "WORD"))
        }

        fn parts(&mut self, _: Value<'_>, texts: &[Cow<'_, str>]) -> Option<Vec<String>> {
            Some(texts.iter().map(|text| format!("<{text}>")).collect())
        }
    }

    #[test]
    fn every_place_is_shown_and_ids_are_told_apart() {
        let message = |word: &str, text: &str| {
            let once = STANDARD.encode(format!("a {word}"));
            json!({
                "taskId": "word",
                "metadata": {"taskId": word, word: [word]},
                "parts": [
                    {"text": text, "metadata": {"text": word}},
                    {"data": {"id": word, "parts": [{"text": word}]}},
                    {"raw": once},
                    {"file": {"fileWithBytes": STANDARD.encode(&once)}},
                    {"raw": STANDARD.encode(b"\xff word"), "mediaType": "image/png"},
                ],
            })
        };
        let text = message("word", "hi").to_string();
        let document = Document::parse(text.as_bytes(), 64).unwrap();
        let edited = document.edited(walk(document.root(), &mut Shout)).unwrap();
        assert_eq!(serde_json::from_str::<serde_json::Value>(&edited).unwrap(), message("WORD", "<hi>"));
    }

    #[test]
    fn a_file_is_searched_if_it_begins_as_text_or_says_that_it_is() {
        let long = |head: &[u8], tail: &[u8]| [head, "é word ".repeat(100).as_bytes(), tail].concat();
        for (name, file, media_type, is_searched) in [
            ("text", long(b"", b""), "", true),
            ("text whose head ends inside a character", long(b"1234567", b""), "", true),
            ("text behind a picture's signature", long(b"GIF89a", b""), "image/gif", true),
            ("text with a late stray byte", long(b"", b"\xff"), "", true),
            ("binary", long(b"\xff", b""), "", false),
            ("short binary", b"\xff word".to_vec(), "", false),
            ("binary that says it is text", long(b"\xff", b""), "text/plain", true),
        ] {
            let once = STANDARD.encode(&file);
            for encoded in [STANDARD.encode(&once), base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(&file), once] {
                let text = json!({"parts": [{"raw": encoded, "mediaType": media_type}]}).to_string();
                let document = Document::parse(text.as_bytes(), 64).unwrap();
                assert_eq!(document.edited(walk(document.root(), &mut Shout)).is_some(), is_searched, "{name}");
            }
        }
    }

    #[test]
    fn base64_is_read_as_servers_read_it() {
        for encoded in ["YSB3b3JkPz8/", "YSB3b3JkPz8_", "YSB3\r\nb3Jk Pz8/=", "YSB3b3JkPz8/A"] {
            assert_eq!(decode_base64(encoded.as_bytes()).unwrap(), b"a word???", "{encoded}");
        }
    }
}
