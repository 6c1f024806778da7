//! Links lead somewhere.

use std::{fs, path::Path};

use super::{
    assert_no_faults,
    page::{Page, ROOT, files_in, pages},
};

/// Whether `link`, as written in the file `from`, leads to a file and to any heading that it names.
fn resolves(from: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { from.to_owned() } else { from.with_file_name(file) };
    Path::new(ROOT).join(&target).exists()
        && (anchor.is_empty() || Page::read(target).anchors.iter().any(|it| it == anchor))
}

#[test]
fn every_relative_link_resolves() {
    assert_no_faults(pages().iter().flat_map(|page| {
        let relative = page.links.iter().filter(|link| !link.contains("://"));
        let broken = relative.filter(|link| !resolves(&page.path, link));
        broken.map(|link| page.fault(format!("{link} leads nowhere")))
    }));
}

#[test]
fn a_missing_file_or_anchor_is_caught() {
    let page = Page::read("docs/reference/commands.md".into());
    assert!(page.links.iter().any(|link| link == "#counts") && resolves(&page.path, "#counts"));
    for link in ["#absent", "settings.md#absent", "absent.md"] {
        assert!(!resolves(&page.path, link), "{link}");
    }
}

#[test]
fn the_index_lists_every_page() {
    let index = Page::read("docs/README.md".into());
    let is_listed =
        |page: &Page| index.links.iter().any(|link| page.path == index.path.with_file_name(link));
    let docs =
        pages().into_iter().filter(|it| it.path.starts_with("docs") && it.path != index.path);
    let unlisted = docs.filter(|page| !is_listed(page));
    assert_no_faults(unlisted.map(|page| page.fault("docs/README.md has no link to it")));
}

/// Each path in `text` that names a page below docs/, with its anchor.
fn pages_named_in(text: &str) -> Vec<&str> {
    let is_part = |c: char| c.is_ascii_alphanumeric() || "/-_.#".contains(c);
    let words = text.split(|c| !is_part(c));
    let paths = words.map(|word| word.trim_start_matches("../").trim_end_matches('.'));
    paths.filter(|path| path.starts_with("docs/") && path.contains(".md")).collect()
}

#[test]
fn every_page_that_a_message_or_comment_names_exists() {
    let folders = ["src", "charts", "examples", "dist"].map(Path::new);
    let (mut faults, mut named) = (Vec::new(), 0);
    for file in folders.into_iter().flat_map(files_in).chain(["NOTICE".into()]) {
        let bytes = fs::read(Path::new(ROOT).join(&file)).expect("a file");
        for path in pages_named_in(&String::from_utf8_lossy(&bytes)) {
            named += 1;
            if !resolves(Path::new("README.md"), path) {
                faults.push(format!("{}: {path} leads nowhere", file.display()));
            }
        }
    }
    assert_no_faults(faults);
    assert!(named >= 10, "only {named} paths were found");
}

#[test]
fn a_path_is_found_with_its_anchor_and_without_punctuation() {
    let text = r#"See docs/a.md. ("../../docs/b/c.md#d-e"), not https://x.org/docs/f.md"#;
    assert_eq!(pages_named_in(text), ["docs/a.md", "docs/b/c.md#d-e"]);
}
