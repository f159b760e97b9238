//! The types of settings. Each is validated as it is parsed, so that an error names its flag or line.

use std::{
    fmt,
    marker::PhantomData,
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
    str::FromStr,
    time::Duration,
};

use http::Uri;
use mcp_edge_layers::{
    CallerSource, Challenge, HostAllowlist, InvalidSetting, Issuer, OriginAllowlist, PathGuard,
    Quota, Revision,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// What is wrong with a value, and the fix.
#[derive(Debug)]
pub(crate) struct Invalid(pub(super) String);

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Invalid {}

impl From<InvalidSetting> for Invalid {
    fn from(error: InvalidSetting) -> Self {
        Self(error.to_string())
    }
}

fn invalid<T>(fix: &str) -> Result<T, Invalid> {
    Err(Invalid(fix.to_owned()))
}

/// Passes a string, number or boolean as text to the setting's own parser, whose error names the fix.
struct FromText<T>(PhantomData<T>);

impl<T: FromStr<Err = Invalid>> de::Visitor<'_> for FromText<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("one value in quotes")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<T, E> {
        self.visit_str(&flag.to_string())
    }
}

/// Defines a setting that is written as a string, from how it is parsed and how it is shown.
macro_rules! text_value {
    ($(#[$attribute:meta])* $name:ident($inner:ty), $parse:expr, $show:expr) => {
        $(#[$attribute])*
        #[derive(Clone, Debug)]
        pub(crate) struct $name(pub(crate) $inner);

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                let parse: fn(&str) -> Result<$inner, Invalid> = $parse;
                parse(text.trim()).map(Self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(FromText(PhantomData))
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let show: fn(&$inner) -> String = $show;
                serializer.serialize_str(&show(&self.0))
            }
        }
    };
    // Text that a layer will parse. Here it is only validated.
    ($name:ident, $try:expr) => {
        text_value!($name(String), |text| Ok($try([text]).map(|_| text.to_owned())?), String::clone);

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }
    };
}

text_value!(HostList, |hosts| HostAllowlist::default().allow(hosts));
text_value!(OriginList, |origins| OriginAllowlist::default()
    .allow_exact(origins));
text_value!(ProxyList, |proxies| CallerSource::peer()
    .trust_proxies(proxies));
text_value!(EndpointPath, PathGuard::new);
text_value!(Scope, |scopes| Challenge::new().scopes(scopes));
text_value!(IssuerUrl, |[url]: [&str; 1]| Issuer::new(url, "any"));
text_value!(JwtAlgorithm, |names| Issuer::new(
    "https://example.com",
    "any"
)?
.algorithms(names));

text_value!(
    ListenAddress(SocketAddr),
    |text| match (
        text.parse(),
        text.to_socket_addrs()
            .ok()
            .and_then(|all| all.min_by_key(SocketAddr::is_ipv6))
    ) {
        (Ok(port), _) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        (_, Some(address)) => Ok(address),
        _ => invalid(
            "write an address and a port, such as 127.0.0.1:8080, 0.0.0.0:8080 or [::]:8080"
        ),
    },
    SocketAddr::to_string
);

text_value!(HttpUrl(Uri), parse_http_url, without_query);

/// A query often holds a key.
pub(super) fn without_query(url: &Uri) -> String {
    url.to_string()
        .split_once('?')
        .map_or_else(|| url.to_string(), |(start, _)| format!("{start}?<hidden>"))
}

text_value!(
    /// Kept byte for byte, since clients compare it with the URL that they used.
    PublicUrl(String),
    |text| {
        let url = parse_http_url(text)?;
        HostAllowlist::new([text])?;
        if !text.starts_with("http") || url.host().is_some_and(|host| host.contains('*')) {
            return invalid("write the URL as clients do, such as https://mcp.example.com/mcp");
        }
        Ok(if url.path() == "/" && url.query().is_none() {
            format!("{}/mcp", text.trim_end_matches('/'))
        } else {
            text.to_owned()
        })
    },
    String::clone
);

#[derive(Clone, Debug)]
pub(crate) enum FileOrUrl {
    File(PathBuf),
    Url(HttpUrl),
}

text_value!(
    /// Where an API's description is.
    Description(FileOrUrl),
    |text| match text {
        "" => invalid("write the path or the URL of an OpenAPI or Swagger document"),
        _ if text.contains("://") => text.parse().map(FileOrUrl::Url),
        _ => Ok(FileOrUrl::File(text.into())),
    },
    |place| match place {
        FileOrUrl::File(path) => path.display().to_string(),
        FileOrUrl::Url(url) => without_query(&url.0),
    }
);

fn parse_http_url(text: &str) -> Result<Uri, Invalid> {
    let is_http = |url: &Uri| {
        url.scheme_str()
            .is_some_and(|scheme| matches!(scheme, "http" | "https"))
            && !text.contains('#')
    };
    match text.parse().ok().filter(is_http) {
        Some(url)
            if url
                .authority()
                .is_some_and(|authority| authority.as_str().contains('@')) =>
        {
            invalid(
                "leave the user name and password out of the URL; a credential belongs in a header",
            )
        }
        Some(url) => Ok(url),
        None => invalid(
            "write a URL that starts with http:// or https://, such as https://mcp.example.com/mcp",
        ),
    }
}

/// The eras that an upstream is known to speak.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Protocol {
    Legacy,
    Modern,
    Both,
    /// Legacy, over the HTTP+SSE transport of 2024-11-05.
    Sse,
}

impl FromStr for Protocol {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match &*text.trim().to_ascii_lowercase() {
            "legacy" => Ok(Self::Legacy),
            "modern" => Ok(Self::Modern),
            "both" => Ok(Self::Both),
            "sse" => Ok(Self::Sse),
            _ => invalid(
                "write \"legacy\", \"modern\", \"both\" or \"sse\", or leave it out to have it detected",
            ),
        }
    }
}

impl<'de> Deserialize<'de> for Protocol {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FromText(PhantomData))
    }
}

/// Which of one caller's clients share a child or an upstream session.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Isolation {
    /// Only those that cannot be told apart.
    Session,
    /// All of them.
    Caller,
}

impl FromStr for Isolation {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match &*text.trim().to_ascii_lowercase() {
            "session" => Ok(Self::Session),
            "caller" => Ok(Self::Caller),
            _ => invalid(
                "write \"session\" or \"caller\"; to share between all callers, set shared = true",
            ),
        }
    }
}

impl<'de> Deserialize<'de> for Isolation {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FromText(PhantomData))
    }
}

text_value!(Allowance(Quota), |text| Ok(text.parse()?), Quota::to_string);

text_value!(
    /// `None` is no limit.
    Rate(Option<Quota>),
    |text| Ok(if text.eq_ignore_ascii_case("off") { None } else { Some(text.parse()?) }),
    |quota| quota.map_or("off".into(), |quota| quota.to_string())
);

pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    humantime::parse_duration(text)
        .or_else(|_| humantime::parse_duration(&text.to_lowercase()))
        .ok()
}

text_value!(
    Span(Duration),
    |text| match parse_duration(text) {
        Some(span) if span <= Duration::from_secs(7 * 24 * 3600) => Ok(span),
        _ => invalid("write a time of at most a week with its unit, such as 500ms, 30s or 5m"),
    },
    |span| humantime::format_duration(*span).to_string()
);

text_value!(
    Size(usize),
    |text| match text
        .parse::<bytesize::ByteSize>()
        .map(|size| usize::try_from(size.0))
    {
        Ok(Ok(size @ 1..)) => Ok(size),
        _ => invalid("write a size above zero with its unit, such as 64KiB or 16MiB"),
    },
    |size| match size.trailing_zeros() {
        20.. => format!("{}MiB", size >> 20),
        10.. => format!("{}KiB", size >> 10),
        _ => format!("{size}B"),
    }
);

text_value!(
    /// Whether `clientInfo` is required.
    ClientInfo(bool),
    |text| either(text, "required", "optional"),
    |&is_required| if is_required { "required" } else { "optional" }.into()
);

text_value!(
    /// Whether the log is JSON.
    LogFormat(bool),
    |text| either(text, "json", "text"),
    |&is_json| if is_json { "json" } else { "text" }.into()
);

fn either(text: &str, yes: &str, no: &str) -> Result<bool, Invalid> {
    let is_yes = text.eq_ignore_ascii_case(yes);
    if is_yes || text.eq_ignore_ascii_case(no) {
        Ok(is_yes)
    } else {
        invalid(&format!("write {yes} or {no}"))
    }
}

text_value!(
    LogLevel(tracing::Level),
    |text| text
        .parse()
        .or_else(|_| invalid("write error, warn, info, debug or trace")),
    |level| level.as_str().to_lowercase()
);

text_value!(
    ProtocolVersion(Revision),
    |text| Revision::named(text).map_or_else(
        || invalid(&format!(
            "write one of {}",
            serde_json::json!(Revision::ALL)
        )),
        Ok
    ),
    Revision::to_string
);

text_value!(
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    HeaderKey(String),
    |text| match text.parse::<http::HeaderName>() {
        Ok(name) => Ok(name.to_string()),
        Err(_) => invalid("write a header name of letters, digits and hyphens"),
    },
    String::clone
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_origin_gets_the_default_path_and_other_urls_are_unchanged() {
        let cases = [
            ("https://a.example", "https://a.example/mcp"),
            (" https://a.example:8443/ ", "https://a.example:8443/mcp"),
            (
                "https://A.example:443/v1/MCP/",
                "https://A.example:443/v1/MCP/",
            ),
        ];
        for (given, used) in cases {
            assert_eq!(given.parse::<PublicUrl>().unwrap().0, used);
        }
        for given in [
            "a.example",
            "ftp://a.example",
            "https://u:p@a.example",
            "https://*.example.com",
            "https://a.example/#x",
        ] {
            assert!(given.parse::<PublicUrl>().is_err(), "{given}");
        }
    }
}
