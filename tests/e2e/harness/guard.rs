//! A running guard, as its callers and its operator see it.

use std::net::SocketAddr;
use std::process::{Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{Process, Request, Response, Setup, Wire, wait_for, wait_until};

/// It is killed when dropped.
pub struct Guard {
    pub process: Process,
    pub setup: Setup,
    /// The first of `addresses`.
    pub address: SocketAddr,
    pub addresses: Vec<SocketAddr>,
    pub metrics_address: SocketAddr,
}

fn lines_with(log: &str, text: &str) -> Vec<Value> {
    log.lines().filter(|line| line.contains(text)).filter_map(|line| serde_json::from_str(line).ok()).collect()
}

impl Guard {
    #[track_caller]
    pub fn start(setup: &Setup, command: Command) -> Self {
        let mut process = Process::spawn(command);
        let line = wait_for("the guard to listen", || {
            assert_eq!(process.child.try_wait().unwrap(), None, "the guard did not start");
            lines_with(&process.stderr(), r#""message":"listening""#).pop()
        });
        let parse = |key: &str| line[key].as_str().unwrap().split(',').map(|text| text.parse().unwrap()).collect();
        let (addresses, metrics): (Vec<SocketAddr>, Vec<SocketAddr>) = (parse("listen"), parse("metrics"));
        Self { process, setup: setup.clone(), address: addresses[0], addresses, metrics_address: metrics[0] }
    }

    #[track_caller]
    pub fn connect(&self) -> Wire {
        Wire::to(self.address)
    }

    /// On a connection of its own.
    #[track_caller]
    pub fn send(&self, request: Request) -> Response {
        self.connect().send(&request)
    }

    /// Sends a request, and reads no more than the head of a 200.
    #[track_caller]
    pub fn open(&self, request: Request) -> Wire {
        let mut wire = self.connect();
        wire.write(request.bytes()).unwrap();
        wire.response_head().expect("no head came").assert_served();
        wire
    }

    /// Sends bytes that need not be a whole or a valid request.
    #[track_caller]
    pub fn send_raw(&self, bytes: impl AsRef<[u8]>) -> Response {
        let mut wire = self.connect();
        let _ = wire.write(bytes);
        wire.response().expect("no whole response came")
    }

    pub fn pid(&self) -> u32 {
        self.process.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.child), signal).unwrap();
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.process.wait()
    }

    /// Sends SIGHUP, and gives the log line that answers it: "reloaded" or "reload failed".
    #[track_caller]
    pub fn reload(&self) -> Value {
        let answers = || {
            let mut lines = self.log_lines("reload");
            lines.retain(|line| line["message"] == "reloaded" || line["message"] == "reload failed");
            lines
        };
        let earlier = answers().len();
        self.signal(Signal::HUP);
        wait_for("an answer to SIGHUP", || answers().into_iter().nth(earlier))
    }

    #[track_caller]
    pub fn reload_with(&self, settings: &str) -> Value {
        self.setup.write("guard.toml", settings);
        self.reload()
    }

    pub fn log(&self) -> String {
        self.process.stderr()
    }

    /// The lines so far that hold `text` anywhere in their JSON.
    pub fn log_lines(&self, text: &str) -> Vec<Value> {
        lines_with(&self.log(), text)
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> Value {
        wait_for(&format!("{text:?} in the log"), || self.log_lines(text).into_iter().next())
    }

    #[track_caller]
    pub fn scrape(&self) -> String {
        Wire::to(self.metrics_address).send(&Request::fetch("/metrics")).assert_served().text()
    }

    /// The status of a page on the metrics listener, such as `/readyz`.
    #[track_caller]
    pub fn status_of(&self, page: &str) -> u16 {
        Wire::to(self.metrics_address).send(&Request::fetch(page)).status
    }

    /// The sum of the series that `selector` matches, such as `name` or `name{label="value"}`. There must be one.
    #[track_caller]
    pub fn metric(&self, selector: &str) -> f64 {
        self.try_metric(selector).unwrap_or_else(|| panic!("no series matches {selector}"))
    }

    pub fn try_metric(&self, selector: &str) -> Option<f64> {
        let (name, labels) = selector.trim_end_matches('}').split_once('{').unwrap_or((selector, ""));
        let page = self.scrape();
        let series = page.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        let matching = series.filter(|line| labels.split(',').all(|label| line.contains(label)));
        matching.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).reduce(|sum, value| sum + value)
    }

    #[track_caller]
    pub fn wait_for_metric(&self, selector: &str, value: f64) {
        wait_until(&format!("{selector} to be {value}"), || self.try_metric(selector) == Some(value));
    }

    /// Waits for the audit record that `response` names.
    #[track_caller]
    pub fn audit_record(&self, response: &Response) -> Value {
        let id = response.get("A2A-Guard-Request-Id").expect("the response has no request id");
        wait_for("the audit record", || self.setup.audit().into_iter().find(|record| record["request_id"] == id))
    }
}
