//! Whether the server keeps its keys. An owner that it drops is gone without an error.

use std::collections::HashMap;
use std::time::Duration;

use redis::{AsyncConnectionConfig, InfoDict, RedisResult};

use super::client;
use crate::config::store::{StoreSettings, StoreUrl};
use crate::store::Unavailable;

const TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub struct Retention {
    /// The `maxmemory-policy`, unless it is `noeviction`.
    pub eviction_policy: Option<String>,
    pub has_append_only_file: bool,
    /// Asked only of a server without that file. False too if the server does not say.
    pub takes_snapshots: bool,
}

impl Retention {
    /// `None` if the server does not tell this user.
    pub async fn of(url: &StoreUrl, settings: &StoreSettings) -> Result<Option<Self>, Unavailable> {
        let config = AsyncConnectionConfig::new().set_connection_timeout(Some(TIME)).set_response_timeout(Some(TIME));
        let mut server =
            client::new(url, &settings.access)?.get_multiplexed_async_connection_with_config(&config).await?;
        let info: InfoDict = match redis::cmd("INFO").query_async(&mut server).await {
            Err(error) if matches!(error.code(), Some("NOPERM" | "ERR")) => return Ok(None),
            answer => answer?,
        };
        let Some(policy) = info.get::<String>("maxmemory_policy") else { return Ok(None) };
        let has_append_only_file = info.get("aof_enabled") == Some(1);
        let takes_snapshots = !has_append_only_file && {
            let answer: RedisResult<HashMap<String, String>> =
                redis::cmd("CONFIG").arg("GET").arg("save").query_async(&mut server).await;
            answer.is_ok_and(|values| values.values().any(|schedule| !schedule.is_empty()))
        };
        let eviction_policy = (policy != "noeviction").then_some(policy);
        Ok(Some(Self { eviction_policy, has_append_only_file, takes_snapshots }))
    }
}
