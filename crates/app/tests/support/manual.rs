//! The examples in the README and the manual.

use std::{fs, path::PathBuf};

pub(crate) const ROOT: &str = "../..";

/// Every fenced block in `language`, the README's first.
pub(crate) fn examples(language: &str) -> Vec<String> {
    let mut pages: Vec<PathBuf> =
        fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|entry| entry.unwrap().path()).collect();
    pages.retain(|path| path.extension().is_some_and(|it| it == "md"));
    pages.sort();
    pages.insert(0, format!("{ROOT}/README.md").into());
    let (mut blocks, fence) = (Vec::new(), format!("{language}\n"));
    for page in pages.iter().map(|path| fs::read_to_string(path).unwrap()) {
        blocks.extend(
            page.split("```").filter_map(|block| Some(block.strip_prefix(&fence)?.to_owned())),
        );
    }
    assert!(!blocks.is_empty(), "the {language} examples were not found");
    blocks
}

/// The example commands that start with `program`.
pub(crate) fn commands(program: &str) -> Vec<String> {
    let blocks = examples("sh");
    let lines = blocks.iter().flat_map(|block| block.lines());
    let lines = lines.map(|line| line.split(" #").next().unwrap().trim().to_owned());
    lines.filter(|line| line.starts_with(program)).collect()
}
