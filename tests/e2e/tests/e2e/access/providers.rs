//! The documented config of each identity provider, on tokens of the shape that it documents.

use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::{
    rand::SystemRandom,
    rsa::{KeyPair, KeySize, PublicKeyComponents},
    signature::{KeyPair as _, RSA_PKCS1_SHA256},
};
use base64::prelude::*;
use mcp_edge_e2e::{Edge, Reply, Request, assert_contains_all, root};
use serde_json::{Value, json};

const OURS: &str = "https://mcp.example.com/mcp";
const RULE: &str = "[[policy.require]]\nscope = 'admin'\ntools = ['whoami']";

/// Publishes its key with no `kid`, with padding and with a leading zero, beside one that is of no use.
struct Signer {
    key: KeyPair,
    jwks_url: String,
}

impl Signer {
    async fn start() -> Self {
        let key = KeyPair::generate(KeySize::Rsa2048).unwrap();
        let public = PublicKeyComponents::<Vec<u8>>::from(key.public_key());
        let [n, e] =
            [public.n, public.e].map(|number| BASE64_URL_SAFE.encode([&[0], &number[..]].concat()));
        let keys =
            json!({"keys": [{"kty": "EC", "crv": "P-521", "kid": "odd"}, {"kty": "RSA", "n": n, "e": e}]}).to_string();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let jwks_url = format!("http://{}/keys", listener.local_addr().unwrap());
        tokio::spawn(
            axum::serve(listener, axum::Router::new().fallback(async || keys)).into_future(),
        );
        Self { key, jwks_url }
    }

    /// The sample beneath this heading of the docs, with our key.
    fn config(&self, provider: &str) -> String {
        let page = std::fs::read_to_string(root().join("docs/identity-providers.md")).unwrap();
        let sample = page
            .split(&format!("## {provider}\n"))
            .nth(1)
            .unwrap()
            .split("```")
            .nth(1)
            .unwrap();
        format!(
            "{}jwks_url = '{}'\n",
            sample.strip_prefix("toml").unwrap(),
            self.jwks_url
        )
    }

    async fn edge(&self, tables: &str) -> Edge {
        Edge::builder()
            .config(&format!(
                "public_url = '{OURS}'\nrequire_auth = true\n{tables}{RULE}"
            ))
            .start()
            .await
    }

    async fn call(&self, edge: &Edge, tool: &str, claims: &Value, changes: Value) -> Reply {
        let mut claims = claims.as_object().unwrap().clone();
        claims.insert(
            "exp".into(),
            json!(
                SystemTime::now()
                    .duration_since(UNIX_EPOCH)
                    .unwrap()
                    .as_secs()
                    + 600
            ),
        );
        claims.extend(changes.as_object().unwrap().clone());
        claims.retain(|_, value| !value.is_null());
        let parts = [json!({"alg": "RS256", "kid": "1"}), claims.into()]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
        let (signed, mut signature) = (parts.join("."), vec![0; 256]);
        self.key
            .sign(
                &RSA_PKCS1_SHA256,
                &SystemRandom::new(),
                signed.as_bytes(),
                &mut signature,
            )
            .unwrap();
        let token = format!(
            "Bearer {signed}.{}",
            BASE64_URL_SAFE_NO_PAD.encode(signature)
        );
        Request::call(tool, json!({"text": "hi"}))
            .header("authorization", &token)
            .send(&edge.url)
            .await
    }
}

/// Each provider's token, the claims that make an admin, and the challenge for one who is none.
fn providers() -> [(&'static str, Value, Value, &'static str); 5] {
    [
        (
            "Microsoft Entra ID",
            json!({"iss": "https://login.microsoftonline.com/TENANT_ID/v2.0", "aud": "API_CLIENT_ID", "azp": "app", "sub": "ada", "scp": "mcp", "roles": ["reader"]}),
            json!({"roles": ["admin"]}),
            "api://API_CLIENT_ID/mcp api://API_CLIENT_ID/admin",
        ),
        (
            "Keycloak",
            json!({"iss": "https://sso.example.com/realms/team", "aud": [OURS, "account"], "azp": "app", "sub": "ada", "typ": "Bearer", "scope": "openid mcp", "realm_access": {"roles": ["default-roles-team"]}}),
            json!({"realm_access": {"roles": ["admin"]}}),
            "openid mcp admin",
        ),
        (
            "Auth0",
            json!({"iss": "https://team.eu.auth0.com/", "aud": [OURS, "https://team.eu.auth0.com/userinfo"], "azp": "app", "sub": "auth0|ada", "scope": "openid"}),
            json!({"permissions": ["admin"]}),
            "openid admin",
        ),
        (
            "Okta",
            json!({"iss": "https://team.okta.com/oauth2/default", "aud": "api://default", "cid": "app", "sub": "ada@example.com", "scp": ["mcp"], "groups": ["All Staff"]}),
            json!({"groups": ["admin"]}),
            "mcp admin",
        ),
        (
            "Amazon Cognito",
            json!({"iss": "https://cognito-idp.eu-west-1.amazonaws.com/POOL_ID", "client_id": "APP_CLIENT_ID", "sub": "ada", "token_use": "access", "scope": "openid"}),
            json!({"cognito:groups": ["admin"]}),
            "openid admin",
        ),
    ]
}

#[tokio::test]
async fn each_config_takes_its_providers_tokens_alone_and_beside_the_others() {
    let signer = Signer::start().await;
    let all = signer
        .edge(
            &providers()
                .map(|(name, ..)| signer.config(name).replace("[oauth]", "[[oauth]]"))
                .concat(),
        )
        .await;
    for (name, claims, as_admin, step_up) in providers() {
        for edge in [&signer.edge(&signer.config(name)).await, &all] {
            assert_eq!(
                signer
                    .call(edge, "echo", &claims, json!({}))
                    .await
                    .tool_text(),
                "hi",
                "{name}"
            );
            assert_contains_all(
                &signer
                    .call(edge, "whoami", &claims, as_admin.clone())
                    .await
                    .tool_text(),
                &["ada"],
            );
            let refused = signer.call(edge, "whoami", &claims, json!({})).await;
            assert_contains_all(
                refused.header("www-authenticate"),
                &["insufficient_scope", &format!("scope=\"{step_up}\"")],
            );
            assert_eq!(
                signer
                    .call(edge, "echo", &claims, json!({"aud": "another"}))
                    .await
                    .status,
                401
            );
        }
    }
    assert_contains_all(
        &all.process
            .wait_for_line("cannot use a published key")
            .await,
        &["odd"],
    );
}

#[tokio::test]
async fn required_scopes_hold_for_every_call_and_only_a_machine_may_lack_a_subject() {
    let (signer, [(entra, claims, ..), _, _, _, (cognito, of_cognito, ..)]) =
        (Signer::start().await, providers());
    let edge = signer
        .edge(
            &[entra, cognito]
                .map(|name| signer.config(name).replace("[oauth]", "[[oauth]]"))
                .concat(),
        )
        .await;
    let refused = signer
        .call(&edge, "echo", &claims, json!({"scp": "other"}))
        .await;
    assert_contains_all(
        refused.header("www-authenticate"),
        &["api://API_CLIENT_ID/other api://API_CLIENT_ID/mcp"],
    );
    let anonymous = Request::call("echo", json!({})).send(&edge.url).await;
    assert_contains_all(
        anonymous.header("www-authenticate"),
        &["scope=\"api://API_CLIENT_ID/mcp\""],
    );

    let machine = signer
        .call(
            &edge,
            "whoami",
            &claims,
            json!({"sub": null, "scp": null, "roles": ["mcp", "admin"]}),
        )
        .await;
    assert_contains_all(
        &machine.tool_text(),
        &["client:https://login.microsoftonline.com/TENANT_ID/v2.0#app"],
    );
    assert_eq!(
        signer
            .call(
                &edge,
                "echo",
                &claims,
                json!({"sub": null, "preferred_username": "ada"})
            )
            .await
            .status,
        401
    );
    assert_eq!(
        signer
            .call(&edge, "echo", &of_cognito, json!({"client_id": "another"}))
            .await
            .status,
        401
    );
}
