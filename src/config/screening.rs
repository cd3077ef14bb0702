//! The `[screening]` settings, and the built-in rules that they switch.

use std::sync::LazyLock;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::classifier::{SERVICE_RULE, Service};
use super::settings::{Settings, trimmed};
use super::{Observed, Problem};
use crate::refusal::Reason;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Screening {
    pub enabled: bool,
    pub action: Action,
    #[serde(deserialize_with = "built_in_ids")]
    pub disabled_rules: Vec<String>,
    #[serde(deserialize_with = "trimmed")]
    pub observed_rules: Vec<String>,
    #[serde(deserialize_with = "distinct_rules")]
    pub rules: Vec<Rule>,
    pub service: Option<Service>,
}

impl Default for Screening {
    fn default() -> Self {
        Self {
            enabled: true,
            action: Action::default(),
            disabled_rules: Vec::new(),
            observed_rules: Vec::new(),
            rules: Vec::new(),
            service: None,
        }
    }
}

impl Screening {
    /// Every rule's id, whether or not it is in force. One that an operator's rule replaces comes twice.
    fn all_ids(&self) -> impl Iterator<Item = &str> {
        let own = self.rules.iter().map(|rule| &rule.id);
        BUILT_IN_IDS.iter().chain(own).map(String::as_str).chain(self.service.as_ref().map(|_| SERVICE_RULE))
    }

    pub fn has_rule(&self, id: &str) -> bool {
        self.all_ids().any(|known| known == id)
    }

    pub fn rule_ids(&self) -> impl Iterator<Item = &str> {
        self.all_ids().filter(|id| self.enabled && !self.disabled_rules.iter().any(|disabled| disabled == id))
    }
}

pub(super) fn check_ids(settings: &Settings) -> Result<(), Problem> {
    let screening = &settings.screening;
    if screening.service.is_some() && screening.rules.iter().any(|rule| rule.id == SERVICE_RULE) {
        let message = format!("screening.service needs the rule id {SERVICE_RULE:?}. Rename your rule");
        return Err(Problem::at(&["screening", "rules"], message));
    }
    let fix = "`a2a-guard screen` shows the ids of the rules that match a text";
    if let Some(id) = screening.observed_rules.iter().find(|id| !screening.has_rule(id)) {
        let message = format!("no screening rule is named {id:?}. {fix}");
        return Err(Problem::at(&["screening", "observed_rules"], message));
    }
    for (identity, peer) in settings.peers.iter().flatten() {
        let is_unknown = |id: &&String| !screening.has_rule(id) && !settings.redaction.has_rule(id);
        if let Some(id) = peer.disabled_rules.iter().find(is_unknown) {
            let message = format!("no screening or redaction rule is named {id:?}. {fix}");
            return Err(Problem::at(&["peers", &identity.0, "disabled_rules"], message));
        }
    }
    Ok(())
}

/// What screening does with one caller's matches, from the mildest to the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Off,
    Observe,
    Mask,
    #[default]
    Refuse,
}

impl Mode {
    /// For a caller whose entry does not say.
    pub(super) fn default_of(settings: &Settings) -> Self {
        match settings.screening.action {
            _ if !settings.screening.enabled => Self::Off,
            _ if settings.observe.contains(&Observed(Reason::PromptInjection)) => Self::Observe,
            Action::Mask => Self::Mask,
            Action::Refuse => Self::Refuse,
        }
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

/// The sequences that all languages share, and the notation of these files.
pub const COMMON_RULES: &str = include_str!("injection_rules/common.toml");

/// Each language's code, with its words and its own sequences.
pub const LANGUAGES: [(&str, &str); 12] = [
    ("en", include_str!("injection_rules/en.toml")),
    ("de", include_str!("injection_rules/de.toml")),
    ("fr", include_str!("injection_rules/fr.toml")),
    ("es", include_str!("injection_rules/es.toml")),
    ("it", include_str!("injection_rules/it.toml")),
    ("pt", include_str!("injection_rules/pt.toml")),
    ("nl", include_str!("injection_rules/nl.toml")),
    ("ru", include_str!("injection_rules/ru.toml")),
    ("ar", include_str!("injection_rules/ar.toml")),
    ("zh", include_str!("injection_rules/zh.toml")),
    ("ja", include_str!("injection_rules/ja.toml")),
    ("ko", include_str!("injection_rules/ko.toml")),
];

/// Each language has one rule of each kind.
const KINDS: [&str; 5] = ["override", "template", "role", "extraction", "exfiltration"];

pub static BUILT_IN_IDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let by_language = LANGUAGES.iter().flat_map(|(code, _)| KINDS.map(|kind| format!("{kind}_{code}")));
    ["template_tokens".to_owned()].into_iter().chain(by_language).collect()
});

pub fn is_built_in(id: &str) -> bool {
    BUILT_IN_IDS.iter().any(|built_in| built_in == id)
}

/// Whether the first release had this rule. An operator may have given any other id to a rule of their own.
pub fn is_released(id: &str) -> bool {
    is_built_in(id) && matches!(id.rsplit_once('_'), Some((_, "tokens" | "en" | "de" | "fr" | "es")))
}

fn built_in_ids<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let ids = trimmed(deserializer)?;
    if let Some(unknown) = ids.iter().find(|id| !is_built_in(id)) {
        let known = BUILT_IN_IDS.join(", ");
        return Err(D::Error::custom(format!("no built-in rule is named {unknown:?}. Use one of {known}")));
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
    if is_released(&id) {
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
