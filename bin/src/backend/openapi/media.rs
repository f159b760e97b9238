//! Media types, as descriptions and replies write them.

/// What a media type means for us. A request uses the first of these that its operation takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Media {
    Json,
    Form,
    Multipart,
    Text,
    Image,
    Audio,
    Bytes,
}

/// The type without its parameters, in lower case.
pub(super) fn essence(media_type: &str) -> String {
    media_type
        .split(';')
        .next()
        .unwrap_or_default()
        .trim()
        .to_ascii_lowercase()
}

impl Media {
    pub(super) fn of(media_type: &str) -> Self {
        let essence = essence(media_type);
        let (kind, subtype) = essence.split_once('/').unwrap_or_default();
        match (kind, subtype.rsplit('+').next().unwrap_or_default()) {
            (_, "json") => Self::Json,
            ("application", "x-www-form-urlencoded") => Self::Form,
            ("multipart", "form-data") => Self::Multipart,
            ("text", _)
            | (_, "xml" | "yaml" | "x-yaml" | "toml" | "javascript" | "graphql" | "sql" | "jwt")
            | (_, "x-ndjson" | "ndjson" | "jsonl" | "jsonlines" | "json-seq") => Self::Text,
            ("image", _) => Self::Image,
            ("audio", _) => Self::Audio,
            _ => Self::Bytes,
        }
    }
}
