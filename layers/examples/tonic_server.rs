//! HostAllowlist and AuthParse on a tonic server.

use mcp_edge_layers::{AuthParse, Credential, HostAllowlist};
use tokio::net::TcpListener;
use tonic::{
    Request, Status,
    service::InterceptorLayer,
    transport::{Server, server::TcpIncoming},
};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    Ok(serve(TcpListener::bind("127.0.0.1:8080").await?).await?)
}

async fn serve(listener: TcpListener) -> Result<(), tonic::transport::Error> {
    let (_, health) = tonic_health::server::health_reporter();
    Server::builder()
        .layer(HostAllowlist::default())
        .layer(AuthParse::new())
        .layer(InterceptorLayer::new(require_credential))
        .add_service(health)
        .serve_with_incoming(TcpIncoming::from(listener))
        .await
}

/// The credential is only parsed. A real server would verify it here.
fn require_credential(request: Request<()>) -> Result<Request<()>, Status> {
    match request.extensions().get::<Credential>() {
        Some(_) => Ok(request),
        None => Err(Status::unauthenticated("Send a Bearer token or an ApiKey.")),
    }
}

#[cfg(test)]
#[path = "../tests/support/mod.rs"]
mod support;

#[tokio::test]
async fn a_call_needs_an_allowed_host_and_a_credential() {
    use tonic::{Code, transport::Endpoint};
    use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

    let endpoint = Endpoint::new(support::spawn(serve).await).unwrap();
    let check = async |origin: &str, authorization: &str| {
        let channel = endpoint
            .clone()
            .origin(origin.parse().unwrap())
            .connect()
            .await
            .unwrap();
        let mut request = Request::new(HealthCheckRequest::default());
        request
            .metadata_mut()
            .insert("authorization", authorization.parse().unwrap());
        HealthClient::new(channel).check(request).await
    };
    assert!(check("http://localhost", "Bearer token").await.is_ok());
    assert_eq!(
        check("http://localhost", "Basic token")
            .await
            .unwrap_err()
            .code(),
        Code::Unauthenticated
    );
    // A refusal is JSON and not gRPC, so the client can report only its HTTP status.
    assert!(
        check("http://other.example", "Bearer token")
            .await
            .unwrap_err()
            .message()
            .contains("403")
    );
}
