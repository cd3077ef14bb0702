//! JSON in the one spelling that a verifier computes.

use std::fmt::Write;

use serde_json::Value;

use crate::a2a::json::{self, quote};

#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    /// RFC 8785.
    Jcs,
    /// Python's `json.dumps`, with sorted keys and no spaces.
    Python,
}

/// serde_json's own reading of a number may be off in the last digit.
pub fn tree(value: json::Value<'_>) -> Value {
    if value.is_object() {
        value.members().map(|(key, member)| (key.into_owned(), tree(member))).collect()
    } else if value.is_array() {
        value.items().map(tree).collect()
    } else if let Some(text) = value.as_str() {
        text.into()
    } else {
        let raw = value.raw();
        let integer = raw.parse::<i64>().map(Value::from).or_else(|_| raw.parse::<u64>().map(Value::from));
        let other = || raw.parse::<f64>().map(Value::from).ok().or_else(|| raw.parse::<bool>().map(Value::from).ok());
        integer.ok().or_else(other).unwrap_or_default()
    }
}

impl Spelling {
    /// The SDKs leave out whatever is null or empty, from the leaves up. `None` if nothing is left.
    pub fn write(self, value: &Value) -> Option<String> {
        match value {
            Value::Null => None,
            Value::Bool(flag) => Some(flag.to_string()),
            Value::Number(number) if self == Self::Jcs => Some(ryu_js::Buffer::new().format(number.as_f64()?).into()),
            Value::Number(number) if number.is_f64() => number.as_f64().map(python_float),
            Value::Number(number) => Some(number.to_string()),
            Value::String(text) => (!text.is_empty()).then(|| self.text(text)),
            Value::Array(items) => {
                let items: Vec<String> = items.iter().filter_map(|item| self.write(item)).collect();
                (!items.is_empty()).then(|| json::array(items))
            }
            Value::Object(members) => {
                let mut members: Vec<_> = members.iter().collect();
                match self {
                    Self::Jcs => members.sort_by(|(one, _), (other, _)| one.encode_utf16().cmp(other.encode_utf16())),
                    Self::Python => members.sort_by_key(|(key, _)| *key),
                }
                let member =
                    |(key, value): (&String, &Value)| Some(format!("{}:{}", self.text(key), self.write(value)?));
                let members: Vec<String> = members.into_iter().filter_map(member).collect();
                (!members.is_empty()).then(|| format!("{{{}}}", members.join(",")))
            }
        }
    }

    fn text(self, text: &str) -> String {
        if self == Self::Jcs {
            return quote(text);
        }
        let mut ascii = String::new();
        for unit in quote(text).encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte @ b' '..=b'~') => ascii.push(byte.into()),
                _ => drop(write!(ascii, "\\u{unit:04x}")),
            }
        }
        ascii
    }
}

/// Rust turns to an exponent where Python does, and writes it without a plus or a leading zero.
fn python_float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_has_its_own_numbers_escapes_and_order() {
        for (name, text, jcs, python) in [
            ("numbers", "[1.0,2,1e21,1e-5,-0.0]", "[1,2,1e+21,0.00001,0]", "[1.0,2,1e+21,1e-05,-0.0]"),
            ("escapes", r#""é\n\u007f""#, "\"é\\n\u{7f}\"", r#""\u00e9\n\u007f""#),
            ("order", r#"{"～":1,"😀":2}"#, r#"{"😀":2,"～":1}"#, r#"{"\uff5e":1,"\ud83d\ude00":2}"#),
            ("empties", r#"{"a":[{"b":""},null],"c":false}"#, r#"{"c":false}"#, r#"{"c":false}"#),
        ] {
            let value = tree(json::Document::parse(text.as_bytes(), 9).unwrap().root());
            let written = [Spelling::Jcs, Spelling::Python].map(|spelling| spelling.write(&value).unwrap());
            assert_eq!(written, [jcs, python], "{name}");
        }
    }
}
