//! Check 3: the `Origin` header.

use std::{collections::HashSet, sync::Arc};

use http::{HeaderValue, StatusCode, header::ORIGIN, request::Parts};

use crate::{
    checks::HostAllowlist,
    guard::{
        Check, Refusal, Verdict, check_is_a_layer,
        log_budget::{LogBudget, excerpt},
    },
    protocol::{
        header::at_most_one,
        hostname::{Host, entries},
    },
    setting::InvalidSetting,
};

/// Refuses, with 403, a request from a web page on a host that is not allowed.
///
/// A request without `Origin` passes; `null` and malformed values do not. The default allows the
/// loopback hosts.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use axum::{Router, body::Body, http::Request};
/// use mcp_edge_layers::OriginAllowlist;
/// use tower::ServiceExt;
///
/// let origins = OriginAllowlist::new(["mcp.example.com"])?.allow_exact(["chrome-extension://abcdef"])?;
/// let app = Router::new().layer(origins);
///
/// let request = Request::post("/mcp").header("origin", "https://other.example").body(Body::empty())?;
/// assert_eq!(app.oneshot(request).await?.status(), 403);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct OriginAllowlist(Arc<Settings>);

#[derive(Clone, Debug, Default)]
struct Settings {
    setting: Option<&'static str>,
    hosts: HostAllowlist,
    exact: HashSet<HeaderValue>,
    log: LogBudget,
}

impl OriginAllowlist {
    /// Allows HTTP and HTTPS pages on exactly these hosts, written as for [`HostAllowlist`].
    pub fn new(hosts: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, InvalidSetting> {
        Ok(Self::default().with_hosts(HostAllowlist::new(hosts)?))
    }

    /// Takes the hostnames from `hosts`, and keeps the exact origins.
    pub fn with_hosts(mut self, hosts: HostAllowlist) -> Self {
        Arc::make_mut(&mut self.0).hosts = hosts;
        self
    }

    /// The setting that log messages tell the operator to change, if your program has its own name for the origins.
    pub fn configured_by(mut self, setting: &'static str) -> Self {
        Arc::make_mut(&mut self.0).setting = Some(setting);
        self
    }

    /// Also allows these exact origins, of any scheme.
    pub fn allow_exact(
        mut self,
        origins: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self, InvalidSetting> {
        let exact = &mut Arc::make_mut(&mut self.0).exact;
        for list in origins {
            for entry in entries(list.as_ref()) {
                exact.insert(normalize_origin(entry)?);
            }
        }
        Ok(self)
    }

    /// CORS for the exact origins, if there are any. It belongs beneath this layer and above the
    /// checks of the method and the credential.
    #[cfg(feature = "cors")]
    pub fn cors(&self) -> Option<crate::guard::cors::CorsLayer> {
        use http::{Method, header};
        use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

        let settings = Arc::clone(&self.0);
        (!settings.exact.is_empty()).then(|| {
            let layer = CorsLayer::new()
                .allow_origin(AllowOrigin::predicate(move |origin, head| {
                    // This layer answers every preflight, and the metadata beneath it is public.
                    settings.exact.contains(origin)
                        || (head.method == Method::OPTIONS
                            && head
                                .uri
                                .path()
                                .starts_with(super::well_known::METADATA_PATH))
                }))
                .allow_methods([Method::POST, Method::GET, Method::DELETE])
                // `Mcp-Param-*` names depend on the tool, so no list could hold them.
                .allow_headers(AllowHeaders::mirror_request())
                .expose_headers([
                    header::WWW_AUTHENTICATE,
                    header::RETRY_AFTER,
                    crate::protocol::header::SESSION_ID.clone(),
                ])
                .max_age(std::time::Duration::from_secs(3600));
            crate::guard::cors::CorsLayer(layer)
        })
    }

    fn allows(&self, origin: &HeaderValue) -> bool {
        let authority = [b"https://".as_slice(), b"http://"]
            .into_iter()
            .find_map(|scheme| {
                let (start, authority) = origin.as_bytes().split_at_checked(scheme.len())?;
                start.eq_ignore_ascii_case(scheme).then_some(authority)
            });
        authority
            .and_then(Host::of_authority)
            .is_some_and(|host| self.0.hosts.allows(host))
            || self.0.exact.contains(origin)
    }
}

fn normalize_origin(entry: &str) -> Result<HeaderValue, InvalidSetting> {
    let invalid = || {
        let fix = "write one exact origin with its scheme, such as https://app.example.com";
        InvalidSetting::new("origin", &excerpt(entry.as_bytes()), fix)
    };
    let lowercase = entry.to_ascii_lowercase();
    let (scheme, rest) = lowercase
        .split_once("://")
        .filter(|(scheme, _)| !scheme.is_empty())
        .ok_or_else(invalid)?;
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    Host::of_authority(authority.as_bytes()).ok_or_else(invalid)?;
    let authority = match (scheme, authority.rsplit_once(':')) {
        ("http", Some((host, "80"))) | ("https", Some((host, "443"))) => host,
        _ => authority,
    };
    format!("{scheme}://{authority}")
        .try_into()
        .map_err(|_| invalid())
}

impl Check for OriginAllowlist {
    fn check(&self, head: &mut Parts) -> Verdict {
        let message = match at_most_one(&head.headers, &ORIGIN) {
            Ok(None) => return Verdict::Pass,
            Ok(Some(origin)) if self.allows(origin) => return Verdict::Pass,
            Ok(Some(origin)) => {
                if self.0.log.try_acquire() {
                    tracing::warn!(
                        origin = ?excerpt(origin.as_bytes()),
                        "refused an Origin; to admit it, add it to {}", self.0.setting.unwrap_or("OriginAllowlist")
                    );
                }
                "This Origin is not allowed. Call from an allowed page, or ask the operator to allow the origin."
            }
            Err(_) => "The Origin header came twice. Send it once.",
        };
        Refusal::new(StatusCode::FORBIDDEN, message)
            .by("OriginAllowlist")
            .into()
    }
}

check_is_a_layer!(OriginAllowlist);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{post, send};

    fn status(layer: &OriginAllowlist, origin: &str) -> StatusCode {
        send(layer, post().header("origin", origin)).status()
    }

    #[test]
    fn decides_on_origin_alone() {
        let request = post()
            .header("sec-fetch-site", "cross-site")
            .header("referer", "https://evil.example");
        assert_eq!(send(&OriginAllowlist::default(), request).status(), 200);
    }

    #[test]
    fn allows_pages_on_allowed_hosts() {
        for origin in [
            "http://localhost:6274",
            "HTTPS://LOCALHOST",
            "http://[::1]:3000",
        ] {
            assert_eq!(status(&OriginAllowlist::default(), origin), 200, "{origin}");
        }
    }

    #[test]
    fn refuses_null_malformed_foreign_and_repeated_origins() {
        let layer = OriginAllowlist::default();
        for origin in [
            "null",
            "",
            "localhost",
            "http://localhost/x",
            "http://a@localhost",
            "ftp://localhost",
            "https://a.example",
        ] {
            assert_eq!(status(&layer, origin), 403, "{origin}");
        }
        let twice = post()
            .header("origin", "http://localhost")
            .header("origin", "http://localhost");
        assert_eq!(send(&layer, twice).status(), 403);
    }

    #[test]
    fn an_exact_origin_binds_scheme_and_port() {
        let layer = OriginAllowlist::default()
            .allow_exact(["moz-extension://abc, HTTPS://App.Example:443/"])
            .unwrap();
        assert_eq!(status(&layer, "moz-extension://abc"), 200);
        assert_eq!(status(&layer, "https://app.example"), 200);
        assert_eq!(status(&layer, "http://app.example"), 403);
        assert_eq!(status(&layer, "https://app.example:8443"), 403);
    }

    #[test]
    fn an_invalid_origin_entry_is_an_error() {
        for entry in ["*", "null", "app.example", "https://*.example.com"] {
            assert!(
                OriginAllowlist::default().allow_exact([entry]).is_err(),
                "{entry}"
            );
        }
    }
}
