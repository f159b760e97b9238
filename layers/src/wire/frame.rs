//! Reading and writing JSON-RPC frames.

use std::fmt;

#[cfg(feature = "envelope")]
use super::{
    RawObject,
    outline::{self, Node, Token},
};

/// A key and a value for each of about 130,000 members. More would take many times the text's memory.
#[cfg(feature = "envelope")]
const MAX_TOKENS: usize = 1 << 18;

/// A JSON-RPC frame from a server: its text, indexed down to the members of `params`, `result` or `error`.
///
/// The associated functions write frames, from the JSON text of their parts.
pub struct Frame {
    text: String,
    #[cfg(feature = "envelope")]
    tokens: Vec<Token>,
}

impl Frame {
    /// A request, or a notification if there is no id.
    pub fn request(id: Option<&str>, method: &str, params: Option<&str>) -> String {
        let method = serde_json::to_string(method).expect("a string always serialises");
        Self::with_members([
            (r#","id":"#, id),
            (r#","method":"#, Some(&method)),
            (r#","params":"#, params),
        ])
    }

    /// A response with a result.
    pub fn result(id: &str, result: &str) -> String {
        Self::with_members([(r#","id":"#, Some(id)), (r#","result":"#, Some(result))])
    }

    /// The text before the result in [`result`](Self::result), for a writer that appends it and `}`.
    pub fn before_result(id: &str) -> [&str; 3] {
        [r#"{"jsonrpc":"2.0","id":"#, id, r#","result":"#]
    }

    /// A response with an error. It has no id if the request's could not be read.
    pub fn error(id: Option<&str>, error: &str) -> String {
        Self::with_members([(r#","id":"#, id), (r#","error":"#, Some(error))])
    }

    /// The object for [`error`](Self::error).
    pub fn error_object(code: i64, message: &str, data: Option<&serde_json::Value>) -> String {
        let data = data
            .map(|data| format!(r#","data":{data}"#))
            .unwrap_or_default();
        format!(
            r#"{{"code":{code},"message":{}{data}}}"#,
            serde_json::Value::from(message)
        )
    }

    fn with_members<const N: usize>(members: [(&str, Option<&str>); N]) -> String {
        // The room is enough for the keys, and for the line feed of a transport that needs one.
        let mut frame = String::with_capacity(
            members
                .iter()
                .map(|(_, json)| json.map_or(0, str::len))
                .sum::<usize>()
                + 48,
        );
        frame.push_str(r#"{"jsonrpc":"2.0""#);
        for (before, json) in members {
            if let Some(json) = json {
                frame.push_str(before);
                frame.push_str(json);
            }
        }
        frame.push('}');
        frame
    }
}

#[cfg(feature = "envelope")]
impl Frame {
    /// Reads a frame, or gives the text back if it is not one JSON object.
    pub fn read(text: String) -> Result<Self, String> {
        let token_limit = |depth, _| if depth < 2 { MAX_TOKENS } else { 0 };
        let is_indexed = |root: Node<'_>| {
            root.opening() == b'{'
                && !root.token().is_folded
                && root.entries().all(|(_, it)| !it.token().is_folded)
        };
        match outline::read(&text, token_limit) {
            Ok(tokens) if is_indexed(Node::at(&text, &tokens, 0)) => Ok(Self { text, tokens }),
            _ => Err(text),
        }
    }

    /// The whole text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The JSON text of a member that is not null.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.node(key).map(Node::json)
    }

    /// The JSON text of a member of `params`, `result` or `error`.
    pub fn get_in(&self, object: &str, key: &str) -> Option<&str> {
        self.node(object)?.get(key).map(Node::json)
    }

    /// The members of `params`, `result` or `error`, for writing a changed copy.
    pub fn object(&self, key: &str) -> Option<RawObject<'_>> {
        // A key with half of a surrogate pair would be changed by decoding it.
        self.object_node(key)
            .filter(|object| object.entries().all(|(key, _)| key.is_exact_string()))
            .map(RawObject::of)
    }

    /// The method of a request or a notification.
    pub fn method(&self) -> Option<std::borrow::Cow<'_, str>> {
        self.node("method")?.string()
    }

    /// Whether it has a result, or an error with a code.
    pub fn is_response(&self) -> bool {
        self.object_node("result").is_some() || self.get_in("error", "code").is_some()
    }

    fn object_node(&self, key: &str) -> Option<Node<'_>> {
        self.node(key).filter(|node| node.opening() == b'{')
    }

    fn node(&self, key: &str) -> Option<Node<'_>> {
        Node::at(&self.text, &self.tokens, 0)
            .get(key)
            .filter(|node| node.opening() != b'n')
    }
}

// The text may be a tool's result, which can hold secrets.
impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frame")
            .field("length", &self.text.len())
            .finish_non_exhaustive()
    }
}

#[cfg(all(test, feature = "envelope"))]
mod tests {
    use super::*;

    #[test]
    fn it_reads_what_it_writes() {
        let request = Frame::read(Frame::request(
            Some("7"),
            "a\"b",
            Some(r#"{"x":[{"y":0.10}]}"#),
        ))
        .unwrap();
        assert_eq!(
            (request.get("id"), request.method().as_deref()),
            (Some("7"), Some("a\"b"))
        );
        assert_eq!(
            (request.get_in("params", "x"), request.is_response()),
            (Some(r#"[{"y":0.10}]"#), false)
        );
        assert_eq!(
            Frame::result("1", "{}"),
            Frame::before_result("1").concat() + "{}}"
        );
        assert!(
            Frame::read(Frame::error(None, &Frame::error_object(1, "No.", None)))
                .unwrap()
                .is_response()
        );
    }

    #[test]
    fn a_result_may_have_many_members_but_not_millions() {
        assert!(
            Frame::read(Frame::result(
                "1",
                &format!(r#"{{{}"":0}}"#, r#""":0,"#.repeat(200_000))
            ))
            .is_err()
        );
        let members: String = (0..40_000)
            .map(|number| format!(r#""{number}":0,"#))
            .collect();
        let frame = Frame::read(Frame::result("1", &format!(r#"{{{members}"last":1}}"#))).unwrap();
        assert_eq!(
            (frame.get("id"), frame.get_in("result", "last")),
            (Some("1"), Some("1"))
        );
    }

    #[test]
    fn anything_but_one_object_is_given_back() {
        let deep = format!(r#"{{"result":{{"a":{}"#, "[".repeat(1_000_000));
        for text in ["", "[]", "{} {}", r#"{"result":{"a":[1,]}}"#, &deep] {
            assert!(Frame::read(text.into()).is_err_and(|back| back == text));
        }
    }
}
