//! The eight checks of a request's head, in the order in which they run.

mod host_allowlist;
pub use host_allowlist::HostAllowlist;

mod server_card;
pub use server_card::ServerCard;

mod origin_allowlist;
pub use origin_allowlist::OriginAllowlist;

mod well_known;
pub use well_known::{Health, ResourceMetadata, WellKnown};

mod path_guard;
pub use path_guard::PathGuard;

mod method_guard;
pub use method_guard::MethodGuard;

mod content_type_guard;
pub use content_type_guard::ContentTypeGuard;

mod auth_parse;
pub use auth_parse::AuthParse;
