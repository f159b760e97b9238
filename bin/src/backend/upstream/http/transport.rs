//! Either of the two transports that a server at a URL may speak.

use futures_util::{FutureExt, future::Either};
use mcp_edge_layers::wire::Frame;
use mcp_edge_service::{Call, CancellationToken, Error};

use super::session::Session;
use crate::backend::upstream::{
    connection::{Failure, Replies, Request, Transport},
    duplex::Duplex,
    sink::{Inbox, Responder},
};

/// Streamable HTTP, or HTTP+SSE.
pub(in crate::backend) type HttpTransport = Either<Session, Duplex>;

macro_rules! either {
    ($this:expr, $it:ident => $expression:expr) => {
        match $this {
            Either::Left($it) => $expression,
            Either::Right($it) => $expression,
        }
    };
}

impl<A: Transport, B: Transport> Transport for Either<A, B> {
    type Replies = Either<A::Replies, B::Replies>;

    fn ties_logs_to_calls(&self) -> bool {
        either!(self, it => it.ties_logs_to_calls())
    }

    fn request(
        &self,
        request: Request<'_>,
    ) -> impl Future<Output = Result<Self::Replies, Failure>> + Send {
        match self {
            Self::Left(it) => it
                .request(request)
                .map(|replies| replies.map(Either::Left))
                .left_future(),
            Self::Right(it) => it
                .request(request)
                .map(|replies| replies.map(Either::Right))
                .right_future(),
        }
    }

    fn post(&self, method: &str, json: String, call: Option<&Call>) {
        either!(self, it => it.post(method, json, call));
    }

    fn responder(&self) -> Responder {
        either!(self, it => it.responder())
    }

    fn passes_roots(&self) -> bool {
        either!(self, it => it.passes_roots())
    }

    fn has_server_state(&self) -> bool {
        either!(self, it => it.has_server_state())
    }

    async fn open_changes(&self) -> bool {
        either!(self, it => it.open_changes().await)
    }

    fn inbox(&self) -> &Inbox {
        either!(self, it => it.inbox())
    }

    fn closed(&self) -> &CancellationToken {
        either!(self, it => it.closed())
    }
}

impl<A: Replies, B: Replies> Replies for Either<A, B> {
    async fn next(&mut self) -> Result<Frame, Error> {
        either!(self, it => it.next().await)
    }
}
