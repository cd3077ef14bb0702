//! The old process's side of a hand-over.

use std::fs::File;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::time::{sleep, timeout};

use super::{Answer, DETACH, Hint, MAX_DESCRIPTORS, Offer, PROTOCOL_VERSION, Predecessors, VARIABLE, line};
use crate::config::{Protection, Sources};
use crate::pipeline::Guard;
use crate::server::{Listener, platform, reload, systemd};

/// How long the new process may take to be ready.
const START_TIME: Duration = Duration::from_secs(60);
const COUNT_INTERVAL: Duration = Duration::from_millis(100);

/// What a process holds for its successor.
pub struct Bequest {
    pub state_lock: File,
    /// The last is for the metrics.
    pub listeners: Vec<Listener>,
    pub is_activated: bool,
    pub predecessors: Arc<Predecessors>,
}

pub struct Successor {
    pub pid: u32,
    hints: BufReader<OwnedReadHalf>,
    counts: OwnedWriteHalf,
}

impl Successor {
    /// Once this returns, the new process waits only for `send_counts`.
    pub async fn start(bequest: &Bequest, guard: &Guard) -> Result<Self, String> {
        if std::process::id() == 1 {
            return Err("the guard is PID 1, and its container would end with it. Replace the container instead".into());
        }
        if let Some(name) = platform::rigid_supervisor() {
            return Err(format!("{name} would take this process's end for the service's. Restart the service instead"));
        }
        let (link, mut child) = spawn().map_err(|error| format!("cannot start the new binary: {error}"))?;
        let result = match timeout(START_TIME, Self::offer(link, bequest, guard)).await {
            Ok(Ok(result)) => result,
            Ok(Err(_)) => Err("the new process ended before it was ready. Its own lines in the log say why".into()),
            Err(_) => Err(format!("the new process was not ready within {} s", START_TIME.as_secs())),
        };
        if result.is_err() {
            let _ = child.kill();
        }
        let _ = std::thread::Builder::new().name("reaper".into()).spawn(move || child.wait());
        result
    }

    async fn offer(link: UnixStream, bequest: &Bequest, guard: &Guard) -> io::Result<Result<Self, String>> {
        let older = bequest.predecessors.links();
        let listeners = bequest.listeners.iter().map(AsFd::as_fd);
        let all = [bequest.state_lock.as_fd()].into_iter().chain(listeners).chain(older.iter().map(AsFd::as_fd));
        send_descriptors(&link, &all.collect::<Vec<_>>())?;
        link.set_nonblocking(true)?;
        let (hints, mut counts) = tokio::net::UnixStream::from_std(link)?.into_split();
        let offer = Offer {
            version: PROTOCOL_VERSION,
            listeners: bequest.listeners.iter().map(|listener| listener.configured).collect(),
            is_activated: bequest.is_activated,
            protection: Protection::of(&guard.current_policy().config),
        };
        counts.write_all(&line(&offer)?).await?;
        let (mut hints, mut answer) = (BufReader::new(hints), String::new());
        hints.read_line(&mut answer).await?;
        Ok(match serde_json::from_str(&answer)? {
            Answer::Ready { pid } => Ok(Self { pid, hints, counts }),
            Answer::Failed { error } => Err(error),
        })
    }

    /// Keeps the two processes in step. It ends when the new one stops.
    pub async fn accompany(self, sources: &Sources, guard: &Arc<Guard>) {
        let Self { mut hints, counts, .. } = self;
        tokio::spawn(send_counts(counts, guard.clone()));
        while let Ok(hint) = hints.read_u8().await
            && hint != Hint::Stop as u8
        {
            if hint == Hint::Reload as u8 && !reload::once(sources, guard).await {
                tracing::error!(
                    "the old process cannot read the new settings, so it ends its calls: they may revoke one"
                );
                guard.stopped.cancel();
            }
        }
    }
}

/// The name that the guard was started by leads to the new binary also where a link was swapped.
fn spawn() -> io::Result<(UnixStream, Child)> {
    let (link, theirs) = UnixStream::pair()?;
    let mut command = again(if systemd::is_supervising() { DETACH } else { "1" })?;
    Ok((link, command.stdin(OwnedFd::from(theirs)).spawn()?))
}

/// This process's own command line.
pub(super) fn again(mode: &str) -> io::Result<Command> {
    let mut arguments = std::env::args_os();
    let mut command = Command::new(arguments.next().ok_or(io::ErrorKind::NotFound)?);
    // With the id of another process, the new one would not feed the watchdog.
    command.args(arguments).env(VARIABLE, mode).env_remove("WATCHDOG_PID");
    Ok(command)
}

fn send_descriptors(link: &UnixStream, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = vec![MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::ErrorKind::OutOfMemory.into());
    }
    sendmsg(link, &[IoSlice::new(b"\n")], &mut control, SendFlags::empty())?;
    Ok(())
}

/// The first line is sent even if it is empty, since the new process waits for it.
async fn send_counts(mut link: OwnedWriteHalf, guard: Arc<Guard>) -> io::Result<()> {
    let mut is_first = true;
    loop {
        let counts = guard.store.meters().map(|meters| meters.export(Instant::now())).unwrap_or_default();
        if std::mem::take(&mut is_first) || !counts.is_empty() {
            link.write_all(&line(&counts)?).await?;
        }
        sleep(COUNT_INTERVAL).await;
    }
}
