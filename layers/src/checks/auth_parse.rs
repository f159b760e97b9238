//! Check 8: the `Authorization` header.

use http::request::Parts;

use crate::{
    guard::{Check, Verdict, check_is_a_layer},
    identity::Credential,
};

/// Parses `Authorization` into a [`Credential`] in the request's extensions. It never refuses.
///
/// A header that cannot be parsed counts as no credential, and leaves a [`MalformedCredential`](crate::MalformedCredential)
/// with the reason. Either way the header is marked sensitive, which keeps it out of `Debug` output.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use axum::{Extension, Router, body::Body, http::Request};
/// use mcp_edge_layers::{AuthParse, Credential};
/// use tower::ServiceExt;
///
/// let scheme = async |Extension(credential): Extension<Credential>| credential.scheme();
/// let app = Router::new().fallback(scheme).layer(AuthParse::new());
///
/// let request = Request::post("/mcp").header("authorization", "bearer abc").body(Body::empty())?;
/// let body = app.oneshot(request).await?.into_body();
/// assert_eq!(axum::body::to_bytes(body, 64).await?, "Bearer");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AuthParse;

impl AuthParse {
    /// The layer, which has no settings.
    pub fn new() -> Self {
        Self
    }
}

impl Check for AuthParse {
    fn check(&self, head: &mut Parts) -> Verdict {
        Credential::parse_into_extensions(head);
        Verdict::Pass
    }
}

check_is_a_layer!(AuthParse);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{identity::MalformedCredential, testing::post};

    const SECRET: &str = "5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5E5E";

    fn parsed(values: &[&str]) -> Parts {
        let request = values.iter().fold(post(), |request, value| {
            request.header("authorization", *value)
        });
        let mut head = request.body(()).unwrap().into_parts().0;
        assert!(matches!(AuthParse.check(&mut head), Verdict::Pass));
        head
    }

    #[test]
    fn parses_both_schemes_in_any_case() {
        let head = parsed(&[&format!("aPIkEY  org-1:{SECRET}")]);
        let Some(Credential::ApiKey(key)) = head.extensions.get() else {
            panic!("no key")
        };
        assert_eq!((key.org_id(), key.expose_secret()), ("org-1", SECRET));
        assert_eq!(
            parsed(&["BEARER a.b.c"])
                .extensions
                .get::<Credential>()
                .unwrap()
                .expose(),
            "a.b.c"
        );
    }

    #[test]
    fn anything_else_is_no_credential_and_keeps_the_reason() {
        let cases: [(&[&str], _); 6] = [
            (&["Basic abc"], "scheme"),
            (&["Bearer"], "empty"),
            (&["Bearer a b"], "one word"),
            (&["ApiKey org:abc"], "64 hex"),
            (&[&format!("ApiKey :{SECRET}")], "organisation"),
            (&["Bearer a", "Bearer b"], "twice"),
        ];
        for (values, reason) in cases {
            let head = parsed(values);
            assert!(head.extensions.get::<Credential>().is_none());
            assert!(
                head.extensions
                    .get::<MalformedCredential>()
                    .unwrap()
                    .to_string()
                    .contains(reason),
                "{values:?}"
            );
        }
        assert!(parsed(&[]).extensions.is_empty());
    }

    #[test]
    fn debug_output_hides_the_secret() {
        for value in [
            format!("ApiKey org:{SECRET}"),
            format!("Bearer {SECRET}"),
            format!("Basic {SECRET}"),
        ] {
            let head = parsed(&[&value]);
            assert!(
                !format!("{head:?} {:?}", head.extensions.get::<Credential>()).contains(SECRET)
            );
        }
    }
}
