//! Each module of `src/` uses only those below it.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

/// The lowest first. Modules on one line do not use each other.
const LAYERS: &[&[&str]] = &[
    &["flags", "getters", "id", "tuning"],
    &["error"],
    &["trace"],
    &["sys"],
    &["completion", "config", "shrink"],
    &["wire"],
    &["wait"],
    &["queue"],
    &["copy", "inspect"],
    &["memory"],
    &["connection"],
    &["channel"],
    &["rma"],
    &["link"],
    &["endpoint", "byte_stream", "mpmc", "rpc", "topic"],
    &["group", "typed"],
    &["tokio", "model", "fuzzing"],
];

fn height(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

/// The words and the marks of some code. Comments are left out, since docs may link anywhere.
fn tokens(code: &str) -> Vec<&str> {
    let is_mark = |c: char| !c.is_alphanumeric() && c != '_';
    code.lines()
        .filter(|line| !line.trim_start().starts_with("//"))
        .flat_map(|line| line.split_inclusive(is_mark))
        .flat_map(|piece| <[&str; 2]>::from(piece.split_at(piece.trim_end_matches(is_mark).len())))
        .filter(|token| !token.trim().is_empty())
        .collect()
}

/// The first name of each path in what follows a `::`, such as `a` and `d` in `{a::{b, c}, d}`.
fn first_names<'a>(tokens: &[&'a str]) -> Vec<&'a str> {
    if tokens[0] != "{" {
        return vec![tokens[0]];
    }
    let (mut names, mut depth) = (Vec::new(), 0);
    for pair in tokens.windows(2) {
        depth += i32::from(pair[0] == "{") - i32::from(pair[0] == "}");
        match (depth, pair[0]) {
            (0, _) => break,
            (1, "{" | ",") if pair[1] != "}" => names.push(pair[1]),
            _ => {}
        }
    }
    names
}

/// What a file takes from the crate's root, which is `depth` modules above it.
fn names_from_root(code: &str, depth: usize) -> Vec<&str> {
    let (tokens, mut names) = (tokens(code), Vec::new());
    // For each open brace, whether it is a module's.
    let mut braces = Vec::new();
    for at in 0..tokens.len() {
        match &tokens[at..] {
            ["{", ..] => braces.push(at >= 2 && tokens[at - 2] == "mod"),
            ["}", ..] => _ = braces.pop(),
            ["crate", ":", ":", rest @ ..] => names.extend(first_names(rest)),
            rest => {
                let steps = depth + braces.iter().filter(|&&is_module| is_module).count();
                if let Some(rest) = rest.strip_prefix(&["super", ":", ":"].repeat(steps)[..]) {
                    names.extend(first_names(rest));
                }
            }
        }
    }
    names
}

/// The module that each of the root's re-exports comes from.
fn origins(root: &str) -> HashMap<&str, &str> {
    let mut origins = HashMap::new();
    for statement in tokens(root).split(|&token| token == ";") {
        if let Some(at) = statement.iter().position(|&token| token == "use") {
            origins.extend(statement[at + 2..].iter().map(|&name| (name, statement[at + 1])));
        }
    }
    origins.retain(|name, _| name.starts_with(char::is_alphabetic));
    origins
}

/// What the file at `path`, within `src/`, may not use.
fn violations(path: &Path, code: &str, origins: &HashMap<&str, &str>) -> Vec<String> {
    let modules = path.with_extension("");
    let modules: Vec<_> = modules.iter().filter(|&name| name != "mod").collect();
    let own = modules[0].to_str().unwrap();
    let Some(own_height) = height(own) else {
        return vec![format!("{own} has no place in LAYERS")];
    };
    names_from_root(code, modules.len())
        .into_iter()
        .map(|name| origins.get(name).copied().unwrap_or(name))
        .filter(|&used| used != own && height(used).is_none_or(|height| height >= own_height))
        .map(|used| format!("{} uses {used}", path.display()))
        .collect()
}

fn files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

#[test]
fn each_layer_uses_only_those_below_it() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let root = fs::read_to_string(src.join("lib.rs")).unwrap();
    let (origins, mut found) = (origins(&root), Vec::new());
    for file in files(src.clone()) {
        let path = file.strip_prefix(&src).unwrap();
        if path.extension().is_some_and(|extension| extension == "rs") && path != "lib.rs" {
            found.extend(violations(path, &fs::read_to_string(&file).unwrap(), &origins));
        }
    }
    assert!(found.is_empty(), "move what is shared to a lower layer:\n{}", found.join("\n"));
}

#[test]
fn every_way_to_reach_up_is_seen() {
    let origins = origins("mod link;\npub use link::{Link, Sender};\npub use error::Error;");
    let count = |path: &str, code| violations(Path::new(path), code, &origins).len();
    for (path, code) in [
        ("queue/mod.rs", "use crate::link::Link;"),
        ("queue/mod.rs", "use crate::{Error, sys::{a, b},\n Sender};"),
        ("queue/mod.rs", "use crate::*;"),
        ("queue/mod.rs", "fn f(_: &super::link::Link) {}"),
        ("queue/spin.rs", "use super::super::Link;"),
        ("queue/spin.rs", "mod tests { use super::super::super::Link; }"),
        ("byte_stream/mod.rs", "use crate::endpoint::Endpoint;"),
        ("newcomer.rs", ""),
    ] {
        assert_eq!(count(path, code), 1, "{code}");
    }
    let allowed =
        "/// [`crate::Link`]\nuse crate::{Error, sys::link};\nmod tests { use super::*; }";
    assert_eq!(count("queue/mod.rs", allowed), 0);
}
