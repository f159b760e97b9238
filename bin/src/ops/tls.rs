//! TLS from PEM files, which may be renewed while we run.

use std::{fs, sync::Arc};

use anyhow::Context;
use mcp_edge_layers::support::FileWatch;
use parking_lot::RwLock;
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use crate::config::Tls;

#[derive(Debug)]
struct Certificate(RwLock<Arc<CertifiedKey>>);

/// A configuration that follows the files for as long as the watch is kept.
pub(crate) fn server_config(files: &Tls) -> anyhow::Result<(Arc<ServerConfig>, FileWatch)> {
    let (watched, files) = (files.clone(), files.clone());
    let contents = move || [&watched.certificate, &watched.key].map(|path| fs::read(path).ok());
    let seen = contents();
    let certificate = Arc::new(Certificate(RwLock::new(read(&files)?.into())));
    let builder = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?;
    let mut config = builder
        .with_no_client_auth()
        .with_cert_resolver(certificate.clone());
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let watch = FileWatch::start(seen, contents, move |_| match read(&files) {
        Ok(renewed) => {
            *certificate.0.write() = renewed.into();
            tracing::info!("loaded the renewed certificate");
        }
        Err(error) => tracing::warn!("the last good certificate stays in use: {error:#}"),
    })?;
    Ok((config.into(), watch))
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().clone())
    }
}

fn read(Tls { certificate, key }: &Tls) -> anyhow::Result<CertifiedKey> {
    let text = |path: &std::path::Path| {
        let text = fs::read_to_string(path)
            .with_context(|| format!("cannot read {} as PEM text", path.display()))?;
        anyhow::Ok(text.trim_start_matches('\u{feff}').to_owned())
    };
    // The parser's errors quote the file, which must not happen to a key.
    let chain = CertificateDer::pem_slice_iter(text(certificate)?.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty());
    let chain =
        chain.with_context(|| format!("{} holds no PEM certificate", certificate.display()))?;
    let private = PrivateKeyDer::from_pem_slice(text(key)?.as_bytes())
        .ok()
        .with_context(|| format!("{} holds no unencrypted PEM private key", key.display()))?;
    CertifiedKey::from_der(chain, private, &default_provider()).with_context(|| {
        format!(
            "{} is not the key of {}",
            key.display(),
            certificate.display()
        )
    })
}
