//! No two modules of a crate import each other, directly or through others.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

/// The source of each top-level module, without its tests.
type Modules = BTreeMap<String, String>;

fn source(path: &Path) -> String {
    let name = path.file_name().unwrap().to_string_lossy();
    if name.ends_with("tests") || name.ends_with("tests.rs") {
        String::new()
    } else if path.is_dir() {
        fs::read_dir(path).unwrap().map(|entry| source(&entry.unwrap().path())).collect()
    } else {
        let text = fs::read_to_string(path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
        let code = code.filter(|line| !line.trim_start().starts_with("//"));
        let code: String = code.map(|line| format!("{line}\n")).collect();
        let is_top = name == "mod.rs" || path.parent().unwrap().ends_with("src");
        if is_top { code.replace("super::", "crate::") } else { code }
    }
}

fn word(text: &str) -> &str {
    text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
}

/// The first name of each path that starts at the crate's root.
fn imports(source: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for path in source.split("crate::").skip(1) {
        names.push(word(path));
        let mut depth = 0;
        for (at, symbol) in path.char_indices() {
            depth += i32::from(symbol == '{') - i32::from(symbol == '}');
            match (depth, symbol) {
                (0, _) => break,
                (1, '{' | ',') => names.push(word(&path[at + 1..])),
                _ => {}
            }
        }
    }
    names
}

fn defines(source: &str, name: &str) -> bool {
    let items = source.lines().filter(|line| line.starts_with("pub"));
    items.filter_map(|line| line.split_once(' ')).any(|(_, item)| {
        let (keyword, rest) = item.trim_start_matches("async ").split_once(' ').unwrap_or_default();
        keyword != "use" && keyword != "mod" && word(rest) == name
    })
}

/// The modules that are in a circle, or between two.
fn circles(modules: &Modules) -> Vec<&str> {
    let home = |name: &str| {
        let named = modules.get_key_value(name);
        named.or_else(|| modules.iter().find(|(_, source)| defines(source, name))).map(|it| &**it.0)
    };
    let mut edges = BTreeSet::new();
    for (module, source) in modules {
        let others = imports(source).into_iter().filter(|name| !defines(source, name));
        edges.extend(others.filter_map(home).filter(|it| it != module).map(|it| (&**module, it)));
    }
    loop {
        let before = edges.clone();
        edges.retain(|(from, to)| {
            before.iter().any(|edge| edge.0 == *to) && before.iter().any(|edge| edge.1 == *from)
        });
        if edges == before {
            return BTreeSet::from_iter(edges.into_iter().map(|edge| edge.0)).into_iter().collect();
        }
    }
}

#[test]
fn no_crate_has_a_circle() {
    let mut found = Vec::new();
    for folder in fs::read_dir("../crates").unwrap().map(|entry| entry.unwrap().path()) {
        let paths = fs::read_dir(folder.join("src")).unwrap().map(|entry| entry.unwrap().path());
        let mut modules: Modules = paths
            .map(|path| (path.file_stem().unwrap().to_string_lossy().into(), source(&path)))
            .collect();
        modules.retain(|name, _| name != "lib" && name != "main");
        found.extend(circles(&modules).iter().map(|it| format!("{}: {it}", folder.display())));
    }
    assert_eq!(found, [""; 0]);
}

#[test]
fn a_circle_through_a_name_at_the_root_is_found() {
    let modules = [
        ("a", "use crate::{x::{Y, c}, b::B};\npub struct A;"),
        ("b", "use crate::A;\npub struct B;"),
        ("c", "use crate::a::A;"),
    ];
    assert_eq!(circles(&modules.map(|(name, text)| (name.into(), text.into())).into()), ["a", "b"]);
}
