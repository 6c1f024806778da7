//! Links lead somewhere.

use std::path::Path;

use super::{
    assert_no_faults,
    page::{Page, ROOT, pages},
};

fn resolves(page: &Page, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
    Path::new(ROOT).join(&target).exists()
        && (anchor.is_empty() || Page::read(target).anchors.iter().any(|it| it == anchor))
}

#[test]
fn every_relative_link_resolves() {
    assert_no_faults(pages().iter().flat_map(|page| {
        let relative = page.links.iter().filter(|link| !link.contains("://"));
        let broken = relative.filter(|link| !resolves(page, link));
        broken.map(|link| page.fault(format!("{link} leads nowhere")))
    }));
}

#[test]
fn a_missing_file_or_anchor_is_caught() {
    let page = Page::read("docs/reference/plan.md".into());
    assert!(page.links.iter().any(|link| link == "#counts") && resolves(&page, "#counts"));
    for link in ["#absent", "settings.md#absent", "absent.md"] {
        assert!(!resolves(&page, link), "{link}");
    }
}

#[test]
fn the_readme_lists_every_page() {
    let readme = Page::read("README.md".into());
    let is_listed = |page: &Page| readme.links.iter().any(|link| page.path == Path::new(link));
    let unlisted = pages().into_iter().filter(|it| it.path.starts_with("docs") && !is_listed(it));
    assert_no_faults(unlisted.map(|page| page.fault("README.md has no link to it")));
}
