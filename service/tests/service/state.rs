//! What handlers share, in each signature that asks for it.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use mcp_edge_service::{Call, Prompt, Resource, State, Tool, testing::Client};
use serde_json::json;

use crate::support::server;

#[derive(Default)]
struct Tally(AtomicUsize);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct By {
    by: usize,
}

impl Tally {
    async fn read(&self) -> String {
        self.0.load(Relaxed).to_string()
    }

    async fn add(&self, By { by }: By) -> String {
        tokio::task::yield_now().await;
        (self.0.fetch_add(by, Relaxed) + by).to_string()
    }

    async fn report(&self, call: Call) -> String {
        call.progress(self.0.load(Relaxed), 10_usize, None).await;
        self.read().await
    }

    async fn add_and_report(&self, by: By, call: Call) -> String {
        self.add(by).await;
        self.report(call).await
    }
}

#[tokio::test]
async fn methods_and_functions_share_one_state() {
    let tally = Arc::new(Tally::default());
    let service = server()
        .tool(Tool::new("a", "", Tally::read))
        .tool(Tool::new("b", "", Tally::add))
        .tool(Tool::new("c", "", Tally::report))
        .tool(Tool::new("d", "", Tally::add_and_report))
        .tool(Tool::new("e", "", async |tally: State<Tally>| {
            tally.read().await
        }))
        .tool(Tool::new(
            "f",
            "",
            async |State(tally): State<Tally>, by: By| tally.add(by).await,
        ))
        .tool(Tool::new(
            "g",
            "",
            async |tally: State<Arc<Tally>>, call: Call| tally.report(call).await,
        ))
        .tool(Tool::new("h", "", async |tally: State<Tally>, by, call| {
            tally.add_and_report(by, call).await
        }))
        .tool(Tool::new("i", "", async |call: Call| {
            call.state::<Tally>().unwrap().read().await
        }))
        .prompt(Prompt::new("tally", "", Tally::read))
        .resource(Resource::new("tally://now", "tally", Tally::read))
        .state(Arc::clone(&tally))
        .build()
        .unwrap();

    let (mut client, mut totals) = (Client::new(&service), String::new());
    for tool in client.tools().await.unwrap() {
        totals += client.call(&tool, json!({"by": 1})).await.unwrap().text();
    }
    assert_eq!((&*totals, tally.0.load(Relaxed)), ("011223344", 4));
    assert_eq!(client.read("tally://now").await.unwrap().text(), "4");
    assert_eq!(
        client
            .request("prompts/get", json!({"name": "tally"}))
            .await
            .unwrap()
            .text(),
        "4"
    );
    let progress = client.call("c", json!({})).await.unwrap().progress;
    assert_eq!(
        (&progress[0]["progress"], &progress[0]["total"]),
        (&json!(4.0), &json!(10.0))
    );
}

#[test]
fn a_missing_state_is_named_when_its_handler_is_added() {
    let error = server()
        .state(0_u8)
        .tool(Tool::new("read", "", Tally::read))
        .build()
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("\"read\"") && error.contains("Tally"),
        "{error}"
    );

    let mut running = server();
    let live = running.live();
    let _service = running.build().unwrap();
    assert!(
        live.add_prompt(Prompt::new("read", "", Tally::read))
            .unwrap_err()
            .to_string()
            .contains("Server::state")
    );
}
