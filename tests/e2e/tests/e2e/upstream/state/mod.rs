//! A stateful server that elicits, `tests/python/upstream/stateful.py`: what each client sees of it.

mod attribution;
mod client;
mod connections;
mod randomized;
mod resets;

use mcp_edge_e2e::{Edge, Process, python};
use serde_json::json;

use super::support::{Keys, official::serve};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Backend {
    Stdio,
    Http,
    MergedStdio,
    MergedHttp,
}

struct Gateway {
    edge: Edge,
    keys: Keys,
    /// What stands before a tool's own name.
    prefix: &'static str,
    /// The config, up to the further settings of the server's table.
    base_config: String,
    http_server: Option<Process>,
}

impl Backend {
    const ALL: [Self; 4] = [Self::Stdio, Self::Http, Self::MergedStdio, Self::MergedHttp];
    /// Those on which a legacy client's requests are not forwarded in a session of its own.
    const POOLED: [Self; 3] = [Self::Stdio, Self::MergedStdio, Self::MergedHttp];

    /// Starts the server behind a gateway that takes both keys and anonymous callers. `settings` are for its table.
    async fn start(self, settings: &str) -> Gateway {
        let mut command = python("upstream/stateful.py");
        let mut server = None;
        let target = if matches!(self, Self::Http | Self::MergedHttp) {
            let (process, url) = serve(command.arg("--http")).await;
            server = Some(process);
            format!("url = '{url}'")
        } else {
            let command = command.as_std();
            let words: Vec<_> = [command.get_program()]
                .into_iter()
                .chain(command.get_args())
                .map(|it| it.to_str())
                .collect();
            format!("command = {}", json!(words))
        };
        let is_merged = matches!(self, Self::MergedStdio | Self::MergedHttp);
        let table = if is_merged { "servers.db" } else { "upstream" };
        let base_config = format!("policy.anonymous_tools = ['*']\n[{table}]\n{target}");
        let keys = Keys::new().await;
        let edge = Edge::builder()
            .args(&["--rate-limit", "off", "--admin-listen", "127.0.0.1:0"])
            .args(&keys.arguments())
            .config(&format!("{base_config}\n{settings}"))
            .start()
            .await;
        Gateway {
            edge,
            keys,
            prefix: if is_merged { "db_" } else { "" },
            base_config,
            http_server: server,
        }
    }
}
