//! HTTP/2, on the h2 crate that pingora uses. pingora's own sessions answer some bad requests themselves, where
//! the guard must give a reason and count it.

mod frames;
mod inbound;
mod outbound;

use std::future::poll_fn;

use bytes::Bytes;
use h2::SendStream;
pub use inbound::{CallerConnection, Inbound};
pub use outbound::{AgentConnections, AgentResponse};

/// What every connection begins with.
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// What h2 may hold for one stream that is being sent.
const SEND_BUFFER_BYTES: usize = 64 << 10;

/// Sends as much of `bytes` as the other side's window takes. `None` if the stream is over.
async fn send_some(stream: &mut SendStream<Bytes>, bytes: &[u8], is_last: bool) -> Option<usize> {
    stream.reserve_capacity(bytes.len().min(SEND_BUFFER_BYTES));
    while !bytes.is_empty() && stream.capacity() == 0 {
        poll_fn(|context| stream.poll_capacity(context)).await?.ok()?;
    }
    let count = bytes.len().min(stream.capacity());
    // A slice would keep the whole body in memory, unaccounted for, until its last byte is sent.
    stream.send_data(Bytes::copy_from_slice(&bytes[..count]), is_last && count == bytes.len()).ok()?;
    Some(count)
}
