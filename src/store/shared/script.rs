//! Lua scripts, sent by their hash while the server knows them.

use redis::aio::MultiplexedConnection;
use redis::{FromRedisValue, RedisResult};

pub struct Script {
    source: String,
    hash: String,
}

pub struct Call<'s> {
    pub script: &'s Script,
    pub keys: Vec<String>,
    pub arguments: Vec<String>,
}

impl Script {
    pub fn new(source: &str) -> Self {
        Self { source: source.into(), hash: redis::Script::new(source).get_hash().into() }
    }
}

impl Call<'_> {
    /// A server that has forgotten the script runs nothing, and then gets its source. The redis crate
    /// would load it and ask by hash again, which fails if the server forgets it in between.
    pub async fn send<T: FromRedisValue>(&self, connection: &mut MultiplexedConnection) -> RedisResult<T> {
        let command = |name, script: &str| {
            let mut command = redis::cmd(name);
            command.arg(script).arg(self.keys.len()).arg(&self.keys).arg(&self.arguments);
            command
        };
        match command("EVALSHA", &self.script.hash).query_async(connection).await {
            Err(error) if error.code() == Some("NOSCRIPT") => {
                command("EVAL", &self.script.source).query_async(connection).await
            }
            answer => answer,
        }
    }
}
