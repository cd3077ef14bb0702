//! JSON that remembers where each value sits.
//!
//! serde_json judges the syntax. The index on top shows what a value tree hides, such as a key
//! given twice, and lets an edit leave every other byte as it was.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;
use std::ops::Range;

use serde::de::{Deserializer, IgnoredAny, Visitor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JsonError {
    NotJson,
    TooDeep,
}

#[derive(Clone, Copy)]
struct Node {
    start: u32,
    end: u32,
    /// The index of the first node after this value and all it holds.
    next: u32,
    has_escape: bool,
}

/// Values and keys in document order.
pub struct Document<'t> {
    text: &'t str,
    nodes: Cow<'t, [Node]>,
}

/// A document's structure, kept apart from its text.
pub struct Index(Vec<Node>);

impl Index {
    /// `bytes` must be those that were parsed.
    pub fn of<'t>(&'t self, bytes: &'t [u8]) -> Document<'t> {
        Document { text: str::from_utf8(bytes).expect("parsing has shown this"), nodes: Cow::Borrowed(&self.0) }
    }
}

impl<'t> Document<'t> {
    pub fn parse(bytes: &'t [u8], max_depth: usize) -> Result<Self, JsonError> {
        let text = str::from_utf8(bytes).map_err(|_| JsonError::NotJson)?;
        let length = u32::try_from(text.len()).map_err(|_| JsonError::NotJson)?;
        serde_json::from_str::<IgnoredAny>(text).map_err(|_| JsonError::NotJson)?;

        // The text is valid from here on, so the first byte of a token says where it ends.
        let mut nodes: Vec<Node> = Vec::with_capacity(64);
        let mut open: Vec<usize> = Vec::with_capacity(8);
        let mut at = 0;
        while at < length {
            let rest = &bytes[at as usize..];
            let mut has_escape = false;
            let size = match rest[0] {
                b'{' | b'[' if open.len() == max_depth => return Err(JsonError::TooDeep),
                b'{' | b'[' => {
                    open.push(nodes.len());
                    1
                }
                b'"' => string_size(rest, &mut has_escape),
                b'-' | b'0'..=b'9' | b'a'..=b'z' => {
                    rest.iter().position(|byte| b",]} \t\r\n".contains(byte)).unwrap_or(rest.len())
                }
                punctuation => {
                    at += 1;
                    if matches!(punctuation, b'}' | b']')
                        && let Some(index) = open.pop()
                    {
                        nodes[index].end = at;
                        nodes[index].next = nodes.len() as u32;
                    }
                    continue;
                }
            };
            let end = at + size as u32;
            nodes.push(Node { start: at, end, next: nodes.len() as u32 + 1, has_escape });
            at = end;
        }
        Ok(Self { text, nodes: nodes.into() })
    }

    pub fn root(&self) -> Value<'_> {
        Value { document: self, index: 0 }
    }

    pub fn into_index(self) -> Index {
        Index(self.nodes.into_owned())
    }

    /// Parsers disagree on which of two equal keys counts.
    pub fn repeats_a_key(&self) -> bool {
        let mut keys = Vec::new();
        (0..self.nodes.len()).map(|index| Value { document: self, index }).any(|value| {
            keys.clear();
            keys.extend(value.members().map(|(key, _)| key));
            if keys.len() <= 8 {
                (1..keys.len()).any(|index| keys[..index].contains(&keys[index]))
            } else {
                keys.iter().collect::<HashSet<_>>().len() < keys.len()
            }
        })
    }

    /// The text with the edits made, or `None` if there are none.
    pub fn edited(&self, Edits(mut edits): Edits) -> Option<String> {
        if edits.is_empty() {
            return None;
        }
        edits.sort_by_key(|(span, _)| span.start);
        let added: usize = edits.iter().map(|(span, json)| json.len().saturating_sub(span.len())).sum();
        let mut text = String::with_capacity(self.text.len() + added);
        let mut copied = 0;
        for (span, json) in edits {
            // An edit inside a value that was replaced whole has nothing left to change.
            if span.start >= copied {
                text.push_str(&self.text[copied..span.start]);
                text.push_str(&json);
                copied = span.end;
            }
        }
        text.push_str(&self.text[copied..]);
        Some(text)
    }
}

/// About how much memory it takes to parse `bytes` and to read their texts. They need not be valid.
pub fn work_bytes(bytes: &[u8]) -> usize {
    let (mut values, mut at) = (1, 0);
    while let Some(byte) = bytes.get(at) {
        values += usize::from(b",:[{".contains(byte));
        at += if *byte == b'"' { string_size(&bytes[at..], &mut false) } else { 1 };
    }
    bytes.len() + 2 * size_of::<Node>() * values
}

fn string_size(from_quote: &[u8], has_escape: &mut bool) -> usize {
    let mut at = 1;
    while let Some(found) = from_quote.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        at += found + 1;
        if from_quote[at - 1] == b'"' {
            break;
        }
        *has_escape = true;
        at += 1;
    }
    at
}

#[derive(Clone, Copy)]
pub struct Value<'d> {
    document: &'d Document<'d>,
    index: usize,
}

impl<'d> Value<'d> {
    fn span(self) -> Range<usize> {
        let node = self.document.nodes[self.index];
        node.start as usize..node.end as usize
    }

    pub fn position(self) -> usize {
        self.index
    }

    /// The value as it was spelled.
    pub fn raw(self) -> &'d str {
        &self.document.text[self.span()]
    }

    fn first_byte(self) -> u8 {
        self.document.text.as_bytes()[self.span().start]
    }

    pub fn is_object(self) -> bool {
        self.first_byte() == b'{'
    }

    pub fn is_array(self) -> bool {
        self.first_byte() == b'['
    }

    pub fn is_string(self) -> bool {
        self.first_byte() == b'"'
    }

    pub fn is_null(self) -> bool {
        self.first_byte() == b'n'
    }

    pub fn is_true(self) -> bool {
        self.first_byte() == b't'
    }

    #[inline]
    pub fn as_str(self) -> Option<Cow<'d, str>> {
        #[cfg(test)]
        crate::testing::count_steps(if self.is_string() { self.raw().len() } else { 1 });
        if self.document.nodes[self.index].has_escape {
            return self.unescaped().map(Cow::Owned);
        }
        let Range { start, end } = self.span();
        self.is_string().then(|| Cow::Borrowed(&self.document.text[start + 1..end - 1]))
    }

    #[inline(never)]
    fn unescaped(self) -> Option<String> {
        serde_json::Deserializer::from_str(self.raw()).deserialize_bytes(LossyText).ok()
    }

    fn children(self, of: u8) -> impl Iterator<Item = Self> {
        let nodes = &self.document.nodes;
        let end = if self.first_byte() == of { nodes[self.index].next as usize } else { 0 };
        let mut next = self.index + 1;
        std::iter::from_fn(move || {
            let index = Some(next).filter(|&index| index < end)?;
            next = nodes[index].next as usize;
            #[cfg(test)]
            crate::testing::count_steps(1);
            Some(Self { index, ..self })
        })
    }

    /// Nothing, unless this is an array.
    pub fn items(self) -> impl Iterator<Item = Self> {
        self.children(b'[')
    }

    /// Keys, as values that can be edited, and what they hold. Nothing, unless this is an object.
    pub fn entries(self) -> impl Iterator<Item = (Self, Self)> {
        let mut children = self.children(b'{');
        std::iter::from_fn(move || children.next().zip(children.next()))
    }

    pub fn members(self) -> impl Iterator<Item = (Cow<'d, str>, Self)> {
        self.entries().map(|(key, value)| (key.as_str().unwrap_or_default(), value))
    }

    /// Leaves out, without reading them, most keys that cannot spell `name`. A call makes some hundred of these tests.
    fn members_like(self, name: &str) -> impl Iterator<Item = (Cow<'d, str>, Self)> {
        let Document { text, nodes } = self.document;
        let is_like = move |(key, _): &(Self, Self)| {
            let Node { start, end, has_escape, .. } = nodes[key.index];
            has_escape || may_spell(&text.as_bytes()[start as usize + 1..end as usize - 1], name)
        };
        self.entries().filter(is_like).map(|(key, value)| (key.as_str().unwrap_or_default(), value))
    }

    /// The member with exactly this key.
    pub fn get(self, name: &str) -> Option<Self> {
        self.members_like(name).find(|(key, _)| key == name).map(|(_, value)| value)
    }

    /// The members that some server reads as the field `name`. Null counts as absent.
    pub fn spellings(self, name: &str) -> impl Iterator<Item = Self> {
        self.members_like(name)
            .filter(move |(key, value)| spells(key, name) && !value.is_null())
            .map(|(_, value)| value)
    }

    pub fn field(self, name: &str) -> Option<Self> {
        self.spellings(name).next()
    }

    pub fn text_field(self, name: &str) -> Option<Cow<'d, str>> {
        self.field(name)?.as_str()
    }
}

/// Whether a server could read `key` as `name`: ProtoJSON takes snake_case, Go ignores case, and
/// Python's protobuf ends a key at a NUL.
#[inline]
pub fn spells(key: &str, name: &str) -> bool {
    #[cfg(test)]
    crate::testing::count_steps(1);
    may_spell(key.as_bytes(), name) && (key == name || folds_to(key, name))
}

#[inline]
fn may_spell(key: &[u8], name: &str) -> bool {
    let may_begin = |(first, wanted): (&u8, &u8)| first.eq_ignore_ascii_case(wanted) || !first.is_ascii();
    key.len() >= name.len() && key.first().zip(name.as_bytes().first()).is_none_or(may_begin)
}

fn folds_to(key: &str, name: &str) -> bool {
    let letters = key.chars().take_while(|&letter| letter != '\0');
    let folded = letters.filter(|&letter| letter != '_').map(|letter| match letter {
        '\u{17f}' => 's',
        '\u{212a}' => 'k',
        _ => letter.to_ascii_lowercase(),
    });
    folded.eq(name.chars().map(|letter| letter.to_ascii_lowercase()))
}

/// JavaScript agents cut text between the halves of a surrogate pair, which `String` refuses.
struct LossyText;

impl Visitor<'_> for LossyText {
    type Value = String;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }
}

pub fn quote(text: &str) -> String {
    serde_json::to_string(text).expect("any text can be written")
}

pub fn array<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let mut json = String::from("[");
    for item in items {
        if json.len() > 1 {
            json.push(',');
        }
        json.push_str(item.as_ref());
    }
    json + "]"
}

#[derive(Default)]
pub struct Edits(Vec<(Range<usize>, String)>);

impl Edits {
    pub fn replace(&mut self, value: Value<'_>, json: String) {
        self.0.push((value.span(), json));
    }

    pub fn replace_text(&mut self, value: Value<'_>, text: &str) {
        self.replace(value, quote(text));
    }

    /// Takes items out of an array, each with one comma. At least one must stay.
    pub fn remove_items(&mut self, items: &[(Value<'_>, bool)]) {
        let first_kept = items.iter().position(|(_, is_removed)| !is_removed).expect("one item stays");
        self.0.push((items[0].0.span().start..items[first_kept].0.span().start, String::new()));
        for [(before, _), (item, is_removed)] in items[first_kept..].array_windows() {
            if *is_removed {
                self.0.push((before.span().end..item.span().end, String::new()));
            }
        }
    }
}

/// An object whose members can be added and removed. Values keep their spelling.
#[derive(Clone, Default)]
pub struct Members {
    members: Vec<(String, String)>,
    changed: bool,
}

impl Members {
    pub fn of(object: Option<Value<'_>>) -> Self {
        let members = object.into_iter().flat_map(Value::members);
        let members = members.map(|(key, value)| (key.into_owned(), value.raw().to_owned()));
        Self { members: members.collect(), changed: false }
    }

    /// Other spellings of `name` go, since a reader might prefer one of them.
    pub fn set(&mut self, name: &str, json: String) {
        self.remove_if(|key| key != name && spells(key, name));
        match self.members.iter_mut().find(|(key, _)| key == name) {
            Some((_, value)) if *value == json => return,
            Some((_, value)) => *value = json,
            None => self.members.push((name.to_owned(), json)),
        }
        self.changed = true;
    }

    pub fn remove_if(&mut self, unwanted: impl Fn(&str) -> bool) -> bool {
        let removed = self.members.extract_if(.., |(key, _)| unwanted(key)).count() > 0;
        self.changed |= removed;
        removed
    }

    pub fn remove(&mut self, name: &str) -> bool {
        self.remove_if(|key| spells(key, name))
    }

    pub fn changed(&self) -> bool {
        self.changed
    }

    pub fn to_json(&self) -> String {
        let members: Vec<String> = self.members.iter().map(|(key, json)| format!("{}:{json}", quote(key))).collect();
        format!("{{{}}}", members.join(","))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn tree(value: Value<'_>) -> serde_json::Value {
        if value.is_object() {
            value.members().map(|(key, value)| (key.into_owned(), tree(value))).collect()
        } else if value.is_array() {
            value.items().map(tree).collect()
        } else {
            value.as_str().map_or_else(|| serde_json::from_str(value.raw()).unwrap(), Into::into)
        }
    }

    fn any_json() -> impl Strategy<Value = serde_json::Value> {
        let text = r#"[a-c"\\/{}\[\],: é\n\u{1F600}]{0,6}"#;
        let leaf = prop_oneof![
            Just(json!(null)),
            any::<bool>().prop_map(Into::into),
            any::<i64>().prop_map(Into::into),
            text.prop_map(Into::into),
        ];
        leaf.prop_recursive(5, 40, 5, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..5).prop_map(Into::into),
                prop::collection::btree_map(text, inner, 0..5).prop_map(|map| json!(map)),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn the_index_agrees_with_serde_json(value in any_json(), pretty: bool) {
            let text = if pretty { format!(" {value:#}\r\n") } else { value.to_string() };
            let document = Document::parse(text.as_bytes(), 64).unwrap();
            prop_assert_eq!(tree(document.root()), value);
            prop_assert!(!document.repeats_a_key());
        }
    }

    #[test]
    fn a_repeated_key_is_found_however_it_is_spelled() {
        let many: String = (0..20).map(|n| format!(r#""k{n}":0,"#)).collect();
        for (text, repeats) in [
            (r#"{"a":1,"\u0061":2}"#.to_owned(), true),
            (r#"[{"x":{"a":1,"b":2,"a":3}}]"#.to_owned(), true),
            (r#"{"a":{"a":1},"b":"a"}"#.to_owned(), false),
            (format!(r#"{{{many}"k3":1}}"#), true),
            (format!(r#"{{{many}"k":1}}"#), false),
        ] {
            assert_eq!(Document::parse(text.as_bytes(), 64).unwrap().repeats_a_key(), repeats, "{text}");
        }
    }

    #[test]
    fn a_member_that_is_set_has_one_spelling() {
        let document = Document::parse(br#"{"BearerAuth":1,"other":2,"bearer_auth":null}"#, 64).unwrap();
        let mut members = Members::of(Some(document.root()));
        members.set("bearerAuth", "1".into());
        assert!(members.changed());
        assert_eq!(members.to_json(), r#"{"other":2,"bearerAuth":1}"#);
    }

    #[test]
    fn depth_is_limited_exactly() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(Document::parse(nested(64).as_bytes(), 64).is_ok());
        assert_eq!(Document::parse(nested(65).as_bytes(), 64).err(), Some(JsonError::TooDeep));
        assert_eq!(Document::parse(nested(400_000).as_bytes(), 64).err(), Some(JsonError::TooDeep));
    }

    #[test]
    fn an_edit_leaves_every_other_byte() {
        let document = Document::parse(br#"{ "n": 1.0E+999, "s":"\ud83d", "t": "old" }"#, 64).unwrap();
        assert!(document.root().get("s").unwrap().as_str().unwrap().starts_with('\u{fffd}'));
        let mut edits = Edits::default();
        edits.replace_text(document.root().get("t").unwrap(), "\"new\"");
        assert_eq!(document.edited(edits).unwrap(), r#"{ "n": 1.0E+999, "s":"\ud83d", "t": "\"new\"" }"#);
    }
}
