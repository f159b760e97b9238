use bytes::Bytes;
use http::request::Parts;

use super::*;
use crate::{
    identity::{Credential, Peer, Principal},
    testing::{message, post, send},
};

fn verify(credential: &Credential) -> Verification {
    match credential.expose() {
        "good" => Verification::Verified(Principal::new("p")),
        "s3cret" => Verification::Rejected("it has expired".into()),
        "down" => Verification::Unavailable,
        _ => Verification::Unrecognized,
    }
}

fn layer() -> Authenticate {
    Authenticate::new(CallerSource::peer()).verifier(verify)
}

fn ask(layer: &Authenticate, address: u8, token: Option<&str>) -> Response<Bytes> {
    let mut request = post().extension(Peer(([192, 0, 2, address], 1).into()));
    if let Some(token) = token {
        request = request.header("authorization", format!("Bearer {token}"));
    }
    send(layer, request)
}

fn statuses(layer: &Authenticate) -> [u16; 6] {
    [
        Some("good"),
        Some("s3cret"),
        Some("down"),
        Some("other"),
        Some("two words"),
        None,
    ]
    .map(|token| ask(layer, 1, token).status().as_u16())
}

#[test]
fn only_a_rejected_credential_is_401_until_one_is_required() {
    assert_eq!(statuses(&layer()), [200, 401, 503, 200, 200, 200]);
    assert_eq!(statuses(&layer().require()), [200, 401, 503, 401, 401, 401]);
    assert_eq!(ask(&layer(), 1, Some("down")).headers()["retry-after"], "5");
}

#[test]
fn the_principal_reaches_the_inner_service() {
    let response = ask(&layer(), 1, Some("good"));
    assert_eq!(
        response
            .extensions()
            .get::<Parts>()
            .unwrap()
            .extensions
            .get(),
        Some(&Principal::new("p"))
    );
}

#[test]
fn the_next_verifier_is_asked_after_a_wait() {
    let slow = |_: &Credential| Verification::pending(async { Verification::Unrecognized });
    let layer = Authenticate::new(CallerSource::peer())
        .verifier(slow)
        .verifier(verify)
        .require();
    assert_eq!(statuses(&layer), [200, 401, 503, 401, 401, 401]);
}

#[test]
fn the_failure_quota_never_blocks_a_valid_credential() {
    let layer = layer().require().failure_quota(Quota::per_minute(1));
    let status = |address, token| ask(&layer, address, token).status().as_u16();
    assert_eq!(
        [
            status(1, None),
            status(1, Some("s3cret")),
            status(1, Some("s3cret"))
        ],
        [401, 401, 429]
    );
    assert_eq!(
        [
            status(1, Some("good")),
            status(1, None),
            status(2, Some("s3cret"))
        ],
        [200, 401, 401]
    );
}

#[test]
fn every_401_has_a_challenge_and_no_secret() {
    assert_eq!(
        ask(&layer().require(), 1, None).headers()["www-authenticate"],
        r#"Bearer realm="mcp""#
    );
    let challenge = Challenge::new()
        .resource_metadata(r#"https://a.example/"m"#)
        .unwrap()
        .scopes(["a", "b"])
        .unwrap();
    let response = ask(&layer().challenge(challenge), 1, Some("s3cret"));
    assert_eq!(
        response.headers()["www-authenticate"],
        r#"Bearer error="invalid_token", resource_metadata="https://a.example/\"m", scope="a b""#
    );
    assert!(message(&response).contains("expired") && !format!("{response:?}").contains("s3cret"));
}

#[test]
fn a_challenge_refuses_what_a_header_cannot_hold() {
    assert!(Challenge::new().scopes(["a b"]).is_err());
    assert!(
        Challenge::new()
            .resource_metadata("https://a.example/\n")
            .is_err()
    );
    assert!(Challenge::new().resource_metadata("/metadata").is_err());
}
