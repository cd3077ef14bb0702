//! One peer's entry in the text of the settings. An edit loses no comment.

use toml_edit::{Decor, DocumentMut, InlineTable, Item, Key, RawString, TableLike, Value};

use crate::config::Settings;

/// TOML's own errors quote the file, which may hold a secret.
const CANNOT_EDIT: &str = "cannot edit this peer in the form that the file has. Write it under a [peers.NAME] heading";

pub struct Entry {
    document: DocumentMut,
    name: String,
    /// The comments of removed keys, a line each.
    orphans: String,
}

impl Entry {
    /// Makes the entry if there is none.
    pub fn open(text: &str, name: &str) -> Result<Self, String> {
        let mut document: DocumentMut = text.parse().map_err(|_| CANNOT_EDIT)?;
        if document.get("peers").and_then(|peers| peers.get(name)).is_none() {
            if let Some(peers) = document.get_mut("peers").and_then(Item::as_inline_table_mut) {
                peers.insert(name, InlineTable::new().into());
            } else {
                // Added as text, so that the comments at the file's end stay with the table they are in.
                let gap = if text.ends_with('\n') { "\n" } else { "\n\n" };
                document = format!("{text}{gap}[peers.{}]\n", Key::new(name)).parse().map_err(|_| CANNOT_EDIT)?;
            }
        }
        let is_table = document["peers"][name].is_table_like();
        is_table.then(|| Self { document, name: name.into(), orphans: String::new() }).ok_or(CANNOT_EDIT.into())
    }

    fn table(&mut self) -> &mut dyn TableLike {
        let item = &mut self.document["peers"][&self.name];
        item.as_table_like_mut().expect("`open` saw that it is a table")
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        let mut value = value.into();
        if let Some(old) = self.table().get_mut(key).and_then(Item::as_value_mut) {
            *value.decor_mut() = old.decor().clone();
            let mut old = std::mem::replace(old, value);
            old.decor_mut().clear();
            gather_from_value(&old, &mut self.orphans);
        } else {
            self.table().insert(key, value.into());
        }
    }

    pub fn remove(&mut self, keys: &[&str]) {
        for key in keys {
            let mut comments = String::new();
            if let Some((key, item)) = self.table().get_key_value(key) {
                gather_from_pair(key, item, &mut comments);
            }
            self.orphans += &comments;
            self.table().remove(key);
        }
    }

    /// Checks that the guard can still read the result.
    pub fn into_text(mut self) -> Result<String, String> {
        let orphans = std::mem::take(&mut self.orphans);
        if let Some((mut key, _)) = self.table().iter_mut().find(|(_, item)| !orphans.is_empty() && item.is_value()) {
            let prefix = format!("{orphans}{}", text_of(key.leaf_decor().prefix()));
            key.leaf_decor_mut().set_prefix(prefix);
        }
        let text = self.document.to_string();
        toml::from_str::<Settings>(&text).map(|_| text).map_err(|_| CANNOT_EDIT.into())
    }
}

fn text_of(raw: Option<&RawString>) -> &str {
    raw.and_then(RawString::as_str).unwrap_or_default()
}

fn gather(raw: Option<&RawString>, comments: &mut String) {
    let lines = text_of(raw).lines().map(str::trim_start).filter(|line| line.starts_with('#'));
    comments.extend(lines.flat_map(|line| [line, "\n"]));
}

fn gather_around(decor: &Decor, comments: &mut String) {
    gather(decor.prefix(), comments);
    gather(decor.suffix(), comments);
}

fn gather_from_pair(key: &Key, item: &Item, comments: &mut String) {
    gather_around(key.leaf_decor(), comments);
    if let Some(value) = item.as_value() {
        gather_from_value(value, comments);
    }
    for table in item.as_array_of_tables().into_iter().flatten() {
        gather_around(table.decor(), comments);
        gather_from_table(table, comments);
    }
}

fn gather_from_table(table: &dyn TableLike, comments: &mut String) {
    for (key, item) in table.iter().filter_map(|(key, _)| table.get_key_value(key)) {
        gather_from_pair(key, item, comments);
    }
}

fn gather_from_value(value: &Value, comments: &mut String) {
    gather_around(value.decor(), comments);
    match value {
        Value::Array(array) => {
            array.iter().for_each(|value| gather_from_value(value, comments));
            gather(Some(array.trailing()), comments);
        }
        Value::InlineTable(table) => {
            gather_from_table(table, comments);
            gather(Some(table.trailing()), comments);
        }
        _ => {}
    }
}
