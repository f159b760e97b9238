//! Writing a tool's input schema, with the definitions that it needs.

use std::{
    collections::{BTreeSet, HashMap},
    rc::Rc,
};

use serde_json::{Map, Value, json};

use super::{Schema, Schemas, read::Definition};

/// The definitions of one tool may have this size. Those that are nearest its root come first, and the rest admit anything.
const MAX_SIZE: usize = 32 << 10;
/// A definition of up to this size is written out wherever it is used.
const SMALL_SIZE: usize = 200;
const MAX_INLINE_DEPTH: usize = 12;

#[derive(Default)]
struct Writer {
    /// Each definition that has room, and how often it is used.
    used: HashMap<usize, (Rc<Definition>, usize)>,
    /// Those that are referred to by name, in the order of their first use.
    named: Vec<(usize, String)>,
}

impl Schemas<'_> {
    /// Models read a schema best when it has no references, so only what is large and used twice gets one.
    pub(in crate::backend::openapi) fn write(&mut self, root: &Schema) -> anyhow::Result<Value> {
        let (mut writer, mut queue, mut next, mut room) =
            (Writer::default(), Vec::new(), 0, MAX_SIZE);
        root.references(&mut queue);
        while let Some(&index) = queue.get(next) {
            next += 1;
            if let Some((_, uses)) = writer.used.get_mut(&index) {
                *uses += 1;
                continue;
            }
            let definition = self.definition(index)?;
            if let Some(rest) = room.checked_sub(definition.size) {
                room = rest;
                definition.schema.references(&mut queue);
                writer.used.insert(index, (definition, 1));
            }
        }
        let (mut written, mut definitions) = (writer.write(root, 0), Map::new());
        while let Some((index, name)) = writer.named.get(definitions.len()).cloned() {
            let definition = Rc::clone(&writer.used[&index].0);
            definitions.insert(name, writer.write(&definition.schema, 0));
        }
        if !definitions.is_empty() {
            written["$defs"] = definitions.into();
        }
        Ok(written)
    }
}

impl Schema {
    pub(super) fn size(&self) -> usize {
        Writer::default().write(self, 0).to_string().len()
    }

    fn references(&self, found: &mut Vec<usize>) {
        found.extend(self.reference);
        self.children().for_each(|child| child.references(found));
    }
}

impl Writer {
    fn write(&mut self, schema: &Schema, depth: usize) -> Value {
        let mut written = schema
            .reference
            .map_or_else(|| json!({}), |index| self.refer(index, depth));
        schema
            .keywords
            .iter()
            .for_each(|(key, value)| written[key] = value.clone());
        if schema.is_open && written["additionalProperties"] == false {
            written["additionalProperties"] = true.into();
        }
        let mut write = |child: &Schema| self.write(child, depth + 1);
        for (name, property) in schema.writable() {
            written["properties"][name] = write(property);
        }
        let is_writable = |name: &&String| {
            schema
                .properties
                .get(*name)
                .is_none_or(|property| !property.is_read_only)
        };
        let required = BTreeSet::from_iter(schema.required.iter().filter(is_writable));
        if !required.is_empty() {
            written["required"] = json!(required);
        }
        for (key, child) in [
            ("items", &schema.items),
            ("additionalProperties", &schema.other_properties),
        ] {
            child.iter().for_each(|child| written[key] = write(child));
        }
        for (key, list) in [
            ("prefixItems", &schema.prefix_items),
            ("anyOf", &schema.any_of),
            ("allOf", &schema.all_of),
        ] {
            if !list.is_empty() {
                written[key] = list.iter().map(&mut write).collect();
            }
        }
        // Model APIs refuse an array without it.
        if schema.is_of_type("array") && written.get("items").is_none() {
            written["items"] = json!({});
        }
        written
    }

    fn refer(&mut self, index: usize, depth: usize) -> Value {
        let Some((definition, uses)) = self.used.get(&index).cloned() else {
            return json!({});
        };
        let is_small =
            definition.size <= SMALL_SIZE && definition.schema.children().next().is_none();
        if is_small || (uses == 1 && depth <= MAX_INLINE_DEPTH) {
            return self.write(&definition.schema, depth);
        }
        let at = self
            .named
            .iter()
            .position(|(known, _)| *known == index)
            .unwrap_or_else(|| {
                let is_free = !definition.name.is_empty()
                    && self.named.iter().all(|(_, name)| *name != definition.name);
                let name = if is_free {
                    definition.name.clone()
                } else {
                    format!("{}_{}", definition.name, self.named.len())
                };
                self.named.push((index, name));
                self.named.len() - 1
            });
        json!({"$ref": format!("#/$defs/{}", self.named[at].1)})
    }
}
