//! Which headers cross from one hop to the next.

use http::{HeaderMap, HeaderName, HeaderValue, Version, header};

/// The headers that differ between the requests of one caller and name no user: trace and request
/// ids, and what a CDN or a load balancer adds. Those that end in `-` are prefixes.
const PER_REQUEST: &[&str] = &[
    "b3",
    "baggage",
    "cdn-loop",
    "cf-connecting-ip",
    "cf-ipcountry",
    "cf-ray",
    "cf-visitor",
    "cloudfront-viewer-",
    "dpop",
    "fastly-client-ip",
    "fly-request-id",
    "forwarded",
    "idempotency-key",
    "newrelic",
    "request-id",
    "sentry-trace",
    "traceparent",
    "tracestate",
    "true-client-ip",
    "uber-trace-id",
    "via",
    "x-amz-cf-id",
    "x-amzn-trace-id",
    "x-azure-ref",
    "x-b3-",
    "x-cloud-trace-context",
    "x-correlation-id",
    "x-datadog-",
    "x-envoy-attempt-count",
    "x-envoy-expected-rq-timeout-ms",
    "x-envoy-external-address",
    "x-forwarded-for",
    "x-real-ip",
    "x-request-id",
    "x-request-start",
    "x-varnish",
    "x-vercel-id",
];

/// Leaves the headers by which an upstream might know its user.
pub(super) fn drop_per_request(headers: &mut HeaderMap) {
    let matches = |name: &str, known: &str| {
        if known.ends_with('-') {
            name.starts_with(known)
        } else {
            name == known
        }
    };
    headers.retain(|name, _| {
        !PER_REQUEST
            .iter()
            .any(|known| matches(name.as_str(), known))
    });
}

/// Whether a header describes one connection, or a body's framing on it.
fn is_hop_by_hop(name: &HeaderName, connection_options: &[HeaderName]) -> bool {
    let known = [
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
        "content-length",
    ];
    known.contains(&name.as_str()) || connection_options.contains(name)
}

/// The further headers that `Connection` declares to be hop-by-hop. It cannot remove the headers that the stack has checked.
fn connection_options(headers: &HeaderMap) -> Vec<HeaderName> {
    let lists = headers
        .get_all(header::CONNECTION)
        .iter()
        .filter_map(|list| list.to_str().ok());
    let options = lists
        .flat_map(|list| list.split(','))
        .map(str::trim)
        .filter(|option| !option.eq_ignore_ascii_case("keep-alive"));
    options
        .filter_map(|option| option.parse::<HeaderName>().ok())
        .filter(|name| !name.as_str().starts_with("mcp-") && name != header::CONTENT_TYPE)
        .collect()
}

fn is_forwarding(name: &str) -> bool {
    name.starts_with("x-forwarded-") || matches!(name, "forwarded" | "x-real-ip")
}

/// The client's end-to-end headers.
pub(super) fn for_upstream(
    headers: &HeaderMap,
    is_from_trusted_proxy: bool,
    is_verified: bool,
) -> HeaderMap {
    let options = connection_options(headers);
    let mut passed = headers.clone();
    passed.retain(|name, _| match name.as_str() {
        "host" | "origin" | "expect" => false,
        "authorization" if is_verified => false,
        other => !is_hop_by_hop(name, &options) && (is_from_trusted_proxy || !is_forwarding(other)),
    });
    // HTTP/2 may split the one line that HTTP/1.1 allows.
    if passed.get_all(header::COOKIE).iter().nth(1).is_some() {
        let lines: Vec<_> = passed
            .get_all(header::COOKIE)
            .iter()
            .map(HeaderValue::as_bytes)
            .collect();
        let mut line = HeaderValue::from_bytes(&lines.join(&b"; "[..]))
            .expect("each part is a header's value");
        line.set_sensitive(true);
        passed.insert(header::COOKIE, line);
    }
    passed
}

/// Says that a request of this version has passed through us.
pub(in crate::backend) fn add_via(headers: &mut HeaderMap, version: Version) {
    let via = match version {
        Version::HTTP_10 => const { HeaderValue::from_static("1.0 mcp-edge") },
        Version::HTTP_2 => const { HeaderValue::from_static("2 mcp-edge") },
        _ => const { HeaderValue::from_static("1.1 mcp-edge") },
    };
    headers.append(header::VIA, via);
}

/// The client's headers that cannot be a credential, whichever server it was meant for.
pub(super) fn without_credentials(headers: &HeaderMap) -> HeaderMap {
    let names = [
        "accept-language",
        "baggage",
        "traceparent",
        "tracestate",
        "x-request-id",
    ];
    let kept = headers
        .iter()
        .filter(|(name, _)| names.contains(&name.as_str()) || is_of_the_protocol(name));
    kept.map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

/// Takes out what a client must not get. CORS headers are ours to set.
pub(in crate::backend) fn clean_for_client(headers: &mut HeaderMap) {
    let options = connection_options(headers);
    headers.retain(|name, _| {
        !(is_hop_by_hop(name, &options)
            || name.as_str().starts_with("access-control-")
            || name == header::ALT_SVC)
    });
}

/// Takes out what belongs to the client's own era and encoding, for a request that we write anew.
pub(super) fn clean_for_translation(headers: &mut HeaderMap) {
    headers.retain(|name, _| !is_of_the_protocol(name));
}

fn is_of_the_protocol(name: &HeaderName) -> bool {
    name.as_str().starts_with("mcp-")
        || matches!(
            name.as_str(),
            "accept" | "accept-encoding" | "content-encoding" | "content-type" | "last-event-id"
        )
}
