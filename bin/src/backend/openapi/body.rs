//! A request's body, in the one of its operation's media types that we send.

use anyhow::Context;
use http::HeaderValue;
use mcp_edge_service::Error;
use serde_json::{Value, json};

use super::{
    arguments::{Argument, CallArguments, Signature},
    fields::{Fields, MediaTypeSchema, decoded},
    media::Media,
    schema::{Schema, Schemas},
    style::scalar,
};

/// The most that we tell of the fields of a body that is given as text.
const MAX_FIELD_SUMMARY_LENGTH: usize = 2000;

pub(super) struct Body {
    media: Media,
    content_type: HeaderValue,
    is_required: bool,
    contents: Contents,
}

enum Contents {
    Fields(Fields),
    /// Text or bytes, and the argument that chooses among several media types.
    Whole(Argument, Option<Argument>),
}

impl Body {
    /// `raw` is the `requestBody`, or the Swagger parameter.
    pub(super) fn read(
        offers: Vec<MediaTypeSchema<'_>>,
        (raw, is_required): (&Value, bool),
        schemas: &mut Schemas<'_>,
        signature: &mut Signature,
    ) -> anyhow::Result<Option<Self>> {
        let mut ranked = Vec::new();
        for offer in offers {
            let has_file = offer
                .schema
                .writable()
                .any(|(_, field)| matches!(schemas.files_in(field), Ok(Some(_))));
            let takes_json = matches!(offer.media_type, "*/*" | "application/*")
                && schemas.files_in(&offer.schema)?.is_none();
            let media = if takes_json {
                Media::Json
            } else {
                Media::of(offer.media_type)
            };
            ranked.push((
                (
                    !(has_file && media == Media::Multipart),
                    media,
                    offer.media_type != "application/json",
                ),
                offer,
            ));
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        let types: Vec<_> = ranked.iter().map(|(_, offer)| offer.media_type).collect();
        let Some(((_, media, _), offer)) = ranked.into_iter().next() else {
            return Ok(None);
        };
        let is_vague = offer.media_type.contains('*');
        let content_type = match media {
            Media::Json if is_vague => "application/json",
            Media::Text if is_vague => "text/plain",
            _ if is_vague => "application/octet-stream",
            _ => offer.media_type,
        };
        let content_type = content_type
            .trim()
            .parse()
            .context("its body's media type is malformed")?;
        if media <= Media::Multipart {
            let contents = Contents::Fields(Fields::read(
                offer,
                (media, raw, is_required),
                schemas,
                signature,
            )?);
            return Ok(Some(Self {
                media,
                content_type,
                is_required,
                contents,
            }));
        }
        let (mut text, mut note) = (
            json!({"type": "string"}),
            format!("The body, as {}.", types.join(" or ")),
        );
        if media != Media::Text {
            text["contentEncoding"] = "base64".into();
            note += " Give it in base64.";
        } else if !offer.schema.properties.is_empty() {
            let outline = Some(schemas.write(&offer.schema)?.to_string())
                .filter(|it| it.len() <= MAX_FIELD_SUMMARY_LENGTH);
            note.extend(
                outline.map(|outline| format!(" It holds what this schema describes: {outline}")),
            );
        }
        let whole = signature.add(
            "body",
            "body",
            Schema::of(text).described_by(raw).with_note(&note),
            is_required,
        );
        let choice = if is_vague {
            json!({"type": "string"})
        } else {
            json!({"type": "string", "enum": types})
        };
        let choice = Schema::of(choice).with_note("The media type of the body.");
        let chosen = (is_vague || types.len() > 1)
            .then(|| signature.add("content_type", "body", choice, false));
        Ok(Some(Self {
            media,
            content_type,
            is_required,
            contents: Contents::Whole(whole, chosen),
        }))
    }

    /// The body and its type, unless it is optional and no argument is for it.
    pub(super) fn write(
        &self,
        given: &CallArguments<'_>,
        is_safe_method: bool,
    ) -> Result<Option<(Vec<u8>, HeaderValue)>, Error> {
        if let Contents::Fields(fields) = &self.contents {
            fields.check(given)?;
        }
        let mut content_type = self.content_type.clone();
        let bytes = match (&self.contents, self.media) {
            (Contents::Fields(fields), _) if !self.is_required && !fields.are_given(given) => {
                return Ok(None);
            }
            (Contents::Fields(fields), Media::Json) => fields.json(given).into(),
            (Contents::Fields(fields), Media::Form) => fields.form(given, is_safe_method)?.into(),
            (Contents::Fields(fields), _) => {
                return fields.multipart(given, is_safe_method).map(Some);
            }
            (&Contents::Whole(argument, chosen), media) => {
                let Some(value) = given.value(argument) else {
                    return Ok(None);
                };
                if let Some((argument, chosen)) = chosen.and_then(|it| Some((it, given.value(it)?)))
                {
                    content_type = scalar(chosen)
                        .parse()
                        .map_err(|_| given.wrong(argument, "is no media type"))?;
                }
                let bytes = if media == Media::Text {
                    Some(scalar(value).into_owned().into())
                } else {
                    decoded(value)
                };
                bytes.ok_or_else(|| given.wrong(argument, "is not base64"))?
            }
        };
        Ok(Some((bytes, content_type)))
    }
}
