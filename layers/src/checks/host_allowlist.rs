//! Check 1: the `Host` header.

use std::sync::Arc;

use http::{StatusCode, header::HOST, request::Parts};

use crate::{
    guard::{
        Check, Refusal, Reply, Verdict, check_is_a_layer,
        log_budget::{LogBudget, excerpt},
    },
    protocol::{
        header::at_most_one,
        hostname::{Host, Hostnames, entries},
    },
    setting::InvalidSetting,
};

/// Refuses, with 403, a request whose `Host` is not an allowed hostname. This stops DNS rebinding.
///
/// Case and port are ignored. A match is exact, unless the entry is a wildcard such as
/// `*.example.com`. Forwarding headers are ignored. The default allows `localhost`,
/// `127.0.0.1` and `[::1]`.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use axum::{Router, body::Body, http::Request};
/// use mcp_edge_layers::HostAllowlist;
/// use tower::ServiceExt;
///
/// let app = Router::new().layer(HostAllowlist::new(["mcp.example.com"])?);
///
/// let request = Request::post("/mcp").header("host", "other.example").body(Body::empty())?;
/// assert_eq!(app.oneshot(request).await?.status(), 403);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct HostAllowlist(Arc<Settings>);

#[derive(Clone, Debug)]
struct Settings {
    allowed: Hostnames,
    refusal: Reply,
    log: LogBudget,
    setting: &'static str,
}

impl HostAllowlist {
    /// Allows exactly these hosts. An entry may be a pasted URL, or a list with commas.
    pub fn new(hosts: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, InvalidSetting> {
        let message = "This Host is not allowed. Use the server's public URL, or ask its operator to allow the host.";
        let (allowed, refusal, log) = (
            Hostnames::default(),
            refusal(message).into(),
            LogBudget::default(),
        );
        Self(Arc::new(Settings {
            allowed,
            refusal,
            log,
            setting: "HostAllowlist",
        }))
        .allow(hosts)
    }

    /// Allows these hosts as well.
    pub fn allow(
        mut self,
        hosts: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self, InvalidSetting> {
        let allowed = &mut Arc::make_mut(&mut self.0).allowed;
        for list in hosts {
            entries(list.as_ref()).try_for_each(|entry| allowed.insert(entry))?;
        }
        if allowed.is_empty() {
            return Err(InvalidSetting::new(
                "host list",
                "",
                "name at least one host",
            ));
        }
        Ok(self)
    }

    /// The setting that log messages tell the operator to change, if your program has its own name for this list.
    pub fn configured_by(mut self, setting: &'static str) -> Self {
        Arc::make_mut(&mut self.0).setting = setting;
        self
    }

    /// The allowed hosts that are not loopback, in lower case and without ports.
    pub fn beyond_loopback(&self) -> Vec<String> {
        self.0.allowed.beyond_loopback()
    }

    pub(crate) fn allows(&self, host: Host<'_>) -> bool {
        self.0.allowed.contains(host)
    }
}

impl Default for HostAllowlist {
    fn default() -> Self {
        Self::new(["localhost", "127.0.0.1", "[::1]"]).expect("the loopback names are valid")
    }
}

impl Check for HostAllowlist {
    fn check(&self, head: &mut Parts) -> Verdict {
        let Ok(header) = at_most_one(&head.headers, &HOST) else {
            return refusal("The Host header came twice. Send it once.").into();
        };
        // HTTP/2 has `:authority` in place of Host.
        let target = head
            .uri
            .authority()
            .map(|authority| authority.as_str().as_bytes());
        let Some(authority) = header.map(|value| value.as_bytes()).or(target) else {
            return refusal("The Host header is absent. Send the server's hostname in it.").into();
        };
        let host = Host::of_authority(authority);
        if target.is_some_and(|target| Host::of_authority(target) != host) {
            return refusal(
                "The Host header differs from the request's URL. Name one host in both.",
            )
            .into();
        }
        if host.is_some_and(|host| self.allows(host)) {
            return Verdict::Pass;
        }
        if self.0.log.try_acquire() {
            tracing::warn!(
                host = ?excerpt(authority),
                "refused a Host; to admit it, add it to {}", self.0.setting
            );
        }
        match host {
            Some(_) => Verdict::Reply(self.0.refusal.clone()),
            None => refusal("The Host header is malformed. Send a hostname and, at most, a port.")
                .into(),
        }
    }
}

check_is_a_layer!(HostAllowlist);

fn refusal(message: &'static str) -> Refusal {
    Refusal::new(StatusCode::FORBIDDEN, message).by("HostAllowlist")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{message, post, send};

    fn status(layer: &HostAllowlist, host: &str) -> StatusCode {
        send(layer, post().header("host", host)).status()
    }

    #[test]
    fn the_default_is_loopback_in_any_case_and_on_any_port() {
        for host in [
            "localhost",
            "LocalHost:1",
            "127.0.0.1:65535",
            "[::1]",
            "[0:0::1]:80",
            "localhost:",
        ] {
            assert_eq!(status(&HostAllowlist::default(), host), 200, "{host}");
        }
    }

    #[test]
    fn refuses_look_alikes_and_malformed_authorities() {
        let hosts = "localhost.evil.example evil-localhost localhost@evil.example evil@localhost localhost:x \
            localhost:65536 localhost:1:2 localhost/x localhost,localhost [::1 [::1]x ::1 [::2] 127.0.0.2 .localhost";
        for host in hosts.split_whitespace().chain([""]) {
            assert_eq!(status(&HostAllowlist::default(), host), 403, "{host}");
        }
    }

    #[test]
    fn refuses_an_absent_or_repeated_host() {
        let layer = HostAllowlist::default();
        assert!(message(&send(&layer, post())).contains("absent"));
        let twice = post()
            .header("host", "localhost")
            .header("host", "localhost");
        assert!(message(&send(&layer, twice)).contains("twice"));
    }

    #[test]
    fn reads_the_http2_authority() {
        let layer = HostAllowlist::default();
        assert_eq!(
            send(&layer, post().uri("http://localhost/mcp")).status(),
            200
        );
        assert_eq!(
            send(&layer, post().uri("http://evil.example/mcp")).status(),
            403
        );
        assert_eq!(
            send(
                &layer,
                post()
                    .uri("http://evil.example/mcp")
                    .header("host", "localhost")
            )
            .status(),
            403
        );
    }

    #[test]
    fn ignores_forwarding_headers_and_does_not_reveal_the_list() {
        let layer = HostAllowlist::new(["internal.example"]).unwrap();
        let request = post()
            .header("host", "evil.example")
            .header("x-forwarded-host", "internal.example")
            .header("forwarded", "host=internal.example");
        let response = send(&layer, request);
        assert_eq!(response.status(), 403);
        assert!(!message(&response).contains("internal"));
    }

    #[test]
    fn a_wildcard_matches_subdomains_only() {
        let layer = HostAllowlist::new(["*.example.com"]).unwrap();
        for (host, expected) in [
            ("a.example.com", 200),
            ("A.b.example.com", 200),
            ("example.com", 403),
            ("aexample.com", 403),
        ] {
            assert_eq!(status(&layer, host), expected, "{host}");
        }
    }

    #[test]
    fn entries_are_normalised() {
        let typed = [
            "\u{feff} A.Example , b.example:8443,,",
            "https://c.example/mcp?x\r\n",
            "2001:db8::1",
            "localhost",
        ];
        let layer = HostAllowlist::new(typed).unwrap();
        assert_eq!(
            layer.beyond_loopback(),
            ["[2001:db8::1]", "a.example", "b.example", "c.example"]
        );
    }

    #[test]
    fn a_bad_entry_names_the_cause() {
        let cases = [
            ("*", "wildcard"),
            ("a.*.com", "wildcard"),
            ("bücher.de", "xn--"),
            ("10.0.0.0/8", "range"),
            (",", "at least"),
        ];
        for (entry, cause) in cases {
            assert!(
                HostAllowlist::new([entry])
                    .unwrap_err()
                    .to_string()
                    .contains(cause),
                "{entry}"
            );
        }
        assert!(
            !HostAllowlist::new(["https://u:secret@a.example"])
                .unwrap_err()
                .to_string()
                .contains("secret")
        );
    }
}
