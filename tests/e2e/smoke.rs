//! One call and one refusal, seen from every side. Also the shortest tour of the harness.

use crate::harness::*;

#[test]
fn a_call_passes_and_a_web_page_does_not() {
    let agent = Agent::start();
    let mut guard = Setup::before(&agent).start();

    let served = guard.send(Request::say("hello"));
    assert_eq!(served.assert_served().json()["result"]["task"]["artifacts"][0]["parts"][0]["text"], "hello");
    let refused = guard.send(Request::say("hello").header("Origin", "https://page.example"));
    refused.assert_refused(403, "browser_origin");

    assert_eq!(agent.seen().len(), 1);
    assert_eq!(agent.last().get("A2A-Guard-Peer"), Some("local"));
    guard.wait_for_metric(r#"a2a_guard_refusals_total{reason="browser_origin"}"#, 1.0);
    assert_eq!(guard.wait_for_log("browser_origin")["message"], "refused");
    assert_eq!(guard.audit_record(&refused)["reason"], "browser_origin");
    guard.setup.run(&["validate"]).assert_exit(0).assert_says("mode: local");
    assert_eq!(guard.stop().code(), Some(0));
}
