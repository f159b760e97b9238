//! Several instances with one store.

use futures_util::future::join_all;
use mcp_edge_e2e::{Edge, Process, free_port};
use tempfile::TempDir;
use tokio::process::Command;

use crate::calls::{echo, is_admitted};

async fn store(port: u16, directory: &TempDir) -> Process {
    let has_valkey = Command::new("valkey-server")
        .arg("--version")
        .output()
        .await
        .is_ok();
    let mut command = Command::new(if has_valkey {
        "valkey-server"
    } else {
        "redis-server"
    });
    command
        .args([
            "--bind",
            "127.0.0.1",
            "--port",
            &port.to_string(),
            "--save",
            "",
        ])
        .current_dir(directory);
    let process = Process::spawn(&mut command);
    process.wait_for_line("Ready to accept connections").await;
    process
}

/// How many of twelve calls to each instance, all at once from one address, are admitted.
async fn admitted(edges: &[Edge], host: u8) -> usize {
    let request = echo().from_host(host);
    let calls = edges
        .iter()
        .cycle()
        .take(12 * edges.len())
        .map(|edge| is_admitted(&request, edge));
    join_all(calls)
        .await
        .into_iter()
        .filter(|&is_admitted| is_admitted)
        .count()
}

#[tokio::test]
async fn they_share_one_quota_and_outlast_the_store() {
    let (port, directory) = (free_port(), TempDir::new().unwrap());
    let mut first_store = store(port, &directory).await;
    let url = format!("redis://127.0.0.1:{port}");
    // A busy machine must not pass for a slow store.
    let config = "rate_limit = { default = '10/h', shared_timeout = '30s' }";
    let start = || {
        Edge::builder()
            .config(config)
            .args(&["--shared-limits", &url])
            .start()
    };
    let edges = [start().await, start().await];
    assert_eq!(admitted(&edges, 1).await, 10);

    first_store.signal(rustix::process::Signal::KILL);
    first_store.exit().await;
    assert_eq!(admitted(&edges, 2).await, 20);

    let _second_store = store(port, &directory).await;
    for edge in &edges {
        edge.process.wait_for_line("shared again").await;
        assert_eq!(edge.process.output().matches("limits alone").count(), 1);
    }
    assert_eq!(admitted(&edges, 3).await, 10);
}
