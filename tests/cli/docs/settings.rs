//! The docs' settings files load, and the settings that they name exist. A test beside the table of
//! settings checks the list in docs/reference/settings.md against that table.

use std::path::Path;

use globset::Glob;

use super::{
    assert_no_faults,
    page::{Block, Page, Span, pages},
};
use crate::support::Sandbox;

/// The endings of dotted names that are files.
const EXTENSIONS: [&str; 8] = ["json", "log", "md", "py", "rs", "service", "sh", "toml"];

/// A TOML block that is not another program's file, or the `config` of the chart's values.
fn settings_in(block: &Block) -> Option<String> {
    match (block.language.as_str(), block.title.as_deref()) {
        ("toml", None | Some("snugfit.toml")) => Some(block.text.clone()),
        ("yaml", _) => {
            let lines = block.text.split_once("config: |\n")?.1.lines();
            let lines = lines.take_while(|line| line.is_empty() || line.starts_with(' '));
            Some(lines.collect::<Vec<_>>().join("\n"))
        }
        _ => None,
    }
}

#[test]
fn every_settings_file_loads() {
    let authority = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    let (mut faults, mut loaded) = (Vec::new(), 0);
    for page in pages() {
        for settings in page.blocks.iter().filter_map(settings_in) {
            let named = Sandbox::new().with("ca.pem", authority).with("join.sh", "true");
            let sandbox = named.with("snugfit.toml", &settings);
            // The chart chooses the engine itself.
            let engine = if settings.contains("kubernetes.") { "--engine kubernetes" } else { "" };
            let outcome = sandbox.run(&format!("catalog --config snugfit.toml {engine}"));
            faults.extend((outcome.status != Some(0)).then(|| page.fault(outcome.stderr)));
            loaded += 1;
        }
    }
    assert_no_faults(faults);
    assert!(loaded >= 8, "only {loaded} settings files were found");
}

/// Whether `name` begins as some setting does, but is no setting, table of them or glob on them.
fn is_unknown(name: &str, keys: &[&str]) -> bool {
    let is_part = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "_.*".contains(c);
    let Some((table, _)) = name.split_once('.').filter(|_| name.chars().all(is_part)) else {
        return false;
    };
    let glob = Glob::new(&format!("{}.*", name.trim_end_matches('.'))).expect("a glob");
    let glob = glob.compile_matcher();
    !name.rsplit('.').next().is_some_and(|last| EXTENSIONS.contains(&last))
        && keys.iter().any(|key| key.split('.').next() == Some(table))
        && !keys.iter().any(|key| glob.is_match(format!("{key}.")))
}

#[test]
fn every_setting_that_is_named_exists() {
    let reference = Page::read("docs/reference/settings.md".into());
    let keys = reference.spans.iter().filter(|span| span.is_in_first_column);
    let keys: Vec<&str> = keys.map(|span| span.text.as_str()).collect();
    assert!(is_unknown("limits.node", &keys) && !is_unknown("task.default.*", &keys));
    let mut faults = Vec::new();
    for page in pages() {
        let has_foreign_names = page.path == Path::new("docs/guide/migrating.md");
        for Span { text, is_in_first_column } in &page.spans {
            let name = text.split(['=', ' ']).next().unwrap_or_default();
            if !(has_foreign_names && *is_in_first_column) && is_unknown(name, &keys) {
                faults.push(page.fault(format!("`{name}` is not a setting")));
            }
        }
    }
    assert_no_faults(faults);
}
