//! Who a request comes from.

use std::{
    borrow::Cow,
    fmt,
    net::{IpAddr, Ipv6Addr, SocketAddr},
};

/// A request extension with the address of the connection's other end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer(pub SocketAddr);

impl Peer {
    /// This extension or, with the `axum` feature, the address in `ConnectInfo` or `MockConnectInfo`.
    pub fn of(extensions: &http::Extensions) -> Option<Self> {
        let peer = extensions.get().copied();
        #[cfg(feature = "axum")]
        let peer = {
            use axum::extract::{ConnectInfo, connect_info::MockConnectInfo};
            peer.or_else(|| extensions.get().map(|&ConnectInfo(address)| Self(address)))
                .or_else(|| {
                    extensions
                        .get()
                        .map(|&MockConnectInfo(address)| Self(address))
                })
        };
        peer
    }
}

/// The identity that a request is rate-limited under.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Caller<'a> {
    /// The [owner](super::Principal::owner) of a verified principal.
    Principal(Cow<'a, str>),
    /// An IPv4 address, or the /64 of an IPv6 one.
    Address(IpAddr),
    /// A name returned by the closure of `CallerSource::from_fn`.
    Named(String),
    /// All callers together.
    Everyone,
}

impl Caller<'_> {
    /// Converts this into an owned caller.
    pub fn into_owned(self) -> Caller<'static> {
        match self {
            Self::Principal(id) => Caller::Principal(id.into_owned().into()),
            Self::Address(address) => Caller::Address(address),
            Self::Named(name) => Caller::Named(name),
            Self::Everyone => Caller::Everyone,
        }
    }
}

impl From<IpAddr> for Caller<'_> {
    fn from(address: IpAddr) -> Self {
        Self::Address(match address.to_canonical() {
            // One subscriber holds a whole /64.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        })
    }
}

impl From<String> for Caller<'_> {
    fn from(name: String) -> Self {
        Self::Named(name)
    }
}

impl fmt::Display for Caller<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Principal(id) => write!(f, "principal {id}"),
            Self::Address(address) => write!(f, "address {address}"),
            Self::Named(name) => write!(f, "caller {name}"),
            Self::Everyone => f.write_str("everyone"),
        }
    }
}

/// A request has no address, so its caller cannot be identified. The message names the fix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnknownCaller {
    pub(super) fix: &'static str,
}

impl fmt::Display for UnknownCaller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "The server cannot tell who is calling. Its author must {}.",
            self.fix
        )
    }
}

impl std::error::Error for UnknownCaller {}
