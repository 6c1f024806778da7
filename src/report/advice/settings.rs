//! The advice as settings to paste. A kind's name is a user's text, and stays text in each language.

use std::{io, io::Write, str::FromStr};

use super::AdviceReport;
use crate::{
    advise::KindAdvice,
    units::{Bytes, ParseError, parse_name},
};

const NOTHING: &str = "snugfit has no change to advise.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Dialect {
    Nextflow,
    Wdl,
    Snakemake,
}

impl FromStr for Dialect {
    type Err = ParseError;
    fn from_str(text: &str) -> Result<Self, ParseError> {
        parse_name(text, &[Self::Nextflow, Self::Wdl, Self::Snakemake], "a format of settings")
    }
}

impl AdviceReport<'_> {
    pub(crate) fn write_settings(&self, out: &mut impl Write, dialect: Dialect) -> io::Result<()> {
        out.write_all(self.settings(dialect).as_bytes())
    }

    /// Only what changes is set, so that the workflow's own requests hold for the rest.
    pub(super) fn settings(&self, dialect: Dialect) -> String {
        let changes =
            |it: &&KindAdvice| it.cpus.setting().is_some() || it.memory.setting().is_some();
        let kinds: Vec<_> = self.advice.kinds.iter().filter(changes).collect();
        let lines = match dialect {
            Dialect::Nextflow => self.nextflow(&kinds),
            Dialect::Wdl => wdl(&kinds),
            Dialect::Snakemake => snakemake(&kinds),
        };
        lines.join("\n") + "\n"
    }

    fn nextflow(&self, kinds: &[&KindAdvice]) -> Vec<String> {
        if kinds.is_empty() {
            return vec![format!("// {NOTHING}")];
        }
        let mut lines =
            vec!["// Pass this file to `nextflow run` with -c.".into(), "process {".into()];
        for KindAdvice { kind, cpus, memory, .. } in kinds {
            let selector = selector(kind, self.flattened.contains(&**kind));
            lines.push(format!("    withName: '{selector}' {{"));
            lines.extend(cpus.setting().map(|cpus| format!("        cpus = {cpus}")));
            lines.extend(memory.setting().map(|memory| {
                // A pipeline that retries a killed task relies on its getting more.
                let (number, prefix) = whole_units(memory);
                format!("        memory = {{ {number}.{prefix}B * task.attempt }}")
            }));
            lines.push("    }".into());
        }
        lines.push("}".into());
        lines
    }
}

/// Cromwell has no setting that overrides one task's runtime, so these go into the WDL itself.
fn wdl(kinds: &[&KindAdvice]) -> Vec<String> {
    if kinds.is_empty() {
        return vec![format!("# {NOTHING}")];
    }
    let mut lines = vec!["# Put these values in the runtime section of each call's task.".into()];
    for KindAdvice { kind, cpus, memory, .. } in kinds {
        lines.extend([String::new(), format!("# {}", quoted(kind)), "runtime {".into()]);
        lines.extend(cpus.setting().map(|cpus| format!("  cpu: {cpus}")));
        let memory = memory.setting().map(whole_units);
        lines.extend(memory.map(|(number, prefix)| format!("  memory: \"{number} {prefix}iB\"")));
        lines.push("}".into());
    }
    lines
}

fn snakemake(kinds: &[&KindAdvice]) -> Vec<String> {
    let (rules, others): (Vec<&KindAdvice>, Vec<_>) =
        kinds.iter().partition(|it| is_rule(&it.kind));
    let mut lines = vec![match kinds {
        [] => format!("# {NOTHING}"),
        _ => {
            "# Save this as config.yaml in a folder, and pass that with --workflow-profile.".into()
        }
    }];
    let left_out =
        |it: &&KindAdvice| format!("# {} is left out: it is no rule's name.", quoted(&it.kind));
    lines.extend(others.iter().map(left_out));
    let threads = rules.iter().filter_map(|it| Some((quoted(&it.kind), it.cpus.setting()?)));
    let threads: Vec<_> = threads.map(|(rule, cpus)| format!("  {rule}: {cpus}")).collect();
    let mut resources = Vec::new();
    for (rule, memory) in rules.iter().filter_map(|it| Some((&it.kind, it.memory.setting()?))) {
        let megabytes = memory.get().div_ceil(1_000_000);
        resources.extend([format!("  {}:", quoted(rule)), format!("    mem_mb: {megabytes}")]);
    }
    // Snakemake refuses a profile with no keys.
    lines.extend(rules.is_empty().then(|| "set-resources: {}".to_owned()));
    for (key, entries) in [("set-threads:", threads), ("set-resources:", resources)] {
        lines.extend((!entries.is_empty()).then(|| key.to_owned()));
        lines.extend(entries);
    }
    lines
}

/// Snakemake joins a profile's keys into `RULE:RESOURCE=VALUE` and evaluates the value as Python, so
/// no quoting makes another name safe. Its templates give `__definitions__` a meaning.
fn is_rule(name: &str) -> bool {
    name.starts_with(|first: char| first.is_alphanumeric() || first == '_')
        && !name.starts_with("__")
        && name.chars().all(|it| it.is_alphanumeric() || matches!(it, '_' | '-' | '.'))
}

/// A string as YAML reads it. It is one line of ASCII, so it is safe in a comment too.
fn quoted(text: &str) -> String {
    let escape = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        ' '..='~' => character.to_string(),
        _ => format!("\\U{:08x}", u32::from(character)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// A Java regular expression that matches only `name`, as the inside of a Groovy string. Nextflow
/// also gives a meaning to a leading `!`.
fn selector(name: &str, is_flattened: bool) -> String {
    let escape = |character: char| match character {
        '_' if is_flattened => "[_:]".to_owned(),
        'a'..='z' | 'A'..='Z' | '0'..='9' | '_' | ':' | '-' => character.to_string(),
        // WfFormat has dots for Nextflow's colons.
        '.' => "[.:]".to_owned(),
        _ => format!(r"\\x{{{:x}}}", u32::from(character)),
    };
    name.chars().map(escape).collect()
}

/// A whole number of GiB or else of MiB, rounded up, with the unit's first letter.
fn whole_units(memory: Bytes) -> (u64, char) {
    let mib = memory.get().div_ceil(Bytes::mib(1).get());
    if mib.is_multiple_of(1024) { (mib / 1024, 'G') } else { (mib, 'M') }
}
