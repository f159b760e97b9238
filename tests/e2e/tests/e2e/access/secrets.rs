//! No secret shows in a log, an error or the printed settings.

use mcp_edge_e2e::{ConfigFile, Edge, Keys, Request, assert_contains_all, binary, free_port, run};
use serde_json::json;

use crate::calls::{echo, whoami};

const SECRET: &str = "hunter2hunter2hunter2hunter2hunter2";

#[track_caller]
fn assert_hidden(text: &str, secret: &str) {
    assert!(!text.contains(secret), "a secret shows in:\n{text}");
}

#[tokio::test]
async fn not_in_the_most_verbose_log_nor_in_a_reply() {
    let keys = Keys::default();
    let key = keys.add("ci", &[]).await;
    let mut upstream = Edge::start(&["--log-level", "trace", "--audit"]).await;
    let config = format!(
        "rate_limit.shared = 'redis://:{SECRET}@127.0.0.1:{}'
         [upstream]
         url = '{}?key={SECRET}'
         session_key = '{SECRET}'
         headers.Authorization = {{ env = 'TOKEN', prefix = 'Bearer ' }}",
        free_port(),
        upstream.url,
    );
    let flags = ["--api-keys", &keys.path, "--log-level", "trace", "--audit"];
    let mut edge = Edge::builder()
        .config(&config)
        .args(&flags)
        .env("TOKEN", SECRET)
        .start()
        .await;

    let signed = |request: Request| request.header("authorization", &key);
    let requests = [
        whoami(&key),
        whoami(&key.replace("ci:", "other:")),
        whoami(&format!("{key}0")),
        whoami(&format!("Bearer {SECRET}")),
        whoami(SECRET),
        signed(Request::call(
            "countdown",
            json!({"steps": 0, "note": SECRET}),
        )),
        signed(Request::post(format!("{{\"{SECRET}"))),
        signed(echo().header("origin", &format!("https://user:{SECRET}@a.example"))),
    ];
    let mut seen = String::new();
    for request in &requests {
        seen += &format!(
            "{:?}",
            request.send(&format!("{}?token={SECRET}", edge.url)).await
        );
    }
    // The caller is told its own URI back, so only the log matters.
    let uri = format!("db://user:{SECRET}@host/table?token={SECRET}");
    signed(Request::modern("resources/read", json!({"uri": uri})))
        .send(&edge.url)
        .await;

    upstream.process.terminate();
    upstream.process.exit().await;
    seen += &format!("{:?}", whoami(&key).send(&edge.url).await);
    edge.process.terminate();
    edge.process.exit().await;
    seen.extend([edge.process.output(), upstream.process.output()]);

    assert_contains_all(&seen, &["key:ci", "db://host/table", "limits alone"]);
    assert_hidden(&seen, SECRET);
    assert_hidden(&seen, key.rsplit(':').next().unwrap());
}

#[tokio::test]
async fn not_in_the_printed_settings() {
    let configs = [
        "upstream = { url = 'http://127.0.0.1:1/mcp?key=$', session_key = '$', headers.X-Key = '$' }",
        "upstream = { command = ['server', '--key', '$'], env.KEY = '$', env.OTHER = { env = 'TOKEN' } }",
        "rate_limit.shared = 'redis://:$@127.0.0.1:1'",
    ];
    for config in configs {
        let shown = run(ConfigFile::new(&config.replace('$', SECRET))
            .show()
            .env("TOKEN", SECRET))
        .await
        .success();
        assert_contains_all(&shown, &["<hidden>"]);
        assert_hidden(&shown, SECRET);
    }
}

#[tokio::test]
async fn not_in_the_error_for_a_bad_setting() {
    let configs = [
        "upstream.headers = 'Authorization: Bearer $'",
        "upstream.command = 'server --key $'",
        "upstream.url = 'http://user:$@127.0.0.1:1/mcp'",
        "upstream = { url = 'http://127.0.0.1:1', headers.X-Key = \"$\\n$\" }",
        "upstream.session_key = '$",
        "rate_limit.shared = 'http://:$@127.0.0.1:1'",
    ];
    for config in configs {
        assert_hidden(
            &run(&mut ConfigFile::new(&config.replace('$', SECRET)).show())
                .await
                .failure(),
            SECRET,
        );
    }
    let url = format!("http://user:{SECRET}@127.0.0.1:1");
    for flag in ["--upstream", "--shared-limits", "--public-url"] {
        assert_hidden(
            &run(binary().args(["config", flag, &url])).await.failure(),
            SECRET,
        );
    }
    assert_hidden(
        &run(binary().arg("--help").env("MCP_EDGE_SHARED_LIMITS", &url))
            .await
            .success(),
        SECRET,
    );
}
