//! The `[screening]` settings, and the built-in rules that they switch.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::settings::trimmed;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Screening {
    pub enabled: bool,
    pub action: Action,
    #[serde(deserialize_with = "built_in_ids")]
    pub disabled_rules: Vec<String>,
    #[serde(deserialize_with = "distinct_rules")]
    pub rules: Vec<Rule>,
}

impl Default for Screening {
    fn default() -> Self {
        Self { enabled: true, action: Action::default(), disabled_rules: Vec::new(), rules: Vec::new() }
    }
}

impl Screening {
    pub fn built_in_rules(&self) -> impl Iterator<Item = &'static BuiltInRule> {
        BUILT_IN.rules.iter().filter(|rule| !self.disabled_rules.contains(&rule.id))
    }

    pub fn rule_ids(&self) -> impl Iterator<Item = &str> {
        let built_in = self.built_in_rules().map(|rule| rule.id.as_str());
        built_in.chain(self.rules.iter().map(|rule| rule.id.as_str())).filter(|_| self.enabled)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    #[default]
    Refuse,
    Mask,
}

/// One of the operator's own rules.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    #[serde(deserialize_with = "new_id")]
    pub id: String,
    #[serde(deserialize_with = "pattern")]
    pub pattern: String,
}

/// The contents of `injection_rules.toml`, which explains the notation.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BuiltIn {
    pub lists: BTreeMap<String, String>,
    pub rules: Vec<BuiltInRule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BuiltInRule {
    pub id: String,
    #[serde(default)]
    pub sequences: Vec<String>,
    pub unless_after: Option<String>,
    pub unless_before: Option<String>,
    pub pattern: Option<String>,
}

pub static BUILT_IN: LazyLock<BuiltIn> =
    LazyLock::new(|| toml::from_str(include_str!("injection_rules.toml")).expect("the tests parse the same text"));

fn is_built_in(id: &str) -> bool {
    BUILT_IN.rules.iter().any(|rule| rule.id == id)
}

fn built_in_ids<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let ids = trimmed(deserializer)?;
    if let Some(unknown) = ids.iter().find(|id| !is_built_in(id)) {
        let known: Vec<&str> = BUILT_IN.rules.iter().map(|rule| rule.id.as_str()).collect();
        return Err(D::Error::custom(format!(
            "no built-in rule is named {unknown:?}. Use one of {}",
            known.join(", ")
        )));
    }
    Ok(ids)
}

fn distinct_rules<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Rule>, D::Error> {
    let rules = Vec::<Rule>::deserialize(deserializer)?;
    for (index, rule) in rules.iter().enumerate() {
        if rules[..index].iter().any(|earlier| earlier.id == rule.id) {
            return Err(D::Error::custom(format!("two rules have the id {:?}. Rename one", rule.id)));
        }
    }
    Ok(rules)
}

fn new_id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let id = String::deserialize(deserializer)?;
    if id.is_empty() || !id.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')) {
        return Err(D::Error::custom(format!("{id:?} is not a rule id. Use lower-case letters, digits and `_`")));
    }
    if is_built_in(&id) {
        return Err(D::Error::custom(format!("a built-in rule has the id {id:?}. Choose another")));
    }
    Ok(id)
}

fn pattern<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let pattern = String::deserialize(deserializer)?;
    let syntax = regex_syntax::parse(&pattern).map_err(D::Error::custom)?;
    if syntax.properties().minimum_len() == Some(0) {
        return Err(D::Error::custom("the pattern matches empty text. Make it require at least one character"));
    }
    Ok(pattern)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_table_refuses_with_every_rule() {
        let settings: Screening = toml::from_str("").unwrap();
        assert!(settings.enabled && settings.disabled_rules.is_empty());
        assert_eq!(settings.action, Action::Refuse);
    }

    #[test]
    fn settings_survive_being_printed() {
        let text = "action = 'mask'\ndisabled_rules = ['role_fr']\nrules = [{ id = 'own_1', pattern = 'a+' }]";
        let printed = toml::to_string(&toml::from_str::<Screening>(text).unwrap()).unwrap();
        let settings: Screening = toml::from_str(&printed).unwrap();
        assert_eq!(settings.action, Action::Mask);
        assert_eq!(settings.disabled_rules, ["role_fr"]);
        assert_eq!(settings.rules[0].pattern, "a+");
    }

    #[test]
    fn a_mistake_is_named_and_located() {
        for (text, cause) in [
            ("action = 'block'", "`refuse` or `mask`"),
            ("enable = true", "unknown field"),
            ("disabled_rules = ['role']", "no built-in rule is named \"role\""),
            ("rules = [{ id = 'Own', pattern = 'a' }]", "not a rule id"),
            ("rules = [{ id = '', pattern = 'a' }]", "not a rule id"),
            ("rules = [{ id = 'role_en', pattern = 'a' }]", "a built-in rule has the id"),
            ("rules = [{ id = 'a', pattern = 'a' }, { id = 'a', pattern = 'b' }]", "two rules"),
            ("rules = [{ id = 'a', pattern = '(' }]", "unclosed group"),
            ("rules = [{ id = 'a', pattern = 'a*' }]", "matches empty text"),
        ] {
            let error = toml::from_str::<Screening>(&format!("\n{text}")).unwrap_err();
            assert!(error.message().contains(cause), "{text}: {error}");
            assert!(error.span().unwrap().start > 0, "{text}");
        }
    }
}
