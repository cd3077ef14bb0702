//! Owners and turn counts in SQLite. Every call here may wait for the disk.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, params};

use super::Key;

const SCHEMA_VERSION: u32 = 1;
/// Keys are random, so each new record rewrites a page. Small pages make that cheap.
const PAGE_BYTES: u32 = 1024;
const SWEEP_ROWS: u32 = 2000;

#[derive(Clone, Debug)]
pub struct Record {
    pub value: Arc<str>,
    /// When it was last used, in seconds since 1970.
    pub used: i64,
}

pub struct Records {
    database: Connection,
    lifetime: i64,
    /// Where the next sweep starts.
    swept_to: Vec<u8>,
}

impl Records {
    pub fn open(path: &Path, lifetime: i64, max_bytes: u32) -> Result<Self, Box<dyn std::error::Error>> {
        // SQLite gives its side files the mode of this one.
        OpenOptions::new().create(true).append(true).mode(0o600).open(path)?;
        let database = Connection::open(path)?;
        let version: u32 = database.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if version > SCHEMA_VERSION {
            return Err(format!("its schema has version {version}, from a later release. Upgrade a2a-guard").into());
        }
        // A commit in this mode survives the process. A power cut can lose the last ones.
        database.execute_batch(&format!(
            "PRAGMA page_size = {PAGE_BYTES};
             PRAGMA journal_mode = WAL;
             PRAGMA synchronous = NORMAL;
             PRAGMA wal_autocheckpoint = 16000;
             PRAGMA journal_size_limit = 33554432;
             PRAGMA cache_size = -8192;
             PRAGMA max_page_count = {};",
            (max_bytes / PAGE_BYTES).max(16)
        ))?;
        if version == 0 {
            database.execute_batch(&format!(
                "BEGIN;
                 CREATE TABLE records (key BLOB PRIMARY KEY, value TEXT NOT NULL, used INTEGER NOT NULL) WITHOUT ROWID;
                 PRAGMA user_version = {SCHEMA_VERSION};
                 COMMIT;"
            ))?;
        }
        Ok(Self { database, lifetime, swept_to: Vec::new() })
    }

    /// All of `work` is stored, or none of it.
    pub fn transaction<T>(&self, work: impl FnOnce() -> rusqlite::Result<T>) -> rusqlite::Result<T> {
        let transaction = self.database.unchecked_transaction()?;
        let result = work()?;
        transaction.commit()?;
        Ok(result)
    }

    pub fn get(&self, key: Key, now: i64) -> rusqlite::Result<Option<Record>> {
        let mut select = self.database.prepare_cached("SELECT value, used FROM records WHERE key = ? AND used >= ?")?;
        let read = |row: &rusqlite::Row<'_>| Ok(Record { value: row.get(0)?, used: row.get(1)? });
        select.query_row(params![key.0, now - self.lifetime], read).optional()
    }

    pub fn claim(&self, key: Key, value: &Arc<str>, now: i64) -> rusqlite::Result<Record> {
        let mut upsert = self.database.prepare_cached(
            "INSERT INTO records VALUES (?1, ?2, ?3)
             ON CONFLICT DO UPDATE SET value = ?2, used = ?3 WHERE value = ?2 OR used < ?4",
        )?;
        if upsert.execute(params![key.0, value, now, now - self.lifetime])? == 1 {
            return Ok(Record { value: value.clone(), used: now });
        }
        self.get(key, now)?.ok_or(rusqlite::Error::QueryReturnedNoRows)
    }

    pub fn take_turn(&self, key: Key, limit: u32, now: i64) -> rusqlite::Result<bool> {
        let turns: u32 = self.get(key, now)?.and_then(|record| record.value.parse().ok()).unwrap_or(0);
        if turns < limit {
            let mut replace = self.database.prepare_cached("REPLACE INTO records VALUES (?, ?, ?)")?;
            replace.execute(params![key.0, turns + 1, now])?;
        }
        Ok(turns < limit)
    }

    /// Deletes the expired records of one slice of the table, so that no caller waits long.
    pub fn sweep(&mut self, now: i64) -> rusqlite::Result<()> {
        let start = std::mem::take(&mut self.swept_to);
        let select = "SELECT key FROM records WHERE key >= ? ORDER BY key LIMIT 1 OFFSET ?";
        let end: Option<Vec<u8>> =
            self.database.query_row(select, params![start, SWEEP_ROWS], |row| row.get(0)).optional()?;
        self.database.execute(
            "DELETE FROM records WHERE key >= ? AND key < ? AND used < ?",
            params![start, end.as_deref().unwrap_or(&[0xff; 17]), now - self.lifetime],
        )?;
        self.swept_to = end.unwrap_or_default();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_lives_while_its_owner_uses_it() {
        let directory = tempfile::tempdir().unwrap();
        let records = Records::open(&directory.path().join("db"), 100, 1 << 20).unwrap();
        let claim = |owner: &str, now| records.claim(Key::task_owner("t"), &owner.into(), now).unwrap().value;
        assert_eq!(&*claim("alice", 0), "alice");
        assert_eq!(&*claim("alice", 90), "alice");
        assert_eq!(&*claim("bob", 180), "alice");
        assert!(records.get(Key::task_owner("t"), 191).unwrap().is_none());
        assert_eq!(&*claim("bob", 191), "bob");
    }

    #[test]
    fn sweeps_delete_all_expired_records_and_no_other() {
        let directory = tempfile::tempdir().unwrap();
        let mut records = Records::open(&directory.path().join("db"), 100, 1 << 20).unwrap();
        let claim = |id: i64| records.claim(Key::task_owner(&id.to_string()), &"a".into(), id % 2 * 500).map(drop);
        records.transaction(|| (0..5000).try_for_each(claim)).unwrap();
        (0..3).for_each(|_| records.sweep(550).unwrap());
        let left = records.database.query_row("SELECT count(*), min(used) FROM records", [], |row| row.try_into());
        assert_eq!(left, Ok((2500, 500)));
    }

    #[test]
    fn a_later_schema_is_left_alone() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("db");
        Connection::open(&path).unwrap().pragma_update(None, "user_version", 2).unwrap();
        assert!(Records::open(&path, 1, 1 << 20).err().unwrap().to_string().contains("later release"));
    }
}
