//! A webhook makes the agent call an address, from its own place in the network, with unredacted results.

use url::Url;

use crate::config::{Config, Origin, is_loopback_host};
use crate::refusal::{Reason, Refusal};

/// Parsers part ways over backslashes, user names, odd numbers and escapes in the host. A URL whose
/// origin is already spelled as a parser would write it leaves them nothing to differ on.
fn parse_unambiguous(text: &str) -> Option<Url> {
    // This comes first, since a long host outside ASCII is slow to parse.
    if !text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\') {
        return None;
    }
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let (scheme, rest) = text.split_once("://")?;
    let authority = rest.split(['/', '?', '#']).next()?;
    let (host, port) = (url.host_str()?, url.port_or_known_default()?);
    let is_normal = scheme.eq_ignore_ascii_case(url.scheme())
        && [host.to_owned(), format!("{host}:{port}")].contains(&authority.to_ascii_lowercase());
    is_normal.then_some(url)
}

pub fn check(text: &str, needs_no_token: bool, config: &Config) -> Result<(), Refusal> {
    let refusal = Refusal::from(Reason::WebhookNotAllowed);
    let Some(url) = parse_unambiguous(text) else {
        return Err(refusal
            .saying("The webhook must be a plain http or https URL in ASCII, with no user name.")
            .fixed_by("no setting allows this; the caller must spell the URL plainly"));
    };
    // The path and the query may hold a secret, so only the origin is logged.
    let origin = Origin::of(&url);
    let is_own_machine = needs_no_token && url.host().is_some_and(|host| is_loopback_host(&host));
    if is_own_machine || config.settings.webhooks.origins.contains(&origin) {
        Ok(())
    } else {
        Err(refusal.about(origin.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_listed_origin_spelled_plainly_passes() {
        let config = Config::from_toml("webhooks.origins = ['https://hooks.example']");
        for (url, without_tokens, with_tokens) in [
            ("https://hooks.example/a?b=@c", true, true),
            ("HTTPS://Hooks.Example:443", true, true),
            ("http://127.0.0.1:8000/hook", true, false),
            ("http://[::1]/", true, false),
            ("http://hooks.example/", false, false),
            ("https://hooks.example:8443/", false, false),
            ("https://hooks.example.other.example/", false, false),
            ("https://hooks.example\\@other.example/", false, false),
            ("https://other.example@hooks.example/", false, false),
            ("https://hooks%2Eexample/", false, false),
            ("https://hooks\u{3002}example/", false, false),
            ("https://hooks.exa\tmple/", false, false),
            (" https://hooks.example/", false, false),
            ("https:hooks.example/://hooks.example", false, false),
            ("https:///hooks.example/", false, false),
            ("http://0x7f.1/", false, false),
            ("file:///etc/passwd", false, false),
        ] {
            let passes = [true, false].map(|needs_no_token| check(url, needs_no_token, &config).is_ok());
            assert_eq!(passes, [without_tokens, with_tokens], "{url}");
        }
    }
}
