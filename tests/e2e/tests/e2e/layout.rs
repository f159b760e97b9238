//! Each crate's root lists its modules from the top down, and each may use only those below it.

use std::{fs, path::Path};

use mcp_edge_e2e::root;

fn code_of(path: &Path) -> String {
    let Ok(entries) = fs::read_dir(path) else {
        let text = fs::read_to_string(path).unwrap_or_default();
        let before_tests = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        return before_tests
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"))
            .collect();
    };
    let paths = entries.map(|entry| entry.unwrap().path());
    paths
        .filter(|path| !path.ends_with("tests.rs"))
        .map(|path| code_of(&path))
        .collect()
}

/// The first segment of each path that starts with `crate::`.
fn modules_used(code: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for rest in code.split("crate::").skip(1) {
        let (mut depth, mut starts) = (0, vec![0]);
        for (at, c) in rest.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => starts.push(at + 1),
                _ => {}
            }
        }
        let is_in_name = |c: char| c.is_alphanumeric() || c == '_';
        names.extend(
            starts
                .into_iter()
                .filter_map(|at| rest[at..].trim_start().split(|c| !is_in_name(c)).next()),
        );
    }
    names
}

#[test]
fn modules_depend_one_way() {
    for file in ["layers/src/lib.rs", "service/src/lib.rs", "bin/src/main.rs"] {
        let file = root().join(file);
        let text = fs::read_to_string(&file).unwrap();
        let declared = |line| {
            str::strip_prefix(str::trim_start_matches(line, "pub "), "mod ")?.strip_suffix(';')
        };
        let modules: Vec<_> = text.lines().filter_map(declared).collect();
        assert!(modules.len() > 3);
        for (at, module) in modules
            .iter()
            .enumerate()
            .filter(|(_, module)| **module != "testing")
        {
            let path = file.with_file_name(module);
            let code = code_of(&path) + &code_of(&path.with_extension("rs"));
            let upward = modules_used(&code)
                .into_iter()
                .find(|used| modules[..at].contains(used));
            assert_eq!(upward, None, "{} uses a module above it", path.display());
        }
    }
}
