//! Judges whether a name, such as `DB_PASSWORD` or `apiKey`, says that its value is a secret.

use super::looks::ends_with_ignoring_case;

/// Only this many bytes at a name's end count.
pub const LONGEST: usize = 64;

/// Every secret's name holds one of these, in some case. Some are cut short, to end in letters that are rarer in prose.
#[rustfmt::skip]
pub const MARKS: [&str; 19] = [
    "key", "toke", "secr", "pass", "pwd", "_pw", "_pat", "psk", "crede", "creds", "auth", "bearer", "cook",
    "sess", "sid", "salt", "pepp", "_sk", "jwt",
];

/// Before "key", these say that it opens something.
#[rustfmt::skip]
const SECRET_KEYS: &[&str] = &[
    "api", "secret", "access", "private", "priv", "auth", "app", "application", "account", "master", "admin", "license",
    "licence", "subscription", "encryption", "signing", "client", "consumer", "service", "server", "shared", "preshared",
    "write", "ingest", "ingestion", "integration", "routing", "deploy", "sdk", "developer", "dev", "webhook", "hmac",
    "jwt", "session", "storage", "role", "functions", "security", "unseal", "recovery", "team", "project", "user",
    "instrumentation", "fernet", "search", "speech",
    // Issuers whose keys look like hashes or UUIDs.
    "algolia", "assemblyai", "azure", "datadog", "deepgram", "deepl", "elevenlabs", "exa", "mailchimp", "mailgun",
    "newsapi", "openai", "openweather", "pinecone", "serpapi", "serper", "together", "twilio", "wandb",
];
/// Before "key" or "token", these say that it is public or only finds something.
#[rustfmt::skip]
const NOT_SECRET_BEFORE: &[&str] = &[
    "public", "pub", "publishable", "site", "host", "gpg", "pgp", "ssh", "websocket", "idempotency", "idempotence",
    "cache", "partition", "sort", "row", "foreign", "object", "s3", "file", "dedup", "lookup", "unique", "hash", "verify",
    "verifying", "page", "next", "prev", "previous", "continuation", "pagination", "cursor", "sync", "delta", "resume",
    "change", "request", "lock", "cancel", "cancellation", "correlation",
];
/// After a secret's name, these say that the value only describes the secret.
#[rustfmt::skip]
const NOT_SECRET_AFTER: &[&str] = &[
    "id", "ids", "sid", "uid", "uuid", "guid", "name", "names", "file", "path", "dir", "url", "uri", "endpoint", "host",
    "arn", "ref", "type", "hash", "hashed", "digest", "sha", "sha1", "sha256", "md5", "checksum", "fingerprint",
    "thumbprint", "version", "length", "len", "size", "count", "prefix", "suffix", "algorithm", "alg", "format",
    "pattern", "regex", "re", "chars", "alphabet", "address", "identifier", "pub", "public", "user", "username", "domain",
];
/// After a secret's name, these change nothing.
#[rustfmt::skip]
const NEUTRAL_AFTER: &[&str] = &[
    "base", "base64", "b64", "hex", "value", "data", "string", "str", "text", "plain", "json", "prod", "production",
    "live", "staging", "dev", "test", "old", "new", "primary", "secondary",
];

/// How random a value must look to count as a secret, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Even a short value with symbols counts.
    Password,
    /// Any random value counts, also one with the form of a hash or a UUID.
    Token,
    /// A token in a cookie, and elsewhere only an id.
    Session,
    /// The name is also used for other things, so only a long value of mixed case counts.
    Vague,
}

/// A quick test that clears most JSON keys.
pub fn may_name_a_secret(key: &str) -> bool {
    let key = key.as_bytes();
    super::prefixes::Prefixes::get().may_match(key) && kind(key).is_some()
}

/// The name with which `text` ends, without what stands before it.
pub fn last_name(text: &[u8]) -> &[u8] {
    let length = text.iter().rev().take(LONGEST).take_while(|&&byte| is_in_name(byte)).count();
    &text[text.len() - length..]
}

pub fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.')
}

pub fn is_capitals(name: &[u8]) -> bool {
    !name.iter().any(u8::is_ascii_lowercase)
}

/// What the name at the end of `text` names. The word before it counts too, as in "API key".
pub fn kind(text: &[u8]) -> Option<Kind> {
    let name = last_name(text);
    let earlier = text[..text.len() - name.len()].strip_suffix(b" ").map_or(&[][..], last_name);
    let mut words = words(name).rev().chain(words(earlier).rev());
    let mut is_vague = false;
    for _ in 0..self::words(name).count() {
        let word = words.next()?;
        let letters = &word[..word.len() - word.iter().rev().take_while(|byte| byte.is_ascii_digit()).count()];
        if let Some((ending, kind)) = secret_ending(letters) {
            let head = &letters[..letters.len() - ending.len()];
            let qualifier = if head.is_empty() { words.next().unwrap_or_default() } else { head };
            let is_variable = is_capitals(name) && name.contains(&b'_');
            return match kind {
                Kind::Token | Kind::Vague if is_one_of(qualifier, NOT_SECRET_BEFORE) => None,
                Kind::Vague if is_variable || is_one_of(qualifier, SECRET_KEYS) && !is_vague => Some(Kind::Token),
                Kind::Password | Kind::Token if is_vague => Some(if is_variable { Kind::Token } else { Kind::Vague }),
                Kind::Session if is_vague => None,
                kind => Some(kind),
            };
        }
        if is_one_of(word, NOT_SECRET_AFTER) {
            // Vault's secret id is a password, and a session's id is one in a cookie.
            let of = words.next().filter(|_| word.eq_ignore_ascii_case(b"id"))?;
            return is_one_of(of, &["secret"])
                .then_some(Kind::Token)
                .or(is_one_of(of, &["session"]).then_some(Kind::Session));
        }
        is_vague |= !is_one_of(word, NEUTRAL_AFTER) && !word.iter().all(u8::is_ascii_digit);
    }
    None
}

fn secret_ending(word: &[u8]) -> Option<(&'static str, Kind)> {
    use Kind::{Password, Session, Token, Vague};
    #[rustfmt::skip]
    const ENDINGS: [(&str, Kind); 16] = [
        ("password", Password), ("passwd", Password), ("passphrase", Password), ("passwort", Password),
        ("secret", Password), ("requirepass", Password), ("storepass", Password), ("dbpass", Password),
        ("masterauth", Password), ("token", Token), ("credential", Token), ("credentials", Token), ("cookie", Token),
        ("sessid", Session), ("sessionid", Session), ("key", Vague),
    ];
    #[rustfmt::skip]
    const WORDS: [(&str, Kind); 19] = [
        ("pass", Password), ("pwd", Password), ("pw", Password), ("psk", Password), ("passcode", Password),
        ("secrets", Token), ("pat", Token), ("creds", Token), ("auth", Token), ("authorization", Token),
        ("bearer", Token), ("jwt", Token), ("pepper", Token), ("session", Session), ("sess", Session), ("sid", Session),
        ("salt", Vague), ("sk", Vague), ("keys", Vague),
    ];
    let ending = ENDINGS.into_iter().find(|(ending, _)| ends_with_ignoring_case(word, ending));
    ending.or_else(|| WORDS.into_iter().find(|(known, _)| word.eq_ignore_ascii_case(known.as_bytes())))
}

fn is_one_of(word: &[u8], list: &[&str]) -> bool {
    list.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()))
}

/// Splits at punctuation, and where a capital follows a small letter.
fn words(name: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    let pieces = name.split(|byte| !byte.is_ascii_alphanumeric());
    pieces.flat_map(|piece| piece.chunk_by(|left, right| left.is_ascii_uppercase() || !right.is_ascii_uppercase()))
}
