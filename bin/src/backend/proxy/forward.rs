//! The original bytes to the upstream, and its reply back.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header, request::Parts};
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use mcp_edge_layers::{
    Message, Refusal, ResponseBody,
    envelope::{Holder, UNCOUNTED_SIZE},
    header::{SESSION_ID, has_media_type, is_encoded},
    wire::Frame,
};
use mcp_edge_service::{CallStatus, CallStatusSlot, Error};

use super::{
    body::{ProxyBody, Room, Watch},
    reply_watch::{ReplyWatch, accept_only_gzip, classify_response, parse_response},
    rewrite::Rewrite,
    trailing::Trailing,
};
use crate::backend::{
    failure::{build_bad_gateway_error, build_permanent_error, failed},
    upstream::http::{
        Client,
        headers::clean_for_client,
        refusal::{build_credential_error, build_early_rejection, build_not_mcp_error, redirects},
    },
};

/// A JSON reply up to this size is checked before it is passed on. A larger one is streamed.
const MAX_CHECKED_SIZE: usize = 1 << 20;

type Forwarded = Response<ResponseBody<ProxyBody>>;

enum Content {
    Whole(Bytes),
    Streamed(ProxyBody),
}

/// The response in a forwarded reply, where it may tell of the server's eras: an error, or the result of a handshake.
#[derive(Clone)]
pub(super) struct EraEvidence(pub(super) Arc<Frame>);

/// A streamed reply ends early at `end`.
pub(super) async fn forward(
    client: &Client,
    head: &Parts,
    mut headers: HeaderMap,
    end: Option<BoxFuture<'static, ()>>,
) -> Result<Forwarded, Error> {
    let (message, slot) = (
        head.extensions.get::<Message>(),
        head.extensions.get::<CallStatusSlot>(),
    );
    let is_opening =
        message.is_some_and(|message| matches!(message.method(), "initialize" | "server/discover"));
    let rewrite = Rewrite::from_request(head, &client.settings.credentials);
    if rewrite.is_some() {
        headers.insert(
            header::ACCEPT_ENCODING,
            HeaderValue::from_static("identity"),
        );
    } else if is_opening {
        headers.remove(header::ACCEPT_ENCODING);
    } else if slot.is_some() {
        accept_only_gzip(&mut headers);
    }
    let body = message.map(Message::bytes).cloned().unwrap_or_default();
    let (mut reply, body) = client
        .send(head.method.clone(), headers, body)
        .await?
        .into_parts();
    clean_for_client(&mut reply.headers);
    let status = reply.status;
    match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            if client.is_refused_itself(&reply, &head.headers, &head.extensions) {
                return Ok(failure(head, build_credential_error(status)));
            }
            Box::pin(client.oauth.adopt_challenge(&mut reply.headers)).await;
        }
        _ if status.is_redirection() => return Err(redirects(&reply.headers)),
        _ => {}
    }

    let is_json = has_media_type(&reply.headers, "application/json");
    let is_stream = status.is_success() && has_media_type(&reply.headers, "text/event-stream");
    let is_plain = !is_encoded(&reply.headers);
    if rewrite.is_some() && !is_plain && !body.is_end_stream() {
        tracing::warn!(
            "the upstream compresses a reply that must be rewritten; make it respect Accept-Encoding"
        );
        return Err(build_permanent_error(
            "sent a compressed reply, though the request did not accept one",
        ));
    }
    let rewriter = rewrite.map(|rewrite| rewrite.start(status, &mut reply.headers));
    let watch = |request: &Message| {
        let request = (is_stream && is_plain).then(|| request.clone());
        (request.is_some() || slot.is_some()).then(|| Watch {
            reply: ReplyWatch::new(&reply.headers, ReplyWatch::FLAGS),
            request,
            slot: slot.cloned(),
            trailing: Trailing::new(client, Holder::of(&head.extensions)),
        })
    };

    let size = body.size_hint().exact().map_or(MAX_CHECKED_SIZE, |size| {
        size.min(MAX_CHECKED_SIZE as u64) as usize
    });
    let (budget, holder) = (&client.context.budget, || Holder::of(&head.extensions));
    let room = match size {
        _ if is_stream => Room::ForEachFrame(budget.clone(), holder()),
        ..=UNCOUNTED_SIZE => Room::Reserved { _permit: None },
        _ => Room::Reserved {
            _permit: Some(Box::pin(budget.reserve_reply(holder(), size)).await),
        },
    };
    let streamed =
        |start, rest, watch| Content::Streamed(ProxyBody::new(start, rest, watch, end, room));
    let mut telling = None;
    let content = match message.filter(|message| message.is_request()) {
        _ if status.is_client_error() => match read_start(body).await {
            Ok((start, Some(rest))) => streamed(start, rest, None),
            Ok((whole, None)) => {
                telling = parse_response(&whole);
                Content::Whole(whole)
            }
            Err(_) => {
                let refusal = Refusal::new(status, build_early_rejection(status).to_string())
                    .answering(message.and_then(Message::id));
                reply.headers.remove(header::CONTENT_ENCODING);
                reply.headers.insert(
                    header::CONTENT_TYPE,
                    HeaderValue::from_static("application/json"),
                );
                Content::Whole(refusal.into_response().into_body())
            }
        },
        None => streamed(Bytes::new(), body, None),
        // A legacy server may answer on the client's standing stream.
        Some(_) if status == StatusCode::ACCEPTED && head.headers.contains_key(&SESSION_ID) => {
            slot.inspect(|slot| slot.fill(CallStatus::Unknown));
            streamed(Bytes::new(), body, None)
        }
        Some(_) if !is_json && !is_stream => return Err(build_not_mcp_error(status)),
        Some(request) if is_opening && is_stream && is_plain => {
            let (start, rest);
            (start, rest, telling) = Box::pin(read_to_response(body, &reply.headers)).await;
            streamed(start, rest, watch(request))
        }
        Some(request) if is_stream || !is_plain => streamed(Bytes::new(), body, watch(request)),
        Some(request) => match read_start(body).await? {
            (start, Some(rest)) => streamed(start, rest, watch(request)),
            (whole, None) => {
                let response = parse_response(&whole).ok_or_else(|| build_not_mcp_error(status))?;
                slot.inspect(|slot| slot.fill(classify_response(&response)));
                telling =
                    Some(response).filter(|response| is_opening || response.get("error").is_some());
                Content::Whole(whole)
            }
        },
    };
    let body = match (content, rewriter) {
        (Content::Whole(whole), None) => whole.into(),
        (Content::Whole(whole), Some(rewriter)) => rewriter.rewrite_whole(whole).into(),
        (Content::Streamed(body), rewriter) => ResponseBody::inner(body.with_rewriter(rewriter)),
    };
    if is_stream {
        reply
            .headers
            .insert("x-accel-buffering", HeaderValue::from_static("no"));
    }
    // The version and the extensions of the reply describe the other connection.
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, reply.headers);
    telling.map(|frame| response.extensions_mut().insert(EraEvidence(frame.into())));
    Ok(response)
}

/// A stream's bytes as far as its response, the rest of it, and the outer levels of that response.
async fn read_to_response(
    mut body: Incoming,
    headers: &HeaderMap,
) -> (Bytes, Incoming, Option<Frame>) {
    let (mut start, mut watch, mut response) = (
        Vec::new(),
        ReplyWatch::new(headers, ReplyWatch::NAMES),
        None,
    );
    while response.is_none() && start.len() <= MAX_CHECKED_SIZE {
        let Some(Ok(frame)) = body.frame().await else {
            break;
        };
        let data = frame.into_data().unwrap_or_default();
        start.extend_from_slice(&data);
        response = watch.see(&data);
    }
    (start.into(), body, response.and_then(Result::ok))
}

/// The body's first bytes, and the body itself if it has more.
async fn read_start(mut body: Incoming) -> Result<(Bytes, Option<Incoming>), Error> {
    let mut start = Vec::new();
    while start.len() as u64 + body.size_hint().lower() <= MAX_CHECKED_SIZE as u64 {
        let Some(frame) = body.frame().await else {
            return Ok((start.into(), None));
        };
        let data = frame
            .map_err(|_| build_bad_gateway_error("broke off"))?
            .into_data()
            .unwrap_or_default();
        if start.is_empty() && body.is_end_stream() {
            return Ok((data, None));
        }
        start.extend_from_slice(&data);
    }
    Ok((start.into(), Some(body)))
}

pub(super) fn failure(head: &Parts, error: Error) -> Forwarded {
    failed(head.extensions.get(), StatusCode::BAD_GATEWAY, error).map(ResponseBody::from)
}
