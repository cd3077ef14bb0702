//! `a2a-guard peer`: the tokens it makes, and what it does to the settings file.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use jiff::{SignedDuration, Timestamp};

use crate::harness::*;

#[track_caller]
fn peer(setup: &Setup, arguments: &str) -> Output {
    setup.run(&["peer"].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>())
}

#[track_caller]
fn issue(setup: &Setup, arguments: &str) -> String {
    peer(setup, arguments).assert_exit(0).stdout.strip_suffix('\n').unwrap().to_owned()
}

#[track_caller]
fn listed(setup: &Setup) -> Vec<Value> {
    serde_json::from_str(&peer(setup, "list --json").assert_exit(0).stdout).unwrap()
}

fn call(guard: &Guard, token: &str) -> Response {
    guard.send(Request::say("hello").token(token))
}

fn hours_from_now(time: &Value) -> i64 {
    let time: Timestamp = time.as_str().unwrap().parse().unwrap();
    (time.duration_since(Timestamp::now()) + SignedDuration::from_mins(30)).as_hours()
}

#[test]
fn add_makes_a_private_file_that_holds_only_the_digest() {
    let agent = Agent::start();
    let setup = Setup::before(&agent).flag("--config", "new/settings.toml");
    let output = peer(&setup, "add alice");
    let token = output.assert_exit(0).assert_says("SIGHUP").stdout.trim();

    let random = token.strip_prefix("a2ag_").unwrap();
    assert_eq!(random.len(), 43);
    assert!(random.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)));
    assert!(!output.stderr.contains(random));
    let expected = format!("version = 1\n\n[peers.alice]\ntoken_sha256 = \"{}\"\ntrusted = true\n", sha256(token));
    assert_eq!(setup.read("new/settings.toml"), expected);
    assert_eq!(fs::metadata(setup.path("new/settings.toml")).unwrap().mode() & 0o7777, 0o600);

    let guard = setup.start();
    call(&guard, token).assert_served();
    assert_eq!(agent.last().get("A2A-Guard-Peer"), Some("alice"));
    guard.send(Request::say("hello")).assert_refused(401, "token_missing");
    let body = output.stderr.split_once("-d '").unwrap().1.trim_end().trim_end_matches('\'');
    guard.send(Request::post("/", body).token(token)).assert_served();
}

#[test]
fn the_curl_line_leads_to_the_guard() {
    let pair = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let setup = Setup::new().file("c.pem", pair.cert.pem()).file("k.pem", pair.signing_key.serialize_pem());
    for (settings, url) in [
        ("listen = '0.0.0.0:8123'", "curl 'http://127.0.0.1:8123/'"),
        ("listen = '[::]:8123'", "curl 'http://[::1]:8123/'"),
        ("listen = '127.0.0.1:8123'\ntls = { certificate = 'c.pem', key = 'k.pem' }", "curl 'https://127.0.0.1:8123/'"),
        ("public_url = \"https://agent.example/it's\"", "curl 'https://agent.example/it%27s/'"),
    ] {
        peer(&setup.clone().without_flag("--listen").toml(settings), "add alice").assert_exit(0).assert_says(url);
    }
}

#[test]
fn options_bind_the_new_peer() {
    let agent = Agent::start();
    let setup = Setup::before(&agent);
    let limited = issue(&setup, "add alice --calls-per-minute 1 --expires 90d");
    let reader = issue(&setup, "add bob --operations get_task,list_tasks");
    let guard = setup.start();
    call(&guard, &limited).assert_served();
    call(&guard, &limited).assert_refused(429, "rate_limited");
    call(&guard, &reader).assert_refused(403, "operation_not_allowed");
    assert_eq!(hours_from_now(&listed(&setup)[0]["expires"]), 90 * 24);
}

#[test]
fn adding_a_peer_changes_no_other_peers_trust() {
    let agent = Agent::start();
    for (settings, bobs_status) in [("", 200), ("auth.trusted_peers = []", 403), ("auth.trusted_peers = ['bob']", 200)]
    {
        let setup = Setup::before(&agent).peers(&["bob"]).toml(settings);
        let token = issue(&setup, "add alice");
        let guard = setup.start();
        call(&guard, &token).assert_served();
        assert_eq!(call(&guard, &token_of("bob")).status, bobs_status, "{settings}");
    }
}

#[test]
fn a_replaced_token_works_until_the_overlap_ends() {
    let agent = Agent::start();
    let setup = Setup::before(&agent).toml(format!("[peers.alice]\ntoken = '{}'\n", token_of("alice")));
    let setup = setup.env("A2A_RATE_LIMIT", "100000");
    let second = issue(&setup, "rotate alice");
    assert!(!setup.read("guard.toml").contains(&token_of("alice")));
    assert_eq!(hours_from_now(&listed(&setup)[0]["overlap_ends"]), 24);
    let mut guard = setup.start();
    call(&guard, &token_of("alice")).assert_served();
    call(&guard, &second).assert_served();
    guard.stop();

    let third = issue(&setup, "rotate alice --overlap 3s");
    let mut guard = setup.start();
    for old in [token_of("alice"), second] {
        wait_until("the overlap's end", || guard.send(Request::get_task("t").token(&old)).status == 401);
    }
    call(&guard, &third).assert_served();
    guard.stop();

    issue(&setup, "rotate alice --overlap 0");
    assert!(!setup.read("guard.toml").contains("old_tokens"));
    call(&setup.start(), &third).assert_refused(401, "token_invalid");
}

#[test]
fn rotation_lengthens_no_tokens_life() {
    let setup = Setup::new();
    issue(&setup, "add alice --expires 2h");
    issue(&setup, "rotate alice");
    assert_eq!(hours_from_now(&listed(&setup)[0]["expires"]), 2);
    issue(&setup, "rotate alice --overlap 1w --expires never");
    assert_eq!(listed(&setup)[0]["expires"], Value::Null);
    assert_eq!(hours_from_now(&listed(&setup)[0]["overlap_ends"]), 2);

    let setup = setup.toml(format!("[peers.alice]\ntoken = '{}'\nexpires = 2020-01-01\n", token_of("alice")));
    assert_eq!(listed(&setup)[0]["status"], "expired");
    peer(&setup, "rotate alice").assert_exit(2).assert_says("--expires");
    issue(&setup, "rotate alice --expires 4294967295w");
    assert_eq!(listed(&setup)[0]["status"], "active");
    assert_eq!(listed(&setup)[0]["overlap_ends"], Value::Null);
}

#[test]
fn revoking_the_last_peer_lets_nobody_in() {
    let agent = Agent::start();
    let setup = Setup::before(&agent);
    let tokens = [issue(&setup, "add alice --expires 1d"), issue(&setup, "rotate alice")];
    peer(&setup, "revoke alice").assert_exit(0).assert_says("reload");
    assert_eq!(listed(&setup)[0]["status"], "revoked");

    // The guard may have variables that the shell has not.
    let mut guard = setup.clone().peers(&["alice"]).start();
    call(&guard, &token_of("alice")).assert_refused(403, "peer_not_trusted");
    guard.stop();

    let mut guard = setup.start();
    for token in &tokens {
        call(&guard, token).assert_refused(401, "token_invalid");
    }
    guard.send(Request::say("hello")).assert_refused(401, "token_missing");
    assert!(agent.seen().is_empty());
    guard.stop();

    let again = issue(&setup, "add alice");
    call(&setup.start(), &again).assert_served();
}

#[test]
fn edits_take_effect_with_a_reload() {
    let agent = Agent::start();
    let guard = Setup::before(&agent).start();
    let token = issue(&guard.setup, "add alice");
    assert_eq!(guard.reload()["message"], "reloaded");
    call(&guard, &token).assert_served();
    guard.send(Request::say("hello")).assert_refused(401, "token_missing");

    peer(&guard.setup, "revoke alice").assert_exit(0);
    call(&guard, &token).assert_served();
    assert_eq!(guard.reload()["message"], "reloaded");
    call(&guard, &token).assert_refused(401, "token_invalid");
}

#[test]
fn a_refused_edit_says_why_and_changes_nothing() {
    let settings = format!("auth.peer_tokens_file = 'tokens'\n[peers.alice]\ntoken = '{}'\n", token_of("alice"));
    let setup = Setup::new().toml(&settings).peers(&["bob"]).file("tokens", format!("carol:{}", token_of("carol")));
    let pasted = format!("revoke a2ag_{}", token_of("alice"));
    for (arguments, cause) in [
        ("add alice", "peer rotate"),
        ("add bob", "A2A_PEER_TOKENS"),
        ("rotate bob", "A2A_PEER_TOKENS"),
        ("revoke bob", "A2A_PEER_TOKENS"),
        ("revoke carol", "tokens:1"),
        ("revoke dave", "no peer named dave"),
        ("rotate dave", "peer add"),
        ("add ip:127.0.0.1", "1 to 64 letters"),
        ("add a]\n[b", "1 to 64 letters"),
        ("add dave --expires 2020-01-01", "has passed"),
        ("add dave --expires 01/02/2040", "2030-01-31"),
        ("add dave --operations send", "send_message"),
        ("add dave --calls-per-minute 0", "--calls-per-minute"),
        ("rotate alice --overlap 5", "such as 12h"),
        (&pasted, "that is a token"),
    ] {
        let output = peer(&setup, arguments);
        assert_eq!(output.assert_exit(2).assert_says(cause).stdout, "");
        assert!(!output.says(&token_of("alice")));
        assert_eq!(setup.read("guard.toml"), settings, "{arguments}");
    }
    peer(&setup.clone().without_flag("--config"), "add dave").assert_exit(2).assert_says("--config");
    peer(&setup.clone().flag("--config", "."), "add dave").assert_exit(1).assert_says("not a regular file");
    peer(&setup.clone().flag("--config", "typo.toml"), "revoke dave").assert_exit(2);
    assert!(!setup.path("typo.toml").exists());
    peer(&setup.toml("\nlisen = 1"), "add dave").assert_exit(2).assert_says("guard.toml:2");
}

#[test]
fn add_only_appends_whatever_the_files_habits() {
    let example = include_str!("../../config.example.toml");
    for (before, line_end) in [
        (format!("{example}# hosts = []\n"), "\n"),
        (format!("\u{feff}{}", example.replace('\n', "\r\n")), "\r\n"),
        ("workers = 2 # and no line end".into(), "\n"),
        ("peers.bob.trusted = true\n[limits]\nopen_calls = 5\n".into(), "\n"),
    ] {
        let setup = Setup::new().toml(&before);
        let digest = sha256(issue(&setup, "add a.b"));
        let added = format!("\n[peers.\"a.b\"]\ntoken_sha256 = \"{digest}\"\ntrusted = true\n").replace('\n', line_end);
        let gap = if before.ends_with('\n') { "" } else { "\n" };
        assert_eq!(setup.read("guard.toml"), format!("{before}{gap}{added}"));
    }
}

#[test]
fn every_form_of_an_entry_is_edited_and_keeps_its_comments() {
    for form in [
        "# 1\n[peers.alice] # 2\n# 3\ntoken = 'T' # 4\nexpires = 2999-01-01 # 5\n# 6\n[limits]\n",
        "# 1\npeers.alice.token = 'T' # 2\n# 3\npeers.alice.sees_secrets = true\n",
        "[peers]\n# 1\nalice = { token = 'T' } # 2\n",
        "peers = { alice = { token_file = 'alice.token' } } # 1\n",
        "[peers]\nalice = {\n  # 1\n  token = 'T', # 2\n  expires = 2999-01-01, # 3\n}\n",
        "[peers.alice]\ntoken = 'T'\nold_tokens = [ # 1\n{ sha256 = 'D', expires = 2999-01-01 }, # 2\n]\n",
        "[peers.alice]\ntoken = 'T'\n# 1\n[[peers.alice.old_tokens]]\nsha256 = 'D' # 2\nexpires = 2999-01-01\n",
    ] {
        let settings = form.replace('T', &token_of("alice")).replace('D', &sha256("older"));
        let setup = Setup::new().toml(settings).file("alice.token", token_of("alice"));
        for (arguments, status) in [("add bob", "active"), ("rotate alice", "active"), ("revoke alice", "revoked")] {
            peer(&setup, arguments).assert_exit(0);
            let (text, peers) = (setup.read("guard.toml"), listed(&setup));
            assert_eq!([&peers[0]["status"], &peers[1]["status"]], [status, "active"], "{text}");
            assert_eq!(text.matches("# ").count(), form.matches("# ").count(), "{text}");
            assert_eq!(text.contains(&sha256(token_of("alice"))), arguments == "rotate alice", "{text}");
        }
    }
}

#[test]
fn an_edit_keeps_the_link_the_mode_and_the_owner() {
    let setup = Setup::new().file("real/guard.toml", "").flag("--config", "link.toml");
    let real = setup.path("real/guard.toml");
    symlink("real/guard.toml", setup.path("link.toml")).unwrap();
    fs::set_permissions(&real, Permissions::from_mode(0o440)).unwrap();
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(&real, Some(12), Some(34)).unwrap();
    }
    let facts = || fs::metadata(&real).map(|file| (file.mode(), file.uid(), file.gid())).unwrap();
    let before = facts();
    let token = issue(&setup, "add alice");
    assert_eq!(facts(), before);
    assert!(setup.path("link.toml").is_symlink());
    assert!(setup.read("real/guard.toml").contains(&sha256(token)));
    assert_eq!(fs::read_dir(setup.path("real")).unwrap().count(), 1);

    fs::remove_file(&real).unwrap();
    let token = issue(&setup, "add alice");
    assert!(setup.read("real/guard.toml").contains(&sha256(token)));
}

#[test]
fn a_write_that_fails_leaves_the_file_whole_and_gives_no_token() {
    let settings = "# A long comment.\n".repeat(200);
    let setup = Setup::new().toml(&settings).ulimit("-f 1");
    assert_eq!(peer(&setup, "add alice").assert_exit(1).assert_says("cannot edit").stdout, "");
    assert_eq!(setup.read("guard.toml"), settings);
    assert_eq!(fs::read_dir(setup.path("")).unwrap().count(), 1);
}

#[test]
fn edits_at_the_same_time_all_count() {
    let setup = Setup::new().flag("--config", "new.toml");
    let add = |number| Process::spawn(setup.command(&["peer", "add", &format!("peer{number}")]));
    let mut adds: Vec<Process> = (0..12).map(add).collect();
    for add in &mut adds {
        assert!(add.wait().success());
    }
    let settings = setup.read("new.toml");
    assert!(adds.iter().all(|add| settings.contains(&sha256(add.stdout().trim()))), "{settings}");
}

#[test]
fn list_shows_expiry_and_last_use_and_no_secret() {
    let agent = Agent::start();
    let setup = Setup::before(&agent).toml("audit.file_bytes = 1000\n").peers(&["bob", "carol"]);
    let token = issue(&setup, "add alice --expires 2999-01-31");
    peer(&setup, "list").assert_exit(0).assert_says("last use is unknown");

    let guard = setup.start();
    call(&guard, &token).assert_served();
    let alices = guard.audit_record(&call(&guard, &token));
    (0..4).for_each(|_| _ = call(&guard, &token_of("bob")));
    wait_until("alice's record to be rotated", || setup.path("state/audit.000000000004.jsonl").exists());

    let peers = listed(&setup);
    let alice = json!({"name": "alice", "status": "active", "expires": "2999-01-31T00:00:00Z", "overlap_ends": null,
        "last_use": alices["time"], "source": "settings"});
    assert_eq!(peers[0], alice);
    assert_eq!(hours_from_now(&peers[1]["last_use"]), 0);
    assert_eq!(peers[2]["last_use"], Value::Null);

    let table = peer(&setup, "list");
    let carol: Vec<&str> = table.stdout.lines().nth(3).unwrap().split_whitespace().collect();
    assert_eq!(carol, ["carol", "active", "never", "-", "-", "A2A_PEER_TOKENS,", "entry", "2"]);
    assert!([sha256(&token), token, token_of("bob")].iter().all(|secret| !table.says(secret)));
}
