//! However a stream is cut, no byte is lost and the guard reads the events that a client does.

#![no_main]

use a2a_guard::a2a::sse::{Event, Splitter, write_event};
use a2a_guard_fuzz::input::{CUT, spell};

const WORDS: &[&str] = &["data: ", "data:", "data", "event: e", ": ping", "\n", "\r", "\r\n", "\n\n", "é", "{}"];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let chunks: Vec<Vec<u8>> = data.split(|&byte| byte == CUT).map(|chunk| spell(chunk, WORDS)).collect();
    let stream = chunks.concat();
    let (mut splitter, mut blocks) = (Splitter::default(), Vec::new());
    for chunk in &chunks {
        splitter.push(chunk);
        blocks.extend(std::iter::from_fn(|| splitter.next_block()));
    }
    assert_eq!([blocks.concat(), splitter.take_rest().into()].concat(), stream);

    // The guard drops a byte order mark before any event, so it sees more than a client, which drops only the first.
    let Some(stream) = str::from_utf8(&stream).ok().filter(|stream| !stream.contains('\u{feff}')) else { return };
    let events: Vec<Event> = blocks.iter().map(|block| Event::read(str::from_utf8(block).unwrap())).collect();
    let ours: Vec<&str> = events.iter().map(|event| &*event.data).filter(|data| !data.is_empty()).collect();
    assert_eq!(ours, client_reads(stream));

    let mut written = Vec::new();
    events.iter().for_each(|event| write_event(&event.other_lines, &event.data, &mut written));
    assert_eq!(ours, client_reads(str::from_utf8(&written).unwrap()));
});

/// The events' data, by https://html.spec.whatwg.org/multipage/server-sent-events.html#event-stream-interpretation
fn client_reads(stream: &str) -> Vec<String> {
    let stream = stream.replace("\r\n", "\n").replace('\r', "\n");
    let (mut events, mut data) = (Vec::new(), Vec::new());
    for line in stream.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
        match line.split_once(':').unwrap_or((line, "")) {
            _ if line.is_empty() => events.push(std::mem::take(&mut data).join("\n")),
            ("data", value) => data.push(value.strip_prefix(' ').unwrap_or(value)),
            _ => {}
        }
    }
    events.retain(|data| !data.is_empty());
    events
}
