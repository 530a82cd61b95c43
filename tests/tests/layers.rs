//! Imports run one way: in no folder of any crate do the modules use each other in a circle.
//!
//! A folder counts as one module among its siblings. What its `mod.rs` exports from a child counts
//! as that child's, and what it defines itself belongs to all of them. Unit tests may use anything.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

type Names = Vec<String>;

/// The paths that a module names, each from the root of its crate.
#[derive(Default)]
struct Module {
    paths: Vec<Names>,
    /// Those that it imports, by the name that they get.
    imports: BTreeMap<String, Names>,
}

fn is(token: Option<&TokenTree>, text: &str) -> bool {
    !matches!(token, Some(TokenTree::Group(_))) && token.is_some_and(|it| it.to_string() == text)
}

/// The paths that start here, with their names: several if the path ends in braces.
fn paths_at(tokens: &[TokenTree]) -> Vec<(Names, String)> {
    match tokens {
        [TokenTree::Group(group), ..] if group.delimiter() == Delimiter::Brace => {
            let inside: Vec<_> = group.stream().into_iter().collect();
            inside.split(|token| is(Some(token), ",")).flat_map(paths_at).collect()
        }
        [TokenTree::Ident(name), rest @ ..] => {
            let name = name.to_string();
            let goes_on = is(rest.first(), ":") && is(rest.get(1), ":");
            let mut paths = if goes_on { paths_at(&rest[2..]) } else { Vec::new() };
            if paths.is_empty() {
                let alias = rest.get(1).filter(|_| is(rest.first(), "as"));
                paths.push((Vec::new(), alias.map_or(name.clone(), TokenTree::to_string)));
            }
            paths.iter_mut().for_each(|(path, _)| path.insert(0, name.clone()));
            paths
        }
        _ => Vec::new(),
    }
}

fn scan(stream: TokenStream, own: &[String], children: &[String], module: &mut Module) {
    let tokens: Vec<_> = stream.into_iter().collect();
    for (at, token) in tokens.iter().enumerate() {
        let before = |count| tokens.get(at.checked_sub(count)?);
        if let TokenTree::Group(group) = token {
            let is_test = is(before(2), "mod") && is(before(1), "tests");
            let is_part_of_path = is(before(1), ":") && is(before(2), ":");
            if !is_test && !is_part_of_path {
                scan(group.stream(), own, children, module);
            }
        } else if !(is(before(1), ":") && is(before(2), ":")) {
            for (path, name) in paths_at(&tokens[at..]).into_iter().filter(|it| it.0.len() > 1) {
                let ups = path.iter().take_while(|name| *name == "super").count();
                let path = match &*path[0] {
                    "crate" => path[1..].to_vec(),
                    "self" => [own, &path[1..]].concat(),
                    "super" => [&own[..own.len().saturating_sub(ups)], &path[ups..]].concat(),
                    _ if children.contains(&path[0]) => [own, &path].concat(),
                    _ => continue,
                };
                if is(before(1), "use") {
                    module.imports.insert(name, path.clone());
                }
                module.paths.push(path);
            }
        }
    }
}

fn read_modules(folder: &Path, own: &[String], modules: &mut BTreeMap<Names, Module>) {
    let entries: Vec<_> = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    let stem = |path: &Path| path.file_stem().unwrap().to_str().unwrap().to_owned();
    let names: Names = entries.iter().map(|path| stem(path)).collect();
    for (path, name) in entries.iter().zip(&names) {
        let is_head = ["mod", "lib", "main"].contains(&&**name);
        let own = if is_head { own.to_vec() } else { [own, std::slice::from_ref(name)].concat() };
        if path.is_dir() {
            read_modules(path, &own, modules);
        } else if path.extension().is_some_and(|it| it == "rs") && name != "tests" {
            let stream = fs::read_to_string(path).unwrap().parse().unwrap();
            let children = if is_head { &names[..] } else { &[] };
            scan(stream, &own, children, modules.entry(own.clone()).or_default());
        }
    }
}

/// The module that defines what `path` names, as far as `user` can tell from where it lies.
fn home(modules: &BTreeMap<Names, Module>, user: &[String], path: &[String]) -> Names {
    let len = (0..=path.len()).rev().find(|&len| modules.contains_key(&path[..len])).unwrap();
    let imported = path.get(len).and_then(|name| modules[&path[..len]].imports.get(name));
    match imported.filter(|it| user.starts_with(&path[..len]) && *it != path) {
        Some(original) => home(modules, user, original),
        None => path[..len].to_vec(),
    }
}

/// Each import between siblings that is part of a circle.
fn circular_imports(source: &Path) -> Vec<String> {
    let mut modules = BTreeMap::new();
    read_modules(source, &[], &mut modules);
    let mut edges = BTreeMap::new();
    for (user, module) in &modules {
        for path in &module.paths {
            let used = home(&modules, user, path);
            if let Some(at) = user.iter().zip(&used).position(|(one, other)| one != other) {
                let example = format!("{} uses {}", user.join("::"), path.join("::"));
                edges.entry((user[..=at].to_vec(), used[..=at].to_vec())).or_insert(example);
            }
        }
    }
    let leads = |from: &Names, to: &Names| {
        let (mut seen, mut left) = (BTreeSet::new(), vec![from]);
        while let Some(at) = left.pop() {
            let next = edges.keys().filter(|(user, used)| user == at && seen.insert(used));
            left.extend(next.map(|(_, used)| used));
        }
        seen.contains(to)
    };
    let circular = edges.iter().filter(|((user, used), _)| leads(used, user));
    circular.map(|(_, example)| example.clone()).collect()
}

#[test]
fn no_crate_has_an_import_cycle() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let mut found = String::new();
    for name in ["pal", "libos", "manifest", "tools/runtime", "tools/image", "tools/cli", "tests"] {
        for import in circular_imports(&root.join(name).join("src")) {
            found += &format!("{name}: {import}\n");
        }
    }
    assert!(found.is_empty(), "these imports run in a circle:\n{found}");
}

#[test]
fn a_cycle_is_found_through_braces_exports_and_macros() {
    let source = tempfile::tempdir().unwrap();
    fs::create_dir(source.path().join("inner")).unwrap();
    let write = |name, text| fs::write(source.path().join(name), text).unwrap();
    write("lib.rs", "mod a; mod b; mod inner; pub use b::Thing as Other;");
    write("a.rs", "use crate::{inner::{x, y}};");
    write("b.rs", "mod tests { use crate::a; }");
    write("inner/mod.rs", "mod x; mod y;");
    write("inner/x.rs", "fn f() { m!(crate::Other); super::y::g() }");
    write("inner/y.rs", "");
    assert_eq!(circular_imports(source.path()), [""; 0]);
    write("b.rs", "use super::a;");
    assert_eq!(
        circular_imports(source.path()),
        ["a uses inner::x", "b uses a", "inner::x uses Other"]
    );
}
