//! The supervisor and era detection, with a child in memory.

use std::{
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use mcp_edge_layers::wire::Frame;
use mcp_edge_service::CancellationToken;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex, empty},
    time::{Instant, sleep},
};

use super::{process::Control, *};
use crate::backend::upstream::{
    connection::Replies,
    duplex::Expects,
    server_info::request,
    sink::{Responder, Sink},
    testing::{audience, context, greeting},
};

type DuplexReplies = <Duplex as Transport>::Replies;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
struct ChildState {
    exited: CancellationToken,
    ended: CancellationToken,
    unread: Arc<AtomicU64>,
}

impl Control for ChildState {
    async fn exited(&mut self) -> Option<ExitStatus> {
        self.exited.cancelled().await;
        Some(ExitStatus::from_raw(3 << 8))
    }

    fn unread_input(&self) -> u64 {
        self.unread.load(Relaxed)
    }

    async fn end(self) {
        self.ended.cancel();
    }
}

/// The child's side.
struct Child {
    life: ChildState,
    stdin: BufReader<DuplexStream>,
    stdout: DuplexStream,
}

impl Child {
    async fn read(&mut self) -> Value {
        let mut line = String::new();
        self.stdin.read_line(&mut line).await.unwrap();
        line.parse().unwrap_or_default()
    }

    async fn write(&mut self, line: impl ToString) {
        _ = self
            .stdout
            .write_all((line.to_string() + "\n").as_bytes())
            .await;
    }
}

fn launch(context: &Context) -> (Duplex, Child) {
    launch_with(context, audience())
}

fn launch_with(context: &Context, sink: Arc<dyn Sink>) -> (Duplex, Child) {
    let ((stdin, input), (stdout, output), life) =
        (duplex(4096), duplex(4096), ChildState::default());
    let process = Process {
        control: life.clone(),
        stdin: Box::new(stdin),
        stdout: Box::new(stdout),
        stderr: Box::new(empty()),
    };
    (
        supervisor::supervised(
            process,
            context,
            Inbox::new(sink),
            DuplexLimits {
                max_line_size: 1000,
                passes_roots: false,
                user: None,
            },
        ),
        Child {
            life,
            stdin: BufReader::new(input),
            stdout: output,
        },
    )
}

async fn call(transport: &Duplex, id: u64) -> DuplexReplies {
    transport
        .0
        .send(
            id,
            request(id, "tools/call", "{}"),
            Expects::Nothing,
            Holder::default(),
        )
        .await
        .unwrap()
}

fn result(id: impl Into<Value>, result: impl Into<Value>) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "result": result.into()})
}

/// The era that is found, the children that it took, and the time. A child does what `on_discover` says, and accepts `initialize`.
async fn detect(start_up: Duration, on_discover: &'static str) -> (bool, usize, Duration) {
    let (context, start, mut launches) = (context(drop), Instant::now(), 0);
    let launch = || {
        let (transport, mut child) = launch(&context);
        launches += 1;
        child.life.unread.store(1, Relaxed);
        tokio::spawn(async move {
            sleep(start_up).await;
            child.life.unread.store(0, Relaxed);
            while let Value::Object(message) = child.read().await {
                match (message["method"].as_str().unwrap(), on_discover) {
                    ("initialize", _) => child.write(result(2, greeting(false))).await,
                    ("server/discover", "accept") => child.write(result(1, greeting(true))).await,
                    ("server/discover", "refuse") => {
                        child.write(Frame::error(Some("1"), r#"{"code":1}"#)).await
                    }
                    ("server/discover", "die") => return child.life.exited.cancel(),
                    _ => {}
                }
            }
        });
        Ok(transport)
    };
    let is_modern = era::start(launch, DetectionStrategy::ModernFirst, &Profile::default())
        .await
        .unwrap()
        .server
        .revision
        .is_modern();
    (is_modern, launches, start.elapsed())
}

#[tokio::test(start_paused = true)]
async fn each_reaction_to_a_discovery_shows_an_era() {
    assert_eq!(
        detect(Duration::ZERO, "accept").await,
        (true, 1, Duration::ZERO)
    );
    assert_eq!(
        detect(Duration::ZERO, "refuse").await,
        (false, 1, Duration::ZERO)
    );
    assert_eq!(
        detect(Duration::ZERO, "die").await,
        (false, 2, Duration::ZERO)
    );
    assert_eq!(
        detect(Duration::ZERO, "ignore").await,
        (false, 1, SECOND * 21 / 10)
    );
}

#[tokio::test(start_paused = true)]
async fn a_slow_start_is_not_taken_for_silence() {
    assert_eq!(
        detect(100 * SECOND, "accept").await,
        (true, 1, 100 * SECOND)
    );
}

#[tokio::test(start_paused = true)]
async fn an_exit_delivers_the_last_answer_and_fails_the_rest_with_its_status() {
    let (transport, mut child) = launch(&context(drop));
    let (mut answered, mut unanswered) = (call(&transport, 3).await, call(&transport, 4).await);
    child.life.exited.cancel();
    child.write(result(3, json!({}))).await;
    assert_eq!(answered.next().await.unwrap().get("id"), Some("3"));
    assert!(
        unanswered
            .next()
            .await
            .unwrap_err()
            .to_string()
            .contains("exit status: 3")
    );
    assert!(
        transport
            .0
            .send(5, String::new(), Expects::Nothing, Holder::default())
            .await
            .is_none()
    );
}

#[tokio::test(start_paused = true)]
async fn a_line_past_the_limit_fails_only_its_own_call() {
    let (transport, mut child) = launch(&context(drop));
    let (mut long, mut short) = (call(&transport, 3).await, call(&transport, 4).await);
    child
        .write(result(3, json!({"text": "x".repeat(9000)})))
        .await;
    child.write(result(4, json!({}))).await;
    assert!(
        long.next()
            .await
            .unwrap_err()
            .to_string()
            .contains("more than 1000 bytes")
    );
    assert!(short.next().await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_stop_closes_the_input_ends_the_child_and_waits_for_that() {
    let context = context(drop);
    let (_transport, mut child) = launch(&context);
    context.background.stop().await;
    assert!(child.life.ended.is_cancelled());
    assert_eq!(child.read().await, Value::Null);
}

#[tokio::test(start_paused = true)]
async fn a_childs_own_request_is_answered_by_the_sink() {
    struct Roots;
    impl Sink for Roots {
        fn late_response(&self, _: u64) {}

        fn notification(&self, _: &str, _: &Frame, _: Option<&Call>) {}

        fn request(&self, method: &str, frame: &Frame, _: Option<&Call>, respond: Responder) {
            tokio::spawn(respond(
                result(frame.get("id").unwrap().parse::<u64>().unwrap(), method).to_string(),
            ));
        }
    }
    let (_transport, mut child) = launch_with(&context(drop), Arc::new(Roots));
    child.write(request(7, "roots/list", "{}")).await;
    assert_eq!(child.read().await, result(7, "roots/list"));
}

/// A started child that reads the request 3 and then leaves the request 4 in its pipe.
async fn behind(answers: bool) -> (Duplex, Child, [DuplexReplies; 2]) {
    let (transport, mut child) = launch(&context(drop));
    transport.0.has_started.cancel();
    let first = call(&transport, 3).await;
    child.read().await;
    if answers {
        child.write(result(3, json!({}))).await;
    }
    child
        .life
        .unread
        .store(request(4, "tools/call", "{}").len() as u64 + 1, Relaxed);
    let second = call(&transport, 4).await;
    (transport, child, [first, second])
}

#[tokio::test(start_paused = true)]
async fn a_child_that_stops_reading_with_nothing_to_do_is_ended() {
    let ((_transport, _child, [_, mut unread]), start) = (behind(true).await, Instant::now());
    assert!(
        unread
            .next()
            .await
            .unwrap_err()
            .to_string()
            .contains("stopped reading its input")
    );
    assert_eq!(start.elapsed().as_secs(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_child_that_is_busy_is_kept_for_the_time_of_a_call_even_if_its_caller_left() {
    let ((_transport, _child, [busy, mut unread]), start) = (behind(false).await, Instant::now());
    drop(busy);
    assert!(unread.next().await.is_err());
    assert_eq!(start.elapsed().as_secs(), 620);
}

#[tokio::test(start_paused = true)]
async fn a_child_that_closes_its_input_is_ended() {
    let (
        transport,
        Child {
            life,
            stdout: _stdout,
            stdin,
        },
    ) = launch(&context(drop));
    drop(stdin);
    assert!(
        call(&transport, 3)
            .await
            .next()
            .await
            .unwrap_err()
            .to_string()
            .contains("closed its input")
    );
    life.ended.cancelled().await;
}

#[tokio::test(start_paused = true)]
async fn a_call_that_was_abandoned_in_the_queue_is_never_written() {
    let (transport, mut child) = launch(&context(drop));
    drop(call(&transport, 3).await);
    let _kept = call(&transport, 4).await;
    assert_eq!(child.read().await["id"], 4);
}

#[tokio::test(start_paused = true)]
async fn an_odd_reply_reaches_or_fails_its_call_when_it_is_clear_whose_it_is() {
    let (transport, mut child) = launch(&context(drop));
    let nameless = r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"No."}}"#;
    for (id, line, outcome) in [
        (3, r#"{"jsonrpc":"2.0","id":"3","result":{}}"#, "result"),
        (
            4,
            r#"{"jsonrpc": "2.0", "id": 4, "result": {"x": NaN}}"#,
            "not valid JSON",
        ),
        (5, nameless, "-32700"),
        (
            8,
            r#"Loading...{"jsonrpc":"2.0","id":8,"result":{}}"#,
            "result",
        ),
        (9, r#"{"id":9,"result":{}}"#, "result"),
    ] {
        let mut replies = call(&transport, id).await;
        child.read().await;
        child.write(line).await;
        assert!(
            replies
                .next()
                .await
                .map_or_else(|error| error.to_string(), |it| it.text().into())
                .contains(outcome)
        );
    }
    let (mut first, mut second) = (call(&transport, 6).await, call(&transport, 7).await);
    child.read().await;
    child.write(nameless).await;
    assert!(
        tokio::time::timeout(SECOND, async {
            tokio::select! { _ = first.next() => {}, _ = second.next() => {} }
        })
        .await
        .is_err()
    );
}

#[tokio::test(start_paused = true)]
async fn an_error_that_could_be_for_a_clients_notification_reaches_no_call() {
    let (transport, mut child) = launch(&context(drop));
    transport.0.post(
        Frame::request(None, "x/y", None),
        Holder::from(&mcp_edge_layers::Caller::Everyone),
    );
    let mut replies = call(&transport, 3).await;
    child.read().await;
    child.write(Frame::error(None, r#"{"code":1}"#)).await;
    child.write(result(3, json!({}))).await;
    assert_eq!(replies.next().await.unwrap().get("id"), Some("3"));
}
