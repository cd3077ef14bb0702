//! `watch_files`

use std::os::unix::fs::symlink;

use crate::harness::*;
use crate::tls::{Authority, SERVES_TLS};

fn wait_for_status(guard: &Guard, token: &str, status: u16) {
    wait_until(&format!("status {status}"), || guard.send(Request::say("hello").token(token)).status == status);
}

#[test]
fn the_settings_and_the_files_that_they_name_are_followed() {
    let agent = Agent::start();
    let [first, second, third] = ["first", "second", "third"].map(token_of);
    let settings = |file| {
        format!("watch_files = true\nlimits.wrong_tokens_per_minute = 100000\npeers.alice.token_file = '{file}'")
    };
    let setup =
        Setup::before(&agent).unhurried().toml(settings("token")).file("one/token", &first).file("two/token", &second);
    // A Kubernetes Secret is mounted so.
    symlink("one", setup.path("..data")).unwrap();
    symlink("..data/token", setup.path("token")).unwrap();
    let guard = setup.start();
    guard.send(Request::say("hello").token(&first)).assert_served();

    symlink("two", setup.path("next")).unwrap();
    std::fs::rename(setup.path("next"), setup.path("..data")).unwrap();
    wait_for_status(&guard, &second, 200);
    guard.send(Request::say("hello").token(&first)).assert_refused(401, "token_invalid");

    setup.write("guard.toml", settings("later"));
    guard.wait_for_log("reload failed");
    guard.send(Request::say("hello").token(&second)).assert_served();
    setup.write("later", &third);
    wait_for_status(&guard, &third, 200);
    wait_until("two reloads and no more", || guard.log_lines(r#""message":"reloaded""#).len() == 2);
}

#[test]
fn a_renewed_certificate_is_served_only_with_the_setting() {
    let (agent, old, new) = (Agent::start(), Authority::new(), Authority::new());
    let [watching, other] = [true, false].map(|watches| {
        let setup = Setup::before(&agent).toml(format!("watch_files = {watches}\n{SERVES_TLS}"));
        old.issue(&["localhost"]).install(&setup);
        setup.start()
    });
    [&other, &watching].iter().for_each(|guard| new.issue(&["localhost"]).install(&guard.setup));
    watching.wait_for_log(r#""message":"reloaded""#);
    new.dial(watching.address, None).send(&Request::say("hello")).assert_served();
    old.dial(other.address, None).send(&Request::say("hello")).assert_served();
}
