//! Through us, a real server does for the official client all that it does directly.

use mcp_edge_e2e::{Edge, Process, example, node, python};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use super::support::official::{packaged, serve};

const MODES: [&str; 3] = ["legacy", "auto", "pinned"];

/// For each mode, the `tools` that are listed and the features that work.
async fn try_out(target: &str, plan: &Value) -> Value {
    let client = Process::spawn(node("upstream/parity.ts").arg(target).arg(plan.to_string()));
    client.wait_for_line(r#"{"legacy""#).await.parse().unwrap()
}

fn words(command: &Command) -> String {
    let command = command.as_std();
    json!(
        [command.get_program()]
            .into_iter()
            .chain(command.get_args())
            .map(|word| word.to_str())
            .collect::<Vec<_>>()
    )
    .to_string()
}

/// Through us, the legacy and the pinned mode must also have the `expected` features.
async fn compare(direct: &str, edge: &Edge, plan: &Value, expected: [&str; 2]) {
    let (directly, through_us) = (try_out(direct, plan).await, try_out(&edge.url, plan).await);
    for (mode, kind) in MODES
        .into_iter()
        .flat_map(|mode| [(mode, "tools"), (mode, "works")])
    {
        let ours = through_us[mode][kind].as_array().unwrap();
        let lost: Vec<_> = directly[mode][kind]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| !ours.contains(it))
            .collect();
        assert!(
            lost.is_empty(),
            "{mode} loses {lost:?}\n{directly}\n{through_us}"
        );
    }
    for (mode, expected) in ["legacy", "pinned"].into_iter().zip(expected) {
        assert_eq!(
            through_us[mode]["works"],
            json!(expected.split(' ').collect::<Vec<_>>()),
            "{mode}\n{directly}"
        );
    }
}

async fn over_stdio(server: Command, plan: &Value, expected: [&str; 2]) {
    let direct = words(&server);
    let edge = Edge::builder()
        .config("upstream.roots = true")
        .env("FASTMCP_CHECK_FOR_UPDATES", "off")
        .child(server);
    compare(&direct, &edge.start().await, plan, expected).await;
}

async fn over_http(server: &mut Command, plan: &Value, expected: [&str; 2]) {
    let (_server, url) = serve(server.env("FASTMCP_CHECK_FOR_UPDATES", "off")).await;
    compare(
        &url,
        &Edge::start(&["--upstream", &url]).await,
        plan,
        expected,
    )
    .await;
}

fn everything() -> Value {
    let toggle = |expect| json!({"name": "toggle-simulated-logging", "expect": expect});
    json!({
        "elicitation": {"name": "trigger-elicitation-request", "expect": "Ada"},
        "sampling": {"name": "trigger-sampling-request", "arguments": {"prompt": "hi"}, "expect": "sampled by the client"},
        "roots": {"name": "get-roots-list", "expect": "from-the-client"},
        "logs": toggle("Started"),
        "progress": {"name": "trigger-long-running-operation", "arguments": {"duration": 0.3, "steps": 3}},
        "uri": "demo://resource/dynamic/text/1",
        "updates": {"name": "toggle-subscriber-updates", "expect": "Started"},
        "state": [{"name": "toggle-subscriber-updates", "expect": "Stopped"}, toggle("Stopped")],
    })
}

const OF_EVERYTHING: [&str; 2] = ["elicitation sampling roots logs progress updates state"; 2];

#[tokio::test]
async fn everything_over_stdio() {
    over_stdio(packaged("server-everything"), &everything(), OF_EVERYTHING).await;
}

#[tokio::test]
async fn everything_over_http() {
    over_http(
        &mut node("upstream/everything-http.ts"),
        &everything(),
        OF_EVERYTHING,
    )
    .await;
}

#[tokio::test]
async fn a_tool_that_needs_a_task_works_for_a_modern_client() {
    let edge = Edge::builder()
        .child(packaged("server-everything"))
        .start()
        .await;
    let call = mcp_edge_e2e::Request::call("simulate-research-query", json!({"topic": "tides"}));
    assert!(
        call.send(&edge.url)
            .await
            .tool_text()
            .contains("Research Report: tides")
    );
}

#[tokio::test]
async fn the_filesystem_server_takes_a_clients_roots_only_if_that_is_configured() {
    let (given, other) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let other = other.path().canonicalize().unwrap();
    let plan = json!({"root": format!("file://{}", other.display()), "roots": {"name": "list_allowed_directories", "expect": other}});
    let server = || {
        let mut server = packaged("server-filesystem");
        server.arg(given.path());
        server
    };
    over_stdio(server(), &plan, ["roots"; 2]).await;

    let by_default = try_out(&Edge::builder().child(server()).start().await.url, &plan).await;
    for mode in MODES {
        assert!(
            by_default[mode]["works"] == json!([]) && by_default[mode]["tools"] != json!([]),
            "{by_default}"
        );
    }
}

fn fastmcp() -> Value {
    json!({
        "elicitation": {"name": "greet", "expect": "Ada"},
        "logs": {"name": "report"},
        "progress": {"name": "report"},
        "state": [{"name": "remember"}, {"name": "recall", "expect": "kept"}],
        "cancellation": [{"name": "slow"}, {"name": "was_cancelled", "expect": "yes"}],
    })
}

/// FastMCP gives a modern client neither `elicit` nor session state.
const OF_FASTMCP: [&str; 2] = [
    "elicitation logs progress state cancellation",
    "logs progress cancellation",
];

#[tokio::test]
async fn fastmcp_over_stdio() {
    over_stdio(python("upstream/fastmcp_server.py"), &fastmcp(), OF_FASTMCP).await;
}

#[tokio::test]
async fn fastmcp_over_http() {
    over_http(
        python("upstream/fastmcp_server.py").arg("http"),
        &fastmcp(),
        OF_FASTMCP,
    )
    .await;
}

fn modern_only() -> Value {
    json!({
        "elicitation": {"name": "greet", "expect": "Hello, Ada"},
        "sampling": {"name": "sample", "expect": "sampled by the client"},
        "roots": {"name": "sample", "expect": "from-the-client"},
        "logs": {"name": "log"},
        "progress": {"name": "locate", "arguments": {"region": "a"}},
        "uri": "test://note",
        "updates": {"name": "change"},
        "listChanges": {"name": "change"},
        "state": [{"name": "swap", "arguments": {"next": "kept"}}, {"name": "swap", "arguments": {"next": ""}, "expect": "kept"}],
        "cancellation": [{"name": "slow"}, {"name": "was_cancelled", "expect": "yes"}],
    })
}

const OF_MODERN_ONLY: [&str; 2] =
    ["elicitation sampling roots logs progress updates listChanges state cancellation"; 2];

#[tokio::test]
async fn a_modern_only_server_over_stdio() {
    over_stdio(
        node("upstream/modern-server.ts"),
        &modern_only(),
        OF_MODERN_ONLY,
    )
    .await;
}

#[tokio::test]
async fn a_modern_only_server_over_http() {
    over_http(
        node("upstream/modern-server.ts").arg("http"),
        &modern_only(),
        OF_MODERN_ONLY,
    )
    .await;
}

#[tokio::test]
async fn our_own_server_with_sessions() {
    let name = |suffix| format!("test_input_required_result_{suffix}");
    let plan = json!({
        "elicitation": {"name": name("elicitation"), "expect": "Hello, Ada"},
        "sampling": {"name": name("sampling"), "expect": "sampled by the client"},
        "roots": {"name": name("list_roots"), "expect": "from-the-client"},
        "logs": {"name": "test_tool_with_logging"},
        "progress": {"name": "test_tool_with_progress"},
    });
    let expected = ["elicitation sampling roots logs progress"; 2];
    over_http(
        example("conformance").args(["127.0.0.1:0", "--sessions"]),
        &plan,
        expected,
    )
    .await;
}
