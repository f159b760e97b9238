//! An allowlist closes the methods that no rule opens.

use mcp_edge_e2e::{Edge, binary, run};
use serde_json::json;

use super::support::{mock::Mock, *};

const ALLOWLIST: &str = "[[policy.allow]]\ntools = ['echo']\n";

#[tokio::test]
async fn closes_other_methods_whether_forwarded_or_translated() {
    let mock = Mock::start(Era::Modern).await;
    let edge = mock
        .edge()
        .config(&format!("{ALLOWLIST}methods = ['acme/open']"))
        .start()
        .await;
    for era in Era::BOTH {
        for (method, expected) in [
            ("skills/list", 403),
            ("acme/exec", 403),
            ("Acme/Open", 403),
            ("acme/open", 200),
        ] {
            assert_eq!(
                era.request(method, json!({})).send(&edge.url).await.status,
                expected,
                "{method}"
            );
        }
        assert_eq!(
            era.call("echo", json!({})).send(&edge.url).await.status,
            200
        );
    }
    assert_eq!(
        notification("acme/exec", json!({}))
            .send(&edge.url)
            .await
            .status,
        403
    );
    assert_eq!(
        ["skills/list", "acme/exec", "acme/open"].map(|method| mock.seen(method).is_empty()),
        [true, true, false]
    );
}

#[tokio::test]
async fn check_passes_under_an_allowlist() {
    for rules in [ALLOWLIST, "[[policy.allow]]\nmethods = ['skills/*']"] {
        let edge = Edge::builder().config(rules).start().await;
        run(binary().args(["check", &edge.url])).await.success();
    }
}
