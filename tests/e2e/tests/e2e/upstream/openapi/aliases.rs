//! Restricting patterns match an `operationId`.

use mcp_edge_e2e::{assert_contains_all, binary, run};

use super::*;

async fn start_api() -> Api {
    Api::start(openapi(
        json!({"/repos": {"get": {"operationId": "repos/list"}, "delete": {"operationId": "repos/delete"}}}),
    ))
    .await
}

#[tokio::test]
async fn rules_and_quotas_match_an_operation_id() {
    let api = start_api().await;
    for (table, prefix) in [("[upstream]", ""), ("[servers.hub]", "hub_")] {
        let rules =
            "[[policy.deny]]\ntools = ['repos/delete']\n[rate_limit.names]\n'repos/list' = '1/h'";
        let edge = Edge::builder()
            .config(&format!("{table}\n{}{rules}", api.table()))
            .start()
            .await;
        assert_eq!(
            Request::call(&format!("{prefix}repos_delete"), json!({}))
                .send(&edge.url)
                .await
                .status,
            403
        );
        let list_name = format!("{prefix}repos_list");
        assert_eq!(keys(&tools(&edge).await), [&list_name]);
        assert_eq!(
            api.request(&edge, Request::call(&list_name, json!({})))
                .await
                .line,
            "GET /repos"
        );
        assert_contains_all(
            &api.refusal(&edge, Request::call(&list_name, json!({})))
                .await,
            &["rate limit"],
        );
    }
    let edge = api
        .edge("[[policy.allow]]\ntools = ['repos/delete', 'repos_list']")
        .start()
        .await;
    assert_eq!(keys(&tools(&edge).await), ["repos_list"]);
}

#[tokio::test]
async fn exclude_matches_the_merged_name_and_tools_reports_a_typo() {
    let api = start_api().await;
    for (table, pattern, exit_code) in [
        ("[servers.hub]", "hub_repos_delete", 0),
        ("[servers.hub]", "hub_repos/delete", 0),
        ("[servers.hub]", "method:DELETE", 0),
        ("[upstream]", "repos/delete", 0),
        ("[servers.hub]", "repos/remove", 1),
        ("[upstream]", "repos/remove", 1),
    ] {
        let file = ConfigFile::new(&format!("{table}\n{}exclude = ['{pattern}']", api.table()));
        let output = run(binary().args(["tools", "--config"]).arg(&file.path)).await;
        assert_eq!(output.code, Some(exit_code), "{output:?}");
        let expected = if exit_code == 0 {
            "repos_delete: include or exclude"
        } else {
            "unused    exclude \"repos/remove\""
        };
        assert_contains_all(&output.stdout, &[expected]);
    }
}
