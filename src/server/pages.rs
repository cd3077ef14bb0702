//! A small HTTP server for the guard's own pages. It answers one request on each connection.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use tokio::net::{TcpListener, TcpStream};
use tokio::select;
use tokio::time::sleep;

use crate::capacity::{Charge, ConnectionLimit};
use crate::check::Head;
use crate::http::{CallerConnection, Inbound};

const MAX_CONNECTIONS: usize = 32;
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_BODY_BYTES: usize = 1 << 20;
const DEADLINE: Duration = Duration::from_secs(15);

pub trait Pages: Send + Sync + 'static {
    fn answer(&self, head: Head, body: Bytes) -> impl Future<Output = Response<String>> + Send;
}

pub fn page(status: StatusCode, content_type: &'static str, body: impl Into<String>) -> Response<String> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub async fn serve(listener: TcpListener, pages: impl Pages) {
    let (pages, slots) = (Arc::new(pages), ConnectionLimit::default());
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (pages, slot) = (pages.clone(), slots.take(MAX_CONNECTIONS));
        tokio::spawn(async move {
            select! {
                _ = answer(socket, &*pages) => {}
                () = slot.gone() => {}
                () = sleep(DEADLINE) => {}
            }
        });
    }
}

async fn answer(socket: TcpStream, pages: &impl Pages) -> Option<()> {
    let mut inbound =
        CallerConnection::new(socket, DEADLINE).into_request(MAX_HEAD_BYTES, Arc::new(Charge::unlimited()));
    let request = async {
        let head = inbound.read_head().await?;
        inbound.read_body(MAX_BODY_BYTES, DEADLINE).await.map(|body| (head, body))
    };
    let (head, body) = match request.await {
        Ok((head, body)) => pages.answer(head, body).await,
        Err(_) => page(StatusCode::BAD_REQUEST, "text/plain", "This is not a well-formed HTTP request.\n"),
    }
    .into_parts();
    inbound.close_after_reply();
    Inbound::Http1(&mut inbound).reply(head.status, head.headers, Some(body.as_bytes())).await.ok()?;
    inbound.into_connection(DEADLINE, std::future::pending::<()>()).await.map(drop)
}
