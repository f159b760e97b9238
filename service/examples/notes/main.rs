//! A notebook, served on the address in its argument or, with `stdio`, to the client that starts it.
//!
//! Over HTTP, whoever sends the `ADMIN_TOKEN` of its environment as a Bearer token is the admin.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, env};

use mcp_edge_service::{
    Call, Json, Listener, McpService, Resource, Result, Server, Sessions, Stdio, Tool,
    layers::{Authenticate, CallerSource, Credential, MethodGuard, Principal, Stack, Verification},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;
use tower::Layer;

#[derive(Deserialize, JsonSchema)]
struct NewNote {
    /// What the note says.
    text: String,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct NoteId {
    id: u64,
}

#[derive(Deserialize, JsonSchema)]
struct Confirm {
    sure: bool,
}

/// The last id, and the notes.
#[derive(Default)]
struct Notes(Mutex<(u64, BTreeMap<u64, String>)>);

impl Notes {
    async fn add(&self, NewNote { text }: NewNote) -> Json<NoteId> {
        let (id, notes) = &mut *self.0.lock().await;
        *id += 1;
        notes.insert(*id, text);
        Json(NoteId { id: *id })
    }

    async fn read(&self, NoteId { id }: NoteId) -> Option<String> {
        self.0.lock().await.1.get(&id).cloned()
    }

    async fn delete(&self, NoteId { id }: NoteId, call: Call) -> Result<&'static str> {
        let Some(Confirm { sure: true }) = call.elicit("confirm", &format!("Delete note {id}?"))?
        else {
            return Ok("Kept.");
        };
        self.0
            .lock()
            .await
            .1
            .remove(&id)
            .ok_or("There is no such note.")?;
        Ok("Deleted.")
    }

    async fn clear(&self) -> String {
        format!(
            "Deleted {}.",
            std::mem::take(&mut self.0.lock().await.1).len()
        )
    }
}

fn service() -> Result<McpService> {
    let server = Server::new("notes", "1.0.0")
        .state(Notes::default())
        .tool(Tool::new("add", "Adds a note.", Notes::add))
        .tool(
            Tool::new(
                "delete",
                "Deletes a note, if the user agrees.",
                Notes::delete,
            )
            .elicits::<Confirm>(),
        )
        .tool(Tool::new("clear", "Deletes all notes.", Notes::clear).require_scope("admin"))
        .resource(Resource::template("notes://{id}", "note", Notes::read));
    Ok(server.build()?.sessions(Sessions::new()))
}

fn admin() -> Principal {
    Principal::new("admin").with_scopes(["admin"])
}

#[tokio::main]
async fn main() -> Result<()> {
    let address = env::args().nth(1).unwrap_or("127.0.0.1:8080".into());
    if address == "stdio" {
        return Ok(Stdio::new(service()?).principal(admin()).serve().await?);
    }
    // Digests are compared, so that the time it takes tells nothing of the token.
    let token = env::var("ADMIN_TOKEN").ok().map(Sha256::digest);
    let verify = move |sent: &Credential| match Some(Sha256::digest(sent.expose())) == token {
        true => Verification::Verified(admin()),
        false => Verification::Rejected("the token is unknown".into()),
    };
    let stack = Stack::new(CallerSource::peer())
        .methods(MethodGuard::with_sessions())
        .authenticate(Authenticate::new(CallerSource::peer()).verifier(verify));
    let listener = Listener::bind(address).await?;
    println!("http://{}/mcp", listener.local_addr());
    listener.serve(stack.layer(service()?)).await;
    Ok(())
}
