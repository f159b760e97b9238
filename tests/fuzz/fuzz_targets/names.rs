//! What is made of a server's names and URIs, of a client's variables and of a token's claims.
#![no_main]
#![allow(dead_code, reason = "a binary has no API, so its files are included")]

#[path = "../../../bin/src/config"]
mod config {
    mod secret;
    mod variables;
    pub(crate) use self::secret::Secret;

    pub fn read(text: &str) {
        let expanded = variables::Variables::beside("/a".as_ref()).expand_whole(text);
        assert!(text.contains('$') || expanded.unwrap() == text);
    }
}

#[path = "../../../bin/src/backend"]
mod backend {
    mod names;
    mod personal;

    pub mod merge {
        mod namespace;

        pub fn read(own: &str) {
            let namespace = namespace::Namespace::new([("a", None), ("b", Some(""))]).unwrap();
            for server in 0..2 {
                let name = namespace.name_for(server, own);
                assert!(name.len() <= 64 && namespace.server_of_name(&name) == Some(server));
                assert_eq!(
                    namespace.server_of_uri(&namespace.uri_for(server, own)),
                    Some((server, own.into()))
                );
            }
        }
    }

    pub fn read(text: &str) {
        let principal =
            mcp_edge_layers::Principal::new(format!("jwt:i#{text}")).with_claims([("a", text)]);
        let fill = |text| {
            personal::CallerTemplate::parse(text)?
                .value(Some(&principal), personal::Place::Path)
                .ok()
        };
        fill(text);
        for value in ["{caller}", "{claim.a}"].into_iter().filter_map(fill) {
            assert!(!value.contains(['/', '\\', '\n', '\0']) && !value.starts_with('.'));
        }
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    config::read(text);
    backend::read(text);
    backend::merge::read(text);
});
