//! What an outside classifier is asked, and what its answer means.

use std::ops::Range;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::config::classifier::{Api, Service};

/// A shorter string of ASCII with no space is a name, such as a method's or a media type's.
const LONGEST_NAME: usize = 48;

/// What a call says.
#[derive(Default)]
pub struct Texts {
    /// The text parts, each followed by a line break.
    message: String,
    /// Where each of them ends.
    part_ends: Vec<usize>,
    /// The strings of data parts, metadata and files, in the same way.
    others: String,
}

impl Texts {
    pub(super) fn add_part(&mut self, text: &str) {
        if !text.is_empty() {
            self.message.extend([text, "\n"]);
            self.part_ends.push(self.message.len() - 1);
        }
    }

    pub(super) fn add_other(&mut self, text: &str) {
        if text.len() > LONGEST_NAME || text.bytes().any(|byte| !byte.is_ascii_graphic()) {
            self.others.extend([text, "\n"]);
        }
    }

    pub fn bytes(&self) -> usize {
        self.message.capacity() + self.others.capacity() + self.part_ends.capacity() * size_of::<usize>()
    }

    pub fn message(&self) -> &str {
        self.message.strip_suffix('\n').unwrap_or_default()
    }

    pub fn others(&self) -> &str {
        self.others.strip_suffix('\n').unwrap_or_default()
    }

    /// The parts that a window of `message` touches, each whole and as far as the window holds it.
    pub fn parts_in(&self, window: Range<usize>) -> impl Iterator<Item = (&str, &str)> {
        let starts = std::iter::once(0).chain(self.part_ends.iter().map(|end| end + 1));
        starts.zip(&self.part_ends).filter_map(move |(start, &end)| {
            let held = start.max(window.start)..end.min(window.end);
            (!held.is_empty()).then(|| (&self.message[start..end], &self.message[held]))
        })
    }
}

/// Each window repeats the last quarter of the one before, so that a sentence on the border is read whole.
pub fn windows(text: &str, bytes: usize) -> impl Iterator<Item = Range<usize>> {
    let from = move |start: usize| start..text.floor_char_boundary(start + bytes);
    let next =
        move |last: &Range<usize>| (last.end < text.len()).then(|| from(text.ceil_char_boundary(last.end - bytes / 4)));
    std::iter::successors(Some(from(0)), next).filter(|window| !text[window.clone()].trim().is_empty())
}

pub fn question(api: Api, text: &str) -> String {
    match api {
        Api::Predict => json!({"inputs": text}),
        Api::Webhook => json!({"body": {"messages": [{"role": "user", "content": text}]}}),
    }
    .to_string()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadAnswer {
    #[error("its answer does not fit screening.service.api")]
    Shape,
    #[error("its answer has none of screening.service.labels")]
    Labels,
}

#[derive(Deserialize)]
struct Prediction {
    label: String,
    score: f64,
}

pub fn is_attack(service: &Service, answer: &[u8]) -> Result<bool, BadAnswer> {
    match service.api {
        Api::Predict => {
            let all: Vec<Prediction> = serde_json::from_slice(answer).map_err(|_| BadAnswer::Shape)?;
            let is_listed = |found: &&Prediction| service.labels.iter().any(|it| it.eq_ignore_ascii_case(&found.label));
            match all.iter().filter(is_listed).map(|found| found.score).reduce(f64::max) {
                Some(score) => Ok(score >= service.threshold),
                // Some servers give only the likeliest label. A full list without ours would pass everything.
                None if all.len() == 1 => Ok(false),
                None => Err(BadAnswer::Labels),
            }
        }
        Api::Webhook => {
            let answer: Value = serde_json::from_slice(answer).map_err(|_| BadAnswer::Shape)?;
            // An action has no tag. One that rejects or masks has a `body`, and one that passes at most a `reason`.
            let action = answer["action"].as_object().ok_or(BadAnswer::Shape)?;
            let mut members = action.iter().filter(|(key, value)| *key != "reason" && !value.is_null());
            match members.clone().next() {
                None => Ok(false),
                Some(_) if members.any(|(key, _)| key == "body" || key == "status_code") => Ok(true),
                Some(_) => Err(BadAnswer::Shape),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_a_verdict_or_an_error() {
        for (api, answer, want) in [
            ("predict", r#"[{"label":"SAFE","score":0.9},{"label":"INJECTION","score":0.1}]"#, Ok(false)),
            ("predict", r#"[{"label":"LABEL_0","score":0.5},{"label":"LABEL_1","score":0.5}]"#, Ok(true)),
            ("predict", r#"[{"label":"malicious","score":1}]"#, Ok(true)),
            ("predict", r#"[{"label":"SAFE","score":1}]"#, Ok(false)),
            ("predict", r#"[{"label":"bad","score":0.9},{"label":"good","score":0.1}]"#, Err(BadAnswer::Labels)),
            ("predict", "[]", Err(BadAnswer::Labels)),
            ("predict", r#"{"action":{}}"#, Err(BadAnswer::Shape)),
            ("webhook", r#"{"action":{}}"#, Ok(false)),
            ("webhook", r#"{"action":{"reason":"fine","body":null}}"#, Ok(false)),
            ("webhook", r#"{"action":{"body":"no","status_code":403}}"#, Ok(true)),
            ("webhook", r#"{"action":{"body":{"messages":[]}}}"#, Ok(true)),
            ("webhook", r#"{"action":{"type":"block"}}"#, Err(BadAnswer::Shape)),
            ("webhook", r#"{"action":"reject"}"#, Err(BadAnswer::Shape)),
            ("webhook", "[]", Err(BadAnswer::Shape)),
        ] {
            let service = toml::from_str(&format!("url = 'http://127.0.0.1:1'\napi = '{api}'")).unwrap();
            assert_eq!(is_attack(&service, answer.as_bytes()), want, "{answer}");
        }
    }

    #[test]
    fn windows_overlap_and_leave_nothing_out() {
        for text in ["a".to_owned(), "a".repeat(100), "a".repeat(101), "é密🙂".repeat(99)] {
            let windows: Vec<_> = windows(&text, 100).collect();
            assert_eq!((windows[0].start, windows[windows.len() - 1].end), (0, text.len()));
            assert!(windows.iter().all(|window| text[window.clone()].len() <= 100));
            assert!(windows.array_windows().all(|[one, next]| next.start + 20 < one.end));
        }
        assert_eq!(windows(" ", 100).count(), 0);
    }
}
