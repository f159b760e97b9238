//! The cookies of one session, with which a load balancer keeps it on one server.

use cookie::Cookie;
use http::{
    HeaderMap, HeaderValue,
    header::{COOKIE, SET_COOKIE},
};
use parking_lot::Mutex;

/// As much as a browser keeps of one cookie, for all together.
const MAX_SIZE: usize = 4096;

/// A session has one URL, so the domain and the path of a cookie do not matter.
#[derive(Default)]
pub(super) struct Cookies(Mutex<Vec<(String, String)>>);

impl Cookies {
    pub(super) fn store(&self, reply: &HeaderMap) {
        for cookie in reply
            .get_all(SET_COOKIE)
            .iter()
            .filter_map(|line| Cookie::parse(line.to_str().ok()?).ok())
        {
            let mut kept = self.0.lock();
            kept.retain(|(name, _)| name != cookie.name());
            let has_expired = || {
                cookie
                    .expires_datetime()
                    .is_some_and(|time| time <= cookie::time::OffsetDateTime::now_utc())
            };
            let size = kept
                .iter()
                .map(|(name, value)| name.len() + value.len())
                .sum::<usize>();
            if !cookie
                .max_age()
                .map_or_else(has_expired, |age| !age.is_positive())
                && size + cookie.name().len() + cookie.value().len() <= MAX_SIZE
            {
                kept.push((cookie.name().into(), cookie.value().into()));
            }
        }
    }

    /// They replace the client's own cookies of the same name.
    pub(super) fn added_to(&self, mut headers: HeaderMap) -> HeaderMap {
        let kept = self.0.lock();
        if kept.is_empty() {
            return headers;
        }
        let clients = headers
            .get_all(COOKIE)
            .iter()
            .filter_map(|line| line.to_str().ok())
            .flat_map(Cookie::split_parse)
            .flatten();
        let clients = clients.filter(|cookie| kept.iter().all(|(name, _)| name != cookie.name()));
        let all: Vec<_> = clients
            .map(|it| it.to_string())
            .chain(kept.iter().map(|(name, value)| format!("{name}={value}")))
            .collect();
        if let Ok(mut line) = HeaderValue::try_from(all.join("; ")) {
            line.set_sensitive(true);
            headers.insert(COOKIE, line);
        }
        headers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_are_replaced_removed_and_joined_to_the_clients() {
        let cookies = Cookies::default();
        let set = [
            "lb=1; Path=/; HttpOnly",
            "old=1",
            "lb=2",
            "old=; Max-Age=0",
            "past=1; Expires=Thu, 01 Jan 1970 00:00:00 GMT",
        ];
        cookies.store(
            &set.map(|line| (SET_COOKIE, HeaderValue::from_static(line)))
                .into_iter()
                .collect(),
        );
        let sent = cookies.added_to(HeaderMap::from_iter([(
            COOKIE,
            HeaderValue::from_static("own=a; lb=0"),
        )]));
        assert_eq!(sent[COOKIE], "own=a; lb=2");
    }
}
