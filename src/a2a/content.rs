//! A walk over everything that a call or a reply says, for screening and redaction alike.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::json::{Edits, Value, spells};

/// Fields that hold ids and page tokens, except inside free-form `data` and `metadata`.
const ID_FIELDS: [&str; 8] =
    ["id", "taskId", "contextId", "messageId", "artifactId", "referenceTaskIds", "pageToken", "nextPageToken"];
const FILE_FIELDS: [&str; 3] = ["raw", "bytes", "fileWithBytes"];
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
            } else if !(FILE_FIELDS.into_iter().any(is) && self.file(object, value)) {
                self.value(value, Place::Text(&name), free_form || is("data") || is("metadata"));
            }
        }
    }

    fn parts(&mut self, holder: Value<'_>, parts: Value<'_>) {
        let values = || parts.items().flat_map(|part| part.spellings("text")).filter(|text| text.is_string());
        let texts: Vec<_> = values().filter_map(Value::as_str).collect();
        let replacements = self.reader.parts(holder, &texts).unwrap_or_default();
        for ((value, text), replacement) in values().zip(&texts).zip(replacements) {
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
    fn file(&mut self, holder: Value<'_>, value: Value<'_>) -> bool {
        let Some(encoded) = value.as_str() else { return false };
        let Some(bytes) = decode_base64(encoded.as_bytes()) else { return false };
        let says_text = ["mediaType", "mimeType"]
            .into_iter()
            .filter_map(|name| holder.text_field(name))
            .map(|media_type| media_type.to_ascii_lowercase())
            .any(|media_type| TEXT_TYPES.iter().any(|word| media_type.contains(word)));
        let mut replace = |bytes: &[u8]| {
            let text = String::from_utf8_lossy(bytes);
            let is_text = says_text || matches!(text, Cow::Borrowed(_));
            is_text.then(|| self.reader.text(&text, Place::Text("")))?.map(|text| STANDARD.encode(text))
        };
        // The 0.3 Python SDK encodes a file twice over REST.
        let twice = || STANDARD.decode(&bytes).ok();
        let replacement = replace(&bytes).or_else(|| replace(&twice()?).map(|inner| STANDARD.encode(inner)));
        match replacement {
            Some(replacement) => self.edits.replace_text(value, &replacement),
            // Servers skip what is not base64, but one that does not would show it as text.
            None => return !encoded.contains([' ', '-', '_', '.', ':']),
        }
        true
    }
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
    fn base64_is_read_as_servers_read_it() {
        for encoded in ["YSB3b3JkPz8/", "YSB3b3JkPz8_", "YSB3\r\nb3Jk Pz8/=", "YSB3b3JkPz8/A"] {
            assert_eq!(decode_base64(encoded.as_bytes()).unwrap(), b"a word???", "{encoded}");
        }
    }
}
