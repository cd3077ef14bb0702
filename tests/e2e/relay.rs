//! The relay for push notifications. The test plays the agent's part in posting them, and a mock is the webhook.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::harness::*;

const DELIVERED: &str = r#"a2a_guard_notifications_total{result="delivered"}"#;
const FAILED: &str = r#"a2a_guard_notifications_total{result="delivery_failed"}"#;
const DROPPED: &str = r#"a2a_guard_notifications_total{result="dropped"}"#;

/// Keeps the last 1.0 configuration, makes up an id for one without, and answers every push call with it.
fn agent_that_keeps_configs() -> Agent {
    let kept = Mutex::new(Value::Null);
    Agent::scripted(move |request, wire| {
        let call: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let mut kept = kept.lock();
        let result = match call["method"].as_str().unwrap_or_default() {
            "CreateTaskPushNotificationConfig" => {
                *kept = call["params"].clone();
                kept["id"] = kept.get("id").cloned().unwrap_or("made-up".into());
                kept.clone()
            }
            "GetTaskPushNotificationConfig" => kept.clone(),
            "ListTaskPushNotificationConfigs" => json!({"configs": [*kept]}),
            "GetTask" => json!({"metadata": {"note": format!("pushing to {}", kept["url"])}}),
            _ => return stock(request, wire),
        };
        wire.reply(Response::to(request, result))
    })
}

pub struct Scene {
    agent: Agent,
    pub webhook: Agent,
    /// What the webhook answers.
    status: Arc<AtomicU16>,
    pub guard: Guard,
    pub task: String,
}

pub fn settings(webhook: &Agent, more: &str) -> String {
    format!("webhooks.relay = true\nwebhooks.origins = ['{}']\n{more}", webhook.url)
}

fn peer(name: &str, more: &str) -> String {
    format!("[peers.{name}]\ntoken = '{}'\n{more}\n", token_of(name))
}

fn peers() -> String {
    peer("alice", "") + &peer("bob", "") + &peer("auditor", "sees_all_tasks = true")
}

pub fn relay_path_in(call: &Request, guard: &Guard) -> String {
    let text = String::from_utf8_lossy(&call.body);
    let (_, rest) = text.split_once(&format!("http://{}", guard.address)).expect(&text);
    rest[.."/a2a-guard-push-".len() + 64].to_owned()
}

/// A message that asks for notifications.
pub fn say_with_webhook(webhook: &Agent) -> Request {
    let configuration = json!({"taskPushNotificationConfig": {"url": webhook.url}});
    Request::rpc("SendMessage", json!({"message": user_message("hi"), "configuration": configuration}))
}

/// For the configuration that `agent` got last: it delivers after a restart, and not once `file` is replaced.
#[track_caller]
pub fn assert_delivers_until(mut guard: Guard, agent: &Agent, webhook: &Agent, file: &str, content: String) {
    let notification = Request::post(&relay_path_in(&agent.last(), &guard), status("new", "WORKING"));
    guard.stop();
    let guard = guard.setup.start();
    guard.send(notification.clone()).assert_served();
    wait_until("the delivery", || webhook.seen().len() == 1);
    guard.setup.write(file, content);
    guard.reload();
    guard.send(notification).assert_refused(401, "token_invalid");
}

fn piece(task: &str, text: &str) -> Value {
    let artifact = json!({"artifactId": "a1", "parts": [{"text": text}]});
    json!({"artifactUpdate": {"taskId": task, "append": true, "artifact": artifact}})
}

pub fn status(task: &str, state: &str) -> Value {
    json!({"statusUpdate": {"taskId": task, "status": {"state": format!("TASK_STATE_{state}")}}})
}

impl Scene {
    fn new(more: &str) -> Self {
        Self::on(more, |setup| setup)
    }

    pub fn on(more: &str, prepare: impl FnOnce(Setup) -> Setup) -> Self {
        let (agent, status) = (agent_that_keeps_configs(), Arc::new(AtomicU16::new(200)));
        let answer = status.clone();
        let webhook = Agent::answering(move |_| {
            Response::new(answer.load(SeqCst), "text/plain", "thanks").header("Location", "/elsewhere")
        });
        let setup = Setup::before(&agent).unhurried().toml(settings(&webhook, &format!("{more}\n{}", peers())));
        // A delivery that took this proxy would miss the webhook.
        let guard = prepare(setup.env("HTTP_PROXY", &agent.url)).start();
        let task = guard.send(Request::say("hello").by("alice")).task_id();
        Self { agent, webhook, status, guard, task }
    }

    fn config(&self) -> Value {
        json!({
            "taskId": self.task, "id": "c1", "url": format!("{}/hook?key={}", self.webhook.url, fake_key()),
            "token": token_of("token"), "authentication": {"scheme": "Basic", "credentials": token_of("credentials")},
        })
    }

    fn call(&self, method: &str, params: Value) -> Value {
        self.guard.send(Request::rpc(method, params).by("alice")).assert_served().json()["result"].clone()
    }

    /// The path of the relay URL that the agent was given last.
    fn relay_path(&self) -> String {
        relay_path_in(&self.agent.last(), &self.guard)
    }

    pub fn set(&self) -> String {
        self.call("CreateTaskPushNotificationConfig", self.config());
        self.relay_path()
    }

    fn delete(&self, task: &str, id: &str) {
        self.call("DeleteTaskPushNotificationConfig", json!({"taskId": task, "id": id}));
    }

    pub fn push(&self, path: &str, notification: Value) -> Response {
        self.guard.send(Request::post(path, notification))
    }

    fn working(&self, path: &str) -> Response {
        self.push(path, status(&self.task, "WORKING"))
    }

    pub fn received(&self, count: usize) -> Vec<Request> {
        wait_for("the webhook's requests", || Some(self.webhook.seen()).filter(|seen| seen.len() >= count))
    }

    fn dropped(&self) -> Value {
        wait_for("a drop", || self.guard.setup.audit().into_iter().find(|record| record["verdict"] == "dropped"))
    }

    /// Leaves one notification waiting for its next attempt.
    fn with_a_retry_due(&self) -> String {
        let path = self.set();
        self.status.store(503, SeqCst);
        self.working(&path).assert_served();
        self.received(1);
        path
    }
}

#[test]
fn the_webhook_gets_its_credentials_and_the_agent_does_not() {
    let scene = Scene::new("");
    let (task, url) = (&scene.task, format!("{}/hook", scene.webhook.url));
    let hook = |authentication| json!({"url": url, "token": "own-token", "authentication": authentication});
    let new = hook(json!({"scheme": "Basic", "credentials": "own-login"}));
    let old = hook(json!({"schemes": ["Basic", "Bearer"], "credentials": "own-login"}));
    let send = |field: &str, hook: &Value| json!({"message": message_with("taskId", json!(task)), "configuration": {field: hook}});
    let configs = format!("/tasks/{task}/pushNotificationConfigs");
    let calls = [
        ("1.0 in a message", Request::rpc("SendMessage", send("taskPushNotificationConfig", &new))),
        ("0.3 in a message", Request::rpc("message/send", send("pushNotificationConfig", &old))),
        (
            "0.3",
            Request::rpc("tasks/pushNotificationConfig/set", json!({"taskId": task, "pushNotificationConfig": old})),
        ),
        ("1.0 REST", Request::post(&configs, &new)),
        ("0.3 REST", Request::post(&format!("/v1{configs}"), json!({"config": {"push_notification_config": old}}))),
    ];
    for (number, (name, call)) in calls.into_iter().enumerate() {
        scene.guard.send(call.by("alice")).assert_served();
        let sent = scene.agent.last().text();
        assert!(!sent.contains("own-") && !sent.contains(&url), "{name}: {sent}");
        let body = format!("{:#}\n", status(task, "WORKING"));
        let post = Request::post(&scene.relay_path(), &body).header("Content-Type", "application/a2a+json");
        scene.guard.send(post.header("Sec-Fetch-Mode", "cors").header("X-Agents-Own", "1")).assert_served();
        let got = &scene.received(number + 1)[number];
        let headers =
            ["X-A2A-Notification-Token", "Authorization", "Content-Type", "X-Agents-Own"].map(|name| got.get(name));
        assert_eq!(headers, [Some("own-token"), Some("Basic own-login"), Some("application/a2a+json"), None], "{name}");
        assert_eq!((&*got.target, got.text()), ("/hook", body), "{name}");
    }
}

#[test]
fn replies_show_the_callers_own_webhook_and_nothing_shows_the_secret() {
    let mut scene = Scene::new("");
    let (config, ids) = (scene.config(), json!({"taskId": scene.task, "id": "c1"}));
    assert_eq!(scene.call("CreateTaskPushNotificationConfig", config.clone()), config);
    let path = scene.relay_path();
    let secret = &path.rsplit('-').next().unwrap()[..32];
    assert_eq!(scene.call("GetTaskPushNotificationConfig", ids.clone()), config);
    assert_eq!(scene.call("ListTaskPushNotificationConfigs", ids.clone()), json!({"configs": [config]}));
    let mut shown = scene.call("GetTask", json!({"id": scene.task})).to_string();
    assert!(shown.contains("pushing to"), "{shown}");
    let to_another = scene.guard.send(Request::rpc("GetTaskPushNotificationConfig", ids.clone()).by("auditor")).text();
    assert!(to_another.contains("/hook?key=") && !to_another.contains(&fake_key()), "{to_another}");

    scene.push(&path, json!({"message": {"parts": [{"text": path}]}})).assert_served();
    shown += &(to_another + &scene.received(1)[0].text());
    let mangled = [format!("/{path}#"), path.replace("push-", "push%2D"), format!("{}%0a", &path[..path.len() - 1])];
    let mangled = mangled.map(|path| Request::post(&path, "{}"));
    for wrong in [Request::fetch(&path), Request::post(&path, "[]")].into_iter().chain(mangled) {
        let answer = scene.guard.send(wrong);
        assert!(answer.status >= 400, "{answer:?}");
        shown += &answer.text();
    }
    scene.guard.reload_with(&peers());
    assert_eq!(scene.call("GetTaskPushNotificationConfig", ids), config);
    scene.working(&path).assert_refused(404, "route_unknown");
    shown += &scene.guard.scrape();
    scene.guard.stop();
    shown += &scene.guard.log();
    for file in ["state/audit.jsonl", "state/store.sqlite"] {
        shown += &scene.guard.setup.read(file);
    }
    for hidden in [secret, &token_of("token"), &token_of("credentials"), &fake_key()] {
        assert!(!shown.contains(hidden), "{hidden}");
    }
}

#[test]
fn a_key_in_pieces_arrives_masked_and_in_order_after_a_failure() {
    let scene = Scene::new("");
    let (path, text) = (scene.with_a_retry_due(), format!("Use {} today.", fake_key()));
    let pieces: Vec<&str> = text.as_bytes().chunks(16).map(|piece| str::from_utf8(piece).unwrap()).collect();
    for text in &pieces {
        scene.push(&path, piece(&scene.task, text)).assert_served();
    }
    scene.push(&path, status(&scene.task, "COMPLETED")).assert_served();
    scene.received(2);
    scene.status.store(204, SeqCst);
    scene.guard.wait_for_metric(DELIVERED, pieces.len() as f64 + 2.0);

    let mut bodies: Vec<Value> = scene.webhook.seen().iter().map(|request| request.json()).collect();
    let attempts = scene.guard.metric(FAILED) as usize + 1;
    assert_eq!(bodies.drain(..attempts).collect::<Vec<_>>(), vec![status(&scene.task, "WORKING"); attempts]);
    assert_eq!(bodies.pop(), Some(status(&scene.task, "COMPLETED")));
    let texts = bodies.iter().map(|body| body["artifactUpdate"]["artifact"]["parts"][0]["text"].as_str().unwrap());
    let masked = scene.guard.send(Request::say(&text).by("alice")).json();
    let joined: String = texts.collect();
    assert!(!joined.contains(&fake_key()[20..30]));
    assert_eq!(joined, masked["result"]["task"]["artifacts"][0]["parts"][0]["text"]);
    scene.guard.wait_for_metric("a2a_guard_redactions_total", 2.0);
    let is_failure = |record: &Value| record["verdict"] == "delivery_failed";
    let failure = wait_for("a failure's record", || scene.guard.setup.audit().into_iter().find(is_failure));
    let fields = ["operation", "peer", "task", "status", "error"].map(|name| failure[name].clone());
    assert_eq!(json!(fields), json!(["push_notification", "alice", scene.task, 503, "webhook_status"]));
    scene.guard.wait_for_metric("a2a_guard_buffered_bytes", 0.0);
}

#[test]
fn a_piece_that_only_might_begin_a_secret_goes_after_the_short_wait() {
    let scene = Scene::new("");
    let notification = piece(&scene.task, "it ends in s");
    scene.push(&scene.set(), notification.clone()).assert_served();
    assert_eq!(scene.received(1)[0].json(), notification);
}

#[test]
fn a_peers_disabled_rules_hold_until_a_reload_takes_them() {
    let rules = "redaction.rules = [{ id = 'acme', pattern = 'acme_[0-9]{4}' }]\n";
    let (scene, notes) = (Scene::new(rules), format!("Use acme_1234 and {} today.\n", fake_key()));
    let reload = |more| scene.guard.reload_with(&settings(&scene.webhook, &(rules.to_owned() + &peer("alice", more))));
    reload("disabled_rules = ['acme']");
    let path = scene.set();
    let delivered = |count: usize| {
        scene.push(&path, piece(&scene.task, &notes)).assert_served();
        let text = scene.received(count)[count - 1].text();
        (text.contains("acme_1234"), text.contains(&fake_key()))
    };
    assert_eq!(delivered(1), (true, false));
    reload("");
    assert_eq!(delivered(2), (false, false));
}

#[test]
fn ownership_holds_for_notifications() {
    let scene = Scene::new("");
    let bobs = scene.guard.send(Request::say("hello").by("bob")).task_id();
    scene.guard.send(say_with_webhook(&scene.webhook).by("alice")).assert_served();
    let path = scene.relay_path();
    scene.push(&path, status(&bobs, "WORKING")).assert_refused(404, "task_not_found");
    assert_eq!(scene.dropped()["reason"], "task_not_found");

    // A first notification can come before the reply that names its task.
    scene.push(&path, status("new", "WORKING")).assert_served();
    assert_eq!(scene.received(1)[0].json(), status("new", "WORKING"));
    scene.guard.send(Request::get_task("new").by("alice")).assert_served();
    assert_eq!(scene.guard.send(Request::get_task("new").by("bob")).refusal(), Some("task_not_found"));
}

#[test]
fn a_waiting_notification_is_judged_again_before_each_attempt() {
    type Change = fn(&Scene);
    let changes: [(&str, Change, &str); 5] = [
        ("deleted", |scene| scene.delete(&scene.task, "c1"), "route_unknown"),
        (
            "revoked",
            |scene| drop(scene.guard.reload_with(&settings(&scene.webhook, &peer("bob", "")))),
            "token_invalid",
        ),
        (
            "no longer trusted",
            |scene| drop(scene.guard.reload_with(&settings(&scene.webhook, &peer("alice", "trusted = false")))),
            "peer_not_trusted",
        ),
        (
            "origin withdrawn",
            |scene| drop(scene.guard.reload_with(&format!("webhooks.relay = true\n{}", peers()))),
            "webhook_not_allowed",
        ),
        (
            "redaction turned on",
            |scene| drop(scene.guard.reload_with(&settings(&scene.webhook, &peers()))),
            "route_unknown",
        ),
    ];
    for (name, change, reason) in changes {
        let scene = Scene::new(&format!("redaction.enabled = {}", name != "redaction turned on"));
        scene.with_a_retry_due();
        change(&scene);
        assert_eq!(scene.dropped()["reason"], reason, "{name}");
        assert_eq!(scene.guard.metric(FAILED), scene.webhook.seen().len() as f64, "{name}");
    }
}

#[test]
fn a_delete_ends_its_configuration_whoever_named_it() {
    let scene = Scene::new("");
    let first = scene.set();
    scene.delete(&scene.task, "another");
    scene.working(&first).assert_served();
    scene.delete(&scene.task, "c1");
    let again = scene.set();
    assert_eq!([&first, &again].map(|path| scene.working(path).status), [404, 200]);

    scene.call("CreateTaskPushNotificationConfig", json!({"taskId": scene.task, "url": scene.webhook.url}));
    let named_by_the_agent = scene.relay_path();
    scene.delete(&scene.task, "made-up");
    assert_eq!([&named_by_the_agent, &again].map(|path| scene.working(path).status), [404, 200]);

    // The guard has not heard which task this one is for.
    let configuration = json!({"taskPushNotificationConfig": {"id": "c2", "url": scene.webhook.url}});
    let sent = scene.call("SendMessage", json!({"message": user_message("hi"), "configuration": configuration}));
    let (in_a_message, task) = (scene.relay_path(), sent["task"]["id"].as_str().unwrap());
    scene.delete(task, "c2");
    scene.push(&in_a_message, status(task, "COMPLETED"));
    let is_its_drop = |record: &Value| record["task"] == task && record["verdict"] == "dropped";
    wait_until("the drop", || scene.guard.setup.audit().iter().any(is_its_drop));
}

#[test]
fn configurations_and_deletes_survive_a_restart() {
    let mut scene = Scene::new("");
    let deleted = scene.set();
    scene.delete(&scene.task, "c1");
    let path = scene.set();
    scene.guard.signal(Signal::KILL);
    scene.guard.process.wait();
    scene.guard = scene.guard.setup.start();
    assert_eq!([&deleted, &path].map(|path| scene.working(path).status), [404, 200]);
    assert_eq!(scene.received(1)[0].get("X-A2A-Notification-Token"), Some(&*token_of("token")));
}

#[test]
fn attempts_end_at_the_bound_or_with_a_final_answer() {
    for (status, attempts) in [(503, 1..=3), (429, 1..=3), (307, 1..=1), (400, 1..=1)] {
        let scene = Scene::new("webhooks.retry_seconds = 3");
        scene.status.store(status, SeqCst);
        scene.working(&scene.set()).assert_served();
        assert_eq!(scene.dropped()["status"], status);
        let seen = scene.webhook.seen();
        assert!(attempts.contains(&seen.len()) && seen.iter().all(|request| request.target.starts_with("/hook")));
    }
}

#[test]
fn a_full_queue_is_one_peers_alone_and_a_stop_accounts_for_it() {
    let mut scene = Scene::new("limits.buffered_bytes = 1048576\nlimits.shutdown_seconds = 0");
    let (path, text) = (scene.with_a_retry_due(), "word, ".repeat(2000));
    let statuses: Vec<u16> = (0..20).map(|_| scene.push(&path, piece(&scene.task, &text)).status).collect();
    let queued = statuses.iter().filter(|status| **status == 200).count();
    assert!((5..=11).contains(&queued) && statuses[19] == 503, "{statuses:?}");
    assert_eq!(scene.dropped()["reason"], "overloaded");
    assert!(scene.guard.metric(DROPPED) >= 9.0 && scene.guard.metric("a2a_guard_buffered_bytes") > 60_000.0);

    let bobs = scene.guard.send(Request::say("hello").by("bob")).task_id();
    let config = json!({"taskId": bobs, "url": format!("{}/bob", scene.webhook.url)});
    scene.guard.send(Request::rpc("CreateTaskPushNotificationConfig", config).by("bob")).assert_served();
    scene.push(&scene.relay_path(), piece(&bobs, &text)).assert_served();
    wait_until("bob's notification", || scene.webhook.seen().iter().any(|request| request.target == "/bob"));

    assert_eq!(scene.guard.stop().code(), Some(0));
    let drops = scene.guard.setup.audit().into_iter().filter(|record| record["verdict"] == "dropped");
    assert_eq!(drops.map(|record| record["count"].as_u64().unwrap()).sum::<u64>(), 22);
}

#[test]
fn the_agents_port_and_the_guards_are_no_webhooks_under_any_name() {
    let scene = Scene::new("");
    let ports = [scene.agent.address(), scene.guard.address, scene.guard.metrics_address].map(|address| address.port());
    let origins = |host: &str| ports.map(|port| format!("http://{host}:{port}"));
    // The last is an IPv4 loopback address in IPv6's form, which only the check before a delivery knows.
    let (plain, hidden) = ([origins("127.0.0.1"), origins("localhost")].concat(), origins("[::ffff:7f00:1]"));
    let listed = json!([&plain[..], &hidden].concat());
    scene.guard.reload_with(&format!("webhooks.relay = true\nwebhooks.origins = {listed}\n{}", peers()));
    let set = |url| {
        let config = json!({"taskId": scene.task, "url": format!("{url}/hook")});
        scene.guard.send(Request::rpc("CreateTaskPushNotificationConfig", config).by("alice"))
    };
    for url in &plain {
        assert_eq!(set(url).refusal(), Some("webhook_not_allowed"), "{url}");
    }
    for url in &hidden {
        set(url).assert_served();
        scene.working(&scene.relay_path()).assert_served();
    }
    scene.guard.wait_for_metric(DROPPED, 3.0);
    let is_refused = |record: &Value| record["verdict"] == "dropped" && record["reason"] == "webhook_not_allowed";
    wait_until("three records", || scene.guard.setup.audit().into_iter().filter(is_refused).count() == 3);
    assert!(scene.agent.seen().iter().all(|request| request.target != "/hook"));
}

#[test]
fn a_webhook_that_cannot_be_relayed_is_refused_before_the_agent() {
    let scene = Scene::new("");
    let seen = scene.agent.seen().len();
    for (name, field, value) in [
        ("a line break", "token", json!("a\r\nX-Other: b")),
        ("too long", "authentication", json!({"scheme": "Bearer", "credentials": "a".repeat(9000)})),
        ("two webhooks", "config", json!({"url": scene.webhook.url})),
    ] {
        let mut config = scene.config();
        config[field] = value;
        let answer = scene.guard.send(Request::rpc("CreateTaskPushNotificationConfig", config).by("alice"));
        assert_eq!(answer.refusal(), Some("invalid_call"), "{name}");
    }
    assert_eq!(scene.agent.seen().len(), seen);
    scene.working(&format!("/a2a-guard-push-{}", sha256("a guess"))).assert_refused(404, "route_unknown");
}

#[test]
fn an_agent_elsewhere_needs_the_relays_url() {
    let setup = Setup::new().flag("--upstream", "https://agent.example").toml("webhooks.relay = true");
    setup.run(&["validate"]).assert_says("Set webhooks.relay_url");
    let scene = Scene::new("webhooks.relay_url = 'https://guard.example/notes/'");
    assert_eq!(scene.call("CreateTaskPushNotificationConfig", scene.config()), scene.config());
    let url = scene.agent.last().json()["params"]["url"].as_str().unwrap().to_owned();
    scene.working(url.strip_prefix("https://guard.example").unwrap()).assert_served();
    scene.received(1);
}

#[test]
fn a_configuration_that_is_set_again_keeps_its_order() {
    let scene = Scene::new("");
    scene.with_a_retry_due();
    scene.push(&scene.set(), status(&scene.task, "COMPLETED")).assert_served();
    scene.received(2);
    scene.status.store(200, SeqCst);
    scene.guard.wait_for_metric(DELIVERED, 2.0);
    let is_last: Vec<_> = scene.webhook.seen().iter().map(|request| request.text().contains("COMPLETED")).collect();
    assert_eq!(is_last.iter().position(|&is_last| is_last), Some(is_last.len() - 1));
}

#[test]
fn a_webhook_that_is_set_in_the_middle_of_a_key_does_not_get_the_rest() {
    let (scene, key) = (Scene::new(""), fake_key());
    let (path, rest) = (scene.set(), &key[key.len() - 30..]);
    for notification in
        [piece(&scene.task, &rest[..10]), piece(&scene.task, &rest[10..]), status(&scene.task, "COMPLETED")]
    {
        scene.push(&path, notification).assert_served();
    }
    let got: String = scene.received(3).iter().map(|request| request.text()).collect();
    assert!(got.contains("[REDACTED:") && !got.contains(&rest[10..]), "{got}");
}
