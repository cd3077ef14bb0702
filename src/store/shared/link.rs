//! One connection to the server, watched and replaced by a task of its own.
//!
//! Calls never connect. While the server is down they fail at once, and do not pile up. A command
//! whose answer is lost is not sent again, since it may have been counted.

use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, ErrorKind, FromRedisValue, RedisError, RedisResult, ScriptInvocation};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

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
    pub fn start(client: Client, probe: ScriptInvocation<'static>, deadline: Duration) -> Self {
        let (publish, state) = watch::channel(None);
        let keeper = Arc::new(Keeper { client, probe, deadline, call_failed: Notify::new() });
        tokio::spawn(keeper.clone().keep(publish));
        Self { state, keeper }
    }

    /// One round trip. A server that has forgotten the script runs nothing, and is sent it again.
    pub async fn run<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> Result<T, Unavailable> {
        self.call(async { Ok(script.invoke_async(&mut self.connection().await?).await?) }).await
    }

    pub async fn get(&self, keys: Vec<String>) -> Result<Vec<Option<String>>, Unavailable> {
        self.call(async {
            let mut connection = self.connection().await?;
            if keys.is_empty() {
                return Ok(Vec::new());
            }
            Ok(redis::cmd("MGET").arg(keys).query_async(&mut connection).await?)
        })
        .await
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
        self.keeper.in_time(work).await.inspect_err(|_| self.keeper.call_failed.notify_one())
    }
}

struct Keeper {
    client: Client,
    probe: ScriptInvocation<'static>,
    deadline: Duration,
    call_failed: Notify,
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
            if let Err(cause) = self.in_time(async { Ok(self.probe.invoke_async::<()>(&mut connection).await?) }).await
            {
                return cause;
            }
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
