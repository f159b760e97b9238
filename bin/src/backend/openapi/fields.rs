//! A body that has fields: JSON, a form or multipart.

use std::{borrow::Cow, collections::BTreeMap};

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use http::HeaderValue;
use mcp_edge_layers::wire::{Node, quote};
use mcp_edge_service::Error;
use serde_json::{Value, json};

use super::{
    arguments::{Argument, CallArguments, Signature},
    media::{Media, essence},
    multipart::Multipart,
    request::METHOD_OVERRIDE,
    schema::{Schema, Schemas},
    style::{Escape, Presence, Style, check_no_null_item, percent_encoded, scalar, unchanged},
};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// A form repeats a field's name for each of its values, and so could be far larger than the arguments.
fn max_form_size(given: &CallArguments<'_>) -> usize {
    (1 << 20) + 3 * given.size
}

/// What an operation takes in one media type.
pub(super) struct MediaTypeSchema<'a> {
    pub(super) media_type: &'a str,
    pub(super) schema: Schema,
    /// For each field, its `encoding` or its Swagger parameter.
    pub(super) encodings: Vec<(&'a str, &'a Value)>,
}

#[derive(Default)]
pub(super) struct Fields {
    /// The argument that is the whole body, unless each field is one.
    whole: Option<Argument>,
    known: BTreeMap<String, Field>,
    others: Field,
}

#[derive(Default)]
struct Field {
    argument: Option<Argument>,
    /// Unset, a list repeats its name and an object is JSON.
    style: Option<Style>,
    content_type: Option<String>,
    is_required: bool,
    is_file: bool,
    file_name: Option<Argument>,
}

impl Fields {
    /// `raw` is the `requestBody`, or the Swagger parameter.
    pub(super) fn read(
        MediaTypeSchema {
            mut schema,
            encodings,
            ..
        }: MediaTypeSchema<'_>,
        (media, raw, is_required): (Media, &Value, bool),
        schemas: &mut Schemas<'_>,
        signature: &mut Signature,
    ) -> anyhow::Result<Self> {
        let (mut this, is_record) = (Self::default(), schema.is_record());
        for (name, mut property) in schema.possible_properties() {
            let encoding = encodings
                .iter()
                .find(|(known, _)| *known == name)
                .map_or(&Value::Null, |(_, it)| *it);
            let mut field = Field::encoded_by(encoding, schemas.document.is_swagger());
            let is_own = schema.properties.contains_key(&name);
            if let Some(is_list) = schemas
                .file_part(&property, encoding)?
                .filter(|_| media == Media::Multipart)
            {
                let one_or_list = |one| {
                    Schema::of(if is_list {
                        json!({"type": "array", "items": one})
                    } else {
                        one
                    })
                };
                let described =
                    json!({"description": schemas.resolve(&property)?.keyword("description")});
                property = one_or_list(json!({"type": "string", "contentEncoding": "base64"}));
                property = property
                    .described_by(&described)
                    .with_note("The bytes of a file, in base64.");
                let names = one_or_list(json!({"type": "string"}))
                    .with_note("That file's name, with its extension.");
                (field.is_file, field.file_name) = (
                    true,
                    Some(signature.add(&format!("{name}_filename"), "body", names, false)),
                );
                schema
                    .properties
                    .extend(is_own.then(|| (name.clone(), property.clone())));
            }
            let is_needed = schema.required.contains(&name);
            field.is_required = is_needed;
            if is_needed && !is_required {
                property = schemas
                    .resolve(&property)?
                    .with_note("Required with any other field of the body.");
            }
            field.argument =
                is_record.then(|| signature.add(&name, "body", property, is_needed && is_required));
            this.known.insert(name, field);
        }
        if is_record {
            signature.admits_others = schema.is_open;
            return Ok(this);
        }
        let others = schema
            .other_properties
            .as_deref()
            .filter(|_| media == Media::Multipart);
        this.others.is_file = others
            .map(|it| schemas.files_in(it))
            .transpose()?
            .flatten()
            .is_some();
        schema = if media == Media::Json {
            schema
        } else {
            schema.for_objects()
        }
        .described_by(raw);
        if this
            .known
            .values()
            .chain([&this.others])
            .any(|field| field.is_file)
        {
            schema = schema.with_note("Give each file in base64.");
        }
        this.whole = Some(signature.add("body", "body", schema, is_required));
        Ok(this)
    }

    pub(super) fn are_given(&self, given: &CallArguments<'_>) -> bool {
        self.whole.is_some_and(|whole| given.get(whole).is_some())
            || self.each(given).next().is_some()
    }

    /// Refuses a field that the description does not name, and that could turn the call into another operation.
    pub(super) fn check(&self, given: &CallArguments<'_>) -> Result<(), Error> {
        if self.known.contains_key(METHOD_OVERRIDE)
            || self.each(given).all(|(name, ..)| name != METHOD_OVERRIDE)
        {
            return Ok(());
        }
        Err(Error::failure(format!(
            "Invalid arguments: {METHOD_OVERRIDE} would change the method. Leave it out."
        )))
    }

    fn each<'a>(
        &'a self,
        given: &'a CallArguments<'a>,
    ) -> impl Iterator<Item = (Cow<'a, str>, Node<'a>, &'a Field)> {
        let whole = self
            .whole
            .and_then(|argument| given.value(argument))
            .into_iter()
            .flat_map(Node::members);
        let own = self
            .known
            .iter()
            .filter_map(|(name, field)| Some((name.into(), given.get(field.argument?)?)));
        let others = given
            .others
            .iter()
            .filter(|(name, _)| !self.known.contains_key(&**name))
            .cloned();
        whole.chain(own).chain(others).map(|(name, value)| {
            let field = self.known.get(&*name).unwrap_or(&self.others);
            (name, value, field)
        })
    }

    pub(super) fn json(&self, given: &CallArguments<'_>) -> String {
        if let Some(whole) = self.whole.and_then(|argument| given.get(argument)) {
            return whole.json().into();
        }
        let mut json = String::from("{");
        for (at, (name, value, _)) in self.each(given).enumerate() {
            json.extend([
                if at == 0 { "" } else { "," },
                &quote(&name),
                ":",
                value.json(),
            ]);
        }
        json + "}"
    }

    pub(super) fn form(
        &self,
        given: &CallArguments<'_>,
        is_safe_method: bool,
    ) -> Result<String, Error> {
        let mut form = String::new();
        let mut add = |key: &str, value: &str| {
            form.extend([if form.is_empty() { "" } else { "&" }, key, "=", value]);
            (form.len() <= max_form_size(given)).then_some(())
        };
        for (name, value, field) in self.each(given) {
            if field.check_value(&name, value, percent_encoded, is_safe_method)? {
                field
                    .get_style(value)
                    .pairs(&name, value, percent_encoded, &mut add)
                    .ok_or_else(too_large)?;
            }
        }
        Ok(form)
    }

    /// With its content type.
    pub(super) fn multipart(
        &self,
        given: &CallArguments<'_>,
        is_safe_method: bool,
    ) -> Result<(Vec<u8>, HeaderValue), Error> {
        let (mut form, mut room) = (Multipart::default(), max_form_size(given));
        let mut count = |size| room.checked_sub(size).map(|rest| room = rest);
        for (name, value, field) in self.each(given) {
            if !field.check_value(&name, value, unchanged, is_safe_method)? {
                continue;
            }
            let content_type = field.content_type.as_deref();
            if let Some(style) = field.style.filter(|_| !field.is_file) {
                let mut add = |key: &str, text: &str| count(form.field(key, content_type, text));
                style
                    .pairs(&name, value, unchanged, &mut add)
                    .ok_or_else(too_large)?;
                continue;
            }
            let mut file_names = field
                .file_name
                .and_then(|it| given.value(it))
                .into_iter()
                .flat_map(items_of);
            for item in items_of(value) {
                let size = if field.is_file {
                    let wrong = || {
                        Error::failure(format!(
                            "Invalid arguments: the file {name:.64} is not base64. Correct it and call again."
                        ))
                    };
                    let file_name = file_names.next().map_or(name.clone(), scalar);
                    form.file(
                        &name,
                        &file_name,
                        content_type,
                        decoded(item).ok_or_else(wrong)?,
                    )
                } else {
                    let is_json = matches!(item.opening(), b'{' | b'[');
                    form.field(
                        &name,
                        content_type.or(is_json.then_some("application/json")),
                        &scalar(item),
                    )
                };
                count(size).ok_or_else(too_large)?;
            }
        }
        form.finish()
    }
}

impl Field {
    fn get_style(&self, value: Node<'_>) -> Style {
        match self.style {
            Some(style) if !self.is_file => style,
            _ if value.opening() == b'{' => Style::JSON,
            _ => Style::of(&Value::Null, true, false),
        }
    }

    /// Whether `value` is sent in a form, or the error if the form cannot represent it.
    fn check_value(
        &self,
        name: &str,
        value: Node<'_>,
        escape: Escape,
        is_safe_method: bool,
    ) -> Result<bool, Error> {
        let style = self.get_style(value);
        let representable = if self.style.is_some() {
            style.check_pairs(value, escape)
        } else {
            check_no_null_item(value)
        };
        let is_sent = representable.and(
            Presence {
                is_required: self.is_required,
                is_safe_method,
            }
            .check(style, value),
        );
        is_sent.map_err(|cause| {
            Error::failure(format!(
                "Invalid arguments: the field {name:.64} {cause}. Correct it and call again."
            ))
        })
    }

    fn encoded_by(encoding: &Value, is_swagger: bool) -> Self {
        let content_type = encoding["contentType"]
            .as_str()
            .filter(|it| !it.contains([',', '*']))
            .map(essence);
        let has_style = is_swagger
            || ["style", "explode"]
                .iter()
                .any(|key| encoding.get(key).is_some());
        let is_json = content_type
            .as_deref()
            .is_some_and(|it| Media::of(it) == Media::Json);
        let style = has_style
            .then(|| Style::of(encoding, true, is_swagger))
            .or(is_json.then_some(Style::JSON));
        Self {
            style,
            content_type,
            ..Self::default()
        }
    }
}

fn too_large() -> Error {
    Error::failure(
        "Invalid arguments: they make the form, or one of its keys, too large. Send less.",
    )
}

/// The items of a list, or any other value itself, less each null.
fn items_of(value: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    value
        .elements()
        .chain((value.opening() != b'[').then_some(value))
        .filter(|item| item.opening() != b'n')
}

/// Tools that write base64 often break its lines.
pub(super) fn decoded(value: Node<'_>) -> Option<Vec<u8>> {
    let mut text = value.string()?.into_owned().into_bytes();
    text.retain(|byte| !byte.is_ascii_whitespace());
    BASE64.decode(text).ok()
}
