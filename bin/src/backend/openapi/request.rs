//! A request to the API, while it is put together.

use http::{HeaderMap, HeaderName, HeaderValue, header::COOKIE};

use crate::config::redaction::Redactor;

/// Rails, Laravel and others take a request's method from this key of its query or its body.
pub(super) const METHOD_OVERRIDE: &str = "_method";

/// Where a parameter or a credential goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Location {
    Path,
    Query,
    Header,
    Cookie,
}

impl Location {
    pub(super) fn of(name: &str) -> Option<Self> {
        [Self::Path, Self::Query, Self::Header, Self::Cookie]
            .into_iter()
            .find(|it| it.name().eq_ignore_ascii_case(name))
    }

    pub(super) fn name(self) -> &'static str {
        ["path", "query", "header", "cookie"][self as usize]
    }
}

/// Whether a header says where a request goes, how it is framed or who sends it, so that no argument may set it.
pub(super) fn is_reserved(name: &HeaderName) -> bool {
    let name = name.as_str();
    matches!(
        name,
        "accept" | "accept-encoding" | "content-encoding" | "content-length" | "content-type"
    ) || matches!(
        name,
        "connection" | "expect" | "keep-alive" | "te" | "trailer" | "transfer-encoding" | "upgrade"
    ) || matches!(
        name,
        "authorization" | "cookie" | "forwarded" | "host" | "x-real-ip"
    ) || matches!(
        name,
        "x-method-override" | "x-original-url" | "x-rewrite-url"
    ) || ["mcp-", "proxy-", "x-forwarded-", "x-http-method"]
        .iter()
        .any(|start| name.starts_with(start))
}

#[derive(Default)]
pub(super) struct Request {
    pub(super) path: String,
    pub(super) query: String,
    pub(super) headers: HeaderMap,
    pub(super) cookies: Vec<(String, String)>,
    pub(super) body: Vec<u8>,
    /// The credentials that it carries, a caller's own included.
    pub(super) redactor: Redactor,
    /// The names and values of those in its query, which a redirect may leave out.
    pub(super) query_credentials: Vec<(String, String)>,
}

impl Request {
    /// Both are escaped already.
    pub(super) fn add_to_query(&mut self, key: &str, value: &str) {
        self.query.extend([
            if self.query.is_empty() { "" } else { "&" },
            key,
            "=",
            value,
        ]);
    }

    /// It takes the place of any that an argument has given.
    pub(super) fn set_own_cookie(&mut self, key: &str, value: &str) {
        self.cookies
            .retain(|(known, _)| !known.eq_ignore_ascii_case(key));
        self.cookies.push((key.into(), value.into()));
        self.redactor.add_credential(value);
    }

    pub(super) fn set_own_header(&mut self, name: &HeaderName, value: &HeaderValue) {
        let text = String::from_utf8_lossy(value.as_bytes());
        if name == COOKIE {
            let cookies = text
                .split(';')
                .filter_map(|cookie| cookie.trim().split_once('='));
            return cookies.for_each(|(key, value)| self.set_own_cookie(key, value));
        }
        self.headers.insert(name, value.clone());
    }

    /// Its headers, with the one for its cookies.
    pub(super) fn take_headers(&mut self) -> HeaderMap {
        let line = self
            .cookies
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect::<Vec<_>>()
            .join("; ");
        self.headers.extend(
            sensitive(&line)
                .filter(|_| !line.is_empty())
                .map(|line| (COOKIE, line)),
        );
        std::mem::take(&mut self.headers)
    }
}

/// `None` if `text` is not one line.
pub(super) fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_bytes(text.as_bytes()).ok()?;
    value.set_sensitive(true);
    Some(value)
}
