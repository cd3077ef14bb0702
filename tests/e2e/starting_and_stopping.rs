//! What keeps the guard from starting, and how it ends.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;

use crate::harness::*;

/// A guard that waited for any of these would outlast the test's patience.
const LONG_WAITS: &str = "limits = { shutdown_seconds = 600, idle_seconds = 600, head_seconds = 600 }";

#[test]
fn a_port_or_a_state_directory_in_use_is_a_clear_error() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for flag in ["--listen", "--metrics-listen"] {
        Setup::new()
            .flag(flag, &address)
            .run(&["run"])
            .assert_exit(1)
            .assert_says(&address)
            .assert_says("in use")
            .assert_says(flag);
    }
    let first = Setup::new().start();
    first.setup.run(&["run"]).assert_exit(1).assert_says("another guard").assert_says("--state-dir");
}

/// Two guards share standard error during a hand-over.
#[test]
fn the_reason_for_not_starting_is_one_write() {
    // Each write to this socket is a message of its own.
    let (reader, writer) = UnixDatagram::pair().unwrap();
    let setup = Setup::new().toml("wrokers = 2");
    assert_eq!(setup.command(&["run"]).stderr(OwnedFd::from(writer)).status().unwrap().code(), Some(2));
    reader.set_nonblocking(true).unwrap();
    let mut room = [0; 4096];
    let length = reader.recv(&mut room).unwrap();
    let first = String::from_utf8_lossy(&room[..length]);
    assert!(first.starts_with("a2a-guard: ") && first.ends_with("Did you mean `workers`?\n"), "{first:?}");
}

#[test]
fn when_idle_it_closes_its_connections_and_exits_at_once() {
    let agent = Agent::start();
    for signal in [Signal::TERM, Signal::INT] {
        let mut guard = Setup::before(&agent).toml(LONG_WAITS).start();
        let (_silent, mut served) = (guard.connect(), guard.connect());
        served.send(&Request::say("hello")).assert_served();
        guard.signal(signal);
        assert_eq!(guard.process.wait().code(), Some(0));
        assert_eq!(guard.setup.audit().len(), 1);
    }
}

#[test]
fn open_calls_finish_and_no_new_one_is_taken() {
    let gate = Gate::default();
    let turn = gate.clone();
    let agent = Agent::scripted(move |request, wire| {
        if request.said() == "blocking" {
            turn.pass();
            return stock(request, wire);
        }
        wire.start_events()?;
        turn.pass();
        wire.send_event(artifact_chunk(request, "the end."))?;
        wire.end_events()
    });
    let mut guard = Setup::before(&agent).toml(LONG_WAITS).start();
    let (mut idle, mut blocking, mut stream) = (guard.connect(), guard.connect(), guard.open(Request::stream("hello")));
    blocking.write(Request::say("blocking").bytes()).unwrap();
    wait_until("both calls to arrive", || agent.seen().len() == 2);

    guard.signal(Signal::TERM);
    assert!(idle.is_closed());
    wait_until("the listener to close", || dial(guard.address).is_err());
    assert_eq!(Wire::to(guard.metrics_address).send(&Request::fetch("/readyz")).status, 503);
    gate.open_once();
    gate.open_once();
    assert_eq!(blocking.response().unwrap().assert_served().get("Connection"), Some("close"));
    assert!(String::from_utf8(stream.body().unwrap()).unwrap().contains("the end."));
    assert_eq!(guard.process.wait().code(), Some(0));
}

#[test]
fn a_stream_that_outlasts_the_grace_period_is_told_so() {
    let agent = Agent::scripted(holds_streams);
    let mut guard = Setup::before(&agent).toml("limits.shutdown_seconds = 1").start();
    let mut stream = guard.open(Request::stream("hold"));
    assert_eq!(guard.stop().code(), Some(0));
    assert_eq!(data_of(&stream.event().unwrap().unwrap())["error"]["code"], -32603);
    assert!(stream.event().is_err());
    assert_eq!(guard.setup.audit()[0]["verdict"], "stopped");
}
