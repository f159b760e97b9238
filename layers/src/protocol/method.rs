//! The table of request methods.

/// What a method uses or lists, or a rule names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Tools, by name.
    Tool,
    /// Prompts, by name.
    Prompt,
    /// Resources and their templates, by URI.
    Resource,
    /// JSON-RPC methods, by name.
    Method,
}

impl Kind {
    /// Every kind, in declaration order.
    pub const ALL: [Self; 4] = [Self::Tool, Self::Prompt, Self::Resource, Self::Method];
}

/// One of the lists that a server has.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct ListShape {
    pub method: &'static str,
    /// The member of the result that has the entries.
    pub key: &'static str,
    /// The member of an entry that names it.
    pub name_key: &'static str,
    pub kind: Kind,
}

#[doc(hidden)]
pub const LISTS: [ListShape; 4] = [
    ListShape {
        method: "tools/list",
        key: "tools",
        name_key: "name",
        kind: Kind::Tool,
    },
    ListShape {
        method: "prompts/list",
        key: "prompts",
        name_key: "name",
        kind: Kind::Prompt,
    },
    ListShape {
        method: "resources/list",
        key: "resources",
        name_key: "uri",
        kind: Kind::Resource,
    },
    ListShape {
        method: "resources/templates/list",
        key: "resourceTemplates",
        name_key: "uriTemplate",
        kind: Kind::Resource,
    },
];

/// What a method does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MethodKind {
    /// It uses the one item that `Mcp-Name` names.
    Invoke(Kind),
    /// It lists items.
    List(Kind),
    /// Discovery, the handshake or a ping.
    Handshake,
    /// Its reply is a stream that stays open.
    Subscribe,
    /// Anything else.
    Other,
}

/// The eras that have a method.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eras {
    /// Every revision.
    Both,
    /// From 2026-07-28 on.
    Modern,
    /// Up to 2025-11-25.
    Legacy,
}

/// A request method of the protocol.
#[derive(Clone, Copy, Debug)]
pub struct Method {
    /// Its JSON-RPC name.
    pub name: &'static str,
    /// What it does.
    pub kind: MethodKind,
    /// Which eras have it.
    pub eras: Eras,
    /// Whether its modern result has cache hints.
    pub is_cacheable: bool,
}

macro_rules! methods {
    ($($name:literal => $kind:expr, $eras:ident, $is_cacheable:literal;)+) => {
        /// The method with this name, if the protocol defines one.
        #[inline]
        pub fn named(name: &str) -> Option<Method> {
            use {Kind::{Prompt, Resource, Tool}, MethodKind::*};
            match name {
                $($name => Some(Method { name: $name, kind: $kind, eras: Eras::$eras, is_cacheable: $is_cacheable }),)+
                _ => None,
            }
        }
    };
}

methods! {
    "tools/call" => Invoke(Tool), Both, false;
    "prompts/get" => Invoke(Prompt), Both, false;
    "resources/read" => Invoke(Resource), Both, true;
    "tools/list" => List(Tool), Both, true;
    "prompts/list" => List(Prompt), Both, true;
    "resources/list" => List(Resource), Both, true;
    "resources/templates/list" => List(Resource), Both, true;
    "completion/complete" => Other, Both, false;
    "server/discover" => Handshake, Modern, true;
    "subscriptions/listen" => Subscribe, Modern, false;
    "initialize" => Handshake, Legacy, false;
    "ping" => Handshake, Legacy, false;
    "logging/setLevel" => Other, Legacy, false;
    "resources/subscribe" => Other, Legacy, false;
    "resources/unsubscribe" => Other, Legacy, false;
}

/// What the method with this name does.
#[inline]
pub fn classify_method(name: &str) -> MethodKind {
    named(name).map_or(MethodKind::Other, |method| method.kind)
}

/// The parameter that `Mcp-Name` mirrors, for a method that has one.
#[inline]
pub fn name_parameter(name: &str) -> Option<&'static str> {
    match classify_method(name) {
        MethodKind::Invoke(Kind::Resource) => Some("uri"),
        MethodKind::Invoke(_) => Some("name"),
        _ => None,
    }
}
