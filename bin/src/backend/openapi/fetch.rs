//! Getting a description from a file or a URL.

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use url::Url;

use super::{
    ApiSettings,
    document::{Document, MAX_SIZE, Unavailable},
    exchange::{Exchange, Reply},
};
use crate::backend::upstream::http::Origin;

const MAX_REDIRECTS: usize = 3;

pub(super) async fn document(settings: &ApiSettings) -> anyhow::Result<Document> {
    let mut location = settings.document.clone();
    if location.scheme() == "file" {
        return Document::load(location.clone(), read_file(location).await?, read_file).await;
    }
    for _ in 0..=MAX_REDIRECTS {
        let origin = Origin::new(&location.as_str().parse()?, &settings.authorities)?;
        let reply = get(&origin, &location, settings).await?;
        let answered = Url::parse(&reply.url.to_string())?;
        match reply
            .head
            .headers
            .get(header::LOCATION)
            .filter(|_| reply.head.status.is_redirection())
        {
            Some(to) => location = moved(&answered, to)?,
            None => {
                let origin = &origin;
                let read = |url: Url| async move { contents(get(origin, &url, settings).await?) };
                return Document::load(answered, contents(reply)?, read).await;
            }
        }
    }
    bail!("its URL redirects too often")
}

fn moved(from: &Url, to: &HeaderValue) -> anyhow::Result<Url> {
    let to = from.join(to.to_str()?)?;
    ensure!(
        to.scheme() == "https" || to.scheme() == from.scheme(),
        "its URL redirects to {}",
        to.scheme()
    );
    Ok(to)
}

async fn read_file(url: Url) -> anyhow::Result<Bytes> {
    let path = url.to_file_path().map_err(|()| anyhow!("it is no path"))?;
    let read = move || {
        let metadata = path.metadata().context("cannot read it")?;
        ensure!(metadata.is_file(), "it is no regular file");
        ensure!(
            metadata.len() <= MAX_SIZE as u64,
            "it has more than {} MiB",
            MAX_SIZE >> 20
        );
        Ok(std::fs::read(path).context("cannot read it")?.into())
    };
    tokio::task::spawn_blocking(read).await?
}

/// Our headers go only to a server that asks for a credential, and that may have it.
async fn get(origin: &Origin, url: &Url, settings: &ApiSettings) -> anyhow::Result<Reply> {
    let (exchange, uri) = (
        Exchange {
            origin,
            own_query: &[],
            max_size: MAX_SIZE,
            budget: None,
        },
        url.as_str().parse::<http::Uri>()?,
    );
    let accept = HeaderValue::from_static("application/json, application/yaml;q=0.9, */*;q=0.8");
    let get = async |mut headers: HeaderMap| {
        headers.insert(header::ACCEPT, accept.clone());
        exchange
            .run(Method::GET, uri.clone(), headers, Bytes::new())
            .await
            .context(Unavailable)
    };
    let (reply, own) = (
        get(HeaderMap::new()).await?,
        &settings.credentials.headers.fixed,
    );
    let may_have_ours = settings
        .base
        .as_ref()
        .unwrap_or(&settings.document)
        .origin()
        == url.origin();
    match reply.head.status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN if may_have_ours && !own.is_empty() => {
            get(own.clone()).await
        }
        _ => Ok(reply),
    }
}

fn contents(reply: Reply) -> anyhow::Result<Bytes> {
    let (status, refusal) = (reply.head.status, || {
        anyhow!("its URL answers {}", reply.head.status)
    });
    match status.as_u16() {
        200..300 => Ok(reply.body.into()),
        429 | 500.. => Err(refusal().context(Unavailable)),
        _ => Err(refusal()),
    }
}
