//! Spans, as a mock collector gets them. tests/real has a real one read them.

use crate::harness::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "b7ad6b7169203331";

fn traced(request: Request, flags: &str) -> Request {
    request.header("traceparent", format!("00-{TRACE}-{PARENT}-{flags}")).header("tracestate", "a=b")
}

fn count(collector: &Agent, wanted: impl AsRef<[u8]>) -> usize {
    collector.seen().iter().map(|export| memchr::memmem::find_iter(&export.body, &wanted).count()).sum()
}

#[test]
fn each_call_is_a_span_between_its_callers_and_the_agents() {
    let (agent, collector) = (Agent::start(), Agent::answering(|_| Response::ok("{}")));
    let setup = Setup::before(&agent).peers(&["alice"]).env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
    let mut guard = setup.env("OTEL_EXPORTER_OTLP_HEADERS", "x-tenant=one%20two").start();
    guard.send(traced(Request::say("private words").by("alice"), "01")).assert_served();
    guard.send(traced(Request::say("hello").by("alice"), "00")).assert_served();
    guard
        .send(Request::say("hello").by("alice").header("traceparent", "junk").header("tracestate", "a=b"))
        .assert_served();
    guard.send(Request::say("hello").by("nobody")).assert_refused(401, "token_invalid");
    assert!(guard.stop().success());

    let seen = agent.seen();
    let [sampled, unsampled, fresh] =
        [0, 1, 2].map(|index| seen[index].get("traceparent").unwrap().split('-').collect::<Vec<_>>());
    assert!(sampled[1] == TRACE && sampled[2] != PARENT && sampled[3] == "01" && seen[0].get("tracestate").is_some());
    assert_eq!(unsampled, ["00", TRACE, PARENT, "00"]);
    assert!(fresh[1].len() == 32 && fresh[1] != TRACE && seen[2].get("tracestate").is_none());
    let ids = [(1, TRACE), (2, sampled[2]), (4, PARENT)].map(|(number, id)| field(number, hex::decode(id).unwrap()));
    assert_eq!((count(&collector, ids.concat()), count(&collector, &ids[0])), (1, 1));
    for (text, times) in [("alice", 2), ("forwarded", 2), ("token_invalid", 1), ("private", 0), (&token_of("alice"), 0)]
    {
        assert_eq!(count(&collector, text), times, "{text}");
    }
    let export = collector.last();
    assert_eq!((export.target.as_str(), export.get("x-tenant")), ("/v1/traces", Some("one two")));
}

#[test]
fn without_a_collector_the_header_passes_untouched() {
    let agent = Agent::start();
    for endpoint in ["", "not a URL"] {
        let guard = Setup::before(&agent).env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint).start();
        guard.send(traced(Request::say("hello"), "01")).assert_served();
        assert_eq!(agent.last().get("traceparent"), Some(format!("00-{TRACE}-{PARENT}-01").as_str()));
        assert_eq!(guard.log_lines("no traces are sent").is_empty(), endpoint.is_empty());
    }
}

#[test]
fn a_collector_that_never_answers_holds_up_no_call_and_no_stop() {
    let agent = Agent::start();
    let collector = Agent::scripted(|_, wire| {
        wire.is_closed();
        hang_up()
    });
    let setup = Setup::before(&agent).unhurried().env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
    let mut guard = setup.env("OTEL_EXPORTER_OTLP_TIMEOUT", "600000").start();
    guard.send(Request::say("hello")).assert_served();
    wait_until("an export to hang", || collector.seen().len() == 1);
    (0..50).for_each(|_| _ = guard.send(Request::say("hello")).assert_served());
    assert!(guard.stop().success());
}
