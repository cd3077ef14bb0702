//! How fast redaction is on one core: `cargo bench --bench redaction`. Fails if it misses a bar.

use std::hash::{DefaultHasher, Hasher};
use std::hint::black_box;
use std::process::ExitCode;
use std::time::Instant;

use a2a_guard::config::Secret;
use a2a_guard::config::redaction::Redaction;
use a2a_guard::rewrite::redact::{Holdback, Redactor, Tally};

const PROSE_MB_PER_SECOND: f64 = 200.0;
/// Eight times the input takes 8 times as long in linear time, and 64 times in quadratic time.
const GROWTH: f64 = 16.0;
const SMALL: usize = 128 << 10;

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

fn whole(redactor: &Redactor, text: &str) -> f64 {
    seconds(|| drop(black_box(redactor.redact(black_box(text), &mut Tally::default()))))
}

fn by_character(redactor: &Redactor, text: &str) -> f64 {
    seconds(|| {
        let (mut holdback, mut tally) = (Holdback::default(), Tally::default());
        for character in text.split_inclusive(|_| true) {
            black_box(holdback.push(redactor, character, &mut tally));
        }
        black_box(holdback.finish(redactor, &mut tally));
    })
}

fn prose_is_fast() -> bool {
    let text = fill(PROSE, 4 << 20);
    let words: Vec<_> = text[..SMALL].split(' ').collect();
    let mut is_fast = true;
    for tokens in [0, 10, 10_000] {
        let redactor = redactor(tokens);
        let speed = text.len() as f64 / 1e6 / whole(&redactor, &text);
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
    ] {
        let (small, large) = (fill(&unit, SMALL), fill(&unit, SMALL).repeat(8));
        print!("{name:26}");
        for (how, time) in [("whole", whole as fn(&Redactor, &str) -> f64), ("by character", by_character)] {
            let (short, long) = (time(&redactor, &small), time(&redactor, &large));
            print!("  {how}: {:6.1} MB/s, 8x input takes {:4.1}x", large.len() as f64 / 1e6 / long, long / short);
            is_linear &= long / short <= GROWTH;
        }
        println!();
    }
    is_linear
}

fn main() -> ExitCode {
    if prose_is_fast() & slow_input_is_linear() {
        return ExitCode::SUCCESS;
    }
    eprintln!("Redaction is below {PROSE_MB_PER_SECOND} MB/s on prose, or grows faster than its input.");
    ExitCode::FAILURE
}
