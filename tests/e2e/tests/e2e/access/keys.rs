//! API keys, and requiring a credential.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
};

use futures_util::future::join_all;
use mcp_edge_e2e::{Edge, Keys, assert_contains_all, binary, run, wait_until};

use crate::calls::{echo, get, is_admitted, whoami};

async fn with_a_key() -> (Keys, String, Edge) {
    let keys = Keys::default();
    let key = keys
        .add("ci", &["--org", "acme", "--scope", "read,write"])
        .await;
    let edge = Edge::start(&["--api-keys", &keys.path]).await;
    (keys, key, edge)
}

async fn comes_to_answer(edge: &Edge, key: &str, status: u16) {
    // 429 is a refusal too, once polling has used up the budget of failures.
    let is_reached = async || (whoami(key).send(&edge.url).await.status == 200) == (status == 200);
    wait_until("the key file is read again", async || {
        is_reached().await.then_some(())
    })
    .await;
    assert_eq!(
        whoami(key).from_host(9).send(&edge.url).await.status,
        status
    );
}

#[tokio::test]
async fn a_key_works_in_both_forms_and_the_file_keeps_only_its_hash() {
    let (keys, key, edge) = with_a_key().await;
    let secret = key.strip_prefix("ApiKey acme:").unwrap();
    assert!(secret.len() == 64 && secret.bytes().all(|byte| byte.is_ascii_hexdigit()));
    for form in [key.clone(), key.replace("ApiKey", "Bearer")] {
        assert_contains_all(
            &whoami(&form).send(&edge.url).await.tool_text(),
            &["verified as key:ci", "read", "write"],
        );
    }

    let list = keys.command(&["list"]).await.success();
    assert_contains_all(&list, &["ci", "acme", "read write"]);
    assert!(!list.contains(secret) && !fs::read_to_string(&keys.path).unwrap().contains(secret));
    assert_eq!(
        fs::metadata(&keys.path).unwrap().permissions().mode() & 0o777,
        0o600
    );
}

#[tokio::test]
async fn a_running_server_follows_new_and_revoked_keys() {
    let (keys, first, edge) = with_a_key().await;
    let second = keys.add("laptop", &[]).await;
    comes_to_answer(&edge, &second, 200).await;
    keys.command(&["revoke", "ci"]).await.success();
    comes_to_answer(&edge, &first, 401).await;
    assert_eq!(whoami(&second).send(&edge.url).await.status, 200);

    assert_contains_all(
        &keys.command(&["revoke", "ci"]).await.failure(),
        &["no key has that name"],
    );
    assert_contains_all(
        &keys.command(&["new", "laptop"]).await.failure(),
        &["laptop"],
    );
}

#[tokio::test]
async fn reuses_a_revoked_name_only_with_the_flag() {
    let keys = Keys::default();
    keys.add("alex", &[]).await;
    keys.command(&["revoke", "alex"]).await.success();
    for name in ["alex", "Alex"] {
        assert_contains_all(
            &keys.command(&["new", name]).await.failure(),
            &["revoked key", "--reuse-name"],
        );
    }
    assert!(
        keys.add("alex", &["--reuse-name"])
            .await
            .starts_with("ApiKey alex:")
    );
}

#[tokio::test]
async fn a_change_keeps_the_files_owner_and_mode() {
    let keys = Keys::default();
    keys.add("a", &[]).await;
    fs::set_permissions(&keys.path, fs::Permissions::from_mode(0o640)).unwrap();
    // Only root can give a file away.
    _ = std::os::unix::fs::chown(&keys.path, None, Some(65534));
    let access = || {
        fs::metadata(&keys.path)
            .map(|file| (file.uid(), file.gid(), file.mode()))
            .unwrap()
    };
    let before = access();
    keys.add("b", &[]).await;
    keys.command(&["revoke", "a"]).await.success();
    assert_eq!(access(), before);
}

#[tokio::test]
async fn every_revocation_reaches_a_server_that_has_only_the_file_itself() {
    let keys = Keys::default();
    let added = [keys.add("a", &[]).await, keys.add("b", &[]).await];
    // A hard link holds on to the file as a container's mount does.
    let mounted = format!("{}.mounted", keys.path);
    fs::hard_link(&keys.path, &mounted).unwrap();
    let edge = Edge::start(&["--api-keys", &mounted]).await;
    for (name, key) in ["a", "b"].into_iter().zip(added) {
        comes_to_answer(&edge, &key, 200).await;
        keys.command(&["revoke", name]).await.success();
        comes_to_answer(&edge, &key, 401).await;
    }
}

#[tokio::test]
async fn writers_at_once_lose_no_key() {
    let keys = Keys::default();
    let names = ["a", "b", "c", "d", "e", "f"];
    join_all(names.map(|name| keys.add(name, &[]))).await;
    assert_eq!(
        keys.command(&["list"]).await.success().lines().count(),
        1 + names.len()
    );
}

#[tokio::test]
async fn an_invalid_key_file_stops_a_start() {
    let keys = Keys::default();
    fs::write(&keys.path, "{ broken").unwrap();
    assert_contains_all(
        &Edge::builder()
            .args(&["--api-keys", &keys.path])
            .refusal()
            .await,
        &[&keys.path, "key new"],
    );
}

#[tokio::test]
async fn limits_follow_the_key_and_its_own_quota() {
    let keys = Keys::default();
    let (plain, own) = (
        keys.add("plain", &[]).await,
        keys.add("own", &["--rate-limit", "3/h"]).await,
    );
    let edge = Edge::start(&["--api-keys", &keys.path, "--rate-limit", "1/h"]).await;
    for (key, quota) in [(plain, 1), (own, 3)] {
        for host in 1..=4 {
            assert_eq!(
                is_admitted(&whoami(&key).from_host(host), &edge).await,
                host <= quota
            );
        }
    }
}

#[tokio::test]
async fn past_the_budget_of_failures_only_bad_credentials_are_throttled() {
    let (_keys, key, edge) = with_a_key().await;
    let stale = whoami(&format!("ApiKey acme:{}", "0".repeat(64)));
    assert_eq!(stale.send(&edge.url).await.status, 401);
    let throttled = wait_until("429", async || {
        Some(stale.send(&edge.url).await).filter(|reply| reply.status == 429)
    })
    .await;
    assert_ne!(throttled.header("retry-after"), "");
    assert_eq!(whoami(&key).send(&edge.url).await.status, 200);
    assert_eq!(stale.from_host(2).send(&edge.url).await.status, 401);
}

#[tokio::test]
async fn calls_are_challenged_and_the_documents_stay_open() {
    let (_keys, _, with_keys) = with_a_key().await;
    for edge in [with_keys, Edge::start(&["--require-auth"]).await] {
        let invalid = r#"Bearer error="invalid_token""#;
        let bare = r#"Bearer realm="mcp""#;
        for (request, challenge) in [
            (echo(), bare),
            (whoami("ApiKey short"), bare),
            (whoami("Bearer other"), invalid),
        ] {
            let reply = request.send(&edge.url).await;
            assert_eq!(
                (reply.status, reply.header("www-authenticate")),
                (401, challenge)
            );
        }
        for path in [
            "/mcp/server-card",
            "/.well-known/oauth-protected-resource",
            "/health",
        ] {
            assert_eq!(get(&edge.at(path)).await.status, 200, "{path}");
        }
    }
}

#[tokio::test]
async fn allowing_anyone_contradicts_requiring_a_credential() {
    let keys = Keys::default();
    keys.add("ci", &[]).await;
    for flags in [&["--require-auth"][..], &["--api-keys", &keys.path]] {
        let error = Edge::builder()
            .args(flags)
            .args(&["--allow-anonymous"])
            .refusal()
            .await;
        assert_contains_all(&error, &["--allow-anonymous", "--require-auth"]);
    }
}

#[tokio::test]
async fn exposing_a_server_with_no_authentication_takes_a_decision() {
    for exposure in [["--listen", "0.0.0.0:8080"], ["--allow-host", "a.example"]] {
        let validate = async |flags: &[&str]| {
            run(binary()
                .arg("config")
                .args(exposure)
                .args(flags)
                .args(["--", "cat"]))
            .await
        };
        assert_contains_all(
            &validate(&[]).await.failure(),
            &[exposure[1], "--api-keys", "--allow-anonymous"],
        );
        validate(&["--allow-anonymous"]).await.success();
        validate(&["--require-auth"]).await.success();
    }
}
