//! Spans and times on the command line.

use std::time::Duration;

use jiff::Timestamp;

use crate::config::Expiry;

const UNITS: [(char, u64); 5] = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400), ('w', 7 * 86_400)];

pub fn span(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim();
    let in_unit =
        |(unit, seconds): (char, u64)| Some(u64::from(text.strip_suffix(unit)?.parse::<u32>().ok()?) * seconds);
    let seconds = UNITS.into_iter().find_map(in_unit).or((text == "0").then_some(0));
    seconds.map(Duration::from_secs).ok_or("write a whole number with s, m, h, d or w, such as 12h")
}

/// A date, a time, or a span that `place` makes a time of.
pub fn moment(text: &str, place: impl Fn(Duration) -> Timestamp) -> Result<Timestamp, &'static str> {
    let time = span(text).map(place).or_else(|_| text.trim().parse().map(|Expiry(time)| time));
    time.map_err(|_| "write a span such as 12h or 90d, a date, or a time with its zone such as 2030-01-31T12:00:00Z")
}

/// In whole seconds, rounded down.
pub fn after(now: Timestamp, span: Duration) -> Timestamp {
    let second = now.as_second().saturating_add_unsigned(span.as_secs());
    Timestamp::from_second(second.min(Timestamp::MAX.as_second())).unwrap_or(Timestamp::MAX)
}

pub fn past(text: &str) -> Result<Timestamp, &'static str> {
    moment(text, |span| Timestamp::now().checked_sub(span).unwrap_or(Timestamp::MIN))
}
