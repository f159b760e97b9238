//! Check 2: the Server Card.

use std::{
    hash::{DefaultHasher, Hasher},
    sync::{Arc, PoisonError, RwLock},
};

use http::{HeaderMap, HeaderValue, Method, StatusCode, header, request::Parts};

use crate::{
    guard::{Check, Refusal, Reply, Verdict, check_is_a_layer, mount::is_at},
    protocol::card::Card,
    setting::InvalidSetting,
};

const METHODS: &str = "GET, HEAD, OPTIONS";

/// Answers `/mcp/server-card` with a [`Card`], for anyone and from any page.
///
/// The card is validated and serialised once. It has an `ETag`, and may be cached for an hour.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use axum::{Router, body::Body, http::Request};
/// use mcp_edge_layers::{ServerCard, card::Card};
/// use tower::ServiceExt;
///
/// let card = Card::new("com.example/weather", "1.0.0", "Forecasts.").endpoint("https://mcp.example.com/mcp");
/// let app = Router::new().layer(ServerCard::new(&card)?);
///
/// let response = app.oneshot(Request::get("/mcp/server-card").body(Body::empty())?).await?;
/// assert_eq!(response.headers()["content-type"], "application/mcp-server-card+json");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct ServerCard {
    path: Arc<str>,
    rendered: Arc<RwLock<Rendered>>,
}

#[derive(Debug)]
struct Rendered {
    etag: HeaderValue,
    document: Reply,
    not_modified: Reply,
}

impl ServerCard {
    /// Serves `card`, if it is valid.
    pub fn new(card: &Card) -> Result<Self, InvalidSetting> {
        Ok(Self {
            path: "/mcp/server-card".into(),
            rendered: Arc::new(RwLock::new(Rendered::new(card)?)),
        })
    }

    /// Serves the card beneath this endpoint path, in place of `/mcp`.
    pub fn beneath(mut self, endpoint: &str) -> Self {
        self.path = format!("{}/server-card", endpoint.trim_end_matches('/')).into();
        self
    }

    /// Replaces the card in this layer, its clones and their services.
    pub fn replace(&self, card: &Card) -> Result<(), InvalidSetting> {
        *self
            .rendered
            .write()
            .unwrap_or_else(PoisonError::into_inner) = Rendered::new(card)?;
        Ok(())
    }

    fn answer(&self, head: &Parts) -> Reply {
        let rendered = self.rendered.read().unwrap_or_else(PoisonError::into_inner);
        match head.method {
            Method::GET | Method::HEAD if is_cached(&head.headers, &rendered.etag) => {
                rendered.not_modified.clone()
            }
            Method::GET | Method::HEAD => rendered.document.clone(),
            Method::OPTIONS => public_with_etag(Reply::empty(StatusCode::NO_CONTENT))
                .constant_header(header::ALLOW, METHODS)
                .constant_header(header::ACCESS_CONTROL_ALLOW_METHODS, METHODS)
                .constant_header(
                    header::ACCESS_CONTROL_ALLOW_HEADERS,
                    "Content-Type, If-None-Match",
                )
                .constant_header(header::ACCESS_CONTROL_MAX_AGE, "3600"),
            _ => Reply::from(
                Refusal::new(
                    StatusCode::METHOD_NOT_ALLOWED,
                    "The server card is read-only. Send GET.",
                )
                .by("ServerCard"),
            )
            .constant_header(header::ALLOW, METHODS)
            .constant_header(header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
        }
    }
}

impl Rendered {
    fn new(card: &Card) -> Result<Self, InvalidSetting> {
        card.validate()?;
        let body = serde_json::to_vec(card).expect("a card has only string keys");
        // Unkeyed, so that all instances of a build compute the same ETag.
        let mut hasher = DefaultHasher::new();
        hasher.write(&body);
        let etag = HeaderValue::try_from(format!("\"{:016x}\"", hasher.finish()))
            .expect("hex digits fit a header");
        let tagged = |reply| public_with_etag(reply).header(header::ETAG, etag.clone());
        let document = tagged(Reply::json(StatusCode::OK, body))
            .constant_header(header::CONTENT_TYPE, "application/mcp-server-card+json");
        Ok(Self {
            document,
            not_modified: tagged(Reply::empty(StatusCode::NOT_MODIFIED)),
            etag,
        })
    }
}

fn public_with_etag(reply: Reply) -> Reply {
    reply
        .public()
        .constant_header(header::ACCESS_CONTROL_EXPOSE_HEADERS, "ETag")
}

/// RFC 9110's weak comparison. Splitting at commas is sound because our tag holds none.
fn is_cached(headers: &HeaderMap, etag: &HeaderValue) -> bool {
    headers.get_all(header::IF_NONE_MATCH).iter().any(|list| {
        let mut tags = list
            .as_bytes()
            .split(|&byte| byte == b',')
            .map(<[u8]>::trim_ascii);
        list.as_bytes().trim_ascii() == b"*"
            || tags.any(|tag| tag.strip_prefix(b"W/").unwrap_or(tag) == etag.as_bytes())
    })
}

impl Check for ServerCard {
    fn check(&self, head: &mut Parts) -> Verdict {
        if is_at(head, &self.path) {
            Verdict::Reply(self.answer(head))
        } else {
            Verdict::Pass
        }
    }
}

check_is_a_layer!(ServerCard);

#[cfg(test)]
mod tests {
    use http::{Request, request::Builder};

    use super::*;
    use crate::{
        protocol::card::Icon,
        testing::{PASSED, json, post, send},
    };

    fn card() -> Card {
        Card::new("com.example/weather", "1.0.0", "Forecasts.")
            .endpoint("https://mcp.example.com/mcp")
    }

    fn get() -> Builder {
        Request::get("/mcp/server-card")
    }

    #[test]
    fn serves_the_card_and_passes_other_paths() {
        let layer = ServerCard::new(&card()).unwrap();
        assert_eq!(
            json(&send(&layer, get()))["remotes"][0]["supportedProtocolVersions"][0],
            "2026-07-28"
        );
        assert_eq!(send(&layer, post()).body(), PASSED);
        assert_eq!(send(&layer.beneath("/"), get()).body(), PASSED);
    }

    #[test]
    fn if_none_match_takes_weak_tags_lists_and_a_star() {
        let layer = ServerCard::new(&card()).unwrap();
        let fresh = send(&layer, get());
        let etag = fresh.headers()["etag"].to_str().unwrap();
        for condition in [etag, &format!("W/{etag}"), &format!("\"a\" , {etag}"), "*"] {
            let response = send(&layer, get().header("if-none-match", condition));
            assert_eq!(
                (response.status().as_u16(), response.body().len()),
                (304, 0),
                "{condition}"
            );
            for name in [
                "etag",
                "cache-control",
                "access-control-allow-origin",
                "access-control-expose-headers",
            ] {
                assert_eq!(response.headers()[name], fresh.headers()[name]);
            }
        }
        for condition in ["\"a\"", "\"a,*,b\"", etag.trim_matches('"')] {
            assert_eq!(
                send(&layer, get().header("if-none-match", condition)).status(),
                200,
                "{condition}"
            );
        }
    }

    #[test]
    fn options_is_a_preflight_and_other_methods_are_refused() {
        let layer = ServerCard::new(&card()).unwrap();
        let preflight = send(&layer, get().method("OPTIONS"));
        assert!(
            preflight.headers()["access-control-allow-headers"]
                .to_str()
                .unwrap()
                .contains("If-None-Match")
        );
        let refused = send(&layer, get().method("POST"));
        assert_eq!(refused.status(), 405);
        assert_eq!(refused.headers()["allow"], METHODS);
    }

    #[test]
    fn a_replaced_card_has_a_new_tag_in_every_clone() {
        let layer = ServerCard::new(&card()).unwrap();
        let before = send(&layer, get());
        layer
            .clone()
            .replace(&Card::new("a/b", "2", "Other."))
            .unwrap();
        let after = send(&layer, get());
        assert_eq!(json(&after)["name"], "a/b");
        assert_ne!(after.headers()["etag"], before.headers()["etag"]);
    }

    #[test]
    fn an_invalid_card_is_an_error() {
        let corruptions: [fn(&mut Card); 6] = [
            |card| card.name = "no-namespace".into(),
            |card| card.version = "^1.2".into(),
            |card| card.description = "x".repeat(101),
            |card| card.title = Some(String::new()),
            |card| card.icons.push(Icon::new("icon.png")),
            |card| card.remotes[0].url = "ftp://example.com".into(),
        ];
        for corrupt in corruptions {
            let mut card = card();
            corrupt(&mut card);
            assert!(ServerCard::new(&card).is_err(), "{card:?}");
        }
    }
}
