//! TLS from PEM files.

use std::fs;

use mcp_edge_e2e::{Certificate, Edge, ProcessOutput, assert_contains_all, binary, run};
use tokio::process::Command;

async fn serving(certificate: &Certificate) -> Edge {
    Edge::start(&[
        "--tls-cert",
        &certificate.chain,
        "--tls-key",
        &certificate.key,
    ])
    .await
}

async fn call(edge: &Edge, trusted: &Certificate, protocol: &str) -> ProcessOutput {
    let body = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","arguments":{"text":"hello"}}}"#;
    let mut curl = Command::new("curl");
    curl.args([
        "-sS",
        "--noproxy",
        "*",
        protocol,
        "--cacert",
        &trusted.chain,
        "-w",
        " HTTP/%{http_version}",
    ]);
    run(curl.args([
        "-H",
        "Content-Type: application/json",
        "-d",
        body,
        &edge.url,
    ]))
    .await
}

#[tokio::test]
async fn both_http_versions_are_served() {
    let certificate = Certificate::generate().await;
    let edge = serving(&certificate).await;
    for (protocol, version) in [("--http1.1", "HTTP/1.1"), ("--http2", "HTTP/2")] {
        assert_contains_all(
            &call(&edge, &certificate, protocol).await.success(),
            &["hello", version],
        );
    }
    run(binary()
        .args(["check", &edge.url])
        .env("SSL_CERT_FILE", &certificate.chain))
    .await
    .success();
}

#[tokio::test]
async fn a_renewal_counts_once_both_files_match() {
    let (old, served, new) = tokio::join!(
        Certificate::generate(),
        Certificate::generate(),
        Certificate::generate()
    );
    fs::copy(&old.chain, &served.chain).unwrap();
    fs::copy(&old.key, &served.key).unwrap();
    let edge = serving(&served).await;

    fs::copy(&new.chain, &served.chain).unwrap();
    edge.process
        .wait_for_line("the last good certificate stays")
        .await;
    call(&edge, &old, "--http2").await.success();

    fs::copy(&new.key, &served.key).unwrap();
    edge.process
        .wait_for_line("loaded the renewed certificate")
        .await;
    call(&edge, &new, "--http2").await.success();
    assert_ne!(call(&edge, &old, "--http2").await.code, Some(0));
}

#[tokio::test]
async fn wrong_files_stop_the_start() {
    let (one, other) = tokio::join!(Certificate::generate(), Certificate::generate());
    let cases = [
        (&one.chain, &other.key, "is not the key of"),
        (&one.key, &one.key, "holds no PEM certificate"),
        (
            &one.chain,
            &one.chain,
            "holds no unencrypted PEM private key",
        ),
    ];
    for (chain, key, cause) in cases {
        assert_contains_all(
            &Edge::builder()
                .args(&["--tls-cert", chain, "--tls-key", key])
                .refusal()
                .await,
            &[cause],
        );
    }
}

#[tokio::test]
async fn curl_gets_every_early_refusal_over_http2() {
    let (certificate, upload) = (
        Certificate::generate().await,
        tempfile::NamedTempFile::new().unwrap(),
    );
    fs::write(&upload, vec![b' '; 3 << 20]).unwrap();
    let edge = serving(&certificate).await;
    for _ in 0..30 {
        let mut curl = Command::new("curl");
        curl.args([
            "-sS",
            "--noproxy",
            "*",
            "--http2",
            "--cacert",
            &certificate.chain,
            "-w",
            " %{http_code}",
        ]);
        curl.args([
            "--data-binary",
            &format!("@{}", upload.path().display()),
            &edge.at("/elsewhere"),
        ]);
        assert_contains_all(&run(&mut curl).await.success(), &["jsonrpc", " 404"]);
    }
}
