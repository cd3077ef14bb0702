//! Sends the spans to the collector. No call ever waits for it.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Request, header};
use tokio::select;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::config::Tracing;
use crate::http::Client;
use crate::pipeline::Guard;

const INTERVAL: Duration = Duration::from_secs(1);
/// How long a stop waits for the collector.
const FLUSH_TIME: Duration = Duration::from_secs(2);
const MAX_REPLY_BYTES: usize = 64 << 10;

pub struct Exporter {
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl Exporter {
    pub fn start(tracing: Tracing, client: Client, guard: Arc<Guard>) -> Self {
        let stop = CancellationToken::new();
        Self { task: tokio::spawn(export(tracing, client, guard, stop.clone())), stop }
    }

    pub fn client(tracing: &Tracing) -> Result<Client, String> {
        Client::new(tracing.ca.as_ref(), tracing.timeout, MAX_REPLY_BYTES)
    }

    pub async fn flush(self) {
        self.stop.cancel();
        let _ = timeout(FLUSH_TIME, self.task).await;
    }
}

async fn export(tracing: Tracing, client: Client, guard: Arc<Guard>, stop: CancellationToken) {
    let Some(spans) = &guard.observer.spans else { return };
    loop {
        let is_last = select! {
            () = stop.cancelled() => true,
            () = spans.filled.notified() => false,
            () = sleep(INTERVAL) => false,
        };
        while let Some((body, count)) = spans.next_batch() {
            if let Err(cause) = send(body, &tracing, &client).await {
                spans.dropped.inc_by(count as u64);
                let fix = "start the collector, or correct OTEL_EXPORTER_OTLP_ENDPOINT";
                guard.observer.log.say("traces", |skipped| tracing::warn!(cause, fix, skipped, "spans were dropped"));
            }
        }
        if is_last {
            return;
        }
    }
}

async fn send(body: Vec<u8>, tracing: &Tracing, client: &Client) -> Result<(), String> {
    let mut request = Request::post(tracing.url.as_str()).body(body.into()).map_err(|error| error.to_string())?;
    request.headers_mut().clone_from(&tracing.headers);
    request.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
    let status = client.send(request).await.map_err(|error| error.to_string())?.status();
    if status.is_success() { Ok(()) } else { Err(format!("the collector answers {}", status.as_u16())) }
}
