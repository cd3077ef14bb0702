//! A message that the guard can read gives valid JSON, and what it writes for that JSON reads the same.

#![no_main]

use a2a_guard::a2a::grpc::{ListTrimmer, V1_METHODS, V03_METHODS, from_json, to_json};
use a2a_guard::a2a::json::Document;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [choice, bytes @ ..] = data else { return };
    let (mut trimmer, mut kept) = (ListTrimmer::new(16), Vec::new());
    bytes.chunks(usize::from(*choice).max(1)).for_each(|piece| trimmer.push(piece, &mut kept));

    let messages = V1_METHODS.iter().chain(&V03_METHODS).flat_map(|method| [method.request, method.response]);
    let message = messages.cycle().nth(usize::from(*choice)).unwrap();
    let mut json = Vec::new();
    if to_json(bytes, message, &mut json).is_err() {
        return;
    }
    let document = Document::parse(&json, 256).unwrap();
    assert!(!document.repeats_a_key());
    let (mut written, mut again, mut rewritten) = (Vec::new(), Vec::new(), Vec::new());
    from_json(document.root(), message, &mut written).unwrap();
    to_json(&written, message, &mut again).unwrap();
    // An unknown field's name holds its place, which moves when a list's items are put together.
    assert!(json == again || json.contains(&b'#'));
    from_json(Document::parse(&again, 256).unwrap().root(), message, &mut rewritten).unwrap();
    assert_eq!(written, rewritten);
});
