//! The `[redaction]` settings and the built-in rules.

use std::sync::LazyLock;

use regex_automata::nfa::thompson::NFA;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Problem, Secret};

/// The rule for the tokens that the guard holds.
pub const GUARD_TOKEN: &str = "guard_token";
/// The rule for `redaction.secrets`.
pub const LITERAL_SECRET: &str = "literal_secret";
/// The rule for a random-looking value under a secret's name.
pub const NAMED_SECRET: &str = "named_secret";

const COMPILED_PATTERN_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Redaction {
    pub enabled: bool,
    #[serde(deserialize_with = "super::settings::trimmed")]
    pub disabled_rules: Vec<String>,
    pub rules: Vec<Rule>,
    pub secrets: Vec<Secret>,
}

impl Default for Redaction {
    fn default() -> Self {
        Self { enabled: true, disabled_rules: Vec::new(), rules: Vec::new(), secrets: Vec::new() }
    }
}

impl Redaction {
    /// What no single line can show: that ids are unique, and that each disabled one exists.
    pub(super) fn check_ids(&self) -> Result<(), Problem> {
        let mut taken = vec![GUARD_TOKEN, LITERAL_SECRET];
        taken.extend(built_in_rules().core.iter().map(|form| form.id.as_str()));
        for Rule { id, .. } in &self.rules {
            if taken.contains(&id.as_str()) {
                let message = format!("redaction.rules: the id {id:?} is taken. Give the rule another");
                return Err(Problem::at(&["redaction", "rules"], message));
            }
            taken.push(id);
        }
        let Some(unknown) = self.disabled_rules.iter().find(|id| !self.has_rule(id)) else { return Ok(()) };
        let nearest = self.ids().min_by_key(|id| strsim::damerau_levenshtein(id, unknown)).unwrap_or_default();
        Err(Problem::at(
            &["redaction", "disabled_rules"],
            format!("redaction.disabled_rules: no rule is called {unknown:?}. The nearest is {nearest:?}"),
        ))
    }

    /// Whether `id` names a built-in rule or one of the operator's, be it on or off.
    pub fn has_rule(&self, id: &str) -> bool {
        self.ids().any(|known| known == id)
    }

    /// An id may come more than once.
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        let built_in = built_in_rules().forms().map(|form| form.id.as_str());
        let own = self.rules.iter().map(|rule| rule.id.as_str());
        [GUARD_TOKEN, LITERAL_SECRET, NAMED_SECRET].into_iter().chain(built_in).chain(own)
    }
}

/// One of the operator's own rules.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    #[serde(deserialize_with = "id")]
    pub id: String,
    #[serde(deserialize_with = "pattern")]
    pub pattern: String,
}

fn id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let id = String::deserialize(deserializer)?;
    if id.is_empty() || !id.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')) {
        return Err(D::Error::custom("this is not a rule id. Use lower-case letters, digits and underscores"));
    }
    Ok(id)
}

fn pattern<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let pattern = String::deserialize(deserializer)?;
    compile(&pattern).map_err(D::Error::custom)?;
    Ok(pattern)
}

/// Gives the automaton and the length of its shortest match. No error quotes the pattern, which may spell a secret.
pub fn compile(pattern: &str) -> Result<(NFA, usize), String> {
    let syntax = regex_syntax::parse(pattern).map_err(|error| {
        let cause = match error {
            regex_syntax::Error::Parse(error) => error.kind().to_string(),
            regex_syntax::Error::Translate(error) => error.kind().to_string(),
            _ => "unknown syntax".to_owned(),
        };
        format!("the pattern is not a regular expression ({cause}). Write it in the syntax of Rust's regex crate")
    })?;
    let shortest = match syntax.properties().minimum_len() {
        Some(0) => {
            return Err("the pattern matches empty text. Make it need a character, as + does and * does not".into());
        }
        None => return Err("the pattern holds a class that nothing matches. Correct the class".into()),
        Some(shortest) => shortest,
    };
    let nfa = NFA::compiler()
        .configure(NFA::config().nfa_size_limit(Some(COMPILED_PATTERN_BYTES)))
        .build_from_hir(&syntax)
        .map_err(|_| r"the pattern is too large. Repeat less, or write [A-Za-z0-9_] in place of \w")?;
    Ok((nfa, shortest))
}

/// `redaction_rules.toml` explains the fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BuiltInRules {
    pub core: Vec<Form>,
    pub more: Vec<Form>,
}

impl BuiltInRules {
    pub fn forms(&self) -> impl Iterator<Item = &Form> {
        self.core.iter().chain(&self.more)
    }
}

/// One way in which a built-in rule's secrets are written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Form {
    pub id: String,
    pub prefixes: Vec<String>,
    pub rest: String,
    #[serde(default)]
    pub any_case: bool,
    #[serde(default)]
    pub inside_words: bool,
    #[serde(default)]
    pub unless_after: Vec<String>,
    #[serde(default)]
    pub common_prefix: bool,
    #[serde(default)]
    pub check: Check,
    #[serde(default)]
    pub in_links: InLinks,
}

/// What a match must be, to be masked.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    #[default]
    Random,
    Password,
    NoFiller,
    NoPlaceholder,
    Anything,
}

/// What becomes of a match in a link's path or query.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InLinks {
    #[default]
    Masked,
    Stays,
    StaysIfSigned,
}

pub fn built_in_rules() -> &'static BuiltInRules {
    static RULES: LazyLock<BuiltInRules> = LazyLock::new(|| {
        toml::from_str(include_str!("redaction_rules.toml")).expect("the file is compiled in, and tests read it")
    });
    &RULES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_rule_is_reported_at_its_line() {
        for (id, pattern, line, cause) in [
            ("Upper", "a", 2, "not a rule id"),
            ("", "a", 2, "not a rule id"),
            ("ok", "hunter(", 3, "unclosed group"),
            ("ok", "(?<=hunter)b", 3, "look-around"),
            ("ok", r"(?-u)hunter\xff", 3, "invalid UTF-8"),
            ("ok", "(hunter)*", 3, "matches empty text"),
            ("ok", r"\b", 3, "matches empty text"),
            ("ok", "[a&&b]", 3, "nothing matches"),
            ("ok", r"\w{1000}", 3, "too large"),
        ] {
            let file = format!("[[rules]]\nid = '{id}'\npattern = '{pattern}'\n");
            let error = toml::from_str::<Redaction>(&file).unwrap_err();
            assert!(error.message().contains(cause) && !error.message().contains("hunter"), "{pattern}: {error}");
            assert_eq!(file[..error.span().unwrap().end].lines().count(), line, "{pattern}");
        }
    }

    #[test]
    fn ids_are_unique_and_disabled_ones_exist() {
        let check = |file| toml::from_str::<Redaction>(file).unwrap().check_ids().map_err(|problem| problem.message);
        assert_eq!(check("disabled_rules = ['jwt', 'guard_token', 'a']\nrules = [{id = 'a', pattern = 'a'}]"), Ok(()));
        assert_eq!(check("rules = [{id = 'groq_key', pattern = 'a'}, {id = 'named_secret', pattern = 'b'}]"), Ok(()));
        for (file, cause) in [
            ("disabled_rules = ['jtw']", "no rule is called \"jtw\". The nearest is \"jwt\""),
            ("rules = [{id = 'jwt', pattern = 'a'}]", "\"jwt\" is taken"),
            ("rules = [{id = 'a', pattern = 'a'}, {id = 'a', pattern = 'b'}]", "\"a\" is taken"),
        ] {
            assert!(check(file).unwrap_err().contains(cause), "{file}");
        }
    }
}
