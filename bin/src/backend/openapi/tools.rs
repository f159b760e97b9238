//! From a description to a server, with a tool for each operation.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use anyhow::ensure;
use http::Method;
use mcp_edge_service::{CacheHints, Route, Server};
use serde_json::{Value, json};

use super::{
    ApiSettings,
    arguments::underscored,
    base::{Base, Bases},
    call::{Api, Callable, LateBudget},
    document::{Document, items, members, shortened, text},
    handler::Builder,
    operation::{Described, Reader},
    path::Routes,
    schema::Schemas,
    security::Security,
};
use crate::backend::{
    names::{MAX_LENGTH, hashed, to_valid_name},
    source::{OmittedOperations, OperationLabels},
};

/// Less than a policy or a merge can take.
const MAX_LIST_SIZE: usize = 15 << 20;
const MAX_DESCRIPTION: usize = 1000;
const LIST_TTL: Duration = Duration::from_secs(300);

pub(super) struct Tools {
    pub(super) handler: Route,
    /// The API's name, version and so on.
    pub(super) identity: Value,
    pub(super) base: Arc<Base>,
    pub(super) left_out: OmittedOperations,
    pub(super) labels: OperationLabels,
}

pub(super) fn of(
    document: &Document,
    settings: &ApiSettings,
    budget: &LateBudget,
) -> anyhow::Result<Tools> {
    let (mut left_out, mut routes) = (OmittedOperations::default(), Routes::default());
    let operations = operations(document, &mut left_out);
    operations
        .iter()
        .for_each(|operation| routes.add(operation.method.clone(), operation.path));
    let (security, budget) = (
        Security::read(document, &settings.credentials)?,
        Arc::clone(budget),
    );
    let api = Arc::new(Api {
        routes,
        security,
        max_reply_size: settings.max_reply_size,
        budget,
    });
    let mut bases = Bases::new(document, settings)?;
    let mut reader = Reader {
        document,
        security: &api.security,
        schemas: Schemas::new(document),
    };
    let mut tools = Builder::new();
    let selection = &settings.selection;
    let mut all_labels = OperationLabels {
        original_names: HashMap::new(),
        traits: BTreeSet::new(),
        selection: selection.clone(),
    };
    for (name, described) in names(&operations).into_iter().zip(&operations) {
        let (mut names, traits) = labels(&name, described);
        let is_included = selection.includes(&names, &traits);
        names.push(build_unhashed_name(described));
        let is_kept = is_included && !selection.excludes(&names, &traits);
        names.retain(|original| *original != name);
        all_labels.original_names.insert(name.clone(), names);
        all_labels.traits.extend(traits);
        if !is_kept {
            left_out.excluded.push(name);
            continue;
        }
        let mut add = || {
            let ((operation, schema), base) = (
                reader.read(described)?,
                bases.of(&[described.raw, described.path_item])?,
            );
            let callable = Callable {
                name: name.clone(),
                operation,
                base,
                api: Arc::clone(&api),
            };
            anyhow::Ok(tools.add(callable, &description(described), schema)?)
        };
        left_out.failed.extend(
            add()
                .err()
                .map(|error| format!("{} {}: {error:#}", described.method, described.path)),
        );
        ensure!(
            !reader.schemas.is_exhausted(),
            "its references multiply too far; choose fewer operations with include"
        );
        ensure!(
            tools.size <= MAX_LIST_SIZE,
            "its tools would list in more than 15 MiB; choose fewer with include"
        );
    }
    // Warnings are rationed, and each of these is said once.
    left_out
        .failed
        .iter()
        .for_each(|cause| tracing::info!(cause, "an operation is left out"));
    ensure!(
        tools.count() > 0,
        "it gives no tool: {}",
        explain_absence(&left_out)
    );
    let (list_size, base_url) = (
        bytesize::ByteSize(tools.size as u64)
            .display()
            .si()
            .to_string(),
        bases.common.to_string(),
    );
    tracing::info!(
        tools = tools.count(),
        list_size,
        left_out = left_out.failed.len(),
        base_url,
        "read the API's description"
    );
    let hints = if settings.is_public {
        CacheHints::public(LIST_TTL)
    } else {
        CacheHints::private(LIST_TTL)
    };
    let (server, identity) = server(&document.root()["info"]);
    Ok(Tools {
        handler: tools.finish(server, hints)?,
        identity,
        base: bases.common,
        left_out,
        labels: all_labels,
    })
}

fn explain_absence(left_out: &OmittedOperations) -> &str {
    let by_choice = (!left_out.excluded.is_empty()).then_some("include and exclude leave none");
    left_out
        .failed
        .first()
        .map(String::as_str)
        .or(by_choice)
        .unwrap_or("it has no operations under `paths`")
}

fn operations<'a>(document: &'a Document, left_out: &mut OmittedOperations) -> Vec<Described<'a>> {
    let methods = [
        Method::GET,
        Method::PUT,
        Method::POST,
        Method::DELETE,
        Method::OPTIONS,
        Method::HEAD,
        Method::PATCH,
        Method::TRACE,
    ];
    let mut all = Vec::new();
    for (path, item) in
        members(&document.root()["paths"]).filter(|(path, _)| !path.starts_with("x-"))
    {
        let read = |all: &mut Vec<_>| {
            let path_item = document.resolve(item)?;
            for (key, raw) in members(path_item) {
                let Some(method) = methods
                    .iter()
                    .find(|it| it.as_str().eq_ignore_ascii_case(key))
                else {
                    continue;
                };
                all.push(Described {
                    method: method.clone(),
                    path,
                    path_item,
                    raw: document.resolve(raw)?,
                });
            }
            anyhow::Ok(())
        };
        left_out.failed.extend(
            read(&mut all)
                .err()
                .map(|error| format!("{path}: {error:#}")),
        );
    }
    all
}

/// Each operation's name, whichever are served and in whatever order they stand.
fn names(operations: &[Described<'_>]) -> Vec<String> {
    let wish = |operation: &Described<'_>| {
        let id = text(&operation.raw["operationId"]);
        let name = String::from(to_valid_name(&build_unhashed_name(operation), MAX_LENGTH));
        (id.as_ref() == Some(&name), name)
    };
    let wishes: Vec<_> = operations.iter().map(wish).collect();
    // How many want each name, and how many of those have exactly it as their id.
    let mut claims = HashMap::<&str, (usize, usize)>::new();
    for (is_exact, name) in &wishes {
        let (all, exact) = claims.entry(name).or_default();
        (*all, *exact) = (*all + 1, *exact + usize::from(*is_exact));
    }
    let grant = |((is_exact, name), operation): (&(bool, String), &Described<'_>)| match claims
        [name.as_str()]
    {
        (1, _) => name.clone(),
        (_, 1) if *is_exact => name.clone(),
        _ => hashed(
            name,
            &format!("{} {}", operation.method, operation.path),
            MAX_LENGTH,
        ),
    };
    wishes.iter().zip(operations).map(grant).collect()
}

/// The operation's name before it is truncated or disambiguated.
fn build_unhashed_name(operation: &Described<'_>) -> String {
    let from_id = text(&operation.raw["operationId"])
        .as_deref()
        .map(underscored)
        .filter(|name| !name.is_empty());
    from_id.unwrap_or_else(|| {
        underscored(&format!(
            "{} {}",
            operation.method.as_str().to_lowercase(),
            operation.path
        ))
    })
}

/// The names and the traits that `include` and `exclude` can know an operation by.
fn labels(name: &str, operation: &Described<'_>) -> (Vec<String>, Vec<String>) {
    let tags = items(&operation.raw["tags"])
        .iter()
        .filter_map(text)
        .map(|tag| format!("tag:{tag}"));
    let names = text(&operation.raw["operationId"])
        .into_iter()
        .chain([name.into()]);
    (
        names.collect(),
        tags.chain([format!("method:{}", operation.method)])
            .collect(),
    )
}

fn description(operation: &Described<'_>) -> String {
    let own_or_paths = |key| text(&operation.raw[key]).or_else(|| text(&operation.path_item[key]));
    let text = match (own_or_paths("summary"), own_or_paths("description")) {
        (Some(summary), Some(rest)) if !rest.starts_with(&summary) => {
            format!("{summary}\n\n{rest}")
        }
        (summary, rest) => rest
            .or(summary)
            .unwrap_or_else(|| format!("{} {}", operation.method, operation.path)),
    };
    shortened(&text, MAX_DESCRIPTION)
        + if operation.raw["deprecated"] == true {
            "\n\nDeprecated."
        } else {
            ""
        }
}

fn server(info: &Value) -> (Server, Value) {
    let name = shortened(&text(&info["title"]).unwrap_or("api".into()), 100);
    let version = text(&info["version"]).unwrap_or("0".into());
    let mut server = Server::new(&name, &version).title(&name);
    if let Some(description) = text(&info["description"]) {
        server = server.instructions(shortened(&description, 2 * MAX_DESCRIPTION));
    }
    (
        server,
        json!({"name": name, "version": version, "title": name}),
    )
}
