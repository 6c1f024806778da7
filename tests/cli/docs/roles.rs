//! The templates for Google Cloud and Azure grant what the manual says, and no more.

use std::collections::BTreeSet;

/// The text from `start` up to the next `end`.
fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let (_, rest) = text.split_once(start).unwrap_or_else(|| panic!("there is no {start}"));
    rest.split_once(end).unwrap_or_else(|| panic!("{start} has no {end}")).0
}

/// The words that start with `prefix`.
fn permissions<'a>(text: &'a str, prefix: &str) -> BTreeSet<&'a str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"./*".contains(c));
    let found: BTreeSet<&str> = words.filter(|word| word.starts_with(prefix)).collect();
    assert!(!found.is_empty(), "no permission in {text}");
    found
}

#[test]
fn terraform_has_the_documented_roles() {
    let page = include_str!("../../../docs/reference/gcp.md");
    let template = include_str!("../../../dist/gcp/main.tf");
    for role in ["server", "node"] {
        let mut documented =
            permissions(between(page, &format!("title: snugfit {role}\n"), "```"), "compute.");
        // The firewall goes by service accounts, so nodes have no network tags.
        documented.remove("compute.instances.setTags");
        let granted = between(template, &format!("title   = \"snugfit {role}\""), "]");
        assert_eq!(permissions(granted, "compute."), documented, "{role}");
        assert_eq!(granted.matches('"').count(), 2 * documented.len(), "{role}");
    }
}

#[test]
fn bicep_has_the_documented_roles() {
    let page = include_str!("../../../docs/reference/azure.md");
    let template = include_str!("../../../dist/azure/main.bicep");
    let server_rows = ["| `cloud.azure.identity`", "| `cloud.azure.public_ip`"];
    for (role, rows) in [("server", &server_rows[..]), ("catalog", &["| Any image but"])] {
        let actions = between(between(page, &format!("\"snugfit {role}\""), "```"), "Actions", "]");
        let added = rows.iter().map(|start| between(page, start, "\n"));
        let documented = added.chain([actions]).flat_map(|text| permissions(text, "Microsoft."));
        let granted =
            between(between(template, &format!("'snugfit {role} "), "\n}"), "actions", "]");
        assert_eq!(permissions(granted, "Microsoft."), documented.collect(), "{role}");
    }
}
