use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::join_all;
use http::HeaderMap;
use mcp_edge_layers::wire::{Frame, RawObject};
use mcp_edge_service::{Call, CancellationToken};

use super::*;
use crate::backend::upstream::{
    connection::{Failure, Replies, Request},
    sink::{Inbox, Responder},
    testing::{audience, server},
};

const IDLE: Duration = Duration::from_secs(600);
const SECOND: Duration = Duration::from_secs(1);

/// It never answers.
struct Silent(Inbox, CancellationToken);

impl Transport for Silent {
    type Replies = ();

    fn ties_logs_to_calls(&self) -> bool {
        false
    }

    async fn request(&self, _: Request<'_>) -> Result<(), Failure> {
        Ok(())
    }

    fn post(&self, _: &str, _: String, _: Option<&Call>) {}

    fn responder(&self) -> Responder {
        Box::new(|_| Box::pin(async {}))
    }

    fn inbox(&self) -> &Inbox {
        &self.0
    }

    fn closed(&self) -> &CancellationToken {
        &self.1
    }
}

impl Replies for () {
    async fn next(&mut self) -> Result<Frame, Error> {
        std::future::pending().await
    }
}

fn pool(capacity: usize) -> Arc<Pool<Silent>> {
    Pool::new(
        PoolSettings {
            capacity,
            capacity_setting: "max_children",
            idle_timeout: IDLE,
            starts: Quota::per_minute(20),
            max_backoff: 5 * SECOND,
        },
        &crate::backend::upstream::testing::context(drop),
    )
}

fn owner(number: u32) -> IsolationKey {
    IsolationKey::EVERYONE.with_headers(&HeaderMap::from_iter([(
        "x-user".parse().unwrap(),
        number.into(),
    )]))
}

async fn open() -> Opened<Silent> {
    sleep(SECOND).await;
    let transport = Silent(Inbox::new(audience()), CancellationToken::new());
    Ok(Connection::new(
        transport,
        server(false),
        audience(),
        IsolationKey::EVERYONE,
    ))
}

async fn get(pool: &Arc<Pool<Silent>>, caller: &str, number: u32) -> Opened<Silent> {
    pool.get(
        Claim {
            owner: owner(number),
            caller: &Caller::Named(caller.into()),
            ..Claim::SHARED
        },
        open,
    )
    .await
}

#[tokio::test(start_paused = true)]
async fn all_who_wait_share_one_opening() {
    let pool = pool(1);
    let opened = join_all((0..9).map(async |_| get(&pool, "a", 1).await.unwrap())).await;
    assert!(
        opened
            .iter()
            .all(|connection| Arc::ptr_eq(connection, &opened[0]))
    );
}

#[tokio::test(start_paused = true)]
async fn attempts_that_keep_failing_slow_down_to_the_longest_backoff() {
    let (pool, attempts, start) = (pool(1), Arc::new(AtomicUsize::new(0)), Instant::now());
    while start.elapsed() < 60 * SECOND {
        let fail = || {
            std::future::ready(Err(Error::failure(
                attempts.fetch_add(1, Relaxed).to_string(),
            )))
        };
        assert!(pool.get(Claim::SHARED, fail).await.is_err());
        sleep(SECOND / 100).await;
    }
    // Six doublings take 6.3 s, and the rest are 5 s apart.
    assert_eq!(attempts.load(Relaxed), 17);
}

#[tokio::test(start_paused = true)]
async fn an_idle_connection_is_closed_and_one_in_use_is_not() {
    let pool = pool(2);
    let _held = get(&pool, "a", 1).await.unwrap();
    get(&pool, "b", 2).await.unwrap();
    sleep(IDLE - SECOND).await;
    assert!(pool.peek(&owner(2)).is_some());
    sleep(IDLE / 2).await;
    assert_eq!(
        [1, 2].map(|number| pool.peek(&owner(number)).is_some()),
        [true, false]
    );
}

#[tokio::test(start_paused = true)]
async fn a_caller_with_many_owners_evicts_only_its_own() {
    let pool = pool(3);
    get(&pool, "quiet", 0).await.unwrap();
    for number in 1..10 {
        get(&pool, "greedy", number).await.unwrap();
    }
    assert_eq!(
        (0..10)
            .filter(|&number| pool.peek(&owner(number)).is_some())
            .collect::<Vec<_>>(),
        [0, 8, 9]
    );
}

#[tokio::test(start_paused = true)]
async fn a_stream_gives_way_to_a_newcomer_and_a_call_never_does() {
    let pool = pool(2);
    let (calling, listening) = (
        get(&pool, "greedy", 1).await.unwrap(),
        get(&pool, "greedy", 2).await.unwrap(),
    );
    let mut call = Box::pin(calling.ask("tools/call", RawObject::default(), None));
    assert!(futures_util::poll!(&mut call).is_pending());
    assert!(get(&pool, "greedy", 3).await.is_err());
    get(&pool, "new", 4).await.unwrap();
    assert_eq!(
        [&calling, &listening].map(|it| it.transport.closed().is_cancelled()),
        [false, true]
    );
}

#[tokio::test(start_paused = true)]
async fn revocation_closes_a_connection_and_frees_its_slot() {
    let (pool, revocation) = (pool(1), Revocation::new());
    let claim = Claim {
        owner: owner(1),
        revocation: Some(&revocation),
        ..Claim::SHARED
    };
    let connection = pool.get(claim, open).await.unwrap();
    revocation.revoke();
    connection.transport.closed().cancelled().await;
    assert!(pool.slots.lock().is_empty());
}

#[tokio::test(start_paused = true)]
async fn starting_costs_its_caller_a_budget() {
    let pool = pool(100);
    let opened = join_all((0..30).map(|number| get(&pool, "greedy", number))).await;
    assert_eq!(opened.iter().flatten().count(), 20);
    assert!(get(&pool, "greedy", 0).await.is_ok() && get(&pool, "other", 99).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn one_caller_leaves_slots_for_others() {
    let pool = pool(16);
    let held = join_all((0..16).map(|number| get(&pool, "greedy", number))).await;
    assert_eq!(held.iter().flatten().count(), 13);
}
