//! The JSON-RPC error codes that MCP uses.

/// The body is not JSON.
pub const PARSE_ERROR: i64 = -32700;
/// The request is invalid.
pub const INVALID_REQUEST: i64 = -32600;
/// There is no such method or path.
pub const METHOD_NOT_FOUND: i64 = -32601;
/// The parameters or the `_meta` envelope are wrong.
pub const INVALID_PARAMS: i64 = -32602;
/// An internal error of the server.
pub const INTERNAL_ERROR: i64 = -32603;
/// An unknown resource, in the legacy revisions.
pub const RESOURCE_NOT_FOUND: i64 = -32002;
/// An `Mcp-*` header is absent, repeated or differs from the body.
pub const HEADER_MISMATCH: i64 = -32020;
/// The call needs a capability that the client did not declare.
pub const MISSING_CAPABILITY: i64 = -32021;
/// The protocol version is not served.
pub const UNSUPPORTED_VERSION: i64 = -32022;
