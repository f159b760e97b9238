//! The headers that MCP defines.

use http::{HeaderMap, HeaderName, HeaderValue, Method};

/// `MCP-Protocol-Version`: the revision that the request speaks.
pub static PROTOCOL_VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
/// `Mcp-Method`: the body's `method`.
pub static METHOD: HeaderName = HeaderName::from_static("mcp-method");
/// `Mcp-Name`: the tool, prompt or resource that the body names.
pub static NAME: HeaderName = HeaderName::from_static("mcp-name");
/// `Mcp-Session-Id`: a legacy server's session.
pub static SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");

/// A header that came more than once, so that two readers could pick different copies.
pub(crate) struct Repeated;

pub(crate) fn at_most_one<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> Result<Option<&'a HeaderValue>, Repeated> {
    let mut values = headers.get_all(name).iter();
    match (values.next(), values.next()) {
        (first, None) => Ok(first),
        _ => Err(Repeated),
    }
}

/// Whether `Content-Type` names `media_type`, in any case and with any parameters.
pub fn has_media_type(headers: &HeaderMap, media_type: &str) -> bool {
    let Ok(Some(value)) = at_most_one(headers, &http::header::CONTENT_TYPE) else {
        return false;
    };
    let essence = value
        .as_bytes()
        .split(|&byte| byte == b';')
        .next()
        .unwrap_or_default();
    essence
        .trim_ascii()
        .eq_ignore_ascii_case(media_type.as_bytes())
}

/// Whether a request with this HTTP method can hold a message.
pub(crate) fn carries_message(method: &Method) -> bool {
    !matches!(
        *method,
        Method::GET | Method::HEAD | Method::DELETE | Method::OPTIONS
    )
}

/// Whether the body has a content coding, and so cannot be read or added to as it is.
#[doc(hidden)]
pub fn is_encoded(headers: &HeaderMap) -> bool {
    headers
        .get_all(http::header::CONTENT_ENCODING)
        .iter()
        .any(|coding| coding != "identity")
}
