//! From OpenAPI's schemas to JSON Schema 2020-12.
//!
//! A schema is read down to its references, and each target once, so a cycle costs nothing. Where we cannot be exact
//! we admit more: the API checks each request itself.

mod keywords;
mod read;
mod write;

use std::collections::BTreeMap;

use serde_json::Value;

use self::keywords::{Keywords, one_or_list, types_in};
pub(super) use self::read::Schemas;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Schema {
    keywords: Keywords,
    /// The index of the definition that holds the rest.
    reference: Option<usize>,
    pub(super) properties: BTreeMap<String, Schema>,
    pub(super) required: Vec<String>,
    items: Option<Box<Schema>>,
    prefix_items: Vec<Schema>,
    pub(super) other_properties: Option<Box<Schema>>,
    any_of: Vec<Schema>,
    all_of: Vec<Schema>,
    is_read_only: bool,
    /// Whether it is known to have more properties than it names, such as those of a subtype.
    pub(super) is_open: bool,
}

impl Schema {
    /// From an object of keywords that hold no schema, or only such that need no conversion.
    pub(super) fn of(keywords: Value) -> Self {
        Self {
            keywords: if let Value::Object(keywords) = keywords {
                keywords
            } else {
                Keywords::new()
            },
            ..Self::default()
        }
    }

    pub(super) fn keyword(&self, key: &str) -> &Value {
        self.keywords.get(key).unwrap_or(&Value::Null)
    }

    pub(super) fn is_of_type(&self, name: &str) -> bool {
        types_in(self.keyword("type")).contains(&name)
    }

    /// The same schema, for objects only.
    pub(super) fn for_objects(mut self) -> Self {
        self.keywords.insert("type".into(), "object".into());
        self
    }

    /// Adds a sentence to its description.
    pub(super) fn with_note(mut self, note: &str) -> Self {
        let description = format!(
            "{} {note}",
            self.keyword("description").as_str().unwrap_or_default()
        );
        self.keywords
            .insert("description".into(), description.trim().into());
        self
    }

    /// Takes the description, the example and so on of a parameter or a body.
    pub(super) fn described_by(mut self, raw: &Value) -> Self {
        self.keywords.extend(keywords::annotations(raw));
        self
    }

    /// Whether each of its properties can be an argument, with nothing lost of what it says.
    pub(super) fn is_record(&self) -> bool {
        let adds_none =
            |other: &Self| other.reference.is_none() && other.children().next().is_none();
        !self.properties.is_empty()
            && self
                .required
                .iter()
                .all(|name| self.properties.contains_key(name))
            && self.other_properties.is_none()
            && self.any_of.iter().chain(&self.all_of).all(adds_none)
            && (self.is_of_type("object") || self.keyword("type").is_null())
    }

    /// The properties that a request may have.
    pub(super) fn writable(&self) -> impl Iterator<Item = (&String, &Self)> {
        self.properties
            .iter()
            .filter(|(_, property)| !property.is_read_only)
    }

    /// Its own writable properties, and those of its choices.
    pub(super) fn possible_properties(&self) -> BTreeMap<String, Self> {
        let all = self.any_of.iter().chain([self]).flat_map(Self::writable);
        all.map(|(name, property)| (name.clone(), property.clone()))
            .collect()
    }

    fn children(&self) -> impl Iterator<Item = &Self> {
        let single = self
            .items
            .iter()
            .chain(&self.other_properties)
            .map(Box::as_ref);
        let lists = self
            .prefix_items
            .iter()
            .chain(&self.any_of)
            .chain(&self.all_of);
        self.writable()
            .map(|(_, property)| property)
            .chain(single)
            .chain(lists)
    }

    /// Takes in `other`, as `allOf` does. Where the two disagree, `other` holds.
    fn merge(&mut self, other: Self) {
        if self.reference.is_some() || other.reference.is_some() {
            // Side by side, since many parts could each add a level.
            if *self != other && !self.all_of.contains(&other) {
                if self.reference.is_some() {
                    let (own, is_read_only) = (self.clone(), self.is_read_only);
                    *self = Self {
                        all_of: vec![own],
                        is_read_only,
                        ..Self::default()
                    };
                }
                self.is_read_only |= other.is_read_only;
                self.all_of.push(other);
            }
            return;
        }
        self.keywords.extend(other.keywords);
        for (name, property) in other.properties {
            match self.properties.get_mut(&name) {
                Some(known) => known.merge(property),
                None => drop(self.properties.insert(name, property)),
            }
        }
        self.required.extend(other.required);
        for (own, other) in [
            (&mut self.items, other.items),
            (&mut self.other_properties, other.other_properties),
        ] {
            match (own.as_mut(), other) {
                (Some(own), Some(other)) => own.merge(*other),
                (None, other) => *own = other,
                (_, None) => {}
            }
        }
        if !other.prefix_items.is_empty() {
            self.prefix_items = other.prefix_items;
        }
        if self.any_of.is_empty() {
            self.any_of = other.any_of;
        } else if !other.any_of.is_empty() {
            self.all_of.push(Self {
                any_of: other.any_of,
                ..Self::default()
            });
        }
        self.all_of.extend(other.all_of);
        self.is_open |= other.is_open;
        self.is_read_only |= other.is_read_only;
    }

    fn admit_null(&mut self) {
        let mut types = types_in(self.keyword("type"));
        if !types.is_empty() && !types.contains(&"null") {
            types.push("null");
            self.keywords
                .extend(one_or_list(&types).map(|types| ("type".into(), types)));
        }
        if let Some(only) = self.keywords.remove("const") {
            self.keywords.insert("enum".into(), vec![only].into());
        }
        if let Some(Value::Array(choices)) = self
            .keywords
            .get_mut("enum")
            .filter(|it| !it.as_array().is_some_and(|it| it.contains(&Value::Null)))
        {
            choices.push(Value::Null);
        }
        if !self.any_of.is_empty() && !self.any_of.iter().any(|choice| choice.is_of_type("null")) {
            self.any_of
                .push(Self::of(serde_json::json!({"type": "null"})));
        }
        self.all_of.iter_mut().for_each(Self::admit_null);
    }
}
