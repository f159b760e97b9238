//! A legacy server's questions, on their way to a client of either era.

use mcp_edge_e2e::{Edge, Reply, Request, wait_until};
use serde_json::{Value, json};

use super::support::{Client, Era, Events, Keys, initialize, mock_stdio_server, tool_json};

fn modern(tool: &str, arguments: Value, retry: Value) -> Request {
    let declared = json!({"io.modelcontextprotocol/clientCapabilities": {"sampling": {}, "elicitation": {"url": {}}}});
    let mut params = json!({"name": tool, "arguments": arguments, "_meta": declared});
    params["_meta"]["progressToken"] = 1.into();
    params
        .as_object_mut()
        .unwrap()
        .extend(retry.as_object().cloned().unwrap_or_default());
    Request::modern("tools/call", params)
}

fn sample(retry: Value) -> Request {
    modern(
        "ask",
        json!({"method": "sampling/createMessage", "params": {"maxTokens": 1}}),
        retry,
    )
}

/// The members of the retry that gives `answer` to each question in `reply`.
fn answering(reply: &Reply, answer: Value) -> Value {
    let result = reply.json()["result"].take();
    assert_eq!(result["resultType"], "input_required", "{reply:?}");
    let answers: serde_json::Map<_, _> = result["inputRequests"]
        .as_object()
        .unwrap()
        .keys()
        .map(|key| (key.clone(), answer.clone()))
        .collect();
    json!({"inputResponses": answers, "requestState": result["requestState"]})
}

async fn seen(edge: &Edge, method: &str) -> usize {
    let state = tool_json(
        &modern("state", json!({}), json!(null))
            .send(&edge.url)
            .await,
    );
    let is_match = |seen: &&Value| seen["method"] == method || seen["params"]["name"] == method;
    state["seen"]
        .as_array()
        .unwrap()
        .iter()
        .filter(is_match)
        .count()
}

#[tokio::test]
async fn a_retry_resumes_the_same_call_once_and_only_for_its_caller() {
    let edge = mock_stdio_server::of_era(Era::Legacy).await;
    let asked = sample(json!(null)).send(&edge.url).await;
    let question = asked.json()["result"]["inputRequests"]
        .as_object()
        .unwrap()
        .values()
        .next()
        .cloned();
    assert_eq!(
        question.unwrap(),
        json!({"method": "sampling/createMessage", "params": {"maxTokens": 1}})
    );

    // A retry with no answer is asked again, under a new state.
    let unanswered = json!({"requestState": asked.json()["result"]["requestState"]});
    let retry = answering(
        &sample(unanswered.clone()).send(&edge.url).await,
        json!({"model": "m"}),
    );
    for wrong in [
        sample(unanswered),
        sample(retry.clone()).from_host(2),
        modern("ask", json!({}), retry.clone()),
    ] {
        assert_eq!(wrong.send(&edge.url).await.json()["error"]["code"], -32602);
    }
    assert_eq!(
        tool_json(&sample(retry.clone()).send(&edge.url).await)["result"],
        json!({"model": "m"})
    );
    assert_eq!(
        sample(retry).send(&edge.url).await.json()["error"]["code"],
        -32602
    );
    assert_eq!(seen(&edge, "ask").await, 1);
}

#[tokio::test]
async fn a_call_that_waits_counts_against_the_limit_and_is_cancelled_in_time() {
    let edge = mock_stdio_server::with(&[])
        .config("[limits]\ncalls = 3\ncall_timeout = '5s'")
        .start()
        .await;
    let as_client =
        |name: &str, request: Request| request.header("authorization", &format!("Bearer {name}"));
    let ask = async |name| {
        answering(
            &as_client(name, sample(json!(null))).send(&edge.url).await,
            json!({}),
        )
    };
    let (retry, _) = (ask("a").await, ask("b").await);
    assert_eq!(sample(json!(null)).send(&edge.url).await.status, 503);
    assert_eq!(
        tool_json(&as_client("a", sample(retry)).send(&edge.url).await)["result"],
        json!({})
    );
    ask("a").await;
    let has_capacity = async || {
        (modern("echo", json!({}), json!(null))
            .send(&edge.url)
            .await
            .status
            == 200)
            .then_some(())
    };
    wait_until("there is room", has_capacity).await;
    for name in ["a", "b"] {
        let state = as_client(name, modern("state", json!({}), json!(null)));
        let is_cancelled = async || {
            state
                .send(&edge.url)
                .await
                .text
                .contains("notifications/cancelled")
                .then_some(())
        };
        wait_until("the call is cancelled", is_cancelled).await;
    }
}

#[tokio::test]
async fn a_question_that_could_reach_someone_else_is_declined() {
    let shared = mock_stdio_server::with(&[])
        .config("upstream.shared = true")
        .start()
        .await;
    assert_eq!(
        tool_json(&sample(json!(null)).send(&shared.url).await)["error"]["code"],
        -32601
    );
}

#[tokio::test]
async fn only_the_session_that_was_asked_can_answer() {
    let keys = Keys::new().await;
    let edge = mock_stdio_server::with(&[])
        .args(&keys.arguments())
        .start()
        .await;
    let (alice, bob) = (
        Client::open(&edge, Some(&keys.alice), initialize()).await,
        Client::open(&edge, Some(&keys.bob), initialize()).await,
    );
    let mut call = Events::open(
        alice.with(Era::Legacy.call("ask", json!({"method": "sampling/createMessage"}))),
        &edge,
    )
    .await;
    let id = call.next().await["id"].take();
    for (client, code) in [(&bob, 1), (&alice, 2)] {
        let refusal = Request::post(
            json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": "No."}}),
        );
        assert_eq!(client.with(refusal).send(&edge.url).await.status, 202);
    }
    let got: Value = call.response().await["result"]["content"][0]["text"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    assert_eq!(got["error"], json!({"code": 2, "message": "No."}));
}

#[tokio::test]
async fn a_question_that_the_server_withdraws_is_withdrawn_from_the_client() {
    let edge = mock_stdio_server::of_era(Era::Legacy).await;
    let client = Client::open(&edge, None, initialize()).await;
    let mut standing = client.listen(&edge).await;
    let write = |message: Value| {
        client.with(Era::Legacy.call(
            "write",
            json!({"to": "stdout", "text": message.to_string()}),
        ))
    };
    let asked = write(json!({"jsonrpc": "2.0", "id": 4, "method": "sampling/createMessage"}))
        .send(&edge.url)
        .await
        .messages();
    write(
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 4}}),
    )
    .send(&edge.url)
    .await;
    assert_eq!(
        standing.next().await["params"],
        json!({"requestId": asked[0]["id"]})
    );
}

#[tokio::test]
async fn an_error_that_names_a_page_becomes_a_url_elicitation() {
    let edge = mock_stdio_server::of_era(Era::Legacy).await;
    let page = json!({"mode": "url", "url": "https://example.com/", "message": "Sign in.", "elicitationId": "1"});
    let error =
        json!({"code": -32042, "message": "Sign in first.", "data": {"elicitations": [page]}});
    let call = |retry| {
        modern(
            "reply",
            json!({"text": format!("\"error\":{error}")}),
            retry,
        )
    };
    for (action, runs) in [("decline", 1), ("accept", 3)] {
        let asked = call(json!(null)).send(&edge.url).await;
        assert!(asked.text.contains("https://example.com/"));
        assert!(
            call(answering(&asked, json!({"action": action})))
                .send(&edge.url)
                .await
                .text
                .contains("Sign in first.")
        );
        assert_eq!(seen(&edge, "reply").await, runs);
    }
}

#[tokio::test]
async fn a_question_that_one_client_leaves_open_blocks_no_other_and_ends_with_the_child() {
    let edge = mock_stdio_server::with(&[])
        .config("[limits]\ncalls = 3")
        .start()
        .await;
    let pid = tool_json(
        &modern("state", json!({}), json!(null))
            .send(&edge.url)
            .await,
    )["pids"][0]
        .take();
    answering(&sample(json!(null)).send(&edge.url).await, json!({}));
    answering(
        &sample(json!(null))
            .header("authorization", "Bearer other")
            .send(&edge.url)
            .await,
        json!({}),
    );

    let has_capacity = async || {
        (modern("echo", json!({}), json!(null))
            .send(&edge.url)
            .await
            .status
            == 200)
            .then_some(())
    };
    assert_eq!(has_capacity().await, None);
    mock_stdio_server::kill(&pid);
    wait_until("there is room", has_capacity).await;
}

#[tokio::test]
async fn a_question_for_a_client_with_no_stream_is_declined() {
    let edge = mock_stdio_server::of_era(Era::Legacy).await;
    let client = Client::open(&edge, None, initialize()).await;
    let call = Era::Legacy
        .call("ask", json!({"method": "sampling/createMessage"}))
        .header("accept", "application/json");
    assert_eq!(
        tool_json(&client.with(call).send(&edge.url).await)["error"]["code"],
        -32601
    );
}

#[tokio::test]
async fn a_modern_client_gives_its_roots_for_each_call_and_others_wait_until_it_ends() {
    let edge = mock_stdio_server::with(&["--wants-roots"])
        .config("upstream.roots = true")
        .start()
        .await;
    let call = |tool, mut params: Value| {
        params["name"] = json!(tool);
        params["_meta"] = json!({"io.modelcontextprotocol/clientCapabilities": {"roots": {}}, "progressToken": 1});
        Request::modern("tools/call", params)
    };
    let with_roots = async |tool, uri: &str| {
        call(
            tool,
            answering(
                &call(tool, json!({})).send(&edge.url).await,
                json!({"roots": [{"uri": uri}]}),
            ),
        )
    };
    with_roots("echo", "file:///a").await.send(&edge.url).await;
    let holding = Events::open(with_roots("hold", "file:///a").await, &edge).await;

    let other = with_roots("state", "file:///b").await;
    let mut other = std::pin::pin!(other.send(&edge.url));
    assert!(
        tokio::time::timeout(std::time::Duration::from_millis(500), &mut other)
            .await
            .is_err()
    );
    drop(holding);
    assert!(other.await.text.contains("roots/list_changed"));
}
