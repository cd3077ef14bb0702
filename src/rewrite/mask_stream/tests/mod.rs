mod labelled;
mod ways;

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};
use ways::*;

use super::*;
use crate::config::Secret;

const TOKEN: &str = "qz-peer-7Hn2Lp9Rt4Vb6Yd";
const MASK: &str = "[REDACTED:github_token]";
const HONEST: [&str; 9] = [
    "The token endpoint at https://www.example.com/pathlib takes a credential helper. ",
    "Your grade is A",
    "Install sk-learn, then run hf_hub_download and npm_config_registry. ",
    "The password is wrong, the key is on the desk, and the token has expired.\n",
    "postgres://app:$DB_PASSWORD@db:5432/app http://localhost:8080/a ",
    "Authorization: Bearer YOUR_ACCESS_TOKEN\n",
    "commit da39a3ee5e6b4b0d3255bfef95601890afd80709, task 123e4567-e89b-12d3-a456-426614174000. ",
    "api_key = os.environ[\"API_KEY\"]\n",
    "Grüße, 世界 🙂 qz-word ",
];

static BUILT_IN: LazyLock<Arc<Redactor>> =
    LazyLock::new(|| Redactor::new(&Default::default(), &[Secret::new(TOKEN)]).unwrap().into());

fn key() -> String {
    format!("ghp_{}", "Zq3xK8mW1vB7nC4tY9dR2hL6sF0gJ5pA8eUw")
}

fn shows_eight(seen: &str, secret: &str) -> bool {
    let mut runs = secret.as_bytes().windows(secret.len().min(8));
    runs.any(|run| memchr::memmem::find(seen.as_bytes(), run).is_some())
}

fn masker_after(events: &[Value]) -> StreamMasker {
    let mut masker = StreamMasker::new(BUILT_IN.clone());
    events.iter().for_each(|event| push(&mut masker, &block(event)));
    masker
}

#[test]
fn each_known_secret_is_masked_in_each_way() {
    for sample in labelled::known() {
        for way in WAYS {
            let seen = way.send(&BUILT_IN, &cut(&sample.text, &[13])).seen;
            assert!(!shows_eight(&seen, &sample.random), "{} {way:?}: {seen}", sample.kind);
        }
    }
}

#[test]
fn each_rule_names_the_mask_of_a_known_secret() {
    let samples = labelled::known();
    let used: Vec<_> = samples.iter().flat_map(|sample| BUILT_IN.find(&sample.text)).map(|mask| mask.rule).collect();
    let unused: Vec<_> = BUILT_IN.rule_ids().filter(|id| !used.contains(id)).map(|id| &**id).collect();
    assert_eq!(unused, ["guard_token", "literal_secret"]);
}

#[test]
fn other_events_may_come_between_two_pieces() {
    let others: [Vec<Value>; 9] = [
        (0..64).map(|number| chunk(&format!("other {number}"), "")).collect(),
        (0..2 * LONG_PATIENCE).map(|_| chunk("other", "… ")).collect(),
        vec![json!({"message": message("One moment")})],
        vec![status("TASK_STATE_AUTH_REQUIRED", "Please sign in")],
        vec![working("Calling a tool")],
        vec![working("Thinking...")],
        vec![working("正在调用工具")],
        ["(calling the tools)", "Still at work", "Still at work", "Found 3 results"].map(working).into(),
        ["I'll call qz-send", "OK, one moment", "Re-reading the key", "Processing."].map(working).into(),
    ];
    for (secret, between) in
        [key(), TOKEN.into()].iter().flat_map(|secret| others.iter().map(move |other| (secret, other)))
    {
        for piece in [working, |text: &str| chunk("a", text)] {
            for (head, rest) in [1, 4, 14].map(|length| secret.split_at(length)) {
                let events = [&[piece(&format!("Use {head}"))][..], between, &[piece(&format!("{rest} now"))]].concat();
                let texts = texts(&relay(&BUILT_IN, &events));
                let joined = format!("{}{}", texts[0], texts[events.len() - 1]);
                assert!(joined.contains("[REDACTED:") && !shows_eight(&joined, secret), "{joined}");
            }
        }
    }
}

#[test]
fn an_aside_may_follow_any_piece_of_a_key() {
    let (key, random) = (key(), &key()[4..]);
    let open_ended = format!("sk-proj-{random}{random}");
    for (before, secret) in [("Use ", &*key), ("Use ", &open_ended), ("DB_PASSWORD=", random), ("Use ", TOKEN)] {
        let text = format!("{secret} now");
        let pieces: Vec<_> = [before.to_owned()].iter().chain(&cut(&text, &[4])).map(|piece| working(piece)).collect();
        let aside = [working("Calling a tool")];
        let once = (1..pieces.len()).map(|place| [&pieces[..place], &aside, &pieces[place..]].concat());
        let always = pieces.iter().flat_map(|piece| [piece.clone(), aside[0].clone()]).collect();
        for events in once.chain([always]) {
            let texts = texts(&relay(&BUILT_IN, &events));
            let seen: String = texts.into_iter().filter(|text| !text.ends_with("a tool")).collect();
            let random = secret.trim_start_matches("sk-proj-").trim_start_matches("qz-peer-");
            assert!(seen.contains("[REDACTED:") && !shows_eight(&seen, random), "{seen}");
        }
    }
}

#[test]
fn a_head_that_reads_as_an_aside_is_kept_too() {
    let pieces = ["Looking for the key", "Here it is: ghp_", "Calling a tool", &key()[4..], " now"].map(working);
    assert_eq!(
        texts(&relay(&BUILT_IN, &pieces)).concat(),
        format!("Looking for the keyHere it is: ghp_Calling a tool{MASK} now")
    );
}

#[test]
fn after_an_aside_no_wait_shows_the_head_of_a_secret() {
    let like_a_token = format!("{}qz{}", &key()[..14], &key()[16..]);
    let others = vec![chunk("other", "… "); 3 * PATIENCE];
    let question = [status("TASK_STATE_INPUT_REQUIRED", "Which one?")];
    for (secret, then) in
        [&key(), &like_a_token, TOKEN].iter().flat_map(|it| [&[][..], &others, &question].map(|then| (it, then)))
    {
        let (head, rest) = secret.split_at(20);
        let aside = [working("(calling the tools)")];
        for before in [
            [&[working(head)][..], &aside].concat(),
            [&[working(&head[..4])][..], &aside, &[working(&head[4..])]].concat(),
        ] {
            let mut masker = masker_after(&[&before, then].concat());
            masker.wait_is_over();
            push(&mut masker, &block(&working(rest)));
            masker.finish();
            let seen = texts(&masker.take_ready()).concat();
            assert!(!shows_eight(&seen, secret), "{seen}");
        }
    }
}

#[test]
fn honest_statuses_are_neither_held_nor_joined_across_an_aside() {
    for statuses in [
        &["Your grade is A", "Well done, and goodbye.\n"][..],
        &["Calling agent qz-notes", "Step 1 of many is running.\n"],
        &["Fetching http://localhost:8080", "Installing the package", "lodash@4.17.21 is installed.\n"],
    ] {
        let events: Vec<_> = statuses.iter().map(|text| working(text)).collect();
        assert_eq!(texts(&masker_after(&events).take_ready()), statuses);
    }
}

#[test]
fn a_signed_link_stays_whole_in_pieces_of_any_size() {
    let (random, id) = (&key()[4..], format!("AKIA{}", "ZQ3XK8MW1VB7NC4T"));
    let jwt = format!("eyJhbGciOiJIUzI1NiJ9.eyJ1cmwiOiJhLnBkZiJ9.{random}");
    let presigned = format!("X-Amz-Credential={id}%2Fs3&X-Amz-Security-Token={random}&X-Amz-Signature={random}");
    for query in [format!("token={jwt}"), presigned, format!("sv=2024-11-04&sig={random}")] {
        let text = format!("Here it is: https://files.example.com/a.pdf?{query} Enjoy.");
        for (size, way) in (4..120).flat_map(|size| WAYS.map(|way| (size, way))).filter(|(_, way)| *way != Way::Parts) {
            let received = way.send(&BUILT_IN, &cut(&text, &[size]));
            assert!(received.is_identical, "{way:?} {size}: {}", received.seen);
        }
    }
    for size in 4..60 {
        let text = format!("See https://example.com/a?x=1&api_key={random} now");
        let seen = Way::Statuses.send(&BUILT_IN, &cut(&text, &[size])).seen;
        assert!(!shows_eight(&seen, random), "{size}: {seen}");
    }
}

#[test]
fn a_history_that_is_cut_inside_a_key_does_not_show_the_rest() {
    let from = |text: &str, skipped: usize| {
        let history: Vec<_> = cut(text, &[4]).iter().skip(skipped).map(|piece| message(piece)).collect();
        send_reply(&BUILT_IN, &json!({"task": {"status": {"state": "TASK_STATE_COMPLETED"}, "history": history}}))
    };
    for skipped in 0..7 {
        let seen = from(&format!("Use {} now", key()), skipped).seen;
        assert!(!shows_eight(&seen, &key()[4..]), "{skipped}: {seen}");
    }
    for (text, skipped) in
        [HONEST[0], HONEST[2], HONEST[3]].into_iter().flat_map(|text| (0..20).map(move |n| (text, n)))
    {
        assert!(from(text, skipped).is_identical, "{text} without {skipped} pieces");
    }
}

#[test]
fn a_listed_secret_that_repeats_itself_is_not_taken_for_a_repeated_status() {
    let redactor = Arc::new(Redactor::new(&Default::default(), &[Secret::new("long-word-long-word-7")]).unwrap());
    for pieces in [&["Use ", "long-word-", "long-word-7"][..], &["long-word-", "long-word-7"]] {
        let events: Vec<_> = pieces.iter().map(|piece| working(piece)).collect();
        let seen = texts(&relay(&redactor, &events)).concat();
        assert!(seen.ends_with("[REDACTED:guard_token]") && !seen.contains("word"), "{seen}");
    }
    let twice = [working("long-word-7, long-word-"), working("long-word-7, long-word-")];
    assert!(texts(&relay(&redactor, &twice)).concat().contains("[REDACTED:guard_token]"));
}

#[test]
fn the_last_piece_may_come_with_the_final_state() {
    let events = [working(&key()[..14]), status("TASK_STATE_COMPLETED", &key()[14..])];
    assert_eq!(texts(&relay(&BUILT_IN, &events)), [MASK, ""]);
}

#[test]
fn a_key_may_begin_or_end_with_its_message() {
    let aws = format!("AKIA{}", "ZQ3XK8MW1VB7NC4T");
    assert_eq!(
        texts(&relay(&BUILT_IN, &[working("Thinking"), working(&key()[..9]), working(&key()[9..])])),
        ["Thinking", MASK, ""]
    );
    assert_eq!(texts(&relay(&BUILT_IN, &[working(&aws), working("Done")])), ["[REDACTED:aws_access_key]", "Done"]);
}

#[test]
fn the_whole_text_after_its_pieces_is_no_continuation() {
    let text = format!("Use {}", key());
    let events: Vec<_> = cut(&text, &[4]).iter().chain([&text]).map(|text| working(text)).collect();
    assert_eq!(texts(&relay(&BUILT_IN, &events)).concat(), format!("Use {MASK}Use {MASK}"));
}

#[test]
fn a_repeated_text_may_be_interrupted() {
    let text = format!("Use {}", key());
    let mut events: Vec<_> = (4..=text.len()).step_by(4).map(|length| working(&text[..length])).collect();
    events.insert(6, working("(calling a tool)"));
    assert!(!shows_eight(&texts(&relay(&BUILT_IN, &events)).join("\n"), &key()));
}

#[test]
fn a_held_event_leaves_whole_with_the_next_or_after_the_wait_or_at_the_end() {
    let held = block(&chunk("a", "Your grade is A"));
    let completed = block(&status("TASK_STATE_COMPLETED", ""));
    let next = block(&chunk("a", " minus."));
    for (release, follows) in [
        (&(|masker: &mut StreamMasker| push(masker, &next)) as &dyn Fn(&mut StreamMasker), next.as_str()),
        (&|masker: &mut StreamMasker| push(masker, &completed), &completed),
        (&StreamMasker::wait_is_over, ""),
        (&StreamMasker::finish, ""),
    ] {
        let mut masker = masker_after(&[]);
        push(&mut masker, &held);
        assert!(masker.take_ready().is_empty() && masker.is_waiting() && masker.held_bytes() > held.len());
        release(&mut masker);
        assert_eq!(String::from_utf8(masker.take_ready()).unwrap(), format!("{held}{follows}"));
        assert!(!masker.is_waiting());
    }
}

#[test]
fn a_slow_agent_shows_at_most_a_prefix() {
    for piece in [working, |text: &str| chunk("a", text)] {
        for (text, expected) in
            [(key(), format!("ghp_{MASK}")), (format!("pwd={}", &key()[4..]), "pwd=[REDACTED:named_secret]".into())]
        {
            let mut masker = masker_after(&[]);
            for text in cut(&format!("{text} ok"), &[4]) {
                push(&mut masker, &block(&piece(&text)));
                masker.wait_is_over();
            }
            assert_eq!(texts(&masker.take_ready()).concat(), format!("{expected} ok"));
        }
    }
}

#[test]
fn no_wait_releases_what_may_begin_a_token_but_pings_pass() {
    for guess in [&TOKEN[..12], "qz-wrong"] {
        let mut masker = masker_after(&[working(guess)]);
        push(&mut masker, ": first\n");
        masker.wait_is_over();
        push(&mut masker, ": second\n");
        assert_eq!(masker.take_ready(), b": first\n: second\n");
        assert!(!masker.is_waiting());

        push(&mut masker, &block(&status("TASK_STATE_AUTH_REQUIRED", "")));
        masker.wait_is_over();
        assert_eq!(texts(&masker.take_ready()), ["[REDACTED:guard_token]", ""]);
    }
}

#[test]
fn pings_keep_their_place_and_do_not_prolong_the_wait() {
    let mut masker = masker_after(&[working("Your grade is A")]);
    (0..=PATIENCE).for_each(|_| push(&mut masker, ": ping\n"));
    let expected = block(&working("Your grade is A")) + &": ping\n".repeat(PATIENCE + 1);
    assert_eq!(String::from_utf8(masker.take_ready()).unwrap(), expected);
}

#[test]
fn at_a_bound_the_tail_is_masked() {
    let large = vec![chunk("other", &" ".repeat(1 << 20)); 10];
    let many = vec![chunk("a", "Zq"); MAX_HELD_EVENTS];
    for (head, rest, rule) in [(&TOKEN[..12], large, "guard_token"), ("eyJ", many, "jwt")] {
        let mut masker = masker_after(&[&[chunk("a", head)], &rest[..]].concat());
        assert_eq!(texts(&masker.take_ready())[0], format!("[REDACTED:{rule}]"));
        assert!(masker.held_bytes() < 1 << 16);
    }
}

#[test]
fn a_word_that_begins_as_a_token_does_not_keep_a_question_from_the_caller() {
    let mut masker = masker_after(&[working("Opening the qz"), status("TASK_STATE_AUTH_REQUIRED", "Please sign in")]);
    masker.wait_is_over();
    assert_eq!(texts(&masker.take_ready()), ["Opening the qz", "Please sign in"]);
}

#[test]
fn a_stream_that_breaks_shows_no_half_of_a_secret() {
    for (text, expected) in [(&key()[..20], MASK), (&TOKEN[..12], "[REDACTED:guard_token]"), ("Grade A", "Grade A")] {
        let mut masker = masker_after(&[working(text)]);
        masker.break_off();
        assert_eq!(texts(&masker.take_ready()), [expected]);
    }
}

#[test]
fn text_that_continues_a_forgotten_artifact_is_masked() {
    let others = (0..5000).map(|number| json!({"artifactUpdate": {"artifact": {"artifactId": number.to_string()}}}));
    let events: Vec<_> = [chunk("a", &key()[..4])].into_iter().chain(others).chain([chunk("a", &key()[4..])]).collect();
    assert_eq!(texts(&relay(&BUILT_IN, &events)).concat(), "ghp_[REDACTED:unread]");
}

#[test]
fn a_task_at_work_does_not_show_half_a_key() {
    let history = [json!({"role": "ROLE_USER", "parts": [{"text": "Hi. "}]}), message("Use "), message(&key()[..10])];
    let task = json!({"history": history, "status": {"state": "working", "message": message(&key()[10..20])}});
    for reply in [json!({"result": task}), json!({"result": {"tasks": [task, task]}})] {
        assert_eq!(send_reply(&BUILT_IN, &reply).text.replace(&format!("Hi. Use {MASK}"), ""), "");
    }
    let events = [json!({"task": task}), working(&key()[20..])];
    assert_eq!(texts(&relay(&BUILT_IN, &events)), [format!("Hi. Use {MASK}"), String::new()]);
}

fn sizes() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(prop_oneof![1..6_usize, 1..40_usize], 1..6)
}

fn honest_text() -> impl Strategy<Value = String> {
    prop::collection::vec(select(&HONEST[..]), 0..4).prop_map(|sentences| sentences.join(" "))
}

proptest! {
    #![proptest_config(crate::testing::seeded(256))]

    #[test]
    fn a_secret_is_masked_wherever_the_cuts_fall(
        sample in select(labelled::known()),
        (before, after) in (honest_text(), honest_text()),
        sizes in sizes(),
    ) {
        let text = format!("{before}\n{}\n{after}", sample.text);
        let whole = BUILT_IN.redact(&text, &mut Tally::default());
        for way in WAYS {
            let received = way.send(&BUILT_IN, &cut(&text, &sizes));
            prop_assert!(!shows_eight(&received.seen, &sample.random), "{way:?}: {}", received.seen);
            // A message is also read on its own, which may mask more.
            if matches!(way, Way::Whole | Way::Chunks | Way::Repeats) {
                prop_assert_eq!(&received.text, &whole, "{:?}", way);
            }
        }
    }

    #[test]
    fn an_honest_text_keeps_its_events_and_its_bytes(text in honest_text(), sizes in sizes()) {
        for way in WAYS.into_iter().chain([Way::Paused]) {
            let received = way.send(&BUILT_IN, &cut(&text, &sizes));
            prop_assert!(received.is_identical, "{way:?}: {}", received.seen);
        }
    }

    #[test]
    fn interleaved_artifacts_each_assemble_to_their_redaction(sizes in sizes()) {
        let text = format!("use {} — or ghp", key());
        let events: Vec<_> = cut(&text, &sizes).iter().flat_map(|piece| ["a", "b"].map(|id| chunk(id, piece))).collect();
        let texts = texts(&relay(&BUILT_IN, &events));
        for first in [0, 1] {
            prop_assert_eq!(texts.iter().skip(first).step_by(2).cloned().collect::<String>(), format!("use {MASK} — or ghp"));
        }
    }
}
