//! The store of a fleet: a Valkey or Redis server, on which each decision is one atomic script.

mod client;
mod fallback;
mod link;
mod retention;
mod script;
#[cfg(test)]
mod tests;

use std::sync::{Arc, LazyLock};

use async_trait::async_trait;

use self::fallback::Fallback;
use self::link::Link;
pub use self::retention::Retention;
use self::script::{Call, Script};
use super::{Key, Meter, Meters, Store, Unavailable};
use crate::check::Allowance;
use crate::config::Settings;
use crate::config::store::StoreUrl;

/// Part of every key. It changes when the name or the content of any key does.
const FORMAT_VERSION: u32 = 1;
/// For each meter, as in the embedded store: strangers must not be able to fill the server.
const MAX_WINDOWS: u32 = 50_000;

static WINDOW: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("window.lua")));
static CLAIM: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("claim.lua")));
static TURN: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("turn.lua")));

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ask {
    Take,
    Peek,
}

pub struct Shared {
    link: Link,
    names: Names,
    lifetime_seconds: u64,
    fallback: Option<Arc<Fallback>>,
}

impl Shared {
    pub fn open(url: &StoreUrl, settings: &Settings) -> Result<Self, String> {
        let store = &settings.store;
        let client = client::new(url, &store.access).map_err(|error| {
            format!("cannot use the store {url}: {error}. Check store.ca_file, store.certificate and store.key")
        })?;
        let names = Names(format!("{}:v{FORMAT_VERSION}", store.prefix));
        // A script that writes, since a replica and a full server also answer PING.
        let probe = names.window(&WINDOW, "probe", "", u32::MAX, Ask::Take);
        Ok(Self {
            link: Link::start(client, probe, store.deadline()),
            names,
            lifetime_seconds: settings.ownership.lifetime().as_secs(),
            fallback: store.local_fallback.then(Fallback::start),
        })
    }

    async fn allowance(&self, ask: Ask, meter: Meter, who: &str, limit: u32) -> Result<Allowance, Unavailable> {
        let table = match meter {
            Meter::Calls => "calls",
            Meter::Reads => "reads",
            Meter::Cancels => "cancels",
            Meter::PublicCalls => "public-calls",
            Meter::WrongTokens => "wrong-tokens",
        };
        let answer = self.link.run(&self.names.window(&WINDOW, table, who, limit, ask)).await.map(allowance_after);
        match &self.fallback {
            Some(fallback) => Ok(fallback.decide(answer.ok(), ask, meter, who, limit)),
            None => answer,
        }
    }
}

fn allowance_after(seconds: u32) -> Allowance {
    if seconds == 0 { Allowance::Granted } else { Allowance::RetryAfter(seconds) }
}

/// The keys under one prefix and version.
struct Names(String);

impl Names {
    fn record(&self, key: Key) -> String {
        format!("{}:record:{}", self.0, hex::encode(key.0))
    }

    fn window<'s>(&self, script: &'s Script, table: &str, who: &str, limit: u32, ask: Ask) -> Call<'s> {
        let own = hex::encode(Key::new(b'w', who).0);
        let keys = [&own, "index", "overflow"].map(|name| format!("{}:{table}:{name}", self.0)).into();
        let arguments = [limit, (ask == Ask::Take).into(), MAX_WINDOWS].map(|number| number.to_string()).into();
        Call { script, keys, arguments }
    }
}

#[async_trait]
impl Store for Shared {
    async fn take(&self, meter: Meter, who: &str, limit: u32) -> Result<Allowance, Unavailable> {
        self.allowance(Ask::Take, meter, who, limit).await
    }

    async fn peek(&self, meter: Meter, who: &str, limit: u32) -> Result<Allowance, Unavailable> {
        self.allowance(Ask::Peek, meter, who, limit).await
    }

    async fn lookup(&self, keys: &[Key]) -> Result<Vec<Option<Arc<str>>>, Unavailable> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let values = self.link.get(keys.iter().map(|&key| self.names.record(key)).collect()).await?;
        Ok(values.into_iter().map(|value| value.map(Arc::from)).collect())
    }

    async fn claim(&self, records: &[(Key, Arc<str>)]) -> Result<Vec<Arc<str>>, Unavailable> {
        let mut call = Call { script: &CLAIM, keys: Vec::new(), arguments: vec![self.lifetime_seconds.to_string()] };
        for (key, value) in records {
            call.keys.push(self.names.record(*key));
            call.arguments.push(value.to_string());
        }
        Ok(self.link.run::<Vec<String>>(&call).await?.into_iter().map(Arc::from).collect())
    }

    async fn take_turn(&self, key: Key, limit: u32) -> Result<bool, Unavailable> {
        let arguments = vec![self.lifetime_seconds.to_string(), limit.to_string()];
        self.link.run(&Call { script: &TURN, keys: vec![self.names.record(key)], arguments }).await
    }

    async fn check_room(&self, _: &str) -> Result<(), Unavailable> {
        self.link.check().await
    }

    fn meters(&self) -> Option<&Meters> {
        self.fallback.as_ref().map(|fallback| &fallback.0)
    }

    async fn ping(&self) -> Result<(), Unavailable> {
        self.link.probe().await
    }
}
