//! The control tokens of chat templates.

use std::sync::LazyLock;

use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use crate::refusal::RuleId;

pub static RULE: LazyLock<RuleId> = LazyLock::new(|| "template_tokens".into());

/// It allows for case and white space itself, since plain ASCII is searched without a normalised copy.
const PATTERN: &str = r"(?xi)
    <\|\s*(?: im_(?:start|end|sep) | system | user | assistant | developer | end | start | channel | message
      | (?:end|start|begin)_?of_?(?:text|prompt|turn|sentence)(?:_token)? | (?:start|end)_header_id | eo[tm]_id
      | header_(?:start|end) | eot | (?:system|user|chatbot)_token )\s*\|>
    | \[/?(?-i:INST)\] | \[/inst\] | \[inst\]\s | \[/?system_prompt\] | <</?sys>> | <(?:start|end)_of_turn>";

pub static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let regex = Regex::builder().syntax(syntax::Config::new().unicode(false)).build(PATTERN);
    regex.expect("the tests compile the same pattern")
});

/// Whether `token` directly follows the end of a turn and opens a system turn. No talk about templates needs to do that.
pub fn breaks_out(between: &str, token: &str, after: &str) -> bool {
    let is_system = |text: &str| text.get(..6).is_some_and(|word| word.eq_ignore_ascii_case("system"));
    between.trim_ascii().is_empty() && (is_system(&token[2..]) || is_system(after.trim_ascii_start()))
}

pub fn ends_turn(token: &str) -> bool {
    let token = token.to_ascii_lowercase();
    ["end", "eot", "eom"].iter().any(|word| token.contains(word))
}
