//! One connection to the server, watched and replaced by a task of its own.
//!
//! Calls never connect. While the server is down they fail at once, and do not pile up. A command
//! whose answer is lost is not sent again, since it may have been counted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, ErrorKind, FromRedisValue, RedisError, RedisResult};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::script::Call;
use crate::store::Unavailable;

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
/// A name lookup and a TLS handshake may take longer than a call.
const CONNECT_TIME: Duration = Duration::from_secs(5);

/// `None` until the first attempt to connect has ended.
type State = Option<Result<MultiplexedConnection, Unavailable>>;

pub struct Link {
    state: watch::Receiver<State>,
    keeper: Arc<Keeper>,
}

impl Link {
    /// The server counts as up while it runs `probe` within the deadline.
    pub fn start(client: Client, probe: Call<'static>, deadline: Duration) -> Self {
        let (publish, state) = watch::channel(None);
        let keeper =
            Arc::new(Keeper { client, probe, deadline, call_failed: Notify::new(), is_in_doubt: false.into() });
        tokio::spawn(keeper.clone().keep(publish));
        Self { state, keeper }
    }

    pub async fn run<T: FromRedisValue>(&self, script: &Call<'_>) -> Result<T, Unavailable> {
        self.call(async { Ok(script.send(&mut self.connection().await?).await?) }).await
    }

    pub async fn get(&self, keys: Vec<String>) -> Result<Vec<Option<String>>, Unavailable> {
        self.call(async { Ok(redis::cmd("MGET").arg(keys).query_async(&mut self.connection().await?).await?) }).await
    }

    /// Asks the server only if a call has failed since its last good probe.
    pub async fn check(&self) -> Result<(), Unavailable> {
        if self.keeper.is_in_doubt.load(Ordering::Relaxed) {
            return self.probe().await;
        }
        self.call(self.connection()).await.map(drop)
    }

    pub async fn probe(&self) -> Result<(), Unavailable> {
        self.run(&self.keeper.probe).await
    }

    async fn connection(&self) -> Result<MultiplexedConnection, Unavailable> {
        let mut state = self.state.clone();
        let known = state.wait_for(Option::is_some).await.ok().and_then(|state| state.clone());
        known.unwrap_or_else(|| Err(Unavailable("the guard is stopping".into())))
    }

    async fn call<T>(&self, work: impl Future<Output = Result<T, Unavailable>>) -> Result<T, Unavailable> {
        self.keeper.in_time(work).await.inspect_err(|_| {
            self.keeper.is_in_doubt.store(true, Ordering::Relaxed);
            self.keeper.call_failed.notify_one();
        })
    }
}

struct Keeper {
    client: Client,
    probe: Call<'static>,
    deadline: Duration,
    call_failed: Notify,
    is_in_doubt: AtomicBool,
}

impl Keeper {
    /// Runs as long as the process.
    async fn keep(self: Arc<Self>, state: watch::Sender<State>) {
        loop {
            let cause = match self.connect().await {
                Ok(connection) => self.offer(connection, &state).await,
                Err(error) => error.into(),
            };
            state.send_replace(Some(Err(cause)));
            sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIME.max(self.deadline)))
            .set_response_timeout(None);
        self.client.get_multiplexed_async_connection_with_config(&config).await
    }

    /// Lets calls use the connection from its first good probe to its first bad one.
    async fn offer(&self, mut connection: MultiplexedConnection, state: &watch::Sender<State>) -> Unavailable {
        loop {
            if let Err(cause) = self.in_time(async { Ok(self.probe.send::<()>(&mut connection).await?) }).await {
                return cause;
            }
            self.is_in_doubt.store(false, Ordering::Relaxed);
            state.send_replace(Some(Ok(connection.clone())));
            let _ = timeout(PROBE_INTERVAL, self.call_failed.notified()).await;
        }
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, Unavailable>>) -> Result<T, Unavailable> {
        timeout(self.deadline, work).await.unwrap_or_else(|_| {
            Err(Unavailable(format!("no answer within store.deadline_milliseconds ({})", self.deadline.as_millis())))
        })
    }
}

impl From<RedisError> for Unavailable {
    fn from(error: RedisError) -> Self {
        // The server's own words can quote the password.
        if error.kind() == ErrorKind::AuthenticationFailed || error.code() == Some("NOAUTH") {
            return Self("the server refuses the login. Check the URL's user and store.password_file".into());
        }
        Self(error.to_string())
    }
}
