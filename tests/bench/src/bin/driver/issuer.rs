//! A stand-in for an authorization server: it publishes one key, and signs tokens with it.

use std::{
    convert::Infallible,
    future::ready,
    net::{Ipv4Addr, TcpListener},
    thread,
};

use anyhow::Result;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use bytes::Bytes;
use http::{Response, header::CONTENT_TYPE};
use http_body_util::Full;
use hyper::service::service_fn;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp, jwk::Jwk};
use serde_json::json;
use tokio::runtime;

const KEY_ID: &str = "bench";

/// Serves its key set on loopback, at every path, until the benchmark exits.
pub(crate) struct Issuer {
    url: String,
    key: EncodingKey,
}

impl Issuer {
    pub(crate) fn start() -> Result<Self> {
        let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING)?;
        let key = EncodingKey::from_ec_der(pair.to_pkcs8v1()?.as_ref());
        let mut public = Jwk::from_encoding_key(&key, Algorithm::ES256)?;
        public.common.key_id = Some(KEY_ID.to_owned());
        let key_set = Full::<Bytes>::from(json!({ "keys": [public] }).to_string());
        let reply = Response::builder()
            .header(CONTENT_TYPE, "application/json")
            .body(key_set)?;

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let url = format!("http://{}", listener.local_addr()?);
        let service = service_fn(move |_| ready(Ok::<_, Infallible>(reply.clone())));
        let runtime = runtime::Builder::new_current_thread().enable_io().build()?;
        thread::spawn(move || {
            runtime.block_on(async { mcp_edge_bench::serve(listener.try_into()?, service).await })
        });
        Ok(Self { url, key })
    }

    /// The configuration that makes mcp-edge trust this issuer.
    pub(crate) fn config(&self) -> String {
        format!(
            "[oauth]\nissuer = \"{0}\"\njwks_url = \"{0}/jwks\"\n",
            self.url
        )
    }

    /// An access token that lasts a day.
    pub(crate) fn token(&self, audience: &str) -> Result<String> {
        let mut header = Header::new(Algorithm::ES256);
        header.typ = Some("at+jwt".to_owned());
        header.kid = Some(KEY_ID.to_owned());
        let now = get_current_timestamp();
        let claims = json!({
            "iss": self.url, "aud": audience, "sub": "bench", "client_id": "bench", "iat": now, "exp": now + 86_400,
        });
        Ok(jsonwebtoken::encode(&header, &claims, &self.key)?)
    }
}

#[cfg(test)]
mod tests {
    use jsonwebtoken::{DecodingKey, Validation, jwk::JwkSet};

    use super::*;
    use crate::request::Request;

    #[test]
    fn the_published_key_verifies_a_token() -> Result<()> {
        let issuer = Issuer::start()?;
        let reply =
            Request::list_tools().send(issuer.url.trim_start_matches("http://").parse()?)?;
        let keys: JwkSet = serde_json::from_slice(reply.body())?;
        let key = DecodingKey::from_jwk(keys.find(KEY_ID).expect("the key is published"))?;
        let mut validation = Validation::new(Algorithm::ES256);
        validation.set_audience(&["audience"]);
        jsonwebtoken::decode::<serde_json::Value>(issuer.token("audience")?, &key, &validation)?;
        Ok(())
    }
}
