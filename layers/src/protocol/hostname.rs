//! Parsing and matching hostnames, from requests and from settings.

use std::net::{Ipv4Addr, Ipv6Addr};

use foldhash::HashSet;

use crate::setting::InvalidSetting;

const MAX_NAME_LENGTH: usize = 253;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Host<'a> {
    /// A DNS name or an IPv4 address, in any case.
    Name(&'a [u8]),
    Ipv6(Ipv6Addr),
}

impl<'a> Host<'a> {
    /// Parses `host[:port]`, all of it.
    pub(crate) fn of_authority(authority: &'a [u8]) -> Option<Self> {
        let (host, port) = if let Some(bracketed) = authority.strip_prefix(b"[") {
            let (address, rest) =
                bracketed.split_at(bracketed.iter().position(|&byte| byte == b']')?);
            (
                Self::Ipv6(str::from_utf8(address).ok()?.parse().ok()?),
                &rest[1..],
            )
        } else {
            let is_name_byte =
                |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_');
            let (name, rest) =
                authority.split_at(authority.iter().take_while(is_name_byte).count());
            let is_name =
                name.len() <= MAX_NAME_LENGTH && name.first().is_some_and(|&byte| byte != b'.');
            (is_name.then_some(Self::Name(name))?, rest)
        };
        match port {
            [] => Some(host),
            [b':', digits @ ..] => is_port(digits).then_some(host),
            _ => None,
        }
    }
}

impl PartialEq for Host<'_> {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Name(left), Self::Name(right)) => left.eq_ignore_ascii_case(right),
            (Self::Ipv6(left), Self::Ipv6(right)) => left == right,
            _ => false,
        }
    }
}

fn is_port(digits: &[u8]) -> bool {
    let push = |port: u16, &byte: &u8| {
        let digit = byte.is_ascii_digit().then(|| byte - b'0')?;
        port.checked_mul(10)?.checked_add(digit.into())
    };
    digits.iter().try_fold(0, push).is_some()
}

/// Splits a list at commas and white space, and skips empty entries.
pub(crate) fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split(|c: char| c == ',' || c == '\u{feff}' || c.is_whitespace())
        .filter(|entry| !entry.is_empty())
}

/// A set of hostnames whose look-up time is independent of its size.
#[derive(Clone, Debug, Default)]
pub(crate) struct Hostnames {
    names: HashSet<Box<[u8]>>,
    /// `.example.com` for the entry `*.example.com`.
    suffixes: HashSet<Box<[u8]>>,
    addresses: HashSet<Ipv6Addr>,
}

impl Hostnames {
    pub(crate) fn insert(&mut self, entry: &str) -> Result<(), InvalidSetting> {
        let lowercase = entry.to_ascii_lowercase();
        let (is_url, rest) = lowercase
            .split_once("://")
            .map_or((false, &*lowercase), |(_, rest)| (true, rest));
        let (authority, path) = rest.split_once(['/', '?', '#']).unwrap_or((rest, ""));
        let (is_wildcard, authority) = authority
            .strip_prefix("*.")
            .map_or((false, authority), |rest| (true, rest));
        if authority.contains('@') {
            return Err(InvalidSetting::new(
                "host",
                "…@…",
                "leave out the user name and password",
            ));
        }
        let invalid = |fix| Err(InvalidSetting::new("host", entry, fix));
        if !is_url && !path.is_empty() && path.bytes().all(|byte| byte.is_ascii_digit()) {
            return invalid(
                "an address range is no hostname; list the names that clients use in their URL",
            );
        }
        let host = authority
            .parse()
            .map(Host::Ipv6)
            .ok()
            .or_else(|| Host::of_authority(authority.as_bytes()));
        match host {
            Some(Host::Ipv6(address)) if !is_wildcard => self.addresses.insert(address),
            Some(Host::Name(name)) if is_wildcard => {
                self.suffixes.insert([b".", name].concat().into())
            }
            Some(Host::Name(name)) => self.names.insert(name.into()),
            _ if !entry.is_ascii() => {
                return invalid("write an international name in its xn-- form");
            }
            _ if entry.contains('*') => return invalid("a wildcard has the form *.example.com"),
            _ => {
                return invalid(
                    "write a name such as mcp.example.com, an IP address or *.example.com",
                );
            }
        };
        Ok(())
    }

    pub(crate) fn contains(&self, host: Host<'_>) -> bool {
        let name = match host {
            Host::Ipv6(address) => return self.addresses.contains(&address),
            Host::Name(name) => name,
        };
        let mut buffer = [0; MAX_NAME_LENGTH];
        let lowercase = &mut buffer[..name.len()];
        lowercase.copy_from_slice(name);
        lowercase.make_ascii_lowercase();
        self.names.contains(&*lowercase)
            || (0..name.len())
                .any(|at| name[at] == b'.' && self.suffixes.contains(&lowercase[at..]))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.names.is_empty() && self.suffixes.is_empty() && self.addresses.is_empty()
    }

    /// The entries that are not loopback, sorted.
    pub(crate) fn beyond_loopback(&self) -> Vec<String> {
        let text = |name: &[u8]| String::from_utf8_lossy(name).into_owned();
        let is_loopback = |name: &String| {
            name == "localhost" || name.parse().is_ok_and(|ip: Ipv4Addr| ip.is_loopback())
        };
        let names = self
            .names
            .iter()
            .map(|name| text(name))
            .filter(|name| !is_loopback(name));
        let wildcards = self
            .suffixes
            .iter()
            .map(|suffix| format!("*{}", text(suffix)));
        let addresses = self
            .addresses
            .iter()
            .filter(|ip| !ip.is_loopback())
            .map(|ip| format!("[{ip}]"));
        let mut all: Vec<_> = names.chain(wildcards).chain(addresses).collect();
        all.sort();
        all
    }
}
