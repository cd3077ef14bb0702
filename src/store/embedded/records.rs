//! Owners and turn counts in SQLite. Every call here may wait for the disk.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Row, TransactionBehavior, params};

use super::clock::Now;
use super::usage::{Charge, PAGE_BYTES, SPARE_PAGES, Usage};
use crate::store::Key;

/// Each leads to the next version of the schema. `payer` is who is charged for a record: NULL if
/// that is its value, and empty for nobody.
const MIGRATIONS: [&str; 2] = [
    "CREATE TABLE records (key BLOB PRIMARY KEY, value TEXT NOT NULL, used INTEGER NOT NULL) WITHOUT ROWID",
    "ALTER TABLE records ADD COLUMN payer TEXT;
     CREATE TABLE clock (seconds INTEGER, writes INTEGER NOT NULL);
     INSERT INTO clock SELECT max(used), 0 FROM (SELECT used FROM records LIMIT 2000)",
];
const MIN_PAGES: u32 = 16;
/// Work on the whole table is done in slices, so that no caller waits long.
const SLICE_ROWS: u32 = 2000;
const AFTER_EVERY_KEY: [u8; 17] = [0xff; 17];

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
    /// It is kept in memory, where it costs a commit nothing.
    pub usage: Arc<Mutex<Usage>>,
    /// The usage holds the records before this key.
    counted_to: Vec<u8>,
    /// SQLite changes this number when another process commits.
    counted_version: i64,
    /// What the open transaction has added to the usage.
    uncommitted: Vec<Charge>,
}

fn migrate(database: &mut Connection) -> rusqlite::Result<()> {
    let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for (version, migration) in (1_u32..).zip(MIGRATIONS).skip(schema_version(&transaction)?) {
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", version)?;
    }
    transaction.commit()
}

fn schema_version(database: &Connection) -> rusqlite::Result<usize> {
    database.pragma_query_value(None, "user_version", |row| row.get(0)).map(|version: u32| version as usize)
}

impl Records {
    pub fn open(path: &Path, lifetime: i64, max_bytes: u32) -> Result<Self, Box<dyn std::error::Error>> {
        // SQLite gives its side files the mode of this one.
        OpenOptions::new().create(true).append(true).mode(0o600).open(path)?;
        let mut database = Connection::open(path)?;
        let version = schema_version(&database)?;
        if version > MIGRATIONS.len() {
            return Err(format!("its schema has version {version}, from a later release. Upgrade a2a-guard").into());
        }
        // A commit in this mode survives the process. A power cut can lose the last ones.
        database.execute_batch(&format!(
            "PRAGMA page_size = {PAGE_BYTES};
             PRAGMA journal_mode = WAL;
             PRAGMA synchronous = NORMAL;
             PRAGMA wal_autocheckpoint = 16000;
             PRAGMA journal_size_limit = 33554432;
             PRAGMA cache_size = -8192;"
        ))?;
        if version < MIGRATIONS.len() {
            migrate(&mut database)?;
        }
        let pages = (max_bytes / PAGE_BYTES).max(MIN_PAGES);
        database.pragma_update(None, "max_page_count", pages)?;
        // A write that waited for another process's lock would hold up the reads behind it.
        database.busy_timeout(Duration::ZERO)?;
        database.set_prepared_statement_cache_capacity(32);
        let mut records = Self {
            database,
            lifetime,
            swept_to: Vec::new(),
            usage: Arc::new(Mutex::new(Usage::new(pages))),
            counted_to: Vec::new(),
            counted_version: 0,
            uncommitted: Vec::new(),
        };
        records.counted_version = records.pragma("data_version")?;
        Ok(records)
    }

    fn pragma(&self, name: &str) -> rusqlite::Result<i64> {
        self.database.pragma_query_value(None, name, |row| row.get(0))
    }

    fn execute(&self, statement: &str, values: impl rusqlite::Params) -> rusqlite::Result<usize> {
        self.database.prepare_cached(statement)?.execute(values)
    }

    /// All of `work` is stored, or none of it.
    pub fn transaction<T>(&mut self, work: impl FnOnce(&mut Self) -> rusqlite::Result<T>) -> rusqlite::Result<T> {
        self.execute("BEGIN", [])?;
        let result = work(self).and_then(|done| self.execute("COMMIT", []).map(|_| done));
        if result.is_err() {
            // After some errors SQLite has rolled back by itself, and this one fails.
            let _ = self.execute("ROLLBACK", []);
            self.uncommitted.iter().for_each(|charge| self.usage.lock().add(charge.reversed()));
        }
        self.uncommitted.clear();
        result
    }

    fn charge(&mut self, key: &[u8], charge: Charge) {
        if key < self.counted_to.as_slice() {
            self.usage.lock().add(charge);
            self.uncommitted.push(charge);
        }
    }

    /// For a row that begins with `value, payer`.
    fn charge_for(&self, row: &Row<'_>) -> rusqlite::Result<Charge> {
        let (value, payer) = (row.get_ref(0)?.as_str()?, row.get_ref(1)?.as_str_or_null()?);
        Ok(self.usage.lock().charge_for(payer.unwrap_or(value), value.len() + payer.map_or(0, str::len)))
    }

    pub fn get(&self, key: Key, now: Now) -> rusqlite::Result<Option<Record>> {
        let mut select = self.database.prepare_cached("SELECT value, used FROM records WHERE key = ? AND used >= ?")?;
        let read = |row: &Row<'_>| Ok(Record { value: row.get(0)?, used: row.get(1)? });
        select.query_row(params![key.0, now.earliest - self.lifetime], read).optional()
    }

    /// Says whether the key was free.
    fn insert(&mut self, key: Key, value: &str, payer: &str, now: Now) -> rusqlite::Result<bool> {
        let other_payer = Some(payer).filter(|payer| *payer != value);
        let row = params![key.0, value, now.latest, other_payer];
        let was_free = self.execute("INSERT OR IGNORE INTO records VALUES (?, ?, ?, ?)", row)? == 1;
        if was_free {
            let charge = self.usage.lock().charge_for(payer, value.len() + other_payer.map_or(0, str::len));
            self.charge(&key.0, charge);
        }
        Ok(was_free)
    }

    fn replace(&mut self, key: Key, value: &str, payer: &str, now: Now) -> rusqlite::Result<()> {
        let select = "SELECT value, payer FROM records WHERE key = ?";
        let old = self.database.prepare_cached(select)?.query_row([key.0], |row| self.charge_for(row)).optional()?;
        if let Some(charge) = old {
            self.execute("DELETE FROM records WHERE key = ?", [key.0])?;
            self.charge(&key.0, charge.reversed());
        }
        self.insert(key, value, payer, now).map(drop)
    }

    pub fn claim(&mut self, key: Key, value: &Arc<str>, payer: &str, now: Now) -> rusqlite::Result<Record> {
        if !self.insert(key, value, payer, now)? {
            match self.get(key, now)? {
                Some(record) if record.value != *value => return Ok(record),
                Some(_) => drop(self.execute("UPDATE records SET used = ? WHERE key = ?", params![now.latest, key.0])?),
                None => self.replace(key, value, payer, now)?,
            }
        }
        Ok(Record { value: value.clone(), used: now.latest })
    }

    pub fn take_turn(&mut self, key: Key, limit: u32, now: Now) -> rusqlite::Result<bool> {
        let turns: u32 = self.get(key, now)?.and_then(|record| record.value.parse().ok()).unwrap_or(0);
        if turns < limit {
            self.replace(key, &(turns + 1).to_string(), "", now)?;
        }
        Ok(turns < limit)
    }

    pub fn last_known_time(&self) -> rusqlite::Result<Option<i64>> {
        self.database.query_row("SELECT max(seconds) FROM clock", [], |row| row.get(0))
    }

    /// It also serves as a test of writing. Without the count, SQLite would skip a write that changes nothing.
    pub fn note_time(&self, now: Now) -> rusqlite::Result<()> {
        self.execute("UPDATE clock SET seconds = ?, writes = writes + 1", [now.earliest]).map(drop)
    }

    /// Moves the write-ahead log into the main file. Says whether all of it went, which another process can prevent.
    pub fn checkpoint(&self) -> rusqlite::Result<bool> {
        let frames = self.database.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.try_into());
        frames.map(|(_, written, moved): (bool, i64, i64)| written >= 0 && written == moved)
    }

    pub fn is_out_of_pages(&self) -> rusqlite::Result<bool> {
        let in_use = self.pragma("page_count")? - self.pragma("freelist_count")?;
        Ok(self.pragma("max_page_count")? - in_use < SPARE_PAGES.into())
    }

    fn end_of_slice(&self, start: &[u8]) -> rusqlite::Result<Vec<u8>> {
        let select = "SELECT key FROM records WHERE key >= ? ORDER BY key LIMIT 1 OFFSET ?";
        let end = self.database.prepare_cached(select)?.query_row(params![start, SLICE_ROWS], |row| row.get(0));
        Ok(end.optional()?.unwrap_or_else(|| AFTER_EVERY_KEY.into()))
    }

    /// Deletes the expired records of the next slice.
    pub fn sweep(&mut self, now: Now) -> rusqlite::Result<()> {
        let end = self.end_of_slice(&self.swept_to)?;
        self.transaction(|records| {
            let delete = "DELETE FROM records WHERE key >= ? AND key < ? AND used < ? RETURNING value, payer, key";
            let bounds = params![records.swept_to, end, now.earliest - records.lifetime];
            let read = |row: &Row<'_>| Ok((row.get(2)?, records.charge_for(row)?));
            let deleted: Vec<(Vec<u8>, Charge)> =
                records.database.prepare_cached(delete)?.query_map(bounds, read)?.collect::<Result<_, _>>()?;
            deleted.into_iter().for_each(|(key, charge)| records.charge(&key, charge.reversed()));
            Ok(())
        })?;
        self.swept_to = if end == AFTER_EVERY_KEY { Vec::new() } else { end };
        Ok(())
    }

    pub fn is_counted(&self) -> bool {
        self.counted_to == AFTER_EVERY_KEY
    }

    /// Adds the next slice to the usage.
    pub fn count(&mut self) -> rusqlite::Result<()> {
        let end = self.end_of_slice(&self.counted_to)?;
        let mut select = self.database.prepare_cached("SELECT value, payer FROM records WHERE key >= ? AND key < ?")?;
        let charges: Vec<Charge> =
            select.query_map([&self.counted_to, &end], |row| self.charge_for(row))?.collect::<Result<_, _>>()?;
        let mut usage = self.usage.lock();
        charges.into_iter().for_each(|charge| usage.add(charge));
        self.counted_to = end;
        Ok(())
    }

    /// Starts the count anew if another process has written.
    pub fn forget_stale_count(&mut self) -> rusqlite::Result<()> {
        let version = self.pragma("data_version")?;
        if self.is_counted() && version != self.counted_version {
            self.counted_version = version;
            self.counted_to.clear();
            self.usage.lock().clear();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::usage::room_for;
    use super::*;

    fn at(seconds: i64) -> Now {
        Now { earliest: seconds, latest: seconds }
    }

    fn claim(records: &mut Records, id: i64, owner: &str, seconds: i64) -> rusqlite::Result<Arc<str>> {
        Ok(records.claim(Key::task_owner(&id.to_string()), &owner.into(), owner, at(seconds))?.value)
    }

    /// The most that `owner` could still add.
    fn room_of(records: &Records, owner: Option<&str>) -> i64 {
        let amounts: Vec<i64> = (0..1 << 20).collect();
        amounts.partition_point(|&more| records.usage.lock().check(owner, more).is_ok()) as i64
    }

    #[test]
    fn a_record_lives_while_its_owner_uses_it() {
        let directory = tempfile::tempdir().unwrap();
        let mut records = Records::open(&directory.path().join("db"), 100, 1 << 20).unwrap();
        for (owner, seconds, want) in [("alice", 0, "alice"), ("alice", 90, "alice"), ("bob", 180, "alice")] {
            assert_eq!(&*claim(&mut records, 1, owner, seconds).unwrap(), want);
        }
        assert!(records.get(Key::task_owner("1"), at(191)).unwrap().is_none());
        assert_eq!(&*claim(&mut records, 1, "bob", 191).unwrap(), "bob");
    }

    #[test]
    fn sweeps_delete_all_expired_records_and_no_other() {
        let directory = tempfile::tempdir().unwrap();
        let mut records = Records::open(&directory.path().join("db"), 100, 1 << 20).unwrap();
        records.transaction(|all| (0..5000).try_for_each(|id| claim(all, id, "a", id % 2 * 500).map(drop))).unwrap();
        (0..3).for_each(|_| records.sweep(at(550)).unwrap());
        let left = records.database.query_row("SELECT count(*), min(used) FROM records", [], |row| row.try_into());
        assert_eq!(left, Ok((2500, 500)));
    }

    #[test]
    fn the_usage_follows_every_change_while_it_is_being_counted() {
        let directory = tempfile::tempdir().unwrap();
        let mut records = Records::open(&directory.path().join("db"), 100, 1 << 20).unwrap();
        records.usage.lock().has_shares = true;
        let empty = [room_of(&records, None), room_of(&records, Some("bob"))];
        let claim_all = |records: &mut Records, ids: std::ops::Range<i64>, owner, seconds| {
            ids.into_iter().try_for_each(|id| claim(records, id, owner, seconds).map(drop))
        };
        records.transaction(|records| claim_all(records, 0..5000, "alice", 0)).unwrap();
        records.count().unwrap();
        records.transaction(|records| claim_all(records, 4000..6000, "bob", 500)).unwrap();
        let failed = records.transaction(|records| {
            claim_all(records, 6000..7000, "bob", 500).and(Err::<(), _>(rusqlite::Error::InvalidQuery))
        });
        assert!(failed.is_err() && !records.is_counted());
        (0..4).for_each(|_| records.sweep(at(550)).unwrap());
        while !records.is_counted() {
            records.count().unwrap();
        }
        let left = [room_of(&records, None), room_of(&records, Some("bob"))];
        assert_eq!(left, empty.map(|room| room - 2000 * room_for("bob".len())));
        assert_eq!(room_of(&records, Some("alice")), empty[1]);
    }

    #[test]
    fn the_usage_reaches_its_limit_just_before_the_file_does() {
        for (kibibytes, owner) in [(16, "a"), (64, "alice"), (1024, &"x".repeat(60)), (1024, &"x".repeat(300))] {
            let directory = tempfile::tempdir().unwrap();
            let mut records = Records::open(&directory.path().join("db"), 100, kibibytes << 10).unwrap();
            records.count().unwrap();
            let fill = |records: &mut Records| {
                for id in 0.. {
                    if records.usage.lock().check(None, 0).is_err() {
                        break;
                    }
                    claim(records, id, owner, 0)?;
                }
                Ok(())
            };
            records.transaction(fill).expect(owner);
            assert!(records.pragma("page_count").unwrap() > i64::from(kibibytes) * 2 / 3, "{kibibytes} {owner}");
        }
    }
}
