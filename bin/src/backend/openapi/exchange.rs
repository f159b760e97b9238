//! Sending a request, and reading its reply whole.

use std::io::Read;

use bytes::Bytes;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http::{
    HeaderMap, Method, StatusCode, Uri,
    header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, LOCATION},
    response::Parts,
};
use mcp_edge_layers::envelope::{ByteBudget, Holder, SMALL_SIZE};
use mcp_edge_service::Error;

use crate::backend::upstream::http::{Messages, Origin, unreachable};

const MAX_REDIRECTS: usize = 5;
/// A result has JSON twice, and once escaped.
const RESULT_WEIGHT: usize = 3;

pub(super) struct Reply {
    pub(super) head: Parts,
    pub(super) body: Vec<u8>,
    /// The URL that answered, after any redirects.
    pub(super) url: Uri,
    /// The status of the first redirect that led to another resource. The reply is then not the operation's own.
    pub(super) redirect_status: Option<StatusCode>,
    /// It holds the reply's room in the budget.
    _reader: Messages,
}

pub(super) struct Exchange<'a> {
    pub(super) origin: &'a Origin,
    /// The credentials in the query, which a redirect may leave out.
    pub(super) own_query: &'a [(String, String)],
    pub(super) max_size: usize,
    pub(super) budget: Option<(&'a ByteBudget, Holder)>,
}

impl Exchange<'_> {
    /// Follows a redirect within the origin, unless that could change what the request means. Any other is the reply.
    pub(super) async fn run(
        &self,
        method: Method,
        mut url: Uri,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<Reply, Error> {
        let changes_something = !method.is_safe();
        let broke_off = |cause: &str| match changes_something {
            true => failure(format!(
                "The API {cause}. The call may have run: check that before you repeat it."
            )),
            false => failure(format!(
                "The API {cause}. Retry, and tell the operator if that goes on."
            )),
        };
        let mut redirect_status = None;
        for hop in 0..=MAX_REDIRECTS {
            let sent = self
                .origin
                .send(method.clone(), url.clone(), headers.clone(), body.clone())
                .await;
            let response =
                sent.map_err(
                    |error| match (error.is_connect() && hop == 0, unreachable(error)) {
                        (true, error) => error,
                        (false, _) => broke_off("broke off"),
                    },
                )?;
            let (head, incoming) = response.into_parts();
            let is_followed = match head.status.as_u16() {
                301 | 302 => method.is_safe(),
                status => matches!(status, 303 | 307 | 308),
            };
            let location = || {
                self.next_url(
                    &url,
                    str::from_utf8(head.headers.get(LOCATION)?.as_bytes()).ok()?,
                )
            };
            match is_followed.then(location).flatten() {
                // The change has been made, so a failure to fetch its outcome must not look like its own.
                Some(next) if head.status == StatusCode::SEE_OTHER && changes_something => {
                    let mut headers = headers.clone();
                    headers.retain(|name, _| name != CONTENT_TYPE && name != CONTENT_LENGTH);
                    let outcome =
                        Box::pin(self.run(Method::GET, next, headers, Bytes::new())).await;
                    if let Some(outcome) = outcome.ok().filter(|it| it.head.status.is_success()) {
                        return Ok(Reply {
                            redirect_status: redirect_status.or(Some(head.status)),
                            ..outcome
                        });
                    }
                }
                Some(next) => {
                    if !differs_only_by_trailing_slash(&url, &next) {
                        redirect_status.get_or_insert(head.status);
                    }
                    url = next;
                    continue;
                }
                None => {}
            }
            let mut reader = Messages::of_body(incoming, self.max_size);
            if let Some((budget, holder)) = self.budget {
                reader = reader.charged_to(budget, holder).weighing(RESULT_WEIGHT);
            }
            let too_large = || {
                let (status, limit) = (head.status, bytesize::ByteSize(self.max_size as u64));
                failure(format!(
                    "The API answered {status} with more than {limit}. Ask for less, and repeat no change."
                ))
            };
            let body = reader.whole().await;
            let body = body.ok_or_else(|| {
                if reader.is_too_large() {
                    too_large()
                } else {
                    broke_off("broke off its reply")
                }
            })?;
            let unreadable = |_| broke_off("sent a reply that cannot be decompressed");
            let body = match decompressed(&head.headers, &body, SMALL_SIZE).map_err(unreadable)? {
                Some(start) if start.len() > SMALL_SIZE => {
                    reader.reserve_buffer(self.max_size).await;
                    decompressed(&head.headers, &body, self.max_size)
                        .map_err(unreadable)?
                        .unwrap_or(body)
                }
                small => small.unwrap_or(body),
            };
            if body.len() > self.max_size {
                return Err(too_large());
            }
            return Ok(Reply {
                head,
                body,
                url,
                redirect_status,
                _reader: reader,
            });
        }
        Err(broke_off(&format!("exceeded {MAX_REDIRECTS} redirects")))
    }

    fn next_url(&self, from: &Uri, location: &str) -> Option<Uri> {
        let mut next = url::Url::parse(&self.origin.resolve(from, location)?.to_string()).ok()?;
        for (key, value) in self.own_query {
            if next.query_pairs().all(|(known, _)| known != **key) {
                next.query_pairs_mut().append_pair(key, value);
            }
        }
        next.as_str().parse().ok()
    }
}

/// Many routers redirect between `/items` and `/items/`, which are one operation.
fn differs_only_by_trailing_slash(url: &Uri, next: &Uri) -> bool {
    let parse_query =
        |url| url::form_urlencoded::parse(Uri::query(url).unwrap_or_default().as_bytes());
    let decode_path =
        |url| percent_encoding::percent_decode_str(Uri::path(url).trim_end_matches('/'));
    url.path().ends_with('/') != next.path().ends_with('/')
        && decode_path(url).eq(decode_path(next))
        && parse_query(url).eq(parse_query(next))
}

fn failure(message: String) -> Error {
    Error::failure(message).status(StatusCode::BAD_GATEWAY)
}

/// We ask for no compression, and some servers compress all the same. It stops just past `limit`.
fn decompressed(
    headers: &HeaderMap,
    body: &[u8],
    limit: usize,
) -> std::io::Result<Option<Vec<u8>>> {
    let encoding = headers
        .get(CONTENT_ENCODING)
        .filter(|_| !body.is_empty())
        .map(|it| it.as_bytes().to_ascii_lowercase());
    let decoder: Box<dyn Read> = match encoding.as_deref() {
        Some(b"gzip" | b"x-gzip") => Box::new(MultiGzDecoder::new(body)),
        Some(b"deflate") => Box::new(ZlibDecoder::new(body)),
        Some(b"br" | b"zstd") => return Err(std::io::ErrorKind::Unsupported.into()),
        _ => return Ok(None),
    };
    let mut plain = Vec::new();
    decoder.take(limit as u64 + 1).read_to_end(&mut plain)?;
    Ok(Some(plain))
}
