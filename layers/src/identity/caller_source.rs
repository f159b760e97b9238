//! Identifies the caller of a request.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    sync::{Arc, Once},
};

use http::{Extensions, HeaderMap, HeaderName, request::Parts};
use ipnet::IpNet;

use crate::{
    identity::{Caller, Peer, Principal, UnknownCaller},
    protocol::hostname::entries,
    setting::InvalidSetting,
};

static FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// How to find a request's [`Caller`], since a tower request has no address of its own.
///
/// A verified [`Principal`] always comes first. A credential that was only parsed never counts.
#[derive(Clone)]
pub struct CallerSource {
    origin: Origin,
    trusted_proxies: Arc<[IpNet]>,
    warned: Arc<Once>,
    setting: &'static str,
}

type NameCaller = dyn Fn(&Parts) -> Option<Caller<'static>> + Send + Sync;

#[derive(Clone)]
enum Origin {
    Connection(fn(&Extensions) -> Option<Peer>),
    Closure(Arc<NameCaller>),
}

impl CallerSource {
    /// The address of the connection: the [`Peer`] extension, which the listener of `mcp-edge-service`
    /// sets, or axum's `ConnectInfo<SocketAddr>`.
    pub fn peer() -> Self {
        Self::new(Origin::Connection(Peer::of))
    }

    /// [`peer`](Self::peer) , but with axum's `ConnectInfo` ahead of a [`Peer`].
    #[cfg(feature = "axum")]
    pub fn connect_info() -> Self {
        Self::new(Origin::Connection(|extensions| {
            extensions
                .get()
                .map(|&axum::extract::ConnectInfo(address)| Peer(address))
                .or_else(|| Peer::of(extensions))
        }))
    }

    /// The address or the name that `caller` returns. It must not be something a client can make up.
    pub fn from_fn<C: Into<Caller<'static>>>(
        caller: impl Fn(&Parts) -> Option<C> + Send + Sync + 'static,
    ) -> Self {
        Self::new(Origin::Closure(Arc::new(move |head| {
            caller(head).map(Into::into)
        })))
    }

    /// Treats all unverified callers as one, so that they share a budget.
    pub fn everyone() -> Self {
        Self::from_fn(|_| Some(Caller::Everyone))
    }

    fn new(origin: Origin) -> Self {
        Self {
            origin,
            trusted_proxies: Arc::new([]),
            warned: Arc::new(Once::new()),
            setting: "CallerSource::trust_proxies",
        }
    }

    /// The setting that log messages tell the operator to change, if your program has its own name for the proxies.
    pub fn configured_by(self, setting: &'static str) -> Self {
        Self { setting, ..self }
    }

    /// Trusts `X-Forwarded-For` on connections from these addresses or CIDR ranges.
    ///
    /// The client is then the rightmost entry that is not a trusted proxy.
    pub fn trust_proxies(
        mut self,
        proxies: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self, InvalidSetting> {
        let mut trusted = self.trusted_proxies.to_vec();
        for list in proxies {
            for entry in entries(list.as_ref()) {
                let range = entry.parse().or_else(|_| {
                    entry
                        .parse::<IpAddr>()
                        .map(|address| address.to_canonical().into())
                });
                let fix = "write an IP address or a range such as 10.0.0.0/8";
                trusted.push(range.map_err(|_| InvalidSetting::new("trusted proxy", entry, fix))?);
            }
        }
        self.trusted_proxies = trusted.into();
        Ok(self)
    }

    /// Whether `address` is a trusted proxy.
    pub fn trusts(&self, address: IpAddr) -> bool {
        self.trusted_proxies
            .iter()
            .any(|range| range.contains(&address.to_canonical()))
    }

    /// The request's caller.
    pub fn identify<'a>(&self, head: &'a Parts) -> Result<Caller<'a>, UnknownCaller> {
        if let Some(principal) = head.extensions.get::<Principal>() {
            return Ok(Caller::Principal(principal.owner().into()));
        }
        let caller = match &self.origin {
            Origin::Connection(peer_of) => {
                peer_of(&head.extensions).map(|Peer(peer)| self.client(peer.ip(), &head.headers).into()).ok_or(
                    "serve an axum app with into_make_service_with_connect_info::<SocketAddr>() and the axum feature, \
                     insert a Peer extension into each request, or choose another CallerSource",
                )
            }
            Origin::Closure(caller) => {
                caller(head).ok_or("make the closure of CallerSource::from_fn name every caller")
            }
        };
        caller.map_err(|fix| UnknownCaller { fix })
    }

    fn client(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        if !self.trusts(peer) {
            // A request has few headers, so a pass over them costs less than hashing the name.
            if is_private(peer) && headers.keys().any(|name| name == FORWARDED_FOR) {
                self.warned.call_once(|| {
                    tracing::warn!(%peer, "ignoring X-Forwarded-For; if this peer is your proxy, name it in {}, or all its clients share one budget", self.setting);
                });
            }
            return peer;
        }
        let hops = headers
            .get_all(&FORWARDED_FOR)
            .iter()
            .rev()
            .flat_map(|list| list.as_bytes().rsplit(|&byte| byte == b','));
        // Entries to the left of a malformed one cannot be trusted.
        let mut client = peer;
        for hop in hops
            .map(<[u8]>::trim_ascii)
            .filter(|hop| !hop.is_empty())
            .map_while(parse_hop)
        {
            client = hop;
            if !self.trusts(hop) {
                break;
            }
        }
        client
    }
}

fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?;
    hop.trim_matches(['[', ']'])
        .parse()
        .or_else(|_| hop.parse().map(|address: SocketAddr| address.ip()))
        .ok()
}

fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            address.is_private() || address.is_loopback() || address.is_link_local()
        }
        IpAddr::V6(address) => {
            address.is_unique_local() || address.is_loopback() || address.is_unicast_link_local()
        }
    }
}

impl fmt::Debug for CallerSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallerSource")
            .field("trusted_proxies", &self.trusted_proxies)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::post;

    fn caller(peer: &str, forwarded_for: &[&str]) -> String {
        let request = post().extension(Peer(SocketAddr::new(peer.parse().unwrap(), 1)));
        let request = forwarded_for.iter().fold(request, |request, list| {
            request.header(&FORWARDED_FOR, *list)
        });
        let source = CallerSource::peer()
            .trust_proxies(["10.0.0.0/8, 192.0.2.9,"])
            .unwrap();
        source
            .identify(&request.body(()).unwrap().into_parts().0)
            .unwrap()
            .to_string()
    }

    #[test]
    fn ipv6_counts_by_its_64_and_mapped_ipv4_as_itself() {
        assert_eq!(
            caller("2001:db8:0:1:a:b:c:d", &[]),
            "address 2001:db8:0:1::"
        );
        assert_eq!(caller("::ffff:192.0.2.1", &[]), "address 192.0.2.1");
    }

    #[test]
    fn the_client_is_the_rightmost_untrusted_hop() {
        assert_eq!(
            caller("10.0.0.1", &["203.0.113.9, 198.51.100.7:443", "192.0.2.9,"]),
            "address 198.51.100.7"
        );
        assert_eq!(
            caller("10.0.0.1", &["203.0.113.9, unknown"]),
            "address 10.0.0.1"
        );
        assert_eq!(caller("127.0.0.1", &["203.0.113.9"]), "address 127.0.0.1");
    }
}
