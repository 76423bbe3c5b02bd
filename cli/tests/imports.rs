//! The program's modules have no cycle of imports. A `mod` line counts as an import of that module.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// A module's path from the crate's root.
type Module = Vec<String>;

fn read_modules(folder: &Path, parent: &[String], sources: &mut BTreeMap<Module, String>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let mut module = parent.to_vec();
        module.extend((name != "mod" && name != "main").then(|| name.to_owned()));
        if path.is_dir() {
            read_modules(&path, &module, sources);
        } else {
            sources.insert(module, fs::read_to_string(path).unwrap());
        }
    }
}

/// Splits code into words and single punctuation marks, and leaves out the comments.
fn tokens(code: &str) -> Vec<&str> {
    let is_mark = |c: char| !c.is_alphanumeric() && c != '_';
    code.lines()
        .filter(|line| !line.trim_start().starts_with("//"))
        .flat_map(|line| line.split_inclusive(is_mark))
        .flat_map(|piece| <[&str; 2]>::from(piece.split_at(piece.trim_end_matches(is_mark).len())))
        .filter(|token| !token.trim().is_empty())
        .collect()
}

/// Adds to `paths` each path of the tree that `tokens` starts with, such as `super::{a::B, c}`.
/// Returns the tokens after the tree.
fn expand<'a>(tokens: &'a [&'a str], mut path: Module, paths: &mut Vec<Module>) -> &'a [&'a str] {
    match tokens[0] {
        "{" => {
            let mut rest = tokens;
            while rest[0] != "}" && rest[1] != "}" {
                rest = expand(&rest[1..], path.clone(), paths);
                rest =
                    &rest[rest.iter().position(|&token| token == "," || token == "}").unwrap()..];
            }
            return &rest[1 + usize::from(rest[0] != "}")..];
        }
        "crate" => path.clear(),
        "super" => drop(path.pop()),
        name => path.push(name.to_owned()),
    }
    if let [_, ":", ":", rest @ ..] = tokens {
        return expand(rest, path, paths);
    }
    paths.push(path);
    &tokens[1..]
}

fn imports(module: &Module, sources: &BTreeMap<Module, String>) -> Vec<Module> {
    let (tokens, mut paths) = (tokens(&sources[module]), Vec::new());
    let mut rest = &tokens[..];
    while !rest.is_empty() {
        rest = match rest {
            ["crate" | "super", ":", ":", ..] => expand(rest, module.clone(), &mut paths),
            ["mod", _, ";", ..] => expand(&rest[1..], module.clone(), &mut paths),
            _ => &rest[1..],
        };
    }
    for path in &mut paths {
        while !sources.contains_key(path) {
            path.pop();
        }
    }
    paths.retain(|path| path != module);
    paths
}

/// Returns the modules that are part of a cycle, or lie between two cycles.
fn cyclic(sources: &BTreeMap<Module, String>) -> Vec<String> {
    let mut graph: BTreeMap<_, _> =
        sources.keys().map(|module| (module, imports(module, sources))).collect();
    while let Some(acyclic) = graph.keys().copied().find(|module| {
        graph[module].iter().all(|import| !graph.contains_key(import))
            || graph.values().all(|imports| !imports.contains(module))
    }) {
        graph.remove(acyclic);
    }
    graph.keys().map(|module| module.join("::")).collect()
}

#[test]
fn no_modules_import_each_other() {
    let mut sources = BTreeMap::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut sources);
    let cyclic = cyclic(&sources);
    assert!(cyclic.is_empty(), "move what these share into a module of its own: {cyclic:?}");
}

#[test]
fn every_way_to_close_a_cycle_is_seen() {
    let with = |code: &str| {
        let modules =
            [("", "mod a;"), ("a", "mod b; mod c;"), ("a b", "use super::c;"), ("a c", code)];
        let module = |path: &str| path.split_whitespace().map(str::to_owned).collect();
        cyclic(&modules.map(|(path, code)| (module(path), code.to_owned())).into())
    };
    for code in ["use super::b::B;", "use crate::{a::{c::C as D, b},};", "fn f(_: super::b::B) {}"]
    {
        assert_eq!(with(code), ["a::b", "a::c"], "{code}");
    }
    assert_eq!(with("use super::Item;"), ["a", "a::b", "a::c"]);
    assert!(with("// use super::b;\nuse std::b;").is_empty());
}
