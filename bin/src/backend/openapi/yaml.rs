//! YAML as a JSON tree.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

const MAX_NODES: usize = 5_000_000;

pub(super) fn parse(text: &str, max_size: usize) -> Result<Value, serde_saphyr::Error> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_events: 2 * MAX_NODES,
            max_nodes: MAX_NODES,
            max_total_scalar_bytes: max_size,
            max_depth: 128,
            enforce_alias_anchor_ratio: false,
        },
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        // As in YAML 1.2, which the specification asks for: `no` is Norway.
        strict_booleans: true,
        allow_numeric_underscores: false,
        leading_zero_numbers_as_strings: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        // It may be the wrong file, and hold secrets.
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(text, options).map(|Tree(tree)| tree)
}

/// A `Value` that takes an integer of over 64 bits as a float, as one does from JSON. Tools in JavaScript write such bounds.
struct Tree(Value);

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Value::Null)).map(Self)
    }
}

macro_rules! scalars {
    ($($visit:ident: $given:ty as $kept:ty),+) => {$(
        fn $visit<E>(self, value: $given) -> Result<Value, E> {
            Ok((value as $kept).into())
        }
    )+};
}

impl<'de> Visitor<'de> for Tree {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON has")
    }

    scalars!(visit_bool: bool as bool, visit_str: &str as &str, visit_f64: f64 as f64);
    scalars!(visit_i64: i64 as i64, visit_u64: u64 as u64, visit_i128: i128 as f64, visit_u128: u128 as f64);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .map(|item| item.map(|Self(item)| item))
            .collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some((Self(key), Self(value))) = members.next_entry()? {
            object.insert(
                if let Value::String(key) = key {
                    key
                } else {
                    key.to_string()
                },
                value,
            );
        }
        Ok(object.into())
    }
}
