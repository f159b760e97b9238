//! Makes each Rust sample of the manual a doctest.

macro_rules! pages {
    ($($name:ident: $path:literal,)+) => {$(
        #[doc = include_str!(concat!("../../../", $path))]
        mod $name {}
    )+};
}

pages! {
    readme: "README.md",
    architecture: "docs/architecture.md",
    authentication: "docs/authentication.md",
    layers: "docs/layers.md",
    middleware: "docs/middleware.md",
    rate_limits: "docs/rate-limits.md",
    writing_a_server: "docs/writing-a-server.md",
}
