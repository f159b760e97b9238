//! Matching a URI against an RFC 6570 template. The RFC, and libraries for it, only expand them.

use percent_encoding::percent_decode_str;
use regex::Regex;
use serde_json::{Map, Value};

#[derive(Debug)]
pub(super) struct UriTemplate {
    pattern: Regex,
    /// One for each of the pattern's groups, except the last, which holds the query.
    path_variables: Vec<String>,
    query_variables: Vec<String>,
    fixed_length: usize,
}

impl UriTemplate {
    pub(super) fn parse(template: &str) -> Result<Self, String> {
        let (mut pattern, mut fixed_length) = (String::from("(?s)^"), 0);
        let (mut path_variables, mut query_variables) = (Vec::new(), Vec::new());
        for (at, part) in template.split('{').enumerate() {
            let (expression, fixed) = if at == 0 {
                ("", part)
            } else {
                part.split_once('}').ok_or("a { is never closed")?
            };
            let (operator, names) =
                expression.split_at(usize::from(expression.starts_with(['+', '/', '?'])));
            let names: Vec<_> = names
                .split(',')
                .filter(|_| at > 0)
                .map(str::to_owned)
                .collect();
            let is_name = |name: &String| {
                !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            };
            if !names.iter().all(is_name) || (names.len() > 1 && operator != "?") {
                return Err(format!(
                    "{{{expression}}} is not served; use {{name}}, {{+path}}, {{/name}} or {{?a,b}}"
                ));
            }
            if !query_variables.is_empty() || (operator == "?" && !fixed.is_empty()) {
                return Err("the {?query} part must come last".into());
            }
            pattern.push_str(match operator {
                "?" => r"(?:\?([^#]*))?",
                "+" => "(.+?)",
                "/" => "(?:/([^/?#]+))?",
                _ if at == 0 => "",
                _ => "([^/?#]+)",
            });
            if operator == "?" {
                &mut query_variables
            } else {
                &mut path_variables
            }
            .extend(names);
            pattern.push_str(&regex::escape(fixed));
            fixed_length += fixed.len();
        }
        let pattern = Regex::new(&format!("{pattern}$")).map_err(|error| error.to_string())?;
        Ok(Self {
            pattern,
            path_variables,
            query_variables,
            fixed_length,
        })
    }

    pub(super) fn fixed_length(&self) -> usize {
        self.fixed_length
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.path_variables
            .iter()
            .chain(&self.query_variables)
            .map(String::as_str)
    }

    pub(super) fn matches(&self, uri: &str) -> bool {
        self.pattern.is_match(uri)
    }

    /// The variables as a JSON object. `None` if the URI does not match or a value is not UTF-8.
    pub(super) fn variables(&self, uri: &str) -> Option<Value> {
        let groups = self.pattern.captures(uri)?;
        let named_groups = self.path_variables.iter().zip(groups.iter().skip(1));
        let in_path =
            named_groups.filter_map(|(name, group)| Some((name.as_str(), group?.as_str())));
        let query = groups
            .get(self.path_variables.len() + 1)
            .map_or("", |group| group.as_str());
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        let in_query =
            pairs.filter(|(name, _)| self.query_variables.iter().any(|known| known == name));
        let decode = |(name, value): (&str, &str)| {
            Some((
                name.to_owned(),
                percent_decode_str(value).decode_utf8().ok()?.into(),
            ))
        };
        in_path
            .chain(in_query)
            .map(decode)
            .collect::<Option<Map<_, _>>>()
            .map(Value::Object)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reads_the_variables_of_a_uri_that_fits() {
        let cases = [
            (
                "db://{table}/{id}.json",
                "db://a%20b/7.json",
                Some(json!({"table": "a b", "id": "7"})),
            ),
            ("db://{table}/{id}.json", "db://a/b/7.json", None),
            ("db://{table}/{id}.json", "db://a/7xjson", None),
            ("db://{table}", "db://%ff", None),
            (
                "file:///{+path}{?rev}",
                "file:///a/b?x=1&rev=2",
                Some(json!({"path": "a/b", "rev": "2"})),
            ),
            ("db://t{/id}{?a,b}", "db://t", Some(json!({}))),
        ];
        for (template, uri, variables) in cases {
            assert_eq!(
                UriTemplate::parse(template).unwrap().variables(uri),
                variables,
                "{uri}"
            );
        }
    }

    #[test]
    fn a_template_that_cannot_be_matched_is_an_error() {
        for template in [
            "a://{",
            "a://{}",
            "a://{x*}",
            "a://{x,y}",
            "a://{?q}/b",
            "a://{?q}{x}",
        ] {
            assert!(UriTemplate::parse(template).is_err(), "{template}");
        }
    }
}
