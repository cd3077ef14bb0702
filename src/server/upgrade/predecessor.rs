//! The new process's side of a hand-over.

use std::io::{self, BufRead, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{Answer, DETACH, Hint, MAX_DESCRIPTORS, Offer, PROTOCOL_VERSION, VARIABLE, line, successor};
use crate::pipeline::Guard;
use crate::server::{Inheritance, Listener};

/// The process that is handing over.
pub struct Predecessor {
    link: UnixStream,
    older: Vec<UnixStream>,
}

/// The processes that still finish their calls, from all earlier hand-overs.
#[derive(Default)]
pub struct Predecessors(Mutex<Vec<UnixStream>>);

/// `None` unless this process was started to take over. Call this before any thread starts.
pub fn receive() -> io::Result<Option<Inheritance>> {
    let Some(mode) = std::env::var_os(VARIABLE) else { return Ok(None) };
    if mode == DETACH {
        successor::again("1")?.spawn()?;
        std::process::exit(0);
    }
    let link = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut descriptors = receive_descriptors(&link)?.into_iter();
    let mut offer = String::new();
    // Nothing follows the offer until it is answered, so the buffer swallows nothing.
    io::BufReader::new(&link).read_line(&mut offer)?;
    let Offer { version, listeners, is_activated, protection } = serde_json::from_str(&offer)?;
    if version != PROTOCOL_VERSION {
        return Err(io::Error::other(format!("it speaks version {version} of the hand-over")));
    }
    let mut next = || descriptors.next().ok_or(io::ErrorKind::UnexpectedEof);
    let state_lock = Some(next()?.into());
    let listeners = listeners.into_iter().map(|configured| Listener::adopt(next()?.into(), Some(configured)));
    let mut listeners = listeners.collect::<io::Result<Vec<_>>>()?;
    let predecessor = Some(Predecessor { link, older: descriptors.map(UnixStream::from).collect() });
    let (metrics, protection) = (Vec::from_iter(listeners.pop()), Some(protection));
    Ok(Some(Inheritance { listeners, metrics, is_activated, state_lock, protection, predecessor }))
}

fn receive_descriptors(link: &UnixStream) -> io::Result<Vec<OwnedFd>> {
    let mut space = vec![MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(link, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    descriptors.iter().try_for_each(|descriptor| fcntl_setfd(descriptor, FdFlags::CLOEXEC))?;
    Ok(descriptors)
}

impl Predecessor {
    /// Gives what tells the old process why this one could not start. That says whether it could be told.
    pub fn failure_report(&self) -> impl FnOnce(&str) -> bool + use<> {
        let link = self.link.try_clone();
        move |error| link.and_then(|mut link| link.write_all(&line(&Answer::Failed { error: error.into() })?)).is_ok()
    }

    /// Returns once the old process has stopped accepting, and its allowances count here.
    pub async fn relieve(self, guard: &Arc<Guard>) -> io::Result<Predecessors> {
        let Self { mut link, mut older } = self;
        link.write_all(&line(&Answer::Ready { pid: std::process::id() })?)?;
        link.set_nonblocking(true)?;
        let mut counts = BufReader::new(tokio::net::UnixStream::from_std(link.try_clone()?)?);
        import_counts(&mut counts, guard).await?;
        let guard = guard.clone();
        tokio::spawn(async move { while import_counts(&mut counts, &guard).await.is_ok() {} });
        older.push(link);
        Ok(Predecessors(older.into()))
    }
}

async fn import_counts(link: &mut BufReader<tokio::net::UnixStream>, guard: &Guard) -> io::Result<()> {
    let mut line = String::new();
    link.read_line(&mut line).await?;
    let counts = serde_json::from_str(&line)?;
    guard.store.meters().into_iter().zip([counts]).for_each(|(meters, counts)| meters.import(counts, Instant::now()));
    Ok(())
}

impl Predecessors {
    /// It never waits, and forgets those that have exited.
    pub fn tell(&self, hint: Hint) {
        let is_there =
            |sent: io::Result<usize>| sent.err().is_none_or(|error| error.kind() == io::ErrorKind::WouldBlock);
        self.0.lock().retain_mut(|link| is_there(link.write(&[hint as u8])));
    }

    pub(super) fn links(&self) -> Vec<UnixStream> {
        self.tell(Hint::Ping);
        self.0.lock().iter().flat_map(UnixStream::try_clone).collect()
    }

    /// The first reload is for the settings that this process has started with.
    pub async fn pass_reloads_on(self: Arc<Self>, guard: Arc<Guard>) {
        let mut policies = guard.policy.subscribe();
        policies.mark_changed();
        while policies.changed().await.is_ok() {
            self.tell(Hint::Reload);
        }
    }
}
