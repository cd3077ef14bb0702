use serde_json::{Value, json};

use super::schema::v1;
use super::wire::Writer;
use super::*;
use crate::a2a::json::Document;

fn sized(number: u32, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let mut writer = Writer::default();
    writer.sized(number, payload.as_ref());
    writer.bytes
}

fn decoded(bytes: &[u8], message: &Message) -> Result<Value, DecodeError> {
    let mut json = Vec::new();
    to_json(bytes, message, &mut json).map(|()| serde_json::from_slice(&json).unwrap())
}

fn encoded(json: &[u8], message: &Message) -> Vec<u8> {
    let mut bytes = Vec::new();
    from_json(Document::parse(json, 64).unwrap().root(), message, &mut bytes).unwrap();
    bytes
}

fn through(bytes: &[u8], message: &Message, edit: impl Fn(String) -> String) -> Vec<u8> {
    let mut json = Vec::new();
    to_json(bytes, message, &mut json).unwrap();
    encoded(edit(String::from_utf8(json).unwrap()).as_bytes(), message)
}

#[test]
fn every_kind_of_value_comes_back() {
    let data = json!({"": null, "n": [-0.0, 1e300, 0.1, true, "\n\u{1f600}", {}, []], "long": "x".repeat(20_000)});
    let task = json!({
        "id": "t", "status": {"state": "TASK_STATE_WORKING", "timestamp": "1969-12-31T23:59:59.25Z"},
        "history": [{"role": 9, "parts": [{"text": ""}, {"raw": "/9j/"}, {"data": data}, {"data": null}]}],
    });
    let list = json!({"tasks": [task, {}], "totalSize": -1});
    assert_eq!(decoded(&encoded(list.to_string().as_bytes(), &v1::TASK_LIST), &v1::TASK_LIST), Ok(list));
}

#[test]
fn what_parsers_merge_skip_or_overwrite_is_refused() {
    use DecodeError::{Malformed, Repeated, TooDeep, TooLarge};
    let message = |fields: &[Vec<u8>]| sized(2, fields.concat());
    let entry = sized(1, [sized(1, "key"), sized(2, sized(3, "value"))].concat());
    let deep = (0..300).fold(Vec::new(), |inner, _| sized(6, sized(1, inner)));
    for (name, bytes, want) in [
        ("a string twice", message(&[sized(3, "mine"), sized(3, "theirs")]), Repeated),
        ("a padded tag", message(&[sized(3, "mine"), b"\x9a\x00\x01t".to_vec()]), Repeated),
        ("a message twice", [message(&[]), message(&[])].concat(), Repeated),
        ("two alternatives", message(&[sized(5, [sized(1, "a"), sized(3, "b")].concat())]), Repeated),
        ("two kinds of value", message(&[sized(5, sized(4, [sized(3, "a"), sized(5, "")].concat()))]), Repeated),
        ("a key twice", sized(4, entry.repeat(2)), Repeated),
        ("a wrong wire type", message(&[b"\x18\x01".to_vec()]), Malformed),
        ("a group", b"\x7b\x7c".to_vec(), Malformed),
        ("bad UTF-8", message(&[sized(3, b"\xff")]), Malformed),
        ("a length past the end", b"\x12\x05a".to_vec(), Malformed),
        ("field 0", b"\x00\x00".to_vec(), Malformed),
        ("nesting", message(&[sized(5, sized(4, deep))]), TooDeep),
        ("nothing but tiny unknown fields", b"\x78\x00".repeat(10_000), TooLarge),
    ] {
        assert_eq!(decoded(&bytes, &v1::SEND_REQUEST), Err(want), "{name}");
    }
}

#[test]
fn unknown_fields_keep_their_bytes_and_their_place_unless_they_were_edited() {
    let (text, others) = (sized(99, "abc"), b"\x78\x81\x00\x7d\x01\x02\x03\x04".to_vec());
    let bytes = |unknown: &[u8]| sized(2, [&sized(1, "m")[..], unknown, &others, &sized(5, sized(1, "hi"))].concat());
    assert_eq!(through(&bytes(&text), &v1::SEND_REQUEST, |json| json), bytes(&text));
    assert_eq!(through(&bytes(&text), &v1::SEND_REQUEST, |json| json.replace("YWJj", "eHl6")), bytes(&[]));
}

#[test]
fn a_list_keeps_the_ids_of_a_task_that_does_not_fit() {
    let large = [sized(1, "b"), sized(2, "c"), sized(5, sized(1, "m".repeat(50_000)))].concat();
    let list = |middle| json!({"tasks": [{"id": "a"}, middle, {"id": "d"}], "nextPageToken": "next"});
    let bytes = [sized(1, sized(1, "a")), sized(1, large), sized(1, sized(1, "d")), sized(2, "next")].concat();
    for piece in [1, 7, 100_000] {
        let (mut trimmer, mut kept) = (ListTrimmer::new(1000), Vec::new());
        bytes.chunks(piece).for_each(|bytes| trimmer.push(bytes, &mut kept));
        let want = list(json!({"a2a-guard-trimmed": true, "id": "b", "contextId": "c"}));
        assert_eq!(decoded(&kept, &v1::TASK_LIST), Ok(want), "in pieces of {piece}");
    }
}
