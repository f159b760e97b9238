//! The log tells an operator which setting to change, and is otherwise quiet.

use http::{Request, request::Builder};
use mcp_edge_layers::{CallerSource, HostAllowlist, OriginAllowlist, Peer, Stack};

use crate::{
    fixtures::{PING, post, send},
    log_capture,
};

fn log_of(callers: CallerSource, heads: impl IntoIterator<Item = Builder>) -> Vec<String> {
    let stack = Stack::new(callers.configured_by("--trusted-proxy"))
        .hosts(HostAllowlist::default().configured_by("--allow-host"))
        .origins(OriginAllowlist::default().configured_by("--allow-origin"));
    log_capture::lines(|| {
        heads
            .into_iter()
            .for_each(|head| drop(send(&stack, head, PING)))
    })
}

fn forwarded_by(peer: [u8; 4]) -> Builder {
    post()
        .extension(Peer((peer, 1).into()))
        .header("x-forwarded-for", "203.0.113.9")
}

#[track_caller]
fn assert_one_warning(log: &[String], parts: [&str; 2]) {
    let [line] = log else {
        panic!("expected one line in {log:?}")
    };
    assert!(
        line.contains("WARN") && parts.iter().all(|part| line.contains(part)),
        "{line}"
    );
}

#[test]
fn a_refused_host_is_named_with_the_setting_that_admits_it() {
    let log = log_of(
        CallerSource::everyone(),
        [Request::post("/mcp").header("host", "other.example")],
    );
    assert_one_warning(&log, ["other.example", "--allow-host"]);
}

#[test]
fn a_refused_origin_is_named_with_the_setting_that_admits_it_but_without_a_password() {
    let log = log_of(
        CallerSource::everyone(),
        [post().header("origin", "https://user:secret@other.example")],
    );
    assert_one_warning(&log, ["other.example", "--allow-origin"]);
    assert!(!log[0].contains("secret"));
}

#[test]
fn a_405_and_a_served_call_log_nothing() {
    assert_eq!(
        log_of(CallerSource::everyone(), [post().method("GET"), post()]),
        [""; 0]
    );
}

#[test]
fn an_untrusted_private_proxy_is_warned_about_once() {
    let log = log_of(
        CallerSource::peer(),
        [[10, 0, 0, 1], [10, 0, 0, 1], [127, 0, 0, 1]].map(forwarded_by),
    );
    assert_one_warning(&log, ["10.0.0.1", "--trusted-proxy"]);
}

#[test]
fn a_trusted_proxy_and_a_public_peer_are_no_cause_for_a_warning() {
    let callers = CallerSource::peer().trust_proxies(["10.0.0.0/8"]).unwrap();
    assert_eq!(
        log_of(
            callers,
            [[10, 0, 0, 1], [198, 51, 100, 7]].map(forwarded_by)
        ),
        [""; 0]
    );
}
