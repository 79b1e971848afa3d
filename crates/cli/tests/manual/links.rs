//! Every relative link leads to a file, every anchor to a heading, and the contents to every page.

use std::fs;
use std::path::{Path, PathBuf};

use crate::in_repository;

fn pages_in(folder: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let (path, kind) = (entry.path(), entry.file_type().unwrap());
        if kind.is_dir() {
            pages.extend(pages_in(&path));
        } else if kind.is_file() && path.extension().is_some_and(|it| it == "md") {
            pages.push(path);
        }
    }
    pages
}

/// A page without its code blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

fn links(page: &Path) -> Vec<String> {
    let text = prose(page);
    let targets = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
    targets.filter(|target| !target.contains("://")).map(str::to_owned).collect()
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|&c| c.is_alphanumeric() || "-_".contains(c)).collect()
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    let is_wanted = |line: &str| line.starts_with('#') && anchor(line) == wanted;
    target.exists() && (wanted.is_empty() || prose(&target).lines().any(is_wanted))
}

#[test]
fn every_link_resolves() {
    let mut pages = pages_in(&in_repository("docs"));
    pages.extend(["README.md", "CONTRIBUTING.md"].map(in_repository));
    let mut broken = Vec::new();
    for page in &pages {
        let dead = links(page).into_iter().filter(|link| !resolves(page, link));
        broken.extend(dead.map(|link| format!("{}: {link}", page.display())));
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_contents_list_every_page() {
    let contents = in_repository("docs/README.md");
    let listed: Vec<_> = links(&contents).iter().map(|it| contents.with_file_name(it)).collect();
    for page in pages_in(&in_repository("docs")) {
        assert!(page == contents || listed.contains(&page), "{page:?} is not in {contents:?}");
    }
}
