use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use axum::{Router, http::StatusCode, routing::get};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jsonwebtoken::{EncodingKey, Header, get_current_timestamp, jwk::Jwk};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpListener, time::sleep};
use tower::{Layer, ServiceExt};

use super::*;
use crate::{
    authenticate::Authenticate,
    identity::{CallerSource, Principal},
    testing::{inner, post},
};

const AUDIENCE: &str = "https://mcp.example.com/mcp";

struct Signer {
    id: &'static str,
    key: EncodingKey,
}

impl Signer {
    fn new(id: &'static str) -> Self {
        let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
        Self {
            id,
            key: EncodingKey::from_ec_der(pair.to_pkcs8v1().unwrap().as_ref()),
        }
    }

    fn jwk(&self) -> Value {
        let mut jwk = Jwk::from_encoding_key(&self.key, Algorithm::ES256).unwrap();
        jwk.common.key_id = Some(self.id.into());
        json!(jwk)
    }

    fn sign(&self, claims: &Value) -> String {
        let mut header = Header::new(Algorithm::ES256);
        header.kid = Some(self.id.into());
        jsonwebtoken::encode(&header, claims, &self.key).unwrap()
    }
}

/// An authorization server on loopback. Without keys it is down.
#[derive(Clone)]
struct Server {
    url: String,
    keys: Arc<Mutex<Option<Value>>>,
    fetches: Arc<Mutex<usize>>,
}

impl Server {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/tenant", listener.local_addr().unwrap());
        let metadata = json!({"issuer": url, "jwks_uri": format!("{url}/jwks")}).to_string();
        let server = Self {
            url,
            keys: Arc::default(),
            fetches: Arc::default(),
        };
        let Self { keys, fetches, .. } = server.clone();
        let jwks = async move || {
            *fetches.lock() += 1;
            keys.lock()
                .as_ref()
                .map(Value::to_string)
                .ok_or(StatusCode::SERVICE_UNAVAILABLE)
        };
        let app = Router::new()
            .route(
                "/tenant/.well-known/openid-configuration",
                get(async move || metadata),
            )
            .route("/tenant/jwks", get(jwks));
        tokio::spawn(axum::serve(listener, app).into_future());
        server
    }

    async fn with_key() -> (Self, Signer) {
        let (server, signer) = (Self::start().await, Signer::new("1"));
        server.publish(&signer);
        (server, signer)
    }

    fn publish(&self, signer: &Signer) {
        *self.keys.lock() = Some(json!({"keys": [{"kty": "future"}, signer.jwk()]}));
    }

    fn issuer(&self) -> Issuer {
        Issuer::new(&self.url, AUDIENCE).unwrap()
    }

    fn claims(&self, changes: Value) -> Value {
        let mut claims = json!({"iss": self.url, "aud": AUDIENCE, "sub": "ann", "exp": get_current_timestamp() + 600});
        let members = claims.as_object_mut().unwrap();
        members.extend(changes.as_object().unwrap().clone());
        members.retain(|_, value| !value.is_null());
        claims
    }
}

async fn verify(issuer: &Issuer, token: &str) -> Result<Principal, String> {
    let mut answer = issuer.verify(&format!("Bearer {token}").parse().unwrap());
    if let Verification::Pending(future) = answer {
        answer = future.await;
    }
    match answer {
        Verification::Verified(principal) => Ok(principal),
        other => Err(format!("{other:?}")),
    }
}

#[tokio::test]
async fn a_good_token_gives_its_subject_and_scopes() {
    let (server, signer) = Server::with_key().await;
    let issuer = server.issuer();
    let expected = Principal::new(format!("jwt:{}#ann", server.url)).with_scopes(["a", "b"]);
    for changes in [
        json!({"scope": "a b"}),
        json!({"scp": ["a", "b"], "aud": ["other", AUDIENCE]}),
    ] {
        let token = signer.sign(&server.claims(changes));
        assert_eq!(verify(&issuer, &token).await.as_ref(), Ok(&expected));
        assert_eq!(issuer.0.cached(&token).as_ref(), Some(&expected));
    }
}

#[tokio::test]
async fn bad_tokens_are_rejected_at_the_cost_of_one_fetch() {
    let (server, signer) = Server::with_key().await;
    let issuer = server.issuer();
    let (good, now) = (server.claims(json!({})), get_current_timestamp());
    let encode = |json: &Value| URL_SAFE_NO_PAD.encode(json.to_string());
    let signed = signer.sign(&good);
    let public_key_as_secret =
        EncodingKey::from_secret(signer.jwk().to_string().as_bytes()).unwrap();
    let cases = [
        (
            signer.sign(&server.claims(json!({"exp": now - 60}))),
            "expired",
        ),
        (
            signer.sign(&server.claims(json!({"nbf": now + 60}))),
            "not valid yet",
        ),
        (
            signer.sign(&server.claims(json!({"aud": "other"}))),
            "audience",
        ),
        (
            signer.sign(&server.claims(json!({"aud": null}))),
            "audience",
        ),
        (signer.sign(&server.claims(json!({"exp": null}))), "lacks"),
        (
            signer.sign(&server.claims(json!({"iss": "https://other.example"}))),
            "another issuer",
        ),
        (
            format!("{}.{}.", encode(&json!({"alg": "none"})), encode(&good)),
            "algorithm",
        ),
        (
            jsonwebtoken::encode(&Header::new(Algorithm::HS256), &good, &public_key_as_secret)
                .unwrap(),
            "algorithm",
        ),
        (
            format!(
                "{}.{}",
                encode(&json!({"alg": "RS256", "kid": "1"})),
                signed.split_once('.').unwrap().1
            ),
            "signature",
        ),
        (Signer::new("1").sign(&good), "signature"),
        (Signer::new("2").sign(&good), "key of the issuer"),
        ("opaque".into(), "not a JWT"),
    ];
    let answers =
        futures_util::future::join_all(cases.iter().map(|(token, _)| verify(&issuer, token))).await;
    for (answer, (_, reason)) in answers.into_iter().zip(&cases) {
        assert!(
            answer
                .as_ref()
                .is_err_and(|it| !it.starts_with("Un") && it.contains(reason)),
            "{reason}: {answer:?}"
        );
    }
    assert_eq!(*server.fetches.lock(), 1);
    assert!(
        verify(&issuer.algorithms(["RS256"]).unwrap(), &signed)
            .await
            .is_err()
    );
}

/// The status with which `layer` answers `token`, and whether a challenge comes with it.
async fn status(layer: &Authenticate, token: &str) -> (u16, bool) {
    let request = post().header("authorization", format!("Bearer {token}"));
    let response = layer
        .layer(inner())
        .oneshot(request.body(Default::default()).unwrap())
        .await
        .unwrap();
    (
        response.status().as_u16(),
        response.headers().contains_key("www-authenticate"),
    )
}

#[tokio::test]
async fn only_a_plain_bearer_access_token_passes() {
    let (server, signer) = Server::with_key().await;
    let issuer = server.issuer();
    let cases = [
        ("at+jwt", json!({"nonce": "n"}), true),
        ("application/AT+JWT", json!({}), true),
        ("JWT", json!({"typ": "Bearer", "nonce": "n"}), true),
        ("JWT", json!({"token_use": "access"}), true),
        ("JWT", json!({"scp": "read", "nonce": "n"}), true),
        ("JWT", json!({"typ": "ID"}), false),
        ("JWT", json!({"typ": "Refresh", "scope": "read"}), false),
        ("JWT", json!({"token_use": "id"}), false),
        ("JWT", json!({"nonce": "n"}), false),
        ("JWT", json!({"at_hash": "h"}), false),
        (
            "JWT",
            json!({"at_hash": "h", "nonce": "n", "scope": "openid"}),
            false,
        ),
        ("JWT", json!({"s_hash": "h"}), false),
        ("JWT", json!({"purpose": "id"}), false),
        ("JWT", json!({"type": "refresh", "scope": "read"}), false),
        ("JWT", json!({"type": "employee"}), true),
        ("JWT", json!({"events": {}}), false),
        ("at+jwt", json!({"cnf": {"jkt": "thumbprint"}}), false),
        ("logout+jwt", json!({}), false),
        ("id_token+jwt", json!({}), false),
    ];
    for (media_type, claims, passes) in cases {
        let header = Header {
            typ: Some(media_type.into()),
            ..Header::new(Algorithm::ES256)
        };
        let token =
            jsonwebtoken::encode(&header, &server.claims(claims.clone()), &signer.key).unwrap();
        assert_eq!(
            verify(&issuer, &token).await.is_ok(),
            passes,
            "{media_type} {claims}"
        );
    }
}

#[tokio::test]
async fn an_expired_token_is_always_challenged_and_a_good_one_carries_its_expiry() {
    let (server, signer) = Server::with_key().await;
    let layer = Authenticate::new(CallerSource::everyone()).verifier(server.issuer());
    let expired = signer.sign(&server.claims(json!({"exp": get_current_timestamp() - 60})));
    for _ in 0..40 {
        status(&layer, "guess").await;
        assert_eq!(status(&layer, &expired).await, (401, true));
    }
    let principal = verify(
        &server.issuer(),
        &signer.sign(&server.claims(json!({"exp": 4_000_000_000_u64}))),
    )
    .await;
    assert_eq!(
        principal.unwrap().expiry(),
        Some(std::time::UNIX_EPOCH + Duration::from_secs(4_000_000_011))
    );
}

#[tokio::test]
async fn each_of_several_issuers_verifies_its_own_tokens() {
    let (down, (server, signer)) = (Server::start().await, Server::with_key().await);
    let layer = Authenticate::new(CallerSource::everyone())
        .verifier(down.issuer())
        .verifier(server.issuer())
        .verifier(Issuer::new(&server.url, "second").unwrap());
    for (changes, expected) in [
        (json!({}), 200),
        (json!({"aud": "second"}), 200),
        (json!({"aud": "third"}), 401),
    ] {
        assert_eq!(
            status(&layer, &signer.sign(&server.claims(changes)))
                .await
                .0,
            expected
        );
    }
    assert_eq!(
        status(&layer, &Signer::new("1").sign(&server.claims(json!({}))))
            .await
            .0,
        401
    );
    assert_eq!(*down.fetches.lock(), 0);
}

#[tokio::test]
async fn keys_are_refreshed_through_outage_and_rotation() {
    let (server, old, new) = (
        Server::start().await,
        Signer::new("old"),
        Signer::new("new"),
    );
    let issuer = server
        .issuer()
        .with(|settings| settings.min_fetch_interval = Duration::ZERO);
    let claims = server.claims(json!({}));
    let (old_token, new_token) = (old.sign(&claims), new.sign(&claims));
    assert_eq!(
        verify(&issuer, &old_token).await.unwrap_err(),
        "Unavailable"
    );
    server.publish(&old);
    assert!(verify(&issuer, &old_token).await.is_ok());

    *server.keys.lock() = None;
    assert_eq!(
        verify(&issuer, &new_token).await.unwrap_err(),
        "Unavailable"
    );
    assert!(verify(&issuer, &old.sign(&claims)).await.is_ok());

    server.publish(&new);
    assert!(
        verify(&issuer, &new_token).await.is_ok() && verify(&issuer, &old_token).await.is_err()
    );
}

#[tokio::test]
async fn the_periodic_refresh_drops_a_withdrawn_key() {
    let (server, signer) = Server::with_key().await;
    let issuer = server.issuer().with(|settings| {
        (settings.min_fetch_interval, settings.refresh_interval) =
            (Duration::ZERO, Duration::from_millis(10));
    });
    let token = signer.sign(&server.claims(json!({})));
    assert!(verify(&issuer, &token).await.is_ok());
    server.publish(&Signer::new("2"));
    let refused = async {
        while verify(&issuer, &token).await.is_ok() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(5), refused)
        .await
        .unwrap();
}

#[tokio::test]
async fn metadata_that_names_another_issuer_is_not_used() {
    let (server, signer) = Server::with_key().await;
    let name = format!("{}/", server.url);
    let (issuer, token) = (
        Issuer::new(&name, AUDIENCE).unwrap(),
        signer.sign(&server.claims(json!({"iss": name}))),
    );
    assert_eq!(verify(&issuer, &token).await.unwrap_err(), "Unavailable");
    assert!(
        verify(&issuer.jwks_url(&format!("{name}jwks")).unwrap(), &token)
            .await
            .is_ok()
    );
}

#[test]
fn unsafe_settings_are_refused_and_api_keys_are_left_alone() {
    assert!(Issuer::new("http://auth.example.com", AUDIENCE).is_err());
    assert!(
        !Issuer::new("https://a:s3cret@auth.example.com", AUDIENCE)
            .unwrap_err()
            .to_string()
            .contains("s3cret")
    );
    let issuer = Issuer::new("http://[::1]:1", AUDIENCE).unwrap();
    assert!(
        issuer.clone().algorithms(["HS256"]).is_err()
            && issuer.clone().algorithms(["none"]).is_err()
    );
    for scheme in ["ApiKey", "Bearer"] {
        let key = format!("{scheme} org:{}", "0".repeat(64)).parse().unwrap();
        assert!(matches!(issuer.verify(&key), Verification::Unrecognized));
    }
}
