//! Reading a description's schemas.

use std::{collections::HashMap, ptr, rc::Rc};

use anyhow::{anyhow, ensure};
use serde_json::{Value, json};

use super::{Schema, keywords};
use crate::backend::openapi::{
    document::{Document, MAX_CHAIN, items, members},
    media::Media,
};

/// How many schemas one definition may take in through `allOf` and `anyOf`, and all of a description's may.
const MAX_STEPS: usize = 100_000;
const MAX_TOTAL_STEPS: usize = 5_000_000;
/// A large `enum` counts as many schemas.
const BYTES_PER_STEP: usize = 64;
/// A schema that is nested deeper becomes a definition, since readers of JSON bound its depth.
const MAX_NESTING: usize = 10;

pub(in crate::backend::openapi) struct Schemas<'a> {
    pub(in crate::backend::openapi) document: &'a Document,
    definitions: Vec<Target<'a>>,
    indexes: HashMap<*const Value, usize>,
    patterns: HashMap<String, bool>,
    steps: usize,
    step_limit: usize,
}

/// What a reference leads to, which is read when it is first needed.
#[derive(Clone)]
struct Target<'a> {
    raw: &'a Value,
    name: String,
    known: Option<Result<Rc<Definition>, String>>,
}

pub(super) struct Definition {
    pub(super) name: String,
    pub(super) schema: Schema,
    /// Its length as JSON, without what it refers to.
    pub(super) size: usize,
}

/// Where a schema stands within the one that is being read.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    /// It describes the same value. No reference stays here, so a validator can never go round in a circle.
    Root,
    Nested(usize),
}

impl<'a> Schemas<'a> {
    pub(in crate::backend::openapi) fn new(document: &'a Document) -> Self {
        let (definitions, indexes, patterns) = Default::default();
        Self {
            document,
            definitions,
            indexes,
            patterns,
            steps: 0,
            step_limit: 0,
        }
    }

    /// Whether references have multiplied so that nothing more can be read.
    pub(in crate::backend::openapi) fn is_exhausted(&self) -> bool {
        self.steps >= MAX_TOTAL_STEPS
    }

    /// The schema `raw`, with no reference at its root.
    pub(in crate::backend::openapi) fn read(&mut self, raw: &'a Value) -> anyhow::Result<Schema> {
        self.step_limit = MAX_TOTAL_STEPS.min(self.steps + MAX_STEPS);
        self.expand(raw, &mut Vec::new())
    }

    /// `schema`, or what it refers to.
    pub(in crate::backend::openapi) fn resolve(
        &mut self,
        schema: &Schema,
    ) -> anyhow::Result<Schema> {
        let Some(index) = schema.reference else {
            return Ok(schema.clone());
        };
        let mut target = self.definition(index)?.schema.clone();
        target.keywords.extend(schema.keywords.clone());
        Ok(target)
    }

    /// If `schema` stands for the bytes of a file, whether it is a list of them.
    pub(in crate::backend::openapi) fn files_in(
        &mut self,
        schema: &Schema,
    ) -> anyhow::Result<Option<bool>> {
        let is_file = |schema: &Schema| {
            schema.keyword("format") == "binary"
                || (schema.keyword("contentMediaType").is_string()
                    && schema.keyword("contentEncoding").is_null())
        };
        let schema = self.resolve(schema)?;
        for choice in [&schema].into_iter().chain(&schema.any_of) {
            let choice = self.resolve(choice)?;
            match &choice.items {
                Some(item) if is_file(&self.resolve(item)?) => return Ok(Some(true)),
                _ if is_file(&choice) => return Ok(Some(false)),
                _ => {}
            }
        }
        Ok(None)
    }

    /// The same for a part of a multipart body, where a schema that says nothing stands for a file too.
    pub(in crate::backend::openapi) fn file_part(
        &mut self,
        schema: &Schema,
        encoding: &Value,
    ) -> anyhow::Result<Option<bool>> {
        let resolved = self.resolve(schema)?;
        let (is_list, part) = (
            resolved.is_of_type("array"),
            resolved.items.clone().map_or(resolved, |item| *item),
        );
        let part = self.resolve(&part)?;
        let says_nothing = ["type", "enum", "const"]
            .iter()
            .all(|key| part.keyword(key).is_null())
            && part.children().next().is_none();
        let media = encoding["contentType"]
            .as_str()
            .and_then(|types| types.split(',').next())
            .map(Media::of);
        let is_bytes = media.map_or(self.document.has_json_schemas(), |media| {
            media > Media::Text
        });
        if says_nothing && is_bytes {
            Ok(Some(is_list))
        } else {
            self.files_in(schema)
        }
    }

    pub(super) fn definition(&mut self, index: usize) -> anyhow::Result<Rc<Definition>> {
        let Target { raw, name, known } = self.definitions[index].clone();
        let definition = known.unwrap_or_else(|| {
            let schema = self.read(raw).map_err(|error| format!("{error:#}"))?;
            Ok(Definition {
                name,
                size: schema.size(),
                schema,
            }
            .into())
        });
        self.definitions[index].known = Some(definition.clone());
        definition.map_err(|cause| anyhow!(cause))
    }

    /// `enclosing` are the schemas that are being expanded for the same value.
    fn expand(&mut self, raw: &'a Value, enclosing: &mut Vec<&'a Value>) -> anyhow::Result<Schema> {
        if enclosing.iter().any(|&outer| ptr::eq(outer, raw)) {
            return Ok(Schema::default());
        }
        ensure!(
            enclosing.len() < MAX_CHAIN,
            "its schemas take each other in more than {MAX_CHAIN} deep"
        );
        enclosing.push(raw);
        let mut schema = Schema::default();
        for part in self
            .document
            .target_of(raw)?
            .into_iter()
            .chain(items(&raw["allOf"]))
        {
            schema.merge(self.expand(part, enclosing)?);
        }
        schema.merge(self.own(raw, Position::Root, enclosing)?);
        enclosing.pop();
        Ok(with_null(schema, raw))
    }

    fn nested(&mut self, raw: &'a Value, depth: usize) -> anyhow::Result<Schema> {
        self.spend(1)?;
        if self.is_read_only(raw, 0) {
            return Ok(Schema {
                is_read_only: true,
                ..Schema::default()
            });
        }
        let only_describes = |key: &str| {
            matches!(
                key,
                "$ref"
                    | "default"
                    | "deprecated"
                    | "description"
                    | "example"
                    | "examples"
                    | "summary"
                    | "title"
            )
        };
        let (target, name) = match self.document.target_of(raw)? {
            Some(target) if members(raw).all(|(key, _)| only_describes(key)) => (
                target,
                raw["$ref"]
                    .as_str()
                    .and_then(|path| path.rsplit(['/', '#']).next()),
            ),
            None if raw.get("allOf").is_none() && depth <= MAX_NESTING => {
                return Ok(with_null(
                    self.own(raw, Position::Nested(depth), &mut Vec::new())?,
                    raw,
                ));
            }
            _ => (raw, None),
        };
        let index = *self
            .indexes
            .entry(ptr::from_ref(target))
            .or_insert_with(|| {
                let name = name
                    .unwrap_or("Part")
                    .replace(|c: char| !c.is_ascii_alphanumeric(), "");
                self.definitions.push(Target {
                    raw: target,
                    name: format!("{name:.40}"),
                    known: None,
                });
                self.definitions.len() - 1
            });
        Ok(Schema {
            reference: Some(index),
            keywords: keywords::annotations(raw),
            ..Schema::default()
        })
    }

    /// All of `raw` but its `$ref` and its `allOf`.
    fn own(
        &mut self,
        raw: &'a Value,
        position: Position,
        enclosing: &mut Vec<&'a Value>,
    ) -> anyhow::Result<Schema> {
        let depth = if let Position::Nested(depth) = position {
            depth + 1
        } else {
            1
        };
        let keywords = keywords::read(raw, |pattern| self.is_regex(pattern));
        let weight = keywords
            .values()
            .map(|value| value.to_string().len() / BYTES_PER_STEP)
            .sum::<usize>();
        self.spend(1 + weight + items(&raw["required"]).len())?;
        let mut schema = Schema {
            keywords,
            is_open: keywords::is_open(raw),
            ..Schema::default()
        };
        for (name, property) in members(&raw["properties"]) {
            schema
                .properties
                .insert(name.into(), self.nested(property, depth)?);
        }
        schema.required = items(&raw["required"])
            .iter()
            .filter_map(Value::as_str)
            .map(String::from)
            .collect();
        // Only a property can be left out.
        let mut part = |raw| {
            self.nested(raw, depth).map(|part| Schema {
                is_read_only: false,
                ..part
            })
        };
        let mut single = |key| {
            raw.get(key)
                .filter(|it| it.is_object())
                .map(|it| part(it).map(Box::new))
                .transpose()
        };
        (schema.items, schema.other_properties) =
            (single("items")?, single("additionalProperties")?);
        // It would also hold for the keys that a pattern admits.
        schema
            .other_properties
            .take_if(|_| raw.get("patternProperties").is_some());
        schema.prefix_items = items(&raw["prefixItems"])
            .iter()
            .map(&mut part)
            .collect::<Result<_, _>>()?;
        // The choices of a `oneOf` often overlap, and a discriminator then tells them apart.
        for key in ["anyOf", "oneOf"] {
            let choices = items(&raw[key]).iter().map(|choice| match position {
                Position::Root => self.expand(choice, enclosing),
                Position::Nested(_) => self.nested(choice, depth),
            });
            let any_of = choices.collect::<Result<Vec<_>, _>>()?;
            if !any_of.contains(&Schema::default()) {
                schema.merge(Schema {
                    any_of,
                    ..Schema::default()
                });
            }
        }
        Ok(schema)
    }

    fn is_read_only(&self, raw: &Value, depth: usize) -> bool {
        let first_part = self
            .document
            .target_of(raw)
            .ok()
            .flatten()
            .or(items(&raw["allOf"]).first());
        let inherited = || {
            depth < MAX_CHAIN && first_part.is_some_and(|part| self.is_read_only(part, depth + 1))
        };
        let is_marked = items(&raw["allOf"])
            .iter()
            .any(|part| part["readOnly"] == true);
        raw["readOnly"]
            .as_bool()
            .unwrap_or_else(|| is_marked || inherited())
    }

    /// Descriptions have patterns in the dialects of Java, Python and PCRE, for which clients refuse a whole list.
    fn is_regex(&mut self, pattern: &str) -> bool {
        *self.patterns.entry(pattern.into()).or_insert_with(|| {
            let is_literal = pattern.starts_with("/^") || pattern.ends_with("$/");
            !is_literal
                && regress::Regex::with_flags(pattern, "u").is_ok()
                && jsonschema::validator_for(&json!({"pattern": pattern})).is_ok()
        })
    }

    fn spend(&mut self, steps: usize) -> anyhow::Result<()> {
        self.steps += steps;
        ensure!(
            self.steps <= self.step_limit,
            "its references multiply to more than {MAX_STEPS} schemas"
        );
        Ok(())
    }
}

fn with_null(mut schema: Schema, raw: &Value) -> Schema {
    if raw["nullable"] == true || raw["x-nullable"] == true {
        schema.admit_null();
    }
    schema
}
