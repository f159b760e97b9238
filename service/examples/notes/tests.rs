use mcp_edge_service::{Result, testing::Client};
use serde_json::json;

use super::{admin, service};

#[tokio::test]
async fn a_note_is_deleted_only_if_the_user_agrees() -> Result<()> {
    for mut client in [Client::new(&service()?), Client::legacy(&service()?)] {
        assert_eq!(
            client
                .call("add", json!({"text": "Buy milk."}))
                .await?
                .structured(),
            &json!({"id": 1})
        );

        let kept = client.decline().call("delete", json!({"id": 1})).await?;
        assert_eq!(kept.questions[0]["message"], "Delete note 1?");
        assert_eq!(client.read("notes://1").await?.text(), "Buy milk.");

        assert_eq!(
            client
                .accept(json!({"sure": true}))
                .call("delete", json!({"id": 1}))
                .await?
                .text(),
            "Deleted."
        );
        assert!(client.read("notes://1").await.is_err());
    }
    Ok(())
}

#[tokio::test]
async fn only_the_admin_clears_the_notes() -> Result<()> {
    let service = service()?;
    Client::new(&service)
        .call("add", json!({"text": "Buy milk."}))
        .await?;
    assert!(
        Client::new(&service)
            .call("clear", json!({}))
            .await?
            .is_error()
    );
    assert_eq!(
        Client::new(&service)
            .principal(admin())
            .call("clear", json!({}))
            .await?
            .text(),
        "Deleted 1."
    );
    Ok(())
}
