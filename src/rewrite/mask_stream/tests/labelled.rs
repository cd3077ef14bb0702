//! Labelled sets of secrets, in the format that `tests/data/secrets/README.md` describes.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::ways::{WAYS, Way, cut};
use super::{BUILT_IN, shows_eight};

/// How often each line is filled in for a rate.
const TIMES: usize = 10;

#[derive(Clone, Debug, Deserialize)]
pub struct Sample {
    pub kind: String,
    pub text: String,
    pub secret: String,
    /// The secret from its first random character to its last.
    #[serde(skip)]
    pub random: String,
}

fn alphabet(name: &str) -> Option<String> {
    let (digits, lower, upper) = ("0123456789", String::from_iter('a'..='z'), String::from_iter('A'..='Z'));
    Some(match name {
        "digit" => digits.into(),
        "hex" => format!("{digits}abcdef"),
        "HEX" => format!("{digits}ABCDEF"),
        "lower" => format!("{digits}{lower}"),
        "upper" => format!("{digits}{upper}"),
        "alpha" => format!("{lower}{upper}"),
        "base32" => format!("{upper}234567"),
        "alnum" => format!("{digits}{lower}{upper}"),
        "base64" => format!("{digits}{lower}{upper}+/"),
        "url64" => format!("{digits}{lower}{upper}-_"),
        "symbols" => format!("{digits}{lower}{upper}!#$%&*@^"),
        _ => return None,
    })
}

impl Sample {
    fn filled(&self, random: &mut fastrand::Rng) -> Self {
        let template = self.secret.replace("{uuid}", "{hex:8}-{hex:4}-4{hex:3}-a{hex:3}-{hex:12}");
        let mut pieces = template.split('{');
        let mut secret = pieces.next().unwrap().to_owned();
        let mut made: Option<std::ops::Range<usize>> = None;
        for piece in pieces {
            let slot = piece.split_once('}').and_then(|(slot, rest)| {
                let (name, length) = slot.split_once(':')?;
                Some((alphabet(name)?, length.parse::<usize>().ok()?, rest))
            });
            let Some((alphabet, length, rest)) = slot else {
                secret.extend(["{", piece]);
                continue;
            };
            let start = made.map_or(secret.len(), |made| made.start);
            secret.extend((0..length).map(|_| char::from(*random.choice(alphabet.as_bytes()).unwrap())));
            made = Some(start..secret.len());
            secret.push_str(rest);
        }
        let text = self.text.replace("{secret}", &secret);
        assert!(text.contains(&secret), "{}: the text does not hold the secret", self.kind);
        let random = made.map_or(secret.clone(), |made| secret[made].to_owned());
        Self { kind: self.kind.clone(), text, secret, random }
    }
}

/// Each line, filled in `times` ways.
pub fn read(lines: &str, times: usize) -> Vec<Sample> {
    let mut random = fastrand::Rng::with_seed(9900);
    let lines = lines.lines().filter(|line| !line.trim().is_empty());
    let templates =
        lines.map(|line| serde_json::from_str::<Sample>(line).unwrap_or_else(|error| panic!("{error}: {line}")));
    templates.flat_map(|template| vec![template; times]).map(|template| template.filled(&mut random)).collect()
}

/// The samples that the rules were written with.
pub fn known() -> Vec<Sample> {
    read(include_str!("../../../../tests/data/secrets/known.jsonl"), 1)
}

#[test]
fn nine_in_ten_held_out_kinds_are_masked_in_a_whole_reply() {
    let mut kinds: BTreeMap<String, Vec<bool>> = BTreeMap::new();
    for sample in read(include_str!("../../../../tests/data/secrets/held_out.jsonl"), TIMES) {
        let is_masked = !shows_eight(&Way::Whole.send(&BUILT_IN, &cut(&sample.text, &[4])).seen, &sample.random);
        kinds.entry(sample.kind).or_default().push(is_masked);
    }
    let is_masked = |samples: &&Vec<bool>| 10 * samples.iter().filter(|&&masked| masked).count() >= 9 * samples.len();
    // The missed kinds go unnamed, so that nobody fits a rule to them.
    let masked = kinds.values().filter(is_masked).count();
    assert!(kinds.len() >= 80 && 10 * masked >= 9 * kinds.len(), "{masked} of {} kinds", kinds.len());
}

#[test]
#[ignore = "prints the rates of the set that SECRET_SET names"]
fn print_rates() {
    let path = std::env::var("SECRET_SET").expect("SECRET_SET names a file of JSON lines");
    let ways = [&WAYS[..], &[Way::Paused]].concat();
    let mut kinds: BTreeMap<String, (usize, Vec<usize>)> = BTreeMap::new();
    for sample in read(&std::fs::read_to_string(path).unwrap(), TIMES) {
        let is_masked = |way: &Way| !shows_eight(&way.send(&BUILT_IN, &cut(&sample.text, &[4])).seen, &sample.random);
        let masked: Vec<_> = ways.iter().map(is_masked).collect();
        for kind in [&sample.kind, "(all)"] {
            let (total, counts) = kinds.entry(kind.to_owned()).or_insert((0, vec![0; ways.len()]));
            *total += 1;
            counts.iter_mut().zip(&masked).for_each(|(count, &masked)| *count += usize::from(masked));
        }
    }
    println!("| Kind | Samples |{}", String::from_iter(ways.iter().map(|way| format!(" {way:?} |"))));
    for (kind, (total, counts)) in &kinds {
        let rates = counts.iter().map(|&count| format!(" {:.1}% |", 100.0 * count as f64 / *total as f64));
        println!("| {kind} | {total} |{}", String::from_iter(rates));
    }
    kinds.remove("(all)");
    for (index, way) in ways.iter().enumerate() {
        let masked = kinds.values().filter(|(total, counts)| 10 * counts[index] >= 9 * total).count();
        println!("{way:?}: {masked} of {} kinds are masked in at least 9 samples of 10", kinds.len());
    }
}
