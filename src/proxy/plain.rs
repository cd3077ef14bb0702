//! A small HTTP server for the guard's own pages. It answers one request on each connection.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::{HeaderValue, Request, Response, StatusCode, header};
use tokio::net::{TcpListener, TcpStream};
use tokio::select;
use tokio::time::sleep;

use super::Seats;
use super::downstream::Downstream;
use super::wire::Wire;

const MOST_CONNECTIONS: usize = 32;
const MOST_HEAD_BYTES: usize = 64 << 10;
const MOST_BODY_BYTES: usize = 1 << 20;
const DEADLINE: Duration = Duration::from_secs(15);

pub trait Pages: Send + Sync + 'static {
    fn answer(&self, request: Request<Bytes>) -> impl Future<Output = Response<String>> + Send;
}

pub fn page(status: StatusCode, content_type: &'static str, body: impl Into<String>) -> Response<String> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub async fn serve(listener: TcpListener, pages: impl Pages) {
    let (pages, seats) = (Arc::new(pages), Seats::default());
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (pages, seat) = (pages.clone(), seats.take(MOST_CONNECTIONS));
        tokio::spawn(async move {
            select! {
                _ = answer(socket, &*pages) => {}
                () = seat.gone() => {}
                () = sleep(DEADLINE) => {}
            }
        });
    }
}

async fn answer(socket: TcpStream, pages: &impl Pages) -> Option<()> {
    let mut downstream = Downstream::new(Wire::stream(socket, DEADLINE), BytesMut::new(), MOST_HEAD_BYTES, None);
    let request = async {
        downstream.read_head().await?;
        let body = downstream.read_body(MOST_BODY_BYTES, |_| Ok(())).await;
        body.map(|body| Request::from_parts(downstream.head().as_owned_parts(), body))
    };
    let (head, body) = match request.await {
        Ok(request) => pages.answer(request).await,
        Err(_) => page(StatusCode::BAD_REQUEST, "text/plain", "This is not a well-formed HTTP request.\n"),
    }
    .into_parts();
    downstream.close_after_reply();
    downstream.reply(head.status, head.headers, Some(body.as_bytes())).await.ok()?;
    downstream.into_next(DEADLINE).await.map(drop)
}
