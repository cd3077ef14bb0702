//! The metrics listener's routes, and its series with their labels.

use super::{entries, names, text, texts, with_certificate};
use crate::harness::*;

/// The labels' names on the first series called `name`.
fn labels_of<'p>(page: &'p str, name: &str) -> Option<Vec<&'p str>> {
    let series = page.lines().find(|line| line.split(['{', ' ']).next() == Some(name))?;
    let pairs = series.split(['{', ',']).skip(1);
    Some(pairs.map(|pair| pair.split('=').next().unwrap()).collect())
}

#[test]
fn every_series_keeps_its_type_and_labels() {
    let agent = Agent::start();
    let settings = "peers.alice.expires = 2999-01-31\ntls = { certificate = 'leaf.pem', key = 'leaf.key' }";
    let guard = with_certificate(Setup::before(&agent)).peers(&["alice"]).toml(settings).start();
    // Some series begin with the first request, and a refused one will do.
    guard.send(Request::say("plain HTTP on a TLS port"));
    guard.wait_for_metric("a2a_guard_request_duration_seconds_count", 1.0);

    let page = guard.scrape();
    for (name, metric) in entries(&names("metrics")) {
        let kind = text(&metric["type"]);
        assert!(page.contains(&format!("# TYPE {name} {kind}\n")), "{name} is no {kind}");
        let series = if kind == "histogram" { format!("{name}_count") } else { name.to_owned() };
        assert_eq!(labels_of(&page, &series), Some(texts(&metric["labels"])), "{name}");
    }
}

#[test]
fn every_label_value_is_there_from_the_start() {
    let page = Setup::new().start().scrape();
    let reasons: Value = entries(&names("reasons")).map(|(reason, _)| reason).collect();
    for (name, label, values) in [
        ("refusals_total", "reason", reasons),
        ("observed_total", "reason", names("observable_reasons")),
        ("upstream_errors_total", "kind", names("agent_failures")),
        ("screening_matches_total", "rule", names("screening_rules")),
    ] {
        for value in texts(&values) {
            let line = format!("a2a_guard_{name}{{{label}={value:?}}} 0\n");
            assert!(page.contains(&line), "the page lacks {line}");
        }
    }
}

#[test]
fn every_route_of_the_metrics_listener_answers() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).start();
    for path in texts(&names("metrics_routes")) {
        assert_eq!(Wire::to(guard.metrics_address).send(&Request::fetch(path)).status, 200, "{path}");
    }
}
