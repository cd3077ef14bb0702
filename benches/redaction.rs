//! How fast redaction is on one core: `cargo bench --bench redaction`. Fails if it misses a bar.
//!
//! With directories after `--`, it measures instead how many of the honest texts in them are altered.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hasher};
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use a2a_guard::a2a::json::Document;
use a2a_guard::config::Secret;
use a2a_guard::config::redaction::Redaction;
use a2a_guard::rewrite::mask::Masker;
use a2a_guard::rewrite::redact::{Redactor, Scanner, Tally, Urgency};

const PROSE_MB_PER_SECOND: f64 = 200.0;
/// Eight times the input takes 8 times as long in linear time, and 64 times in quadratic time.
const GROWTH: f64 = 16.0;
const SMALL: usize = 48 << 10;
const ALTERED_SHARE: f64 = 0.001;
/// A text is the whole lines of a file that fit in this many bytes, which is about the size of a long reply.
const TEXT_BYTES: usize = 4096;
/// So that a few huge files do not outweigh the rest.
const TEXTS_PER_FILE: usize = 16;

const PROSE: &str = "The nightly job copies each customer's orders into the warehouse, checks the totals against the \
    ledger, and sends a short report to the team. Last Tuesday it stopped after 41 minutes because a disk was full. \
    We moved the archive to a larger volume, raised the alert threshold to 80%, and ran the task again; it finished \
    without errors. If you need access to the dashboard, ask an administrator, who can grant it for a session or for \
    good. The steps are at https://wiki.example/runbooks/warehouse, together with the history of earlier incidents. \
    Authors of new queries should keep them simple: select only the columns that they use, filter by date first, and \
    avoid joins across regions. Next quarter we plan to split the job in two, so that a failure in one half does not \
    hold up the other.\n\n";

fn redactor(tokens: u64) -> Redactor {
    let token = |number| {
        let mut hasher = DefaultHasher::new();
        hasher.write_u64(number);
        let letters = (0..43).map(|_| {
            hasher.write_u8(0);
            char::from(
                b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"[hasher.finish() as usize % 64],
            )
        });
        Secret::new(&letters.collect::<String>())
    };
    Redactor::new(&Redaction::default(), &(0..tokens).map(token).collect::<Vec<_>>()).expect("the defaults are valid")
}

fn fill(unit: &str, bytes: usize) -> String {
    unit.repeat(bytes.div_ceil(unit.len()))
}

/// The best of several runs, since other work on the machine only ever adds time.
fn seconds(mut work: impl FnMut()) -> f64 {
    let time = |_| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64()
    };
    (0..7).map(time).fold(f64::MAX, f64::min)
}

/// The large input's time, and its ratio to the small one's. Both timings are of equal work, so load slows them alike.
fn growth<T>(small: &T, large: &T, work: impl Fn(&T)) -> (f64, f64) {
    let long = seconds(|| work(large));
    (long, 8.0 * long / seconds(|| (0..8).for_each(|_| work(small))))
}

fn whole(redactor: &Redactor, text: &str) {
    black_box(redactor.redact(black_box(text), &mut Tally::default()));
}

fn by_character(redactor: &Redactor, text: &str) {
    let mut scanner = Scanner::default();
    text.split_inclusive(|_| true).for_each(|character| scanner.push(redactor, character));
    scanner.hurry(redactor, Urgency::Ended);
    black_box(scanner.masks());
}

fn prose_is_fast() -> bool {
    let text = fill(PROSE, 4 << 20);
    let words: Vec<_> = text[..SMALL].split(' ').collect();
    let mut is_fast = true;
    for tokens in [0, 10, 10_000] {
        let redactor = redactor(tokens);
        let speed = text.len() as f64 / 1e6 / seconds(|| whole(&redactor, &text));
        let mut tally = Tally::default();
        let each =
            seconds(|| words.iter().for_each(|word| drop(black_box(redactor.redact_value("text", word, &mut tally)))));
        println!("prose, {tokens:5} tokens: {speed:5.0} MB/s; one word: {:.0} ns", each * 1e9 / words.len() as f64);
        is_fast &= speed >= PROSE_MB_PER_SECOND;
    }
    is_fast
}

fn slow_input_is_linear() -> bool {
    let redactor = redactor(10_000);
    let header = format!("-----BEGIN {} KEY-----", "PRIVATE");
    let mut is_linear = true;
    for (name, unit) in [
        ("prose", PROSE.to_owned()),
        ("key prefixes", "sk-".into()),
        ("an endless key", "sk-proj-".into()),
        ("keys one character short", format!("{} ", &"a2ag_".repeat(10)[..47])),
        ("many keys", format!("sk-{} ", "a".repeat(20))),
        ("JWT headers", "eyJ-".into()),
        ("URLs without an @", format!("://a:{}", "b".repeat(15_000))),
        ("key block headers", header.clone()),
        ("key blocks without an end", format!("{header}\n{}{}", "A".repeat(64), " sk_".repeat(3000))),
        ("header names", "authorization:".into()),
        ("secrets' names", "key=".into()),
        ("names with endless values", format!("token={} ", "b".repeat(15_000))),
        ("names with symbols", format!("pwd={} ", "a!".repeat(90))),
        ("keys in an endless link", "https://a/?token=Zq3xK8mW1vZq3x&".into()),
        ("commands", "mysql ".into()),
        ("names in sentences", "key for ".into()),
        ("one endless name", "key".into()),
        ("names inside values", "key=key/".into()),
    ] {
        let (small, large) = (fill(&unit, SMALL), fill(&unit, SMALL).repeat(8));
        print!("{name:26}");
        for (how, work) in [("whole", whole as fn(&Redactor, &str)), ("by character", by_character)] {
            let (time, growth) = growth(&small, &large, |text| work(&redactor, text));
            print!("  {how}: {:6.1} MB/s, 8x input takes {growth:4.1}x", large.len() as f64 / 1e6 / time);
            is_linear &= growth <= GROWTH;
        }
        println!();
    }
    is_linear
}

fn repeated_members_are_linear() -> bool {
    let redactor = Arc::new(redactor(10));
    let task = r#"{"task":{"status":{"state":"working"},"#;
    let mut is_linear = true;
    for (name, head, unit, tail) in [
        ("spellings of a file", r#"{"parts":[{"#, r#""file_With_Bytes":"YQ==","#, r#""raw":""}]}"#),
        ("values under one name", r#"{"data":{"#, r#""value":"a","#, r#""name":"password"}}"#),
        ("lists of parts", r#"{"message":{"#, r#""parts":[{"text":"sk"}],"#, r#""role":"agent"}}"#),
        ("parts", r#"{"message":{"parts":["#, r#"{"text":"Zq3x"},"#, "{}]}}"),
        ("pieces in a history", &format!(r#"{task}"history":["#), r#"{"parts":[{"text":"eyJ-"}]},"#, "{}]}}"),
        ("artifacts", &format!(r#"{task}"artifacts":["#), r#"{"artifactId":"N","parts":[{"text":"sk"}]},"#, "{}]}}"),
    ] {
        let bodies = [2000, 16_000].map(|count| {
            let members: String = (0..count).map(|number| unit.replace('N', &number.to_string())).collect();
            [head, &members, tail].concat()
        });
        let [small, large] =
            bodies.each_ref().map(|body| Document::parse(body.as_bytes(), 64).expect("the rows are JSON"));
        let (_, growth) = growth(&small, &large, |reply| drop(black_box(Masker::new(redactor.clone()).reply(reply))));
        println!("{name:26}  8x input takes {growth:4.1}x");
        is_linear &= growth <= GROWTH;
    }
    is_linear
}

fn files_under(directory: &Path, files: &mut Vec<PathBuf>) {
    for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => files_under(&entry.path(), files),
            Ok(kind) if kind.is_file() => files.push(entry.path()),
            _ => {}
        }
    }
}

fn texts_of(mut file: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let most = file.floor_char_boundary(TEXT_BYTES);
        let lines = file[..most].rfind('\n').filter(|_| most < file.len()).map_or(most, |end| end + 1);
        let (text, rest) = file.split_at(lines);
        file = rest;
        (!text.is_empty()).then_some(text)
    })
}

/// The worst case: the agent goes quiet after every four bytes.
fn is_altered_by_pauses(redactor: &Redactor, text: &str) -> bool {
    let mut scanner = Scanner::default();
    while scanner.end() < text.len() {
        scanner.push(redactor, &text[scanner.end()..text.ceil_char_boundary(scanner.end() + 4)]);
        scanner.hurry(redactor, Urgency::Quiet);
    }
    !scanner.masks().is_empty()
}

/// Names each altered text, so that a reader can tell the test keys that such files hold from false alarms.
fn honest_texts_stay(directories: &[PathBuf]) -> bool {
    let redactor = redactor(0);
    let mut seen = HashSet::new();
    let (mut all_texts, mut all_altered) = (0, 0);
    for directory in directories {
        let mut files = Vec::new();
        files_under(directory, &mut files);
        files.sort();
        let (mut texts, mut altered, mut paused) = (0, 0, 0);
        for path in files {
            let Ok(file) = std::fs::read_to_string(&path) else { continue };
            let mut line = 1;
            for text in texts_of(&file).take(TEXTS_PER_FILE) {
                let mut hasher = DefaultHasher::new();
                hasher.write(text.as_bytes());
                if seen.insert(hasher.finish()) {
                    texts += 1;
                    if let Some(mask) = redactor.find(text).first() {
                        altered += 1;
                        let line = line + text[..mask.range.start].matches('\n').count();
                        println!("  {}:{line}: {}", path.display(), mask.rule);
                    } else if is_altered_by_pauses(&redactor, text) {
                        paused += 1;
                    }
                }
                line += text.matches('\n').count();
            }
        }
        println!("{}: {altered} of {texts} distinct texts altered, and {paused} more by pauses", directory.display());
        all_texts += texts;
        all_altered += altered;
    }
    let share = f64::from(all_altered) / f64::from(all_texts);
    println!("in all: {all_altered} of {all_texts}, or {:.3}%", 100.0 * share);
    share <= ALTERED_SHARE
}

fn main() -> ExitCode {
    let directories: Vec<_> = std::env::args_os().skip(1).filter(|word| word != "--bench").map(PathBuf::from).collect();
    if !directories.is_empty() {
        return if honest_texts_stay(&directories) { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    if prose_is_fast() & slow_input_is_linear() & repeated_members_are_linear() {
        return ExitCode::SUCCESS;
    }
    eprintln!("Redaction is below {PROSE_MB_PER_SECOND} MB/s on prose, or grows faster than its input.");
    ExitCode::FAILURE
}
