//! The headers that a server's table sets.

use http::{Extensions, HeaderMap, HeaderName, HeaderValue};
use mcp_edge_service::Error;

use crate::backend::personal::{CallerTemplate, Place, lacking};

#[derive(Clone, Default, PartialEq)]
pub(crate) struct OwnHeaders {
    pub(crate) fixed: HeaderMap,
    pub(crate) personal: Vec<(HeaderName, CallerTemplate)>,
}

impl OwnHeaders {
    pub(crate) fn names(&self) -> impl Iterator<Item = &HeaderName> {
        self.fixed
            .keys()
            .chain(self.personal.iter().map(|(name, _)| name))
    }

    pub(crate) fn are_personal(&self) -> bool {
        !self.personal.is_empty()
    }

    /// The personal ones, for the request with these extensions.
    pub(in crate::backend) fn of_caller(
        &self,
        extensions: &Extensions,
    ) -> Result<HeaderMap, Error> {
        let header = |(name, personal): &(HeaderName, CallerTemplate)| {
            let mut value = HeaderValue::try_from(personal.value(extensions.get(), Place::Header)?).map_err(|_| {
                lacking("needs a secret of yours, which is not one line. Ask the operator to correct it.")
            })?;
            value.set_sensitive(true);
            Ok((name.clone(), value))
        };
        self.personal.iter().map(header).collect()
    }

    /// Whether a server could take this header for one of ours. Many read `_` or `.` as `-`.
    pub(in crate::backend) fn resemble(&self, name: &HeaderName) -> bool {
        let fold = |byte: u8| {
            if byte.is_ascii_alphanumeric() {
                byte
            } else {
                b'-'
            }
        };
        self.names().any(|own| {
            name.as_str()
                .bytes()
                .map(fold)
                .eq(own.as_str().bytes().map(fold))
        })
    }
}
