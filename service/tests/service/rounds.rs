//! Multi round-trip requests.

use std::{
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use mcp_edge_service::{
    CacheHints, Call, McpService, Prompt, Resource, Result, Server, Tool,
    layers::{Peer, Principal},
};
use serde_json::{Value, json};

use crate::support::{
    Answer, Rpc, Text, api_key, call, legacy, legacy_call, modern, server, serving,
};

const KEY: [u8; 32] = [7; 32];

async fn interview(call: Call) -> Result<String> {
    call.remember(
        "note",
        call.recall("note")
            .map_or("a private note", |_| "a recalled note"),
    );
    let Text { text: first } = call.elicit("first", "First?")?.ok_or("Declined.")?;
    let Text { text: second } = call.elicit("second", "Second?")?.ok_or("Declined.")?;
    Ok(format!(
        "{first}, {second}, {}",
        call.recall("note").unwrap()
    ))
}

fn instance(server: Server) -> McpService {
    let resource = Resource::new("test://interview", "interview", interview);
    server
        .tool(Tool::new("interview", "", interview))
        .tool(Tool::new("other", "", interview))
        .prompt(Prompt::new("interview", "", interview))
        .resource(resource.cache(CacheHints::public(Duration::from_secs(60))))
        .build()
        .unwrap()
}

fn able(rpc: Rpc) -> Rpc {
    rpc.capabilities(json!({"elicitation": {}}))
}

fn start() -> Rpc {
    able(call("interview", json!({})))
}

/// `rpc` again, with the state of `asked` and an answer to the question `key`.
fn retry(rpc: &Rpc, asked: &Answer, key: &str) -> Rpc {
    let responses = json!({key: {"action": "accept", "content": {"text": key}}});
    rpc.clone()
        .param("requestState", asked.result()["requestState"].clone())
        .param("inputResponses", responses)
}

fn questions(answer: &Answer) -> Vec<&str> {
    assert_eq!(answer.result()["resultType"], "input_required");
    answer.result()["inputRequests"]
        .as_object()
        .unwrap()
        .keys()
        .map(String::as_str)
        .collect()
}

#[tokio::test]
async fn instances_with_one_key_take_turns_with_a_call() {
    let [one, two] = [(); 2].map(|()| instance(server().state_key(KEY)));
    let asked = start().send(&one).await;
    assert_eq!(questions(&asked), ["first"]);
    let asked = retry(&start(), &asked, "first").send(&two).await;
    assert_eq!(questions(&asked), ["second"]);
    assert_eq!(
        retry(&start(), &asked, "second").send(&one).await.text(),
        r#"first, second, "a recalled note""#
    );
}

#[tokio::test]
async fn without_a_configured_key_another_instance_refuses_the_state() {
    let asked = start().send(&instance(server())).await;
    retry(&start(), &asked, "first")
        .send(&instance(server()))
        .await
        .assert_error(200, -32602, "requestState");
    assert!(
        server()
            .state_key("short")
            .build()
            .unwrap_err()
            .to_string()
            .contains("32")
    );
}

#[tokio::test]
async fn the_state_can_be_neither_read_nor_changed() {
    let service = instance(server());
    let asked = start().send(&service).await;
    let mut sealed = BASE64_URL_SAFE_NO_PAD
        .decode(asked.result()["requestState"].as_str().unwrap())
        .unwrap();
    assert!(!String::from_utf8_lossy(&sealed).contains("private"));
    sealed[30] ^= 1;
    for state in [
        json!(BASE64_URL_SAFE_NO_PAD.encode(sealed)),
        json!(""),
        json!("!"),
        json!(1),
    ] {
        start()
            .param("requestState", state)
            .send(&service)
            .await
            .assert_error(200, -32602, "was changed");
    }
}

#[tokio::test]
async fn the_state_expires() {
    let service = instance(server().state_lifetime(Duration::ZERO));
    let asked = start().send(&service).await;
    retry(&start(), &asked, "first")
        .send(&service)
        .await
        .assert_error(200, -32602, "expired");
}

#[tokio::test]
async fn the_state_is_bound_to_the_call_and_the_caller() {
    let service = instance(server());
    let with_key = |org_id| start().header("authorization", &api_key(org_id));
    let pairs = [
        (start(), able(call("other", json!({})))),
        (start(), able(call("interview", json!({"more": 1})))),
        (
            start(),
            able(modern("prompts/get", json!({"name": "interview"}))),
        ),
        (with_key("acme"), with_key("evil")),
        (with_key("acme"), start()),
        (
            start().extension(Principal::new("ada")),
            start().extension(Principal::new("eve")),
        ),
        (
            start().extension(Principal::new("temp").with_generation("1")),
            start().extension(Principal::new("temp").with_generation("2")),
        ),
    ];
    for (original, other) in pairs {
        let asked = original.send(&service).await;
        retry(&other, &asked, "first")
            .send(&service)
            .await
            .assert_error(200, -32602, "another call");
        assert_eq!(
            questions(&retry(&original, &asked, "first").send(&service).await),
            ["second"]
        );
    }
}

#[tokio::test]
async fn the_state_outlives_a_new_address_and_a_principals_new_token() {
    let service = instance(server());
    let from = |address: &str| start().extension(Peer(address.parse().unwrap()));
    let with_token = |token| {
        start()
            .extension(Principal::new("ada"))
            .header("authorization", token)
    };
    for (before, after) in [
        (from("192.0.2.1:1"), from("198.51.100.1:2")),
        (with_token("Bearer old"), with_token("Bearer new")),
    ] {
        let asked = before.send(&service).await;
        assert_eq!(
            questions(&retry(&after, &asked, "first").send(&service).await),
            ["second"]
        );
    }
}

#[tokio::test]
async fn an_answer_that_does_not_fit_is_asked_for_again_and_a_refusal_reaches_the_handler() {
    let service = instance(server());
    let answering = |answer: Value| start().param("inputResponses", json!({"first": answer}));
    let unfit = answering(json!({"action": "accept", "content": {"text": 1}}))
        .send(&service)
        .await;
    assert_eq!(questions(&unfit), ["first"]);
    answering(json!({"action": "decline"}))
        .send(&service)
        .await
        .assert_failure("Declined.");
    start()
        .param("inputResponses", 1)
        .send(&service)
        .await
        .assert_error(200, -32602, "inputResponses");
}

#[tokio::test]
async fn a_question_is_asked_through_any_wrapping_error() {
    async fn with_anyhow(call: Call) -> anyhow::Result<String> {
        let answer = anyhow::Context::context(call.elicit("first", "First?"), "cannot ask")?;
        Ok(answer.map(|Text { text }| text).unwrap_or_default())
    }
    async fn as_text(call: Call) -> Result<String, String> {
        let answer = call
            .elicit("first", "First?")
            .map_err(|error| format!("failed: {error}"))?;
        Ok(answer.map(|Text { text }| text).unwrap_or_default())
    }
    let service = server()
        .tool(Tool::new("a", "", with_anyhow))
        .tool(Tool::new("b", "", as_text))
        .build()
        .unwrap();
    for rpc in ["a", "b"].map(|name| able(call(name, json!({})))) {
        let asked = rpc.send(&service).await;
        assert_eq!(questions(&asked), ["first"]);
        assert_eq!(
            retry(&rpc, &asked, "first").send(&service).await.text(),
            "first"
        );
    }
    call("a", json!({}))
        .send(&service)
        .await
        .assert_error(400, -32021, "elicitation");
}

#[tokio::test]
async fn an_answer_counts_only_for_the_question_that_was_asked() {
    static NOTES: AtomicU32 = AtomicU32::new(1);
    let service = serving(Tool::new(
        "purge",
        "",
        async |call: Call| -> Result<String> {
            let count = NOTES.load(Relaxed);
            let Text { .. } = call
                .elicit("first", &format!("Delete {count}?"))?
                .ok_or("Declined.")?;
            let Text { .. } = call.elicit("second", "Really?")?.ok_or("Declined.")?;
            Ok(format!("Deleted {count}."))
        },
    ));
    let rpc = able(call("purge", json!({})));
    let asked = rpc.send(&service).await;
    NOTES.store(50, Relaxed);
    let asked = retry(&rpc, &asked, "first").send(&service).await;
    assert_eq!(
        asked.result()["inputRequests"]["first"]["params"]["message"],
        "Delete 50?"
    );

    // An answer to a question that has not been put yet counts for nothing.
    let yes = json!({"action": "accept", "content": {"text": "yes"}});
    let asked =
        retry(&rpc, &asked, "first").param("inputResponses", json!({"first": yes, "second": yes}));
    let asked = asked.send(&service).await;
    assert_eq!(questions(&asked), ["second"]);
    assert_eq!(
        retry(&rpc, &asked, "second").send(&service).await.text(),
        "Deleted 50."
    );

    // Nor does one from an earlier round, once its question has changed.
    NOTES.store(60, Relaxed);
    assert_eq!(
        questions(&retry(&rpc, &asked, "second").send(&service).await),
        ["first"]
    );
}

#[tokio::test]
async fn a_question_has_no_cache_hints_and_what_depends_on_its_answer_is_private() {
    let (service, read) = (
        instance(server()),
        able(modern("resources/read", json!({"uri": "test://interview"}))),
    );
    let asked = read.send(&service).await;
    assert_eq!(
        (
            asked.result().get("ttlMs"),
            asked.result().get("cacheScope")
        ),
        (None, None)
    );
    let asked = retry(&read, &asked, "first").send(&service).await;
    let answer = retry(&read, &asked, "second").send(&service).await;
    assert_eq!(
        (&answer.result()["cacheScope"], &answer.result()["ttlMs"]),
        (&json!("private"), &json!(0))
    );
}

#[tokio::test]
async fn questions_of_each_kind_go_out_together() {
    let service = serving(Tool::new("ask", "", async |call: Call| -> Result<String> {
        let opened = call.elicit_url("url", "Sign in.", "https://example.com/");
        let sampled = call.sample("model", json!({"messages": [], "maxTokens": 1}));
        let roots = call.roots("roots");
        Ok(format!(
            "{} {} {}",
            opened?, sampled?["text"], roots?[0].uri
        ))
    }));
    let rpc = call("ask", json!({}))
        .capabilities(json!({"elicitation": {"url": {}}, "sampling": {}, "roots": {}}));
    let asked = rpc.send(&service).await;
    let methods =
        ["url", "model", "roots"].map(|key| asked.result()["inputRequests"][key]["method"].clone());
    assert_eq!(
        methods,
        ["elicitation/create", "sampling/createMessage", "roots/list"]
    );

    let responses = json!({
        "url": {"action": "accept"},
        "model": {"role": "assistant", "model": "m", "content": {"type": "text", "text": "hi"}},
        "roots": {"roots": [{"uri": "file:///src"}]},
    });
    assert_eq!(
        rpc.param("inputResponses", responses)
            .send(&service)
            .await
            .text(),
        r#"true "hi" file:///src"#
    );
}

#[tokio::test]
async fn a_form_has_the_flat_shape_that_clients_accept() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Confirm {}
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Details {
        #[serde(default, rename = "note")]
        _note: Option<String>,
    }
    let service = serving(Tool::new("ask", "", async |call: Call| {
        call.elicit::<Confirm>("empty", "Sure?")
            .and(call.elicit::<Details>("optional", "More?"))
            .map(drop)
    }));
    let asked = able(call("ask", json!({}))).send(&service).await;
    let form = |key: &str| &asked.result()["inputRequests"][key]["params"]["requestedSchema"];
    assert_eq!(*form("empty"), json!({"type": "object", "properties": {}}));
    assert_eq!(
        *form("optional"),
        json!({"type": "object", "properties": {"note": {"type": "string"}}})
    );
}

#[tokio::test]
async fn an_enum_with_documented_variants_is_a_titled_choice() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    enum Size {
        Plain,
        /// Extra large
        Xl,
    }
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Sizes {
        _one: Size,
        _maybe: Option<Size>,
        _many: Vec<Size>,
    }
    let service = serving(Tool::new("ask", "", async |call: Call| {
        call.elicit::<Sizes>("sizes", "Which?").map(drop)
    }));
    let asked = able(call("ask", json!({}))).send(&service).await;
    let choices =
        json!([{"const": "Plain", "title": "Plain"}, {"const": "Xl", "title": "Extra large"}]);
    let single = json!({"type": "string", "oneOf": choices});
    assert_eq!(
        asked.result()["inputRequests"]["sizes"]["params"]["requestedSchema"]["properties"],
        json!({"_one": single, "_maybe": single, "_many": {"type": "array", "items": {"anyOf": choices}}})
    );
}

#[tokio::test]
async fn a_missing_capability_is_named() {
    let cases = [
        (json!({}), json!({"elicitation": {}})),
        (
            json!({"elicitation": {"url": {}}}),
            json!({"elicitation": {"form": {}}}),
        ),
    ];
    for (declared, required) in cases {
        let answer = start()
            .capabilities(declared)
            .send(&instance(server()))
            .await;
        answer.assert_error(400, -32021, "elicitation");
        assert_eq!(
            answer.response["error"]["data"]["requiredCapabilities"],
            required
        );
    }
}

#[tokio::test]
async fn a_legacy_client_is_told_why_it_cannot_be_asked() {
    let service = instance(server());
    legacy_call("interview", json!({}))
        .send(&service)
        .await
        .assert_failure("2026-07-28");
    let get = legacy("2025-11-25", "prompts/get", json!({"name": "interview"}));
    get.send(&service)
        .await
        .assert_error(200, -32603, "2026-07-28");
}

#[tokio::test]
async fn asking_again_in_one_round_does_not_reuse_the_answer_to_another_question() {
    static NOTES: AtomicU32 = AtomicU32::new(1);
    let service = serving(Tool::new("purge", "", async |call: Call| -> Result<&str> {
        let ask = || call.elicit::<Text>("first", &format!("Delete {}?", NOTES.load(Relaxed)));
        ask().or_else(|_| ask())?;
        Ok("Deleted.")
    }));
    let rpc = able(call("purge", json!({})));
    let asked = rpc.send(&service).await;
    NOTES.store(50, Relaxed);
    assert_eq!(
        questions(&retry(&rpc, &asked, "first").send(&service).await),
        ["first"]
    );
}

#[tokio::test]
async fn two_questions_may_share_a_key() {
    let service = serving(Tool::new("purge", "", async |call: Call| -> Result<&str> {
        for note in ["a", "b"] {
            call.elicit::<Text>("first", &format!("Delete {note}?"))?;
        }
        Ok("Deleted.")
    }));
    let rpc = able(call("purge", json!({})));
    let asked = retry(&rpc, &rpc.send(&service).await, "first")
        .send(&service)
        .await;
    assert_eq!(
        retry(&rpc, &asked, "first").send(&service).await.text(),
        "Deleted."
    );
}
