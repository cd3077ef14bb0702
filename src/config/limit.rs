//! Counts and sizes in the settings.

use std::num::NonZeroU32;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

const UNITS: [(&str, u64); 8] = [
    ("", 1),
    ("B", 1),
    ("KiB", 1 << 10),
    ("MiB", 1 << 20),
    ("GiB", 1 << 30),
    ("kB", 1_000),
    ("MB", 1_000_000),
    ("GB", 1_000_000_000),
];

/// A limit that knows whether the operator set it, since other limits depend on that.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(from = "NonZeroU32", into = "NonZeroU32")]
pub struct Limit {
    value: NonZeroU32,
    is_set: bool,
}

impl Limit {
    pub(super) fn by_default(value: NonZeroU32) -> Self {
        Self { value, is_set: false }
    }

    pub fn get(self) -> u32 {
        self.value.get()
    }

    /// The value, if it is the operator's.
    pub fn given(self) -> Option<u32> {
        self.is_set.then_some(self.get())
    }

    pub(super) fn shrink_default_to(&mut self, most: NonZeroU32) {
        if !self.is_set {
            self.value = self.value.min(most);
        }
    }
}

impl From<NonZeroU32> for Limit {
    fn from(value: NonZeroU32) -> Self {
        Self { value, is_set: true }
    }
}

impl From<Limit> for NonZeroU32 {
    fn from(limit: Limit) -> Self {
        limit.value
    }
}

/// A number of bytes, or text such as `"16MiB"`.
pub(super) fn size<'de, D: Deserializer<'de>, T: From<NonZeroU32>>(deserializer: D) -> Result<T, D::Error> {
    let bytes = match toml::Value::deserialize(deserializer)? {
        toml::Value::Integer(bytes) => bytes.try_into().ok(),
        other => other.as_str().and_then(parse_size),
    };
    let bytes = bytes.and_then(|bytes| NonZeroU32::new(bytes.try_into().ok()?));
    let advice = "write a size above 0 and under 4 GiB, in bytes or as a whole number with a unit, such as \"16MiB\"";
    bytes.map(T::from).ok_or_else(|| D::Error::custom(advice))
}

fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(text.len()));
    let (_, factor) = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
    number.parse::<u64>().ok()?.checked_mul(*factor)
}

#[cfg(test)]
mod tests {
    use crate::config::{Config, Settings};

    #[test]
    fn a_size_is_bytes_or_a_number_with_a_unit() {
        for (written, want) in [
            ("1000", Some(1000)),
            ("'1000'", Some(1000)),
            ("'16MiB'", Some(16 << 20)),
            ("' 16 mib '", Some(16 << 20)),
            ("'2kB'", Some(2000)),
            ("'3GiB'", Some(3 << 30)),
            ("'4GiB'", None),
            ("'16M'", None),
            ("'1.5MiB'", None),
            ("'0MiB'", None),
            ("-1", None),
            ("'MiB'", None),
        ] {
            let settings = toml::from_str::<Settings>(&format!("limits.body_bytes = {written}"));
            assert_eq!(settings.ok().map(|settings| settings.limits.body_bytes.get()), want, "{written}");
        }
    }

    #[test]
    fn default_sizes_shrink_to_fit_the_budget() {
        for (text, body, reply) in [
            ("", 16 << 20, 64 << 20),
            ("limits.buffered_bytes = '32MiB'", 16 << 20, 32 << 20),
            ("limits.buffered_bytes = '2MiB'", 2 << 20, 2 << 20),
            ("limits = { buffered_bytes = '2MiB', reply_bytes = '8MiB' }", 2 << 20, 8 << 20),
        ] {
            let limits = Config::from_toml(text).settings.limits;
            assert_eq!((limits.body_bytes.get(), limits.reply_bytes.get()), (body, reply), "{text}");
        }
    }
}
