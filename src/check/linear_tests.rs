//! Every walk over a caller's or the agent's JSON is linear, whatever the keys, their spellings and their repeats.

use std::borrow::Cow;

use bytes::Bytes;
use proptest::prelude::*;
use proptest::sample::select;

use super::Policy;
use crate::a2a::call::Envelope;
use crate::a2a::request::{Parsed, TextReader};
use crate::a2a::route::Route;
use crate::a2a::sse::Event;
use crate::a2a::{card, reply, task};
use crate::config::Config;
use crate::rewrite::card::{CardOptions, rewrite};
use crate::rewrite::links::Links;
use crate::rewrite::listing::Listing;
use crate::rewrite::mask::Masker;
use crate::rewrite::mask_stream::StreamMasker;
use crate::testing::steps_of;

const SMALL: usize = 30;

/// The places where the guard looks into an object. `@` stands for its members.
const PLACES: [&str; 17] = [
    r#"{"jsonrpc":"2.0","method":"ListTasks",@}"#,
    r#"{"jsonrpc":"2.0","method":"ListTasks","params":{@}}"#,
    r#"{"jsonrpc":"2.0","method":"SendMessage","params":{"message":{@}}}"#,
    r#"{"jsonrpc":"2.0","method":"SendMessage","params":{"message":{"parts":[{@}]}}}"#,
    r#"{"jsonrpc":"2.0","method":"SendMessage","params":{"message":{"parts":[{"file":{@}}]}}}"#,
    r#"{"jsonrpc":"2.0","method":"SendMessage","params":{"message":{"parts":[{"data":{@}}]}}}"#,
    r#"{"jsonrpc":"2.0","method":"SendMessage","params":{"configuration":{@}}}"#,
    r#"{@}"#,
    r#"{"result":{"task":{"id":"t","status":{"state":"working"},@}}}"#,
    r#"{"result":{"task":{"id":"t","history":[{"role":"agent",@}]}}}"#,
    r#"{"result":{"tasks":[{"id":"t","artifacts":[{"artifactId":"a",@}]}]}}"#,
    r#"{"statusUpdate":{"status":{"message":{@}}}}"#,
    r#"{"artifactUpdate":{"artifact":{"artifactId":"a",@}}}"#,
    r#"{"url":"http://127.0.0.1:10080/",@}"#,
    r#"{"supportedInterfaces":[],"securitySchemes":{@},"securityRequirements":[{"schemes":{@}}]}"#,
    r#"{"url":"/","securitySchemes":{@},"security":[{@}]}"#,
    r#"{"supportedInterfaces":[],"skills":[{@}]}"#,
];

const KEYS: &str = "fileWithBytes raw bytes text parts content data metadata mediaType name value id taskId contextId \
    messageId referenceTaskIds url config message task tasks history artifacts artifactId status role pageToken tenant \
    supportedInterfaces additionalInterfaces skills securityRequirements security bearerAuth";

const VALUES: [&str; 9] = [
    r#""AAAA""#,
    r#""tok\nen""#,
    r#""http://127.0.0.1:10080/a""#,
    "null",
    r#"{"text":"sk-"}"#,
    r#"{"type":"apiKey","name":"X-Key"}"#,
    r#"[{"text":"a"}]"#,
    r#"[{"role":"agent","parts":[{"text":"a"}]}]"#,
    r#"[{"url":"http://localhost:10080/"}]"#,
];

#[derive(Clone, Copy, Debug)]
enum Growth {
    /// Many spellings of one key.
    Spellings,
    /// Many keys that begin alike.
    Numbers,
    /// One key, with a long list.
    Items,
    /// One long key or value, which each of the others could look at again.
    LongKey,
    LongValue,
}

fn spelling(key: &str, number: usize) -> String {
    let (first, rest) = key.split_at(1);
    // The number is spread over the gaps between letters, so that spellings differ and stay short.
    let gap = |place: usize| "_".repeat(number / 20_usize.pow(place as u32) % 20);
    format!("{first}{}{rest}{}", gap(0), gap(1))
}

fn members(&(key, value, growth): &(&str, &str, Growth), size: usize) -> String {
    let each = |make: &dyn Fn(usize) -> String| (0..size).map(make).collect::<Vec<_>>().join(",");
    match growth {
        Growth::Spellings => each(&|number| format!(r#""{}":{value}"#, spelling(key, number))),
        Growth::Numbers => each(&|number| format!(r#""{key}{number}":{value}"#)),
        Growth::Items => format!(r#""{key}":[{}]"#, each(&|_| value.trim_matches(['[', ']']).into())),
        Growth::LongKey => format!(r#""{key}{}":{value}"#, "_".repeat(20 * size)),
        Growth::LongValue => format!(r#""{key}":"{}""#, "a\\n".repeat(20 * size)),
    }
}

struct Ignore;

impl TextReader for Ignore {
    fn text(&mut self, _: &str, _: crate::a2a::content::Place<'_>) -> Option<String> {
        None
    }

    fn parts(&mut self, _: &[Cow<'_, str>]) -> Option<Vec<String>> {
        None
    }
}

fn walk_everything(json: &str, policy: &Policy) {
    let (bytes, mut envelope) = (Bytes::from(json.to_owned()), Envelope::default());
    if let Ok(call) = Parsed::read(&Route::JsonRpc, "/", bytes.clone(), 64, &[], &mut envelope) {
        call.body.read_texts(&mut Ignore);
        let _ = Listing::of("/", &call.body, envelope.dialect);
    }
    let document = reply::parse(&bytes).unwrap().unwrap();
    task::held_ids(document.root());
    card::is_card(document.root());
    Masker::new(policy.redactor.clone()).reply(&document);
    let block = format!("data: {json}\n\n");
    let mut stream = StreamMasker::new(policy.redactor.clone());
    stream.push(&block.clone().into(), &Event::read(&block), Some(&document));
    stream.finish();
    let links = Links::new("http://guard".into(), &policy.config.settings.upstream);
    rewrite(&bytes, CardOptions::default(), links, &policy.config);
}

#[test]
fn ten_times_the_size_takes_about_ten_times_the_steps() {
    use Growth::{Items, LongKey, LongValue, Numbers, Spellings};
    let policy = Policy::new(Config::from_toml("[peers]")).unwrap();
    let keys: Vec<&str> = KEYS.split_whitespace().collect();
    let growths = vec![Spellings, Spellings, Numbers, Items, LongKey, LongValue];
    let runs = prop::collection::vec((select(keys), select(VALUES.to_vec()), select(growths)), 1..4);
    proptest!(crate::testing::seeded(400), |(place in select(PLACES.to_vec()), runs in runs)| {
        let [small, large] = [SMALL, 10 * SMALL].map(|size| {
            let json = place.replace('@', &runs.iter().map(|run| members(run, size)).collect::<Vec<_>>().join(","));
            steps_of(|| walk_everything(&json, &policy)) as f64 / json.len() as f64
        });
        // A quadratic walk would take ten times the steps for each byte.
        prop_assert!(large < 2.0 * small, "{small:.1} steps a byte, and then {large:.1}");
    });
}
