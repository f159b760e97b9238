//! Reading an operation from its description.

use anyhow::{Context, ensure};
use http::{HeaderValue, Method};
use serde_json::{Value, json};

use super::{Operation, Parameter};
use crate::backend::openapi::{
    arguments::Signature,
    body::Body,
    document::{Document, items, members, text},
    fields::MediaTypeSchema,
    media::Media,
    path::Template,
    request::{Location, is_reserved},
    schema::{Schema, Schemas},
    security::Security,
    style::Style,
};

/// An operation as its description has it.
pub(in crate::backend::openapi) struct Described<'a> {
    pub(in crate::backend::openapi) method: Method,
    pub(in crate::backend::openapi) path: &'a str,
    pub(in crate::backend::openapi) path_item: &'a Value,
    pub(in crate::backend::openapi) raw: &'a Value,
}

/// What reading any operation of a description needs.
pub(in crate::backend::openapi) struct Reader<'a> {
    pub(in crate::backend::openapi) document: &'a Document,
    pub(in crate::backend::openapi) security: &'a Security,
    pub(in crate::backend::openapi) schemas: Schemas<'a>,
}

impl<'a> Reader<'a> {
    /// The operation and its input schema.
    pub(in crate::backend::openapi) fn read(
        &mut self,
        described: &Described<'a>,
    ) -> anyhow::Result<(Operation, Value)> {
        ensure!(
            described.method != Method::TRACE,
            "its reply would show our credentials"
        );
        let (template, mut signature) = (Template::parse(described.path), Signature::default());
        let declared = self.declared_parameters(described)?;
        let mut parameters = Vec::new();
        for (_, name) in &template.pieces {
            let raw = declared.iter().find(|raw| {
                raw["in"] == "path"
                    && text(&raw["name"]).is_some_and(|it| it.trim_matches(['+', '*']) == name)
            });
            if !parameters
                .iter()
                .any(|known: &Parameter| known.name == *name)
            {
                parameters.push(self.parameter(
                    name,
                    Location::Path,
                    raw.copied(),
                    &mut signature,
                )?);
            }
        }
        for (key, name) in &template.query_variables {
            let named = |place, name: &str| {
                declared
                    .iter()
                    .find(|raw| raw["in"] == place && raw["name"] == name)
                    .copied()
            };
            if named("query", key).is_none() && !self.security.owns(Location::Query, key) {
                parameters.push(self.parameter(
                    key,
                    Location::Query,
                    named("path", name),
                    &mut signature,
                )?);
            }
        }
        for &raw in &declared {
            let location = raw["in"]
                .as_str()
                .and_then(Location::of)
                .filter(|&it| it != Location::Path);
            let Some((name, location)) = text(&raw["name"]).zip(location) else {
                continue;
            };
            let is_ours = match location {
                Location::Header => is_reserved(
                    &name
                        .parse()
                        .with_context(|| format!("{name:?} is no header's name"))?,
                ),
                Location::Query => template
                    .query
                    .split('&')
                    .any(|pair| pair.split('=').next() == Some(&name)),
                _ => false,
            };
            if !is_ours && !self.security.owns(location, &name) {
                parameters.push(self.parameter(&name, location, Some(raw), &mut signature)?);
            }
        }
        let body = self.body(described, &declared, &mut signature)?;
        let (names, root) = signature.finish();
        let replies = self.successful_replies(described);
        let headers = replies.iter().flat_map(|reply| members(&reply["headers"]));
        let statuses = members(&described.raw["responses"]).map(|(status, _)| status.to_owned());
        let operation = Operation {
            method: described.method.clone(),
            requirement: self
                .security
                .requirement(self.own_or_common(described, "security")),
            reply_headers: headers.filter_map(|(name, _)| name.parse().ok()).collect(),
            declared_redirects: statuses.filter(|status| status.starts_with('3')).collect(),
            accept: self.accept(described, &replies),
            template,
            names,
            parameters,
            body,
        };
        Ok((operation, self.schemas.write(&root)?))
    }

    fn own_or_common(&self, described: &Described<'a>, key: &str) -> &'a Value {
        described
            .raw
            .get(key)
            .filter(|value| !value.is_null())
            .unwrap_or(&self.document.root()[key])
    }

    /// Its own, and those of its path that it does not replace.
    fn declared_parameters(&self, described: &Described<'a>) -> anyhow::Result<Vec<&'a Value>> {
        let mut declared: Vec<&Value> = Vec::new();
        for raw in items(&described.raw["parameters"])
            .iter()
            .chain(items(&described.path_item["parameters"]))
        {
            let raw = self.document.resolve(raw)?;
            ensure!(
                text(&raw["name"]).is_some() || raw["in"] == "body" || !is_required(raw),
                "a parameter has no name"
            );
            ensure!(
                raw["in"].is_string(),
                "the parameter {} has no `in`",
                raw["name"]
            );
            if !declared
                .iter()
                .any(|known| known["name"] == raw["name"] && known["in"] == raw["in"])
            {
                declared.push(raw);
            }
        }
        Ok(declared)
    }

    /// A variable of the path may lack its description.
    fn parameter(
        &mut self,
        name: &str,
        location: Location,
        raw: Option<&'a Value>,
        signature: &mut Signature,
    ) -> anyhow::Result<Parameter> {
        let schema = raw.map_or(Ok(Schema::of(json!({"type": "string"}))), |raw| {
            self.schema_of(raw)
        })?;
        let raw = raw.unwrap_or(&Value::Null);
        let style = match members(&raw["content"]).next() {
            Some((media_type, _)) if Media::of(media_type) == Media::Json => Style::JSON,
            _ => Style::of(
                raw,
                matches!(location, Location::Query | Location::Cookie),
                self.document.is_swagger(),
            ),
        };
        let is_required = location == Location::Path || is_required(raw);
        let argument = signature.add(name, location.name(), schema, is_required);
        Ok(Parameter {
            name: name.into(),
            location,
            style,
            argument,
            is_required,
        })
    }

    /// A Swagger parameter is its own schema.
    fn schema_of(&mut self, parameter: &'a Value) -> anyhow::Result<Schema> {
        let holder = members(&parameter["content"])
            .next()
            .map_or(parameter, |(_, media)| media);
        Ok(self
            .schemas
            .read(holder.get("schema").unwrap_or(holder))?
            .described_by(parameter))
    }

    fn body(
        &mut self,
        described: &Described<'a>,
        declared: &[&'a Value],
        signature: &mut Signature,
    ) -> anyhow::Result<Option<Body>> {
        let consumes = || {
            items(self.own_or_common(described, "consumes"))
                .iter()
                .filter_map(Value::as_str)
        };
        let (mut offers, mut media_types) = (Vec::new(), consumes().collect::<Vec<_>>());
        let fields: Vec<_> = declared
            .iter()
            .copied()
            .filter(|raw| raw["in"] == "formData")
            .collect();
        let (raw, is_needed) = if let Some(&raw) = declared.iter().find(|raw| raw["in"] == "body") {
            let schema = self.schemas.read(&raw["schema"])?;
            let is_bytes = self.schemas.files_in(&schema)?.is_some();
            media_types.retain(|&it| !is_bytes || Media::of(it) > Media::Multipart);
            if media_types.is_empty() {
                media_types.push(if is_bytes {
                    "application/octet-stream"
                } else {
                    "application/json"
                });
            }
            offers.extend(media_types.into_iter().map(|media_type| MediaTypeSchema {
                media_type,
                schema: schema.clone(),
                encodings: Vec::new(),
            }));
            (raw, is_required(raw))
        } else if !fields.is_empty() {
            let mut schema = Schema::of(json!({"type": "object"}));
            let encodings: Vec<_> = fields
                .iter()
                .filter_map(|&raw| Some((raw["name"].as_str()?, raw)))
                .collect();
            for &(name, raw) in &encodings {
                schema.properties.insert(name.into(), self.schema_of(raw)?);
                schema
                    .required
                    .extend(is_required(raw).then(|| name.into()));
            }
            let takes = |media| media_types.iter().any(|&it| Media::of(it) == media);
            let has_file = fields
                .iter()
                .any(|raw| raw["type"] == "file" || raw["items"]["type"] == "file");
            let is_multipart = has_file || (takes(Media::Multipart) && !takes(Media::Form));
            let media_type = if is_multipart {
                "multipart/form-data"
            } else {
                "application/x-www-form-urlencoded"
            };
            let is_needed = !schema.required.is_empty();
            offers.push(MediaTypeSchema {
                media_type,
                schema,
                encodings,
            });
            (&Value::Null, is_needed)
        } else {
            let raw = self.document.resolve(&described.raw["requestBody"])?;
            for (media_type, media) in members(&raw["content"]) {
                let (schema, encodings) = (
                    self.schemas.read(&media["schema"])?,
                    members(&media["encoding"]).collect(),
                );
                offers.push(MediaTypeSchema {
                    media_type,
                    schema,
                    encodings,
                });
            }
            (raw, is_required(raw))
        };
        Body::read(offers, (raw, is_needed), &mut self.schemas, signature)
    }

    fn successful_replies(&self, described: &Described<'a>) -> Vec<&'a Value> {
        let replies =
            members(&described.raw["responses"]).filter(|(status, _)| status.starts_with('2'));
        replies
            .filter_map(|(_, reply)| self.document.resolve(reply).ok())
            .collect()
    }

    /// JSON if it is offered, and else what is. Anything is better than a 406.
    fn accept(&self, described: &Described<'a>, replies: &[&Value]) -> HeaderValue {
        let produces = items(self.own_or_common(described, "produces"))
            .iter()
            .filter_map(Value::as_str);
        let contents = replies
            .iter()
            .flat_map(|reply| members(&reply["content"]))
            .map(|(media_type, _)| media_type);
        let offered: Vec<_> = produces
            .chain(contents)
            .filter(|it| it.contains('/') && *it != "*/*")
            .collect();
        let json = offered
            .iter()
            .filter(|it| Media::of(it) == Media::Json)
            .min_by_key(|&&it| it != "application/json");
        let wanted = json.or(offered.first()).unwrap_or(&"application/json");
        format!("{wanted}, */*;q=0.8")
            .parse()
            .unwrap_or(HeaderValue::from_static("*/*"))
    }
}

fn is_required(raw: &Value) -> bool {
    raw["required"] == true || raw["required"] == "true"
}
