//! The pieces in `wire`: event streams, outlines, raw objects and header values.
#![no_main]

use http::HeaderValue;
use mcp_edge_fuzz::is_json;
use mcp_edge_layers::wire::{
    Event, EventDecoder, JsonIndex, Node, RawObject, decode_header_value, elements,
    encode_header_value, quote, unquote, write_event,
};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [chunk_size, limit, input @ ..] = input else {
        return;
    };
    let limit = usize::from(*limit) * 4;
    assert_eq!(
        events(input.chunks(usize::from(chunk_size % 16) + 1), limit),
        events([input], limit)
    );

    if let Ok(value) = HeaderValue::from_bytes(input)
        && let Some(text) = decode_header_value(&value)
    {
        assert_eq!(decode_header_value(&encode_header_value(&text)), Some(text));
    }

    let Ok(text) = str::from_utf8(input) else {
        return;
    };
    assert_eq!(
        decode_header_value(&encode_header_value(text)).as_deref(),
        Some(text)
    );
    assert_eq!(serde_json::from_str::<String>(&quote(text)).unwrap(), text);
    check_json(text);
});

/// The events of a stream, and whether one was too large.
fn events<'a>(chunks: impl IntoIterator<Item = &'a [u8]>, limit: usize) -> (Vec<Event>, bool) {
    let (mut decoder, mut events) = (EventDecoder::new(limit), Vec::new());
    for mut chunk in chunks {
        while !chunk.is_empty() {
            let Ok(event) = decoder.decode(&mut chunk) else {
                return (events, true);
            };
            events.extend(event);
        }
    }
    (events, false)
}

fn rebuild(node: Node<'_>) -> Value {
    match node.opening() {
        b'{' => node
            .members()
            .map(|(key, value)| (key, rebuild(value)))
            .collect(),
        b'[' => node.elements().map(rebuild).collect(),
        b'"' => node.string().unwrap().into(),
        _ => serde_json::from_str(node.json()).unwrap(),
    }
}

fn check_json(text: &str) {
    let read = |json: &str| serde_json::from_str::<Value>(json).unwrap();
    let (object, elements, string) = (
        RawObject::parse(text),
        elements(text),
        unquote(text.trim_ascii()),
    );
    let outline = JsonIndex::of(text);
    assert!(
        outline.is_none() || is_json(text.as_bytes()),
        "invalid JSON was outlined"
    );
    let Ok(reference) = serde_json::from_str::<Value>(text) else {
        return;
    };
    assert_eq!(
        rebuild(outline.expect("valid JSON has an outline").root()),
        reference
    );
    assert_eq!(string.as_deref(), reference.as_str());
    assert_eq!(
        elements
            .map(|all| all.iter().map(|json| read(json)).collect())
            .as_ref(),
        reference.as_array()
    );

    let mut stream = Vec::new();
    write_event(&mut stream, text.as_bytes());
    assert_eq!(
        serde_json::from_slice::<Value>(&events([&*stream], usize::MAX).0[0].data).unwrap(),
        reference
    );

    assert_eq!(object.is_some(), reference.is_object());
    let (Some(mut object), Value::Object(mut reference)) = (object, reference) else {
        return;
    };
    assert!(
        reference
            .iter()
            .all(|(key, value)| object.get(key).map(read).as_ref() == Some(value))
    );
    assert_eq!(
        object.remove("method").as_deref().map(read),
        reference.remove("method")
    );
    object.set("id", "7");
    reference.insert("id".into(), 7.into());
    assert_eq!(read(&object.to_json()), Value::Object(reference));
}
