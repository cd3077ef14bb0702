//! HTTP as it arrives. However the bytes are cut, the guard reads the same messages.

#![no_main]

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use a2a_guard::capacity::Charge;
use a2a_guard::http::{AgentConnection, CallerConnection, Inbound, h2};
use http::{HeaderMap, Request, StatusCode};
use libfuzzer_sys::fuzz_target;
use tokio::io::{AsyncWriteExt, DuplexStream, Join, Sink};
use tokio::runtime::{Builder, Runtime};

const TIME: Duration = Duration::from_secs(60);
const MAX_BYTES: usize = 1 << 16;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

/// Gives `bytes` in reads of at most `step`, and then its end.
fn wire(bytes: Vec<u8>, step: usize) -> Join<DuplexStream, Sink> {
    let (near, mut far) = tokio::io::duplex(step);
    tokio::spawn(async move { far.write_all(&bytes).await });
    tokio::io::join(near, tokio::io::sink())
}

/// The requests on one connection, up to the first that is broken.
async fn requests(bytes: &[u8], step: usize) -> Vec<(String, HeaderMap, Vec<u8>)> {
    let (mut all, charge) = (Vec::new(), Arc::new(Charge::unlimited()));
    let mut next = Some(CallerConnection::new(wire(bytes.to_vec(), step), TIME));
    while let Some(connection) = next {
        let mut inbound = connection.into_request(MAX_BYTES, charge.clone());
        let Ok(head) = inbound.read_head().await else { break };
        let Ok(body) = inbound.read_body(MAX_BYTES, TIME).await else { break };
        all.push((format!("{} {}", head.method, head.target), head.headers, body.to_vec()));
        Inbound::Http1(&mut inbound).reply(StatusCode::OK, HeaderMap::new(), Some(b"")).await.unwrap();
        next = inbound.into_connection(TIME, std::future::pending::<()>()).await;
    }
    all
}

/// A head that is cut goes to pingora, and a whole one may not.
async fn reply(bytes: &[u8], step: usize) -> Option<(StatusCode, Vec<u8>)> {
    let agent = AgentConnection::over(wire(bytes.to_vec(), step));
    let (mut response, mut body) = (agent.send(Request::default()).await.ok()?, Vec::new());
    while let Some(chunk) = response.next_chunk().await.ok()? {
        body.extend_from_slice(chunk);
    }
    Some((response.head().status, body))
}

async fn frames(bytes: &[u8], step: usize) {
    let connection = CallerConnection::new(wire([h2::PREFACE, bytes].concat(), step), TIME);
    let (charge, limits) = (Arc::new(Charge::unlimited()), Default::default());
    let Some(mut connection) = connection.into_http2(charge.clone(), &limits).await else { return };
    while let Ok(Some((head, mut inbound))) = connection.next_request().await {
        let _ = inbound.read_head(head, &charge, &limits);
    }
}

fuzz_target!(|input: &[u8]| {
    let [kind, step, rest @ ..] = input else { return };
    let step = usize::from(*step) + 1;
    let starts = ["", "POST / HTTP/1.1\r\nHost: a\r\n", "HTTP/1.1 200 OK\r\n"];
    let framings = ["", "Content-Length: ", "Transfer-Encoding: chunked\r\n\r\n"];
    let (start, framing) = (usize::from(kind % 3), usize::from(kind / 3 % 3));
    let bytes = [starts[start].as_bytes(), framings[framing].as_bytes(), rest].concat();
    RUNTIME.block_on(async {
        match start {
            0 => frames(rest, step).await,
            1 => {
                // pingora judges some broken chunks only where a read ends.
                let (whole, cut) = (requests(&bytes, MAX_BYTES).await, requests(&bytes, step).await);
                whole.iter().zip(&cut).for_each(|(whole, cut)| assert_eq!(whole, cut));
            }
            _ => {
                if let (Some(whole), Some(cut)) = (reply(&bytes, MAX_BYTES).await, reply(&bytes, step).await) {
                    assert_eq!(whole, cut);
                }
            }
        }
    });
});
