//! The eight checks and the caller's address, on any request head.
#![no_main]

use std::{net::IpAddr, sync::LazyLock};

use http::{Uri, request::Parts};
use mcp_edge_fuzz::{error_code, request};
use mcp_edge_layers::{
    AuthParse, Caller, CallerSource, Check, ContentTypeGuard, Credential, Health, HostAllowlist,
    MalformedCredential, MethodGuard, OriginAllowlist, PathGuard, Peer, ResourceMetadata,
    ServerCard, Verdict, WellKnown, card::Card,
};

static HOSTS: LazyLock<HostAllowlist> =
    LazyLock::new(|| HostAllowlist::new(["localhost", "*.example.com"]).unwrap());
static ORIGINS: LazyLock<OriginAllowlist> =
    LazyLock::new(|| OriginAllowlist::default().with_hosts(HOSTS.clone()));
static CARD: LazyLock<ServerCard> =
    LazyLock::new(|| ServerCard::new(&Card::new("com.example/a", "1", "A.")).unwrap());
static DOCUMENTS: LazyLock<WellKnown> = LazyLock::new(|| {
    let metadata = ResourceMetadata::new("https://example.com/mcp");
    WellKnown::default()
        .health(&Health::new("a", "0"))
        .metadata(&metadata)
        .unwrap()
});
static CALLERS: LazyLock<CallerSource> =
    LazyLock::new(|| CallerSource::peer().trust_proxies(["10.0.0.0/8"]).unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let head = &mut request(input).into_parts().0;
    if passes(&*HOSTS, head)
        && let Some(host) = head.headers.get("host")
    {
        assert_is_allowed(&format!("http://{}", host.to_str().unwrap()));
    }
    if passes(&*ORIGINS, head) {
        head.headers
            .get_all("origin")
            .iter()
            .for_each(|origin| assert_is_allowed(origin.to_str().unwrap()));
    }
    assert_eq!(passes(&*CARD, head), head.uri.path() != "/mcp/server-card");
    assert_eq!(
        passes(&PathGuard::default(), head),
        head.uri.path() == "/mcp"
    );
    assert!(passes(&*DOCUMENTS, head) || head.uri.path() != "/mcp");
    assert!(passes(&MethodGuard::with_sessions(), head) || head.method != "POST");
    if passes(&ContentTypeGuard::new(), head) && head.method == "POST" {
        assert!(
            head.headers["content-type"]
                .as_bytes()
                .trim_ascii()
                .to_ascii_lowercase()
                .starts_with(b"application/json")
        );
    }
    check_credential(head);
    check_caller(head);
});

fn passes(check: &impl Check, head: &mut Parts) -> bool {
    let Verdict::Reply(reply) = check.check(head) else {
        return true;
    };
    let response = reply.into_response();
    assert!(response.status().as_u16() < 400 || error_code(&response) < 0);
    false
}

/// A second parser must find an allowed host in what passed.
fn assert_is_allowed(url: &str) {
    let host = url
        .parse::<Uri>()
        .unwrap()
        .host()
        .unwrap()
        .to_ascii_lowercase();
    assert!(
        host == "localhost" || host.ends_with(".example.com"),
        "{url}"
    );
}

fn check_credential(head: &mut Parts) {
    assert!(passes(&AuthParse::new(), head));
    let (credential, malformed) = (
        head.extensions.get::<Credential>(),
        head.extensions.get::<MalformedCredential>(),
    );
    assert_eq!(
        credential.is_some() != malformed.is_some(),
        head.headers.contains_key("authorization")
    );
    if let Some(Credential::ApiKey(key)) = credential {
        assert_eq!(
            key.to_header_value(),
            format!("ApiKey {}:{}", key.org_id(), key.expose_secret())
        );
    }
}

/// Only a trusted proxy speaks for a client, and nothing left of its own entry counts.
fn check_caller(head: &mut Parts) {
    let client = IpAddr::from([192, 0, 2, 1]);
    let caller_from = |head: &mut Parts, peer: IpAddr| {
        head.extensions.insert(Peer((peer, 1).into()));
        CALLERS.identify(head).unwrap().into_owned()
    };
    assert_eq!(caller_from(head, client), client.into());
    assert!(matches!(
        caller_from(head, [10, 0, 0, 1].into()),
        Caller::Address(_)
    ));
    head.headers
        .append("x-forwarded-for", client.to_string().parse().unwrap());
    assert_eq!(caller_from(head, [10, 0, 0, 1].into()), client.into());
}
