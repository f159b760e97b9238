//! These need `valkey-server` or `redis-server` on the path.

use std::{
    net::{TcpListener, TcpStream},
    process::{Child, Command, Stdio},
    time::Instant,
};

use serde_json::json;
use tokio::time::sleep;
use tower::{Layer, ServiceExt};

use super::*;
use crate::{
    identity::CallerSource,
    rate_limit::RateLimit,
    testing::{inner, modern},
};

struct Server(Child);

impl Server {
    async fn start(port: u16) -> Self {
        let arguments = [
            "--bind",
            "127.0.0.1",
            "--port",
            &port.to_string(),
            "--save",
            "",
            "--requirepass",
            "s3cret",
        ];
        let spawn = |program| {
            Command::new(program)
                .args(arguments)
                .stdout(Stdio::null())
                .spawn()
        };
        let server = Self(
            spawn("valkey-server")
                .or_else(|_| spawn("redis-server"))
                .expect("install Valkey or Redis"),
        );
        wait_until(|| TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

async fn wait_until(holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(10));
        sleep(Duration::from_millis(10)).await;
    }
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

fn url(port: u16) -> String {
    format!("redis://:s3cret@127.0.0.1:{port}")
}

fn instance(port: u16, ceiling: u32) -> RateLimit {
    let store = SharedLimits::new(&url(port))
        .unwrap()
        .timeout(Duration::from_secs(1));
    RateLimit::new(CallerSource::everyone())
        .quota(Quota::per_minute(4))
        .ceiling(Quota::per_minute(ceiling))
        .shared(store)
}

/// How many calls pass when each instance gets ten at once.
async fn admitted(instances: &[RateLimit], name: &str) -> usize {
    let calls = instances.iter().cycle().take(10 * instances.len());
    let calls = calls.map(|limit| {
        limit
            .layer(inner())
            .oneshot(modern("prompts/get", json!({"name": name})))
    });
    futures_util::future::join_all(calls)
        .await
        .iter()
        .flatten()
        .filter(|response| response.status() == 200)
        .count()
}

#[tokio::test]
async fn instances_share_both_budgets_in_keys_that_expire() {
    let port = free_port();
    let _server = Server::start(port).await;
    assert_eq!(
        admitted(&[instance(port, 6), instance(port, 6)], "a").await,
        4
    );
    // The calls that were refused took nothing from the ceiling.
    assert_eq!(
        admitted(&[instance(port, 6), instance(port, 6)], &"b".repeat(1000)).await,
        2
    );

    let mut connection = redis::Client::open(url(port))
        .unwrap()
        .get_connection()
        .unwrap();
    let keys: Vec<String> = redis::cmd("KEYS")
        .arg("mcp-edge:{*")
        .query(&mut connection)
        .unwrap();
    assert_eq!(keys.len(), 3);
    for key in keys {
        let life: i64 = redis::cmd("PTTL").arg(&key).query(&mut connection).unwrap();
        assert!(key.len() < 100 && (1..=60_000).contains(&life));
    }
    // A budget outlasts a change to another quota, and another prefix has others.
    assert_eq!(admitted(&[instance(port, 7)], "a").await, 0);
    let elsewhere = SharedLimits::new(&url(port))
        .unwrap()
        .timeout(Duration::from_secs(5))
        .key_prefix("staging:")
        .unwrap();
    assert_eq!(
        admitted(&[instance(port, 6).shared(elsewhere)], "a").await,
        4
    );
    assert_eq!(
        redis::cmd("KEYS")
            .arg("staging:{*")
            .query::<Vec<String>>(&mut connection)
            .unwrap()
            .len(),
        2
    );
}

#[tokio::test]
async fn instances_limit_alone_without_the_store_and_rejoin() {
    let port = free_port();
    let instances = [instance(port, 100), instance(port, 100)];
    let have_joined = || {
        instances
            .iter()
            .all(|limit| !limit.0.shared.as_ref().unwrap().store.is_down())
    };
    for round in 0..2 {
        assert_eq!(admitted(&instances, &format!("alone {round}")).await, 8);
        let _server = Server::start(port).await;
        wait_until(have_joined).await;
        assert_eq!(admitted(&instances, &format!("together {round}")).await, 4);
    }
}

#[tokio::test]
async fn a_silent_store_costs_one_timeout() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let instances = [instance(silent.local_addr().unwrap().port(), 100)];
    assert_eq!(admitted(&instances, "a").await, 4);
    assert_eq!(
        futures_util::FutureExt::now_or_never(admitted(&instances, "b")),
        Some(4)
    );
}

#[test]
fn the_password_is_never_shown() {
    assert!(!format!("{:?}", instance(1, 1)).contains("s3cret"));
    assert!(
        !SharedLimits::new("redis://:s3cret/x")
            .unwrap_err()
            .to_string()
            .contains("s3cret")
    );
    assert!(SharedLimits::new("rediss://:s3cret@127.0.0.1:1").is_ok());
}

#[tokio::test]
async fn a_busy_worker_does_not_make_the_store_look_slow() {
    let port = free_port();
    let _server = Server::start(port).await;
    let instances =
        [(); 2].map(|()| instance(port, 60).shared(SharedLimits::new(&url(port)).unwrap()));
    // Each turn of this task takes longer than the whole timeout.
    tokio::spawn(async {
        loop {
            std::thread::sleep(Duration::from_millis(110));
            tokio::task::yield_now().await;
        }
    });
    assert_eq!(admitted(&instances, "a").await, 4);
}
