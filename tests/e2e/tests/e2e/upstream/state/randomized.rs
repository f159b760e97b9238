//! Many clients call, cancel and crash the server at random moments.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{
    Backend, Gateway,
    client::{Client, ToolResult},
};
use crate::upstream::support::Era;

const SEED: u64 = 0x6d63_702d_6564_6765;
const STEP_COUNT: usize = 8;

#[derive(Clone, Copy)]
struct Identity {
    era: Era,
    /// `None` for an anonymous client.
    key: Option<&'static str>,
    name: &'static str,
    index: usize,
}

/// What one client has seen of the server's state.
#[derive(Default)]
struct Observer {
    instance: Option<Value>,
    was_notified: bool,
    /// How many progress notifications have been checked.
    progress_count: usize,
    answer_count: usize,
    reset_count: usize,
}

impl Identity {
    fn list_all() -> Vec<Self> {
        let clients = [
            (Era::Legacy, Some("alice"), "app"),
            (Era::Legacy, Some("alice"), "app"),
            (Era::Modern, Some("alice"), "editor"),
            (Era::Modern, Some("alice"), "chat"),
            (Era::Legacy, Some("bob"), "app"),
            (Era::Modern, Some("bob"), "editor"),
            (Era::Modern, Some("bob"), "editor"),
            (Era::Legacy, None, "app"),
            (Era::Modern, None, "editor"),
            (Era::Modern, None, "chat"),
        ];
        clients
            .into_iter()
            .enumerate()
            .map(|(index, (era, key, name))| Self {
                era,
                key,
                name,
                index,
            })
            .collect()
    }

    fn get_label(self) -> String {
        format!("client {}", self.index)
    }

    fn is_indistinguishable_from(self, other: Self) -> bool {
        self.index == other.index
            || ([self.era, other.era] == [Era::Modern; 2]
                && self.key == other.key
                && self.name == other.name)
    }

    fn find_labels(is_included: impl Fn(Self) -> bool) -> Vec<Value> {
        Self::list_all()
            .into_iter()
            .filter(|&other| is_included(other))
            .map(|it| it.get_label().into())
            .collect()
    }

    async fn connect(self, gateway: &Gateway) -> Client {
        let authorization = self.key.map(|key| {
            if key == "alice" {
                &*gateway.keys.alice
            } else {
                &gateway.keys.bob
            }
        });
        gateway
            .connect(self.era, authorization, self.name, &self.get_label())
            .await
    }
}

impl Observer {
    /// Takes the calls that have begun since the last result, and then that `result`.
    fn observe(&mut self, client: &Client, result: Option<&ToolResult>) -> Result<(), String> {
        let instances = client.get_received("notifications/progress", "message");
        let unchecked = &instances[self.progress_count..];
        self.progress_count = instances.len();
        for instance in unchecked {
            if self
                .instance
                .replace(instance.clone())
                .is_some_and(|last| last != *instance)
                && !self.was_notified
            {
                return Err(format!("a call ran on lost state: {result:?}"));
            }
            self.was_notified = false;
        }
        if result.is_some_and(ToolResult::announces_reset) {
            self.was_notified = true;
            self.reset_count += 1;
        }
        Ok(())
    }
}

async fn run_client(
    gateway: &Gateway,
    identity: Identity,
    shares_by_key: bool,
    mut rng: Rng,
) -> Observer {
    let label = identity.get_label();
    let lookalikes = Identity::find_labels(|other| identity.is_indistinguishable_from(other));
    let sharers = Identity::find_labels(|other| {
        identity.is_indistinguishable_from(other)
            || (shares_by_key && identity.key.is_some() && identity.key == other.key)
    });
    let mut clients = vec![identity.connect(gateway).await];
    let mut observer = Observer::default();
    for _ in 0..STEP_COUNT {
        tokio::time::sleep(Duration::from_millis(rng.u64(..400))).await;
        let client = clients.last().unwrap();
        let arguments = json!({"delay": rng.f64() * 0.2, "ask": rng.bool()});
        let result = match rng.u8(..10) {
            0 => Some(client.call("exit", json!({})).await),
            1 => client.start("work", arguments).await.cancel().await,
            _ => Some(client.call("work", arguments).await),
        };
        // Clients that cannot be told apart get one notice between them.
        if let Err(failure) = observer.observe(client, result.as_ref()) {
            assert!(lookalikes.len() > 1, "{label}: {failure}");
        }
        let Some(result) = result else { continue };
        for owner in result.report["owners"].as_array().into_iter().flatten() {
            assert!(sharers.contains(owner), "{label} has the state of {owner}");
        }
        if !result.report["answer"].is_null() {
            assert_eq!(result.report["answer"], label);
            observer.answer_count += 1;
        }
        // A forwarded session is lost as it would be without a gateway.
        if result.status == 404 {
            clients.push(identity.connect(gateway).await);
            observer = Observer {
                answer_count: observer.answer_count,
                ..Observer::default()
            };
        }
    }
    for client in clients {
        for question in client.get_questions() {
            assert_eq!(question, label, "{label} got another's request");
        }
        for log in client.get_logs() {
            assert!(lookalikes.contains(&log), "{label} got the log of {log}");
        }
    }
    observer
}

#[tokio::test]
async fn nothing_crosses_between_clients_and_no_call_runs_on_lost_state_unannounced() {
    let mut rng = Rng::with_seed(
        std::env::var("MCP_EDGE_TEST_SEED").map_or(SEED, |seed| seed.parse().unwrap()),
    );
    for isolation in ["session", "caller"] {
        let runs = Backend::ALL.map(|backend| {
            let mut rng = rng.fork();
            async move {
                let gateway = backend
                    .start(&format!(
                        "isolation = '{isolation}'\nmax_children = 8\nmax_sessions = 8"
                    ))
                    .await;
                let run =
                    |identity| run_client(&gateway, identity, isolation == "caller", rng.fork());
                let observers = join_all(Identity::list_all().into_iter().map(run)).await;
                assert!(
                    observers.iter().any(|it| it.answer_count > 0),
                    "{backend:?}: no question was answered"
                );
                assert!(
                    observers.iter().any(|it| it.reset_count > 0),
                    "{backend:?}: no state was reset"
                );
            }
        });
        join_all(runs).await;
    }
}
