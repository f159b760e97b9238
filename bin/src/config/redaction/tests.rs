use serde_json::{Value, json};

use super::{TextKind::Diagnostic, stream::StreamRewriter, *};

const SECRET: &str = "sk/live+0123456789\"é😀=";

fn build_redactor(credentials: &[&str]) -> Redactor {
    let mut redactor = Redactor::default();
    credentials
        .iter()
        .for_each(|credential| redactor.add_credential(credential));
    redactor
}

#[test]
fn hides_each_encoding_of_a_credential() {
    let redactor = build_redactor(&[&format!("Bearer {SECRET}")]);
    for encoded in [
        SECRET,
        r#"sk\/live\u002B0123456789\"\u00e9\ud83d\ude00="#,
        "sk%2Flive%2b0123456789%22%C3%A9%F0%9F%98%80%3D",
        "sk%252Flive%252B0123456789%2522%25C3%25A9%25F0%259F%2598%2580%253D",
        &BASE64_STANDARD.encode(SECRET),
    ] {
        let text = format!("é%20\\n Bearer {encoded}, 100% {encoded}");
        let expected = "é%20\\n Bearer <hidden>, 100% <hidden>";
        assert_eq!(redactor.redact_text(&text, TextKind::Result), expected);
        let redacted = redactor
            .redact_json(&json!([text]).to_string(), TextKind::Result)
            .unwrap();
        assert_eq!(
            serde_json::from_str::<Value>(&redacted).unwrap(),
            json!([expected])
        );
    }
}

#[test]
fn hides_both_forms_of_basic_authentication() {
    let encoded = BASE64_STANDARD.encode("ada:lovelace");
    for credential in ["ada:lovelace", &format!("Basic {encoded}")] {
        let text = format!("ada, ada:lovelace, lovelace, Basic {encoded}");
        let redacted = build_redactor(&[credential]).redact_text(&text, Diagnostic);
        assert_eq!(redacted, "ada, <hidden>, <hidden>, Basic <hidden>");
    }
}

#[test]
fn hides_the_first_word_unless_it_is_a_known_scheme() {
    let redactor = build_redactor(&["correct horse", "Token battery"]);
    assert_eq!(
        redactor.redact_text("correct horse, Token battery", Diagnostic),
        "<hidden>, Token <hidden>"
    );
}

#[test]
fn hides_short_credentials_only_in_diagnostics() {
    let redactor = build_redactor(&["fifteen-chars-x", "sixteen-chars-xx", "abc", ""]);
    let text = "fifteen-chars-x sixteen-chars-xx abc abcd";
    assert_eq!(
        redactor.redact_text(text, TextKind::Result),
        "fifteen-chars-x <hidden> abc abcd"
    );
    assert_eq!(
        redactor.redact_text(text, Diagnostic),
        "<hidden> <hidden> <hidden> abcd"
    );
}

#[test]
fn preserves_json_syntax_and_protocol_members() {
    let redactor = build_redactor(&["nabcdef", "text", "12345678", "2"]);
    let message = r#"{"jsonrpc":"2.0","id":"nabcdef","error":{"code":2,"type":"text","text":["\nabcdef","text",12345678,"\ud800nabcdef"]}}"#;
    let expected = r#"{"jsonrpc":"2.0","id":"nabcdef","error":{"code":2,"type":"text","text":["\nabcdef","<hidden>","<hidden>","\ud800<hidden>"]}}"#;
    let output = JsonRewriter::for_message(TextKind::Result, false)
        .rewrite_all(&redactor, message.as_bytes());
    assert_eq!(str::from_utf8(&output).unwrap(), expected);
}

#[test]
fn output_does_not_depend_on_chunk_size() {
    let redactor = build_redactor(&[SECRET]);
    let build_message = |secret: &str, scope: &str| {
        let text = format!("\\\n{secret}\"x").repeat(8000);
        json!({"id": 1, "result": {"a": [{"cacheScope": "public", "text": text}], "cacheScope": scope}}).to_string()
    };
    let message = build_message(SECRET, "public");
    for chunk_size in [1, 7, 4096, 70_001] {
        let mut rewriter = JsonRewriter::for_message(TextKind::Result, true);
        let mut output = Vec::new();
        for chunk in message.as_bytes().chunks(chunk_size) {
            rewriter.push(&redactor, chunk, &mut output);
        }
        assert!(
            output == build_message("<hidden>", "private").as_bytes(),
            "{chunk_size}"
        );
    }
}

#[test]
fn hides_a_short_credential_in_any_member_of_error_data() {
    let redactor = build_redactor(&["short-key"]);
    let build_data = |secret: &str| json!({"id": secret, "type": secret, "invalid": {secret: 1}});
    let build_message =
        |secret| json!({"id": 1, "error": {"data": build_data(secret)}}).to_string();
    assert_eq!(
        redactor.redact_message(&build_message("short-key")),
        Some(build_message("<hidden>"))
    );
    let redacted = redactor.redact_error_data(&build_data("short-key").to_string());
    assert_eq!(redacted, Some(build_data("<hidden>").to_string()));
}

#[test]
fn a_streamed_result_is_a_diagnostic_only_if_is_error_follows() {
    let redactor = build_redactor(&["short-key"]);
    for (is_error, expected) in [(true, "<hidden>"), (false, "short-key")] {
        let build_message = |secret: &str| {
            let padding = "x".repeat(200_000);
            format!(
                r#"{{"result":{{"content":[{{"text":"{padding} {secret} {padding}"}}],"isError":{is_error}}}}}"#
            )
        };
        let mut rewriter = StreamRewriter::new(&redactor, false);
        let mut output = Vec::new();
        for chunk in build_message("short-key").as_bytes().chunks(4096) {
            rewriter.push(&redactor, chunk, &mut output);
        }
        rewriter.finish(&redactor, &mut output);
        assert!(output == build_message(expected).as_bytes(), "{is_error}");
    }
}

#[test]
fn recognizes_credential_names() {
    for name in [
        "Authorization",
        "X-Api-Key",
        "AUTHOR_TOKEN",
        "KEYCLOAK_CLIENT_SECRET",
        "oauth",
    ] {
        assert!(is_credential_name(name), "{name}");
    }
    for name in [
        "GIT_AUTHOR_NAME",
        "KEYCLOAK_URL",
        "TOKENIZERS_PARALLELISM",
        "X-Tenant",
    ] {
        assert!(!is_credential_name(name), "{name}");
    }
}

#[test]
fn a_short_value_in_the_query_of_a_url_is_ordinary_text_in_a_result() {
    let mut redactor = Redactor::default();
    redactor.add_query("code=python");
    assert_eq!(
        redactor.redact_text("/run?code=python", TextKind::Result),
        "/run?code=python"
    );
    assert_eq!(
        redactor.redact_text("/run?code=python", Diagnostic),
        "/run?code=<hidden>"
    );
}

#[test]
fn a_block_after_an_image_keeps_its_protocol_members() {
    let build_message = |text: &str| {
        format!(
            r#"{{"result":{{"content":[{{"data":"AA=="}},{{"type":"text","text":"{text}"}}],"isError":true}}}}"#
        )
    };
    assert_eq!(
        build_redactor(&["text"]).redact_message(&build_message("text")),
        Some(build_message("<hidden>"))
    );
}
