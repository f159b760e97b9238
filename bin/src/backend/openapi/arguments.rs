//! A tool's arguments, each of which stands for a parameter or for a part of the body.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

use mcp_edge_layers::wire::Node;
use mcp_edge_service::Error;
use serde_json::json;

use super::{schema::Schema, style::MAX_TARGET};
use crate::backend::names::{MAX_LENGTH, is_name_character, to_valid_name};

/// Tells an argument from the others of its tool.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Argument(usize);

/// Collects a tool's arguments under the API's names for them.
#[derive(Default)]
pub(super) struct Signature {
    wanted: Vec<ExpectedArgument>,
    /// Whether the body may have fields that its schema does not name.
    pub(super) admits_others: bool,
}

struct ExpectedArgument {
    key: String,
    /// What sets its name apart from another's.
    place: &'static str,
    schema: Schema,
    is_required: bool,
}

/// The name that clients know each argument by.
pub(super) struct ArgumentNames(HashMap<String, Argument>);

/// The arguments of one call.
pub(super) struct CallArguments<'a> {
    values: Vec<Option<Node<'a>>>,
    /// Those that the signature does not name.
    pub(super) others: Vec<(Cow<'a, str>, Node<'a>)>,
    /// The length of their JSON.
    pub(super) size: usize,
    names: &'a ArgumentNames,
}

impl Signature {
    pub(super) fn add(
        &mut self,
        key: &str,
        place: &'static str,
        schema: Schema,
        is_required: bool,
    ) -> Argument {
        self.wanted.push(ExpectedArgument {
            key: key.into(),
            place,
            schema,
            is_required,
        });
        Argument(self.wanted.len() - 1)
    }

    /// Names that need no change are given first, so that a changed one never takes theirs.
    pub(super) fn finish(self) -> (ArgumentNames, Schema) {
        let mut root = Schema::of(
            json!({"type": "object", "properties": {}, "additionalProperties": self.admits_others}),
        );
        if self.admits_others {
            root = root.with_note("Any other argument is sent as a field of the body.");
        }
        let mut all: Vec<_> = self
            .wanted
            .into_iter()
            .enumerate()
            .map(|(at, it)| (admitted(&it.key), Argument(at), it))
            .collect();
        all.sort_by_key(|(name, _, wanted)| *name != wanted.key);
        let (wished, mut names) = (
            HashSet::<String>::from_iter(all.iter().map(|(name, ..)| name.clone())),
            HashMap::new(),
        );
        for (
            wish,
            argument,
            ExpectedArgument {
                place,
                schema,
                is_required,
                ..
            },
        ) in all
        {
            let mut others = (1..).map(|n| {
                if n == 1 {
                    format!("{wish:.50}_{place}")
                } else {
                    format!("{wish:.50}_{place}{n}")
                }
            });
            let name = match names.contains_key(&wish) {
                true => others
                    .find(|name| !wished.contains(name) && !names.contains_key(name))
                    .expect("they do not end"),
                false => wish,
            };
            root.required.extend(is_required.then(|| name.clone()));
            root.properties.insert(name.clone(), schema);
            names.insert(name, argument);
        }
        (ArgumentNames(names), root)
    }
}

/// A name of the characters that every model API admits in a property's.
fn admitted(key: &str) -> String {
    let name = underscored(
        &key.replace("<=", " lte ")
            .replace(">=", " gte ")
            .replace('<', " lt ")
            .replace('>', " gt "),
    );
    if name.is_empty() {
        "value".into()
    } else {
        to_valid_name(&name, MAX_LENGTH).into()
    }
}

/// `text` with an underscore for each run of characters that a name cannot have, and none for a run at an end.
pub(super) fn underscored(text: &str) -> String {
    text.split(|c| !is_name_character(c))
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("_")
}

impl ArgumentNames {
    pub(super) fn read<'a>(&'a self, arguments: Node<'a>) -> CallArguments<'a> {
        let (mut values, mut others) = (vec![None; self.0.len()], Vec::new());
        for (name, value) in arguments.members() {
            match self.0.get(&*name) {
                Some(argument) => values[argument.0] = Some(value),
                None => others.push((name, value)),
            }
        }
        CallArguments {
            values,
            others,
            size: arguments.json().len(),
            names: self,
        }
    }
}

impl<'a> CallArguments<'a> {
    pub(super) fn get(&self, argument: Argument) -> Option<Node<'a>> {
        self.values[argument.0]
    }

    /// Only JSON has a null. Anywhere else, it means that there is no value.
    pub(super) fn value(&self, argument: Argument) -> Option<Node<'a>> {
        self.get(argument).filter(|value| value.opening() != b'n')
    }

    /// The same for a URL or a header, which has little room.
    pub(super) fn short_value(&self, argument: Argument) -> Result<Option<Node<'a>>, Error> {
        match self.value(argument) {
            Some(value) if value.json().len() > MAX_TARGET => {
                Err(self.wrong(argument, "is too long for a URL or a header"))
            }
            value => Ok(value),
        }
    }

    pub(super) fn wrong(&self, argument: Argument, cause: &str) -> Error {
        let name = self
            .names
            .0
            .iter()
            .find(|(_, known)| **known == argument)
            .map_or("", |(name, _)| name);
        Error::failure(format!(
            "Invalid arguments: {name} {cause}. Correct it and call again."
        ))
    }
}
