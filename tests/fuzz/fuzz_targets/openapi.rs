//! Any description gives schemas that compile, and no argument leaves its place. A line of `===` parts the two.
#![no_main]
#![allow(dead_code, reason = "a binary has no API, so its files are included")]

#[path = "../../../bin/src/config"]
mod config {
    pub(crate) mod redaction;
    mod secret;
    pub(crate) use self::secret::Secret;
}

#[path = "../../../bin/src/backend"]
mod backend {
    mod names;
    mod personal;

    mod upstream {
        pub mod http {
            mod own_headers;
            pub(in crate::backend) use self::own_headers::OwnHeaders;
        }
    }

    pub mod openapi {
        mod arguments;
        mod body;
        mod document;
        mod fields;
        mod media;
        mod multipart;
        mod operation;
        mod path;
        mod request;
        mod schema;
        mod security;
        mod style;
        mod yaml;

        use mcp_edge_layers::wire::JsonIndex;
        use mcp_edge_service::{Server, Tool};

        use self::{
            document::{Document, members},
            operation::{Described, Reader},
        };

        pub async fn read(description: &str, arguments: &str) -> Option<()> {
            let (location, no_files) = ("file:///api.yaml".parse().unwrap(), async |_| {
                anyhow::bail!("absent")
            });
            let document = Document::load(location, description.to_owned().into(), no_files)
                .await
                .ok()?;
            let security = security::Security::read(&document, &Default::default()).unwrap();
            let mut reader = Reader {
                document: &document,
                security: &security,
                schemas: schema::Schemas::new(&document),
            };
            for (path, path_item) in members(&document.root()["paths"]) {
                let described = Described {
                    method: http::Method::POST,
                    path,
                    path_item,
                    raw: &path_item["post"],
                };
                let Ok((operation, schema)) = reader.read(&described) else {
                    continue;
                };
                Server::new("a", "1")
                    .tool(Tool::with_schema("a", "", schema, async || ()))
                    .build()
                    .unwrap();
                let mut routes = path::Routes::default();
                routes.add(described.method, path);
                if let Ok(request) =
                    operation.request(JsonIndex::of(arguments)?.root(), "", &routes, &security)
                {
                    assert!(
                        request.path.starts_with('/')
                            && !request.path.contains(['?', '#', ' ', '\n'])
                    );
                    assert!(
                        !request.path.split('/').any(|segment| segment == "..")
                            || path.contains("..")
                    );
                    assert!(!request.query.contains(['#', ' ', '\n']));
                }
            }
            Some(())
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (description, arguments) = input.split_once("\n===\n").unwrap_or((input, "{}"));
    mcp_edge_fuzz::block_on(backend::openapi::read(description, arguments));
});
