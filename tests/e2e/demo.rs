//! `a2a-guard demo`

use rustix::process::{Pid, kill_process};

use crate::harness::*;

#[test]
fn the_demo_shows_its_tour_and_then_serves_until_stopped() {
    let ports =
        ["demo", "--listen", "127.0.0.1:0", "--upstream", "http://127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"];
    let setup = Setup::new().peers(&["left-in-the-shell"]);
    let mut demo = Process::spawn(setup.bare_command(&ports));
    let tour = wait_for("the tour", || Some(demo.stdout()).filter(|tour| tour.contains("Ctrl-C")));
    for shown in
        ["passed", "prompt_injection", "[REDACTED:", r#"a2a_guard_refusals_total{reason="host_not_allowed"} 1"#]
    {
        assert!(tour.contains(shown), "{shown} is not in {tour}");
    }
    let curls: Vec<&str> = tour.lines().filter(|line| line.contains("curl ")).collect();
    assert_eq!(curls.iter().map(|line| line.rsplit("# ").next().unwrap()).collect::<Vec<_>>(), ["200", "403", "403"]);

    let address = curls[0].split('/').nth(2).unwrap();
    let send = |request: Request| Wire::to(address.parse().unwrap()).send(&request);
    let card = send(Request::card().header("Host", address)).assert_served().json();
    assert!(card["supportedInterfaces"][0]["url"].as_str().unwrap().contains(address));
    send(Request::card().header("Host", "evil.example")).assert_refused(403, "host_not_allowed");
    send(Request::post("/", "{}").header("Origin", "https://evil.example")).assert_refused(403, "browser_origin");
    let task = send(Request::say("hello")).task_id();
    assert_eq!(send(Request::get_task(&task)).json()["result"]["id"], task);

    kill_process(Pid::from_child(&demo.child), Signal::INT).unwrap();
    assert_eq!(demo.wait().code(), Some(0));
}
