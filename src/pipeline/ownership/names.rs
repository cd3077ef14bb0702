//! The records that an id has. Every spelling of one UUID leads to the same record.

use std::sync::Arc;

use crate::a2a::uuid::{self, Uuid};
use crate::store::{Key, Store, Unavailable};

/// One kind of record for one id.
#[derive(Clone, Copy)]
pub struct Name<'i> {
    key_of: fn(&str) -> Key,
    id: &'i str,
}

impl<'i> Name<'i> {
    pub fn task_owner(id: &'i str) -> Self {
        Self { key_of: Key::task_owner, id }
    }

    pub fn context_owner(id: &'i str) -> Self {
        Self { key_of: Key::context_owner, id }
    }

    pub fn context_of_task(id: &'i str) -> Self {
        Self { key_of: Key::context_of_task, id }
    }

    pub fn turns(context: &'i str) -> Self {
        Self { key_of: Key::turns, id: context }
    }

    /// One spelling for all those of an id.
    pub fn standard(id: &str) -> String {
        uuid::readings(id).first().map_or_else(|| id.to_owned(), Uuid::to_string)
    }

    /// The UUIDs that it stands for, unless it is spelt in the standard way.
    fn other_readings(self) -> Vec<Uuid> {
        if uuid::is_standard(self.id) { Vec::new() } else { uuid::readings(self.id) }
    }

    /// Whether all its records are under its own spelling.
    pub fn is_plain(self) -> bool {
        self.other_readings().is_empty()
    }

    fn keys_of_other_readings(self) -> Vec<Key> {
        self.other_readings().iter().map(|value| (self.key_of)(&value.to_string())).collect()
    }

    /// The keys that decide, if they hold a record.
    fn main_keys(self) -> Vec<Key> {
        let keys = self.keys_of_other_readings();
        if keys.is_empty() { vec![(self.key_of)(self.id)] } else { keys }
    }

    /// Earlier releases kept a record under the spelling that it came in.
    fn earlier_keys(self) -> Vec<Key> {
        let mut spellings = Vec::new();
        for value in uuid::readings(self.id) {
            for id in [value.to_string(), value.to_string().to_uppercase()] {
                spellings.extend([format!("urn:uuid:{id}"), format!("{{{id}}}"), id.replace('-', ""), id]);
            }
            spellings.push(self.id.to_owned());
        }
        spellings.iter().map(|id| (self.key_of)(id)).collect()
    }

    /// The keys that a new record is stored under. Its own spelling is among them, since that key also
    /// covers what an agent without a UUID parser takes for the same id.
    pub fn keys_to_write(self) -> Vec<Key> {
        let (mut keys, own) = (self.keys_of_other_readings(), (self.key_of)(self.id));
        if !keys.contains(&own) {
            keys.push(own);
        }
        keys
    }

    /// The one key of a record that changes: where it is kept already, or else where it belongs.
    pub async fn key_in(self, store: &dyn Store) -> Result<Key, Unavailable> {
        let keys = [self.main_keys(), self.earlier_keys()].concat();
        let found = if keys.len() > 1 { store.lookup(&keys).await? } else { Vec::new() };
        Ok(keys[found.iter().position(Option::is_some).unwrap_or(0)])
    }
}

/// What each name's record holds. Where its spellings disagree, a value other than `expected` wins.
pub async fn lookup(
    names: &[Name<'_>],
    expected: &str,
    store: &dyn Store,
) -> Result<Vec<Option<Arc<str>>>, Unavailable> {
    let mut values: Vec<Option<Arc<str>>> = vec![None; names.len()];
    for keys_of in [Name::main_keys, Name::earlier_keys] {
        let open = names.iter().enumerate().filter(|(place, _)| values[*place].is_none());
        let (places, keys): (Vec<usize>, Vec<Key>) =
            open.flat_map(|(place, name)| keys_of(*name).into_iter().map(move |key| (place, key))).unzip();
        if keys.is_empty() {
            break;
        }
        for (place, found) in places.into_iter().zip(store.lookup(&keys).await?) {
            if found.is_some() && values[place].as_deref().is_none_or(|value| value == expected) {
                values[place] = found;
            }
        }
    }
    Ok(values)
}
