//! A [`Client`] for testing a server with no socket.

mod answer;

use std::{collections::VecDeque, fmt};

use bytes::Bytes;
use http::Extensions;
use mcp_edge_layers::{Principal, Revision, wire::meta};
use serde_json::{Value, json};
use tokio::sync::mpsc::Receiver;

pub use self::answer::Answer;
use super::{conversation::Conversation, http::McpService};
use crate::call::Error;

/// Calls a server as a client of either era would, on the test's tokio runtime.
///
/// It declares every capability, asks for progress and for logs of every level, and answers questions from a script,
/// which holds for the next request.
///
/// As over HTTP, a legacy client has a session only if the service has [`sessions`](McpService::sessions). Without one
/// it cannot be asked for input. [`over_stdio`](Self::over_stdio) tests a server that is served on stdio.
///
/// ```
/// # #[tokio::main] async fn main() -> mcp_edge_service::Result<()> {
/// use mcp_edge_service::{Call, Result, Server, Tool, layers::Principal, testing::Client};
/// use serde_json::json;
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Confirm {
///     sure: bool,
/// }
///
/// async fn purge(call: Call) -> Result<&'static str> {
///     let answer = call.elicit("confirm", "Delete everything?")?;
///     Ok(if let Some(Confirm { sure: true }) = answer { "Deleted." } else { "Kept." })
/// }
///
/// let service = Server::new("notes", "1.0.0").tool(Tool::new("purge", "", purge).require_principal()).build()?;
///
/// let mut client = Client::new(&service).principal(Principal::new("owner"));
/// let answer = client.accept(json!({"sure": true})).call("purge", json!({})).await?;
/// assert_eq!(answer.questions[0]["message"], "Delete everything?");
/// assert_eq!(answer.text(), "Deleted.");
/// assert!(Client::legacy(&service).call("purge", json!({})).await?.is_error());
/// # Ok(()) }
/// ```
pub struct Client {
    service: McpService,
    revision: Revision,
    has_session: bool,
    capabilities: Value,
    extensions: Extensions,
    script: VecDeque<Value>,
    last_id: u64,
    /// Opened by the first request. A request that is dropped or goes unanswered closes it, which cancels the call.
    connection: Option<Connection>,
}

type Connection = (Conversation, Receiver<Bytes>);

impl Client {
    /// An anonymous client of revision 2026-07-28.
    pub fn new(service: &McpService) -> Self {
        Self::of_revision(service, Revision::LATEST)
    }

    /// An anonymous client of revision 2025-11-25.
    pub fn legacy(service: &McpService) -> Self {
        Self::of_revision(service, Revision::LATEST_LEGACY)
    }

    /// An anonymous client of any revision.
    pub fn of_revision(service: &McpService, revision: Revision) -> Self {
        Self {
            service: service.clone(),
            revision,
            has_session: service.has_sessions(),
            capabilities: json!({"elicitation": {"form": {}, "url": {}}, "sampling": {"tools": {}}, "roots": {}}),
            extensions: Extensions::new(),
            script: VecDeque::new(),
            last_id: 0,
            connection: None,
        }
    }

    /// Gets what stdio gives: a legacy client has a session, whether or not the service keeps any for HTTP.
    pub fn over_stdio(self) -> Self {
        Self {
            has_session: true,
            connection: None,
            ..self
        }
    }

    /// Calls as this principal.
    pub fn principal(self, principal: Principal) -> Self {
        self.extension(principal)
    }

    /// Gives each call what a layer would have attached, such as a [`Credential`](mcp_edge_layers::Credential).
    pub fn extension<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        self.extensions.insert(value);
        Self {
            connection: None,
            ..self
        }
    }

    /// Declares only these capabilities.
    pub fn capabilities(self, capabilities: Value) -> Self {
        Self {
            capabilities,
            connection: None,
            ..self
        }
    }

    /// Adds to the script: fill in a form with `content`.
    pub fn accept(&mut self, content: Value) -> &mut Self {
        self.answer(json!({"action": "accept", "content": content}))
    }

    /// Adds to the script: decline a form or a URL.
    pub fn decline(&mut self) -> &mut Self {
        self.answer(json!({"action": "decline"}))
    }

    /// Adds to the script: the result for a question of any kind. Questions that come together are in the order of their keys.
    pub fn answer(&mut self, result: Value) -> &mut Self {
        self.script.push_back(result);
        self
    }

    /// Calls a tool. One that fails gives an answer that [is an error](Answer::is_error).
    pub async fn call(&mut self, tool: &str, arguments: Value) -> Result<Answer, Error> {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))
            .await
    }

    /// Reads a resource.
    pub async fn read(&mut self, uri: &str) -> Result<Answer, Error> {
        self.request("resources/read", json!({"uri": uri})).await
    }

    /// The names of the tools that this client sees, from all pages.
    pub async fn tools(&mut self) -> Result<Vec<String>, Error> {
        let (mut names, mut params) = (Vec::new(), json!({}));
        loop {
            let page = self.request("tools/list", params).await?.result;
            names.extend(
                page["tools"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|it| it["name"].as_str().map(String::from)),
            );
            let Some(cursor) = page.get("nextCursor") else {
                return Ok(names);
            };
            params = json!({"cursor": cursor});
        }
    }

    /// Makes any request, whose `params` are an object.
    ///
    /// # Errors
    /// The server's JSON-RPC error, or a failure if it asks a question after the script has run out.
    pub async fn request(&mut self, method: &str, mut params: Value) -> Result<Answer, Error> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let mut answer = Answer::default();
        params["_meta"][meta::PROGRESS_TOKEN] = "progress".into();
        if self.revision.is_modern() {
            params["_meta"][meta::PROTOCOL_VERSION] = self.revision.as_str().into();
            params["_meta"][meta::CLIENT_INFO] = client_info();
            params["_meta"][meta::CLIENT_CAPABILITIES] = self.capabilities.clone();
            params["_meta"][meta::LOG_LEVEL] = "debug".into();
        }
        let mut response = self
            .exchange(&mut connection, method, &params, &mut answer)
            .await?;
        while response["result"]["resultType"] == "input_required" {
            params["requestState"] = response["result"]["requestState"].take();
            params["inputResponses"] = json!({});
            for (key, question) in response["result"]["inputRequests"]
                .as_object()
                .into_iter()
                .flatten()
            {
                params["inputResponses"][key] = self.next_in_script(question, &mut answer)?;
            }
            response = self
                .exchange(&mut connection, method, &params, &mut answer)
                .await?;
        }
        self.connection = Some(connection);
        self.script.clear();
        answer.result = self.result_of(response)?;
        Ok(answer)
    }

    async fn connect(&mut self) -> Result<Connection, Error> {
        let mut connection = Conversation::new(&self.service, self.extensions.clone());
        if !self.revision.is_modern() {
            if !self.has_session {
                connection.0.stateless_revision = Some(self.revision);
            }
            let hello = json!({"protocolVersion": self.revision, "capabilities": self.capabilities, "clientInfo": client_info()});
            for (method, params) in [
                ("initialize", hello),
                ("logging/setLevel", json!({"level": "debug"})),
            ] {
                let response = self
                    .exchange(&mut connection, method, &params, &mut Answer::default())
                    .await?;
                self.result_of(response)?;
            }
            send(
                &mut connection,
                json!({"method": "notifications/initialized"}),
            )
            .await;
        }
        Ok(connection)
    }

    async fn exchange(
        &mut self,
        connection: &mut Connection,
        method: &str,
        params: &Value,
        answer: &mut Answer,
    ) -> Result<Value, Error> {
        self.last_id += 1;
        send(
            connection,
            json!({"id": self.last_id, "method": method, "params": params}),
        )
        .await;
        loop {
            let frame = connection
                .1
                .recv()
                .await
                .expect("the conversation holds a sender");
            let mut frame: Value = serde_json::from_slice(&frame)
                .map_err(|error| Error::failure(error.to_string()))?;
            match frame["method"].as_str() {
                None => return Ok(frame),
                Some(_) if frame.get("id").is_some() => {
                    let result = self.next_in_script(&frame, answer)?;
                    send(connection, json!({"id": frame["id"], "result": result})).await;
                }
                Some("notifications/progress") => answer.progress.push(frame["params"].take()),
                Some("notifications/message") => answer.logs.push(frame["params"].take()),
                Some(_) => answer.notifications.push(frame),
            }
        }
    }

    fn next_in_script(&mut self, question: &Value, answer: &mut Answer) -> Result<Value, Error> {
        answer.questions.push(question["params"].clone());
        self.script
            .pop_front()
            .ok_or_else(|| Error::failure(format!("The script has no answer for {question}.")))
    }

    fn result_of(&self, mut response: Value) -> Result<Value, Error> {
        match response.get("error") {
            Some(error) => Err(Error::relayed(&error.to_string(), self.revision)),
            None => Ok(response["result"].take()),
        }
    }
}

async fn send((conversation, _): &mut Connection, mut message: Value) {
    message["jsonrpc"] = "2.0".into();
    conversation.receive(message.to_string().into()).await;
}

fn client_info() -> Value {
    json!({"name": "test-client", "version": env!("CARGO_PKG_VERSION")})
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("revision", &self.revision)
            .finish_non_exhaustive()
    }
}
