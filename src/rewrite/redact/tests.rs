use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::select;
use regex_automata::meta::Regex;

use super::*;

const PEER_TOKEN: &str = "correct-peer-token-0001";
const OWN_RULES: &str = r#"
    secrets = ["pässword with spaces", "0001-and-more", "pin7"]
    rules = [{ id = "ticket", pattern = '\bTCK-\d{4,}\b' }, { id = "code", pattern = 'code=(?<secret>é+);' }]
"#;

static REDACTOR: LazyLock<Redactor> = LazyLock::new(|| redactor(OWN_RULES, &[PEER_TOKEN, "abc"]));

fn redactor(settings: &str, tokens: &[&str]) -> Redactor {
    let tokens: Vec<_> = tokens.iter().copied().map(Secret::new).collect();
    Redactor::new(&toml::from_str(settings).unwrap(), &tokens).unwrap()
}

/// Credentials are put together here, so that the source holds nothing for a secret scanner.
fn key(prefix: &str, length: usize) -> String {
    prefix.chars().chain("Zq3xK8mW1v".chars().cycle().take(length)).collect()
}

fn jwt() -> String {
    [key("eyJ", 20), key("eyJ", 40), key("", 43)].join(".")
}

fn marker(side: &str, kind: &str) -> String {
    format!("-----{side} {kind}-----")
}

fn block(kind: &str, separator: &str, lines: usize) -> String {
    let body = vec![key("", 64); lines].join(separator);
    [marker("BEGIN", kind), body, key("", 6) + "==", marker("END", kind)].join(separator)
}

/// The rule, the text before the secret, the secret, and the text after it.
fn samples() -> Vec<(&'static str, &'static str, String, &'static str)> {
    let encrypted = "KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00FF\n\n";
    vec![
        ("guard_token", "x", PEER_TOKEN.into(), "y"),
        ("guard_token", "use ", "abc".into(), "."),
        ("literal_secret", "", "pässword with spaces".into(), ""),
        ("literal_secret", "(", "pin7".into(), ")"),
        ("ticket", "see ", "TCK-12345".into(), ""),
        ("code", "code=", "éé".into(), ";"),
        ("issued_token", "", key("a2ag_", 43), ""),
        ("anthropic_key", "", key("sk-ant-api03-", 95), ""),
        ("openai_key", "KEY=", key("sk-", 48), "."),
        ("openai_key", "密钥", key("sk-proj-a_b-", 100), "。"),
        ("openai_key", r"line\n", key("sk-", 48), r"\n"),
        ("openai_key", "key%3D", key("sk-", 48), "&"),
        ("openai_key", "KEY=\x1b[1;38;5;196m", key("sk-", 48), "\x1b[0m"),
        ("github_token", "\x1b[01;31m\x1b[K", key("ghp_", 36), "\x1b[m"),
        ("aws_access_key", "AWSAccessKeyId=", key("AKIA", 16).to_uppercase(), ""),
        ("github_token", "https://", key("ghp_", 36), "@example.com"),
        ("github_token", "", key("github_pat_", 22) + &key("_", 59), ""),
        ("gitlab_token", "", key("glpat-", 20), ". Next"),
        ("gitlab_token", "", key("glpat-", 40) + ".01.0a1b2c3d4", ""),
        ("aws_access_key", "", key("AKIA", 16).to_uppercase(), ""),
        ("aws_secret_key", "aws_secret_access_key = ", key("a/+", 37), "\n"),
        ("aws_secret_key", r#""SessionToken": ""#, key("", 300), "\""),
        ("google_key", "?key=", key("AIza", 35), "&q=1"),
        ("google_key", "", key("GOCSPX-", 28), ""),
        ("google_key", "", key("ya29.", 120), ""),
        ("slack_token", "", key("xoxb-1234-5678-", 24), ""),
        ("slack_webhook", "https://hooks.slack.com/services/", key("T0123/B0123/", 24), ""),
        ("stripe_key", "", key("sk_live_", 24), ""),
        ("stripe_key", "", key("whsec_", 32), ""),
        ("huggingface_token", "", key("hf_", 34), ""),
        ("npm_token", "_authToken=", key("npm_", 36), ""),
        ("pypi_token", "", key("pypi-AgE", 150), ""),
        ("jwt", "", [key("eyJ", 20), key("eyJ", 40), key("", 43)].join("."), ". Next"),
        ("jwt", "", [key("eyJ", 20), key("", 0), key("", 16), key("", 40), key("", 22)].join("."), ""),
        ("private_key", "", block("PRIVATE KEY", "\n", 2), "\nNext"),
        ("private_key", "", block("OPENSSH PRIVATE KEY", "\r\n  ", 2), ""),
        ("private_key", "\"", block("EC PRIVATE KEY", r"\n", 2), "\""),
        ("private_key", "", block("PGP PRIVATE KEY BLOCK", " ", 2), ""),
        ("private_key", "", block("PRIVATE KEY", "\n", 0), ""),
        ("private_key", "", block("RSA PRIVATE KEY", "\n", 2).replacen("KEY-----\n", encrypted, 1), ""),
        ("private_key", "", [marker("BEGIN", "PRIVATE KEY"), key("", 64), key("", 30)].join("\n"), "\nand so on"),
        ("url_password", "postgres://app:", key("", 8), "@db:5432/app"),
        ("url_password", "redis://:", key("p@ß:", 3), "@cache"),
        ("authorization", "-H 'Authorization: Bearer ", key("", 12), "'"),
        ("authorization", "Authorization: Bearer ", key("", 5), "."),
        ("authorization", r#"{\"proxy-authorization\": \"basic "#, key("", 14) + "==", r#"\"}"#),
        ("authorization", "Authorization: ", key("", 32), "\r\n"),
        ("url_password", "postgres://app:", key("$", 12), "@db"),
        ("jwt", "https://a.example/x and ", jwt(), ""),
        ("jwt", "https://a.example/x,", jwt(), ""),
        ("github_token", "https://a.example/?X-Amz-Signature=00ff&t=", key("ghp_", 36), ""),
        ("groq_key", "GROQ_API_KEY=", key("gsk_", 52), "\n"),
        ("named_secret", "DB_PASSWORD=", key("", 10), "\nDB_PORT=5432"),
        ("named_secret", "export SECRET_KEY='", key("(a&b;#", 30), "'"),
        ("named_secret", "Server=db;Password=", key("p@", 10), ";User Id=app"),
        ("named_secret", "https://a.example/v1?api_key=", key("", 24), "&q=1"),
        ("named_secret", "Cookie: theme=dark; sessionid=", key("", 32), "; a=b"),
        ("named_secret", "machine a.example login me password ", key("", 14), "\n"),
        ("named_secret", "login --token ", key("", 20), " --quiet"),
        ("named_secret", "- name: DB_PASSWORD\n  value: ", key("", 14), "\n"),
        ("named_secret", "api_key: str = \"", key("", 24), "\""),
        ("named_secret", "env.KEY || '", key("", 24), "'"),
        ("named_secret", "<password>", key("", 14), "</password>"),
        ("named_secret", "  client-key-data: ", key("+/", 600) + "==", "\n"),
        ("named_secret", "Your API key for the shop is **", key("", 24), "**."),
    ]
}

fn harmless() -> Vec<String> {
    let texts = [
        "",
        "disk-usage-report-for-last-quarter",
        "task-0123456789abcdef task-0123456789abcdef0123456789abcdef",
        "git@github.com:a/b.git ssh://git@github.com:22/a/b.git",
        "sk-learn-pipeline-for-the-last-quarter sk-ant-colony-optimisation-in-practice",
        "http://localhost:8080/users/a@b.example http://[::1]:80?to=a@b.example",
        "postgres://app:${PASSWORD}@db postgres://app:<password>@db",
        "Authorization: Bearer <token>, Authorization: Bearer $API_TOKEN, an Authorization: Bearer header.",
        "Authorization: required immediately. authorization = request_authorization_header",
        "hf_hub_download npm_config_registry pypi-publish xoxb-your-token-goes-right-here",
        "123e4567-e89b-12d3-a456-426614174000 da39a3ee5e6b4b0d3255bfef95601890afd80709",
        "abcdef, crabcake, spin77, éTCK-12345",
        "postgres://app:$DB_PASSWORD@db postgres://%s:%s@%s mysql://user:password@host redis://:****@cache",
        "Authorization: Bearer YOUR_ACCESS_TOKEN -H 'Authorization: Bearer your-token-here' Authorization: Token api_key",
        "docker://alpine:3.19@sha256:c5b1261d6d3e43071626931fc004f70149baeba2c8ec672bd4f27761f8e1ad6b",
        "API_KEY=${API_KEY} password: '{{ vault_db_password }}' token = os.environ['GITHUB_TOKEN'] secret=%(secret)s",
        "OPENAI_API_KEY=sk-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx ANTHROPIC_API_KEY=sk-ant-api03-your-key-goes-right-here",
        "password = getPasswordFromEnvironment() key: TLS_AES_256_GCM_SHA384 max_tokens=4096 PWD=/srv/app2/x86_64",
        "cache_key: da39a3ee5e6b4b0d3255bfef95601890afd80709 session_id=123e4567-e89b-12d3-a456-426614174000",
        "password_hash=da39a3ee5e6b4b0d3255bfef95601890afd80709 key: 123e4567-e89b-12d3-a456-426614174000",
        "#define TLS_PSK_CIPHER 0x0300C0A4UL\nEC_KEY *d2i_EC_KEY_fp(FILE *fp); UniquePtr<PKEY_CTX> ctx(PKEY_CTX_new(p8));",
        "secret_access_key: StorageMountStaticAuthenticationConfigSecretAccessKey postgresql://scott:tiger@db ftp://u:p@h",
        "https://ci.example/badge.svg?token=Zq3xK8mW1v",
        "Grüße, 世界 🙂\r\n",
    ];
    let mention = format!("from {} to {}", marker("BEGIN", "PRIVATE KEY"), marker("END", "PRIVATE KEY"));
    let link = |name| format!("https://b.example/a.pdf?{name}={}&Expires=1", key("AKIA", 16).to_uppercase());
    let links = [link("X-Amz-Credential"), link("AWSAccessKeyId")].join(" ");
    let signed = [
        format!("https://b.example/a.pdf?token={} https://b.example/files/{}/a.pdf", jwt(), jwt()),
        format!("https://b.example/a?X-Amz-Security-Token={}&X-Amz-Signature={}", key("%2F", 200), key("", 64)),
        format!("https://b.example/a?sv=2024-11-04&token={}&sig={}%3D", key("", 30), key("", 43)),
    ];
    let public = format!("public_key={} nextPageToken: {} key_id={}", key("", 44), key("", 44), key("", 24));
    let built =
        [mention, links, signed.join(" "), public, block("PUBLIC KEY", "\n", 2), key("pk_live_", 24), key("eyJ", 80)];
    texts.map(String::from).into_iter().chain(built).collect()
}

/// Each row has a text that stays, and one much like it that holds a secret.
fn near_misses() -> Vec<(&'static str, String, String)> {
    use base64::prelude::*;
    let random = |length| key("", length);
    let pair =
        |kind, form: &str, honest: &str, secret: &str| (kind, form.replace('§', honest), form.replace('§', secret));
    let published = ["2YotnFZFEj", "r1zCsicMWpAA"].concat();
    let encoded = |text| BASE64_STANDARD.encode(text);
    vec![
        pair("a specification's token", "access_token=§", &published, &published[1..]),
        pair("the same in a header", "Authorization: Bearer §", &published, &random(22)),
        pair("marked as an example", "VerificationToken: §", &(random(20) + "EXAMPLE"), &random(27)),
        pair("counting", "api_key: §", "1234567890abcdef", &key("1234abcd", 12)),
        pair("an encoded placeholder", "BASIC_AUTH=§", &encoded("username:password"), &encoded("username:horse7")),
        pair("escaped words", "https://jo:§@a.example", "a%20secret", "a%20horse"),
        pair("one wide character", "https://jo:§@a.example", "キ", "キヒ"),
        pair("a token's description", "Authorization: Bearer §", "manual-token", "zqxkwv-token"),
        pair("a realm", "Authorization: OAuth §", "realm=photos", &random(12)),
        pair("a shared link", &format!("https://a.example/view?§=0-{}", random(22)), "resourcekey", "accesskey"),
        pair("inside a digest", &format!("a.py,§=qaN-{},160", key("fw_", 36)), "sha256", "name"),
        pair("a version", "passwd\t§", "1:4.13+dfsg1-1+deb12u1", &key("1:4.13+", 12)),
        pair("a pattern", "token_rule = '§'", "x[A-Za-z0-9_.-]*K[_-]?Q8zX1jW", &random(24)),
        pair("the verb", "§ pass v1beta3.SqladminV1beta3", "then you can", "user me"),
        pair("a call", "pkey_auth = §", "EVP_PKCS82PKEY(p8inf);", &(random(12) + "(p8#f);")),
        pair("a call over lines", "self.auth = §", "S3HmacAuthV4Handler(", &(random(19) + "(")),
        pair("a type", "pub type PCRED_PASS = §;", "PKERB_S4U2PROXY_CRED", &key("PKERB_", 14).to_uppercase()),
        pair("a list of names", "'KEYPASSWD', '§'", "KRB4LEVEL", &random(9)),
    ]
}

fn counts(tally: &Tally) -> Vec<(String, u32)> {
    tally.iter().map(|(id, count)| (id.to_string(), count)).collect()
}

fn whole(redactor: &Redactor, text: &str) -> (String, Vec<(String, u32)>) {
    let mut tally = Tally::default();
    (redactor.redact(text, &mut tally).into_owned(), counts(&tally))
}

/// Sends chunks of the given numbers of characters, over and over.
fn streamed(redactor: &Redactor, text: &str, sizes: &[usize]) -> (String, Vec<(String, u32)>) {
    let (mut scanner, mut tally) = (Scanner::default(), Tally::default());
    let (mut rest, mut sizes) = (text.chars(), sizes.iter().cycle());
    let mut early = Vec::new();
    while !rest.as_str().is_empty() {
        let from = scanner.decided();
        scanner.push(redactor, &rest.by_ref().take(*sizes.next().unwrap()).collect::<String>());
        assert!(scanner.end() - scanner.decided() <= 2 * LONGEST_UNDECIDED);
        early.push((from..scanner.decided(), Mask::all_within(scanner.masks(), &(from..scanner.decided()))));
    }
    scanner.hurry(redactor, Urgency::Ended);
    for (range, masks) in early {
        assert_eq!(Mask::all_within(scanner.masks(), &range), masks, "decided text has changed");
    }
    (apply(text, scanner.masks(), &mut tally).into_owned(), counts(&tally))
}

fn scanned(redactor: &Redactor, text: &str) -> Scanner {
    let mut scanner = Scanner::default();
    scanner.push(redactor, text);
    scanner
}

#[test]
fn each_rule_masks_its_secret_however_it_is_split() {
    for (id, before, secret, after) in samples() {
        let text = format!("{before}{secret}{after}");
        let expected = (format!("{before}[REDACTED:{id}]{after}"), vec![(id.to_owned(), 1)]);
        assert_eq!(whole(&REDACTOR, &text), expected, "{text}");
        assert_eq!(streamed(&REDACTOR, &text, &[1]), expected, "{text}");
        for cut in 0..text.len() {
            assert_eq!(streamed(&REDACTOR, &text, &[cut, text.len()]), expected, "{text} cut at {cut}");
        }
    }
}

#[test]
fn what_a_disabled_rule_matches_passes_the_wider_rules_too() {
    for (id, before, secret, after) in samples() {
        let without = REDACTOR.without(&[id.to_owned()]);
        for before in [before, if before.is_empty() { "PASSWORD=" } else { before }] {
            let text = format!("{before}{secret}{after}");
            let masked = whole(&without, &text).0;
            assert!(masked == text && streamed(&without, &text, &[1]).0 == text, "{id}: {masked}");
        }
    }
}

#[test]
fn a_disabled_rule_lets_only_its_own_matches_through() {
    let without = redactor("disabled_rules = ['openai_key', 'named_secret']", &[]);
    let text = format!("A_KEY={} B_KEY={} C_KEY={}", key("sk-", 48), key("gsk_", 52), key("", 30));
    let expected = text.replace(&key("gsk_", 52), "[REDACTED:groq_key]");
    assert_eq!(whole(&without, &text).0, expected);
    assert!(without.rule_ids().all(|id| !["openai_key", "named_secret"].contains(&&**id)));
}

#[test]
fn an_operators_rule_replaces_a_built_in_one_that_is_not_core() {
    let own = redactor("rules = [{ id = 'groq_key', pattern = 'groq-[0-9]+' }]", &[]);
    assert_eq!(whole(&own, &key("groq-12 gsk_", 52)).0, key("[REDACTED:groq_key] gsk_", 52));
    assert_eq!(own.rule_ids().filter(|id| &***id == "groq_key").count(), 1);
}

#[test]
fn each_form_compiles_and_the_forms_of_a_rule_stand_together() {
    for (index, form) in built_in_rules().forms().enumerate() {
        assert!(Prefixes::get().form(index).pattern().shortest() > 0, "{}", form.id);
    }
    let ids: Vec<_> = REDACTOR.rule_ids().collect();
    assert_eq!(ids.iter().collect::<std::collections::HashSet<_>>().len(), ids.len());
}

#[test]
fn the_manual_lists_each_core_rule() {
    let manual = include_str!("../../../docs/content.md");
    for id in built_in_rules().core.iter().map(|form| &form.id) {
        assert!(manual.contains(&format!("`{id}`")), "{id}");
    }
}

#[test]
fn when_off_nothing_is_masked_or_held() {
    let off = redactor("enabled = false", &[PEER_TOKEN]);
    let text = format!("{PEER_TOKEN} {}", key("sk-", 48));
    assert_eq!(whole(&off, &text).0, text);
    assert_eq!(scanned(&off, &text).decided(), text.len());
}

#[test]
fn look_alikes_stay_beside_a_key() {
    for text in harmless() {
        assert!(matches!(REDACTOR.redact(&text, &mut Tally::default()), Cow::Borrowed(_)), "{text}");
        let (masked, _) = whole(&REDACTOR, &format!("{text} {} {text}", key("sk-", 48)));
        assert_eq!(masked, format!("{text} [REDACTED:openai_key] {text}"));
    }
}

#[test]
fn a_near_miss_stays_and_the_secret_that_it_resembles_does_not() {
    for (kind, honest, secret) in near_misses() {
        for (text, is_masked) in [(honest, false), (secret, true)] {
            let seen = whole(&REDACTOR, &text);
            assert_eq!(seen.0 != text, is_masked, "{kind}: {text}");
            assert_eq!(streamed(&REDACTOR, &text, &[1]), seen, "{kind}: {text}");
        }
    }
}

#[test]
fn secrets_that_overlap_become_one_mask() {
    for (text, expected, count) in [
        (format!("{PEER_TOKEN}-and-more"), "[REDACTED:guard_token]", 1),
        (format!("{PEER_TOKEN}{PEER_TOKEN}"), "[REDACTED:guard_token][REDACTED:guard_token]", 2),
        (key("Authorization: Bearer ghp_", 36) + "-tail", "Authorization: Bearer [REDACTED:github_token]", 1),
    ] {
        let (masked, counts) = whole(&REDACTOR, &text);
        assert_eq!((masked.as_str(), counts.len(), counts[0].1), (expected, 1, count));
    }
}

#[test]
fn a_json_key_can_show_that_its_value_is_a_credential() {
    for (name, value, expected) in [
        ("Authorization", key("Bearer ", 12), "Bearer [REDACTED:authorization]"),
        ("HTTP_AUTHORIZATION", key("", 32), "[REDACTED:authorization]"),
        ("authorization", format!("Bearer {PEER_TOKEN}"), "Bearer [REDACTED:guard_token]"),
        ("authorization", "granted".into(), "granted"),
        ("SecretAccessKey", key("", 40), "[REDACTED:aws_secret_key]"),
        ("aws_session_token", key("", 200), "[REDACTED:aws_secret_key]"),
        ("nöte", "Bearer certificates".into(), "Bearer certificates"),
        ("password", key("", 12), "[REDACTED:named_secret]"),
        ("clientSecret", key("+/", 41) + "=", "[REDACTED:named_secret]"),
        ("password", "required".into(), "required"),
        ("key", "da39a3ee5e6b4b0d3255bfef95601890afd80709".into(), "da39a3ee5e6b4b0d3255bfef95601890afd80709"),
        ("note", key("sk-", 48), "[REDACTED:openai_key]"),
    ] {
        assert_eq!(REDACTOR.redact_value(name, &value, &mut Tally::default()), expected, "{name}");
    }
}

#[test]
fn only_what_could_begin_a_secret_is_held() {
    for (chunk, held) in [
        ("The report is ready.", ""),
        ("It lists the disks", ""),
        ("The key is sk-pr", "sk-pr"),
        ("Send Authorization: Bearer ", ""),
        ("DB_PASSWORD=Zq", "Zq"),
        ("DB_PASSWORD_FILE=Zq", ""),
        ("Open http://host:80", "80"),
        ("That is correct", "correct"),
        ("That is correct.\n", ""),
    ] {
        assert_eq!(&chunk[scanned(&REDACTOR, chunk).decided()..], held);
    }
}

#[test]
fn what_is_held_does_not_tell_a_right_guess_from_a_wrong_one() {
    for token in [PEER_TOKEN, "zq3xk8m"] {
        let redactor = redactor("", &[token]);
        for urgency in [Urgency::Others, Urgency::Quiet, Urgency::Bound] {
            let seen = |guess: &str| {
                let mut scanner = scanned(&redactor, guess);
                let at_once = scanner.decided();
                scanner.hurry(&redactor, urgency);
                (at_once, scanner.decided(), scanner.masks().to_vec())
            };
            for length in 2..token.len() - 1 {
                assert_eq!(seen(&token[..=length]), seen(&format!("{}Z", &token[..length])));
            }
        }
    }
}

#[test]
fn a_quiet_agents_tail_is_released_unless_a_secret_is_likely() {
    for (before, tail, is_masked) in [
        ("Your grade is ", "A", false),
        ("It starts with ", "sk-", false),
        ("Install ", "sk-learn", false),
        ("Open http://localhost:", "8080.", false),
        ("The password is ", "wrong", false),
        ("PASSWORD=", "${DB_PW}", false),
        ("https://a.example/?token=", "eyJZq3xK8mW", false),
        ("https://a.example/?X-Amz-Algorithm=a&X-Amz-Security-Token=", "Zq3xK8mW", false),
        ("The key is ", "sk-proj-Zq3x", true),
        ("It is ", "gsk_Zq3x", true),
        ("DB_PASSWORD=", "Zq3x", true),
        ("postgres://app:", "Zq3x", true),
    ] {
        let mut scanner = scanned(&REDACTOR, &format!("{before}{tail}"));
        scanner.hurry(&REDACTOR, Urgency::Quiet);
        let masked: Vec<_> = scanner.masks().iter().map(|mask| mask.range.clone()).collect();
        assert_eq!(masked, Vec::from_iter(is_masked.then_some(before.len()..scanner.end())), "{before}{tail}");
        assert_eq!(scanner.decided(), scanner.end());
    }
}

#[test]
fn no_prefix_counts_in_the_middle_of_an_encoded_file() {
    for prefix in ["-sk-", "_hf_", "/AIza", "+gsk_", "a2ag_", "\r\nZq/AIza", "\nABSK"] {
        let file = format!("data:image/png;base64,{}{}", key("", 300), key(prefix, 300));
        assert_eq!(whole(&REDACTOR, &file).0, file);
    }
    let list = [key("sk-", 90), key("AIza", 90), key("gsk_", 52)].join("\n");
    assert_eq!(whole(&REDACTOR, &list).0, "[REDACTED:openai_key]\n[REDACTED:google_key]\n[REDACTED:groq_key]");
}

#[test]
fn random_files_in_either_alphabet_keep_their_bytes() {
    use base64::prelude::*;
    let mut random = fastrand::Rng::with_seed(9900);
    for alphabet in [BASE64_STANDARD, BASE64_URL_SAFE] {
        let file = alphabet.encode(std::iter::repeat_with(|| random.u8(..)).take(750_000).collect::<Vec<_>>());
        let lines: Vec<_> = file.as_bytes().chunks(76).map(String::from_utf8_lossy).collect();
        for text in [&file, &lines.join("\r\n")] {
            assert_eq!(REDACTOR.find(text), []);
        }
    }
}

#[test]
fn long_text_is_held_within_the_bound() {
    let long = 2 * LONGEST_UNDECIDED;
    for (text, expected) in [
        (key("sk-", long), Some("[REDACTED:openai_key]")),
        (block("PRIVATE KEY", "\n", long / 64), Some("[REDACTED:private_key]")),
        (key("eyJ", long), None),
        (format!("http://a:{}", "é".repeat(long)), None),
    ] {
        let expected = expected.unwrap_or(&text);
        assert!(whole(&REDACTOR, &text).0 == expected && streamed(&REDACTOR, &text, &[1]).0 == expected);
    }
}

#[test]
fn a_token_of_any_length_is_found_at_any_offset() {
    for token in (1..14).map(|length| key("", length)) {
        let redactor = redactor("", &[&token]);
        for before in (0..9).map(|offset| " ".repeat(offset)) {
            let (text, expected) = (format!("{before}{token}"), format!("{before}[REDACTED:guard_token]"));
            assert_eq!(whole(&redactor, &text).0, expected);
            assert_eq!(streamed(&redactor, &text, &[3]).0, expected);
        }
    }
}

#[test]
fn many_tokens_and_many_rules_are_all_found() {
    let tokens: Vec<_> = (0..10_000).map(|number| format!("{number}-peer")).collect();
    let rules: String =
        (0..70).map(|number| format!("[[rules]]\nid = 'r{number}'\npattern = '<{number}>'\n")).collect();
    let redactor = redactor(&rules, &tokens.iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!(whole(&redactor, &tokens.join(" ")).0, vec!["[REDACTED:guard_token]"; tokens.len()].join(" "));
    assert_eq!(whole(&redactor, "<1><65><70>").0, "[REDACTED:r1][REDACTED:r65]<70>");
}

/// Secrets, pieces of secrets and look-alikes, run together.
fn tricky_text() -> impl Strategy<Value = String> {
    let secrets = samples().into_iter().map(|(_, before, secret, after)| format!("{before}{secret}{after}"));
    let texts: Vec<_> =
        secrets.chain(harmless()).chain(near_misses().into_iter().map(|(_, honest, _)| honest)).collect();
    let cut = (select(texts.clone()), 0..60usize).prop_map(|(text, length)| text.chars().take(length).collect());
    prop::collection::vec(prop_oneof![select(texts), cut, "[ \n@:.é-]", ".{0,4}"], 0..8)
        .prop_map(|parts| parts.concat())
}

fn chunk_sizes() -> impl Strategy<Value = Vec<usize>> {
    (prop::collection::vec(prop_oneof![0..4usize, 0..60usize], 0..8), 1..9usize)
        .prop_map(|(sizes, last)| [sizes, vec![last]].concat())
}

fn small_pattern() -> impl Strategy<Value = String> {
    let atom = select(vec!["a", "b", "é", " ", "[ab]", ".", r"\b", "^", "$", "(?m:$)"]).prop_map(String::from);
    atom.prop_recursive(4, 16, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 2..4).prop_map(|parts| parts.concat()),
            (inner.clone(), inner.clone()).prop_map(|(left, right)| format!("(?:{left}|{right})")),
            (inner, select(vec!["*", "+", "?", "*?", "+?", "{2,3}"]))
                .prop_map(|(part, how)| format!("(?:{part}){how}")),
        ]
    })
}

proptest! {
    #![proptest_config(crate::testing::seeded(2000))]

    #[test]
    fn any_split_gives_the_redaction_of_the_whole(text in tricky_text(), sizes in chunk_sizes()) {
        prop_assert_eq!(streamed(&REDACTOR, &text, &sizes), whole(&REDACTOR, &text));
    }

    #[test]
    fn any_split_gives_the_same_with_rules_off(text in tricky_text(), sizes in chunk_sizes()) {
        let without = REDACTOR.without(&["openai_key", "jwt", "guard_token", "groq_key"].map(String::from));
        prop_assert_eq!(streamed(&without, &text, &sizes), whole(&without, &text));
    }

    #[test]
    fn text_with_nothing_to_mask_comes_out_identical(
        parts in prop::collection::vec(prop_oneof![select(harmless()), "[d-z世é🙂_:/-]{0,12}"], 0..8),
        sizes in chunk_sizes(),
    ) {
        // After a mere space, one part could be the value of a name that ends another.
        let text = parts.join(" and then ");
        prop_assert!(matches!(REDACTOR.redact(&text, &mut Tally::default()), Cow::Borrowed(_)));
        prop_assert_eq!(streamed(&REDACTOR, &text, &sizes), (text, Vec::new()));
    }

    #[test]
    fn a_pattern_masks_what_the_regex_crate_finds(
        source in small_pattern(),
        text in "[abé \n]{0,24}",
        sizes in chunk_sizes(),
    ) {
        let source = if Pattern::new(&source, Check::Anything).is_ok() { source } else { source + "a" };
        let rules = vec![crate::config::redaction::Rule { id: "own".into(), pattern: source.clone() }];
        let redactor = Redactor::new(&Redaction { rules, ..Redaction::default() }, &[]).unwrap();
        let between: Vec<_> = Regex::new(&source).unwrap().split(&text).map(|span| &text[span.range()]).collect();
        let expected = between.join("[REDACTED:own]");
        prop_assert_eq!(&whole(&redactor, &text).0, &expected);
        prop_assert_eq!(&streamed(&redactor, &text, &sizes).0, &expected);
    }
}
