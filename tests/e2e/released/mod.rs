//! What release 9bae680 read, wrote and named keeps working. tests/released has the fixtures.

mod audit;
mod commands;
mod metrics;
mod reasons;
mod routes;
mod settings;
mod store;

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::*;

fn fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/9bae680").join(name)
}

fn fixture(name: &str) -> String {
    fs::read_to_string(fixture_path(name)).expect(name)
}

/// Copies a directory of fixtures into the state directory.
fn with_state(setup: Setup, directory: &str) -> Setup {
    for entry in fs::read_dir(fixture_path(directory)).unwrap() {
        let entry = entry.unwrap();
        setup.write(&format!("state/{}", entry.file_name().display()), fs::read(entry.path()).unwrap());
    }
    setup
}

fn parse_toml(text: &str) -> Value {
    toml::from_str(text).unwrap()
}

/// One entry of `names.toml`.
fn names(key: &str) -> Value {
    parse_toml(&fixture("names.toml"))[key].take()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[track_caller]
fn texts(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(text).collect()
}

#[track_caller]
fn entries(table: &Value) -> impl Iterator<Item = (&str, &Value)> {
    table.as_object().unwrap().iter().map(|(key, value)| (key.as_str(), value))
}

/// Replaces each `<token NAME>` with that name's token, and each `<sha256 NAME>` with the token's digest.
fn with_tokens(template: &str) -> String {
    let mut pieces = template.split('<');
    let mut filled = pieces.next().unwrap().to_owned();
    for piece in pieces {
        let (placeholder, rest) = piece.split_once('>').unwrap();
        filled += &match placeholder.split_once(' ') {
            Some(("token", name)) => token_of(name),
            Some(("sha256", name)) => sha256(token_of(name)),
            _ => panic!("<{placeholder}> is no placeholder"),
        };
        filled += rest;
    }
    filled
}

/// Adds `leaf.pem` with its key in `leaf.key`, and the same certificate as `ca.pem`.
fn with_certificate(setup: Setup) -> Setup {
    let leaf = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    setup
        .file("leaf.pem", leaf.cert.pem())
        .file("ca.pem", leaf.cert.pem())
        .file("leaf.key", leaf.signing_key.serialize_pem())
}
