//! The samples in the docs work, and the reference is whole.

use std::fs;

use mcp_edge_e2e::{
    Certificate, ConfigFile, Edge, Keys, ProcessOutput, assert_contains_all, binary, node, root,
    run,
};
use tokio::process::Command;

fn page(path: &str) -> String {
    fs::read_to_string(root().join(path)).unwrap()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// Stands in for the files and variables that samples name.
struct Supplies {
    keys: Keys,
    certificate: Certificate,
    secret: ConfigFile,
}

impl Supplies {
    /// It does for any secret: a store's URL, a header's value or a session key.
    const SECRET: &str = "redis://:a-password-of-some-length@127.0.0.1:1";

    async fn new() -> Self {
        let keys = Keys::default();
        keys.add("ci", &[]).await;
        Self {
            keys,
            certificate: Certificate::generate().await,
            secret: ConfigFile::new(Self::SECRET),
        }
    }

    async fn show(&self, sample: &str) -> ProcessOutput {
        let description = root().join("bin/examples/advisories/openapi.yaml");
        let mut parts: Vec<_> = sample.split('"').collect();
        for at in 1..parts.len() {
            let key = parts[at - 1]
                .strip_suffix(" = ")
                .and_then(|text| text.rsplit([' ', '\n', '.', '{']).next());
            parts[at] = match key {
                Some("api_keys") => &self.keys.path,
                Some("certificate") => &self.certificate.chain,
                Some("key") => &self.certificate.key,
                Some("file") => self.secret.path.to_str().unwrap(),
                Some("env") => "SAMPLE_SECRET",
                Some("openapi") => description.to_str().unwrap(),
                _ => continue,
            };
        }
        run(ConfigFile::new(&parts.join("\""))
            .show()
            .env("SAMPLE_SECRET", Self::SECRET))
        .await
    }
}

#[tokio::test]
async fn every_config_sample_is_valid() {
    let supplies = Supplies::new().await;
    let docs = fs::read_dir(root().join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut count = 0;
    for path in docs
        .chain(root().join("README.md").canonicalize())
        .filter(|path| path.extension() == Some("md".as_ref()))
    {
        let page = fs::read_to_string(&path).unwrap();
        let is_manifest =
            |block: &str| block.contains("dependencies]") || block.starts_with("mcp-edge-");
        for sample in blocks(&page, "toml").filter(|block| !is_manifest(block)) {
            let shown = supplies.show(sample).await;
            assert_eq!(
                shown.code,
                Some(0),
                "{}:\n{sample}\n{}",
                path.display(),
                shown.stderr
            );
            count += 1;
        }
    }
    assert!(count > 0);
}

#[tokio::test]
async fn the_settings_that_the_example_comments_out_are_valid() {
    let (supplies, example) = (Supplies::new().await, page("bin/mcp-edge.example.toml"));
    for other_upstream in [
        ["#command", "#WEATHER_TOKEN", "#cwd"],
        ["#url", "#Authorization", "#pass_credentials"],
    ] {
        let lines = example
            .lines()
            .filter(|line| !other_upstream.iter().any(|start| line.starts_with(start)));
        let settings: Vec<_> = lines
            .filter(|line| !line.starts_with("# "))
            .map(|line| line.trim_start_matches('#'))
            .collect();
        assert_contains_all(
            &supplies.show(&settings.join("\n")).await.success(),
            &["[oauth]", "[tls]", "[[policy.deny]]"],
        );
    }
}

#[tokio::test]
async fn every_key_and_flag_is_documented() {
    let (example, reference) = (
        page("bin/mcp-edge.example.toml"),
        page("docs/configuration.md"),
    );
    let tables = "[card] [card.repository] [[card.icons]] [[card.headers]] [metadata] [health] [rate_limit] [oauth] \
                  [policy] [[policy.allow]] [upstream] [tls] [limits] [drain] [log]";
    for table in tables.split(' ').chain([""]) {
        // The error for an unknown key lists the known ones.
        let error = run(&mut ConfigFile::new(&format!("{table}\nunknown = 1")).show())
            .await
            .failure();
        for key in error
            .split_once("expected")
            .unwrap()
            .1
            .split('`')
            .skip(1)
            .step_by(2)
        {
            let is_shown = [" =", "]"]
                .iter()
                .any(|end| example.contains(&format!("{key}{end}")));
            assert!(is_shown, "the example lacks {table} {key}");
            let is_told = ["`", "]"]
                .iter()
                .any(|end| reference.contains(&format!("{key}{end}")));
            assert!(is_told, "the reference lacks {table} {key}");
        }
    }
    let help = run(binary().arg("--help")).await.success();
    let flags = help
        .split(|c: char| !c.is_alphanumeric() && c != '-')
        .filter(|word| word.starts_with("--"));
    assert_contains_all(&reference, &flags.collect::<Vec<_>>());
}

/// In these samples a line that starts with `# ` is part of the output of the command above it.
#[tokio::test]
async fn the_curl_samples_print_what_they_say() {
    let edge = Edge::start(&[]).await;
    let page = page("docs/connecting.md").replace("http://127.0.0.1:8080", &edge.at(""));
    let samples: Vec<_> = blocks(&page, "sh")
        .filter(|block| block.contains("curl "))
        .collect();
    assert!(samples.len() >= 8);
    for sample in samples {
        let expected: Vec<_> = sample
            .lines()
            .filter_map(|line| line.strip_prefix("# "))
            .collect();
        assert!(!expected.is_empty(), "{sample}");
        assert_contains_all(
            &run(Command::new("sh").args(["-ec", sample]))
                .await
                .success(),
            &expected,
        );
    }
}

#[tokio::test]
async fn the_recipe_for_a_desktop_client_signs_in() {
    let (keys, home, page) = (
        Keys::default(),
        tempfile::tempdir().unwrap(),
        page("docs/connecting.md"),
    );
    let key = keys.add("ada", &[]).await;
    let edge = Edge::start(&["--api-keys", &keys.path]).await;
    let recipe = blocks(&page, "json")
        .find(|block| block.contains("mcp-remote"))
        .unwrap();
    let recipe = recipe
        .replace("https://mcp.example.com/mcp", &edge.url)
        .replace("ApiKey <orgId>:<64 hex>", &key);
    let path = format!(
        "{}:{}",
        root().join("tests/node/node_modules/.bin").display(),
        std::env::var("PATH").unwrap()
    );
    let said = run(node("clients/desktop.ts")
        .arg(recipe)
        .env("HOME", home.path())
        .env("PATH", path))
    .await
    .success();
    assert_contains_all(&said, &["key:ada"]);
}

#[tokio::test]
async fn the_deployment_files_give_valid_arguments() {
    let (manifest, dockerfile) = (
        page("bin/deploy/kubernetes.yaml"),
        page("bin/deploy/Dockerfile"),
    );
    let in_manifest = manifest
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- "))
        .filter(|item| item.starts_with("--"));
    let in_dockerfile: Vec<String> =
        serde_json::from_str(dockerfile.split_once("\nCMD ").unwrap().1).unwrap();
    for arguments in [in_manifest.map(str::to_owned).collect(), in_dockerfile] {
        let shown = run(binary().arg("config").args(arguments)).await.success();
        assert_contains_all(
            &shown,
            &[
                r#"listen = "0.0.0.0:8080""#,
                r#"admin_listen = "0.0.0.0:9090""#,
            ],
        );
    }
}
