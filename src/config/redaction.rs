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
        let mut ids = vec![GUARD_TOKEN, LITERAL_SECRET];
        ids.extend(built_in_rules().iter().map(|rule| rule.id.as_str()));
        for Rule { id, .. } in &self.rules {
            if ids.contains(&id.as_str()) {
                let message = format!("redaction.rules: the id {id:?} is taken. Give the rule another");
                return Err(Problem::at(&["redaction", "rules"], message));
            }
            ids.push(id);
        }
        match self.disabled_rules.iter().find(|id| !ids.contains(&id.as_str())) {
            Some(id) => Err(Problem::at(
                &["redaction", "disabled_rules"],
                format!("redaction.disabled_rules: no rule is called {id:?}. Use: {}", ids.join(", ")),
            )),
            None => Ok(()),
        }
    }

    pub fn applies(&self, id: &str) -> bool {
        self.enabled && !self.disabled_rules.iter().any(|disabled| disabled == id)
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
pub struct BuiltInRule {
    pub id: String,
    pub pattern: String,
    pub starts_word: bool,
    #[serde(default)]
    pub unless_after: Vec<String>,
}

pub fn built_in_rules() -> &'static [BuiltInRule] {
    #[derive(Deserialize)]
    struct File {
        rules: Vec<BuiltInRule>,
    }
    static FILE: LazyLock<File> = LazyLock::new(|| {
        toml::from_str(include_str!("redaction_rules.toml")).expect("the file is compiled in, and tests read it")
    });
    &FILE.rules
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
        for (file, cause) in [
            ("disabled_rules = ['jtw']", "no rule is called \"jtw\""),
            ("rules = [{id = 'jwt', pattern = 'a'}]", "\"jwt\" is taken"),
            ("rules = [{id = 'a', pattern = 'a'}, {id = 'a', pattern = 'b'}]", "\"a\" is taken"),
        ] {
            assert!(check(file).unwrap_err().contains(cause), "{file}");
        }
    }
}
