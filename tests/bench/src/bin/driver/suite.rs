//! The list of workloads.

use serde_json::json;

use crate::{
    expect::Expect,
    gateway::Behind,
    payload,
    request::{Era, Request},
    server::{Server, Setup},
    workload::{
        Target::{Cost, Faster, MoreThroughput},
        Workload,
    },
};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Every workload. `source` is the text that large calls carry.
pub(crate) fn workloads(source: &str) -> Vec<Workload> {
    let mut all = serving(source);
    all.extend(proxying(source));
    all.extend(merging());
    all.extend(deployed(source));
    all.extend(guarding());
    all.extend(scaling(source));
    all.extend(workers());
    all
}

fn serving(source: &str) -> Vec<Workload> {
    let list = |count: usize| {
        let name = format!("tools/list of {count}");
        Workload::new(
            name,
            Setup::Tools(count),
            Request::list_tools(),
            Expect::Tools(count),
        )
    };
    let over_stdio = |name| small(name, Setup::Pipes).beside(Server::Rmcp, Some(Faster(2.0)));
    let countdown = Request::call_with_progress("countdown", json!({ "steps": 10, "delay_ms": 0 }));
    let records = Request::call(Era::Modern, "records", json!({ "count": 1000 }));
    let large = payload::text(source, 64 * KIB);
    vec![
        beside_sdks(small("small call, 2026-07-28", Setup::Plain), 2.5)
            .beside(Server::Hyper, Some(Cost(1.35))),
        beside_sdks(
            echo("small call, legacy", Setup::Plain, Era::Legacy, "hello"),
            2.2,
        ),
        over_stdio("small call over stdio"),
        Workload {
            connections: 1,
            ..over_stdio("small call over stdio, one at a time")
        },
        beside_sdks(list(1), 2.5),
        beside_sdks(list(10), 2.5),
        beside_sdks(list(1000), 2.5),
        beside_sdks(
            echo(
                "echo of 64 KiB of source",
                Setup::Plain,
                Era::Modern,
                &large,
            ),
            1.7,
        ),
        beside_sdks(
            Workload::new(
                "stream of 10 progress events",
                Setup::Plain,
                countdown,
                Expect::Progress(10),
            ),
            2.0,
        ),
        beside_sdks(
            Workload::new(
                "structured result of 1000 records",
                Setup::Records,
                records,
                Expect::Records(1000),
            ),
            1.0,
        ),
    ]
}

fn proxying(source: &str) -> [Workload; 6] {
    let large = payload::text(source, 64 * KIB);
    // The crate has no single upstream, so its tool has a prefix.
    let beside_proxy = |name: &str, setup, era, text: &str, target| {
        let work = echo_of("s0_echo", name, setup, era, text);
        echo(name, setup, era, text).beside_on(Server::McpProxy, work, Some(Faster(target)))
    };
    let note = Request::call(
        Era::Modern,
        "get_note",
        json!({ "id": 7, "language": "en" }),
    );
    [
        small("proxy to an HTTP server", Setup::Upstream).beside(Server::Nginx, Some(Cost(1.25))),
        beside_proxy(
            "proxy to an HTTP server, translated",
            Setup::Translated,
            Era::Modern,
            "hello",
            4.0,
        ),
        beside_proxy("proxy to a child", Setup::Stdio, Era::Modern, "hello", 4.0)
            .beside(Server::McpProxyNpm, Some(Faster(15.0))),
        beside_proxy(
            "proxy to a child, in a session",
            Setup::Session,
            Era::Legacy,
            "hello",
            4.0,
        ),
        beside_proxy(
            "proxy to a child, 64 KiB",
            Setup::Stdio,
            Era::Modern,
            &large,
            3.5,
        ),
        Workload::new(
            "proxy to a REST API",
            Setup::Openapi,
            note,
            Expect::Holds("hello"),
        )
        .beside(Server::RmcpOpenapi, Some(Faster(3.0))),
    ]
}

fn merging() -> [Workload; 4] {
    let call = |name, behind| {
        echo_of("s0_echo", name, Setup::Merged(behind), Era::Modern, "hello")
            .beside(Server::McpProxy, Some(Faster(4.0)))
    };
    let (name, behind) = (
        "merged tools/list of 20 servers of 50",
        Behind::Lists {
            servers: 20,
            tools: 50,
        },
    );
    let list = || {
        Workload::new(
            name,
            Setup::Merged(behind),
            Request::list_tools(),
            Expect::MergedTools(20, 50),
        )
    };
    let filtered = Workload::new(
        "merged tools/list under a policy",
        Setup::Filtered(behind),
        Request::list_tools(),
        Expect::FilteredTools(800),
    );
    [
        call("merged call to an HTTP server", Behind::Http),
        call("merged call to a child", Behind::Child),
        list().beside(Server::McpProxy, Some(Faster(3.0))),
        filtered.beside_on(Server::McpProxy, list(), Some(Faster(5.0))),
    ]
}

fn deployed(source: &str) -> [Workload; 6] {
    let observed = |name: &str, text: &str| {
        echo(name, Setup::Observed, Era::Modern, text).against(
            echo("both off", Setup::Plain, Era::Modern, text),
            Some(Cost(1.15)),
        )
    };
    let default_workers = |name: &str, has_child| {
        let one = small(
            "1 worker",
            Setup::Workers {
                count: Some(1),
                has_child,
            },
        );
        small(
            name,
            Setup::Workers {
                count: None,
                has_child,
            },
        )
        .against(one, Some(Cost(1.1)))
    };
    let list = |name: &str, patterns| {
        let list = Workload::new(
            name,
            Setup::Patterns {
                tools: 10_000,
                patterns,
            },
            Request::list_tools(),
            Expect::FilteredTools(9990),
        );
        Workload {
            connections: 1,
            ..list
        }
    };
    [
        observed("deployed: metrics and audit, small call", "hello"),
        observed(
            "deployed: metrics and audit, 64 KiB",
            &payload::text(source, 64 * KIB),
        ),
        small(
            "deployed: TLS, HTTP/2, key, policy, metrics",
            Setup::Deployed,
        )
        .beside(Server::Nginx, Some(Cost(1.35))),
        default_workers("deployed: default workers", false),
        default_workers("deployed: default workers, to a child", true),
        list("deployed: 10,000 tools, 1,000 patterns", 1000)
            .against(list("10 patterns", 10), Some(Cost(2.0))),
    ]
}

fn guarding() -> [Workload; 4] {
    let plain = || small("plain call", Setup::Plain);
    let hello = || Request::call(Era::Modern, "echo", json!({ "text": "hello" }));
    let foreign = hello().header("Host", "elsewhere.example");
    [
        small("guard: API key", Setup::ApiKey).against(plain(), None),
        small("guard: repeated JWT", Setup::Jwt).against(plain(), None),
        Workload::new(
            "guard: refused Host",
            Setup::Plain,
            foreign,
            Expect::Forbidden,
        )
        .against(plain(), Some(Cost(1.0))),
        Workload::new(
            "guard: throttled call",
            Setup::Throttled,
            hello(),
            Expect::Throttled,
        )
        .against(plain(), Some(Cost(1.0))),
    ]
}

fn scaling(source: &str) -> Vec<Workload> {
    let text = |name: &str, size| {
        echo(
            name,
            Setup::Plain,
            Era::Modern,
            &payload::text(source, size),
        )
    };
    let cyrillic = |name: &str, size| {
        echo(
            name,
            Setup::Plain,
            Era::Modern,
            &payload::cyrillic(source, size),
        )
    };
    let base64 = |name: &str, size| {
        echo(
            name,
            Setup::Plain,
            Era::Modern,
            &payload::base64(source, size),
        )
    };
    let objects = |name: &str, size| with_objects(name, Setup::Plain, size);
    let kinds = [
        at_each_size("text", text),
        at_each_size("Cyrillic", cyrillic),
        at_each_size("base64", base64),
        at_each_size("objects", objects),
    ];
    kinds.into_iter().flatten().collect()
}

fn at_each_size(kind: &str, workload: impl Fn(&str, usize) -> Workload) -> [Workload; 4] {
    [
        ("1 KiB", KIB),
        ("64 KiB", 64 * KIB),
        ("1 MiB", MIB),
        ("15 MiB", 15 * MIB),
    ]
    .map(|(label, size)| {
        let workload =
            workload(&format!("scaling: {kind}, {label}"), size).beside(Server::Rmcp, None);
        // One request at a time: those cut off at the end of a run cost CPU but are not counted.
        Workload {
            by_default: false,
            connections: 1,
            time_factor: if size > MIB { 3 } else { 1 },
            ..workload
        }
    })
}

/// On few cores wrk needs as much as the server does for small calls, so only dearer ones can show a gain.
fn workers() -> [Workload; 2] {
    let compare = |name: &str, workload: fn(&str, Setup) -> Workload| {
        let two = Workload {
            by_default: false,
            ..workload(
                name,
                Setup::Workers {
                    count: Some(2),
                    has_child: false,
                },
            )
        };
        two.against(
            workload(
                "1 worker",
                Setup::Workers {
                    count: Some(1),
                    has_child: false,
                },
            ),
            Some(MoreThroughput),
        )
    };
    [
        compare("workers: 2, small call", small),
        compare("workers: 2, 64 KiB of objects", |name, setup| {
            with_objects(name, setup, 64 * KIB)
        }),
    ]
}

fn with_objects(name: &str, setup: Setup, size: usize) -> Workload {
    let request = Request::call(
        Era::Modern,
        "echo",
        json!({ "text": "hello", "items": payload::objects(size) }),
    );
    Workload::new(name, setup, request, Expect::Text("hello".into()))
}

fn small(name: &str, setup: Setup) -> Workload {
    echo(name, setup, Era::Modern, "hello")
}

fn echo(name: &str, setup: Setup, era: Era, text: &str) -> Workload {
    echo_of("echo", name, setup, era, text)
}

fn echo_of(tool: &str, name: &str, setup: Setup, era: Era, text: &str) -> Workload {
    Workload::new(
        name,
        setup,
        Request::call(era, tool, json!({ "text": text })),
        Expect::Text(text.into()),
    )
}

fn beside_sdks(workload: Workload, faster_than_rmcp: f64) -> Workload {
    workload
        .beside(Server::Rmcp, Some(Faster(faster_than_rmcp)))
        .beside(Server::TowerMcp, None)
        .beside(Server::Typescript, None)
}
