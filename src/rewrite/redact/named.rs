//! Finds a random-looking value under a secret's name, in settings, code, headers, commands and prose.
//!
//! The text after a name is read again with each chunk until it is decided. All that is read again is short.

use std::cell::Cell;
use std::ops::Range;

use super::names::{self, Kind, is_in_name};
use super::{LONGEST_UNDECIDED, Window, examples, looks};

/// How many bytes of a value may follow its first character that base64 lacks.
const LONGEST_WITH_SYMBOLS: usize = 200;
/// Values that begin so are hashes or are meant to be public.
#[rustfmt::skip]
const PUBLIC_BEGINNINGS: [&str; 17] = [
    "sha1-", "sha256", "sha384", "sha512", "SHA256:", "$2a$", "$2b$", "$2y$", "$6$", "$argon2", "pbkdf2", "pk_live_",
    "pk_test_", "pk.eyJ", "AAAAB3Nza", "AAAAC3Nza", "arn:",
];

/// The words with which a gap can begin.
const GAP_WORDS: [&str; 11] = ["is", "was", "to", "set", "for", "of", "you", "used", "value", "string", "provided"];
const BEFORE_A_VERB: [&str; 8] = [" to ", " can ", " may ", " must ", " should ", " will ", " you ", " we "];

/// A name whose value the end of a chunk interrupted.
#[derive(Clone, Copy)]
struct Pending {
    /// A position inside the name.
    at: usize,
    /// The value so far, if it has begun. Its first `plain_length` bytes need not be read again.
    value: Option<(usize, Kind)>,
    plain_length: usize,
}

#[derive(Clone, Default)]
pub struct Named {
    pending: Vec<Pending>,
    /// The end of the last name that was read. One name may hold several marks.
    read_until: usize,
}

impl Named {
    pub fn resume(&mut self, window: Window, found: &mut impl FnMut(usize, usize)) {
        for pending in std::mem::take(&mut self.pending) {
            self.go_on(window, pending, found);
        }
    }

    /// Reads the name that goes on at `at`, and its value.
    pub fn read(&mut self, window: Window, at: usize, found: &mut impl FnMut(usize, usize)) {
        if at > self.read_until {
            self.go_on(window, Pending { at, value: None, plain_length: 0 }, found);
        }
    }

    pub fn earliest_start(&self) -> usize {
        self.pending.iter().filter_map(|pending| Some(pending.value?.0)).min().unwrap_or(usize::MAX)
    }

    pub fn needed_from(&self) -> usize {
        self.pending.iter().map(|pending| pending.at).min().unwrap_or(usize::MAX)
    }

    /// Where an unfinished value starts whose text so far looks like the beginning of a secret.
    pub fn likely_start(&self, window: Window) -> Option<usize> {
        let likely = self.pending.iter().filter_map(|pending| pending.value).filter(|&(start, kind)| {
            let value = window.bytes_from(start);
            (kind != Kind::Vague || value.len() >= 8)
                && looks::begins_randomly(value)
                && !(is_public(value) || is_code(value) || is_number(value))
        });
        likely.map(|(start, _)| start).min()
    }

    /// Leaves an unfinished JWT to its own rule, which knows whether it stands in a link.
    pub fn forget_jwts(&mut self, window: Window) {
        self.pending
            .retain(|pending| pending.value.is_none_or(|(start, _)| !window.bytes_from(start).starts_with(b"eyJ")));
    }

    pub fn held_bytes(&self) -> usize {
        self.pending.capacity() * size_of::<Pending>()
    }

    fn go_on(&mut self, window: Window, pending: Pending, found: &mut impl FnMut(usize, usize)) {
        let Pending { at, .. } = pending;
        let text = Text { bytes: window.bytes_from(at), met_end: Cell::new(false) };
        let is_unfinished = || text.met_end.get() && !window.is_last;
        let mut waiting = Pending { at, value: None, plain_length: 0 };

        let name_end = text.name_end();
        if !is_unfinished() {
            self.read_until = self.read_until.max(at + name_end.unwrap_or(0));
            if text.is_prose(name_end.unwrap_or(0)) && !is_unfinished() {
                return;
            }
        }
        if let Some(name_end) = name_end
            && let Some(gap) = text.gap(name_end, window.before(at + name_end))
        {
            let before = window.before(at + name_end);
            let gap_may_change = is_unfinished();
            let known = pending.value.filter(|(start, _)| *start == at + gap.end).map_or(0, |_| pending.plain_length);
            let value = text.value(&gap, known);
            let may_be_long = value.is_open && !window.is_last;
            if may_be_long || value.wide.len() >= 8 {
                match gap.kind(before) {
                    None if gap_may_change => {}
                    None => return,
                    Some(kind) if is_unfinished() => {
                        waiting.value = Some((at + gap.end, kind));
                        waiting.plain_length = value.plain_length;
                    }
                    Some(kind) => {
                        if let Some(secret) = text.secret(&gap, value, kind, before) {
                            found(at + secret.start, at + secret.end);
                        }
                    }
                }
            }
        }
        if is_unfinished() {
            self.pending.push(waiting);
        }
    }
}

/// What follows a mark. It notes whether a look went past the end, since more text could then change the reading.
struct Text<'t> {
    bytes: &'t [u8],
    met_end: Cell<bool>,
}

/// What stands between a name and its value.
struct Gap {
    end: usize,
    joint: Joint,
    quote: Option<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Joint {
    /// `=` and nothing else, as in a query, a cookie or a shell.
    Equals,
    Assignment,
    /// White space, a comma or a bracket, which may also be chance.
    Loose,
}

struct Value {
    /// How far it has only the characters of base64 and of names.
    plain_length: usize,
    narrow: Range<usize>,
    /// With any symbols.
    wide: Range<usize>,
    /// It reaches the end of the text.
    is_open: bool,
}

impl Gap {
    /// `before` ends with the name.
    fn kind(&self, before: &[u8]) -> Option<Kind> {
        let name = names::last_name(before);
        let ahead = &before[..before.len() - name.len()];
        let in_query = ahead.ends_with(b"?") || ahead.ends_with(b"&");
        let in_cookie = || ahead.ends_with(b"; ") || ahead.windows(6).any(|word| word.eq_ignore_ascii_case(b"cookie"));
        match names::kind(before)? {
            // A README's badge is public, and a shared Google Drive link needs its resource key.
            _ if ahead.ends_with(b".svg?") || (in_query && name == b"resourcekey") => None,
            Kind::Session
                if name.ends_with(b"ID") && !name.contains(&b'_') && names::is_capitals(name) && name.len() > 8 =>
            {
                Some(Kind::Token)
            }
            Kind::Session => (self.joint == Joint::Equals && in_cookie()).then_some(Kind::Token),
            Kind::Vague if (in_query && name == b"key") || name == b"--key" => Some(Kind::Token),
            Kind::Vague
                if self.joint == Joint::Loose && !name.starts_with(b"-") && !name.eq_ignore_ascii_case(b"key") =>
            {
                None
            }
            // The verb.
            Kind::Password if self.joint == Joint::Loose && name.eq_ignore_ascii_case(b"pass") => {
                let is_certain = BEFORE_A_VERB.iter().any(|word| ahead.ends_with(word.as_bytes()));
                (!is_certain).then_some(Kind::Token)
            }
            kind => Some(kind),
        }
    }
}

impl Text<'_> {
    /// 0 past the end.
    fn at(&self, index: usize) -> u8 {
        self.bytes.get(index).copied().unwrap_or_else(|| {
            self.met_end.set(true);
            0
        })
    }

    /// The position after at most `most` bytes that pass `test`.
    fn skip(&self, from: usize, most: usize, test: impl Fn(u8) -> bool) -> usize {
        (from..from + most).find(|&index| !test(self.at(index))).unwrap_or(from + most)
    }

    fn skip_any(&self, from: usize, most: usize, set: &[u8]) -> usize {
        self.skip(from, most, |byte| set.contains(&byte))
    }

    /// The position after `word`, if it stands at `from` in any case.
    fn after(&self, from: usize, word: &str) -> Option<usize> {
        let is_there = word.bytes().zip(from..).all(|(byte, index)| self.at(index).eq_ignore_ascii_case(&byte));
        is_there.then_some(from + word.len())
    }

    fn after_any(&self, from: usize, words: &[&str]) -> Option<usize> {
        words.iter().find_map(|word| self.after(from, word))
    }

    fn name_end(&self) -> Option<usize> {
        Some(self.skip(0, 40, is_in_name))
            .filter(|&end| end < 40 && (end == 0 || !b".-".contains(&self.bytes[end - 1])))
    }

    /// A quick test that clears most words in sentences: a short plain word follows that begins no gap.
    fn is_prose(&self, name_end: usize) -> bool {
        let word = self.skip_any(name_end, 1, b",") + 1;
        let end = self.skip(word, 7, |byte| byte.is_ascii_lowercase());
        self.at(word - 1) == b' '
            && end > word
            && self.at(end) == b' '
            && !GAP_WORDS.iter().any(|known| known.as_bytes() == &self.bytes[word..end])
    }

    fn gap(&self, name_end: usize, before: &[u8]) -> Option<Gap> {
        let closed = self.skip_any(name_end, 4, b"\\\"'`]*");
        let spaced = self.skip_any(closed, 48, b" \t");
        let (mut end, mut joint) = match self.assignment(spaced).or_else(|| self.value_member(closed)) {
            Some(end) if end == name_end + 1 && self.at(name_end) == b'=' => (end, Joint::Equals),
            Some(end) => (end, Joint::Assignment),
            None => match self.at(spaced) {
                b'>' if spaced == closed && self.at(spaced + 1) != b' ' => (spaced + 1, Joint::Assignment),
                b'|' => (spaced + 1, Joint::Loose),
                b',' | b'(' if self.is_quote(self.skip_any(spaced + 1, 16, b" \\")) => (spaced + 1, Joint::Loose),
                _ if spaced > closed => {
                    self.linking_words(spaced).map_or((spaced, Joint::Loose), |end| (end, Joint::Assignment))
                }
                _ => return None,
            },
        };
        if joint != Joint::Equals
            || self.is_quote(self.skip_any(end, 1, b" "))
            || !names::is_capitals(names::last_name(before))
        {
            end = self.skip_any(end, 48, b" \t");
        }
        if self.bytes[name_end..end].contains(&b':') {
            end = self.next_line(self.after(end, "** ").unwrap_or(end));
        }
        let opened = self
            .after_any(end, &["**", "[\"", "['", "b\"", "b'", "\\\""])
            .map_or(end, |after| if self.is_quote(after - 1) { after - 1 } else { after });
        let quote = self.is_quote(opened).then(|| self.at(opened));
        end = opened + usize::from(quote.is_some());

        // A cookie's own name, or a header's scheme, may come first.
        let label = |ending, test: fn(u8) -> bool, last| {
            let label_end = looks::ends_with_ignoring_case(before, ending).then(|| self.skip(end, 32, test))?;
            (label_end > end && self.at(label_end) == last && self.at(label_end + 1).is_ascii_alphanumeric())
                .then_some(label_end + 1)
        };
        let is_in_scheme = |byte: u8| byte.is_ascii_alphabetic() || byte == b'-';
        if joint == Joint::Assignment
            && let Some(value) =
                label("cookie", is_in_name, b'=').or_else(|| label("authorization", is_in_scheme, b' '))
        {
            (end, joint) = (value, Joint::Equals);
            return Some(Gap { end, joint, quote: None });
        }
        Some(Gap { end, joint, quote })
    }

    fn is_quote(&self, index: usize) -> bool {
        matches!(self.at(index), b'"' | b'\'' | b'`')
    }

    /// The position after `=`, `:` or their kin, and after a type such as `: str =` or `String::from(`.
    fn assignment(&self, from: usize) -> Option<usize> {
        if self.after(from, "::").is_some() {
            return None;
        }
        let end = self.after_any(
            from,
            &[":=", "=>", "==", "?=", "=", ":", "：", "-> ", "<- ", "|| \"", "|| '", "?? \"", "?? '", "string = "],
        )?;
        let end = end - usize::from(self.is_quote(end - 1));
        let types = [" str = ", " string = ", " &str = ", " SecretStr = ", " Optional[str] = "];
        let end = self.after_any(end, &types).unwrap_or(end);
        Some(self.after_any(end, &[" String::from(", " []byte(", " Buffer.from("]).unwrap_or(end))
    }

    /// The name is itself a value, and a member called "value" follows, as in a container's `env`.
    fn value_member(&self, from: usize) -> Option<usize> {
        let member = self.skip_any(from, 32, b", \t\r\n\"'\\");
        let end = self.after_any(member, &["value", "SecretString"]).filter(|_| member > from)?;
        self.assignment(self.skip_any(end, 3, b"\\\"' "))
    }

    /// The position after "is", or after a few words such as "for the database is".
    fn linking_words(&self, from: usize) -> Option<usize> {
        const LINKS: [&str; 7] = ["is set to ", "set to ", "is now ", "is:", "is ", "was ", "to "];
        const ASIDES: [&str; 7] = ["for ", "(", "of ", "you ", "used ", "provided", "is generated "];
        // As in "Unseal Key 1:".
        if self.at(from).is_ascii_digit() {
            return self.after(from + 1, ": ");
        }
        let Some(mut end) = self.after_any(from, &ASIDES) else { return self.after_any(from, &LINKS) };
        for _ in 0..6 {
            end = self.skip(end, 40, |byte| byte.is_ascii_graphic() && byte != b':');
            if let Some(end) = self.after_any(end, &[":", " is:", " is "]) {
                return Some(end);
            }
            end = self.after(end, " ")?;
        }
        None
    }

    /// After a colon, the value may stand on a line of its own, or in a block of code.
    fn next_line(&self, from: usize) -> usize {
        let line = self.after_any(from, &["|\n", "|-\n", ">-\n"]).map_or(from, |end| end - 1);
        if !matches!(self.at(line), b'\r' | b'\n') {
            return from;
        }
        let start = self.skip_any(line, 32, b" \t\r\n");
        self.after_any(start, &["```\n", "```text\n"]).unwrap_or(start)
    }

    fn value(&self, gap: &Gap, known_length: usize) -> Value {
        let start = gap.end;
        let is_plain = |byte: u8| is_in_name(byte) || matches!(byte, b'+' | b'/' | b'~' | b'%');
        let plain_end = self.skip(start + known_length, LONGEST_UNDECIDED - known_length, is_plain);
        let narrow_end = self.skip_any(plain_end, 2, b"=");
        let joints = Cell::new(0);
        let wide_end = self.skip(narrow_end, LONGEST_WITH_SYMBOLS, |byte| {
            joints.set(joints.get() + usize::from(matches!(byte, b'=' | b':')));
            byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\'' | b'`' | b'\\') && joints.get() <= 6
        });
        Value {
            plain_length: plain_end - start,
            narrow: start..narrow_end,
            wide: start..wide_end,
            is_open: wide_end == self.bytes.len(),
        }
    }

    /// The part of `value` to mask, if it looks like a secret of this kind.
    fn secret(&self, gap: &Gap, value: Value, kind: Kind, before: &[u8]) -> Option<Range<usize>> {
        let whole = &self.bytes[value.wide.clone()];
        let is_jwt = whole.starts_with(b"eyJ") && whole.iter().filter(|&&byte| byte == b'.').count() >= 2;
        if value.plain_length == LONGEST_UNDECIDED
            || is_jwt
            || is_public(whole)
            || is_pattern(whole)
            || is_version(whole)
            || (gap.quote.is_none() && is_code(whole))
        {
            return None;
        }
        let name = names::last_name(before);
        let in_list = matches!(before[..before.len() - name.len()].last(), Some(b'?' | b'&' | b';'));
        let wide = if gap.quote.is_some() { whole } else { without_what_follows(whole, in_list) };
        let narrow = trim_end(&self.bytes[value.narrow], b".");
        // A flag, a variable's name and `.netrc` put a value after a space. Elsewhere that is more often chance.
        let is_loose = gap.joint == Joint::Loose && !name.starts_with(b"-") && !names::is_capitals(name);
        if gap.joint == Joint::Loose && narrow.ends_with(b"=") && wide.len() > narrow.len() {
            // What follows is another name, with its own value.
            return None;
        }
        if is_number(narrow) || (gap.joint == Joint::Loose && gap.quote.is_none() && is_identifier(whole)) {
            return None;
        }
        if is_constant(wide) && (wide.contains(&b'_') || (gap.joint == Joint::Loose && gap.quote.is_some())) {
            return None;
        }
        let is_secret = |value: &[u8]| {
            let has = |test: fn(&u8) -> bool| value.iter().any(test);
            let is_mixed = || has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase);
            let fits = match kind {
                Kind::Password if !is_loose => looks::is_password(value),
                Kind::Password => {
                    looks::is_password(value) && (has(u8::is_ascii_digit) || value.len() >= 16 && is_mixed())
                }
                Kind::Token | Kind::Session => value.len() >= if is_loose { 16 } else { 10 } && looks::is_random(value),
                Kind::Vague => {
                    value.len() >= 20
                        && is_mixed()
                        && has(u8::is_ascii_digit)
                        && looks::is_random(value)
                        && !looks::is_hex(value)
                }
            };
            fits && !looks::is_placeholder(value) && !examples::is_made_up(value) && !is_location(value)
        };
        let stands_alone = !matches!(whole.get(narrow.len()), Some(b'=' | b'(' | b'[' | b'{' | b'$' | b':'));
        let length =
            if is_secret(wide) { wide.len() } else { (stands_alone && is_secret(narrow)).then_some(narrow.len())? };
        Some(gap.end..gap.end + length)
    }
}

/// Cuts off the next parameter, a closing tag, and the punctuation around a value that has no quotes.
fn without_what_follows(value: &[u8], in_list: bool) -> &[u8] {
    let ends_value = |index: usize| {
        let rest = &value[index + 1..];
        let begins_member = || {
            let length = rest.iter().take_while(|&&byte| byte.is_ascii_alphabetic() || b"_-".contains(&byte)).count();
            length >= 2 && matches!(rest.get(length), None | Some(b'=' | b';'))
        };
        match value[index] {
            b'&' | b';' if in_list => true,
            b'&' | b';' | b',' => index >= 8 && begins_member(),
            b'<' => rest.starts_with(b"/") || rest.starts_with(b"br"),
            _ => false,
        }
    };
    let value = &value[..(0..value.len()).find(|&index| ends_value(index)).unwrap_or(value.len())];
    let value = trim_end(value, b".,;:)]}>|");
    value.strip_suffix(b"**").unwrap_or(value)
}

fn trim_end<'v>(value: &'v [u8], set: &[u8]) -> &'v [u8] {
    &value[..value.iter().rposition(|byte| !set.contains(byte)).map_or(0, |last| last + 1)]
}

fn is_public(value: &[u8]) -> bool {
    PUBLIC_BEGINNINGS.iter().any(|beginning| value.starts_with(beginning.as_bytes()))
}

/// A call, an index, a generic type or a path in a module.
fn is_code(value: &[u8]) -> bool {
    let value = value.strip_prefix(b"&").or(value.strip_prefix(b"*")).unwrap_or(value);
    let (name, rest) = value.split_at(value.iter().take_while(|&&byte| is_in_name(byte)).count());
    let goes_on = matches!(rest, [b'(' | b'[' | b'<', ..] | [b':', b':', ..] | [b'!', b'(' | b'[', ..] | [b'>', ..]);
    goes_on
        && (rest.starts_with(b"::")
            || rest.starts_with(b"()")
            || is_call(name, rest)
            || (name.len() >= 4 && !looks::is_random(name))
            || !looks::is_random(value))
}

/// A name that may be full of abbreviations, and then a bracket that the line leaves open or a statement's end.
fn is_call(name: &[u8], rest: &[u8]) -> bool {
    let is_argument = |byte: &u8| is_in_name(*byte) || b",&*".contains(byte);
    name.len() >= 8
        && match rest {
            [b'('] => looks::is_plain(&name[name.len() - 6..]),
            [b'(', arguments @ .., b')', b';'] => arguments.iter().all(is_argument),
            _ => false,
        }
}

/// A regular expression.
fn is_pattern(value: &[u8]) -> bool {
    value.array_windows().take(64).any(|run| [b"[a-z", b"[A-Z", b"[0-9", b"[_-]", b"[-_]"].contains(&run))
}

/// A package's version, such as `1:4.13+dfsg1-1+deb12u1` after `passwd`.
fn is_version(value: &[u8]) -> bool {
    let value = match value {
        [b'0'..=b'9', b':', rest @ ..] => rest,
        _ => value,
    };
    let mut terms = value.split(|byte| b".+-~".contains(byte));
    let is_number = |term: &[u8]| (1..=4).contains(&term.len()) && term.iter().all(u8::is_ascii_digit);
    let is_term = |term: &[u8]| term.len() <= 10 && term.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'z'));
    value.contains(&b'.') && terms.by_ref().take(2).all(is_number) && terms.all(is_term)
}

/// Short terms in capitals with few digits, as a type in C or the next in a list of names.
fn is_constant(value: &[u8]) -> bool {
    let digits = value.iter().filter(|byte| byte.is_ascii_digit()).count();
    let is_term = |term: &[u8]| term.len() <= 10 && term.iter().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9'));
    8 * digits <= value.len() && value.split(|&byte| byte == b'_').all(is_term)
}

/// A constant such as `0x0300C038UL`.
fn is_number(value: &[u8]) -> bool {
    let digits = value.strip_prefix(b"0x").map(|digits| trim_end(digits, b"uUlL"));
    digits.is_some_and(|digits| digits.len() <= 16 && digits.iter().all(u8::is_ascii_hexdigit))
}

/// It begins with short terms between underscores, as what follows a type or a macro's name in C.
fn is_identifier(value: &[u8]) -> bool {
    let value = value.strip_prefix(b"*").unwrap_or(value);
    let name = &value[..value.iter().take_while(|&&byte| byte.is_ascii_alphanumeric() || byte == b'_').count()];
    let mut terms = name.split(|&byte| byte == b'_');
    let is_word = |term: &[u8]| {
        term.len() >= 2 && (term.iter().all(u8::is_ascii_lowercase) || term.iter().all(u8::is_ascii_uppercase))
    };
    name.contains(&b'_') && terms.clone().all(|term| term.len() < 16) && terms.any(is_word)
}

/// A URL, a mail address or a file's path.
fn is_location(value: &[u8]) -> bool {
    let extension = value.rsplit(|&byte| byte == b'.').next().filter(|extension| extension.len() < value.len());
    let has_extension =
        extension.is_some_and(|end| (2..=4).contains(&end.len()) && end.iter().all(u8::is_ascii_lowercase));
    let mut folders = value.split(|&byte| byte == b'/').rev().skip(1).filter(|folder| !folder.is_empty()).peekable();
    let is_word = |folder: &[u8]| !folder.iter().skip(1).any(u8::is_ascii_uppercase) && looks::is_plain(folder);
    let is_path =
        folders.peek().is_some() && folders.filter(|folder| folder.len() >= 3 && is_word(folder)).count() >= 2;
    has_extension || is_path || value.windows(3).any(|run| run == b"://")
}
