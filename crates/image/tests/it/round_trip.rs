//! Any series of file trees, written as the layers between them, mounts as the last tree.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::fixture::{Fixture, inspect, lacks};
use crate::tars::{Item, tar};

#[derive(Clone, Debug, PartialEq)]
struct Node {
    /// As `find` prints it: `d`, `f` or `l`.
    kind: char,
    mode: u32,
    owner: u64,
}

type Tree = BTreeMap<String, Node>;

/// Few names, so that layers often collide.
fn tree() -> impl Strategy<Value = Tree> {
    let path = prop::collection::vec(prop::sample::select(vec!["a", "b"]), 1..4).prop_map(|parts| parts.join("/"));
    let node = (prop::sample::select(vec!['d', 'd', 'f', 'l']), prop::sample::select(vec![0o755, 0o3710]), 0..2u64)
        .prop_map(|(kind, mode, owner)| Node { kind, mode: if kind == 'l' { 0o777 } else { mode }, owner });
    prop::collection::vec((path, node), 0..24).prop_map(|nodes| {
        let mut tree = Tree::new();
        for (path, node) in Tree::from_iter(nodes) {
            if has_parent(&tree, &path) {
                tree.insert(path, node);
            }
        }
        tree
    })
}

fn has_parent(tree: &Tree, path: &str) -> bool {
    path.rsplit_once('/').is_none_or(|(parent, _)| tree.get(parent).is_some_and(|node| node.kind == 'd'))
}

/// Leaves out what is unchanged, parents too.
fn difference(old: &Tree, new: &Tree) -> Vec<u8> {
    let changed = new.iter().filter(|(path, node)| old.get(*path) != Some(node)).map(|(path, node)| {
        let item = match node.kind {
            'd' => Item::folder(path),
            'l' => Item::symlink(path, "/a"),
            _ => Item::file(path, ""),
        };
        item.mode(node.mode).owner(node.owner)
    });
    let deleted = old.keys().filter(|path| !new.contains_key(*path) && has_parent(new, path)).map(|path| {
        let (parent, name) = path.rsplit_once('/').unwrap_or((".", path));
        Item::file(&format!("{parent}/.wh.{name}"), "")
    });
    tar(&deleted.chain(changed).collect::<Vec<_>>())
}

#[test]
fn layers_flatten_to_the_last_tree() {
    if lacks(&[]) {
        return;
    }
    let fixture = Fixture::new();
    let config = Config { cases: 32, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&prop::collection::vec(tree(), 2..5), |mut trees| {
        trees.insert(0, Tree::new());
        let layers: Vec<_> = trees.windows(2).map(|pair| difference(&pair[0], &pair[1])).collect();
        let line = |(path, node): (&String, &Node)| format!("{path} {} {:o} {}", node.kind, node.mode, node.owner);
        let expected: Vec<_> = trees.last().unwrap().iter().map(line).collect();
        let image = fixture.stack(&layers).unwrap();
        let found = inspect(&image.layers, r"find . -mindepth 1 -printf '%P %y %m %U\n' | sort");
        prop_assert_eq!(found, expected.join("\n"));
        Ok(())
    });
    outcome.unwrap();
}
