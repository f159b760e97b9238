use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::*;

/// Rebuilds `node` through its accessors. A folded container is parsed again.
fn rebuild(node: Node<'_>) -> Value {
    let outline = JsonIndex::of_part(node).unwrap();
    let node = outline.root();
    match node.opening() {
        b'{' => {
            assert_eq!(node.count(), node.members().count());
            assert!(
                node.members()
                    .all(|(key, value)| node.get(&key).map(Node::json) == Some(value.json()))
            );
            let object: serde_json::Map<_, _> = node
                .members()
                .map(|(key, value)| (key.into(), rebuild(value)))
                .collect();
            assert_eq!(node.count(), object.len());
            object.into()
        }
        b'[' => {
            assert_eq!(node.count(), node.elements().count());
            node.elements().map(rebuild).collect()
        }
        b'"' => node.string().unwrap().into(),
        _ => serde_json::from_str(node.json()).unwrap(),
    }
}

/// JSON text with white space, escapes and repeated keys.
fn json() -> impl Strategy<Value = String> {
    let strings = || {
        select(
            &[
                r#""""#,
                r#""a""#,
                r#""\u0061""#,
                r#""ab""#,
                r#""é""#,
                r#""\"]""#,
                r#""\\""#,
            ][..],
        )
    };
    let scalars = prop_oneof![
        strings(),
        select(&["0", "-1.5e3", "true", "false", "null"][..])
    ];
    let space = || select(&["", "", " ", "\r\n\t"][..]);
    scalars
        .prop_map(String::from)
        .prop_recursive(4, 48, 6, move |value| {
            let value = (space(), value, space())
                .prop_map(|(before, value, after)| format!("{before}{value}{after}"));
            let member = (space(), strings(), space(), value.clone());
            let member = member
                .prop_map(|(before, key, after, value)| format!("{before}{key}{after}:{value}"));
            prop_oneof![
                (vec(value, 0..6), space())
                    .prop_map(|(all, space)| format!("[{}{space}]", all.join(","))),
                (vec(member, 0..6), space())
                    .prop_map(|(all, space)| format!("{{{}{space}}}", all.join(","))),
            ]
        })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(1024) })]

    #[test]
    fn it_reads_as_serde_json_does(text in json()) {
        assert_eq!(rebuild(JsonIndex::of(&text).unwrap().root()), serde_json::from_str::<Value>(&text).unwrap());
    }

    #[test]
    fn folding_bounds_the_token_count_and_loses_nothing(text in json(), limits in vec(0..24_usize, 8)) {
        let tokens = read(&text, |depth, _| limits[depth]).ok().unwrap();
        assert!(tokens.len() <= limits[0].max(1));
        assert_eq!(rebuild(Node::at(&text, &tokens, 0)), serde_json::from_str::<Value>(&text).unwrap());
    }

    #[test]
    fn it_refuses_what_serde_json_does(
        text in json(),
        at in 0..64_usize,
        stray in select(&["", ",", ":", "\"", "[", "]", "{", "}", "0", "\\", "\n", "\0"][..]),
        cut in 0..2_usize,
    ) {
        let (before, after) = text.split_at(text.floor_char_boundary(at % text.len()));
        let text = [before, stray, &after[after.ceil_char_boundary(cut)..]].concat();
        assert_eq!(JsonIndex::of(&text).is_some(), serde_json::from_str::<IgnoredAny>(&text).is_ok(), "{text}");
    }
}

#[test]
fn nesting_is_limited() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(JsonIndex::of(&nested(MAX_DEPTH)).is_some());
    assert!(JsonIndex::of(&nested(MAX_DEPTH + 1)).is_none());
    assert!(JsonIndex::of(&format!("{{{}:1}}", nested(1_000_000))).is_none());
}

#[test]
fn a_lone_surrogate_decodes_only_lossily() {
    let outline = JsonIndex::of(r#""a\ud800b""#).unwrap();
    assert_eq!(
        (
            outline.root().string().as_deref(),
            outline.root().exact_string()
        ),
        (Some("a\u{fffd}b"), None)
    );
}

#[test]
fn lone_surrogates_in_keys_and_huge_numbers_are_not_portable() {
    let is_portable = |json: &str| JsonIndex::of(json).unwrap().root().is_portable();
    assert!(is_portable(
        r#"{"\ud83d\ude00":[1e308,-1E-400,"\ud800",true]}"#
    ));
    for json in [
        r#"[{"\ud800":1,"\ufffd":1}]"#,
        r#"{"a":-1E400,"a":1}"#,
        &"9".repeat(309),
    ] {
        assert!(!is_portable(json), "{json}");
    }
}

#[test]
fn debug_shows_no_text() {
    let outline = JsonIndex::of(r#"{"hunter2":["hunter2"]}"#).unwrap();
    let root = outline.root();
    assert!(!format!("{outline:?} {root:?} {:?}", root.members()).contains("hunter2"));
}
